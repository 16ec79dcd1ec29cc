"""Some stages of a graph as a network of their own, so that the others need not run again."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from firstspike._graph.description import Description
from firstspike._graph.evaluation import evaluate, forward
from firstspike._graph.ops import Affine
from firstspike._graph.primitives import Repeated, Spiking
from firstspike._graph.stages import Gather, Lowering, Stage
from firstspike._support.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Subgraph:
    inputs: int
    stages: tuple[Stage, ...]
    result: Gather
    node_of: Indices
    """The subgraph's own number for each node of the whole graph, or −1."""


def subgraph(whole: Description, stages: Iterable[Stage], given: Indices, wanted: Indices) -> Subgraph:
    """The part from the nodes `given` to the nodes `wanted`. Its stages read only those and each other."""
    lowering, node_of = Lowering(len(given)), np.full(whole.size, -1)
    node_of[given] = np.arange(len(given))
    for stage in stages:
        lowering.layer = stage.layer
        node_of[stage.nodes] = lowering.add(
            stage.primitive, node_of[stage.sources], stage.rows, stage.columns
        )
    return Subgraph(len(given), tuple(lowering.stages), lowering.gather(node_of[wanted]), node_of)


def with_patches_joined(stages: Iterable[Stage]) -> list[Stage]:
    """Join the stages in which a layer puts the same neurons on different inputs, for `subgraph`."""
    groups: dict[object, list[Stage]] = {}
    for stage in stages:
        groups.setdefault(stage.primitive if isinstance(stage.primitive, Spiking) else stage, []).append(
            stage
        )

    def joined(first: Stage, *others: Stage) -> Stage:
        if not (others and isinstance(first.primitive, Spiking)):
            return first
        fields: dict[str, Any] = {
            name: np.concatenate([getattr(one, name) for one in (first, *others)])
            for name in ("sources", "nodes", "rows", "columns")
        }
        return replace(first, primitive=Repeated(first.primitive, 1 + len(others)), **fields)

    return [joined(*group) for group in groups.values()]


@torch.inference_mode(False)
@torch.enable_grad()
def composed(
    affine: Subgraph | Description, weight: Floats, step: Callable[[Stage, Tensor], Tensor] = forward
) -> Affine:
    """Affine stages and then `weight`, as one layer. Its rows go back as gradients: no stage turns dense."""
    rows = torch.tensor(weight)
    x = rows.new_zeros(len(rows), affine.inputs, requires_grad=True)
    values = evaluate(affine, x, step)
    return Affine(torch.autograd.grad(values, x, rows)[0].numpy(), weight @ values[0].detach().numpy())
