"""Neurons with one finite time constant are piecewise linear in `z = exp(t / τ)`.

With `factor = exp(delay / τ)` and `drain = threshold / τ`, the potential is at the threshold where
`Σ w·max(0, z − factor·z_i) = drain·z`. That is a ramp neuron of threshold zero whose slope starts lower.
"""

import math
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from torch import Tensor

from firstspike._graph.intervals import Arithmetic, Interval
from firstspike._graph.primitives.base import Observed
from firstspike._graph.primitives.curved import CurvedNeurons
from firstspike._graph.primitives.linear import Linear
from firstspike._graph.primitives.neurons import RampNeurons
from firstspike._graph.primitives.spiking import Causes
from firstspike._graph.ties import CLOSE
from firstspike._support.arrays import Floats, Mask


def exponential(times: Any, tau: float) -> Floats:
    """Compute `exp(times / τ)`. The exponent's rounding is magnified, so it is taken in the widest type."""
    with np.errstate(over="ignore"):
        return np.exp(np.asarray(times, np.longdouble) / tau).astype(np.float64)


@dataclass(frozen=True, eq=False)
class ExponentialNeurons(RampNeurons):
    _: KW_ONLY
    in_time: CurvedNeurons
    tau: float

    @classmethod
    def of(cls, curved: CurvedNeurons, tau: float) -> "ExponentialNeurons":
        deadline = None if curved.deadline is None else float(exponential(curved.deadline, tau))
        values = curved.weight, np.zeros(curved.units), None, deadline, curved.response
        return cls(*values, in_time=curved, tau=tau)

    @cached_property
    def drain(self) -> Floats:
        return self.in_time.threshold / self.tau

    @cached_property
    def factor(self) -> Floats | None:
        delay = 0 if self.in_time.delay is None else self.in_time.delay * (self.weight != 0)
        return exponential(delay, self.tau) if np.any(delay) else None

    def arrivals(self, x: Floats) -> Floats:
        return super().arrivals(x) if self.factor is None else x[..., None, :] * self.factor

    def forward(self, x: Tensor) -> Tensor:
        return (self.in_time.forward(self.tau * x.log()) / self.tau).exp()

    def observe(self, x: Tensor) -> Observed:
        """Convert the inputs to times, so that the layer's own kernels can do the work."""
        times, causes, close = self.in_time.observe(self.tau * x.log())
        # Near time zero, the rounding of `z` is far larger than that of its logarithm.
        to_spike, to_deadline = times.numpy() - causes.last, self.in_time.end - causes.last
        close |= (to_spike <= CLOSE * self.tau).any(1)
        if self.deadline is not None:
            fired = causes.last > -math.inf
            close |= (
                np.where(fired, to_deadline, math.inf) <= np.where(fired, to_spike, 0) + CLOSE * self.tau
            ).any(1)
        return Observed(
            (times / self.tau).exp(), _CausesInTime(self.in_time, causes.times, causes.last, self.tau), close
        )

    def piece(self, states: Mask) -> Linear:
        weight, fired = self.weight * states, states.any(1)
        shares = weight / np.where(fired, weight.sum(1) - self.drain, 1)[:, None]
        return Linear.dense(
            shares if self.factor is None else shares * self.factor, np.where(fired, 0.0, self.end)
        )

    def bounds(self, x: Interval, arithmetic: Arithmetic, **options: Any) -> NoReturn:
        raise ValueError("intervals of spike times are not taken in exponential coordinates")


@dataclass(frozen=True, eq=False)
class _CausesInTime(Causes):
    tau: float

    def replace_row(self, row: int, times: Floats, causal: Mask) -> None:
        super().replace_row(row, self.tau * np.log(times), causal)


@dataclass(frozen=True, eq=False)
class FixedTimes(Linear):
    """These units are constant spike times, whose `z` is their bias."""

    _: KW_ONLY
    times: Floats
    tau: float

    @classmethod
    def of(cls, constants: Linear, tau: float) -> "FixedTimes":
        times = constants.bias
        return cls(constants.kernels, exponential(times, tau), constants.patches, times=times, tau=tau)
