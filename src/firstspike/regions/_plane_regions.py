"""The regions on a plane, and what can be asked of them."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

import msgspec
import numpy as np

from firstspike._graph.description import Description
from firstspike._graph.patterns import AffineMap, States, affine_map, by_layer
from firstspike._support.arrays import Floats, Indices
from firstspike._support.atomic import replacing
from firstspike.regions._cells import Jump
from firstspike.regions._coordinates import coordinate_fields
from firstspike.regions._domain import Domain
from firstspike.regions._files import regions_suffix
from firstspike.regions._frames import Frame
from firstspike.regions._mesh import Contacts, Mesh, Ragged, joined, rows_of
from firstspike.regions._outputs import Decisions, OutputForms, batches
from firstspike.regions._questions import Questions
from firstspike.regions._questions.reducer import AnyReducer, Fresh, fed
from firstspike.regions._seams import Jumps, sides_of


@dataclass(frozen=True, eq=False)
class RationalFacts:
    """What `exact=True` knows beyond float64."""

    areas: tuple[Fraction, ...]


class PlaneSurvey(Questions):
    """What is known of a plane whether or not its polygons are kept, in its coordinates `(a, b)`."""

    count: int
    polygon_count: int
    """More than `count` where negative weights make regions of several convex parts."""
    frame: Frame
    description: Description

    _finds_jumps = True

    @cached_property
    def class_areas(self) -> Floats:
        """The area on which each class wins."""
        raise NotImplementedError

    @cached_property
    def decision_boundary(self) -> Floats:
        """Segments `[segments, 2 ends, 2]` with different classes on their two sides."""
        raise NotImplementedError

    @cached_property
    def distinct_maps(self) -> int | None:
        """How many different affine maps of `(a, b)` the output has; None past ten million polygons."""
        raise NotImplementedError

    @cached_property
    def _domain(self) -> Domain:
        return Domain.of_frame(self.description, self.frame)


@dataclass(frozen=True, eq=False)
class PlaneRegions(PlaneSurvey):
    """The regions on a rectangle of a plane, in its coordinates `(a, b)`. It is also a `PlaneSurvey`.

    Without negative weights each region is one convex polygon, and polygon `k` is region `k`. With them a
    region is one or more convex polygons, which `region_of_polygon` ties together.

    With `exact=True`, `rational.areas` holds the areas as fractions. From rational arithmetic, `edge_layers`
    is −2 between two polygons of one region.
    """

    count: int
    areas: Floats
    """One per region."""
    region_of_polygon: Indices
    frame: Frame
    description: Description
    rational: RationalFacts | None
    _mesh: Mesh = field(repr=False)
    _states: Callable[[int], States] = field(repr=False)
    _count_maps: Callable[[], int] = field(repr=False)
    _decide: Callable[[], Decisions] = field(repr=False)
    _outputs: Callable[[], OutputForms] = field(repr=False)

    def __post_init__(self) -> None:
        vars(self)["polygon_count"] = len(self.region_of_polygon)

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
        """Sorted pairs `i < j` of regions that share a stretch of edge, `[pairs, 2]`."""
        pairs = self.region_of_polygon[self._mesh.contacts.polygons]
        codes = np.unique((pairs.min(1) * self.count + pairs.max(1))[pairs[:, 0] != pairs[:, 1]])
        return np.column_stack(np.divmod(codes, self.count))

    @property
    def edge_layers(self) -> Ragged:
        """For each polygon, the layer that made the edge from each vertex to the next; −1 on the box."""
        return Ragged(self._mesh.corners["layer"].astype(np.int32), self._mesh.starts)

    def pattern(self, region: int) -> list[np.ndarray]:
        """The states of each layer that has any: causal sets `[out, in]`, units that are on, and so on."""
        return list(by_layer(self.description, self._states(self._largest_polygons[region])).values())

    def affine_map(self, region: int) -> AffineMap:
        """The network on a region, as `weight @ x + bias` of all its inputs."""
        return affine_map(self.description, self._states(self._largest_polygons[region]), self.frame.origin)

    @cached_property
    def distinct_maps(self) -> int:
        """How many different affine maps of `(a, b)` the output has.

        It is below `count` where a pattern changes in a neuron that nothing listens to.
        """
        return self._count_maps()

    @cached_property
    def decisions(self) -> Decisions:
        """The decision boundary and the area of each class.

        The largest output wins, or the smallest if `decision` says so or the outputs are spike times. Ties go
        to the lower class. A silent output is larger than any other. A single output that is no spike time
        stands for class 1 against a zero for class 0.
        """
        return self._decide()

    @cached_property
    def class_areas(self) -> Floats:
        """The area on which each class wins."""
        return self.decisions.class_areas

    @cached_property
    def decision_boundary(self) -> Floats:
        """Segments `[segments, 2 ends, 2]` with different classes on their two sides."""
        return self.decisions.boundary

    def _scan(self, fresh: Fresh[AnyReducer]) -> AnyReducer:
        return fed(fresh(), (cells for _, _, cells in batches(self._mesh, self._outputs())))

    def _scan_by_class(self, fresh: Fresh[AnyReducer]) -> AnyReducer:
        return fed(fresh(), [self.decisions._pieces])

    @cached_property
    def _jump(self) -> Jump | None:
        mesh, jumps = self._mesh, Jumps()
        sides = joined([sides_of(cells, part.areas()) for _, part, cells in batches(mesh, self._outputs())])
        (pairs, segments, _), spreads = (
            mesh.contacts,
            np.maximum.reduceat(mesh.corners["spread"], mesh.starts[:-1]),
        )
        jumps.add(segments, spreads[pairs].max(1), *(rows_of(sides, one) for one in pairs.T))
        return jumps.found

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the frame, polygons, areas, adjacency and edge layers as `.json` or `.npz`.

        Polygon `k` is `vertices[polygon_starts[k]:polygon_starts[k + 1]]`. In exponential coordinates the
        file also holds `coordinates` and `tau`.

        The file of a plane through three samples holds those samples: the first is `origin`, and the others
        follow from `u`, `v` and the box. Share it only with people who may see them.
        """
        suffix = regions_suffix(path)
        arrays = {
            "count": np.array(self.count),
            **{name: np.array(value) for name, value in coordinate_fields(self.description).items()},
            **{name: getattr(self.frame, name) for name in ("origin", "u", "v", "box")},
            "areas": self.areas,
            "adjacency": self.adjacency,
            "region_of_polygon": self.region_of_polygon,
            "polygon_starts": self.polygons.starts,
            "vertices": self.polygons.flat,
            "edge_layers": self.edge_layers.flat,
        }
        with replacing(path) as temporary, temporary.open("wb") as file:
            if suffix == ".npz":
                np.savez(file, **arrays)
            else:
                file.write(msgspec.json.encode({name: array.tolist() for name, array in arrays.items()}))

    @cached_property
    def _largest_polygons(self) -> Indices:
        if self.count == len(self.region_of_polygon):
            return self.region_of_polygon
        order = np.lexsort([-self._mesh.areas(), self.region_of_polygon])
        return order[np.searchsorted(self.region_of_polygon[order], np.arange(self.count))]

    def __repr__(self) -> str:
        return f"PlaneRegions(count={self.count:,}, box={self.frame.box.tolist()})"
