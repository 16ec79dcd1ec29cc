"""Backward kernels. Like the ramp's, they test causality in each term and need no sort.

With an origin `r`, the response to an input `y` before it, at a spike `x` after it, is
`K(x + y) = K(x) · e^(−slow · y) + e^(−fast · x) · K(y)`. So no term needs an exponential of its own. That
overflows or loses digits if the spike is far from the origin, so a sample's spikes are split into *windows*,
each with its own.

The same rule takes a delay `d` out of `K(x + y − d)`, as factors of the synapse. Only where that would lose
digits does each term take its own exponentials.

Threads take different inputs, so none shares a sum.
"""

from typing import Any, NamedTuple

import numpy as np

from firstspike._runtime.compiled import kernel, lean_kernel, subroutine
from firstspike._runtime.simd import (
    all_less,
    full,
    lane_count,
    load,
    minimum,
    multiply_add,
    multiply_add_where_at_most,
    prefetch,
    store,
    where_at_most,
    where_equal,
)
from firstspike._runtime.simd_layout import copy_tile, load_first, store_first
from firstspike.neuron._leaky.cpu_response import response
from firstspike.neuron._leaky.rates import Rates

GROUP, DELAYED_GROUP = 64, 24
"""Neurons whose tiles of synapses and their gradients stay in the first cache."""
TILES = 9
_WEIGHTS, _UNIT_SUMS, _DECAY_SUMS, _DELAYS, _GROWTHS, _UNITS, _SLOPES, _BY_UNIT, _BY_DECAY = range(TILES)
"""The sums are of `K(x + y)` and `e^(−fast · (x + y))`. After the delays come `e^(slow · d)`, `K(−d)` and
`K'(−d)`, and then the factors of those two terms in the gradient of a time."""
_MOST_CONSTANTS = 12
_MOST_LEADS = 32
"""How far a window reaches, in fast time constants and in the mean time by which inputs lead a spike."""
_LONGEST_DELAY = 32
_LATEST_SPIKE = 1024
"""Delays are taken out up to so many fast time constants, and for spikes within so many leads of zero."""


class OutputSpikes(NamedTuple):
    """The spikes that have a gradient, in the order of their groups, samples and windows."""

    places: np.ndarray
    """Where the neuron's row starts in its group's tile."""
    last: np.ndarray
    first_factor: np.ndarray
    second_factor: np.ndarray
    """The scaled gradient times `K(x)` and times `e^(−fast · x)`."""


class SpikeWindows(NamedTuple):
    group_starts: np.ndarray
    spike_starts: np.ndarray
    sample: np.ndarray
    origin: np.ndarray
    latest: np.ndarray
    """The latest causal arrival of any spike in each window."""


