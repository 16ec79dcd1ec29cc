"""The backward pass for many events without delays: one sweep through time for each gradient.

A sample's spikes are taken in the order of their last causal arrivals. Between two of those, each event is
visited once, and each spike makes one pass over the inputs. So the work is events plus synapses, and not
events times neurons. Sums are carried along by `K(x + y) = K(x) · e^(−slow · y) + e^(−fast · x) · K(y)`,
which holds for the ramp with rates of zero. No factor exceeds one, and no large times cancel.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from firstspike._runtime.compiled import lean_kernel, subroutine
from firstspike._runtime.simd import LANES, full, lane_count, load, multiply_add, store
from firstspike._runtime.simd_layout import empty_tiles, load_first, store_first
from firstspike._runtime.sorting import sort

Decays = tuple[np.ndarray, np.ndarray, np.ndarray]
"""`e^(−slow · s)`, `e^(−fast · s)` and `K(s)` for an array of times `s`."""


class Timeline(NamedTuple):
    """Each array has a row for each sample, in the order of time. A spike without a gradient comes last."""

    columns: np.ndarray
    senders: np.ndarray
    """These two say where each event lies in `t`, and which input sent it."""
    neurons: np.ndarray
    factors: np.ndarray
    """These two hold each spike's neuron and its scaled gradient."""
    stops: np.ndarray
    """How many events are causal for each spike."""
    counts: np.ndarray
    """How many spikes have a gradient."""


def sweep(
    t: np.ndarray,
    index: np.ndarray,
    weight: np.ndarray,
    spikes: tuple[np.ndarray, ...],
    decays: Callable[[np.ndarray], Decays],
    slow: float,
    grad_t: np.ndarray,
    grad_weight: np.ndarray,
) -> None:
    """Add to the gradients that are not empty. `spikes` are the scaled gradients, last arrivals and lags."""
    scaled, last, lag = spikes
    (times, columns), (ends, neurons) = sort(t), sort(np.where(scaled != 0, last, t.dtype.type(np.inf)))
    factors, lags = (np.take_along_axis(one, neurons, 1) for one in (scaled, lag))
    stops, counts = np.empty(ends.shape, np.intp), (ends < np.inf).sum(1)
    line = Timeline(columns, np.empty_like(columns), neurons, factors, stops, counts)
    _merge(line, index, times, ends)
    sums = empty_tiles(t.dtype, 2, -(-weight.shape[1] // LANES[t.itemsize])).reshape(2, -1)
    tables = line, decays(times), decays(ends), decays(lags), sums
    if grad_weight.size:
        _for_weights(*tables, grad_weight)
    if grad_t.size:
        _for_times(*tables, weight, t.dtype.type(slow), grad_t)


@lean_kernel
def _merge(line: Timeline, index: np.ndarray, times: np.ndarray, ends: np.ndarray) -> None:
    """Fill in the timeline. `times` become ages at the next of the `ends`, and those become their gaps."""
    for b in range(len(times)):
        own, columns, senders, k, before = times[b], line.columns[b], line.senders[b], 0, ends[b, 0]
        for rank in range(line.counts[b]):
            end = ends[b, rank]
            while k < len(own) and own[np.uintp(k)] <= end:
                at, k = np.uintp(k), k + 1
                own[at], senders[at] = end - own[at], index[b, columns[at]]
            line.stops[b, rank], ends[b, rank], before = k, end - before, end
        for late in range(np.uintp(k), np.uintp(len(own))):
            own[late] = 0
        for rank in range(line.counts[b], ends.shape[1]):
            ends[b, rank] = 0


@lean_kernel
def _for_weights(
    line: Timeline, ages: Decays, gaps: Decays, lags: Decays, sums: np.ndarray, grad_weight: np.ndarray
) -> None:
    """For each input, carry the sums of `e^(−slow · s)` and of `K(s)` over its events so far."""
    currents, potentials, lanes, inputs = sums[0], sums[1], lane_count(sums), grad_weight.shape[1]
    for b in range(len(line.counts)):
        _clear(sums)
        start = np.uintp(0)
        for rank in range(line.counts[b]):
            stop = np.uintp(line.stops[b, rank])
            for k in range(start, stop):
                currents[line.senders[b, k]] += ages[0][b, k]
                potentials[line.senders[b, k]] += ages[2][b, k]
            start, row, factor = stop, np.intp(line.neurons[b, rank]) * inputs, -line.factors[b, rank]
            by_current, by_potential = factor * lags[2][b, rank], factor * lags[1][b, rank]
            ahead = min(rank + 1, line.counts[b] - 1)
            slow_decay, fast_decay, unit = gaps[0][b, ahead], gaps[1][b, ahead], gaps[2][b, ahead]
            for i in range(0, inputs, lanes):
                current, potential = load(currents, i), load(potentials, i)
                total = multiply_add(current, by_current, load_first(grad_weight, row + i, inputs - i))
                store_first(grad_weight, row + i, inputs - i, multiply_add(potential, by_potential, total))
                store(currents, i, current * slow_decay)
                store(potentials, i, multiply_add(current, unit, potential * fast_decay))


@lean_kernel
def _for_times(
    line: Timeline,
    ages: Decays,
    gaps: Decays,
    lags: Decays,
    sums: np.ndarray,
    weight: np.ndarray,
    slow: float,
    grad_t: np.ndarray,
) -> None:
    """Backwards in time, carry each input's weighted sums of `K(s)` and `e^(−fast · s)` over the spikes."""
    firsts, seconds, lanes, inputs = sums[0], sums[1], lane_count(sums), weight.shape[1]
    for b in range(len(line.counts)):
        _clear(sums)
        for rank in range(line.counts[b] - 1, -1, -1):
            row, factor = np.intp(line.neurons[b, rank]) * inputs, line.factors[b, rank]
            to_first, to_second = factor * lags[2][b, rank], factor * lags[1][b, rank]
            ahead = min(rank + 1, line.counts[b] - 1)
            slow_decay, fast_decay, unit = gaps[0][b, ahead], gaps[1][b, ahead], gaps[2][b, ahead]
            for i in range(0, inputs, lanes):
                synapse, second = load_first(weight, row + i, inputs - i), load(seconds, i)
                first = multiply_add(second, unit, load(firsts, i) * slow_decay)
                store(firsts, i, multiply_add(synapse, to_first, first))
                store(seconds, i, multiply_add(synapse, to_second, second * fast_decay))
            for k in range(np.uintp(line.stops[b, rank - 1] if rank else 0), np.uintp(line.stops[b, rank])):
                sender, rate = line.senders[b, k], ages[1][b, k] - slow * ages[2][b, k]
                grad_t[b, line.columns[b, k]] = rate * seconds[sender] - slow * ages[0][b, k] * firsts[sender]


@subroutine
def _clear(sums: np.ndarray) -> None:
    for at in range(0, sums.size, lane_count(sums)):
        store(sums, at, full(sums, 0))
