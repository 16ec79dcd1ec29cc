"""Forward kernels: carry each neuron's potential and current from one sorted arrival to the next.

Without delays the decays over a gap are the same for all neurons. So they are tabulated once for each sample,
and a tile of neurons is walked at once, only to mark the blocks of arrivals in which each might fire. Then
each neuron goes through its own marked blocks, and the gaps that still look promising are solved together.

After a peak of height `H` the potential is `H · (e^(−slow · s) + slow · K(s))`, which falls. That factor at a
gap's length is its *floor*: a potential that crosses in the gap ends it above `floor · threshold`. The
tables hold each floor less the share `touch`, which is the `touching_margin`.
"""

from typing import Any, NamedTuple

import numpy as np

from firstspike._runtime.compiled import lean_kernel, subroutine
from firstspike._runtime.simd import (
    all_less,
    any_less,
    full,
    lane_count,
    load,
    load_short,
    maximum,
    minimum,
    multiply_add,
    smallest,
    store,
    where_less,
)
from firstspike._runtime.simd_exp import decay_and_rise, exp_parts
from firstspike._runtime.simd_layout import load_first, pack_tile, store_first
from firstspike.neuron._leaky.cpu_response import crossing
from firstspike.neuron._leaky.rates import Rates

BLOCK = 8
FACTORS = 4
_SLOW, _FAST, _UNIT, _FLOOR = range(FACTORS)
"""For the gap after each arrival; but the slow decay is over the gap before it."""
MARKS = 3
_POTENTIAL, _CURRENT, _MARGIN = range(MARKS)
"""For each block and lane: the state at its start, and a margin that is negative if it has no spike."""
SEARCH_ROWS = 7
_AFTER, _LAST, _FOLLOWING, _SEARCHING, _BLOCKS_PASSED = range(2, SEARCH_ROWS)


class Arrivals(NamedTuple):
    """One row for each sample, or with delays for each pair of a sample and a neuron."""

    t: np.ndarray
    order: np.ndarray
    """These two come from `sort`, with a length of whole tiles and more than the inputs."""
    counts: np.ndarray
    """How many of each row's arrivals come before the deadline."""
    factors: np.ndarray
    """`[rows, FACTORS, length]`"""
    floors: np.ndarray
    """The least of each block."""


class WalkScratch(NamedTuple):
    tile: np.ndarray
    marks: np.ndarray
    """`[blocks, MARKS, lanes]`"""
    search: np.ndarray
    """`[SEARCH_ROWS, lanes]`"""
    ranks: np.ndarray
    """For each lane, the next arrival to look at."""


