"""The blocking of the CPU kernels, at sizes that cross each of their boundaries."""

import itertools
import math

import pytest
import torch
from hypothesis import given as for_all
from hypothesis import settings, strategies
from neuron.test_spike_times import times_and_gradients

from firstspike.neuron import _chunked as chunked
from firstspike.neuron import _cpu as cpu
from firstspike.neuron import _operator as operator
from firstspike.neuron import _reference as reference
from firstspike.neuron import spike_times
from firstspike.neuron._ramp import cpu as ramp
from firstspike.neuron._ramp import cpu_backward


def arguments(samples, inputs, outputs, delayed=False):
    """Only the last neuron has negative weights, so that tiles differ in kind."""
    torch.manual_seed(samples + inputs + outputs)
    weight = torch.rand(outputs, inputs).double()
    weight[-1] -= 0.3
    threshold = 0.1 + torch.rand(outputs).double() * inputs / 2
    delay = torch.rand(outputs, inputs).double() if delayed else None
    return torch.randn(samples, inputs).double(), weight, threshold, delay, 4.0


@pytest.mark.parametrize("delayed", [False, True])
@pytest.mark.parametrize(
    "sizes", [(131, 33, 9), (9, 17, 131), (257, 8, 129), (1, 1, 1), (3, 64, 64), (40, 4100, 2)]
)
def test_ragged_tiles_and_chunks_match_the_reference(sizes, delayed):
    given = arguments(*sizes, delayed)
    expected = times_and_gradients(reference.spike_times, given)
    torch.testing.assert_close(times_and_gradients(spike_times, given), expected)


@pytest.mark.parametrize("backend", [cpu, chunked])
def test_any_choice_of_gradients_equals_its_part_of_all(monkeypatch, backend):
    monkeypatch.setattr(operator, "backend", lambda device: backend)
    *tensors, deadline = arguments(5, 40, 7, delayed=True)

    def gradients(wanted):
        leaves = [tensor.clone().requires_grad_(one) for tensor, one in zip(tensors, wanted, strict=True)]
        spike_times(*leaves, deadline).square().sum().backward()
        return [leaf.grad for leaf in leaves]

    every = gradients([True] * 4)
    for wanted in filter(any, itertools.product([False, True], repeat=4)):
        expected = [gradient if one else None for gradient, one in zip(every, wanted, strict=True)]
        torch.testing.assert_close(gradients(wanted), expected, rtol=0, atol=0)


@pytest.mark.parametrize("offsets", [(0, 0), (1, 3), (0, 4096), (-4096, 4096)])
def test_float32_weight_gradients_stay_sharp_wherever_each_neuron_fires(offsets):
    torch.manual_seed(0)
    t = torch.cat([torch.randint(256, (6, 20)) / 256 + offset for offset in offsets], 1)
    given = t, torch.block_diag(torch.rand(3, 20), torch.rand(3, 20)), 1 + torch.rand(6), None, None
    expected = times_and_gradients(reference.spike_times, given)[2]
    found = times_and_gradients(spike_times, given, torch.float32)[2]
    torch.testing.assert_close(found.double(), expected, rtol=0, atol=2e-6)
    assert torch.equal(found == 0, expected == 0)


@pytest.mark.parametrize("delayed", [False, True])
def test_direct_calls_equal_those_through_the_dispatcher(delayed):
    given = arguments(5, 9, 4, delayed)
    expected = times_and_gradients(
        lambda *arguments: operator.fire(*arguments[:4], None, None, arguments[4], math.inf, math.inf)[0],
        given,
    )
    torch.testing.assert_close(times_and_gradients(spike_times, given), expected, rtol=0, atol=0)


