"""Every command that takes a network, on files of format 2 and `.onnx` files."""

import json

import numpy as np
import pytest
import torch
from onnx_models import Graph, floats

from firstspike import load, regions, save

pytestmark = pytest.mark.filterwarnings("default")
X = np.random.default_rng(0).uniform(-1, 1, (12, 2))
BOX = "--box", "-1,1"


def chain(g, x):
    return g.Gemm(g.Relu(g.Gemm(x, floats(2, 6), floats(6))), floats(6, 3), floats(3) / 4)


def residual(g, x):
    x = g.Reshape(g.Gemm(x, floats(2, 6), floats(6)), [1, 1, 6])
    x = g.Add(x, g.LeakyRelu(g.Conv(x, floats(1, 1, 3), pads=[1, 1])))
    return g.Softmax(g.Flatten(g.MaxPool(x, kernel_shape=[2], strides=[2])))


@pytest.fixture
def data(tmp_path):
    rows = [f"{a},{b},{index % 3}" for index, (a, b) in enumerate(X)]
    (tmp_path / "a.csv").write_text("\n".join(["a,b,label", *rows]))
    return "--data", tmp_path / "a.csv"


@pytest.fixture(params=["onnx", "json", "safetensors"])
def path(request, tmp_path):
    path = Graph(residual, (1, 2)).save(tmp_path)
    if request.param != "onnx":
        save(load(path), path := path.with_suffix(f".{request.param}"))
    return path


def test_inspect_shows_sources_and_shapes(run, path):
    status, out, err = run("inspect", path, "--json")
    report = json.loads(out)
    assert (status, err, report["format"]) == (0, "", "ONNX" if path.suffix == ".onnx" else 2)
    assert [(one["type"], one["sources"], one["shape"]) for one in report["layers"][1:4]] == [
        ("convolution", [0], [1, 6]),
        ("leaky_relu", [1], [1, 6]),
        ("sum", [0, 2], [1, 6]),
    ]
    lines = [" ".join(line.split()) for line in run("inspect", path)[1].splitlines()]
    assert "3 sum 0, 2 1 × 6" in lines
    assert any(line.startswith("0 affine input 6") for line in lines)


def test_inspect_counts_an_input_that_is_read_twice_once(run, tmp_path):
    path = Graph(lambda g, x: g.Add(x, x), (1, 2)).save(tmp_path)
    assert json.loads(run("inspect", path, "--json")[1])["inputs"] == 2


def test_regions_note_the_softmax_once(run, path, data, tmp_path):
    def document(*arguments):
        status, out, err = run(*arguments, "--json")
        assert status == 0, err
        assert [line[:23] for line in err.splitlines()] == ["Note: the final softmax"]
        return json.loads(out)

    with pytest.warns(UserWarning, match="softmax"):
        on_line = regions.line(load(path), X[0], X[1]).count
    line = "regions", "line", path, *data, "--between", 0, 1
    for method in ([], ["--exact"], ["--sampled"]):
        assert document(*line, *method)["mean"] == on_line
    count = document("regions", "space", path, *BOX)["count"]
    assert count > on_line
    files = "--figure", tmp_path / "a.png", "--explorer", tmp_path / "a.html", "--export", tmp_path / "a.npz"
    for method in (files, ["--exact"], ["--count-only"]):
        assert document("regions", "plane", path, *BOX, *method)["networks"][0]["count"] == count
    plane = "--origin", "0,0", "--u", "1,0", "--v", "0,1", *BOX
    assert document("regions", "tiles", path, *plane, "--parts", 2, "--workers", 1)["count"] == count
    assert (
        document("regions", "space", path, "--around", "0,0", "--export", tmp_path / "b.npz")["distance"] > 0
    )


def test_the_smallest_output_may_win_a_prediction(run, path, data):
    outputs = load(path)(X)
    for option, expected in (([], outputs.argmax(1)), (["--decision", "smallest"], outputs.argmin(1))):
        predictions = json.loads(run("predict", path, *data, *option, "--json")[1])["predictions"]
        assert [int(one["prediction"]) for one in predictions] == expected.tolist()


def test_a_spiking_graph_is_certified_but_not_exported(run, data, tmp_path):
    layers = [
        {"type": "spike", "weight": [[1, 2], [2, 1]], "threshold": [1, 1]},
        {"type": "maximum", "windows": [[0, 2], [1, 3], [2, 3]], "sources": [-1, 0]},
    ]
    (path := tmp_path / "a.json").write_text(json.dumps({"format": 2, "inputs": 2, "layers": layers}))
    status, out, err = run("certify", path, *data, "--no-search", "--json")
    assert status == 0, err
    assert len(json.loads(out)["certified_radius"]) == len(X)
    status, _, err = run("export", path, "--out", tmp_path / "a.nir")
    assert (status, "layer 1 (maximum)" in err) == (2, True)


def test_the_smallest_output_may_win_on_a_plane(run, tmp_path):
    path, side = Graph(chain, (1, 2)).save(tmp_path), torch.linspace(-0.995, 0.995, 200)
    outputs = load(path)(torch.cartesian_prod(side, side))
    for decision, classes in (("largest", outputs.argmax(1)), ("smallest", outputs.argmin(1))):
        (result,) = json.loads(run("regions", "plane", path, *BOX, "--decision", decision, "--json")[1])[
            "networks"
        ]
        np.testing.assert_allclose(result["class_areas"], classes.bincount(minlength=3) / 10_000, atol=0.02)


def test_convert_takes_a_chain_and_keeps_the_decision(run, data, tmp_path):
    path, out = Graph(chain, ("N", 2)).save(tmp_path), tmp_path / "spiking.json"
    status, text, err = run("convert", path, "--out", out, *data, "--decision", "smallest", "--json")
    assert status == 0, err
    assert json.loads(text)["same_predictions"] == len(X)
    assert "Decision: the smallest output wins" in run("inspect", out)[1]
    torch.testing.assert_close(load(out)(X).float(), load(path)(X).float(), rtol=0, atol=1e-4)


def test_what_cannot_be_converted_or_exported_is_named(run, path, data, tmp_path):
    for command, out, cause in (
        (["convert", "--box", 0, 1], tmp_path / "b.json", "(leaky_relu)"),
        (["export"], tmp_path / "b.nir", "no spiking layer"),
    ):
        status, text, err = run(*command, path, "--out", out)
        assert (status, text, out.exists()) == (2, "", False)
        assert cause in err
    status, _, err = run("certify", path, *data)
    assert (status, "no spiking layer" in err) == (2, True)


def test_nothing_is_written_as_onnx(run, tmp_path):
    path, out = Graph(chain, (1, 2)).save(tmp_path), tmp_path / "b.onnx"
    for command in (["convert", path], ["train", "--data", "digits"], ["theory", "build", "folds", "2"]):
        status, _, err = run(*command, "--out", out)
        assert (status, "can be read, but not written" in err, out.exists()) == (2, True, False), err


def test_a_file_that_other_code_left_open_is_no_note(run, monkeypatch, tmp_path):
    monkeypatch.setattr("typer.echo", lambda *arguments, **_: said.append((arguments[0], left_open.clear())))
    said, left_open = [], [(tmp_path / "a").open("w")]
    assert run("--version")[0] == 0
    assert [text.split()[0] for text, _ in said] == ["firstspike"]
