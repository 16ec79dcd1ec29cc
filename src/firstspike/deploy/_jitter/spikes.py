"""Which spikes jitter moves, and what follows them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from firstspike._graph.decider import Decider
from firstspike._graph.evaluation import evaluate, forward
from firstspike._graph.ops import SpikeConvolution
from firstspike._graph.primitives import Repeated, Spiking
from firstspike._graph.reading import TracedNetwork
from firstspike._graph.stages import Gather, Stage
from firstspike._support.arrays import Indices, Mask
from firstspike.deploy._samples import spiking_stages
from firstspike.deploy._subgraphs import Subgraph, subgraph, with_patches_joined

_LARGEST_READOUT = 1 << 24


@dataclass(frozen=True, eq=False)
class JitteredSpikes:
    """The module's own steps, cut where jitter comes in. Shifts have a column for each value of `moving`."""

    still: Subgraph
    """What no jitter reaches, which is computed once."""
    moving: Subgraph
    readout: Subgraph
    """The affine stages at the end, if the outputs all come from such."""
    columns: dict[int, slice]
    """The columns of each block of `moving`. An affine step within a layer has none."""
    inputs: Indices
    """The columns of the input spikes."""
    neurons: tuple[Indices, ...]
    """The columns of each spiking layer's neurons."""
    jittered: Tensor
    """One for each column that jitter moves, and otherwise zero."""
    decider: Decider

    @classmethod
    def of(cls, reading: TracedNetwork, every_neuron: bool) -> "JitteredSpikes":
        steps, stages, outputs = reading.steps, reading.stages, reading.steps.output_nodes
        spiking = [stage for stage, _ in spiking_stages(stages)]
        inputs = _input_spikes(reading, spiking)
        moves = _following(reading, np.concatenate([inputs, *(stage.nodes for stage in spiking)]))
        last = _affine_end(reading, [stage for stage in stages if stage in moves])
        middle = [stage for stage in stages if stage in moves and stage not in last]
        ends = _taken(last, outputs) if last else outputs
        given = _taken(middle, np.concatenate([inputs, ends]))
        moving = subgraph(steps, with_patches_joined(middle), given, ends)

        final = {stage.layer: stage for stage in moving.stages}
        shown = [one for one in moving.stages if not one.primitive.is_affine or final[one.layer] is one]
        blocks = {0: np.arange(len(given))} | {stage.index + 1: stage.nodes for stage in shown}
        nodes = np.concatenate(list(blocks.values()))
        starts = {block: int(nodes.searchsorted(held[0])) for block, held in blocks.items()}
        entering, *neurons = (
            nodes.searchsorted(moving.node_of[one]) for one in (inputs, *_neurons(reading, spiking))
        )
        jittered = torch.zeros(len(nodes), dtype=torch.float64)
        jittered[np.concatenate([entering, *neurons]) if every_neuron else entering] = 1
        return cls(
            subgraph(
                steps, (stage for stage in stages if stage not in moves), np.arange(steps.inputs), given
            ),
            moving,
            subgraph(steps, last, ends, outputs),
            {block: slice(start, start + len(blocks[block])) for block, start in starts.items()},
            entering,
            tuple(neurons),
            jittered,
            reading.description.decider,
        )

    @cached_property
    def jittered_nodes(self) -> Tensor:
        """The same as `jittered`, for each node of `moving`."""
        sizes = self.moving.inputs, *(len(stage.nodes) for stage in self.moving.stages)
        blocks = (
            self.jittered[self.columns[block]] if block in self.columns else self.jittered.new_zeros(size)
            for block, size in enumerate(sizes)
        )
        return torch.cat(list(blocks))

    @cached_property
    def end_nodes(self) -> Indices:
        """The nodes of `moving` that it returns."""
        blocks = enumerate([np.arange(self.moving.inputs), *(stage.nodes for stage in self.moving.stages)])
        return self.moving.result.of(dict(blocks))

    def carry(
        self,
        given: Any,
        step: Callable[[Stage, Any], Any],
        shift: Callable[[Any, slice], Any],
        seen: list[tuple[Any, Any]] | None = None,
    ) -> Any:
        """Evaluate `moving`, where `shift` moves the values of some columns.

        `seen` collects the values of each block, before and after their shift.
        """

        def shifted(values: Any, block: int) -> Any:
            columns = self.columns.get(block)
            moved = values if columns is None or not self.jittered[columns].any() else shift(values, columns)
            if seen is not None:
                seen.append((values, moved))
            return moved

        return evaluate(self.moving, shifted(given, 0), lambda one, x: shifted(step(one, x), one.index + 1))

    def outputs(
        self, given: Tensor, shifts: Tensor | None = None, raised: Tensor | None = None, mismatch: float = 0.0
    ) -> Tensor:
        """The network's output for each class, from the values of `still` and in their dtype.

        Each threshold is higher by the share `mismatch` where `raised [rows, columns]` is one, and otherwise
        lower. The gradient of `raised` is that of the neuron's spike.
        """

        def step(stage: Stage, x: Tensor) -> Tensor:
            if raised is None or not mismatch or not isinstance(unit := stage.primitive, Spiking | Repeated):
                return forward(stage, x)
            own = raised[:, self.columns[stage.index + 1]]
            high, low = (unit.with_thresholds_times(1 + side * mismatch).forward(x) for side in (1, -1))
            return high.where(own > 0, low) + (own - own.detach())

        ends = self.carry(given, step, lambda x, columns: x if shifts is None else x + shifts[:, columns])
        return self.decider.per_class(evaluate(self.readout, ends).as_subclass(Tensor))

    def values(self, given: Tensor) -> Tensor:
        """The value of every column, without jitter."""
        return evaluate(self.moving, given, result=Gather(tuple(self.columns), None))


