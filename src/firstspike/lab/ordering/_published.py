"""Experiments 3.0 to 3.3 of the note, and the shortest paths that it lacks.

The note's equations and most of its settings are lost. Ours were fitted until its results came out.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from firstspike._support.arrays import Floats, Indices, Mask
from firstspike._support.progress import progress
from firstspike.lab.ordering._findings import Measurement, Section
from firstspike.order import Coupling, all_orders, navigate
from firstspike.order._neurons import PARAMETERS
from firstspike.order._permutations import positions

_SOURCES_AT_ONCE = 60
_DESCENT = "Adam in float64, rate 0.03, temperature 0.2, up to 500 steps"
_CURRENT = "tau = threshold = resistance = 1, current in (1.05, 2.5)"
_SOURCE = "sources at t = 0.7 + 0.25 × place"


def _every_target(starts: int) -> Indices:
    return np.repeat(all_orders(6), starts, axis=0)


def direct_addressing(seed: int) -> Section:
    result = navigate(_every_target(10), method="gradient", seed=seed)
    return Section(
        "Experiment 3.0: every target from random starts",
        [
            Measurement.count("passed", result.passed, "7,200 of 7,200"),
            Measurement("mean steps", result.steps.mean()),
        ],
        f"{_CURRENT}; {_DESCENT}; raw starts from N(0, 0.5²)",
        "720 targets × 10 starts, margin 0.1",
    )


@dataclass(frozen=True)
class _Transitions:
    """The results of runs from order to order. Only `passed` includes those from an order to itself."""

    passed: Mask
    efficiency: Floats
    monotone: Mask


def _transitions(sources: Indices, **settings: Any) -> _Transitions:
    """Navigate from each of `sources` to each of the 720 targets."""
    targets, parts = all_orders(6), []
    with progress("Transitions", len(sources)) as bar:
        for at in range(0, len(sources), _SOURCES_AT_ONCE):
            some = sources[at : at + _SOURCES_AT_ONCE]
            start_times = np.repeat(0.7 + 0.25 * positions(some), len(targets), axis=0)
            result = navigate(np.tile(targets, (len(some), 1)), start_times=start_times, **settings)
            moved = result.distance > 0
            parts.append((result.passed, result.efficiency[moved], result.monotone[moved]))
            bar.update(len(some))
    return _Transitions(*(np.concatenate(part) for part in zip(*parts, strict=True)))


def _path_figures(runs: _Transitions) -> dict[str, float]:
    return {
        "shortest share": float((runs.efficiency == 1).mean()),
        "mean efficiency": float(np.nanmean(runs.efficiency)),
        "least efficiency": float(np.nanmin(runs.efficiency)),
        "monotone share": float(runs.monotone.mean()),
    }


def state_to_state(seed: int) -> Section:
    runs = _transitions(all_orders(6), method="gradient")
    notes = ("0.562199", "0.887137", "1/3", "0.586572")
    measurements = [
        Measurement.count("passed", runs.passed, "518,400 of 518,400"),
        Measurement.count("shortest paths", runs.efficiency == 1, "291,039 of 517,680"),
        *(
            Measurement(*figure, note=note)
            for figure, note in zip(_path_figures(runs).items(), notes, strict=True)
        ),
    ]
    sources = np.random.default_rng(seed).permutation(all_orders(6))[:5]
    for rate in (0.01, 0.1, 0.3):
        runs = _transitions(sources, method="gradient", rate=rate, max_steps=2000)
        measurements.append(Measurement.count(f"rate {rate}: passed", runs.passed))
        measurements += [
            Measurement(f"rate {rate}: {name}", value) for name, value in _path_figures(runs).items()
        ]
    return Section(
        "Experiment 3.1: from every order to every order",
        measurements,
        f"{_CURRENT}; {_DESCENT}; {_SOURCE}; flips counted at every step. The rate 0.03 was fitted to the "
        "note's shortest share. The other rates take 5 random sources and up to 2,000 steps",
        "720 × 720 transitions, margin 0.1",
    )


def actuators(seed: int) -> Section:
    measurements = []
    for actuator in PARAMETERS:
        result = navigate(_every_target(5), actuator, method="gradient", seed=seed)
        measurements += [
            Measurement.count(f"{actuator}: passed", result.passed, "3,600 of 3,600"),
            Measurement(f"{actuator}: mean steps", result.steps.mean()),
        ]
    return Section(
        "Experiment 3.2: four actuators",
        measurements,
        "frozen tau = threshold = resistance = 1 and current = 2; current in (1.05, 2.5), tau in (0.5, 4), "
        f"threshold in (0.8, 1.9), resistance in (0.525, 1.25); {_DESCENT}; raw starts from N(0, 0.5²)",
        "720 targets × 5 starts, margin 0.1",
    )


def voltage_coupling(seed: int) -> Section:
    measurements = []
    for arm, shared in (("30 edges", False), ("row-shared", True)):
        result = navigate(
            _every_target(3), "coupling", method="gradient", coupling=Coupling(row_shared=shared), seed=seed
        )
        assert result.coupling is not None
        edges = result.coupling[result.passed][:, ~np.eye(6, dtype=bool)]
        signs = {"positive": edges > 1e-5, "negative": edges < -1e-5, "near zero": abs(edges) <= 1e-5}
        notes = (None,) * 3 if shared else ("0.32647", "0.67352", "0.000015")
        measurements += [
            Measurement.count(f"{arm}: targets reached", result.passed.reshape(720, 3).any(1), "720 of 720"),
            Measurement.count(f"{arm}: passed", result.passed),
            Measurement(
                f"{arm}: mean steps", result.steps.mean(), note=None if shared else "no fewer than row-shared"
            ),
            *(
                Measurement(f"{arm}: share {sign}", flags.mean(), note=note)
                for (sign, flags), note in zip(signs.items(), notes, strict=True)
            ),
        ]
    return Section(
        "Experiment 3.3: voltage coupling",
        measurements,
        "current 1.6, tau = threshold = resistance = 1, no reset, margin 0.1; Adam, rate 0.05, temperature "
        "0.05, up to 300 steps; 3 starts from N(0, 0.1²); near zero is within 1e-5",
        "720 targets, dt 0.02, horizon 2.5, |W| < 0.08",
    )


def shortest_paths(seed: int) -> Section:
    runs = _transitions(all_orders(6), method="shortest")
    return Section(
        "Kendall-shortest paths",
        [
            Measurement.count("passed", runs.passed),
            Measurement.count("shortest paths", runs.efficiency == 1, "291,039 of 517,680 by descent"),
            Measurement.count("monotone paths", runs.monotone),
        ],
        f"{_CURRENT}; {_SOURCE}; a straight line in spike times, in 16 steps; flips counted in the times "
        "that each step's currents give",
    )
