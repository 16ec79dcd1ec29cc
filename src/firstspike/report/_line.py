"""The demo compares the boundaries of several networks along one line in this figure."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

_STRIPES_IN_VIEW = 150


def line_figure(breakpoints: Mapping[str, ArrayLike]) -> Figure:
    """Draw the boundaries that each named network has crossed so far, and a close view of its pieces."""
    cuts = {name: np.asarray(values, dtype=float) for name, values in breakpoints.items()}
    half = min(0.5, _STRIPES_IN_VIEW / 2 / max(1, *map(len, cuts.values())))
    low, high = 0.5 - half, 0.5 + half
    figure = Figure(figsize=(8, 3.6 + 0.6 * len(cuts)), layout="constrained")
    whole, close = figure.subplots(2, height_ratios=[5, len(cuts)])
    for row, (name, points) in enumerate(cuts.items()):
        edges = np.concatenate([[0], points, [1]])
        label = f"{name}: {len(points):,} boundaries"
        whole.stairs(np.arange(len(points) + 1), edges, baseline=None, color=f"C{row}", lw=1.5, label=label)
        edges = np.concatenate([[low], points[(points > low) & (points < high)], [high]])
        pieces = np.column_stack([edges[:-1], np.diff(edges)])
        for parity, alpha in enumerate((0.9, 0.3)):
            close.broken_barh(pieces[parity::2].tolist(), (row - 0.4, 0.8), facecolor=f"C{row}", alpha=alpha)
    whole.axvspan(low, high, color="0.92", zorder=0)
    whole.set(xlim=(0, 1), ylabel="boundaries crossed")
    for text in whole.legend(loc="upper left").get_texts():
        text.set_parse_math(False)
    close.set(xlim=(low, high), ylim=(len(cuts) - 0.5, -0.5), xlabel="position along the line")
    close.set_yticks(range(len(cuts)), list(cuts), parse_math=False)
    close.set_title("The grey band, enlarged", loc="left", fontsize="medium")
    return figure
