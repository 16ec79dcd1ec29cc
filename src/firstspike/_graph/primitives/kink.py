"""Hinges and coders share a base, since the state of each is the side of a knot on which its input lies."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from firstspike._graph.primitives.base import Measured, Observed, Primitive, closeness
from firstspike._graph.primitives.linear import Linear
from firstspike._graph.ties import exceeds, typical
from firstspike._support.arrays import Floats, Mask


@dataclass(frozen=True, eq=False)
class Kink(Primitive):
    """Unit `j` reads input `j`, and is on where that input is above the knot.

    The unit's value is `slope · x + lift`, or `rest` where the slope is zero.
    """

    off_slopes: Floats
    knot: float = 0.0
    on_slope: float = 1.0
    offset: float = 0.0
    """The offset that was taken from the inputs, and that the units add again."""

    @property
    def lift(self) -> float:
        return 0.0

    @property
    def units(self) -> int:
        return len(self.off_slopes)

    @property
    def rest(self) -> float:
        return self.knot

    def observe(self, x: Tensor) -> Observed:
        inputs = x.numpy() + self.offset if self.offset else x.numpy()
        on = inputs > self.knot
        return Observed(self.forward(x), on, (on & (inputs <= self.knot + closeness(inputs, inputs))).any(1))

    def measure(self, x: Floats, errors: Floats, drawn: Floats) -> Measured:
        x, errors = x + self.offset, errors + drawn * self.offset
        on = exceeds(x - self.knot, typical(errors) + abs(self.knot))
        slopes = self.slopes(on)
        values = slopes * np.where(slopes, x, 0) + self._constants(slopes)
        rounded = np.where((slopes == 1) | np.isinf(values), 0, values)
        return Measured(values, slopes[:, None] * errors + drawn * rounded[:, None], on)

    def slopes(self, on: Mask) -> Floats:
        return np.where(on, self.on_slope, self.off_slopes)

    def piece(self, states: Mask) -> Linear:
        slopes = self.slopes(states)
        return Linear.picking(np.arange(self.units), slopes, slopes * self.offset + self._constants(slopes))

    def margins(self, states: Mask) -> Linear:
        """Return each input's distance from the knot, which stays at or above zero while the states hold."""
        signs = np.where(states, 1.0, -1.0)
        return Linear.picking(np.arange(self.units), signs, signs * (self.offset - self.knot))

    def without_offset(self, offset: float) -> tuple[Primitive, float]:
        return replace(self, offset=offset) if offset else self, 0.0

    def _constants(self, slopes: Floats) -> Floats:
        return np.where(slopes, self.lift, self.rest)
