"""What the solvers return."""

import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from firstspike._support.arrays import Floats, Indices, Mask
from firstspike.order._coupling import Coupling
from firstspike.order._neurons import PARAMETERS


class MissedMarginWarning(UserWarning):
    """Some runs missed their margin. Their rows hold NaN, and `passed` says which they are."""


def least_gaps(times: Floats, targets: Indices) -> Floats:
    """The least gap of each run, or `−inf` if a neuron is silent."""
    ordered = np.take_along_axis(times, targets, -1)
    fires = np.isfinite(ordered)
    return np.where(fires.all(-1), np.diff(np.where(fires, ordered, 0)).min(-1), -np.inf)


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """Parameters that make neurons fire in target orders, one row a run.

    `times`, `current`, `tau`, `threshold` and `resistance` are `[runs, M]`, indexed by neuron. `coupling`
    holds the weights `[runs, M, M]` from column to row, stepped as `dynamics` says; both are `None` for
    uncoupled neurons. The times are computed from these very parameters.

    A run has `passed` if its `least_gap` is at least `margin`. A run that has not is no solution: its times
    and its actuator's values are NaN.
    """

    actuator: str
    margin: float
    targets: Indices
    times: Floats
    current: Floats
    tau: Floats
    threshold: Floats
    resistance: Floats
    coupling: Floats | None
    dynamics: Coupling | None
    least_gap: Floats

    @property
    def passed(self) -> Mask:
        return self.least_gap >= self.margin

    def parameters(self, run: int = 0) -> dict[str, Floats]:
        """The current, tau, threshold and resistance `[M]` of a run that passed."""
        if not self.passed[run]:
            raise ValueError(
                f"run {run} failed: its least gap is {self.least_gap[run]:.4g}, "
                f"short of the margin {self.margin:g}"
            )
        return {name: getattr(self, name)[run] for name in PARAMETERS}

    def voltages(self, run: int = 0) -> tuple[Floats, Floats]:
        """Sample times `[samples]` and a run's voltages `[samples, M]` past its last spike, without reset."""
        current, tau, _, resistance = self.parameters(run).values()
        if self.coupling is None or self.dynamics is None:
            clock = np.linspace(0, 1.1 * float(self.times[run].max()), 400)
            return clock, resistance * current * -np.expm1(-clock[:, None] / tau)
        traces = np.array([0 * tau, *self.dynamics.voltages(self.coupling[run], current, tau, resistance)])
        return self.dynamics.dt * np.arange(len(traces), dtype=np.float64), traces

    def without_failures(self) -> Self:
        """Blank the runs that missed their margin, and warn of them."""
        failed = ~self.passed
        if not failed.any():
            return self
        warnings.warn(
            f"{failed.sum():,} of {len(failed):,} runs missed the margin {self.margin:g}; their rows are NaN",
            MissedMarginWarning,
            stacklevel=3,
        )
        blanked = {name: getattr(self, name).copy() for name in ("times", self.actuator)}
        for values in blanked.values():
            values[failed] = np.nan
        return replace(self, **blanked)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.passed.sum():,} of {len(self.targets):,} passed, "
            f"{self.targets.shape[1]:,} neurons, actuator={self.actuator!r}, margin={self.margin:g})"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Navigation(Solution):
    """A `Solution`, and how each run reached it. Each of these fields is `[runs]`:

    - `steps`: the updates made.
    - `distance`: the Kendall distance from the starting order to the target.
    - `flips`: the pairs that changed order, summed over every step. A tied pair keeps its last order.
    - `monotone`: whether no step led further from the target.

    With `record=True`, `trail[run]` holds the times `[steps + 1, M]` from the start on.
    """

    steps: Indices
    distance: Indices
    flips: Indices
    monotone: Mask
    trail: tuple[Floats, ...] | None

    @property
    def efficiency(self) -> Floats:
        """Kendall distance over flips: 1 on a shortest path, NaN for a failed run."""
        ratio = np.where(self.flips > 0, self.distance / np.maximum(self.flips, 1), 1.0)
        return np.where(self.passed, ratio, np.nan)

    def path(self, run: int = 0) -> Indices:
        """The order `[steps + 1, M]` at each step of a recorded run."""
        if self.trail is None:
            raise ValueError("the path was not kept; navigate with record=True")
        order, orders = np.arange(self.targets.shape[1]), []
        for times in self.trail[run]:
            order = order[np.argsort(times[order], kind="stable")]
            orders.append(order)
        return np.array(orders)
