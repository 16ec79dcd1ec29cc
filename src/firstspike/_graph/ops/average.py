"""Average pooling, and means and sums over dimensions, are read as `Average`."""

import math
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from torch import Tensor

from firstspike._graph.operation import Operation, Shape, check_array, check_places, reads
from firstspike._graph.ops.selection import picked
from firstspike._graph.primitives.base import like
from firstspike._graph.stages import Lowering
from firstspike._graph.tape import Tape, Traced, sample_shape
from firstspike._graph.windows import adaptive, along, per_axis, pooling, windows_of
from firstspike._support.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Average(Operation):
    """Each unit is the sum of its window over its divisor.

    `windows [..., taps]` holds positions among the values of all sources, or −1 for padding.
    """

    windows: Indices
    divisors: Floats

    kind = "average"
    sources = None
    is_affine = True

    def output_shape(self, *shapes: Shape) -> Shape:
        check_places("windows", self.windows, sum(map(math.prod, shapes)), -1)
        check_array("divisors", self.divisors, self.windows.shape[:-1] or (0,))
        if not (self.divisors.size and self.divisors.min() >= 1):
            raise ValueError("divisors must be at least 1")
        return self.divisors.shape

    def lower(self, lowering: Lowering, *sources: Indices) -> Indices:
        terms = np.concatenate([*sources, [-1]])[self.windows.reshape(self.divisors.size, -1)]
        divisors = self.divisors.ravel()
        return lowering.add_sums(terms, (terms >= 0) / divisors[:, None], np.zeros(len(terms)), divisors)

    def gives_times(self, takes_times: bool) -> bool:
        return takes_times

    def forward(self, *x: Tensor) -> Tensor:
        sums = picked((*x, x[0].new_zeros(len(x[0]), 1)), self.windows).sum(-1)
        return sums / like(sums, self.divisors)


def _averaged(tape: Tape, windows: Indices, divisors: Any = None) -> Traced:
    divisors = np.full(
        windows.shape[:-1], (windows >= 0).sum(-1) if divisors is None else divisors, np.float64
    )
    return tape.add_windows(Average, windows, divisors=divisors.reshape(sample_shape(divisors.shape)))


def _pool(
    axes: int,
    tape: Tape,
    input: Traced,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Traced:
    sizes = input.shape[-axes:]
    tables = pooling(sizes, kernel_size, stride, padding, 1, ceil_mode)
    divisors: Any = divisor_override
    if divisors is None and count_include_pad:
        ends = np.add(sizes, per_axis(padding, axes))
        divisors = reduce(
            np.multiply.outer, [(table < end).sum(1) for table, end in zip(tables, ends, strict=True)]
        )
    return _averaged(tape, windows_of(input, tables), divisors)


def _pool_adaptively(axes: int, tape: Tape, input: Traced, output_size: Any) -> Traced:
    return _averaged(tape, windows_of(input, adaptive(input.shape[-axes:], output_size)))


for _axes in (1, 2, 3):
    reads(f"avg_pool{_axes}d")(partial(_pool, _axes))
    reads(f"adaptive_avg_pool{_axes}d")(partial(_pool_adaptively, _axes))


@reads("mean")
def _mean(tape: Tape, input: Traced, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Traced:
    return _averaged(tape, along(input, dim))


@reads("sum")
def _sum(tape: Tape, input: Traced, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Traced:
    return _averaged(tape, along(input, dim), 1)
