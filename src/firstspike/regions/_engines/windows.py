"""A window of time holds a signed neuron's spike all over a cell, and leaves few of its inputs undecided.

Within a cell each input arrives between an *early* and a *late* time. Those times bound the potential from
above and from below, and so they give a *window* that holds the spike. An input that always comes before the
window is *folded* into the neuron's sums, and one that always comes after it is dropped. What is left is a
small neuron with the same states.

A neuron is *monotone* in a cell if its potential rises whichever of the undecided inputs have come. It then
has no peak to watch, so each of its states has a convex region, as with positive weights.
"""

from typing import Any, NamedTuple

import numpy as np

from firstspike._runtime.short_loops import inlined_subroutine, short_subroutine
from firstspike._runtime.sorting import sort_indices
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import Program, padded

Heard = tuple[int, float, float, float]
"""A neuron has heard the first ranks, up to where its potential may reach the threshold.

These are their number and their weight, and the least and the greatest of the threshold plus `Σ w·arrival`.
"""
Window = tuple[int, int, float]
"""All undecided inputs lie from a first rank up to an end, and the window starts at a time.

An input between those ranks is folded all the same if it was heard and is always earlier than that time.
"""

SILENT_KEY = 1e300
_LEAST_RISE = 2.0**-12
"""A monotone potential rises by at least this share of its weights' magnitude."""
_MOVES_OF_AN_INPUT = 8
"""An insertion sort that needs more moves than this gives way to a sort that is never quadratic."""


class Ranking(NamedTuple):
    """The inputs of a neuron or of a stage are ranked by their early times in the current cell."""

    keys: Floats
    """These are the early times by input, and `lates` are the late times."""
    lates: Floats
    order: np.ndarray
    """This gives the input of each rank."""
    early: Floats
    """These are the early times by rank, and `late` are the late times."""
    late: Floats
    latest: Floats
    """This is the latest arrival of any rank up to each one."""

    @staticmethod
    def with_room(inputs: int) -> "Ranking":
        keys, lates, early, late, latest = np.empty((5, padded(inputs)))
        return Ranking(keys, lates, np.empty(inputs, np.uint32), early, late, latest)


def first_orders(program: Program) -> np.ndarray:
    """Number each stage's inputs, beside the program's sources."""
    firsts, count = program.stages["first_source"], len(program.sources)
    return (np.arange(count) - firsts.repeat(np.diff(firsts, append=count))).astype(np.uint32)


@short_subroutine
def rank_again(ranking: Ranking, order: np.ndarray, deadline: float) -> int:
    """Sort an order from the last cell, which is usually a neighbour, and lay out its ranks."""
    if not _mend_order(order, ranking.keys, _MOVES_OF_AN_INPUT * len(order)):
        sort_indices(order, ranking.keys)
        _mend_order(order, ranking.keys, len(order) ** 2)
    for rank in range(np.uintp(len(order))):
        ranking.order[rank] = order[rank]
    return lay_out_ranks(ranking, order, deadline)


@inlined_subroutine
def _mend_order(order: np.ndarray, keys: Floats, moves: int) -> bool:
    """Sort by insertion, unless that takes more moves. Equal keys go by input, whatever came before."""
    last, one = -np.inf, np.uintp(1)
    for rank in range(len(order)):
        place = np.uintp(rank)
        i, key = order[place], keys[order[place]]
        if key > last or (key == last and i > order[place - one]):
            last = key
            continue
        while place and (keys[order[place - one]], order[place - one]) > (key, i):
            order[place], place, moves = order[place - one], place - one, moves - 1
        order[place] = i
        if moves < 0:
            return False
    return True


@short_subroutine
def lay_out_ranks(ranking: Ranking, order: np.ndarray, deadline: float) -> int:
    """Copy the times of sorted inputs into rows by rank. Return how many can come before the deadline."""
    latest = -np.inf
    for rank in range(np.uintp(len(order))):
        k = np.uintp(order[rank])
        if not (ranking.keys[k] < deadline and ranking.lates[k] < np.inf):
            return int(np.intp(rank))
        latest = max(latest, ranking.lates[k])
        ranking.early[rank], ranking.late[rank] = ranking.keys[k], ranking.lates[k]
        ranking.latest[rank] = latest
    return len(order)


@short_subroutine
def hear(
    ranking: Ranking, weights: Floats, count: int, known: Heard, magnitude: float
) -> tuple[Heard, float]:
    """Hear ranks until the potential may reach the threshold. Also return their weights' `magnitude`."""
    reach, weight, least, greatest = known
    early, late = ranking.early, ranking.late
    while reach < count and weight * early[np.uintp(reach)] < least:
        rank = np.uintp(reach)
        added = weights[np.uintp(ranking.order[rank])]
        excitation, inhibition = max(added, 0.0), min(added, 0.0)
        least += excitation * early[rank] + inhibition * late[rank]
        greatest += excitation * late[rank] + inhibition * early[rank]
        reach, weight, magnitude = reach + 1, weight + added, magnitude + abs(added)
        if weight * early[rank] >= least:
            break
    return (reach, weight, least, greatest), magnitude


@short_subroutine
def find_window(
    ranking: Ranking, weights: Floats, count: int, heard: Heard, unit: Any, magnitude: float, deadline: float
) -> Window:
    """Return the window of a neuron whose first `count` ranks come before the deadline.

    `weights` go by the entries of `ranking.order`. The record `unit` gives `folded_until`, the latest arrival
    of the inputs that are folded already. Its `timed` and `monotone` are set.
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
        added = weights[np.uintp(order[end])]
        greatest += added * (late[end] if added > 0 else early[end])
        slope, least_slope, magnitude = slope + added, least_slope + min(added, 0.0), magnitude + abs(added)
        end += 1
    fires_in_time = slope * deadline > greatest and deadline >= unit.folded_until
    unit.timed = deadline < np.inf and end == count and not fires_in_time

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


@inlined_subroutine
def is_folded(ranking: Ranking, window: Window, reach: int, rank: int) -> bool:
    first, _, start = window
    return bool(rank < first or (rank < reach and ranking.late[np.uintp(rank)] < start))
