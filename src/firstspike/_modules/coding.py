"""Values as spike times, and dropping spikes."""

import math
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from firstspike._modules.recorded_settings import RecordsSettings
from firstspike._modules.silence import guard_silence, is_readable, unguarded
from firstspike._runtime.recording import recorded_whole
from firstspike._runtime.transforms import is_plain_cpu
from firstspike._support.coercion import as_floats_on_device


class LatencyCode(RecordsSettings):
    """Codes values `[..., inputs]` as spike times: `high` or more spikes at 0, and `low` at `duration`.

    Args:
        low, high: Two numbers, or tensors of one shape that broadcasts to a sample, such as `[3, 1, 1]` for
            colour images. Vectors have one for each input, also of an image `[batch, channels, height,
            width]`. With tensors, the module is float32 if `low` is, and otherwise float64.
        duration: The time from the earliest spike to the latest.
        zero_spikes: Let a value of `low` or less spike at `duration`. By default it never spikes.
        reference: Add one more output, which always spikes at 0. Neurons see only the differences between
            times, so without it a network cannot tell when all values rise together.

    >>> LatencyCode([0, 0, 0], [4, 4, 4])(torch.tensor([9.0, 1.0, 0.0])).tolist()
    [0.0, 0.75, inf]
    >>> LatencyCode()(torch.rand(5, 3, 32, 32)).shape
    torch.Size([5, 3, 32, 32])
    """

    low: Tensor
    high: Tensor
    duration = 1.0

    def __init__(
        self,
        low: Any = 0.0,
        high: Any = 1.0,
        *,
        duration: float = 1.0,
        zero_spikes: bool = False,
        reference: bool = False,
    ) -> None:
        super().__init__()
        check_duration(duration)
        low = as_floats_on_device("low", low, torch.get_default_dtype() if isinstance(low, Real) else None)
        high = as_floats_on_device("high", high, low.dtype).to(low.device)
        if low.shape != high.shape or not low.numel():
            raise ValueError(
                "low and high must be two numbers, vectors of one length or tensors of one shape"
            )
        if reference and low.ndim > 1:
            raise ValueError(
                "a reference has no place in images, so it needs numbers or vectors as low and high"
            )
        if is_readable(low) and not ((low < high) & (high - low).isfinite()).all():
            raise ValueError("low and high must be finite, and each low must be below its high")
        self.in_features = len(low) if low.ndim == 1 else None
        self.out_features = len(low) + reference if low.ndim == 1 else None
        self.duration, self.zero_spikes, self.reference = float(duration), bool(zero_spikes), bool(reference)
        self.register_buffer("low", low.detach().clone())
        self.register_buffer("high", high.detach().clone())

    def forward(self, x: Tensor) -> Tensor:
        low, high, settings = self.low, self.high, (self.zero_spikes, self.reference, self.duration)
        if self.reference and x.ndim > 2 and x.shape[-1] != self.in_features:
            raise ValueError(f"a reference has no place in images {list(x.shape)}; flatten them")
        if low.ndim == 1 and x.shape[-1:] != low.shape:
            if x.ndim < 3 or x.shape[1:].numel() != len(low):
                raise ValueError(f"the input has shape {list(x.shape)}, but needs [..., {len(low)}]")
            low, high = low.view(x.shape[1:]), high.view(x.shape[1:])
        sizes = zip(reversed(low.shape), reversed(x.shape), strict=False)
        # The compiler would not find a size `in` a tuple of symbolic sizes.
        if max(low.ndim, 1) > x.ndim or any(size != 1 and size != given for size, given in sizes):
            raise ValueError(f"the input has shape {list(x.shape)}, but low and high {list(low.shape)}")
        return guard_silence(_latency(x, low, high, *settings))

    def _settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"zero_spikes": self.zero_spikes, "reference": self.reference}
        return settings if self.duration == 1 else settings | {"duration": self.duration}

    def _unrecorded_settings(self) -> dict[str, Any]:
        return {"duration": 1.0}

    def extra_repr(self) -> str:
        return ", ".join(
            [
                "x".join(map(str, self.low.shape)) or "any",
                *(f"{name}={one}" for name, one in self._settings().items() if one),
            ]
        )


class SpikeDropout(nn.Module):
    """In training, silences each spike with probability `p`. The others keep their times."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        if not 0 <= p <= 1:
            raise ValueError(f"p must be from 0 to 1, not {p}")
        self.p = float(p)

    def forward(self, t: Tensor) -> Tensor:
        return guard_silence(_drop_spikes(unguarded(t), self.p, self.training))

    def extra_repr(self) -> str:
        return f"p={self.p}"


def check_duration(duration: float) -> None:
    if not 0 < duration < math.inf:
        raise ValueError(f"duration must be above zero and finite, not {duration}")


@recorded_whole
def _latency(
    x: Tensor, low: Tensor, high: Tensor, zero_spikes: bool, reference: bool, duration: float
) -> Tensor:
    if is_readable(x) and x.detach().sum().isnan() and x.isnan().any():
        raise ValueError("the input holds NaN")
    above = x - low
    times = 1 - (above / (high - low)).clamp(0, 1)
    times = times if duration == 1 else duration * times
    if not zero_spikes:
        # A division by zero is several times as quick as a mask, but has no gradient.
        is_constant = is_plain_cpu(above) and not above.requires_grad
        times = (
            times.div_(above.clamp_(min=0).sign_().abs_())
            if is_constant
            else times.masked_fill(x <= low, math.inf)
        )
    return nn.functional.pad(times, (0, 1)) if reference else times


@recorded_whole
def _drop_spikes(t: Tensor, p: float, training: bool) -> Tensor:
    return t.masked_fill(torch.rand(t.shape, device=t.device) < p, math.inf) if training and p else t
