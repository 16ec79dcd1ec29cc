"""The figure of a plane: its partition, coloured by class, by layer or by the size of causal sets."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import numpy as np
from matplotlib import path as drawing
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PathCollection, PolyCollection
from matplotlib.colors import ListedColormap, LogNorm, Normalize, to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from firstspike._support.arrays import Floats, Indices
from firstspike.regions._coordinates import coordinate_note
from firstspike.regions._figures import (
    INK,
    NotebookFigure,
    add_legend,
    checked_class_names,
    class_colors,
    largest_classes,
)
from firstspike.regions._plane import style
from firstspike.regions._plane.mesh import Ragged
from firstspike.regions._plane.result import Coloring, PlaneRegions, PlaneSurvey
from firstspike.regions._plane.set_sizes import set_sizes, set_sizes_of_pixels
from firstspike.regions._plane.streamed import StreamedPlane
from firstspike.regions._result import counted
from firstspike.regions._sketch.result import PlaneSketch

Plane = PlaneSurvey | PlaneSketch

VECTOR_POLYGONS = 20_000
"""Past this many polygons, the partition in an SVG or PDF file is a bitmap. Text and axes stay vectors."""

_PANEL_INCHES = 4.6
_DENSITY_RANGE = 1e6
"""The colours of a density map end this factor below its highest value."""
_SHAPES_PER_PATH = 5_000
"""Matplotlib is slow with a path for each shape, and its rasteriser overflows with one for all."""


def partition_figure(
    planes: Plane | Mapping[str, Plane],
    color: Coloring = "class",
    *,
    boundary: bool = True,
    class_names: Sequence[object] | None = None,
    sample_names: Sequence[object] | None = None,
) -> Figure:
    """Draw the regions on a plane, or several named planes side by side.

    Args:
        planes: A result of `regions.plane`, `plane_through`, `plane_survey` or `plane_sketch`, or a mapping
            from titles to results. A sketch always shows its classes, and beside them its density of regions.
        color: `"class"` fills by the winning class, `"layer"` colours each edge by the layer that made it,
            and `"size"` fills by the mean causal-set size (without spiking neurons, the active units).
        boundary: Draw the decision boundary.
        class_names: One for each class.
        sample_names: One for each of the three samples of `plane_through`.
    """
    if color not in get_args(Coloring):
        raise ValueError(f"color must be one of {', '.join(get_args(Coloring))}, not {color!r}")
    panels = {"": planes} if isinstance(planes, Plane) else dict(planes)
    if not panels:
        raise ValueError("there is no plane to draw")
    tallest = max(style.aspect(plane.frame) for plane in panels.values())
    width = _PANEL_INCHES / max(1, tallest) ** 0.5
    maps = sum(isinstance(plane, PlaneSketch) and plane.density is not None for plane in panels.values())
    margins = (1.6 if color == "size" else 0.8) * len(panels) + 1.6 * maps
    size = width * (len(panels) + maps) + margins, width * tallest + 1.2 + 0.3 * bool(maps)
    figure = NotebookFigure(figsize=size, layout="constrained")
    row = iter(figure.subplots(1, len(panels) + maps, squeeze=False)[0])
    names = checked_class_names(
        max(one.description.decider.class_count for one in panels.values()), class_names
    )
    colors, shares, legend = class_colors(len(names) - 1), np.zeros(len(names)), dict[Any, Any]()
    for (name, plane), axes in zip(panels.items(), row, strict=False):
        if color == "class" or isinstance(plane, PlaneSketch):
            shares += _fill_classes(axes, plane, colors)
        elif color == "size":
            _fill_sizes(axes, plane)
        if isinstance(plane, PlaneSurvey):
            legend |= _draw_edges(axes, plane, width, by_layer=color == "layer")
        if boundary:
            legend |= _draw_boundary(axes, plane)
        for shapes in axes.collections:
            shapes.set_rasterized(isinstance(plane, PlaneRegions) and plane.polygon_count > VECTOR_POLYGONS)
        _label(axes, _title(str(name), plane), plane, sample_names)
        if isinstance(plane, PlaneSketch) and plane.density is not None:
            _draw_density(beside := next(row), plane)
            _label(beside, plane.summary.replace(" (", "\n("), plane, sample_names)
    classes = [Patch(facecolor=colors[k], label=names[k]) for k in largest_classes(shares)]
    if classes or legend:
        add_legend(figure, [*classes, *legend.values()])
    return figure


def _fill_classes(axes: Axes, plane: Plane, colors: Floats) -> Floats:
    """Fill a plane by class, and return the share of each of the colours."""
    if isinstance(plane, PlaneSketch):
        # Each point of the grid is the centre of a pixel.
        _show(axes, plane, colors[plane.classes], 0.5 / (len(plane.classes) - 1))
        return np.bincount(plane.classes.ravel() % len(colors), minlength=len(colors)) / plane.classes.size
    if isinstance(plane, StreamedPlane):
        _show(axes, plane, colors[plane.picture.classes])
    elif isinstance(plane, PlaneRegions):
        _fill(axes, plane.decisions.polygons, plane.decisions.classes, colors)
    shares, others = plane.class_shares, len(colors) - 1 - len(plane.class_areas)
    return np.concatenate([shares.shares, np.zeros(others), [shares.silent > 0]])


def _draw_boundary(axes: Axes, plane: Plane) -> dict[Any, Line2D]:
    is_sampled = isinstance(plane, PlaneSketch)
    label, ink = "sampled " * is_sampled + "decision boundary", "0.45" if is_sampled else INK
    _stroke(axes, plane.decision_boundary, ink, 1.3)
    return (
        {label: Line2D([], [], color=ink, linewidth=1.3, label=label)} if len(plane.decision_boundary) else {}
    )


def _draw_density(axes: Axes, sketch: PlaneSketch) -> None:
    assert sketch.strata is not None
    assert sketch.density is not None
    highest = sketch.density.max()
    lowest = np.clip(sketch.density[sketch.density > 0].min(), highest / _DENSITY_RANGE, highest / 2)
    corners = np.stack([sketch.strata[:, 0, [0, 1, 1, 0]], sketch.strata[:, 1, [0, 0, 1, 1]]], 2)
    scale, colors = LogNorm(lowest, highest), style.SIZE_COLORS
    fills = ListedColormap(colors)(scale(sketch.density.clip(min=lowest)))
    axes.add_collection(
        PolyCollection(list(corners), facecolors=fills, linewidths=0, antialiaseds=False), False
    )
    _add_scale(axes, scale, colors, "regions per unit of area" + ", from random tiles" * sketch.is_estimate)


def _fill_sizes(axes: Axes, plane: PlaneSurvey) -> None:
    assert isinstance(plane, PlaneRegions | StreamedPlane)
    label, sizes = set_sizes(plane) if isinstance(plane, PlaneRegions) else set_sizes_of_pixels(plane)
    spare = 0.5 * (sizes.min() == sizes.max())
    scale = Normalize(sizes.min() - spare, sizes.max() + spare)
    colors = style.SIZE_COLORS
    levels = np.rint(np.asarray(scale(sizes)) * (len(colors) - 1)).astype(np.int64)
    if isinstance(plane, PlaneRegions):
        _fill(axes, plane.polygons, levels[plane.region_of_polygon], colors)
    else:
        _show(axes, plane, colors[levels])
    _add_scale(axes, scale, colors, label)


def _add_scale(axes: Axes, scale: Normalize, colors: Floats, label: str, ticks: Any = None) -> None:
    bar = axes.inset_axes((1.03, 0, 0.035, 1))
    axes.figure.colorbar(ScalarMappable(scale, ListedColormap(colors)), cax=bar, label=label, ticks=ticks)


def _fill(axes: Axes, polygons: Ragged, groups: Indices, colors: Floats) -> None:
    paths, fills = [], []
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        for chosen in np.array_split(members, -(-len(members) // _SHAPES_PER_PATH)):
            # Each ring takes one more vertex, whose place the closing command ignores.
            lengths = polygons.starts[chosen + 1] - polygons.starts[chosen] + 1
            ends = lengths.cumsum()
            rows = np.arange(ends[-1]) + np.repeat(polygons.starts[chosen] - (ends - lengths), lengths)
            rows[ends - 1] = polygons.starts[chosen]
            codes = np.full(ends[-1], drawing.Path.LINETO)
            codes[ends - lengths], codes[ends - 1] = drawing.Path.MOVETO, drawing.Path.CLOSEPOLY
            paths.append(drawing.Path(polygons.flat[rows], codes))
            fills.append(colors[group])
    shapes = PathCollection(paths, facecolors=fills, linewidths=0, antialiaseds=False, snap=False)
    axes.add_collection(shapes, autolim=False)


def _show(axes: Axes, plane: Plane, colors: Floats, overhang: float = 0) -> None:
    pixels, box = np.rint(255 * colors).astype(np.uint8), plane.frame.box
    (left, right), (bottom, top) = box + overhang * np.outer(np.ptp(box, axis=1), [-1, 1])
    axes.imshow(pixels, origin="lower", extent=(left, right, bottom, top), aspect="auto")


def _shade(axes: Axes, plane: StreamedPlane, colors: Floats, width: float, alpha: float) -> None:
    """Shade the pixels as edges would if drawn `width` pixels wide, each layer's in its colour."""
    lengths = plane.picture.edges
    total = lengths.sum(0)
    mixed = np.tensordot(lengths, colors.astype(np.float32), (0, 0)) / total.clip(min=1e-30)[..., None]
    _show(axes, plane, np.dstack([mixed.clip(0, 1), -alpha * np.expm1(-width * total)]))


