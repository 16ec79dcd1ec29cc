"""This module turns the nodes on a path into the weights and delays of synapses."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from firstspike._graph.files import limits
from firstspike._graph.files.nir.conventions import WAITING
from firstspike._graph.files.nir.wiring import NirNode, Route
from firstspike._graph.operation import Shape
from firstspike._graph.windows import per_axis
from firstspike._support.arrays import Floats


class NirSynapses(NamedTuple):
    source: str
    weight: Floats
    """The matrix `[neurons, inputs]`, or a convolution's kernels."""
    delay: Floats
    """The delays in seconds, which broadcast to the weights."""


def weighing(route: Route) -> list[NirNode]:
    """List the nodes that change a spike's weight or its place."""
    return [node for node in route.nodes if node.kind in ("Linear", "Affine", "Conv2d", "SumPool2d")]


def stays_in_its_neuron(route: Route) -> bool:
    """Say whether the path leads from each neuron to the same neuron alone."""
    for node in weighing(route):
        weight = getattr(node.fields, "weight", np.ones((2, 2)))
        if weight.size != len(weight) ** 2 or np.count_nonzero(weight) > np.count_nonzero(weight.diagonal()):
            return False
    return True


def layout(node: NirNode) -> dict[str, Any]:
    """Give the stride, the padding and the dilation of a `Conv2d`."""
    fields = node.fields
    stride, dilation = (per_axis(one, 2) for one in (fields.stride, fields.dilation))
    padding = fields.padding
    if isinstance(padding, str):
        reach = np.multiply(dilation, np.subtract(fields.weight.shape[2:], 1)) * (padding == "same")
        if (reach % 2).any():
            raise ValueError(f"{node}: the padding 'same' is not supported around a kernel with an even side")
        padding = reach // 2
    return {"stride": stride, "padding": per_axis(padding, 2), "dilation": dilation}


def window(node: NirNode) -> dict[str, Any]:
    """Give the size, the stride and the padding of a `SumPool2d`."""
    return {name: per_axis(getattr(node.fields, name), 2) for name in ("kernel_size", "stride", "padding")}


def as_kernels(route: Route, dt: float) -> NirSynapses | None:
    """Give the synapses of a path that is one plain convolution with one delay, and otherwise None."""
    nodes, delays = weighing(route), [_delay(node, dt) for node in route.nodes]
    if [node.kind for node in nodes] != ["Conv2d"] or nodes[0].fields.groups != 1 or any(map(np.ptp, delays)):
        return None
    delay = sum(float(one[0]) for one in delays)
    return NirSynapses(route.source, nodes[0].fields.weight.astype(np.float64), np.array(delay))


def as_matrix(route: Route, shape: Shape, dt: float) -> NirSynapses:
    """Give the synapses of any path from a source of this shape."""
    inputs, nodes = math.prod(shape), weighing(route)
    before, after, passed = np.zeros(1), np.zeros(1), 0
    for node in route.nodes:
        passed += any(node is one for one in nodes)
        delay = _delay(node, dt)
        if 0 < passed < len(nodes) and np.ptp(delay):
            raise ValueError(
                f"{node} has unequal delays between two nodes of weights, which is not supported"
            )
        before, after = (before, after + delay) if passed else (before + delay, after)
    if nodes and nodes[0].kind in ("Linear", "Affine"):
        columns, nodes = nodes[0].fields.weight.T.astype(np.float64), nodes[1:]
    else:
        limits.check_nir_weights(inputs**2)
        columns = np.eye(inputs).reshape(inputs, *shape)
    weight = through(nodes, columns).T
    if weight.shape[1] != inputs:
        raise ValueError(f"{route.nodes[0]} takes {weight.shape[1]:,} values, but gets {inputs:,}")
    return NirSynapses(route.source, weight, before + after[:, None])


def through(nodes: Iterable[NirNode], values: Floats) -> Floats:
    """Send a batch of values through some nodes of weights. The result is flat."""
    x = torch.from_numpy(values)
    for node in nodes:
        try:
            limits.check_nir_weights(_weighed(node, x.to("meta")).numel())
            x = _weighed(node, x)
        except RuntimeError:
            raise ValueError(f"{node} does not fit its input of {list(x.shape[1:])}") from None
    return x.flatten(1).numpy()


def merged(parts: Iterable[NirSynapses]) -> list[NirSynapses]:
    """Add up the synapses from one source, unless two between the same neurons differ in their delays."""
    found: list[NirSynapses] = []
    for part in parts:
        for place, other in enumerate(found):
            if (
                other.source == part.source
                and not ((other.delay != part.delay) & (other.weight * part.weight != 0)).any()
            ):
                delay = np.where(part.weight != 0, part.delay, other.delay)
                found[place] = NirSynapses(part.source, other.weight + part.weight, delay)
                break
        else:
            found.append(part)
        limits.check_nir_weights(sum(one.weight.size for one in found))
    return found


def _weighed(node: NirNode, x: torch.Tensor) -> torch.Tensor:
    fields = node.fields
    if node.kind == "SumPool2d":
        return functional.avg_pool2d(x.reshape(len(x), *x.shape[-3:]), **window(node), divisor_override=1)
    weight = torch.from_numpy(fields.weight.astype(np.float64)).to(x.device)
    if node.kind == "Conv2d":
        return functional.conv2d(
            x.reshape(len(x), *x.shape[-3:]), weight, groups=int(fields.groups), **layout(node)
        )
    return functional.linear(x.flatten(1), weight)


def _delay(node: NirNode, dt: float) -> Floats:
    """Give the seconds by which a node delays each of its channels, or one number if they are equal."""
    if node.kind != "Delay":
        return np.array([dt if WAITING in node.name else 0.0])
    delays = np.asarray(node.fields.delay, np.float64).ravel()
    return delays if np.ptp(delays) else delays[:1]
