"""The leak's part in the forward pass with a delay for each synapse.

With times counted from an origin, `K(s − a) · e^(fast · s) = e^(slow · a) · (z(s) − z(a))` on the clock
`z(s) = (e^(spread · s) − 1) / spread`. So the neuron is a ramp on that clock, whose threshold grows as
`e^(fast · s)`. That is convex in `z`, and joins the inhibition in the opposition.

Both functions of `a = t + delay` follow from those of the time and of the delay, so a probe takes no
exponential. The sums of a gap are those of the grown weights and of their products with `z(a)`, first for all
synapses and then for the inhibitory ones. A neuron's own constant is its rheobase.
"""

import math
from typing import Any

import numpy as np

from firstspike._runtime.compiled import lean_kernel, subroutine
from firstspike._runtime.simd import (
    absolute,
    lane_count,
    largest,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    negative_part,
    smallest,
    store,
    total,
    where_at_most,
    where_less,
)
from firstspike._runtime.simd_exp import decay_and_rise, exp
from firstspike._runtime.simd_narrow import load_narrow, narrow_count, narrow_zeros
from firstspike.neuron import _cpu_probes as probes
from firstspike.neuron._cpu_probes import Level, Results, Searches, Tables, Turn, lanes_of
from firstspike.neuron._leaky.cpu_response import crossing
from firstspike.neuron._leaky.rates import Rates

TABLES = 3
_TIMES, _GROWN, _CLOCK = range(TABLES)
_WEIGHT, _CHARGE, _OPPOSING, _INHIBITION = probes.SUMS
_MOST_LEADS = 256
"""Sums are sharp up to so many mean leads of their inputs from the origin."""


def horizon_of(rates: Rates, dtype: np.dtype) -> float:
    """The time from the origin over which the growth takes up half the range of the floats."""
    longest = float(np.finfo(dtype).max)
    return dtype.type(min(math.log(longest) / 2 / float(rates.fast), longest) if rates.fast else longest)


@lean_kernel
def complete(rates: Rates, horizon: float, tables: Tables) -> None:
    for row in range(len(tables.values)):
        values, origin = tables.values[row], tables.ranges[row, probes.EARLIEST]
        for i in range(0, values.shape[1], lane_count(values)):
            growth, _, clock = _grown(minimum(load(values[_TIMES], i) - origin, horizon), rates)
            store(values[_GROWN], i, load(values[_GROWN], i) * growth)
            store(values[_CLOCK], i, clock)


@subroutine
def _grown(s: Any, rates: Rates) -> tuple[Any, Any, Any]:
    """Compute `e^(slow · s)`, `e^(fast · s)` and `z(s)`."""
    growth, (further, rise) = exp(s * rates.slow), decay_and_rise(rates.spread, 0 - s)
    return growth, growth * further, 0 - rise


@lean_kernel
def search(
    thresholds: np.ndarray,
    rheobases: np.ndarray,
    touch: float,
    end: float,
    rates: Rates,
    horizon: float,
    searches: Searches,
    samples: Tables,
    neurons: Tables,
    inputs: int,
    results: Results,
) -> None:
    (rows, counters, _), turn = searches, Turn(0, np.uint64(0), np.uint64(0))
    floats = np.finfo(rows.dtype)
    # The sums must be as good as `Leaky.roundings` says, which allows more with each input.
    layer = touch, rates, horizon, floats.tiny * inputs, min(6 + inputs * 2 / 3, _MOST_LEADS)
    while True:
        turn = probes.take_pairs(searches, turn, samples, neurons, end, horizon)
        if not turn.busy:
            return
        bits = turn.probing
        while bits:
            lane, bits = np.uintp(lowest_bit(bits)), bits & (bits - np.uint64(1))
            b, j = counters[probes.SAMPLE, lane], counters[probes.NEURON, lane]
            rows[probes.THRESHOLD, lane] = thresholds[np.uintp(neurons.first + j)]
            rows[probes.OWN, lane] = rheobases[np.uintp(neurons.first + j)]
            found = _probe(
                samples.values[b], neurons.values[j], inputs, rows[probes.MOMENT, lane], rates.spread
            )
            probes.record(searches, lane, found, end)

        low = _level(searches, probes.PASSED, probes.STOP, *layer)[0]
        start, potential, current, sharp = _level(searches, probes.PROBED, probes.START, *layer)
        stop = _level(searches, probes.PROBED, probes.STOP, *layer)[0]
        clear, gap = probes.cleared(low, start), minimum(stop.time - start.time, floats.max)
        threshold, rheobase = lanes_of(searches, probes.THRESHOLD), lanes_of(searches, probes.OWN)
        current = where_less(0, clear, current, 0)
        lag, slope = crossing(
            potential, current, gap, threshold, rheobase, rates, floats.eps, threshold * touch
        )
        # Touching the threshold at an arrival is a spike; at the deadline it is too late.
        slope = where_less(stop.time, end, slope, where_less(lag, gap, slope, 0))
        verdict, firsts = (clear, sharp, lag, slope), (samples.first, neurons.first)
        turn = probes.proceed(searches, turn, (low, start, stop), verdict, firsts, end, results)


