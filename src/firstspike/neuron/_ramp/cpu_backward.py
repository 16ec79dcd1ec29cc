"""Backward kernels, shaped like two matrix products with a test of causality in each term.

They need no sort: an input is causal if it comes by the neuron's last causal arrival. Threads take different
inputs for the gradient of the times and different neurons for that of the synapses, so none shares a sum.

Spikes that come too late for the next layer have no gradient, and are often the most. So the others are
listed first. A list has an even length, since two sums side by side keep the processor busier than one.
"""

from typing import Any, NamedTuple

import numpy as np

from firstspike._runtime.compiled import lean_kernel, subroutine
from firstspike._runtime.simd import (
    bits_where_less,
    full,
    lane_count,
    load,
    lowest_bit,
    multiply_add,
    multiply_add_where_at_most,
    negative_part,
    prefetch,
    store,
    where_equal,
)
from firstspike._runtime.simd_layout import copy_tile, load_first, store_first, transpose

ROWS = 128
"""A tile of inputs is taken with this many rows at a time, so that they stay in the first cache."""
FAR = 8
"""A spike time within this many mean leads of the origin can be rounded without blurring the leads."""
_FACTOR, _LAST, _LAG, _SPIKE = range(4)


class Lists(NamedTuple):
    """One for each sample, of its neurons; or one for each neuron, of its samples."""

    values: np.ndarray
    """`[4, lists, ROWS]`"""
    places: np.ndarray
    """Where each entry's row starts in the tile."""
    lengths: np.ndarray


@lean_kernel
def for_times(
    t: np.ndarray,
    weight: np.ndarray,
    scaled: np.ndarray,
    last: np.ndarray,
    columns: tuple[int, int],
    scratch: np.ndarray,
    lists: Lists,
    grad_t: np.ndarray,
) -> None:
    lanes, (outputs, inputs) = lane_count(t), weight.shape
    weights = scratch[:ROWS]
    for top in range(0, outputs, ROWS):
        count = min(ROWS, outputs - top)
        for first in range(0, len(t), len(lists.lengths)):
            samples = range(first, min(first + len(lists.lengths), len(t)))
            for b in samples:
                _make_list(lists, b - first, scaled[b, top : top + count], last[b, top:], None)
            for left in range(columns[0], columns[1], lanes):
                copy_tile(weight[top : top + count], left, weights)
                for b in samples:
                    at, used, places = b * inputs + left, inputs - left, lists.places[b - first]
                    factors, limits = lists.values[_FACTOR, b - first], lists.values[_LAST, b - first]
                    prefetch(t, at + 2 * inputs)
                    prefetch(grad_t, at + 2 * inputs)
                    sent, odd = load_first(t, at, used), full(t, 0)
                    even = load_first(grad_t, at, used) if top else full(t, 0)
                    for k in range(np.uintp(0), lists.lengths[b - first], np.uintp(2)):
                        for one in (k, k + np.uintp(1)):
                            factor, synapse = factors[one], load(weights, places[one])
                            more = multiply_add_where_at_most(sent, limits[one], factor, synapse, even)
                            even, odd = odd, more
                    store_first(grad_t, at, used, even + odd)


