"""The result of `space`."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from firstspike._support.arrays import Floats, Indices
from firstspike._support.atomic import replacing
from firstspike.regions._coordinates import coordinate_fields
from firstspike.regions._domain import Domain
from firstspike.regions._engines.rational import Pattern
from firstspike.regions._files import regions_suffix
from firstspike.regions._questions import Questions
from firstspike.regions._questions.reducer import AnyReducer, Fresh
from firstspike.regions._space_cells import Parts, Polyhedron, SpaceCells
from firstspike.regions._space_patterns import Patterns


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


@dataclass(frozen=True, eq=False, repr=False)
class SpaceCount(Questions):
    """How many regions `space_count` has found. On a box it answers each question by another search."""

    _parts: Parts

    @property
    def count(self) -> int:
        return self._parts.count

    @property
    def box(self) -> Floats | None:
        return self._parts.domain.box

    @property
    def shift_invariant(self) -> bool:
        """Whether the all-ones direction was removed: there is no box, and no pattern depends on it."""
        return self._parts.domain.local.gains is not None

    @cached_property
    def _domain(self) -> Domain:
        return self._parts.domain.bounded

    def _scan(self, fresh: Fresh[AnyReducer]) -> AnyReducer:
        if not len(self._domain.unit):
            raise ValueError("the box is a single point; give one side two different ends")
        return self._parts.scan(fresh)

    def _scan_by_class(self, fresh: Fresh[AnyReducer]) -> AnyReducer:
        return self._parts.scan_by_class(fresh, -1 if self._domain.description.decider.smallest_wins else 1)

    def __repr__(self) -> str:
        box = None if self.box is None else self.box.tolist()
        return f"{type(self).__name__}(count={self.count}, box={box})"


@dataclass(frozen=True, eq=False, repr=False)
class Space(SpaceCount):
    """The result of `space`. All but `count` is worked out when first read."""

    exact: bool

    @cached_property
    def patterns(self) -> list[Pattern]:
        """The pattern of each region, sorted."""
        return self._patterns.tuples(self._states[self._order[0]])

    @cached_property
    def cells(self) -> SpaceCells:
        return SpaceCells(self._parts, self._regions_of_cells)

    @cached_property
    def volumes(self) -> Floats:
        """Of each region, in the sides that are not fixed. It is `inf` for one that has no end."""
        return np.asarray(np.bincount(self.cells.regions, self.cells.volumes), np.float64)

    @cached_property
    def regions(self) -> tuple[SpaceRegion, ...]:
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
        """Sorted pairs `i < j` of regions that share part of a facet, as `[pairs, 2]`."""
        low, high = np.sort(self._order[1][self._parts.meetings()], axis=1).T
        codes = np.unique((low * self.count + high)[low < high])
        return np.column_stack(np.divmod(codes, self.count))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the regions and their adjacency as `.json` or `.npz`, by suffix.

        Both hold `count`, `exact`, `shift_invariant`, `adjacency`, any `box`, and a slice's `origin` and
        `directions`. JSON adds `regions`, whose parts also have `vertices`, `rays` and `volume`; `null`
        stands for infinity. NPZ adds these arrays:

        - For each region: `weight`, `bias` and `pattern_0`, `pattern_1`, ..., one for each layer with states.
          Those are booleans `[regions, out, in]` for neurons, and otherwise `[regions, units]`.
        - For each part: `part_region`, `point`, `clearance`, `bounded` and `volume`, with `vertices`,
          `vertex_starts`, `rays` and `ray_starts` as in `SpaceCells`.
        - `normals` and `offsets`, of which part `p` has the rows `part_rows[p]:part_rows[p + 1]`.
        """
        suffix = regions_suffix(path)
        with replacing(path) as temporary, temporary.open("wb") as file:
            if suffix == ".json":
                file.write(msgspec.json.encode(self._document(), enc_hook=np.ndarray.tolist))
            else:
                np.savez_compressed(file, **self._arrays())

    @cached_property
    def _patterns(self) -> Patterns:
        return Patterns(self._parts.domain.description)

    @cached_property
    def _states(self) -> np.ndarray:
        return self._parts.states()

    @cached_property
    def _order(self) -> tuple[Indices, Indices]:
        """A part of each region, and the region of each part."""
        return self._patterns.in_order(self._states)

    def _regions_of_cells(self) -> Indices:
        return self._order[1]

    def _summary(self) -> dict[str, Any]:
        domain, names = self._parts.domain, ("count", "exact", "shift_invariant", "adjacency")
        frame = (
            {} if domain.directions is None else {"origin": domain.origin, "directions": domain.directions}
        )
        return {name: getattr(self, name) for name in names} | frame | coordinate_fields(domain.description)

    def _document(self) -> dict[str, Any]:
        cells, names = self.cells, ("normals", "offsets", "point", "clearance", "bounded")
        vertices, rays = (
            np.split(cells.vertices, cells.vertex_starts[1:-1]),
            np.split(cells.rays, cells.ray_starts[1:-1]),
        )
        numbers = iter(cells.regions.argsort(kind="stable"))
        regions = [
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
        return {**self._summary(), "box": self.box, "regions": regions}

    def _arrays(self) -> dict[str, Any]:
        (firsts, places), polyhedra = self._order, self._parts.polyhedra()
        order = places.argsort(kind="stable")
        parts = [polyhedra[number] for number in order]
        arrays = self._summary() | {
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
        if self.box is not None:
            arrays["box"] = self.box
        entries = enumerate(self._patterns.entries(self._states[firsts]))
        return arrays | {f"pattern_{index}": entry for index, entry in entries if entry.size}


def _reordered(rows: Floats, starts: Indices, order: Indices) -> tuple[Floats, Indices]:
    counts = np.diff(starts)[order]
    new_starts = np.append(0, counts.cumsum())
    return rows[np.arange(len(rows)) + (starts[order] - new_starts[:-1]).repeat(counts)], new_starts
