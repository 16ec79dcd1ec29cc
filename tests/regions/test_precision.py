"""Deep, steep and badly scaled networks, on which float64 alone is not enough."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from agreement import assert_same_line, assert_same_pieces, assert_same_plane, lengths
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from networks import (
    deep_network,
    random_network,
    random_points,
    seeded_relu_network,
    seeds,
)

import firstspike as fs
from firstspike._graph.description import Description
from firstspike._graph.ops import Affine, Relu, Spike
from firstspike.network import describe
from firstspike.regions import PlaneCount
from firstspike.regions._engines.tiling.search import CORNER
from firstspike.regions._plane.mesh import Mesh

FAULTS = Path(__file__).parents[1] / "stored" / "faults"
CASES = {case["network"]: case for case in json.loads((FAULTS / "expected.json").read_text())}
SQUARE = [[-1, 1], [-1, 1]]
IDENTITY = [0, 0], [1, 0], [0, 1]
depths, decades = st.sampled_from([2, 4, 8, 16, 30]), st.integers(0, 3)


def stretched_points(seed, decades):
    return 2 * random_points(seed, 3, 3) * 10 ** (decades / 2 * random_points(seed + 1, 3, 3))


def staircase(depth, gain=2.0**20, copy=None):
    """Each layer stretches the ramp of the one before, so that its two bends lie `gain` times closer.

    With `copy`, the last layer has its first unit once more, times that.
    """
    layers = [Affine(np.array([[1.0, 0.3]]), np.array([0.2]))]
    for level in range(depth):
        weight, bias = np.full((2, 1), gain), np.array([-0.3, -1.3]) - 0.4 * gain
        if copy and level == depth - 1:
            weight, bias = np.vstack([weight, copy * weight[0]]), np.append(bias, copy * bias[0])
        layers += [Affine(weight, bias), Relu(), Affine(np.array([[1.0, -1, 0][: len(bias)]]), np.zeros(1))]
    return Description(2, tuple(layers))


@pytest.mark.parametrize("name", ["converted.json", "wide-range.json"])
def test_lines_that_once_went_wrong(name):
    network, (start, end) = fs.load(FAULTS / name), CASES[name]["line"].values()
    forth, back = fs.regions.line(network, start, end), fs.regions.line(network, end, start)
    assert forth.count == back.count == CASES[name]["expect"]["count"]
    np.testing.assert_allclose(forth.breakpoints, 1 - back.breakpoints[::-1], atol=1e-11)
    if name == "converted.json":
        assert_same_line(forth, fs.regions.line(fs.load(FAULTS / "converted-source.json"), start, end))


@pytest.mark.parametrize("name", ["phantom-edge.json", "thin-neighbours.json"])
def test_planes_that_once_went_wrong(name):
    found = fs.regions.plane(fs.load(FAULTS / name), **CASES[name]["plane"])
    assert CASES[name]["expect"] == {
        "count": found.count,
        "adjacent_pairs": len(found.adjacency),
        "decision_length": pytest.approx(lengths(found.decisions.boundary).sum()),
    }
    assert_same_plane(found, fs.regions.plane(fs.load(FAULTS / name), **CASES[name]["plane"], exact=True))


def test_an_edge_has_its_neighbour_however_unsure_its_ends_are():
    """Two rectangles side by side, a thousand times lower than their corners may be off."""
    corners = np.zeros(8, CORNER)
    corners["x"], corners["y"] = [-1, 0, 0, -1, 0, 1, 1, 0], [0, 0, 1e-13, 1e-13] * 2
    corners["spread"], corners["layer"] = 1e-10, [-1, 0, -1, -1, -1, -1, -1, 0]
    assert np.sort(Mesh([corners], np.array([0, 4, 8])).contacts.polygons).tolist() == [[0, 1]]


@pytest.mark.parametrize("gain", [1e5, 1e7])
@pytest.mark.parametrize("seed", range(3))
def test_a_steep_stretch_leaves_no_rounding_that_parts_two_copies(gain, seed):
    weight = np.random.default_rng(seed).uniform(0.5, 1, 2)
    step = Affine(np.array([[gain], [gain], [1]]), np.array([-gain / np.pi, -gain / np.pi - 0.1, 0])), Relu()
    times = Affine(np.array([[1.0, -1, 0], [0, 0, -3]]), np.array([0, 3.0])), Spike(np.eye(2), np.ones(2))
    copies = Spike(np.array([weight, 3 * weight]), np.array([1.3, 3.9]) * weight[0])
    assert fs.regions.line(Description(1, (*step, *times, copies)), [0.01], [1]).count == 4


@settings(max_examples=80)
@given(seeds, depths, decades, st.booleans())
def test_deep_lines_agree_with_rational_arithmetic(seed, depth, decades, signed):
    arguments = deep_network(seed, depth, decades, signed), *stretched_points(seed, decades)[:2]
    assert_same_pieces(fs.regions.line(*arguments), fs.regions.line(*arguments, exact=True))


@settings(max_examples=30)
@given(seeds, depths, decades, st.booleans())
def test_deep_planes_agree_with_rational_arithmetic(seed, depth, decades, signed):
    network, (origin, u, v) = deep_network(seed, depth, decades, signed), stretched_points(seed, decades)
    assume(max(fs.regions.line(network, origin - step, origin + step).count for step in (u, v)) < 25)
    found, expected = (
        fs.regions.plane(network, origin, u, v, SQUARE, exact=exact) for exact in (False, True)
    )
    assert_same_plane(found, expected, atol=1e-7)
    assert fs.regions.plane_count(network, origin, u, v, SQUARE).count == expected.count


@pytest.mark.parametrize("depth", [1, 2, 3, 4])
def test_regions_thinner_than_any_float_count(depth):
    network = staircase(depth)
    line, plane = fs.regions.line(network, [0, 0], [1, 0]), fs.regions.plane(network, *IDENTITY, SQUARE)
    assert line.count == plane.count == fs.regions.space(network, SQUARE).count == 2 * depth + 1
    assert (line.rational_breakpoints, plane.rational) == (None, None)
    assert_same_plane(plane, fs.regions.plane(network, *IDENTITY, SQUARE, exact=True))
    parts = [fs.regions.plane_count(network, *IDENTITY, SQUARE, part=(k, 3)) for k in range(3)]
    assert PlaneCount.combine(parts).count == plane.count


@pytest.mark.parametrize("kind", ["positive", "signed"])
def test_a_very_late_spike_or_deadline_refuses_nothing(kind):
    first, second = random_network(kind, 1, 3, (4, 3)).layers
    weight, points = np.vstack([first.weight[:-1], [1, 1, 1]]), random_points(1, 3, 3)

    def counts(late):
        threshold = np.append(first.threshold[:-1], late)
        layers = replace(first, weight=weight, threshold=threshold), replace(second, deadline=late / 9)
        network = Description(3, layers)
        return fs.regions.line(network, *points[:2]).count, fs.regions.plane(network, *points, SQUARE).count

    assert counts(1e18) == counts(1e6)


def test_values_whose_squares_overflow_are_counted():
    weights = np.random.default_rng(0).normal(size=(3, 3, 3))
    plain, huge = (
        Description(3, tuple(layer for one in weights for layer in (Affine(gain * one, np.zeros(3)), Relu())))
        for gain in (1, 2.0**200)
    )
    points = random_points(0, 3, 3)
    assert_same_line(fs.regions.line(huge, *points[:2]), fs.regions.line(plain, *points[:2]))
    assert fs.regions.plane(huge, *points, SQUARE).count == fs.regions.plane(plain, *points, SQUARE).count > 5


def test_a_scaled_copy_switches_with_its_unit_in_a_steep_network_too():
    arguments = staircase(3, copy=0.7), [0, 0], [1, 0]
    assert fs.regions.line(*arguments).count == 7 < fs.regions.line(*arguments, exact=True).count
    assert len(fs.regions.plane(arguments[0], *IDENTITY, SQUARE).adjacency) == 6


def test_a_fold_too_fine_for_float64_is_counted():
    arguments = fs.theory.folding_network([3] * 26, exact=True), [0, 0.3], [0, 0.3 + 2e-7]
    assert_same_line(fs.regions.line(*arguments), fs.regions.line(*arguments, exact=True))


@pytest.mark.parametrize("spacing", [1e-12, 1e-14, 1e-15])
def test_a_crowd_of_boundaries_as_close_as_rounding_leaves_the_wide_regions_alone(spacing):
    rng = np.random.default_rng(0)
    normals, gaps = rng.normal(size=(40, 2)), 20 * spacing * rng.normal(size=40)
    crowd = Description(2, (Affine(normals, gaps - normals @ [0.4, 0.3]), Relu()))
    found = fs.regions.plane(crowd, *IDENTITY, SQUARE)
    assert (found.areas > 1e-9).sum() == 80 <= found.count <= 821
    assert 2 <= fs.regions.line(crowd, [0, 0], [0.8, 0.6]).count <= 41


@pytest.fixture(scope="module")
def source_and_converted():
    hidden = seeded_relu_network(4, 30, 64).layers
    readout = Affine(np.random.default_rng(0).normal(size=(3, 64)), np.zeros(3))
    source = Description(4, (*hidden, readout))
    return source, describe(fs.from_relu(source, [-1, 1]))


def assert_same_function(found, expected, region, twin):
    for mask, active in zip(found.pattern(region), expected.pattern(twin), strict=True):
        np.testing.assert_array_equal(mask.any(1), active)
    for ours, theirs in zip(found.affine_map(region), expected.affine_map(twin), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_a_converted_network_has_the_line_of_its_source(source_and_converted, float64_alone):
    expected, found = (fs.regions.line(one, *random_points(0, 2, 4) / 2) for one in source_and_converted)
    assert found.count > 300
    assert_same_line(found, expected)
    for piece in range(0, found.count, 97):
        assert_same_function(found, expected, piece, piece)


def test_a_converted_network_has_the_plane_of_its_source(source_and_converted, float64_alone):
    arguments = *random_points(0, 3, 4) / 4, [[-0.025, 0.025]] * 2
    expected, found = (fs.regions.plane(one, *arguments) for one in source_and_converted)
    assert found.count == found.distinct_maps == expected.count > 100
    np.testing.assert_allclose(np.sort(found.areas), np.sort(expected.areas), atol=1e-12)
    assert len(found.adjacency) == len(expected.adjacency)
    np.testing.assert_allclose(found.decisions.class_areas, expected.decisions.class_areas, atol=1e-12)
    assert_same_function(found, expected, found.areas.argmax(), expected.areas.argmax())


def test_a_converted_network_has_the_local_region_of_its_source(source_and_converted):
    expected, found = (fs.regions.around(one, [0.1, -0.4, 0.3, 0.7]) for one in source_and_converted)
    assert found.distance == pytest.approx(expected.distance)
    np.testing.assert_allclose(found.affine_map.weight, expected.affine_map.weight, atol=1e-9)


def test_a_converted_network_has_the_whole_space_of_its_source_in_its_box():
    source = seeded_relu_network(1, 24, 4)
    assert (
        fs.regions.space(fs.from_relu(source, [-3, 3])).count == fs.regions.space(source, [[-3, 3]]).count > 5
    )


def test_the_geometry_stays_within_the_box_of_a_converted_network():
    network = fs.from_relu(seeded_relu_network(2, 2, 4), [-1, 1])
    for call, arguments in (
        (fs.regions.line, ([0, 0], [0, 2])),
        (fs.regions.sampled, ([0, 0], [0, 2])),
        (fs.regions.plane, (*IDENTITY, [[0, 1], [0, 2]])),
        (fs.regions.plane_count, (*IDENTITY, [[0, 1], [0, 2]])),
        (fs.regions.space, ([[0, 1], [0, 2]],)),
        (fs.regions.around, ([0, 2],)),
    ):
        with pytest.raises(ValueError, match=r"input 1 is 2, outside the range \[-1.0, 1.0\]"):
            call(network, *arguments)


@pytest.mark.parametrize("kind", ["relu", "positive", "signed"])
@pytest.mark.parametrize("leading", [False, True])
def test_errors_that_cancel_do_not_grow_with_depth(kind, leading, float64_alone):
    """Thirty times over, a shear and its inverse, which add nothing but rounding."""
    shear = Affine(np.array([[1.0, 0, 0], [8, 1, 0], [8, 8, 1]]), np.zeros(3))
    detour = (shear, replace(shear, weight=np.linalg.inv(shear.weight).round())) * 30
    head = () if leading else (Spike(np.eye(3) + 1, np.ones(3)),)
    tail, points = random_network(kind, 1, 3, (5, 4)).layers, 2 * random_points(1, 3, 3)
    plain, winding = Description(3, (*head, *tail)), Description(3, (*head, *detour, *tail))
    assert_same_line(fs.regions.line(winding, *points[:2]), fs.regions.line(plain, *points[:2]), atol=1e-8)
    found, expected = (fs.regions.plane(one, *points, SQUARE) for one in (winding, plain))
    assert (found.count, found.distinct_maps) == (expected.count, expected.distinct_maps)


def test_threads_change_nothing_where_sizes_are_measured():
    converted = fs.from_relu(seeded_relu_network(2, 12, 8), [-1, 1])
    alone = fs.regions.plane(converted, *IDENTITY, SQUARE)
    torch.set_num_threads(3)
    together = fs.regions.plane(converted, *IDENTITY, SQUARE)
    assert alone.count > 200
    np.testing.assert_array_equal(together.polygons.flat, alone.polygons.flat)
    np.testing.assert_array_equal(together.decisions.classes, alone.decisions.classes)
