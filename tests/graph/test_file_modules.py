"""A loaded network is the one that was saved, also when trained further."""

import json
import pickle
from copy import deepcopy
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize, prune

import firstspike as fs
from firstspike._graph.files import limits, network_file
from firstspike._graph.folding import plain_chain
from firstspike._graph.reading import read
from firstspike._modules.time_unit import InUnit
from firstspike.lab import Recipe
from firstspike.lab._training.optimization import Stepper
from firstspike.network import Network, Rescale, describe

FORMAT_1 = Path(__file__).parents[1] / "stored" / "format-1"


def everything():
    reused, norm = nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4, eps=0.01, momentum=None)
    timed = fs.SpikeLayer(4, 4, delays=True)
    parametrize.register_parametrization(timed, "mirrored_delay", InUnit(0.1))
    timed.threshold_log_gain.requires_grad = False
    edges = [(3, 5), (0, 4), (4, 5), (1, 4), (2, 6)]
    graph = fs.SpikeGraph(4, edges, weight=torch.tensor([1.0, 1, 0, 1, 1]), signed=True, deadline=9)
    return Network(
        *(Rescale(torch.rand(4), torch.rand(4)), reused, norm, nn.ReLU(), reused, nn.Dropout(0.2), norm),
        *(timed, nn.BatchNorm1d(4, affine=False), graph, nn.Linear(2, 3, bias=False)),
    )


NETWORKS = {
    "deep": lambda: fs.classifier(4, [6, 6], 3, dropout=0.3),
    "shared": lambda: fs.classifier(4, [5, 5], 3, shared=True, delays=True),
    "signed and shared": lambda: fs.classifier(4, [5], 3, shared=True, signed=True),
    "calibrated": lambda: fs.classifier(4, [5, 5], 3, init="calibrated", calibration=torch.randn(30, 4)),
    "relu": lambda: fs.classifier(4, [5, 5], 3, model="relu"),
    "signed but positive": lambda: Network(fs.SpikeLayer.from_values(torch.rand(3, 4), [1] * 3, signed=True)),
    "everything": everything,
}


def trained(network, steps=4):
    torch.manual_seed(1)
    stepper = Stepper(network.train(), Recipe(gain_decay=0.5), steps)
    for step in range(steps):
        stepper.step(step, torch.randn(16, 4, dtype=torch.float64).float(), torch.randint(3, (16,)))
    return network.eval()


def assert_same_layers(first, second):
    for one, other in zip(*(plain_chain(describe(each)).layers for each in (first, second)), strict=True):
        assert all(map(np.array_equal, vars(one).values(), vars(other).values()))


def without_modules(path):
    document = json.loads(path.read_text())
    path.with_stem("bare").write_text(
        json.dumps({key: document[key] for key in ("format", "inputs", "layers")})
    )
    return fs.load(path.with_stem("bare"))


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("file", ["a.json", "a.safetensors"])
def test_training_goes_on_as_it_would_have(name, file, tmp_path):
    network = NETWORKS[name]()
    network = trained(network.double() if file == "a.json" else network)
    fs.save(network, tmp_path / file)
    random_state = torch.get_rng_state()
    loaded = fs.load(tmp_path / file)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert repr(loaded) == repr(network)
    assert [(key, one.shape, one.requires_grad) for key, one in loaded.named_parameters()] == [
        (key, one.shape, one.requires_grad) for key, one in network.named_parameters()
    ]
    assert_same_layers(loaded, network)
    x = torch.randn(20, 4)
    torch.testing.assert_close(trained(loaded)(x), trained(network)(x), rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_files_are_stable_and_their_layers_stand_alone(name, dtype, tmp_path):
    network = trained(NETWORKS[name]()).to(dtype)
    for suffix in (".safetensors", ".json"):
        first, second = (tmp_path / f"{stem}{suffix}" for stem in "ab")
        fs.save(network, first)
        fs.save(fs.load(first), second)
        assert first.read_bytes() == second.read_bytes()
        assert_same_layers(fs.load(first), network)
    assert_same_layers(without_modules(first), network)


def test_pruned_weights_are_saved_as_they_act(tmp_path):
    network = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4), nn.Linear(4, 4)).eval()
    network[3].weight = network[2].weight
    for index in (0, 2):
        prune.random_unstructured(network[index], "weight", 0.5)
    network[0].weight_orig.data.mul_(2)
    fs.save(network, tmp_path / "a.safetensors")
    x = torch.randn(5, 4)
    assert torch.equal(fs.load(tmp_path / "a.safetensors")(x), network(x))


def bump(values):
    values[0] += 1e-9


EDITS = {
    "folded weight": lambda file: bump(file["layers"][0]["weight"][0]),
    "folded bias": lambda file: bump(file["layers"][0]["bias"]),
    "one shared row": lambda file: bump(file["layers"][1]["weight"][1]),
    "negative weight": lambda file: file["layers"][1].update(weight=[[-1] * 5] * 5),
    "added layer": lambda file: file["layers"].append({"type": "relu"}),
    "inserted layer": lambda file: file["layers"].insert(1, {"type": "relu"}),
    "removed layer": lambda file: file["layers"].pop(),
    "statistics": lambda file: bump(file["modules"][1]["mean"]),
    "variance": lambda file: file["modules"][1].update(variance=[-1] * 5),
    "length": lambda file: file["modules"][1].update(mean=[0] * 10**5),
    "tie": lambda file: file["modules"][1].update(tied=[["weight", 1, "weight"]]),
    "role": lambda file: file["modules"][1].update(frozen=["delay"]),
    "gain": lambda file: file["modules"][2].update(threshold_log_gain=[0]),
    "no modules": lambda file: file["modules"].clear(),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_edited_layers_are_never_overridden(edit, tmp_path):
    path = tmp_path / "a.json"
    fs.save(trained(NETWORKS["shared"](), 1), path)
    document = json.loads(path.read_text())
    edit(document)
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=r'cannot load .* delete "modules"'):
        fs.load(path)
    assert len(without_modules(path)) == len(document["layers"])