def _stroke(axes: Axes, segments: Floats, color: Any, width: float, alpha: float = 1) -> None:
    paths = []
    for first in range(0, len(segments), _SHAPES_PER_PATH):
        chosen = segments[first : first + _SHAPES_PER_PATH]
        codes = np.tile([drawing.Path.MOVETO, drawing.Path.LINETO], len(chosen))
        paths.append(drawing.Path(chosen.reshape(-1, 2), codes))
    pen: dict[str, Any] = {"capstyle": "round" if width > 1 else "butt", "alpha": alpha, "snap": False}
    shapes = PathCollection(paths, facecolors="none", edgecolors=[color], linewidths=width, **pen)
    axes.add_collection(shapes, autolim=False)


def _draw_edges(axes: Axes, plane: PlaneSurvey, inches: float, by_layer: bool) -> dict[Any, Line2D]:
    cutting, side = (
        style.cutting_layers(plane.description),
        72 * inches * style.aspect(plane.frame) ** 0.5,
    )
    # Lines thin out as they crowd, so that they never cover more than a part of the picture.
    widest, covered, alpha = (0.8, 0.55, 1.0) if by_layer else (0.5, 0.3, 0.55)
    if isinstance(plane, StreamedPlane):
        pixels = len(plane.picture.classes)
        width = min(widest, covered * side / max(plane.picture.edges.sum(dtype=float) / pixels, 1))
        inks = [cutting[layer][1] if by_layer else to_rgb(INK) for layer in plane.picture.layers]
        _shade(axes, plane, np.array(inks).reshape(-1, 3), width * pixels / side, alpha)
    elif isinstance(plane, PlaneRegions):
        _, segments, layers = plane.boundaries
        steps = (segments[:, 1] - segments[:, 0]) / np.ptp(plane.frame.box, axis=1)
        width = min(widest, covered * side / max(np.hypot(*steps.T).sum(), 1))
        groups = [(segments[layers == k], color) for k, (_, color) in cutting.items() if by_layer]
        for chosen, color in groups if by_layer else [(segments, INK)]:
            _stroke(axes, chosen, color, width, alpha)
    if not by_layer:
        return {}
    legend = {
        (name, *color): Line2D([], [], color=tuple(color), label=name) for name, color in cutting.values()
    }
    if len(cutting) <= style.NAMED_LAYERS:
        return legend
    colors = np.array([color for _, color in cutting.values()])
    _add_scale(axes, Normalize(0.5, len(cutting) + 0.5), colors, "layer", MaxNLocator(integer=True))
    return {}


