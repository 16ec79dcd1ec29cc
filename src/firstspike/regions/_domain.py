"""A domain is the segment, rectangle or box that cells fill, with the local coordinates in which they lie."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gmpy2 import mpq

from firstspike._graph.description import Description
from firstspike._graph.patterns import measure
from firstspike._graph.primitives import Linear
from firstspike._graph.slices import Slice, restrict
from firstspike._graph.ties import typical
from firstspike._support.arrays import Floats
from firstspike.regions._cells import classes_of


@dataclass(frozen=True, eq=False)
class Domain:
    """A domain is a network on the inputs `origin + coordinates @ directions`, for coordinates in a box.

    Users give and get *coordinates*. The engines work in *local* coordinates of about unit size, with
    `coordinates = anchor + local · unit`.
    """

    description: Description
    origin: Floats
    directions: Floats | None
    """The directions are `[coordinates, inputs]`, and 0 for inputs that never spike. None is the identity."""
    box: Floats
    anchor: Floats
    unit: Floats
    offset: float
    """A time that all outputs share. The forms of cells leave it out, so that it costs them no digits."""
    free: Any = Ellipsis
    """The index of the `d` coordinates that vary, and so have a local one. The others stay at the anchor."""

    @cached_property
    def metric(self) -> Floats:
        """A matrix `[d, d]` that turns a local step into a vector as long as the step in the inputs."""
        if self.directions is None:
            return np.diag(self.unit)
        return np.linalg.qr((self.directions[self.free] * self.unit[:, None]).T).R.T.copy()

    def to_local(self, coordinates: Floats) -> Floats:
        return (coordinates - self.anchor).T[self.free].T / self.unit

    def from_local(self, local: Floats) -> Floats:
        """Return the coordinates of local points `[..., d]`. Rounding never takes them out of the box."""
        coordinates = np.tile(self.anchor, (*local.shape[:-1], 1))
        coordinates.T[self.free] += (local * self.unit).T
        return coordinates.clip(*self.box.T)

    def inputs_at(self, coordinates: Floats) -> Floats:
        return self.origin + (coordinates if self.directions is None else coordinates @ self.directions)

    def outputs_at(self, coordinates: Floats) -> tuple[Floats, Floats]:
        """Return the outputs at a point less the offset, and their sizes. Ties go as in the cells."""
        x = self.inputs_at(coordinates)
        values, errors, _ = measure(view := restrict(self.description, x))
        sizes = np.where(values < math.inf, typical(errors), 0)
        return values + (output_offset(view, x) - self.offset), sizes

    def class_at(self, coordinates: Floats) -> int:
        return int(classes_of(self.description.decider, *self.outputs_at(coordinates)))


def rounded_forms(outputs: Sequence[Sequence[Any]], domain: Domain) -> tuple[Floats, Floats]:
    """Round rational forms in local coordinates to the `forms` and `sizes` of `Cells`. None is silence."""
    offset, silent = mpq(domain.offset), [math.inf, *[0] * len(domain.unit)]
    rows = [[silent if form is None else [form[0] - offset, *form[1:]] for form in cell] for cell in outputs]
    forms = np.array(rows, np.float64).reshape(len(rows), domain.description.outputs, len(silent))
    return forms, np.where(forms[..., 0] < math.inf, abs(forms).sum(2), 0)


def output_offset(view: Slice, base: Floats) -> float:
    """Return the common time that a slice has taken out of its outputs.

    `base` is the input at its local origin.
    """
    block = view.result.blocks[-1]
    if not block:
        spikes = np.flatnonzero(base < math.inf)[:1]
        return float((base[spikes] - view.forms[spikes, 0]).sum())
    if reader := next((stage for stage in view.stages if block in stage.reads.blocks), None):
        return view.offsets[reader.index]
    primitive = view.description.stages[block - 1].primitive
    return 0.0 if isinstance(primitive, Linear) else primitive.without_offset(view.offsets[block - 1])[1]
