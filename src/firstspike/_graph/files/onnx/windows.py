"""ONNX's convolution and poolings may pad the two ends of an axis differently, which torch's cannot."""

import math
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np
from torch import Tensor
from torch.nn import functional

from firstspike._graph.files.limits import check_onnx_values
from firstspike._graph.operation import Fixed, Operation, check_counts
from firstspike._graph.ops.average import Average
from firstspike._graph.ops.maximum import Maximum, without_padding
from firstspike._graph.tape import sample_shape
from firstspike._graph.windows import windows_of
from firstspike._support.arrays import Indices

Ints = list[int]
AutoPad = Literal["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"]


class _Axis(NamedTuple):
    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int  # type: ignore[assignment]

    def places(self) -> Indices:
        starts = np.arange(self.count) * self.stride - self.before
        return starts[:, None] + np.arange(self.kernel) * self.dilation


def _axes(
    x: Tensor,
    kernel: Ints,
    strides: Ints | None,
    dilations: Ints | None,
    pads: Ints | None,
    auto: str,
    ceil: int,
) -> list[_Axis]:
    rank, axes = len(kernel), []
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    if not 1 <= rank == x.ndim - 2 == len(strides) == len(dilations) == len(pads) / 2:
        raise ValueError(f"its kernel, strides, dilations and pads do not fit its input of {list(x.shape)}")
    check_counts(kernel_shape=tuple(kernel), strides=tuple(strides), dilations=tuple(dilations))
    check_counts(0, pads=tuple(pads))
    check_onnx_values(max(*strides, *dilations, *pads))
    for size, taps, stride, dilation, before, after in zip(
        x.shape[2:], kernel, strides, dilations, pads, pads[rank:], strict=False
    ):
        reach = dilation * (taps - 1) + 1
        if auto.startswith("SAME"):
            total = max((-(-size // stride) - 1) * stride + reach - size, 0)
            before = (total + (auto == "SAME_LOWER")) // 2
            after = total - before
        elif auto == "VALID":
            before = after = 0
        spare = size + before + after - reach
        count = (-(-spare // stride) if ceil else spare // stride) + 1
        # A window that was added by rounding up must not start in the padding.
        count -= bool(ceil) and (count - 1) * stride >= size + before
        if count < 1:
            raise ValueError(f"its kernel is larger than its input of {list(x.shape)}")
        axes.append(_Axis(size, taps, stride, dilation, before, after, count))
    return axes


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    kernel = list(weight.shape[2:])
    if kernel_shape not in (None, kernel) or len(kernel) > 3:
        raise ValueError(f"its weight needs the shape of its kernel in 1 to 3 axes, but has {kernel}")
    axes = _axes(x, kernel, strides, dilations, pads, auto_pad, 0)
    check_onnx_values(x.shape[1] * math.prod(axis.count * axis.kernel for axis in axes))
    even = [min(axis.before, axis.after) for axis in axes]
    if any(
        rest := [end - min(one.before, one.after) for one in axes[::-1] for end in (one.before, one.after)]
    ):
        x = functional.pad(x, rest)
    function = (functional.conv1d, functional.conv2d, functional.conv3d)[len(axes) - 1]
    return function(x, weight, bias, strides or 1, even, dilations or 1, group)


def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: int = 0,
    strides: Ints | None = None,
) -> Tensor:
    axes = _axes(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return _pooled(Maximum(without_padding(_windows(x, axes))), x, axes)


def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    axes = _axes(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    windows = _windows(x, axes)
    divisors = (windows >= 0).sum(-1, dtype=np.float64)
    if count_include_pad:
        counts = [(axis.places() < axis.size + axis.after).sum(1) for axis in axes]
        divisors[...] = reduce(np.multiply.outer, counts)
    return _pooled(Average(windows, divisors), x, axes)


def _windows(x: Tensor, axes: list[_Axis]) -> Indices:
    check_onnx_values(math.prod(x.shape[:2]) * math.prod(axis.count * axis.kernel for axis in axes))
    values = np.arange(x.numel()).reshape(sample_shape(x.shape))
    return windows_of(values, [axis.places() for axis in axes])


def _pooled(operation: Operation, x: Tensor, axes: list[_Axis]) -> Tensor:
    operation.output_shape((x.numel(),))
    return Fixed(operation)(x.reshape(1, -1)).reshape(*x.shape[:2], *(axis.count for axis in axes))
