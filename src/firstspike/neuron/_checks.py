"""The shapes and values that the operator takes, and errors for all others."""

import math

import numpy as np
import torch
from torch import Tensor

from firstspike._runtime.compiled import IS_COMPILED, lean_kernel

MOST_EVENTS = 2**24
"""The forward walk counts a sample's arrivals in its own floats."""


def check_shapes(
    t: Tensor, weight: Tensor, threshold: Tensor, delay: Tensor | None, index: Tensor | None = None
) -> None:
    if weight.ndim != 2 or weight.numel() == 0:
        raise ValueError(f"weight must have shape [out, in] and not be empty, but has {list(weight.shape)}")
    if index is not None:
        check_events(t, index)
    elif t.shape[-1:] != (inputs := weight.shape[1],):
        raise ValueError(f"t must have shape [..., {inputs}] to match weight, but has {list(t.shape)}")
    check_parameters(t, weight, threshold, delay)


def check_events(t: Tensor, index: Tensor) -> None:
    if index.is_floating_point() or index.is_complex() or index.dtype == torch.bool:
        raise ValueError(f"index must hold integers, not {index.dtype}")
    if not index.ndim or index.shape != (t.shape[-1:] if index.ndim == 1 else t.shape):
        raise ValueError(
            f"t has shape {list(t.shape)} and index {list(index.shape)}, but both need one shape "
            "[..., events], unless index is [events]"
        )
    if t.shape[-1] > MOST_EVENTS:
        raise ValueError(f"t has {t.shape[-1]:,} events in a sample, and the limit is {MOST_EVENTS:,}")
    if index.device != t.device:
        raise ValueError(f"index is on {index.device}, but t is on {t.device}")


def check_index(t: Tensor, index: Tensor, inputs: int, first_sample: int = 0) -> None:
    """Refuse an event of an input that is not there. Both are `[batch, events]`, and padding is free."""
    if not index.numel():
        return
    # As unsigned numbers, negative ones are large, so one pass will do.
    if index.is_cpu and index.numpy(force=True).view("uint64").max() < inputs:
        return
    if (wrong := ((index < 0) | (index >= inputs)) & (t < math.inf)).any():
        sample, event = wrong.nonzero()[0].tolist()
        raise ValueError(
            f"index must be from 0 to {inputs - 1}, but is {int(index[sample, event])} "
            f"for event {event} of sample {first_sample + sample}"
        )


def check_parameters(t: Tensor, weight: Tensor, threshold: Tensor, delay: Tensor | None) -> None:
    if threshold.shape != (outputs := weight.shape[0],):
        raise ValueError(
            f"threshold must have shape [{outputs}] to match weight, but has {list(threshold.shape)}"
        )
    if delay is not None and delay.shape != weight.shape:
        raise ValueError(
            f"delay must have shape {list(weight.shape)} like weight, but has {list(delay.shape)}"
        )
    for name, tensor in (("weight", weight), ("threshold", threshold), ("delay", delay)):
        if tensor is not None and tensor.device != t.device:
            raise ValueError(f"{name} is on {tensor.device}, but t is on {t.device}")


def empty_results(t: Tensor, weight: Tensor, windows: Tensor | None) -> tuple[Tensor, ...]:
    positions = () if windows is None else windows.shape[:1]
    return tuple(t.new_empty(t.shape[0], *positions, weight.shape[0]) for _ in range(4))


def gradient_shapes(
    t: Tensor, weight: Tensor, delay: Tensor | None, for_times: bool, for_synapses: bool
) -> tuple[tuple[int, ...], ...]:
    """The shapes of the gradients of times, weights, thresholds and delays. One not wanted is empty."""
    synapses = weight.shape if for_synapses else (0, 0)
    return t.shape if for_times else (0, 0), synapses, weight.shape[:1], (0, 0) if delay is None else synapses


def check_values(t: Tensor, weight: Tensor, threshold: Tensor, delay: Tensor | None, deadline: float) -> None:
    if IS_COMPILED and weight.is_cpu:
        arrays = t.numpy(force=True), weight.numpy(force=True), threshold.numpy(force=True)
        if are_valid(*arrays, None if delay is None else delay.numpy(force=True), deadline):
            return
    extremes = _extremes({"t": t, "weight": weight, "threshold": threshold, "delay": delay})
    # Each test is written so that NaN, which min and max pass on, fails it.
    if "t" in extremes and not (earliest := extremes["t"][0]) > -math.inf:
        raise ValueError(f"t holds {earliest}; a spike time is finite, or +inf for no spike")
    if not all(map(math.isfinite, extremes["weight"])):
        raise ValueError("weight holds NaN or infinity")
    low, high = extremes["threshold"]
    if not 0 < low <= high < math.inf:
        raise ValueError(f"threshold must be finite and above zero, but holds {high if low > 0 else low}")
    if delay is not None:
        low, high = extremes["delay"]
        if not 0 <= low <= high < math.inf:
            raise ValueError(f"delay must be finite and not negative, but holds {high if low >= 0 else low}")
    if not deadline > -math.inf:
        raise ValueError(f"deadline must be a time, not {deadline}")


def are_valid(
    t: np.ndarray, weight: np.ndarray, threshold: np.ndarray, delay: np.ndarray | None, deadline: float
) -> bool:
    """Whether `check_values` accepts these, from one pass over each."""
    thresholds = threshold.ravel()
    delays = thresholds[:0] if delay is None else delay.ravel("K")
    return deadline > -math.inf and _in_range(t.ravel("K"), weight.ravel("K"), thresholds, delays)


@lean_kernel
def _in_range(t: np.ndarray, weight: np.ndarray, threshold: np.ndarray, delay: np.ndarray) -> bool:
    never, valid = t.dtype.type(np.inf), True
    for k in range(len(t)):
        valid &= t[k] > -never
    for k in range(len(weight)):
        valid &= abs(weight[k]) < never
    for k in range(len(threshold)):
        valid &= (threshold[k] > 0) & (threshold[k] < never)
    for k in range(len(delay)):
        valid &= (delay[k] >= 0) & (delay[k] < never)
    return valid


def _extremes(tensors: dict[str, Tensor | None]) -> dict[str, list[float]]:
    """The least and the greatest value of each tensor that has any."""
    filled = {name: x for name, x in tensors.items() if x is not None and x.numel()}
    if filled["weight"].is_cpu:
        # NumPy leaves torch's OpenMP threads asleep; awake, they would spin on the kernels' cores.
        arrays = {name: x.numpy(force=True) for name, x in filled.items()}
        return {name: [float(x.min()), float(x.max())] for name, x in arrays.items()}
    # One copy to the host, since each copy waits for the device.
    found = torch.stack([extreme for x in filled.values() for extreme in x.detach().aminmax()])
    return dict(zip(filled, found.reshape(-1, 2).tolist(), strict=True))
