"""Backward kernel. It needs no sort: an input is causal if it comes by the neuron's last causal arrival."""

from typing import Any

import numpy as np

from firstspike._compiled import kernel, subroutine
from firstspike._simd import (
    full,
    lane_count,
    load,
    minimum,
    multiply_add,
    prefetch,
    store,
    where_at_most,
    where_equal,
)

SAMPLES = 64
"""Samples at a time, so that their times and gradients for one tile of inputs stay in the first cache."""


@kernel
def accumulate(
    grad: np.ndarray,
    t: np.ndarray,
    weight: np.ndarray,
    delay: np.ndarray | None,
    last: np.ndarray,
    lag: np.ndarray,
    slope: np.ndarray,
    tiles: tuple[int, int],
    grad_t: np.ndarray,
    grad_weight: np.ndarray,
    grad_threshold: np.ndarray,
    grad_delay: np.ndarray,
) -> None:
    """Fill in the gradients for some tiles of inputs. Tiles share nothing, so threads need no reduction."""
    lanes, inputs = lane_count(t), t.shape[1]
    # A finite stand-in for a spike that never comes keeps 0 × (a − t) at zero.
    never = np.finfo(t.dtype).max / 4
    times, time_sums = np.empty((SAMPLES, lanes), t.dtype), np.empty((SAMPLES, lanes), t.dtype)
    neurons, spare = np.empty((len(weight), SAMPLES + 1, 3), t.dtype), np.zeros(lanes, t.dtype)

    for top in range(0, max(len(t), 1), SAMPLES):
        count = min(SAMPLES, len(t) - top)
        _gather(grad[top:][:count], last[top:], lag[top:], slope[top:], neurons)
        for j in range(len(weight) if tiles[0] == 0 else 0):
            total = grad_threshold[j] if top else 0.0
            for b in range(count):
                total += neurons[j, b, 0]
            grad_threshold[j] = total
        for left in range(tiles[0] * lanes, tiles[1] * lanes, lanes):
            used = min(lanes, inputs - left)
            for b in range(count):
                at = (top + b) * inputs + left
                store(times, b * lanes, minimum(_read(t, at, used, spare), never))
                store(time_sums, b * lanes, full(t, 0))
                prefetch(t, at + lanes)
                prefetch(grad_t, at)
            for j in range(len(weight)):
                # Rows lie too far apart for the processor to foresee these.
                at, rows = j * inputs + left, neurons[j]
                prefetch(weight, at + lanes + lanes // 2)
                prefetch(grad_weight, at + lanes + lanes // 2)
                synapse, weight_sum = _read(weight, at, used, spare), full(t, 0)
                if delay is not None:
                    shift, delay_sum = _read(delay, at, used, spare), full(t, 0)
                for b in range(count):
                    arrival = load(times, b * lanes)
                    if delay is not None:
                        arrival = arrival + shift
                    early = arrival - rows[b, 1]
                    causal = where_at_most(early, 0, rows[b, 0], 0)
                    weight_sum = multiply_add(causal, early - rows[b, 2], weight_sum)
                    store(time_sums, b * lanes, multiply_add(causal, synapse, load(time_sums, b * lanes)))
                    if delay is not None:
                        delay_sum = delay_sum + causal
                _write(grad_weight, at, used, spare, where_equal(synapse, 0, 0, weight_sum), top > 0)
                if delay is not None:
                    _write(grad_delay, at, used, spare, delay_sum * synapse, top > 0)
            for b in range(count):
                _write(grad_t, (top + b) * inputs + left, used, spare, load(time_sums, b * lanes), False)


@subroutine
def _gather(
    grad: np.ndarray, last: np.ndarray, lag: np.ndarray, slope: np.ndarray, neurons: np.ndarray
) -> None:
    """Lay out `neurons[out, samples]` as (gradient over slope, last arrival, lag), zero where none fired."""
    for b in range(len(grad)):
        for j in range(grad.shape[1]):
            fired = slope[b, j] > 0
            neurons[j, b, 0] = grad[b, j] / slope[b, j] if fired else 0
            neurons[j, b, 1] = last[b, j] if fired else 0
            neurons[j, b, 2] = lag[b, j]


@subroutine
def _read(matrix: np.ndarray, at: int, used: int, spare: np.ndarray) -> Any:
    """A row's last tile is partly outside it, and goes through `spare`."""
    if used == lane_count(matrix):
        return load(matrix, at)
    store(spare, 0, full(spare, 0))
    for lane in range(used):
        spare[lane] = matrix.flat[at + lane]
    return load(spare, 0)


@subroutine
def _write(matrix: np.ndarray, at: int, used: int, spare: np.ndarray, values: Any, add: bool) -> None:
    if used == lane_count(matrix):
        store(matrix, at, load(matrix, at) + values if add else values)
        return
    store(spare, 0, values)
    for lane in range(used):
        matrix.flat[at + lane] = spare[lane] + matrix.flat[at + lane] if add else spare[lane]
