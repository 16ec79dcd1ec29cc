"""These kernels find a neuron's state at a point, and the part of a cell that has that state."""

import math
from typing import Any

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.short_loops import short_subroutine
from firstspike._runtime.sorting import sort_indices
from firstspike._support.arrays import Floats
from firstspike.regions._engines.noise import NO_NODE, add_term, no_terms, potential_sizes
from firstspike.regions._engines.program import (
    CONSTANT,
    CONSTANT_SIZE,
    SIGNED,
    SLOPE_SIZE,
    X_SLOPE,
    Y_SLOPE,
    Program,
)
from firstspike.regions._engines.ties import CROSSES, OUTSIDE
from firstspike.regions._engines.tiling.polygon import (
    Form,
    at,
    clip,
    constant,
    copy,
    encloses,
    extent,
    has_doubtful_tie,
    locate,
    locate_warily,
    plus,
    read,
    side,
    times,
    tolerance,
    write,
)
from firstspike.regions._engines.tiling.state import Scratch

WEIGHT, NOW, NODE = 5, 6, 7
"""These are the columns of `Scratch.arrivals` after the form."""


@short_subroutine
def node_form(forms: Floats, node: int) -> Form:
    column = np.uintp(node)
    return (
        forms[CONSTANT, column],
        forms[X_SLOPE, column],
        forms[Y_SLOPE, column],
        forms[CONSTANT_SIZE, column],
        forms[SLOPE_SIZE, column],
    )


@short_subroutine
def set_node_form(forms: Floats, node: int, form: Form) -> None:
    column = np.uintp(node)
    (
        forms[CONSTANT, column],
        forms[X_SLOPE, column],
        forms[Y_SLOPE, column],
        forms[CONSTANT_SIZE, column],
        forms[SLOPE_SIZE, column],
    ) = form


@short_subroutine
def synapse(
    numbers: Floats, sources: np.ndarray, stage: Any, forms: Floats, node: int, i: int
) -> tuple[Form, float]:
    """Return the arrival and weight of input `i` at a neuron."""
    offset = (node - stage.first_node) * stage.row_length + i
    arrival = node_form(forms, sources[np.uintp(stage.first_source + i)])
    if stage.delay >= 0:
        delay = numbers[np.uintp(stage.delay + offset)]
        arrival = (
            arrival[CONSTANT] + delay,
            arrival[X_SLOPE],
            arrival[Y_SLOPE],
            arrival[CONSTANT_SIZE] + delay,
            arrival[SLOPE_SIZE],
        )
    if stage.factor >= 0:
        arrival = times(arrival, numbers[np.uintp(stage.factor + offset)])
    return arrival, numbers[np.uintp(stage.weight + offset)]


@short_subroutine
def gather(
    program: Program, stage: Any, forms: Floats, node: int, undecided: np.ndarray, arrivals: Floats
) -> None:
    for k in range(len(undecided)):
        arrival, weight = synapse(program.numbers, program.sources, stage, forms, node, undecided[k])
        write(arrivals[k], arrival)
        arrivals[k, WEIGHT] = weight
        arrivals[k, NODE] = program.sources[np.uintp(stage.first_source + undecided[k])]


