"""Lowering turns a graph into numbered nodes: the network's inputs, and then the units of each stage."""

from array import array
from bisect import bisect_right
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from firstspike._graph.primitives import Hinge, Linear, Primitive
from firstspike._support.arrays import Floats, Indices


class Gather(NamedTuple):
    """The location of some nodes. Block 0 holds the inputs, and block `k + 1` the units of stage `k`."""

    blocks: tuple[int, ...]
    picks: Indices | None
    """The nodes' positions in those blocks laid side by side. None stands for all of them, in order."""

    def of(self, blocks: dict[int, Any]) -> Any:
        """Collect the nodes' values from blocks that are tensors or arrays with nodes on the last axis."""
        values, *more = (blocks[block] for block in self.blocks)
        if more:
            values = (torch.cat if isinstance(values, torch.Tensor) else np.concatenate)([values, *more], -1)
        return values if self.picks is None else values[..., self.picks]


@dataclass(frozen=True, eq=False)
class Stage:
    """A row of units of one kind that read only earlier nodes. A layer has any number of stages."""

    primitive: Primitive
    index: int
    layer: int
    sources: Indices
    """The node behind each of the stage's inputs."""
    nodes: Indices
    """The node of each of the stage's units. These numbers are consecutive."""
    rows: Indices
    """The position of each of the stage's units among those of its layer."""
    columns: Indices
    """The position of each of the stage's inputs among those of its layer."""
    reads: Gather


class Lowering:
    """A lowering collects the stages that the operations of a graph make, and numbers their nodes."""

    def __init__(self, inputs: int) -> None:
        self.stages: list[Stage] = []
        self.layer = 0
        self._starts = array("q", [0, inputs])

    def add(
        self,
        primitive: Primitive,
        sources: Indices,
        rows: Indices | None = None,
        columns: Indices | None = None,
    ) -> Indices:
        """Append a stage that reads the nodes `sources`, and return the nodes of its units."""
        units, first = np.arange(primitive.units), self._starts[-1]
        places = units if rows is None else rows, np.arange(len(sources)) if columns is None else columns
        stage = Stage(
            primitive, len(self.stages), self.layer, sources, first + units, *places, self.gather(sources)
        )
        self.stages.append(stage)
        self._starts.append(first + len(units))
        return stage.nodes

    def add_in_order(
        self, primitive: Primitive, sources: Indices, order: Indices, columns: Any = None
    ) -> Indices:
        """Append a stage whose unit `j` is the layer's value `order[j]`.

        Returns the nodes in the layer's order.
        """
        nodes = np.empty_like(order)
        nodes[order] = self.add(primitive, sources, order, columns)
        return nodes

    def add_sums(
        self, terms: Indices, weights: Floats, bias: Floats, divisors: Floats | None = None
    ) -> Indices:
        """Append a weighted sum for each row of `terms`, which holds nodes, or −1 for no term."""
        order = like_sources(terms.max(1))
        sources, patches = distinct(terms[order])
        divisors = None if divisors is None else divisors[order]
        sums = Linear(weights[order, None], bias[order], patches, divisors=divisors)
        return self.add_in_order(sums, sources, order)

    def add_constants(self, values: Floats) -> Indices:
        fixed = Linear.picking(np.full(len(values), -1), np.zeros(len(values)), values)
        return self.add(fixed, np.zeros(0, np.int64))

    def add_hinges(
        self, nodes: Indices, off_slopes: Any, knot: float = 0.0, on_slope: float = 1.0
    ) -> Indices:
        order = like_sources(nodes)
        hinge = Hinge(np.full(len(nodes), off_slopes, np.float64)[order], knot, on_slope)
        return self.add_in_order(hinge, nodes[order], order, order)

    def gather(self, nodes: Indices) -> Gather:
        if not len(nodes):
            return Gather((0,), nodes)
        block = bisect_right(self._starts, nodes[0]) - 1
        start, end = self._starts[block : block + 2]
        if len(nodes) == end - start and (nodes == np.arange(start, end)).all():
            return Gather((block,), None)
        starts = np.frombuffer(self._starts, np.int64)
        used, place = np.unique(np.searchsorted(starts, nodes, "right") - 1, return_inverse=True)
        sizes = starts[used + 1] - starts[used]
        return Gather(tuple(used.tolist()), nodes + (sizes.cumsum() - sizes - starts[used])[place])


def like_sources(nodes: Indices) -> Indices:
    """Order units by the nodes that they read, so that the engines go through both in step."""
    return nodes.argsort(kind="stable")


def distinct(table: Indices) -> tuple[Indices, Indices]:
    """List the distinct nodes of a table in order, and rewrite the table as positions in that list.

    An entry of −1 stays as it is.
    """
    present = table >= 0
    first = table.min(initial=table.max(initial=0), where=present)
    shifted = np.where(present, table - first, -1)
    used = np.zeros(shifted.max(initial=0) + 2, bool)
    used[shifted] = True
    used[-1] = False
    return first + np.flatnonzero(used), np.where(present, used.cumsum()[shifted] - 1, -1)
