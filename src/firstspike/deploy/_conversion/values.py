"""While a network is converted, each of its layers' values is known in terms of the spikes planned so far."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from firstspike._graph.operation import Operation, Shape
from firstspike._graph.ops import Dropout
from firstspike._graph.ops.scaling import Diagonal
from firstspike._support.arrays import Floats, Indices

CONSTANT = -1


@dataclass(frozen=True, eq=False)
class Spikes:
    """Each value is `scale` times what one spike stands for, plus `shift`. All arrays are flat.

    The spike is at `place` among the outputs of the planned layer `layer`. A constant has no such layer, and
    a scale of zero.
    """

    layer: Indices
    place: Indices
    scale: Floats
    shift: Floats

    @classmethod
    def of(cls, layer: int, count: int) -> Self:
        return cls(np.full(count, layer), np.arange(count), np.ones(count), np.zeros(count))

    @classmethod
    def constants(cls, values: Floats) -> Self:
        return cls(np.full(len(values), CONSTANT), np.zeros(len(values), np.int64), 0 * values, values)

    @classmethod
    def joined(cls, parts: "list[Spikes]") -> Self:
        return cls(*map(np.concatenate, zip(*(vars(one).values() for one in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.layer)

    def __getitem__(self, places: Indices | slice) -> "Spikes":
        return Spikes(*(one[places] for one in vars(self).values()))

    def scaled(self, scale: Floats | float, shift: Floats | float = 0.0) -> "Spikes":
        return replace(self, scale=self.scale * scale, shift=self.shift * scale + shift)

    @property
    def layers(self) -> list[int]:
        return [one for one in np.unique(self.layer).tolist() if one != CONSTANT]


@dataclass(frozen=True, eq=False)
class PlannedWeights:
    """A dense layer, or with a `size` a convolution of images of that size."""

    weight: Floats
    bias: Floats
    learns: bool
    size: Shape | None = None
    stride: Shape = (1, 1)
    padding: Shape = (0, 0)
    dilation: Shape = (1, 1)
    is_normalized: bool = False
    """Whether the source is a `NormalizedConv2d`, which learns by another optimiser."""


@dataclass(frozen=True, eq=False)
class OpenSum:
    """Affine steps on spikes, plus shortcuts. These values have no neurons yet, since a ReLU may follow.

    The steps hold at most one convolution, or else any number of dense layers.
    """

    inputs: Spikes
    shape: Shape
    """The values' shape in the source, which is `[channels, height, width]` after a convolution."""
    steps: tuple[PlannedWeights | Operation, ...] = ()
    shortcuts: tuple[Spikes, ...] = field(default=())

    @property
    def synapses(self) -> list[PlannedWeights]:
        return [one for one in self.steps if isinstance(one, PlannedWeights)]

    @property
    def is_convolution(self) -> bool:
        return any(one.size is not None for one in self.synapses)

    def then(self, step: PlannedWeights | Operation) -> "OpenSum":
        return replace(self, steps=(*self.steps, step))

    def without_neurons(self) -> Spikes | None:
        """Restate the values as spikes, if no step has weights. Normalisation then no longer learns."""
        if self.synapses or self.shortcuts:
            return None
        spikes = self.inputs
        for step in self.steps:
            assert isinstance(step, Diagonal | Dropout)
            spikes = spikes.scaled(*step.factors()) if isinstance(step, Diagonal) else spikes
        return spikes


def as_image(shape: Shape) -> Shape | None:
    """Take a shape as `[channels, height, width]`, unless it is a vector."""
    return None if len(shape) < 2 else (shape[0], int(np.prod(shape[1:-1])), shape[-1])
