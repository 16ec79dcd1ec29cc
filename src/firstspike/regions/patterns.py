"""A region's pattern, and the affine map that the network is on it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstspike.network.description import Affine, Description, Floats, Graph, Relu, Spike, silent_input_error
from firstspike.network.stages import circuit
from firstspike.regions.slices import ROUNDING, Slice

Mask = NDArray[np.bool_]
States = dict[int, Mask]
"""By stage of the circuit: which synapses are causal, or which ReLU units are on."""


class AffineMap(NamedTuple):
    """`outputs = weight @ x + bias`. A silent output has weights zero and bias `+inf`."""

    weight: Floats
    bias: Floats


def states_at(view: Slice, coordinates: Floats) -> States:
    """The states at a point of a slice, with ties decided as the enumeration decides them."""
    values, sizes = np.zeros(view.circuit.size), np.zeros(view.circuit.size)
    homogeneous = np.concatenate([[1], coordinates])
    values[: len(view.forms)], sizes[: len(view.forms)] = (
        view.forms @ homogeneous,
        abs(view.forms) @ abs(homogeneous),
    )
    states = {}
    for index, stage in enumerate(view.circuit.stages):
        operation, value, size = stage.operation, values[stage.sources], sizes[stage.sources]
        if isinstance(operation, Affine):
            if np.isinf(value).any():
                raise silent_input_error(stage.layer)
            value = operation.weight @ value + operation.bias
            size = np.linalg.norm(operation.weight * size, axis=1) + abs(value) + view.bias_sizes[index]
        elif isinstance(operation, Relu):
            value, size = value + view.offsets[index], size + abs(view.offsets[index])
            states[index] = value > ROUNDING * size
            value, size = np.where(states[index], (value, size), 0)
        else:
            states[index], value, size = _fire(operation, value, size)
        values[stage.nodes], sizes[stage.nodes] = value, size
    return states


def _fire(layer: Spike, times: Floats, sizes: Floats) -> tuple[Mask, Floats, Floats]:
    end = np.inf if layer.deadline is None else layer.deadline
    delay = np.zeros_like(layer.weight) if layer.delay is None else layer.delay
    comes = (layer.weight != 0) & (times + delay < end)
    order = np.where(comes, times + delay, np.inf).argsort(1)
    comes = np.take_along_axis(comes, order, 1)
    weight, arrival, size = (
        np.take_along_axis(values, order, 1) for values in (layer.weight, times + delay, sizes + delay)
    )
    weight, arrival, size = np.where(comes, (weight, arrival, size), 0)
    slope, magnitude, threshold = weight.cumsum(1), abs(weight).cumsum(1), layer.threshold[:, None]
    charge, charge_size = threshold + (weight * arrival).cumsum(1), threshold + (abs(weight) * size).cumsum(1)

    more = np.pad(comes[:, 1:], [(0, 0), (0, 1)])
    following = np.where(more, np.roll(arrival, -1, 1), end)
    following_size = np.where(more, np.roll(size, -1, 1), abs(end) if end < np.inf else 0)
    rising = comes & (slope > ROUNDING * magnitude)
    left = charge - np.where(rising, slope, 1) * following
    # Touching the threshold at an arrival is a spike; at the deadline it is too late.
    crossed = rising & (
        left <= np.where(more, ROUNDING, -ROUNDING) * (charge_size + magnitude * following_size)
    )
    fires, last = crossed.any(1), crossed.argmax(1)
    counted = fires[:, None] & (np.arange(len(times)) <= last[:, None])
    causal = np.zeros_like(counted)
    np.put_along_axis(causal, order, counted, 1)

    pick = np.arange(len(last)), last
    total = np.where(fires, slope[pick], 1)
    noise = np.linalg.norm(weight * size * counted, axis=1) + layer.threshold + abs(charge[pick])
    return (
        causal,
        np.where(fires, charge[pick] / total, end),
        np.where(fires, noise / total, following_size[:, -1]),
    )


def states_of_bits(description: Description, pattern: tuple[tuple[int, ...], ...]) -> States:
    """The states of a pattern from `regions.rational`."""
    states = {}
    for index, (stage, units) in enumerate(zip(circuit(description).stages, pattern, strict=True)):
        if isinstance(stage.operation, Relu):
            states[index] = np.array(units, dtype=bool)
        elif isinstance(stage.operation, Spike):
            states[index] = np.array(
                [[unit >> i & 1 for i in range(len(stage.sources))] for unit in units], bool
            )
    return states


def by_layer(description: Description, states: States) -> list[Mask]:
    """One array for each layer that is not affine: `[out, in]` if it spikes, `[units]` for a ReLU."""
    stages, layers = circuit(description).stages, dict[int, Mask]()
    for index, mask in states.items():
        stage = stages[index]
        if isinstance(layer := description.layers[stage.layer], Graph):
            whole = layers.setdefault(stage.layer, np.zeros(layer.weight.shape, bool))
            whole[np.ix_(stage.rows, stage.columns)] = mask
        else:
            layers[stage.layer] = mask
    return list(layers.values())


def affine_map(description: Description, states: States) -> AffineMap:
    """The network's outputs as a function of all its inputs, while the states hold."""
    network = circuit(description)
    outputs = len(network.outputs)
    adjoint, bias = np.zeros((outputs, network.size)), np.zeros(outputs)
    adjoint[np.arange(outputs), network.outputs] = 1
    for index, stage in reversed(list(enumerate(network.stages))):
        operation, through = stage.operation, adjoint[:, stage.nodes]
        if isinstance(operation, Relu):
            np.add.at(adjoint.T, stage.sources, (through * states[index]).T)
            continue
        if isinstance(operation, Affine):
            weight, constant = operation.weight, operation.bias
        else:
            weight, fired = operation.weight * states[index], states[index].any(1)
            total = np.where(fired, weight.sum(1), 1)
            charge = operation.threshold + (
                0 if operation.delay is None else (weight * operation.delay).sum(1)
            )
            weight, constant = (
                weight / total[:, None],
                np.where(fired, charge / total, operation.deadline or 0),
            )
            if operation.deadline is None:
                bias[through[:, ~fired].any(1)] = np.inf
        bias += through @ constant
        np.add.at(adjoint.T, stage.sources, (through @ weight).T)
    return AffineMap(adjoint[:, : network.inputs].copy(), bias)
