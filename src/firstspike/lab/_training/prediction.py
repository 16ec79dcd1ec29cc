"""A network's answers for a user's samples."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from firstspike._graph.image_layout import ImageShape, rearranged
from firstspike._graph.legend import legend_of
from firstspike._graph.reading import read_at
from firstspike._modules.chains import chain_of
from firstspike._modules.events import Events
from firstspike._modules.parameters import SpikeParameters
from firstspike._modules.sequence import Network
from firstspike._modules.time_norm import TimingRule
from firstspike._runtime.module_tables import DEPEND_ON_THE_MODE
from firstspike._support.csv import write_csv
from firstspike._support.progress import progress
from firstspike.lab._data.dataset import Inputs
from firstspike.lab._data.network_layout import network_layout, takes
from firstspike.lab._training.devices import batch_for
from firstspike.lab._training.time_flow import decider_of
from firstspike.network._decision_cost import DecisionCost, watched

_BATCH = 1024


@dataclass(frozen=True, eq=False, repr=False)
class Predictions:
    """A network's outputs and classes for some inputs."""

    inputs: Inputs
    outputs: Tensor
    """`[samples, outputs]`: logits, or spike times."""
    outputs_are_times: bool
    class_names: tuple[str, ...]
    classes: Tensor
    """The largest logit, the first spike or what the legend names. -1 where two tie, or none fires."""
    cost: DecisionCost | None = None
    """The time and the spikes that each decision took, if the outputs are those of spiking layers."""

    @property
    def accuracy(self) -> float | None:
        """The score of the samples that have a label. Of the training table, only held-out rows count."""
        held_out = self.inputs.is_held_out
        return self._score(slice(None) if held_out is None else held_out.nonzero()[:, 0])

    @property
    def training_accuracy(self) -> float | None:
        """The score of the rows that training did not hold out, if the inputs are the training table."""
        held_out = self.inputs.is_held_out
        return None if held_out is None else self._score((~held_out).nonzero()[:, 0])

    def _score(self, rows: Tensor | slice) -> float | None:
        if self.inputs.labels is None:
            return None
        classes, labels = self.classes[rows], self.inputs.labels[rows]
        return (
            int((classes == labels)[labels >= 0].sum()) / known
            if (known := int((labels >= 0).sum()))
            else None
        )

    def __repr__(self) -> str:
        score = "" if self.accuracy is None else f", accuracy {self.accuracy:.2%}"
        return f"Predictions({self.inputs.name}: {len(self.inputs):,} samples{score})"

    def records(self) -> Iterator[dict[str, Any]]:
        """For each sample: `sample`, `line` or `file`, `prediction`, `label`, `outputs` (None: no spike)."""
        names, own_names = (*self.class_names, None), self.inputs.sample_names or range(len(self.inputs))
        for sample, (chosen, outputs) in enumerate(zip(self.classes.tolist(), self.outputs, strict=True)):
            record: dict[str, Any] = {"sample": own_names[sample]}
            if self.inputs.lines is not None:
                record["line"] = int(self.inputs.lines[sample])
            if self.inputs.files is not None:
                record["file"] = self.inputs.files[sample]
            record["prediction"] = names[chosen]
            if self.inputs.labels is not None:
                record["label"] = names[self.inputs.labels[sample]]
            yield record | {"outputs": [None if value == math.inf else value for value in outputs.tolist()]}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the records as CSV, with a column for each output. No name in it can become a formula."""
        kind = "time" if self.outputs_are_times else "logit"
        names = self.class_names[-self.outputs.shape[1] :]  # A single logit speaks for the second class.
        header = [*next(self.records())][:-1] + [f"{kind} {name}" for name in names]
        write_csv(path, header, ([*one.values()][:-1] + one["outputs"] for one in self.records()))


@torch.no_grad()
def predict(network: nn.Module, inputs: Inputs) -> Predictions:
    """Run a network, in eval mode, on what `load_inputs` returns. Each batch goes to the network's device."""
    for name, module in network.named_modules():
        if module.training and isinstance(module, (*DEPEND_ON_THE_MODE, TimingRule)):
            where = f"layer {name} ({type(module).__name__})"
            raise ValueError(f"{where} is in training mode; call .eval() on the network first")
    layout = network_layout(network, inputs.image_shape) or inputs.image_shape
    samples = _as_taken(network, rearranged(inputs.x, inputs.image_shape, layout), layout)
    legend = legend_of(network)
    decider, batches = decider_of(network, samples), []
    spikes = any(isinstance(module, SpikeParameters) for module in network.modules())
    times = decider.smallest_wins and (spikes or legend.decision is None)
    costs: list[DecisionCost] = []
    with progress("predicting", len(inputs), "sample") as bar:
        for x in samples.split(_BATCH):
            given = batch_for(network, x)
            found, hidden = watched(network, given) if times and spikes else (network(given), None)
            if hidden is not None:
                costs.append(DecisionCost.of(found, hidden))
            batches.append(found.as_subclass(Tensor).to(x.device))
            bar.update(len(x))
    outputs = torch.cat(batches)
    if not times and not (finite := outputs.isfinite().all(1)).all():
        raise ValueError(f"the output for sample {int(finite.int().argmin())} is not finite")
    names = legend.names_of_classes(decider.class_count)
    return Predictions(
        inputs,
        outputs,
        times,
        names,
        decider.classes(outputs),
        DecisionCost.joined(costs) if costs else None,
    )


def _as_taken(network: nn.Module, x: Tensor, layout: ImageShape | None) -> Tensor:
    """Flat samples as they are, or as images for a module that takes only those."""
    if isinstance(x, Events):
        return x
    if x.ndim != 2 or isinstance(network, Network) or chain_of(network) is not None or takes(network, x[0]):
        return x
    return x.reshape(len(x), *read_at(network, layout or x.shape[1:]).input_shape)
