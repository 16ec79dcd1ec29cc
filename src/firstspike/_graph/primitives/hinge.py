"""A hinge is a unit with two slopes, such as a ReLU."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from firstspike._graph.intervals import Arithmetic, Interval
from firstspike._graph.primitives.base import like
from firstspike._graph.primitives.kink import Kink
from firstspike._graph.relaxations import Relaxation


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
        if not self.is_leaky:
            result = Interval(*self.forward(x.stacked()))
            is_stored = all(
                torch.tensor(self.knot, dtype=one).item() == self.knot for one in arithmetic.dtypes
            )
            return (result if is_stored else result.rounded(arithmetic)).masked(unknown)
        values = self.forward(torch.stack([*x, x.low.clamp(min=self.knot).minimum(x.high)]))
        error = 4 * arithmetic.unit * self.forward(x.low.clamp(max=0)).abs() + arithmetic.accumulator.tiny
        return Interval(values.amin(0), values.amax(0)).widened(error).rounded(arithmetic).masked(unknown)

    def relax(self, x: Interval, y: Interval, arithmetic: Arithmetic) -> Relaxation:
        """Both lines have the slope of the chord. One goes through its ends, and one through the knot."""
        points = torch.stack([*x, x.low.clamp(min=self.knot).minimum(x.high)])
        values = self.forward(points)
        slope = ((values[1] - values[0]) / (x.high - x.low)).nan_to_num(0)
        left, is_finite = values - slope * points, x.high.isfinite()
        offsets = Interval(left.amin(0), left.amax(0))
        if self.is_leaky or self.knot:
            offsets = offsets.widened(5 * arithmetic.of_storing(y.magnitude()))
        lines = Relaxation(lambda factors: factors, x.magnitude(), Interval(slope, slope), offsets)
        return lines.or_flat(y, is_finite, is_finite)