@pytest.mark.parametrize("suffix", ["json", "safetensors"])
def test_stored_modules_open_in_every_release(suffix):
    # Never write these two files again: they stand for the ones that users have.
    network = fs.load(FORMAT_1 / f"modules-network.{suffix}")
    kinds = [parametrize.type_before_parametrizations(module).__name__ for module in network]
    assert kinds == ["Rescale", "Linear", "BatchNorm1d", "SpikeLayer", "Dropout", "SpikeGraph", "Linear"]
    assert (network[3].shared, network[3].pace, network[6].weight is network[1].weight) == (True, 0.5, True)
    # By hand: the layer gets 0 and 1 and fires at 1 and 1.5, and the graph at 2 and 2.5.
    assert network([0, 1]).tolist() == [2, 2.5]
    with pytest.raises(ValueError, match="outside the range"):
        network([0, 2])


def test_any_field_of_the_modules_may_be_wrong(tmp_path):
    path, refused = tmp_path / "a.json", 0
    document = json.loads((FORMAT_1 / "modules-network.json").read_text())
    fields = {key for entry in document["modules"] for key in entry} | {"box", "biased", "signed"}
    values = [
        [],
        [[]],
        [1e308],
        [1e308] * 2,
        [[1, 2]],
        [[0, 9], [-1, 2]],
        [[1, 0]] * 2,
        -1,
        1e308,
        True,
        None,
    ]
    for entry in (document, *document["modules"]):
        for key, value in product(fields & entry.keys() | {"box", "edges"}, values):
            sound = dict(entry)
            entry[key] = value
            path.write_text(json.dumps(document))
            entry.clear()
            entry.update(sound)
            try:
                assert fs.load(path)(torch.zeros(0, 2)).shape == (0, 2)
            except ValueError as error:
                refused += 1
                if "cannot load" not in str(error):
                    raise
    assert refused > 300


def test_an_edit_that_contradicts_nothing_takes_effect(tmp_path):
    path = tmp_path / "a.json"
    fs.save(trained(NETWORKS["deep"](), 1), path)
    document = json.loads(path.read_text())
    document["layers"][1]["threshold"][0] = 0.123
    path.write_text(json.dumps(document))
    assert fs.load(path)[2].threshold[0] == 0.123


def test_the_limits_count_the_modules(tmp_path, monkeypatch):
    monkeypatch.setattr(network_file, "MAX_JSON_NUMBERS", 150)
    layer = fs.SpikeLayer(10, 10)
    fs.save(layer, tmp_path / "a.json")
    with pytest.raises(ValueError, match="150 numbers"):
        network_file.check_destination(tmp_path / "a.json", layer)
    with pytest.raises(ValueError, match="150 numbers"):
        fs.save(nn.Sequential(nn.Linear(10, 10), nn.BatchNorm1d(10)).eval(), tmp_path / "a.json")
    network = nn.Sequential(layer, nn.Dropout(), nn.Dropout()).eval()
    fs.save(network, tmp_path / "a.json")
    monkeypatch.setattr(limits, "MAX_LAYERS", 3)
    for refused in (lambda: fs.save(network, tmp_path / "a.json"), lambda: fs.load(tmp_path / "a.json")):
        with pytest.raises(ValueError, match="3 layers and modules"):
            refused()


@pytest.mark.parametrize("file", ["a.json", "a.safetensors"])
def test_the_box_stays_with_a_converted_network(file, tmp_path):
    relu = nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 2))
    converted = fs.from_relu(relu, [[0, 1], [0.1, 0.3]])
    fs.save(converted, tmp_path / file)
    loaded = fs.load(tmp_path / file)
    assert describe(loaded).box.tolist() == [[0, 1], [0.1, 0.3]]
    assert read(loaded).dtype == (torch.float64 if file == "a.json" else torch.float32)
    dtype = loaded[1].weight.dtype
    halving = Rescale(torch.full((2,), 0.5), torch.zeros(2)).to(dtype)
    fs.save(nn.Sequential(halving, halving, *loaded), tmp_path / f"inner-{file}")
    inner = fs.load(tmp_path / f"inner-{file}")
    for run in [
        *(converted, loaded, loaded.forward, deepcopy(loaded), pickle.loads(pickle.dumps(loaded))),
        *(loaded[:2], nn.Sequential(*loaded), nn.Sequential(nn.Flatten(), loaded)),
        lambda x: loaded(input=x),
        lambda x: inner(4 * x),
        lambda x: fs.causal_sets(loaded, x),
        lambda x: fs.deploy.count_spikes(loaded, x),
    ]:
        run(torch.tensor([[1, 0.3], [0, 0.1]]).to(dtype))
        with pytest.raises(ValueError, match=r"input 1 is 0.3\d+, outside the range \[0.1, 0.3\]"):
            run(torch.tensor([[0.5, 0.2], [0.5, 0.31]]).to(dtype))


def test_a_narrow_box_far_from_zero_has_a_narrow_allowance():
    relu = nn.Sequential(nn.Linear(1, 4), nn.ReLU(), nn.Linear(4, 2)).double()
    with pytest.raises(ValueError, match="outside the range"):
        fs.from_relu(relu, [1e7, 1e7 + 1])([1e7 + 3])
