"""The leaky response: an arrival adds to a current, with `I' = −I / tau_syn` and `P' = −P / tau_mem + I`.

The response is the same with the two constants swapped. So all code lets the current decay at the slower
rate. With one finite constant, the current is then a plain sum of weights.
"""

import math
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from firstspike.neuron._leaky import cpu, envelopes, reference
from firstspike.neuron._leaky.rates import Rates
from firstspike.neuron._response import FirstCrossing, Response, SortedArrivals

_ROUNDINGS_PER_ARRIVAL = 8
_ROUNDINGS_OF_THE_ROOT = 64


class Leaky(Response):
    @classmethod
    def takes(cls, tau_mem: float, tau_syn: float) -> bool:
        return tau_mem < math.inf or tau_syn < math.inf

    @property
    def title(self) -> str:
        return "a leak" if self.exponential_tau else "two finite time constants"

    def kernel(self, s: Tensor) -> tuple[Tensor, Tensor]:
        slow, fast, spread = self.rates(s.dtype)
        # Unlike a difference of two exponentials, this keeps its digits when the constants are close.
        rise = s.where(spread * s < torch.finfo(s.dtype).eps, -torch.expm1(-spread * s) / (spread or 1))
        value = (-slow * s).exp() * rise
        return value, (-fast * s).exp() - slow * value

    def curvature(self, s: Tensor) -> Tensor:
        slow, fast, _ = self.rates(s.dtype)
        return slow * (slow * self.kernel(s)[0]) - (slow + fast) * (-fast * s).exp()

    def crossing(self, arrivals: SortedArrivals, threshold: Tensor) -> FirstCrossing:
        return reference.crossing(arrivals, threshold, self)

    def potentials(self, time: Tensor, weight: Tensor) -> Tensor:
        return reference.states(time, weight, self)[0]

    def cpu_kernels(self) -> ModuleType:
        return cpu

    def gpu_kernels(self) -> ModuleType:
        return import_module("firstspike.neuron._leaky.gpu")

    @property
    def peak(self) -> float:
        # Not by `sorted`, which torch.compile cannot follow with dynamic shapes.
        fast, slow = min(self.as_lif), max(self.as_lif)
        ratio = fast / slow if slow < math.inf else 0.0
        return fast * (ratio ** (ratio / (1 - ratio)) if ratio < 1 else 1 / math.e)

    def reach(self, deviation: float = 1.0) -> float:
        # The potential stays below the peak of `K`, and below its area times the density of the arrivals.
        rates = self.rates(torch.float64)
        return 1 / (1 / deviation + 1 / self.peak + 2.5 * deviation * rates.slow * rates.fast)

    @property
    def rise_time(self) -> float:
        slow, _, spread = self.rates(torch.float64)
        return math.inf if not slow else math.log1p(spread / slow) / spread if spread else 1 / slow

    def extreme_crossings(
        self, low: Tensor, high: Tensor, weight: Tensor, threshold: Tensor, end: float
    ) -> Tensor:
        return envelopes.extreme_crossings(low, high, weight, threshold, end, self)

    def lines(self, shortest: Tensor, longest: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The chord, widened by the kink and by `K'' = slow² · K − (slow + fast) · e^(−fast · s)`."""
        slow, fast, _ = self.rates(shortest.dtype)
        start, end = shortest.clamp(min=0), longest.clamp(min=0)
        first, last = self.kernel(start)[0], self.kernel(end)[0]
        slope = ((last - first) / (longest - shortest)).nan_to_num_(0).clamp_(-1, 1)
        before, kink, after = (
            first - (slope * shortest).nan_to_num_(0),
            first - slope * start,
            last - slope * end,
        )
        bow = (end - start).square() / 8
        below = before.minimum(kink).minimum(after) - bow * (slow * (slow * self.peak))
        above = before.maximum(kink).maximum(after) + bow * (slow + fast) * (-fast * start).exp()
        # Over many time constants, the range of K says more.
        is_narrow = above - below < self.peak
        return slope.where(is_narrow, 0), below.where(is_narrow, 0), above.where(is_narrow, self.peak)

    def roundings(self, inputs: int) -> int:
        return _ROUNDINGS_PER_ARRIVAL * inputs + _ROUNDINGS_OF_THE_ROOT

    @property
    def exponential_tau(self) -> float | None:
        return min(self.as_lif) if math.inf in self.as_lif else None

    def tied_crossing(
        self, arrivals: SortedArrivals, threshold: Tensor, sizes: Tensor, exceeds: Callable[..., Any]
    ) -> tuple[FirstCrossing, Tensor]:
        return reference.tied_crossing(arrivals, threshold, sizes, exceeds, self)

    @property
    def as_lif(self) -> tuple[float, float]:
        return self.tau_mem, self.tau_syn

    # The rest serves only this package.

    def rates(self, dtype: torch.dtype) -> Rates:
        """The rates of decay, each of which is zero or a normal number of this dtype."""
        floats, taus = torch.finfo(dtype), (self.tau_mem, self.tau_syn)
        slow, fast = min(1 / max(taus), floats.max), min(1 / min(taus), floats.max)
        return Rates(*[rate if rate >= floats.tiny else 0.0 for rate in (slow, fast, fast - slow)])

    def rheobase(self, threshold: Tensor) -> Tensor:
        """The current that holds the potential at the threshold. At a spike, the slope is the rest."""
        return threshold / min(self.tau_mem, self.tau_syn)

    def advance(self, potential: Tensor, current: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
        """The potential and the current after a time `s` in which nothing arrives."""
        slow, fast, _ = self.rates(s.dtype)
        return potential * (-fast * s).exp() + current * self.kernel(s)[0], current * (-slow * s).exp()
