"""Where the outputs jump, which qualifies their ranges and their Lipschitz constant."""

import math
import threading
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from firstspike._support.arrays import Floats
from firstspike.regions._cells import Cells, Jump, may_jump
from firstspike.regions._domain import Domain
from firstspike.regions._witness import witness_at

_ON_THE_RIM = 2.0**-44
_SURELY_APART = 2.0**-26


class Discontinuity(NamedTuple):
    """The finding that the outputs jump in a domain, or may do so."""

    cause: str
    """The finding as a clause, with which an answer's note begins."""
    jump: Jump | None


class RimReducer:
    """Looks for a jump on the rim of a line or a plane, where no cell lies beyond it.

    A pixel that is zero at one end of a line, and spikes everywhere else, makes such a jump. The reducer
    compares each cell with a forward pass at its vertices on the rim.
    """

    def __init__(self, domain: Domain) -> None:
        outputs, dimensions = domain.description.outputs, len(domain.unit)
        self.reached = np.full((2, outputs), -math.inf)
        """The greatest value of minus and of plus each output, over the vertices that differ from a cell."""
        self.slacks = np.zeros((2, outputs))
        """How far rounding may have moved each of those values."""
        self.places = np.zeros((2, outputs, dimensions))
        self._domain, self._is_needed = domain, dimensions <= 2 and may_jump(domain.description)
        self._jump: Jump | None = None
        self._lock = threading.Lock()

    def add(self, cells: Cells) -> None:
        if self._is_needed:
            # In exponential coordinates the rim may reach z = 0, which no forward pass takes.
            with suppress(ValueError):
                self._compare(cells)

    def result(self) -> Jump | None:
        """One jump on the rim, if there is any."""
        return self._jump

    def _compare(self, cells: Cells) -> None:
        domain = self._domain
        low, high = domain.to_local(domain.box.T)
        is_low, is_high = cells.vertices < low + _ON_THE_RIM, cells.vertices > high - _ON_THE_RIM
        if not len(rim := np.flatnonzero((is_low | is_high).any(1))):
            return
        places = np.where(is_low[rim], low, np.where(is_high[rim], high, cells.vertices[rim]))
        owners = cells.starts.searchsorted(rim, "right") - 1
        limits = cells.forms[owners, :, 0] + np.einsum("cod,cd->co", cells.forms[owners, :, 1:], places)
        rim_points = witness_at(domain, places)
        seen, slack = rim_points.outputs - domain.offset, _SURELY_APART * cells.sizes[owners].max(1)
        slack += _ON_THE_RIM * abs(domain.offset)
        for k in np.flatnonzero(_differ(seen, limits, slack[:, None])):
            if self._jump and (np.outer([-1, 1], seen[k]) <= self.reached).all():
                continue
            # Rounding may have put the forward pass on the wrong side of a tie.
            values, sizes = domain.outputs_at(rim_points.coordinates[k])
            if _differ(values, limits[k], own_slack := slack[k] + _SURELY_APART * sizes.max()):
                inside = cells.corners_of(owners[k]).mean(0)
                with self._lock:
                    self._jump = self._jump or Jump(places[k], np.array([places[k], inside]))
                    further = (signed := np.outer([-1, 1], values)) > self.reached
                    self.reached[further], self.slacks[further] = signed[further], own_slack
                    self.places[further] = places[k]


def _differ(first: Floats, second: Floats, slack: Floats) -> Any:
    """Whether two rows of outputs differ by more than the slack. Two silent outputs agree."""
    return (abs(np.subtract(first, second, out=np.zeros_like(first), where=first != second)) > slack).any(-1)
