"""Shrinking a wide signed neuron to the few inputs that can arrive near its spike, in one cell.

Within a cell each input arrives between an *early* and a *late* time. That bounds the potential from above
and from below, and so gives a *window* of time that holds the spike. An input that always comes before the
window is *folded* into the unit's sums, and one that always comes after it is dropped. What is left is a
small neuron with the same states, which the cell's descendants inherit.

A unit is *monotone* if its potential rises whichever of the remaining inputs have come. It has no peak to
watch, so each of its states has a convex region, as with positive weights.
"""

from typing import Any

import numpy as np

from firstspike._runtime.short_loops import inlined_subroutine, short_subroutine
from firstspike._runtime.simd import SHORT_LANES, largest, maximum, minimum, smallest
from firstspike._runtime.sorting import sort_indices
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import Program
from firstspike.regions._engines.tiling.marking import CAUSAL, NOT_CAUSAL, UNDECIDED
from firstspike.regions._engines.tiling.neuron import NOW, WEIGHT, magnitude_of
from firstspike.regions._engines.tiling.outline import at_points
from firstspike.regions._engines.tiling.polygon import Form, at, margin, plus, read, times, write
from firstspike.regions._engines.tiling.state import Ranking, Tiler

Heard = tuple[int, float, float, float]
"""The first ranks, up to where the potential may reach the threshold: their number and weight, and then the
threshold plus their `Σ w·arrival`, at its least and at its greatest."""
Window = tuple[int, int, float]
"""Two ranks, from the first of which up to the second all undecided inputs lie, and a time. Between them, an
input that was heard and is always earlier than that time is folded all the same."""

_LEAST_RISE = 2.0**-12
"""The share of its weights' magnitude by which a monotone potential rises at least."""
_NEWTON_STEPS = 3


@inlined_subroutine
def span_of(tiler: Tiler, form: Form) -> tuple[float, float]:
    """The least and the greatest that a form can be in the cell that was traced, whatever its rounding."""
    low = high = at_points(form, tiler.outline, 0)
    for first in range(SHORT_LANES, tiler.tops[0].points, SHORT_LANES):
        values = at_points(form, tiler.outline, first)
        low, high = minimum(low, values), maximum(high, values)
    rounding = margin(form, tiler.tops[0].blur)
    return smallest(low) - rounding, largest(high) + rounding


@short_subroutine
def find_window(
    ranking: Ranking, weights: Floats, count: int, heard: Heard, unit: Any, magnitude: float, deadline: float
) -> Window:
    """The window of a neuron whose first `count` ranks come before the deadline.

    `weights` go by the entries of `ranking.order`. It also sets the unit's `timed` and `monotone`.
    """
    reach, weight, least, greatest = heard
    early, late, latest, order = ranking.early, ranking.late, ranking.latest, ranking.order
    start = early[reach - 1] if reach else -np.inf
    if not (reach and weight * start >= least):
        start = least / weight if weight > 0 else np.inf
    start = min(start, early[reach] if reach < count else np.inf)

    end, slope, least_slope = reach, weight, weight
    # Before the folded inputs have all come, the unit's potential is not the neuron's.
    while end < count and not (slope * early[end] > greatest and early[end] >= unit.folded_until):
        own = weights[np.uintp(order[end])]
        greatest += own * (late[end] if own > 0 else early[end])
        end, slope, least_slope, magnitude = (
            end + 1,
            slope + own,
            least_slope + min(own, 0.0),
            magnitude + abs(own),
        )
    unit.timed = (
        deadline < np.inf
        and end == count
        and not (slope * deadline > greatest and deadline >= unit.folded_until)
    )

    first = reach
    while first and latest[first - 1] >= start:
        first -= 1
        least_slope -= max(weights[np.uintp(order[first])], 0.0) * (late[first] >= start)
    unit.monotone = least_slope > _LEAST_RISE * magnitude and not unit.timed
    if unit.monotone:
        return first, end, start
    # A peak is tested at an undecided arrival, so every folded input must come before each of those.
    while first and first < end and latest[first - 1] >= early[first]:
        first -= 1
    return first, end, -np.inf


