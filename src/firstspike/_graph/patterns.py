"""This module finds the pattern at a point or on a batch, and the network's affine map while it holds."""

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from firstspike._graph.description import Description
from firstspike._graph.evaluation import Staged, evaluate, every_node
from firstspike._graph.primitives import Causes
from firstspike._graph.primitives.base import Measured
from firstspike._graph.slices import Slice
from firstspike._graph.stages import Gather, Stage
from firstspike._graph.ties import draws
from firstspike._modules.sequence import check_affine_input
from firstspike._modules.silence import silent_input_error
from firstspike._support.arrays import Floats

States = dict[int, Any]
"""The states of the units of each stage that is not affine, by the stage's number."""


class AffineMap(NamedTuple):
    """On a region, `outputs = weight @ x + bias`. A silent output has weights zero and bias `+inf`.

    An input that never spikes has weights zero. Leave it out of the product.
    """

    weight: Floats
    bias: Floats


def measure(view: Slice, coordinates: Any = (), result: Gather | None = None) -> Measured:
    """Evaluate one point of a slice, with the rounding error of each output and the `States` of all stages.

    `result` picks other nodes to return than the outputs.
    """
    drawn, homogeneous = draws(view.description.size), np.concatenate([[1], coordinates])
    values, sizes = view.forms @ homogeneous, abs(view.forms) @ abs(homogeneous)
    states: States = {}

    def step(stage: Stage, sources: Floats) -> Floats:
        if stage.primitive.is_affine and np.isinf(sources[0]).any():
            raise silent_input_error(stage.layer)
        found = stage.primitive.measure(sources[0], sources[1:].T, drawn[stage.nodes])
        if found.states is not None:
            states[stage.index] = found.states
        return np.vstack([found.values, found.errors.T])

    errors = drawn[: len(values)].T * np.where(values < np.inf, sizes, 0)
    carried = evaluate(view, np.vstack([values, errors]), step, result)
    return Measured(carried[0], carried[1:].T, states)


def states_at(view: Slice, coordinates: Any = ()) -> States:
    return measure(view, coordinates).states


def states_of_batch(
    network: Staged, x: Tensor, place_of: Callable[[int], tuple[Slice, Any]], find_grazes: bool = True
) -> States:
    """Find the states of each row of `x`.

    Plain float64 gives them, except in a row that is close to a tie, which is measured.

    Args:
        place_of: The slice and the coordinates of a row.
        find_grazes: Also measure where a potential comes near its threshold and falls back. That takes a
            second pass through each layer with negative weights.
    """
    states: States = {}
    close = np.zeros(len(x), bool)

    def step(stage: Stage, sources: Tensor) -> Tensor:
        found = stage.primitive.observe(sources)
        if stage.primitive.is_affine and not found.values.sum().isfinite():
            check_affine_input(sources, stage.layer)
        if found.close is not None:
            states[stage.index] = found.states
            close[found.close] = True
        if find_grazes and isinstance(found.states, Causes):
            close[found.states.grazes()] = True
        return found.values

    evaluate(network, x, step)
    if close.any():
        # The times may be the caller's own.
        states = {
            index: replace(own, times=own.times.copy()) if isinstance(own, Causes) else own
            for index, own in states.items()
        }
    for row in np.flatnonzero(close).tolist():
        values, _, measured = measure(*place_of(row), every_node(network))
        for index, own in measured.items():
            if isinstance(states[index], Causes):
                states[index].replace_row(row, values[network.stages[index].sources], own)
            else:
                states[index][row] = own
    return states


def by_layer(description: Description, states: States) -> dict[int, np.ndarray]:
    """Turn the states of the stages into the pattern of each layer that has states."""
    found = {}
    for layer, group in groupby((description.stages[index] for index in states), lambda stage: stage.layer):
        stages = list(group)
        own = [states[stage.index] for stage in stages]
        found[layer] = description.layers[layer].pattern(description.shapes[layer], stages, own)
    return found


def affine_map(description: Description, states: States, x: Floats) -> AffineMap:
    """Give the outputs as an affine function of the inputs.

    The map holds while the states do, and while the inputs that are silent in `x` stay silent.
    """
    adjoint = np.zeros((description.outputs, description.size))
    adjoint[np.arange(description.outputs), description.output_nodes] = 1
    weight, bias = pull_back(description, states, adjoint)
    silent = weight[:, x == np.inf].any(1)
    weight[silent], bias[silent] = 0, np.inf
    return AffineMap(weight, bias)


def pull_back(description: Description, states: States, adjoint: Floats) -> AffineMap:
    """Express weighted sums of nodes as affine maps of the inputs, while the states hold.

    The weights are `adjoint [sums, nodes]`, which is overwritten.
    """
    bias = np.zeros(len(adjoint))
    for stage in reversed(description.stages):
        if stage.nodes[0] >= adjoint.shape[1]:
            continue
        passed = adjoint[:, stage.nodes[0] : stage.nodes[-1] + 1]
        piece = stage.primitive.piece(states.get(stage.index))
        silent = np.isinf(piece.bias)
        bias += passed @ np.where(silent, 0, piece.bias)
        bias[passed[:, silent].any(1)] = np.inf
        by_source = piece.transposed(passed, len(stage.sources))
        if stage.reads.picks is None:
            adjoint[:, stage.sources[0] : stage.sources[-1] + 1] += by_source
        else:
            np.add.at(adjoint.T, stage.sources, by_source.T)
    return AffineMap(adjoint[:, : description.inputs].copy(), bias)
