"""A tracked stage keeps its arrivals in order one swap at a time.

Each pair of neighbours knows where it swaps. `Walk.prefix_weights` holds, by rank and neuron, the sum of the
weights that arrive before that rank, less its rounding. That is the slope of the potential there, and a swap
changes it at one rank only. So a swap needs to wake only the neurons whose spike lies next to it, and those
to which it gives a new peak.
"""

from typing import Any

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import (
    absolute,
    any_less,
    bits_where_less,
    load,
    lowest_bit,
    smallest,
    store,
    where_equal,
    where_less,
)
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import LANES, Program
from firstspike.regions._engines.walk.arrivals import comes_after, sort_arrivals
from firstspike.regions._engines.walk.changes import pop_lane, tile_number
from firstspike.regions._engines.walk.rows import (
    DUE,
    EXPIRY,
    GUARD_TIME,
    MUST_SOLVE,
    NEXT_SWAP,
    RANK,
    REACH,
    SORTED_SIZE,
    SORTED_SLOPE,
    SORTED_VALUE,
    TILE_NEXT_SWAP,
)
from firstspike.regions._engines.walk.slots import slacks, weights_of
from firstspike.regions._engines.walk.state import Walk, earliest, stage_lists, stage_rows


@subroutine
def start_order(program: Program, walk: Walk, k: int) -> None:
    """Sort a stage's arrivals from any order, and work out the prefix sums and the swaps from nothing."""
    stage, status, rows = program.stages[k], walk.statuses[k], stage_rows(walk, k)
    order, ranks = walk.orders[status.order :][: stage.inputs + 1], stage_lists(walk, k)[RANK]
    sort_arrivals(program, stage, status, rows, order, np.intp(0), walk.position[0])
    for tile in range(0, stage.units, LANES):
        weight = 0 - slacks(stage, rows, tile, 0.0)[0]
        for rank in range(status.arrived):
            store(walk.prefix_weights, _place(stage, status, rank) + tile, weight)
            weight = weight + weights_of(walk, stage, status, tile, np.intp(order[rank]))
    for rank in range(len(order)):
        ranks[order[rank]] = rank
    rows[NEXT_SWAP, : len(order) + LANES] = np.inf
    rows[TILE_NEXT_SWAP, : len(order) // LANES + LANES] = np.inf
    for rank in range(status.arrived):
        time_swap(program, walk, k, rank)
    status.next_swap = 0


@subroutine
def _place(stage: Any, status: Any, rank: int) -> int:
    return status.prefix_weights + rank * ((stage.units + LANES - 1) & -LANES)


@subroutine
def time_swap(program: Program, walk: Walk, k: int, rank: int) -> None:
    """Record where an arrival swaps with the one before it, which is at 0 if they are out of order."""
    status, rows, position = walk.statuses[np.uintp(k)], stage_rows(walk, k), walk.position[0]
    if not 0 < rank < status.arrived:
        return
    order, this, before = walk.orders[status.order :], np.uintp(rank), np.uintp(rank - 1)
    form = rows[SORTED_VALUE, this], rows[SORTED_SLOPE, this], rows[SORTED_SIZE, this]
    closing, swap = rows[SORTED_SLOPE, before] - form[1], 0.0
    if comes_after(rows, order, before, order[this], form, position, program.stages[np.uintp(k)].scale):
        swap = max((form[0] - rows[SORTED_VALUE, before]) / closing, position.just_after)
        swap = swap if closing > ROUNDING * (form[2] + rows[SORTED_SIZE, before]) else np.inf
    rows[NEXT_SWAP, this], tile = swap, tile_number(rank)
    # A tile's entry may be too early, until `pass_swaps` comes to it.
    rows[TILE_NEXT_SWAP, tile] = min(rows[TILE_NEXT_SWAP, tile], swap)
    status.next_swap = min(status.next_swap, swap)


@subroutine
def pass_swaps(program: Program, walk: Walk, k: int) -> None:
    """Carry out the swaps that have come, and find the next."""
    status, rows, just_after = walk.statuses[k], stage_rows(walk, k), walk.position[0].just_after
    swaps, by_tile, tiles = rows[NEXT_SWAP], rows[TILE_NEXT_SWAP], (status.arrived + LANES - 1) // LANES
    while status.next_swap < just_after:
        for first in range(0, tiles, LANES):
            numbers = np.intp(bits_where_less(load(by_tile, first), just_after))
            while numbers:
                number, numbers = pop_lane(numbers)
                tile = (first + number) * LANES
                lanes = bits_where_less(load(swaps, tile), just_after)
                if lanes:
                    rank = tile + lowest_bit(lanes)
                    time_swap(program, walk, k, rank)
                    if swaps[np.uintp(rank)] < just_after:
                        _swap(program, walk, k, rank)
                        _renew_tile(rows, max(rank - 1, 0))
                        _renew_tile(rows, rank + 1)
                _renew_tile(rows, tile)
        status.next_swap = earliest(by_tile, tiles)


@subroutine
def _renew_tile(rows: Floats, rank: int) -> None:
    rows[TILE_NEXT_SWAP, tile_number(rank)] = smallest(load(rows[NEXT_SWAP], rank & -LANES))


@subroutine
def _swap(program: Program, walk: Walk, k: int, rank: int) -> None:
    """Exchange an arrival with the one before it, and wake the neurons that this concerns."""
    stage, status, rows = program.stages[k], walk.statuses[k], stage_rows(walk, k)
    order, ranks = walk.orders[status.order :], stage_lists(walk, k)[RANK]
    this, before = np.uintp(rank), np.uintp(rank - 1)
    order[before], order[this] = order[this], order[before]
    ranks[order[before]], ranks[order[this]] = rank - 1, rank
    for row in SORTED_VALUE, SORTED_SLOPE, SORTED_SIZE:
        rows[row, before], rows[row, this] = rows[row, this], rows[row, before]
    for pair in range(rank - 1, rank + 2):
        time_swap(program, walk, k, pair)
    parting = abs(rows[SORTED_SLOPE, this] - rows[SORTED_SLOPE, before])
    tolerance = ROUNDING * (rows[SORTED_SIZE, this] + rows[SORTED_SIZE, before])
    if parting > tolerance:
        status.swap_spread = max(status.swap_spread, tolerance / parting)

    time = rows[SORTED_VALUE, this] + rows[SORTED_SLOPE, this] * walk.position[0].s
    source, target, i = _place(stage, status, rank - 1), _place(stage, status, rank), np.intp(order[before])
    for tile in range(0, stage.units, LANES):
        weight = load(walk.prefix_weights, source + tile) + weights_of(walk, stage, status, tile, i)
        store(walk.prefix_weights, target + tile, weight)
        to_spike = load(rows[REACH], tile) - rank
        falls_at = where_less(0, weight, -np.inf, where_less(0, to_spike, time, -np.inf))
        guard = load(rows[GUARD_TIME], tile)
        if any_less(guard, falls_at):
            store(rows[EXPIRY], tile, where_less(guard, falls_at, 0, load(rows[EXPIRY], tile)))
        store(rows[DUE], tile, where_less(absolute(to_spike), 2, 0, load(rows[DUE], tile)))
        # The causal set of a neuron whose spike lies between the two has changed.
        if any_less(absolute(to_spike), 1):
            store(rows[MUST_SOLVE], tile, where_equal(to_spike, 0, 1, load(rows[MUST_SOLVE], tile)))
