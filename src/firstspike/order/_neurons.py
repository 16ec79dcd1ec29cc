"""The physical values of a group of neurons, and their closed forms in NumPy."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from firstspike._support.arrays import Floats
from firstspike.order._checks import as_positive, check_count

PARAMETERS = ("current", "tau", "threshold", "resistance")


@dataclass(frozen=True, eq=False)
class Neurons:
    """The values that stay frozen while an actuator moves. Each is one number or one per neuron.

    The current is 2 unless given, or 1.6 under coupling.
    """

    current: Any = None
    tau: Any = 1.0
    threshold: Any = 1.0
    resistance: Any = 1.0

    @classmethod
    def mismatched(cls, size: int, spread: float = 0.1, seed: int = 0) -> "Neurons":
        """Neurons whose tau, threshold and resistance are each log-normal about 1, with σ = `spread`."""
        check_count("size", size, 1)
        if not 0 <= spread < np.inf:
            raise ValueError(f"spread must be finite and not below zero, not {spread}")
        return cls(None, *np.random.default_rng(seed).lognormal(0, spread, (3, size)))

    def values(self, size: int, usual_current: float = 2.0) -> dict[str, Floats]:
        """Each parameter as a checked array `[size]`."""
        values = {}
        for name in PARAMETERS:
            given = getattr(self, name)
            value = as_positive(usual_current if name == "current" and given is None else given, name)
            if value.shape not in ((), (size,)):
                raise ValueError(f"{name} must be one number or {size}, not shape {list(value.shape)}")
            values[name] = np.full(size, value)
        return values


def lif_times(current: Any, tau: Any, threshold: Any, resistance: Any) -> Floats:
    """The times of `first_spike`, without torch, checks or gradients."""
    with np.errstate(divide="ignore"):
        return tau * np.log1p(threshold / np.maximum(resistance * current - threshold, 0))


def lif_value(name: str, times: Floats, current: Any, tau: Any, threshold: Any, resistance: Any) -> Floats:
    """The value of one parameter that makes the neurons fire at `times`, given the other three."""
    if name == "tau":
        return times / lif_times(current, 1.0, threshold, resistance)
    charged = -np.expm1(-times / tau)
    if name == "threshold":
        return resistance * current * charged
    return threshold / (charged * (resistance if name == "current" else current))


def lif_slope(name: str, current: Any, tau: Any, threshold: Any, resistance: Any) -> Floats:
    """The derivative of the spike time by one parameter."""
    if name == "tau":
        return lif_times(current, 1.0, threshold, resistance)
    by_threshold = tau / (resistance * current - threshold)
    if name == "threshold":
        return by_threshold
    return -by_threshold * threshold / (current if name == "current" else resistance)
