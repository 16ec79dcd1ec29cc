"""A linear stage keeps running sums, to which it adds the changes of its inputs."""

import math

import numpy as np

from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import absolute, any_less, load, multiply_add, store
from firstspike.regions._engines.program import CONSTANT, LANES, NARROWEST_TILE, X_SLOPE, Program
from firstspike.regions._engines.walk.rows import (
    CHANGED,
    PRESENT_SQUARES,
    SIZE,
    SIZE_SUM,
    SLOPE,
    SLOPE_CHANGE,
    SLOPE_SUM,
    SUMMED_SIZE,
    VALUE,
    VALUE_CHANGE,
    VALUE_SUM,
)
from firstspike.regions._engines.walk.state import REFRESH_AFTER, Walk, publish, stage_lists, stage_rows


@subroutine
def update_linear(program: Program, walk: Walk, k: int) -> None:
    """Bring a linear stage's sums up to date, and publish those that have changed."""
    stage, status, rows = program.stages[k], walk.statuses[k], stage_rows(walk, k)
    anew = not (walk.position[0].started and status.continuous)
    if anew:
        status.has_silent_input = False
        for i in range(stage.inputs):
            status.has_silent_input |= rows[VALUE, i] == np.inf
    if stage.trailing or status.has_silent_input:
        return
    status.since_refresh += 1
    anew = anew or status.since_refresh > REFRESH_AFTER or 4 * status.changes > stage.inputs
    while _add_inputs(program, walk, k, anew):
        anew = True
    width = walk.forms.shape[1]
    for tile in range(0, stage.units, LANES):
        first = stage.first_node + tile
        # A change reaches few units of a convolution.
        moved = absolute(load(rows[VALUE_SUM], tile) - load(walk.forms, CONSTANT * width + first))
        moved = moved + absolute(load(rows[SLOPE_SUM], tile) - load(walk.forms, X_SLOPE * width + first))
        for j in range(tile, min(tile + LANES, stage.units) if anew or any_less(0, moved) else 0):
            node, value, slope = stage.first_node + j, rows[VALUE_SUM, j], rows[SLOPE_SUM, j]
            size = math.sqrt(rows[SIZE_SUM, j]) + abs(value) + abs(slope) + program.level_sizes[node]
            publish(walk, node, value, slope, size)


@subroutine
def _add_inputs(program: Program, walk: Walk, k: int, anew: bool) -> bool:
    """Add all inputs, or their changes. Return whether far larger terms have left their rounding behind."""
    stage, status, rows = program.stages[k], walk.statuses[k], stage_rows(walk, k)
    values, slopes, squares, present = (
        rows[VALUE_SUM],
        rows[SLOPE_SUM],
        rows[SIZE_SUM],
        rows[PRESENT_SQUARES],
    )
    if anew:
        status.since_refresh = 0
        for j in range(stage.units):
            values[j], slopes[j], squares[j] = program.levels[stage.first_node + j], 0, 0
    for slot in range(stage.inputs if anew else status.changes):
        i = slot if anew else stage_lists(walk, k)[CHANGED, slot]
        value = rows[VALUE, i] if anew else rows[VALUE_CHANGE, slot]
        slope = rows[SLOPE, i] if anew else rows[SLOPE_CHANGE, slot]
        square, was, rows[SUMMED_SIZE, i] = rows[SIZE, i] ** 2, rows[SUMMED_SIZE, i] ** 2, rows[SIZE, i]
        if square == 0 and value == 0 and slope == 0:
            continue
        source = stage.first_source + i
        for run in program.runs[program.first_runs[source] : program.first_runs[source + 1]]:
            if stage.width < NARROWEST_TILE:
                for unit in range(np.uintp(run.first_unit), np.uintp(run.end_unit)):
                    entry = program.numbers[np.uintp(run.weight + np.intp(unit))]
                    values[unit] += entry * value
                    slopes[unit] += entry * slope
                    squares[unit] += entry**2 * square
                    present[unit] += entry**2 * (square - was)
                continue
            for j in range(run.first_unit, run.end_unit, LANES):
                weight = load(program.numbers, run.weight + j)
                store(values, j, multiply_add(weight, value, load(values, j)))
                store(slopes, j, multiply_add(weight, slope, load(slopes, j)))
                # Rounding errors add like a random walk; a sum of magnitudes would grow far too fast with
                # depth.
                store(squares, j, multiply_add(weight * weight, square, load(squares, j)))
                if not anew:
                    store(present, j, multiply_add(weight * weight, square - was, load(present, j)))
    stale = False
    for j in range(0, stage.units, LANES):
        if anew:
            store(present, j, load(squares, j))
        stale |= any_less(load(present, j) * (2 * REFRESH_AFTER), load(squares, j))
    return stale
