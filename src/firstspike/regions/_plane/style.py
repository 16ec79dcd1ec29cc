"""The figures and the explorer of a plane share these colours, names and proportions."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgba_array

from firstspike._graph.description import Description
from firstspike._support.arrays import Floats
from firstspike.regions._plane.frames import Frame

SIZE_COLORS = colormaps["viridis"](np.linspace(0, 1, 128))

_LAYER_COLORS = (
    "#1f5fae", "#e2711d", "#1fa187", "#c4439b", "#7a5230",
    "#8a8f00", "#7445d1", "#c81e2b", "#29a8e0", "#6b7280",
)  # fmt: skip
NAMED_LAYERS = len(_LAYER_COLORS)
"""More layers cannot be told apart by colour, so they get a scale of depth in place of a legend."""
_WIDEST = 3


def named_samples(frame: Frame, names: Sequence[object] | None) -> list[tuple[str, Floats]]:
    """Name the samples that the plane was laid through, as far as they lie in its box."""
    samples = 0 if frame.samples is None else len(frame.samples)
    if names is not None and len(names) != samples:
        raise ValueError(f"the plane passes through {samples} samples, but {len(names)} names are given")
    return [(str(("ABC" if names is None else names)[k]), at) for k, at in frame.samples_in_box.items()]


def cutting_layers(description: Description) -> dict[int, tuple[str, Floats]]:
    """Name and colour each layer that can make an edge, by its index. Affine layers are not counted."""
    indices = sorted({stage.layer for stage in description.stages if not stage.primitive.is_affine})
    colors = to_rgba_array(_LAYER_COLORS)
    if len(indices) > len(colors):
        # Its ends would pass for ink, and its middle is too pale for a line unless it is darkened.
        colors = 0.85 * colormaps["turbo"](np.linspace(0.08, 0.92, len(indices)))
    return {
        index: (
            f"{description.layers[index].title or description.layers[index].kind} layer {depth + 1}",
            colors[depth, :3],
        )
        for depth, index in enumerate(indices)
    }


def aspect(frame: Frame) -> float:
    """Choose the picture's height over its width: that of the box, unless it would be a thin strip."""
    width, height = np.ptp(frame.box, axis=1)
    return float(height / width) if 1 / _WIDEST <= height / width <= _WIDEST else 1.0
