"""These functions tell the order of an image's axes, and move its channels from one end to the other.

A *layout* is the shape of one sample without its axes of size 1, such as `(3, 32, 32)` or `(32, 32, 3)`.
A sample with a single axis has no layout, and is taken in the order in which it comes.
"""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

ImageShape = tuple[int, ...]

_MOST_COLOURS = 4


def layout_of(shape: Sequence[int] | None) -> ImageShape | None:
    sizes = tuple(size for size in shape or () if size != 1)
    return sizes if len(sizes) > 1 else None


def has_channels(shape: Sequence[int] | None) -> bool:
    """Say whether the layout has an axis of channels. Two long axes are a height and a width."""
    layout = layout_of(shape)
    return layout is not None and (len(layout) > 2 or min(layout) <= _MOST_COLOURS)


def has_channels_last(shape: Sequence[int]) -> bool:
    """Say whether a height and a width are followed by a few channels, as in `(32, 32, 3)`."""
    return len(shape) == 3 and shape[2] <= _MOST_COLOURS and shape[2] < shape[0]


def both_layouts(layout: ImageShape) -> tuple[ImageShape, ImageShape]:
    """Return the layout with its last axis moved to the front, and with its first axis moved to the back."""
    return (layout[-1], *layout[:-1]), (*layout[1:], layout[0])


def order_of_values(shape: Sequence[int] | None, wanted: Sequence[int] | None) -> list[int] | None:
    """Find, for each value of a flat image of the `wanted` shape, its place in an image of `shape`.

    Returns None if the two orders are the same.
    """
    given, target = layout_of(shape), layout_of(wanted)
    if given is None or target is None or given == target:
        return None
    if not has_channels(given) or target not in both_layouts(given):
        raise ValueError(
            f"the samples have shape {list(shape or ())}, but the network takes {list(wanted or ())}; "
            "reshape or transpose them, or pass them flat in the network's order"
        )
    places = np.arange(math.prod(given)).reshape(given)
    source, destination = (-1, 0) if target == both_layouts(given)[0] else (0, -1)
    return np.moveaxis(places, source, destination).ravel().tolist()


def rearranged(x: Tensor, shape: Sequence[int] | None, wanted: Sequence[int] | None) -> Tensor:
    """Reorder flat samples `[..., values]` of one shape into the order of the `wanted` shape."""
    order = order_of_values(shape, wanted)
    return x if order is None else x[..., order]


def other_layout_in(shape: Sequence[int], wanted: Sequence[int] | None) -> ImageShape | None:
    """Return the last axes of `shape` if they hold the `wanted` image with its channels at the other end."""
    if (target := layout_of(wanted)) is None or not has_channels(target):
        return None
    last = tuple(shape[-len(target) :])
    return last if last != target and last in both_layouts(target) else None
