"""How the spike times of a converted network stand for the values of its source."""

import torch
from torch import Tensor, nn


class TimeCode(nn.Module):
    """A spike at the time `t` stands for the value `low + unit · (end − t)`, with both for each channel.

    The channels fall into `groups` equal runs, each of which shares its values.
    """

    low: Tensor
    unit: Tensor
    measures = False
    """While this is set, a pass through the code's layer widens it, and changes nothing else."""

    def __init__(self, low: Tensor, unit: Tensor, end: float, groups: int) -> None:
        super().__init__()
        self.register_buffer("low", low)
        self.register_buffer("unit", unit)
        self.end, self.groups = end, groups

    @torch.no_grad()
    def widen(self, least: Tensor, most: Tensor) -> None:
        """Make room for these values of each channel within one unit of time before the end.

        A code that has had no values has a unit of zero, and a low of NaN unless it must hold zero.
        """
        low = self._shared(torch.fmin(self.low, least), largest=False)
        unit = self._shared(torch.fmax(self.low + self.unit, most), largest=True) - low
        # A channel that is never on needs some unit, and a small one blurs nothing in the next layer.
        spare = unit.where(unit > 0, torch.inf).min().nan_to_num(posinf=1.0)
        self.low.copy_(low)
        self.unit.copy_(unit.where(unit > 0, spare))

    def _shared(self, values: Tensor, largest: bool) -> Tensor:
        runs = values.view(self.groups, -1)
        return (runs.amax(1) if largest else runs.amin(1)).repeat_interleave(runs.shape[1])

    def encoding(self) -> tuple[Tensor, Tensor]:
        """Return the scale and the shift that turn each channel's value into its time."""
        return -1 / self.unit, self.end + self.low / self.unit

    def spread_out(self, channels: int) -> Tensor:
        """Return the low, the unit and the end `[3, channels]`, for a reader that sees so many channels."""
        picks = torch.arange(channels, device=self.unit.device) * len(self.unit) // channels
        return torch.stack([self.low[picks], self.unit[picks], self.unit.new_full((channels,), self.end)])

    def extra_repr(self) -> str:
        return f"end={self.end:g}"


class TimeEncoder(nn.Module):
    """Turns values `[batch, in_features]` into spike times. A larger value spikes earlier."""

    def __init__(self, code: TimeCode) -> None:
        super().__init__()
        self.code, self.in_features, self.is_affine = code, len(code.unit), True

    def forward(self, x: Tensor) -> Tensor:
        if self.code.measures:
            self.code.widen(*x.aminmax(dim=0))
        scale, shift = self.factors()
        return torch.addcmul(shift, x, scale)

    def factors(self) -> tuple[Tensor, Tensor]:
        return self.code.encoding()

    def extra_repr(self) -> str:
        return str(self.in_features)


class TimeDecoder(nn.Module):
    """Turns spike times `[batch, in_features]` into their values, by another layer's code."""

    def __init__(self, code: TimeCode, in_features: int) -> None:
        super().__init__()
        # In a tuple, so that the code is in the state dict only once.
        self.heard, self.in_features, self.is_affine = (code,), in_features, True

    def forward(self, t: Tensor) -> Tensor:
        scale, shift = self.factors()
        return torch.addcmul(shift, t, scale)

    def factors(self) -> tuple[Tensor, Tensor]:
        low, unit, end = self.heard[0].spread_out(self.in_features)
        return -unit, low + unit * end

    def extra_repr(self) -> str:
        return str(self.in_features)