@subroutine
def _probe(
    sample: np.ndarray, neuron: np.ndarray, inputs: int, moment: float, spread: float
) -> tuple[float, ...]:
    """Give the gap that holds the `moment`, and its sums."""
    weights = charges = inhibiting = inhibitions = zeros = narrow_zeros(sample)
    before, after = zeros - np.inf, zeros + np.inf
    for i in range(0, inputs, narrow_count(sample)):
        arrival = load_narrow(sample[_TIMES], i) + load_narrow(neuron[_TIMES], i)
        own = where_at_most(
            arrival, moment, load_narrow(sample[_GROWN], i) * load_narrow(neuron[_GROWN], i), 0
        )
        delay, against = load_narrow(neuron[_CLOCK], i), negative_part(own)
        clock = multiply_add(load_narrow(sample[_CLOCK], i), multiply_add(delay, spread, 1), delay)
        clock = where_at_most(arrival, moment, clock, 0)
        weights, charges = weights + own, multiply_add(own, clock, charges)
        inhibiting, inhibitions = inhibiting + against, multiply_add(against, clock, inhibitions)
        before = where_at_most(arrival, moment, maximum(before, arrival), before)
        after = minimum(after, where_at_most(arrival, moment, np.inf, arrival))
    sums = total(weights), total(charges), -total(inhibiting), -total(inhibitions)
    return (largest(before), smallest(after), *sums)


@subroutine
def _level(
    searches: Searches,
    gap: int,
    side: int,
    touch: float,
    rates: Rates,
    horizon: float,
    least: float,
    leads: float,
) -> tuple[Level, Any, Any, Any]:
    """Give the level at one side of a gap.

    The potential and the current follow, and then a value that is positive if they are sharp.
    """
    weight, opposing = lanes_of(searches, gap + _WEIGHT), lanes_of(searches, gap + _OPPOSING)
    time = lanes_of(searches, gap + side)
    origin, reached = lanes_of(searches, probes.ORIGIN), lanes_of(searches, probes.THRESHOLD) * (1 - touch)
    since = minimum(time - origin, horizon)
    slow_growth, fast_growth, clock = _grown(since, rates)
    grown, limit = weight * clock - lanes_of(searches, gap + _CHARGE), reached * fast_growth
    inhibition = opposing * clock - lanes_of(searches, gap + _INHIBITION)
    # The tables and the rounded arrivals disagree by a last place of the time.
    blur = (weight + 2 * opposing) * (fast_growth / slow_growth) * (since + absolute(origin + since) / 6)
    size = grown + 2 * inhibition + limit
    rounding = (blur + size) * np.finfo(searches.rows.dtype).eps + least
    potential, current = grown / fast_growth, weight / slow_growth
    opposition, opposing_rate = inhibition + limit, opposing + reached * rates.fast * slow_growth
    height, slope = potential - reached, current - rates.fast * potential
    level = Level(time, clock, grown - limit, rounding, opposition, opposing_rate, height, slope)
    return level, potential, current, size * leads - blur
