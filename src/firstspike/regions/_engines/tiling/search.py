"""The search goes depth first over cells, in calls short enough to be interrupted.

Every thread walks the top of the same tree. Each subtree that is small enough is a task. Tasks are numbered
in order, and each goes to whichever thread draws its number.
"""

from typing import Any, NamedTuple

import numpy as np

from firstspike._runtime.by_reference import by_reference
from firstspike._runtime.compiled import lean_kernel
from firstspike._runtime.records import copy_record
from firstspike._runtime.short_loops import short_subroutine
from firstspike._runtime.simd import take_number
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import (
    CONSTANT,
    LINEAR,
    SIGNED,
    Program,
)
from firstspike.regions._engines.tiling.linear import (
    apply_linear,
    set_aside_open_units,
    settle_outputs,
    sum_inputs,
)
from firstspike.regions._engines.tiling.narrowing import narrow, open_stage
from firstspike.regions._engines.tiling.neuron import node_form, set_node_form
from firstspike.regions._engines.tiling.outline import trace
from firstspike.regions._engines.tiling.polygon import area, read, spread
from firstspike.regions._engines.tiling.precision import catch_up, check_units
from firstspike.regions._engines.tiling.splitting import branch
from firstspike.regions._engines.tiling.state import Tiler

TILE = np.dtype([("area", np.float64), ("pattern", np.uint64), ("corners", np.int32), ("task", np.int32)])
CORNER = np.dtype(
    [
        ("x", np.float64),
        ("y", np.float64),
        ("cut", np.uint64),
        ("spread", np.float32),
        ("layer", np.int16),
        # This is a short hash of the tile's pattern up to that layer.
        ("state", np.uint16),
    ]
)


class Tiles(NamedTuple):
    """A call puts its tiles into these arrays. Those that are not wanted are empty."""

    tiles: np.ndarray
    corners: np.ndarray
    outputs: Floats
    """The maps of the outputs have the shape `[tiles, outputs, 3]`, and their `sizes` lack the last axis."""
    sizes: Floats


@lean_kernel
def advance(
    arrays: Program,
    state: Tiler,
    counter: np.ndarray,
    part: int,
    parts: int,
    tasks: int,
    wanted: Tiles,
    steps: int,
) -> None:
    """Take up to `steps` cells from the stack, and add their tiles to the results until they are full.

    The search also pauses at a doubt. The `open` units of the cell in hand are then all in doubt.
    """
    program, tiler, results = by_reference(arrays), by_reference(state), by_reference(wanted)
    tops, cell = tiler.tops[0], tiler.cells[-1]
    tops.hands_on = False
    for _ in range(steps):
        if not tops.cell or tops.hands_on:
            break
        fits = not len(results.corners) or tops.corners + tiler.cells[tops.cell - 1].vertices <= len(
            results.corners
        )
        if not (fits or tops.corners):
            raise OverflowError
        tops.full = not fits or tops.tiles == len(results.tiles)
        if tops.full:
            break
        tops.cell -= 1
        copy_record(tiler.cells[tops.cell], tiler.cells[-1])
        tops.vertex, tops.unit, tops.index = cell.vertex_top, cell.unit_top, cell.index_top
        polygon = tiler.vertices[cell.first_vertex : cell.first_vertex + cell.vertices]
        # A large cell from which many slivers were cut has a small share, but much work.
        is_task = cell.task < 0 and max(cell.share, area(polygon) / tops.area) * tasks <= 1
        if is_task and not _claim(tops, cell, counter, part, parts):
            continue
        tops.traced = min(tops.traced, max(cell.stage, 0))
        if cell.node >= 0:
            set_node_form(tiler.forms, cell.node, read(cell.form))
        if cell.open or (
            cell.stage + 1 < len(program.stages) and not program.stages[cell.stage + 1].trailing
        ):
            trace(tiler, polygon)
        if cell.open:
            narrow(program, tiler, cell, polygon)
        while not cell.open:
            last = cell.stage + 1 == len(program.stages)
            if cell.stage >= 0 and (len(results.outputs) > 0 if last else program.stages[cell.stage].checked):
                check_units(program, tiler, cell.stage, polygon)
            if cell.stage >= 0:
                tiler.patterns[program.stages[cell.stage].layer + 1] = cell.pattern
            if last:
                break
            cell.stage += 1
            if not _enter(program, tiler, cell, polygon, len(results.outputs) > 0):
                tops.silenced_layer, tops.cell = program.stages[cell.stage].layer, 0
                return
        if cell.open:
            if len(results.outputs):
                settle_outputs(program, tiler, cell)
            if branch(program, tiler, cell, polygon):
                continue
        if cell.task >= 0 or _claim(tops, cell, counter, part, parts):
            tops.hands_on, tops.done = cell.open > 0, tops.done + area(polygon) / tops.area
            if not cell.open:
                _record_tile(program, tiler, cell, polygon, results)


@short_subroutine
def _record_tile(program: Program, tiler: Tiler, cell: Any, polygon: np.ndarray, results: Tiles) -> None:
    tops = tiler.tops[0]
    for vertex in polygon[: len(results.corners)]:
        corner = results.corners[tops.corners]
        corner.x, corner.y, corner.cut = vertex.x, vertex.y, vertex.cut
        corner.spread, corner.layer = spread(vertex), vertex.layer
        corner.state = tiler.patterns[np.uintp(vertex.layer + 1)]
        tops.corners += 1
    tile = results.tiles[tops.tiles]
    tile.area, tile.pattern, tile.corners, tile.task = (
        area(polygon),
        cell.pattern,
        len(polygon),
        cell.task,
    )
    for k in range(len(program.outputs) if len(results.outputs) else 0):
        value, x, y, size, slope_size = node_form(tiler.forms, program.outputs[k])
        form = results.outputs[np.uintp(tops.tiles), np.uintp(k)]
        form[0], form[1], form[2] = value, x, y
        results.sizes[np.uintp(tops.tiles), np.uintp(k)] = size + slope_size if value < np.inf else 0.0
    tops.tiles += 1


@short_subroutine
def _claim(tops: Any, cell: Any, counter: np.ndarray, part: int, parts: int) -> bool:
    cell.task = tops.tasks_seen
    tops.tasks_seen += 1
    if cell.task % parts != part:
        return False
    if tops.task_held < cell.task // parts:
        tops.task_held = take_number(counter)
    return tops.task_held == cell.task // parts


@short_subroutine
def _enter(program: Program, tiler: Tiler, cell: Any, polygon: np.ndarray, wants_outputs: bool) -> bool:
    """Begin the cell's stage. Return False if it is affine and one of its inputs is silent."""
    k, forms = cell.stage, tiler.forms
    stage = program.stages[k]
    if stage.kind == LINEAR:
        if stage.may_hear_silence:
            for source in program.sources[stage.first_source : stage.first_source + stage.inputs]:
                if forms[CONSTANT, source] == np.inf:
                    return False
        if wants_outputs or not stage.trailing:
            apply_linear(program, tiler, cell)
        return True

    if stage.kind == SIGNED and not stage.windowed:
        catch_up(program, tiler, k, polygon)
    open_stage(program, tiler, cell, polygon)
    if k + 1 < len(program.stages) and program.stages[k + 1].follows_units:
        following = program.stages[k + 1]
        if wants_outputs or not following.trailing:
            # The units that are decided now add the same to the next stage in every descendant of this cell.
            set_aside_open_units(program, tiler, cell, tiler.varying[k + 1])
            sum_inputs(program, forms, following, tiler.sums[k + 1])
    return True
