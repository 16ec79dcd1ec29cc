"""A ReLU is a hinge with the slopes 0 and 1."""

from dataclasses import dataclass

import torch
from torch import nn

from firstspike._graph.operation import Operation, reads
from firstspike._graph.stages import Lowering
from firstspike._graph.tape import Tape, Traced
from firstspike._support.arrays import Indices


@dataclass(frozen=True, eq=False)
class Relu(Operation):
    kind = "relu"
    title = "ReLU"

    def lower(self, lowering: Lowering, *sources: Indices) -> Indices:
        return lowering.add_hinges(sources[0], 0.0)

    def module(self, dtype: torch.dtype) -> nn.Module:
        return nn.ReLU()


@reads("relu")
def _rectify(tape: Tape, input: Traced, inplace: bool = False) -> Traced:
    return tape.add(Relu(), input)
