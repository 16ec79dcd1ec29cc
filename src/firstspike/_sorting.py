"""Sorting indices by time, for compiled code."""

import numpy as np

from firstspike._compiled import kernel, subroutine
from firstspike._simd import full, lane_count, largest, load, maximum, minimum, smallest, where_less


def order_of(t: np.ndarray) -> np.ndarray:
    """`t.argsort()` for `[samples, inputs]`, as uint32.

    NumPy sorts 32-bit integers several times faster than it sorts indices. So each index is packed under a
    coarse copy of its time, and only times that the copy cannot tell apart are compared in full.
    """
    index_bits = (t.shape[1] - 1).bit_length()
    keys = np.empty(t.shape, np.uint32)
    _pack(t, index_bits, keys)
    keys.sort()
    _unpack(t, index_bits, keys)
    return keys


@kernel
def _pack(t: np.ndarray, index_bits: int, keys: np.ndarray) -> None:
    lanes, inputs = lane_count(t), t.shape[1]
    top = t.dtype.type((1 << min(23, 31 - index_bits)) - 1)
    for b in range(len(t)):
        row, whole = t[b], inputs - inputs % lanes
        lows, highs = full(t, np.inf), full(t, -np.inf)
        for i in range(0, whole, lanes):
            lows = minimum(lows, load(row, i))
            highs = maximum(highs, where_less(load(row, i), np.inf, load(row, i), highs))
        low, high = smallest(lows), largest(highs)
        for time in row[whole:]:
            low, high = min(low, time), max(high, time if time < np.inf else high)
        scale = top / (high - low)
        for i in range(inputs):
            level = (row[i] - low) * scale
            # A spike that never comes, and NaN from equal times, go to the top.
            keys[b, i] = np.int32(level if level < top else top) << np.int32(index_bits) | np.int32(i)


@kernel
def _unpack(t: np.ndarray, index_bits: int, keys: np.ndarray) -> None:
    mask = np.uint32((1 << index_bits) - 1)
    for b in range(len(t)):
        row, first, previous = keys[b], 0, keys[b, 0]
        for k in range(len(row)):
            key = row[k]
            if key ^ previous > mask:
                if k - first > 1:
                    sort_indices(row[first:k], t[b])
                first = k
            row[k], previous = key & mask, key
        sort_indices(row[first:], t[b])


@subroutine
def sort_indices(members: np.ndarray, key: np.ndarray) -> None:
    """Shell's sort: insertion for the usual handful, and not quadratic when an outlier crowds the rest."""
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
