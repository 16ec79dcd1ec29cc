import json

import numpy as np
import pytest
from cases import VECTORS

from firstspike import lab, load, regions, save
from firstspike._graph.description import Description
from firstspike._graph.ops import Affine

SHARED = VECTORS / "shared-2.json"


def space(run, *arguments):
    status, out, err = run("regions", "space", *arguments, "--json")
    assert status == 0, err
    return json.loads(out)


@pytest.mark.parametrize("method", [[], ["--exact"], ["--count-only"]])
def test_all_inputs(run, method):
    result = space(run, SHARED, *method)
    assert (result["count"], result["shift_invariant"]) == (3**3 - 2**3, True)
    assert ("unbounded" in result) == (method != ["--count-only"])


def test_a_box_and_its_export(run, tmp_path):
    expected = regions.space(load(SHARED), [[0, 1]] * 3)
    for box, name in (("0,1", "a.json"), ("[[0, 1], [0, 1], [0, 1]]", "a.npz")):
        result = space(run, SHARED, "--box", box, "--export", tmp_path / name)
        assert (result["count"], result["unbounded"]) == (expected.count, 0)
        assert result["adjacent_pairs"] == len(expected.adjacency)
    assert len(json.loads((tmp_path / "a.json").read_text())["regions"]) == expected.count
    assert np.load(tmp_path / "a.npz")["count"] == expected.count
    assert ["count", "19"] in [line.split() for line in run("regions", "space", SHARED)[1].splitlines()]


def test_around_a_sample(run, tmp_path):
    data, path = lab.load_data("digits"), tmp_path / "net.json"
    save(lab.new_network(data, lab.Architecture((4,))), path)
    expected = regions.around(load(path), data.test.x[7])
    for name in ("a.json", "a.npz"):
        result = space(run, path, "--data", "digits", "--around", 7, "--export", tmp_path / name)
        assert (result["distance"], result["nearest"]) == (expected.distance, expected.nearest.tolist())
    for saved in (json.loads((tmp_path / "a.json").read_text()), np.load(tmp_path / "a.npz")):
        assert min(saved["offsets"] - np.dot(saved["normals"], saved["x"])) == pytest.approx(
            expected.distance
        )
        np.testing.assert_array_equal(saved["pattern_0"], expected.pattern[0])
    assert "0 to 359" in run("regions", "space", path, "--data", "digits", "--around", 360)[2]
    assert "at most 8" in run("regions", "space", path)[2]


@pytest.mark.parametrize(
    ("options", "held"), [(["--around", 7], "sample 7"), (["--through", "3,1"], "samples 3 and 1")]
)
def test_a_file_that_holds_samples_is_announced(run, tmp_path, options, held):
    save(lab.new_network(lab.load_data("digits"), lab.Architecture((4,))), path := tmp_path / "net.json")
    err = run("regions", "space", path, "--data", "digits", *options, "--export", tmp_path / "a.npz")[2]
    assert f"a.npz holds {held} of the data" in err


def test_a_figure(run, tmp_path):
    space(run, SHARED, "--count-only", "--figure", tmp_path / "a.svg")
    assert "19 regions" in (tmp_path / "a.svg").read_text(encoding="utf-8")


def test_around_a_point_without_a_boundary(run, tmp_path):
    save(Description(2, (Affine(np.eye(2), np.zeros(2)),)), tmp_path / "net.json")
    result = space(run, tmp_path / "net.json", "--around", "-1,2", "--export", tmp_path / "a.json")
    assert (result["has_boundary"], result["distance"]) == (False, None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--box", "0,1,0,1"], "each of 3 axes"),
        (["--box", "1,0"], "empty"),
        (["--max-regions", 5], "more than 5"),
        (["--data", "digits"], "needs --around"),
        (["--around", "1,2"], "3 inputs"),
        (["--around", "1,2,3", "--exact"], "do not apply"),
        (["--count-only", "--export", "a.json"], "keeps nothing"),
        (["--shares"], "needs --box"),
        (["--origin", "1,2,3"], "at least one --direction"),
        (["--through", "1,2"], "needs --data"),
    ],
)
def test_bad_input(run, arguments, message):
    status, out, err = run("regions", "space", SHARED, *arguments)
    assert (status, out) == (2, "")
    assert message in err


def test_a_slice_with_a_fixed_side_and_the_shares_of_its_classes(run):
    where = {"origin": [0, 1, 0], "directions": [[1, 0, 0], [0, 1, 1], [0, 0, 1]]}
    expected = regions.space(load(SHARED), [[-1, 1], [0, 0], [-2, 2]], decision="largest", **where)
    options = ["--origin", "0,1,0", "--box", "-1,1,0,0,-2,2", "--shares", "--decision", "largest"]
    options += [word for one in ("1,0,0", "0,1,1", "0,0,1") for word in ("--direction", one)]
    for more in [], ["--count-only"]:
        result = space(run, SHARED, *options, *more)
        assert result["count"] == expected.count
        assert {one["class"]: one["share"] for one in result["class_shares"]} == pytest.approx(
            {k: expected.class_shares.shares[k] for k in expected.class_shares.witnesses}
        )
    assert "Shares of the box" in run("regions", "space", SHARED, *options)[1]
    result = space(run, SHARED, *options, "--questions", "--nearest", "0.5,0,1")
    assert result["output_ranges"]["high"] == expected.output_ranges.high.tolist()
    assert result["lipschitz"]["measured"] == pytest.approx(expected.lipschitz.constant)
    assert (
        result["nearest_other_decision"][0]["class"] == expected.nearest_other_decision([0.5, 0, 1]).own_class
    )
    assert "one from 0 to 0" in run("regions", "space", SHARED, *options, "--nearest", "0,1,0")[2]


def test_a_slice_through_samples(run, tmp_path):
    data, path = lab.load_data("digits"), tmp_path / "net.json"
    save(lab.new_network(data, lab.Architecture((4,))), path)
    x = data.test.x[:4].double()
    expected = regions.space_count(load(path), [[0, 1]] * 3, origin=x[0], directions=x[1:] - x[0])
    assert space(run, path, "--data", "digits", "--through", "0,1,2,3")["count"] == expected.count > 1
    assert "two or more" in run("regions", "space", path, "--data", "digits", "--through", "0")[2]
