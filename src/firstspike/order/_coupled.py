"""Coupled neurons, with the weights as the actuator."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from firstspike._support.arrays import Floats, Indices
from firstspike.order import _descent, _euler
from firstspike.order._checks import check_count, check_positive
from firstspike.order._coupling import Coupling, coupled_times
from firstspike.order._neurons import Neurons
from firstspike.order._permutations import positions
from firstspike.order._results import least_gaps
from firstspike.order._system import INSIDE, NEWTON_STEPS, Descent, System

MOST_COUPLED = 256


class Coupled(System):
    """Frozen neurons, moved through the weights `[runs, M, M]` between their voltages."""

    actuator = "coupling"
    temperature, rate, max_steps = 0.5, 0.05, 300
    dynamics: Coupling
    shared_schedule = False

    def __init__(self, size: int, neurons: Neurons, dynamics: Coupling) -> None:
        check_count("the number of coupled neurons", size, 2, MOST_COUPLED)
        self.size, self.dynamics, self.frozen = size, dynamics, neurons.values(size, usual_current=1.6)
        self.low, self.high, self.work = (
            -dynamics.bound,
            dynamics.bound,
            size * size * dynamics.steps // 16 + 1,
        )
        self.identical = not np.ptp(self._physical(), axis=1).any()
        self.alone = self.times(np.zeros((size, size)))
        if np.isinf(self.alone).any():
            raise ValueError(
                f"a neuron stays silent up to the horizon ({dynamics.horizon:g}) without coupling: "
                "raise its current or the horizon"
            )

    def times(self, values: Floats) -> Floats:
        return coupled_times(values, **self.frozen, coupling=self.dynamics)

    def _matrices(self, rows: Floats) -> Floats:
        """Weights from `[runs, M, M]` or row-shared `[runs, M, 1]` values."""
        return np.where(np.eye(self.size, dtype=bool), 0.0, rows)

    def from_rows(self, rows: Floats) -> Floats:
        return self._matrices(rows[..., None])

    def to_rows(self, values: Floats) -> Floats:
        return values.sum(-1) / (self.size - 1)

    def demand(self, schedule: Floats) -> Floats:
        times = np.tile(np.minimum(schedule, self.dynamics.horizon)[:, None], self.size)
        return (self.frozen["threshold"] - self._voltages_at(times, 0 * times)[0]).T

    def _width(self) -> int:
        return 1 if self.dynamics.row_shared else self.size

    def _fits(self, targets: Indices, margin: float) -> bool:
        if self.identical:
            targets = np.arange(self.size)[None]
        if margin * (self.size - 1) >= self.dynamics.horizon:
            return False
        return bool((least_gaps(self.times(self.holding(targets, margin)), targets) >= margin).all())

    def largest_margin(self, targets: Indices) -> float:
        low, high = 0.0, self.dynamics.horizon / (self.size - 1)
        for _ in range(14):
            middle = (low + high) / 2
            low, high = (middle, high) if self._fits(targets, middle) else (low, middle)
        return low

    def share_schedule(self) -> None:
        self.shared_schedule = True

    def check_margin(self, targets: Indices, margin: float) -> None:
        check_positive(margin=margin)
        # Unequal neurons have no common limit short of the horizon: each of their runs passes or fails.
        checkable = self.identical or margin * (self.size - 1) >= self.dynamics.horizon
        if checkable and not self._fits(targets, margin):
            self.refuse(margin, self.largest_margin(targets))

    def random(self, runs: int, rng: np.random.Generator) -> Floats:
        return self._matrices(self.high * np.tanh(rng.normal(0, 0.1, (runs, self.size, self._width()))))

    def holding(self, orders: Indices, margin: float) -> Floats:
        pinned = np.zeros(len(orders), np.int64)
        for weights in islice(self._row_steps(orders, margin), NEWTON_STEPS):
            # A run that stays on the bound for three steps has asked for more than the bound allows.
            pinned = (pinned + 1) * (abs(weights).max((1, 2)) == self.high)
            if pinned.max() >= 3 or (least_gaps(self.times(weights), orders) >= margin).all():
                break
        return weights

    def newton(self, values: Floats, targets: Indices, margin: float) -> Iterator[Floats]:
        return self._row_steps(targets, margin)

    def _row_steps(self, targets: Indices, margin: float) -> Iterator[Floats]:
        """Newton's method for row weights that put each voltage at threshold at evenly spaced times.

        The steps start from no coupling. The first time is free too, and moves to keep the weights in bounds.
        """
        ramp = (margin * 1.0001 + 1e-9 * self.dynamics.horizon) * positions(targets)
        span = ramp.max()
        latest = self.dynamics.dt * self.dynamics.steps * (1 - 1e-6) - span
        first = np.full(len(targets), min(latest, max(self.alone.mean() - span / 2, self.alone.min() / 2)))
        rows = np.zeros(targets.shape)
        while True:
            voltage, slope, jacobian = self._voltages_at(first[:, None] + ramp, rows)
            sides = np.stack([self.frozen["threshold"] - voltage, -slope], axis=-1)
            change, by_first = np.moveaxis(np.linalg.solve(jacobian, sides), -1, 0)
            rows = rows + change
            shift = self._first_time_shift(rows, by_first)
            moved = np.minimum(np.maximum(first + shift, first / 2), latest)
            rows = np.clip(rows + by_first * (moved - first)[:, None], self.low, self.high)
            first = moved
            yield self.from_rows(rows)

    def _first_time_shift(self, rows: Floats, by_first: Floats) -> Floats:
        if self.shared_schedule:
            # As early as the bound allows: the voltages rise most steeply there, so errors move spikes least.
            return np.full(len(rows), ((0.98 * self.high - rows) / by_first).flat[rows.argmax()])
        ends = np.arange(len(rows)), np.array([rows.argmax(1), rows.argmin(1)])
        return -rows[ends].sum(0) / by_first[ends].sum(0)

    def _voltages_at(self, times: Floats, rows: Floats) -> tuple[Floats, Floats, Floats]:
        """Each neuron's voltage at its time, with its derivatives by that time and by the row weights."""
        current, tau, _, resistance = self.frozen.values()
        dt = self.dynamics.dt
        arrays = np.maximum(times / dt, 1.001), rows, resistance * current, dt / tau
        (reached, rise), jacobian = np.zeros((2, *rows.shape)), np.zeros((*rows.shape, self.size))
        _euler.voltages_at(*(_euler.by_run(array, rows.shape) for array in arrays), reached, rise, jacobian)
        return reached, rise / dt, jacobian

    def descend(
        self, values: Floats, targets: Indices, settings: Descent, counts: Indices, trail: Floats
    ) -> Floats:
        free = self.to_rows(values) if self.dynamics.row_shared else values
        raw = np.arctanh(np.clip(free / self.high, INSIDE - 1, 1 - INSIDE)).reshape(len(targets), -1)
        _descent.descend_coupled(
            raw,
            targets,
            positions(targets),
            self._physical(),
            float(self.high),
            float(self.dynamics.dt),
            self.dynamics.steps,
            settings.margin,
            settings.temperature,
            settings.rate,
            settings.max_steps,
            counts,
            trail,
        )
        return self._matrices(self.high * np.tanh(raw).reshape(len(targets), self.size, -1))