@lean_kernel
def tabulate(arrivals: Arrivals, end: float, rates: Rates, touch: float, dither: np.ndarray) -> None:
    """`dither` is a tile of shares of a last place. Without it, equal gaps would add up equal roundings."""
    lanes, longest = lane_count(dither), np.finfo(dither.dtype).max
    for row in range(len(arrivals.t)):
        t, factors = arrivals.t[row], arrivals.factors[row]
        count = len(t)
        while count and t[count - 1] >= end:
            count -= 1
        arrivals.counts[row], factors[_SLOW, 0] = count, 0
        for k in range(0, count, lanes):
            now, following = load(t, k), minimum(load_first(t, k + 1, len(t) - k - 1), end)
            gap = where_less(now, end, minimum(following - now, longest), 0)
            slow_decay = _decay(rates.slow, gap, load(dither, 0))
            unit = slow_decay * decay_and_rise(rates.spread, gap)[1]
            store_first(factors[_SLOW], k + 1, len(t) - k - 1, slow_decay)
            store(factors[_FAST], k, _decay(rates.fast, gap, load(dither, 0)))
            store(factors[_UNIT], k, unit)
            store(factors[_FLOOR], k, minimum(multiply_add(unit, rates.slow, slow_decay), 1) * (1 - touch))
        for block in range(count // BLOCK):
            arrivals.floors[row, block] = smallest(load_short(factors[_FLOOR], block * BLOCK))


@subroutine
def _decay(rate: float, gap: Any, dither: Any) -> Any:
    scale, rest, series = exp_parts(gap * -rate)
    return (multiply_add(series, rest, dither) + 1) * scale


@lean_kernel
def fire(
    arrivals: Arrivals,
    has_own_rows: bool,
    weight: np.ndarray,
    thresholds: np.ndarray,
    rheobases: np.ndarray,
    end: float,
    rates: Rates,
    touch: float,
    scratch: WalkScratch,
    results: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """With `has_own_rows` there is one sample, and each neuron has its own row of arrivals."""
    outputs, lanes, search, floats = len(weight), lane_count(weight), scratch.search, np.finfo(weight.dtype)
    for first in range(0, outputs, lanes):
        used = min(lanes, outputs - first)
        threshold, rheobase = load_first(thresholds, first, used), load_first(rheobases, first, used)
        if not has_own_rows:
            pack_tile(weight[first : first + used], scratch.tile)
        for b in range(len(results[0])):
            walked = _mark_blocks(arrivals, -1 if has_own_rows else b, threshold, scratch)
            time, last, lag, slope = (
                full(weight, end),
                full(weight, -np.inf),
                full(weight, 0),
                full(weight, 0),
            )
            while True:
                for lane in range(used):
                    j = first + lane
                    row = j if has_own_rows else b
                    _find_gap(arrivals, row, weight[j], thresholds[j], rheobases[j], walked, scratch, lane)
                found, start = load(search, _SEARCHING * lanes), load(search, _LAST * lanes)
                following = minimum(load(search, _FOLLOWING * lanes), end)
                state = (
                    load(search, _POTENTIAL * lanes),
                    where_less(0, found, load(search, _CURRENT * lanes), 0),
                )
                gap = minimum(following - start, floats.max)
                wait, rate = crossing(
                    state[0], state[1], gap, threshold, rheobase, rates, floats.eps, threshold * touch
                )
                # Touching the threshold at an arrival is a spike; at the deadline it is too late.
                rate = where_less(following, end, rate, where_less(wait, gap, rate, 0))
                time = where_less(0, rate, minimum(start + wait, following), time)
                last, lag = where_less(0, rate, start, last), where_less(0, rate, wait, lag)
                slope, found = where_less(0, rate, rate, slope), where_less(0, rate, 0, found)
                if not any_less(0, where_less(following, end, found, 0)):
                    break
                store(search, _SEARCHING * lanes, found)
            for result, values in zip(results, (time, last, lag, slope)):  # noqa: B905
                store_first(result, b * outputs + first, used, values)


@subroutine
def _mark_blocks(arrivals: Arrivals, row: int, threshold: Any, scratch: WalkScratch) -> int:
    """Walk up to the last block, or until all lanes have fired, and start each search. Returns how far."""
    tile, marks, search, lanes = scratch.tile, scratch.marks, scratch.search, lane_count(threshold)
    order, factors, floors = arrivals.order[row], arrivals.factors[row], arrivals.floors[row]
    slow_decay, fast_decay, unit = factors[_SLOW], factors[_FAST], factors[_UNIT]
    potential = current = highest = passed = full(tile, 0)
    widest, walked = full(tile, -1), 0
    blocks = max(arrivals.counts[row] - 1, 0) // BLOCK if row >= 0 else 0
    # Lanes past the last neuron have a threshold of zero.
    fired = where_less(0, threshold, threshold, -1)
    while True:
        store(marks, (walked * MARKS + _POTENTIAL) * lanes, potential)
        store(marks, (walked * MARKS + _CURRENT) * lanes, current)
        if walked == blocks or (walked % 4 == 0 and all_less(fired, highest)):
            break
        peak = full(tile, -np.inf)
        for step in range(BLOCK):
            k = np.uintp(walked * BLOCK + step)
            current = multiply_add(current, slow_decay[k], load(tile, np.intp(order[k]) * lanes))
            potential = multiply_add(potential, fast_decay[k], current * unit[k])
            peak = maximum(peak, potential)
        margin = multiply_add(threshold, -floors[walked], peak)
        store(marks, (walked * MARKS + _MARGIN) * lanes, margin)
        highest, widest = maximum(highest, peak), maximum(widest, margin)
        passed, walked = where_less(widest, 0, passed + 1, passed), walked + 1
    store(search, _BLOCKS_PASSED * lanes, passed)
    store(search, _SEARCHING * lanes, threshold)
    for lane in range(lanes):
        scratch.ranks[lane] = np.int32(search[_BLOCKS_PASSED, lane]) * BLOCK
    return walked


@subroutine
def _find_gap(
    arrivals: Arrivals,
    row: int,
    weight: np.ndarray,
    threshold: float,
    rheobase: float,
    walked: int,
    scratch: WalkScratch,
    lane: int,
) -> None:
    """Go on to the next gap in which a neuron might fire, or end its search."""
    marks, search = scratch.marks, scratch.search
    if not search[_SEARCHING, lane]:
        return
    t, order, factors = arrivals.t[row], arrivals.order[row], arrivals.factors[row]
    rank, potential, current = scratch.ranks[lane], search[_AFTER, lane], search[_CURRENT, lane]
    while rank < arrivals.counts[row]:
        k, block = np.uintp(rank), np.uintp(rank >> 3)
        if rank % BLOCK == 0 and rank <= walked * BLOCK:
            if rank < walked * BLOCK and marks[block, _MARGIN, lane] < 0:
                rank += BLOCK
                continue
            potential, current = marks[block, _POTENTIAL, lane], marks[block, _CURRENT, lane]
        current = current * factors[_SLOW, k] + weight[order[k]]
        after, rank = potential * factors[_FAST, k] + current * factors[_UNIT, k], rank + 1
        if after >= threshold * factors[_FLOOR, k] and current > rheobase and t[rank] > t[k]:
            search[_POTENTIAL, lane], search[_CURRENT, lane], search[_AFTER, lane] = potential, current, after
            search[_LAST, lane], search[_FOLLOWING, lane], scratch.ranks[lane] = t[k], t[rank], rank
            return
        potential = after
    search[_SEARCHING, lane] = 0
