"""The range of each input that a network is made for: that of its latency code, and its box."""

import math
from typing import NamedTuple

import numpy as np

from firstspike._graph.description import Description
from firstspike._graph.evaluation import evaluate, every_node
from firstspike._graph.ops.latency import Latency
from firstspike._graph.primitives import Linear
from firstspike._graph.stages import Stage
from firstspike._support.arrays import Floats, Indices, Mask


class InputRanges(NamedTuple):
    """The ends of each input's range, which are infinite where nothing limits it."""

    low: Floats
    high: Floats
    spiking: Floats
    """The open interval in which each input spikes, as `[2, inputs]`."""

    def is_silent(self, x: Floats) -> Mask:
        return (x <= self.spiking[0]) | (x >= self.spiking[1])


def input_ranges(description: Description) -> InputRanges:
    """Find the ranges. A latency code limits the inputs that reach it unmixed, even if they are rescaled."""
    whole = np.tile([[-math.inf], [math.inf]], description.inputs)
    (low, high), spiking = whole.copy() if description.box is None else description.box.T.copy(), whole
    for _, code, sources in description.wiring():
        if not isinstance(code, Latency):
            continue
        is_copy, inputs, scales, shifts = _copies_of_inputs(description, description.nodes[sources[0]])
        ends = (np.tile([code.low, code.high], code.rows)[:, is_copy] - shifts) / scales
        np.maximum.at(low, inputs, ends.min(0))
        np.minimum.at(high, inputs, ends.max(0))
        if not code.zero_spikes:
            spiking[(scales < 0).astype(int), inputs] = ends[0]
    return InputRanges(low, high, spiking)


def _copies_of_inputs(description: Description, nodes: Indices) -> tuple[Mask, Indices, Floats, Floats]:
    """Mark the nodes that are `scale · x[input] + shift`, and give the input, scale and shift of each."""

    def step(stage: Stage, probes: Floats) -> Floats:
        if not isinstance(stage.primitive, Linear) or np.isnan(probes).all():
            return np.full((len(probes), len(stage.nodes)), math.nan)
        values = stage.primitive.product(probes.T).T
        values[0] += stage.primitive.bias
        return values

    # The weights alone take ones to the scale, and each input's number to the scale times that number.
    count = description.inputs
    random = np.random.default_rng(0).uniform(1, 2, count)
    probes = np.array([np.zeros(count), np.ones(count), np.arange(count), random])
    shifts, scales, numbers, seen = evaluate(description, probes, step, every_node(description))[:, nodes]
    inputs = np.divide(numbers, scales, out=np.zeros(len(nodes)), where=abs(scales) > 0)
    inputs = inputs.round().clip(0, count - 1).astype(np.int64)
    is_copy = abs(seen - scales * random[inputs]) < 1e-12 * abs(scales)
    return is_copy, inputs[is_copy], scales[is_copy], shifts[is_copy]
