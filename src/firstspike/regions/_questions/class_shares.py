"""Each class's share of the domain.

The cells must be cut along the decision boundary and measured, which each engine does in its own way. So
this reducer is fed by the scan by class.
"""

import threading
from dataclasses import dataclass

import numpy as np

from firstspike._support.arrays import Floats
from firstspike.regions._cells import ClassPieces
from firstspike.regions._domain import Domain
from firstspike.regions._questions.confirming import Candidates, of_classes
from firstspike.regions._witness import Witness

_KEPT_PIECES = 8
"""A class may hold its largest piece only by a tie, and a smaller one outright."""
_GRIDS = 2.0 ** np.array([-9, -11, -13, -15])


@dataclass(frozen=True, eq=False)
class ClassShares:
    """Each class's share of the length, area or volume. Where classes tie, the lower one gets the share."""

    shares: Floats
    silent: float
    """The share on which every output is silent, so that no class wins."""
    witnesses: dict[int, Witness]
    """For each class that has a share, and for silence as −1, a point well inside a large piece of it."""


class ShareReducer:
    """Adds up the volume of each class, and keeps the centres of its largest pieces. Row 0 is for silence."""

    def __init__(self, domain: Domain) -> None:
        rows = 1 + domain.description.decider.class_count
        self.volumes = np.zeros(rows)
        """The volume of each row so far, in local coordinates."""
        self._domain, self._lock = domain, threading.Lock()
        self._largest = np.zeros((rows, _KEPT_PIECES))
        self._centres = np.zeros((rows, _KEPT_PIECES, len(domain.unit)))

    def add(self, pieces: ClassPieces) -> None:
        points, starts, classes, volumes = pieces
        rows = classes + 1
        with self._lock:
            self.volumes += np.bincount(rows, volumes, len(self.volumes))
            larger = np.flatnonzero(volumes > self._largest[rows, -1])
            for row in np.unique(rows[larger]):
                own = larger[rows[larger] == row]
                own = own[volumes[own].argsort()[-_KEPT_PIECES:]]
                centres = [points[starts[k] : starts[k + 1]].mean(0) for k in own]
                sizes = np.append(self._largest[row], volumes[own])
                kept = (-sizes).argsort(kind="stable")[:_KEPT_PIECES]
                self._largest[row] = sizes[kept]
                self._centres[row] = np.vstack([self._centres[row], centres])[kept]

    def result(self) -> ClassShares:
        domain, shares = self._domain, self.volumes / self.volumes.sum()
        classes = np.flatnonzero(self._largest[:, 0]) - 1
        found, _ = of_classes(
            domain,
            self._candidates(classes + 1),
            lambda seen, which: seen == classes[which],
            domain.description.dtype,
        )
        witnesses = {winner: found[k] for k, winner in enumerate(classes.tolist())}
        return ClassShares(shares[1:], float(shares[0]), witnesses)

    def _candidates(self, rows: np.ndarray) -> Candidates:
        """The centres of the kept pieces, and then points near them that have few binary digits.

        Quantised weights multiply such a point without rounding, so classes that tie there do so exactly.
        """
        is_found = self._largest[rows, :, None] > 0
        centres = np.where(is_found, self._centres[rows], self._centres[rows, :1]).swapaxes(0, 1)
        points = np.concatenate([centres, *((centres // grid + 0.5) * grid for grid in _GRIDS)])
        is_rounded = np.arange(len(points)) >= len(centres)
        return Candidates(
            points, np.arange(len(points)) / len(points), is_rounded[:, None].repeat(len(rows), 1)
        )
