"""A unit publishes its new form to the stages that read it, and marks it there as changed.

A positive stage gets a list of its changes. Every other stage has one bit for each input, its *marks*, so
that it can visit only the tiles that have changed, and those in order.
"""

from typing import Any

import numpy as np

from firstspike._runtime.compiled import subroutine
from firstspike._runtime.short_loops import inlined_subroutine
from firstspike._runtime.simd import bits_where_less, full, load, lowest_bit, store, where_equal, where_less
from firstspike._runtime.simd_layout import store_first
from firstspike._support.arrays import Indices
from firstspike.regions._engines.program import CONSTANT, CONSTANT_SIZE, LANES, X_SLOPE, Program
from firstspike.regions._engines.walk.rows import (
    CHANGED,
    MARKS,
    SIZE,
    SLOPE,
    SLOPE_CHANGE,
    TILE_READ_AT,
    TILE_READER,
    VALUE,
    VALUE_CHANGE,
)
from firstspike.regions._engines.walk.state import BY_CROSSINGS, Walk, stage_lists, stage_rows

MARKS_IN_A_WORD = 64
_ALL_LANES = (1 << LANES) - 1
_MOST_TILE_READERS, _NOT_WHOLE = 4, -1
"""A tile's entries in `TILE_READER` end at a zero, since the first stage reads no units."""


@subroutine
def wake(walk: Walk, k: int, changes: int) -> None:
    """Count some changes among the inputs of a stage, so that it runs in this step."""
    walk.statuses[np.uintp(k)].changes += changes
    walk.group_due[tile_number(k)] = 0


@subroutine
def tile_number(first: int) -> np.uintp:
    """Number the tile that holds an input or a unit. Unsigned numbers divide and index more cheaply."""
    return np.uintp(first) // np.uintp(LANES)


@subroutine
def _word_and_bit(i: int) -> tuple[np.uintp, int]:
    return np.uintp(i) // np.uintp(MARKS_IN_A_WORD), i & (MARKS_IN_A_WORD - 1)


@subroutine
def mark(marks: Indices, first: int, lanes: int) -> None:
    """Mark the inputs from `first` on whose bits are set in `lanes`. They must lie in one tile."""
    word, bit = _word_and_bit(first)
    marks[word] |= lanes << bit


@subroutine
def unmark_tile(marks: Indices, tile: int) -> None:
    word, bit = _word_and_bit(tile)
    marks[word] &= ~(_ALL_LANES << bit)


@subroutine
def marked_lanes(marks: Indices, tile: int) -> int:
    word, bit = _word_and_bit(tile)
    return marks[word] >> bit & _ALL_LANES


@subroutine
def next_marked_tile(marks: Indices, tile: int, inputs: int) -> int:
    """Return the first tile from `tile` on that has a mark, or else a number past the last input."""
    while tile < inputs:
        word, bit = _word_and_bit(tile)
        if marks[word] >> bit:
            return tile + (lowest_bit(np.uint64(marks[word] >> bit)) & -LANES)
        tile += MARKS_IN_A_WORD - bit
    return tile


@subroutine
def mark_all(marks: Indices, inputs: int) -> None:
    for tile in range(0, inputs, LANES):
        mark(marks, tile, (1 << min(inputs - tile, LANES)) - 1)


