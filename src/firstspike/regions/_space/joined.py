"""The parts of a space in which some doubts were settled: those from float64, and then the rational ones."""

import math

import numpy as np

from firstspike._graph.patterns import AffineMap
from firstspike._support.arrays import Floats, Indices, Mask
from firstspike._support.progress import progress
from firstspike.regions._engines.polytopes.record import Generators
from firstspike.regions._engines.rational.settling import parts_around_doubt
from firstspike.regions._space.cells import Parts, Polyhedron
from firstspike.regions._space.compiled import CompiledParts
from firstspike.regions._space.rational import RationalParts
from firstspike.regions._space.search import SpaceSearch


class JoinedParts(Parts):
    def __init__(self, search: SpaceSearch, compiled: CompiledParts, settled: RationalParts) -> None:
        self.domain, self._search, self._both = search.space, search, (compiled, settled)

    def states(self) -> np.ndarray:
        return np.concatenate([one.states() for one in self._both])

    def points(self) -> Floats:
        return np.concatenate([one.points() for one in self._both])

    def bounded(self) -> Mask:
        return np.concatenate([one.bounded() for one in self._both])

    def generators(self) -> Generators:
        return Generators(*map(np.concatenate, zip(*(one.generators() for one in self._both), strict=True)))

    def maps(self) -> AffineMap:
        return AffineMap(*map(np.concatenate, zip(*(one.maps() for one in self._both), strict=True)))

    def volumes(self) -> Floats:
        return np.concatenate([one.volumes() for one in self._both])

    def polyhedra(self) -> list[Polyhedron]:
        return [polyhedron for one in self._both for polyhedron in one.polyhedra()]

    def meetings(self) -> Indices:
        """Find the neighbours of settled parts in rational arithmetic, since they may be too thin for floats.

        The search covers a little more than each doubt's cell. A part there stands for any with its pattern.
        """
        (compiled, settled), search = self._both, self._search
        hashes = np.append(compiled.hashes, np.array([search.hash_of(one.pattern) for one in settled.parts]))
        part_of, pairs = dict(zip(hashes.tolist(), range(len(hashes)), strict=True)), [compiled.meetings()]
        # The surroundings of a cell without end are the whole domain.
        doubts = [one for one in settled.doubts if one.reach == math.inf][:1] or settled.doubts
        with progress("adjacency", len(doubts), " doubts") as bar:
            for doubt in doubts:
                around = RationalParts(self.domain, False, list(parts_around_doubt(search.partition, doubt)))
                numbers = np.array(
                    [part_of.get(int(search.hash_of(one.pattern)), -1) for one in around.parts]
                )
                met = numbers[around.meetings()]
                pairs.append(met[(met >= 0).all(1)])
                bar.update()
        return np.concatenate(pairs)
