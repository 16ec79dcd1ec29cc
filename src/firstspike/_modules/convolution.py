"""Convolutions of first-spike neurons, and the pooling of their spikes."""

import math
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from firstspike._modules.parameters import SpikeParameters
from firstspike._modules.silence import guard_silence, unguarded
from firstspike._modules.starting_values import draw_starting_values
from firstspike._modules.wide_times import layer_output
from firstspike._runtime.recording import recorded_whole
from firstspike._support.coercion import as_floats_on_device
from firstspike.neuron._convolution import PerAxis, per_axis, spike_convolution
from firstspike.neuron._responses import response_of


class SpikeConvNd(SpikeParameters):
    axes: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis | str = 0,
        dilation: PerAxis = 1,
        *,
        signed: bool = False,
        shared: bool = False,
        delays: bool = False,
        deadline: float | None = None,
        tau_mem: float = math.inf,
        tau_syn: float = math.inf,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        channels = per_axis("out_channels", out_channels, 1) + per_axis("in_channels", in_channels, 1)
        shape, like = (
            channels + per_axis("kernel_size", kernel_size, self.axes),
            torch.empty((), device=device, dtype=dtype),
        )
        super().__init__(
            like, shape, shape[0], delays, deadline, response_of(tau_mem, tau_syn), signed, shared
        )
        self._lay_out(shape, stride, padding, dilation)
        draw_starting_values(self)

    def _lay_out(self, shape: tuple[int, ...], stride: PerAxis, padding: Any, dilation: PerAxis) -> None:
        self.out_channels, self.in_channels, self.kernel_size = shape[0], shape[1], tuple(shape[2:])
        self.stride, self.dilation = (
            per_axis("stride", stride, self.axes),
            per_axis("dilation", dilation, self.axes),
        )
        if padding == "same":
            reaches = [gap * (taps - 1) for gap, taps in zip(self.dilation, self.kernel_size, strict=True)]
            if max(self.stride) > 1 or any(reach % 2 for reach in reaches):
                raise ValueError("padding='same' needs a stride of 1 and a kernel with a middle")
            padding = [reach // 2 for reach in reaches]
        self.padding = per_axis("padding", 0 if padding == "valid" else padding, self.axes, 0)

    def reset_parameters(self) -> None:
        """Draw new starting values, as the constructor does."""
        draw_starting_values(self)

    @classmethod
    def from_values(
        cls,
        weight: Any,
        threshold: Any,
        delay: Any = None,
        deadline: float | None = None,
        *,
        stride: PerAxis = 1,
        padding: PerAxis | str = 0,
        dilation: PerAxis = 1,
        tau_mem: float = math.inf,
        tau_syn: float = math.inf,
        signed: bool = False,
        dtype: torch.dtype | None = None,
    ) -> Self:
        """As `SpikeLayer.from_values`. `weight` and `delay` are `[out, in, *kernel]`."""
        weight = as_floats_on_device("weight", weight, dtype)
        if weight.ndim != cls.axes + 2 or not weight.numel():
            raise ValueError(
                f"weight must be [out, in{', kernel' * cls.axes}], not of shape {list(weight.shape)}"
            )
        layer = cls._holding(weight, threshold, delay, deadline, response_of(tau_mem, tau_syn), signed)
        layer._lay_out(weight.shape, stride, padding, dilation)
        return layer

    def forward(self, t: Tensor) -> Tensor:
        weight, threshold, delay = self._values()
        t, layout = self.conditions.heard(unguarded(t)), (self.stride, self.padding, self.dilation)
        times = spike_convolution(
            t, weight, threshold, delay, self.deadline, *layout, tau_mem=self.tau_mem, tau_syn=self.tau_syn
        )
        times = self.conditions.sent(times)
        return layer_output(times, t, threshold.dtype, may_be_silent=self.deadline is None)

    def _layout(self) -> dict[str, list[int]]:
        return {name: list(getattr(self, name)) for name in ("stride", "padding", "dilation")}

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | self._layout()

    def extra_repr(self) -> str:
        usual = {"stride": {1}, "padding": {0}, "dilation": {1}}
        layout = "".join(
            f", {name}={tuple(one)}" for name, one in self._layout().items() if set(one) != usual[name]
        )
        sizes = f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"
        return f"{sizes}{layout}{super().extra_repr()}"


class SpikeConv1d(SpikeConvNd):
    """`SpikeConv2d` for spike times `[batch, in_channels, length]`."""

    axes = 1


class SpikeConv2d(SpikeConvNd):
    """The neurons of a `SpikeLayer` on each patch of spike times `[batch, in_channels, height, width]`.

    The sizes, and the shape of `.weight` and `.delay`, are those of `Conv2d`. `.threshold` has a value for
    each output channel. Padding never spikes. The keywords are those of `SpikeLayer`.

    >>> SpikeConv2d(1, 8, 3, padding=1)(torch.rand(5, 1, 28, 28)).shape
    torch.Size([5, 8, 28, 28])
    """

    axes = 2


class FirstSpikePool2d(nn.Module):
    """Passes on the earliest spike of each window. Among equal ones the first wins, and gets the gradient.

    The sizes are those of `MaxPool2d`: by default the windows lie side by side. Padding never spikes.
    """

    padding: tuple[int, ...] = (0, 0)

    def __init__(self, kernel_size: PerAxis, stride: PerAxis | None = None, padding: PerAxis = 0) -> None:
        super().__init__()
        self.kernel_size = per_axis("kernel_size", kernel_size, 2)
        self.stride = self.kernel_size if stride is None else per_axis("stride", stride, 2)
        self.padding = per_axis("padding", padding, 2, 0)
        if any(2 * side > taps for side, taps in zip(self.padding, self.kernel_size, strict=True)):
            raise ValueError(f"padding must be at most half of kernel_size, not {padding}")

    def forward(self, t: Tensor) -> Tensor:
        height, width = (taps - 2 * side for taps, side in zip(self.kernel_size, self.padding, strict=True))
        if t.ndim not in (3, 4) or t.shape[-2] < height or t.shape[-1] < width:
            raise ValueError(
                f"t has shape {list(t.shape)}, but needs [batch, channels, height, width] "
                f"with room for a window of {list(self.kernel_size)}"
            )
        return guard_silence(_first_spike_pool(unguarded(t), self.kernel_size, self.stride, self.padding))

    def extra_repr(self) -> str:
        padding = f", padding={self.padding}" if any(self.padding) else ""
        return f"kernel_size={self.kernel_size}, stride={self.stride}{padding}"


class GlobalFirstSpikePool2d(nn.Module):
    """Passes on the earliest spike of each channel of `[batch, channels, height, width]`.

    >>> GlobalFirstSpikePool2d()(torch.rand(5, 8, 4, 4)).shape
    torch.Size([5, 8])
    """

    def forward(self, t: Tensor) -> Tensor:
        if t.ndim not in (3, 4) or not t.shape[-2:].numel():
            raise ValueError(f"t has shape {list(t.shape)}, but needs [batch, channels, height, width]")
        size = tuple(t.shape[-2:])
        return guard_silence(_first_spike_pool(unguarded(t), size, size, (0, 0)).flatten(-3))


@recorded_whole
def _first_spike_pool(
    t: Tensor, kernel_size: tuple[int, ...], stride: tuple[int, ...], padding: tuple[int, ...]
) -> Tensor:
    return -nn.functional.max_pool2d(-t, kernel_size, stride, padding)
