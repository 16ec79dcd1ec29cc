"""A coder's units turn values into spike times."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from firstspike._graph.intervals import EPS, Arithmetic, Interval
from firstspike._graph.primitives.kink import Kink


@dataclass(frozen=True, eq=False)
class Coder(Kink):
    """A value `x` above zero spikes at `duration · (1 − x)`, and any other at `latest`: last, or never.

    `on_slope` is minus the duration.
    """

    on_slope: float = -1.0
    latest: float = math.inf

    @property
    def lift(self) -> float:
        return -self.on_slope

    @property
    def rest(self) -> float:
        return self.latest

    @property
    def may_jump(self) -> bool:
        return self.latest == math.inf

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.offset if self.offset else x
        return (self.lift * (1 - x)).where(x > 0, self.latest)

    def bounds(self, x: Interval, arithmetic: Arithmetic) -> Interval:
        earliest = self.forward(x.high)
        times = Interval(earliest, earliest if torch.equal(*x) else self.forward(x.low))
        share = (2 if self.lift == 1 else 4) * (arithmetic.unit + EPS)
        return times.rounded(arithmetic, share).masked(x.unknown())
