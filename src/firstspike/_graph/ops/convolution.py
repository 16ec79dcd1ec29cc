"""Convolutions in one, two or three dimensions are read as `Convolution`."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from firstspike._graph.operation import (
    Operation,
    Shape,
    check_array,
    check_counts,
    check_size,
    in_rows,
    parameter,
    reads,
)
from firstspike._graph.ops.scaling import Diagonal
from firstspike._graph.primitives import Linear
from firstspike._graph.primitives.fast_convolution import ConvolvedImages
from firstspike._graph.stages import Lowering, distinct
from firstspike._graph.tape import Tape, Traced, constant
from firstspike._graph.windows import per_axis, sliding, window_count, windows_of
from firstspike._support.arrays import Floats, Indices

MAX_PATCH_VALUES = 2**28


class OnPatches(Operation):
    """The base of ordinary and spiking convolutions, whose settings mean what they do in torch.

    A sample holds `rows` images, and each channel of an image has the shape `size`.
    """

    weight: Floats
    size: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int = 1
    rows: int

    def checked_shape(self, source: Shape, most_axes: int) -> Shape:
        axes = self.weight.ndim - 2
        if not (1 <= axes <= most_axes and self.weight.size):
            raise ValueError(
                f"weight must be [out, in, ...] with 1 to {most_axes} more axes, "
                f"not {list(self.weight.shape)}"
            )
        if {len(one) for one in (self.size, self.stride, self.padding, self.dilation)} != {axes}:
            raise ValueError(f"size, stride, padding and dilation need {axes} numbers each")
        check_counts(
            size=self.size, stride=self.stride, dilation=self.dilation, groups=self.groups, rows=self.rows
        )
        check_counts(0, padding=self.padding)
        check_array("weight", self.weight, self.weight.shape)
        check_size(source, in_rows(self.rows, *self.view))
        if len(self.weight) % self.groups:
            raise ValueError(f"{len(self.weight)} channels do not make {self.groups} groups")
        if min(self.counts) < 1:
            raise ValueError(f"its kernel is larger than its input of size {list(self.size)}")
        if self.rows * math.prod(self.counts) * self.groups * self.weight[0].size > MAX_PATCH_VALUES:
            raise ValueError(
                f"the patches of a convolution are limited to {MAX_PATCH_VALUES:,} values in all"
            )
        return in_rows(self.rows, len(self.weight), *self.counts)

    @property
    def counts(self) -> Shape:
        """The number of positions of the kernel along each axis."""
        return tuple(window_count(*axis) for axis in self._axes())

    @property
    def view(self) -> Shape:
        return self.weight.shape[1] * self.groups, *self.size

    def patches(self, values: Indices) -> Indices:
        """Gather `values` into patches `[rows · positions · groups, taps]`, with −1 for padding."""
        windows = windows_of(values.reshape(self.rows, *self.view), [sliding(*axis) for axis in self._axes()])
        return np.moveaxis(windows, 1, -2).reshape(-1, self.weight[0].size)

    def channels_first(self, units: Indices) -> Indices:
        """Reorder a stage's units into torch's layout.

        In a stage the channels of one position lie side by side, so that the engines take all of them at
        once.
        """
        return units.reshape(self.rows, -1, len(self.weight)).swapaxes(1, 2).ravel()

    def _axes(self) -> list[tuple[int, int, int, int, int]]:
        return list(
            zip(self.size, self.weight.shape[2:], self.stride, self.padding, self.dilation, strict=True)
        )


@dataclass(frozen=True, eq=False)
class Convolution(OnPatches):
    """An ordinary convolution, which pads with zeros."""

    weight: Floats
    bias: Floats
    size: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int = 1
    rows: int = 1

    kind = "convolution"
    is_affine = True

    def output_shape(self, *shapes: Shape) -> Shape:
        shape = self.checked_shape(shapes[0], most_axes=3)
        check_array("bias", self.bias, self.weight.shape[:1])
        return shape

    def lower(self, lowering: Lowering, *sources: Indices) -> Indices:
        nodes, places = distinct(sources[0])
        patches = self.patches(places)
        kernels = self.weight.reshape(self.groups, -1, patches.shape[1])
        padded = tuple(length + 2 * margin for length, margin in zip(self.size, self.padding, strict=True))
        images = ConvolvedImages(places.reshape(self.rows, self.groups, -1), padded, self.weight.shape[2:])
        linear = Linear(kernels, np.tile(self.bias, len(patches) // self.groups), patches, images=images)
        return self.channels_first(lowering.add(linear, nodes))

    def then(self, following: Operation) -> Operation | None:
        if not isinstance(following, Diagonal) or not (
            found := following.by_channel(self.rows, len(self.bias))
        ):
            return None
        scale, shift = found
        return replace(self, weight=(self.weight.T * scale).T.copy(), bias=scale * self.bias + shift)

    def module(self, dtype: torch.dtype) -> nn.Module:
        kind: Any = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[len(self.size) - 1]
        settings = self.weight.shape[2:], self.stride, self.padding, self.dilation, self.groups
        # On the meta device nothing is drawn, so the caller's random numbers stay as they were.
        module = kind(self.view[0], len(self.bias), *settings, device="meta")
        module.weight, module.bias = (
            parameter("weight", self.weight, dtype),
            parameter("bias", self.bias, dtype),
        )
        return module


@reads("conv1d", "conv2d", "conv3d")
def convolve(
    tape: Tape,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Traced:
    kernels = constant("weight", weight)
    if input.ndim < kernels.ndim:
        raise ValueError(f"a convolution got {list(input.shape)}, which is no batch of images")
    axes = partial(per_axis, axes=kernels.ndim - 2)
    if padding == "same":
        padding, odd = np.divmod(np.multiply(axes(dilation), np.subtract(kernels.shape[2:], 1)), 2)
        # What cannot be shared evenly goes to the end.
        ends = [(0, 0), (0, 0), *((0, one) for one in odd)]
        input = np.pad(input, ends, constant_values=int(tape.numbers(0.0))).view(Traced)
    elif isinstance(padding, str):
        padding = 0
    shift = np.full(len(kernels), 0.0 if bias is None else constant("bias", bias))
    operation = Convolution(
        kernels, shift, input.shape[2:], axes(stride), axes(padding), axes(dilation), groups, len(input)
    )
    return tape.add(operation, input, shape=operation.output_shape(input.shape))
