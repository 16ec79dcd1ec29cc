import math
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import firstspike as fs
from firstspike import regions, theory
from firstspike.network import describe


def patterns(network, t):
    return torch.cat([layer.flatten(1) for layer in fs.causal_sets(network, t)], 1)


def rational_gap(block, gap):
    times = [Fraction(0), gap]
    for layer in block.layers:
        order = np.argsort(times)
        arrivals, fired = np.array(times)[order], []
        for weight, threshold in zip(layer.weight, layer.threshold, strict=True):
            weight = np.array([Fraction(one) for one in weight[order]])
            fired.append(min((Fraction(threshold) + (weight * arrivals).cumsum()) / weight.cumsum()))
        times = fired
    return times[1] - times[0]


@given(st.integers(2, 9), st.floats(0, 100), st.floats(1e-3, 100))
def test_the_stored_floats_fold_exactly(width, low, length):
    block = theory.fold(width, (low, low + length))
    assert low < block.breakpoints[0] < block.breakpoints[-1] < low + length
    assert 0 < block.image[0] < block.image[1]
    assert [rational_gap(block, point) for point in block.breakpoints] == [
        block.image[k % 2] for k in range(width)
    ]
    target = (2 * block.image[0] + block.image[1]) / 3
    assert [rational_gap(block, gap) for gap in block.preimages(target)] == [target] * (width - 1)


@pytest.mark.parametrize("widths", [[2], [5, 5], [3, 2, 4], [6, 3, 3, 4]])
def test_saved_folds_have_their_regions(widths, tmp_path):
    fs.save(theory.folding_network(widths), tmp_path / "folds.json")
    network = fs.load(tmp_path / "folds.json")
    assert [layer.out_features for layer in network] == [size for m in widths for size in (m, 2)]
    assert regions.space(network).count == regions.space(network, exact=True).count
    assert regions.line(network, [0, 0], [0, 1]).count >= math.prod(m - 1 for m in widths)


@pytest.mark.parametrize("widths", [[2] * 55 + [3, 3], [2] * 53 + [16]])
def test_the_deepest_folds_allowed_survive_floating_point(widths):
    with pytest.raises(ValueError, match="float64"):
        theory.folding_network([*widths, widths[-1]] + [2] * 6)
    assert regions.line(theory.folding_network(widths), [0, 0], [0, 1]).count >= math.prod(
        m - 1 for m in widths
    )


def test_deeper_folds_are_built_for_exact_counting():
    widths = [2] * 80 + [5, 5]
    with pytest.raises(ValueError, match="exact=True"):
        theory.folding_network(widths)
    assert regions.line(theory.folding_network(widths, exact=True), [0, 0], [0, 1], exact=True).count >= 16
    with pytest.raises(ValueError, match="float64"):
        theory.folding_network([5] * 10**5, exact=True)


@pytest.mark.parametrize(
    ("widths", "pairs"), [([4, 4], 2), ([3, 5], 3), ([3] * 5, 2), ([2] * 50 + [4], 2), ([4], 1)]
)
def test_parallel_folds_attain_the_product_with_positive_weights(widths, pairs):
    network, inputs = theory.parallel_folding_network(widths, pairs), theory.folding_inputs(widths, pairs)
    layers = describe(network).layers
    assert inputs.shape == (math.prod(m - 1 for m in widths) ** pairs, 2 * pairs)
    assert min(layer.weight.min() for layer in layers) > 0
    within_pairs = np.concatenate([layer.weight.ravel() >= 1 for layer in layers])
    assert len(patterns(network, inputs)[:, within_pairs].unique(dim=0)) == len(inputs)


@pytest.mark.parametrize(("d", "m"), [(2, 1), (2, 6), (3, 1), (3, 7), (4, 2), (4, 6), (5, 6)])
def test_the_box_holds_every_cell_of_a_generic_arrangement(d, m):
    box = [[-1.125, -0.875]] * (d - 1) + [[0, 2.0**-30]]
    count = regions.space(theory.general_position_network(d, m), box).count
    assert count == sum(math.comb(m, k) for k in range(d)) > theory.general_position_bound(d, m)


@pytest.mark.parametrize("width", [1, 2, 3, 8, 13])
def test_three_inputs_reach_the_maximum(width):
    assert regions.space(theory.three_input_network(width)).count == theory.exact_maximum(3, width)


@given(
    st.lists(st.floats(1e-3, 1e3), min_size=1, max_size=4),
    st.lists(st.floats(0.01, 9), min_size=1, max_size=3),
)
def test_every_chain_has_its_input(weight, steps):
    thresholds = np.cumsum(steps)
    chains = list(theory.nested_chains(len(weight), len(steps)))
    assert len(set(chains)) == len(chains) == theory.shared_count(len(weight), len(steps))
    assert all(set(a) <= set(b) for chain in chains for a, b in pairwise(chain))
    t = np.array([theory.chain_input(weight, thresholds, chain) for chain in chains])
    [heard] = fs.causal_sets(theory.shared_network(weight, thresholds), t)
    assert [tuple(tuple(np.flatnonzero(row)) for row in sample) for sample in heard.numpy()] == chains


def test_the_delay_examples_exceed_the_counts_without_delays():
    assert regions.space(theory.neuron_delay_example(), exact=True).count > 19
    assert regions.space(theory.shared_delay_counterexample(), exact=True).count == 133
    assert theory.shared_deep_bound((4, 2, 1)) == 130


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (theory.folding_network, ([],), "empty"),
        (theory.folding_network, ([5, 1],), "at least 2"),
        (theory.folding_network, (5,), "list"),
        (theory.parallel_folding_network, ([4], 0), "pairs"),
        (theory.parallel_folding_network, ([4], 10**6), "limit"),
        (theory.folding_inputs, ([5, 5], 20), "limit"),
        (theory.fold, (5, (-1, 1)), "interval"),
        (theory.fold, (5, (1, 1 + 1e-13)), "too narrow"),
        (theory.general_position_network, (1, 5), "inputs"),
        (theory.general_position_network, (12, 500), "float64"),
        (theory.nested_chains, (40, 3), "limit"),
        (theory.chain_input, ([1, 1], [2, 1], [[0], [0]]), "increase"),
        (theory.chain_input, ([1, 1], [1, 2], [[0], [1]]), "contain"),
        (theory.chain_input, ([1, 1], [1, 2], [[], [1]]), "empty"),
        (theory.chain_input, ([1, 1], [1, 2], [[1], [1, 2]]), "from 0 to 1"),
        (theory.chain_input, ([1, 1], [1, 1 + 2**-52], [[0], [0, 1]]), "float64"),
    ],
)
def test_bad_arguments_are_refused(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


def test_a_slice_of_the_parallel_folds_shows_the_product():
    network = theory.parallel_folding_network([4, 4], 2)
    assert regions.plane_count(network, [0] * 4, [0, 1, 0, 0], [0, 0, 0, 1], [[0, 1], [0, 1]]).count >= 81


@pytest.mark.parametrize(("d", "m", "count"), [(3, 2, 19), (3, 3, 37), (4, 2, 65)])
def test_a_shared_delay_keeps_the_shared_count(d, m, count):
    weight, delay = np.tile(np.random.default_rng(0).lognormal(size=(2, 1, d)), (m, 1))
    for delays in (None, delay):
        layer = fs.SpikeLayer.from_values(weight, np.arange(1, m + 1), delays)
        assert regions.space(layer, exact=True).count == count
