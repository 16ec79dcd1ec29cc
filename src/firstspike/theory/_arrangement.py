"""One neuron's hyperplane arrangement, and the causal set of each of its cells (section 4.2)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import helmert

from firstspike import regions
from firstspike._graph.description import Description
from firstspike._graph.ops import Affine, Relu
from firstspike._support.arrays import Floats
from firstspike.theory._arguments import CausalSet, neuron, nonempty_sets

MAX_ARRANGEMENT_INPUTS = 14
MAX_CELL_INPUTS = 4

Label = tuple[CausalSet, int]


@dataclass(frozen=True, eq=False)
class Arrangement:
    """The hyperplanes across which one neuron's causal set can change.

    Hyperplane `k` is `normals[k] @ x + threshold = 0`, and the times at `x` are `x @ basis`.
    With `labels[k] = (S, j)` it is H_{S,j}. On its positive side, input `j` comes before piece `S`.
    """

    labels: tuple[Label, ...]
    normals: Floats
    threshold: float
    basis: Floats

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Arrangement({len(self)} hyperplanes in {len(self.basis)} dimensions)"

    def essential(self) -> "Arrangement":
        """The same hyperplanes in orthonormal coordinates of the times that sum to zero (equation 17)."""
        basis = helmert(self.basis.shape[1])
        return Arrangement(self.labels, self.normals @ self.basis @ basis.T, self.threshold, basis)


@dataclass(frozen=True, eq=False)
class ArrangementCells:
    """The cells into which an `Arrangement` cuts the input times.

    Cell `k` holds the times `points[k]` and lies in the region of `causal_sets[k]` (Lemma 4.1).
    """

    signs: Any
    """Whether each cell lies on the positive side of each hyperplane, `[cells, hyperplanes]`."""
    points: Floats
    causal_sets: tuple[CausalSet, ...]

    def __len__(self) -> int:
        return len(self.causal_sets)

    def __repr__(self) -> str:
        return f"ArrangementCells({len(self)} cells in {len(set(self.causal_sets))} causal regions)"


def arrangement(weight: Any, threshold: float = 1.0) -> Arrangement:
    """The `d · (2^(d−1) − 1)` hyperplanes of Definition 4.1, for up to 14 inputs."""
    weight, threshold = neuron(weight, threshold, MAX_ARRANGEMENT_INPUTS)
    inputs = len(weight)
    labels = tuple(
        (members, j) for members in nonempty_sets(inputs) for j in range(inputs) if j not in members
    )
    normals = np.zeros((len(labels), inputs))
    for normal, (members, j) in zip(normals, labels, strict=True):
        normal[list(members)] = weight[list(members)]
        normal[j] = -normal.sum()
    return Arrangement(labels, normals, threshold, np.eye(inputs))


def arrangement_cells(weight: Any, threshold: float = 1.0) -> ArrangementCells:
    """Every cell of `arrangement`, found in rational arithmetic, for 2 to 4 inputs."""
    weight, threshold = neuron(weight, threshold, MAX_CELL_INPUTS)
    inputs = len(weight)
    if inputs < 2:
        raise ValueError("a neuron with one input has no hyperplanes to cut its input into cells")
    labels = arrangement(weight, threshold).labels
    # Weights act on differences of times. A rounded sum of weights would split vertices into slivers.
    differences = (np.eye(inputs)[None] - np.eye(inputs)[:, None]).reshape(-1, inputs)
    sums = np.zeros((len(labels), inputs, inputs))
    for row, (members, j) in zip(sums, labels, strict=True):
        row[j, list(members)] = weight[list(members)]
    layers = (
        Affine(differences, np.zeros(inputs**2)),
        Affine(sums.reshape(len(labels), -1), np.full(len(labels), threshold)),
        Relu(),
    )
    cells = regions.space(Description(inputs, layers), exact=True)
    signs = np.array([pattern[-1] for pattern in cells.patterns], dtype=bool)
    points = np.array([cell.point for cell in cells.regions])
    return ArrangementCells(signs, points, tuple(_causal_set(labels, row, inputs) for row in signs))


def _causal_set(labels: tuple[Label, ...], signs: Any, inputs: int) -> CausalSet:
    """The one set whose members each come before the piece of the others, while no other input does."""
    early = dict(zip(labels, signs, strict=True))

    def feasible(members: CausalSet) -> bool:
        others = [tuple(i for i in members if i != j) for j in range(inputs)]
        return all(early.get((others[j], j), True) == (j in members) for j in range(inputs))

    return next(filter(feasible, nonempty_sets(inputs)))