@kernel
def gather_spikes(
    scaled: np.ndarray,
    saved: tuple[np.ndarray, np.ndarray, np.ndarray],
    threshold: np.ndarray,
    rates: Rates,
    group: int,
) -> tuple[OutputSpikes, SpikeWindows]:
    (last, lag, slope), (samples, outputs), size, lanes = saved, scaled.shape, scaled.size, lane_count(scaled)
    floats, times = np.empty((3, size + lanes), last.dtype), np.empty((2, size), last.dtype)
    spikes = OutputSpikes(np.empty(size, np.uint32), floats[0], floats[1], floats[2])
    group_starts = np.zeros(-(-outputs // group) + 1, np.intp)
    windows = SpikeWindows(
        group_starts, np.empty(size + 1, np.intp), np.empty(size, np.intp), times[0], times[1]
    )
    waiting, count, window, infinity = np.empty(group, last.dtype), 0, 0, last.dtype.type(np.inf)
    for top in range(0, outputs, group):
        height = min(group, outputs - top)
        for b in range(samples):
            origin = infinity
            for k in range(height):
                waiting[k] = last[b, top + k] if scaled[b, top + k] != 0 else infinity
                origin = min(origin, waiting[k])
            while origin < infinity:
                windows.spike_starts[window], windows.sample[window], windows.origin[window] = (
                    count,
                    b,
                    origin,
                )
                latest, following = origin, infinity
                for k in range(height):
                    j, offset = np.uintp(top + k), waiting[k] - origin
                    if offset < infinity and _is_near(
                        offset, _MOST_CONSTANTS, slope[b, j], threshold[j], rates
                    ):
                        spikes.places[count], spikes.last[count] = k * lanes, waiting[k]
                        spikes.first_factor[count] = offset + lag[b, j]
                        spikes.second_factor[count] = scaled[b, j]
                        count, latest, waiting[k] = count + 1, max(latest, waiting[k]), infinity
                    else:
                        following = min(following, waiting[k])
                windows.latest[window], window, origin = latest, window + 1, following
        group_starts[top // group + 1] = window
    windows.spike_starts[window] = count
    for k in range(0, count, lanes):
        _, fast_decay, unit = response(load_first(spikes.first_factor, k, count - k), rates)
        factor = load_first(spikes.second_factor, k, count - k)
        store(spikes.first_factor, k, factor * unit)
        store(spikes.second_factor, k, factor * fast_decay)
    return spikes, windows


@subroutine
def _is_near(offset: float, constants: int, slope: float, threshold: float, rates: Rates) -> bool:
    # The terms that cancel are no larger than the offset, nor than one over the spread.
    drive, room = slope + rates.slow * threshold, _MOST_LEADS * threshold
    keeps_digits = (offset * drive <= room) | (drive <= room * rates.spread)
    return (offset == 0) | ((offset * rates.fast <= constants) & keeps_digits)


@lean_kernel
def set_aside(
    scaled: np.ndarray,
    saved: tuple[np.ndarray, np.ndarray, np.ndarray],
    threshold: np.ndarray,
    longest: np.ndarray,
    rates: Rates,
    aside: np.ndarray,
) -> bool:
    """Move the gradients of spikes whose delays cannot be taken out to `aside`, and say if there were any."""
    (last, _, slope), found = saved, False
    for b in range(len(scaled)):
        for j in range(len(threshold)):
            drive, factor = slope[b, j] + rates.slow * threshold[j], scaled[b, j]
            # Far from zero, the rounding of each arrival shows in its lead.
            separates = abs(last[b, j]) * drive <= _LATEST_SPIKE * threshold[j]
            separates &= _is_near(longest[j], _LONGEST_DELAY, slope[b, j], threshold[j], rates)
            scaled[b, j], aside[b, j] = factor if separates else 0, 0 if separates else factor
            found |= aside[b, j] != 0
    return found


@lean_kernel
def for_inputs(
    t: np.ndarray,
    weight: np.ndarray,
    delay: np.ndarray | None,
    spikes: OutputSpikes,
    windows: SpikeWindows,
    rates: Rates,
    columns: tuple[int, int],
    tiles: np.ndarray,
    grad_t: np.ndarray,
    grad_weight: np.ndarray,
    grad_delay: np.ndarray,
) -> None:
    """`tiles` is `[TILES, group, lanes]`. It adds to `grad_t`, and skips the gradients that are empty."""
    lanes, (outputs, inputs), size = lane_count(t), weight.shape, tiles.shape[1]
    for top in range(0, outputs, size):
        height, group = min(size, outputs - top), top // size
        for left in range(columns[0], columns[1], lanes):
            used = inputs - left
            copy_tile(weight[top : top + height], left, tiles[_WEIGHTS])
            for k in range(height):
                store(tiles[_UNIT_SUMS], k * lanes, full(t, 0))
            if delay is not None:
                copy_tile(delay[top : top + height], left, tiles[_DELAYS])
                _start_delayed(height, rates, tiles)
            for window in range(windows.group_starts[group], windows.group_starts[group + 1]):
                at, latest = windows.sample[window] * inputs + left, windows.latest[window]
                prefetch(t, at + 2 * inputs)
                prefetch(grad_t, at + 2 * inputs)
                sent = load_first(t, at, used)
                if all_less(latest, sent):
                    continue
                members = np.uintp(windows.spike_starts[window]), np.uintp(windows.spike_starts[window + 1])
                # Inputs that are too late must not give a factor that overflows.
                lead = windows.origin[window] - minimum(sent, latest)
                if delay is None:
                    wanted = grad_t.size > 0, grad_weight.size > 0
                    total = _separated(sent, lead, spikes, members, rates, wanted, tiles)
                else:
                    total = _delayed(sent, lead, spikes, members, rates, tiles)
                if grad_t.size:
                    store_first(grad_t, at, used, load_first(grad_t, at, used) + total)
            for k in range(height if grad_weight.size else 0):
                at, synapse = (top + k) * inputs + left, load(tiles[_WEIGHTS], k * lanes)
                prefetch(grad_weight, at + lanes)
                push = load(tiles[_UNIT_SUMS], k * lanes)
                if delay is not None:
                    prefetch(grad_delay, at + lanes)
                    push, decays = (
                        push * load(tiles[_GROWTHS], k * lanes),
                        load(tiles[_DECAY_SUMS], k * lanes),
                    )
                    pull = decays * load(tiles[_SLOPES], k * lanes) - rates.slow * push
                    store_first(grad_delay, at, used, synapse * pull)
                    push = multiply_add(decays, load(tiles[_UNITS], k * lanes), push)
                store_first(grad_weight, at, used, where_equal(synapse, 0, 0, 0 - push))


@subroutine
def _separated(
    sent: Any,
    lead: Any,
    spikes: OutputSpikes,
    members: tuple[int, int],
    rates: Rates,
    wanted: tuple[bool, bool],
    tiles: np.ndarray,
) -> Any:
    """Add one window to the sums of the weights, and return the gradient of the times."""
    weights, sums = tiles[_WEIGHTS], tiles[_UNIT_SUMS]
    slow_decay, fast_decay, unit = response(lead, rates)
    for k in range(members[0], members[1] if wanted[1] else members[0]):
        # A choice between the new sum and the old becomes a masked store, which is slow under AMD's AVX2.
        place, last = spikes.places[k], spikes.last[k]
        summed = multiply_add_where_at_most(sent, last, spikes.second_factor[k], unit, load(sums, place))
        summed = multiply_add_where_at_most(sent, last, spikes.first_factor[k], slow_decay, summed)
        store(sums, place, summed)
    first = second = full(tiles, 0)
    for k in range(members[0], members[1] if wanted[0] else members[0]):
        causal = where_at_most(sent, spikes.last[k], load(weights, spikes.places[k]), 0)
        first = multiply_add(causal, spikes.first_factor[k], first)
        second = multiply_add(causal, spikes.second_factor[k], second)
    return (fast_decay - rates.slow * unit) * second - rates.slow * slow_decay * first


@subroutine
def _start_delayed(height: int, rates: Rates, tiles: np.ndarray) -> None:
    for place in range(0, height * lane_count(tiles), lane_count(tiles)):
        delay = minimum(load(tiles[_DELAYS], place), _LONGEST_DELAY / rates.fast)
        growth, fast_growth, unit = response(0 - delay, rates)
        store(tiles[_DECAY_SUMS], place, full(tiles, 0))
        store(tiles[_GROWTHS], place, growth)
        store(tiles[_UNITS], place, unit)
        store(tiles[_SLOPES], place, fast_growth - rates.slow * unit)
        store(tiles[_BY_UNIT], place, load(tiles[_WEIGHTS], place) * growth * -rates.slow)
        store(tiles[_BY_DECAY], place, load(tiles[_WEIGHTS], place) * load(tiles[_SLOPES], place))


@subroutine
def _delayed(
    sent: Any, lead: Any, spikes: OutputSpikes, members: tuple[int, int], rates: Rates, tiles: np.ndarray
) -> Any:
    """As `_separated`, and for the sums of the delays too."""
    (slow_decay, fast_decay, unit), total = response(lead, rates), full(tiles, 0)
    for k in range(members[0], members[1]):
        place, last, second = spikes.places[k], spikes.last[k], spikes.second_factor[k]
        arrival = sent + load(tiles[_DELAYS], place)
        push = where_at_most(
            arrival, last, multiply_add(slow_decay, spikes.first_factor[k], unit * second), 0
        )
        decay = where_at_most(arrival, last, fast_decay * second, 0)
        store(tiles[_UNIT_SUMS], place, load(tiles[_UNIT_SUMS], place) + push)
        store(tiles[_DECAY_SUMS], place, load(tiles[_DECAY_SUMS], place) + decay)
        total = total + multiply_add(
            push, load(tiles[_BY_UNIT], place), decay * load(tiles[_BY_DECAY], place)
        )
    return total


@lean_kernel
def add_term_by_term(
    t: np.ndarray,
    weight: np.ndarray,
    delay: np.ndarray,
    scaled: np.ndarray,
    saved: tuple[np.ndarray, np.ndarray, np.ndarray],
    rates: Rates,
    columns: tuple[int, int],
    grad_t: np.ndarray,
    grad_weight: np.ndarray,
    grad_delay: np.ndarray,
) -> None:
    """Add the spikes that were set aside to the gradients."""
    (last, lag, _), inputs = saved, t.shape[1]
    for j in range(len(weight)):
        for b in range(len(t)):
            for left in range(columns[0], columns[1] if scaled[b, j] else 0, lane_count(t)):
                sample, neuron, used = b * inputs + left, j * inputs + left, inputs - left
                arrival = load_first(t, sample, used) + load_first(delay, neuron, used)
                _, fast_decay, unit = response(last[b, j] - minimum(arrival, last[b, j]) + lag[b, j], rates)
                causal, synapse = (
                    where_at_most(arrival, last[b, j], scaled[b, j], 0),
                    load_first(weight, neuron, used),
                )
                push, pull = (
                    where_equal(synapse, 0, 0, causal * unit),
                    causal * (fast_decay - rates.slow * unit) * synapse,
                )
                if grad_t.size:
                    store_first(grad_t, sample, used, load_first(grad_t, sample, used) + pull)
                if grad_weight.size:
                    store_first(grad_weight, neuron, used, load_first(grad_weight, neuron, used) - push)
                    store_first(grad_delay, neuron, used, load_first(grad_delay, neuron, used) + pull)
