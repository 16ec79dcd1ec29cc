"""These kernels mark the inputs of a positive neuron that are causal all over a cell, or nowhere in it."""

from typing import Any

import numpy as np

from firstspike._runtime.short_loops import inlined_subroutine, short_subroutine
from firstspike._runtime.simd import (
    SHORT_LANES,
    all_less,
    any_less,
    full_short,
    load_short,
    minimum,
    multiply_add,
    store,
    where_at_most,
)
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import Program
from firstspike.regions._engines.tiling.neuron import (
    WEIGHT,
    crossing,
    rises,
)
from firstspike.regions._engines.tiling.outline import at_points
from firstspike.regions._engines.tiling.polygon import (
    Form,
    constant,
    margin,
    plus,
    read,
)
from firstspike.regions._engines.tiling.state import Tiler

UNDECIDED, CAUSAL, NOT_CAUSAL = range(3)
LATE = 2
NO_BOUND = np.inf, 0.0, 0.0, 0.0, 0.0


@short_subroutine
def mark_inputs(program: Program, tiler: Tiler, stage: Any, unit: Any) -> tuple[Form, np.uint64, bool, int]:
    """Mark the inputs of a positive neuron that are causal, or not, in the whole cell.

    Returns the piece of the spike time at the inner point and its members, whether an input is left
    undecided, and whether the deadline is (1), is not (0), or comes first everywhere (`LATE`).
    """
    arrivals, marks, values = (
        tiler.scratch.arrivals[: unit.undecided],
        tiler.scratch.marks,
        tiler.scratch.values,
    )
    points, length = tiler.tops[0].points, tiler.tops[0].blur
    for first in range(0, points, SHORT_LANES):
        _convex_times(unit, arrivals, tiler.outline, first, values[first * (len(arrivals) + 1) :])
    charge, weight, members = read(unit.charge), unit.weight, unit.members
    for k, i in enumerate(tiler.indices[unit.first_undecided : unit.first_undecided + unit.undecided]):
        causal = values[np.uintp((k + 1) * SHORT_LANES)] <= values[0]
        charge, weight, members = heard(
            charge, weight, members, arrivals[np.uintp(k)], program.keys[i], causal
        )
        marks[np.uintp(k)] = CAUSAL | NOT_CAUSAL

    if not rises(unit, weight):
        # Rounding has put the spike before an input without which the drain wins.
        for k in range(len(arrivals)):
            marks[k] = UNDECIDED
        return NO_BOUND, members, True, int(unit.timed)

    # The spike time is concave. So this piece of it is an upper bound on the whole cell, and what comes
    # before the spike at every vertex does so on the whole cell.
    bound = crossing(unit, charge, weight)
    sure, any_undecided, timed, late = margin(bound, length), False, False, unit.timed != 0
    for first in range(0, points, SHORT_LANES):
        row = first * (len(arrivals) + 1)
        upper, lower = at_points(bound, tiler.outline, first) + sure, load_short(values, row) - 2 * sure
        for k in range(len(arrivals)):
            now, blurred = load_short(values, row + (k + 1) * SHORT_LANES), margin(read(arrivals[k]), length)
            marks[k] &= NOT_CAUSAL * all_less(upper, now - blurred) | CAUSAL * all_less(now + blurred, lower)
            any_undecided |= marks[k] == UNDECIDED
        if unit.timed:
            timed |= not all_less(upper, stage.deadline - margin(constant(stage.deadline), length))
            late &= all_less(stage.deadline, lower)
    return bound, members, any_undecided, LATE if late else int(timed)


@inlined_subroutine
def heard(
    charge: Form, weight: float, members: np.uint64, arrival: Floats, key: np.uint64, causal: bool
) -> tuple[Form, float, np.uint64]:
    """Add an input to a neuron's sums if it is causal. A branch here would be mispredicted."""
    added = arrival[WEIGHT] * causal
    return plus(charge, added, read(arrival)), weight + added, members + key * np.uint64(causal)


@short_subroutine
def _convex_times(unit: Any, arrivals: Floats, outline: Floats, first: int, values: Floats) -> None:
    """Write the spike time at some points of the outline, and then each arrival, by Newton's method."""
    for k in range(len(arrivals)):
        store(values, (k + 1) * SHORT_LANES, at_points(read(arrivals[k]), outline, first))
    known = at_points(read(unit.charge), outline, first)
    limit = minimum(at_points(read(unit.line), outline, first), np.inf)
    while True:
        charge, weight = known, full_short(values, unit.weight)
        for k in range(len(arrivals)):
            now = load_short(values, (k + 1) * SHORT_LANES)
            added = where_at_most(now, limit, arrivals[k, WEIGHT], 0)
            charge, weight = multiply_add(added, now, charge), weight + added
        time = charge / weight
        if not any_less(time, limit):
            store(values, 0, limit)
            return
        limit = minimum(time, limit)
