"""Normalisation of spike times, by the choice of a layer's own currents and threshold.

Nothing here moves or rescales a spike. In training, a rule looks at the times that reach a layer and chooses
the layer's values for that batch. Running averages of those values stay in the layer, so in eval mode the
rule has no part, and the layer is only spiking neurons.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

_SAMPLED_TIMES, _SAMPLED_PIXELS = 4096, 8192
_LEAD = 4.0
"""The steady current starts so many deviations before the mean input."""
_LEAST_RESOLUTION = 16
"""A deviation must span so many floats."""
_DEVIATIONS = WeakKeyDictionary[nn.Module, Tensor]()
"""The deviation of each normalisation's latest batch. It has a gradient, and so must stay out of copies."""


class Timing(NamedTuple):
    """The values that decide when the neurons of a layer fire, apart from their weights."""

    threshold: Tensor
    current: Tensor
    onset: Tensor


class TimingRule(nn.Module):
    """The base of the rules that choose a layer's `Timing` in training."""

    num_batches_tracked: Tensor

    def __init__(self, momentum: float) -> None:
        super().__init__()
        if not 0 <= momentum <= 1:
            raise ValueError(f"momentum must be from 0 to 1, not {momentum}")
        self.momentum = momentum
        self.register_buffer("num_batches_tracked", torch.tensor(0))

    def constrained(self, weight: Tensor) -> Tensor | None:
        """Return the weights with which the layer must train, or None if any will do."""
        return None

    def forward(self, weight: Tensor, threshold: Tensor, sources: Sequence[Tensor]) -> Timing:
        """Choose the timing for one batch. `sources` are the layer's inputs, as `[batch, channels, ...]`."""
        raise NotImplementedError

    def count_batch(self) -> float:
        """Count a batch, and return its share in the running averages. The first one sets them whole."""
        self.num_batches_tracked += 1
        return 1.0 if self.num_batches_tracked == 1 else self.momentum


class TimeNorm(TimingRule):
    """Batch normalisation for spike times. Each `SteadyLayer` and `SteadyConv2d` has one as its `.norm`.

    In training it measures the mean and the deviation of the times that reach the layer. It then sets each
    neuron's steady current so that the neuron's average potential meets the threshold `lag` deviations after
    the mean, plus a learned `shift`. Each neuron's weights are kept at a sum of zero and a fixed length.
    In eval mode the layer keeps the running averages of those values, and nothing is normalised.

    Args:
        neurons: The number of neurons, or of output channels.
        lag: A longer one lets more of the inputs arrive before the spike.
        length: The Euclidean length of each neuron's weights, beside a steady current of about one. Longer
            ones keep the spikes further apart, and make them jump more often.
        momentum: The share of each batch in the running averages.
    """

    def __init__(self, neurons: int, lag: float = 0.5, length: float = 0.5, momentum: float = 0.1) -> None:
        super().__init__(momentum)
        if not -_LEAD < lag < math.inf:
            raise ValueError(f"lag must be finite and above {-_LEAD:g}, not {lag}")
        if not 0 < length < math.inf:
            raise ValueError(f"length must be finite and above zero, not {length}")
        self.lag, self.length = float(lag), float(length)
        self.shift = nn.Parameter(torch.zeros(neurons))

    def constrained(self, weight: Tensor) -> Tensor:
        # A weight of zero is no synapse, and stays so.
        rows, present = weight.flatten(1), weight.flatten(1) != 0
        mean = rows.sum(1, keepdim=True) / present.sum(1, keepdim=True).clamp(min=1)
        return (self.length * nn.functional.normalize((rows - mean) * present)).view_as(weight)

    def for_unit_times(self) -> Timing:
        """Return a timing that suits inputs of mean zero and deviation one."""
        ones = torch.ones_like(self.shift)
        return Timing(ones * (_LEAD + self.lag), ones, ones.new_tensor(-_LEAD))

    def forward(self, weight: Tensor, threshold: Tensor, sources: Sequence[Tensor]) -> Timing:
        t = torch.cat([_some_pixels(one) for one in sources], 1)
        mean, deviation = spread_of(t, threshold[0] / (_LEAD + self.lag))
        _DEVIATIONS[self] = deviation
        # Nothing is detached, or the gradient would keep pushing a common shift or scale that has no effect.
        centre, level = mean + self.lag * deviation, (_LEAD + self.lag) * deviation
        # An input adds its weight times its lead to the potential at the centre.
        leads = (centre - t).relu().mean(0)
        from_inputs = weight.reshape(*weight.shape[:2], -1).sum(2) @ leads.to(weight.dtype)
        current = 1 - (from_inputs + self.shift * deviation) / level
        return Timing(level.expand_as(current), current, centre - level)

    def deviation(self, threshold: Tensor) -> Tensor:
        """Return the deviation of the times that reach the layer, whose thresholds are given.

        In training this is for the latest batch, and has a gradient. Otherwise it is the running average.
        """
        usual = threshold[0].detach() / (_LEAD + self.lag)
        return _DEVIATIONS.get(self, usual) if self.training else usual

    def extra_repr(self) -> str:
        return f"lag={self.lag:g}, length={self.length:g}"


