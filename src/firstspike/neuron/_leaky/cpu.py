"""Sharing the leaky kernels among threads. A gradient that is not wanted is an empty array."""

from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np
import torch

from firstspike._runtime.simd import LANES
from firstspike._runtime.simd_layout import empty_tiles
from firstspike._runtime.threads import pieces, run_together, split
from firstspike.neuron import _cpu_delays
from firstspike.neuron._cpu_events import EventKernels, sort_arrivals
from firstspike.neuron._cpu_probes import Results
from firstspike.neuron._leaky import cpu_backward, cpu_delayed, cpu_events, cpu_forward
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
    rheobase, rates = leak.rheobase(torch.from_numpy(threshold)).numpy(), _rates(leak, t.dtype)

    def walk_samples(share: range) -> None:
        own = slice(share.start, share.stop)
        parts, senders = tuple(result[own] for result in results), None if index is None else index[own]
        _walk(t[own], senders, False, (weight, threshold, rheobase), deadline, rates, parts)

    def walk_pairs(arrivals: np.ndarray, weights: np.ndarray, neurons: np.ndarray, found: Results) -> None:
        parts = tuple(one[None] for one in found)
        _walk(arrivals, None, True, (weights, threshold[neurons], rheobase[neurons]), deadline, rates, parts)

    if delay is not None:
        horizon, number = cpu_delayed.horizon_of(rates, t.dtype), t.dtype.type
        layer = threshold, rheobase, number(touching_margin(t.itemsize)), number(deadline), rates, horizon
        complete, search = partial(cpu_delayed.complete, rates, horizon), partial(cpu_delayed.search, *layer)
        kernels = _cpu_delays.DelayKernels(cpu_delayed.TABLES, complete, search, walk_pairs)
        _cpu_delays.fire(kernels, t, weight, delay, deadline, results, index)
    elif len(t):
        run_together(walk_samples, split(len(t), t.size * len(weight)))


def _walk(
    t: np.ndarray,
    index: np.ndarray | None,
    has_own_rows: bool,
    neurons: tuple[np.ndarray, np.ndarray, np.ndarray],
    deadline: float,
    rates: Rates,
    results: tuple[np.ndarray, ...],
) -> None:
    """Sort and walk the rows of `t`, which are samples, or else the arrivals of each neuron."""
    lanes, touch = LANES[t.itemsize], t.dtype.type(touching_margin(t.itemsize))
    length = (t.shape[1] // lanes + 1) * lanes
    step = len(t) if has_own_rows else max(lanes, _TIMES_AT_ONCE // length // lanes * lanes)
    height, blocks = min(step, len(t)), length // BLOCK
    factors = empty_tiles(t.dtype, height, cpu_forward.FACTORS, length // lanes).reshape(height, -1, length)
    tables = np.empty(height, np.intp), factors, np.empty((height, blocks), t.dtype)
    tile, search = empty_tiles(t.dtype, neurons[0].shape[1]), empty_tiles(t.dtype, cpu_forward.SEARCH_ROWS)
    scratch = WalkScratch(
        tile, empty_tiles(t.dtype, blocks, cpu_forward.MARKS), search, np.empty(lanes, np.int32)
    )
    for rows in pieces(range(len(t)), step):
        senders, parts = None if index is None else index[rows], tuple(result[rows] for result in results)
        arrivals = Arrivals(*sort_arrivals(t[rows], senders, length - t.shape[1]), *tables)
        cpu_forward.tabulate(arrivals, deadline, rates, touch, _dither(t.dtype))
        cpu_forward.fire(arrivals, has_own_rows, *neurons, deadline, rates, touch, scratch, parts)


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
    group, aside = cpu_backward.GROUP, None
    if delay is not None:
        group, scaled, aside = cpu_backward.DELAYED_GROUP, scaled.copy(), np.empty_like(scaled)
        aside = (
            aside if cpu_backward.set_aside(scaled, saved, threshold, delay.max(1), rates, aside) else None
        )
    spikes = cpu_backward.gather_spikes(scaled, saved, threshold, rates, group)
    grad_t.fill(0)

    def work(share: range) -> None:
        columns, grads = (share.start * lanes, share.stop * lanes), (grad_t, grad_weight, grad_delay)
        tiles = empty_tiles(t.dtype, cpu_backward.TILES, group)
        cpu_backward.for_inputs(t, weight, delay, *spikes, rates, columns, tiles, *grads)
        if aside is not None:
            cpu_backward.add_term_by_term(t, weight, delay, aside, saved, rates, columns, *grads)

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
