"""The hard sigmoid is piecewise linear, unlike the smooth one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from firstspike._graph.operation import Operation, Shape, reads
from firstspike._graph.ops.clamp import Clamp
from firstspike._graph.stages import Lowering, Stage
from firstspike._graph.tape import Tape, Traced
from firstspike._support.arrays import Indices

_RAMP = Clamp(-3.0, 3.0)


@dataclass(frozen=True, eq=False)
class Hardsigmoid(Operation):
    """The layer computes `clamp(x, −3, 3) / 6 + 1/2`, and has that clamp's states."""

    kind = "hardsigmoid"
    title = "hard sigmoid"

    def lower(self, lowering: Lowering, *sources: Indices) -> Indices:
        nodes, ones = _RAMP.lower(lowering, *sources), np.ones(len(sources[0]))
        return lowering.add_sums(nodes[:, None], ones[:, None] / 6, ones / 2, 6 * ones)

    def pattern(self, shape: Shape, stages: Sequence[Stage], states: Sequence[np.ndarray]) -> np.ndarray:
        return _RAMP.pattern(shape, stages, states)

    def module(self, dtype: torch.dtype) -> nn.Module:
        return nn.Hardsigmoid()


@reads("hardsigmoid")
def _squash(tape: Tape, input: Traced, inplace: bool = False) -> Traced:
    return tape.add(Hardsigmoid(), input)