def _title(name: str, plane: Plane) -> str:
    if isinstance(plane, PlaneSurvey):
        return f"{name}: " * bool(name) + counted(plane.count, "region")
    return f"{name}\n" * bool(name) + f"decisions sampled at {plane.passes:,} points"


def _label(axes: Axes, title: str, plane: Plane, sample_names: Sequence[object] | None) -> None:
    axes.set_title(title, loc="left", fontsize="medium", parse_math=False)
    where = (note := coordinate_note(plane.description)) and f", in {note}"
    axes.set(xlim=plane.frame.box[0], ylim=plane.frame.box[1], xlabel=f"a{where}", ylabel=f"b{where}")
    # The labels of a small window are long.
    axes.locator_params("x", nbins=5)
    axes.ticklabel_format(scilimits=(-3, 5))
    axes.set_box_aspect(style.aspect(plane.frame))
    tag = {"boxstyle": "round,pad=0.2", "facecolor": "white", "linewidth": 0, "alpha": 0.9}
    for text, (a, b) in style.named_samples(plane.frame, sample_names):
        axes.plot(a, b, "o", color="white", markeredgecolor=INK, markersize=6, clip_on=False)
        place: dict[str, Any] = {"xytext": (0, 8), "textcoords": "offset points", "ha": "center"}
        axes.annotate(text, (a, b), fontsize="small", bbox=tag, parse_math=False, **place)
