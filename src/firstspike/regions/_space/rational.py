"""The parts of a space that the rational engine has found."""

import math
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from gmpy2 import mpq

from firstspike._graph.patterns import AffineMap
from firstspike._graph.primitives import Extreme
from firstspike._support.arrays import Floats, Indices, Mask
from firstspike._support.progress import progress
from firstspike.regions._cells import Cells, ClassPieces
from firstspike.regions._domain import rounded_forms
from firstspike.regions._engines.doubt import Doubt
from firstspike.regions._engines.polytopes.record import Generators
from firstspike.regions._engines.rational import Part, states_of
from firstspike.regions._engines.rational.adjacency import meeting_facets
from firstspike.regions._engines.rational.cell import RationalCell, Vector, dot, rational_point
from firstspike.regions._engines.rational.irrational import rounding_share
from firstspike.regions._engines.rational.partition import class_cells
from firstspike.regions._engines.rational.rounding import firm_facets
from firstspike.regions._engines.rational.shape import central_point, is_bounded, volume
from firstspike.regions._space.cells import Parts, Polyhedron
from firstspike.regions._space.domain import SpaceDomain


class RationalParts(Parts):
    """Parts that the rational engine has found: all those of an exact search, or those of some `doubts`."""

    def __init__(
        self, domain: SpaceDomain, exact: bool, parts: list[Part], doubts: Sequence[Doubt] = ()
    ) -> None:
        self.domain, self._exact, self.parts, self.doubts = domain, exact, parts, doubts

    def __len__(self) -> int:
        return len(self.parts)

    def states(self) -> np.ndarray:
        description, rows = self.domain.description, []
        for part in self.parts:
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
        weight = np.zeros((len(self.parts), self.domain.description.outputs, len(local.origin)))
        bias = np.full(weight.shape[:2], math.inf)
        for number, part in enumerate(self.parts):
            for index, form in enumerate(part.outputs):
                if form is not None:
                    gain = local.gains[index] if local.gains else 0
                    bias[number, index], weight[number, index] = local.function(form.rationals(), gain)
        return AffineMap(weight, bias)

    def volumes(self) -> Floats:
        volumes = []
        with progress("volumes", len(self.parts), " parts") as bar:
            for cell in self._cells:
                ends = not cell.lines and all(generator[0] for generator in cell.generators)
                volumes.append(float(volume(cell)) if ends else math.inf)
                bar.update()
        return np.array(volumes)

    def class_pieces(self) -> ClassPieces:
        found = []
        with progress("classes", len(self.parts), " parts") as bar:
            for part in self.parts:
                for piece, winner in class_cells(self.domain.description, part):
                    centre = np.array(rational_point(central_point(piece)), np.float64)
                    found.append((centre, winner, float(volume(piece))))
                bar.update()
        return ClassPieces.around(*map(np.array, zip(*found, strict=True)))

    def cells(self) -> Cells:
        (vectors, counts, _), outputs = self.generators(), [part.rational_outputs for part in self.parts]
        forms = rounded_forms(outputs, self.domain.bounded)
        return Cells(vectors[:, 1:].copy(), np.append(0, counts.cumsum()), *forms)

    def polyhedra(self) -> list[Polyhedron]:
        polyhedra = []
        with progress("inequalities", len(self.parts), " parts") as bar:
            for cell, facets, point in zip(self._cells, self._facets, self._points, strict=True):
                polyhedra.append(self._polyhedron(cell, facets, point))
                bar.update()
        return polyhedra

    def meetings(self) -> Indices:
        pairs = [(first, second) for (first, _), (second, _) in meeting_facets(self._cells, self._facets)]
        return np.array(pairs, np.int64).reshape(-1, 2)

    @cached_property
    def _cells(self) -> list[RationalCell]:
        return [part.cell for part in self.parts]

    @cached_property
    def _points(self) -> list[Vector]:
        return list(map(central_point, self._cells))

    @cached_property
    def _facets(self) -> list[list[int]]:
        facets, rounds = [], rounding_share(self.domain.description, self._exact)
        with progress("facets", len(self.parts), " parts") as bar:
            for cell in self._cells:
                facets.append(firm_facets(cell) if rounds else cell.facets())
                bar.update()
        return facets

    def _polyhedron(self, cell: RationalCell, facets: list[int], point: Vector) -> Polyhedron:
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
