"""Narrowing decides whatever no longer depends on where in a cell a point lies.

Only units and inputs that are still undecided go down to the cell's children, so the work per region does not
grow with the number of synapses.
"""

from typing import Any

import numpy as np

from firstspike._runtime.records import copy_record
from firstspike._runtime.short_loops import inlined_subroutine, short_subroutine
from firstspike._runtime.simd import all_less, load
from firstspike.regions._engines.program import (
    CONSTANT,
    EXTREME,
    HINGE,
    LANES,
    POSITIVE,
    SIGNED,
    Program,
    state_hash,
)
from firstspike.regions._engines.ties import CROSSES, INSIDE
from firstspike.regions._engines.tiling.extreme import keep_contenders, outcome_of_window
from firstspike.regions._engines.tiling.marking import CAUSAL, LATE, NO_BOUND, UNDECIDED, heard, mark_inputs
from firstspike.regions._engines.tiling.neuron import (
    NODE,
    WEIGHT,
    carve,
    crossing,
    gather,
    magnitude_of,
    node_form,
    rises,
    set_node_form,
    shortfall,
    solve,
    spike_form,
    synapse,
)
from firstspike.regions._engines.tiling.outline import UNSURE, locate_quickly
from firstspike.regions._engines.tiling.polygon import (
    Form,
    constant,
    locate_warily,
    plus,
    read,
    write,
)
from firstspike.regions._engines.tiling.screening import screen_hinges, screen_neurons
from firstspike.regions._engines.tiling.shrinking import shrink_around_spike, shrink_to_window
from firstspike.regions._engines.tiling.state import Tiler, postpones
from firstspike.regions._engines.tiling.window_screen import hear_tile, open_window, rank_inputs

_DECIDED = -1


@short_subroutine
def open_stage(program: Program, tiler: Tiler, cell: Any, polygon: np.ndarray) -> None:
    """List as open the units of the cell's stage whose state varies in it, and decide the others."""
    stage, tops = program.stages[cell.stage], tiler.tops[0]
    needed = stage.units * (1 if stage.kind == HINGE else 2 * stage.taps + 1)
    if tops.unit + 2 * stage.units > len(tiler.units) or tops.index + needed > len(tiler.indices):
        raise OverflowError
    cell.first_open, cell.open = tops.index, 0
    tops.index += stage.units
    if stage.screened and stage.kind == HINGE:
        screen_hinges(program, stage, tiler.forms, polygon, tops.blur, tiler.clearance)
    elif stage.screened:
        # Above the tasks, all threads must do the same sums whatever each did before.
        screen_neurons(program, tiler, cell.stage, len(polygon), cell.task >= 0)
    shares_order = stage.windowed and stage.height
    ranks = rank_inputs(program, tiler, stage, polygon) if shares_order else 0
    for tile in range(0, stage.units, LANES):
        if shares_order:
            hear_tile(program, tiler, stage, tile, ranks)
        elif stage.screened and all_less(0, load(tiler.clearance, tile)):
            continue
        for j in range(tile, min(tile + LANES, stage.units)):
            if stage.screened and tiler.clearance[np.uintp(j)] > 0:
                continue
            unit_top, index_top = tops.unit, tops.index
            if shares_order:
                unit = _new_neuron(program, tiler, stage, stage.first_node + j)
                open_window(program, tiler, stage, unit, ranks)
                slot = _decide_signed(program, tiler, cell, polygon)
            elif stage.kind >= POSITIVE:
                slot = _open_neuron(program, tiler, cell, polygon, stage.first_node + j)
            else:
                slot = _open_kink(program, tiler, cell, polygon, stage.first_node + j)
            if slot == _DECIDED:
                tops.unit, tops.index = unit_top, index_top
            else:
                tiler.indices[cell.first_open + cell.open] = slot
                cell.open += 1


@short_subroutine
def _open_kink(program: Program, tiler: Tiler, cell: Any, polygon: np.ndarray, node: int) -> int:
    """Decide a hinge or a maximum, or return its slot."""
    stage, tops = program.stages[cell.stage], tiler.tops[0]
    unit = tiler.units[tops.unit]
    unit.node, unit.timed = node, False
    if stage.kind == EXTREME:
        unit.first_undecided, unit.undecided = tops.index, stage.taps
        for tap in range(stage.taps):
            tiler.indices[tops.index + tap] = tap
        return _narrow_extreme(program, tiler, cell, polygon)
    unit.simple = True
    write(unit.line, plus(_hinge_input(program, tiler, stage, node), -1.0, constant(stage.knot)))
    if _decide_by_line(program, tiler, cell, polygon, unit):
        return _DECIDED
    tops.unit += 1
    return tops.unit - 1


