"""How often noise breaks an order, and where to place spikes so that it seldom does."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr, ndtri

from firstspike._runtime.threads import in_chunks
from firstspike._support.arrays import Floats
from firstspike.order._checks import check_count
from firstspike.order._coupling import coupled_times
from firstspike.order._neurons import PARAMETERS, Neurons, lif_times
from firstspike.order._permutations import as_targets, by_neuron
from firstspike.order._results import Solution, least_gaps
from firstspike.order._uncoupled import Uncoupled

MOST_PLACED = 64
_VALUES_IN_A_CHUNK = 500_000
# A distribution is held as its quantiles at these standard normal scores.
_SCORES = np.linspace(-8, 8, 2401)


@dataclass(frozen=True)
class Noise:
    """Independent noise on every neuron in every trial, as standard deviations.

    `jitter` is normal and adds to the spike time. The others are log-normal factors on the parameters, so
    0.03 is 3%.
    """

    jitter: float = 0.0
    current: float = 0.0
    tau: float = 0.0
    threshold: float = 0.0
    resistance: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 <= value < math.inf:
                raise ValueError(f"{name} noise must be finite and not below zero, not {value}")


def noisy_times(solution: Solution, noise: Noise, trials: int, run: int = 0, seed: Any = 0) -> Floats:
    """The spike times `[trials, M]` of one run's neurons under noise. `seed` may be a NumPy generator."""
    check_count("trials", trials, 1)
    rng, shape = np.random.default_rng(seed), (trials, solution.targets.shape[1])
    values = solution.parameters(run)
    for name in PARAMETERS:
        if spread := getattr(noise, name):
            values[name] = values[name] * rng.lognormal(0, spread, shape)
    if solution.coupling is None:
        times = lif_times(**values)
    else:
        times = coupled_times(solution.coupling[run], **values, coupling=solution.dynamics)
    return times + rng.normal(0, noise.jitter, shape)


def simulate_error_rate(
    solution: Solution, noise: Noise, trials: int = 100_000, run: int = 0, seed: int = 0
) -> float:
    """The share of noisy trials in which a run's neurons do not fire in its target order."""
    check_count("trials", trials, 1, 10**10)
    solution.parameters(run)
    target = solution.targets[run]

    def errors(chunk: slice) -> int:
        times = noisy_times(solution, noise, chunk.stop - chunk.start, run, (seed, chunk.start))
        return int((least_gaps(times, target[None]) <= 0).sum())

    return sum(in_chunks(errors, trials, _VALUES_IN_A_CHUNK // len(target), "Simulating noise")) / trials


def error_rate(solution: Solution, noise: Noise, run: int = 0) -> float:
    """The probability that a run's uncoupled neurons do not fire in its target order, by integration.

    With `f_k` the density of the k-th neuron's time, `F_k(x) = ∫_{−∞}^x f_k(t) F_{k−1}(t) dt` is the chance
    that the first `k` are in order and done by `x`, and the error is `1 − F_M(∞)`. A silent neuron is an
    error. Rates below about 1e-12 are not resolved.
    """
    if solution.coupling is not None:
        raise ValueError(
            "coupled spike times are not independent and have no formula; use simulate_error_rate"
        )
    return _error_rate(np.column_stack(list(solution.parameters(run).values()))[solution.targets[run]], noise)


def _error_rate(in_sequence: Floats, noise: Noise) -> float:
    """The error rate of neurons whose parameters `in_sequence [M, 4]` lists in their target order."""
    if noise == Noise():
        return 0.0
    masses = np.diff(ndtr(_SCORES))
    earlier, done = np.zeros(1), np.ones(1)
    for parameters in in_sequence:
        fires, times = _time_distribution(parameters, noise)
        in_order = fires * np.interp(times, earlier, done)
        earlier, done = times, np.concatenate([[0.0], np.cumsum(masses * (in_order[1:] + in_order[:-1]) / 2)])
    return max(0.0, 1 - float(done[-1]))


def _time_distribution(parameters: Floats, noise: Noise) -> tuple[float, Floats]:
    """The chance that a neuron fires, and the quantiles of its time if it does."""
    current, tau, threshold, resistance = parameters
    # Current, threshold and resistance act only through R I / V_th, which is log-normal again.
    drive, spread = (
        resistance * current / threshold,
        math.hypot(noise.current, noise.threshold, noise.resistance),
    )
    fires = ndtr(math.log(drive) / spread) if spread else 1.0
    drives = np.maximum(drive * np.exp(-spread * ndtri(fires * ndtr(_SCORES))), 1 + 1e-15)
    times = _combine(np.multiply, lif_times(drives, tau, 1.0, 1.0), np.exp(noise.tau * _SCORES))
    return fires, _combine(np.add, times, noise.jitter * _SCORES)


def _combine(operation: np.ufunc, first: Floats, second: Floats) -> Floats:
    """The quantiles of a sum or product of two independent variables."""
    if first[0] == first[-1] or second[0] == second[-1]:
        return operation(first, second)
    # Two unlike strides keep the combined points from bunching when the variables are alike.
    rows, columns = slice(None, None, 7), slice(None, None, 17)
    values = operation.outer(first[rows], second[columns]).ravel()
    ascending, density = values.argsort(), np.exp(-(_SCORES**2) / 2)
    masses = np.outer(density[rows], density[columns]).ravel()[ascending]
    return np.interp(ndtr(_SCORES), (np.cumsum(masses) - masses / 2) / masses.sum(), values[ascending])


def place(targets: Any, noise: Noise, *, neurons: Neurons | None = None, bounds: Any = None) -> Solution:
    """Currents for `targets [runs, M]` that make errors rare under `noise`, for up to 64 equal neurons.

    Jitter is best met with evenly spaced times, and noise on the drive with geometrically spaced currents
    that keep clear of silence. This minimises `error_rate` over blends of the two, and over the weakest
    current. The `margin` of the result is the least gap that came out.
    """
    targets = as_targets(targets)
    size = targets.shape[1]
    check_count("the number of neurons to place", size, 2, MOST_PLACED)
    system = Uncoupled("current", size, neurons or Neurons(), bounds)
    if any(np.ptp(value) for value in (*system.frozen.values(), system.low, system.high)):
        raise ValueError("place needs neurons that are all alike; for unequal ones use solve")
    low, high = system.low[0], system.high[0]

    def currents(blend: float, clearance: float) -> Floats:
        geometric = system.times(np.geomspace(high, low * (high / low) ** clearance, size))
        even = np.linspace(geometric[0], geometric[-1], size)
        return system.values_at(even + blend * (geometric - even))

    def log_error(point: Any) -> float:
        values = system.frozen | {"current": currents(*point)}
        return math.log(_error_rate(np.column_stack(list(values.values())), noise) + 1e-12)

    start = min(((blend, clearance) for blend in (0.0, 1.0) for clearance in (0.0, 0.1, 0.3)), key=log_error)
    simplex = np.add(start, [(0, 0), (0.3 - 0.6 * start[0], 0), (0, 0.05)])
    options = {"initial_simplex": simplex, "xatol": 0.005, "fatol": 0.005, "maxfev": 60}
    best = minimize(log_error, start, method="Nelder-Mead", bounds=[(0, 1), (0, 0.9)], options=options)
    values = by_neuron(currents(*best.x), targets)
    return system.solution(values, targets, float(least_gaps(system.times(values), targets).min()))
