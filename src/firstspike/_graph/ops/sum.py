"""Sums of layers, as in a residual connection, are read as `Sum`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from firstspike._graph.operation import Operation, Shape, check_array, check_size, reads
from firstspike._graph.ops.scaling import multiply, scaled
from firstspike._graph.primitives.base import like
from firstspike._graph.stages import Lowering
from firstspike._graph.tape import Tape, Traced, broadcast, constant
from firstspike._support.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Sum(Operation):
    """The layer multiplies each source by its factor, and adds them up value by value."""

    factors: Floats

    kind = "sum"
    sources = None
    is_affine = True

    def output_shape(self, *shapes: Shape) -> Shape:
        check_array("factors", self.factors, (len(shapes),))
        for shape in shapes:
            check_size(shape, shapes[0])
        return max(shapes, key=len)

    def lower(self, lowering: Lowering, *sources: Indices) -> Indices:
        terms = np.column_stack(sources)
        return lowering.add_sums(terms, np.broadcast_to(self.factors, terms.shape), np.zeros(len(terms)))

    def gives_times(self, takes_times: bool) -> bool:
        return takes_times and bool(self.factors.min() > 0)

    def forward(self, *x: Tensor) -> Tensor:
        # Not by `tolist`, which torch.compile cannot follow.
        first, *others = (factor * one for factor, one in zip(like(x[0], self.factors), x, strict=True))
        return sum(others, first)


def weighted_sum(tape: Tape, first: tuple[float, Any], second: tuple[float, Any]) -> Traced:
    """Record the sum of two terms, each given as a factor and its values. One term may be constant."""
    (factor, x), (other_factor, other) = (first, second) if isinstance(first[1], Traced) else (second, first)
    factor, other_factor = float(factor), float(other_factor)
    if isinstance(other, Traced):
        return tape.add(Sum(np.array([factor, other_factor])), *broadcast(x, other))
    return scaled(tape, x, factor, other_factor * constant("term", other))


@reads("add", "radd", "iadd")
def _add(tape: Tape, input: Any, other: Any, *, alpha: float = 1) -> Traced:
    return weighted_sum(tape, (1, input), (alpha, other))


@reads("sub", "isub", "subtract")
def _subtract(tape: Tape, input: Any, other: Any, *, alpha: float = 1) -> Traced:
    return weighted_sum(tape, (1, input), (-alpha, other))


@reads("rsub")
def _subtract_from(tape: Tape, input: Any, other: Any, *, alpha: float = 1) -> Traced:
    return weighted_sum(tape, (1, other), (-alpha, input))


@reads("addcmul")
def _add_product(tape: Tape, input: Any, tensor1: Any, tensor2: Any, *, value: float = 1) -> Traced:
    if not any(isinstance(one, Traced) for one in (tensor1, tensor2)):
        return scaled(tape, input, 1.0, value * constant("factor", tensor1) * constant("factor", tensor2))
    if value == 1 and not isinstance(input, Traced):
        return multiply(tape, tensor1, tensor2, input)
    return weighted_sum(tape, (value, multiply(tape, tensor1, tensor2)), (1, input))
