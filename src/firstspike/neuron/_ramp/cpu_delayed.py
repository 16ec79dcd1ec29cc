"""The ramp's part in the forward pass with a delay for each synapse.

Its clock is time itself, and the opposition is the inhibition. The sums of a gap are the potential and the
inhibition at its start, and their slopes. A neuron's own constant is the potential that counts as a touch.
"""

from functools import partial
from typing import Any

import numpy as np

from firstspike._runtime.compiled import lean_kernel, subroutine
from firstspike._runtime.simd import (
    absolute,
    largest,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    multiply_add_where_at_most,
    negative_part,
    smallest,
    total,
    where_at_most,
    where_less,
)
from firstspike._runtime.simd_narrow import load_narrow, narrow_count, narrow_zeros, widened
from firstspike._runtime.sorting import sort
from firstspike.neuron import _cpu_delays
from firstspike.neuron import _cpu_probes as probes
from firstspike.neuron._cpu_probes import Level, Results, Searches, Tables, Turn, lanes_of
from firstspike.neuron._touching import touching_margin

_POTENTIAL, _RATE, _INHIBITION, _OPPOSING = probes.SUMS
_MOST_CANCELLING = 64
"""Near a spike, sums are taken again in float64 if the weights are so many times the slope."""


def fire(
    t: np.ndarray,
    weight: np.ndarray,
    threshold: np.ndarray,
    delay: np.ndarray,
    deadline: float,
    results: Results,
    index: np.ndarray | None,
) -> None:
    layer = threshold, touching_margin(t.itemsize), t.dtype.type(deadline)

    def walk(arrivals: np.ndarray, weight: np.ndarray, neurons: np.ndarray, results: Results) -> None:
        _walk(*sort(arrivals, 1), weight, threshold[neurons], *layer[1:], results)

    kernels = _cpu_delays.DelayKernels(2, lambda _: None, partial(_search, *layer), walk)
    _cpu_delays.fire(kernels, t, weight, delay, deadline, results, index)


@lean_kernel
def _search(
    thresholds: np.ndarray,
    touch: float,
    end: float,
    searches: Searches,
    samples: Tables,
    neurons: Tables,
    inputs: int,
    results: Results,
) -> None:
    (rows, counters, _), turn = searches, Turn(0, np.uint64(0), np.uint64(0))
    floats = np.finfo(rows.dtype)
    while True:
        turn = probes.take_pairs(searches, turn, samples, neurons, end, floats.max)
        if not turn.busy:
            return
        bits = turn.probing
        while bits:
            lane, bits = np.uintp(lowest_bit(bits)), bits & (bits - np.uint64(1))
            b, j = counters[probes.SAMPLE, lane], counters[probes.NEURON, lane]
            own = rows[probes.THRESHOLD, lane] = thresholds[np.uintp(neurons.first + j)]
            signed, moment = neurons.ranges[j, probes.LEAST_WEIGHT] < 0, rows[probes.MOMENT, lane]
            rows[probes.OWN, lane] = own * (1 - touch) if signed else own
            found = _probe(samples.values[b], neurons.values[j], inputs, moment, own, signed)
            probes.record(searches, lane, found, end)

        least = floats.tiny * inputs
        low = _level(searches, probes.PASSED, probes.STOP, least)
        start = _level(searches, probes.PROBED, probes.START, least)
        stop = _level(searches, probes.PROBED, probes.STOP, least)
        verdict = (probes.cleared(low, start), *_solve(searches, start, stop, end))
        firsts = samples.first, neurons.first
        turn = probes.proceed(searches, turn, (low, start, stop), verdict, firsts, end, results)


@subroutine
def _probe(
    sample: np.ndarray, neuron: np.ndarray, inputs: int, moment: float, threshold: float, signed: bool
) -> tuple[float, ...]:
    """Give the gap that holds the `moment`, and its sums."""
    t, delay, weight, zeros = sample[0], neuron[0], neuron[1], narrow_zeros(sample)
    while True:
        potentials = rates = inhibitions = inhibiting = zeros
        before, after = zeros - np.inf, zeros + np.inf
        for i in range(0, inputs, narrow_count(t)):
            arrival, own = load_narrow(t, i) + load_narrow(delay, i), load_narrow(weight, i)
            lead = where_at_most(arrival, moment, moment - arrival, 0)
            potentials = multiply_add(own, lead, potentials)
            rates = multiply_add_where_at_most(arrival, moment, 1, own, rates)
            if signed:
                inhibitions = multiply_add(negative_part(own), lead, inhibitions)
                inhibiting = multiply_add_where_at_most(arrival, moment, 1, negative_part(own), inhibiting)
            before = where_at_most(arrival, moment, maximum(before, arrival), before)
            after = minimum(after, where_at_most(arrival, moment, np.inf, arrival))
        start, rate, opposing = largest(before), total(rates), -total(inhibiting)
        since = moment - start if start > -np.inf else moment - moment
        potential, inhibition = total(potentials) - rate * since, -total(inhibitions) - opposing * since
        # Far into a gap, the sums have lost the digits of its start.
        size, sum_of_terms = rate + opposing + opposing, potential + inhibition + inhibition
        if since == 0 or not size * since > sum_of_terms + threshold + threshold:
            break
        moment = start
    stop = smallest(after)
    if t.itemsize == 4 and size > t.dtype.type(_MOST_CANCELLING) * abs(rate):
        could_rise = (abs(rate) + size * np.finfo(t.dtype).eps) * (stop - start)
        if potential < threshold < potential + 2 * could_rise:
            potential, rate = _wide_sums(sample, neuron, inputs, start)
    return start, stop, potential, rate, inhibition, opposing