@short_subroutine
def shrink_to_window(program: Program, tiler: Tiler, stage: Any, unit: Any) -> None:
    """Shrink a unit that is not monotone. Its undecided arrivals are in the scratch, and stay there."""
    arrivals, ranking, weights, count = (
        tiler.scratch.arrivals,
        tiler.own_ranking,
        tiler.scratch.weights,
        unit.undecided,
    )
    early, late, order, marks = ranking.early, ranking.late, ranking.order, tiler.scratch.marks
    for k in range(np.uintp(count)):
        ranking.keys[k], ranking.lates[k] = span_of(tiler, read(arrivals[k]))
        order[k], weights[k], marks[k] = k, arrivals[k, WEIGHT], NOT_CAUSAL
    sort_indices(order[:count], ranking.keys)
    deadline = stage.deadline if unit.timed else np.inf
    count = lay_out_ranks(ranking, order[:count], deadline)

    (least, greatest), weight, magnitude = (
        span_of(tiler, read(unit.charge)),
        unit.weight,
        magnitude_of(unit, unit.weight),
    )
    reach = 0
    while reach < count and weight * early[reach] < least:
        own = weights[np.uintp(order[reach])]
        least += own * (early[reach] if own > 0 else late[reach])
        greatest += own * (late[reach] if own > 0 else early[reach])
        reach, weight, magnitude = reach + 1, weight + own, magnitude + abs(own)
        if weight * early[reach - 1] >= least:
            break
    first, end, start = find_window(
        ranking, weights, count, (reach, weight, least, greatest), unit, magnitude, deadline
    )
    for rank in range(end):
        is_folded = rank < first or (rank < reach and late[rank] < start)
        marks[np.uintp(order[rank])] = CAUSAL if is_folded else UNDECIDED
    unit.folded_until = max(unit.folded_until, ranking.latest[first - 1] if first else -np.inf)
    _apply_marks(program, tiler, unit)


@short_subroutine
def lay_out_ranks(ranking: Ranking, order: np.ndarray, deadline: float) -> int:
    """Copy the spans of sorted inputs into rows by rank. Returns how many can come before the deadline."""
    latest = -np.inf
    for rank in range(np.uintp(len(order))):
        k = np.uintp(order[rank])
        if not (ranking.keys[k] < deadline and ranking.lates[k] < np.inf):
            return int(np.intp(rank))
        latest = max(latest, ranking.lates[k])
        ranking.early[rank], ranking.late[rank], ranking.latest[rank] = (
            ranking.keys[k],
            ranking.lates[k],
            latest,
        )
    return len(order)


@short_subroutine
def shrink_around_spike(program: Program, tiler: Tiler, unit: Any) -> None:
    """Shrink a monotone unit, by bounds that move with its spike and so are far closer than a window.

    One causal set gives an affine time. The true spike differs from that only as far as inputs cross it.
    """
    arrivals, marks, ranking = (
        tiler.scratch.arrivals[: unit.undecided],
        tiler.scratch.marks,
        tiler.own_ranking,
    )
    x, y = tiler.outline[0, 0], tiler.outline[1, 0]
    known, least_slope = at(read(unit.charge), x, y), unit.weight
    for row in arrivals:
        row[NOW], least_slope = at(read(row), x, y), least_slope + min(row[WEIGHT], 0.0)
    time = known / unit.weight
    for _ in range(_NEWTON_STEPS if len(arrivals) > 1 else 0):
        level, weight = known, unit.weight
        for row in arrivals:
            own = row[WEIGHT] * (row[NOW] < time)
            level, weight = level + own * row[NOW], weight + own
        time = level / weight
    charge, weight = read(unit.charge), unit.weight
    for row in arrivals:
        own = row[WEIGHT] * (row[NOW] < time)
        charge, weight = plus(charge, own, read(row)), weight + own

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
            own = arrivals[k, WEIGHT]
            charge, weight, opposing = (
                plus(charge, own, read(arrivals[k])),
                weight + own,
                opposing - min(own, 0.0),
            )
            members += program.keys[inputs[k]]
        elif marks[k] == UNDECIDED:
            inputs[left] = inputs[k]
            for column in range(arrivals.shape[1]):
                arrivals[left, column] = arrivals[k, column]
            left += np.uintp(1)
    write(unit.charge, charge)
    unit.weight, unit.members, unit.opposing, unit.undecided = weight, members, opposing, left
