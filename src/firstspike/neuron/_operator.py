"""The `firstspike::fire` operator: its schema, its backend for each device, and its gradient.

For `t [batch, in]` it returns four `[batch, out]` tensors, which are all that the backward pass keeps:
the spike `time`, the `last` causal arrival, the `lag` from there to the spike, and the `slope` of the
potential there. With an empty causal set `last` is `-inf` and the other two are zero.

With `windows`, as in `_patches`, the neurons hear each patch and the results are `[batch, positions, out]`.
With `index`, which is int64 and has the shape of `t`, each time is an event of that input.
"""

from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from firstspike._runtime.transforms import is_plain_cpu, needs_plain_torch
from firstspike.neuron import _chunked as chunked
from firstspike.neuron import _cpu as cpu
from firstspike.neuron import _reference as reference
from firstspike.neuron import _second_order as second_order
from firstspike.neuron._checks import check_index, check_values, empty_results, gradient_shapes
from firstspike.neuron._gpu_choice import TritonUntilItFails, gpu_backend
from firstspike.neuron._patches import unfolded
from firstspike.neuron._response import Response
from firstspike.neuron._responses import response_of

# Checking values waits for the device, which a CUDA graph cannot record. The oldest torch lacks the tag.
_WAITS = [torch.Tag.cudagraph_unsafe] if hasattr(torch.Tag, "cudagraph_unsafe") else []

_library = torch.library.Library("firstspike", "DEF")
_library.define(
    "fire(Tensor t, Tensor weight, Tensor threshold, Tensor? delay, Tensor? windows, Tensor? index,"
    " float deadline, float tau_mem, float tau_syn) -> (Tensor, Tensor, Tensor, Tensor)",
    tags=[torch.Tag.pt2_compliant_tag, *_WAITS],
)
_library.define(
    "fire_backward(Tensor grad, Tensor t, Tensor weight, Tensor threshold, Tensor? delay, Tensor? windows,"
    " Tensor? index, Tensor last, Tensor lag, Tensor slope, bool for_times, bool for_synapses,"
    " float tau_mem, float tau_syn) -> (Tensor, Tensor, Tensor, Tensor)",
    tags=[torch.Tag.pt2_compliant_tag],
)
fire = torch.ops.firstspike.fire.default
fire_backward = torch.ops.firstspike.fire_backward.default


@cache
def backend(device: torch.device) -> ModuleType | TritonUntilItFails:
    if device.type == "cpu":
        return cpu
    return gpu_backend(device) if device.type == "cuda" else chunked


def times(
    t: Tensor,
    weight: Tensor,
    threshold: Tensor,
    delay: Tensor | None,
    deadline: float,
    response: Response,
    windows: Tensor | None = None,
    index: Tensor | None = None,
) -> Tensor:
    """The operator's spike times, which every mode of differentiation can see through."""
    tensors = t, weight, threshold, delay, windows, index
    if is_plain_cpu(*tensors):
        arguments = *tensors, deadline, response
        return _Direct.apply(*arguments) if torch.is_grad_enabled() else _fire(*arguments)[0]
    settings = deadline, response.tau_mem, response.tau_syn
    if not needs_plain_torch():
        return fire(*tensors, *settings)[0]
    time, last, lag, slope = fire(*(None if x is None else x.detach() for x in tensors), *settings)
    arrival, synapses = reference.heard(unfolded(t, windows), weight, delay, index)
    _, wait, _ = reference.differentiable(arrival, synapses, threshold, (last, lag, slope), response)
    return time + (wait - wait.detach())


