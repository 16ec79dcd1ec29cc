"""The nearest point at which the class changes.

A compiled pass bounds each cell's distance from below. In the few cells that remain, the part where a rival
leads is the convex hull of some points, and non-negative least squares finds the nearest point of that hull.
"""

import math
import threading
from dataclasses import dataclass

import numpy as np
import scipy
import torch

from firstspike._graph.decider import NO_CLASS
from firstspike._graph.ties import ROUNDING
from firstspike._runtime.by_reference import by_reference
from firstspike._runtime.compiled import lean_kernel
from firstspike._runtime.short_loops import inlined_subroutine, short_subroutine
from firstspike._support.arrays import Floats
from firstspike.regions._cells import Cells
from firstspike.regions._domain import Domain
from firstspike.regions._questions.confirming import inwards, of_classes
from firstspike.regions._questions.vertex_values import value_at
from firstspike.regions._witness import Witness, witness_at

_TIED = 8 * ROUNDING
"""A tie is wider here than the rounding of two forms, since that of the vertices comes on top."""


@dataclass(frozen=True, eq=False)
class OtherDecision:
    """The nearest point of the domain at which the class changes.

    A class that wins only on a set without length, area or volume does not count.
    """

    distance: float
    """The Euclidean distance in the inputs, or `inf` if the class is the same in the whole domain."""
    own_class: int
    """The class at the given point, or −1 if every output is silent there."""
    other_class: int | None
    """The class that a forward pass gives at the witness."""
    nearest: Witness | None
    """The point at that distance. Either class may win there, since it lies on the decision boundary."""
    witness: Witness | None
    """A point just beyond the boundary. Even for a float64 network it holds in float32, if there is room."""
    note: str | None
    """A remark if the other class holds only a sliver, in which no forward pass found it."""


class NearestReducer:
    """Keeps the point nearest to `start`, in local coordinates, at which the class `own` no longer wins."""

    def __init__(self, domain: Domain, start: Floats, own: int) -> None:
        self._domain, self._start, self._own, self._lock = domain, start, own, threading.Lock()
        self._distance, self._nearest = math.inf, start
        self._beyond = start
        """A point well within the part of the nearest cell where another class wins."""

    def add(self, cells: Cells) -> None:
        scores, bounds = cells.scores(self._domain.description.decider), np.empty(len(cells.forms))
        steps = (cells.vertices - self._start) @ self._domain.metric
        work = np.empty((3, np.diff(cells.starts).max()))
        _bound_distances(scores, steps, self._own, self._distance, bounds, work)
        close = np.flatnonzero(bounds < self._distance)
        for cell in close[bounds[close].argsort()].tolist():
            if max(bounds[cell], 0) >= self._distance:
                break
            corners = cells.corners_of(cell)
            leads = np.empty(len(corners))
            for rival in range(scores.forms.shape[1]):
                if _find_leads(scores, cell, self._own, rival, leads):
                    self._try(_not_behind(corners, leads), corners[leads >= 0].mean(0))
                    if leads.min() >= 0:
                        break

    def result(self) -> OtherDecision:
        if self._distance == math.inf:
            return OtherDecision(math.inf, self._own, None, None, None, None)
        nearest, witness = witness_at(self._domain, self._nearest), self._just_beyond()
        other = int(witness.classes)
        note = "the other class wins by no more than rounding there, so a forward pass does not confirm it"
        return OtherDecision(
            self._distance, self._own, other, nearest, witness, note if other == self._own else None
        )

    def _just_beyond(self) -> Witness:
        domain, own_dtype = self._domain, self._domain.description.dtype
        for dtype in (torch.float32, own_dtype) if own_dtype == torch.float64 else (own_dtype,):
            candidates = inwards(domain, self._nearest[None], self._beyond[None], dtype)
            witness, is_firm = of_classes(domain, candidates, lambda classes, _: classes != self._own, dtype)
            if is_firm[0]:
                break
        return witness[0]

    def _try(self, points: Floats, ahead: Floats) -> None:
        steps = (points - self._start) @ self._domain.metric
        weights = _nearest_in_hull(steps)
        distance = float(np.linalg.norm(weights @ steps))
        with self._lock:
            if distance < self._distance:
                self._distance, self._nearest = distance, weights @ points
                self._beyond = (points.mean(0) + ahead) / 2


