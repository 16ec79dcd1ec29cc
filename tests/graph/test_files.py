import codecs
import copy
import json
import math
from pathlib import Path

import pytest
import safetensors.torch
import torch
from cases import VECTORS
from torch import nn

from firstspike import SpikeLayer, classifier, load, save
from firstspike._graph.files import network_file
from firstspike.network import Legend, set_legend

FORMAT_1 = Path(__file__).parents[1] / "stored" / "format-1"
SPIKE = {"type": "spike", "weight": [[1, 2]], "threshold": [1]}


def document(*layers, **changes):
    return json.dumps({"format": 1, "inputs": 2, "layers": layers} | changes)


def test_every_vector_survives_both_formats_bit_for_bit(tmp_path):
    for path in set(VECTORS.glob("*.json")) - {VECTORS / "expected.json", VECTORS / "leaky.json"}:
        save(load(path), tmp_path / "a.safetensors")
        save(load(tmp_path / "a.safetensors"), tmp_path / "b.json")
        assert json.loads((tmp_path / "b.json").read_text()) == json.loads(path.read_text())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_safetensors_keeps_the_dtype_and_the_outputs(tmp_path, dtype):
    network = nn.Sequential(nn.Linear(3, 4), SpikeLayer(4, 2, delays=True, deadline=0.7)).to(dtype)
    save(network, tmp_path / "a.safetensors")
    loaded, x = load(tmp_path / "a.safetensors"), torch.randn(9, 3, dtype=dtype)
    assert not loaded.training
    torch.testing.assert_close(loaded(x), network(x), rtol=0, atol=0)


def test_a_classifier_is_saved_with_the_three_layer_types(tmp_path):
    x = torch.randn(20, 5)
    network = classifier(5, [4, 3], 2, dropout=0.5, calibration=x).double().eval()
    save(network, tmp_path / "a.JSON")
    layers = json.loads((tmp_path / "a.JSON").read_text())["layers"]
    assert [layer["type"] for layer in layers] == ["affine", "spike", "affine", "spike", "affine"]
    torch.testing.assert_close(load(tmp_path / "a.JSON")(x), network(x))


def test_a_byte_order_mark_and_crlf_change_nothing(tmp_path):
    (tmp_path / "a.json").write_bytes(codecs.BOM_UTF8 + b"\r\n" + document(SPIKE).encode() + b"\r\n")
    assert load(tmp_path / "a.json")([0, 5]).item() == 1


MALFORMED = [
    ("", "truncated"),
    (document(SPIKE)[:-9], "truncated"),
    ("[1]", "Expected `object`"),
    ('{"format": 3, "graph": 1}', "format 3.*upgrade"),
    ('{"inputs": 2, "layers": []}', "format"),
    ('{"format": 1, "note": ' + "[" * 100_000, "nested"),
    (document(), "no layers"),
    ('{"format": 1,\n// a comment\n}', "in line 2"),
    (document(SPIKE, class_names=["a", "b", "c"]), "3 class_names for 1 outputs"),
    (document(SPIKE, feature_names=["a", "a"]), "'a' more than once"),
    (document(SPIKE, class_names=["\x1b[2J"]), "control character"),
    (document(SPIKE, inputs=3), "layer 0.*weight has shape"),
    (document({"type": "gelu"}), "gelu"),
    (document(SPIKE | {"delays": [[0, 0]]}), "unknown field `delays`"),
    (document(SPIKE | {"weight": [[1, 2], [1]]}), "rows of weight"),
    (document(SPIKE | {"weight": [[1, math.nan]]}), "NaN"),
    (document(SPIKE | {"weight": [[1, "2"]]}), "weight"),
    (document(SPIKE | {"weight": "ones"}), "weight"),
    (document(SPIKE | {"threshold": [0]}), "threshold"),
    (document(SPIKE | {"delay": [[0, -1]]}), "delay"),
    (document(SPIKE | {"type": "graph", "weight": [[1, 1, 0]], "outputs": [10**30]}), "large|range"),
]


