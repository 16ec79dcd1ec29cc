"""The operator among torch's other parts."""

import copy
import math
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import astuple
from functools import partial

import pytest
import torch
from neuron.test_spike_times import times_and_gradients
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

import firstspike as fs
from firstspike.neuron import _checks
from firstspike.neuron import _chunked as chunked
from firstspike.neuron import _cpu as cpu
from firstspike.neuron import _operator as operator
from firstspike.neuron import _reference as reference
from firstspike.neuron._responses import response_of

with_and_without_delays = pytest.mark.parametrize("delayed", [False, True])
each_response = pytest.mark.parametrize(
    "taus", [{}, {"tau_mem": 6.0}, {"tau_mem": 9.0, "tau_syn": 4.0}], ids=["ramp", "one", "two"]
)


def tensors(delayed=True, samples=4, dtype=torch.float64):
    """One neuron is silent, and one input."""
    t, weight = torch.rand(samples, 5, dtype=dtype), torch.rand(3, 5, dtype=dtype) - 0.1
    t[0, 0], weight[0] = math.inf, -1
    delay = torch.rand_like(weight) if delayed else None
    return t, weight, torch.rand(3, dtype=dtype) + 0.1, delay


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")


def test_the_device_chooses_the_backend():
    assert [operator.backend(torch.device(name)) for name in ("cpu", "mps")] == [cpu, chunked]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, -1.0, -0.0, 0.0, 1e-40, 3e38])
def test_the_quick_check_accepts_just_what_the_full_one_does(monkeypatch, dtype, value):
    monkeypatch.setattr(_checks, "IS_COMPILED", False)
    for which in range(4):
        for place in 0, 70, -1:
            arguments = [torch.ones(131, dtype=dtype) for _ in range(4)]
            arguments[which][place] = value
            is_valid = _checks.are_valid(*(x.numpy() for x in arguments), 1.0)
            with nullcontext() if is_valid else pytest.raises(ValueError, match=r"holds"):
                _checks.check_values(*arguments, 1.0)


def test_inductor_keeps_the_checks_out_of_cuda_graphs():
    from torch._inductor.utils import is_cudagraph_unsafe_fx_node

    assert is_cudagraph_unsafe_fx_node(torch.fx.Graph().call_function(operator.fire))


def test_value_checks_wait_for_a_device_once():
    copies = []

    class OnDevice(torch.Tensor):
        is_cpu = False

        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function.__name__ in ("tolist", "item", "numpy", "cpu", "__float__", "__bool__"):
                copies.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    arguments = [x.as_subclass(OnDevice) for x in tensors()]
    _checks.check_values(*arguments, 1.0)
    assert len(copies) == 1
    for name, x in reversed(list(zip(["t", "weight", "threshold", "delay"], arguments, strict=True))):
        x[1] = math.nan
        with pytest.raises(ValueError, match=f"^{name} "):
            _checks.check_values(*arguments, 1.0)


@pytest.mark.parametrize(("backend", "delayed"), [(cpu, False), (cpu, True), (chunked, True)])
@each_response
def test_opcheck(monkeypatch, backend, delayed, taus):
    leak = astuple(response_of(**taus))
    monkeypatch.setattr(operator, "backend", lambda device: backend)
    t, weight, threshold, delay = tensors(delayed)
    time, *saved = operator.fire(t, weight, threshold, delay, None, None, 3.0, *leak)
    for wanted in (True, True), (True, False), (False, True):
        arguments = torch.rand_like(time), t, weight, threshold, delay, None, None, *saved, *wanted, *leak
        torch.library.opcheck(operator.fire_backward, arguments)
    leaves = [x if x is None else x.requires_grad_() for x in (t, weight.T.contiguous().T, threshold, delay)]
    torch.library.opcheck(operator.fire, (*leaves, None, None, 3.0, *leak))


@pytest.mark.parametrize(("delayed", "deadline"), [(False, None), (True, 2.0)])
@each_response
def test_one_compiled_graph_serves_every_batch(delayed, deadline, taus):
    function = partial(compiled(fs.spike_times), **taus)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for samples in 4, 7:
            arguments = *tensors(delayed, samples), deadline
            expected = times_and_gradients(partial(reference.spike_times, **taus), arguments)
            torch.testing.assert_close(times_and_gradients(function, arguments), expected)


def test_compiled_code_follows_a_change_of_the_time_constants():
    function, arguments = compiled(fs.spike_times), tensors()
    for tau in 3.0, 5.0, 7.0, math.inf:
        assert torch.equal(function(*arguments, tau_syn=tau), fs.spike_times(*arguments, tau_syn=tau))


def test_compiled_code_still_checks_values():
    t, weight, threshold, _ = tensors()
    with pytest.raises(ValueError, match=r"^threshold "):
        compiled(fs.spike_times)(t, weight, -threshold)


@with_and_without_delays
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_changes_no_bit_of_a_spike_time(delayed, dtype):
    arguments = *tensors(delayed), None
    expected = times_and_gradients(fs.spike_times, arguments, torch.float32)
    with torch.autocast("cpu", dtype):
        found = times_and_gradients(fs.spike_times, arguments, torch.float32)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_a_layer_under_autocast_returns_float32():
    layer, t = fs.SpikeLayer(5, 3, delays=True), torch.rand(4, 5).bfloat16()
    with torch.autocast("cpu"):
        found = layer(t)
    torch.testing.assert_close(found, layer(t.float()), rtol=0, atol=0)


