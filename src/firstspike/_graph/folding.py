"""Normalisation and preprocessing are affine, so they are folded into their neighbouring layers."""

from collections import Counter
from dataclasses import replace

import numpy as np

from firstspike._graph.description import INPUT, Description
from firstspike._graph.legend import Decision
from firstspike._graph.operation import Operation
from firstspike._graph.ops import Affine, Dropout, Graph, Relu, Scaling, Spike
from firstspike._graph.ops.clamp import Clamp
from firstspike._graph.ops.normalization import Normalization
from firstspike._support.arrays import Floats

_WIDEST_DIAGONAL = 16_384


def fold(
    steps: Description, box: Floats | None = None, decision: Decision | None = None
) -> tuple[Description, tuple[int | None, ...]]:
    """Restate a network in fewer layers.

    Also returns, for each step, the layer into which it went. Dropout is left out, and so has None.
    """
    behind = {INPUT: INPUT}
    for index, step, sources in steps.wiring():
        behind[index] = behind[sources[0]] if isinstance(step, Dropout) else index
    kept = [(index, step, [behind[one] for one in sources]) for index, step, sources in steps.wiring()]
    kept = [entry for entry in kept if behind[entry[0]] == entry[0]]
    readers = Counter(source for *_, sources in kept for source in sources)
    layers: list[Operation] = []
    wiring: list[tuple[int, ...]] = []
    layer_of = {INPUT: INPUT}
    for index, step, (first, *others) in kept:
        before = layer_of[first]
        alone = first != INPUT and readers[first] == 1 and not others
        # The outputs must stay the last layer's.
        in_turn = index != kept[-1][0] or before == len(layers) - 1
        if alone and in_turn and (both := layers[before].then(step) or step.after(layers[before])):
            layers[before], layer_of[index] = both, before
        else:
            layer_of[index] = len(layers)
            layers.append(step)
            wiring.append(tuple(layer_of[source] for source in (first, *others)))
    layers = [Scaling(*one.factors()) if isinstance(one, Normalization) else one for one in layers]
    unchanged = tuple(layers) == steps.layers and box is steps.box and decision == steps.decision
    folded = (
        steps
        if unchanged
        else Description(steps.inputs, tuple(layers), box, sources=tuple(wiring), decision=decision)
    )
    return folded, tuple(map(layer_of.get, range(len(steps.layers))))


def plain_chain(description: Description) -> Description | None:
    """Restate a folded network as the chain that format 1 holds, or return None if it is none.

    Such a chain has only affine, ReLU and ramp layers, which act on whole vectors.
    """
    fits = all(
        isinstance(layer, Relu)
        or (isinstance(layer, Clamp) and (layer.low, layer.high) == (0, None))
        or (isinstance(layer, Affine) and layer.rows == 1)
        or (isinstance(layer, Spike | Graph) and _is_plain_ramp(layer))
        or (isinstance(layer, Scaling) and len(layer.scale) <= _WIDEST_DIAGONAL)
        for layer in description.layers
    )
    if not (fits and description.is_chain):
        return None
    chain = replace(description, layers=tuple(map(_plain, description.layers)))
    # Spike times stay times under a clamp, but not under a ReLU.
    return chain if chain.smallest_wins == description.smallest_wins else None


def _is_plain_ramp(layer: Spike | Graph) -> bool:
    return layer.rows == 1 and layer.response.is_linear and layer.current is None


def _plain(layer: Operation) -> Operation:
    if isinstance(layer, Scaling):
        return Affine(np.diag(layer.scale), layer.shift)
    return Relu() if isinstance(layer, Clamp) else layer
