"""The Lipschitz constant. A cell's slope is the largest singular value of its Jacobian."""

import math
import threading
from dataclasses import dataclass

import numpy as np

from firstspike._runtime.by_reference import by_reference
from firstspike._runtime.compiled import lean_kernel
from firstspike._runtime.short_loops import inlined_subroutine, short_subroutine
from firstspike._support.arrays import Floats
from firstspike.regions._cells import Cells, Jump
from firstspike.regions._domain import Domain
from firstspike.regions._questions.confirming import near_limits
from firstspike.regions._questions.jumps import Discontinuity
from firstspike.regions._witness import Witness, witness_at

_SAME_SLOPE = 2.0**-40


@dataclass(frozen=True, eq=False)
class Lipschitz:
    """The most that the outputs change per change of the inputs in the domain, in Euclidean lengths."""

    constant: float
    """The constant is `inf` if the outputs jump, and otherwise equals `steepest`."""
    steepest: float
    """The greatest slope within any single region. Silent outputs are left out."""
    witness: Witness
    """Two points of one region between which the slope is `steepest`."""
    jump: Witness | None
    """Two close points on either side of a jump."""
    note: str | None
    """A remark that gives the reason if there is no constant."""

    @property
    def measured(self) -> float:
        """The slope between the two points of the witness, by a forward pass."""
        change, step = (
            np.diff(both[:, np.isfinite(both).all(0)], axis=0)
            for both in (self.witness.outputs, self.witness.inputs)
        )
        return float(np.linalg.norm(change) / (np.linalg.norm(step) or 1))


class SlopeReducer:
    """Keeps the steepest cell. Of cells that are equally steep it keeps the bulkiest, for its witness."""

    def __init__(self, domain: Domain) -> None:
        self._domain, self._lock = domain, threading.Lock()
        self._inverse_metric = np.ascontiguousarray(np.linalg.pinv(domain.metric, 1e-300))
        lengths = np.linalg.norm(self._inverse_metric, axis=0).clip(min=1e-300)
        self._scales = lengths * np.linalg.norm(self._inverse_metric / lengths, 2)
        self._best = np.array([-1.0, 0.0])
        """The squared slope and the bulk of the steepest cell so far."""
        self._corners = np.zeros((1, len(domain.unit)))
        self._jacobian = np.zeros((domain.description.outputs, len(domain.unit)))
        """The Jacobian of that cell, per length in the inputs."""

    def add(self, cells: Cells) -> None:
        with self._lock:
            best = self._best.copy()
        work = np.empty((3, *self._inverse_metric.shape))
        cell = _find_steepest(cells, self._inverse_metric, self._scales, best, work)
        with self._lock:
            if cell >= 0 and tuple(best) > tuple(self._best):
                self._best, self._corners = best, cells.corners_of(cell).copy()
                self._jacobian = cells.forms[cell, :, 1:] @ self._inverse_metric.T

    def result(self, discontinuity: Discontinuity | None = None) -> Lipschitz:
        _, slopes, directions = np.linalg.svd(self._jacobian, full_matrices=False)
        pair = witness_at(self._domain, _chord(self._corners, directions[0] @ self._inverse_metric))
        steepest = float(slopes[0])
        if discontinuity is None:
            return Lipschitz(steepest, steepest, pair, None, None)
        cause, jump = discontinuity
        note = f"{cause}, so the steepest slope holds only within regions and is no Lipschitz constant"
        return Lipschitz(math.inf, steepest, pair, jump and _across(self._domain, jump), note)


def _chord(corners: Floats, direction: Floats) -> Floats:
    """Two inner points of a cell, far apart along a direction. Each is a weighted mean of the corners."""
    centre = corners.mean(0)
    changes = np.linalg.lstsq((corners - centre).T, direction)[0]
    changes -= changes.mean()
    step = changes @ (corners - centre) * 0.9 / len(corners) / (abs(changes).max() or 1)
    return np.array([centre - step, centre + step])


