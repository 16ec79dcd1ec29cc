"""Sharing the ramp's kernels among threads. A gradient that is not wanted is an empty array."""

from itertools import zip_longest

import numpy as np

from firstspike._runtime.simd import LANES
from firstspike._runtime.simd_layout import empty_tiles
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
"""Both in terms of the dense kernel."""


def fire(
    t: np.ndarray,
    weight: np.ndarray,
    threshold: np.ndarray,
    delay: np.ndarray | None,
    deadline: float,
    response: Response,
    results: tuple[np.ndarray, ...],
    index: np.ndarray | None = None,
) -> None:
    if delay is not None:
        cpu_delayed.fire(t, weight, threshold, delay, deadline, results, index)
        return
    shares, step = split(len(t), t.size * len(weight)), max(32, _TIMES_AT_ONCE // t.shape[1])
    touch = touching_margin(t.itemsize)

    def work(thread: int) -> None:
        for rows in pieces(shares[thread], step):
            parts = tuple(result[rows] for result in results)
            arrivals = sort_arrivals(t[rows], None if index is None else index[rows], cpu_sorted.BLOCK)
            room = cpu_sorted.scratch_for(weight, *arrivals[0].shape)
            cpu_sorted.fire(*arrivals, weight, threshold, touch, deadline, room, parts)

    run_together(work, range(len(shares)))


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
    scratch = empty_tiles(t.dtype, len(shares), 4 * cpu_backward.ROWS + inputs * bool(spikes))

    def work(thread: int) -> None:
        tiles, neurons = shares[thread]
        if tiles:
            columns = tiles.start * lanes, tiles.stop * lanes
            room = scratch[thread], _lists(t.dtype, max(1, min(len(t), _SAMPLES_AT_ONCE)))
            cpu_backward.for_times(t, weight, scaled, saved[0], columns, *room, grad_t)
        if neurons and spikes:
            own = (neurons.start, neurons.stop), scratch[thread]
            cpu_sparse.for_weights(spikes, weight, threshold, scaled, saved, *own, grad_weight)
        elif neurons:
            by_neuron = _lists(t.dtype, len(neurons))
            part = (neurons.start, neurons.stop), scratch[thread], by_neuron, np.empty(len(neurons), bool)
            cpu_backward.for_synapses(t, weight, threshold, scaled, saved, *part, grad_weight)

    if shares:
        run_together(work, range(len(shares)))


def event_kernels(response: Response, dtype: np.dtype) -> EventKernels:
    return EventKernels(cpu_events.for_tile, cpu_events.decays, 0.0)


def _if_few_spikes(t: np.ndarray, scaled: np.ndarray) -> cpu_sparse.InputSpikes | None:
    """The input spikes, if it is quicker to go through them than through the output spikes."""
    (samples, inputs), lanes, count = t.shape, LANES[t.itemsize], cpu_sparse.estimate_spikes(t)
    blocks, tiles = -(-samples // cpu_backward.ROWS), -(-scaled.shape[1] // lanes)
    cost = tiles * (_COST_OF_A_SPARSE_TERM * count + _COST_OF_A_SPARSE_LIST * blocks * inputs)
    input_tiles = -(-inputs // lanes)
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