@subroutine
def _wide_sums(sample: np.ndarray, neuron: np.ndarray, inputs: int, time: float) -> tuple[float, float]:
    """Sum the potential and its slope at a time in float64."""
    potentials = rates = widened(narrow_zeros(sample))
    for i in range(0, inputs, narrow_count(sample)):
        arrival = widened(load_narrow(sample[0], i) + load_narrow(neuron[0], i))
        own = widened(load_narrow(neuron[1], i))
        potentials = multiply_add(own, where_at_most(arrival, time, time - arrival, 0), potentials)
        rates = multiply_add_where_at_most(arrival, time, 1, own, rates)
    return sample.dtype.type(total(potentials)), sample.dtype.type(total(rates))


@subroutine
def _level(searches: Searches, gap: int, side: int, least: float) -> Level:
    """Give the level at one side of a gap."""
    time, reached = lanes_of(searches, gap + side), lanes_of(searches, probes.OWN)
    since = time - lanes_of(searches, gap + probes.START)
    rate, opposing = lanes_of(searches, gap + _RATE), lanes_of(searches, gap + _OPPOSING)
    potential = multiply_add(rate, since, lanes_of(searches, gap + _POTENTIAL))
    inhibition = multiply_add(opposing, since, lanes_of(searches, gap + _INHIBITION))
    # The sums are signed, so terms that cancel seldom leave all their rounding.
    size = 4 * (absolute(potential) + reached) + 2 * inhibition
    rounding = size * np.finfo(searches.rows.dtype).eps + least
    return Level(time, time, potential - reached, rounding, inhibition, opposing, potential - reached, rate)


@subroutine
def _solve(searches: Searches, start: Level, stop: Level, end: float) -> tuple[Any, Any, Any]:
    """Give a value that is positive if the probed gap is sharp, and the lag and slope of its spike."""
    missing = lanes_of(searches, probes.THRESHOLD) - lanes_of(searches, probes.PROBED + _POTENTIAL)
    gap, rate = stop.time - start.time, start.slope
    lag = maximum(missing / rate, 0)
    # Touching the threshold at an arrival is a spike; at the deadline it is too late.
    slope = where_less(stop.time, end, where_at_most(0, stop.excess, rate, 0), where_less(lag, gap, rate, 0))
    at_deadline = where_less(stop.time, end, 1, absolute(rate * gap - missing) - 4 * stop.rounding)
    return where_less(gap, np.inf, at_deadline, np.inf - start.rounding), minimum(lag, gap), slope


@lean_kernel
def _walk(
    arrivals: np.ndarray,
    order: np.ndarray,
    weights: np.ndarray,
    thresholds: np.ndarray,
    touch: float,
    end: float,
    results: Results,
) -> None:
    """Go through each pair's sorted arrivals in float64."""
    time, last, lag, slope = results
    for pair in range(len(arrivals)):
        t, weight, threshold = arrivals[pair], weights[pair], np.float64(thresholds[pair])
        time[pair], last[pair], lag[pair], slope[pair] = end, -np.inf, 0, 0
        signed = False
        for k in range(len(weight)):
            signed |= weight[k] < 0
        reached, potential, rate, latest = threshold * (1 - touch * signed), 0.0, 0.0, np.float64(t[0])
        for k in range(len(t)):
            own, now = weight[order[pair, k]], np.float64(min(t[k], end))
            if own == 0 and now < end:
                continue
            after = potential + rate * (now - latest) if rate else potential
            if rate > 0 and now > latest and (after >= reached if now < end else after > threshold):
                wait = min((threshold - potential) / rate, now - latest)
                time[pair], last[pair], lag[pair], slope[pair] = latest + wait, latest, wait, rate
                break
            if now == end:
                break
            potential, rate, latest = after, rate + own, now
