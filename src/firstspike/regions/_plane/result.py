"""The regions on a plane, and what can be asked of them."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from firstspike._graph.patterns import States, states_at
from firstspike._support.arrays import Floats, Indices, joined, rows_of
from firstspike.regions import _limits
from firstspike.regions._cells import Jump
from firstspike.regions._domain import Domain
from firstspike.regions._engines.rational import Pattern, states_of
from firstspike.regions._hashes import number_in_order
from firstspike.regions._plane.frames import Frame
from firstspike.regions._plane.mesh import Contacts, Mesh, Ragged
from firstspike.regions._plane.outputs import (
    Decisions,
    OutputForms,
    batches,
    count_distinct,
    decide,
    map_prints,
)
from firstspike.regions._plane.seams import Jumps, sides_of
from firstspike.regions._plane.search import PlaneSearch
from firstspike.regions._plane.settled import SettledTiles
from firstspike.regions._questions.reducer import AnyReducer, Fresh, fed
from firstspike.regions._result import Regions, box_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Coloring = Literal["class", "layer", "size"]


@dataclass(frozen=True, eq=False)
class RationalFacts:
    """A plane that was searched with `exact=True` knows these facts without rounding."""

    areas: tuple[Fraction, ...]


class PlaneSurvey(Regions):
    """A survey holds what is known of a plane whether or not its polygons are kept, in `(a, b)`."""

    polygon_count: int
    """The number of convex polygons. It exceeds `count` where negative weights make regions of several."""
    frame: Frame
    """The plane and its box."""

    _search: PlaneSearch
    _finds_jumps = True

    def __init__(self, search: PlaneSearch) -> None:
        self._search, self.description, self.frame = search, search.description, search.frame

    @property
    @abstractmethod
    def class_areas(self) -> Floats:
        """The area on which each class wins."""

    @property
    @abstractmethod
    def decision_boundary(self) -> Floats:
        """The segments `[segments, 2 ends, 2]` that have different classes on their two sides."""

    @property
    @abstractmethod
    def distinct_maps(self) -> int | None:
        """The number of different affine maps of `(a, b)` in the output; None past ten million polygons."""

    def plot(
        self,
        color: Coloring = "class",
        *,
        boundary: bool = True,
        class_names: Sequence[object] | None = None,
        sample_names: Sequence[object] | None = None,
    ) -> "Figure":
        """Draw the partition with its decision boundary, and return the Matplotlib figure.

        The arguments are those of `report.partition.partition_figure`, which draws several planes in a row.
        """
        from firstspike.regions._plane.figure import partition_figure

        return partition_figure(
            self, color, boundary=boundary, class_names=class_names, sample_names=sample_names
        )

    def _facts(self) -> tuple[str, dict[str, object]]:
        polygons = f"{self.polygon_count:,}, {'kept' if isinstance(self, PlaneRegions) else 'not kept'}"
        return self._table("on a plane", {"Box": box_text(self.frame.box), "Convex polygons": polygons})

    @property
    def _origin(self) -> Floats:
        return self.frame.origin

    @cached_property
    def _domain(self) -> Domain:
        return self._search.domain

    def _entries(self, suffix: str) -> dict[str, Any]:
        return super()._entries(suffix) | self.frame.entries


class PlaneRegions(PlaneSurvey):
    """The regions on a rectangle of a plane, in its coordinates `(a, b)`. It is also a `PlaneSurvey`.

    Without negative weights each region is one convex polygon, and polygon `k` is region `k`. With them a
    region is one or more convex polygons, which `region_of_polygon` ties together.

    A saved file holds `origin`, `u`, `v`, `box`, `areas`, `adjacency`, `region_of_polygon` and `edge_layers`.
    Its polygon `k` is `vertices[polygon_starts[k]:polygon_starts[k + 1]]`.
    """

    areas: Floats
    """The area of each region."""
    region_of_polygon: Indices
    """The region that each polygon belongs to."""
    rational: RationalFacts | None = None
    """With `exact=True`, `rational.areas` holds the areas as fractions."""

    def __init__(self, search: PlaneSearch) -> None:
        super().__init__(search)
        self._settled: dict[int, Pattern] = {}
        """The pattern of each polygon that rational arithmetic has found."""
        self._settled_batches: dict[int, SettledTiles] = {}
        """The batches of those polygons, by the number of their first."""
        self._search_polygons()
        self.count, self.polygon_count = len(self.areas), len(self.region_of_polygon)

    def _search_polygons(self) -> None:
        found, first = self._search.collect(lambda batch: batch, "corners"), 0
        for batch in found:
            if isinstance(batch, SettledTiles):
                self._settled |= enumerate((tile.pattern for tile in batch.rational), first)
                self._settled_batches[first] = batch
            first += len(batch.tiles)
        sides, areas = (
            np.concatenate([batch.tiles[name] for batch in found]) for name in ("corners", "area")
        )
        self._mesh = Mesh([batch.corners for batch in found], np.append(0, sides.cumsum(dtype=np.int64)))
        self.region_of_polygon, self.areas = np.arange(first), areas * self.frame.unit.prod()
        if self._search.is_signed:
            self.region_of_polygon = number_in_order(
                np.concatenate([batch.tiles["pattern"] for batch in found])
            )
            self.areas = np.asarray(np.bincount(self.region_of_polygon, self.areas), np.float64)
            self._mesh = replace(self._mesh, mend_layers=self._first_layers_that_differ)

    @cached_property
    def polygons(self) -> Ragged:
        """The counter-clockwise vertices of each polygon, as an array `[vertices, 2]`."""
        return Ragged(self._mesh.points_in(self.frame.anchor, self.frame.unit), self._mesh.starts)

    @cached_property
    def boundaries(self) -> Contacts:
        """Each stretch of edge between two regions: its two polygons, its ends and the layer that made it."""
        pairs, segments, layers = self._mesh.contacts
        real = np.not_equal(*self.region_of_polygon[pairs].T)
        return Contacts(pairs[real], self.frame.from_local(segments[real]), layers[real])

    @cached_property
    def adjacency(self) -> Indices:
        """The sorted pairs `i < j` of regions that share a stretch of edge, `[pairs, 2]`."""
        pairs = self.region_of_polygon[self._mesh.contacts.polygons]
        codes = np.unique((pairs.min(1) * self.count + pairs.max(1))[pairs[:, 0] != pairs[:, 1]])
        return np.column_stack(np.divmod(codes, self.count))

    @property
    def edge_layers(self) -> Ragged:
        """For each polygon, the layer that made the edge from each vertex to the next.

        The layer is −1 on the box. With `exact=True`, it is −2 between two polygons of one region.
        """
        return Ragged(self._mesh.corners["layer"].astype(np.int32), self._mesh.starts)

    @cached_property
    def distinct_maps(self) -> int:
        """The number of different affine maps of `(a, b)` in the output.

        The number is below `count` where a pattern changes in a neuron that nothing listens to.
        """
        return count_distinct(map_prints(*self._outputs))

    @cached_property
    def decisions(self) -> Decisions:
        """The decision boundary and the area of each class.

        The largest output wins, or the smallest if `decision` says so or the outputs are spike times. Ties go
        to the lower class. A silent output is larger than any other. A single output that is no spike time
        stands for class 1 against a zero for class 0.
        """
        known = {first: batch.classified() for first, batch in self._settled_batches.items()}
        return decide(self.description, self.frame, self._mesh, self._outputs, known)

    @cached_property
    def class_areas(self) -> Floats:
        """The area on which each class wins."""
        return self.decisions.class_areas

    @cached_property
    def decision_boundary(self) -> Floats:
        """The segments `[segments, 2 ends, 2]` that have different classes on their two sides."""
        return self.decisions.boundary

    def _scan(self, fresh: Fresh[AnyReducer]) -> AnyReducer:
        return fed(fresh(), (cells for _, _, cells in batches(self._mesh, self._outputs)))

    def _scan_by_class(self, fresh: Fresh[AnyReducer]) -> AnyReducer:
        return fed(fresh(), [self.decisions._pieces])

    @cached_property
    def _jump(self) -> Jump | None:
        mesh, jumps = self._mesh, Jumps()
        sides = joined([sides_of(cells, part.areas()) for _, part, cells in batches(mesh, self._outputs)])
        (pairs, segments, _), spreads = (
            mesh.contacts,
            np.maximum.reduceat(mesh.corners["spread"], mesh.starts[:-1]),
        )
        jumps.add(segments, spreads[pairs].max(1), *(rows_of(sides, one) for one in pairs.T))
        return jumps.found

    def _entries(self, suffix: str) -> dict[str, Any]:
        return super()._entries(suffix) | {
            "areas": self.areas,
            "adjacency": self.adjacency,
            "region_of_polygon": self.region_of_polygon,
            "polygon_starts": self.polygons.starts,
            "vertices": self.polygons.flat,
            "edge_layers": self.edge_layers.flat,
        }

    def _states(self, k: int) -> States:
        return self._states_in(int(self._largest_polygons[k]))

    def _states_in(self, polygon: int) -> States:
        if polygon in self._settled:
            return states_of(self.description, self._settled[polygon])
        ring = self._mesh.corners[self._mesh.starts[polygon] : self._mesh.starts[polygon + 1]]
        return states_at(self._search.view, np.array([ring["x"].mean(), ring["y"].mean()]))

    def _first_layers_that_differ(self, pairs: Indices, layers: np.ndarray) -> np.ndarray:
        """Put into `layers` the first layer whose state differs between each pair of polygons, if any."""
        for pair in np.flatnonzero(np.not_equal(*self.region_of_polygon[pairs].T)):
            here, there = map(self._states_in, pairs[pair].tolist())
            changed = (self.description.stages[k].layer for k in here if (here[k] != there[k]).any())
            layers[pair] = next(changed, layers[pair])
        return layers

    @cached_property
    def _outputs(self) -> OutputForms:
        """The outputs on each polygon, which take a second search."""
        if self.polygon_count * self.description.outputs > _limits.OUTPUT_MAPS:
            raise ValueError(
                f"{self.polygon_count:,} polygons with {self.description.outputs} outputs each pass the "
                f"limit of {_limits.OUTPUT_MAPS:,} output maps; take a smaller box, or use plane_survey"
            )
        parts = self._search.collect(lambda batch: (batch.outputs, batch.sizes), "outputs")
        return OutputForms(*map(np.concatenate, zip(*parts, strict=True)))

    @cached_property
    def _largest_polygons(self) -> Indices:
        if self.count == len(self.region_of_polygon):
            return self.region_of_polygon
        order = np.lexsort([-self._mesh.areas(), self.region_of_polygon])
        return order[np.searchsorted(self.region_of_polygon[order], np.arange(self.count))]

    def __repr__(self) -> str:
        return f"PlaneRegions(count={self.count:,}, box={self.frame.box.tolist()})"
