"""Steering neurons, step by step, into target orders."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from firstspike._runtime.threads import in_chunks
from firstspike._support.arrays import Floats, Indices
from firstspike.order._actuators import make_system
from firstspike.order._checks import as_times, check_count, check_positive
from firstspike.order._coupling import Coupling
from firstspike.order._neurons import Neurons
from firstspike.order._permutations import as_targets, inversions, positions
from firstspike.order._results import Navigation, least_gaps
from firstspike.order._system import NEWTON_STEPS, Descent, System
from firstspike.order._uncoupled import Uncoupled

METHODS = ("auto", "gradient", "newton", "shortest")
MOST_VALUES = 50_000_000
_MOST_STEPS = 1_000_000
_MOST_DESCENDING = 4096
# Beyond this many neurons gradient descent seldom arrives within its steps.
_MOST_DESCENDING_BY_DEFAULT = 8
_SHORTEST_STEPS = 16
_VALUES_IN_A_CHUNK = 30_000


@dataclass
class _Runs:
    """Where some runs ended. `counts` and `trails` are as in `_descent`; `trails` may be empty."""

    values: Floats
    counts: Indices
    trails: list[Floats]


def navigate(
    targets: Any,
    actuator: str = "current",
    margin: float = 0.1,
    *,
    method: str = "auto",
    start: Any = None,
    start_times: Any = None,
    neurons: Neurons | None = None,
    bounds: Any = None,
    coupling: Coupling | None = None,
    rate: float | None = None,
    temperature: float | None = None,
    max_steps: int | None = None,
    seed: int = 0,
    record: bool = False,
) -> Navigation:
    """Move one parameter of each neuron until the neurons fire in the target order, `margin` apart.

    A margin that cannot fit is refused, with the largest that can. A run that misses its margin has
    `passed` false and NaN for its solution, and a `MissedMarginWarning` says so.

    Bounds that leave a neuron silent are refused.

    Args:
        targets: `[runs, M]`, each row the neuron indices, from 0, in the order in which they shall fire.
        actuator: `current`, `tau`, `threshold`, `resistance` or `coupling`.
        margin: The least time between neighbours in the order.
        method: `gradient` is Adam on `navigator_loss`. `newton` takes Newton steps toward assigned times,
            and needs few at any size; under coupling it finds row-shared weights. `shortest` moves the times
            of uncoupled neurons along a straight line, so that no pair swaps twice. `auto` is `gradient` for
            up to 8 neurons, and `newton` for more and for each run that `gradient` misses, which starts over.
        start: The orders to start from, `[runs, M]` or `[M]`. Without it the start is random.
        start_times: The exact times at which uncoupled neurons start, in place of `start`.
        neurons: The frozen values, which may differ between neurons.
        bounds: `(low, high)` of the actuator. With the usual neurons they are (1.05, 2.5) for current,
            (0.5, 4) for tau, (0.8, 1.9) for threshold and (0.525, 1.25) for resistance, and they scale with
            each neuron's frozen values.
        coupling: The bound, the sharing and the time step of the coupling.
        rate: Adam's learning rate: 0.03, or 0.05 under coupling.
        temperature: The temperature of the loss: twice the margin, or half of it under coupling.
        max_steps: 500 for `gradient` (300 under coupling) and 20 for `newton`. `shortest` divides its
            line into this many steps, 16 unless given.
        seed: Decides the random start. The result does not depend on the number of threads.
        record: Keep the times at every step, for `Navigation.path`.
    """
    targets = as_targets(targets)
    runs, size = targets.shape
    system = make_system(actuator, size, neurons, bounds, coupling)
    _check_method(method, system, size)
    check_count(
        "the number of values in all runs", targets.size * (size if system.dynamics else 1), 1, MOST_VALUES
    )
    system.check_margin(targets, margin)
    if max_steps is not None:
        check_count("max_steps", max_steps, 1, _MOST_STEPS)
    descent = Descent(
        float(margin),
        float(system.temperature * margin if temperature is None else temperature),
        float(system.rate if rate is None else rate),
        int(max_steps or system.max_steps),
    )
    check_positive(temperature=descent.temperature, rate=descent.rate)
    if method == "auto" and size > _MOST_DESCENDING_BY_DEFAULT:
        method = "newton"
    steps = max_steps or {"newton": NEWTON_STEPS, "shortest": _SHORTEST_STEPS}.get(method, system.max_steps)
    if record:
        check_count("runs × neurons × max_steps to record", targets.size * steps, 1, MOST_VALUES)
    first = _starting_values(system, targets, margin, start, start_times, seed)

    def run(rows: slice) -> _Runs:
        values, goals = first[rows], targets[rows]
        if method == "shortest" and isinstance(system, Uncoupled):
            return _follow(
                system, system.straight_line(values, goals, margin, steps), values, goals, margin, record
            )
        if method == "newton":
            return _newton(system, values, goals, margin, steps, record)
        ended = _descend(system, values, goals, descent, record)
        if method == "auto":
            _redo_misses(system, ended, values, goals, margin, min(steps, NEWTON_STEPS), record)
        return ended

    chunk = _VALUES_IN_A_CHUNK * system.max_steps // (system.work * max(steps, system.max_steps))
    parts = in_chunks(run, runs, chunk, "Navigating")
    counts = np.concatenate([part.counts for part in parts])
    starting_order = np.argsort(system.times(first), kind="stable")
    return Navigation(
        **vars(system.solution(np.concatenate([part.values for part in parts]), targets, margin)),
        steps=counts[:, 0],
        distance=inversions(np.take_along_axis(positions(targets), starting_order, 1)),
        flips=counts[:, 1],
        monotone=counts[:, 2] == 0,
        trail=tuple(trail for part in parts for trail in part.trails) if record else None,
    ).without_failures()


def _check_method(method: str, system: System, size: int) -> None:
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    if method == "shortest" and not isinstance(system, Uncoupled):
        raise ValueError("the method shortest needs uncoupled neurons, whose times can be set one by one")
    if method == "gradient":
        check_count("the number of neurons for the method gradient", size, 2, _MOST_DESCENDING)


def _starting_values(
    system: System, targets: Indices, margin: float, start: Any, start_times: Any, seed: int
) -> Floats:
    if start is None and start_times is None:
        check_count("seed", seed, 0)
        return system.random(len(targets), np.random.default_rng(seed))
    if start is not None and start_times is not None:
        raise ValueError("give start or start_times, not both")
    given = as_targets(start, "start") if start_times is None else as_times(start_times, "start_times")
    if given.shape not in (targets.shape, targets.shape[1:], (1, targets.shape[1])):
        raise ValueError(f"the start has shape {list(given.shape)}, and targets has {list(targets.shape)}")
    if start_times is None:
        orders = given.astype(np.int64)
        system.check_margin(orders, margin)
        values = system.holding(orders, margin)
        if not (least_gaps(system.times(values), orders) > 0).all():
            raise ValueError("these neurons cannot be put into the order start within their bounds")
        return np.broadcast_to(values, (len(targets), *values.shape[1:]))
    if not isinstance(system, Uncoupled):
        raise ValueError("start_times needs uncoupled neurons; give the order as start")
    if not ((system.earliest <= given) & (given <= system.latest)).all():
        raise ValueError(
            f"start_times must lie where the bounds of {system.actuator} reach: every neuron can fire "
            f"from {system.earliest.max():.4g} to {system.latest.min():.4g}"
        )
    return np.broadcast_to(system.values_at(given.astype(np.float64)), targets.shape)


def _descend(system: System, values: Floats, targets: Indices, descent: Descent, record: bool) -> _Runs:
    runs, size = targets.shape
    counts = np.zeros((runs, 3), np.int64)
    trail = np.empty((runs if record else 0, descent.max_steps + 1, size))
    values = system.descend(values, targets, descent, counts, trail)
    return _Runs(values, counts, [times[: counts[run, 0] + 1].copy() for run, times in enumerate(trail)])


def _newton(
    system: System, values: Floats, targets: Indices, margin: float, steps: int, record: bool
) -> _Runs:
    return _follow(
        system, islice(system.newton(values, targets, margin), steps), values, targets, margin, record
    )


def _redo_misses(
    system: System, ended: _Runs, first: Floats, targets: Indices, margin: float, steps: int, record: bool
) -> None:
    missed = np.flatnonzero(least_gaps(system.times(ended.values), targets) < margin)
    if len(missed):
        again = _newton(system, first[missed], targets[missed], margin, steps, record)
        ended.values[missed], ended.counts[missed] = again.values, again.counts
        for run, trail in zip(missed, again.trails, strict=False):
            ended.trails[run] = trail


def _follow(
    system: System, steps: Iterator[Floats], values: Floats, targets: Indices, margin: float, record: bool
) -> _Runs:
    """Take each run along `steps` until it passes, counting flips in the times that the values give."""
    values, times, place = values.copy(), system.times(values), positions(targets)
    order = np.argsort(times, kind="stable")
    distance = inversions(np.take_along_axis(place, order, 1))
    counts, trail = np.zeros((len(targets), 3), np.int64), [times]
    while (moving := least_gaps(times, targets) < margin).any() and (step := next(steps, None)) is not None:
        values[moving] = step[moving]
        times = system.times(values)
        shuffle = np.argsort(np.take_along_axis(times, order, 1), kind="stable")
        order = np.take_along_axis(order, shuffle, 1)
        before, distance = distance, inversions(np.take_along_axis(place, order, 1))
        counts += np.column_stack([moving, inversions(shuffle), distance > before])
        if record:
            trail.append(times)
    trails = list(np.stack(trail, axis=1)) if record else []
    return _Runs(values, counts, [times[: counts[run, 0] + 1] for run, times in enumerate(trails)])
