import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from neuron import definition

from firstspike.neuron import _chunked as chunked
from firstspike.neuron import _operator as operator
from firstspike.neuron import _reference as reference
from firstspike.neuron import spike_times
from firstspike.neuron._function import crossings
from firstspike.neuron._responses import response_of


@torch.no_grad()
def causal_mask(t, weight, threshold, delay=None, deadline=None):
    """Which inputs arrive strictly before each neuron fires, as booleans `[..., out, in]`."""
    _, last, _ = crossings(t, weight, threshold, delay, deadline, response_of())
    return reference.causal(reference.arrivals(t, weight, delay), weight, last)


@st.composite
def layers(draw, coarse, most_inputs=70):
    """Arguments of `spike_times`. Coarse ones are exact in float32 and full of ties."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    samples, inputs, outputs = rng.integers(1, 5), rng.integers(1, most_inputs), rng.integers(1, 40)
    signed, sparse, delayed, absent, limited = (draw(st.booleans()) for _ in range(5))

    def uniform(low, high, *shape):
        values = rng.uniform(low, high, shape)
        return torch.tensor(np.round(values * 2) / 2 if coarse else values)

    t, weight = uniform(-2, 2, samples, inputs), uniform(-2 if signed else 0.3, 2, outputs, inputs)
    if sparse:
        weight[rng.random(weight.shape) < 0.4] = 0
    if absent:
        t[rng.random(t.shape) < 0.3] = math.inf
    threshold = uniform(0.5, 1 + inputs * rng.random() ** 2, outputs)
    delay = uniform(0, 2, outputs, inputs) if delayed else None
    return t, weight, threshold, delay, uniform(-1, 3).item() if limited else None


def times_and_gradients(function, arguments, dtype=torch.float64):
    *tensors, deadline = arguments
    tensors = [None if tensor is None else tensor.to(dtype, copy=True).requires_grad_() for tensor in tensors]
    time = function(*tensors, deadline)
    time.backward(torch.linspace(-1, 2, time.numel(), dtype=dtype).reshape(time.shape))
    return [time.detach(), *(tensor.grad for tensor in tensors if tensor is not None)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@given(layers(coarse=True))
def test_times_and_causal_sets_follow_the_definition_through_ties(dtype, arguments):
    *tensors, deadline = arguments
    t, weight, threshold, delay = (None if tensor is None else tensor.tolist() for tensor in tensors)
    tensors = [None if tensor is None else tensor.to(dtype) for tensor in tensors]
    expected = [
        definition.fire(sample, weight[j], threshold[j], delay and delay[j], deadline)
        for sample in t
        for j in range(len(weight))
    ]
    for function in spike_times, reference.spike_times:
        times = function(*tensors, deadline)
        assert times.dtype == dtype
        assert times.flatten().tolist() == pytest.approx([time for time, _ in expected], rel=1e-6, abs=1e-6)
    sets = causal_mask(*tensors, deadline).flatten(0, 1)
    assert [row.nonzero().flatten().tolist() for row in sets] == [causal for _, causal in expected]


@given(st.booleans().flatmap(lambda coarse: layers(coarse, most_inputs=200)))
def test_kernels_match_the_reference(arguments):
    expected = times_and_gradients(reference.spike_times, arguments)
    torch.testing.assert_close(times_and_gradients(spike_times, arguments), expected, rtol=1e-8, atol=1e-10)


@given(layers(coarse=True))
def test_float32_gradients_match_the_reference(arguments):
    expected = times_and_gradients(reference.spike_times, arguments)
    found = times_and_gradients(spike_times, arguments, torch.float32)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-3, check_dtype=False)


@given(layers(coarse=True))
def test_other_devices_match_the_reference(arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(operator, "backend", lambda device: chunked)
        patch.setattr(chunked, "SYNAPSES_AT_ONCE", 300)
        found = times_and_gradients(spike_times, arguments)
    torch.testing.assert_close(found, times_and_gradients(reference.spike_times, arguments))


@pytest.mark.parametrize("low", [0.2, -0.5])
def test_first_and_second_derivatives_match_finite_differences(low):
    t, weight, threshold, delay = (
        torch.empty(shape, dtype=torch.float64).uniform_(bottom, 2).requires_grad_()
        for shape, bottom in [((3, 5), 0), ((4, 5), low), ((4,), 0.5), ((4, 5), 0.1)]
    )
    for arguments in (t, weight, threshold, None, 2.5), (t, weight, threshold, delay, 3.5):
        assert torch.autograd.gradcheck(spike_times, arguments)
        assert torch.autograd.gradgradcheck(spike_times, arguments)


@pytest.mark.parametrize("delayed", [False, True])
def test_threads_change_no_bit(delayed):
    weight = torch.randn(150, 300) + torch.arange(150)[:, None] / 20
    arguments = (
        torch.rand(333, 300),
        weight,
        torch.rand(150) * 60 + 1,
        torch.rand(150, 300) if delayed else None,
        None,
    )
    alone = times_and_gradients(spike_times, arguments, torch.float32)
    torch.set_num_threads(3)
    torch.testing.assert_close(
        times_and_gradients(spike_times, arguments, torch.float32), alone, rtol=0, atol=0
    )
    expected = reference.spike_times(arguments[0][-40:].double(), *arguments[1:])
    torch.testing.assert_close(alone[0][-40:].double(), expected, rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("delay", [None, torch.zeros(2, 3)])
def test_float32_keeps_the_gaps_between_late_times(delay):
    weight, threshold = torch.tensor([[1.0, 3, 1], [1, -0.5, 2]]), torch.tensor([0.2501, 0.3])
    t = torch.tensor([0.0, 0.25, 0.5])
    early = times_and_gradients(spike_times, (t, weight, threshold, delay, None), torch.float32)
    late = times_and_gradients(spike_times, (t + 2**20, weight, threshold, delay, None), torch.float32)
    torch.testing.assert_close(late[1:], early[1:])


@pytest.mark.parametrize("sign", [1, -1])
def test_an_outlier_disturbs_no_other_arrival(sign):
    t, weight, delay = torch.rand(2, 400).double(), torch.rand(3, 400).double(), torch.rand(3, 400).double()
    t[:, 0], weight[:, 1] = 1e30, sign
    arguments = t, weight, torch.tensor([1.0, 20, 300]).double(), delay, None
    torch.testing.assert_close(spike_times(*arguments), reference.spike_times(*arguments))


def test_a_silent_neuron_has_no_gradient_even_from_an_infinite_loss():
    t, weight = (
        torch.tensor([0.0, 1.0], requires_grad=True),
        torch.tensor([[1.0, 1], [-1, -1]], requires_grad=True),
    )
    time = spike_times(t, weight, torch.ones(2))
    time.square().sum().backward()
    assert time.tolist() == [1, math.inf]
    assert t.grad.tolist() == [2, 0]
    assert weight.grad.tolist() == [[-2, 0], [0, 0]]


@pytest.mark.parametrize("function", [spike_times, reference.spike_times])
def test_weights_that_cancel_up_to_rounding_never_fire_early(function):
    t, weight, threshold = (
        torch.tensor(x, dtype=torch.float64) for x in ([3, 2, 1, 0], [[0.1, -0.4, 0.1, 0.2]], [5])
    )
    assert function(t, weight, threshold) > 1e15


def test_a_very_strong_drive_fires_once_just_after_the_first_arrival():
    arguments = torch.tensor([1.0, 1.5]), torch.full((1, 2), 1e30), torch.ones(1)
    assert spike_times(*arguments).tolist() == [1]
    assert causal_mask(*arguments).tolist() == [[True, False]]


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (2, 3, 4)])
def test_any_leading_shape(shape):
    t, weight = torch.rand(5, *shape).movedim(0, -1).requires_grad_(), torch.rand(5, 3).T.requires_grad_()
    time = spike_times(t, weight, torch.ones(3))
    time.sum().backward()
    torch.testing.assert_close(time, reference.spike_times(t, weight, torch.ones(3)))
    # A shift of all inputs shifts every output.
    torch.testing.assert_close(t.grad.sum(-1), torch.full(shape, 3.0))
    assert weight.grad.isfinite().all()


def test_dtypes_widen_and_lists_follow_the_tensors():
    assert spike_times(torch.zeros(1).double(), torch.ones(1, 1), [0.1]).tolist() == [0.1]
    assert spike_times([0, 1], [[1, 1]], [3]).tolist() == [2]
    assert spike_times(torch.zeros(1).half(), torch.ones(1, 1).half(), [1]).dtype == torch.half


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("t", [0, math.nan]),
        ("t", [0, -math.inf]),
        ("t", [0, 1, 2]),
        ("t", "soon"),
        ("weight", [[1, math.nan]]),
        ("weight", [[1, math.inf]]),
        ("weight", [1, 1]),
        ("threshold", [0]),
        ("threshold", [-1]),
        ("threshold", [math.nan]),
        ("threshold", [1, 1]),
        ("delay", [[0, -1e-9]]),
        ("delay", [[0, math.nan]]),
        ("delay", [0, 0]),
        ("deadline", math.nan),
        ("deadline", -math.inf),
    ],
)
def test_a_bad_argument_is_named(name, value):
    with pytest.raises(ValueError, match=f"^{name} "):
        spike_times(**{"t": [0, 1], "weight": [[1, 1]], "threshold": [1], name: value})
