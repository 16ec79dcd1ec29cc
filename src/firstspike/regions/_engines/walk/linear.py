"""A linear stage keeps its units' forms as running sums, to which it adds the changes of its inputs.

In a convolution, one switch upstream changes only a patch of inputs, and many of those are off. The inputs at
one place of an image reach the same units, so they form a *bundle*, whose changes are added up in registers.
A tile of units is summed anew when its rounding has built up.

Sizes add like a random walk, since a sum of magnitudes would grow far too fast with depth. Most changes
hardly alter a size. So the sums follow an input's size only when it has moved by some way.
"""

from typing import Any

import numpy as np

from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import (
    absolute,
    any_less,
    bits_where_less,
    full,
    load,
    maximum,
    minimum,
    multiply_add,
    square_root,
    store,
    where_equal,
)
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import CONSTANT, LANES, NARROWEST_TILE, X_SLOPE, Program
from firstspike.regions._engines.walk.bundles import add_bundles, add_one_to_one, find_bundles, list_bundles
from firstspike.regions._engines.walk.changes import (
    next_marked_tile,
    pop_lane,
    publish_tile,
    tile_number,
    unmark_tile,
)
from firstspike.regions._engines.walk.rows import (
    FIRST_UNIT_FED,
    KNOWN_SLOPE,
    KNOWN_VALUE,
    MARKS,
    PRESENT_SQUARES,
    SIZE,
    SLOPE,
    SQUARE_SUM,
    SUMMED_SIZE,
    TILE_UPDATES,
    VALUE,
)
from firstspike.regions._engines.walk.state import REFRESH_AFTER, Walk, stage_lists, stage_rows

_RESIZING = 1.25
"""An input's size enters the sums again once it has grown or shrunk by this factor."""


