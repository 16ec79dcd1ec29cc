"""A ReLU network as dense layers, however it is written."""

import math
from typing import NamedTuple

import numpy as np

from firstspike._graph.description import Description
from firstspike._graph.ops import Affine, Scaling
from firstspike._graph.ops.average import Average
from firstspike._graph.ops.selection import Selection
from firstspike._graph.ops.softmax import Softmax
from firstspike._graph.primitives import Hinge
from firstspike._graph.reading import TracedNetwork
from firstspike.deploy._subgraphs import composed

MAX_WIDTH = 16_384
_COMPOSABLE = (Affine, Scaling, Selection, Average)


class Chain(NamedTuple):
    hidden: list[Affine]
    """A ReLU follows each."""
    readout: Affine
    final: tuple[Softmax, ...]


def dense_chain(reading: TracedNetwork) -> Chain:
    description = reading.description
    layers = description.layers
    final = tuple(layer for layer in layers if isinstance(layer, Softmax))
    relus = _relus(description)
    for index, layer in enumerate(layers):
        if not (index in relus or isinstance(layer, (*_COMPOSABLE, Softmax))):
            name = f"layer {index} is spiking already" if layer.spikes else description.name(index)
            cause = name if layer.spikes else f"cannot convert {name}"
            raise reading.refusal(index, f"{cause}; only affine and ReLU layers can be converted")
    for index, _, sources in description.wiring():
        if len(sources) > 1:
            cause = f"cannot convert {description.name(index)}, which joins branches"
            raise reading.refusal(index, f"{cause}; only a chain of layers can be converted")
    if not description.is_chain:
        raise ValueError("the layers of the network are no chain, so it cannot be converted")
    if not relus:
        raise ValueError("the network has no ReLU, so there is nothing to turn into spikes")
    widest = max(description.inputs, *(math.prod(description.shapes[index]) for index in relus))
    if widest > MAX_WIDTH:
        raise ValueError(f"the network has a layer of {widest:,} units or inputs; the limit is {MAX_WIDTH:,}")
    starts = [0, *(index + 1 for index in relus)]
    runs = [range(*ends) for ends in zip(starts, [*relus, len(layers) - len(final)], strict=True)]
    # A ReLU straight after another does nothing.
    hidden = [_dense(description, run) for run in runs[:-1] if run or not run.start]
    return Chain(hidden, _dense(description, runs[-1]), final)


def _relus(description: Description) -> list[int]:
    """The layers that rectify each value, whatever they are called."""
    is_relu: dict[int, bool] = {}
    for stage in description.stages:
        unit = stage.primitive
        rectifies = isinstance(unit, Hinge) and unit.on_slope == 1 and not (unit.knot or unit.is_leaky)
        is_relu[stage.layer] = rectifies and stage.layer not in is_relu
    return [index for index, found in is_relu.items() if found]


def _dense(description: Description, run: range) -> Affine:
    """One dense layer that does what these layers do in turn."""
    layers = list(description.layers[run.start : run.stop])
    if layers and isinstance(last := layers[-1], Affine) and last.rows == 1:
        layers.pop()
    else:
        units = math.prod(description.shapes[run.stop - 1])
        if units > MAX_WIDTH:
            raise ValueError(f"the network has {units:,} outputs; the limit is {MAX_WIDTH:,}")
        last = Affine(np.eye(units), np.zeros(units))
    inputs = math.prod(description.shapes[run.start - 1])
    if not layers:
        return last
    whole = composed(Description(inputs, tuple(layers)), last.weight)
    return Affine(whole.weight, whole.bias + last.bias)
