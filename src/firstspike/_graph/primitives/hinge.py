"""A hinge is a unit with two slopes, such as a ReLU."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from firstspike._graph.intervals import Arithmetic, Interval
from firstspike._graph.primitives.base import like
from firstspike._graph.primitives.kink import Kink


@dataclass(frozen=True, eq=False)
class Hinge(Kink):
    """A hinge is continuous. `on_slope` is 0 or 1, and the knot is zero unless each slope is 0 or 1."""

    @cached_property
    def is_leaky(self) -> bool:
        return bool(self.on_slope and self.off_slopes.any())

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.offset if self.offset else x
        if self.is_leaky:
            return x.where(x > 0, x.clamp(max=0) * like(x, self.off_slopes))
        if not self.on_slope:
            return x.clamp(max=self.knot)
        return x.clamp(min=self.knot) if self.knot else x.relu()

    def bounds(self, x: Interval, arithmetic: Arithmetic) -> Interval:
        unknown = x.unknown()
        x = x.masked(unknown, 0, 0)
        values = self.forward(torch.stack([*x, x.low.clamp(min=self.knot).minimum(x.high)]))
        result = Interval(values.amin(0), values.amax(0))
        if self.is_leaky:
            leaked = self.forward(x.low.clamp(max=0)).abs()
            result = result.widened(4 * arithmetic.unit * leaked + arithmetic.accumulator.tiny)
        return (result.rounded(arithmetic) if self.is_leaky or self.knot else result).masked(unknown)
