"""An acyclic graph of spiking neurons is one layer, with a stage for each level of the graph."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from firstspike._graph.operation import Shape, in_rows, matrix_rows, reads
from firstspike._graph.ops.spike import SpikingOperation
from firstspike._graph.stages import Lowering, Stage
from firstspike._graph.tape import Tape, Traced, constant
from firstspike._modules.spike_graph import SpikeGraph, graph_levels
from firstspike._support.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Graph(SpikingOperation):
    """A `SpikeGraph` as a layer. The graph's nodes are its inputs and then its neurons.

    `weight`, `delay` and the pattern are `[neurons, nodes]`, and `outputs` lists the nodes that the layer
    returns.
    """

    weight: Floats
    threshold: Floats
    outputs: Indices
    delay: Floats | None = None
    deadline: float | None = None
    rows: int = 1
    tau_mem: float | None = None
    tau_syn: float | None = None

    kind = "graph"

    @property
    def inputs(self) -> int:
        return self.weight.shape[1] - len(self.weight)

    def output_shape(self, *shapes: Shape) -> Shape:
        matrix_rows(self.weight, shapes[0], self.rows, len(self.weight) if self.weight.ndim else 0)
        self.check_neurons()
        outputs, nodes = self.outputs, self.weight.shape[1]
        if outputs.ndim != 1 or not outputs.size or outputs.min() < 0 or outputs.max() >= nodes:
            raise ValueError(f"outputs must list at least one node from 0 to {nodes - 1}")
        graph_levels(self.weight != 0)
        return in_rows(self.rows, len(outputs))

    def lower(self, lowering: Lowering, *sources: Indices) -> Indices:
        nodes = np.pad(sources[0].reshape(self.rows, -1), [(0, 0), (0, len(self.weight))])
        for rows, columns in graph_levels(self.weight != 0):
            block = np.ix_(rows, columns)
            delay = None if self.delay is None else self.delay[block]
            level = self.neurons(self.weight[block], self.threshold[rows], delay)
            for own in nodes:
                own[self.inputs + rows] = lowering.add(level, own[columns], rows, columns)
        return nodes[:, self.outputs].ravel()

    def pattern(self, shape: Shape, stages: Sequence[Stage], states: Sequence[np.ndarray]) -> np.ndarray:
        batch = states[0].shape[:-2]
        whole = np.zeros((*batch, self.rows, *self.weight.shape), bool)
        for number, (stage, causal) in enumerate(zip(stages, states, strict=True)):
            whole[..., number % self.rows, stage.rows[:, None], stage.columns] = causal
        return whole.reshape(*batch, *in_rows(self.rows, *self.weight.shape))

    @property
    def view(self) -> Shape | None:
        return None if self.rows == 1 else (self.inputs,)

    def module(self, dtype: torch.dtype, *, signed: bool = False, edges: Any = None) -> nn.Module:
        """Make a `SpikeGraph` with the given `edges`, or else with one for each weight that is not zero."""
        if edges is None:
            rows, sources = np.nonzero(self.weight)
        elif edges.shape[1:] == (2,) and 0 <= edges.min() <= edges.max() < self.weight.shape[1]:
            rows, sources = (edges[:, 1] - self.inputs).clip(min=-1), edges[:, 0]
        else:
            raise ValueError("edges must be pairs of the graph's nodes")
        return SpikeGraph(
            self.inputs,
            np.column_stack([sources, self.inputs + rows]),
            self.outputs,
            weight=self.weight[rows, sources],
            threshold=self.threshold,
            delay=None if self.delay is None else self.delay[rows, sources],
            signed=signed,
            deadline=self.deadline,
            dtype=dtype,
            **self.response.constants,
        )


@reads("graph_times")
def _fire(
    tape: Tape, graph: SpikeGraph, t: Traced, weight: Any, threshold: Any, delay: Any, nodes: Any
) -> Traced:
    values = constant("weight", weight), constant("threshold", threshold), np.arange(graph.nodes)[nodes]
    delays, rows = None if delay is None else constant("delay", delay), t.shape[:-1]
    operation = Graph(*values, delays, graph.deadline, math.prod(rows), **graph.response.constants)
    return tape.add(operation, t, shape=(*rows, len(values[2])))
