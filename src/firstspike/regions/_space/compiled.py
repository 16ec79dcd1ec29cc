"""The compiled engine finds a space's parts. The first search keeps little, and other facts take more."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from gmpy2 import mpq

from firstspike._graph.patterns import AffineMap
from firstspike._support.arrays import Floats, Indices, Mask
from firstspike.regions import _limits
from firstspike.regions._engines.polytopes.adjacency import meeting_cells
from firstspike.regions._engines.polytopes.record import Generators, Polytopes
from firstspike.regions._engines.polytopes.state import first_states
from firstspike.regions._engines.rational.forms import integers
from firstspike.regions._space.cells import Parts, Polyhedron
from firstspike.regions._space.search import SpaceSearch

_FEW_STATES = 512


def first_facts(search: SpaceSearch) -> tuple[str, ...]:
    """Choose what the first search keeps of each part: an inner point, and its states if they are few."""
    return ("points", "states") if _state_bits(search) <= _FEW_STATES else ("points",)


def _state_bits(search: SpaceSearch) -> int:
    return int(first_states(search.assembled[0].stages)[-1])


class CompiledParts(Parts):
    """The parts that float64 has decided. `kept` holds their `first_facts`, with packed states."""

    def __init__(self, search: SpaceSearch, kept: list[Polytopes]) -> None:
        self.domain, self._search, self._kept = search.space, search, kept
        self._count = sum(len(batch.parts) for batch in kept)

    @property
    def hashes(self) -> np.ndarray:
        return self._facts("pattern")

    def states(self) -> np.ndarray:
        if _state_bits(self._search) <= _FEW_STATES:
            return np.concatenate([batch.states for batch in self._kept])
        self._check_size("patterns", self._count * _state_bits(self._search) // 64)
        return self._collect("states", lambda batch: np.packbits(batch.states, axis=1))

    def points(self) -> Floats:
        return self.domain.from_local(self._points)

    def bounded(self) -> Mask:
        return self._facts("bounded")

    def generators(self) -> Generators:
        counts = self._facts("vertices").astype(np.int64)
        self._check_size("vertices", int(counts.sum()) * (1 + len(self.domain.anchor)))
        return Generators(
            self._collect("vertices", lambda batch: batch.vertices), counts, self._facts("lines")
        )

    def maps(self) -> AffineMap:
        domain = self.domain
        self._check_size("maps", self._count * domain.description.outputs * (1 + len(domain.anchor)))
        forms = self._collect("outputs", lambda batch: batch.outputs[..., :-2])
        forms[..., 0] += domain.restricted[1]
        return AffineMap(*domain.functions(forms, np.array(domain.local.gains or 0, np.float64)))

    def volumes(self) -> Floats:
        return self._collect("volumes", lambda batch: batch.parts["volume"].copy())

    def polyhedra(self) -> list[Polyhedron]:
        facets, owners = self._facets[0][:, 0, :-2], self._facets[1]
        self._check_size("inequalities", len(facets) * (1 + len(self.domain.anchor)))
        slopes, constants = self.domain.functions(facets)
        lengths = np.hypot.reduce(slopes, axis=1, initial=0)
        normals, offsets = 0.0 - slopes / lengths[:, None], constants / lengths
        clearances, starts = (
            np.full(len(self._points), np.inf),
            owners.searchsorted(np.arange(len(self._points) + 1)),
        )
        np.minimum.at(clearances, owners, np.einsum("ij,ij->i", facets, self._points[owners]) / lengths)
        rows = map(slice, starts[:-1].tolist(), starts[1:].tolist())
        points, bounded = self.points(), self.bounded().tolist()
        return [
            Polyhedron(
                normals[own],
                offsets[own],
                points[k],
                float(clearances[k]),
                bounded[k],
                partial(self._exact_point, k),
            )
            for k, own in enumerate(rows)
        ]

    def meetings(self) -> Indices:
        return meeting_cells(self._search.dissection, *self._facets, self.generators)

    @cached_property
    def _points(self) -> Floats:
        return np.concatenate([batch.points for batch in self._kept])

    def _exact_point(self, number: int) -> list[mpq]:
        return self.domain.local.point(integers(self._points[number].tolist())[0])

    def _facts(self, name: str) -> np.ndarray:
        return np.concatenate([batch.parts[name] for batch in self._kept])

    @cached_property
    def _facets(self) -> tuple[Floats, Indices]:
        """The facets as `Polytopes` holds them, and the part that has each facet."""
        found = self._search_for("facets", lambda batch: (batch.facets, batch.parts["facets"]))
        facets, counts = map(np.concatenate, zip(*found, strict=True))
        return facets, np.arange(len(counts)).repeat(counts)

    def _collect(self, wanted: str, take: Callable[[Polytopes], np.ndarray]) -> np.ndarray:
        return np.concatenate(self._search_for(wanted, take))

    def _search_for(self, wanted: str, take: Callable[[Polytopes], Any]) -> list[Any]:
        found = self._search.collect(
            lambda batch: take(batch) if isinstance(batch, Polytopes) else None, wanted
        )
        return [one for one in found if one is not None]

    def _check_size(self, what: str, numbers: int) -> None:
        if numbers > _limits.NUMBERS:
            raise ValueError(
                f"the {what} of {self._count:,} cells would take {numbers / 2**27:,.1f} GiB, "
                f"and the limit is {_limits.NUMBERS >> 27}; choose a smaller box"
            )
