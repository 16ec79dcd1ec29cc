"""Going from a target order to its parameters without a search."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from firstspike._support.arrays import Floats, Indices
from firstspike.order._actuators import make_system
from firstspike.order._checks import check_count, check_positive
from firstspike.order._coupling import Coupling
from firstspike.order._neurons import Neurons
from firstspike.order._permutations import as_targets, by_neuron, positions
from firstspike.order._results import Solution
from firstspike.order._system import System
from firstspike.order._uncoupled import Uncoupled

MOST_MAPPED = 32


def largest_margin(
    targets: Any,
    actuator: str = "current",
    *,
    neurons: Neurons | None = None,
    bounds: Any = None,
    coupling: Coupling | None = None,
) -> float:
    """The largest margin that every one of `targets` can have, with the settings of `navigate`.

    The margin is exact for uncoupled neurons. Under coupling it is the largest that row-shared weights reach
    with evenly spaced times, found by bisection.
    """
    targets = as_targets(targets)
    return make_system(actuator, targets.shape[1], neurons, bounds, coupling).largest_margin(targets)


def solve(
    targets: Any,
    actuator: str = "current",
    margin: float = 0.1,
    *,
    neurons: Neurons | None = None,
    bounds: Any = None,
) -> Solution:
    """Parameters for `targets [runs, M]` in closed form, for uncoupled neurons of any number.

    Each neuron gets a time, with gaps halfway from `margin` to the widest that fit, and the spike time's
    formula is inverted: `I = V_th / (R (1 − e^(−t/τ)))`, and likewise for the other actuators. The
    arguments are those of `navigate`.
    """
    targets = as_targets(targets)
    system = make_system(actuator, targets.shape[1], neurons, bounds, None)
    if not isinstance(system, Uncoupled):
        raise ValueError("coupled neurons have no closed form; use navigate or train_address_map")
    system.check_margin(targets, margin)
    return system.solution(system.holding(targets, margin), targets, margin).without_failures()


def _one_hot_places(targets: Indices) -> Floats:
    return np.eye(targets.shape[1])[positions(targets)].reshape(len(targets), -1)


@dataclass(frozen=True, eq=False, repr=False)
class AddressMap:
    """A map from a target to the actuator's values, with no search. Call it on `targets [runs, M]`.

    With `x` the target's flattened one-hot matrix of places, neuron `i` at place `k` gets the value
    `demand[i, k] / (x · weights[:, k])`. Under coupling that is its row weight: the voltage that it lacks at
    its time, over the input that the map expects from the others. Without coupling the demand is 1.
    The `Solution` is checked against the neurons like any other.
    """

    demand: Floats
    weights: Floats
    margin: float
    _system: System

    def __call__(self, targets: Any) -> Solution:
        targets = as_targets(targets)
        if targets.shape[1] != len(self.demand):
            raise ValueError(f"the map is for {len(self.demand)} neurons, not {targets.shape[1]}")
        return self._attempt(targets).without_failures()

    def _attempt(self, targets: Indices) -> Solution:
        by_place = self.demand[targets, np.arange(len(self.demand))] / (
            _one_hot_places(targets) @ self.weights
        )
        rows = np.clip(by_neuron(by_place, targets), self._system.low, self._system.high)
        return self._system.solution(self._system.from_rows(rows), targets, self.margin)

    def __repr__(self) -> str:
        size, actuator = len(self.demand), self._system.actuator
        return f"AddressMap({size} neurons, actuator={actuator!r}, margin={self.margin:g})"


def _fit_map(system: System, targets: Indices, margin: float, spacing: float) -> AddressMap:
    values, places = system.holding(targets, spacing), _one_hot_places(targets)
    demand = system.demand(np.median(np.take_along_axis(system.times(values), targets, 1), axis=0))
    by_place = np.take_along_axis(system.to_rows(values), targets, 1)
    weights = [
        np.linalg.lstsq(by_place[:, [k]] * places, demand[targets[:, k], k], rcond=1e-9)[0]
        for k in range(len(demand))
    ]
    return AddressMap(demand, np.column_stack(weights), margin, system)


def _slack(solution: Solution) -> float:
    """How far the worst run is from failing, by a narrow gap or by a spike past the horizon."""
    horizon = solution.dynamics.horizon if solution.dynamics else np.inf
    # The last spike comes where the voltage is flattest, so it needs more room than a gap does.
    return min(solution.least_gap.min() - solution.margin, (horizon - solution.times.max()) / 4)


def train_address_map(
    targets: Any,
    actuator: str = "current",
    margin: float = 0.1,
    *,
    neurons: Neurons | None = None,
    bounds: Any = None,
    coupling: Coupling | None = None,
) -> AddressMap:
    """Fit, once, a map that gives the parameters of targets that it has not seen.

    The training `targets` are solved with the same times, place by place, and the map is the least-squares
    fit to their values. Of a few spacings wider than `margin`, it takes the one at which the fit leaves the
    training targets the most slack. It needs at least `(M − 1)² + 1` varied targets, and takes up to
    32 neurons. The arguments are those of `navigate`.
    """
    targets = as_targets(targets)
    size = targets.shape[1]
    check_count("the number of neurons in an address map", size, 2, MOST_MAPPED)
    check_positive(margin=margin)
    system = make_system(actuator, size, neurons, bounds, coupling)
    system.share_schedule()
    if (found := np.linalg.matrix_rank(_one_hot_places(targets))) < (needed := (size - 1) ** 2 + 1):
        raise ValueError(
            f"targets span {found} of the {needed} dimensions of the map: give more, and varied ones"
        )
    if margin > (largest := system.largest_margin(targets)):
        system.refuse(margin, largest)
    maps = [
        _fit_map(system, targets, margin, margin + share * (largest - margin))
        for share in (0.1, 0.25, 0.5, 0.75)
    ]
    return max(maps, key=lambda fitted: _slack(fitted._attempt(targets)))
