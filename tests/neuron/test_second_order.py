"""Derivatives of gradients, against autograd through the reference."""

import math
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from neuron.leaky_cases import TAUS, named
from neuron.test_convolution import by_hand
from neuron.test_events import each_leak, event_layer, gathered
from neuron.test_spike_times import layers
from torch.utils._python_dispatch import TorchDispatchMode

from firstspike.neuron import _patches, _second_order, spike_times
from firstspike.neuron import _reference as reference
from firstspike.neuron._convolution import spike_convolution
from firstspike.neuron._response import Response
from firstspike.neuron._responses import response_of

with_and_without_delays = pytest.mark.parametrize("delayed", [False, True])


def ramp_like(x):
    return torch.linspace(-1, 2, x.numel(), dtype=x.dtype).reshape(x.shape)


def derivatives(function, arguments, order=2, dtype=torch.float64, used=slice(None)):
    """Each pass differentiates a weighted sum of the `used` results of the one before."""
    *tensors, deadline = arguments
    tensors = [None if x is None else x.to(dtype, copy=True).requires_grad_() for x in tensors]
    time = function(*tensors, deadline)
    grad = ramp_like(time).where(ramp_like(time).abs() > 0.3, 0).requires_grad_()
    leaves = [x for x in tensors if x is not None]
    found = torch.autograd.grad(time, leaves, grad, create_graph=True)
    for left in reversed(range(order - 1)):
        total = sum((x * ramp_like(x)).sum() for x in found[used])
        found = torch.autograd.grad(total, [*leaves, grad], create_graph=left > 0, materialize_grads=True)
    return found


def assert_same(function, slow, arguments, dtype=torch.float64, **options):
    found, expected = (
        derivatives(function, arguments, dtype=dtype, **options),
        derivatives(slow, arguments, **options),
    )
    tolerance = (1e-9 if dtype == torch.float64 else 1e-4) * max(x.abs().sum() for x in expected).item()
    torch.testing.assert_close(found, expected, rtol=0, atol=tolerance, check_dtype=False)


def signed_layer(delayed, samples=5, inputs=19, outputs=4):
    t, weight = torch.rand(samples, inputs), torch.randn(outputs, inputs) + 1
    delay = torch.rand(outputs, inputs) if delayed else None
    return (
        t.where(t < 0.8, math.inf),
        weight.where(weight.abs() > 0.2, 0),
        torch.rand(outputs) + 0.1,
        delay,
        1.5,
    )


@pytest.fixture
def _small_pieces(monkeypatch):
    monkeypatch.setattr(_second_order, "_SYNAPSES_IN_CACHE", 160)
    monkeypatch.setattr(_patches, "TIMES_AT_ONCE", 200)


@settings(max_examples=25)
@given(layers(coarse=False))
def test_random_layers(arguments):
    assert_same(spike_times, reference.spike_times, arguments)


@pytest.mark.usefixtures("_small_pieces")
@with_and_without_delays
@each_leak
@pytest.mark.parametrize("options", [{}, {"used": slice(1)}, {"used": slice(1, 2)}, {"order": 3}], ids=str)
def test_each_response_in_pieces(delayed, leak, options):
    functions = partial(spike_times, **leak), partial(reference.spike_times, **leak)
    assert_same(*functions, signed_layer(delayed), **options)


@pytest.mark.usefixtures("_small_pieces")
@with_and_without_delays
@each_leak
def test_convolutions_and_events(delayed, leak):
    t, weight, threshold, delay, deadline = signed_layer(delayed, 3, 8)
    images, kernels, delays = (x if x is None else x.unflatten(1, (2, 2, 2)) for x in (t, weight, delay))
    functions = (partial(one, padding=1, **leak) for one in (spike_convolution, by_hand))
    assert_same(*functions, (images, kernels, threshold, delays, deadline))
    arguments, index = event_layer((9, 8, 3, 4), delayed)
    slow = partial(gathered, index=index, function=reference.spike_times, **leak)
    assert_same(partial(spike_times, index=index, **leak), slow, arguments)


@each_leak
def test_an_empty_batch(leak):
    assert not any(x.any() for x in derivatives(partial(spike_times, **leak), signed_layer(True, samples=0)))


def test_float32_keeps_the_gaps_between_late_times():
    t, *layer, _ = signed_layer(delayed=False, samples=70)
    assert_same(
        spike_times, reference.spike_times, ((8 * t).round() / 8 + 2**20, *layer, None), torch.float32
    )


def test_threads_change_no_bit():
    arguments = signed_layer(False, 70, 500, 130)
    alone = derivatives(spike_times, arguments)
    torch.set_num_threads(2)
    assert all(map(torch.equal, derivatives(spike_times, arguments), alone))


@each_leak
def test_a_hessian_with_mapped_backward_passes(leak):
    t, *layer = (x.double() if torch.is_tensor(x) else x for x in signed_layer(True, samples=2))

    def hessians(function):
        def total(t):
            return function(t, *layer, **leak).square().sum()

        def jacobian(t):
            return torch.autograd.functional.jacobian(total, t, create_graph=True, vectorize=True)

        leaf = t.clone().requires_grad_()
        (first,) = torch.autograd.grad(total(leaf), leaf, create_graph=True)
        return (
            torch.autograd.functional.hessian(total, t, vectorize=True),
            torch.autograd.functional.vjp(jacobian, t, ramp_like(t))[1],
            torch.vmap(lambda step: torch.autograd.grad(first, leaf, step)[0])(
                ramp_like(t).expand(3, -1, -1)
            ),
        )

    torch.testing.assert_close(hessians(spike_times), hessians(reference.spike_times))


@pytest.mark.parametrize("taus", TAUS, ids=str)
def test_the_leaks_curvature_is_the_derivative_of_its_rate(taus):
    leak, s = response_of(**named(taus)), torch.linspace(0.01, 3, 9, dtype=torch.float64)
    torch.testing.assert_close(leak.curvature(s), Response.curvature(leak, s))


@pytest.mark.usefixtures("_small_pieces")
@each_leak
def test_no_tensor_has_an_element_for_each_sample_and_synapse(leak):
    sizes = []

    class Watch(TorchDispatchMode):
        watches_only_draws = True  # The kernels then run as they do unwatched.

        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **keywords or {})
            sizes.append(result.numel() if torch.is_tensor(result) and result.is_floating_point() else 0)
            return result

    with Watch():
        derivatives(partial(spike_times, **leak), signed_layer(True, samples=20))
    assert max(sizes) == 20 * 19
