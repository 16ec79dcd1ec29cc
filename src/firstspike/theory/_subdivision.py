"""The regular subdivision of the simplex and its dual, the causal complex (section 4.4)."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from firstspike._support.arrays import Floats
from firstspike.theory._arguments import CausalSet, neuron, nonempty_sets

MAX_SUBDIVISION_INPUTS = 10


@dataclass(frozen=True)
class Cell:
    """The paper's cell `(I, J)`: `I` is `early`, and `J` adds `tied`.

    On its dual, the `early` inputs come before the spike, the `tied` at that very time and the rest later.
    """

    early: CausalSet
    tied: CausalSet

    @property
    def dimension(self) -> int:
        """The cell's dimension in the subdivision, which is the codimension of its dual."""
        return len(self.tied)

    @property
    def sets(self) -> tuple[CausalSet, ...]:
        """The causal sets at the cell's vertices. Their regions meet on its dual."""
        choices = product(*([(), (i,)] for i in self.tied))
        return tuple(tuple(sorted(sum(choice, self.early))) for choice in choices)


@dataclass(frozen=True, eq=False)
class DualCell:
    """The convex hull of `vertices`, plus the cone of `rays`, plus any shift of all times."""

    vertices: Floats
    rays: Floats

    @property
    def point(self) -> Floats:
        """Input times in the cell's relative interior, at which the neuron fires at 0."""
        centre = self.vertices.mean(axis=0)
        return centre - centre.min() * self.rays.sum(axis=0)


@dataclass(frozen=True, eq=False)
class Subdivision:
    """All `3^d − 2^d` cells of Theorem 4.3, by increasing dimension."""

    cells: tuple[Cell, ...]
    ratios: Floats
    """Each weight over the threshold."""

    def __repr__(self) -> str:
        return f"Subdivision({len(self.cells)} cells of {len(self.ratios)} inputs)"

    @property
    def adjacency(self) -> tuple[tuple[CausalSet, ...], ...]:
        """Each pair of causal regions that share a facet."""
        return tuple(cell.sets for cell in self.cells if cell.dimension == 1)

    def vertices(self, cell: Cell) -> Floats:
        """The corners of a cell in the negated simplex, one for each of `cell.sets`."""
        inputs = np.arange(len(self.ratios))
        corners = np.array([np.isin(inputs, members) for members in cell.sets]) * self.ratios
        return 0.0 - corners / corners.sum(axis=1, keepdims=True)

    def dual(self, cell: Cell) -> DualCell:
        """The closed cell of the causal complex that is dual to this one (Corollary 4.1)."""
        late = [i for i in range(len(self.ratios)) if i not in cell.early + cell.tied]
        return DualCell(np.diag(-1 / self.ratios)[list(cell.early)], np.eye(len(self.ratios))[late])


def subdivision(weight: Any, threshold: float = 1.0) -> Subdivision:
    """The subdivision that the upper hull of the lifted polytope induces, for up to 10 inputs."""
    weight, threshold = neuron(weight, threshold, MAX_SUBDIVISION_INPUTS)
    sets = nonempty_sets(len(weight))
    cells = (Cell(early, tied) for tied in ((), *sets) for early in filter(set(tied).isdisjoint, sets))
    return Subdivision(tuple(cells), weight / threshold)
