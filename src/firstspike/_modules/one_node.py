"""A dense layer's usual pass on the CPU, as one node of autograd.

In a small layer, the steps between the module and its kernels take longer than the kernels do. This path
turns each tensor into an array once, and applies the thresholds' gain itself. Whatever is unusual or
invalid it leaves to the layer's general path, which gives the same bits and every error message.
"""

import math
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from firstspike._modules.gain import amplified, amplify
from firstspike._modules.parameters import SpikeParameters
from firstspike._modules.silence import TimesWithSilence
from firstspike._runtime.recording import is_recorded
from firstspike._runtime.transforms import are_ordinary, is_plain_cpu
from firstspike.neuron import _cpu as cpu
from firstspike.neuron import _operator as operator
from firstspike.neuron._checks import are_valid
from firstspike.neuron._function import end_of
from firstspike.neuron._response import Response

_SMALL = 1 << 12
_NOT_WANTED: tuple[Any, np.ndarray] = None, np.empty((0, 0), np.float32)


class _Fired(NamedTuple):
    """What a forward pass leaves for its node."""

    time: Tensor
    saved: Tensor
    """The operator's other three results, stacked."""
    threshold: np.ndarray
    kernels: ModuleType
    response: Response


def times_in_one_node(layer: SpikeParameters, t: Any) -> Tensor | None:
    """The layer's output for `t`, or None if it needs the general path."""
    if not (is_plain_cpu(t) and type(t) is Tensor and t.dtype is torch.float32 and (axes := t.ndim)):
        return None
    if is_recorded() or not layer._has_only_own_values():
        return None
    response, deadline = layer.response, end_of(layer.deadline)
    weight, base, log_gain = layer._weight_in_effect(), layer.threshold_base, layer.threshold_log_gain
    if not _fit_together(t, weight, base, log_gain):
        return None
    if (kernels := cpu.forward_kernels(response, t, weight)) is None:
        return None
    rows = t if axes == 2 else t.reshape(-1, t.shape[-1])
    times, weights, bases = cpu.as_array(rows), cpu.as_array(weight), cpu.as_array(base)
    threshold = np.empty(len(bases), np.float32)
    is_at_limit = amplify(bases, cpu.as_array(log_gain), 1, threshold)
    # For a few samples, a pass of its own over the weights would take as long as the layer.
    checks_weights = getattr(kernels, "CHECKS_WEIGHTS", False)
    if is_at_limit or not are_valid(
        times, weights[:0] if checks_weights else weights, threshold, None, deadline
    ):
        return None
    shape = len(times), len(bases)
    (time, spikes), (saved, rest) = _fresh(*shape), _fresh(3, *shape)
    results = spikes, rest[0], rest[1], rest[2]
    if not kernels.fire(times, weights, threshold, None, deadline, response, results) and checks_weights:
        return None
    if torch.is_grad_enabled():
        time = _OneNode.apply(rows, weight, log_gain, base, _Fired(time, saved, threshold, kernels, response))
    if axes != 2:
        time = time.reshape(*t.shape[:-1], len(bases))
    has_silence = deadline == math.inf and spikes.size and spikes.item(spikes.argmax()) == math.inf
    return TimesWithSilence.alias(time) if has_silence else time


def _fit_together(t: Tensor, weight: Tensor, base: Tensor, log_gain: Tensor) -> bool:
    if not (are_ordinary(weight, base, log_gain) and t.dtype is weight.dtype is base.dtype is log_gain.dtype):
        return False
    shape = weight.shape
    fits = len(shape) == 2 and base.shape == log_gain.shape == (shape[0],) and t.shape[-1] == shape[1]
    return fits and 0 not in shape and not base.requires_grad


def _fresh(*shape: int) -> tuple[Tensor, np.ndarray]:
    """A new tensor and its array. NumPy allocates sooner, but torch aligns large ones to cache lines."""
    if 0 < math.prod(shape) <= _SMALL:
        array = np.empty(shape, np.float32)
        return torch.from_numpy(array), array
    tensor = torch.empty(shape, dtype=torch.float32, device="cpu")
    return tensor, tensor.numpy()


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
            times, weights, rest = cpu.as_array(t), cpu.as_array(weight), cpu.as_array(saved)
            of_times, by_time = _fresh(*times.shape) if for_times else _NOT_WANTED
            of_weights, by_weight = _fresh(*weights.shape) if for_weights else _NOT_WANTED
            of_gains, by_gain = _fresh(len(weights))
            cpu.dense_backward(
                ctx.kernels,
                (weights, ctx.threshold, None),
                ctx.response,
                None,
                times,
                (cpu.as_array(grad), rest[0], rest[1], rest[2]),
                (by_time, by_weight, by_gain, _NOT_WANTED[1]),
            )
            of_gains.mul_(torch.from_numpy(ctx.threshold))
        return (
            of_times if for_times else None,
            of_weights if for_weights else None,
            of_gains if for_gains else None,
            None,
            None,
        )
