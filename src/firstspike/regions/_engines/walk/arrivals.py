"""A signed stage keeps its arrivals in order. The deadline is among them, as input `stage.inputs`."""

from typing import Any

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import (
    absolute,
    any_less,
    bits_where_less,
    full,
    largest,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    smallest,
    total,
    where_less,
)
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import LANES, Program
from firstspike.regions._engines.ties import is_blind
from firstspike.regions._engines.walk.crossings import factor_of
from firstspike.regions._engines.walk.rows import SIZE, SLOPE, SORTED_SIZE, SORTED_SLOPE, SORTED_VALUE, VALUE
from firstspike.regions._engines.walk.state import note_doubt, sign_after


@subroutine
def sort_arrivals(
    program: Program, stage: Any, status: Any, rows: Floats, order: np.ndarray, j: int, position: Any
) -> int:
    """Mend the order for just after `s`, and return the first rank that has changed in any way."""
    values, slopes, sizes = rows[SORTED_VALUE], rows[SORTED_SLOPE], rows[SORTED_SIZE]
    s = position.s
    first_change, arrived, status.reordered = np.uintp(len(order)), np.intp(0), False
    for rank in range(np.uintp(len(order))):
        i = order[rank]
        value, slope, size = rows[VALUE, i], rows[SLOPE, i], rows[SIZE, i]
        if stage.delay >= 0 and i < stage.inputs:
            delay = program.numbers[stage.delay + j * stage.row_length + i]
            value, size = value + delay, size + delay
        if stage.factor >= 0 and i < stage.inputs:
            factor = factor_of(program.numbers, stage, j, i)
            value, slope, size = factor * value, factor * slope, factor * size
        if rank < first_change and (value != values[rank] or slope != slopes[rank]):
            first_change = np.uintp(rank)
        values[rank], slopes[rank], sizes[rank] = value, slope, size
    for tile in range(0, len(order), LANES):
        beyond = load(program.node_numbers, 0) + (tile - len(order))
        arrived += int(
            total(where_less(beyond, 0, where_less(load(values, tile), np.inf, full(rows, 1), 0), 0))
        )
    for tile in range(1, len(order), LANES):
        value, before = load(values, tile), load(values, tile - 1)
        gap = multiply_add(load(slopes, tile) - load(slopes, tile - 1), s, value - before)
        is_clear = bits_where_less((load(sizes, tile) + load(sizes, tile - 1)) * (2 * ROUNDING), gap)
        lanes = bits_where_less(value, np.inf) & ~is_clear
        # Once one has moved, those after it have new neighbours.
        for later in range(tile + lowest_bit(lanes) if lanes else len(order), min(tile + LANES, len(order))):
            place = _insert(rows, order, np.uintp(later), position, stage.scale)
            if place != np.uintp(later):
                first_change, status.reordered = min(first_change, place), True
    status.arrived = arrived
    _note_swaps(program.node_numbers, stage, status, rows, s)
    return int(np.intp(first_change))


@subroutine
def comes_after(
    rows: Floats,
    order: np.ndarray,
    rank: np.uintp,
    i: np.uint32,
    form: tuple[float, float, float],
    position: Any,
    scale: float,
) -> bool:
    """Say whether input `i`, with this value, slope and size, follows the arrival at `rank` after `s`."""
    value, slope = rows[SORTED_VALUE, rank], rows[SORTED_SLOPE, rank]
    parting, both = form[1] - slope, form[2] + rows[SORTED_SIZE, rank]
    sign, spread = sign_after(form[0] - value, parting, both, position.s)
    # A slight mistake in the order moves no potential, so only a gross one is a doubt.
    if (spread or not sign) and is_blind(both, value + slope * position.s, scale):
        note_doubt(position, parting, both)
    # The deadline goes before an arrival that is tied with it.
    return sign > 0 or (sign == 0 and i < order[rank])


@subroutine
def _insert(rows: Floats, order: np.ndarray, rank: np.uintp, position: Any, scale: float) -> np.uintp:
    """Move an arrival forward to its place among those before it, and return its new rank."""
    values, slopes, sizes = rows[SORTED_VALUE], rows[SORTED_SLOPE], rows[SORTED_SIZE]
    i, value, slope, size = order[rank], values[rank], slopes[rank], sizes[rank]
    while rank and value < np.inf:
        before = rank - np.uintp(1)
        if comes_after(rows, order, before, i, (value, slope, size), position, scale):
            break
        order[rank], values[rank] = order[before], values[before]
        slopes[rank], sizes[rank] = slopes[before], sizes[before]
        rank = before
    order[rank], values[rank], slopes[rank], sizes[rank] = i, value, slope, size
    return rank


@subroutine
def _note_swaps(numbers: Floats, stage: Any, status: Any, rows: Floats, s: float) -> None:
    """Record in a stage's status how long its order holds, and how fast its arrivals move."""
    values, slopes, sizes = rows[SORTED_VALUE], rows[SORTED_SLOPE], rows[SORTED_SIZE]
    # A drain acts as an input that stays at zero.
    low = full(rows, min(slopes[0], 0.0) if stage.drained else slopes[0])
    high = full(rows, max(slopes[0], 0.0) if stage.drained else slopes[0])
    next_swap, no_tie_until, spread = full(rows, np.inf), full(rows, np.inf), full(rows, 0)
    for rank in range(1, status.arrived, LANES):
        beyond = load(numbers, 0) + (rank - status.arrived)
        slope, gap = load(slopes, rank), load(values, rank) - load(values, rank - 1)
        closing = where_less(beyond, 0, load(slopes, rank - 1) - slope, 0)
        tolerance = where_less(beyond, 0, (load(sizes, rank - 1) + load(sizes, rank)) * ROUNDING, 0)
        low = minimum(where_less(beyond, 0, slope, low), low)
        high = maximum(where_less(beyond, 0, slope, high), high)
        next_swap = minimum(where_less(tolerance, closing, gap / closing, np.inf), next_swap)
        no_tie = (gap - tolerance * 4) / closing
        no_tie_until = minimum(where_less(tolerance, closing, no_tie, np.inf), no_tie_until)
        tied = where_less(tolerance, absolute(gap - closing * s), 0, absolute(closing))
        if any_less(tolerance, tied):
            spread = maximum(where_less(tolerance, tied, tolerance / tied, 0), spread)
    status.next_swap, status.swap_spread = smallest(next_swap), largest(spread)
    status.no_tie_from, status.no_tie_until = s + 4 * status.swap_spread, smallest(no_tie_until)
    status.least_slope, status.greatest_slope = smallest(low), largest(high)
