"""Compiled Adam on the navigator loss, one run after another.

Both kernels move `raw` in place and fill `counts [runs, 3]` with the steps, the pair flips, and the steps
on which the Kendall distance to the target rose. A `trail [runs, steps + 1, M]` that is not empty gets the
times of every step. `physical` holds the rows current, tau, threshold and resistance.
"""

import math

import numpy as np

from firstspike._runtime.compiled import portable_kernel, subroutine
from firstspike._support.arrays import Floats, Indices

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8


@subroutine
def _follow(order: Indices, place: Indices, times: Floats, counts: Indices, step: int) -> None:
    """Re-sort `order` by `times`, counting the flips. A tied pair keeps the order that it had."""
    flips = rise = 0
    for k in range(1, len(order)):
        neuron = order[k]
        while k > 0 and times[order[k - 1]] > times[neuron]:
            flips += 1
            rise += 1 if place[order[k - 1]] < place[neuron] else -1
            order[k] = order[k - 1]
            k -= 1
        order[k] = neuron
    if step > 0:
        counts[0] = step
        counts[1] += flips
        counts[2] += rise > 0


@subroutine
def _pull(target: Indices, times: Floats, margin: float, temperature: float, pull: Floats) -> bool:
    """Write the loss's gradient by the times into `pull`, and say whether every gap has its margin."""
    passed = True
    before = 0.0
    for k in range(len(target) - 1):
        gap = times[target[k + 1]] - times[target[k]]
        passed &= gap >= margin
        after = 1 / ((1 + math.exp((gap - margin) / temperature)) * (len(target) - 1))
        pull[target[k]] = after - before
        before = after
    pull[target[-1]] = -before
    return passed


@subroutine
def _adam(raw: Floats, gradient: Floats, moments: Floats, step: int, rate: float) -> None:
    first, second = rate / (1 - _BETA1 ** (step + 1)), 1 / (1 - _BETA2 ** (step + 1))
    keep = 1.0 if step else 0.0
    for i in range(len(raw)):
        moments[0, i] = keep * _BETA1 * moments[0, i] + (1 - _BETA1) * gradient[i]
        moments[1, i] = keep * _BETA2 * moments[1, i] + (1 - _BETA2) * gradient[i] * gradient[i]
        raw[i] -= first * moments[0, i] / (math.sqrt(second * moments[1, i]) + _EPSILON)


@portable_kernel
def descend_uncoupled(
    raw: Floats,
    targets: Indices,
    places: Indices,
    physical: Floats,
    actuator: int,
    low: Floats,
    high: Floats,
    margin: float,
    temperature: float,
    rate: float,
    max_steps: int,
    counts: Indices,
    trail: Floats,
) -> None:
    """Move row `actuator` of `physical`, which is `low + (high − low) · sigmoid(raw)` and is overwritten."""
    size = targets.shape[1]
    times, slope, pull, moments = np.zeros(size), np.zeros(size), np.zeros(size), np.zeros((2, size))
    for run in range(len(targets)):
        target, place, count, free = targets[run], places[run], counts[run], raw[run]
        order = np.arange(size)
        for step in range(max_steps + 1):
            for i in range(size):
                share = 1 / (1 + math.exp(-free[i]))
                value = low[i] + (high[i] - low[i]) * share
                physical[actuator, i] = value
                tau, threshold, drive = physical[1, i], physical[2, i], physical[0, i] * physical[3, i]
                ratio = threshold / (drive - threshold)
                times[i] = tau * math.log(1 + ratio)
                by_log = times[i] if actuator == 1 else tau * ratio if actuator == 2 else -tau * ratio
                slope[i] = by_log / value * (high[i] - low[i]) * share * (1 - share)
                if len(trail):
                    trail[run, step, i] = times[i]
            _follow(order, place, times, count, step)
            if _pull(target, times, margin, temperature, pull) or step == max_steps:
                break
            for i in range(size):
                pull[i] *= slope[i]
            _adam(free, pull, moments, step, rate)


