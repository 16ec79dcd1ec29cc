"""Any acyclic graph of first-spike neurons (Definition 3.1 of the paper)."""

import hashlib
import math
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from firstspike._modules.parameters import SpikeParameters
from firstspike._modules.silence import guard_silence, unguarded
from firstspike._modules.wide_times import layer_output
from firstspike._runtime.recording import recorded_whole
from firstspike._support.arrays import Indices, Mask
from firstspike._support.coercion import as_floats, as_floats_on_device
from firstspike.neuron import spike_times
from firstspike.neuron._precision import given_times
from firstspike.neuron._responses import response_of

MAX_NODES = 8192


class SpikeGraph(SpikeParameters):
    """Maps the spike times of the input nodes to those of the output nodes.

    Nodes are numbered from 0: first the inputs, then the neurons, in any order. `.weight` and
    `.delay` hold one value for each edge, and `.threshold` one for each neuron.

    There may be up to 8,192 nodes.

    Args:
        inputs: The number of input nodes.
        edges: Pairs `(source, target)`. They may skip levels, but not form a cycle.
        outputs: The nodes to return. By default, the neurons that feed no other.
        weight, threshold, delay: Values to hold bit for bit. The graph is float32 if `weight` is,
            and float64 for any other `weight`. Without one it has torch's default dtype. Thresholds are
            one by default, or lower with a leak.
        signed, delays, deadline, tau_mem, tau_syn: As in `SpikeLayer`. A negative weight implies `signed`,
            and a `delay` implies `delays`.

    Example:
        Neuron 3 hears neuron 2 and, by a skip connection, input 0:

        >>> graph = SpikeGraph(2, [(0, 2), (1, 2), (2, 3), (0, 3)], weight=[1] * 4, threshold=[1, 2])
        >>> graph(torch.zeros(2, dtype=torch.float64)).tolist()
        [1.25]
    """

    def __init__(
        self,
        inputs: int,
        edges: Any,
        outputs: Any = None,
        *,
        weight: Any = None,
        threshold: Any = None,
        delay: Any = None,
        signed: bool = False,
        delays: bool = False,
        deadline: float | None = None,
        tau_mem: float = math.inf,
        tau_syn: float = math.inf,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if inputs < 1:
            raise ValueError(f"inputs must be at least 1, not {inputs}")
        edges = _node_numbers("edges", edges)
        if edges.ndim != 2 or edges.shape[1] != 2:
            raise ValueError("edges must be a list of (source, target) pairs")
        nodes = int(edges.max(initial=0)) + 1 if threshold is None else inputs + len(threshold)
        synapses = _synapses(inputs, nodes, edges)
        if outputs is None:
            outputs = np.setdiff1d(np.arange(inputs, nodes), edges[:, 0])
        outputs = _node_numbers("outputs", outputs)
        levels = graph_levels(synapses)
        if outputs.ndim != 1 or not outputs.size or outputs.max() >= nodes:
            raise ValueError(f"outputs must list at least one node from 0 to {nodes - 1}")

        if weight is None:
            like = torch.empty((), device=device, dtype=dtype)
            weight = _drawn_weights(edges, like.dtype)
        else:
            weight = as_floats_on_device("weight", weight, dtype)
            like = torch.empty((), device=weight.device if device is None else device, dtype=weight.dtype)
        signed = signed or bool((weight < 0).any())
        delays, response = delays or delay is not None, response_of(tau_mem, tau_syn)
        super().__init__(like, (len(edges),), nodes - inputs, delays, deadline, response, signed)
        threshold = np.full(nodes - inputs, response.reach()) if threshold is None else threshold
        self.assign(weight=weight, threshold=threshold, delay=delay)
        self.in_features, self.out_features, self.nodes = inputs, len(outputs), nodes
        self.edges, self.outputs = edges, outputs
        self._levels = levels

    def reset_parameters(self) -> None:
        """Draw new weights, and set thresholds and delays as the constructor does."""
        self.assign(
            weight=_drawn_weights(self.edges, self.threshold_base.dtype),
            threshold=np.full(self.nodes - self.in_features, self.response.reach()),
            delay=None if self.mirrored_delay is None else np.zeros(len(self.edges)),
        )

    def matrix(self, per_edge: Tensor) -> Tensor:
        """Lay out one value for each edge as `[neurons, nodes]`, with zero where there is no edge."""
        matrix = per_edge.new_zeros(self.nodes - self.in_features, self.nodes)
        matrix[self.edges[:, 1] - self.in_features, self.edges[:, 0]] = per_edge
        return matrix

    def neuron_of_synapses(self) -> Tensor:
        return torch.tensor(self.edges[:, 1] - self.in_features, device=self.threshold_base.device)

    def node_times(self, t: Tensor) -> Tensor:
        """The spike time of every node, inputs first: `[..., nodes]`."""
        return guard_silence(self._times(t, slice(None)))

    def _times(self, t: Tensor, nodes: Indices | slice) -> Tensor:
        if not (isinstance(t, Tensor) and t.is_floating_point()):
            t = given_times(t, self.threshold_base.dtype, self.threshold_base.device)
        if t.shape[-1:] != (self.in_features,):
            raise ValueError(f"t has shape {list(t.shape)}, but needs [..., {self.in_features}]")
        weight, threshold, delay = self._values()
        weight, delay = self.matrix(weight), None if delay is None else self.matrix(delay)
        return _graph_times(self, self.conditions.heard(unguarded(t)), weight, threshold, delay, nodes)

    def forward(self, t: Tensor) -> Tensor:
        return layer_output(self._times(t, self.outputs), t, self.threshold_base.dtype, may_be_silent=True)

    def _settings(self) -> dict[str, Any]:
        edges, outputs = (
            hashlib.sha256(numbers.astype("<i8").tobytes()).hexdigest()[:16]
            for numbers in (self.edges, self.outputs)
        )
        return super()._settings() | {"inputs": int(self.in_features), "edges": edges, "outputs": outputs}

    def extra_repr(self) -> str:
        sizes = f"inputs={self.in_features}, nodes={self.nodes}, edges={len(self.edges)}"
        return f"{sizes}, outputs={self.out_features}{super().extra_repr()}"


@recorded_whole
def _graph_times(
    graph: SpikeGraph,
    t: Tensor,
    weight: Tensor,
    threshold: Tensor,
    delay: Tensor | None,
    nodes: Indices | slice,
) -> Tensor:
    t = t.to(torch.promote_types(t.dtype, weight.dtype))
    times = torch.nn.functional.pad(t, (0, len(threshold)), value=math.inf)
    for rows, columns in graph._levels:
        block = np.ix_(rows, columns)
        level = spike_times(
            times[..., columns],
            weight[block],
            threshold[rows],
            None if delay is None else delay[block],
            graph.deadline,
            tau_mem=graph.tau_mem,
            tau_syn=graph.tau_syn,
        )
        times[..., graph.in_features + rows] = graph.conditions.sent(level)
    return times[..., nodes]


def graph_levels(synapses: Mask) -> list[tuple[Indices, Indices]]:
    """Groups of the neurons of a `[neurons, nodes]` graph, each with the earlier nodes that it hears."""
    inputs = synapses.shape[1] - len(synapses)
    sorter = TopologicalSorter({j: np.flatnonzero(row[inputs:]).tolist() for j, row in enumerate(synapses)})
    try:
        sorter.prepare()
    except CycleError as error:
        raise ValueError(
            f"the graph has a cycle through nodes {[inputs + j for j in error.args[1]]}"
        ) from None
    levels = []
    while ready := sorter.get_ready():
        rows = np.array(sorted(ready), dtype=np.int64)
        # A level with no synapse at all still needs one (unconnected) input.
        levels.append((rows, np.union1d(np.flatnonzero(synapses[rows].any(0)), [0])))
        sorter.done(*ready)
    return levels


def _drawn_weights(edges: Indices, dtype: torch.dtype) -> Tensor:
    """The weights of each neuron have a sum of one."""
    targets = torch.from_numpy(edges[:, 1].copy())
    drawn = torch.randn(len(edges), dtype=dtype, device="cpu").exp()
    return drawn / torch.bincount(targets, drawn)[targets]


def _node_numbers(name: str, values: Any) -> Indices:
    numbers = as_floats(name, values, torch.float64)
    if not ((numbers == numbers.round()) & (numbers >= 0) & (numbers < MAX_NODES)).all():
        raise ValueError(f"{name} must hold whole node numbers from 0 to {MAX_NODES - 1}")
    return numbers.long().numpy()


def _synapses(inputs: int, nodes: int, edges: Indices) -> np.ndarray:
    if not inputs < nodes <= MAX_NODES:
        raise ValueError(f"a graph needs at least one neuron and at most {MAX_NODES} nodes")
    synapses = np.zeros((nodes - inputs, nodes), dtype=bool)
    for source, target in edges.tolist():
        if target < inputs:
            raise ValueError(f"edges: ({source}, {target}) ends at an input")
        if max(source, target) >= nodes:
            raise ValueError(f"edges: ({source}, {target}) names a neuron that has no threshold")
        if synapses[target - inputs, source]:
            raise ValueError(f"edges: ({source}, {target}) is listed twice")
        synapses[target - inputs, source] = True
    return synapses