@inlined_subroutine
def _new_neuron(program: Program, tiler: Tiler, stage: Any, node: int) -> Any:
    """Make a unit just above the top of the pools, which has heard no input yet."""
    tops = tiler.tops[0]
    unit = tiler.units[tops.unit]
    unit.node, unit.members, unit.simple, unit.monotone = node, 0, False, False
    unit.drain = unit.opposing = program.drains[node]
    unit.weight, unit.folded_until = -unit.drain, -np.inf
    unit.first_undecided, unit.undecided, unit.timed = tops.index, 0, stage.deadline < np.inf
    return unit


@inlined_subroutine
def _open_neuron(program: Program, tiler: Tiler, cell: Any, polygon: np.ndarray, node: int) -> int:
    """Decide a neuron, or return its slot."""
    stage, tops = program.stages[cell.stage], tiler.tops[0]
    unit = _new_neuron(program, tiler, stage, node)
    write(unit.charge, constant(program.levels[node]))
    write(unit.line, node_form(tiler.forms, node) if stage.screened else NO_BOUND)
    for i in range(stage.inputs):
        arrival, weight = synapse(program.numbers, program.sources, stage, tiler.forms, node, i)
        k = np.uintp(unit.undecided)
        tiler.indices[np.uintp(tops.index) + k] = i
        write(tiler.scratch.arrivals[k], arrival)
        tiler.scratch.arrivals[k, WEIGHT] = weight
        tiler.scratch.arrivals[k, NODE] = program.sources[np.uintp(stage.first_source + i)]
        unit.undecided += weight != 0 and arrival[CONSTANT] < np.inf
    if stage.drained and stage.kind == POSITIVE:
        weight = unit.weight
        for row in tiler.scratch.arrivals[: unit.undecided]:
            weight += row[WEIGHT]
        unit.undecided *= rises(unit, weight)
    tops.unit, tops.index = tops.unit + 1, tops.index + unit.undecided
    return _narrow_neuron(program, tiler, cell, polygon, tops.unit - 1)


@short_subroutine
def narrow(program: Program, tiler: Tiler, cell: Any, polygon: np.ndarray) -> None:
    """Go through the units that were open in the parent cell."""
    stage, tops = program.stages[cell.stage], tiler.tops[0]
    needed = cell.open * (1 if stage.kind == HINGE else stage.taps + 1)
    if tops.unit + cell.open > len(tiler.units) or tops.index + needed > len(tiler.indices):
        raise OverflowError
    inherited = tiler.indices[cell.first_open : cell.first_open + cell.open]
    cell.first_open, cell.open = tops.index, 0
    tops.index += len(inherited)
    for entry in inherited:
        slot, unit = int(np.intp(entry)), tiler.units[entry]
        if unit.simple:
            slot = _DECIDED if _decide_by_line(program, tiler, cell, polygon, unit) else slot
        elif stage.kind == EXTREME:
            _copy_to_top(tiler, unit)
            slot = _narrow_extreme(program, tiler, cell, polygon)
        else:
            undecided = tiler.indices[unit.first_undecided : unit.first_undecided + unit.undecided]
            gather(program, stage, tiler.forms, unit.node, undecided, tiler.scratch.arrivals)
            slot = _narrow_neuron(program, tiler, cell, polygon, slot)
        if slot == _DECIDED:
            continue
        tiler.indices[cell.first_open + cell.open] = slot
        cell.open += 1


@inlined_subroutine
def _copy_to_top(tiler: Tiler, unit: Any) -> Any:
    """Copy a unit to just above the top of the pools, since the cell's siblings still need the parent's."""
    tops = tiler.tops[0]
    copy_record(unit, tiler.units[tops.unit])
    tiler.units[tops.unit].first_undecided = tops.index
    for k in range(unit.undecided):
        tiler.indices[tops.index + k] = tiler.indices[unit.first_undecided + k]
    return tiler.units[tops.unit]


