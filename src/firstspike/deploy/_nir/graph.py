"""NIR graphs of neurons that fire once, in the form that snnTorch's importer runs.

That importer fixes the step at `DT`, wants one threshold for a population and ignores `v_reset`. It
integrates by Euler's method: `current = (1 − DT / tau_syn) · current + input`, and the potential likewise.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from firstspike._graph.files.nir.conventions import NO_LEAK
from firstspike._graph.operation import Shape
from firstspike._support.arrays import Floats
from firstspike._support.extras import optional

DT = 1e-4
"""Seconds of NIR time in one step."""
INPUT = "input"
FIRED, INHIBITION = "_fired", "_inhibition"
"""The endings of the nodes in a population's loop. The second closes it, and so acts one step late."""
MAX_WEIGHTS = 1 << 28


@dataclass(frozen=True)
class ConvolutionLayout:
    """How a convolution's kernel moves over an image, with one number for each of the two axes."""

    stride: Shape = (1, 1)
    padding: Shape = (0, 0)
    dilation: Shape = (1, 1)


class GraphBuilder:
    """Each method adds a node after its sources, and returns its name."""

    def __init__(self, shape: Shape) -> None:
        self._nir = optional("nir")
        self._nodes = {INPUT: self._nir.Input(np.array(shape))}
        self._edges: list[tuple[str, str]] = []
        self._weights = 0
        self.shapes = {INPUT: shape}

    def population(
        self,
        name: str,
        drives: list[str],
        inhibition: Floats,
        tau_mem: Any = NO_LEAK,
        tau_syn: Any = NO_LEAK,
        threshold: float = 1.0,
    ) -> str:
        """A drive adds to the current. So does, against it, the `inhibition` of a neuron or its channel."""
        ones = np.ones(shape := self.shapes[drives[0]])
        neurons = self._nir.CubaLIF(
            tau_syn=tau_syn * ones,
            tau_mem=tau_mem * ones,
            r=tau_mem / DT * ones,
            v_leak=0 * ones,
            v_threshold=threshold * ones,
            w_in=tau_syn / DT * ones,
        )
        self._add(name, neurons, shape, *drives)
        self.check_room(2 * len(inhibition) ** 2)
        if len(shape) > 1:
            loop = self.convolution(
                name + INHIBITION, np.diag(-inhibition)[..., None, None], ConvolutionLayout(), name
            )
        else:
            # snnTorch rewrites a loop of one dense node so that the input passes through it.
            fired = self.linear(name + FIRED, np.diag(ones), name)
            loop = self.linear(name + INHIBITION, np.diag(-inhibition), fired)
        self._edges.append((loop, name))
        return name

    def linear(self, name: str, weight: Floats, *sources: str) -> str:
        node = self._nir.Linear(self._stored(name, weight))
        return self._add(name, node, weight.shape[:1], *map(self._flat, sources))

    def convolution(self, name: str, weight: Floats, layout: ConvolutionLayout, source: str) -> str:
        size = self.shapes[source][1:]
        weight, layout = _squared(weight, layout, size)
        node = self._nir.Conv2d(
            size, self._stored(name, weight), **vars(layout), groups=1, bias=np.zeros(len(weight), np.float32)
        )
        return self._add(name, node, tuple(map(int, node.output_type["output"])), source)

    def window_sums(self, name: str, kernel: Shape, stride: Shape, source: str) -> str:
        channels, *size = self.shapes[source]
        counts = (
            (length - taps) // step + 1 for length, taps, step in zip(size, kernel, stride, strict=True)
        )
        node = self._nir.SumPool2d(np.array(kernel), np.array(stride), np.zeros(2, int))
        return self._add(name, node, (channels, *counts), source)

    def delay(self, steps: int, source: str) -> str:
        if not steps:
            return source
        node = self._nir.Delay(np.full(self.shapes[source], steps * DT))
        return self._add(f"{source}_delayed", node, self.shapes[source], source)

    def finish(self, last: str, metadata: dict[str, Any]) -> Any:
        last = self._flat(last)
        self._add("output", self._nir.Output(np.array(self.shapes[last])), self.shapes[last], last)
        return self._nir.NIRGraph(self._nodes, self._edges, metadata)

    def check_room(self, weights: int) -> None:
        if self._weights + weights > MAX_WEIGHTS:
            raise ValueError(
                f"a NIR graph is limited to {MAX_WEIGHTS:,} weights. A dense layer of n neurons takes 2n² to "
                "fire once, and a layer with delays has its weights once for each step of delay"
            )

    def _flat(self, source: str) -> str:
        shape, name = self.shapes[source], f"{source}_flat"
        if len(shape) == 1:
            return source
        if name not in self._nodes:
            # Counted from the end, the axes are the same to NIR and to importers, which add a batch.
            node = self._nir.Flatten({"input": np.array(shape)}, -len(shape), -1)
            self._add(name, node, (math.prod(shape),), source)
        return name

    def _add(self, name: str, node: Any, shape: Shape, *sources: str) -> str:
        self._nodes[name], self.shapes[name] = node, shape
        self._edges += [(source, name) for source in sources]
        return name

    def _stored(self, name: str, weight: Floats) -> Any:
        self.check_room(weight.size)
        self._weights += weight.size
        if not abs(weight).max() < np.finfo(np.float32).max:
            raise ValueError(f"the weights of {name} overflow float32; use a shorter step")
        return weight.astype(np.float32)


def _squared(weight: Floats, layout: ConvolutionLayout, size: Shape) -> tuple[Floats, ConvolutionLayout]:
    """The same convolution with zeros around its kernel. NIR takes the kernel's height for its width too."""
    if (missing := abs(weight.shape[2] - weight.shape[3])) == 0:
        return weight, layout
    axis, before = int(weight.shape[3] < weight.shape[2]), -(-missing // 2)
    stride, padding, gap = list(layout.stride), list(layout.padding), layout.dilation[axis]
    room = size[axis] + 2 * padding[axis] - gap * (weight.shape[2 + axis] - 1) - 1
    padding[axis] += before * gap
    if missing % 2 and room < stride[axis]:
        # The padding has one tap too many, for which a lone position can simply stride too far.
        stride[axis] = room + gap + 1
    elif missing % 2 and (room + gap) // stride[axis] != room // stride[axis]:
        raise ValueError(
            f"NIR miscounts the outputs of a kernel of {weight.shape[2]} × {weight.shape[3]}; "
            "make both of its sides odd, or both even"
        )
    zeros = [(0, 0)] * 4
    zeros[2 + axis] = before, missing - before
    return np.pad(weight, zeros), ConvolutionLayout(tuple(stride), tuple(padding), layout.dilation)
