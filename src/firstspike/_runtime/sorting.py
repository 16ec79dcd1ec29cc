"""Compiled code gets its spike times sorted here, together with their indices."""

import numpy as np

from firstspike._runtime.compiled import lean_kernel, subroutine
from firstspike._runtime.simd import (
    bits_where_less,
    full,
    lane_count,
    largest,
    load,
    lowest_bit,
    maximum,
    minimum,
    smallest,
    where_less,
)
from firstspike._runtime.simd_layout import load_first
from firstspike._runtime.sorting_network import LARGEST, sort_rows

_NO_KEY = LARGEST
_WORTH_SHORTENING = 0.75


def sort(
    t: np.ndarray, padding: int = 0, room: tuple[np.ndarray, ...] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Sort each row of `t`, and return the times and their uint32 indices.

    Both have `padding` more columns, in which the time is infinite. They lie in `room`, if that is given.

    Every infinity has the index 0. Where they are many, they take no part in the sorting.

    Integers of 32 bits sort several times faster than indices do. So each index is packed under a
    coarse copy of its time, and only times that the copy leaves out of order are compared in full.
    """
    samples, inputs = t.shape
    index_bits = (inputs - 1).bit_length()
    ordered, keys, counts = room or sorting_room(t.dtype, samples, inputs + padding)
    sort_rows(keys, _pack(t, index_bits, keys, counts))
    _unpack(t, index_bits, keys, counts, ordered)
    return ordered, keys


def sorting_room(dtype: np.dtype, samples: int, length: int) -> tuple[np.ndarray, ...]:
    """Make room to sort so many rows, which have this `length` with their padding."""
    shape = samples, length
    return np.empty(shape, dtype), np.empty(shape, np.uint32), np.empty(samples, np.intp)


@lean_kernel
def _pack(t: np.ndarray, index_bits: int, keys: np.ndarray, counts: np.ndarray) -> int:
    """Fill `keys` with a key for each time, and `counts` with each row's number of finite times.

    Returns the number of columns that hold the keys of all finite times.
    """
    lanes, inputs, most = lane_count(t), t.shape[1], 0
    top = t.dtype.type((1 << min(23, 31 - index_bits)) - 1)
    for b in range(len(t)):
        row, own, whole = t[b], keys[b], inputs if inputs >= lanes else 0
        lows, highs = full(t, np.inf), full(t, -np.inf)
        for i in range(0, whole, lanes):
            times = load(row, min(i, inputs - lanes))
            lows, highs = minimum(lows, times), maximum(highs, where_less(times, np.inf, times, highs))
        low, high = smallest(lows), largest(highs)
        for time in row[whole:]:
            low, high = min(low, time), max(high, time if time < np.inf else high)
        scale, count = top / (high - low), np.int32(0)
        for i in range(inputs):
            level = (row[i] - low) * scale
            # NaN from equal times goes to the top.
            key = np.int32(level if level < top else top) << np.int32(index_bits) | np.int32(i)
            own[i], count = key if row[i] < np.inf else _NO_KEY, np.int32(count + (row[i] < np.inf))
        counts[b], most = count, max(most, int(count))
    if most > _WORTH_SHORTENING * inputs:
        return inputs
    for b, own in enumerate(keys):
        kept = np.uintp(0)
        for left in range(0, inputs, lanes):
            bits = bits_of_spikes(t, b, left)
            while bits:
                own[kept], bits = own[np.uintp(left + lowest_bit(bits))], bits & (bits - np.uint64(1))
                kept += np.uintp(1)
        for k in range(kept, np.uintp(most)):
            own[k] = _NO_KEY
    return most


@subroutine
def bits_of_spikes(t: np.ndarray, row: int, left: int) -> np.uint64:
    """Return a bit for each of a row's lanes from the column `left`, which is set if its time is finite."""
    used = t.shape[1] - left
    bits = bits_where_less(load_first(t, row * t.shape[1] + left, used), np.inf)
    return bits & ((np.uint64(1) << np.uint64(used)) - np.uint64(1)) if used < lane_count(t) else bits


@lean_kernel
def _unpack(
    t: np.ndarray, index_bits: int, keys: np.ndarray, counts: np.ndarray, ordered: np.ndarray
) -> None:
    mask = np.uint32((1 << index_bits) - 1)
    for b in range(len(t)):
        row, times, result, count = keys[b], t[b], ordered[b], counts[b]
        for k in range(count):
            result[k] = times[row[k] & mask]
        for k in range(np.uintp(count), np.uintp(len(row))):
            result[k], row[k] = np.inf, 0
        wrong, later = 0, result[1:]
        for k in range(count - 1):
            wrong += later[k] < result[k]
        if wrong:
            _mend(times, mask, wrong, row[:count], result)
        for k in range(count):
            row[k] &= mask


@subroutine
def _mend(times: np.ndarray, mask: np.uint32, wrong: int, keys: np.ndarray, ordered: np.ndarray) -> None:
    """Sort in full each run of keys that share a coarse time and are out of order.

    `wrong` is the number of neighbouring pairs that are out of order.
    """
    k, later = 0, ordered[1:]
    while wrong:
        while not later[np.uintp(k)] < ordered[np.uintp(k)]:
            k += 1
        first, level = k, keys[k] | mask
        while first and keys[first - 1] | mask == level:
            first -= 1
        while k + 1 < len(keys) and keys[k + 1] | mask == level:
            wrong, k = wrong - (later[k] < ordered[k]), k + 1
        for rank in range(first, k + 1):
            keys[rank] &= mask
        sort_indices(keys[first : k + 1], times)
        for rank in range(first, k + 1):
            ordered[rank] = times[keys[rank]]
            keys[rank] |= level ^ mask


@subroutine
def sort_indices(members: np.ndarray, key: np.ndarray) -> None:
    """Sort `members` in place by their `key`, with Shell's sort.

    That is an insertion sort for the usual handful, and is not quadratic when an outlier crowds the rest
    together.
    """
    stride = 1
    while stride < len(members) // 9:
        stride = 3 * stride + 1
    while stride:
        for k in range(stride, len(members)):
            moving = members[k]
            while k >= stride and key[members[k - stride]] > key[moving]:
                members[k] = members[k - stride]
                k -= stride
            members[k] = moving
        stride //= 3
