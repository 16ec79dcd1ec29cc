"""The contract of a response: how a neuron's potential answers one arriving spike.

A neuron's potential is `P(t) = Σ w_i · K(t − a_i)`, and it fires when `P` first reaches its threshold. A
response supplies `K` and that first crossing. The gradients follow from `K` and `K'` alone. Code outside a
response's own package asks the questions below, and never which response it has.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor


class SortedArrivals(NamedTuple):
    """What reaches some neurons, in the order of time. Each tensor is `[..., neurons, inputs]`."""

    time: Tensor
    """An arrival that never comes, or has no weight, is at `end`."""
    following: Tensor
    """The time of the next arrival, which is `end` after the last."""
    weight: Tensor
    end: float
    """The deadline, or `inf`."""


class FirstCrossing(NamedTuple):
    """Each tensor is `[..., neurons]`. The last three mean nothing where a neuron does not fire."""

    fires: Tensor
    last: Tensor
    """The latest arrival before the spike."""
    lag: Tensor
    """The time from that arrival to the spike."""
    slope: Tensor
    """`P'` at the spike, which is above zero."""


@dataclass(frozen=True)
class Response(ABC):
    """The response of one layer. `K(0)` is zero, and `K` is continuous and not negative.

    A new response needs the abstract methods. The other members have defaults that promise nothing: the
    layer then runs in plain torch, and exact geometry and export refuse it by its `title`.
    """

    tau_mem: float = math.inf
    tau_syn: float = math.inf

    @classmethod
    @abstractmethod
    def takes(cls, tau_mem: float, tau_syn: float) -> bool:
        """Whether a layer with these time constants has this response."""

    @property
    @abstractmethod
    def title(self) -> str:
        """Words that complete "the layer has ..." in a message."""

    @property
    def constants(self) -> dict[str, Any]:
        """The keywords that give a layer this response. An infinite time constant is left out."""
        named = {"tau_mem": self.tau_mem, "tau_syn": self.tau_syn}
        return {name: tau for name, tau in named.items() if tau < math.inf}

    # The neuron, in plain torch

    @abstractmethod
    def kernel(self, s: Tensor) -> tuple[Tensor, Tensor]:
        """`K(s)` and `K'(s)` for finite `s ≥ 0`, in steps that autograd can differentiate."""

    def curvature(self, s: Tensor) -> Tensor:
        """`K''(s)`, for second derivatives."""
        return torch.func.grad(lambda s: self.kernel(s)[1].sum())(s)

    @abstractmethod
    def crossing(self, arrivals: SortedArrivals, threshold: Tensor) -> FirstCrossing:
        """Where each potential first reaches its threshold. A touch counts, but not one at the deadline."""

    def potentials(self, time: Tensor, weight: Tensor) -> Tensor:
        """One neuron's potential at each of its arrivals, which are sorted and finite."""
        return self.kernel((time[:, None] - time).clamp(min=0))[0] @ weight

    # Compiled kernels

    def cpu_kernels(self) -> ModuleType | None:
        """A module with `fire` and `fire_backward` on arrays, as `_cpu` calls them.

        It sets `CHECKS_WEIGHTS` if, without delays, its `fire` returns whether all weights are finite.
        """
        return None

    def gpu_kernels(self) -> ModuleType | None:
        """A module with the Triton kernels and the three facts about them that `_gpu` reads."""
        return None

    # Starting values and training

    @property
    @abstractmethod
    def peak(self) -> float:
        """The highest value of `K`, or its limit, which may be infinite."""

    @property
    def saturates(self) -> bool:
        """Whether `K` is bounded. A neuron can then stay silent with positive weights, or barely fire."""
        return self.peak < math.inf

    def reach(self, deviation: float = 1.0) -> float:
        """A threshold that weights of sum one safely reach, on normal times of this standard deviation."""
        return 1 / (1 / deviation + 1 / self.peak) if self.saturates else deviation

    # Bounds and certificates

    @property
    @abstractmethod
    def rise_time(self) -> float:
        """The time until which `K` never falls, and after which it never rises.

        If it is infinite, a neuron without negative weights fires no later when an input comes earlier, and
        moves no further than its inputs do.
        """

    def extreme_leads(self, shortest: Tensor, longest: Tensor) -> tuple[Tensor, Tensor]:
        """Where `K` is least and where it is largest, between these finite times from zero."""
        if self.rise_time == math.inf:
            return shortest, longest
        least = shortest.where(self.kernel(shortest)[0] <= self.kernel(longest)[0], longest)
        return least, shortest.clamp(min=self.rise_time).minimum(longest)

    def extreme_crossings(
        self, low: Tensor, high: Tensor, weight: Tensor, threshold: Tensor, end: float
    ) -> Tensor:
        """Bound spike times `[rows, neurons]` that come after some input has passed its `rise_time`.

        The arrivals lie from `low` to `high`, `[rows, inputs]` in float64. The first half of the neurons gets
        the earliest spike that they allow, and the second half the latest. One that is past `end` may be
        given as `inf`.
        """
        earliest = (low.amin(1, keepdim=True) + self.rise_time).expand(-1, len(weight) // 2)
        return torch.cat([earliest, torch.full_like(earliest, math.inf)], 1)

    def lines(self, shortest: Tensor, longest: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        """A slope and two offsets, with `below ≤ K(s) − slope · s ≤ above` between these times.

        The times may be negative or `-inf`, where `K` is zero. The slope is zero where `shortest` is `-inf`.
        None stands for a `below` of zero. By default the lines are flat, and tighten no interval.
        """
        leads = self.extreme_leads(shortest.clamp(min=0), longest.clamp(min=0))
        return torch.zeros_like(shortest), self.kernel(leads[0])[0], self.kernel(leads[1])[0]

    @abstractmethod
    def roundings(self, inputs: int) -> int:
        """How many roundings, of the sum of the sizes of its terms, can lie in a computed potential."""

    # Geometry

    is_linear: ClassVar[bool] = False
    """Whether `K(s) = s`. A spike time is then affine while its causal set holds, as the engines need."""

    @property
    def exponential_tau(self) -> float | None:
        """The `τ` for which `K(s) = τ · (1 − exp(−s / τ))`. The neuron is then linear in `exp(t / τ)`."""
        return None

    def tied_crossing(
        self, arrivals: SortedArrivals, threshold: Tensor, sizes: Tensor, exceeds: Callable[..., Any]
    ) -> tuple[FirstCrossing, Tensor]:
        """The crossing where a potential within rounding of its threshold counts as touching it.

        The second result is the sum of the absolute terms of the potential at the spike. By default only
        the ties that `crossing` itself sees are ties. A linear response is never asked.

        Args:
            sizes: `[neurons, inputs + 1]`: the magnitude behind each arrival's rounding, and the deadline's.
            exceeds: Tells from arrays of differences and of their sizes which are above zero by more than
                rounding.
        """
        found = self.crossing(arrivals, threshold)
        leads = ((found.last + found.lag)[:, None] - arrivals.time).nan_to_num(0, 0, 0).clamp(min=0)
        return found, (arrivals.weight.abs() * self.kernel(leads)[0]).sum(1)

    # Export

    @property
    def as_lif(self) -> tuple[float, float] | None:
        """`tau_mem` and `tau_syn` of the current-based LIF neuron with this response, which NIR can hold."""
        return None
