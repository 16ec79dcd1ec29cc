"""The result of `plane_sketch`."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from firstspike._graph.description import Description
from firstspike._support.arrays import Floats, Indices
from firstspike._support.coercion import as_array
from firstspike.regions import _limits
from firstspike.regions._coordinates import coordinate_fields, first_leaky_layer
from firstspike.regions._plane.frames import Frame
from firstspike.regions._plane.search import PlaneSearch
from firstspike.regions._result import RegionCount, box_text, counted, network_facts
from firstspike.regions._sketch.decisions import boundary_of, point_on_boundary, sample_classes
from firstspike.regions._sketch.estimate import take_census

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WINDOW_REGIONS = 20_000
"""A window of this many regions still shows each of them in a figure."""


class PlaneSketch(RegionCount):
    """The sampled decisions on a plane, and an estimate of its number of regions.

    With a leak, regions are no polygons in time, and `count`, `interval`, `strata` and `density` are None.
    A saved file holds the frame's `origin`, `u`, `v` and `box`, and each attribute below that has a value.
    """

    count: int | None  # type: ignore[assignment]
    """An unbiased estimate of the number of regions, or their true number unless `is_estimate`."""
    interval: tuple[int, int] | None
    """The 95% interval of the count."""
    is_estimate: bool
    """Whether the count is an estimate. A plane that fits into the budget is searched whole."""
    searched: int
    """The number of convex cells behind the count."""
    strata: Floats | None
    """Rectangles that fill the box, as `[strata, 2, 2]`, each in the form of a box."""
    density: Floats | None
    """The regions per unit of area in each of the `strata`. An estimate is averaged with its neighbours."""
    classes: Indices
    """The class at each point of an even grid on the box. Rows go up `b`, and columns up `a`."""
    passes: int
    """The number of forward passes behind the classes."""

    def __init__(self, description: Description, frame: Frame, budget: int, seed: int) -> None:
        self.description, self.frame = description, frame
        self._search = search = PlaneSearch(
            description, _limits.limits_for(description, "plane"), False, frame
        )
        self.classes, self.passes = sample_classes(
            search.view, frame.local_box, _limits.sketch_passes(description)
        )
        self.count = self.interval = self.strata = self.density = None
        self.is_estimate, self.searched = True, 0
        if first_leaky_layer(description) is None:
            *totals, self.strata, regions = take_census(search, budget, seed)
            self.count, self.interval, self.is_estimate, self.searched = totals  # type: ignore[assignment]
            self.density = regions / np.ptp(self.strata, axis=2).prod(1)

    @cached_property
    def class_areas(self) -> Floats:
        """The area on which each class wins, as far as the grid shows it."""
        weights = np.convolve(np.ones(len(self.classes) - 1), [0.5, 0.5]) / (len(self.classes) - 1)
        rows, size = self.classes.ravel() + 1, 1 + self.description.decider.class_count
        return (
            np.bincount(rows, np.outer(weights, weights).ravel(), size)[1:]
            * np.ptp(self.frame.box, axis=1).prod()
        )

    @cached_property
    def decision_boundary(self) -> Floats:
        """The segments `[segments, 2 ends, 2]` that run between grid points of different classes."""
        return boundary_of(self.classes, self.frame.box)

    @property
    def summary(self) -> str:
        """The count in words that say whether it is an estimate, and of what."""
        if self.count is None or self.interval is None:
            return "regions not counted, since the neurons leak"
        if not self.is_estimate:
            return counted(self.count, "region")
        low, high = self.interval
        unit = 10 ** max(len(str(high - low)) - 2, 0)
        ends = f"{low // unit * unit:,} to {-(-high // unit) * unit:,}"
        return f"about {round(self.count / unit) * unit:,} regions (95%: {ends})"

    def window(self, point: Any = None) -> Floats | None:
        """Choose a box on the same plane that `plane` searches within about a minute.

        Args:
            point: The `(a, b)` that the box is to surround. By default the box lies on the decision boundary,
                near the middle of the plane.

        The result is None if the regions were not counted, or by default if the sketch shows no boundary.
        """
        frame, sides = self.frame, np.ptp(self.frame.box, axis=1)
        centre = self._boundary_point if point is None else as_array("point", point)
        if centre is None or self.count is None or self.strata is None or self.density is None:
            return None
        if centre.shape != (2,) or not np.array_equal(centre, centre.clip(*frame.box.T)):
            raise ValueError(
                f"point must be an (a, b) in the box {frame.box.tolist()}, not {centre.tolist()}"
            )
        wanted, share = min(_WINDOW_REGIONS, _limits.sketch_cells(self.description) // 2), 1.0
        while True:
            half = share * sides / 2
            box = centre.clip(frame.box[:, 0] + half, frame.box[:, 1] - half)[:, None] + np.outer(
                half, [-1, 1]
            )
            overlaps = np.ptp(self.strata.clip(box[:, :1], box[:, 1:]), axis=2).prod(1)
            if max(overlaps @ self.density, self.count * share**2) <= wanted:
                return box.round(2 - math.floor(math.log10(half.min()))).clip(
                    frame.box[:, :1], frame.box[:, 1:]
                )
            share *= 0.9

    def plot(
        self, *, class_names: Sequence[object] | None = None, sample_names: Sequence[object] | None = None
    ) -> "Figure":
        """Draw the sampled decisions beside the density of regions, and return the Matplotlib figure."""
        from firstspike.regions._plane.figure import partition_figure

        return partition_figure(self, class_names=class_names, sample_names=sample_names)

    @cached_property
    def _boundary_point(self) -> Floats | None:
        frame = self.frame
        middle = frame.box.mean(1) if frame.samples is None else frame.samples.mean(0)
        found = point_on_boundary(
            self._search.view, frame.local_box, self.classes, (middle - frame.anchor) / frame.unit
        )
        return None if found is None else frame.from_local(found).clip(*frame.box.T)

    def _entries(self, suffix: str) -> dict[str, Any]:
        names = "interval", "is_estimate", "searched", "strata", "density", "classes", "passes", "class_areas"
        own = {name: getattr(self, name) for name in (*names, "decision_boundary")}
        return own | self.frame.entries | coordinate_fields(self.description)

    def _facts(self) -> tuple[str, dict[str, object]]:
        facts: dict[str, object] = {
            "Box": box_text(self.frame.box),
            "Decisions": f"sampled by {self.passes:,} forward passes",
            "Convex cells searched": f"{self.searched:,}",
        }
        return f"Sketch of a plane: {self.summary}", facts | network_facts(self.description)

    def __repr__(self) -> str:
        return f"PlaneSketch({self.summary}, box={self.frame.box.tolist()})"
