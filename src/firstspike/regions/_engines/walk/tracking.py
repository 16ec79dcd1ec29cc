"""Tracking follows signed neurons almost as cheaply as positive ones, if their potentials mostly rise.

A signed neuron differs from a positive one only where its potential comes near the threshold before it fires.
While a certificate rules that out, its state changes only where its spike crosses the arrival before or after
it. Such a crossing moves one input into or out of the running sums. Whatever is less clear than that, such as
two crossings at once, a jump or a margin that has run out, goes to `signed.solve`. Certificates hardly last
where thresholds are tiny against the weights, and such a stage is soon handed to the screen.

`swaps` keeps the arrivals in order, `running_sums` keeps the sums, and `certificates` makes the certificates.
"""

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import any_less, bits_where_less, full, load, minimum, smallest
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import LANES, Program, state_hash
from firstspike.regions._engines.walk.certificates import certify, renew_expiry
from firstspike.regions._engines.walk.changes import pop_lane
from firstspike.regions._engines.walk.rows import (
    DUE,
    EXPIRY,
    GUARD_TIME,
    MAGNITUDE,
    MAGNITUDE_SUM,
    MUST_SOLVE,
    REACH,
    SIZE_SUM,
    SLOPE_SUM,
    SOLVED_UNTIL,
    SORTED_SIZE,
    SORTED_SLOPE,
    SORTED_VALUE,
    THRESHOLD,
    VALUE_SUM,
    WEIGHT_SUM,
)
from firstspike.regions._engines.walk.running_sums import (
    move_spike_past,
    publish_spike,
    sum_anew,
    take_in_changes,
)
from firstspike.regions._engines.walk.signed import prepare_arrivals, solve
from firstspike.regions._engines.walk.slots import place
from firstspike.regions._engines.walk.state import (
    BY_SCREENING,
    Walk,
    check_tie,
    is_surely_tied,
    set_state,
    stage_rows,
)
from firstspike.regions._engines.walk.swaps import pass_swaps, start_order

_NO_RANK = -1
_RISING = 2.0**-20
"""A potential clearly rises if its slope is above this share of the magnitudes of all its weights."""
_PASSES_TO_CERTIFY, _PASSES_TO_SOLVE = 2, 5
"""Costs are counted in a screen's passes over one tile. It would make one for each tile at each swap."""
_MOST_EXTRA_PASSES = 64
"""A stage is handed to the screen once tracking has cost this many more passes for each neuron."""


@subroutine
def update_tracked(program: Program, walk: Walk, k: int) -> float:
    """Take in a stage's changes and swaps, look at the neurons that are due, and return when it is due."""
    stage, status, rows, position = program.stages[k], walk.statuses[k], stage_rows(walk, k), walk.position[0]
    status.swap_spread = 0
    if status.changes or status.next_swap <= position.s:
        status.extra_passes -= (stage.units + LANES - 1) // LANES + _PASSES_TO_SOLVE
    restarts = not position.started or (status.changes > 0 and not take_in_changes(program, walk, k))
    if restarts:
        _restart(program, walk, k)
    if status.next_swap <= position.s:
        pass_swaps(program, walk, k)
    soonest = full(rows, status.next_swap)
    for tile in range(0, stage.units, LANES):
        due = minimum(load(rows[DUE], tile), load(rows[EXPIRY], tile))
        if any_less(due, position.just_after):
            _visit_tile(program, walk, k, tile, restarts)
            due = minimum(load(rows[DUE], tile), load(rows[EXPIRY], tile))
        soonest = minimum(due, soonest)
    if status.extra_passes > _MOST_EXTRA_PASSES * (stage.units + LANES):
        _hand_to_screen(program, walk, k)
    return smallest(soonest)