@short_subroutine
def solve(stage: Any, unit: Any, scratch: Scratch, x: float, y: float) -> tuple[int, bool, Form, float]:
    """Sort the undecided inputs by their arrival at a point, and walk the potential.

    Returns how many of them come before the spike or the deadline, whether the neuron fires by itself, and
    the charge and weight of those that came.
    """
    arrivals, order, unit.level = scratch.arrivals, scratch.order, at(read(unit.charge), x, y)
    for k in range(unit.undecided):
        arrivals[k, NOW], order[k] = at(read(arrivals[k]), x, y), k
    sort_indices(order[: unit.undecided], arrivals[:, NOW])

    charge, weight, magnitude = read(unit.charge), unit.weight, magnitude_of(unit, unit.weight)
    came = unit.undecided
    for rank in range(unit.undecided):
        arrival = read(arrivals[order[rank]])
        if unit.timed:
            ahead = plus(constant(stage.deadline), -1.0, arrival)
            if at(ahead, x, y) <= tolerance(ahead, x, y):
                came = rank
                break
        left = shortfall(charge, weight, magnitude, arrival)
        if weight > ROUNDING * magnitude and at(left, x, y) <= tolerance(left, x, y):
            if at(left, x, y) > 0:
                left = _measured(stage, unit, scratch, left, order[:rank], np.intp(order[rank]))
            if at(left, x, y) <= tolerance(left, x, y):
                return rank, True, charge, weight
        added = arrivals[order[rank], WEIGHT]
        charge, weight, magnitude = plus(charge, added, arrival), weight + added, magnitude + abs(added)
    fires = weight > ROUNDING * magnitude
    if fires and unit.timed:
        left = shortfall(charge, weight, magnitude, constant(stage.deadline))
        if abs(at(left, x, y)) <= tolerance(left, x, y):
            left = _measured(stage, unit, scratch, left, order[:came], unit.undecided)
        fires = at(left, x, y) < -tolerance(left, x, y)
    return came, fires, charge, weight


@short_subroutine
def magnitude_of(unit: Any, weight: float) -> float:
    """Return the magnitude of the terms behind `weight`, which is the unit's weight plus positive ones."""
    return float(weight + 2 * unit.opposing)


@short_subroutine
def rises(unit: Any, weight: float) -> bool:
    """Return whether such a sum is above zero, and no tie."""
    return weight > ROUNDING * magnitude_of(unit, weight)


@short_subroutine
def crossing(unit: Any, charge: Form, weight: float) -> Form:
    """Return the spike time. Weights that hardly outweigh the drain leave their rounding in it."""
    time = times(charge, 1 / weight)
    if not unit.drain:
        return time
    share = 2 * unit.drain / weight
    return (
        time[CONSTANT],
        time[X_SLOPE],
        time[Y_SLOPE],
        time[CONSTANT_SIZE] + share * abs(time[CONSTANT]),
        time[SLOPE_SIZE] + share * (abs(time[X_SLOPE]) + abs(time[Y_SLOPE])),
    )


@short_subroutine
def shortfall(charge: Form, weight: float, magnitude: float, moment: Form) -> Form:
    """Return the threshold less the potential at a moment, from the inputs that are summed in `charge`."""
    left = plus(charge, -weight, moment)
    return (
        left[CONSTANT],
        left[X_SLOPE],
        left[Y_SLOPE],
        charge[CONSTANT_SIZE] + magnitude * moment[CONSTANT_SIZE],
        charge[SLOPE_SIZE] + magnitude * moment[SLOPE_SIZE],
    )


@short_subroutine
def _moment(stage: Any, unit: Any, scratch: Scratch, k: int) -> Form:
    """Return arrival `k`, where `unit.undecided` stands for the deadline."""
    return read(scratch.arrivals[k]) if k < unit.undecided else constant(stage.deadline)


@short_subroutine
def _measured(stage: Any, unit: Any, scratch: Scratch, left: Form, counted: np.ndarray, k: int) -> Form:
    """Return a signed neuron's `shortfall` at moment `k`, sized without the errors that arrivals share."""
    if stage.kind != SIGNED or stage.factor >= 0 or stage.windowed:
        return left
    terms = no_terms(scratch.noise, unit.drain)
    for other in counted:
        row = scratch.arrivals[other]
        terms = add_term(
            terms,
            row[WEIGHT],
            scratch.noise,
            int(row[NODE]),
            row[CONSTANT],
            abs(row[X_SLOPE]) + abs(row[Y_SLOPE]),
        )
    moment = _moment(stage, unit, scratch, k)
    node = int(scratch.arrivals[k, NODE]) if k < unit.undecided else NO_NODE
    size, slope_size = potential_sizes(
        terms,
        unit.charge[CONSTANT_SIZE],
        scratch.noise,
        node,
        moment[CONSTANT],
        abs(moment[X_SLOPE]) + abs(moment[Y_SLOPE]),
    )
    return (
        left[CONSTANT],
        left[X_SLOPE],
        left[Y_SLOPE],
        min(left[CONSTANT_SIZE], size),
        min(left[SLOPE_SIZE], slope_size),
    )


