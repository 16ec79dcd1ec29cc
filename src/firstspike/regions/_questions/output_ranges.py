"""The least and the greatest value of each output. An affine map reaches both at vertices of its cell."""

import math
import threading
from dataclasses import dataclass

import numpy as np

from firstspike._runtime.by_reference import by_reference
from firstspike._runtime.compiled import lean_kernel
from firstspike._runtime.short_loops import short_subroutine
from firstspike._support.arrays import Floats, Indices
from firstspike.regions._cells import Cells, may_jump
from firstspike.regions._domain import Domain
from firstspike.regions._questions.confirming import near_limits
from firstspike.regions._questions.jumps import Discontinuity, RimReducer
from firstspike.regions._questions.vertex_values import value_at
from firstspike.regions._witness import Witness, witness_at

_SIGNS = np.array([[-1.0], [1.0]])


@dataclass(frozen=True, eq=False)
class OutputRanges:
    """The least and the greatest value of each output. A silent output counts as `+inf`."""

    low: Floats
    high: Floats
    at_low: Witness
    """For each output, a point at which it has its least value."""
    at_high: Witness
    """For each output, a point at which it has its greatest value."""
    note: str | None
    """A remark if the outputs jump. A bound may then only be approached, and its witness lies beside it."""


class RangeReducer:
    """Keeps the vertex at which each output is least and greatest. Row 0 of each array is for the least."""

    def __init__(self, domain: Domain, rim: RimReducer) -> None:
        outputs, dimensions = domain.description.outputs, len(domain.unit)
        self._domain, self._rim, self._is_empty, self._lock = domain, rim, True, threading.Lock()
        self._reached = np.full((2, outputs), -math.inf)
        """The greatest value of minus and of plus each output."""
        self._vertices, self._centres = np.zeros((2, 2, outputs, dimensions))
        self._at_centres = np.zeros((2, outputs))

    def add(self, cells: Cells) -> None:
        with self._lock:
            reached = self._reached.copy()
        vertex_of = np.zeros(reached.shape, np.int64)
        _find_extremes(cells, reached, vertex_of, np.empty(cells.vertices.shape[1]))
        with self._lock:
            # An output that is silent everywhere never has a least value.
            for end, output in np.argwhere((reached > self._reached) | self._is_empty):
                vertex = vertex_of[end, output]
                cell = int(cells.starts.searchsorted(vertex, "right")) - 1
                centre, form = cells.corners_of(cell).mean(0), cells.forms[cell, output]
                self._reached[end, output] = reached[end, output]
                self._vertices[end, output], self._centres[end, output] = cells.vertices[vertex], centre
                self._at_centres[end, output] = form[0] + form[1:] @ centre
            self._is_empty = False

    def result(self, discontinuity: Discontinuity | None = None) -> OutputRanges:
        domain, rim = self._domain, self._rim
        # Where a jump meets the rim, a cell has the same value up to rounding, and room for a witness.
        is_on_rim = rim.reached - rim.slacks > self._reached
        bounds = _SIGNS * np.where(is_on_rim, rim.reached, self._reached) + domain.offset
        at_centres = np.where(is_on_rim, bounds, self._at_centres + domain.offset)
        vertices, centres = (
            np.where(is_on_rim[..., None], rim.places, points) for points in (self._vertices, self._centres)
        )
        at_low, at_high = map(self._witness, vertices, centres, bounds, at_centres)
        note = discontinuity and (
            f"{discontinuity.cause}, so a bound may be approached but not reached, and not every value "
            "between the bounds need occur"
        )
        return OutputRanges(bounds[0], bounds[1], at_low, at_high, note)

    def _witness(self, vertices: Floats, centres: Floats, bounds: Floats, at_centres: Floats) -> Witness:
        domain = self._domain
        if not may_jump(domain.description) and domain.description.coordinates == "time":
            return witness_at(domain, vertices)
        # A vertex may belong to the other side of a jump, or lie at z = 0.
        own_output = np.arange(len(bounds))[:, None]
        return near_limits(domain, vertices, centres, own_output, (bounds[:, None], at_centres[:, None]))


@lean_kernel
def _find_extremes(arrays: Cells, reached: Floats, vertex_of: Indices, widths: Floats) -> None:
    """Raise `reached [2, outputs]` to the greatest of minus and plus each output, and note the vertices."""
    _extremes(by_reference(arrays), reached, vertex_of, widths)


@short_subroutine
def _extremes(cells: Cells, reached: Floats, vertex_of: Indices, widths: Floats) -> None:
    vertices, forms = cells.vertices, cells.forms
    for cell in range(len(forms)):
        first, end = np.uintp(cells.starts[cell]), np.uintp(cells.starts[cell + 1])
        for axis in range(len(widths)):
            width = 0.0
            for vertex in range(first, end):
                width = max(width, abs(vertices[vertex, axis] - vertices[first, axis]))
            widths[axis] = width
        for output in range(forms.shape[1]):
            value, swing = forms[cell, output, 0], 0.0
            for axis in range(len(widths)):
                value += forms[cell, output, axis + 1] * vertices[first, axis]
                swing += abs(forms[cell, output, axis + 1]) * widths[axis]
            if swing - value <= reached[0, output] and value + swing <= reached[1, output]:
                continue
            for vertex in range(first, end):
                value = value_at(cells, cell, output, vertex)
                if -value > reached[0, output]:
                    reached[0, output], vertex_of[0, output] = -value, vertex
                if value > reached[1, output]:
                    reached[1, output], vertex_of[1, output] = value, vertex
