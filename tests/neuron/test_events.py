"""With an index, a layer equals the plain layer on each sample's gathered weights."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from neuron.test_spike_times import times_and_gradients

import firstspike as fs
from firstspike.neuron import _chunked as chunked
from firstspike.neuron import _operator as operator

LEAKS = [{}, {"tau_mem": 2.0, "tau_syn": 0.7}, {"tau_syn": 1.5}]
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
each_leak = pytest.mark.parametrize("leak", LEAKS, ids=["ramp", "lif", "one-constant"])


def event_layer(sizes, delayed, *, seed=0, signed=True, deadline=None, tied=False):
    """Arguments of `spike_times`, and an index. The first sample is empty, and padding has a wild index."""
    (samples, events, inputs, outputs), rng = sizes, np.random.default_rng(seed)
    t = torch.tensor(rng.uniform(0, 2, (samples, events)))
    t = (4 * t).round() / 4 if tied else t
    index = torch.tensor(rng.integers(0, inputs, t.shape))
    padding = torch.tensor(rng.random(t.shape) < 0.2)
    padding[: samples > 1] = True
    t[padding], index[padding] = math.inf, torch.tensor(rng.choice([-1, 10**12], int(padding.sum())))
    weight = torch.tensor(rng.uniform(-1 if signed else 0.2, 2, (outputs, inputs)))
    weight[rng.random(weight.shape) < 0.2] = 0
    threshold = torch.tensor(rng.uniform(0.01, 0.2, outputs)) * (events + 1)
    delay = torch.tensor(rng.uniform(0, 1, (outputs, inputs))) if delayed else None
    return (t, weight, threshold, delay, deadline), index


def gathered(t, weight, threshold, delay, deadline, index, function=fs.spike_times, **leak):
    def plain(times, senders):
        delays = None if delay is None else delay[:, senders]
        return function(times, weight[:, senders], threshold, delays, deadline, **leak)

    return torch.stack(list(map(plain, t, index.where(t < math.inf, 0))))


def assert_equals_the_plain_layer(arguments, index, leak, dtype=torch.float64, plain=gathered):
    found = times_and_gradients(partial(fs.spike_times, index=index, **leak), arguments, dtype)
    expected = times_and_gradients(partial(plain, index=index, **leak), arguments, dtype)
    rtol, atol = (1e-9, 1e-10) if dtype == torch.float64 else (2e-3, 2e-3)
    torch.testing.assert_close(found, expected, rtol=rtol, atol=atol)
    return found


@each_dtype
@each_leak
@settings(max_examples=12)
@given(
    st.tuples(st.integers(1, 4), st.integers(1, 150), st.integers(1, 80), st.integers(1, 70)),
    st.integers(0, 2**32),
    *[st.booleans()] * 4,
)
def test_times_and_gradients_are_the_plain_layers(dtype, leak, sizes, seed, delayed, signed, limited, tied):
    options = {"seed": seed, "signed": signed, "deadline": 1.7 if limited else None, "tied": tied}
    assert_equals_the_plain_layer(*event_layer(sizes, delayed, **options), leak, dtype)


@pytest.mark.parametrize(
    ("leak", "delayed", "sizes"),
    [({}, False, (131, 500, 9, 66)), (LEAKS[1], False, (4, 16_000, 9, 66)), ({}, True, (4, 16_000, 9, 66))],
)
def test_threads_and_blocks_of_samples(leak, delayed, sizes):
    torch.set_num_threads(2)
    times, *_ = assert_equals_the_plain_layer(*event_layer(sizes, delayed), leak)
    assert times[0].isposinf().all()
    assert times[1:].isfinite().float().mean() > 0.3


@each_dtype
@each_leak
@pytest.mark.parametrize("sizes", [(35, 20, 130, 70), (35, 200, 130, 70)], ids=["few", "many"])
def test_both_backward_passes_keep_late_gaps_and_ignore_the_threads(dtype, leak, sizes):
    (t, *layer), index = event_layer(sizes, delayed=False, tied=True)
    arguments = t + 2**20, *layer
    alone = assert_equals_the_plain_layer(arguments, index, leak, dtype)
    torch.set_num_threads(2)
    shared = times_and_gradients(partial(fs.spike_times, index=index, **leak), arguments, dtype)
    assert all(map(torch.equal, alone, shared))
    assert all(one.any() for one in alone)


@each_leak
@pytest.mark.parametrize("delayed", [False, True])
def test_a_device_without_kernels(monkeypatch, leak, delayed):
    monkeypatch.setattr(operator, "backend", lambda device: chunked)
    monkeypatch.setattr(chunked, "SYNAPSES_AT_ONCE", 100)
    assert_equals_the_plain_layer(*event_layer((3, 30, 4, 5), delayed), leak)


@pytest.mark.parametrize("wanted", range(4), ids=["t", "weight", "threshold", "delay"])
def test_each_gradient_alone(wanted):
    arguments, index = event_layer((3, 30, 4, 5), delayed=wanted == 3)
    expected = times_and_gradients(partial(fs.spike_times, index=index), arguments)[1 + wanted]
    leaf = arguments[wanted].requires_grad_()
    times = fs.spike_times(*arguments, index=index)
    times.backward(torch.linspace(-1, 2, times.numel(), dtype=times.dtype).view_as(times))
    torch.testing.assert_close(leaf.grad, expected)


def test_an_input_counts_once_for_each_event():
    layer = fs.SpikeLayer.from_values([[1, 5]], [1])
    assert layer(torch.tensor([0.5, 0.0, 9.0]), torch.tensor([0, 0, 1])).tolist() == [0.75]
    assert layer([[0.5, 0.0], [0.0, math.inf]], np.array([0, 0], np.uint16)).tolist() == [[0.75], [1.0]]


def test_any_batch_axes_and_no_events():
    (t, *layer), index = event_layer((6, 10, 3, 4), delayed=True)
    expected = fs.spike_times(t, *layer, index=index).view(2, 3, 4)
    assert torch.equal(fs.spike_times(t.view(2, 3, 10), *layer, index=index.view(2, 3, 10)), expected)
    assert fs.spike_times(t[:, :0], *layer, index=index[:, :0]).isposinf().all()
    assert fs.spike_times([], *layer, index=[]).isposinf().all()
    weight = layer[0].requires_grad_()
    fs.spike_times(t[:0], weight, layer[1], index=index[:0]).sum().backward()
    assert weight.grad.tolist() == torch.zeros(4, 3).tolist()


def test_integer_microseconds_keep_their_gaps():
    t, index = torch.tensor([3, 0, 1]), torch.tensor([0, 1, 1])
    layer = fs.SpikeLayer.from_values(torch.ones(1, 2), [8])
    assert (layer(t + 1_700_000_000_000_000, index) - 1_700_000_000_000_000).tolist() == [4]


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ([[0, 1], [3, 0]], "from 0 to 2, but is 3 for event 0 of sample 1"),
        ([[0, -1], [0, 0]], "is -1 for event 1 of sample 0"),
        ([[0.0, 1.0], [0.0, 1.0]], "index must hold integers"),
        ([[True, False], [True, True]], "index must hold integers"),
        ([[0, 1, 2], [0, 1, 2]], r"t has shape \[2, 2\] and index \[2, 3\]"),
    ],
)
def test_a_bad_index_is_named(index, message):
    with pytest.raises(ValueError, match=message):
        fs.SpikeLayer(3, 2)(torch.rand(2, 2), torch.tensor(index))


@pytest.mark.parametrize("leak", LEAKS[:2], ids=["ramp", "lif"])
def test_the_transforms_of_torch(leak):
    (t, *layer, _), index = event_layer((3, 8, 3, 2), delayed=True, signed=False)

    def total(function, weight):
        return function(t, weight, *layer[1:], None, index=index, **leak).nan_to_num(posinf=0).square().sum()

    for transform in (torch.func.jacfwd, lambda f: partial(torch.autograd.functional.hessian, f)):
        found, expected = (transform(partial(total, one))(layer[0]) for one in (fs.spike_times, gathered))
        assert expected.any()
        torch.testing.assert_close(found, expected)
    function = partial(fs.spike_times, weight=layer[0], threshold=layer[1], **leak)
    expected = function(t, index=index)
    assert torch.equal(torch.vmap(lambda t, index: function(t, index=index))(t, index), expected)
    shared = index[1].clamp(0, 2)
    assert torch.equal(torch.vmap(partial(function, index=shared))(t), function(t, index=shared))


def test_the_operator_suits_the_compiler():
    (*tensors, _), index = event_layer((2, 8, 3, 2), delayed=True)
    leaves = [one.requires_grad_() for one in tensors]
    torch.library.opcheck(operator.fire, (*leaves, None, index, 3.0, math.inf, math.inf))
    layer = fs.SpikeLayer(3, 2, deadline=5.0).double()
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    assert torch.equal(compiled(tensors[0], index), layer(tensors[0], index))


def test_a_module_with_a_fixed_index_is_read_as_a_plain_layer():
    class Listener(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = fs.SpikeLayer.from_values([[1, 2]], [1], [[0, 0.25]])

        def forward(self, t):
            return self.layer(t, torch.tensor([1, 0, 1]))

    (read,) = fs.network.describe(Listener(), (3,)).layers
    assert (read.weight.tolist(), read.delay.tolist()) == ([[2, 1, 2]], [[0.25, 0, 0.25]])
