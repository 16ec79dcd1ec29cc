"""The spikes and synaptic operations of a network, by the definitions of NeuroBench."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from firstspike._graph.description import Description
from firstspike._graph.evaluation import evaluate, forward, rows_at_once
from firstspike._graph.operation import Operation
from firstspike._graph.ops import Affine, Graph
from firstspike._graph.ops.convolution import Convolution, OnPatches
from firstspike._graph.ops.spike import SpikingOperation
from firstspike._graph.primitives import Extreme, Hinge, Linear, Spiking
from firstspike._graph.reading import read_for
from firstspike._graph.stages import Stage
from firstspike._support.progress import progress
from firstspike.deploy._samples import as_rows, spiking_stages

# What a node sends: a reference, which is a bias, a spike that a deadline forced, or a spike of its own.
_REFERENCE, _FORCED, _OWN = 0, 1, 2


@dataclass(frozen=True, eq=False, repr=False)
class RunCost:
    """What `cost` counted. Each tensor has a whole number for each sample.

    The decision is the first output spike. A network with an affine readout decides after its last spike.
    """

    spikes: Tensor
    """The spikes of neurons that reach their threshold, in the whole run."""
    spikes_before_decision: Tensor
    accumulates: Tensor
    """NeuroBench's effective ACs: one for each spike, of an input too, at each synapse that is not zero."""
    accumulates_before_decision: Tensor
    forced_spikes: Tensor
    """The spikes at a deadline, which hardware with a shared clock need not send. They are counted apart."""
    forced_accumulates: Tensor
    multiply_adds: Tensor
    """NeuroBench's effective MACs in affine layers: products in which neither factor is zero."""
    neurons: int
    twin_multiply_adds: int
    """NeuroBench's dense operations of a ReLU network with the same connections."""

    def means(self) -> dict[str, float]:
        """The mean of each count over the samples."""
        counts = ((one.name, getattr(self, one.name)) for one in fields(self))
        return {name: float(one.double().mean()) if isinstance(one, Tensor) else one for name, one in counts}

    def __repr__(self) -> str:
        mean = self.means()
        return (
            f"RunCost({mean['spikes']:,.1f} spikes and {mean['accumulates']:,.1f} accumulates in all, "
            f"{mean['spikes_before_decision']:,.1f} and {mean['accumulates_before_decision']:,.1f} before "
            f"the decision, {mean['multiply_adds']:,.1f} multiply-adds; "
            f"the twin has {self.twin_multiply_adds:,})"
        )


@torch.no_grad()
def cost(network: nn.Module | Description, x: Any) -> RunCost:
    """Count the spikes and the synaptic operations of any spiking network, for each of the samples `x`.

    As in NeuroBench, biases, padding, normalisation and pooling take no synaptic operation. A steady current
    is a bias. Here the first output fires at 1, before the second input arrives:

    >>> from firstspike import SpikeLayer
    >>> counts = cost(SpikeLayer.from_values([[1, 0], [0.5, 1]], [1, 1]), [[0.0, 1.5]])
    >>> counts.accumulates.tolist(), counts.accumulates_before_decision.tolist(), counts.twin_multiply_adds
    ([3], [2], 4)
    """
    reading = read_for(network, x)
    description = reading.description
    neurons = sum(one.units for _, one in spiking_stages(description.stages))
    rows, _ = as_rows(reading, x)
    if not len(rows):
        raise ValueError("x holds no samples")
    counts = []
    with progress("counting", len(rows), "sample") as bar:
        for chunk in rows.split(rows_at_once(description)):
            counts.append(_Counter(description, chunk).counts)
            bar.update(len(chunk))
    twin = sum(_connections(layer, len(sources)) for _, layer, sources in description.wiring())
    return RunCost(*torch.cat(counts, 1).long(), neurons, twin)  # type: ignore[call-arg]


class _Counter:
    """Runs some samples, and follows what each node sends. `counts` has the rows of a `RunCost`."""

    def __init__(self, description: Description, x: Tensor) -> None:
        self.layers, self.counts = description.layers, x.new_zeros(7, len(x))
        is_a_race = description.gives_times and description.smallest_wins
        self.decision = evaluate(description, x).amin(1, keepdim=True) if is_a_race else math.inf
        evaluate(description, torch.stack([x, torch.full_like(x, _OWN)]), self._step)

    def _step(self, stage: Stage, given: Tensor) -> Tensor:
        (x, heard), unit = given, stage.primitive
        values = forward(stage, x)
        sent = torch.full_like(values, _OWN if len(stage.sources) else _REFERENCE)
        if isinstance(unit, Spiking):
            sent[values >= unit.end] = _FORCED
            self._count_spikes(unit, x, heard, values)
        elif isinstance(unit, Extreme):
            windows = x.unflatten(1, (unit.count, -1))
            winners = (unit.sign * windows).argmax(2, keepdim=True)
            sent = heard.view_as(windows).gather(2, winners)[..., 0]
        elif isinstance(unit, Hinge):
            sent = heard
        elif isinstance(unit, Linear) and isinstance(self.layers[stage.layer], Affine | Convolution):
            products = Linear((unit.kernels != 0) * 1.0, 0 * unit.bias, unit.patches)
            self.counts[6] += products.forward((x != 0).double()).sum(1)
        return torch.stack([values, sent])

    def _count_spikes(self, neurons: Spiking, t: Tensor, heard: Tensor, times: Tensor) -> None:
        synapses = torch.from_numpy(neurons.weight != 0)
        fan_out, own, fired = synapses.sum(0).double(), (heard == _OWN) & (t < math.inf), times < neurons.end
        if neurons.delay is None:
            in_time = (own & (t < self.decision)).double() @ fan_out
        else:
            # An operation is done when its spike arrives, so each synapse is judged by itself.
            left = (self.decision - t).where(own, -math.inf)
            delays = torch.from_numpy(neurons.delay).where(synapses, math.inf).T.sort().values.contiguous()
            in_time = torch.searchsorted(delays, left.T.contiguous()).sum(0)
        self.counts[:6] += torch.stack(
            [
                fired.sum(1),
                (fired & (times < self.decision)).sum(1),
                own.double() @ fan_out,
                in_time,
                (~fired & (times < math.inf)).sum(1),
                ((heard == _FORCED) & (t < math.inf)).double() @ fan_out,
            ]
        )


def _connections(layer: Operation, sources: int) -> int:
    """Count a layer's products for one sample. Zeros that only lay out the wiring are no connections."""
    if not isinstance(layer, Affine | Convolution | SpikingOperation):
        return 0
    is_wiring = isinstance(layer, Graph) or sources > 1 or getattr(layer, "rest", None) is not None
    present = (layer.weight != 0 if is_wiring else np.ones(layer.weight.shape, bool)).reshape(
        len(layer.weight), -1
    )
    if not isinstance(layer, OnPatches):
        return int(present.sum()) * vars(layer)["rows"]
    patches = layer.patches(np.zeros(layer.rows * math.prod(layer.view), np.int64))
    return int((patches >= 0).sum(0) @ present.sum(0)) // layer.groups