@subroutine
def _hand_to_screen(program: Program, walk: Walk, k: int) -> None:
    """Have a stage screened from its next visit on, with all that a screen remembers out of date."""
    stage, status = program.stages[k], walk.statuses[k]
    status.method, status.no_tie_until, status.screened_until = BY_SCREENING, 0, 0
    for node in walk.nodes[stage.first_node :][: stage.units]:
        node.prefix_key = 0


@subroutine
def _restart(program: Program, walk: Walk, k: int) -> None:
    """Sort the arrivals anew, and have every neuron solved."""
    stage, rows = program.stages[k], stage_rows(walk, k)
    if not walk.position[0].started:
        prepare_arrivals(program, walk, k)
        for j in range(stage.units):
            place(program, walk, k, j, j)
    start_order(program, walk, k)
    rows[EXPIRY, : stage.units + LANES] = rows[GUARD_TIME, : stage.units + LANES] = np.inf
    rows[DUE, : stage.units], rows[MUST_SOLVE, : stage.units] = 0, 1


@subroutine
def _visit_tile(program: Program, walk: Walk, k: int, tile: int, restarts: bool) -> None:
    """Renew the certificates of a tile that have run out, and look at its neurons that are due."""
    status, rows, just_after = walk.statuses[k], stage_rows(walk, k), walk.position[0].just_after
    unsure = np.intp(bits_where_less(load(rows[EXPIRY], tile), just_after))
    if unsure:
        certify(program, walk, k, tile)
        status.extra_passes += _PASSES_TO_CERTIFY
        # Solving a neuron makes it safe up to the next swap, however small its margin is.
        unsure &= np.intp(bits_where_less(load(rows[EXPIRY], tile), min(status.next_swap, 1.0)))
    lanes = np.intp(bits_where_less(load(rows[DUE], tile), just_after)) & ~unsure
    while lanes:
        lane, lanes = pop_lane(lanes)
        if not _follow(program, walk, k, tile + lane):
            unsure |= 1 << lane
    if unsure:
        _solve_lanes(program, walk, k, tile, unsure, restarts)


@subroutine
def _solve_lanes(program: Program, walk: Walk, k: int, tile: int, lanes: int, restarts: bool) -> None:
    status, rows, left, has_changed = walk.statuses[k], stage_rows(walk, k), lanes, False
    while left:
        lane, left = pop_lane(left)
        j, reach = tile + lane, rows[REACH, tile + lane]
        solve(program, walk, k, j, walk.orders[status.order :][: status.arrived], restarts)
        status.extra_passes += _PASSES_TO_SOLVE
        has_changed |= rows[REACH, j] != reach or rows[MUST_SOLVE, j] != 0
        rows[SOLVED_UNTIL, j], rows[MUST_SOLVE, j] = rows[DUE, j], 0
    if has_changed:
        sum_anew(program, walk, k, tile)
        certify(program, walk, k, tile)
    renew_expiry(rows, tile)
    while lanes:
        lane, lanes = pop_lane(lanes)
        if _find_crossing(walk, k, tile + lane, _NO_RANK) != _NO_RANK:
            rows[DUE, tile + lane] = rows[SOLVED_UNTIL, tile + lane]


@subroutine
def _follow(program: Program, walk: Walk, k: int, j: int) -> bool:
    """Apply a neuron's crossing if one has come, and find the next. Return false if it must be solved."""
    if stage_rows(walk, k)[MUST_SOLVE, np.uintp(j)]:
        return False
    rank = _find_crossing(walk, k, j, _NO_RANK)
    return rank == _NO_RANK or (
        _cross(program, walk, k, j, rank) and _find_crossing(walk, k, j, rank) == _NO_RANK
    )


@subroutine
def _test_at(rows: Floats, j: np.uintp, rank: np.uintp) -> tuple[float, float, float]:
    """Return the form and size of the threshold less the potential, at an arrival next to the spike."""
    return (
        rows[VALUE_SUM, j] - rows[WEIGHT_SUM, j] * rows[SORTED_VALUE, rank],
        rows[SLOPE_SUM, j] - rows[WEIGHT_SUM, j] * rows[SORTED_SLOPE, rank],
        rows[SIZE_SUM, j] + rows[MAGNITUDE_SUM, j] * rows[SORTED_SIZE, rank],
    )


