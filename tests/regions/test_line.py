import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from agreement import assert_same_line
from cases import cases
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import KINDS, descriptions, random_network, random_points, seeds, with_rounding
from torch import nn

import firstspike as fs
from firstspike._graph.description import Description
from firstspike._graph.ops import Affine, Relu, Spike
from firstspike.network import build, describe
from firstspike.regions._engines.walk import wiring


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(("path", "query", "expected"), cases("line"))
def test_vectors(path, query, expected, exact):
    found = fs.regions.line(fs.load(path), **query, exact=exact)
    assert found.count == expected["count"]
    np.testing.assert_allclose(found.breakpoints, expected["breakpoints"], rtol=0, atol=1e-13)


@settings(max_examples=300)
@given(descriptions(inputs=(1, 6), width=(1, 5), depth=(1, 3)), seeds, st.booleans())
def test_the_walk_agrees_with_rational_arithmetic(network, seed, coarse):
    ends = random_points(seed, 2, network.inputs, coarse)
    found, expected = fs.regions.line(network, *ends), fs.regions.line(network, *ends, exact=True)
    assert_same_line(found, expected)
    for piece in 0, len(found.breakpoints) // 2, -1:
        np.testing.assert_equal(found.pattern(piece), expected.pattern(piece))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kind", ["positive", "sparse", "delays"])
def test_long_chains_whose_weights_fit_in_float32_or_not(kind, dtype):
    network, ends = build(random_network(kind, 2, 12, (9, 17, 6, 5, 4)), dtype), random_points(2, 2, 12)
    assert_same_line(fs.regions.line(network, *ends), fs.regions.line(network, *ends, exact=True))


@pytest.mark.parametrize("coarse", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_layers_wider_than_one_register_tile(kind, coarse):
    network, ends = random_network(kind, 1, 18, (19, 17), coarse), random_points(1, 2, 18, coarse)
    assert_same_line(fs.regions.line(network, *ends), fs.regions.line(network, *ends, exact=True))


@settings(max_examples=30)
@given(
    seeds,
    st.booleans(),
    st.booleans(),
    st.sampled_from([None, 3.0]),
    st.sampled_from([np.float32, np.float64]),
)
def test_screening_signed_neurons_finds_what_solving_each_does(seed, coarse, pruned, deadline, dtype):
    """Wide enough for slots to be traded. Sums are near zero, so spikes jump and neurons fall silent."""
    rng, layers = np.random.default_rng(seed), []
    for inputs, units in pairwise([24, *rng.integers(17, 100, rng.integers(1, 4))]):
        weight = rng.normal(0.05, 0.5, (units, inputs)) * (rng.random((units, inputs)) > 0.3 * pruned)
        weight = np.round(weight * 2) / 2 if coarse else weight.astype(dtype).astype(np.float64)
        layers.append(Spike(weight, rng.integers(1, 4, units) / 2, None, deadline))
    network, ends = Description(24, tuple(layers)), random_points(seed, 2, 24, coarse)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wiring, "_WORTH_TRACKING", math.inf)
        found = fs.regions.line(network, *ends)
        patch.setattr(wiring, "_SWAPS_FOR_A_VISIT", 0)
        assert_same_line(found, fs.regions.line(network, *ends))
    assert found.count > 20


@pytest.mark.parametrize(
    "options",
    [{}, {"delays": True}, {"deadline": 1.0}, {"shared": True}, {"init": "calibrated"}],
    ids=str,
)
@pytest.mark.parametrize("seed", range(3))
def test_letting_deep_stages_wait_changes_no_boundary(monkeypatch, seed, options):
    torch.manual_seed(seed)
    options = {"init": "lognormal", "calibration": torch.randn(64, 30)} | options
    network, ends = describe(fs.classifier(30, [64] * 8, 2, **options).eval()), torch.randn(2, 30)
    found = fs.regions.line(network, *ends)
    monkeypatch.setattr(wiring, "_WORTH_WAITING", math.inf)
    expected = fs.regions.line(network, *ends)
    assert found.count == expected.count > 500
    np.testing.assert_allclose(found.breakpoints, expected.breakpoints, rtol=0, atol=1e-9)


@settings(max_examples=100)
@given(descriptions(("positive", "delays", "deadline", "sparse", "twins"), width=(2, 5), depth=(3, 6)), seeds)
def test_stages_that_wait_agree_with_rational_arithmetic(network, seed):
    ends = random_points(seed, 2, network.inputs, seed % 2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wiring, "_WORTH_WAITING", 0)
        assert_same_line(fs.regions.line(network, *ends), fs.regions.line(network, *ends, exact=True))


