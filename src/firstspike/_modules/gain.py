"""`base · exp(log_gain)`, the form in which positive values are learned."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from firstspike._runtime.compiled import IS_COMPILED, lean_kernel
from firstspike._runtime.simd import (
    absolute,
    full,
    lane_count,
    largest,
    maximum,
    minimum,
)
from firstspike._runtime.simd_exp import exp
from firstspike._runtime.simd_layout import load_first, store_first
from firstspike._runtime.transforms import is_plain_cpu

# Spike times can then grow by e⁴⁰, and their squares still fit in float32.
_LOG_GAIN_LIMIT = 20.0


def gain_step(inputs: int) -> int:
    """The logarithm of a weight's gain is its parameter times this power of two.

    A neuron averages its inputs, so with many of them an ordinary optimiser's steps would hardly move it.
    """
    return min(1 << max((inputs // 24).bit_length() - 1, 0), 16)


def amplified(base: Tensor, log_gain: Tensor, step: int = 1) -> Tensor:
    """The gain stops at e⁻²⁰ and e²⁰, and a positive base gives a positive, finite value.

    The logarithm of the gain is `step · log_gain`.
    """
    if _suits_the_kernel(base, log_gain):
        if torch.is_grad_enabled():
            return _InOnePass.apply(base, log_gain, step)
        return _in_one_pass(base, log_gain, step)[0]
    floats = torch.finfo(base.dtype)
    limit = min(_LOG_GAIN_LIMIT, math.log(floats.max) - 1)
    # hardtanh is clamp with a cheaper backward pass.
    values = base * nn.functional.hardtanh(step * log_gain, -limit, limit).exp()
    # Only a base near an end of the floats is affected, so autograd need not pay for this.
    values.detach().clamp_max_(floats.max).clamp_min_(base.clamp(max=floats.tiny))
    return values


def _suits_the_kernel(base: Tensor, log_gain: Tensor) -> bool:
    return (
        IS_COMPILED
        and is_plain_cpu(base, log_gain)
        and base.dtype == log_gain.dtype == torch.float32
        and base.shape == log_gain.shape
        and not base.requires_grad
    )


class _InOnePass(torch.autograd.Function):
    """Torch's own operations take nine passes over the weights, forward and backward."""

    @staticmethod
    def forward(ctx: Any, base: Tensor, log_gain: Tensor, step: int) -> Tensor:
        ctx.step = step
        values, ctx.stopped = _in_one_pass(base, log_gain, step)
        ctx.save_for_backward(values, log_gain)
        return values

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None]:
        values, log_gain = ctx.saved_tensors
        grad = (
            grad * values
            if ctx.step == 1
            else torch.addcmul(grad.new_zeros(()), grad, values, value=ctx.step)
        )
        return None, grad.where(log_gain.abs() < _LOG_GAIN_LIMIT / ctx.step, 0) if ctx.stopped else grad, None


def _in_one_pass(base: Tensor, log_gain: Tensor, step: int) -> tuple[Tensor, bool]:
    values = base.new_empty(base.shape)
    return values, amplify(
        base.numpy().ravel(), log_gain.numpy(force=True).ravel(), step, values.numpy().ravel()
    )


@lean_kernel
def amplify(base: np.ndarray, log_gain: np.ndarray, step: int, values: np.ndarray) -> bool:
    """Fill the flat float32 array `values`, and return whether a gain has reached its limit."""
    floats, furthest = np.finfo(np.float32), full(base, 0)
    for k in range(0, len(base), lane_count(base)):
        x, start = load_first(log_gain, k, len(base) - k) * step, load_first(base, k, len(base) - k)
        furthest = maximum(absolute(x), furthest)
        # NaN passes through as the second argument.
        value = start * exp(minimum(_LOG_GAIN_LIMIT, maximum(-_LOG_GAIN_LIMIT, x)))
        store_first(
            values, k, len(base) - k, maximum(minimum(start, floats.tiny), minimum(floats.max, value))
        )
    return largest(furthest) >= _LOG_GAIN_LIMIT
