"""The `firstspike::fire` operator: its schema, its backend for each device, and its gradient.

For `t [batch, in]` it returns four `[batch, out]` tensors, which are all that the backward pass keeps:
the spike `time`, the `last` causal arrival, the `lag` from there to the spike, and the `slope` of the
potential, which is the causal weight. With an empty causal set `last` is `-inf` and the other two are zero.
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from firstspike.neuron import chunked, cpu, reference
from firstspike.neuron.checks import check_values

_library = torch.library.Library("firstspike", "DEF")
_library.define(
    "fire(Tensor t, Tensor weight, Tensor threshold, Tensor? delay, float deadline)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    tags=[torch.Tag.pt2_compliant_tag],
)
_library.define(
    "fire_backward(Tensor grad, Tensor t, Tensor weight, Tensor? delay,"
    " Tensor last, Tensor lag, Tensor slope) -> (Tensor, Tensor, Tensor, Tensor)",
    tags=[torch.Tag.pt2_compliant_tag],
)
fire = torch.ops.firstspike.fire.default
fire_backward = torch.ops.firstspike.fire_backward.default


def backend(device: torch.device) -> ModuleType:
    return cpu if device.type == "cpu" else chunked


def _fire(t: Tensor, weight: Tensor, threshold: Tensor, delay: Tensor | None, deadline: float) -> Any:
    # Values are checked inside the operator, where torch.compile does not have to trace the branches.
    check_values(t, weight, threshold, delay, deadline)
    return backend(t.device).fire(t, weight, threshold, delay, deadline)


def _fire_backward(grad: Tensor, *saved: Tensor | None) -> Any:
    return backend(grad.device).fire_backward(grad, *saved)


def _fire_shapes(t: Tensor, weight: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return tuple(t.new_empty(t.shape[0], weight.shape[0]) for _ in range(4))


def _backward_shapes(_: Tensor, t: Tensor, weight: Tensor, delay: Tensor | None, *saved: Tensor) -> Any:
    shapes = t.shape, weight.shape, weight.shape[:1], (0, 0) if delay is None else weight.shape
    return tuple(t.new_empty(shape) for shape in shapes)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    *tensors, ctx.deadline = inputs
    ctx.save_for_backward(*tensors, *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    t, weight, threshold, delay, last, lag, slope = ctx.saved_tensors
    if grad is None:
        return (None,) * 5
    if torch.is_grad_enabled():
        return (*reference.gradients(grad, t, weight, threshold, delay, last), None)
    *grads, grad_delay = fire_backward(grad, t, weight, delay, last, lag, slope)
    return *grads, None if delay is None else grad_delay, None


_library.impl("fire", _fire, "CompositeExplicitAutograd")
_library.impl("fire_backward", _fire_backward, "CompositeExplicitAutograd")
torch.library.register_fake(fire, _fire_shapes, lib=_library)
torch.library.register_fake(fire_backward, _backward_shapes, lib=_library)
torch.library.register_autograd(fire, _backward, setup_context=_save, lib=_library)
