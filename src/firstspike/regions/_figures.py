"""What the figures of lines, planes and spaces share. Matplotlib is imported only when one is drawn."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import hsv_to_rgb, to_rgba_array
from matplotlib.figure import Figure

from firstspike._support.arrays import Floats

INK = "#14181f"
NO_CLASS_NAME = "no output fires"
NAMED_CLASSES = 20
"""A figure names this many classes at most, and chooses those with the largest shares."""

_NO_CLASS_COLOR = (0.9, 0.9, 0.9)
_CLASS_COLORS = (
    "#8db8e8", "#ffb877", "#94d494", "#f59a9a", "#c2a8e4",
    "#cfab96", "#f7b3dc", "#b3bcc7", "#e2e07c", "#84dbe0",
)  # fmt: skip
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class NotebookFigure(Figure):
    """A figure that a notebook shows as a picture even if pyplot has never been imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", bbox_inches="tight")
        return buffer.getvalue()


def class_colors(count: int) -> Floats:
    """Choose an RGB colour for each class, and in a last row (index −1) one for where no output fires."""
    extra = np.arange(max(0, count - len(_CLASS_COLORS)))
    hsv = np.column_stack([extra * _GOLDEN_RATIO % 1, 0.3 + 0.1 * (extra % 3), 0.95 - 0.12 * (extra % 2)])
    return np.vstack([to_rgba_array(_CLASS_COLORS)[:count, :3], hsv_to_rgb(hsv), _NO_CLASS_COLOR])


def checked_class_names(count: int, names: Sequence[object] | None) -> list[str]:
    """List a name for each class, and a last one (index −1) for where no output fires."""
    if names is not None and len(names) != count:
        raise ValueError(f"the network has {count} classes, but {len(names)} class names are given")
    return [*(map("class {}".format, range(count)) if names is None else map(str, names)), NO_CLASS_NAME]


def largest_classes(shares: Floats) -> list[int]:
    """Choose the classes that a figure names, in their own order."""
    return [k for k in sorted(np.argsort(-shares, kind="stable")[:NAMED_CLASSES].tolist()) if shares[k]]


def add_legend(figure: Figure, handles: list[Any]) -> None:
    """Put a legend below the figure, in which the labels of the handles stay plain text."""
    # The names go in afterwards, since a legend drops those that start with an underscore.
    blanks = ["-"] * len(handles)
    longest = max(len(handle.get_label()) for handle in handles)
    columns = max(1, int(figure.get_figwidth() / max(1.3, 0.45 + 0.06 * longest)))
    legend = figure.legend(
        handles, blanks, loc="outside lower center", ncols=columns, frameon=False, fontsize="small"
    )
    for text, handle in zip(legend.get_texts(), handles, strict=True):
        text.set(text=handle.get_label(), parse_math=False)
