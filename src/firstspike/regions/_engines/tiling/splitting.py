"""These kernels split a cell by the states of one of its open units."""

from typing import Any

import numpy as np

from firstspike._runtime.records import copy_record
from firstspike._runtime.short_loops import inlined_subroutine, short_subroutine
from firstspike.regions._engines.program import (
    EXTREME,
    SIGNED,
    X_SLOPE,
    Y_SLOPE,
    Program,
    scramble,
)
from firstspike.regions._engines.ties import CROSSES, OUTSIDE, is_doubtful, sign_of
from firstspike.regions._engines.tiling.extreme import carve_winner, gather_candidates, outcome_of_window
from firstspike.regions._engines.tiling.narrowing import simple_outcome, solved_state
from firstspike.regions._engines.tiling.neuron import carve, gather, solve, spike_form
from firstspike.regions._engines.tiling.polygon import (
    Form,
    area,
    at,
    constant,
    copy,
    extent,
    inner_point,
    is_doubtful_at,
    locate,
    locate_warily,
    perimeter,
    plus,
    read,
    split,
    spread,
    tolerance,
    write,
)
from firstspike.regions._engines.tiling.state import Tiler, postpones

Outcome = tuple[Form, np.uint64]
_ATTEMPTS = 4
_FEWEST_WORTH_HALVING, _MOST_HALVINGS = 6, 12


@short_subroutine
def branch(program: Program, tiler: Tiler, cell: Any, polygon: np.ndarray) -> bool:
    """Push the cell's children. Return False, and push none, if the cell must be handed on as a doubt.

    A unit that one line decides goes first, being cheapest.
    """
    tops, slots = tiler.tops[0], tiler.indices[cell.first_open : cell.first_open + cell.open]
    first_child, first_vertex = tops.cell, tops.vertex
    for turn in range(2 * len(slots)):
        # Starting at one end would cut sorted, parallel boundaries off one by one, in quadratic memory.
        choice = turn + len(slots) // 2
        while choice >= len(slots):
            choice -= len(slots)
        slot = slots[choice]
        unit = tiler.units[slot]
        if (turn < len(slots)) != (unit.simple != 0):
            continue
        if cell.is_wary and unit.simple and locate(read(unit.line), polygon) != CROSSES:
            continue
        slots[choice], slots[-1] = slots[-1], slot
        cell.open, cell.node = len(slots) - 1, unit.node
        _split_by(program, tiler, cell, polygon, unit)
        if not postpones(tiler, cell):
            return True
        slots[-1], slots[choice] = slots[choice], slot
        cell.open, tops.cell, tops.vertex = len(slots), first_child, first_vertex
    return _halve(program, tiler, cell, polygon)


@short_subroutine
def _halve(program: Program, tiler: Tiler, cell: Any, polygon: np.ndarray) -> bool:
    """Cut a cell in doubt across its middle, if a wide signed neuron may have many states in it.

    A doubt usually lies at one vertex, and rational arithmetic would take minutes for the whole cell. The cut
    makes no region, since a signed network's cells are matched by their patterns.
    """
    stage, undecided = program.stages[cell.stage], 0
    for slot in tiler.indices[cell.first_open : cell.first_open + cell.open]:
        undecided = max(undecided, tiler.units[slot].undecided)
    if not stage.windowed or undecided < _FEWEST_WORTH_HALVING or cell.halvings == _MOST_HALVINGS:
        return False
    left, right = extent((0.0, 1.0, 0.0, 0.0, 0.0), polygon)
    bottom, top = extent((0.0, 0.0, 1.0, 0.0, 0.0), polygon)
    (x, y), across = inner_point(polygon, np.intp(0)), 1.0 if right - left > top - bottom else 0.0
    middle = x if across else y
    line = -middle, across, 1 - across, abs(middle), 1.0
    if locate(line, polygon) != CROSSES:
        return False
    first_child, cell.node, cell.halvings = tiler.tops[0].cell, -1, cell.halvings + 1
    unchanged = constant(0.0), np.uint64(0)
    _push_both_sides(tiler, cell, polygon, line, stage.layer, unchanged, unchanged)
    _finish_children(tiler, cell, first_child)
    return True


@inlined_subroutine
def _push_both_sides(
    tiler: Tiler, cell: Any, polygon: np.ndarray, line: Form, layer: int, above: Outcome, below: Outcome
) -> None:
    tops = tiler.tops[0]
    inside = tiler.vertices[tops.vertex :][: len(polygon) + 1]
    outside = tiler.vertices[tops.vertex + len(inside) :]
    inner, outer = split(polygon, line, cell.name, layer, inside, outside)
    _push(tiler, cell, inner, *above)
    tops.vertex += len(inside) - inner
    _push(tiler, cell, outer, *below)


