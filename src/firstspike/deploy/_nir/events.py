"""Events as the input of an exported graph, in which a channel then spikes as often as its input does."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from firstspike._graph.primitives import Spiking
from firstspike._modules.events import Events
from firstspike.deploy._nir.export import Stimulus
from firstspike.deploy._nir.simulators import Importer
from firstspike.neuron import spike_times

MOST_REPEATS = 10_000
"""The inhibition that keeps a neuron from firing again outweighs this many events of each input."""


@dataclass(frozen=True, eq=False, repr=False)
class EventStimulus(Stimulus):
    """`input_steps` is `[samples, events]`. Events of one channel and step add up in their frame."""

    input_channels: Tensor = field(kw_only=True)
    """The channel of each of the `input_steps`."""
    channels: int = field(kw_only=True)

    def _frame(self, step: int) -> Tensor:
        due = self.input_steps == step
        return torch.zeros(len(due), self.channels).scatter_add_(1, self.input_channels, due.float())

    def _of_samples(self, rows: slice) -> Self:
        return replace(super()._of_samples(rows), input_channels=self.input_channels[rows])

    def __repr__(self) -> str:
        return f"Stimulus({len(self.start):,} samples, {self.channels:,} channels, {self.steps:,} steps)"


def fired_by(events: Events, neurons: Spiking) -> Tensor:
    """The exact times `[samples, neurons]` of the first layer."""
    values: tuple[Any, ...] = neurons.weight, neurons.threshold, neurons.delay, neurons.deadline
    batches = (batch.padded() for batch in events.split(len(events)))
    return torch.cat(
        [spike_times(t, *values, index=index, **neurons.response.constants) for t, index in batches]
    )


def check_single_spikes(events: Events, neurons: Spiking, step: float, simulator: Importer) -> None:
    """Refuse events that could make a neuron of the first layer fire twice in this simulator."""
    counts = events.counts()
    if (most := int(counts.max())) > MOST_REPEATS:
        sample, sender = divmod(int(counts.argmax()), events.inputs)
        raise ValueError(
            f"input {sender} sends {most:,} events in sample {sample}; the limit is {MOST_REPEATS:,}"
        )
    if simulator.counts_spikes:
        speed = float((counts.numpy() @ neurons.weight.clip(min=0).T / neurons.threshold).max())
        if speed * step > 1:
            raise ValueError(
                f"on these events, {simulator.title} could let a neuron fire several times at once in steps "
                f"of {step:.3g}; use at most {1 / speed:.3g}"
            )
