"""What spike times reveal about a neuron."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from firstspike._support.arrays import Floats
from firstspike.order._checks import as_positive, as_times
from firstspike.order._neurons import lif_slope, lif_times

_UNKNOWNS = ("tau", "threshold", "resistance")


@dataclass(frozen=True)
class NeuronFit:
    """A neuron's fitted `tau` and `rheobase`, which is threshold / resistance.

    The errors are standard errors. They are NaN if the fit had only two spikes.
    """

    tau: float
    rheobase: float
    tau_error: float
    rheobase_error: float


def fit_neuron(currents: Any, times: Any) -> NeuronFit:
    """Fit one neuron, by least squares, to its first spike `times [probes]` under `currents [probes]`.

    The time is `−τ ln(1 − ρ / I)` with `ρ = V_th / R`. Threshold and resistance enter only as that ratio,
    so no probes can tell them apart; see `sensitivity`. At least two different currents must make the
    neuron fire, and the fit is best with one of them not far above `ρ`. Silent probes are left out.
    """
    currents, times = as_positive(currents, "currents"), as_times(times)
    if currents.shape != times.shape or times.ndim != 1:
        raise ValueError(
            f"currents {list(currents.shape)} and times {list(times.shape)} must both be [probes]"
        )
    currents, times = currents[np.isfinite(times)], times[np.isfinite(times)]
    if len(np.unique(currents)) < 2:
        raise ValueError("currents must hold at least two different values at which the neuron fires")
    if times.mean() <= 0:
        raise ValueError("times must be counted from the start of the current, and so be above zero")
    # In units of the weakest current and the mean time, so that no tolerance depends on the user's.
    units = np.array([times.mean(), currents.min()])
    times, currents = times / units[0], currents / units[1]

    def residuals(point: Floats) -> Floats:
        return lif_times(currents, point[0], point[1], 1.0) - times

    def jacobian(point: Floats) -> Floats:
        return np.column_stack([lif_slope(name, currents, point[0], point[1], 1.0) for name in _UNKNOWNS[:2]])

    fit = least_squares(
        residuals, [1, 0.5], jacobian, ([0, 1e-3], [np.inf, 1 - 1e-12]), xtol=1e-14, gtol=1e-14, ftol=1e-14
    )
    if not fit.success or fit.x[1] < 2e-3:
        raise ValueError(
            "the times show no leak, so tau cannot be told from the rheobase; probe with weaker currents"
        )
    variance = 2 * fit.cost / (len(times) - 2) if len(times) > 2 else np.nan
    errors = np.sqrt(variance * np.linalg.inv(fit.jac.T @ fit.jac).diagonal())
    return NeuronFit(*(fit.x * units).tolist(), *(errors * units).tolist())


def sensitivity(currents: Any, tau: float = 1.0, threshold: float = 1.0, resistance: float = 1.0) -> Floats:
    """The derivatives `[probes, 3]` of the spike times by the logarithms of tau, threshold and resistance.

    Its rank is the number of values that the probes can identify: 1 for one current and 2 for any more.
    The last two columns always cancel, since scaling threshold and resistance together moves no spike.
    """
    given = {"tau": tau, "threshold": threshold, "resistance": resistance}
    values = {name: as_positive(value, name) for name, value in given.items()}
    currents = as_positive(currents, "currents").reshape(-1)
    if np.isinf(lif_times(currents, **values)).any():
        raise ValueError(f"currents must all be above threshold / resistance, {threshold / resistance:g}")
    return np.column_stack([values[name] * lif_slope(name, currents, **values) for name in _UNKNOWNS])
