"""The search for a first crossing where each neuron has its own order of arrivals, as with delays.

Nothing is sorted. A *probe* is one pass of vectors over the arrivals of one *pair* of a sample and a neuron.
It finds the gap between arrivals that holds a given time, and sums that fix the potential in that gap.

On a suitable clock, the potential's excess over the threshold is a difference of two convex functions. The
first lies below its chord and the second, the *opposition*, above its tangents. That may *clear* all the time
from the last gap without a spike up to a probed one, which is then solved. Otherwise the probed gap waits on
a stack, and the next probe goes in between.

Each lane searches for one pair, and takes the next when it is done. So probes do not wait for each other, and
all decisions are made on vectors. A pair that rounding leaves in doubt, or that takes too many probes, is
marked `UNSETTLED`.
"""

from typing import Any, NamedTuple

import numpy as np

from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import (
    bits_where_less,
    lane_count,
    load,
    lowest_bit,
    maximum,
    minimum,
    square_root,
    store,
    where_less,
)

MOST_PROBES = 48
"""So many take about as long as sorting."""
UNSETTLED = -1
"""The slope of a pair that is left to be sorted."""
EARLIEST, LATEST, LEAST_WEIGHT = range(3)
GAP = 6
START, STOP, *SUMS = range(GAP)
"""These are the rows of a gap. The response chooses the four sums."""
PASSED, PROBED = 0, GAP
"""Here start the rows of the last gap that is known to be without a spike, and of the one in question."""
MOMENT, ORIGIN, THRESHOLD, OWN, _LAG, _SLOPE, ROWS = range(2 * GAP, 2 * GAP + 7)
"""These are the time to probe, a time before which nothing arrives, and two constants of the neuron."""
SAMPLE, NEURON, _DEPTH, _PROBES, COUNTERS = range(5)
_SHORTEST_STEP = 2.0**-12
_AT_WORST = 6
"""A level has its usual rounding, and a bound allows for this many times as much."""


class Tables(NamedTuple):
    """Some samples or some neurons, as a probe reads them."""

    values: np.ndarray
    """`[rows, tables, inputs]`. The first table has times or delays, infinite where nothing arrives."""
    ranges: np.ndarray
    """`[rows, 3]` has the earliest and the latest of those that are finite, and the least weight."""
    first: int
    """The place of the first row in the whole layer."""


class Searches(NamedTuple):
    """The room in which the lanes search."""

    rows: np.ndarray
    """`[ROWS, lanes]`"""
    counters: np.ndarray
    """`[COUNTERS, lanes]`"""
    stacks: np.ndarray
    """`[lanes, MOST_PROBES, GAP]`"""


class Turn(NamedTuple):
    taken: int
    """How many pairs have had a lane."""
    busy: np.uint64
    probing: np.uint64
    """These two have a bit for each lane."""


class Level(NamedTuple):
    """The potential of each lane at one time."""

    time: Any
    clock: Any
    excess: Any
    rounding: Any
    opposition: Any
    opposing_rate: Any
    height: Any
    slope: Any
    """The last two are the excess and its slope in plain time, which serve only to guess."""


Results = tuple[np.ndarray, ...]
"""The times, last causal arrivals, lags and slopes."""


@subroutine
def lanes_of(searches: Searches, row: int) -> Any:
    return load(searches.rows, row * lane_count(searches.rows))


@subroutine
def take_pairs(
    searches: Searches, turn: Turn, samples: Tables, neurons: Tables, end: float, horizon: float
) -> Turn:
    """Give a pair to each idle lane. Its first probe is after all arrivals, or at the `horizon`."""
    (rows, counters, _), (taken, busy, probing) = searches, turn
    count = np.uint32(len(samples.values))
    idle = ~busy & (~np.uint64(0) >> np.uint64(64 - lane_count(rows)))
    in_time = np.nextafter(end, rows.dtype.type(-np.inf))
    while idle and taken < count * len(neurons.values):
        j, b = divmod(np.uint32(taken), count)
        origin, taken = samples.ranges[b, EARLIEST] + neurons.ranges[j, EARLIEST], taken + 1
        if origin < end:
            lane, others = np.uintp(lowest_bit(idle)), idle & (idle - np.uint64(1))
            latest = samples.ranges[b, LATEST] + neurons.ranges[j, LATEST]
            rows[ORIGIN, lane], rows[MOMENT, lane] = origin, min(latest, origin + horizon, in_time)
            for entry in range(GAP):
                rows[PASSED + entry, lane] = origin if entry <= STOP else 0
            counters[SAMPLE, lane], counters[NEURON, lane] = b, j
            counters[_DEPTH, lane], counters[_PROBES, lane] = 0, 1
            busy, probing, idle = busy | (idle ^ others), probing | (idle ^ others), others
    return Turn(taken, busy, probing)


@subroutine
def record(searches: Searches, lane: int, gap: tuple[float, ...], end: float) -> None:
    """Keep what a probe has found. A gap lies between the origin and the deadline."""
    rows = searches.rows
    rows[PROBED + START, lane] = max(gap[START], rows[ORIGIN, lane])
    rows[PROBED + STOP, lane] = min(gap[STOP], end)
    for entry in range(STOP + 1, GAP):
        rows[PROBED + entry, lane] = gap[entry]