@short_subroutine
def spike_form(
    stage: Any, unit: Any, scratch: Scratch, came: int, fires: bool, charge: Form, weight: float
) -> Form:
    if not fires:
        return constant(stage.deadline) if unit.timed else (np.inf, 0.0, 0.0, 0.0, 0.0)
    if stage.kind == SIGNED:
        # Rounding errors add like a random walk; a sum of magnitudes would grow far too fast with depth.
        first = second = 0.0
        for rank in range(came):
            row = scratch.arrivals[scratch.order[rank]]
            first, second = (
                first + (row[WEIGHT] * row[CONSTANT_SIZE]) ** 2,
                second + (row[WEIGHT] * row[SLOPE_SIZE]) ** 2,
            )
        first = math.sqrt(first) + unit.charge[CONSTANT_SIZE] + abs(charge[CONSTANT])
        charge = (
            charge[CONSTANT],
            charge[X_SLOPE],
            charge[Y_SLOPE],
            first,
            math.sqrt(second) + unit.charge[SLOPE_SIZE] + abs(charge[X_SLOPE]) + abs(charge[Y_SLOPE]),
        )
    return crossing(unit, charge, weight)


@short_subroutine
def carve(
    stage: Any,
    unit: Any,
    scratch: Scratch,
    polygon: np.ndarray,
    state: tuple[int, bool, Form, float],
    name: np.uint64,
    stop_at_a_cut: bool,
) -> tuple[int, bool]:
    """Clip a polygon to the state that `solve` has just found, into `scratch.polygons[0]`.

    Returns the number of vertices, zero if nothing is left, and whether anything was cut off. With positive
    weights the result is all of the state's region in the polygon. Otherwise it is a convex part of that
    around the point, because each earlier peak is bounded by a convex function that is exact there.
    """
    came, fires, charge, weight = state
    arrivals, order, marks = scratch.arrivals, scratch.order, scratch.marks
    magnitude = magnitude_of(unit, unit.weight)
    for rank in range(came):
        magnitude += abs(arrivals[order[rank], WEIGHT])
    copy(polygon, scratch.polygons[0])
    count, cuts = len(polygon), 0

    # Rank `unit.undecided` stands for the deadline.
    for rank in range(unit.undecided + unit.timed if fires else 0):
        k = np.intp(order[rank]) if rank < unit.undecided else rank
        moment = _moment(stage, unit, scratch, k)
        bound = times(shortfall(charge, weight, magnitude, moment), 1.0 if rank < came else -1.0)
        if encloses(bound, scratch.polygons[0, :count]):
            continue
        bound = _measured(stage, unit, scratch, bound, order[:came], k)
        level, scale = times(moment, magnitude), stage.scale * magnitude
        place = locate_warily(bound, scratch.polygons[0, :count], level, scale, scratch.in_doubt)
        if place == OUTSIDE or (place == CROSSES and stop_at_a_cut):
            return 0, True
        if place == CROSSES:
            count, cuts = clip(scratch.polygons, count, bound, name + np.uint64(cuts), stage.layer), cuts + 1

    if unit.monotone:
        return count, cuts > 0
    drift = _drift(scratch, unit, polygon) if stage.kind == SIGNED and unit.undecided else 0.0
    level, slope = unit.level, unit.weight
    for rank in range(unit.undecided + 1):
        if rank < unit.undecided:
            row = arrivals[order[rank]]
            room = level - slope * row[NOW]
            level, slope = level + row[WEIGHT] * row[NOW], slope + row[WEIGHT]
            # The potential peaks only where inhibition arrives.
            if row[WEIGHT] > 0 or (fires and rank >= came) or (rank < came and room > drift):
                continue
            if rank >= came:
                # This one comes after the deadline here; its peak is harmless only while it does.
                bound = plus(read(row), -1.0, constant(stage.deadline))
                place = locate_warily(
                    bound, scratch.polygons[0, :count], read(row), stage.scale, scratch.in_doubt
                )
                if place == OUTSIDE or (place == CROSSES and stop_at_a_cut):
                    return 0, True
                if place == CROSSES:
                    count = clip(scratch.polygons, count, bound, name + np.uint64(cuts), stage.layer)
                    cuts += 1
                continue
        elif fires or not unit.timed:
            break
        k = np.intp(order[rank]) if rank < unit.undecided else rank
        for other in range(unit.undecided):
            marks[order[other]] = other < min(rank, came)
        while True:
            broken, bound = _broken_peak(stage, unit, scratch, scratch.polygons[0, :count], k)
            if not broken:
                break
            if stop_at_a_cut or locate(bound, scratch.polygons[0, :count]) != CROSSES:
                return 0, True
            count, cuts = clip(scratch.polygons, count, bound, name + np.uint64(cuts), stage.layer), cuts + 1
    return count, cuts > 0


