"""Deciding, for a cell, what no longer depends on where in the cell a point lies.

Only units and inputs that are still in doubt go down to the cell's children, so the work per region does not
grow with the number of synapses.
"""

from typing import Any

import numpy as np

from firstspike._compiled import subroutine
from firstspike.network.description import Floats
from firstspike.regions.program import RELU, SIGNED, Program, state_hash
from firstspike.regions.tiling.neuron import (
    NOW,
    WEIGHT,
    carve,
    gather,
    node_form,
    set_node_form,
    solve,
    spike_form,
    synapse,
)
from firstspike.regions.tiling.polygon import (
    CROSSES,
    INSIDE,
    OUTSIDE,
    Form,
    at,
    blur,
    constant,
    extent,
    inner_point,
    locate,
    margin,
    plus,
    read,
    times,
    write,
)
from firstspike.regions.tiling.screening import screen_neurons, screen_relu
from firstspike.regions.tiling.state import Tiler

_IN_DOUBT, _CAUSAL, _NOT_CAUSAL = range(3)
_DECIDED = -1


@subroutine
def open_stage(program: Program, tiler: Tiler, cell: Any, polygon: np.ndarray) -> None:
    """List as open the units of the cell's stage whose state varies in it, and decide the others."""
    stage, tops, length = program.stages[cell.stage], tiler.tops[0], blur(polygon)
    needed = stage.units * (1 if stage.kind == RELU else 2 * stage.inputs + 1)
    if tops.unit + 2 * stage.units > len(tiler.units) or tops.index + needed > len(tiler.indices):
        raise OverflowError
    cell.first_open, cell.open = tops.index, 0
    tops.index += stage.units
    x, y = inner_point(polygon, 0)
    if stage.screened and stage.kind == RELU:
        screen_relu(program, stage, tiler.forms, polygon, length, tiler.clearance)
    elif stage.screened:
        screen_neurons(program, stage, tiler.forms, polygon, length, x, y, tiler.screen, tiler.clearance)
    for j in range(stage.units):
        if stage.screened and tiler.clearance[np.uintp(j)] > 0:
            continue
        node, slot = stage.first_node + j, tops.unit
        unit = tiler.units[slot]
        if stage.kind == RELU:
            line = node_form(tiler.forms, program.sources[stage.first_source + j])
            line = plus(line, 1.0, constant(program.constants[0, node]))
            place = _locate_quickly(line, polygon, length)
            if place != CROSSES:
                set_node_form(tiler.forms, node, line if place == INSIDE else constant(0.0))
                cell.pattern ^= program.keys[node] if place == INSIDE else np.uint64(0)
                continue
            unit.node, unit.simple = node, True
            write(unit.line, line)
            tops.unit += 1
        else:
            unit.node, unit.weight, unit.members, unit.simple = node, 0, 0, False
            write(unit.charge, constant(program.constants[0, node]))
            unit.first_doubt, unit.doubts, unit.timed = tops.index, 0, stage.deadline < np.inf
            for i in range(stage.inputs):
                arrival, weight = synapse(program.numbers, program.sources, stage, tiler.forms, node, i)
                k = np.uintp(unit.doubts)
                tiler.indices[np.uintp(tops.index) + k] = i
                write(tiler.scratch.arrivals[k], arrival)
                tiler.scratch.arrivals[k, WEIGHT] = weight
                unit.doubts += weight != 0 and arrival[0] < np.inf
            before = tops.index
            tops.unit, tops.index = slot + 1, before + unit.doubts
            slot = _narrow_neuron(program, tiler, cell, polygon, slot, length, x, y)
            if slot == _DECIDED:
                tops.unit, tops.index = tops.unit - 1, before
                continue
        tiler.indices[cell.first_open + cell.open] = slot
        cell.open += 1


@subroutine
def narrow(program: Program, tiler: Tiler, cell: Any, polygon: np.ndarray) -> None:
    """Go through the units that were open in the parent cell."""
    stage, tops, length = program.stages[cell.stage], tiler.tops[0], blur(polygon)
    needed = cell.open * (1 if stage.kind == RELU else stage.inputs + 1)
    if tops.unit + cell.open > len(tiler.units) or tops.index + needed > len(tiler.indices):
        raise OverflowError
    inherited = tiler.indices[cell.first_open : cell.first_open + cell.open]
    cell.first_open, cell.open = tops.index, 0
    tops.index += len(inherited)
    for entry in inherited:
        slot, unit = np.intp(entry), tiler.units[entry]
        if unit.simple:
            place = _locate_quickly(read(unit.line), polygon, length)
            if place != CROSSES:
                form, state = simple_outcome(program, tiler, stage, unit, place == INSIDE)
                set_node_form(tiler.forms, unit.node, form)
                cell.pattern ^= state
                continue
        else:
            doubts = tiler.indices[unit.first_doubt : unit.first_doubt + unit.doubts]
            gather(program, stage, tiler.forms, unit.node, doubts, tiler.scratch.arrivals)
            x, y = inner_point(polygon, 0)
            slot = _narrow_neuron(program, tiler, cell, polygon, slot, length, x, y)
            if slot == _DECIDED:
                continue
        tiler.indices[cell.first_open + cell.open] = slot
        cell.open += 1


@subroutine
def simple_outcome(
    program: Program, tiler: Tiler, stage: Any, unit: Any, positive: bool
) -> tuple[Form, np.uint64]:
    """The form and state of a unit on one side of the line that decides it."""
    if stage.kind == RELU:
        return (read(unit.line), program.keys[unit.node]) if positive else (constant(0.0), np.uint64(0))
    charge, weight, members = read(unit.charge), unit.weight, unit.members
    if positive:
        i = tiler.indices[unit.first_doubt]
        arrival, own = synapse(program.numbers, program.sources, stage, tiler.forms, unit.node, i)
        charge, weight, members = plus(charge, own, arrival), weight + own, members + program.keys[i]
    return times(charge, 1 / weight), state_hash(program.keys[unit.node], members)