@subroutine
def update_linear(program: Program, walk: Walk, k: int) -> None:
    """Bring a linear stage's sums up to date, and publish those that have changed."""
    stage, status, rows = program.stages[k], walk.statuses[k], stage_rows(walk, k)
    if walk.position[0].started and status.continuous:
        if not (stage.trailing or status.has_silent_input):
            low, high = _add_changes(program, walk, k)
            _publish_changes(program, walk, k, low // LANES * LANES, high)
        return
    status.has_silent_input = False
    for i in range(stage.inputs):
        status.has_silent_input |= rows[VALUE, i] == np.inf
    if stage.trailing or status.has_silent_input:
        return
    for i in range(0, stage.inputs, LANES):
        store(rows[KNOWN_VALUE], i, load(rows[VALUE], i))
        store(rows[KNOWN_SLOPE], i, load(rows[SLOPE], i))
        store(rows[SUMMED_SIZE], i, load(rows[SIZE], i))
    if status.continuous:
        find_bundles(program, walk, k)
    for tile in range(0, stage.units, LANES):
        value, slope = _sum_anew(program, walk, k, tile)
        _publish_sums(program, walk, k, tile, value, slope)


@subroutine
def _add_changes(program: Program, walk: Walk, k: int) -> tuple[int, int]:
    """Add the weighted changes of the inputs to `walk.pending`, and return the range of units they reach."""
    stage, rows, lists = program.stages[k], stage_rows(walk, k), stage_lists(walk, k)
    marks, low, high = lists[MARKS], stage.units, 0
    tile = next_marked_tile(marks, 0, stage.inputs)
    while tile < stage.inputs:
        size, summed = load(rows[SIZE], tile), load(rows[SUMMED_SIZE], tile)
        resized = np.intp(bits_where_less(minimum(size, summed) * _RESIZING, maximum(size, summed)))
        while resized:
            lane, resized = pop_lane(resized)
            _resize(program, stage, rows, tile + lane)
        value, slope = load(rows[VALUE], tile), load(rows[SLOPE], tile)
        store(walk.input_changes[0], tile, value - load(rows[KNOWN_VALUE], tile))
        store(walk.input_changes[1], tile, slope - load(rows[KNOWN_SLOPE], tile))
        store(rows[KNOWN_VALUE], tile, value)
        store(rows[KNOWN_SLOPE], tile, slope)
        unit = lists[FIRST_UNIT_FED, tile_number(tile)]
        if unit >= 0:
            add_one_to_one(walk, rows, tile, unit)
            unmark_tile(marks, tile)
            low, high = min(low, unit), max(high, unit + LANES)
        tile = next_marked_tile(marks, tile + LANES, stage.inputs)
    reached = add_bundles(program, walk, k, list_bundles(program, walk, k))
    return min(low, reached[0]), max(high, reached[1])


@subroutine
def _resize(program: Program, stage: Any, rows: Floats, i: int) -> None:
    """Give the sums a new size for one input. `SQUARE_SUM` never falls, since the old rounding stays."""
    size, squares, present = rows[SIZE, i], rows[SQUARE_SUM], rows[PRESENT_SQUARES]
    change, rows[SUMMED_SIZE, i], source = size**2 - rows[SUMMED_SIZE, i] ** 2, size, stage.first_source + i
    growth = max(change, 0.0)
    for run in program.runs[program.first_runs[source] : program.first_runs[source + 1]]:
        if stage.width < NARROWEST_TILE:
            for j in range(run.first_unit, run.end_unit):
                squares[j] += program.numbers[run.weight + j] ** 2 * growth
                present[j] += program.numbers[run.weight + j] ** 2 * change
            continue
        for j in range(run.first_unit, run.end_unit, LANES):
            weight = load(program.numbers, run.weight + j)
            store(squares, j, multiply_add(weight * weight, growth, load(squares, j)))
            store(present, j, multiply_add(weight * weight, change, load(present, j)))


@subroutine
def _publish_changes(program: Program, walk: Walk, k: int, low: int, high: int) -> None:
    """Add `walk.pending` to the forms of the units from `low` to `high`, and leave it at zero."""
    rows, updates = stage_rows(walk, k), stage_lists(walk, k)[TILE_UPDATES]
    values, slopes, first_node = walk.pending[0], walk.pending[1], program.stages[k].first_node
    for tile in range(low, high, LANES):
        value, slope, number = load(values, tile), load(slopes, tile), tile_number(tile)
        if not bits_where_less(0, where_equal(absolute(value) + absolute(slope), 0, 0, 1)):
            continue
        store(values, tile, full(rows, 0))
        store(slopes, tile, full(rows, 0))
        updates[number] += 1
        # Far larger terms leave their rounding behind when they go.
        is_stale = any_less(load(rows[PRESENT_SQUARES], tile) * REFRESH_AFTER, load(rows[SQUARE_SUM], tile))
        if is_stale or updates[number] > REFRESH_AFTER:
            updates[number] = 0
            value, slope = _sum_anew(program, walk, k, tile)
        else:
            value = value + load(walk.forms[CONSTANT], first_node + tile)
            slope = slope + load(walk.forms[X_SLOPE], first_node + tile)
        _publish_sums(program, walk, k, tile, value, slope)


@subroutine
def _publish_sums(program: Program, walk: Walk, k: int, tile: int, value: Any, slope: Any) -> None:
    size = square_root(load(stage_rows(walk, k)[SQUARE_SUM], tile)) + absolute(value) + absolute(slope)
    size = size + load(program.level_sizes, program.stages[k].first_node + tile)
    publish_tile(program, walk, k, tile, value, slope, size)


@subroutine
def _sum_anew(program: Program, walk: Walk, k: int, tile: int) -> tuple[Any, Any]:
    """Sum a tile of units from all their inputs. Return their forms, and store the squares of their sizes."""
    stage, rows, sums = program.stages[k], stage_rows(walk, k), walk.fresh_sums
    values, slopes, sizes = rows[KNOWN_VALUE], rows[KNOWN_SLOPE], rows[SUMMED_SIZE]
    unit, end = tile, min(tile + LANES, stage.units)
    for row in range(3):
        store(sums[row], LANES, full(rows, 0))
    while unit < end:
        # A tile may hold parts of several blocks. Each tile of a block is summed whole.
        block, column = divmod(unit, stage.width)
        patch = program.patches[stage.first_patch + block * stage.taps :][: stage.taps]
        weights = stage.weight + block % stage.groups * stage.taps * stage.row_length
        place = LANES + unit - tile
        if stage.width < NARROWEST_TILE:
            for tap, i in enumerate(patch):
                if i >= 0:
                    entry = program.numbers[weights + tap * stage.row_length + column]
                    sums[0, place] += entry * values[i]
                    sums[1, place] += entry * slopes[i]
                    sums[2, place] += (entry * sizes[i]) ** 2
            unit += 1
            continue
        value, slope, squares, skipped = full(rows, 0), full(rows, 0), full(rows, 0), column % LANES
        for tap, i in enumerate(patch):
            if i >= 0:
                weight = load(program.numbers, weights + tap * stage.row_length + column - skipped)
                value = multiply_add(weight, values[np.uintp(i)], value)
                slope = multiply_add(weight, slopes[np.uintp(i)], slope)
                part = weight * sizes[np.uintp(i)]
                squares = multiply_add(part, part, squares)
        store(sums[0], place - skipped, value)
        store(sums[1], place - skipped, slope)
        store(sums[2], place - skipped, squares)
        unit += min(LANES - skipped, stage.width - column)
    store(rows[SQUARE_SUM], tile, load(sums[2], LANES))
    store(rows[PRESENT_SQUARES], tile, load(sums[2], LANES))
    return load(sums[0], LANES) + load(program.levels, stage.first_node + tile), load(sums[1], LANES)
