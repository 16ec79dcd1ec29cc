"""A PReLU has a learned slope for inputs below zero, one for each channel."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from firstspike._graph.operation import Operation, Shape, check_array, check_counts, parameter, reads
from firstspike._graph.stages import Lowering
from firstspike._graph.tape import Tape, Traced, constant
from firstspike._support.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Prelu(Operation):
    """The layer takes its source as `[..., channels, positions]`."""

    weight: Floats
    positions: int = 1

    kind = "prelu"
    title = "PReLU"

    def output_shape(self, *shapes: Shape) -> Shape:
        check_counts(positions=self.positions)
        check_array("weight", self.weight, (max(self.weight.size, 1),))
        if math.prod(shapes[0]) % math.prod(self.view):
            raise ValueError(f"its input of shape {list(shapes[0])} is not made of blocks {list(self.view)}")
        return shapes[0]

    def lower(self, lowering: Lowering, *sources: Indices) -> Indices:
        return lowering.add_hinges(sources[0], np.resize(self.weight.repeat(self.positions), len(sources[0])))

    @property
    def view(self) -> Shape:
        return len(self.weight), self.positions

    def module(self, dtype: torch.dtype) -> nn.Module:
        module = nn.PReLU(len(self.weight))
        module.weight = parameter("weight", self.weight, dtype)
        return module


@reads("prelu")
def _leak(tape: Tape, input: Traced, weight: Any) -> Traced:
    return tape.add(Prelu(constant("weight", weight).reshape(-1), math.prod(input.shape[2:])), input)