@subroutine
def _find_crossing(walk: Walk, k: int, j: int, crossed: int) -> int:
    """Make a neuron due where its spike next meets an arrival.

    Return the rank of an arrival, other than the one just `crossed`, that is not clear of the spike now.
    """
    rows, unit, s = stage_rows(walk, k), np.uintp(j), walk.position[0].s
    due, unclear, reach = np.inf, _NO_RANK, rows[REACH, unit]
    for side in (1.0, -1.0):
        rank = reach - 1 if side > 0 else reach
        if rank >= walk.statuses[np.uintp(k)].arrived:
            continue
        left, slope, size = _test_at(rows, unit, np.uintp(rank))
        left, slope, tolerance = side * left, side * slope, ROUNDING * size
        if not left + slope * s > tolerance and rank != crossed:
            unclear = int(rank)
        # A test that is flat up to rounding has no root to trust, so it is due once it is no longer clear.
        root = (left if slope < -tolerance else left - tolerance) / -slope
        due = min(due, root if slope < 0 else np.inf)
    rows[DUE, unit] = due
    return unclear


@subroutine
def _cross(program: Program, walk: Walk, k: int, j: int, rank: int) -> bool:
    """Move a spike past an arrival, if it crosses that one alone and the potential rises on both sides."""
    stage, status, rows, position = program.stages[k], walk.statuses[k], stage_rows(walk, k), walk.position[0]
    unit, at, s = np.uintp(j), np.uintp(rank), position.s
    i, enters = np.intp(walk.orders[status.order + rank]), rank == rows[REACH, unit]
    if i == stage.inputs or rank == 0:
        return False
    synapse, weight = (
        program.numbers[np.uintp(stage.weight + j * stage.row_length + i)],
        rows[WEIGHT_SUM, unit],
    )
    rise = min(weight, weight + synapse if enters else weight - synapse)
    left, slope, size = _test_at(rows, unit, at)
    arrival, threshold = (rows[SORTED_VALUE, at], rows[SORTED_SLOPE, at]), rows[THRESHOLD, unit]
    is_plain = (
        rise > _RISING * rows[MAGNITUDE, unit]
        and (slope if enters else -slope) > ROUNDING * size
        and is_surely_tied((left, slope), s, threshold, rise, arrival)
    )
    for other in rank - 1, rank + 1:
        beside = np.uintp(other)
        gap = abs(rows[SORTED_VALUE, beside] - arrival[0] + (rows[SORTED_SLOPE, beside] - arrival[1]) * s)
        blur = ROUNDING * (size + rows[MAGNITUDE, unit] * (rows[SORTED_SIZE, beside] + rows[SORTED_SIZE, at]))
        is_plain &= other >= status.arrived or rise * gap > 4 * blur
    if not is_plain:
        return False

    magnitude = rows[MAGNITUDE_SUM, unit]
    level = magnitude * arrival[0], magnitude * arrival[1]
    check_tie(position, left, slope, size, level, stage.scale * magnitude + threshold)
    move_spike_past(program, walk, k, j, rank, synapse)
    if synapse:
        number = stage.first_node + j
        node, key = walk.nodes[np.uintp(number)], program.keys[np.uintp(i)]
        node.members = node.members + key if enters else node.members - key
        if k and position.spread == 0:
            position.unmeasured_stage, position.unmeasured_node = k, number
            position.unmeasured_rank, position.unmeasured_slope = rank, abs(slope)
        set_state(
            position, node, state_hash(program.keys[number], node.members), ROUNDING * size / abs(slope)
        )
        publish_spike(program, walk, k, j)
    return True
