"""Figures of measurements that were repeated over seeds."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from PIL import Image

_DPI = 80
_COLUMNS = 3
_CAPTION_LINE_INCHES = 0.17
_MARKERS = "os^Dv<>P"

Runs = Mapping[int, Sequence[float]]
"""A curve has a value for each seed at each position on the horizontal axis."""


@dataclass(frozen=True)
class RunCurve:
    name: str
    runs: Runs
    sampled: bool = False


@dataclass(frozen=True)
class Panel:
    title: str
    xlabel: str
    ylabel: str
    positions: Sequence[int]
    """All that were planned, whether they ran or not."""
    curves: Sequence[RunCurve]
    log_x: bool = False
    log_y: bool = True
    ceiling: int | None = None
    """The most that sampling can count."""


def curves_figure(panels: Sequence[Panel], names: Sequence[str], title: str, note: str) -> Figure:
    """Means with bars of one standard deviation. Each of `names` has a colour; sampled counts are dashed."""
    columns = min(_COLUMNS, len(panels))
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(max(6.5, 3.3 * columns), 2.6 * rows + 0.7), layout="constrained")
    first: dict[str, Axes] = {}
    for index, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, index, sharey=first.get(panel.ylabel))
        first.setdefault(panel.ylabel, axes)
        _draw_panel(axes, panel, names)
    handles = [Line2D([], [], color=f"C{k}", lw=3, label=name) for k, name in enumerate(names)]
    handles += [
        Line2D([], [], color="0.3", label=("exact", "sampled")[s], **_style(s)) for s in (False, True)
    ]
    handles += [line for axes in figure.axes for line in axes.lines if line.get_gid() == "ceiling"][:1]
    _finish(figure, handles, title, note)
    return figure


def prediction_figure(
    points: Mapping[tuple[str, str], Sequence[tuple[float, float]]],
    names: Sequence[str],
    title: str,
    note: str,
) -> Figure:
    """Final accuracy against regions at the start, for each seed of each `(name, shape)`."""
    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    markers = dict(zip(dict.fromkeys(shape for _, shape in points), _MARKERS, strict=False))
    for (name, shape), pairs in points.items():
        regions, accuracy = np.transpose(pairs)
        axes.plot(regions, 100 * accuracy, markers[shape], color=f"C{names.index(name)}", alpha=0.7, mew=0)
    axes.set(xlabel="exact regions on a line, at initialisation", ylabel="final test accuracy (%)")
    if points:
        axes.set_xscale("log")
        _label_counts(axes.xaxis)
    handles = [Line2D([], [], color=f"C{k}", lw=3, label=name) for k, name in enumerate(names)]
    handles += [Line2D([], [], color="0.3", ls="", marker=m, label=shape) for shape, m in markers.items()]
    _finish(figure, handles, title, note)
    return figure


def caption(figure: Figure, title: str, note: str) -> None:
    """Put the title, and under it the note, above the figure."""
    lines = textwrap.wrap(note, int(12 * figure.get_figwidth()))
    figure.set_figheight(figure.get_figheight() + _CAPTION_LINE_INCHES * (len(lines) + 2))
    figure.suptitle("\n".join([title, *lines]), x=0.01, ha="left", fontsize=9.5, parse_math=False)


def small_png(figure: Figure) -> bytes:
    """Encode a figure with a palette, which makes a partition a third of the size."""
    drawn, packed = io.BytesIO(), io.BytesIO()
    figure.savefig(drawn, format="tiff", dpi=_DPI)
    Image.open(drawn).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(
        packed, "png", optimize=True
    )
    return packed.getvalue()


def _label_counts(axis: Axis) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 3), numticks=12))
    axis.set_major_formatter("{x:,.12g}")
    axis.set_minor_locator(NullLocator())


def _style(sampled: bool) -> dict:
    line = {"ls": "--", "mfc": "white", "lw": 1, "zorder": 2} if sampled else {"lw": 1.4, "zorder": 3}
    return {"marker": "o", "ms": 3.5, **line}


def _draw_panel(axes: Axes, panel: Panel, names: Sequence[str]) -> None:
    drawn = [curve for curve in panel.curves if curve.runs]
    highest = 0.0
    for curve in drawn:
        positions = sorted(curve.runs)
        means = np.array([np.mean(curve.runs[x]) for x in positions])
        spreads = [np.std(curve.runs[x], ddof=len(curve.runs[x]) > 1) for x in positions]
        color = f"C{names.index(curve.name)}"
        axes.errorbar(
            positions, means, spreads, color=color, elinewidth=0.7, capsize=2, **_style(curve.sampled)
        )
        highest = max(highest, means.max())
    if not drawn:
        axes.text(0.5, 0.5, "not run", color="0.4", ha="center", transform=axes.transAxes)
    elif panel.log_y:
        axes.set_yscale("log")
        _label_counts(axes.yaxis)
    # Far above the curves, the line would only squeeze them.
    if panel.ceiling and highest > panel.ceiling / 10:
        label = f"{panel.ceiling:,} points"
        axes.axhline(panel.ceiling, color="0.5", ls=":", lw=1, zorder=0, gid="ceiling", label=label)
    low, high = min(panel.positions), max(panel.positions)
    if panel.log_x:
        axes.set(xscale="log", xlim=(low / 1.2, high * 1.2))
        axes.set_xticks(panel.positions, map(str, panel.positions))
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        margin = max(high - low, 1) / 20
        axes.set_xlim(low - margin, high + margin)
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
    axes.set(xlabel=panel.xlabel, ylabel=panel.ylabel)
    axes.set_title(panel.title, loc="left", fontsize="medium")


def _finish(figure: Figure, handles: list[Line2D], title: str, note: str) -> None:
    figure.legend(handles=handles, loc="outside lower center", ncols=7, frameon=False, fontsize="small")
    caption(figure, title, note)
