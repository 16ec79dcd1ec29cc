"""Linear bounds keep what intervals forget: how the values of a stage move together with its inputs."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from firstspike._graph.intervals import Interval


class Relaxation(NamedTuple):
    """While a stage's inputs stay within their intervals, each unit lies between two lines.

    Both are lines in one weighted sum of the inputs, which may differ from row to row. Like intervals, they
    hold for the exact values and for those that a module computes. The tensors are `[rows, units]`.
    """

    pull: Callable[[Tensor], Tensor]
    """This turns factors `[rows, sums, units]` on the units' weighted sums into factors on the inputs."""
    sizes: Tensor
    """The magnitude of the terms in each weighted sum."""
    slopes: Interval
    """The slopes of the lower and the upper line."""
    offsets: Interval

    @classmethod
    def flat(cls, y: Interval, inputs: int) -> "Relaxation":
        """Make the lines that say no more than the units' intervals."""
        zeros = torch.zeros_like(y.low)
        return cls(
            lambda factors: factors.new_zeros(*factors.shape[:2], inputs), zeros, Interval(zeros, zeros), y
        )

    def or_flat(self, y: Interval, keeps_low: Tensor, keeps_high: Tensor) -> "Relaxation":
        """Replace by the end of its interval each line that is not kept, or not finite."""
        sides = zip((keeps_low, keeps_high), self.slopes, self.offsets, strict=True)
        kept = [keeps & (slope + offset + self.sizes).isfinite() for keeps, slope, offset in sides]
        slopes = Interval(*(slope.where(keeps, 0) for slope, keeps in zip(self.slopes, kept, strict=True)))
        offsets = Interval(*map(torch.where, kept, self.offsets, y))
        return Relaxation(self.pull, self.sizes.nan_to_num(0, 0), slopes, offsets)

    def widened(self, share: float) -> "Relaxation":
        """Move the lines apart by this share of their terms."""
        terms = self.slopes.magnitude() * self.sizes + self.offsets.magnitude()
        return self._replace(offsets=self.offsets.widened(share * terms))

    def back(self, factors: Tensor) -> tuple[Tensor, Tensor]:
        """Bound sums of the units from below, by sums of the inputs and constants `[rows, sums]`."""
        low, high = (slope[:, None] for slope in self.slopes)
        by_sum = (factors.clamp(min=0) * low).addcmul_(factors.clamp(max=0), high)
        return self.pull(by_sum), least_sums(factors, self.offsets)


def least_sums(factors: Tensor, x: Interval) -> Tensor:
    """Bound from below the sums with these factors `[rows, sums, values]` of values within `x`.

    A value that is infinite counts as zero at its lower end, and makes a sum `-inf` at its upper end.
    """
    low, is_unbounded = x.low.nan_to_num(posinf=0), x.high.isinf()
    by_value = torch.stack([(x.high - low).masked_fill(is_unbounded, 0), is_unbounded.to(low.dtype)], 2)
    fall, endless = (factors.clamp(max=0) @ by_value).unbind(2)
    return ((factors @ low[..., None])[..., 0] + fall).masked_fill(endless < 0, -math.inf)


def under_a_cap(x: Interval, cap: Tensor) -> tuple[Tensor, Tensor]:
    """Give the slope and the offset of the chord that stays below `min(x, cap)` within `x`."""
    start = x.low.minimum(cap)
    slope = ((cap - start) / (x.high - x.low)).nan_to_num(0).clamp(0, 1)
    return slope, start - slope * x.low
