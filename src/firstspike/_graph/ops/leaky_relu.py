"""A leaky ReLU has one fixed slope for inputs below zero."""

import math
from dataclasses import dataclass

import torch
from torch import nn

from firstspike._graph.operation import Operation, Shape, reads
from firstspike._graph.stages import Lowering
from firstspike._graph.tape import Tape, Traced
from firstspike._support.arrays import Indices


@dataclass(frozen=True, eq=False)
class LeakyRelu(Operation):
    slope: float

    kind = "leaky_relu"
    title = "leaky ReLU"

    def output_shape(self, *shapes: Shape) -> Shape:
        if not math.isfinite(self.slope):
            raise ValueError(f"slope must be finite, not {self.slope}")
        return shapes[0]

    def lower(self, lowering: Lowering, *sources: Indices) -> Indices:
        return lowering.add_hinges(sources[0], self.slope)

    def gives_times(self, takes_times: bool) -> bool:
        return takes_times and self.slope > 0

    def module(self, dtype: torch.dtype) -> nn.Module:
        return nn.LeakyReLU(self.slope)


@reads("leaky_relu")
def _leak(tape: Tape, input: Traced, negative_slope: float = 0.01, inplace: bool = False) -> Traced:
    return tape.add(LeakyRelu(float(negative_slope)), input)
