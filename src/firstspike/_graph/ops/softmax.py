"""A final softmax, log-softmax or sigmoid keeps the outputs in order, so the geometry leaves it out."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from torch import Tensor

from firstspike._graph.operation import Operation, Shape, check_counts, reads
from firstspike._graph.stages import Lowering
from firstspike._graph.tape import Tape, Traced
from firstspike._support.arrays import Indices

Function = Literal["softmax", "log_softmax", "sigmoid"]


@dataclass(frozen=True, eq=False)
class Softmax(Operation):
    """The layer takes its source as `[..., classes, positions]`, and must be the last."""

    function: Function
    classes: int = 1
    positions: int = 1

    kind = "softmax"

    def output_shape(self, *shapes: Shape) -> Shape:
        check_counts(classes=self.classes, positions=self.positions)
        if math.prod(shapes[0]) % (self.classes * self.positions):
            raise ValueError(f"its input of shape {list(shapes[0])} is not made of blocks {list(self.view)}")
        return shapes[0]

    def lower(self, lowering: Lowering, *sources: Indices) -> Indices:
        return sources[0]

    def gives_times(self, takes_times: bool) -> bool:
        return takes_times

    @property
    def view(self) -> Shape:
        return self.classes, self.positions

    def forward(self, *x: Tensor) -> Tensor:
        return x[0].sigmoid() if self.function == "sigmoid" else getattr(x[0], self.function)(1)


def _normalize(
    function: Function,
    tape: Tape,
    input: Traced,
    dim: int | None = None,
    _stacklevel: Any = 3,
    dtype: Any = None,
) -> Traced:
    # Without a dimension, torch takes the first for some shapes.
    dim = int(input.ndim not in (1, 3)) if dim is None else dim % input.ndim
    if dim == 0 and len(input) == 1:
        raise NotImplementedError("mixes the samples of a batch; give it the dimension of the classes")
    classes, positions = input.shape[dim], math.prod(input.shape[dim + 1 :])
    if classes == 1:
        # The result is constant. A batch axis may have been taken for part of the input, so this error lets
        # another shape be tried.
        raise ValueError(f"{function} got {list(input.shape)}, which has one class in dimension {dim}")
    return tape.add(Softmax(function, classes, positions), input)


@reads("sigmoid", "special_expit")
def _squash(tape: Tape, input: Traced) -> Traced:
    return tape.add(Softmax("sigmoid"), input)


reads("softmax", "special_softmax")(partial(_normalize, "softmax"))
reads("log_softmax", "special_log_softmax")(partial(_normalize, "log_softmax"))
FINAL_FUNCTIONS = frozenset(
    ["sigmoid", "special_expit", "softmax", "special_softmax", "log_softmax", "special_log_softmax"]
)