def test_a_batch_of_incoming_gradients():
    t, *parameters = arguments(2, 5, 3)
    ours, theirs = (
        torch.autograd.functional.jacobian(lambda t, f=function: f(t, *parameters), t, vectorize=True)
        for function in (spike_times, reference.spike_times)
    )
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("offset", [0, 4096])
@pytest.mark.parametrize("sizes", [(131, 200, 70), (300, 64, 128), (60, 129, 257)])
def test_few_spikes_take_their_own_kernel_and_match_the_reference(monkeypatch, sizes, offset, dtype):
    t, weight, threshold, *_ = arguments(*sizes)
    t = ((t * 64).round() / 64 + offset).masked_fill(torch.rand(t.shape) < 0.9, math.inf)
    t[0], weight = math.inf, weight * (torch.rand(weight.shape) < 0.9)
    given = t, weight.float(), (threshold / 20).float(), None, None
    expected = times_and_gradients(reference.spike_times, given)
    monkeypatch.delattr(cpu_backward, "for_synapses")
    found = times_and_gradients(spike_times, given, dtype)
    # The last neuron's weights may nearly cancel.
    tolerance = 1e-4 if dtype == torch.float32 else 1e-10
    torch.testing.assert_close(found[2][:-1].double(), expected[2][:-1], rtol=tolerance, atol=tolerance)
    assert not found[2][weight == 0].any()
    monkeypatch.setattr(ramp, "split", lambda count, _: [range(k, k + 1) for k in range(count)])
    assert torch.equal(times_and_gradients(spike_times, given, dtype)[2], found[2])


@settings(max_examples=40)
@for_all(
    strategies.integers(0, 2**32),
    strategies.sampled_from(["normal", "heavy", "clusters", "ties"]),
    strategies.sampled_from([-0.1, 0, 0.02, 0.5]),
    strategies.sampled_from([torch.float32, torch.float64]),
)
def test_many_delayed_arrivals_of_both_signs(seed, spread, mean, dtype):
    torch.manual_seed(seed)
    t, delay, weight = torch.randn(3, 600), torch.rand(6, 600), torch.randn(6, 600) + mean
    t = {"normal": t, "heavy": t / torch.randn(600), "clusters": t.round() * 100, "ties": t.round()}[spread]
    # On a grid, so that arrivals are the same in both precisions.
    t, delay = (
        (t.clamp(-2000, 2000) * 1024).round() / 1024,
        (delay * (2 if spread == "ties" else 1024)).round() / 1024,
    )
    given = t, weight, torch.logspace(-2, 2, 6), delay
    expected = reference.spike_times(*(one.double() for one in given))
    torch.testing.assert_close(spike_times(*(one.to(dtype) for one in given)), expected.to(dtype))


@pytest.mark.parametrize("touch", [3, 1001, 3997])
def test_a_potential_that_hovers_below_its_threshold_fires_where_it_touches_it(touch):
    """Each bound is too loose, so the probes run out."""
    weight = torch.tensor([1.0, *[-2, 2] * 2000])
    weight[touch - 1] += 0.5
    weight[touch] -= 1
    weight[touch + 1] += 1
    weight[touch + 2] -= 0.5
    order, t = torch.randperm(len(weight)), torch.arange(len(weight)).float()
    assert spike_times(t[order], weight[None, order], [1.5], torch.zeros(1, len(t))).tolist() == [touch]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("deadline", [None, 0.9])
@pytest.mark.parametrize("signed", [False, True])
def test_few_neurons_fire_alike_whichever_samples_are_walked_beside_theirs(signed, deadline, dtype):
    torch.manual_seed(0)
    t = torch.rand(23, 150, dtype=dtype)
    t = t.masked_fill(torch.rand(t.shape) >= torch.rand(23, 1) ** 3, math.inf)
    weight, threshold = torch.rand(64, 150, dtype=dtype) - 0.48 * signed, torch.rand(64, dtype=dtype) + 0.05
    wide = spike_times(t, weight, threshold, None, deadline)
    for neurons in (5, 20):
        layer = weight[:neurons], threshold[:neurons], None, deadline
        assert torch.equal(spike_times(t, *layer), wide[:, :neurons])
        assert torch.equal(torch.stack([spike_times(one, *layer) for one in t]), wide[:, :neurons])
