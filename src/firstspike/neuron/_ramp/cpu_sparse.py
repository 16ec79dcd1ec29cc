"""The gradient of the weights where most inputs never spike, without delays.

The lanes are neurons here, so each input visits only the samples in which it spikes. Those are listed first,
for each block of samples and each input.
"""

from typing import Any, NamedTuple

import numpy as np

from firstspike._runtime.compiled import kernel, lean_kernel, subroutine
from firstspike._runtime.simd import (
    absolute,
    any_less,
    full,
    lane_count,
    load,
    lowest_bit,
    multiply_add,
    negative_part,
    store,
)
from firstspike._runtime.simd_layout import load_first, transpose
from firstspike._runtime.sorting import bits_of_spikes
from firstspike.neuron._ramp.cpu_backward import FAR, ROWS

_SAMPLES_COUNTED = 16


class InputSpikes(NamedTuple):
    times: np.ndarray
    places: np.ndarray
    """Where each one's sample starts in a tile of its block."""
    starts: np.ndarray
    """`[blocks, inputs + 1]`"""


@lean_kernel
def estimate_spikes(t: np.ndarray) -> float:
    """From some evenly spaced samples."""
    rows, count = range(0, len(t), 1 + len(t) // _SAMPLES_COUNTED), 0
    for b in rows:
        for i in range(t.shape[1]):
            count += t[b, i] < np.inf
    return count * len(t) / max(len(rows), 1)


@kernel
def list_spikes(t: np.ndarray, spikes: InputSpikes) -> None:
    (samples, inputs), lanes, listed = t.shape, lane_count(t), 0
    ends = np.empty(inputs, np.uintp)
    for block, starts in enumerate(spikes.starts):
        rows = range(block * ROWS, min((block + 1) * ROWS, samples))
        ends[:] = 0
        for b in rows:
            for i in range(inputs):
                ends[i] += np.uintp(t[b, i] < np.inf)
        for i in range(inputs):
            starts[i], ends[i], listed = listed, listed, listed + int(np.intp(ends[i]))
        starts[inputs] = listed
        for b in rows:
            for left in range(0, inputs, lanes):
                bits = bits_of_spikes(t, b, left)
                while bits:
                    own, bits = np.uintp(left + lowest_bit(bits)), bits & (bits - np.uint64(1))
                    spikes.times[ends[own]], spikes.places[ends[own]] = t[b, own], b % ROWS * lanes
                    ends[own] += np.uintp(1)


@lean_kernel
def for_weights(
    spikes: InputSpikes,
    weight: np.ndarray,
    threshold: np.ndarray,
    scaled: np.ndarray,
    saved: tuple[np.ndarray, np.ndarray, np.ndarray],
    tiles: tuple[int, int],
    scratch: np.ndarray,
    grad_weight: np.ndarray,
) -> None:
    """`scratch` is `[inputs + 4·ROWS, lanes]`."""
    lanes, (outputs, inputs) = lane_count(scaled), weight.shape
    sums, factors, ends = scratch[:inputs], scratch[inputs:], scratch[inputs + ROWS :]
    lasts, lags = scratch[inputs + 2 * ROWS :], scratch[inputs + 3 * ROWS :]
    for first in range(tiles[0] * lanes, min(tiles[1] * lanes, outputs), lanes):
        used = min(lanes, outputs - first)
        near = load_first(threshold, first, used) * FAR
        for block, starts in enumerate(spikes.starts):
            is_far = False
            for b in range(min(ROWS, len(scaled) - block * ROWS)):
                at = (block * ROWS + b) * outputs + first
                last, lag = load_first(saved[0], at, used), load_first(saved[1], at, used)
                is_far |= any_less(near, absolute(last + lag) * load_first(saved[2], at, used))
                store(factors, b * lanes, load_first(scaled, at, used))
                store(ends, b * lanes, last + lag)
                store(lasts, b * lanes, last)
                store(lags, b * lanes, lag)
            for i in range(inputs):
                total = load(sums, i * lanes) if block else full(sums, 0)
                if is_far:
                    total = _add_leads(total, spikes, starts[i], starts[i + 1], factors, lasts, lags)
                else:
                    total = _add_leads(total, spikes, starts[i], starts[i + 1], factors, ends, None)
                store(sums, i * lanes, total)
        transpose(sums, 0, used, grad_weight[first:])
        for j in range(np.uintp(first), np.uintp(first + used)):
            for i in range(np.uintp(inputs)):
                grad_weight[j, i] = grad_weight[j, i] if weight[j, i] else weight.dtype.type(0)


@subroutine
def _add_leads(
    total: Any,
    spikes: InputSpikes,
    start: int,
    stop: int,
    factors: np.ndarray,
    ends: np.ndarray,
    lags: np.ndarray | None,
) -> Any:
    for k in range(np.uintp(start), np.uintp(stop)):
        early = spikes.times[k] - load(ends, spikes.places[k])
        lead = negative_part(early if lags is None else early - load(lags, spikes.places[k]))
        total = multiply_add(lead, load(factors, spikes.places[k]), total)
    return total
