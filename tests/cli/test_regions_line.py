import json

import pytest
from cases import VECTORS, cases

from firstspike import SpikeLayer, lab, load, regions, save


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    path = tmp_path_factory.mktemp("line") / "a.json"
    save(lab.new_network(lab.load_data("digits"), lab.Architecture((8,))), path)
    return path


@pytest.mark.parametrize(("path", "query", "expected"), cases("line")[:3])
@pytest.mark.parametrize("method", [[], ["--exact"]])
def test_between_given_points(run, path, query, expected, method):
    ends = ["--start", json.dumps(query["start"]), "--end", ",".join(map(str, query["end"]))]
    _, out, _ = run("regions", "line", path, *ends, *method, "--json")
    assert json.loads(out)["mean"] == expected["count"]
    assert (json.loads(out)["method"], json.loads(out)["exact"]) == ("search", bool(method))


def test_a_saved_line_is_announced(run, network, tmp_path):
    files = ["--export", tmp_path / "a.json", "--figure", tmp_path / "a.svg"]
    _, out, err = run("regions", "line", network, "--data", "digits", "--between", 4, 5, *files, "--json")
    saved = json.loads((tmp_path / "a.json").read_text())
    assert "a.json holds samples 4 and 5 of the data" in err
    assert (saved["count"], saved["start"]) == (
        json.loads(out)["mean"],
        lab.load_data("digits").test.x[4].tolist(),
    )
    assert f"{saved['count']} regions" in (tmp_path / "a.svg").read_text(encoding="utf-8")


def test_between_samples(run, network):
    command = ["regions", "line", network, "--data", "digits"]
    x = lab.load_data("digits").test.x
    lines = json.loads(run(*command, "--pairs", 3, "--json")[1])["lines"]
    counts = [regions.line(load(network), x[one["start"]], x[one["end"]]).count for one in lines]
    assert [one["count"] for one in lines] == counts
    command += ["--between", lines[0]["start"], lines[0]["end"], "--sampled", "--intervals", 4]
    assert 1 < json.loads(run(*command, "--json")[1])["mean"] <= 5 < counts[0]
    assert "lower bound" in run(*command)[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--start and --end"),
        (["--data", "digits", "--start", "1"], "--start and --end"),
        (["--data", "digits", "--pairs", 2, "--between", 0, 1], "at most one"),
        (["--data", "digits", "--between", 0, 360], "0 to 359"),
        (["--data", "digits", "--sampled", "--exact"], "choose one"),
        (["--data", "digits", "--intervals", 9], "needs --sampled"),
        (["--data", "digits", "--sampled", "--questions"], "answers no questions"),
        (["--data", "digits", "--nearest", 2], "one from 0 to 1"),
        (["--data", "digits", "--decision", "largest"], "needs --questions"),
        (["--data", "digits", "--max-regions", 2], "more than 2"),
        (["--data", "digits", "--sampled", "--max-regions", 2], "no regions to draw, export or limit"),
        (["--data", "digits", "--pairs", 2, "--export", "a.npz"], "take one line"),
        (["--start", "1,x", "--end", "1,2"], "--start must be numbers"),
        (["--start", "1,2", "--end", "1,3"], "64"),
    ],
)
def test_bad_input(run, network, arguments, message):
    status, out, err = run("regions", "line", network, *arguments)
    assert (status, out) == (2, "")
    assert message in err


def test_questions_where_a_neuron_falls_silent(run, tmp_path):
    save(SpikeLayer.from_values([[1, -2]], [1]), tmp_path / "a.json")
    command = ["regions", "line", tmp_path / "a.json", "--start", "0,0", "--end", "0,4", "--questions"]
    (found,) = json.loads(run(*command, "--json")[1])["lines"]
    assert (found["output_ranges"]["high"], found["lipschitz"]["constant"]) == ([None], None)
    assert [one["distance"] for one in found["nearest_other_decision"]] == pytest.approx([1, 3])
    assert [(one["class"], one["share"]) for one in found["class_shares"]] == [(-1, 0.25), (0, 0.75)]
    out = run(*command)[1]
    assert all(text in out for text in ("no Lipschitz constant", "One jump is at 0.25.", "no output fires"))


def test_data_of_another_size(run):
    assert "64 features" in run("regions", "line", VECTORS / "shallow.json", "--data", "digits")[2]