@inlined_subroutine
def _split_by(program: Program, tiler: Tiler, cell: Any, polygon: np.ndarray, unit: Any) -> None:
    stage, tops = program.stages[cell.stage], tiler.tops[0]
    first_child = tops.cell
    if unit.simple:
        above = simple_outcome(program, tiler, stage, unit, True)
        below = simple_outcome(program, tiler, stage, unit, False)
        _push_both_sides(tiler, cell, polygon, read(unit.line), stage.layer, above, below)
    elif stage.kind == EXTREME:
        _share_among_candidates(program, tiler, cell, polygon, unit)
    else:
        _peel(program, tiler, cell, polygon, unit)
    _finish_children(tiler, cell, first_child)


@inlined_subroutine
def _finish_children(tiler: Tiler, cell: Any, first_child: int) -> None:
    tops = tiler.tops[0]
    for child in tiler.cells[first_child : tops.cell]:
        child.is_wary = False
        child.share = cell.share / (tops.cell - first_child)
        child.vertex_top, child.unit_top, child.index_top = tops.vertex, tops.unit, tops.index
    if cell.task < 0:
        _share_by_area(tiler, tiler.cells[first_child : tops.cell], cell.share)


@short_subroutine
def _share_by_area(tiler: Tiler, children: np.ndarray, share: float) -> None:
    """Make the tasks even. A part stays equal for all, since regions may crowd into a small cell."""
    total = 0.0
    for child in children:
        child.share = abs(area(tiler.vertices[child.first_vertex :][: child.vertices])) + 1e-300
        total += child.share
    for child in children:
        child.share = share * (0.75 * child.share / total + 0.25 / len(children))


@short_subroutine
def _push(tiler: Tiler, parent: Any, vertices: int, form: Form, state: np.uint64) -> None:
    """Make a child of the vertices that lie at the top of the pool."""
    tops = tiler.tops[0]
    # The last slot holds the cell that is being worked on.
    if tops.cell + 1 >= len(tiler.cells):
        raise OverflowError
    copy_record(parent, tiler.cells[tops.cell])
    child = tiler.cells[tops.cell]
    child.first_vertex, child.vertices = tops.vertex, vertices
    child.pattern ^= state
    child.name = scramble(parent.name + np.uint64(tops.cell + 1))
    write(child.form, form)
    tops.cell, tops.vertex = tops.cell + 1, tops.vertex + vertices


@short_subroutine
def _share_among_candidates(
    program: Program, tiler: Tiler, cell: Any, polygon: np.ndarray, unit: Any
) -> None:
    """Give each input of a maximum the part of the cell where it wins."""
    stage, tops, scratch = program.stages[cell.stage], tiler.tops[0], tiler.scratch
    taps, first_child = tiler.indices[unit.first_undecided :][: unit.undecided], tops.cell
    gather_candidates(program, tiler, stage, unit.node, taps)
    for k in range(len(taps)):
        name = scramble(~cell.name + np.uint64(tops.cell))
        region = scratch.polygons[0, : carve_winner(stage, unit, scratch, polygon, k, name)]
        form, state = outcome_of_window(program, tiler, stage, unit.node, np.intp(taps[k]))
        _name_edges(program, tiler, cell, unit, region, form, name)
        if k + 1 == len(taps) and tops.cell == first_child and not len(region):
            # The whole cell is as thin as rounding, but an earlier boundary made it a region.
            region = polygon
        if len(region):
            copy(region, tiler.vertices[tops.vertex :])
            _push(tiler, cell, len(region), form, state)