@pytest.mark.parametrize(("text", "message"), MALFORMED, ids=[message for _, message in MALFORMED])
def test_a_malformed_file_gets_one_error(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(ValueError, match=rf"cannot load .*a\.json: .*({message})"):
        load(tmp_path / "a.json")


def test_damaged_or_foreign_safetensors(tmp_path):
    path = tmp_path / "a.safetensors"
    save(SpikeLayer(3, 3), path)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(ValueError, match="cannot load"):
        load(path)
    safetensors.torch.save_file({"weight": torch.ones(2)}, path)
    with pytest.raises(ValueError, match="no network"):
        load(path)


def test_a_refused_save_damages_nothing(tmp_path, monkeypatch):
    path, broken = tmp_path / "a.json", nn.Linear(2, 2)
    path.write_text("before")
    broken.bias.data[0] = math.nan
    monkeypatch.setattr(network_file, "MAX_JSON_NUMBERS", 100)
    for network, message in [(broken, "NaN"), (classifier(2, 2, 2), "eval"), (nn.Linear(30, 30), "limited")]:
        with pytest.raises(ValueError, match=message):
            save(network, path)
    with pytest.raises(ValueError, match=r"\.json or \.safetensors"):
        save(nn.Linear(2, 2), tmp_path / "a.pt")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a.json", "before")]


@pytest.mark.parametrize(("suffix", "dtype"), [("json", torch.float64), ("safetensors", torch.float32)])
def test_files_of_format_1_open_in_every_release(suffix, dtype):
    # Never write these two files again: they stand for the ones that users have.
    network = load(FORMAT_1 / f"network.{suffix}")
    assert network.legend == Legend("features", ("length", "größe"), ("cat", "dog"), "pet")
    # By hand: the spikes are at 0.625 and the deadline, and those of the graph at 1.125 and 1.625.
    torch.testing.assert_close(network([0, 0]), torch.tensor([0, 3.5], dtype=dtype), rtol=0, atol=0)


def test_the_legend_survives_both_formats_beside_the_three_fields(tmp_path):
    network = nn.Sequential(nn.Linear(2, 2))
    legend = Legend("features", ('a "[{,', "猫"), ("=1", "\\"), "layers")
    set_legend(network, legend)
    save(network, tmp_path / "a.safetensors")
    save(copy.deepcopy(load(tmp_path / "a.safetensors")).double(), tmp_path / "b.json")
    assert load(tmp_path / "b.json").legend == legend
    whole = json.loads((tmp_path / "b.json").read_bytes())
    (tmp_path / "c.json").write_text(json.dumps({key: whole[key] for key in ("format", "inputs", "layers")}))
    assert load(tmp_path / "c.json").legend == Legend()
    assert torch.equal(load(tmp_path / "c.json")([1, 2]), load(tmp_path / "b.json")([1, 2]))
    with pytest.raises(ValueError, match="2 class_names for 3 outputs"):
        save(network.append(nn.Linear(2, 3)), tmp_path / "b.json")


def test_one_tensor_cannot_stand_for_many(tmp_path):
    layer = {"type": "affine", "weight": "w", "bias": [0, 0]}
    header = {"network": document(layer, layer)}
    safetensors.torch.save_file({"w": torch.ones(2, 2)}, tmp_path / "a.safetensors", header)
    with pytest.raises(ValueError, match=r"layer 1.*array of its own"):
        load(tmp_path / "a.safetensors")


@pytest.mark.parametrize("name", ["a.json", "a.safetensors"])
def test_the_time_step_of_training_is_kept(tmp_path, name):
    network = classifier(2, 3, 2).eval()
    set_legend(network, Legend(time_step=0.01))
    save(network, tmp_path / name)
    assert load(tmp_path / name).legend.time_step == 0.01
    (tmp_path / "b.json").write_text(document(SPIKE, time_step=0))
    with pytest.raises(ValueError, match="time_step must be finite and above zero"):
        load(tmp_path / "b.json")
