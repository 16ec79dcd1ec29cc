import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from cases import VECTORS, cases

from firstspike import SpikeLayer, lab, load, regions, save
from firstspike._graph.description import Description
from firstspike._graph.legend import Legend, set_legend
from firstspike._graph.ops import Affine, Relu
from firstspike.cli._data_options import SampleOptions
from firstspike.cli._regions_sketch import Again
from firstspike.network import build
from firstspike.regions import _limits

NEURON = [VECTORS / "one-neuron.json", "--origin", "0,0,0", "--u", "0,1,0", "--v", "0,0,1", "--box", "-4,4"]


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("plane"), lab.load_data("digits")
    for name, model, seed in [("$a$", "spiking", 0), ("b", "spiking", 1), ("relu", "relu", 0)]:
        save(lab.new_network(data, lab.Architecture((4,), model), seed), folder / f"{name}.json")
    return [folder / f"{name}.json" for name in ("$a$", "b", "relu")]


@pytest.fixture
def named(tmp_path):
    """The larger of two inputs, if it is above zero, names the class."""
    network = build(Description(2, (Affine(np.eye(2), np.zeros(2)), Relu())))
    set_legend(network, Legend("features", ("x", "y"), ("[b]left", "</script>"), "kind"))
    save(network, tmp_path / "named.json")
    return tmp_path / "named.json"


def plane(run, *arguments):
    status, out, err = run("regions", "plane", *arguments, "--json")
    assert status == 0, err
    return json.loads(out)


@pytest.mark.parametrize(("path", "query", "expected"), cases("plane")[:3])
@pytest.mark.parametrize("method", [[], ["--exact"], ["--count-only"]])
def test_given_planes(run, path, query, expected, method):
    options = [text for name, value in query.items() for text in (f"--{name}", json.dumps(value))]
    assert plane(run, path, *options, *method)["networks"][0]["count"] == expected["count"]


def test_classes_maps_and_names(run, named, tmp_path):
    (result,) = plane(run, named, "--box", "-1,1", "--explorer", tmp_path / "page.html")["networks"]
    assert (result["count"], result["distinct_maps"], result["class_areas"]) == (4, 4, [2.5, 1.5])
    assert '"classNames":["[b]left","\\u003c/script>"' in (tmp_path / "page.html").read_text(encoding="utf-8")
    rows = [line.split() for line in run("regions", "plane", named, "--box", "-1,1")[1].splitlines()]
    assert ["[b]left", "2.5", "62.5%"] in rows