def _across(domain: Domain, jump: Jump) -> Witness:
    """Two close points, each of which a forward pass puts on its own side of a jump."""
    edges = np.array([jump.place, jump.place])
    halfway, inside = witness_at(domain, np.array([(edges + jump.centres) / 2, jump.centres])).outputs
    limits = 2 * halfway - np.nan_to_num(inside, posinf=0)
    return near_limits(domain, edges, jump.centres, np.indices(limits.shape)[1], (limits, inside))


@lean_kernel
def _find_steepest(arrays: Cells, inverse_metric: Floats, scales: Floats, best: Floats, work: Floats) -> int:
    """Raise `best`, a squared slope and a bulk, and return the cell that did so last, or −1.

    The slopes of a cell's forms, times `scales`, have a sum of squares that bounds its squared slope from
    above. That rules out most cells quickly. `work` is scratch space of shape `[3, d, d]`.
    """
    return _steepest(by_reference(arrays), inverse_metric, scales, best, work)


@short_subroutine
def _steepest(cells: Cells, inverse_metric: Floats, scales: Floats, best: Floats, work: Floats) -> int:
    forms, gram, factor, gradient, found = cells.forms, work[0], work[1], work[2, 0], -1
    for cell in range(len(forms)):
        most = 0.0
        for j in range(len(gram)):
            for output in range(forms.shape[1]):
                most += (scales[j] * forms[cell, output, j + 1]) ** 2
        if most < best[0] * (1 - 2 * _SAME_SLOPE):
            continue
        _clear(gram)
        for output in range(forms.shape[1]):
            for i in range(len(gram)):
                total = 0.0
                for j in range(len(gram)):
                    total += inverse_metric[i, j] * forms[cell, output, j + 1]
                gradient[i] = total
                for j in range(i + 1):
                    gram[i, j] += total * gradient[j]
        if _determinant(gram, -1.0, best[0] * (1 - _SAME_SLOPE), factor) > 0:
            continue
        steeper = not _determinant(gram, -1.0, best[0] * (1 + _SAME_SLOPE) + 1e-300, factor) > 0
        square = _largest_eigenvalue(gram, factor) if steeper else best[0]
        bulk = _bulk(cells, cell, gram, factor)
        if steeper or bulk > best[1]:
            best[0], best[1], found = square, bulk, cell
    return found


@inlined_subroutine
def _clear(matrix: Floats) -> None:
    for i in range(len(matrix)):
        for j in range(i + 1):
            matrix[i, j] = 0


@inlined_subroutine
def _determinant(lower: Floats, sign: float, shift: float, factor: Floats) -> float:
    """The determinant of `shift·I + sign·lower`, a symmetric matrix, or 0 unless it is positive definite."""
    product = 1.0
    for i in range(len(lower)):
        for j in range(i + 1):
            entry = sign * lower[i, j] + shift * (i == j)
            for k in range(j):
                entry -= factor[i, k] / factor[k, k] * factor[j, k]
            factor[i, j] = entry
        if not factor[i, i] > 0:
            return 0.0
        product = max(product * factor[i, i], 1e-300)
    return product


@short_subroutine
def _largest_eigenvalue(gram: Floats, factor: Floats) -> float:
    low, high = 0.0, 0.0
    for i in range(len(gram)):
        low, high = max(low, gram[i, i]), high + gram[i, i]
    while high - low > high * _SAME_SLOPE / 16:
        middle = (low + high) / 2
        low, high = (low, middle) if _determinant(gram, -1.0, middle, factor) > 0 else (middle, high)
    return high


@short_subroutine
def _bulk(cells: Cells, cell: int, scatter: Floats, factor: Floats) -> float:
    """A measure that grows with a cell's volume: the determinant of its vertices' scatter matrix."""
    _clear(scatter)
    first = cells.vertices[cells.starts[cell]]
    for vertex in cells.vertices[cells.starts[cell] : cells.starts[cell + 1]]:
        for i in range(len(first)):
            for j in range(i + 1):
                scatter[i, j] += (vertex[i] - first[i]) * (vertex[j] - first[j])
    return _determinant(scatter, 1.0, 0.0, factor)
