"""A dense layer's usual pass on the CPU, as one node of autograd.

In a small layer, the steps between the module and its kernels take longer than the kernels do. This path
turns each tensor into an array once, and applies the thresholds' gain itself. Whatever is unusual or
invalid it leaves to the layer's general path, which gives the same bits and every error message.
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from firstspike._modules.gain import amplified, amplify
from firstspike._modules.parameters import SpikeParameters
from firstspike._runtime.recording import is_recorded
from firstspike._runtime.transforms import are_ordinary, is_plain_cpu
from firstspike.neuron import _cpu as cpu
from firstspike.neuron import _operator as operator
from firstspike.neuron._checks import are_valid
from firstspike.neuron._function import end_of
from firstspike.neuron._response import Response


class _Fired(NamedTuple):
    """What a forward pass leaves for its node."""

    time: Tensor
    saved: Tensor
    """The operator's other three results, stacked."""
    threshold: np.ndarray
    kernels: ModuleType
    response: Response


def times_in_one_node(layer: SpikeParameters, t: Any) -> Tensor | None:
    """The layer's spike times for `t`, or None if they need the general path."""
    if not (is_plain_cpu(t) and type(t) is Tensor and t.dtype is torch.float32 and t.ndim):
        return None
    response, deadline = layer.response, end_of(layer.deadline)
    if is_recorded() or not layer._has_only_own_values():
        return None
    weight, base, log_gain = layer._weight_in_effect(), layer.threshold_base, layer.threshold_log_gain
    if not _fit_together(t, weight, base, log_gain):
        return None
    if (kernels := cpu.forward_kernels(response, t, weight)) is None:
        return None
    rows = t if t.ndim == 2 else t.reshape(-1, t.shape[-1])
    times, weights, bases = cpu.as_array(rows), cpu.as_array(weight), cpu.as_array(base)
    threshold = np.empty_like(bases)
    is_at_limit = amplify(bases, cpu.as_array(log_gain), 1, threshold)
    if is_at_limit or not are_valid(times, weights, threshold, None, deadline):
        return None
    time, saved = t.new_empty(len(times), len(bases)), t.new_empty(3, len(times), len(bases))
    rest = saved.numpy()
    results = time.numpy(), rest[0], rest[1], rest[2]
    kernels.fire(times, weights, threshold, None, deadline, response, results)
    if torch.is_grad_enabled():
        time = _OneNode.apply(rows, weight, log_gain, base, _Fired(time, saved, threshold, kernels, response))
    return time if rows is t else time.reshape(*t.shape[:-1], len(bases))


def _fit_together(t: Tensor, weight: Tensor, base: Tensor, log_gain: Tensor) -> bool:
    if not (are_ordinary(weight, base, log_gain) and t.dtype is weight.dtype is base.dtype is log_gain.dtype):
        return False
    shape = weight.shape
    fits = len(shape) == 2 and base.shape == log_gain.shape == (shape[0],) and t.shape[-1] == shape[1]
    return fits and 0 not in shape and not base.requires_grad


class _OneNode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, t: Tensor, weight: Tensor, log_gain: Tensor, base: Tensor, fired: _Fired) -> Tensor:
        time, saved, ctx.threshold, ctx.kernels, ctx.response = fired
        ctx.save_for_backward(t, weight, log_gain, base, saved)
        ctx.set_materialize_grads(False)
        return time

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        t, weight, log_gain, base, saved = ctx.saved_tensors
        if grad is None:
            return (None,) * 5
        for_times, for_weights, for_gains, _, _ = ctx.needs_input_grad
        if torch.is_grad_enabled() or not is_plain_cpu(grad):
            threshold = amplified(base, log_gain)
            arguments = grad, t, weight, threshold, None, None, None, *saved, for_times, for_weights
            of_times, of_weights, of_thresholds, _ = operator.gradients(*arguments, ctx.response)
            of_gains = of_thresholds * threshold
        else:
            of_times = t.new_empty(t.shape) if for_times else None
            of_weights = t.new_empty(weight.shape) if for_weights else None
            rest, sums = cpu.as_array(saved), np.empty_like(ctx.threshold)
            cpu.dense_backward(
                ctx.kernels,
                (cpu.as_array(weight), ctx.threshold, None),
                ctx.response,
                None,
                cpu.as_array(t),
                (cpu.as_array(grad), rest[0], rest[1], rest[2]),
                (_room(of_times), _room(of_weights), sums, _NOT_WANTED),
            )
            of_gains = torch.from_numpy(sums).mul_(torch.from_numpy(ctx.threshold))
        return (
            of_times if for_times else None,
            of_weights if for_weights else None,
            of_gains if for_gains else None,
            None,
            None,
        )


_NOT_WANTED = np.empty((0, 0), np.float32)


def _room(gradient: Tensor | None) -> np.ndarray:
    return _NOT_WANTED if gradient is None else gradient.numpy()
