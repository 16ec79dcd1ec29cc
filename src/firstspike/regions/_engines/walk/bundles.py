"""These functions multiply the changes of a linear stage's inputs by its weights, into `Walk.pending`.

A bundle is a range of inputs that reach the same units, and whose weights lie `bundle_stride` apart. Its
marks fit into one word. In a residual sum or a scaling, a tile of inputs feeds a tile of units one to one.
"""

from typing import Any

import numpy as np

from firstspike._runtime.compiled import subroutine
from firstspike._runtime.short_loops import inlined_subroutine
from firstspike._runtime.simd import full, load, lowest_bit, multiply_add, prefetch, store
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import LANES, NARROWEST_TILE, Program
from firstspike.regions._engines.walk.changes import MARKS_IN_A_WORD, mark
from firstspike.regions._engines.walk.rows import BUNDLE_STARTS, FIRST_UNIT_FED, MARKS, ONLY_WEIGHT
from firstspike.regions._engines.walk.state import Walk, stage_lists, stage_rows

_MOST_PLACES = 64
"""A larger kernel is not worth a pass over the bundles for each of its places."""


@subroutine
def find_bundles(program: Program, walk: Walk, k: int) -> None:
    """Mark the first input of each bundle, and find the tiles that feed their units one to one."""
    stage, status = program.stages[k], walk.statuses[k]
    rows, lists, runs = stage_rows(walk, k), stage_lists(walk, k), program.runs
    starts = program.first_runs[stage.first_source :]
    for i in range(stage.inputs):
        count = starts[i + 1] - starts[i]
        joins = i % MARKS_IN_A_WORD != 0 and count == starts[i] - starts[i - 1]
        for run in range(starts[i], starts[i + 1] if joins else 0):
            this, before = runs[run], runs[run - count]
            joins &= this.first_unit == before.first_unit and this.end_unit == before.end_unit
            if joins and not status.bundle_stride:
                status.bundle_stride = this.weight - before.weight
            joins &= this.weight - before.weight == status.bundle_stride != 0
        if not joins:
            mark(lists[BUNDLE_STARTS], i, 1)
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
    weight, changes = load(rows[ONLY_WEIGHT], tile), walk.input_changes
    _add_to_pending(walk, unit, weight * load(changes[0], tile), weight * load(changes[1], tile))


@subroutine
def _add_to_pending(walk: Walk, unit: int, value: Any, slope: Any) -> None:
    store(walk.pending[0], unit, load(walk.pending[0], unit) + value)
    store(walk.pending[1], unit, load(walk.pending[1], unit) + slope)


@subroutine
def list_bundles(program: Program, walk: Walk, k: int) -> int:
    """List in `walk.bundles` those that have a marked input, and return their number."""
    stage, lists, listed = program.stages[k], stage_lists(walk, k), 0
    for word in range(np.uintp(stage.inputs // MARKS_IN_A_WORD + 1)):
        marks, starts = np.uint64(lists[MARKS, word]), np.uint64(lists[BUNDLE_STARTS, word])
        while marks:
            bit, starts = lowest_bit(starts), starts & (starts - np.uint64(1))
            # These are the bits from the next start on, or none if this bundle is the word's last.
            later = starts | (np.uint64(0) - starts)
            bundle = walk.bundles[np.uintp(listed)]
            bundle.marks, marks = (marks & ~later) >> np.uint64(bit), marks & later
            bundle.first_input = np.intp(word) * MARKS_IN_A_WORD + bit
            listed += bundle.marks != 0
    return listed


@subroutine
def add_bundles(program: Program, walk: Walk, k: int, listed: int) -> tuple[int, int]:
    """Add the changes of the listed bundles, and return the range of units that they reach.

    The places of a convolution's kernel are taken one by one, so that their weights stay in the first cache.
    """
    stage, stride = program.stages[k], walk.statuses[k].bundle_stride
    low, high = _find_runs(program, walk, k, listed)
    places = min(max(stride // stage.row_length, 1), _MOST_PLACES)
    for place in range(places - 1, -1, -1):
        ahead = stage.weight + (place - 1) * stage.row_length
        end = stage.weight + stage.taps * stage.row_length if place else ahead
        for bundle in walk.bundles[:listed]:
            while bundle.next_run < bundle.end_run:
                run = program.runs[np.uintp(bundle.next_run)]
                if place and run.weight + run.first_unit < bundle.first_weight + place * stage.row_length:
                    break
                # Meanwhile the weights of the next place are fetched, for two inputs at a time.
                for _ in range(2 if ahead < end else 0):
                    for column in range(0, stage.row_length, LANES):
                        prefetch(program.numbers, ahead + column)
                    ahead += stride
                _add_run(program.numbers, walk, bundle, run, stride, stage.width < NARROWEST_TILE)
                bundle.next_run += 1
    return low, high


@subroutine
def _find_runs(program: Program, walk: Walk, k: int, listed: int) -> tuple[int, int]:
    """Give each listed bundle its runs, and return the range of their units.

    These reads miss the cache. In a loop of their own, they wait side by side.
    """
    stage, stride = program.stages[k], walk.statuses[k].bundle_stride
    low, high, starts = stage.units, 0, program.first_runs[stage.first_source :]
    for bundle in walk.bundles[:listed]:
        bundle.next_run, bundle.end_run = starts[bundle.first_input], starts[bundle.first_input + 1]
    for bundle in walk.bundles[:listed]:
        if bundle.next_run < bundle.end_run:
            first, last = program.runs[bundle.next_run], program.runs[bundle.end_run - 1]
            low, high = min(low, first.first_unit), max(high, last.end_unit)
            offset = first.weight + first.first_unit - stage.weight
            bundle.first_weight = stage.weight + (offset // stride * stride if stride > 0 else 0)
    return low, high


@inlined_subroutine
def _add_run(numbers: Floats, walk: Walk, bundle: Any, run: Any, stride: int, is_narrow: bool) -> None:
    """Add the changes of one bundle to one run of the units that it reaches."""
    values, slopes = walk.input_changes[0, bundle.first_input :], walk.input_changes[1, bundle.first_input :]
    j, end = np.intp(run.first_unit), np.intp(run.end_unit)
    while j < end:
        marks, weights = bundle.marks, run.weight + j
        if is_narrow:
            while marks:
                i, marks = lowest_bit(marks), marks & (marks - np.uint64(1))
                walk.pending[0, np.uintp(j)] += numbers[np.uintp(weights + i * stride)] * values[np.uintp(i)]
                walk.pending[1, np.uintp(j)] += numbers[np.uintp(weights + i * stride)] * slopes[np.uintp(i)]
            j += 1
            continue
        value = slope = next_value = next_slope = full(numbers, 0)
        # Two tiles at once hide the wait for each sum.
        is_pair = j + LANES < end
        while marks:
            i, marks = lowest_bit(marks), marks & (marks - np.uint64(1))
            weight = load(numbers, weights + i * stride)
            value = multiply_add(weight, values[np.uintp(i)], value)
            slope = multiply_add(weight, slopes[np.uintp(i)], slope)
            if is_pair:
                weight = load(numbers, weights + i * stride + LANES)
                next_value = multiply_add(weight, values[np.uintp(i)], next_value)
                next_slope = multiply_add(weight, slopes[np.uintp(i)], next_slope)
        _add_to_pending(walk, j, value, slope)
        if is_pair:
            _add_to_pending(walk, j + LANES, next_value, next_slope)
        j += 2 * LANES