def test_a_classifier_under_autocast_has_nearly_the_same_gradients():
    exact, x, labels = fs.classifier(5, [16, 16], 3), torch.randn(64, 5), torch.randint(3, (64,))
    mixed, gradients = copy.deepcopy(exact), []
    for network in exact, mixed:
        with torch.autocast("cpu", enabled=network is mixed):
            loss = torch.nn.functional.cross_entropy(network(x), labels)
        loss.backward()
        gradients.append(torch.cat([parameter.grad.flatten() for parameter in network.parameters()]))
    assert not torch.equal(*gradients)
    assert torch.cosine_similarity(*gradients, dim=0) > 0.99


@pytest.mark.parametrize("axes", [(1, None, None, None), (None, 0, None, None), (0, 2, 1, 0)], ids=str)
@each_response
def test_vmap(axes, taus):
    arguments = [
        x if axis is None else torch.stack([x, 2 * x], axis) for x, axis in zip(tensors(), axes, strict=True)
    ]
    found, expected = (
        times_and_gradients(torch.vmap(partial(function, **taus), (*axes, None)), (*arguments, 3.0))
        for function in (fs.spike_times, reference.spike_times)
    )
    torch.testing.assert_close(found, expected)


def test_vmap_over_times_is_one_call_of_the_kernel_without_the_reference():
    t, *layer = tensors()
    operations = []

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            operations.append(function)
            return function(*args, **(kwargs or {}))

    with Record():
        torch.vmap(lambda sample: fs.spike_times(sample, *layer))(t)
    assert operations.count(operator.fire) == 1
    assert torch.ops.aten.where.self not in operations


@with_and_without_delays
@pytest.mark.parametrize("transform", ["jacrev", "jacfwd", "hessian"])
@each_response
def test_derivatives_from_torch_func(delayed, transform, taus):
    arguments, derivative = tensors(delayed, samples=2), getattr(torch.func, transform)
    found, expected = (
        derivative(partial(function, **taus), tuple(range(3 + delayed)))(*arguments, 3.0)
        for function in (fs.spike_times, reference.spike_times)
    )
    torch.testing.assert_close(found, expected)


def test_gradients_for_each_sample():
    t, weight, threshold, delay = tensors()

    def loss(weight, sample):
        return fs.spike_times(sample, weight, threshold, delay, 3.0).sum()

    found = torch.vmap(torch.func.grad(loss), (None, 0))(weight, t)
    expected = [torch.autograd.grad(loss(weight.requires_grad_(), sample), weight)[0] for sample in t]
    torch.testing.assert_close(found, torch.stack(expected))


@each_response
def test_forward_mode_shifts_every_spike_with_its_inputs(taus):
    t, *layer = tensors()
    with forward_ad.dual_level():
        time, shift = forward_ad.unpack_dual(
            fs.spike_times(forward_ad.make_dual(t, torch.ones_like(t)), *layer, **taus)
        )
    assert torch.equal(time, fs.spike_times(t, *layer, **taus))
    torch.testing.assert_close(shift, time.isfinite().double())


def test_the_meta_device_gives_shapes():
    arguments = [x.to("meta").requires_grad_() for x in tensors()]
    time = fs.spike_times(*arguments)
    gradients = torch.autograd.grad(time.sum(), arguments)
    assert (time.device.type, time.shape) == ("meta", (4, 3))
    assert [x.shape for x in gradients] == [x.shape for x in arguments]


each_module = pytest.mark.parametrize(
    "make",
    [
        lambda: fs.SpikeLayer(5, 3, shared=True),
        lambda: fs.SpikeLayer(5, 3, signed=True, delays=True, deadline=3.0),
        lambda: fs.classifier(5, [6, 6], 3),
        lambda: fs.SpikeLayer(5, 3, signed=True, deadline=3.0, tau_mem=2.0, tau_syn=1.0),
    ],
    ids=["shared", "signed", "classifier", "leaky"],
)


@each_module
def test_a_compiled_module_serves_every_batch(make):
    module = make().double()
    function = compiled(module)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for samples in 4, 7:
            x = torch.rand(samples, 5).double()
            found, expected = (
                (y, torch.autograd.grad(y.sin().sum(), list(module.parameters())))
                for y in (function(x), module(x))
            )
            torch.testing.assert_close(found, expected)


@each_module
def test_a_module_under_torch_func(make):
    module, x = make().eval(), torch.rand(4, 5, requires_grad=True)
    found = torch.vmap(torch.func.grad(lambda sample: module(sample).square().sum()))(x)
    torch.testing.assert_close(found, torch.autograd.grad(module(x).square().sum(), x)[0])


@each_module
def test_a_module_on_the_meta_device(make):
    with torch.device("meta"):
        y = make()(torch.empty(4, 5))
    assert (y.device.type, y.shape) == ("meta", (4, 3))


FORK_AFTER_THREADS = """
import threading
{imports}
torch.set_num_threads(2)
t, weight, threshold = torch.rand(64, 512), torch.rand(512, 512), torch.ones(512)
weight @ weight
expected = spike_times(t, weight, threshold)
assert threading.active_count() > 1

def in_worker(_):
    torch.set_num_threads(2)
    return spike_times(t, weight, threshold).tolist()

loader = torch.utils.data.DataLoader(
    [0], num_workers=1, collate_fn=in_worker, multiprocessing_context="fork", timeout=100
)
assert list(loader) == [expected.tolist()]
"""


@pytest.mark.skipif(sys.platform != "linux", reason="DataLoader forks by default only on Linux")
@pytest.mark.parametrize(
    "imports",
    [
        "import torch; from firstspike import spike_times",
        "import sys; sys.modules['triton'] = None; from firstspike import spike_times; import torch",
    ],
    ids=["torch first", "firstspike first, no triton"],
)
def test_a_forked_worker_after_the_parent_used_threads(imports):
    subprocess.run(
        [sys.executable, "-c", FORK_AFTER_THREADS.format(imports=imports)], check=True, timeout=200
    )
