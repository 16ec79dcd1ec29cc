"""Dropout of spikes silences them in training, and does nothing in eval mode."""

from dataclasses import dataclass

import torch
from torch import nn

from firstspike._graph.operation import Shape, reads
from firstspike._graph.ops.dropout import Dropout, check_not_random
from firstspike._graph.tape import Tape, Traced
from firstspike._modules.coding import SpikeDropout


@dataclass(frozen=True, eq=False)
class Silencing(Dropout):
    kind = "spike_dropout"

    def output_shape(self, *shapes: Shape) -> Shape:
        if self.positions != 1:
            raise ValueError(f"it drops single spikes, so positions must be 1, not {self.positions}")
        return super().output_shape(*shapes)

    def module(self, dtype: torch.dtype) -> nn.Module:
        return SpikeDropout(self.p)


@reads("drop_spikes")
def _drop(tape: Tape, t: Traced, p: float, training: bool) -> Traced:
    check_not_random(p, training)
    return tape.add(Silencing(float(p)), t)
