"""The Minkowski sum of a layer with two or three inputs."""

from collections.abc import Iterator
from itertools import permutations
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from mpl_toolkits.mplot3d.art3d import Poly3DCollection
from scipy.spatial import ConvexHull

from firstspike import theory
from firstspike._support.arrays import Floats, Indices
from firstspike.theory._arguments import positive_layer

MAX_DRAWN_NEURONS = 30
_EXAMPLE = ((0.5, 2, 0.9), (0.9, 0.5, 2.2), (1.8, 1, 0.6))
_INK, _MIXED = "0.15", "0.93"
# From the negated simplex to the page, with input 1 at the lower left and input 3 at the top.
_PAGE = -np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])


def minkowski_figure(weight: Any = _EXAMPLE, threshold: Any = 1.0, exact: bool = False) -> Figure:
    """The upper faces of the sum, the same seen from above, and the causal regions that are dual to them.

    A face that comes from one neuron has its colour, as has that neuron's boundary. Up to 30 neurons.
    """
    weight, threshold = positive_layer(weight, threshold)
    width, inputs = weight.shape
    if inputs not in (2, 3) or width > MAX_DRAWN_NEURONS:
        raise ValueError(
            f"this figure needs 2 or 3 inputs and up to {MAX_DRAWN_NEURONS} neurons, not {inputs} and {width}"
        )
    total = theory.minkowski_sum(weight, threshold, exact)
    palette = colormaps["tab10"] if width <= 10 else colormaps["turbo"].resampled(width)
    colours = palette(np.arange(width))
    flat, heights = total.vertices[:, :-1] @ _PAGE[:inputs], total.vertices[:, -1]
    spanned = np.linalg.matrix_rank(flat - flat[0], tol=1e-9)
    along = flat[:, np.ptp(flat, axis=0).argmax()]
    faces = list(_upper_faces(flat, heights)) if spanned == 2 else _upper_edges(along)
    owners = [np.flatnonzero((total.patterns[face] != total.patterns[face[0]]).any(axis=0)) for face in faces]
    fills = [colours[own[0]] if len(own) == 1 else _MIXED if spanned == 2 else "0.6" for own in owners]

    figure = Figure(figsize=(12, 4.4), layout="constrained")
    left: Any = figure.add_subplot(131, **({"projection": "3d"} if spanned == 2 else {}))
    middle, right = figure.add_subplot(132), figure.add_subplot(133)
    if spanned == 2:
        lifted, thin = np.column_stack([flat, heights]), min(0.7, 3 / width)
        style: dict[str, Any] = {"facecolors": fills, "edgecolors": _INK, "linewidths": thin}
        left.add_collection3d(Poly3DCollection([lifted[face] for face in faces], **style))
        left.auto_scale_xyz(*lifted.T)
        left.set(xticks=[], yticks=[], zlabel="height")
        left.locator_params(axis="z", nbins=4)
        left.set_box_aspect((4, 3.5, 2.4))
        left.view_init(32, -72)
        middle.add_collection(PolyCollection([flat[face] for face in faces], **style))
    else:
        lifted = np.column_stack([along, heights])
        for axes, points in (left, lifted), (middle, flat):
            axes.add_collection(LineCollection([points[face] for face in faces], colors=fills, linewidths=3))
        left.plot(*lifted.T, ".", color=_INK)
        left.set(xticks=[], ylabel="height")
    middle.plot(*flat.T, "o", color=_INK, markersize=min(4, 12 / width))
    middle.set(aspect="equal", adjustable="datalim", title=f"From above: {len(total):,} vertices")
    middle.set_axis_off()
    left.set_title("Upper faces of the sum")
    _draw_boundaries(right, total.ratios, colours)
    if width <= 10:
        keys = [Patch(facecolor=colour, label=f"neuron {r + 1}") for r, colour in enumerate(colours)]
        if any(len(own) > 1 for own in owners):
            keys.append(Patch(facecolor=_MIXED if spanned == 2 else "0.6", edgecolor=_INK, label="several"))
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False, fontsize=9)
    return figure


def _upper_edges(along: Floats) -> list[Indices]:
    order = np.argsort(along)
    return list(np.column_stack([order[:-1], order[1:]]))


def _upper_faces(flat: Floats, heights: Floats) -> Iterator[Indices]:
    """The vertices of each face, in order around it."""
    points = np.column_stack([flat, (heights - heights.max()) / (np.ptp(heights) or 1)])
    # A point far below closes the hull even if the upper side is one face.
    hull = ConvexHull(np.vstack([points, [*flat.mean(axis=0), -3]]))
    upper = (hull.equations[:, 2] > 1e-12) & (hull.simplices < len(points)).all(axis=1)
    for plane in np.unique(hull.equations[upper], axis=0):
        face = np.unique(hull.simplices[upper & (hull.equations == plane).all(axis=1)])
        around = flat[face] - flat[face].mean(axis=0)
        yield face[np.argsort(np.arctan2(around[:, 1], around[:, 0]))]


def _draw_boundaries(axes: Axes, ratios: Floats, colours: Floats) -> None:
    """Draw where each neuron fires at the very arrival of an input. A third input is held at 0."""
    inputs = ratios.shape[1]
    ratios = np.pad(ratios, [(0, 0), (0, 3 - inputs)])
    reach = 1.5 / ratios[ratios > 0].min() if ratios.any() else 1.0
    unit = np.eye(3)[:, :2] - np.eye(3)[:, 2:]
    for row, colour in zip(ratios, colours, strict=True):
        for tied in np.flatnonzero(row):
            path: list[Floats] = []
            for early, late in permutations({0, 1, 2} - {tied}):
                if row[early]:
                    corner, ray = -unit[early] / row[early], 4 * reach * unit[late]
                    half = [corner + ray, corner if row[late] else corner - ray]
                    path += half[::-1] if path else half
            if path:
                axes.plot(*np.transpose(path), color=colour, linewidth=min(1.5, 8 / len(ratios)))
    origin = " - t_3" if inputs == 3 else ""
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    axes.set(xlabel=f"$t_1{origin}$", ylabel=f"$t_2{origin}$", title="One causal region for each vertex")
