"""The convex cells of `space`, in bulk and one by one, whichever engine has found them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

import numpy as np
from gmpy2 import mpq

from firstspike._graph.patterns import AffineMap
from firstspike._support.arrays import Floats, Indices, Mask
from firstspike.regions._engines.polytopes.record import Generators
from firstspike.regions._space.domain import SpaceDomain


@dataclass(frozen=True, eq=False)
class Polyhedron:
    """The inputs with `normals @ x <= offsets`. No row is redundant, and each has length one."""

    normals: Floats
    offsets: Floats
    point: Floats
    """An interior point, which is `exact_point` rounded to floats."""
    clearance: float
    """The distance from that point to the nearest facet. It is tiny for a nearly flat polyhedron."""
    bounded: bool
    """Whether the polyhedron is bounded, apart from a common shift if the space is `shift_invariant`."""
    _exact_point: Callable[[], list[mpq]]

    @property
    def exact_point(self) -> tuple[Fraction, ...]:
        """An interior point in rational numbers. A very thin polyhedron may hold no float64 point."""
        return tuple(Fraction(int(value.numerator), int(value.denominator)) for value in self._exact_point())

    def __repr__(self) -> str:
        return f"Polyhedron(facets={len(self.offsets)}, bounded={self.bounded})"


class Parts(ABC):
    """The convex parts that an engine has found, always in one order. Most facts cost another search."""

    domain: SpaceDomain

    @abstractmethod
    def states(self) -> np.ndarray:
        """Give the states of each part as packed bits `[parts, bytes]`.

        A hinge has one bit, which says if it is on. Another unit has one for each input, set if it counts.
        """

    @abstractmethod
    def points(self) -> Floats: ...

    @abstractmethod
    def bounded(self) -> Mask: ...

    @abstractmethod
    def generators(self) -> Generators: ...

    @abstractmethod
    def maps(self) -> AffineMap: ...

    @abstractmethod
    def volumes(self) -> Floats:
        """Give the volume of each part in local coordinates, or `inf` if it has no end."""

    @abstractmethod
    def polyhedra(self) -> list[Polyhedron]: ...

    @abstractmethod
    def meetings(self) -> Indices:
        """Find the pairs of parts that share part of a facet."""


@dataclass(frozen=True, eq=False)
class SpaceCells:
    """The convex parts of all regions as arrays, each worked out when first read.

    The cells lie in the inputs, or in the coordinates of a slice. Cell `c` is the hull of the rows of
    `vertices` from `vertex_starts[c]` up to `vertex_starts[c + 1]`, plus positive multiples of its `rays`.
    """

    _parts: Parts = field(repr=False)
    _regions: Callable[[], Indices] = field(repr=False)

    def __len__(self) -> int:
        return len(self.bounded)

    @property
    def regions(self) -> Indices:
        """The region that each cell belongs to, as a place in `Space.patterns`."""
        return self._regions()

    @cached_property
    def points(self) -> Floats:
        """An inner point of each cell."""
        return self._parts.points()

    @cached_property
    def bounded(self) -> Mask:
        """Whether each cell is bounded, apart from a common shift if the space is `shift_invariant`."""
        return self._parts.bounded()

    @property
    def vertices(self) -> Floats:
        """The vertices of all cells. A cell that holds whole lines has a point on each smallest face."""
        return self._hulls[0]

    @property
    def vertex_starts(self) -> Indices:
        return self._hulls[1]

    @property
    def rays(self) -> Floats:
        """The directions, of length one, in which a cell has no end. A line is two of them."""
        return self._hulls[2]

    @property
    def ray_starts(self) -> Indices:
        return self._hulls[3]

    @cached_property
    def volumes(self) -> Floats:
        """The volume of each cell in the sides that are not fixed, or `inf` for a cell with rays."""
        domain = self._parts.domain
        if domain.local.gains is not None:
            return np.full(len(self), np.inf)
        return self._parts.volumes() * domain.unit_volume

    @property
    def weight(self) -> Floats:
        """The outputs on cell `c` are `weight[c] @ x + bias[c]`. A fixed input has weight zero."""
        return self._maps.weight

    @property
    def bias(self) -> Floats:
        """The constants of the outputs, as `[cells, outputs]`, with `inf` for a silent output."""
        return self._maps.bias

    def __repr__(self) -> str:
        return f"SpaceCells({len(self):,})"

    @cached_property
    def _maps(self) -> AffineMap:
        return self._parts.maps()

    @cached_property
    def _hulls(self) -> tuple[Floats, Indices, Floats, Indices]:
        domain, (vectors, counts, lines) = self._parts.domain, self._parts.generators()
        starts = np.append(0, counts.cumsum())
        if domain.box is not None:
            return domain.from_local(vectors), starts, np.empty((0, len(domain.anchor))), 0 * starts
        owners, found = np.arange(len(counts)).repeat(counts), domain.from_local(vectors)
        is_vertex, is_line = vectors[:, 0] > 0, np.arange(len(vectors)) < (starts[:-1] + lines)[owners]
        shifted = np.arange(len(counts) * (domain.local.gains is not None))
        shifts = np.ones((len(shifted), found.shape[1]))
        rays = np.concatenate([found[~is_vertex], -found[is_line], shifts, -shifts])
        ray_owners = np.concatenate([owners[~is_vertex], owners[is_line], shifted, shifted])
        order, cells = ray_owners.argsort(kind="stable"), np.arange(len(starts))
        return (
            found[is_vertex],
            owners[is_vertex].searchsorted(cells),
            (rays / np.linalg.norm(rays, axis=1, keepdims=True))[order],
            ray_owners[order].searchsorted(cells),
        )
