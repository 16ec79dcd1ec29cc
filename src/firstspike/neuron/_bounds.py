"""The earliest and the latest spike of neurons whose inputs are known only to lie in intervals.

While the response rises, a potential is highest if its excitation comes early and its inhibition late, and
lowest in the opposite corner. So each bound is one call of the operator on doubled inputs. A response that
has passed its peak is bounded by its largest and its least value over each input's interval.
"""

import math
from typing import Any

import torch
from torch import Tensor

from firstspike.neuron import _operator as operator
from firstspike.neuron._patches import unfolded
from firstspike.neuron._response import Response

_TERMS_AT_ONCE = 1 << 18


def spike_bounds(
    low: Tensor,
    high: Tensor,
    weight: Tensor,
    threshold: Tensor,
    delay: Tensor | None,
    deadline: float,
    response: Response,
    windows: Tensor | None = None,
    index: Tensor | None = None,
    *,
    mismatch: float = 0.0,
    doubt: float = 1.0,
    until: float = math.inf,
) -> tuple[Tensor, Tensor]:
    """Bound the results of `operator.times` for all inputs from `low` to `high`, with gradients.

    Args:
        mismatch: The share by which each threshold may be off.
        doubt: The factor by which rounding may change each term of a potential, and the threshold.
        until: Bounds need hold only up to this time, which may save the work past the response's peak.
    """
    channels, is_signed = weight.shape[1] if windows is None else low.shape[-1], bool(weight.min() < 0)
    # Only the ratios of a neuron's values matter, so the excitation stays as it is.
    excitation, inhibition = (weight.clamp(min=0), weight.clamp(max=0)) if is_signed else (weight, 0)
    inhibitions = (inhibition, inhibition) if doubt == 1 else (inhibition / doubt**2, inhibition * doubt**2)
    levels = threshold * ((1 - mismatch) / doubt**2), threshold * ((1 + mismatch) * doubt**2)

    def doubled(*synapses: Any) -> Tensor:
        return torch.cat([one.unflatten(1, (-1, channels)) for one in synapses], 2).flatten(1)

    inputs, weights, delays, senders = (low, high), (weight, weight), delay, index
    if is_signed:
        inputs = torch.cat([low, high], -1), torch.cat([high, low], -1)
        early = doubled(excitation, inhibitions[0])
        weights = early, early if doubt == 1 else doubled(excitation, inhibitions[1])
        delays = None if delay is None else doubled(delay, delay)
        senders = None if index is None else torch.cat([index, index + channels], 1)
    bounds = [
        operator.times(*corner, delays, deadline, response, windows, senders)
        for corner in zip(inputs, weights, levels, strict=True)
    ]
    if response.rise_time == math.inf or not low.numel():
        return bounds[0], bounds[1]

    peaks = low.detach().flatten(1).amin(1) + response.rise_time
    end = min(until, deadline)
    rows = (bounds[1].detach().flatten(1).amax(1).clamp(max=end) > peaks).nonzero()[:, 0]
    if not len(rows):
        return bounds[0], bounds[1]
    both = torch.cat([excitation + one for one in inhibitions])

    def past_the_peak(some: Tensor) -> Tensor:
        patches = [unfolded(one[some], windows).flatten(0, -2) for one in (low, high)]
        heard = slice(None) if index is None else index[some[0]].clamp(0, channels - 1)
        layer = both[:, heard], torch.cat(levels), None if delay is None else delay[:, heard].repeat(2, 1)
        return _PastThePeak.apply(*patches, *layer, end, response)

    # With events, each sample has synapses of its own.
    found = torch.cat([past_the_peak(some) for some in rows.split(len(rows) if index is None else 1)])
    for side, times in enumerate(found.clamp(max=deadline).chunk(2, 1)):
        corner = bounds[side][rows]
        is_rising = corner <= peaks[rows].view(-1, *[1] * (corner.ndim - 1))
        bounds[side] = bounds[side].index_put((rows,), corner.where(is_rising, times.reshape_as(corner)))
    return bounds[0], bounds[1]


class _PastThePeak(torch.autograd.Function):
    """The earliest spikes of the first half of the neurons, and the latest of the second half."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *tensors, end, ctx.response = arguments
        low, high, weight, level = (one.cpu().double() for one in tensors[:4])
        crossings, delay = ctx.response.extreme_crossings, tensors[4]
        if delay is None:
            times = crossings(low, high, weight, level, end)
        else:
            count, delay = len(weight) // 2, delay.cpu().double()
            pairs = [
                crossings(low + delay[j], high + delay[j], weight[j::count], level[j::count], end)
                for j in range(count)
            ]
            times = torch.stack(pairs, 2).flatten(1)
        ctx.save_for_backward(times := times.to(tensors[0].dtype).to(tensors[0].device), *tensors)
        return times

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Each input acts as if it arrived at the time in its interval at which it does the most."""
        times, low, high, weight, level, delay = ctx.saved_tensors
        of_low, of_high, of_level = map(torch.zeros_like, (low, high, level))
        of_weight, of_delay = torch.zeros_like(weight), torch.zeros_like(weight)
        for spikes in (times.isfinite() & (grad != 0)).nonzero().split(_TERMS_AT_ONCE // low.shape[1] + 1):
            row, neuron = spikes.T
            weights, time = weight[neuron], times[row, neuron, None] - (0 if delay is None else delay[neuron])
            shortest, longest = (time - high[row]).clamp(min=0), (time - low[row]).clamp(min=0)
            counts_most = (weights > 0) == (neuron < len(weight) // 2)[:, None]
            least_leads, largest_leads = ctx.response.extreme_leads(shortest, longest)
            leads = largest_leads.where(counts_most, least_leads)
            value, rate = ctx.response.kernel(leads)
            pulls = (weights * rate).where(leads > 0, 0)
            slope = pulls.sum(1)
            scaled = (grad[row, neuron] / slope).where(slope > 0, 0)
            pulls = pulls * scaled[:, None]
            of_low.index_add_(0, row, pulls.where(leads == longest, 0))
            of_high.index_add_(0, row, pulls.where(leads != longest, 0))
            of_weight.index_add_(0, neuron, (value * -scaled[:, None]).where(weights != 0, 0))
            of_level.index_add_(0, neuron, scaled)
            of_delay.index_add_(0, neuron, pulls)
        return of_low, of_high, of_weight, of_level, None if delay is None else of_delay, None, None