@pytest.mark.parametrize("seed", range(3))
def test_measuring_sizes_only_where_they_matter_changes_no_boundary(monkeypatch, seed):
    torch.manual_seed(seed)
    network, ends = fs.classifier(8, [64] * 8, 2, init="gaussian").eval(), torch.randn(2, 8) / 4
    found = fs.regions.line(network, *ends)
    monkeypatch.setattr(wiring, "_COSTLY_TO_MEASURE", math.inf)
    expected = fs.regions.line(network, *ends)
    assert found.count == expected.count > 500
    np.testing.assert_allclose(found.breakpoints, expected.breakpoints, rtol=0, atol=1e-10)


def test_a_steep_stretch_is_walked_again_from_nearby():
    """A spike rushes through the others at a third of the way, and weights that nearly cancel magnify the
    rounding of its form."""
    rush = Affine(np.array([[1e8], [1], [-1]]), np.array([-1e8 / 3, 0, 0]))
    copies = Spike(np.array([[1.0, 0, 0], [3, 0, 0], [0, 1, 0], [0, 0, 1]]), np.array([1.0, 3, 1, 1]))
    cancelling = Spike(np.array([[1, -1 + 2.0**-17, 0, 0], [0, 0, 1, -0.25]]), np.array([2.0**-17, 1]))
    last = Spike(np.array([[1, -0.5], [1, 2], [-0.5, 1]]), np.ones(3))
    network = Description(1, (rush, replace(copies, weight=copies.weight - 1e-30), cancelling, last))
    expected = fs.regions.line(network, [0], [1], exact=True)
    found = fs.regions.line(network, [0], [1])
    # One region of the stored floats is thinner than the rounding of `s`.
    apart = expected.breakpoints[np.diff(expected.breakpoints, prepend=0) > 1e-14]
    np.testing.assert_allclose(found.breakpoints, apart, rtol=0, atol=1e-12)
    np.testing.assert_allclose(found.output_ranges.low, expected.output_ranges.low, rtol=1e-4)


@settings(max_examples=200)
@given(descriptions(coarse=True, depth=(1, 3)), seeds, st.sampled_from([1, 0.1, 1e-9, 3e12]))
def test_rounding_and_the_unit_of_time_change_no_count(network, seed, unit):
    ends = random_points(seed, 2, network.inputs, coarse=True)
    found = fs.regions.line(with_rounding(network, seed, unit), *(ends * unit))
    assert_same_line(found, fs.regions.line(network, *ends))


def later(network, shift):
    layers = [
        replace(layer, deadline=layer.deadline + shift) if layer.deadline is not None else layer
        for layer in network.layers
    ]
    return Description(network.inputs, tuple(layers))


@given(
    descriptions(("positive", "delays", "deadline", "graph", "signed"), coarse=True),
    seeds,
    st.sampled_from([2.0**20, -(2.0**40), 1e9]),
)
def test_a_shift_of_all_times_changes_no_count(network, seed, shift):
    ends = random_points(seed, 2, network.inputs, coarse=True)
    assert_same_line(fs.regions.line(later(network, shift), *(ends + shift)), fs.regions.line(network, *ends))


@pytest.mark.parametrize("place", ["inputs", "encoder", "undone by an affine layer"])
def test_thin_regions_survive_a_late_start(place):
    path, query, expected = next(case for case in cases("line") if case.id == "sliver").values
    layers, ends, shift = describe(fs.load(path)).layers, np.array(list(query.values())), 2.0**24
    if place != "encoder":
        ends += shift
    if place != "inputs":
        layers = Affine(np.eye(3), np.full(3, shift if place == "encoder" else 0.25 - shift)), *layers
    assert fs.regions.line(Description(3, layers), *ends).count == expected["count"]


@given(descriptions(), seeds)
def test_each_piece_has_the_map_and_pattern_of_the_forward_pass(description, seed):
    start, end = random_points(seed, 2, description.inputs)
    found, network = fs.regions.line(description, start, end), build(description)
    for piece, (low, high) in enumerate(pairwise([0, *found.breakpoints, 1])):
        x = start + (0.3 * low + 0.7 * high) * (end - start)
        weight, bias = found.affine_map(piece)
        np.testing.assert_allclose(weight @ x + bias, network(torch.tensor(x)).detach(), rtol=1e-7, atol=1e-9)
        sets = [mask.numpy() for mask in fs.causal_sets(network, torch.tensor(x))]
        np.testing.assert_equal([mask for mask in found.pattern(piece) if mask.ndim == 2], sets)


