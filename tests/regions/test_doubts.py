"""What float64 cannot decide is settled where it lies, and a count keeps the laws of a count."""

import json
import math
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from agreement import assert_same_pieces, assert_same_plane
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from networks import chaotic_network, descriptions, quantised_network, random_points, seeds, with_rounding

import firstspike as fs
from firstspike.regions import PlaneCount, _limits
from firstspike.regions._engines import assembly
from firstspike.regions._engines.rational import screen

FAULTS = Path(__file__).parents[1] / "stored" / "faults"
CASES = {case["network"]: case for case in json.loads((FAULTS / "expected.json").read_text())}
SQUARE = [[-1, 1], [-1, 1]]


def doubts_of(found):
    return len(found._search._settled)


@pytest.mark.parametrize("name", ["deep-narrow.json", "four-bits.safetensors"])
def test_lines_through_steep_networks(name):
    network, (start, end) = fs.load(FAULTS / name), CASES[name]["line"].values()
    counts = [fs.regions.line(network, *ends).count for ends in ((start, end), (end, start))]
    assert counts == [CASES[name]["expect"]["count"]] * 2


@pytest.mark.parametrize("name", ["cancelling-row.json", "all-spiking.safetensors", "three-neurons.json"])
def test_spaces_of_steep_networks(name):
    found, expected = fs.regions.space(fs.load(FAULTS / name), **CASES[name]["space"]), CASES[name]["expect"]
    assert found.count == len(found.patterns) == expected["count"]
    if "class_shares" in expected:
        np.testing.assert_allclose(found.class_shares.shares, expected["class_shares"], atol=1e-9)


def test_the_whole_space_of_parallel_folds():
    assert fs.regions.space_count(fs.theory.parallel_folding_network([4, 2], 2)).count == 25_617


def assert_same_space(found, expected):
    assert (found.count, found.patterns) == (expected.count, expected.patterns)
    assert found.adjacency.tolist() == expected.adjacency.tolist()
    np.testing.assert_allclose(found.volumes, expected.volumes, rtol=1e-6, atol=1e-12)
    if found.box is not None:
        np.testing.assert_allclose(found.class_shares.shares, expected.class_shares.shares, atol=1e-9)


@settings(max_examples=40)
@given(seeds, st.booleans())
def test_rows_that_nearly_cancel_lose_no_region_and_add_none(seed, boxed):
    network, box = (
        quantised_network(seed, (3, 2, 2), deadline=None, cancels=True),
        [[-2, 2]] * 3 if boxed else None,
    )
    found, expected = (fs.regions.space(network, box, exact) for exact in (False, True))
    assert found.patterns == expected.patterns
    assert fs.regions.space_count(network, box).count == expected.count


@settings(max_examples=10)
@given(seeds)
def test_quantised_lines_and_planes_agree_with_rational_arithmetic(seed):
    network, (origin, u, v) = quantised_network(seed, (4, 4, 3)), random_points(seed, 3, 4) / 2
    assert_same_pieces(*(fs.regions.line(network, origin, u, exact=exact) for exact in (False, True)))
    found, expected = (
        fs.regions.plane(network, origin, u, v, SQUARE, exact=exact) for exact in (False, True)
    )
    assert found.count == expected.count
    np.testing.assert_allclose(np.sort(found.areas), np.sort(expected.areas), atol=1e-12)


def doubting(stage):
    """Within this context every tie in one stage, counted round and round, is a doubt."""
    scale = assembly._Assembly._scale

    def none_in_that_stage(self, own):
        return -math.inf if own.index == stage % len(self.view.stages) else scale(self, own)

    return mock.patch.object(assembly._Assembly, "_scale", none_in_that_stage)


