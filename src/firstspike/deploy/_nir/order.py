"""LIF orderings as NIR graphs. One spike in step 0 switches on every neuron's constant current."""

from dataclasses import dataclass

import numpy as np
import torch

from firstspike._support.arrays import Floats
from firstspike.deploy._nir.export import (
    FLOAT32_DRIFT,
    NirExport,
    Population,
    Stimulus,
    checked_step,
    checked_steps,
    timing,
)
from firstspike.deploy._nir.graph import DT, INPUT, GraphBuilder
from firstspike.deploy._nir.simulators import SimulatorName, made_for
from firstspike.order._results import Solution

_STEPS_IN_A_GAP = 4


@dataclass(frozen=True, eq=False, repr=False)
class NirOrder(NirExport):
    """Neurons that fire once each, in the order of one run."""

    times: Floats
    """The exact spike times."""

    def stimulus(self) -> Stimulus:
        """The one input spike."""
        zero = torch.zeros(1, 1, dtype=torch.float64)
        expected = {self.populations[0].name: torch.tensor(self.times)[None]}
        return Stimulus(zero, zero[0], _steps(self.times, self.step), expected)


def order_to_nir(solution: Solution, step: float | None, run: int, simulator: SimulatorName) -> NirOrder:
    if solution.coupling is not None:
        raise ValueError(
            "these neurons are coupled through their voltages, and NIR neurons exchange only spikes; "
            "use an actuator other than coupling"
        )
    if not 0 <= run < len(solution.times):
        raise ValueError(f"run must be from 0 to {len(solution.times) - 1}, not {run}")
    tau, times, gap = solution.parameters(run)["tau"], solution.times[run], float(solution.least_gap[run])
    step = checked_step(min(gap, float(tau.min())) / _STEPS_IN_A_GAP if step is None else step)
    if step > gap / 2:
        raise ValueError(
            f"two spikes are {gap:.3g} apart, so a step of {step:.3g} could tie them; "
            f"use at most {gap / 2:.3g}"
        )
    # The decay is the exact one over a step, in float32. The drive makes up for that rounding.
    decay = np.exp(-step / tau).astype(np.float32).astype(np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        drive = (1 - decay) / (1 - decay ** (times / step))
    population = Population("spikes0", len(times), 0.5, 0.5)
    errors = abs(_float32_steps(decay, drive, _steps(times, step)) + population.offset - times / step)
    if not errors.max() <= population.error + FLOAT32_DRIFT:
        raise ValueError(
            f"neuron {errors.argmax()} nears its threshold too slowly for float32 to time its spike to a "
            f"step of {step:.3g}; use a longer step, a wider margin or a stronger current"
        )
    builder = GraphBuilder((1,))
    currents = builder.linear(f"{population.name}_from_{INPUT}", drive[:, None], INPUT)
    builder.population(population.name, [currents], 2 * drive, DT / (1 - decay))
    graph = builder.finish(population.name, timing(step, [population]))
    return NirOrder(made_for(graph, simulator), step, (population,), times)


def _steps(times: Floats, step: float) -> int:
    return checked_steps(times.max() / step + 2, step)


def _float32_steps(decay: Floats, drive: Floats, steps: int) -> Floats:
    """The step in which a float32 simulator first sees each voltage above one."""
    kept, added = decay.astype(np.float32), drive.astype(np.float32)
    voltage, first = np.zeros_like(kept), np.full(len(kept), np.inf)
    for step in range(steps):
        voltage = kept * voltage + added
        first[(voltage > 1) & np.isinf(first)] = step
    return first
