"""Each of these units passes on the largest, or the smallest, of a few inputs."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from firstspike._graph.intervals import Arithmetic, Interval
from firstspike._graph.primitives.base import Measured, Observed, Primitive, closeness
from firstspike._graph.primitives.linear import Linear
from firstspike._graph.relaxations import Relaxation, under_a_cap
from firstspike._graph.ties import exceeds, typical
from firstspike._support.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Extreme(Primitive):
    """Each unit reads the next `window` inputs. Its state is the winner's position among them."""

    count: int
    window: int
    sign: int = 1
    """The sign is 1 if the largest input wins, and −1 if the smallest does."""

    @property
    def units(self) -> int:
        return self.count

    @property
    def room(self) -> int:
        return self.count * self.window

    def forward(self, x: Tensor) -> Tensor:
        windows = x.unflatten(-1, (self.count, self.window))
        return (windows.max(-1) if self.sign > 0 else windows.min(-1)).values

    def bounds(self, x: Interval, arithmetic: Arithmetic) -> Interval:
        return Interval(*map(self.forward, x)).masked(x.unknown())

    def relax(self, x: Interval, y: Interval, arithmetic: Arithmetic) -> Relaxation:
        """The lines follow the input that is likeliest to win, and the others only cap it."""

        def as_minimum(ends: Interval) -> Interval:
            return ends if self.sign < 0 else Interval(-ends.high, -ends.low)

        low, high = (end.unflatten(1, (self.count, self.window)) for end in as_minimum(x))
        winners = (low + high).argmin(2, keepdim=True)
        own, y = Interval(low.gather(2, winners)[..., 0], high.gather(2, winners)[..., 0]), as_minimum(y)
        # The caller may have capped the values too.
        slope, offset = under_a_cap(own, low.scatter(2, winners, torch.inf).amin(2).minimum(y.high))

        def pull(factors: Tensor) -> Tensor:
            return (factors[..., None] * torch.zeros_like(low).scatter(2, winners, 1)[:, None]).flatten(2)

        # A maximum of values that may be silent has an infinite end on the other side.
        is_finite, ones = (own.low + own.high).isfinite(), torch.ones_like(slope)
        lines = Relaxation(pull, own.magnitude(), Interval(slope, ones), Interval(offset, 0 * ones))
        lines = lines.or_flat(y, is_finite, is_finite & (own.low + own.high <= 2 * y.high))
        slopes = lines.slopes if self.sign < 0 else Interval(*lines.slopes[::-1])
        return lines._replace(slopes=slopes, offsets=as_minimum(lines.offsets))

    def observe(self, x: Tensor) -> Observed:
        scores = self.sign * x.numpy().reshape(len(x), self.count, self.window)
        winners = scores.argmax(2)
        near = scores >= scores.max(2, keepdims=True) - closeness(x.numpy(), x.numpy())[..., None]
        return Observed(self.forward(x), winners, (near.argmax(2) != winners).any(1))

    def measure(self, x: Floats, errors: Floats, drawn: Floats) -> Measured:
        scores, sizes = (one.reshape(self.count, self.window) for one in (self.sign * x, typical(errors)))
        best = np.arange(self.count), scores.argmax(1)
        with np.errstate(invalid="ignore"):
            behind = exceeds(scores[best][:, None] - scores, sizes[best][:, None] + sizes)
        winners = behind.argmin(1)
        return Measured(x[self.inputs_of(winners)], errors[self.inputs_of(winners)], winners)

    def inputs_of(self, winners: Indices) -> Indices:
        return np.arange(self.count) * self.window + winners

    def piece(self, states: Indices) -> Linear:
        return Linear.picking(self.inputs_of(states), np.ones(self.count), np.zeros(self.count))

    def margins(self, states: Indices) -> Linear:
        """Return each winner's lead on each input, which stays at or above zero while the states hold."""
        pairs = np.column_stack([self.inputs_of(states).repeat(self.window), np.arange(self.room)])
        return Linear(self.sign * np.array([[[1.0, -1.0]]]), np.zeros(self.room), pairs)
