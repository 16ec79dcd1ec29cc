"""Sharing the leaky kernels among threads. A gradient that is not wanted is an empty array."""

from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np
import torch

from firstspike._runtime.simd import LANES
from firstspike._runtime.simd_layout import empty_tiles
from firstspike._runtime.threads import pieces, run_together, split
from firstspike.neuron._cpu_events import EventKernels, sort_arrivals
from firstspike.neuron._leaky import cpu_backward, cpu_events, cpu_forward
from firstspike.neuron._leaky.cpu_forward import BLOCK, Arrivals, WalkScratch
from firstspike.neuron._leaky.rates import Rates
from firstspike.neuron._touching import touching_margin

if TYPE_CHECKING:
    from firstspike.neuron._leaky.response import Leaky

_TIMES_AT_ONCE = 1 << 16


def fire(
    t: np.ndarray,
    weight: np.ndarray,
    threshold: np.ndarray,
    delay: np.ndarray | None,
    deadline: float,
    leak: "Leaky",
    results: tuple[np.ndarray, ...],
    index: np.ndarray | None = None,
) -> None:
    (outputs, inputs), lanes = weight.shape, LANES[t.itemsize]
    length = (t.shape[1] // lanes + 1) * lanes
    rheobase = leak.rheobase(torch.from_numpy(threshold)).numpy()
    rates, step = _rates(leak, t.dtype), max(lanes, _TIMES_AT_ONCE // length // lanes * lanes)
    touch = t.dtype.type(touching_margin(t.itemsize))

    def work(share: range) -> None:
        height, blocks = min(step, len(share)), length // BLOCK
        factors = empty_tiles(t.dtype, height, cpu_forward.FACTORS, length // lanes).reshape(
            height, -1, length
        )
        tables = np.empty(height, np.intp), factors, np.empty((height, blocks), t.dtype)
        tile, search = empty_tiles(t.dtype, inputs), empty_tiles(t.dtype, cpu_forward.SEARCH_ROWS)
        scratch = WalkScratch(
            tile, empty_tiles(t.dtype, blocks, cpu_forward.MARKS), search, np.empty(lanes, np.int32)
        )
        for rows in pieces(share, step):
            if delay is None:
                times, neurons = t[rows], (weight, threshold, rheobase)
                parts = tuple(result[rows] for result in results)
            else:
                b, j = np.divmod(np.arange(rows.start, rows.stop), outputs)
                times, neurons = t[b] + delay[j], (weight[j], threshold[j], rheobase[j])
                parts = tuple(result.reshape(1, -1)[:, rows].reshape(1, -1) for result in results)
            senders = None if index is None else index[rows]
            arrivals = Arrivals(*sort_arrivals(times, senders, length - t.shape[1]), *tables)
            cpu_forward.tabulate(arrivals, deadline, rates, touch, _dither(t.dtype))
            cpu_forward.fire(arrivals, delay is not None, *neurons, deadline, rates, touch, scratch, parts)

    if len(t):
        run_together(work, split(len(t) * (1 if delay is None else outputs), t.size * outputs))


def fire_backward(
    t: np.ndarray,
    weight: np.ndarray,
    threshold: np.ndarray,
    delay: np.ndarray | None,
    scaled: np.ndarray,
    saved: tuple[np.ndarray, ...],
    leak: "Leaky",
    grad_t: np.ndarray,
    grad_weight: np.ndarray,
    grad_delay: np.ndarray,
) -> None:
    lanes, rates = LANES[t.itemsize], _rates(leak, t.dtype)
    spikes = cpu_backward.gather_spikes(scaled, saved, threshold, rates, delay is None)
    grad_t.fill(0)

    def work(share: range) -> None:
        columns, grads = (share.start * lanes, share.stop * lanes), (grad_t, grad_weight, grad_delay)
        tiles = empty_tiles(t.dtype, cpu_backward.TILES, cpu_backward.GROUP)
        cpu_backward.for_inputs(t, weight, delay, *spikes, rates, columns, tiles, *grads)

    if grad_t.size or grad_weight.size:
        run_together(work, split(-(-t.shape[1] // lanes), len(t) * weight.size))


def event_kernels(leak: "Leaky", dtype: np.dtype) -> EventKernels:
    rates = _rates(leak, dtype)
    return EventKernels(partial(cpu_events.for_tile, rates), partial(cpu_events.decays, rates), rates.slow)


@lru_cache
def _rates(leak: "Leaky", dtype: np.dtype) -> Rates:
    return Rates(*map(dtype.type, leak.rates(getattr(torch, dtype.name))))


@cache
def _dither(dtype: np.dtype) -> np.ndarray:
    """Evenly spread within half a last place of the floats below one, so that one stays one."""
    lanes = LANES[dtype.itemsize]
    return ((np.arange(lanes) * 13 % lanes + 0.5 - lanes / 2) / lanes * np.finfo(dtype).epsneg).astype(dtype)
