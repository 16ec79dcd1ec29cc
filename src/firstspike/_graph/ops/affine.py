"""Dense layers, and products with a constant matrix, are read as `Affine`."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from firstspike._graph.operation import Operation, Shape, check_array, in_rows, matrix_rows, parameter, reads
from firstspike._graph.ops.convolution import convolve
from firstspike._graph.ops.scaling import Diagonal
from firstspike._graph.ops.sum import weighted_sum
from firstspike._graph.primitives import Linear
from firstspike._graph.stages import Lowering, distinct
from firstspike._graph.tape import Tape, Traced, constant
from firstspike._support.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Affine(Operation):
    """The layer computes `weight @ x + bias` on each of `rows` equal parts of its source."""

    weight: Floats
    bias: Floats
    rows: int = 1

    kind = "affine"
    is_affine = True

    def output_shape(self, *shapes: Shape) -> Shape:
        units = matrix_rows(self.weight, shapes[0], self.rows)
        check_array("bias", self.bias, (units,))
        return in_rows(self.rows, units)

    def lower(self, lowering: Lowering, *sources: Indices) -> Indices:
        (nodes,) = sources
        if self.rows > 1:
            nodes, patches = distinct(nodes.reshape(self.rows, -1))
            return lowering.add(Linear(self.weight[None], np.tile(self.bias, self.rows), patches), nodes)
        order = slice(None) if (nodes[1:] > nodes[:-1]).all() else nodes.argsort(kind="stable")
        return lowering.add(
            Linear.dense(np.ascontiguousarray(self.weight[:, order]), self.bias), nodes[order]
        )

    def then(self, following: Operation) -> Operation | None:
        if not isinstance(following, Diagonal) or not (
            found := following.by_channel(self.rows, len(self.bias))
        ):
            return None
        scale, shift = found
        return replace(self, weight=scale[:, None] * self.weight, bias=scale * self.bias + shift)

    def after(self, earlier: Operation) -> Operation | None:
        if not isinstance(earlier, Diagonal) or not (
            found := earlier.by_channel(self.rows, self.weight.shape[1])
        ):
            return None
        scale, shift = found
        # Not a matrix product, whose last bit depends on the processor: files repeat this sum.
        return replace(self, weight=self.weight * scale, bias=(self.weight * shift).sum(1) + self.bias)

    @property
    def view(self) -> Shape | None:
        return None if self.rows == 1 else self.weight.shape[1:]

    def module(self, dtype: torch.dtype) -> nn.Module:
        # On the meta device nothing is drawn, so the caller's random numbers stay as they were.
        linear = nn.Linear(self.weight.shape[1], len(self.weight), device="meta")
        linear.weight, linear.bias = (
            parameter("weight", self.weight, dtype),
            parameter("bias", self.bias, dtype),
        )
        return linear


@reads("linear")
def linear(tape: Tape, input: Any, weight: Any, bias: Any = None) -> Traced:
    matrix = np.atleast_2d(constant("weight", weight))
    if isinstance(bias, Traced):
        return weighted_sum(tape, (1, linear(tape, input, weight)), (1, bias))
    shift = np.full(len(matrix), 0.0 if bias is None else constant("bias", bias))
    rows = input.shape[:-1]
    return tape.add(Affine(matrix, shift, math.prod(rows)), input, shape=(*rows, *weight.shape[:-1]))


@reads("matmul", "mm", "bmm", "mv", "dot")
def _product(tape: Tape, input: Any, other: Any) -> Traced:
    on_the_right = isinstance(input, Traced)
    x, weight = (
        (input, constant("other factor", other)) if on_the_right else (other, constant("factor", input))
    )
    if math.prod(weight.shape[:-2]) > 1:
        return _stacked_product(tape, x, weight, on_the_right)
    weight = weight.reshape(weight.shape[-2:])
    if on_the_right or x.ndim == 1:
        return linear(tape, x, weight.T if on_the_right else weight)
    product = linear(tape, x.swapaxes(-1, -2), weight)
    return product if weight.ndim == 1 else product.swapaxes(-1, -2)


def _stacked_product(tape: Tape, x: Any, weight: Floats, on_the_right: bool) -> Any:
    """Read a product with a stack of matrices as a convolution with a group for each."""
    weight = weight.swapaxes(-1, -2) if on_the_right else weight
    columns = x[:, None] if x.ndim == 1 else x.swapaxes(-1, -2) if on_the_right else x
    stack = np.broadcast_shapes(columns.shape[:-2], weight.shape[:-2])
    columns, weight = (
        np.broadcast_to(one, (*stack, *one.shape[-2:]), subok=True) for one in (columns, weight)
    )
    kernels, signal = weight.reshape(-1, weight.shape[-1], 1), columns.reshape(1, -1, columns.shape[-1])
    product = convolve(tape, signal, kernels, groups=math.prod(stack)).reshape(*stack, -1, columns.shape[-1])
    return product[..., 0] if x.ndim == 1 else product.swapaxes(-1, -2) if on_the_right else product


@reads("rmatmul")
def _reflected_product(tape: Tape, input: Any, other: Any) -> Traced:
    return _product(tape, other, input)


@reads("addmm")
def _added_product(
    tape: Tape, input: Any, mat1: Any, mat2: Any, *, beta: float = 1, alpha: float = 1
) -> Traced:
    return weighted_sum(tape, (alpha, _product(tape, mat1, mat2)), (beta, input))
