"""A streamed plane draws its polygons onto a grid of pixels as they pass by."""

import math

import numpy as np

from firstspike._graph.decider import NO_CLASS
from firstspike._graph.description import Description
from firstspike._runtime.compiled import lean_kernel
from firstspike._runtime.short_loops import inlined_subroutine, short_subroutine
from firstspike._support.arrays import Floats, Indices
from firstspike.regions._plane.frames import Frame

_MOST_INKS = 12
_HAIR = 1e-9
"""Polygons are widened by this share of a pixel, so that rounding leaves no centre between two."""


class Picture:
    """The box as a square grid. Rows go by `b` and columns by `a`, both from their low ends.

    Threads draw at once, since their polygons lie apart. At worst a pixel misses one dot of one edge.
    """

    def __init__(self, description: Description, frame: Frame, pixels: int) -> None:
        cutting = sorted({stage.layer for stage in description.stages if not stage.primitive.is_affine})
        inks = min(len(cutting), _MOST_INKS)
        self.classes = np.full((pixels, pixels), NO_CLASS, np.int32)
        """The class at the centre of each pixel."""
        self.centres = np.zeros((pixels, pixels, 2))
        """For each pixel, a point well within the polygon that holds its centre, in local coordinates."""
        self.edges = np.zeros((inks, pixels, pixels), np.float32)
        """The length of the edges in each pixel, in pixels, for each of `layers`."""
        self.layers = [cutting[(2 * ink + 1) * len(cutting) // (2 * inks)] for ink in range(inks)]
        """The layers that make edges. If there are more than 12, each here stands for its neighbours too."""
        self._ink_of_layer = np.full(len(description.layers) + 1, -1)
        self._ink_of_layer[cutting] = (2 * np.arange(len(cutting)) + 1) * inks // max(2 * len(cutting), 1)
        (left, right), (bottom, top) = frame.local_box
        across, up = pixels / (right - left), pixels / (top - bottom)
        # The centres of pixels lie at whole numbers.
        self._grid = across, -left * across - 0.5, up, -bottom * up - 0.5

    def fill(self, points: Floats, starts: Indices, classes: Indices) -> None:
        _fill(points, starts, classes, self._grid, self.classes, self.centres)

    def stroke(self, points: Floats, starts: Indices, layers: np.ndarray) -> None:
        """Draw the edges of polygons. An edge gets half of its weight from each of its two sides."""
        _stroke(points, starts, layers.astype(np.int16), self._ink_of_layer, self._grid, self.edges)

    def stroke_segments(self, segments: Floats, layers: Indices) -> None:
        self.stroke(segments.reshape(-1, 2), 2 * np.arange(len(segments) + 1), layers.repeat(2))


Grid = tuple[float, float, float, float]


@inlined_subroutine
def _on_grid(points: Floats, k: int, grid: Grid) -> tuple[float, float]:
    return points[np.uintp(k), 0] * grid[0] + grid[1], points[np.uintp(k), 1] * grid[2] + grid[3]


@inlined_subroutine
def _centres_within(low: float, high: float, pixels: int) -> tuple[int, int]:
    return max(math.ceil(low - _HAIR), 0), min(math.floor(high + _HAIR) + 1, pixels)


@lean_kernel
def _fill(
    points: Floats, starts: Indices, classes: Indices, grid: Grid, image: np.ndarray, centres: Floats
) -> None:
    for k in range(len(classes)):
        _fill_polygon(points[starts[k] : starts[k + 1]], classes[k], grid, image, centres)


@inlined_subroutine
def _fill_polygon(polygon: Floats, winner: int, grid: Grid, image: np.ndarray, centres: Floats) -> None:
    low, high, bottom, top, a, b = np.inf, -np.inf, np.inf, -np.inf, 0.0, 0.0
    for k in range(len(polygon)):
        x, y = _on_grid(polygon, k, grid)
        low, high, bottom, top = min(low, x), max(high, x), min(bottom, y), max(top, y)
        a, b = a + polygon[k, 0], b + polygon[k, 1]
    first, end = _centres_within(low, high, len(image))
    first_row, end_row = _centres_within(bottom, top, len(image))
    if min(end - first, end_row - first_row) <= 0:
        return
    for row in range(first_row, end_row):
        left, right, level = np.inf, -np.inf, min(max(row, bottom), top)
        x0, y0 = _on_grid(polygon, len(polygon) - 1, grid)
        for k in range(len(polygon)):
            x1, y1 = _on_grid(polygon, k, grid)
            if min(y0, y1) <= level <= max(y0, y1):
                x = x1 if y0 == y1 else x0 + (level - y0) / (y1 - y0) * (x1 - x0)
                left, right = min(left, x), max(right, x)
            x0, y0 = x1, y1
        first, end = _centres_within(left, right, len(image))
        for column in range(first, end):
            image[row, column] = winner
            centres[row, column, 0], centres[row, column, 1] = a / len(polygon), b / len(polygon)


@lean_kernel
def _stroke(
    points: Floats, starts: Indices, layers: np.ndarray, ink_of_layer: Indices, grid: Grid, image: np.ndarray
) -> None:
    last = image.shape[1] - 1.0
    for polygon in range(len(starts) - 1):
        x1, y1 = _on_grid(points, starts[polygon], grid)
        for k in range(starts[polygon + 1] - 1, starts[polygon] - 1, -1):
            x0, y0 = _on_grid(points, k, grid)
            ink, length = ink_of_layer[layers[np.uintp(k)]], math.sqrt((x1 - x0) ** 2 + (y1 - y0) ** 2)
            if ink >= 0 and length < 1:
                row, column = min((y0 + y1 + 1) / 2, last), min((x0 + x1 + 1) / 2, last)
                image[np.uintp(ink), np.uintp(int(row)), np.uintp(int(column))] += length / 2
            elif ink >= 0:
                _draw(x0, y0, x1 - x0, y1 - y0, image[ink])
            x1, y1 = x0, y0


@short_subroutine
def _draw(x0: float, y0: float, across: float, up: float, image: np.ndarray) -> None:
    """Share the length of each bit of a segment among the four centres around it."""
    length, last = math.sqrt(across**2 + up**2), len(image) - 1 - _HAIR
    dots = int(1.5 * length) + 1
    share = 1 / dots
    for dot in range(dots):
        along = (dot + 0.5) * share
        x, y = min(max(x0 + along * across, 0.0), last), min(max(y0 + along * up, 0.0), last)
        column, row = int(x), int(y)
        right, upper = x - column, length * share / 2 * (y - row)
        lower = length * share / 2 - upper
        image[row, column] += lower * (1 - right)
        image[row, column + 1] += lower * right
        image[row + 1, column] += upper * (1 - right)
        image[row + 1, column + 1] += upper * right
