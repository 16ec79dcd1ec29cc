"""Neurons without a leak are affine wherever their causal sets hold."""

from dataclasses import dataclass

import numpy as np

from firstspike._graph.primitives.base import Measured
from firstspike._graph.primitives.crossing import first_crossings
from firstspike._graph.primitives.linear import Linear
from firstspike._graph.primitives.spiking import Spiking
from firstspike._support.arrays import Floats, Mask


@dataclass(frozen=True, eq=False)
class RampNeurons(Spiking):
    @property
    def may_jump(self) -> bool:
        return self.is_signed

    @property
    def drain(self) -> Floats:
        """In exponential coordinates, each potential's slope starts this far below zero."""
        return np.zeros(self.units)

    @property
    def factor(self) -> Floats | None:
        """In exponential coordinates, each synapse multiplies its input by this factor `[out, in]`."""
        return None

    def measure(self, x: Floats, errors: Floats, drawn: Floats) -> Measured:
        values = self.weight, self.threshold, self.arrivals(x), self.deadline
        return first_crossings(*values, errors, drawn, self.drain, self.factor)

    def piece(self, states: Mask) -> Linear:
        weight, fired = self.weight * states, states.any(1)
        total = np.where(fired, weight.sum(1), 1)
        charge = self.threshold + (0 if self.delay is None else (weight * self.delay).sum(1))
        return Linear.dense(weight / total[:, None], np.where(fired, charge / total, self.end))
