"""Dropout does nothing in eval mode, but a file keeps it for further training."""

import math
from dataclasses import dataclass

import torch
from torch import nn

from firstspike._graph.operation import Operation, Shape, check_counts, reads
from firstspike._graph.stages import Lowering
from firstspike._graph.tape import Tape, Traced
from firstspike._support.arrays import Indices


@dataclass(frozen=True, eq=False)
class Dropout(Operation):
    """The layer drops runs of `positions` values together, as dropout of whole channels does."""

    p: float
    positions: int = 1

    kind = "dropout"

    def output_shape(self, *shapes: Shape) -> Shape:
        check_counts(positions=self.positions)
        if not 0 <= self.p <= 1 or math.prod(shapes[0]) % self.positions:
            raise ValueError(
                f"p must be from 0 to 1, and positions must divide its input of shape {list(shapes[0])}"
            )
        return shapes[0]

    def lower(self, lowering: Lowering, *sources: Indices) -> Indices:
        return sources[0]

    def gives_times(self, takes_times: bool) -> bool:
        return takes_times

    @property
    def view(self) -> Shape | None:
        return None if self.positions == 1 else (1, self.positions)

    def module(self, dtype: torch.dtype) -> nn.Module:
        return nn.Dropout(self.p) if self.positions == 1 else nn.Dropout1d(self.p)


def check_not_random(p: float, training: bool) -> None:
    if training and p:
        raise NotImplementedError(
            "is random in training mode; call .eval() on the network, or pass training=False"
        )


def _dropped(tape: Tape, input: Traced, p: float, training: bool, positions: int) -> Traced:
    check_not_random(p, training)
    return tape.add(Dropout(float(p), positions), input)


@reads("dropout")
def _drop_values(
    tape: Tape,
    input: Traced,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    train: bool = True,
) -> Traced:
    return _dropped(tape, input, p, training and train, 1)


@reads("dropout1d", "dropout2d", "dropout3d")
def _drop_channels(
    tape: Tape, input: Traced, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Traced:
    return _dropped(tape, input, p, training, math.prod(input.shape[2:]))
