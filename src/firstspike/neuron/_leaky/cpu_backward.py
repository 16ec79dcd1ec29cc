"""Backward kernels. Like the ramp's, they test causality in each term and need no sort.

With an origin `r`, the response to an input `y` before it, at a spike `x` after it, is
`K(x + y) = K(x) · e^(−slow · y) + e^(−fast · x) · K(y)`. So no term needs an exponential of its own. That
overflows or loses digits if the spike is far from the origin, so a sample's spikes are split into *windows*,
each with its own. A delay for each synapse leaves nothing to share.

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
    prefetch,
    store,
    where_at_most,
    where_equal,
)
from firstspike._runtime.simd_layout import copy_tile, load_first, store_first
from firstspike.neuron._leaky.cpu_response import response
from firstspike.neuron._leaky.rates import Rates

GROUP = 64
"""Neurons whose tiles of synapses and their gradients stay in the first cache."""
TILES = 4
_WEIGHTS, _WEIGHT_SUMS, _DELAYS, _DELAY_SUMS = range(TILES)
_MOST_CONSTANTS = 12
_MOST_LEADS = 32
"""How far a window reaches, in fast time constants and in the mean time by which inputs lead a spike."""


class OutputSpikes(NamedTuple):
    """The spikes that have a gradient, in the order of their groups, samples and windows."""

    places: np.ndarray
    """Where the neuron's row starts in its group's tile."""
    last: np.ndarray
    first_factor: np.ndarray
    second_factor: np.ndarray
    """The scaled gradient times `K(x)` and times `e^(−fast · x)`; with delays, the lag and that gradient."""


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
    separates: bool,
) -> tuple[OutputSpikes, SpikeWindows]:
    (last, lag, slope), (samples, outputs), size, lanes = saved, scaled.shape, scaled.size, lane_count(scaled)
    floats, times = np.empty((3, size + lanes), last.dtype), np.empty((2, size), last.dtype)
    spikes = OutputSpikes(np.empty(size, np.uint32), floats[0], floats[1], floats[2])
    group_starts = np.zeros(-(-outputs // GROUP) + 1, np.intp)
    windows = SpikeWindows(
        group_starts, np.empty(size + 1, np.intp), np.empty(size, np.intp), times[0], times[1]
    )
    waiting, count, window, infinity = np.empty(GROUP, last.dtype), 0, 0, last.dtype.type(np.inf)
    for top in range(0, outputs, GROUP):
        height = min(GROUP, outputs - top)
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
                    if offset < infinity and (
                        not separates or _is_near(offset, slope[b, j], threshold[j], rates)
                    ):
                        spikes.places[count], spikes.last[count] = k * lanes, waiting[k]
                        spikes.first_factor[count] = offset + lag[b, j] if separates else lag[b, j]
                        spikes.second_factor[count] = scaled[b, j]
                        count, latest, waiting[k] = count + 1, max(latest, waiting[k]), infinity
                    else:
                        following = min(following, waiting[k])
                windows.latest[window], window, origin = latest, window + 1, following
        group_starts[top // GROUP + 1] = window
    windows.spike_starts[window] = count
    for k in range(0, count if separates else 0, lanes):
        _, fast_decay, unit = response(load_first(spikes.first_factor, k, count - k), rates)
        factor = load_first(spikes.second_factor, k, count - k)
        store(spikes.first_factor, k, factor * unit)
        store(spikes.second_factor, k, factor * fast_decay)
    return spikes, windows


@subroutine
def _is_near(offset: float, slope: float, threshold: float, rates: Rates) -> bool:
    # The terms that cancel are no larger than the offset, nor than one over the spread.
    drive, room = slope + rates.slow * threshold, _MOST_LEADS * threshold
    keeps_digits = (offset * drive <= room) | (drive <= room * rates.spread)
    return (offset == 0) | ((offset * rates.fast <= _MOST_CONSTANTS) & keeps_digits)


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
    """`tiles` is `[TILES, GROUP, lanes]`. It adds to `grad_t`, and skips the gradients that are empty."""
    lanes, (outputs, inputs) = lane_count(t), weight.shape
    for top in range(0, outputs, GROUP):
        height, group = min(GROUP, outputs - top), top // GROUP
        for left in range(columns[0], columns[1], lanes):
            used = inputs - left
            copy_tile(weight[top : top + height], left, tiles[_WEIGHTS])
            for k in range(height):
                store(tiles[_WEIGHT_SUMS], k * lanes, full(t, 0))
            if delay is not None:
                copy_tile(delay[top : top + height], left, tiles[_DELAYS])
                for k in range(height):
                    store(tiles[_DELAY_SUMS], k * lanes, full(t, 0))
            for window in range(windows.group_starts[group], windows.group_starts[group + 1]):
                at, latest = windows.sample[window] * inputs + left, windows.latest[window]
                prefetch(t, at + 2 * inputs)
                prefetch(grad_t, at + 2 * inputs)
                sent = load_first(t, at, used)
                if all_less(latest, sent):
                    continue
                members = np.uintp(windows.spike_starts[window]), np.uintp(windows.spike_starts[window + 1])
                if delay is None:
                    # Inputs that are too late must not give a factor that overflows.
                    lead = windows.origin[window] - minimum(sent, latest)
                    wanted = grad_t.size > 0, grad_weight.size > 0
                    total = _separated(sent, lead, spikes, members, rates, wanted, tiles)
                else:
                    total = _delayed(sent, spikes, members, rates, tiles)
                if grad_t.size:
                    store_first(grad_t, at, used, load_first(grad_t, at, used) + total)
            for k in range(height if grad_weight.size else 0):
                at, synapse = (top + k) * inputs + left, load(tiles[_WEIGHTS], k * lanes)
                prefetch(grad_weight, at + lanes)
                store_first(
                    grad_weight,
                    at,
                    used,
                    where_equal(synapse, 0, 0, 0 - load(tiles[_WEIGHT_SUMS], k * lanes)),
                )
                if delay is not None:
                    store_first(grad_delay, at, used, load(tiles[_DELAY_SUMS], k * lanes))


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
    weights, sums = tiles[_WEIGHTS], tiles[_WEIGHT_SUMS]
    slow_decay, fast_decay, unit = response(lead, rates)
    for k in range(members[0], members[1] if wanted[1] else members[0]):
        before = load(sums, spikes.places[k])
        after = multiply_add(
            slow_decay, spikes.first_factor[k], multiply_add(unit, spikes.second_factor[k], before)
        )
        store(sums, spikes.places[k], where_at_most(sent, spikes.last[k], after, before))
    first = second = full(tiles, 0)
    for k in range(members[0], members[1] if wanted[0] else members[0]):
        causal = where_at_most(sent, spikes.last[k], load(weights, spikes.places[k]), 0)
        first = multiply_add(causal, spikes.first_factor[k], first)
        second = multiply_add(causal, spikes.second_factor[k], second)
    return (fast_decay - rates.slow * unit) * second - rates.slow * slow_decay * first


@subroutine
def _delayed(
    sent: Any, spikes: OutputSpikes, members: tuple[int, int], rates: Rates, tiles: np.ndarray
) -> Any:
    """As `_separated`, and for the sums of the delays too."""
    total = full(tiles, 0)
    for k in range(members[0], members[1]):
        place, last = spikes.places[k], spikes.last[k]
        arrival = sent + load(tiles[_DELAYS], place)
        _, fast_decay, unit = response(last - minimum(arrival, last) + spikes.first_factor[k], rates)
        causal = where_at_most(arrival, last, spikes.second_factor[k], 0)
        pull = causal * (fast_decay - rates.slow * unit) * load(tiles[_WEIGHTS], place)
        store(tiles[_WEIGHT_SUMS], place, multiply_add(causal, unit, load(tiles[_WEIGHT_SUMS], place)))
        store(tiles[_DELAY_SUMS], place, load(tiles[_DELAY_SUMS], place) + pull)
        total = total + pull
    return total
