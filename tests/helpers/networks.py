"""Random networks of every kind, generic and degenerate, and a forward pass in rational arithmetic."""

import math
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np
from hypothesis import strategies

from firstspike._graph.description import Description
from firstspike._graph.ops import Affine, Graph, Relu, Spike

CONVEX_KINDS = (
    "positive",
    "delays",
    "deadline",
    "sparse",
    "shared",
    "twins",
    "graph",
    "relu",
    "rescaled",
    "mixed",
)
"""Kinds in which no neuron has a negative weight, so that every region is convex."""
SIGNED_KINDS = ("signed", "signed-deadline", "signed-graph")
KINDS = CONVEX_KINDS + SIGNED_KINDS

seeds = strategies.integers(0, 2**32 - 1)


@strategies.composite
def descriptions(draw, kinds=KINDS, inputs=(2, 4), width=(1, 4), depth=(1, 2), coarse=None):
    """A hypothesis strategy for `random_network`. Sizes are inclusive ranges."""
    return random_network(
        draw(strategies.sampled_from(kinds)),
        draw(seeds),
        draw(strategies.integers(*inputs)),
        draw(strategies.lists(strategies.integers(*width), min_size=depth[0], max_size=depth[1])),
        draw(strategies.booleans()) if coarse is None else coarse,
    )


def random_points(seed, count, inputs, coarse=False):
    """`[count, inputs]` values from −2 to 2; if `coarse`, halves, which makes ties common."""
    return _draw(np.random.default_rng([seed, 1]), -2, 2, (count, inputs), coarse)


def random_network(kind, seed, inputs=3, widths=(3, 2), coarse=False):
    """A network of one of `KINDS`. With `coarse` all parameters are halves, so boundaries often coincide.

    No silent neuron feeds an affine layer.
    """
    assert kind in KINDS
    rng = np.random.default_rng(seed)

    def draw(low, high, *shape):
        return _draw(rng, low, high, shape, coarse)

    def affine(sources, units):
        return Affine(draw(-1.5, 1.5, units, sources), draw(-1, 1, units))

    def spike(sources, units):
        weight = draw(-1.5 if kind in SIGNED_KINDS else 0.5, 2, units, sources)
        threshold = draw(0.5, 2, units)
        if kind == "shared":
            weight[:] = weight[0]
        if kind == "twins":
            factor = rng.choice([1, 2, 0.25])
            weight[-1], threshold[-1] = factor * weight[0], factor * threshold[0]
        if kind in ("sparse", "graph", "signed-graph"):
            weight *= rng.random(weight.shape) < 0.65
        delayed = kind == "delays" or (kind in ("mixed", "graph", *SIGNED_KINDS) and rng.random() < 0.5)
        timed = kind.endswith("deadline") or (
            kind in ("mixed", "graph", "signed-graph") and rng.random() < 0.5
        )
        delay = draw(0, 1.5, units, sources) if delayed else None
        return Spike(weight, threshold, delay, float(draw(0.5, 2.5, 1)[0]) if timed else None)

    if kind.endswith("graph"):
        neurons = sum(widths)
        full = spike(inputs + neurons, neurons)
        order = rng.permutation(neurons)
        allowed = np.hstack([np.ones((neurons, inputs), bool), order[None, :] < order[:, None]])
        outputs = rng.choice(inputs + neurons, widths[-1], replace=False)
        graph = Graph(full.weight * allowed, full.threshold, outputs, full.delay, full.deadline)
        return Description(inputs, (graph,))
    layers = []
    for sources, units in pairwise([inputs, *widths]):
        if kind == "relu":
            layers += [affine(sources, units), Relu()]
        elif kind == "rescaled":
            layers += [Affine(np.diag(draw(0.5, 3, sources)), draw(-1, 1, sources)), spike(sources, units)]
        elif kind == "mixed":
            layers += [affine(sources, units), Relu()][: rng.integers(1, 3)]
            layers.append(spike(units, units))
        else:
            layers.append(spike(sources, units))
    if kind in ("relu", "rescaled", "mixed", "signed-deadline"):
        layers.append(affine(widths[-1], 2))
    return Description(inputs, tuple(layers))


def deep_network(seed, depth, decades=0, signed=False, inputs=3):
    """Narrow layers of all types in any order. Each parameter is off by up to `decades` powers of ten."""
    rng = np.random.default_rng([seed, 3])

    def sizes(*shape):
        return rng.uniform(0.5, 2, shape) * 10 ** rng.uniform(-decades, decades, shape)

    def signs(*shape):
        return rng.choice([-1, 1], shape)

    def spike(sources, units):
        weight, negative = sizes(units, sources), signed and rng.random() < 0.5
        if negative:
            weight *= np.where(rng.random(weight.shape) < 0.25, -0.5, 1)
        if rng.random() < 0.15:
            weight[:] = weight[0]
        delay = sizes(units, sources) if rng.random() < 0.3 else None
        timed = negative or rng.random() < 0.3
        return Spike(
            weight, sizes(units), delay, rng.uniform(2, 8) * 10 ** rng.uniform(0, decades) if timed else None
        )

    layers, sources = [], inputs
    for _ in range(depth):
        kind, units = (
            rng.choice(["spike", "affine", "relu", "graph"], p=[0.55, 0.2, 0.15, 0.1]),
            rng.integers(2, 4),
        )
        if kind == "spike":
            layers.append(spike(sources, units))
        elif kind == "graph":
            full = spike(sources + units, units)
            earlier = np.arange(sources + units) < sources + np.arange(units)[:, None]
            outputs = rng.choice(sources + units, units, replace=False)
            layers.append(Graph(full.weight * earlier, full.threshold, outputs, full.delay, full.deadline))
        else:
            layers.append(Affine(sizes(units, sources) * signs(units, sources), sizes(units) * signs(units)))
            layers += [Relu()] * (kind == "relu")
        sources = units
    return Description(inputs, tuple(layers))


