"""Forward kernel with a delay per synapse, where each neuron sees its own order of arrivals.

Neither search sorts them all. With no negative weight the potential is convex, and Newton's method from the
right ends on the exact crossing. Otherwise `cpu_inhibited` narrows down where the potential could reach the
threshold.
"""

import numpy as np

from firstspike._runtime.compiled import kernel, subroutine
from firstspike._runtime.simd import (
    full,
    lane_count,
    largest,
    load,
    maximum,
    minimum,
    multiply_add,
    smallest,
    store,
    total,
    where_equal,
    where_less,
)
from firstspike.neuron._ramp import cpu_inhibited


@kernel
def fire(
    t: np.ndarray,
    weights: np.ndarray,
    threshold: np.ndarray,
    touch: float,
    delays: np.ndarray,
    deadline: float,
    time: np.ndarray,
    last: np.ndarray,
    lag: np.ndarray,
    slope: np.ndarray,
) -> None:
    samples, inputs = t.shape
    lanes = lane_count(t)
    padded = -(-inputs // lanes) * lanes
    end = t.dtype.type(deadline)
    times = np.zeros((samples, padded), t.dtype)
    for b in range(samples):
        for i in range(inputs):
            times[b, i] = t[b, i]
    weight, delay = np.zeros(padded, t.dtype), np.zeros(padded, t.dtype)
    arrival, elapsed = np.empty(padded, t.dtype), np.empty(padded, t.dtype)
    wide, exciting, inhibiting = np.zeros(padded), np.zeros(padded, t.dtype), np.zeros(padded, t.dtype)
    probes, members = np.empty((cpu_inhibited.MOST_PROBES + 1, 5)), np.empty(inputs, np.uint32)

    for j in range(len(weights)):
        signed = False
        for i in range(inputs):
            weight[i], delay[i] = weights[j, i], delays[j, i]
            wide[i], exciting[i], inhibiting[i] = weight[i], max(weight[i], 0), max(-weight[i], 0)
            signed |= weight[i] < 0
        for b in range(samples):
            time[b, j], last[b, j], lag[b, j], slope[b, j] = end, -np.inf, 0, 0
            first = _arrive(times[b], weight, delay, end, arrival)
            if first == np.inf:
                continue
            if signed:
                found = cpu_inhibited.search(
                    arrival, wide, exciting, inhibiting, threshold[j], touch, first, probes, members
                )
            else:
                found = _search_convex(arrival, weight, threshold[j], first, elapsed)
            latest, crossing, rate = found
            if rate > 0 and crossing < np.float64(end) - first:
                time[b, j], last[b, j], slope[b, j] = first + crossing, latest, rate
                lag[b, j] = max(crossing - (np.float64(latest) - first), 0)


@subroutine
def _arrive(t: np.ndarray, weight: np.ndarray, delay: np.ndarray, end: float, arrival: np.ndarray) -> float:
    """Fill in the arrivals, with infinity for those that cannot matter, and return the first."""
    first = full(t, np.inf)
    for i in range(0, len(t), lane_count(t)):
        now = load(t, i) + load(delay, i)
        now = where_equal(load(weight, i), 0, np.inf, where_less(now, end, now, np.inf))
        store(arrival, i, now)
        first = minimum(first, now)
    return smallest(first)


@subroutine
def _search_convex(
    arrival: np.ndarray, weight: np.ndarray, threshold: float, first: float, elapsed: np.ndarray
) -> tuple[float, float, float]:
    """The last causal arrival, the crossing counted from the first arrival, and the causal weight."""
    lanes = lane_count(arrival)
    never = np.finfo(arrival.dtype).max
    for i in range(0, len(arrival), lanes):
        store(elapsed, i, minimum(load(arrival, i) - first, never))
    limit = never
    while True:
        rates, charges = full(arrival, 0), full(arrival, 0)
        for i in range(0, len(arrival), lanes):
            causal = where_less(load(elapsed, i), limit, load(weight, i), 0)
            rates = rates + causal
            charges = multiply_add(causal, load(elapsed, i), charges)
        rate = total(rates)
        crossing = (threshold + total(charges)) / rate
        if not 0 < crossing < limit:
            break
        limit = crossing
    # Rounding can put the limit on the last causal arrival, without which the crossing is far later.
    crossing = limit if limit < min(crossing, never) else crossing
    latest = full(arrival, first)
    for i in range(0, len(arrival), lanes):
        latest = maximum(latest, where_less(load(elapsed, i), limit, load(arrival, i), first))
    return np.float64(largest(latest)), np.float64(crossing), np.float64(rate)
