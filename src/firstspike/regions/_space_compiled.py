"""The whole space in float64. The first search keeps little, and each further fact has its own."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from gmpy2 import mpq

from firstspike._graph.decider import NO_CLASS
from firstspike._graph.patterns import AffineMap
from firstspike._support.arrays import Floats, Indices, Mask
from firstspike.regions._cells import Cells, ClassPieces
from firstspike.regions._engines.assembly import assemble
from firstspike.regions._engines.polytopes.adjacency import meeting_cells
from firstspike.regions._engines.polytopes.job import Job, Wanted
from firstspike.regions._engines.polytopes.record import Generators, Results
from firstspike.regions._engines.polytopes.state import first_states
from firstspike.regions._engines.program import has_signed_stage
from firstspike.regions._engines.rational.forms import integers
from firstspike.regions._precision import too_imprecise
from firstspike.regions._questions.reducer import AnyReducer, Fresh
from firstspike.regions._space_cells import Parts, Polyhedron
from firstspike.regions._space_domain import SpaceDomain

MOST_NUMBERS = 2**29
"""In any one array of a result."""
_FEW_STATES = 512


class CompiledParts(Parts):
    def __init__(
        self, domain: SpaceDomain, limit: int, too_many: Callable[[float | None], Exception], *, keeps: bool
    ) -> None:
        """Unless it `keeps` an inner point of each part, and its states if they are few, it only counts."""
        self.domain, (view, self._output_offset) = domain, domain.restricted
        job = Job.of(*assemble(view), domain.local_box, limit, too_many, domain.coarseness)
        patterns = _Distinct()

        def keep(batch: Results) -> Results | None:
            if has_signed_stage(job.program):
                patterns.add(batch.parts["pattern"])
            return batch._replace(states=np.packbits(batch.states, axis=1)) if keeps else None

        self._state_bits = int(first_states(job.program.stages)[-1])
        wanted: list[Wanted] = ["points", "states"] if self._state_bits <= _FEW_STATES else ["points"]
        self._kept, self.precision = job.run("regions", keep, *wanted * keeps, ordered=keeps)
        self.count = len(patterns) if has_signed_stage(job.program) else self.precision.pieces
        self._job = replace(job, expected=self.precision.pieces)

    def states(self) -> np.ndarray:
        if self._state_bits <= _FEW_STATES:
            return np.concatenate([batch.states for batch in self._kept])
        self._check_size("patterns", self.precision.pieces * self._state_bits // 64)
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
        self._check_size(
            "maps", self.precision.pieces * domain.description.outputs * (1 + len(domain.anchor))
        )
        forms = self._collect("outputs", lambda batch: batch.outputs[..., :-2])
        forms[..., 0] += self._output_offset
        return AffineMap(*domain.functions(forms, np.array(domain.local.gains or 0, np.float64)))

    def volumes(self) -> Floats:
        return self._collect("volumes", lambda batch: batch.parts["volume"].copy())

    def scan_by_class(self, fresh: Fresh[AnyReducer], sign: int) -> AnyReducer:
        def add(reducer: AnyReducer, batch: Results) -> None:
            classes = np.where((batch.outputs[..., 0] < np.inf).any(1), batch.states.argmax(1), NO_CLASS)
            reducer.add(ClassPieces.around(batch.points[:, 1:], classes, batch.parts["volume"]))

        job = replace(self._job.deciding(self.domain.description.decider.class_count, sign), limit=np.inf)
        reducer, precision = job.stream("classes", fresh, add, "points", "volumes", "states", "outputs")
        if precision.is_useless:
            raise too_imprecise()
        return reducer

    def scan(self, fresh: Fresh[AnyReducer]) -> AnyReducer:
        def add(reducer: AnyReducer, batch: Results) -> None:
            vertices, starts = batch.vertices[:, 1:].copy(), np.append(0, batch.parts["vertices"].cumsum())
            forms, sizes = batch.outputs[..., :-2].copy(), abs(batch.outputs[..., -2:])
            reach = np.maximum.reduceat(abs(vertices).max(1), starts[:-1])
            silent = np.isinf(forms[..., 0])
            forms[silent, 1:] = sizes[silent] = 0
            reducer.add(Cells(vertices, starts, forms, sizes[..., 0] + sizes[..., 1] * reach[:, None]))

        return self._job.stream("questions", fresh, add, "vertices", "outputs")[0]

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
        return meeting_cells(self._job, *self._facets, self.generators)

    @cached_property
    def _points(self) -> Floats:
        return np.concatenate([batch.points for batch in self._kept])

    def _exact_point(self, number: int) -> list[mpq]:
        return self.domain.local.point(integers(self._points[number].tolist())[0])

    def _facts(self, name: str) -> np.ndarray:
        return np.concatenate([batch.parts[name] for batch in self._kept])

    @cached_property
    def _facets(self) -> tuple[Floats, Indices]:
        """As in `Results`, and the part that has each."""
        found, _ = self._job.run("facets", lambda batch: (batch.facets, batch.parts["facets"]), "facets")
        facets, counts = map(np.concatenate, zip(*found, strict=True))
        return facets, np.arange(len(counts)).repeat(counts)

    def _collect(self, wanted: Wanted, take: Callable[[Results], np.ndarray]) -> np.ndarray:
        return np.concatenate(self._job.run(wanted, take, wanted)[0])

    def _check_size(self, what: str, numbers: int) -> None:
        if numbers > MOST_NUMBERS:
            raise ValueError(
                f"the {what} of {self.precision.pieces:,} cells would take {numbers / 2**27:,.1f} GiB, "
                f"and the limit is {MOST_NUMBERS >> 27}; choose a smaller box"
            )


class _Distinct:
    """Counts the different hashes that threads add, in at most about twice their own memory."""

    def __init__(self) -> None:
        self._lock, self._merged, self._new = threading.Lock(), np.zeros(0, np.uint64), list[np.ndarray]()
        self._waiting = 0

    def add(self, hashes: np.ndarray) -> None:
        with self._lock:
            self._new.append(hashes.copy())
            self._waiting += len(hashes)
            if 4 * self._waiting > len(self._merged):
                self._merge()

    def __len__(self) -> int:
        self._merge()
        return len(self._merged)

    def _merge(self) -> None:
        self._merged, self._new, self._waiting = np.concatenate([self._merged, *self._new]), [], 0
        self._merged.sort()
        self._merged = self._merged[
            np.append(True, self._merged[1:] != self._merged[:-1])[: len(self._merged)]
        ]