@settings(max_examples=80)
@given(
    descriptions(coarse=True, width=(2, 3), depth=(1, 3)), seeds, st.integers(0, 9), st.sampled_from([1, 0.1])
)
def test_settled_pieces_and_polygons_join_the_others(network, seed, stage, unit):
    points = random_points(seed, 3, network.inputs, coarse=True)
    assume(np.linalg.matrix_rank(points[1:]) == 2)
    rounded = with_rounding(network, seed, unit)
    expected = fs.regions.line(network, *points[:2]), fs.regions.plane(network, *points, SQUARE)
    with doubting(stage):
        line, plane = (
            fs.regions.line(rounded, *points[:2] * unit),
            fs.regions.plane(rounded, *points * unit, SQUARE),
        )
        shares = [fs.regions.plane_count(rounded, *points * unit, SQUARE, part=(k, 3)) for k in range(3)]
    np.testing.assert_allclose(line.breakpoints, expected[0].breakpoints, atol=1e-10)
    np.testing.assert_allclose(line.class_shares.shares, expected[0].class_shares.shares, atol=1e-10)
    assert_same_plane(plane, expected[1])
    assert (line.count, PlaneCount.combine(shares).count) == (expected[0].count, plane.count)


@settings(max_examples=40)
@given(descriptions(coarse=True, inputs=(2, 3), width=(2, 3)), st.integers(0, 9), st.booleans())
def test_settled_polytopes_join_the_others(network, stage, boxed):
    box = [[-2, 2]] * network.inputs if boxed else None
    expected = fs.regions.space(network, box)
    with doubting(stage):
        found = fs.regions.space(network, box)
    assert_same_space(found, expected)


def test_those_tests_do_mix_the_two_arithmetics_and_threads_change_nothing():
    network, points = quantised_network(0, (4, 4, 3)), random_points(0, 3, 4)
    found = []
    for threads in 1, 3:
        torch.set_num_threads(threads)
        with doubting(1):
            found.append(
                (
                    fs.regions.plane(network, *points, SQUARE),
                    fs.regions.space(network, SQUARE, origin=points[0], directions=points[1:]),
                )
            )
    (plane, space), (plane_again, space_again) = found
    assert 0 < len(plane._settled) < plane.polygon_count
    assert type(space._parts).__name__ == "JoinedParts"
    np.testing.assert_array_equal(plane.polygons.flat, plane_again.polygons.flat)
    np.testing.assert_array_equal(space.cells.points, space_again.cells.points)


@pytest.mark.parametrize("seed", range(2))
def test_halving_a_doubt_makes_more_polygons_but_no_region(seed):
    # The arrivals all tie at the origin, where the neuron fires, so that many inputs stay undecided there.
    rng = np.random.default_rng(seed)
    layer = fs.SpikeLayer.from_values(
        np.append(8.0, rng.integers(1, 4, 11) / 4 * (-1.0) ** np.arange(11))[None], [8.0]
    )
    directions = rng.integers(-8, 9, (2, 12)) / 8 * (np.arange(12) > 0)
    arguments = layer, np.append(0.0, np.ones(11)), *directions, [[0, 0.125]] * 2
    expected = fs.regions.plane(*arguments, exact=True)
    with doubting(0):
        found = fs.regions.plane(*arguments)
    assert_same_plane(found, expected)
    assert found.polygon_count > expected.polygon_count + 5


@settings(max_examples=15)
@given(seeds, st.sampled_from([None, 1.5]), st.booleans())
def test_the_screen_of_wide_layers_changes_no_part(seed, deadline, delays):
    network = quantised_network(seed, (9, 9, 2), deadline=deadline, delays=delays)
    arguments = network, *random_points(seed, 3, 9), [[0, 0.03]] * 2
    screened = fs.regions.plane(*arguments, exact=True)
    with mock.patch.object(screen, "_FEWEST_INPUTS", 100):
        plain = fs.regions.plane(*arguments, exact=True)
    assert sorted(screened.rational.areas) == sorted(plain.rational.areas)