@subroutine
def cleared(low: Level, high: Level) -> Any:
    """Give a positive value in each lane whose excess stays below zero between the two times."""
    length, gain = high.clock - low.clock, high.opposition - low.opposition
    rounding = _AT_WORST * high.rounding
    # Each tangent misses the opposition at the other end by so much.
    from_low = maximum(gain - low.opposing_rate * length, 0) + rounding
    from_high = maximum(high.opposing_rate * length - gain, 0) + rounding
    low_room, high_room = 0 - low.excess - _AT_WORST * low.rounding, 0 - high.excess - rounding
    # The bound is highest where the tangents meet.
    room = where_less(0, high_room, low_room / from_high + high_room / from_low - 1, 0)
    return where_less(low.time, high.time, room, 1)


@subroutine
def _guess(low: Level, high: Level) -> Any:
    """Choose a time from `low` to just before `high`: a crossing if there must be one, or else the middle."""
    length, below, above = high.time - low.time, 0 - low.height, maximum(high.height, 0)
    # The cubic with the heights and slopes of both ends runs from the one that is nearer to the threshold.
    share, scale = minimum(below, above) / (below + above), length / (below + above)
    slope = where_less(below, above, low.slope, high.slope) * scale
    twist = (low.slope + high.slope) * scale - 2
    step = share * 0 + 1
    # Each round solves the parabola that agrees with it at the last step.
    for _ in range(3):
        bend = 1 - slope + twist * (step - 1)
        root = 2 * share / (slope + square_root(slope * slope + 4 * bend * share))
        step = where_less(0, root * (1 - root), root, step)
    step = maximum(step, _SHORTEST_STEP) * length
    root, middle = where_less(below, above, low.time + step, high.time - step), low.time + 0.5 * length
    root = where_less(root, high.time, root, middle)
    time = where_less(high.excess + _AT_WORST * high.rounding, 0, middle, root)
    return maximum(where_less(time, high.time, time, low.time), low.time)


@subroutine
def proceed(
    searches: Searches,
    turn: Turn,
    levels: tuple[Level, Level, Level],
    verdict: tuple[Any, Any, Any, Any],
    firsts: tuple[int, int],
    end: float,
    results: Results,
) -> Turn:
    """Act on each lane's probed gap.

    `levels` are those at the passed gap's stop, and at the probed gap's start and stop. `verdict` has what
    `cleared` gave, a value that is positive if the gap is sharp enough, and the lag and slope of its spike.
    """
    (rows, counters, stacks), (low, start, stop), (clear, sharp, lag, slope) = searches, levels, verdict
    lanes, busy, one = lane_count(rows), turn.busy, np.uint64(1)
    store(rows, MOMENT * lanes, _guess(low, start))
    store(rows, _LAG * lanes, lag)
    store(rows, _SLOPE * lanes, slope)
    solved, fires = bits_where_less(0, clear) & busy, bits_where_less(0, slope)
    is_below = bits_where_less(stop.excess, 0 - stop.rounding)
    is_above = bits_where_less(stop.rounding, stop.excess)
    is_final = ~bits_where_less(stop.time, end)
    sure = bits_where_less(0, sharp) & (is_below | (is_above & fires) | is_final)
    given_up, probing = solved & ~sure, busy & ~solved

    # Gaps that could not be reached wait for a probe in between.
    bits = probing
    while bits:
        lane, others = np.uintp(lowest_bit(bits)), bits & (bits - one)
        if counters[_PROBES, lane] == MOST_PROBES:
            given_up |= bits ^ others
        for entry in range(GAP):
            stacks[lane, counters[_DEPTH, lane], entry] = rows[PROBED + entry, lane]
        counters[_DEPTH, lane] += 1
        counters[_PROBES, lane] += 1
        bits = others

    # After a gap without a spike comes the next one that waits.
    bits = passing = solved & sure & ~fires & ~is_final
    while bits:
        lane, others = np.uintp(lowest_bit(bits)), bits & (bits - one)
        if counters[_DEPTH, lane]:
            counters[_DEPTH, lane] -= 1
            for entry in range(GAP):
                rows[PASSED + entry, lane] = rows[PROBED + entry, lane]
                rows[PROBED + entry, lane] = stacks[lane, counters[_DEPTH, lane], entry]
        else:
            # Arrivals remain beyond the horizon.
            given_up |= bits ^ others
        bits = others

    bits = (solved & fires) | given_up
    while bits:
        lane, others = np.uintp(lowest_bit(bits)), bits & (bits - one)
        at = np.uintp(firsts[0] + counters[SAMPLE, lane]), np.uintp(firsts[1] + counters[NEURON, lane])
        last, wait = rows[PROBED + START, lane], rows[_LAG, lane]
        results[0][at] = min(last + wait, rows[PROBED + STOP, lane])
        results[1][at], results[2][at] = last, wait
        results[3][at] = UNSETTLED if given_up & (bits ^ others) else rows[_SLOPE, lane]
        bits = others
    return Turn(turn.taken, (probing | passing) & ~given_up, probing & ~given_up)