@subroutine
def clear_marks(marks: Indices, inputs: int) -> None:
    for word in range(np.uintp(inputs // MARKS_IN_A_WORD + 1)):
        marks[word] = 0


@subroutine
def pop_lane(lanes: int) -> tuple[int, int]:
    """Return the first lane whose bit is set, and the bits of the others."""
    return lowest_bit(np.uint64(lanes)), lanes & (lanes - 1)


@subroutine
def publish(walk: Walk, number: int, value: float, slope: float, size: float) -> None:
    """Tell the stages that read a node of its new form. A positive stage may be told at most once a step."""
    node, column = walk.nodes[np.uintp(number)], np.uintp(number)
    walk.forms[CONSTANT, column], walk.forms[X_SLOPE, column] = value, slope
    walk.forms[CONSTANT_SIZE, column] = size
    for reader in range(np.uintp(node.first_reader), np.uintp(node.end_reader)):
        k, i = walk.readers[reader, 0], np.uintp(walk.readers[reader, 1])
        rows, status = stage_rows(walk, k), walk.statuses[np.uintp(k)]
        if value == rows[VALUE, i] and slope == rows[SLOPE, i] and walk.position[0].started:
            continue
        lists = stage_lists(walk, k)
        if status.method == BY_CROSSINGS:
            entry = np.uintp(status.changes)
            lists[CHANGED, entry] = i
            rows[VALUE_CHANGE, entry] = value - rows[VALUE, i]
            rows[SLOPE_CHANGE, entry] = slope - rows[SLOPE, i]
        else:
            mark(lists[MARKS], np.intp(i), 1)
        rows[VALUE, i], rows[SLOPE, i], rows[SIZE, i] = value, slope, size
        wake(walk, k, 1)


@inlined_subroutine
def publish_tile(program: Program, walk: Walk, k: int, tile: int, value: Any, slope: Any, size: Any) -> None:
    """Publish a tile of a stage's units. Its readers take it as a whole if they have it as a tile too."""
    stage, lists, forms = program.stages[np.uintp(k)], stage_lists(walk, k), walk.forms
    first, entries = stage.first_node + tile, np.intp(tile_number(tile)) * _MOST_TILE_READERS
    if not walk.position[0].started:
        _find_tile_readers(program, walk, k, tile)
    if lists[TILE_READER, np.uintp(entries)] == _NOT_WHOLE:
        _publish_each(walk, first, min(stage.units - tile, LANES), value, slope, size)
        return
    store(forms[CONSTANT], first, value)
    store(forms[X_SLOPE], first, slope)
    store(forms[CONSTANT_SIZE], first, size)
    for entry in range(np.uintp(entries), np.uintp(entries + _MOST_TILE_READERS)):
        later, i = lists[TILE_READER, entry], lists[TILE_READ_AT, entry]
        if not later:
            break
        rows = stage_rows(walk, later)
        differs = where_equal(value, load(rows[VALUE], i), where_equal(slope, load(rows[SLOPE], i), 0, 1), 1)
        differs = differs if walk.position[0].started else full(rows, 1)
        changed = bits_where_less(0, differs)
        if changed:
            store(rows[VALUE], i, value)
            store(rows[SLOPE], i, slope)
            store(rows[SIZE], i, where_less(0, differs, size, load(rows[SIZE], i)))
            mark(stage_lists(walk, later)[MARKS], i, np.intp(changed))
            wake(walk, later, LANES)


@subroutine
def _publish_each(walk: Walk, first: int, count: int, value: Any, slope: Any, size: Any) -> None:
    forms = walk.forms
    for row, lanes in (CONSTANT, value), (X_SLOPE, slope), (CONSTANT_SIZE, size):
        store_first(forms, row * forms.shape[1] + first, count, lanes)
    for node in range(first, first + count):
        publish(walk, node, forms[CONSTANT, node], forms[X_SLOPE, node], forms[CONSTANT_SIZE, node])


@subroutine
def _find_tile_readers(program: Program, walk: Walk, k: int, tile: int) -> None:
    """Copy the readers of a tile of units into its stage's lists, where they take few cache lines."""
    stage, lists, entry = program.stages[k], stage_lists(walk, k), tile // LANES * _MOST_TILE_READERS
    head = walk.nodes[stage.first_node + tile]
    is_few = head.end_reader - head.first_reader <= _MOST_TILE_READERS
    if not (is_few and tile + LANES <= stage.units and _is_read_whole(walk, stage.first_node + tile)):
        lists[TILE_READER, entry] = _NOT_WHOLE
        return
    for reader in range(head.first_reader, head.end_reader):
        lists[TILE_READER, entry], lists[TILE_READ_AT, entry] = (
            walk.readers[reader, 0],
            walk.readers[reader, 1],
        )
        entry += 1


@subroutine
def _is_read_whole(walk: Walk, first: int) -> bool:
    """Say whether each stage that reads a tile of nodes has them as one tile of its inputs, with marks."""
    head = walk.nodes[first]
    for lane in range(LANES):
        node = walk.nodes[first + lane]
        if node.end_reader - node.first_reader != head.end_reader - head.first_reader:
            return False
        for reader in range(node.end_reader - node.first_reader):
            k, i = walk.readers[head.first_reader + reader, 0], walk.readers[head.first_reader + reader, 1]
            pair = walk.readers[node.first_reader + reader]
            if i % LANES or pair[0] != k or pair[1] != i + lane or walk.statuses[k].method == BY_CROSSINGS:
                return False
    return True