@short_subroutine
def _peel(program: Program, tiler: Tiler, cell: Any, polygon: np.ndarray, unit: Any) -> None:
    """Find every state of a neuron: take the state at a point of what is left, and remove its region.

    No step across an edge is taken, so boundaries that coincide or meet in a point need no special care.
    """
    stage, tops, scratch, ends = program.stages[cell.stage], tiler.tops[0], tiler.scratch, tiler.piece_ends
    undecided = tiler.indices[unit.first_undecided : unit.first_undecided + unit.undecided]
    gather(program, stage, tiler.forms, unit.node, undecided, scratch.arrivals)
    convex, first_child, pieces, attempt = stage.kind != SIGNED or unit.monotone != 0, tops.cell, 1, 0
    tops.visit += 1
    copy(polygon, tiler.pieces)
    ends[0], ends[1] = 0, len(polygon)

    while pieces and not scratch.in_doubt[0]:
        piece = tiler.pieces[ends[pieces - 1] : ends[pieces]]
        state = solve(stage, unit, scratch, *inner_point(piece, attempt))
        key = solved_state(program.keys, tiler, unit, state[0], state[1])
        entry = tiler.seen[_slot(tiler.seen, key, tops.visit)]
        child = entry.cell if convex and entry.visit == tops.visit else -1
        if child < 0:
            name = scramble(~cell.name + np.uint64(tops.cell))
            count, _ = carve(stage, unit, scratch, polygon if convex else piece, state, name, False)
            form = spike_form(stage, unit, scratch, *state)
            if count:
                child = tops.cell
                entry.state, entry.visit, entry.cell = key, tops.visit, child
                if convex:
                    _name_edges(program, tiler, cell, unit, scratch.polygons[0, :count], form, name)
                copy(scratch.polygons[0, :count], tiler.vertices[tops.vertex :])
                _push(tiler, cell, count, form, key)
            elif attempt + 1 == _ATTEMPTS and pieces == 1 and tops.cell == first_child:
                # The whole cell is as thin as rounding, but an earlier boundary made it a region.
                copy(polygon, tiler.vertices[tops.vertex :])
                _push(tiler, cell, len(polygon), form, key)
        left = -1
        if child >= 0:
            region = tiler.vertices[tiler.cells[child].first_vertex :][: tiler.cells[child].vertices]
            left = _remove(tiler, pieces, region, stage.layer, not convex)
        if left >= 0:
            pieces, attempt = left, 0
        elif attempt + 1 < _ATTEMPTS:
            attempt += 1
        else:
            # No point of it has a state with an area: the piece is as thin as rounding.
            pieces, attempt = pieces - 1, 0
            scratch.in_doubt[0] |= is_doubtful(area(piece) / perimeter(piece), 0.0, 0.0, 1.0)


@short_subroutine
def _slot(seen: np.ndarray, key: np.uint64, visit: int) -> int:
    slot = np.intp(key & np.uint64(len(seen) - 1))
    while seen[slot].visit == visit and seen[slot].state != key:
        slot = (slot + 1) & (len(seen) - 1)
    return int(slot)


@short_subroutine
def _remove(tiler: Tiler, pieces: int, region: np.ndarray, layer: int, carved_from_it: bool) -> int:
    """Replace the top piece by its parts outside a region. Returns how many are left, or -1 if none goes."""
    ends, rest, spare = tiler.piece_ends, tiler.scratch.polygons[0], tiler.scratch.polygons[1]
    top, count = pieces - 1, ends[pieces] - ends[pieces - 1]
    copy(tiler.pieces[ends[top] : ends[pieces]], rest)
    for vertex in region:
        if vertex.layer != layer:
            continue
        if carved_from_it:
            # An edge's form is a distance, which has the box for its scale.
            place = locate_warily(read(vertex.edge), rest[:count], constant(0.0), 1.0, tiler.scratch.in_doubt)
        else:
            place = locate(read(vertex.edge), rest[:count])
        if top + 2 > len(ends):
            raise OverflowError
        if place == CROSSES:
            outside = tiler.pieces[ends[top] :]
            count, cut_off = split(rest[:count], read(vertex.edge), vertex.cut, layer, spare, outside)
            rest, spare = spare, rest
            ends[top + 1], top = ends[top] + cut_off, top + 1
        elif place == OUTSIDE and not carved_from_it:
            if top == pieces - 1:
                return -1
            copy(rest[:count], tiler.pieces[ends[top] :])
            ends[top + 1] = ends[top] + count
            return top + 1
    return top


@short_subroutine
def _name_edges(
    program: Program, tiler: Tiler, cell: Any, unit: Any, region: np.ndarray, spike: Form, name: np.uint64
) -> None:
    """Name each edge that was just cut by what is ahead and what is tied on it, as its other side will."""
    for k in range(len(region)):
        start, end = region[k], region[k + 1 if k + 1 < len(region) else 0]
        if start.cut - name > np.uint64(1 << 32):
            continue
        x, y, wobble = (start.x + end.x) / 2, (start.y + end.y) / 2, max(spread(start), spread(end))
        # This is kept apart from the names of descendants, which also come from scrambling small sums.
        cut = cell.name ^ np.uint64(1 << 63)
        for rival in range(unit.undecided + unit.timed):
            real = rival < unit.undecided
            moment = (
                read(tiler.scratch.arrivals[rival]) if real else constant(program.stages[cell.stage].deadline)
            )
            lead = plus(spike, -1.0, moment)
            slack = 2 * tolerance(lead, x, y) + (abs(lead[X_SLOPE]) + abs(lead[Y_SLOPE])) * wobble
            sign = sign_of(at(lead, x, y), slack)
            if not sign and is_doubtful_at(lead, x, y, moment, program.stages[cell.stage].scale):
                tiler.scratch.in_doubt[0] = True
            cut = scramble(cut + np.uint64(sign + 2))
        start.cut = cut
