"""Backward kernel. It needs no sort: an input is causal if it comes by the neuron's last causal arrival."""

import numpy as np

from firstspike._compiled import kernel, subroutine
from firstspike._simd import full, lane_count, load, multiply_add, store, where_at_most, where_equal

SAMPLES = 64
"""Samples at a time, so that their times and gradients for one tile of inputs stay in the first cache."""


@kernel
def gather(
    grad: np.ndarray, last: np.ndarray, lag: np.ndarray, slope: np.ndarray, neurons: np.ndarray
) -> None:
    """Lay out `neurons[out, batch]` as (gradient over slope, last arrival, lag), zero where none fired."""
    for first in range(0, len(grad), 16):
        for j in range(grad.shape[1]):
            for b in range(np.uintp(first), np.uintp(min(first + 16, len(grad)))):
                fired = slope[b, j] > 0
                neurons[j, b, 0] = grad[b, j] / slope[b, j] if fired else 0
                neurons[j, b, 1] = last[b, j] if fired else 0
                neurons[j, b, 2] = lag[b, j]


@kernel
def accumulate(
    t: np.ndarray,
    weight: np.ndarray,
    delay: np.ndarray | None,
    neurons: np.ndarray,
    first_tile: int,
    last_tile: int,
    grad_t: np.ndarray,
    grad_weight: np.ndarray,
    grad_delay: np.ndarray,
) -> None:
    """Fill in the gradients for some tiles of inputs. Tiles share nothing, so threads need no reduction."""
    lanes = lane_count(t)
    # A finite stand-in for a spike that never comes keeps 0 × (a − t) at zero.
    never = np.finfo(t.dtype).max / 4
    times, time_sums = np.zeros((SAMPLES, lanes), t.dtype), np.empty((SAMPLES, lanes), t.dtype)
    weights, delays = np.zeros((len(weight), lanes), t.dtype), np.zeros((len(weight), lanes), t.dtype)
    weight_sums, delay_sums = np.empty_like(weights), np.empty_like(weights)

    for tile in range(first_tile, last_tile):
        left = tile * lanes
        _copy_in(weight, 0, left, weights)
        if delay is not None:
            _copy_in(delay, 0, left, delays)
        for j in range(len(weight)):
            store(weight_sums, j * lanes, full(t, 0))
            store(delay_sums, j * lanes, full(t, 0))
        for top in range(0, len(t), SAMPLES):
            count = min(SAMPLES, len(t) - top)
            _copy_in(t, top, left, times[:count])
            for b in range(count):
                store(
                    times,
                    b * lanes,
                    where_at_most(load(times, b * lanes), never, load(times, b * lanes), never),
                )
                store(time_sums, b * lanes, full(t, 0))
            for j in range(len(weight)):
                rows = neurons[j, top : top + count]
                synapse, shift = load(weights, j * lanes), load(delays, j * lanes)
                weight_sum, delay_sum = full(t, 0), full(t, 0)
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
                store(
                    weight_sums,
                    j * lanes,
                    load(weight_sums, j * lanes) + where_equal(synapse, 0, 0, weight_sum),
                )
                if delay is not None:
                    store(
                        delay_sums, j * lanes, multiply_add(delay_sum, synapse, load(delay_sums, j * lanes))
                    )
            _copy_out(time_sums[:count], grad_t, top, left)
        _copy_out(weight_sums, grad_weight, 0, left)
        if delay is not None:
            _copy_out(delay_sums, grad_delay, 0, left)


@subroutine
def _copy_in(matrix: np.ndarray, top: int, left: int, tile: np.ndarray) -> None:
    lanes, columns = lane_count(tile), matrix.shape[1]
    for row in range(len(tile)):
        if left + lanes <= columns:
            store(tile, row * lanes, load(matrix, (top + row) * columns + left))
        else:
            for lane in range(columns - left):
                tile[row, lane] = matrix[top + row, left + lane]


@subroutine
def _copy_out(tile: np.ndarray, matrix: np.ndarray, top: int, left: int) -> None:
    lanes, columns = lane_count(tile), matrix.shape[1]
    for row in range(len(tile)):
        if left + lanes <= columns:
            store(matrix, (top + row) * columns + left, load(tile, row * lanes))
        else:
            for lane in range(columns - left):
                matrix[top + row, left + lane] = tile[row, lane]
