"""A signed unit is shrunk to its window in a cell, and the cell's descendants inherit the smaller unit."""

from typing import Any

import numpy as np

from firstspike._runtime.short_loops import inlined_subroutine, short_subroutine
from firstspike._runtime.simd import SHORT_LANES, largest, maximum, minimum, smallest
from firstspike._runtime.sorting import sort_indices
from firstspike.regions._engines.program import Program
from firstspike.regions._engines.tiling.marking import CAUSAL, NOT_CAUSAL, UNDECIDED
from firstspike.regions._engines.tiling.neuron import NOW, WEIGHT, magnitude_of
from firstspike.regions._engines.tiling.outline import at_points
from firstspike.regions._engines.tiling.polygon import Form, at, margin, plus, read, times, write
from firstspike.regions._engines.tiling.state import Tiler
from firstspike.regions._engines.windows import find_window, hear, is_folded, lay_out_ranks

_NEWTON_STEPS = 3


@inlined_subroutine
def span_of(tiler: Tiler, form: Form) -> tuple[float, float]:
    """Return the least and the greatest that a form can be in the traced cell, whatever its rounding."""
    low = high = at_points(form, tiler.outline, 0)
    for first in range(SHORT_LANES, tiler.tops[0].points, SHORT_LANES):
        values = at_points(form, tiler.outline, first)
        low, high = minimum(low, values), maximum(high, values)
    rounding = margin(form, tiler.tops[0].blur)
    return smallest(low) - rounding, largest(high) + rounding


@short_subroutine
def shrink_to_window(program: Program, tiler: Tiler, stage: Any, unit: Any) -> None:
    """Shrink a unit that is not monotone. Its undecided arrivals are in the scratch, and stay there."""
    arrivals, ranking, weights, count = (
        tiler.scratch.arrivals,
        tiler.unit_ranking,
        tiler.scratch.weights,
        unit.undecided,
    )
    order, marks = ranking.order, tiler.scratch.marks
    for k in range(np.uintp(count)):
        ranking.keys[k], ranking.lates[k] = span_of(tiler, read(arrivals[k]))
        order[k], weights[k], marks[k] = k, arrivals[k, WEIGHT], NOT_CAUSAL
    sort_indices(order[:count], ranking.keys)
    deadline = stage.deadline if unit.timed else np.inf
    count = lay_out_ranks(ranking, order[:count], deadline)

    least, greatest = span_of(tiler, read(unit.charge))
    known = np.intp(0), unit.weight, least, greatest
    heard, magnitude = hear(ranking, weights, count, known, magnitude_of(unit, unit.weight))
    first, end, _ = window = find_window(ranking, weights, count, heard, unit, magnitude, deadline)
    for rank in range(end):
        marks[np.uintp(order[rank])] = CAUSAL if is_folded(ranking, window, heard[0], rank) else UNDECIDED
    unit.folded_until = max(unit.folded_until, ranking.latest[first - 1] if first else -np.inf)
    _apply_marks(program, tiler, unit)


@short_subroutine
def shrink_around_spike(program: Program, tiler: Tiler, unit: Any) -> None:
    """Shrink a monotone unit, by bounds that move with its spike and so are far closer than a window.

    One causal set gives an affine time. The true spike differs from that only as far as inputs cross it.
    """
    arrivals, marks, ranking = (
        tiler.scratch.arrivals[: unit.undecided],
        tiler.scratch.marks,
        tiler.unit_ranking,
    )
    x, y = tiler.outline[0, 0], tiler.outline[1, 0]
    known, least_slope = at(read(unit.charge), x, y), unit.weight
    for row in arrivals:
        row[NOW], least_slope = at(read(row), x, y), least_slope + min(row[WEIGHT], 0.0)
    time = known / unit.weight
    for _ in range(_NEWTON_STEPS if len(arrivals) > 1 else 0):
        level, weight = known, unit.weight
        for row in arrivals:
            added = row[WEIGHT] * (row[NOW] < time)
            level, weight = level + added * row[NOW], weight + added
        time = level / weight
    charge, weight = read(unit.charge), unit.weight
    for row in arrivals:
        added = row[WEIGHT] * (row[NOW] < time)
        charge, weight = plus(charge, added, read(row)), weight + added

    spike, too_high, too_low = times(charge, 1 / weight), 0.0, 0.0
    for k in range(len(arrivals)):
        row = arrivals[np.uintp(k)]
        ranking.keys[k], ranking.lates[k] = low, high = span_of(tiler, plus(read(row), -1.0, spike))
        crossed = row[WEIGHT] * max(high if row[NOW] < time else -low, 0.0)
        too_high, too_low = too_high + max(crossed, 0.0), too_low + min(crossed, 0.0)
    earliest, latest = -too_high / least_slope, -too_low / least_slope
    for k in range(len(arrivals)):
        marks[k] = CAUSAL * (ranking.lates[k] < earliest) + NOT_CAUSAL * (ranking.keys[k] > latest)
    _apply_marks(program, tiler, unit)


@short_subroutine
def _apply_marks(program: Program, tiler: Tiler, unit: Any) -> None:
    """Fold the inputs that are marked as causal, and keep only the undecided ones in the list and scratch."""
    arrivals, marks, inputs = (
        tiler.scratch.arrivals,
        tiler.scratch.marks,
        tiler.indices[unit.first_undecided :],
    )
    charge, weight, members, opposing, left = (
        read(unit.charge),
        unit.weight,
        unit.members,
        unit.opposing,
        np.uintp(0),
    )
    for k in range(np.uintp(unit.undecided)):
        if marks[k] == CAUSAL:
            added = arrivals[k, WEIGHT]
            charge, weight, opposing = (
                plus(charge, added, read(arrivals[k])),
                weight + added,
                opposing - min(added, 0.0),
            )
            members += program.keys[inputs[k]]
        elif marks[k] == UNDECIDED:
            inputs[left] = inputs[k]
            for column in range(arrivals.shape[1]):
                arrivals[left, column] = arrivals[k, column]
            left += np.uintp(1)
    write(unit.charge, charge)
    unit.weight, unit.members, unit.opposing, unit.undecided = weight, members, opposing, left
