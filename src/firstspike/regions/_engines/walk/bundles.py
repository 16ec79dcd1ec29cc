"""These functions multiply the changes of a linear stage's inputs by its weights, into `Walk.pending`.

A bundle is a range of inputs that reach the same units, and whose weights lie `bundle_stride` apart. In a
residual sum or a scaling, a tile of inputs instead feeds a tile of units one to one.
"""

from typing import Any

import numpy as np

from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import full, load, multiply_add, store
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import LANES, NARROWEST_TILE, Program
from firstspike.regions._engines.walk.rows import (
    BUNDLE,
    CHANGED,
    FIRST_UNIT_FED,
    KNOWN_SLOPE,
    KNOWN_VALUE,
    ONLY_WEIGHT,
    SLOPE,
    SLOPE_CHANGE,
    VALUE,
    VALUE_CHANGE,
)
from firstspike.regions._engines.walk.state import Walk, stage_lists, stage_rows


@subroutine
def find_bundles(program: Program, walk: Walk, k: int) -> None:
    """Name each input's bundle by its first input, and find the tiles that feed their units one to one."""
    stage, status = program.stages[k], walk.statuses[k]
    rows, lists, runs = stage_rows(walk, k), stage_lists(walk, k), program.runs
    starts = program.first_runs[stage.first_source :]
    for i in range(1, stage.inputs):
        count = starts[i + 1] - starts[i]
        joins = count == starts[i] - starts[i - 1]
        for run in range(starts[i], starts[i + 1] if joins else 0):
            this, before = runs[run], runs[run - count]
            joins &= this.first_unit == before.first_unit and this.end_unit == before.end_unit
            if joins and not status.bundle_stride:
                status.bundle_stride = this.weight - before.weight
            joins &= this.weight - before.weight == status.bundle_stride != 0
        lists[BUNDLE, i] = lists[BUNDLE, i - 1] if joins else i
    for tile in range(0, stage.inputs, LANES):
        is_one_to_one = stage.width == 1 and tile + LANES <= stage.inputs
        for i in range(tile, tile + LANES):
            is_one_to_one = is_one_to_one and starts[i + 1] - starts[i] == 1
            is_one_to_one = (
                is_one_to_one and runs[starts[i]].first_unit - i == runs[starts[tile]].first_unit - tile
            )
            if is_one_to_one:
                rows[ONLY_WEIGHT, i] = program.numbers[runs[starts[i]].weight + runs[starts[i]].first_unit]
        lists[FIRST_UNIT_FED, tile // LANES] = runs[starts[tile]].first_unit if is_one_to_one else -1


@subroutine
def add_one_to_one(walk: Walk, rows: Floats, tile: int, unit: int) -> None:
    """Add the changes of a tile of inputs to the units from `unit` on."""
    weight = load(rows[ONLY_WEIGHT], tile)
    value = load(rows[VALUE], tile) - load(rows[KNOWN_VALUE], tile)
    slope = load(rows[SLOPE], tile) - load(rows[KNOWN_SLOPE], tile)
    _add_to_pending(walk, unit, weight * value, weight * slope)


@subroutine
def _add_to_pending(walk: Walk, unit: int, value: Any, slope: Any) -> None:
    store(walk.pending[0], unit, load(walk.pending[0], unit) + value)
    store(walk.pending[1], unit, load(walk.pending[1], unit) + slope)


@subroutine
def add_bundle(
    program: Program, walk: Walk, k: int, bundle: int, listed: np.uintp, reached: tuple[int, int]
) -> tuple[int, int]:
    """Add the `listed` changes, which are all in one bundle, and widen the range of units reached."""
    if not listed:
        return reached
    stage, rows, stride = program.stages[k], stage_rows(walk, k), walk.statuses[k].bundle_stride
    changed, values, slopes = stage_lists(walk, k)[CHANGED], rows[VALUE_CHANGE], rows[SLOPE_CHANGE]
    source, (low, high), numbers = stage.first_source + bundle, reached, program.numbers
    for run in program.runs[program.first_runs[source] : program.first_runs[source + 1]]:
        j, end, weights = np.intp(run.first_unit), np.intp(run.end_unit), run.weight - bundle * stride
        low, high = min(low, j), max(high, end)
        while j < end:
            if stage.width < NARROWEST_TILE:
                for entry in range(listed):
                    weight = numbers[np.uintp(weights + changed[entry] * stride + j)]
                    walk.pending[0, np.uintp(j)] += weight * values[entry]
                    walk.pending[1, np.uintp(j)] += weight * slopes[entry]
                j += 1
                continue
            value, slope = full(rows, 0), full(rows, 0)
            if j + LANES < end:
                # Two tiles at once hide the wait for each sum.
                next_value, next_slope = full(rows, 0), full(rows, 0)
                for entry in range(listed):
                    place = weights + changed[entry] * stride + j
                    first, second = load(numbers, place), load(numbers, place + LANES)
                    value = multiply_add(first, values[entry], value)
                    slope = multiply_add(first, slopes[entry], slope)
                    next_value = multiply_add(second, values[entry], next_value)
                    next_slope = multiply_add(second, slopes[entry], next_slope)
                _add_to_pending(walk, j + LANES, next_value, next_slope)
            else:
                for entry in range(listed):
                    first = load(numbers, weights + changed[entry] * stride + j)
                    value = multiply_add(first, values[entry], value)
                    slope = multiply_add(first, slopes[entry], slope)
            _add_to_pending(walk, j, value, slope)
            j += 2 * LANES
    return low, high
