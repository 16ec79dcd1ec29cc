"""The first crossing of one neuron with weights of both signs, from arrivals in any order.

The potential is excitation less inhibition, and both are convex in time. So between two times the first lies
below its chord and the second above its tangents, which bounds the potential. A *probe* finds both at one
time, in one pass of vectors. Intervals are split, earliest first, until the bound rules them out or they hold
so few arrivals that those are sorted and walked in float64.
"""

import numpy as np

from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import (
    LANES,
    bits_where_less,
    full,
    lane_count,
    largest,
    load,
    load_widened,
    lowest_bit,
    maximum,
    multiply_add,
    total,
    where_less,
)
from firstspike._runtime.sorting import sort_indices

MOST_PROBES = 64
"""After these, what is left is sorted."""
_FEW = 5
"""Arrivals that are quicker sorted than split."""
_BEYOND = 0.15
"""The shortest step, as a share of the time in which so few arrive on average."""
_WIDE_LANES = LANES[8]
_TIME, _EXCITATION, _INHIBITION, _EXCITING, _INHIBITING = range(5)
Probe = tuple[float, float, float, float, float]
"""The last two are the slopes of the two before, just before that time."""
Crossing = tuple[float, float, float]


@subroutine
def search(
    arrival: np.ndarray,
    weight: np.ndarray,
    exciting: np.ndarray,
    inhibiting: np.ndarray,
    threshold: float,
    touch: float,
    first: float,
    waiting: np.ndarray,
    members: np.ndarray,
) -> Crossing:
    """The last causal arrival, the crossing counted from the `first` arrival, and the causal weight.

    `weight` is float64, and `touch` is the `touching_margin`. `waiting` has room for all probes, and
    `members` for all arrivals.
    """
    neuron, final = (arrival, exciting, inhibiting), _latest_before(arrival, np.inf)
    low, high = (np.float64(first), 0.0, 0.0, 0.0, 0.0), _probe(*neuron, final)
    few = _FEW * (high[_EXCITING] + high[_INHIBITING]) / len(members)
    limits, probes, depth = np.finfo(arrival.dtype), 1, 0
    rounding, least = limits.eps * (len(members) / lane_count(arrival) + 32), limits.tiny * len(members)
    reached = threshold * (1 - touch)
    while True:
        if not _highest(low, high, rounding) + least < reached:
            middle = arrival.dtype.type(_split(low, high, threshold, few))
            if low[_TIME] < middle < high[_TIME] and probes < MOST_PROBES:
                for entry in range(5):
                    waiting[depth, entry] = high[entry]
                high, probes, depth = _probe(*neuron, middle), probes + 1, depth + 1
                continue
            # Only the last interval surely ends at an arrival. The next one looks at the end of any other.
            levels = reached, np.float64(threshold) if depth else reached
            found = _walk(arrival, weight, threshold, levels, first, low[_TIME], high[_TIME], members)
            if found[2] > 0:
                return found
        if not depth:
            rate, charge = _sums_before(arrival, weight, first, np.inf)
            return np.float64(final), (threshold + charge) / rate, rate
        depth -= 1
        later = waiting[depth]
        low, high = high, (later[0], later[1], later[2], later[3], later[4])


@subroutine
def _probe(arrival: np.ndarray, exciting: np.ndarray, inhibiting: np.ndarray, time: float) -> Probe:
    excitation = inhibition = rising = falling = full(arrival, 0)
    for i in range(0, len(arrival), lane_count(arrival)):
        own, up, down = load(arrival, i), load(exciting, i), load(inhibiting, i)
        since = where_less(own, time, time - own, 0)
        excitation, inhibition = multiply_add(up, since, excitation), multiply_add(down, since, inhibition)
        rising = where_less(own, time, rising + up, rising)
        falling = where_less(own, time, falling + down, falling)
    return (
        np.float64(time),
        np.float64(total(excitation)),
        np.float64(total(inhibition)),
        np.float64(total(rising)),
        np.float64(total(falling)),
    )