@pytest.mark.filterwarnings("ignore:the final sigmoid")
@pytest.mark.parametrize("ending", [[], [torch.nn.Sigmoid()]], ids=["logit", "sigmoid"])
def test_one_logit_is_drawn_and_named_as_two_classes(run, tmp_path, ending):
    network = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Linear(2, 1), *ending).eval()
    network[1].weight.data, network[1].bias.data = torch.tensor([[1.0, 0]]), torch.tensor([-0.5])
    set_legend(network, Legend("features", ("x", "y"), ("ill",), "kind"))
    save(network, tmp_path / "one.json", input_shape=[2])
    pictures = ["--figure", tmp_path / "a.svg", "--explorer", tmp_path / "a.html"]
    (result,) = plane(run, tmp_path / "one.json", "--box", "-1,1", *pictures)["networks"]
    assert (result["class_areas"], result["class_names"]) == ([3, 1], ["not ill", "ill"])
    assert "not ill" in (tmp_path / "a.svg").read_text(encoding="utf-8")
    assert '"classShares":[0.75,0.25]' in (tmp_path / "a.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("option", "name"), [("--explorer", "a.html"), ("--export", "a.npz")])
def test_a_file_that_holds_samples_is_announced(run, digits, tmp_path, option, name):
    through = ["--data", "digits", "--through", 4, 5, 6]
    _, out, err = run("regions", "plane", digits[0], *through, option, tmp_path / name, "--json")
    assert f"{name} holds samples 4, 5 and 6 of the data" in err
    assert json.loads(out)["samples"] == [4, 5, 6]
    status, _, err = run("regions", "plane", *NEURON, option, tmp_path / name)
    assert (status, "holds samples" in err) == (0, False)


def test_a_table_is_matched_by_column_name(run, named, tmp_path):
    (tmp_path / "points.csv").write_text("y,x\n1,1\n1,3\n2,1\n")
    result = plane(run, named, "--data", tmp_path / "points.csv", "--through", 0, 1, 2, "--margin", 0)
    assert result["box"] == [[0, 2], [0, 1]]
    assert result["networks"][0]["class_areas"] == [1.5, 0.5]


def test_through_samples_with_pictures(run, digits, tmp_path):
    pictures = ["--figure", tmp_path / "a.svg", "--color", "size", "--explorer", tmp_path / "a.html"]
    result = plane(run, *digits[:2], "--beside", digits[2], "--data", "digits", *pictures)
    test = lab.load_data("digits").test
    assert len(torch.unique(test.labels[result["samples"]])) == 3
    counts = [regions.plane_through(load(path), *test.x[result["samples"]]).count for path in digits]
    assert [one["count"] for one in result["networks"]] == counts
    assert f"relu.json: {counts[2]} regions" in (tmp_path / "a.svg").read_text(encoding="utf-8")
    assert '"steps":["$a$.json","b.json"]' in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_a_box_narrows_the_plane_through_samples(run, digits, tmp_path):
    command = [digits[0], "--data", "digits", "--through", 3, 1, 2, "--figure", tmp_path / "a.png"]
    result = plane(run, *command, "--box", "[[0.01, 0.05], [0.01, 0.02]]")
    frame = regions.frame_through(*lab.load_data("digits").test.x[[3, 1, 2]])
    expected = regions.plane(load(digits[0]), frame.origin, frame.u, frame.v, [[0.01, 0.05], [0.01, 0.02]])
    assert result["networks"][0]["class_areas"] == expected.decisions.class_areas.tolist()


def test_export(run, tmp_path):
    for name in ("a.json", "a.npz"):
        plane(run, *NEURON, "--export", tmp_path / name)
    for saved in (json.loads((tmp_path / "a.json").read_text()), np.load(tmp_path / "a.npz")):
        assert (saved["count"], sum(saved["areas"])) == (7, pytest.approx(64))


def test_an_export_never_replaces_the_network(run, tmp_path):
    path = shutil.copy(NEURON[0], tmp_path / "net.json")
    for command in (["plane", path, *NEURON[1:]], ["space", path]):
        assert "reads that file" in run("regions", *command, "--export", tmp_path / "." / "net.json")[2]
    assert path.read_bytes() == NEURON[0].read_bytes()


def test_the_count_is_printed_before_what_may_fail(run, monkeypatch, tmp_path):
    monkeypatch.setattr("firstspike.report.explorer.MAX_WEIGHTS", 0)
    monkeypatch.setattr("firstspike.cli._regions_plane._QUICKLY_SUMMED_UP", 0)
    status, _, err = run("regions", "plane", *NEURON, "--explorer", tmp_path / "a.html")
    assert (status, err.splitlines()[0]) == (2, f"{NEURON[0]}: 7 regions")


@pytest.mark.parametrize("color", ["class", "layer", "size"])
def test_a_plane_with_too_many_polygons_to_keep_is_drawn(run, digits, monkeypatch, tmp_path, color):
    command = [digits[0], "--data", "digits"]
    (kept,) = plane(run, *command)["networks"]
    monkeypatch.setattr(_limits, "KEPT_POLYGONS", 2)
    (found,) = plane(run, *command, "--figure", tmp_path / "a.svg", "--color", color)["networks"]
    assert found == kept | {"class_areas": pytest.approx(kept["class_areas"])}
    assert "<image" in (tmp_path / "a.svg").read_text(encoding="utf-8")


def test_a_plane_past_the_limit_is_sketched_and_offers_windows(run, tmp_path, monkeypatch):
    monkeypatch.setattr(_limits, "SKETCH_CELLS", (2000, 2000))
    save(lab.new_network(lab.load_data("digits"), lab.Architecture((24,))), path := tmp_path / "it's $a.json")
    command = ["regions", "plane", path, "--data", "digits", "--decision", "smallest", "--max-regions", 5000]
    assert "plane_sketch, or --sketch" in run(*command)[2]
    status, out, err = run(*command, "--figure", tmp_path / "a.svg", "--json")
    (found,) = json.loads(out)["networks"]
    assert (status, found["method"], found["count"]) == (0, "sketch", None)
    assert found["interval"][0] < found["estimate"] < found["interval"][1]
    assert "the figure is a sketch" in err
    assert "sampled decision boundary" in (tmp_path / "a.svg").read_text(encoding="utf-8")
    windows = [plane(run, *shlex.split(one["command"])[3:])["networks"][0] for one in found["windows"]]
    assert [100 < one["count"] < 3000 for one in windows] == [True] * 4
    assert np.count_nonzero(windows[0]["class_areas"]) > 1
    assert (tmp_path / "a-window.svg").exists()
    out = run(*command[:-2], "--sketch")[1]
    assert all(text in out for text in (found["summary"], "sampled", "window on the decision boundary"))


def test_a_window_keeps_the_options_of_its_table():
    table = SampleOptions(ignore=["a b", "c"], header=False, spike_times=True)
    again = Again("my data.csv", table, (2, 0, 1), (None,) * 3, "time", None, None)
    assert again.command(Path("-a.json"), [[-1.5, 1e-9], [0, 1]]) == (
        "firstspike regions plane ./-a.json --data 'my data.csv' --ignore 'a b' --ignore c --spike-times "
        "--no-header --through 2 0 1 --box -1.5,1e-09,0,1 --figure window.png"
    )


def test_a_leaky_network_is_sketched_without_a_count(run, tmp_path):
    save(SpikeLayer.from_values([[2, 1], [1, 2]], [1, 1], tau_mem=4, tau_syn=2), path := tmp_path / "a.json")
    assert "--sketch" in run("regions", "plane", path, "--box", "0,2")[2]
    (found,) = plane(run, path, "--box", "0,2", "--sketch", "--figure", tmp_path / "a.png")["networks"]
    assert (found["estimate"], found["windows"]) == (None, [])
    assert found["class_areas"] == pytest.approx([2, 2], abs=0.01)


def test_questions(run, named):
    command = [named, "--box", "-1,1", "--questions", "--nearest", "0.5,-0.25"]
    (result,) = plane(run, *command)["networks"]
    assert (result["output_ranges"]["low"], result["output_ranges"]["high"]) == ([0, 0], [1, 1])
    assert [result["lipschitz"][key] for key in ("constant", "measured")] == pytest.approx([1, 1])
    assert [(one["share"], one["witness"]["class"]) for one in result["class_shares"]] == [
        (0.625, 0),
        (0.375, 1),
    ]
    (other,) = result["nearest_other_decision"]
    assert other["distance"] == pytest.approx(0.75 / 2**0.5)
    assert load(named)(torch.tensor([other["witness"]["inputs"]], dtype=torch.float64)).argmax() == 1
    rows = [line.split()[:4] for line in run("regions", "plane", *command)[1].splitlines()]
    assert ["0.5,-0.25", "[b]left", "0.53033", "</script>"] in rows


def test_questions_start_from_the_samples(run, digits):
    result = plane(run, digits[0], "--data", "digits", "--through", 3, 1, 2, "--questions")["networks"][0]
    classes = load(digits[0])(lab.load_data("digits").test.x[[3, 1, 2]].double()).argmax(1).tolist()
    expected = [*zip(["sample 3", "sample 1", "sample 2"], classes, strict=True)]
    assert [(one["from"], one["class"]) for one in result["nearest_other_decision"]] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (NEURON[:1], "give either --data"),
        (NEURON[:1] + NEURON[3:], "give all of --origin"),
        ([*NEURON, "--data", "digits"], "give either --data"),
        ([*NEURON, "--margin", 1], "need --data"),
        ([*NEURON, "--box", "1,2,3"], "has 3 numbers"),
        ([*NEURON, "--box", "1,1"], "empty"),
        ([*NEURON, "--v", "0,2,0"], "collinear"),
        ([*NEURON, "--origin", "0,nan,0"], "NaN"),
        ([*NEURON, "--exact", "--count-only"], "choose one"),
        ([*NEURON, "--count-only", "--figure", "a.png"], "keeps nothing"),
        ([*NEURON, "--count-only", "--questions"], "answers no questions"),
        ([*NEURON, "--nearest", "0,5"], "one from -4 to 4"),
        ([*NEURON, "--max-regions", 5], "more than 5"),
        ([*NEURON, "--max-regions", 5, "--count-only"], "more than 5"),
        ([*NEURON, "--max-regions", 5, "--exact"], "more than 5"),
        ([*NEURON, "--max-regions", 5, "--explorer", "a.html"], "more than 5"),
        ([*NEURON, "--origin", "0,0"], "--origin has 2 values, but the network takes 3"),
        ([*NEURON, "--sketch", "--questions"], "--sketch finds no regions"),
        ([*NEURON, "--max-regions", 5, "--figure", "a.png", "--questions"], "more than 5"),
        ([*NEURON, "--color", "layer"], "needs --figure"),
        ([*NEURON, "--figure", "a.gif"], ".png, .svg or .pdf"),
        ([*NEURON, "--explorer", "a.png"], ".html"),
        ([*NEURON, "--export", "a.csv"], ".json or .npz"),
        ([NEURON[0], *NEURON, "--export", "a.npz"], "one network"),
    ],
)
def test_bad_input(run, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, err = run("regions", "plane", *arguments)
    assert (status, out, list(tmp_path.iterdir())) == (2, "", [])
    assert message in err


def test_networks_with_other_image_layouts_are_refused(run, tmp_path):
    paths = [tmp_path / f"{k}.json" for k in range(3)]
    for path, shape in zip(paths, [(3, 2, 2), (2, 2, 3), None], strict=True):
        network = build(Description(12, (Affine(np.eye(12), np.zeros(12)),)))
        set_legend(network, Legend(image_shape=shape))
        save(network, path)
    where = ["--origin", [0] * 12, "--u", [1] + [0] * 11, "--v", [1] * 12, "--box", "0,1"]
    assert "images of (2, 2, 3) and (3, 2, 2)" in run("regions", "plane", *paths[:2], *where)[2]
    assert len(plane(run, *paths[1:], *where)["networks"]) == 2


def test_bad_samples(run, digits):
    command = ["regions", "plane", digits[0], "--data", "digits"]
    assert "0 to 359" in run(*command, "--through", 0, 1, 360)[2]
    assert "collinear" in run(*command, "--through", 0, 1, 1)[2]
    assert "same inputs" in run(*command, "--beside", NEURON[0])[2]