@lean_kernel
def for_synapses(
    t: np.ndarray,
    weight: np.ndarray,
    threshold: np.ndarray,
    scaled: np.ndarray,
    saved: tuple[np.ndarray, np.ndarray, np.ndarray],
    neurons: tuple[int, int],
    times: np.ndarray,
    lists: Lists,
    far: np.ndarray,
    grad_weight: np.ndarray,
) -> None:
    """The scratch is `times [2 * ROWS, lanes]`, and a list and an entry of `far` for each neuron."""
    lanes, inputs, (first, stop), values = lane_count(t), t.shape[1], neurons, lists.values
    for top in range(0, max(len(t), 1), ROWS):
        count = min(ROWS, len(t) - top)
        for row, matrix in enumerate((scaled, *saved)):
            transpose(matrix[top : top + count], first, stop, values[row])
        origin = _origin(saved[0][top : top + count], saved[2][top:], threshold)
        since_origin = times[ROWS if origin else 0 :]
        for j in range(stop - first):
            own = values[_LAST, j, :count], values[_LAG, j], values[_SPIKE, j]
            far[j] = _is_far(*own, threshold[first + j], origin)
            _make_list(lists, j, values[_FACTOR, j, :count], values[_LAST, j], values[_LAG, j])
            for k in range(np.intp(lists.lengths[j])):
                values[_SPIKE, j, k] = values[_LAST, j, k] - origin + values[_LAG, j, k]
        for left in range(0, inputs, lanes):
            copy_tile(t[top : top + count], left, times)
            for row in range(count if origin else 0):
                store(since_origin, row * lanes, load(times, row * lanes) - origin)
            for j in range(stop - first):
                at, used = (first + j) * inputs + left, inputs - left
                # Rows lie too far apart for the processor to foresee these.
                prefetch(weight, at + 2 * inputs)
                prefetch(grad_weight, at + 2 * inputs)
                synapse = load_first(weight, at, used)
                total = load_first(grad_weight, at, used) if top else full(t, 0)
                if far[j]:
                    total = _add_leads(total, times, lists, j, values[_LAST, j], values[_LAG, j])
                else:
                    total = _add_leads(total, since_origin, lists, j, values[_SPIKE, j], None)
                store_first(grad_weight, at, used, where_equal(synapse, 0, 0, total))


@subroutine
def _add_leads(
    even: Any, times: np.ndarray, lists: Lists, j: int, spike: np.ndarray, lag: np.ndarray | None
) -> Any:
    factors, places, odd = lists.values[_FACTOR, j], lists.places[j], full(times, 0)
    for k in range(np.uintp(0), lists.lengths[j], np.uintp(2)):
        for one in (k, k + np.uintp(1)):
            early = load(times, places[one]) - spike[one]
            lead = negative_part(early if lag is None else early - lag[one])
            even, odd = odd, multiply_add(lead, factors[one], even)
    return even + odd


@subroutine
def _make_list(lists: Lists, row: int, factors: np.ndarray, last: np.ndarray, lag: np.ndarray | None) -> None:
    """With a `lag`, the arrays are the list's own."""
    values, places, lanes, length = lists.values, lists.places[row], lane_count(factors), np.uintp(0)
    has_gaps = False
    for k in range(len(factors)):
        has_gaps |= factors[k] == 0
    for left in range(0, len(factors) if has_gaps else 0, lanes):
        bits = bits_where_less(0, where_equal(load_first(factors, left, len(factors) - left), 0, 0, 1))
        while bits:
            at, bits = np.uintp(left + lowest_bit(bits)), bits & (bits - np.uint64(1))
            values[_FACTOR, row, length], values[_LAST, row, length] = factors[at], last[at]
            if lag is not None:
                values[_LAG, row, length] = lag[at]
            places[length], length = at * np.uintp(lanes), length + np.uintp(1)
    if not has_gaps:
        length = np.uintp(len(factors))
        for k in range(len(factors)):
            places[k] = k * lanes
        for k in range(len(factors) if lag is None else 0):
            values[_FACTOR, row, k], values[_LAST, row, k] = factors[k], last[k]
    if length & np.uintp(1):
        values[_FACTOR, row, length], values[_LAST, row, length] = 0, values[_LAST, row, 0]
        values[_LAG, row, length], places[length] = 0, places[0]
        length += np.uintp(1)
    lists.lengths[row] = length


@subroutine
def _origin(last: np.ndarray, slope: np.ndarray, threshold: np.ndarray) -> float:
    """Choose the time from which spikes are counted: zero, unless the first of them lies far out."""
    for b in range(len(last)):
        for j in range(len(threshold)):
            if slope[b, j] > 0:
                is_near = abs(last[b, j]) * slope[b, j] < last.dtype.type(FAR / 2) * threshold[j]
                return last.dtype.type(0) if is_near else last[b, j]
    return last.dtype.type(0)


@subroutine
def _is_far(last: np.ndarray, lag: np.ndarray, slope: np.ndarray, threshold: float, origin: float) -> bool:
    """Whether a spike time is too far out to be used. Causal inputs lead by threshold / slope on average."""
    far = False
    for b in range(len(last)):
        far |= abs(last[b] - origin + lag[b]) * slope[b] > last.dtype.type(FAR) * threshold
    return far