@subroutine
def _highest(low: Probe, high: Probe, rounding: float) -> float:
    """A bound on the potential in between, with the `rounding` of each sum."""
    length, gain = high[_TIME] - low[_TIME], high[_EXCITATION] - low[_EXCITATION]
    on_first_tangent = low[_INHIBITION] + low[_INHIBITING] * length
    on_second_tangent = high[_INHIBITION] - high[_INHIBITING] * length
    # Any mean of the two tangents is a bound. The best one is parallel to the chord, if there is such a one.
    share = (gain - low[_INHIBITING] * length) / ((high[_INHIBITING] - low[_INHIBITING]) * length)
    share = min(share, 1.0) if share > 0 else 0.0
    at_low = low[_EXCITATION] - low[_INHIBITION] + share * (low[_INHIBITION] - on_second_tangent)
    at_high = high[_EXCITATION] - on_first_tangent - share * (high[_INHIBITION] - on_first_tangent)
    terms = high[_EXCITATION] + high[_INHIBITION] + share * high[_INHIBITING] * length
    return max(at_low, at_high) + rounding * terms


@subroutine
def _split(low: Probe, high: Probe, threshold: float, few: float) -> float:
    """Where to probe next, or NaN if the arrivals in between weigh no more than `few`."""
    length, before = high[_TIME] - low[_TIME], low[_EXCITING] + low[_INHIBITING]
    arriving = high[_EXCITING] + high[_INHIBITING] - before
    if not arriving > few:
        return np.nan
    excess, slope = high[_EXCITATION] - high[_INHIBITION] - threshold, high[_EXCITING] - high[_INHIBITING]
    if 0 <= excess < 0.9 * slope * length:
        # Newton's step, but far enough to get past a crossing that is near.
        return high[_TIME] - max(excess / slope, _BEYOND * length * few / arriving)
    gain = high[_EXCITATION] + high[_INHIBITION] - low[_EXCITATION] - low[_INHIBITION]
    # The mean of those arrivals, by their weights.
    return high[_TIME] - (gain - before * length) / arriving


@subroutine
def _walk(
    arrival: np.ndarray,
    weight: np.ndarray,
    threshold: float,
    levels: tuple[float, float],
    first: float,
    start: float,
    end: float,
    members: np.ndarray,
) -> Crossing:
    """The first crossing after `start` and up to `end`. Without one, the causal weight is zero.

    `levels` are the potentials that count as the threshold at an arrival, and at `end`.
    """
    count = 0
    for i in range(0, len(arrival), lane_count(arrival)):
        bits = bits_where_less(load(arrival, i), end) & ~bits_where_less(load(arrival, i), start)
        while bits:
            members[count], count, bits = i + lowest_bit(bits), count + 1, bits & (bits - np.uint64(1))
    sort_indices(members[:count], arrival)
    (rate, charge), previous = _sums_before(arrival, weight, first, start), -np.inf
    for k in range(count + 1):
        time, level = (np.float64(arrival[members[k]]), levels[0]) if k < count else (end, levels[1])
        if time > previous and rate > 0 and rate * (time - first) - charge >= level:
            latest = previous if k else np.float64(_latest_before(arrival, time))
            return latest, min((threshold + charge) / rate, time - first), rate
        if k < count:
            own = weight[members[k]]
            rate, charge, previous = rate + own, charge + own * (time - first), time
    return 0.0, 0.0, 0.0


@subroutine
def _sums_before(arrival: np.ndarray, weights: np.ndarray, first: float, limit: float) -> tuple[float, float]:
    """The sum of the weights before `limit`, and the sum of each times its arrival since `first`."""
    rates = others = charges = more = full(weights, 0)
    for i in range(0, len(arrival), _WIDE_LANES):
        time, weight = load_widened(arrival, i), load(weights, i)
        # Two sums of each take turns, so that none waits for the one before.
        rates, others = others, where_less(time, limit, rates + weight, rates)
        charges, more = more, where_less(time, limit, multiply_add(weight, time - first, charges), charges)
    return total(rates + others), total(charges + more)


@subroutine
def _latest_before(arrival: np.ndarray, limit: float) -> float:
    latest = full(arrival, -np.inf)
    for i in range(0, len(arrival), lane_count(arrival)):
        latest = maximum(latest, where_less(load(arrival, i), limit, load(arrival, i), -np.inf))
    return largest(latest)
