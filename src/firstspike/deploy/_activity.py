"""How many spikes a network spends."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from firstspike._graph.description import Description
from firstspike._graph.evaluation import evaluate, forward, rows_at_once
from firstspike._graph.primitives import Spiking
from firstspike._graph.reading import read_for
from firstspike._graph.stages import Stage
from firstspike.deploy._samples import as_rows, spiking_stages
from firstspike.deploy._subgraphs import subgraph


@dataclass(frozen=True, repr=False)
class SpikeCount:
    """For each spiking layer (or level of a graph), its `neurons` and its mean spikes per sample.

    `early` spikes come from a crossing of the threshold and `forced` ones from the deadline. Hardware that
    shares a clock need not send the forced ones. A layer that acts on several rows has neurons for each.
    """

    neurons: tuple[int, ...]
    early: tuple[float, ...]
    forced: tuple[float, ...]

    @property
    def per_neuron(self) -> float:
        return (sum(self.early) + sum(self.forced)) / sum(self.neurons)

    @property
    def early_per_neuron(self) -> float:
        return sum(self.early) / sum(self.neurons)

    def __repr__(self) -> str:
        return (
            f"SpikeCount({sum(self.neurons):,} neurons, {self.per_neuron:.3g} spikes per neuron in the "
            f"whole run, {self.early_per_neuron:.3g} before the deadline)"
        )


@torch.no_grad()
def count_spikes(network: nn.Module | Description, x: Any) -> SpikeCount:
    """The spikes of every spiking neuron, averaged over the samples `x [..., inputs]`.

    It counts the whole run, also after the decision. `train` and `predict` count only the hidden spikes
    before the decision, and `cost` gives both.

    Here the second neuron would fire at 5, so its deadline fires it:

    >>> from firstspike import SpikeLayer
    >>> layer = SpikeLayer.from_values([[1.0], [0.2]], [1, 1], deadline=2)
    >>> count_spikes(layer, [[0.0]])
    SpikeCount(2 neurons, 1 spikes per neuron in the whole run, 0.5 before the deadline)
    """
    reading = read_for(network, x)
    spiking = spiking_stages(reading.stages)
    rows, _ = as_rows(reading, x)
    if not len(rows):
        raise ValueError("x holds no samples")
    # The rows and positions of a layer hold the same neurons, and the levels of a graph do not.
    counts = {(stage.layer, stage.rows[0]): np.zeros(3) for stage, _ in spiking}

    def counted(stage: Stage, values: Tensor) -> Tensor:
        times = forward(stage, values)
        if isinstance(neurons := stage.primitive, Spiking):
            early = int((times < neurons.end).sum())
            counts[stage.layer, stage.rows[0]] += times.numel(), early, int(times.isfinite().sum()) - early
        return times

    # What reads the last spikes does not run, since it may not take a silent neuron.
    last, _ = spiking[-1]
    front = subgraph(reading.steps, reading.stages[: last.index + 1], np.arange(rows.shape[1]), last.nodes)
    for chunk in rows.split(rows_at_once(front)):
        evaluate(front, chunk, counted)
    sizes, early, forced = (np.array(list(counts.values())) / len(rows)).T.tolist()
    return SpikeCount(tuple(map(round, sizes)), tuple(early), tuple(forced))
