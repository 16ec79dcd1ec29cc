"""Sharing the ramp's kernels among threads. A gradient that is not wanted is an empty array."""

from itertools import zip_longest

import numpy as np

from firstspike._runtime.scratch import reused
from firstspike._runtime.simd import LANES
from firstspike._runtime.simd_layout import empty_tiles
from firstspike._runtime.sorting import sorting_room
from firstspike._runtime.threads import pieces, run_together, split
from firstspike.neuron._cpu_events import EventKernels, sort_arrivals
from firstspike.neuron._ramp import (
    cpu_backward,
    cpu_delayed,
    cpu_delayed_backward,
    cpu_events,
    cpu_sorted,
    cpu_sparse,
)
from firstspike.neuron._response import Response
from firstspike.neuron._touching import touching_margin

_TIMES_AT_ONCE = 1 << 18
_SAMPLES_AT_ONCE = 256
_COST_OF_A_SPARSE_TERM = 1.5
_COST_OF_A_SPARSE_LIST = 8
_COST_OF_CHOOSING = 2048
"""All three are in terms of the dense kernel."""
CHECKS_WEIGHTS = True
"""Without delays, `fire` stops at a weight that is not finite, and returns False."""


def fire(
    t: np.ndarray,
    weight: np.ndarray,
    threshold: np.ndarray,
    delay: np.ndarray | None,
    deadline: float,
    response: Response,
    results: tuple[np.ndarray, ...],
    index: np.ndarray | None = None,
) -> bool:
    if delay is not None:
        cpu_delayed.fire(t, weight, threshold, delay, deadline, results, index)
        return True
    shares, step = split(len(t), t.size * len(weight)), max(32, _TIMES_AT_ONCE // t.shape[1])
    if len(shares) == 1 and len(t) <= step:
        return _sort_and_walk(t, index, weight, threshold, deadline, results)

    def fire_rows(rows: slice) -> bool:
        parts = tuple(result[rows] for result in results)
        return _sort_and_walk(
            t[rows], None if index is None else index[rows], weight, threshold, deadline, parts
        )

    return all(run_together(lambda share: all(map(fire_rows, pieces(share, step))), shares))


def _sort_and_walk(
    t: np.ndarray,
    index: np.ndarray | None,
    weight: np.ndarray,
    threshold: np.ndarray,
    deadline: float,
    results: tuple[np.ndarray, ...],
) -> bool:
    to_sort, to_walk = _forward_room(t.dtype, t.shape, weight.shape)
    ordered, order = sort_arrivals(t, index, cpu_sorted.BLOCK, to_sort)
    touch = touching_margin(t.itemsize)
    return cpu_sorted.fire(ordered, order, weight, threshold, touch, deadline, to_walk, results)


@reused
def _forward_room(dtype: np.dtype, times: tuple[int, int], synapses: tuple[int, int]) -> tuple:
    padded = times[0], times[1] + cpu_sorted.BLOCK
    return sorting_room(dtype, *padded), cpu_sorted.scratch_for(dtype, *synapses, *padded)


def fire_backward(
    t: np.ndarray,
    weight: np.ndarray,
    threshold: np.ndarray,
    delay: np.ndarray | None,
    scaled: np.ndarray,
    saved: tuple[np.ndarray, ...],
    response: Response,
    grad_t: np.ndarray,
    grad_weight: np.ndarray,
    grad_delay: np.ndarray,
) -> None:
    if delay is not None:
        spiked, grads = (scaled, saved[0], saved[1]), (grad_t, grad_weight, grad_delay)
        cpu_delayed_backward.fire_backward(t, weight, delay, spiked, grads)
        return
    (outputs, inputs), lanes, cost = weight.shape, LANES[t.itemsize], len(t) * weight.size
    spikes = _if_few_spikes(t, scaled) if grad_weight.size else None
    tile_shares = split(-(-inputs // lanes), cost)
    neuron_shares = split(-(-outputs // lanes) if spikes else outputs, cost)
    shares = list(zip_longest(tile_shares * bool(grad_t.size), neuron_shares * bool(grad_weight.size)))
    rows, samples = 4 * cpu_backward.ROWS + inputs * bool(spikes), max(1, min(len(t), _SAMPLES_AT_ONCE))

    def work(share: tuple[range | None, range | None]) -> None:
        tiles, neurons = share
        listed = samples if tiles else 0, len(neurons) if neurons and not spikes else 0
        scratch, by_sample, by_neuron, far = _backward_room(t.dtype, rows, *listed)
        if tiles:
            columns = tiles.start * lanes, tiles.stop * lanes
            cpu_backward.for_times(t, weight, scaled, saved[0], columns, scratch, by_sample, grad_t)
        if neurons and spikes:
            own = (neurons.start, neurons.stop), scratch
            cpu_sparse.for_weights(spikes, weight, threshold, scaled, saved, *own, grad_weight)
        elif neurons:
            part = (neurons.start, neurons.stop), scratch, by_neuron, far
            cpu_backward.for_synapses(t, weight, threshold, scaled, saved, *part, grad_weight)

    if shares:
        run_together(work, shares)


@reused
def _backward_room(dtype: np.dtype, rows: int, samples: int, neurons: int) -> tuple:
    return empty_tiles(dtype, rows), _lists(dtype, samples), _lists(dtype, neurons), np.empty(neurons, bool)


def event_kernels(response: Response, dtype: np.dtype) -> EventKernels:
    return EventKernels(cpu_events.for_tile, cpu_events.decays, 0.0)


def _if_few_spikes(t: np.ndarray, scaled: np.ndarray) -> cpu_sparse.InputSpikes | None:
    """The input spikes, if it is quicker to go through them than through the output spikes."""
    (samples, inputs), lanes = t.shape, LANES[t.itemsize]
    if scaled.size * (input_tiles := -(-inputs // lanes)) < _COST_OF_CHOOSING:
        return None
    count = cpu_sparse.estimate_spikes(t)
    blocks, tiles = -(-samples // cpu_backward.ROWS), -(-scaled.shape[1] // lanes)
    cost = tiles * (_COST_OF_A_SPARSE_TERM * count + _COST_OF_A_SPARSE_LIST * blocks * inputs)
    if cost >= scaled.size * input_tiles or cost >= np.count_nonzero(scaled != 0) * input_tiles:
        return None
    starts = np.empty((blocks, inputs + 1), np.intp)
    # What is never touched takes no memory.
    spikes = cpu_sparse.InputSpikes(np.empty(t.size, t.dtype), np.empty(t.size, np.uint32), starts)
    cpu_sparse.list_spikes(t, spikes)
    return spikes


def _lists(dtype: np.dtype, count: int) -> cpu_backward.Lists:
    shape = count, cpu_backward.ROWS
    return cpu_backward.Lists(
        np.empty((4, *shape), dtype), np.empty(shape, np.uint32), np.empty(count, np.uintp)
    )