@subroutine
def _simulate(
    weights: Floats, physical: Floats, dt: float, voltage: Floats, crossing: Indices, times: Floats
) -> bool:
    """Step until all have fired, and say whether they did. `crossing` gets the step of each spike.

    A silent neuron gets a time past the horizon that grows with its missing voltage, and so a gradient.
    """
    size, steps = len(times), len(voltage) - 1
    waiting = size
    for i in range(size):
        crossing[i] = steps
    for n in range(steps):
        for i in range(size):
            drive = physical[0, i] * physical[3, i] - voltage[n, i]
            for j in range(size):
                drive += weights[i, j] * voltage[n, j]
            rise = dt / physical[1, i] * drive
            voltage[n + 1, i] = voltage[n, i] + rise
            if crossing[i] == steps and voltage[n + 1, i] >= physical[2, i]:
                crossing[i] = n
                times[i] = dt * (n + (physical[2, i] - voltage[n, i]) / rise)
                waiting -= 1
        if waiting == 0:
            return True
    for i in range(size):
        if crossing[i] == steps:
            times[i] = dt * steps + physical[1, i] * (1 - voltage[steps, i] / physical[2, i])
    return False


@subroutine
def _backpropagate(
    weights: Floats,
    physical: Floats,
    dt: float,
    voltage: Floats,
    crossing: Indices,
    pull: Floats,
    adjoint: Floats,
    gradient: Floats,
) -> None:
    """Add the gradient by the weights to `gradient`, given `pull` by the times. `adjoint` starts at zero."""
    size, steps = len(pull), len(voltage) - 1
    last = 0
    for i in range(size):
        n = crossing[i]
        last = max(last, min(n, steps - 1))
        if n == steps:
            adjoint[n, i] = -pull[i] * physical[1, i] / physical[2, i]
        else:
            scale = pull[i] * dt / (voltage[n + 1, i] - voltage[n, i]) ** 2
            adjoint[n, i] = scale * (physical[2, i] - voltage[n + 1, i])
            adjoint[n + 1, i] = scale * (voltage[n, i] - physical[2, i])
    for n in range(last, 0, -1):
        for i in range(size):
            by_drive = adjoint[n + 1, i] * dt / physical[1, i]
            adjoint[n, i] += adjoint[n + 1, i] - by_drive
            for j in range(size):
                adjoint[n, j] += by_drive * weights[i, j]
                gradient[i, j] += by_drive * voltage[n, j]


@portable_kernel
def descend_coupled(
    raw: Floats,
    targets: Indices,
    places: Indices,
    physical: Floats,
    bound: float,
    dt: float,
    time_steps: int,
    margin: float,
    temperature: float,
    rate: float,
    max_steps: int,
    counts: Indices,
    trail: Floats,
) -> None:
    """Move the weights `bound · tanh(raw)`. A run's `raw` has `M · M` entries, or `M` if rows are shared."""
    size, width = targets.shape[1], raw.shape[1]
    times, pull, crossing = np.zeros(size), np.zeros(size), np.zeros(size, np.int64)
    weights, voltage = np.zeros((size, size)), np.zeros((time_steps + 1, size))
    by_raw, moments = np.zeros(width), np.zeros((2, width))
    for run in range(len(targets)):
        order = np.arange(size)
        for step in range(max_steps + 1):
            for i in range(size):
                for j in range(size):
                    entry = i if width == size else i * size + j
                    weights[i, j] = bound * math.tanh(raw[run, entry]) if i != j else 0.0
                    by_raw[entry] = 0.0
            all_fire = _simulate(weights, physical, dt, voltage, crossing, times)
            if len(trail):
                for i in range(size):
                    trail[run, step, i] = times[i] if crossing[i] < time_steps else np.inf
            _follow(order, places[run], times, counts[run], step)
            if (_pull(targets[run], times, margin, temperature, pull) and all_fire) or step == max_steps:
                break
            adjoint, gradient = np.zeros((time_steps + 1, size)), np.zeros((size, size))
            _backpropagate(weights, physical, dt, voltage, crossing, pull, adjoint, gradient)
            for i in range(size):
                for j in range(size):
                    if i != j:
                        entry = i if width == size else i * size + j
                        by_raw[entry] += gradient[i, j] * (bound - weights[i, j] ** 2 / bound)
            _adam(raw[run], by_raw, moments, step, rate)
