"""The figure of a space: how large its regions are, and which share each class takes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from firstspike.regions._coordinates import coordinate_note
from firstspike.regions._figures import NotebookFigure, checked_class_names, class_colors, largest_classes
from firstspike.regions._result import counted
from firstspike.regions._space.sizes import BINS_A_DECADE, SizeHistogram

if TYPE_CHECKING:
    from firstspike.regions._space.result import SpaceCount


def sizes_figure(space: "SpaceCount", class_names: Sequence[object] | None) -> Figure:
    classes = space.description.decider.class_count
    names, sizes = checked_class_names(classes, class_names), space._sizes
    figure = NotebookFigure(figsize=(9, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[3, 2])
    # A count keeps too little to join the parts of a region.
    noun = "region" if sizes.bounded + sizes.unbounded == space.count else "convex part"
    _draw_sizes(left, space, sizes, noun)
    if space.box is None:
        _draw_bars(right, ["bounded", "unbounded"], [sizes.bounded, sizes.unbounded], "0.45", "{:,.0f}")
        right.set_xlabel(f"{noun}s (class shares need a box)")
        right.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        return figure
    shares = 100 * np.append(space.class_shares.shares, space.class_shares.silent)
    shown = largest_classes(shares)
    _draw_bars(right, [names[k] for k in shown], shares[shown], class_colors(classes)[shown], "{:.3g}%")
    right.set_xlabel("share of the box (%)")
    return figure


def _draw_sizes(axes: Axes, space: "SpaceCount", sizes: SizeHistogram, noun: str) -> None:
    if sizes.bounded:
        bins = np.arange(min(sizes.counts) - 1, max(sizes.counts) + 3)
        axes.stairs(
            [sizes.counts[k] for k in bins[:-1]], 10 ** (bins / BINS_A_DECADE), fill=True, color="0.45"
        )
        axes.set_xscale("log")
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        axes.text(0.5, 0.5, "every region is unbounded", ha="center", transform=axes.transAxes)
        axes.set(xticks=[], yticks=[])
    label = {1: "length", 2: "area"}.get(len(space._search.space.steps), "volume")
    label += ", with the first coordinate held fixed" * space.shift_invariant
    label += (note := coordinate_note(space.description)) and f", in {note}"
    axes.set(xlabel=label, ylabel="bounded " * (sizes.unbounded > 0) + f"{noun}s")
    axes.set_title(counted(space.count, "region"), loc="left", fontsize="medium")


def _draw_bars(axes: Axes, names: list[str], lengths: object, colors: object, form: str) -> None:
    bars = axes.barh(range(len(names)), np.asarray(lengths), color=colors)
    axes.bar_label(bars, fmt=form, padding=3, fontsize="small")
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.invert_yaxis()
    axes.margins(x=0.2)
