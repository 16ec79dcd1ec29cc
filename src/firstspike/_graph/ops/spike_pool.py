"""Pooling of spikes passes on the earliest spike of each window."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from firstspike._graph.operation import Operation, Shape, check_counts, check_size, in_rows, reads
from firstspike._graph.ops.convolution import MAX_PATCH_VALUES
from firstspike._graph.ops.maximum import Maximum, winning_places, without_padding
from firstspike._graph.stages import Lowering, Stage
from firstspike._graph.tape import Tape, Traced
from firstspike._graph.windows import per_axis, pooling, window_count, windows_of
from firstspike._modules.convolution import FirstSpikePool2d
from firstspike._support.arrays import Indices


@dataclass(frozen=True, eq=False)
class SpikePool(Operation):
    """The layer pools `rows` images of `channels` each. Its states are those of a minimum."""

    channels: int
    size: Shape
    kernel_size: Shape
    stride: Shape
    rows: int = 1
    padding: Shape | None = None

    kind = "spike_pool"
    title = "pooling"

    def output_shape(self, *shapes: Shape) -> Shape:
        if {len(self.size), len(self.kernel_size), len(self.stride), len(self.sides)} != {2}:
            raise ValueError("size, kernel_size, stride and padding need 2 numbers each")
        check_counts(**{name: one for name, one in vars(self).items() if name != "padding"})
        if not all(0 <= 2 * side <= taps for side, taps in zip(self.sides, self.kernel_size, strict=True)):
            raise ValueError(f"padding must be from 0 to half of kernel_size, not {self.padding}")
        check_size(shapes[0], in_rows(self.rows, *self.view))
        axes = zip(self.size, self.kernel_size, self.stride, self.sides, strict=True)
        shape = in_rows(self.rows, self.channels, *(window_count(*axis, 1) for axis in axes))
        if min(shape) < 1:
            raise ValueError(f"its window is larger than its input of size {list(self.size)}")
        if math.prod(shape + self.kernel_size) > MAX_PATCH_VALUES:
            raise ValueError(f"the windows of a pooling are limited to {MAX_PATCH_VALUES:,} values in all")
        return shape

    def lower(self, lowering: Lowering, *sources: Indices) -> Indices:
        places = np.arange(len(sources[0])).reshape(-1, *self.size)
        windows = windows_of(places, pooling(self.size, self.kernel_size, self.stride, self.sides, 1, False))
        return Maximum(without_padding(windows), smallest=True).lower(lowering, *sources)

    def pattern(self, shape: Shape, stages: Sequence[Stage], states: Sequence[np.ndarray]) -> np.ndarray:
        return super().pattern(shape, stages, [winning_places(stages[0], states[0])])

    def gives_times(self, takes_times: bool) -> bool:
        return True

    @property
    def sides(self) -> Shape:
        """The padding on each side of the two axes."""
        return (0, 0) if self.padding is None else self.padding

    @property
    def view(self) -> Shape:
        return self.channels, *self.size

    def module(self, dtype: torch.dtype) -> nn.Module:
        return FirstSpikePool2d(self.kernel_size, self.stride, self.sides)


@reads("first_spike_pool")
def _pool(tape: Tape, t: Traced, kernel_size: Shape, stride: Shape, padding: Shape) -> Traced:
    layout = t.shape[-2:], per_axis(kernel_size, 2), per_axis(stride, 2)
    operation = SpikePool(t.shape[-3], *layout, math.prod(t.shape[:-3]), padding if any(padding) else None)
    return tape.add(operation, t, shape=(*t.shape[:-2], *operation.output_shape(t.shape)[-2:]))
