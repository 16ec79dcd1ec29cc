"""Max pooling, and any other maximum or minimum, is read as `Maximum`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from firstspike._graph.operation import Operation, Shape, check_places, reads
from firstspike._graph.ops.selection import picked
from firstspike._graph.primitives import Extreme
from firstspike._graph.stages import Lowering, Stage, like_sources
from firstspike._graph.tape import Tape, Traced
from firstspike._graph.windows import adaptive, along, pooling, windows_of
from firstspike._support.arrays import Indices


@dataclass(frozen=True, eq=False)
class Maximum(Operation):
    """Each unit passes on the largest value of its window, or the smallest.

    `windows [..., taps]` holds positions among the values of all sources. A unit's state is the position of
    the value that wins. Among equal values, the first in the window wins.
    """

    windows: Indices
    smallest: bool = False

    kind = "maximum"
    title = "maximum"
    sources = None

    def output_shape(self, *shapes: Shape) -> Shape:
        check_places("windows", self.windows, sum(map(math.prod, shapes)))
        return self.windows.shape[:-1] or (1,)

    def lower(self, lowering: Lowering, *sources: Indices) -> Indices:
        nodes, windows = np.concatenate(sources), self.windows.reshape(-1, self.windows.shape[-1])
        order = like_sources(nodes[windows[:, 0]])
        places = windows[order].ravel()
        extreme = Extreme(len(windows), windows.shape[1], -1 if self.smallest else 1)
        return lowering.add_in_order(extreme, nodes[places], order, places)

    def pattern(self, shape: Shape, stages: Sequence[Stage], states: Sequence[np.ndarray]) -> np.ndarray:
        return super().pattern(shape, stages, [winning_places(stages[0], states[0])])

    def gives_times(self, takes_times: bool) -> bool:
        return takes_times

    def forward(self, *x: Tensor) -> Tensor:
        windows = picked(x, self.windows)
        return (windows.min(-1) if self.smallest else windows.max(-1)).values


def winning_places(stage: Stage, winners: Indices) -> Indices:
    """Turn each winner's position in its window into its position among the layer's inputs."""
    return stage.columns.reshape(len(winners), -1)[np.arange(len(winners)), winners]


def without_padding(windows: Indices) -> Indices:
    """Replace padding by the window's first value, so that it never wins in another value's place."""
    first = np.take_along_axis(windows, (windows >= 0).argmax(-1, keepdims=True), -1)
    return np.where(windows < 0, first, windows)


def _pooled(tape: Tape, windows: Indices, smallest: bool = False) -> Traced:
    # An infinite constant that cannot win is padding too.
    finite = tape.without(windows, math.inf if smallest else -math.inf)
    windows = np.where((finite >= 0).any(-1, keepdims=True), finite, windows)
    return tape.add_windows(Maximum, without_padding(windows), smallest=smallest)


def _pool(
    axes: int,
    tape: Tape,
    input: Traced,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Traced:
    tables = pooling(input.shape[-axes:], kernel_size, stride, padding, dilation, ceil_mode)
    return _pooled(tape, windows_of(input, tables))


def _pool_adaptively(
    axes: int, tape: Tape, input: Traced, output_size: Any, return_indices: bool = False
) -> Traced:
    return _pooled(tape, windows_of(input, adaptive(input.shape[-axes:], output_size)))


for _axes in (1, 2, 3):
    reads(f"max_pool{_axes}d", f"max_pool{_axes}d_with_indices")(partial(_pool, _axes))
    reads(f"adaptive_max_pool{_axes}d", f"adaptive_max_pool{_axes}d_with_indices")(
        partial(_pool_adaptively, _axes)
    )


def extreme(
    smallest: bool, tape: Tape, input: Any, dim: Any = None, keepdim: bool = False, *, other: Any = None
) -> Traced:
    """Read a maximum or a minimum, either along dimensions or between two tensors."""
    other = dim if isinstance(dim, Traced | Tensor) else other
    if other is None:
        windows = along(input, dim)
    else:
        windows = np.stack(np.broadcast_arrays(tape.numbers(input), tape.numbers(other)), -1)
    return _pooled(tape, windows, smallest)


reads("max", "amax", "maximum", "fmax")(partial(extreme, False))
reads("min", "amin", "minimum", "fmin")(partial(extreme, True))