@pytest.mark.parametrize(
    "options",
    [
        {"init": "lognormal"},
        {"init": "lognormal", "delays": True},
        {"init": "gaussian"},
        {"shared": True},
        {"model": "relu"},
    ],
    ids=str,
)
def test_deep_networks_change_pattern_at_every_breakpoint_and_nowhere_else(options):
    network = fs.classifier(20, [48] * 4, 3, calibration=torch.randn(64, 20), **options).eval().double()
    start, end = torch.randn(2, 20).double()
    found = fs.regions.line(network, start, end)
    assert found.count == fs.regions.line(network, end, start).count > 50
    # Sampling sees exactly the regions that hold a sample point.
    pieces = np.searchsorted(found.breakpoints, np.arange(20_001) / 20_000)
    assert fs.regions.sampled(network, start, end).count == len(set(found.region_of_piece[pieces]))


@given(descriptions(coarse=False), seeds)
def test_sampling_counts_the_regions_that_hold_a_point(network, seed):
    ends = random_points(seed, 2, network.inputs)
    found = fs.regions.line(network, *ends)
    pieces = np.searchsorted(found.breakpoints, np.arange(31) / 30)
    assert fs.regions.sampled(network, *ends, intervals=30).count == len(set(found.region_of_piece[pieces]))


def test_more_regions_than_sample_points():
    network = Description(1, (Affine(np.ones((30_000, 1)), -np.linspace(0.1, 0.9, 30_000)), Relu()))
    assert fs.regions.line(network, [0], [1]).count == 30_001
    estimate = fs.regions.sampled(network, [0], [1], intervals=100)
    assert estimate.count <= 101
    assert "lower bound" in repr(estimate)


def test_a_plain_sequential_takes_images_and_ignores_its_dtype():
    network = nn.Sequential(
        nn.Flatten(), nn.Linear(6, 5), nn.BatchNorm1d(5), nn.Dropout(), fs.SpikeLayer(5, 4)
    ).eval()
    start, end = torch.randn(2, 2, 3, requires_grad=True) * 5
    assert_same_line(
        fs.regions.line(network, start, end), fs.regions.line(network, start.tolist(), end, exact=True)
    )


def test_a_point_and_an_affine_network_are_one_region():
    assert fs.regions.line(random_network("signed", 0), [0, 1, 2], [0, 1, 2]).count == 1
    found = fs.regions.line(nn.Linear(2, 2), [0, 0], [1, 1])
    assert (found.count, found.breakpoints.size, found.pattern(0)) == (1, 0, [])


@pytest.mark.parametrize("weight", [[1.0, -2.0], [0.0, 0.0]])
@pytest.mark.parametrize("method", [fs.regions.line, fs.regions.sampled])
def test_a_silent_neuron_before_an_affine_layer_is_named(method, weight):
    network = Description(2, (Spike(np.array([weight]), np.ones(1)), Affine(np.ones((1, 1)), np.zeros(1))))
    with pytest.raises(ValueError, match=r"layer 1 .*deadline"):
        method(network, [0, 3], [0, 0])


@pytest.mark.parametrize("method", [fs.regions.line, fs.regions.sampled])
@pytest.mark.parametrize(
    ("network", "end", "message"),
    [
        (nn.Linear(2, 2), [0, math.nan], "end holds NaN"),
        (nn.Linear(2, 2), [0, -math.inf], "end holds NaN or -inf"),
        (nn.Linear(2, 2), [0, math.inf], "input 1 never spikes in end but does in start"),
        (nn.Linear(2, 2), [0, 1, 2], "end has 3 values.*takes 2"),
        (nn.Linear(2, 2), "far", "end must be an array"),
        (nn.Sequential(nn.Linear(2, 2), nn.GELU()), [0, 1], "GELU"),
    ],
)
def test_bad_input_is_named(method, network, end, message):
    with pytest.raises(ValueError, match=message):
        method(network, [0, 0], end)


@pytest.mark.parametrize("intervals", [0, 2.5, 10**12])
def test_bad_intervals(intervals):
    with pytest.raises(ValueError, match="intervals"):
        fs.regions.sampled(nn.Linear(1, 1), [0], [1], intervals)


def test_past_the_limit():
    with pytest.raises(ValueError, match=r"more than 5 regions.*take a segment about"):
        fs.regions.line(random_network("positive", 0, 9, (9,)), *random_points(0, 2, 9), max_regions=5)


def test_a_network_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("firstspike.regions._limits.NODES", 4)
    with pytest.raises(ValueError, match=r"5 inputs and units.*limit for its regions is 4"):
        fs.regions.line(fs.SpikeLayer(2, 3), [0, 0], [1, 2])
