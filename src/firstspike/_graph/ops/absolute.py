"""The absolute value is a hinge with the slopes −1 and 1."""

from dataclasses import dataclass

from torch import Tensor

from firstspike._graph.operation import Operation, reads
from firstspike._graph.stages import Lowering
from firstspike._graph.tape import Tape, Traced
from firstspike._support.arrays import Indices


@dataclass(frozen=True, eq=False)
class Absolute(Operation):
    kind = "abs"
    title = "abs"

    def lower(self, lowering: Lowering, *sources: Indices) -> Indices:
        return lowering.add_hinges(sources[0], -1.0)

    def forward(self, *x: Tensor) -> Tensor:
        return x[0].abs()


@reads("abs", "absolute")
def _absolute(tape: Tape, input: Traced) -> Traced:
    return tape.add(Absolute(), input)
