"""What the figures and the explorer of a plane share: colours, names and proportions."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import hsv_to_rgb, to_rgba_array

from firstspike._graph.description import Description
from firstspike._support.arrays import Floats
from firstspike.regions import Frame
from firstspike.regions._plane.result import PlaneSurvey

SIZE_COLORS = colormaps["viridis"](np.linspace(0, 1, 128))
NO_CLASS_NAME = "no output fires"

_NO_CLASS_COLOR = (0.9, 0.9, 0.9)
_CLASS_COLORS = (
    "#8db8e8", "#ffb877", "#94d494", "#f59a9a", "#c2a8e4",
    "#cfab96", "#f7b3dc", "#b3bcc7", "#e2e07c", "#84dbe0",
)  # fmt: skip
_LAYER_COLORS = (
    "#1f5fae", "#e2711d", "#1fa187", "#c4439b", "#7a5230",
    "#8a8f00", "#7445d1", "#c81e2b", "#29a8e0", "#6b7280",
)  # fmt: skip
NAMED_LAYERS = len(_LAYER_COLORS)
"""More layers cannot be told apart by colour, so they get a scale of depth in place of a legend."""
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_WIDEST = 3


def class_colors(count: int) -> Floats:
    """RGB for each class, and in a last row (index −1) for where no output fires."""
    extra = np.arange(max(0, count - len(_CLASS_COLORS)))
    hsv = np.column_stack([extra * _GOLDEN_RATIO % 1, 0.3 + 0.1 * (extra % 3), 0.95 - 0.12 * (extra % 2)])
    return np.vstack([to_rgba_array(_CLASS_COLORS)[:count, :3], hsv_to_rgb(hsv), _NO_CLASS_COLOR])


def checked_class_names(planes: Sequence[PlaneSurvey], names: Sequence[object] | None) -> list[str]:
    """A name for each class, and a last one (index −1) for where no output fires."""
    count = max(len(plane.class_areas) for plane in planes)
    if names is not None and len(names) != count:
        raise ValueError(f"the network has {count} classes, but {len(names)} class names are given")
    return [*(map("class {}".format, range(count)) if names is None else map(str, names)), NO_CLASS_NAME]


def named_samples(frame: Frame, names: Sequence[object] | None) -> list[tuple[str, Floats]]:
    """The samples that the plane was laid through, as far as they lie in its box."""
    samples = [] if frame.samples is None else list(frame.samples)
    if names is not None and len(names) != len(samples):
        raise ValueError(f"the plane passes through {len(samples)} samples, but {len(names)} names are given")
    named = zip(map(str, "ABC" if names is None else names), samples, strict=False)
    return [(name, at) for name, at in named if np.array_equal(at, at.clip(*frame.box.T))]


def cutting_layers(description: Description) -> dict[int, tuple[str, Floats]]:
    """The name and RGB of each layer that can make an edge, by its index. Affine layers are not counted."""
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
    """Height over width of the picture: true to the box, unless that would be a thin strip."""
    width, height = np.ptp(frame.box, axis=1)
    return float(height / width) if 1 / _WIDEST <= height / width <= _WIDEST else 1.0
