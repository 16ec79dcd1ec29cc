"""The whole space in rational arithmetic."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from gmpy2 import mpq, mpz

from firstspike._graph.patterns import AffineMap
from firstspike._graph.primitives import Extreme, Neurons
from firstspike._graph.ties import CHANNELS
from firstspike._support.arrays import Floats, Indices, Mask
from firstspike._support.progress import progress
from firstspike.regions._cells import Cells, ClassPieces
from firstspike.regions._domain import rounded_forms
from firstspike.regions._engines.polytopes.record import Generators
from firstspike.regions._engines.rational import Part, states_of
from firstspike.regions._engines.rational.adjacency import meeting_facets
from firstspike.regions._engines.rational.cell import Cell, Vector, dot, rational_point
from firstspike.regions._engines.rational.estimate import estimate_parts
from firstspike.regions._engines.rational.forms import Form
from firstspike.regions._engines.rational.irrational import rounding_share
from firstspike.regions._engines.rational.kinks import winners
from firstspike.regions._engines.rational.rounding import firm_facets
from firstspike.regions._engines.rational.shape import central_point, is_bounded, volume
from firstspike.regions._questions.reducer import AnyReducer, Fresh, fed
from firstspike.regions._space_cells import Parts, Polyhedron
from firstspike.regions._space_domain import SpaceDomain

_ESTIMATE_AFTER = 2000
"""A job that ends within this many parts is not worth an estimate, unless the network is large."""
_LARGE_FAN_IN = 8
_MANY_NODES = 64
_ESTIMATE_ERROR = 1.5


class RationalParts(Parts):
    def __init__(
        self, domain: SpaceDomain, exact: bool, limit: int, too_many: Callable[[float | None], Exception]
    ) -> None:
        """`too_many` makes the error past the limit, as in `Job`."""
        self.domain, self._exact, self._parts = domain, exact, list[Part]()
        partition, description = domain.partition(exact), domain.description
        large = description.size > _MANY_NODES or any(
            isinstance(stage.primitive, Neurons) and len(stage.sources) > _LARGE_FAN_IN
            for stage in description.stages
        )
        parts = iter(partition)
        with progress("regions", 0, " parts") as bar:
            for number in itertools.count():
                if number == (0 if large else _ESTIMATE_AFTER):
                    if (
                        estimate := estimate_parts(partition, _ESTIMATE_ERROR * limit)
                    ) > _ESTIMATE_ERROR * limit:
                        raise too_many(estimate)
                    bar.total = round(estimate)
                if (part := next(parts, None)) is None:
                    break
                if number + 1 > limit:
                    raise too_many(None)
                self._parts.append(part)
                bar.update()
        self.count = len({part.pattern for part in self._parts})

    def states(self) -> np.ndarray:
        description, rows = self.domain.description, []
        for part in self._parts:
            bits = [np.zeros(0, bool)]
            for index, own in states_of(description, part.pattern).items():
                primitive = description.stages[index].primitive
                bits.append(
                    own[:, None] == np.arange(primitive.window) if isinstance(primitive, Extreme) else own
                )
            rows.append(np.packbits(np.concatenate(bits, axis=None)))
        return np.array(rows)

    def points(self) -> Floats:
        return np.array([self.domain.local.point(point) for point in self._points], np.float64)

    def bounded(self) -> Mask:
        return np.array(list(map(is_bounded, self._cells, self._facets, self._points)))

    def generators(self) -> Generators:
        vectors = [
            [float(entry / (vector[0] or max(map(abs, vector)))) for entry in vector]
            for cell in self._cells
            for vector in (*cell.lines, *cell.generators)
        ]
        generators, lines = np.array([(len(cell.generators), len(cell.lines)) for cell in self._cells]).T
        return Generators(np.array(vectors), generators + lines, lines)

    def maps(self) -> AffineMap:
        local = self.domain.local
        weight = np.zeros((len(self._parts), self.domain.description.outputs, len(local.origin)))
        bias = np.full(weight.shape[:2], math.inf)
        for number, part in enumerate(self._parts):
            for index, form in enumerate(part.outputs):
                if form is not None:
                    gain = local.gains[index] if local.gains else 0
                    bias[number, index], weight[number, index] = local.function(form.rationals(), gain)
        return AffineMap(weight, bias)

    def volumes(self) -> Floats:
        volumes = []
        with progress("volumes", len(self._parts), " parts") as bar:
            for cell in self._cells:
                ends = not cell.lines and all(generator[0] for generator in cell.generators)
                volumes.append(float(volume(cell)) if ends else math.inf)
                bar.update()
        return np.array(volumes)

    def scan_by_class(self, fresh: Fresh[AnyReducer], sign: int) -> AnyReducer:
        size, classes = 1 + len(self.domain.steps), self.domain.description.decider.class_count
        zero = Form([mpz(0)] * size, mpz(1), np.zeros((size, 1 + CHANNELS)))
        found = []
        with progress("classes", len(self._parts), " parts") as bar:
            for cell, _, outputs in self._parts:
                for piece, winner in winners(cell, [*[zero] * (classes - len(outputs)), *outputs], sign):
                    centre = np.array(rational_point(central_point(piece)), np.float64)
                    found.append((centre, winner, float(volume(piece))))
                bar.update()
        return fed(fresh(), [ClassPieces.around(*map(np.array, zip(*found, strict=True)))])

    def scan(self, fresh: Fresh[AnyReducer]) -> AnyReducer:
        (vectors, counts, _), domain = self.generators(), self.domain.bounded
        # The forms are in local coordinates already.
        local = replace(domain, anchor=np.zeros_like(domain.unit), unit=np.ones_like(domain.unit))
        outputs = [[form and form.rationals() for form in part.outputs] for part in self._parts]
        cells = Cells(vectors[:, 1:].copy(), np.append(0, counts.cumsum()), *rounded_forms(outputs, local))
        return fed(fresh(), [cells])

    def polyhedra(self) -> list[Polyhedron]:
        polyhedra = []
        with progress("inequalities", len(self._parts), " parts") as bar:
            for cell, facets, point in zip(self._cells, self._facets, self._points, strict=True):
                polyhedra.append(self._polyhedron(cell, facets, point))
                bar.update()
        return polyhedra

    def meetings(self) -> Indices:
        pairs = [(first, second) for (first, _), (second, _) in meeting_facets(self._cells, self._facets)]
        return np.array(pairs, np.int64).reshape(-1, 2)

    @cached_property
    def _cells(self) -> list[Cell]:
        return [part.cell for part in self._parts]

    @cached_property
    def _points(self) -> list[Vector]:
        return list(map(central_point, self._cells))

    @cached_property
    def _facets(self) -> list[list[int]]:
        facets, rounds = [], rounding_share(self.domain.description, self._exact)
        with progress("facets", len(self._parts), " parts") as bar:
            for cell in self._cells:
                facets.append(firm_facets(cell) if rounds else cell.facets())
                bar.update()
        return facets

    def _polyhedron(self, cell: Cell, facets: list[int], point: Vector) -> Polyhedron:
        local = self.domain.local
        rows = np.empty((len(facets), len(local.origin) + 2))
        for row, index in zip(rows, facets, strict=True):
            normal = cell.halfspaces[index].normal
            constant, slopes = local.function(normal)
            top = max(map(abs, slopes))
            row[:] = [float(value / top) for value in (mpq(dot(normal, point), point[0]), constant, *slopes)]
        rows /= np.linalg.norm(rows[:, 2:], axis=1, keepdims=True)
        return Polyhedron(
            0.0 - rows[:, 2:],
            rows[:, 1],
            np.array(local.point(point), np.float64),
            float(rows[:, 0].min(initial=math.inf)),
            is_bounded(cell, facets, point),
            partial(local.point, point),
        )