@pytest.fixture(scope="module")
def trained():
    data, recipe = fs.lab.load_data("digits"), fs.lab.Recipe(epochs=2)
    plain = fs.lab.train(data, fs.lab.Architecture((12,), model="all-spiking"), recipe).network
    coarse = fs.lab.train(
        data,
        fs.lab.Architecture(
            (12, 12),
        ),
        replace(recipe, weight_bits=4),
    ).network
    return [plain.eval(), coarse.eval()], data.test.x.flatten(1).double().numpy()


@pytest.fixture(params=range(12))
def case(request, trained):
    """A trained, quantised or deep network, a point, and two directions that cross some of its regions."""
    seed, kind = request.param, request.param % 4
    if kind < 2:
        origin, second, third = trained[1][3 * seed :][:3]
        # Short binary fractions, so that the points between them lie on the same line.
        return trained[0][kind], *(
            np.round(one * 2**20) / 2**20 for one in (origin, second - origin, third - origin)
        )
    network = quantised_network(seed, (8, 6, 6, 3)) if kind == 2 else chaotic_network(seed, 20)
    return network, *np.round(random_points(seed, 3, 8) * 2**10) / 2**10


def test_a_line_is_the_same_reversed_and_its_parts_add_up_to_it(case):
    network, start, step, _ = case
    whole, back = fs.regions.line(network, start, start + step), fs.regions.line(network, start + step, start)
    assert (whole.count, len(whole.breakpoints)) == (back.count, len(back.breakpoints))
    cuts = np.array([0, 67, 139, 281, 389, 523, 661, 797, 911, 1024]) / 1024
    parts = [fs.regions.line(network, start + a * step, start + b * step) for a, b in pairwise(cuts)]
    joined = np.concatenate(
        [a + (b - a) * part.breakpoints for (a, b), part in zip(pairwise(cuts), parts, strict=True)]
    )
    np.testing.assert_allclose(joined, whole.breakpoints, rtol=0, atol=1e-7)


def test_a_plane_is_the_same_with_its_axes_swapped_and_as_a_slice_of_the_space(case):
    network, origin, u, v = case
    side = 12 / fs.regions.line(network, origin + v / 4, origin + v / 4 + u).count
    box = np.array([[0.3125, 0.3125 + side], [0.25, 0.25 + side]])
    count = fs.regions.plane(network, origin, u, v, box).count
    assert count == fs.regions.plane_count(network, origin, v, u, box[::-1]).count
    assert count == fs.regions.space_count(network, box, origin=origin, directions=[u, v]).count > 1


@settings(max_examples=30)
@given(seeds, st.sampled_from([1.0, 1e4, 1e9]))
def test_no_box_has_a_region_that_the_whole_space_lacks(seed, radius):
    network = quantised_network(seed, (3, 3, 1), deadline=None, cancels=True)
    assert set(fs.regions.space(network, [[-radius, radius]] * 3).patterns) <= set(
        fs.regions.space(network).patterns
    )


def test_too_much_for_rational_arithmetic_is_refused_with_its_place(monkeypatch):
    monkeypatch.setattr(_limits, "SETTLING_WORK", 1)
    folds = fs.theory.folding_network([3] * 18, exact=True)
    with pytest.raises(ValueError, match=r"cannot tell the regions apart near \(a, b\) = \(.*max_regions"):
        fs.regions.plane_count(folds, [0, 0], [1, 0], [0, 1], [[0, 1], [0, 1]])
    with pytest.raises(ValueError, match=r"cannot tell the regions apart near s = "):
        fs.regions.line(folds, [0, 0], [0, 1])


def test_folds_that_float64_would_lose_are_counted():
    folds, (low, high) = fs.theory.folding_network([3] * 20, exact=True), (0.403413, 0.40342)
    count = fs.regions.line(folds, [0, low], [0, high], exact=True).count
    assert fs.regions.line(folds, [0, low], [0, high]).count == count > 40
    assert fs.regions.plane_count(folds, [0, 0], [1, 1], [0, 1], [[0, 1], [low, high]]).count == count
    assert fs.regions.space_count(folds, [[0, 0], [low, high]]).count == count