@short_subroutine
def _drift(scratch: Scratch, unit: Any, polygon: np.ndarray) -> float:
    """Return more than the potential at any arrival can change within the polygon."""
    first, sway, magnitude, rounding = read(scratch.arrivals[0]), 0.0, abs(unit.weight), 0.0
    lack = plus(read(unit.charge), -unit.weight, first)
    lack_low, lack_high = extent(lack, polygon)
    for k in range(unit.undecided):
        row = scratch.arrivals[k]
        low, high = extent(plus(read(row), -1.0, first), polygon)
        sway, magnitude = max(sway, high - low), magnitude + abs(row[WEIGHT])
        rounding = max(rounding, abs(row[NOW]))
    known = 1.001 * (lack_high - lack_low) + 16 * ROUNDING * (lack[CONSTANT_SIZE] + lack[SLOPE_SIZE])
    return float(magnitude * (2.001 * sway + 16 * ROUNDING * rounding) + known)


@short_subroutine
def _broken_peak(
    stage: Any, unit: Any, scratch: Scratch, polygon: np.ndarray, peak: int
) -> tuple[bool, Form]:
    """Seek a vertex at which the bound on the potential at moment `peak` passes the threshold.

    The bound counts each excitation that has arrived at the vertex, and each inhibition that is marked.
    Returns whether there is one, and the threshold less the bound's linear piece there.
    """
    left = moment = _moment(stage, unit, scratch, peak)
    for vertex in polygon:
        charge, weight, magnitude = read(unit.charge), unit.weight, magnitude_of(unit, unit.weight)
        now, counted = at(moment, vertex.x, vertex.y), 0
        for k in range(unit.undecided):
            arrival, added = read(scratch.arrivals[k]), scratch.arrivals[k, WEIGHT]
            if at(arrival, vertex.x, vertex.y) < now if added > 0 else scratch.marks[k] != 0:
                charge, weight, magnitude = (
                    plus(charge, added, arrival),
                    weight + added,
                    magnitude + abs(added),
                )
                scratch.counted[counted], counted = k, counted + 1
        left = shortfall(charge, weight, magnitude, moment)
        if side(left, vertex) <= 0:
            left = _measured(stage, unit, scratch, left, scratch.counted[:counted], peak)
            if side(left, vertex) < 0:
                return True, left
            scratch.in_doubt[0] |= has_doubtful_tie(
                left, vertex, times(moment, magnitude), stage.scale * magnitude
            )
    return False, left
