"""The operator on the CPU: hands tensors to the compiled kernels of its response, as arrays.

Without such kernels, or without Numba's compiler, the reference does the work.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from torch import Tensor

from firstspike._runtime.compiled import IS_COMPILED, kernel
from firstspike.neuron import _chunked as chunked
from firstspike.neuron import _cpu_events as events
from firstspike.neuron import _cpu_patches as patches
from firstspike.neuron._checks import empty_results, gradient_shapes
from firstspike.neuron._response import Response

_QUICK_IN_THE_REFERENCE = 1 << 20
_IS_RELUCTANT = ContextVar("is_reluctant", default=False)
_have_run: set[tuple[type, Any]] = set()


@contextmanager
def compiling_reluctantly() -> Iterator[None]:
    """Let the reference do this block's small forward passes, unless this process has their kernels.

    Compiling takes seconds, which the few passes that read a network would never win back.
    """
    token = _IS_RELUCTANT.set(True)
    try:
        yield
    finally:
        _IS_RELUCTANT.reset(token)


def kernels_of(response: Response) -> ModuleType | None:
    return response.cpu_kernels() if IS_COMPILED else None


def forward_kernels(
    response: Response, t: Tensor, weight: Tensor, windows: Tensor | None = None
) -> ModuleType | None:
    """The kernels for this forward pass, or None if the reference is to do it."""
    if (kind := (type(response), t.dtype)) not in _have_run:
        arrivals = t.numel() if windows is None else len(t) * windows.numel()
        if _IS_RELUCTANT.get() and arrivals * len(weight) <= _QUICK_IN_THE_REFERENCE:
            return None
        _have_run.add(kind)
    return kernels_of(response)


def fire(
    t: Tensor,
    weight: Tensor,
    threshold: Tensor,
    delay: Tensor | None,
    deadline: float,
    response: Response,
    windows: Tensor | None = None,
    index: Tensor | None = None,
) -> tuple[Tensor, ...]:
    if (kernels := forward_kernels(response, t, weight, windows)) is None:
        return chunked.fire(t, weight, threshold, delay, deadline, response, windows, index)
    layer = as_array(weight), as_array(threshold), None if delay is None else as_array(delay), deadline

    def dense(times: np.ndarray, arrays: tuple[np.ndarray, ...]) -> None:
        kernels.fire(times, *layer, response, arrays)

    results = empty_results(t, weight, windows)
    arrays = tuple(result.numpy() for result in results)
    if index is not None:
        kernels.fire(as_array(t), *layer, response, arrays, as_array(index))
    elif windows is None:
        dense(as_array(t), arrays)
    else:
        patches.fire(dense, t.numpy(force=True), as_array(windows), arrays)
    return results


def fire_backward(
    grad: Tensor,
    t: Tensor,
    weight: Tensor,
    threshold: Tensor,
    delay: Tensor | None,
    last: Tensor,
    lag: Tensor,
    slope: Tensor,
    for_times: bool,
    for_synapses: bool,
    response: Response,
    windows: Tensor | None = None,
    index: Tensor | None = None,
) -> tuple[Tensor, ...]:
    if (kernels := kernels_of(response)) is None:
        wanted = for_times, for_synapses
        return chunked.fire_backward(
            grad, t, weight, threshold, delay, last, lag, slope, *wanted, response, windows, index
        )
    layer = as_array(weight), as_array(threshold), None if delay is None else as_array(delay)
    dense = partial(dense_backward, kernels, layer, response, None if index is None else as_array(index))
    grads = tuple(t.new_empty(shape) for shape in gradient_shapes(t, weight, delay, for_times, for_synapses))
    by_spike, arrays = (grad, last, lag, slope), tuple(x.numpy() for x in grads)
    if windows is None:
        dense(as_array(t), tuple(map(as_array, by_spike)), arrays)
    else:
        strided = tuple(x.numpy(force=True) for x in by_spike)
        patches.fire_backward(dense, t.numpy(force=True), as_array(windows), strided, arrays)
    return grads


def dense_backward(
    kernels: ModuleType,
    layer: tuple,
    response: Response,
    index: np.ndarray | None,
    t: np.ndarray,
    by_spike: tuple[np.ndarray, ...],
    grads: tuple[np.ndarray, ...],
) -> None:
    """Fill `grads` from `by_spike`, which is the times' gradient and the operator's other three results."""
    grad_t, grad_weight, grad_threshold, grad_delay = grads
    saved, scaled = by_spike[1:], np.empty(by_spike[0].shape, t.dtype)
    _over_slope(by_spike[0], saved[2], scaled, grad_threshold)
    if index is None:
        kernels.fire_backward(t, *layer, scaled, saved, response, grad_t, grad_weight, grad_delay)
    else:
        own, spikes = kernels.event_kernels(response, t.dtype), (scaled, *saved[:2])
        events.backward(own, t, index, layer[0], layer[2], spikes, grad_t, grad_weight, grad_delay)


@kernel
def _over_slope(grad: np.ndarray, slope: np.ndarray, scaled: np.ndarray, grad_threshold: np.ndarray) -> None:
    """The gradient over the slope, zero where no neuron fired, and its sum over samples."""
    totals = np.zeros(len(grad_threshold))
    for b in range(len(grad)):
        for j in range(len(totals)):
            quotient = grad[b, j] / slope[b, j]
            scaled[b, j] = quotient if slope[b, j] > 0 else grad.dtype.type(0)
            totals[j] += scaled[b, j]
    for j in range(len(totals)):
        grad_threshold[j] = totals[j]


def as_array(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.numpy(force=True))