def quantised_network(seed, sizes, deadline=4.0, cancels=False, delays=False):
    """Signed 4-bit weights times a float32 step, so that many sums of them are zero but for that rounding.

    With `cancels`, the first row of each layer is such a sum.
    """
    rng, layers = np.random.default_rng([seed, 4]), []
    for sources, units in pairwise(sizes):
        levels = rng.integers(-5, 8, (units, sources))
        if cancels:
            levels[0, -1] = -levels[0, :-1].sum()
        step, threshold = rng.uniform([0.2, 0.1], 1).astype(np.float32)
        weight = (levels.astype(np.float32) * step).astype(np.float64)
        delay = rng.uniform(0, 0.5, weight.shape) if delays else None
        layers.append(Spike(weight, np.full(units, float(threshold)), delay, deadline))
    return Description(sizes[0], tuple(layers))


def chaotic_network(seed, depth, width=6, inputs=8):
    """Signed neurons between affine layers, which magnify every error from layer to layer."""
    rng, layers = np.random.default_rng([seed, 5]), []
    for sources in [inputs] + [width] * (depth - 1):
        weight = rng.normal(0, 0.5, (width, width))
        weight += (1 - weight.sum(1, keepdims=True)) / width
        mixing = Affine(
            rng.normal(0, 1 / math.sqrt(sources), (width, sources)), rng.uniform(-0.5, 0.5, width)
        )
        layers += [mixing, Spike(weight, rng.uniform(0.2, 0.6, width))]
    return Description(inputs, tuple(layers))


def with_rounding(description, seed, unit=1.0):
    """The same network up to rounding: each unit's parameters times a factor such as 3 or 0.1.

    Times, inputs included, are multiplied by `unit`.
    """
    rng = np.random.default_rng([seed, 2])
    layers = []
    for layer in description.layers:
        if isinstance(layer, Affine):
            factor = rng.uniform(0.1, 3, len(layer.weight))
            layer = Affine(layer.weight * factor[:, None] * (1 / factor[:, None]), layer.bias * unit)
        elif not isinstance(layer, Relu):
            factor = rng.choice([3, 0.1, 0.7, 1e-3 / 3], len(layer.weight))
            layer = replace(
                layer,
                weight=layer.weight * factor[:, None],
                threshold=layer.threshold * factor * unit,
                delay=None if layer.delay is None else layer.delay * unit,
                deadline=None if layer.deadline is None else layer.deadline * unit,
            )
        layers.append(layer)
    return Description(description.inputs, tuple(layers))


def seeded_relu_network(inputs, depth, width):
    """He-initialised ReLU layers with biases from −0.5 to 0.5, on which other tools were also run."""
    rng = np.random.default_rng(0)
    layers = []
    for sources in [inputs] + [width] * (depth - 1):
        weight = rng.normal(0, math.sqrt(2 / sources), (width, sources))
        layers += [Affine(weight, rng.uniform(-0.5, 0.5, width)), Relu()]
    return Description(inputs, tuple(layers))


def rational_forward(description, x):
    """The pattern (as in `regions.rational`) and the outputs at one input. Silence is `None`."""
    nodes, pattern = [_fraction(value) for value in x], []
    for stage in description.stages:
        operation, values = stage.primitive, [nodes[node] for node in stage.sources]
        if isinstance(description.layers[stage.layer], Affine):
            rows = zip(operation.kernels[0], operation.bias, strict=True)
            nodes += [
                Fraction(b) + sum(Fraction(w) * v for w, v in zip(row, values, strict=True))
                for row, b in rows
            ]
            pattern.append(())
        elif isinstance(description.layers[stage.layer], Relu):
            nodes += [None if value is None else max(value, 0) for value in values]
            pattern.append(tuple(int(value is None or value > 0) for value in values))
        else:
            times, masks = zip(
                *(_fire(operation, unit, values) for unit in range(len(stage.nodes))), strict=True
            )
            nodes += times
            pattern.append(masks)
    return tuple(pattern), [nodes[node] for node in description.output_nodes]


def _fraction(value):
    return Fraction(*map(int, value.as_integer_ratio()))


def _fire(layer, unit, times):
    weights = [Fraction(weight) for weight in layer.weight[unit]]
    arrivals = {
        i: time + (0 if layer.delay is None else Fraction(layer.delay[unit, i]))
        for i, time in enumerate(times)
        if time is not None and weights[i]
    }
    deadline = None if layer.deadline is None else Fraction(layer.deadline)
    for now, following in pairwise([*sorted(set(arrivals.values())), math.inf]):
        heard = [i for i, arrival in arrivals.items() if arrival <= now]
        slope = sum(weights[i] for i in heard)
        if slope > 0:
            time = (Fraction(layer.threshold[unit]) + sum(weights[i] * arrivals[i] for i in heard)) / slope
            if time <= following:
                return (
                    (time, sum(1 << i for i in heard))
                    if deadline is None or time < deadline
                    else (deadline, 0)
                )
    return deadline, 0


def _draw(rng, low, high, shape, coarse):
    values = rng.uniform(low, high, shape)
    return np.round(2 * values) / 2 + 0.0 if coarse else values