def _marked(reading: TracedNetwork, nodes: Indices) -> Mask:
    marks = np.zeros(reading.steps.size, bool)
    marks[nodes] = True
    return marks


def _following(reading: TracedNetwork, nodes: Indices) -> set[Stage]:
    """The stages that these nodes reach."""
    reached, found = _marked(reading, nodes), set()
    for stage in reading.stages:
        if reached[stage.sources].any():
            reached[stage.nodes] = True
            found.add(stage)
    return found


def _input_spikes(reading: TracedNetwork, spiking: list[Stage]) -> Indices:
    """The first spiking layer's inputs, and then those of the others that come from no spike and are new."""
    steps, neurons = reading.steps, np.concatenate([stage.nodes for stage in spiking])
    heard = (sources for _, step, sources in steps.wiring() if step.spikes)
    first, *others = (np.concatenate([steps.nodes[one] for one in sources]) for sources in heard)
    later = np.concatenate([first[:0], *others])
    known = np.concatenate([first, neurons, *(stage.nodes for stage in _following(reading, neurons))])
    return np.concatenate([first, _once(later[~_marked(reading, known)[later]])])


def _affine_end(reading: TracedNetwork, stages: list[Stage]) -> list[Stage]:
    """The stages that reach the outputs through affine stages alone, unless their matrix is large."""
    outputs, found = reading.steps.output_nodes, list[Stage]()
    is_bent = _marked(reading, outputs[:0])
    for stage in reversed(stages):
        if stage.primitive.is_affine and not is_bent[stage.nodes].any():
            found.insert(0, stage)
        else:
            is_bent[stage.sources] = True
    if not found or not _marked(reading, np.concatenate([stage.nodes for stage in found]))[outputs].all():
        return []
    room = max(len(_taken(found, outputs)), *(stage.primitive.room for stage in found))
    most = max(_LARGEST_READOUT, sum(stage.primitive.synapses for stage in found))
    return found if len(outputs) * room <= most else []


def _taken(stages: list[Stage], wanted: Indices) -> Indices:
    """The nodes that the stages read or that are wanted, and that the stages do not make themselves."""
    nodes = _once(np.concatenate([wanted, *(stage.sources for stage in stages)]))
    return nodes[~np.isin(nodes, np.concatenate([stage.nodes for stage in stages]))]


def _once(nodes: Indices) -> Indices:
    return nodes[np.sort(np.unique(nodes, return_index=True)[1])]


def _neurons(reading: TracedNetwork, spiking: list[Stage]) -> list[Indices]:
    """The nodes of each layer's neurons, row by row or as a convolution returns them."""
    seen: Counter[tuple[int, int]] = Counter()
    layers: dict[int, dict[tuple[int, int], int]] = {}
    for stage in spiking:
        level = stage.layer, int(stage.rows[0])
        places = ((seen[level], neuron) for neuron in stage.rows.tolist())
        layers.setdefault(stage.layer, {}).update(zip(places, stage.nodes.tolist(), strict=True))
        seen[level] += 1
    steps = reading.steps
    convolved = {
        reading.layer_of[index]: steps.nodes[index]
        for index, step, _ in steps.wiring()
        if isinstance(step, SpikeConvolution)
    }
    return [
        convolved.get(layer, np.array([nodes[place] for place in sorted(nodes)]))
        for layer, nodes in layers.items()
    ]