class _Direct(torch.autograd.Function):
    """The operator without the dispatcher, which takes as long as a small layer."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        time, *saved = _fire(*arguments)
        ctx.save_for_backward(*arguments[:6], *saved)
        ctx.response = arguments[7]
        ctx.set_materialize_grads(False)
        return time

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        return _backward(ctx, grad)


def _fire(*arguments: Any) -> Any:
    t, weight, threshold, delay, windows, index, deadline, response = arguments
    # Values are checked inside the operator, where torch.compile does not have to trace the branches.
    check_values(t, weight, threshold, delay, deadline)
    if index is not None:
        check_index(t, index, weight.shape[1])
    return backend(t.device).fire(t, weight, threshold, delay, deadline, response, windows, index)


def _fire_backward(*arguments: Any) -> Any:
    grad, t, weight, threshold, delay, windows, index, *saved_and_wanted, response = arguments
    layer = t, weight, threshold, delay
    return backend(grad.device).fire_backward(grad, *layer, *saved_and_wanted, response, windows, index)


def _taking_time_constants(function: Callable[..., Any]) -> Callable[..., Any]:
    """The dispatcher passes only numbers, so the two time constants stand for the response there."""
    return lambda *arguments: function(*arguments[:-2], response_of(*arguments[-2:]))


def _fire_shapes(*arguments: Any) -> tuple[Tensor, ...]:
    t, weight, _, _, windows, *_ = arguments
    return empty_results(t, weight, windows)


def _backward_shapes(*arguments: Any) -> Any:
    _, t, weight, _, delay, *_, for_times, for_synapses, _, _ = arguments
    return tuple(t.new_empty(shape) for shape in gradient_shapes(t, weight, delay, for_times, for_synapses))


def _fire_mapped(info: Any, axes: tuple[int | None, ...], *arguments: Any) -> Any:
    """Under `torch.vmap`, mapped times and events join the batch. Mapped parameters need a call each."""
    t, *layer, index = arguments[:6]

    def stacked(x: Tensor, axis: int | None) -> Tensor:
        return x.expand(info.batch_size, *x.shape) if axis is None else x.movedim(axis, 0)

    if all(axis is None for axis in axes[1:5]):
        t, index = stacked(t, axes[0]), None if index is None else stacked(index, axes[5]).flatten(0, 1)
        results = fire(t.flatten(0, 1), *layer, index, *arguments[6:])
        return tuple(x.unflatten(0, t.shape[:2]) for x in results), (0,) * 4
    calls = (
        fire(*(x if axis is None else x.select(axis, k) for x, axis in zip(arguments, axes, strict=True)))
        for k in range(info.batch_size)
    )
    return tuple(map(torch.stack, zip(*calls, strict=True))), (0,) * 4


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:6], *output[1:])
    ctx.response = response_of(*inputs[7:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def gradients(*arguments: Any) -> tuple[Tensor, ...]:
    """Call `fire_backward`, with a response as its last argument, in the way that autograd's mode needs."""
    if torch.is_grad_enabled():
        return second_order.gradients(_fire_backward, *arguments)
    if is_plain_cpu(arguments[0]):
        return _fire_backward(*arguments)
    return fire_backward(*arguments[:-1], arguments[-1].tau_mem, arguments[-1].tau_syn)


def _backward(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    t, weight, threshold, delay, windows, index, last, lag, slope = ctx.saved_tensors
    needed, response = ctx.needs_input_grad, ctx.response
    if grad is None:
        return (None,) * len(needed)
    wanted = needed[0], needed[1] or needed[3]
    grads = gradients(grad, t, weight, threshold, delay, windows, index, last, lag, slope, *wanted, response)
    kept = [one if asked else None for one, asked in zip(grads, needed, strict=False)]
    return *kept, *[None] * (len(needed) - len(kept))


_library.impl("fire", _taking_time_constants(_fire), "CompositeExplicitAutograd")
_library.impl("fire_backward", _taking_time_constants(_fire_backward), "CompositeExplicitAutograd")
torch.library.register_fake(fire, _fire_shapes, lib=_library)
torch.library.register_fake(fire_backward, _backward_shapes, lib=_library)
torch.library.register_vmap(fire, _fire_mapped, lib=_library)
torch.library.register_autograd(fire, _backward, setup_context=_save, lib=_library)
