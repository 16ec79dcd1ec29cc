"""The screen skips silent neurons that hear every arrival and stay far below their thresholds.

Each input is allowed to drift a little from its present time. While all keep within their allowance, in
whatever order, no potential rises by more than its neuron's strongest weight times the allowed drift of the
inputs that may have arrived. A neuron that is silent even then is skipped.
"""

from typing import Any

import numpy as np

from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import (
    absolute,
    any_less,
    full,
    load,
    minimum,
    multiply_add,
    square_root,
    store,
    total,
    where_less,
)
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import LANES, Program
from firstspike.regions._engines.walk.rows import (
    ALLOWED_DRIFT,
    CENTRE,
    DRAIN,
    DRIFT_SUM,
    GAP_NOW,
    REACH,
    SKIPPED,
    SLOPE,
    SORTED_SLOPE,
    SORTED_VALUE,
    STRONGEST,
    THRESHOLD,
    VALUE,
)
from firstspike.regions._engines.walk.slots import slacks, weights_of
from firstspike.regions._engines.walk.state import Walk, stage_rows

_SWAPS_AHEAD = 5
"""The allowed drift lasts for about this many swaps of arrivals, if no slope changes."""


@subroutine
def is_within_allowed_drift(stage: Any, rows: Floats, s: float, until: float) -> bool:
    """Say whether every input keeps within its allowed drift from `s` to `until`."""
    for i in range(0, stage.inputs, LANES):
        value, slope, centre = load(rows[VALUE], i), load(rows[SLOPE], i), load(rows[CENTRE], i)
        # An input that stays silent gives NaN, and passes.
        for end in (s, until):
            if any_less(load(rows[ALLOWED_DRIFT], i), absolute(multiply_add(slope, end, value) - centre)):
                return False
    return True


@subroutine
def find_skipped(program: Program, walk: Walk, k: int, order: np.ndarray, ranks: int, size: float) -> None:
    """Allow each input a new drift, and mark the neurons that can be skipped. The gaps must be laid out."""
    stage, status, rows, s = program.stages[k], walk.statuses[k], stage_rows(walk, k), walk.position[0].s
    tests, ahead = (
        min(ranks + 1, status.arrived),
        max(_SWAPS_AHEAD * status.swap_interval, 2 * (status.screened_until - s)),
    )
    roots = full(rows, 0)
    for i in range(0, stage.inputs, LANES):
        roots = roots + square_root(absolute(load(rows[SLOPE], i)))
    # A mean that the few very fast inputs hardly raise.
    usual = (total(roots) / max(status.arrived, 1)) ** 2
    for i in range(0, stage.inputs, LANES):
        slope = load(rows[SLOPE], i)
        store(rows[CENTRE], i, multiply_add(slope, s, load(rows[VALUE], i)))
        store(rows[ALLOWED_DRIFT], i, (absolute(slope) + usual) * ahead)
    _sum_drifts(stage, rows, order[: status.arrived], s)
    for tile in range(0, stage.units, LANES):
        is_silent = where_less(load(rows[REACH], tile), np.inf, 0, full(rows, 1))
        if any_less(0, is_silent):
            slack, tolerance = slacks(stage, rows, tile, size + rows[DRIFT_SUM, tests - 1])
            least, weight = _least_shortfall(program, walk, k, tile, order[:tests])
            is_silent = where_less(ranks, tests, is_silent, where_less(weight, 0 - slack, is_silent, 0))
            is_silent = where_less(tolerance, least, is_silent, 0)
        store(rows[SKIPPED], tile, is_silent)


@subroutine
def _sum_drifts(stage: Any, rows: Floats, order: np.ndarray, s: float) -> None:
    """Add up, for each rank, the allowed drift of all inputs that may arrive before the next rank does."""
    sums, values, slopes = rows[DRIFT_SUM], rows[SORTED_VALUE], rows[SORTED_SLOPE]
    for rank in range(len(order)):
        sums[rank] = 0
    for rank in range(len(order)):
        allowed = rows[ALLOWED_DRIFT, order[rank]] if order[rank] < stage.inputs else 0.0
        earliest, first = values[rank] + slopes[rank] * s - allowed, max(rank - 1, 0)
        while first and values[first] + slopes[first] * s >= earliest:
            first -= 1
        sums[first] += allowed
    for rank in range(1, len(order)):
        sums[rank] += sums[rank - 1]


@subroutine
def _least_shortfall(program: Program, walk: Walk, k: int, tile: int, order: np.ndarray) -> tuple[Any, Any]:
    """Return how close each potential can come to its threshold, and the sum of its weights."""
    stage, status, rows = program.stages[k], walk.statuses[k], stage_rows(walk, k)
    falling, strongest, least = load(rows[DRAIN], tile), load(rows[STRONGEST], tile), full(rows, np.inf)
    first_arrival = rows[SORTED_VALUE, 0] + rows[SORTED_SLOPE, 0] * walk.position[0].s
    shortfall = multiply_add(falling, first_arrival, load(rows[THRESHOLD], tile))
    gaps, sums = rows[GAP_NOW], rows[DRIFT_SUM]
    for rank in range(np.uintp(len(order))):
        least = minimum(multiply_add(strongest, -sums[rank], shortfall), least)
        falling = falling - weights_of(walk, stage, status, tile, np.intp(order[rank]))
        shortfall = multiply_add(falling, gaps[rank], shortfall)
    return least, 0 - falling
