"""Tracked signed stages against rational arithmetic, and against the screen."""

from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import pytest
import torch
from agreement import assert_same_line
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import SIGNED_KINDS, descriptions, random_points, seeds, with_rounding
from torch import nn

import firstspike as fs
from firstspike._graph.description import Description
from firstspike._graph.ops import Spike
from firstspike.regions._engines.walk import steps, wiring
from firstspike.regions._engines.walk.state import BY_SCREENING, BY_TRACKING


@contextmanager
def tracking(everywhere):
    """Every signed stage without delays is tracked, whatever its weights, or else each is screened."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wiring, "_signed_method", lambda *_: BY_TRACKING if everywhere else BY_SCREENING)
        yield


def tracked_stages(found):
    return (wiring.wiring_of(found._search.assembled[0]).statuses["method"] == BY_TRACKING).sum()


def rows_that_sum_to_one(rng, units, inputs, spread):
    weight = rng.normal(0, spread / inputs**0.5, (units, inputs))
    return weight + (1 - weight.sum(1, keepdims=True)) / inputs


@settings(max_examples=300)
@given(descriptions(SIGNED_KINDS, inputs=(2, 7), width=(1, 5), depth=(1, 3)), seeds, st.booleans())
def test_small_networks_agree_with_rational_arithmetic(network, seed, coarse):
    ends = random_points(seed, 2, network.inputs, coarse)
    with tracking(everywhere=True):
        assert_same_line(fs.regions.line(network, *ends), fs.regions.line(network, *ends, exact=True))


@settings(max_examples=100)
@given(descriptions(SIGNED_KINDS, coarse=True, depth=(1, 3)), seeds, st.sampled_from([0.1, 1e-9, 3e12]))
def test_rounding_and_the_unit_of_time_change_no_count(network, seed, unit):
    ends = random_points(seed, 2, network.inputs, coarse=True)
    with tracking(everywhere=True):
        found = fs.regions.line(with_rounding(network, seed, unit), *(ends * unit))
    assert_same_line(found, fs.regions.line(network, *ends, exact=True))


@pytest.mark.parametrize(("spread", "deadline"), [(1, None), (3, 1.0)])
def test_a_wide_layer_is_tracked_by_default(float64_alone, spread, deadline):
    rng, ends = np.random.default_rng(0), random_points(0, 2, 64)
    network = Description(
        64, (Spike(rows_that_sum_to_one(rng, 18, 64, spread), np.ones(18), None, deadline),)
    )
    found = fs.regions.line(network, *ends)
    assert tracked_stages(found) == 1
    assert found.count > 200
    assert_same_line(found, fs.regions.line(network, *ends, exact=True))


@settings(max_examples=60)
@given(seeds, st.booleans(), st.booleans(), st.sampled_from([None, 3.0]), st.sampled_from([0.5, 2, 6]))
def test_wide_chains_agree_with_the_screen(seed, coarse, pruned, deadline, spread):
    """With a large spread the potentials have many peaks, so spikes jump and neurons fall silent."""
    rng, layers = np.random.default_rng(seed), []
    for inputs, units in pairwise([40, *rng.integers(17, 70, rng.integers(1, 4))]):
        weight = rows_that_sum_to_one(rng, units, inputs, spread)
        weight *= rng.random(weight.shape) > 0.3 * pruned
        weight = np.round(weight * 16) / 16 if coarse else weight
        layers.append(Spike(weight, rng.integers(1, 4, units) / 4, None, deadline))
    network, ends = Description(40, tuple(layers)), random_points(seed, 2, 40, coarse)
    with tracking(everywhere=True):
        found = fs.regions.line(network, *ends)
        assert tracked_stages(found) == len(layers)
    with tracking(everywhere=False):
        assert_same_line(found, fs.regions.line(network, *ends))
    assert found.count > 20


@pytest.mark.parametrize("extra_inputs", [0, 30])
def test_a_stage_with_tiny_thresholds_is_handed_to_the_screen(monkeypatch, extra_inputs):
    rng, walks = np.random.default_rng(extra_inputs), []
    inputs, ends = 64 + extra_inputs, random_points(1, 2, 64 + extra_inputs)
    network = Description(inputs, (Spike(rng.normal(size=(70, inputs)), np.full(70, 1e-4)),))
    monkeypatch.setattr(steps, "begin", lambda *given: walks.append(wiring.begin(*given)) or walks[-1])
    found = fs.regions.line(network, *ends)
    assert tracked_stages(found) == 1
    assert walks[0].statuses["method"].tolist() == [BY_SCREENING]
    with tracking(everywhere=False):
        assert_same_line(found, fs.regions.line(network, *ends))


@pytest.mark.parametrize("seed", range(3))
def test_padded_convolutions_on_silent_pixels_agree_with_rational_arithmetic(float64_alone, seed):
    torch.manual_seed(seed)
    network = nn.Sequential(
        fs.LatencyCode(),
        fs.SpikeConv2d(1, 3, 3, padding=1, signed=True),
        fs.FirstSpikePool2d(2),
        fs.SpikeConv2d(3, 3, 3, padding=1, signed=True),
        nn.Flatten(),
        fs.SpikeLayer(27, 2, signed=True),
    ).eval()
    ends = torch.rand(2, 1, 6, 6) * (torch.rand(2, 1, 6, 6) < 0.6)
    with tracking(everywhere=True):
        found = fs.regions.line(network, *ends)
        assert tracked_stages(found) == 36 + 9 + 1
    assert found.count > 100
    assert_same_line(found, fs.regions.line(network, *ends, exact=True))
