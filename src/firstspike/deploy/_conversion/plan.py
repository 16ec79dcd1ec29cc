"""The layers of a converted network, planned before any of their windows is known."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from firstspike._graph.description import INPUT
from firstspike._graph.operation import Operation, Shape
from firstspike._support.arrays import Floats


class NotConvertibleError(Exception):
    """A step cannot be converted. The message goes on from the step's name."""


@dataclass(eq=False)
class PlannedCode:
    """What the readers of some spikes need of their `TimeCode`."""

    channels: int
    groups: int
    level: int
    """The number of time windows from the inputs to the end of these spikes."""
    is_rectified: bool = False
    holds_zero: bool = True

    def share(self, channels: int) -> None:
        """Make the code the same within each of so many channels."""
        self.groups = math.gcd(self.groups, channels)


class PlannedNeurons(NamedTuple):
    """The arguments of `SourceLayers`, with steps in place of modules."""

    steps: tuple[object, ...]
    widths: tuple[int, ...]
    inputs: int
    picks: np.ndarray
    padding_values: Floats | None
    shortcuts: Floats | None


@dataclass(frozen=True, eq=False)
class PlannedLayer:
    """One module of the network. Without an operation or neurons, it encodes values or decodes spikes."""

    sources: tuple[int, ...]
    shape: Shape
    code: PlannedCode | None = None
    """The code of the layer's outputs, if they are spikes."""
    work: Operation | PlannedNeurons | None = None
    view: Shape | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(eq=False)
class Plan:
    may_convolve: bool
    """Whether averages and neurons for single values may become convolutions. Otherwise they are dense."""
    layers: list[PlannedLayer] = field(default_factory=list)
    relays: dict[tuple[int, Shape, int], int] = field(default_factory=dict)
    """The layer that repeats another one, by that one's number, the shape and the window."""

    def add(self, layer: PlannedLayer) -> int:
        self.layers.append(layer)
        return len(self.layers) - 1

    def add_operation(self, operation: Operation, sources: tuple[int, ...], shape: Shape) -> int:
        return self.add(PlannedLayer(sources, shape, None, operation, operation.view))

    def add_on_spikes(self, operation: Operation, source: int, shape: Shape) -> int:
        """Add an operation that passes spikes on as they are."""
        return self.add(PlannedLayer((source,), shape, self.code(source), operation, operation.view))

    def code(self, index: int) -> PlannedCode:
        code = self.layers[index].code
        assert code is not None
        return code

    @property
    def levels(self) -> int:
        return max(layer.code.level for layer in self.layers if layer.code is not None)

    @property
    def is_chain(self) -> bool:
        return all(layer.sources == (index,) for index, layer in enumerate(self.layers, INPUT))

    @property
    def is_dense_chain(self) -> bool:
        """Whether the spikes pass through nothing but dense ReLU layers, one after another."""
        _, *spiking = (layer for layer in self.layers if layer.code is not None)
        return self.is_chain and all(
            isinstance(one.work, PlannedNeurons) and one.view is None and one.code and one.code.is_rectified
            for one in spiking
        )
