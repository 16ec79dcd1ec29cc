"""The figure of a line: the outputs along it, and below them its boundaries."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from firstspike._support.arrays import Floats
from firstspike.regions._cells import Cells
from firstspike.regions._coordinates import coordinate_note
from firstspike.regions._figures import INK, NotebookFigure, add_legend, checked_class_names, class_colors
from firstspike.regions._result import counted

if TYPE_CHECKING:
    from firstspike.regions._line.result import LineRegions

COLUMNS = 4096
"""A line with more pieces is drawn as the range of each output in so many columns."""
_SINGLE_BOUNDARIES = 200
"""More boundaries than this would merge into a block, so a histogram shows them."""
_MOST_OUTPUTS = 20
_BINS = 200


class Outline:
    """An outline keeps each output's first value, last value and range between neighbouring cuts."""

    def __init__(self, cuts: Floats, outputs: int) -> None:
        self.cuts, self.outputs = cuts, outputs
        unknown: Floats = np.full((4, len(cuts) - 1, outputs), np.nan)
        self.first, self.low, self.high, self.last = unknown

    def add(self, cells: Cells) -> None:
        lows, end = cells.vertices[::2, 0], cells.vertices[-1, 0]
        places = np.union1d(np.append(lows, end), self.cuts[(lows[0] < self.cuts) & (self.cuts < end)])
        starts, ends = places[:-1], places[1:]
        forms = cells.forms[lows.searchsorted(starts, "right") - 1, : self.outputs]
        constants = np.where(forms[..., 0] < np.inf, forms[..., 0], np.nan)
        left, right = (constants + forms[..., 1] * s[:, None] for s in (starts, ends))
        columns = self.cuts.searchsorted(starts, "right") - 1
        np.fmin.at(self.low, columns, np.fmin(left, right))
        np.fmax.at(self.high, columns, np.fmax(left, right))
        opens, closes = starts == self.cuts[columns], ends == self.cuts[columns + 1]
        self.first[columns[opens]], self.last[columns[closes]] = left[opens], right[closes]

    def result(self) -> tuple[Floats, Floats]:
        """Return the places and the values `[places, outputs]` of curves that break at each cut."""
        rises, gap = self.first <= self.last, np.full_like(self.first, np.nan)
        early, late = np.where(rises, self.low, self.high), np.where(rises, self.high, self.low)
        starts, ends = self.cuts[:-1], self.cuts[1:]
        values: Floats = np.stack([self.first, early, late, self.last, gap], 1).reshape(-1, self.outputs)
        return np.column_stack([starts, starts, ends, ends, ends]).ravel(), values


def outputs_figure(line: "LineRegions", class_names: Sequence[object] | None) -> Figure:
    description, decider = line.description, line.description.decider
    names, colors = checked_class_names(decider.class_count, class_names), class_colors(decider.class_count)
    if class_names is None:
        names = [f"output {k}" for k in range(description.outputs)]
    # A single logit is the score of the second class.
    names = names[int(decider.has_boundary and class_names is not None) :]
    is_small, shown = len(line.breakpoints) < COLUMNS, min(description.outputs, _MOST_OUTPUTS)
    cuts = np.union1d(line.breakpoints, [0, 1]) if is_small else np.linspace(0, 1, COLUMNS + 1)
    places, values = line._scan(lambda: Outline(cuts, shown)).result()

    figure = NotebookFigure(figsize=(8, 4.8), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[4, 1])
    for k, curve in enumerate(values.T + line._domain.offset):
        label = names[k] + " (silent)" * bool(np.isnan(curve).all())
        # The cube darkens the pale colours that suit areas.
        above.plot(places, curve, color=0.9 * colors[k] ** 3, solid_capstyle="round", label=label)
    add_legend(figure, list(above.lines))
    _draw_boundaries(above, below, line.breakpoints)
    pieces = len(line.region_of_piece)
    title = counted(line.count, "region") + f" in {pieces:,} pieces" * (pieces > line.count)
    title += f"; the first {shown} of {description.outputs:,} outputs" * (shown < description.outputs)
    above.set_title(title, loc="left", fontsize="medium")
    above.set_ylabel(coordinate_note(description) or ("spike time" if description.gives_times else "output"))
    below.set(xlim=(0, 1), xlabel="s, from the start to the end")
    return figure


def _draw_boundaries(above: Axes, below: Axes, breakpoints: Floats) -> None:
    if len(breakpoints) > _SINGLE_BOUNDARIES:
        below.stairs(*np.histogram(breakpoints, _BINS, (0, 1)), fill=True, color="0.45")
        below.set_ylabel(f"boundaries\nper {1 / _BINS}")
        return
    faint: dict[str, Any] = {"color": "0.85", "linewidth": 0.6, "zorder": 0}
    above.vlines(breakpoints, 0, 1, transform=above.get_xaxis_transform(), **faint)
    below.vlines(breakpoints, 0, 1, color=INK, linewidth=0.8)
    below.set(ylim=(0, 1), yticks=[], ylabel="boundaries")