class SumTiming(TimingRule):
    """The rule of neurons that add up two spike times, each times a positive weight.

    The steady current is one less both weights. So once both spikes are in, the potential rises at a rate of
    one, and the neuron fires at `Σ weight · time` plus a constant. The threshold is high enough for the
    first source not to fire the neuron by itself, before the current starts ahead of the second.
    """

    def forward(self, weight: Tensor, threshold: Tensor, sources: Sequence[Tensor]) -> Timing:
        (early, early_deviation), (late, late_deviation) = (
            spread_of(_some_pixels(one.detach()), threshold[0] / _LEAD) for one in sources
        )
        rows = weight.detach().flatten(1)
        onset = late - _LEAD * late_deviation
        wait = (onset - early).clamp(min=0) + _LEAD * early_deviation
        level = rows[:, : sources[0].shape[1]].max() * wait
        return Timing(level.expand(len(rows)), 1 - rows.sum(1), onset)


def _some_pixels(t: Tensor) -> Tensor:
    """Lay a batch out as `[pixels, channels]`. Of many pixels, an even sample gives the same statistics."""
    pixels, places = t.movedim(1, -1).flatten(0, -2), math.prod(t.shape[2:])
    stride = _stride_through(places, max(1, len(pixels) // _SAMPLED_PIXELS))
    # Sparse spikes might all be missed.
    return pixels[::stride] if stride > 1 and (pixels[::stride] < math.inf).any() else pixels


def _stride_through(period: int, least: int) -> int:
    """The first stride from `least` on that meets every place of a period, such as a row or an image."""
    while math.gcd(least, period) > 1:
        least += 1
    return least


def spread_of(t: Tensor, usual: Tensor) -> tuple[Tensor, Tensor]:
    """Measure the mean and the deviation of spike times. The deviation is `usual` if all are equal.

    A neuron that is inhibited for long fires very late or never, and reaches no neuron in time. So times
    that lie about three deviations after the mean, as judged by quantiles, are left out.
    """
    flat = t.flatten()
    spikes = flat.detach()
    # Before a bad value can reach the running averages.
    if len(spikes) and not spikes.min() > -math.inf:
        raise ValueError("t holds NaN or -inf; a spike time is finite, or +inf for no spike")
    sampled = spikes[:: _stride_through(max(1, t.shape[-1]), len(spikes) // _SAMPLED_TIMES | 1)]
    if not len(sampled := sampled[sampled < math.inf]) and not len(sampled := spikes[spikes < math.inf]):
        raise ValueError("no spike reaches a normalised layer in this batch; check that the inputs spike")
    ordered = sampled.sort().values
    low, high = ordered[len(ordered) // 6], ordered[-1 - len(ordered) // 6]
    counted = spikes <= (2 * high - low if high > low else ordered[-1])
    offsets, count = (flat - low).where(counted, 0), counted.sum()
    mean = offsets.sum() / count
    variance = offsets.square().sum() / count - mean.square()
    if not variance > 0:
        return low + mean, usual.detach()
    if variance.sqrt() < _LEAST_RESOLUTION * torch.finfo(t.dtype).eps * low.abs():
        raise ValueError(
            f"the spikes that reach a normalised layer lie within {variance.sqrt():.2g} of {low:.3g}, too "
            f"close for {t.dtype}; spread them with residual connections, or call .double() on the network"
        )
    return low + mean, variance.sqrt()
