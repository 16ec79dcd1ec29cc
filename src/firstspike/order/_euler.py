"""Compiled Euler steps of coupled neurons. Every array has a row for each run."""

import numpy as np

from firstspike._runtime.compiled import portable_kernel
from firstspike._support.arrays import Floats


@portable_kernel
def first_crossings(
    weights: Floats, drive: Floats, rate: Floats, threshold: Floats, steps: int, crossings: Floats
) -> None:
    """Fill in the step, with its fraction, at which each voltage first reaches its threshold."""
    size = weights.shape[1]
    before, after = np.empty(size), np.empty(size)
    for run in range(len(weights)):
        waiting = size
        for i in range(size):
            before[i], crossings[run, i] = 0, np.inf
        for step in range(steps):
            for i in range(size):
                incoming = 0.0
                for j in range(size):
                    incoming += weights[run, i, j] * before[j]
                after[i] = before[i] + rate[run, i] * (drive[run, i] - before[i] + incoming)
                if crossings[run, i] == np.inf and after[i] >= threshold[run, i]:
                    crossings[run, i] = step + (threshold[run, i] - before[i]) / (after[i] - before[i])
                    waiting -= 1
            if not waiting:
                break
            before, after = after, before


@portable_kernel
def voltages_at(
    clock: Floats, rows: Floats, drive: Floats, rate: Floats, reached: Floats, rise: Floats, jacobian: Floats
) -> None:
    """Fill in each voltage at its `clock` (in steps), its rise per step and its derivatives by `rows`."""
    size = rows.shape[1]
    voltage, sensitivity, totals = np.empty(size), np.empty((size, size)), np.empty(size)
    for run in range(len(rows)):
        last = 0
        for i in range(size):
            voltage[i], last = 0, max(last, int(clock[run, i]))
            for k in range(size):
                sensitivity[i, k] = 0
        for step in range(last + 1):
            total = 0.0
            for k in range(size):
                total, totals[k] = total + voltage[k], 0
                for i in range(size):
                    totals[k] += sensitivity[i, k]
            for i in range(size):
                others, now, within = total - voltage[i], int(clock[run, i]) == step, clock[run, i] - step
                gain = rate[run, i] * (drive[run, i] - voltage[i] + rows[run, i] * others)
                if now:
                    reached[run, i], rise[run, i] = voltage[i] + within * gain, gain
                voltage[i] += gain
                for k in range(size):
                    change = rows[run, i] * (totals[k] - sensitivity[i, k]) - sensitivity[i, k]
                    change = rate[run, i] * (change + others * (i == k))
                    if now:
                        jacobian[run, i, k] = sensitivity[i, k] + within * change
                    sensitivity[i, k] += change


def by_run(values: Floats, shape: tuple[int, ...], trailing: int = 1) -> Floats:
    """A copy that is broadcast to `shape`, with all but the `trailing` axes joined into one."""
    return np.array(np.broadcast_to(values, shape), np.float64, order="C").reshape(-1, *shape[-trailing:])
