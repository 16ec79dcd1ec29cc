"""The same neurons on each patch of a signal or an image."""

import math
import operator as python_operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from firstspike._runtime.compiled import IS_COMPILED
from firstspike._runtime.recording import recorded_whole
from firstspike._runtime.transforms import is_plain_cpu
from firstspike.neuron import _operator as operator
from firstspike.neuron._checks import check_parameters
from firstspike.neuron._cpu_patches import contiguous
from firstspike.neuron._function import end_of, in_one_dtype
from firstspike.neuron._responses import response_of

PerAxis = int | Sequence[int]


@recorded_whole
def spike_convolution(
    t: Tensor,
    weight: Tensor,
    threshold: Tensor,
    delay: Tensor | None = None,
    deadline: float | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    *,
    tau_mem: float = math.inf,
    tau_syn: float = math.inf,
) -> Tensor:
    """`spike_times` on each patch of `t [batch, in, *size]`. `weight` and `delay` are `[out, in, *kernel]`.

    The other arguments and the result's shape are those of torch's convolutions. Padding never spikes.
    """
    layer = t, weight, threshold, delay, deadline, stride, padding, dilation
    return on_patches(operator.times, *layer, tau_mem=tau_mem, tau_syn=tau_syn)


def on_patches(
    fire: Callable[..., Tensor],
    t: Tensor,
    weight: Tensor,
    threshold: Tensor,
    delay: Tensor | None = None,
    deadline: float | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    *,
    tau_mem: float = math.inf,
    tau_syn: float = math.inf,
) -> Tensor:
    """Lay out a convolution for `fire`, which takes the arguments of `operator.times`."""
    dtype, t, weight, threshold, delay = in_one_dtype(t, weight, threshold, delay)
    axes = _checked_axes(t, weight, threshold, delay)
    images = t if t.ndim == weight.ndim else t[None]
    settings = (
        per_axis("stride", stride, axes),
        per_axis("padding", padding, axes, 0),
        per_axis("dilation", dilation, axes),
    )
    windows = _windows(images, weight.shape[2:], *settings)
    layer = _by_tap(weight), threshold, None if delay is None else _by_tap(delay)
    pixels, response = images.movedim(1, -1).flatten(1, -2), response_of(tau_mem, tau_syn)
    times = fire(pixels, *layer, end_of(deadline), response, windows.flatten(0, -2))
    has_channels_last = _has_channels_last(images) or _has_channels_last(weight)
    if not has_channels_last and IS_COMPILED and is_plain_cpu(times):
        times = _ChannelsFirst.apply(times)
    times = times.unflatten(1, windows.shape[:-1]).movedim(-1, 1).to(dtype)
    times = times if has_channels_last else times.contiguous()
    return times if t.ndim == weight.ndim else times[0]


class _ChannelsFirst(torch.autograd.Function):
    """The same `[batch, positions, channels]`, laid out by channel. torch's own copy takes much longer."""

    @staticmethod
    def forward(ctx: Any, times: Tensor) -> Tensor:
        return torch.from_numpy(contiguous(times.numpy(force=True).swapaxes(1, 2)).swapaxes(1, 2))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


def per_axis(name: str, value: Any, axes: int, least: int = 1) -> tuple[int, ...]:
    """An argument that is a whole number, or has one for each axis."""
    numbers = list(value) if isinstance(value, (tuple, list)) else [value] * axes
    if len(numbers) != axes or not all(hasattr(one, "__index__") and one >= least for one in numbers):
        raise ValueError(f"{name} must be a whole number from {least}, or {axes} of them, not {value!r}")
    return tuple([python_operator.index(one) for one in numbers])


def _has_channels_last(x: Tensor) -> bool:
    """Then the result has them last too, as in torch, which saves two transpositions."""
    return x.ndim == 4 and x.stride(1) == 1 and x.shape[2] * x.shape[3] > 1


def _by_tap(synapses: Tensor) -> Tensor:
    return synapses.movedim(1, -1).flatten(1)


def _checked_axes(t: Tensor, weight: Tensor, threshold: Tensor, delay: Tensor | None) -> int:
    if weight.ndim not in (3, 4) or weight.numel() == 0:
        raise ValueError(f"weight must be [out, in] and a kernel of 1 or 2 axes, not {list(weight.shape)}")
    axes = weight.ndim - 2
    if t.ndim not in (axes + 1, axes + 2) or t.shape[-1 - axes] != weight.shape[1]:
        size = "length" if axes == 1 else "height, width"
        raise ValueError(f"t must have shape [batch, {weight.shape[1]}, {size}], but has {list(t.shape)}")
    check_parameters(t, weight, threshold, delay)
    return axes


def _windows(images: Tensor, kernel: Sequence[int], *settings: tuple[int, ...]) -> Tensor:
    """`[*positions, taps]`: the pixels of each patch, with −1 for padding."""
    sizes, (_, padding, _) = images.shape[2:], settings
    pixels = torch.arange(math.prod(sizes), device=images.device).reshape(sizes)
    pixels = torch.nn.functional.pad(pixels, [one for one in padding[::-1] for _ in range(2)], value=-1)
    for axis, (taps, stride, _, dilation) in enumerate(zip(kernel, *settings, strict=True)):
        if (span := dilation * (taps - 1) + 1) > pixels.shape[axis] or sizes[axis] == 0:
            raise ValueError(f"t has size {list(sizes)}, which is too small for a kernel of {list(kernel)}")
        pixels = pixels.unfold(axis, span, stride)[..., ::dilation]
    return pixels.flatten(len(sizes))