@subroutine
def solved_state(keys: np.ndarray, tiler: Tiler, unit: Any, came: int, fires: bool) -> np.uint64:
    members = unit.members
    for rank in range(came):
        members += keys[tiler.indices[unit.first_doubt + tiler.scratch.order[rank]]]
    return state_hash(keys[unit.node], members if fires else np.uint64(0))


@subroutine
def _locate_quickly(line: Form, polygon: np.ndarray, length: float) -> int:
    (low, high), sure = extent(line, polygon), margin(line, length)
    if low > sure:
        return INSIDE
    if high < -sure:
        return OUTSIDE
    return CROSSES if low < -sure and high > sure else locate(line, polygon)


@subroutine
def _narrow_neuron(
    program: Program,
    tiler: Tiler,
    cell: Any,
    polygon: np.ndarray,
    slot: int,
    length: float,
    x: float,
    y: float,
) -> int:
    """Decide a neuron whose arrivals are in the scratch, or return the slot of what is left in doubt."""
    stage, unit, scratch = program.stages[cell.stage], tiler.units[slot], tiler.scratch
    if stage.kind == SIGNED or not (unit.doubts or unit.weight):
        state = solve(stage, unit, scratch, x, y)
        if carve(stage, unit, scratch, polygon, state, cell.name, True)[1]:
            return slot
        set_node_form(tiler.forms, unit.node, spike_form(stage, unit, scratch, *state))
        cell.pattern ^= solved_state(program.keys, tiler, unit, state[0], state[1])
        return _DECIDED

    arrivals, marks, tops = scratch.arrivals[: unit.doubts], scratch.marks, tiler.tops[0]
    doubts = tiler.indices[unit.first_doubt : unit.first_doubt + unit.doubts]
    limit = _convex_time(unit, arrivals, x, y)
    charge, weight, members = read(unit.charge), unit.weight, unit.members
    for k in range(len(arrivals)):
        causal = arrivals[k, NOW] <= limit
        own = arrivals[k, WEIGHT] if causal else 0.0
        charge, weight = plus(charge, own, read(arrivals[k])), weight + own
        members += program.keys[doubts[k]] if causal else np.uint64(0)
    # The spike time is concave, so this piece of it is an upper bound on the whole cell.
    bound, uniform = times(charge, 1 / weight), True
    for k in range(len(arrivals)):
        lead = plus(bound, -1.0, read(arrivals[k]))
        (low, high), sure = extent(lead, polygon), margin(lead, length)
        marks[k] = _NOT_CAUSAL if high < -sure else _CAUSAL
        uniform &= low > sure or high < -sure
    timed = unit.timed != 0
    if timed:
        spare = plus(constant(stage.deadline), -1.0, bound)
        timed = extent(spare, polygon)[0] <= margin(spare, length)
    if uniform and not timed:
        set_node_form(tiler.forms, unit.node, bound)
        cell.pattern ^= state_hash(program.keys[unit.node], members)
        return _DECIDED

    # By the same concavity, what comes before the spike at every vertex does so on the whole cell.
    late, sure = timed, margin(bound, length)
    for vertex in polygon:
        time = _convex_time(unit, arrivals, vertex.x, vertex.y) - 2 * sure
        late &= time > stage.deadline
        for k in range(len(arrivals)):
            if marks[k] == _CAUSAL and arrivals[k, NOW] + margin(read(arrivals[k]), length) >= time:
                marks[k] = _IN_DOUBT
    if late:
        set_node_form(tiler.forms, unit.node, constant(stage.deadline))
        return _DECIDED

    tiler.units[tops.unit] = unit
    rest = tiler.units[tops.unit]
    rest.first_doubt, rest.doubts, rest.timed = tops.index, 0, timed
    charge, last = read(unit.charge), 0
    for k in range(len(arrivals)):
        if marks[k] == _CAUSAL:
            charge = plus(charge, arrivals[k, WEIGHT], read(arrivals[k]))
            rest.weight += arrivals[k, WEIGHT]
            rest.members += program.keys[doubts[k]]
        elif marks[k] == _IN_DOUBT:
            tiler.indices[tops.index + rest.doubts], last = doubts[k], k
            rest.doubts += 1
    write(rest.charge, charge)
    if rest.doubts == 1 and rest.weight > 0 and not timed:
        line = plus(charge, -rest.weight, read(arrivals[last]))
        place, rest.simple = _locate_quickly(line, polygon, length), True
        write(rest.line, line)
        if place != CROSSES:
            form, state_key = simple_outcome(program, tiler, stage, rest, place == INSIDE)
            set_node_form(tiler.forms, unit.node, form)
            cell.pattern ^= state_key
            return _DECIDED
    tops.unit, tops.index = tops.unit + 1, tops.index + rest.doubts
    return tops.unit - 1


@subroutine
def _convex_time(unit: Any, arrivals: Floats, x: float, y: float) -> float:
    """The spike time at a point by Newton's method from the right. Leaves each arrival's value in `NOW`."""
    for k in range(len(arrivals)):
        arrivals[k, NOW] = at(read(arrivals[k]), x, y)
    known, limit = at(read(unit.charge), x, y), np.inf
    while True:
        charge, weight = known, unit.weight
        for k in range(len(arrivals)):
            own = arrivals[k, WEIGHT] if arrivals[k, NOW] <= limit else 0.0
            charge, weight = charge + own * arrivals[k, NOW], weight + own
        if not charge < limit * weight or not charge / weight < limit:
            return limit
        limit = charge / weight
