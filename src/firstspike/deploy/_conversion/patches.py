"""The graph holds poolings and slices as tables of places. These functions find their strides again."""

import math
from typing import NamedTuple

import numpy as np

from firstspike._graph.operation import Shape
from firstspike._graph.ops.maximum import without_padding
from firstspike._graph.windows import pooling, sliding, window_count, windows_of
from firstspike._support.arrays import Indices


class Pooling(NamedTuple):
    kernel: Shape
    stride: Shape
    padding: Shape


def pooling_of(windows: Indices, size: Shape, repeats_first: bool) -> Pooling | None:
    """Find the pooling whose windows on one channel of this size are `windows [rows, columns, taps]`.

    Padding is −1, or with `repeats_first` the window's first place.
    """
    present, found = windows >= 0, []
    for axis, places in enumerate(np.divmod(windows, size[1])):
        others = 1 - axis, 2
        first, last = (
            places.min(others, where=present, initial=size[axis]),
            places.max(others, where=present, initial=0),
        )
        kernel = int((last - first).max()) + 1
        stride = int(max(np.diff(first).max(initial=0), np.diff(last).max(initial=0))) or kernel
        found.append((kernel, stride, kernel - 1 - int(last[0])))
    guess = Pooling(*zip(*found, strict=True))
    if not all(0 <= 2 * side <= taps for side, taps in zip(guess.padding, guess.kernel, strict=True)):
        return None
    table = windows_of(np.arange(math.prod(size)).reshape(size), pooling(size, *guess, 1, False))
    return guess if np.array_equal(without_padding(table) if repeats_first else table, windows) else None


class AxisLayout(NamedTuple):
    """One axis of a convolution. `taps` says where the taps of another kernel lie in its own."""

    kernel: int
    stride: int
    padding: int
    dilation: int
    taps: Indices


def axes_of(places: Indices, width: int) -> tuple[Indices, Indices] | None:
    """Split an image of places into its rows and its columns of another image, with −1 for padding."""
    present = places >= 0
    rows, columns = (
        np.where(present, one, -1).max(1 - axis) for axis, one in enumerate(np.divmod(places, width))
    )
    whole = np.where((rows[:, None] >= 0) & (columns >= 0), rows[:, None] * width + columns, -1)
    return (rows, columns) if np.array_equal(whole, places) else None


def through(
    places: Indices, length: int, kernel: int, stride: int, padding: int, dilation: int
) -> AxisLayout | None:
    """Restate a convolution on `places` of an axis, which are −1 for zeros, as one on the whole axis.

    That is possible where the places are a slice of it, with any zeros around.
    """
    wanted = _taken(places, sliding(len(places), kernel, stride, padding, dilation))
    present = np.flatnonzero(places >= 0)
    if (step := int(np.diff(places[present]).max()) if len(present) > 1 else 1) < 1:
        return None
    offsets = places[present[0]] + step * (np.arange(kernel) * dilation - padding - present[0])
    stride, count = stride * step, len(wanted)
    padding = int(max(-offsets[0], offsets[-1] + (count - 1) * stride - (length - 1), 0))
    # Taps without a synapse make up for the padding that only one side needs.
    span = int(max(offsets[-1] + padding + 1, length + 2 * padding - count * stride + 1))
    dilation = int(np.gcd.reduce([*(offsets + padding), span - 1])) or 1
    layout = AxisLayout(
        (span - 1) // dilation + 1, stride, padding, dilation, (offsets + padding) // dilation
    )
    if window_count(length, *layout[:4]) != count:
        return None
    found = _taken(np.arange(length), sliding(length, *layout[:4]))[:, layout.taps]
    return layout if np.array_equal(found, wanted) else None


def _taken(places: Indices, table: Indices) -> Indices:
    return np.where((table >= 0) & (table < len(places)), places[table.clip(0, len(places) - 1)], -1)
