"""The windows of convolutions and poolings are tables of positions, with −1 for padding."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from firstspike._graph.operation import Shape
from firstspike._support.arrays import Indices


def per_axis(value: Any, axes: int) -> Shape:
    """Expand one of torch's arguments, such as a stride, to a number for each axis."""
    return tuple(np.broadcast_to(np.asarray(value, np.int64), axes).tolist())


def window_count(size: int, kernel: int, stride: int, padding: int, dilation: int, ceil: bool = False) -> int:
    spare = size + 2 * padding - dilation * (kernel - 1) - 1
    count = (-(-spare // stride) if ceil else spare // stride) + 1
    # A window that was added by rounding up must not start in the padding.
    return count - (ceil and (count - 1) * stride >= size + padding)


def sliding(
    size: int, kernel: int, stride: int, padding: int, dilation: int = 1, ceil: bool = False
) -> Indices:
    """List the positions `[windows, kernel]` along one axis.

    Those in the padding lie outside `range(size)`.
    """
    starts = np.arange(window_count(size, kernel, stride, padding, dilation, ceil)) * stride - padding
    return starts[:, None] + np.arange(kernel) * dilation


def pooling(sizes: Shape, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil: bool) -> list[Indices]:
    """List the sliding windows of each axis, given the arguments of one of torch's poolings."""
    stride = kernel if stride is None or not np.size(stride) else stride
    settings = (per_axis(one, len(sizes)) for one in (kernel, stride, padding, dilation))
    return [sliding(*axis, ceil=ceil) for axis in zip(sizes, *settings, strict=True)]  # type: ignore[misc]


def adaptive(sizes: Shape, counts: Any) -> list[Indices]:
    """List the windows of an adaptive pooling, which divide each axis as evenly as they can."""
    tables = []
    for size, count in zip(sizes, np.broadcast_to(np.array(counts, object), len(sizes)), strict=True):
        edges = np.arange((count or size) + 1) * size
        starts, ends = edges[:-1] // (count or size), -(-edges[1:] // (count or size))
        places = starts[:, None] + np.arange((ends - starts).max())
        tables.append(np.where(places < ends[:, None], places, -1))
    return tables


def windows_of(values: Indices, tables: Sequence[Indices]) -> Indices:
    """Gather windows `[..., *windows, taps]` from the last axes of `values`, with one table for each axis."""
    axes = len(tables)
    padded = np.pad(values, [(0, 0)] * (values.ndim - axes) + [(0, 1)] * axes, constant_values=-1)
    places: list[Any] = [...]
    for axis, (table, size) in enumerate(zip(tables, values.shape[-axes:], strict=True)):
        shape = [1] * 2 * axes
        shape[axis], shape[axes + axis] = table.shape
        places.append(np.where((table >= 0) & (table < size), table, -1).reshape(shape))
    found = padded[tuple(places)]
    return found.reshape(*found.shape[:-axes], -1)


def along(values: Indices, dim: Any) -> Indices:
    """Arrange `values` as the windows `[*others, taps]` of a reduction over some dimensions."""
    every = dim is None or not np.size(dim)
    dims = list(range(values.ndim)) if every else sorted(one % values.ndim for one in np.ravel(dim).tolist())
    if 0 in dims and values.shape[0] == 1:
        raise NotImplementedError("mixes the samples of a batch; give it the dimensions of one sample")
    moved = np.moveaxis(values, dims, range(-len(dims), 0))
    return moved.reshape(*moved.shape[: -len(dims)], -1)