def _not_behind(corners: Floats, leads: Floats) -> Floats:
    """Points whose hull is the part of a cell where a lead is not negative. Finding them needs no edges."""
    ahead, behind = corners[leads > 0, None], corners[leads < 0]
    shares = leads[leads > 0, None] / (leads[leads > 0, None] - leads[leads < 0])
    crossings = ahead + shares[..., None] * (behind - ahead)
    return np.vstack([corners[leads >= 0], crossings.reshape(-1, corners.shape[1])])


def _nearest_in_hull(points: Floats) -> Floats:
    """The weights that give the point nearest to zero in the convex hull of some points.

    The weights from zero up that minimise `|Σ w·point|² + (Σ w − 1)²` are in the same proportion.
    """
    matrix = np.vstack([points.T / (abs(points).max() or 1), np.ones(len(points))])
    weights, _ = scipy.optimize.nnls(matrix, np.eye(len(matrix))[-1], maxiter=100 * len(points))
    return weights / weights.sum()


@short_subroutine
def _leads(scores: Cells, cell: int, own: int, rival: int, leads: Floats) -> bool:
    """Whether `rival` displaces `own` on part of a cell. `leads` gets its lead at each vertex."""
    first, count = scores.starts[cell], scores.starts[cell + 1] - scores.starts[cell]
    own_is_out = own == NO_CLASS or scores.forms[cell, own, 0] == -np.inf
    if own_is_out or rival == own or scores.forms[cell, rival, 0] == -np.inf:
        for k in range(count):
            leads[k] = 1
        return scores.forms[cell, rival, 0] > -np.inf if own == NO_CLASS else own_is_out
    slack, ahead, behind = _TIED * (scores.sizes[cell, own] + scores.sizes[cell, rival]), False, False
    for k in range(count):
        lead = value_at(scores, cell, rival, first + k) - value_at(scores, cell, own, first + k)
        leads[k] = lead if abs(lead) > slack else 0.0
        ahead, behind = ahead or lead > slack, behind or lead < -slack
    return ahead or (rival < own and not behind)


@lean_kernel
def _find_leads(scores: Cells, cell: int, own: int, rival: int, leads: Floats) -> bool:
    return _leads(by_reference(scores), cell, own, rival, leads)


@lean_kernel
def _bound_distances(
    scores: Cells, steps: Floats, own: int, within: float, bounds: Floats, work: Floats
) -> None:
    """Fill `bounds` with a distance within which the class `own` surely holds in each cell.

    The bound is `inf` if another cell surely has a nearer change of class. `steps` lead from the point to
    each vertex, and `work` is scratch space of shape `[3, most vertices of a cell]`.
    """
    _bounds(by_reference(scores), steps, own, within, bounds, work)


@short_subroutine
def _bounds(scores: Cells, steps: Floats, own: int, within: float, bounds: Floats, work: Floats) -> None:
    leads, depths, lengths = work[0], work[1], work[2]
    for cell in range(len(bounds)):
        bounds[cell], corners = np.inf, steps[scores.starts[cell] : scores.starts[cell + 1]]
        if _measure(corners, depths, lengths) > within:
            continue
        for rival in range(scores.forms.shape[1]):
            for k in range(len(corners) if _leads(scores, cell, own, rival, leads) else 0):
                if leads[k] >= 0:
                    bounds[cell], within = min(bounds[cell], depths[k]), min(within, lengths[k] * (1 + 1e-9))
                for behind in range(len(corners) if leads[k] > 0 else 0):
                    if leads[behind] < 0:
                        share = leads[k] / (leads[k] - leads[behind])
                        bounds[cell] = min(bounds[cell], depths[k] + share * (depths[behind] - depths[k]))


@inlined_subroutine
def _measure(corners: Floats, depths: Floats, lengths: Floats) -> float:
    """Fill in each corner's distance, and its depth towards the cell's centre. Return the least depth."""
    for k in range(len(corners)):
        depths[k] = lengths[k] = 0
    square, least = 1e-300, np.inf
    for axis in range(corners.shape[1]):
        centre = 0.0
        for k in range(len(corners)):
            centre += corners[k, axis]
        square += centre**2
        for k in range(len(corners)):
            depths[k] += centre * corners[k, axis]
            lengths[k] += corners[k, axis] ** 2
    for k in range(len(corners)):
        depths[k], lengths[k] = depths[k] / np.sqrt(square), np.sqrt(lengths[k])
        least = min(least, depths[k])
    return least