@inlined_subroutine
def simple_outcome(
    program: Program, tiler: Tiler, stage: Any, unit: Any, positive: bool
) -> tuple[Form, np.uint64]:
    """Return the form and state of a unit on one side of the line that decides it."""
    if stage.kind == HINGE:
        factor = stage.on_slope if positive else program.off_slopes[unit.node]
        if factor:
            form = plus(constant(stage.lift), factor, _hinge_input(program, tiler, stage, unit.node))
        else:
            form = constant(stage.rest) if stage.rest < np.inf else (np.inf, 0.0, 0.0, 0.0, 0.0)
        return form, program.keys[unit.node] if positive else np.uint64(0)
    if stage.kind == EXTREME:
        tap = np.intp(tiler.indices[unit.first_undecided + positive])
        return outcome_of_window(program, tiler, stage, unit.node, tap)
    charge, weight, members = read(unit.charge), unit.weight, unit.members
    if positive:
        i = tiler.indices[unit.first_undecided]
        arrival, added = synapse(program.numbers, program.sources, stage, tiler.forms, unit.node, i)
        charge, weight, members = plus(charge, added, arrival), weight + added, members + program.keys[i]
    return crossing(unit, charge, weight), state_hash(program.keys[unit.node], members)


@inlined_subroutine
def _hinge_input(program: Program, tiler: Tiler, stage: Any, node: int) -> Form:
    source = program.sources[stage.first_source + node - stage.first_node]
    return plus(node_form(tiler.forms, source), 1.0, constant(program.levels[node]))


@inlined_subroutine
def _decide_by_line(program: Program, tiler: Tiler, cell: Any, polygon: np.ndarray, unit: Any) -> bool:
    """Give a unit its state, unless its line crosses the cell."""
    place = locate_quickly(tiler, read(unit.line))
    if place == UNSURE:
        place = _locate_near_a_tie(program, tiler, program.stages[cell.stage], polygon, unit)
        place = CROSSES if postpones(tiler, cell) else place
    if place != CROSSES:
        form, state = simple_outcome(program, tiler, program.stages[cell.stage], unit, place == INSIDE)
        set_node_form(tiler.forms, unit.node, form)
        cell.pattern ^= state
    return place != CROSSES


@short_subroutine
def _locate_near_a_tie(program: Program, tiler: Tiler, stage: Any, polygon: np.ndarray, unit: Any) -> int:
    level, scale = constant(stage.knot), stage.scale
    if stage.kind == EXTREME:
        level, _ = outcome_of_window(
            program, tiler, stage, unit.node, np.intp(tiler.indices[unit.first_undecided])
        )
    elif stage.kind != HINGE:
        level, scale = read(unit.charge), scale * magnitude_of(unit, unit.weight)
    return locate_warily(read(unit.line), polygon, level, scale, tiler.scratch.in_doubt)


@short_subroutine
def _narrow_extreme(program: Program, tiler: Tiler, cell: Any, polygon: np.ndarray) -> int:
    """Decide the maximum that lies just above the top of the pools, or return its slot."""
    stage, tops = program.stages[cell.stage], tiler.tops[0]
    unit = tiler.units[tops.unit]
    keep_contenders(program, tiler, cell, unit, polygon)
    if unit.undecided == 1:
        form, state = outcome_of_window(program, tiler, stage, unit.node, np.intp(tiler.indices[tops.index]))
        set_node_form(tiler.forms, unit.node, form)
        cell.pattern ^= state
        return _DECIDED
    tops.unit, tops.index = tops.unit + 1, tops.index + unit.undecided
    return tops.unit - 1


@short_subroutine
def solved_state(keys: np.ndarray, tiler: Tiler, unit: Any, came: int, fires: bool) -> np.uint64:
    members = unit.members
    for rank in range(came):
        members += keys[tiler.indices[unit.first_undecided + tiler.scratch.order[rank]]]
    return state_hash(keys[unit.node], members if fires else np.uint64(0))


