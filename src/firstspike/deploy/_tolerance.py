"""A network's accuracy with few bits, a time step, jitter or mismatch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from firstspike._graph.building import build
from firstspike._graph.decider import NO_CLASS, Decider
from firstspike._graph.description import Description
from firstspike._graph.evaluation import evaluate
from firstspike._graph.ops import Latency
from firstspike._graph.reading import read, read_for
from firstspike._modules.box import boxes_unchecked
from firstspike._modules.events import Events
from firstspike._modules.hardware import Hardware, mismatched, quantize, spiking_layers
from firstspike._modules.silence import SilentInputError
from firstspike._runtime.random_stream import Stream
from firstspike._support.arrays import Floats
from firstspike._support.progress import progress
from firstspike.deploy._samples import as_rows, checked_labels, spiking_stages
from firstspike.deploy._subgraphs import subgraph
from firstspike.network._all_spiking import time_unit

MOST_TRIALS = 1000

_BITS = (2, 3, 4, 5, 6, 8)
_TIMES = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
_MISMATCHES = (0.02, 0.05, 0.1, 0.2, 0.5)
_BATCH = 512


@dataclass(frozen=True, eq=False)
class Curve:
    """Accuracy against one limit of hardware."""

    levels: tuple[float, ...]
    accuracies: Floats
    """`[levels, trials]`. What is not random has one trial."""

    @property
    def mean(self) -> Floats:
        return self.accuracies.mean(1)


@dataclass(frozen=True, eq=False, repr=False)
class Tolerance:
    """What `tolerance` measured."""

    exact: float
    """The accuracy of the network as it is."""
    curves: dict[str, Curve]
    """The curves of `weight_bits`, `time_step`, `jitter` and `mismatch`, each alone."""

    def __repr__(self) -> str:
        return f"Tolerance({self.exact:.2%} exact; {', '.join(self.curves)})"


@torch.no_grad()
def tolerance(
    network: nn.Module | Description,
    x: Any,
    labels: Any,
    *,
    weight_bits: Sequence[int] | None = None,
    time_step: Sequence[float] | None = None,
    jitter: Sequence[float] | None = None,
    mismatch: Sequence[float] | None = None,
    trials: int = 5,
    seed: int = 0,
) -> Tolerance:
    """The accuracy on samples `x [..., inputs]` against each limit of hardware. A tie or silence is wrong.

    Args:
        weight_bits, time_step, jitter, mismatch: The levels to try, with the meanings of `lab.Recipe`.
            By default a range of each, with times in proportion to the spread of the input spikes.
        trials: Draws of the jitter and the mismatch. Each trial's thresholds hold for all samples.

    A clock with a step of 0.5 ties the second of these two races:

    >>> from firstspike import SpikeLayer
    >>> race = SpikeLayer.from_values([[1, 0], [0, 1]], [1, 1])
    >>> result = tolerance(race, [[0.0, 0.5], [0.1, 0.0]], [0, 1], time_step=[0.1, 0.5], trials=1)
    >>> result.exact, result.curves["time_step"].mean.tolist()
    (1.0, [1.0, 0.5])
    """
    if not 1 <= trials <= MOST_TRIALS:
        raise ValueError(f"trials must be from 1 to {MOST_TRIALS:,}, not {trials}")
    reading = read(network) if isinstance(x, Events) else read_for(network, x)
    rows, batch = (x.to("cpu"), (len(x),)) if isinstance(x, Events) else as_rows(reading, x)
    description = reading.description
    decider = description.module_decider
    labels = checked_labels(labels, batch, decider.class_count)
    unit = _unit(description, rows[:_BATCH])
    times = [float(f"{unit * share:.1g}") for share in _TIMES]
    wanted: dict[str, Any] = {
        "weight_bits": _BITS if weight_bits is None else weight_bits,
        "time_step": times if time_step is None else time_step,
        "jitter": times if jitter is None else jitter,
        "mismatch": _MISMATCHES if mismatch is None else mismatch,
    }
    chips = {
        name: [Hardware(**{name: one}) for one in sorted(set(levels))] for name, levels in wanted.items()
    }
    if empty := [name for name, levels in chips.items() if not levels]:
        raise ValueError(f"{empty[0]} needs at least one level")
    repeats = {name: trials if any(one.is_random for one in chips[name]) else 1 for name in chips}
    dtype = torch.float64 if reading.dtype == torch.float64 else torch.float32

    def accuracy(hardware: Hardware, trial: int) -> float:
        # Each level gets the same draws, so that its curve shows the level and not the luck.
        with Stream.of(seed, trial).drawing():
            module = build(description, dtype)
            quantize(module, hardware.weight_bits)
            for layer in spiking_layers(module) if hardware.mismatch else []:
                layer.assign(threshold=mismatched(layer.threshold, hardware.mismatch))
            # The samples were checked. What a limit of hardware then does to a converted network is measured.
            with replace(hardware, weight_bits=None, mismatch=0.0).running(module), boxes_unchecked():
                decided = torch.cat([_decided(module, one, decider) for one in rows.split(_BATCH)])
        bar.update()
        return int((decided == labels).sum()) / len(labels)

    with progress("measuring", 1 + sum(len(chips[name]) * repeats[name] for name in chips), "run") as bar:
        exact = accuracy(Hardware(), 0)
        curves = {
            name: Curve(
                tuple(getattr(one, name) for one in levels),
                np.array([[accuracy(one, trial) for trial in range(repeats[name])] for one in levels]),
            )
            for name, levels in chips.items()
        }
    return Tolerance(exact, curves)


def _decided(module: nn.Module, rows: Any, decider: Decider) -> Tensor:
    """A sample on which a neuron falls silent before an affine layer has no decision."""
    try:
        return decider.classes(module(rows).as_subclass(Tensor))
    except SilentInputError:
        if len(rows) == 1:
            return torch.tensor([NO_CLASS])
        return torch.cat([_decided(module, half, decider) for half in rows.split(-(-len(rows) // 2))])


def _unit(description: Description, rows: Any) -> float:
    """The duration of a latency code, or else the usual spread of the spikes that come in."""
    if isinstance(rows, Events):
        return time_unit(rows)
    first = spiking_stages(description.stages)[0][0].layer
    for layer in description.layers[:first]:
        if isinstance(layer, Latency):
            return layer.duration
    before = (stage for stage in description.stages if stage.layer < first)
    heard = description.nodes[description.sources[first][0]]
    return time_unit(evaluate(subgraph(description, before, np.arange(description.inputs), heard), rows))
