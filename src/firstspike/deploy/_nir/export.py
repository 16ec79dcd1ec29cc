"""What an export to NIR holds, and running it in a simulator."""

import io
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from firstspike._runtime.threads import pieces
from firstspike._support.atomic import write_bytes
from firstspike._support.extras import optional
from firstspike._support.progress import progress
from firstspike.deploy._nir.graph import DT
from firstspike.deploy._nir.simulators import Simulator, SimulatorName, importer, missing_nodes, simulator_of

MAX_STEPS = 100_000
_VALUES_AT_ONCE = 1 << 24
FLOAT32_DRIFT = 0.25
"""The most steps by which rounding in a float32 simulator may move a spike, in each population."""


@dataclass(frozen=True)
class Population:
    """A `CubaLIF` node. Its spike in step `k` stands for the time `start + (k + offset) · step`."""

    name: str
    size: int
    offset: float
    error: float
    """The most steps that the time grid puts between that time and the exact one, or `inf` with no bound."""


@dataclass(frozen=True, eq=False, repr=False)
class Stimulus:
    """What to feed an exported graph for a batch of samples, and what should come of it."""

    input_steps: Tensor
    """The step in which each input channel spikes, `[samples, *channels]`, or `inf`.

    For events it has a column for each event, and `input_channels` holds their channels.
    """
    start: Tensor
    """The time of step 0, `[samples]`."""
    steps: int
    """How many steps it takes for every decision to be made."""
    expected: dict[str, Tensor]
    """The exact spike times of each population, `[samples, size]`."""
    decisions: Tensor | None = None
    """The exact network's class for each sample, or −1 for a tie or silence. None for an order."""

    def frames(self) -> Iterator[Tensor]:
        """The graph's input in each step: float32 `[samples, *channels]`, with each channel's spikes."""
        return map(self._frame, range(self.steps))

    def _frame(self, step: int) -> Tensor:
        return (self.input_steps == step).float()

    def _of_samples(self, rows: slice) -> Self:
        return replace(self, input_steps=self.input_steps[rows])

    def __repr__(self) -> str:
        samples, channels = self.input_steps.flatten(1).shape
        return f"Stimulus({samples:,} samples, {channels:,} channels, {self.steps:,} steps)"


@dataclass(frozen=True, eq=False, repr=False)
class Replay:
    """What a simulator did, for each population by name."""

    times: dict[str, Tensor]
    """First spike times `[samples, size]`, in the network's own time, or `inf`."""
    errors: dict[str, float]
    """The largest distance from an exact spike time during the run, in steps."""
    most_spikes: int
    """The most spikes of any one neuron."""
    faithful: bool
    """Whether no neuron fired twice, and every population kept within its bound, if it has one."""
    decisions: Tensor | None
    """The class that the simulator's spikes give each sample, as in `Stimulus`."""
    agreeing: int | None
    """How many of them are the exact network's."""

    def __repr__(self) -> str:
        found = f"largest error {max(self.errors.values()):.2f} steps, most_spikes={self.most_spikes}"
        if self.decisions is None:
            return f"Replay({found})"
        return f"Replay({self.agreeing:,} of {len(self.decisions):,} decisions agree, {found})"


@dataclass(frozen=True, eq=False, repr=False)
class NirExport:
    """What `to_nir` returns: a graph to save or to run in a simulator."""

    graph: Any
    """The `nir.NIRGraph`. Its metadata holds the other fields."""
    step: float
    """The network's time in one step of the simulator."""
    populations: tuple[Population, ...]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph as a NIR file, which `nir.read` reads."""
        # In memory first, because h5py crashes on a full disk.
        content = io.BytesIO()
        optional("nir").write(content, self.graph)
        write_bytes(path, content.getvalue())

    def missing_nodes(self, simulator: SimulatorName) -> tuple[str, ...]:
        """The kinds of node in the graph that this simulator's importer lacks."""
        return missing_nodes(self.graph, simulator)

    def replay(self, stimulus: Stimulus, simulator: SimulatorName | None = None) -> Replay:
        """Run the graph in a `Simulator`, by default its own, and compare each population's first spikes."""
        first, most_spikes = self._first_steps(stimulus, simulator or simulator_of(self.graph))
        times, errors = {}, {}
        for one in self.populations:
            times[one.name] = stimulus.start[:, None] + (first[one.name] + one.offset) * self.step
            # Of a spike after the run, it is only known that it comes no sooner.
            end = stimulus.start[:, None] + (stimulus.steps + one.offset) * self.step
            gaps = times[one.name].minimum(end) - stimulus.expected[one.name].minimum(end)
            errors[one.name] = float(gaps.abs().max()) / self.step
        on_time = all(
            errors[one.name] <= one.error + depth * FLOAT32_DRIFT
            for depth, one in enumerate(self.populations, 1)
        )
        decisions, exact = self._decisions(stimulus, times), stimulus.decisions
        agreeing = None if decisions is None or exact is None else int(decisions.eq(exact).sum())
        return Replay(times, errors, most_spikes, on_time and most_spikes <= 1, decisions, agreeing)

    def _decisions(self, stimulus: Stimulus, times: dict[str, Tensor]) -> Tensor | None:
        return None

    def _first_steps(self, stimulus: Stimulus, name: SimulatorName) -> tuple[dict[str, Tensor], int]:
        values = sum(math.prod(node.output_type["output"]) for node in self.graph.nodes.values())
        delays = sum(node.delay.sum() for node in self.graph.nodes.values() if hasattr(node, "delay"))
        waiting = delays / self.graph.metadata["dt"]
        at_once = 1 if importer(name).takes_one_sample else max(1, int(_VALUES_AT_ONCE / (values + waiting)))
        first = {key: torch.full_like(times, math.inf) for key, times in stimulus.expected.items()}
        batches, most_spikes = list(pieces(range(len(stimulus.start)), at_once)), 0
        with progress(f"running {importer(name).title}", stimulus.steps * len(batches), "step") as bar:
            for rows in batches:
                simulator = Simulator(self.graph, name)
                counts = {key: torch.zeros(steps[rows].shape) for key, steps in first.items()}
                for step, frame in enumerate(stimulus._of_samples(rows).frames()):
                    simulator(frame)
                    for key, fired in simulator.spikes.items():
                        first[key][rows].masked_fill_((fired > 0) & (counts[key] == 0), step)
                        counts[key] += fired
                    bar.update()
                most_spikes = max(most_spikes, *(int(count.max()) for count in counts.values()))
        return first, most_spikes

    def __repr__(self) -> str:
        sizes = ", ".join(f"{one.name}: {one.size:,}" for one in self.populations)
        return f"{type(self).__name__}({sizes}; step={self.step:.3g})"


def checked_step(step: float) -> float:
    if not 0 < step < math.inf:
        raise ValueError(f"step must be finite and above zero, not {step}")
    return float(step)


def checked_steps(steps: float, step: float) -> int:
    if not steps <= MAX_STEPS:
        raise ValueError(
            f"the run needs {steps:,.0f} steps of {step:.3g}, past the limit of {MAX_STEPS:,}; "
            "use a longer step"
        )
    return math.ceil(steps)


def timing(step: float, populations: list[Population]) -> dict[str, Any]:
    """The metadata that turns steps into times."""
    return {"dt": DT, "step": step, "offsets": {one.name: one.offset for one in populations}}