@inlined_subroutine
def _decide_by_state(program: Program, tiler: Tiler, cell: Any, polygon: np.ndarray, unit: Any) -> bool:
    """Give a neuron the state that it has at the inner point, unless that fails somewhere in the cell."""
    stage, scratch = program.stages[cell.stage], tiler.scratch
    state = solve(stage, unit, scratch, tiler.outline[0, 0], tiler.outline[1, 0])
    is_cut = carve(stage, unit, scratch, polygon, state, cell.name, True)[1]
    if postpones(tiler, cell) or is_cut:
        return False
    set_node_form(tiler.forms, unit.node, spike_form(stage, unit, scratch, *state))
    cell.pattern ^= solved_state(program.keys, tiler, unit, state[0], state[1])
    return True


@short_subroutine
def _decide_signed(program: Program, tiler: Tiler, cell: Any, polygon: np.ndarray) -> int:
    """Decide the windowed neuron that lies just above the top of the pools, or return its slot."""
    tops = tiler.tops[0]
    unit = tiler.units[tops.unit]
    if unit.monotone and unit.undecided > 1:
        shrink_around_spike(program, tiler, unit)
    if not unit.monotone:
        if _decide_by_state(program, tiler, cell, polygon, unit):
            return _DECIDED
    elif not unit.undecided:
        set_node_form(tiler.forms, unit.node, crossing(unit, read(unit.charge), unit.weight))
        cell.pattern ^= state_hash(program.keys[unit.node], unit.members)
        return _DECIDED
    elif unit.undecided == 1:
        unit.simple, arrival = True, read(tiler.scratch.arrivals[0])
        write(unit.line, shortfall(read(unit.charge), unit.weight, magnitude_of(unit, unit.weight), arrival))
        if _decide_by_line(program, tiler, cell, polygon, unit):
            return _DECIDED
    tops.unit, tops.index = tops.unit + 1, tops.index + unit.undecided
    return tops.unit - 1


@short_subroutine
def _narrow_neuron(program: Program, tiler: Tiler, cell: Any, polygon: np.ndarray, slot: int) -> int:
    """Decide a neuron whose arrivals are in the scratch, or return the slot of what is left undecided."""
    stage, unit, scratch = program.stages[cell.stage], tiler.units[slot], tiler.scratch
    if stage.windowed:
        rest = _copy_to_top(tiler, unit)
        if not rest.monotone:
            shrink_to_window(program, tiler, stage, rest)
        return int(_decide_signed(program, tiler, cell, polygon))
    if stage.kind == SIGNED or not (unit.undecided or unit.weight > 0):
        return _DECIDED if _decide_by_state(program, tiler, cell, polygon, unit) else slot

    arrivals, marks, tops = scratch.arrivals[: unit.undecided], scratch.marks, tiler.tops[0]
    undecided = tiler.indices[unit.first_undecided : unit.first_undecided + unit.undecided]
    bound, members, any_undecided, timed = mark_inputs(program, tiler, stage, unit)
    if timed == LATE:
        set_node_form(tiler.forms, unit.node, constant(stage.deadline))
        return _DECIDED
    if not (any_undecided or timed):
        set_node_form(tiler.forms, unit.node, bound)
        cell.pattern ^= state_hash(program.keys[unit.node], members)
        return _DECIDED

    copy_record(unit, tiler.units[tops.unit])
    rest = tiler.units[tops.unit]
    rest.first_undecided, rest.undecided, rest.timed = tops.index, 0, timed
    charge, weight, members, left, last = read(unit.charge), unit.weight, unit.members, 0, 0
    # These products stand for branches, which would be mispredicted.
    for k in range(len(arrivals)):
        key, stays = program.keys[undecided[k]], marks[k] == UNDECIDED
        charge, weight, members = heard(charge, weight, members, arrivals[k], key, marks[k] == CAUSAL)
        tiler.indices[np.uintp(tops.index + left)] = undecided[k]
        left, last = left + stays, max(last, k * stays)
    rest.weight, rest.members, rest.undecided = weight, members, left
    write(rest.charge, charge)
    write(rest.line, bound)
    if rest.undecided == 1 and rises(rest, weight) and not timed:
        rest.simple = True
        write(rest.line, shortfall(charge, weight, magnitude_of(rest, weight), read(arrivals[last])))
        if _decide_by_line(program, tiler, cell, polygon, rest):
            return _DECIDED
    tops.unit, tops.index = tops.unit + 1, tops.index + rest.undecided
    return tops.unit - 1
