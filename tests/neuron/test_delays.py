"""The search with a delay for each synapse, and the ways around it, against the reference."""

import math
from functools import partial

import pytest
import torch
from neuron.leaky_cases import assert_matches_reference, named
from neuron.test_spike_times import times_and_gradients

from firstspike.neuron import _cpu_delays as delays
from firstspike.neuron import _cpu_probes as probes
from firstspike.neuron import _reference as reference
from firstspike.neuron import spike_times

each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
each_response = pytest.mark.parametrize(
    "taus", [(math.inf, math.inf), (1.0, math.inf), (1.0, 1.0), (2.0, 0.5)], ids=str
)


def layer(samples=3, inputs=150, outputs=30, mean=0.5, spread=1.0, longest=0.25):
    """On this grid, an arrival is the same sum in both dtypes."""
    torch.manual_seed(0)
    t, delay = torch.rand(samples, inputs) * spread, torch.rand(outputs, inputs) * longest
    t, delay = ((one * 2**12).round() / 2**12 for one in (t, delay))
    weight = (torch.randn(outputs, inputs) + mean) * (torch.rand(outputs, inputs) < 0.9)
    t = t.masked_fill(torch.rand(t.shape) < 0.2, math.inf)
    return t, weight, torch.logspace(-0.5, 1.5, outputs), delay, None


@pytest.fixture
def sorted_pairs(monkeypatch):
    """The neuron of each pair that is left to be sorted."""
    found, fire = [], delays.fire

    def counting(kernels, *arguments):
        def walk(arrivals, weights, neurons, results):
            found.extend(neurons)
            kernels.walk(arrivals, weights, neurons, results)

        fire(kernels._replace(walk=walk), *arguments)

    monkeypatch.setattr(delays, "fire", counting)
    return found


@each_dtype
@each_response
@pytest.mark.parametrize(
    "shape", [{}, {"mean": 0}, {"mean": -0.1}, {"longest": 4}, {"spread": 8}, {"inputs": 20}], ids=str
)
def test_probes_settle_nearly_all_of_an_ordinary_layer(sorted_pairs, dtype, taus, shape):
    assert_matches_reference(layer(**shape), named(taus), dtype)
    assert len(sorted_pairs) <= 2


@each_dtype
@each_response
@pytest.mark.parametrize("deadline", [None, 0.75])
def test_sorting_gives_the_same_spikes(monkeypatch, dtype, taus, deadline):
    fire = delays.fire

    def give_up(searches, samples, neurons, inputs, results):
        results[3].fill(probes.UNSETTLED)

    monkeypatch.setattr(delays, "fire", lambda kernels, *rest: fire(kernels._replace(search=give_up), *rest))
    monkeypatch.setattr(delays, "_SORTED_AT_ONCE", 1)
    assert_matches_reference((*layer()[:4], deadline), named(taus), dtype)


@each_response
def test_a_sample_has_the_same_bits_in_any_block(monkeypatch, taus):
    t, *rest = layer(samples=40, outputs=37, mean=0.1)
    whole = spike_times(t, *rest, **named(taus))
    assert torch.equal(torch.stack([spike_times(one, *rest, **named(taus)) for one in t]), whole)
    monkeypatch.setattr(delays, "_BLOCK_BYTES", 1)
    assert torch.equal(spike_times(t, *rest, **named(taus)), whole)


@each_dtype
def test_a_ramp_that_reaches_its_threshold_at_the_deadline_is_too_late(dtype):
    torch.manual_seed(0)
    t, delay, weight = (
        torch.randint(8, (40,)) / 2,
        torch.randint(4, (200, 40)) / 2,
        torch.randint(1, 9, (200, 40)),
    )
    threshold = (weight * (3 - t - delay).relu()).sum(1)
    times, *gradients = times_and_gradients(spike_times, (t, weight, threshold, delay, 3.0), dtype)
    assert (times == 3).all()
    assert not any(one.any() for one in gradients)


def test_float32_finds_the_late_spike_of_weights_that_nearly_cancel():
    t, weight, threshold, delay, _ = layer(inputs=600)
    arguments = t.nan_to_num(posinf=0), weight - weight.mean(1, keepdim=True) + 2e-8, threshold + 100, delay
    expected = reference.spike_times(*(one.double() for one in arguments))
    assert ((expected > 1e5) & (expected < math.inf)).sum() > 10
    torch.testing.assert_close(spike_times(*arguments), expected.float())


@each_dtype
@pytest.mark.parametrize("taus", [(1.0, math.inf), (1.0, 1.0), (2.0, 0.5)], ids=str)
@pytest.mark.parametrize("late", ["times", "delays", "all"])
def test_a_leak_hears_arrivals_that_are_too_late_for_its_tables(sorted_pairs, dtype, taus, late):
    t, weight, threshold, delay, _ = layer()
    if late == "times":
        t[:, 20:] += 1000
    elif late == "delays":
        delay[::2, 20:] += 1000
    else:
        t += 1000
    assert_matches_reference((t, weight, threshold, delay, None), named(taus), dtype)
    assert len(sorted_pairs) > 0
    assert spike_times(t, weight, threshold, delay, **named(taus)).nan_to_num(posinf=0).max() > 1000


@each_dtype
@each_response
def test_events_in_many_blocks_match_their_plain_layers(monkeypatch, dtype, taus):
    monkeypatch.setattr(delays, "_BLOCK_BYTES", 1)
    t, (_, weight, threshold, delay, _) = layer()[0], layer(inputs=9, outputs=37)
    t[1], index = math.inf, torch.randint(9, t.shape)
    fire = partial(spike_times, **named(taus))
    t, weight, threshold, delay = (one.to(dtype) for one in (t, weight, threshold, delay))
    plain = [fire(one, weight[:, own], threshold, delay[:, own]) for one, own in zip(t, index, strict=True)]
    found = fire(t, weight, threshold, delay, index=index.masked_fill(t == math.inf, -5))
    torch.testing.assert_close(found, torch.stack(plain))
    assert found[0].isfinite().any()
