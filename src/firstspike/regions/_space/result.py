"""The results of `space` and `space_count`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from firstspike._graph.patterns import States
from firstspike._support.arrays import Floats, Indices
from firstspike.regions._domain import Domain
from firstspike.regions._engines.polytopes.record import Polytopes
from firstspike.regions._engines.rational import Pattern
from firstspike.regions._hashes import DistinctHashes
from firstspike.regions._questions.reducer import AnyReducer, Fresh
from firstspike.regions._result import Regions, box_text, not_kept
from firstspike.regions._space import scans
from firstspike.regions._space.cells import Parts, Polyhedron, SpaceCells
from firstspike.regions._space.compiled import CompiledParts, first_facts
from firstspike.regions._space.joined import JoinedParts
from firstspike.regions._space.patterns import Patterns
from firstspike.regions._space.rational import RationalParts
from firstspike.regions._space.search import SpaceSearch
from firstspike.regions._space.sizes import SizeHistogram

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class SpaceRegion:
    """The inputs with one pattern. There the outputs are `weight @ x + bias`, with bias inf if silent."""

    pattern: Pattern
    """For each layer (each level of a graph), a number per unit: its causal inputs as bits, or its state."""
    parts: tuple[Polyhedron, ...]
    """Convex parts that do not overlap. There is just one unless some neuron has a negative weight."""
    weight: Floats
    bias: Floats

    @property
    def point(self) -> Floats:
        """An interior point, from the roomiest part."""
        return max(self.parts, key=lambda part: part.clearance).point

    @property
    def bounded(self) -> bool:
        return all(part.bounded for part in self.parts)

    def __repr__(self) -> str:
        return f"SpaceRegion(pattern={self.pattern}, parts={len(self.parts)}, bounded={self.bounded})"


class SpaceCount(Regions):
    """The number of regions that `space_count` has found. Each question on a box takes another search.

    A saved file holds `shift_invariant`, any `box`, and a slice's `origin` and `directions`.
    """

    _search: SpaceSearch

    def __init__(self, search: SpaceSearch) -> None:
        self._search, self.description = search, search.description
        self.count = self._count_regions()

    def _count_regions(self) -> int:
        search = self._search
        return self._count_of(search.stream(DistinctHashes, self._add_hashes))

    def _add_hashes(self, hashes: DistinctHashes, batch: Polytopes | RationalParts) -> None:
        if isinstance(batch, RationalParts) and self._search.is_signed:
            hashes.add(np.array([self._search.hash_of(part.pattern) for part in batch.parts]))
        elif isinstance(batch, Polytopes) and self._search.is_signed:
            hashes.add(batch.parts["pattern"])

    def _count_of(self, hashes: DistinctHashes) -> int:
        return len(hashes) if self._search.is_signed else self._search.cells or 0

    @property
    def box(self) -> Floats | None:
        """The `[low, high]` of each input or direction, or None for all inputs."""
        return self._search.space.box

    @property
    def shift_invariant(self) -> bool:
        """Whether the all-ones direction was removed: there is no box, and no pattern depends on it."""
        return self._search.space.local.gains is not None

    def plot(self, *, class_names: Sequence[object] | None = None) -> "Figure":
        """Draw a histogram of the regions' volumes beside the class shares, as a Matplotlib figure.

        Without a box, the numbers of bounded and unbounded regions take the place of the shares. A count with
        negative weights shows the volumes of convex parts, since it keeps too little to join them.
        """
        from firstspike.regions._space.figure import sizes_figure

        self._check_extent()
        return sizes_figure(self, class_names)

    def _facts(self) -> tuple[str, dict[str, object]]:
        directions = self._search.space.directions
        facts: dict[str, object] = {
            "Box": "none" if self.box is None else box_text(self.box),
            "Convex parts": f"{self._search.cells:,}, {'kept' if self._search.keeps else 'not kept'}",
        }
        if self.shift_invariant:
            facts["Shift invariant"] = "no pattern depends on a common shift of the inputs"
        return self._table("in the input space" if directions is None else "on a slice", facts)

    @cached_property
    def _sizes(self) -> SizeHistogram:
        return scans.scan_sizes(self._search)

    def _check_extent(self) -> None:
        if self.box is not None and not len(self._domain.unit):
            raise ValueError("the box is a single point; give one side two different ends")

    @property
    def _origin(self) -> Floats:
        space = self._search.space
        return space.anchor if space.origin is None else space.origin

    @cached_property
    def _domain(self) -> Domain:
        return self._search.space.bounded

    def _states(self, k: int) -> States:
        raise not_kept("space_count", "space")

    def _entries(self, suffix: str) -> dict[str, Any]:
        space, entries = (
            self._search.space,
            super()._entries(suffix) | {"shift_invariant": self.shift_invariant},
        )
        if space.directions is not None:
            entries |= {"origin": space.origin, "directions": space.directions}
        return entries | {"box": self.box}

    def _scan(self, fresh: Fresh[AnyReducer]) -> AnyReducer:
        self._check_extent()
        return scans.scan(self._search, fresh)

    def _scan_by_class(self, fresh: Fresh[AnyReducer]) -> AnyReducer:
        return scans.scan_by_class(self._search, fresh)

    def __repr__(self) -> str:
        box = None if self.box is None else self.box.tolist()
        return f"{type(self).__name__}(count={self.count}, box={box})"


class Space(SpaceCount):
    """The regions that `space` has found. All but `count` is worked out when first read.

    A saved file holds what that of a `SpaceCount` does, with `adjacency`. JSON adds `regions`,
    whose parts also have `vertices`, `rays` and `volume`; `null` stands for infinity. NPZ adds these arrays:

    - For each region: `weight`, `bias` and `pattern_0`, `pattern_1`, ..., one for each layer with states.
      Those are booleans `[regions, out, in]` for neurons, and otherwise `[regions, units]`.
    - For each part: `part_region`, `point`, `clearance`, `bounded` and `volume`, with `vertices`,
      `vertex_starts`, `rays` and `ray_starts` as in `SpaceCells`.
    - `normals` and `offsets`, of which part `p` has the rows `part_rows[p]:part_rows[p + 1]`.
    """

    _parts: Parts

    def _count_regions(self) -> int:
        search = self._search
        if search.exact:
            (whole,) = search.collect(lambda batch: batch)
            self._parts = whole
            return len({part.pattern for part in whole.parts})
        batches, hashes = search.collect(_with_packed_states, *first_facts(search)), DistinctHashes()
        for batch in batches:
            self._add_hashes(hashes, batch)
        kept = [batch for batch in batches if isinstance(batch, Polytopes)]
        self._parts = compiled = CompiledParts(search, kept)
        if doubts := [batch for batch in batches if isinstance(batch, RationalParts)]:
            parts = [part for batch in doubts for part in batch.parts]
            settled = RationalParts(search.space, False, parts, [batch.doubts[0] for batch in doubts])
            self._parts = JoinedParts(search, compiled, settled) if kept else settled
        return self._count_of(hashes)

    @cached_property
    def patterns(self) -> list[Pattern]:
        """The pattern of each region, sorted."""
        return self._patterns.tuples(self._packed_states[self._order[0]])

    @cached_property
    def cells(self) -> SpaceCells:
        """The convex parts of all regions, as arrays."""
        return SpaceCells(self._parts, self._regions_of_cells)

    @cached_property
    def volumes(self) -> Floats:
        """The volume of each region in the sides that are not fixed, or `inf` if the region has no end."""
        return np.asarray(np.bincount(self.cells.regions, self.cells.volumes), np.float64)

    @cached_property
    def regions(self) -> tuple[SpaceRegion, ...]:
        """Each region as an object, in the order of `patterns`."""
        (firsts, places), parts = self._order, [list[Polyhedron]() for _ in range(self.count)]
        for place, polyhedron in zip(places.tolist(), self._parts.polyhedra(), strict=True):
            parts[place].append(polyhedron)
        return tuple(
            map(
                SpaceRegion,
                self.patterns,
                map(tuple, parts),
                self.cells.weight[firsts],
                self.cells.bias[firsts],
            )
        )

    @cached_property
    def adjacency(self) -> Indices:
        """The sorted pairs `i < j` of regions that share part of a facet, as `[pairs, 2]`."""
        low, high = np.sort(self._order[1][self._parts.meetings()], axis=1).T
        codes = np.unique((low * self.count + high)[low < high])
        return np.column_stack(np.divmod(codes, self.count))

    def _states(self, k: int) -> States:
        return self._patterns.states(self._packed_states[self._order[0][k]])

    def _entries(self, suffix: str) -> dict[str, Any]:
        summary = super()._entries(suffix) | {"adjacency": self.adjacency}
        return summary | (self._arrays() if suffix == ".npz" else {"regions": self._documents()})

    @cached_property
    def _sizes(self) -> SizeHistogram:
        sizes = SizeHistogram(self._search.space.unit_volume)
        sizes.add(np.asarray(np.bincount(self.cells.regions, self._parts.volumes()), np.float64))
        return sizes

    @cached_property
    def _patterns(self) -> Patterns:
        return Patterns(self._parts.domain.description)

    @cached_property
    def _packed_states(self) -> np.ndarray:
        return self._parts.states()

    @cached_property
    def _order(self) -> tuple[Indices, Indices]:
        """A part of each region, and the region of each part."""
        return self._patterns.in_order(self._packed_states)

    def _regions_of_cells(self) -> Indices:
        return self._order[1]

    def _documents(self) -> list[dict[str, Any]]:
        cells, names = self.cells, ("normals", "offsets", "point", "clearance", "bounded")
        vertices, rays = (
            np.split(cells.vertices, cells.vertex_starts[1:-1]),
            np.split(cells.rays, cells.ray_starts[1:-1]),
        )
        numbers = iter(cells.regions.argsort(kind="stable"))
        return [
            {
                "pattern": region.pattern,
                "weight": region.weight,
                "bias": region.bias,
                "parts": [
                    {name: getattr(part, name) for name in names}
                    | {
                        "vertices": vertices[number],
                        "rays": rays[number],
                        "volume": float(cells.volumes[number]),
                    }
                    for part, number in zip(region.parts, numbers, strict=False)
                ],
            }
            for region in self.regions
        ]

    def _arrays(self) -> dict[str, Any]:
        (firsts, places), polyhedra = self._order, self._parts.polyhedra()
        order = places.argsort(kind="stable")
        parts = [polyhedra[number] for number in order]
        arrays: dict[str, Any] = {
            "weight": self.cells.weight[firsts],
            "bias": self.cells.bias[firsts],
            "part_region": places[order],
            "part_rows": np.cumsum([0, *(len(part.offsets) for part in parts)]),
            "normals": np.concatenate([part.normals for part in parts]),
            "offsets": np.concatenate([part.offsets for part in parts]),
            **{name: [getattr(part, name) for part in parts] for name in ("point", "clearance", "bounded")},
        }
        arrays["volume"] = self.cells.volumes[order]
        arrays["vertices"], arrays["vertex_starts"] = _reordered(
            self.cells.vertices, self.cells.vertex_starts, order
        )
        arrays["rays"], arrays["ray_starts"] = _reordered(self.cells.rays, self.cells.ray_starts, order)
        entries = enumerate(self._patterns.entries(self._packed_states[firsts]))
        return arrays | {f"pattern_{index}": entry for index, entry in entries if entry.size}


def _with_packed_states(batch: Polytopes | RationalParts) -> Polytopes | RationalParts:
    return batch._replace(states=np.packbits(batch.states, axis=1)) if isinstance(batch, Polytopes) else batch


def _reordered(rows: Floats, starts: Indices, order: Indices) -> tuple[Floats, Indices]:
    counts = np.diff(starts)[order]
    new_starts = np.append(0, counts.cumsum())
    return rows[np.arange(len(rows)) + (starts[order] - new_starts[:-1]).repeat(counts)], new_starts
