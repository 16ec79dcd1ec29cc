"""The neuron in plain torch: slow and short, on any device. Every kernel is tested against it."""

import math

import torch
from torch import Tensor


def spike_times(
    t: Tensor, weight: Tensor, threshold: Tensor, delay: Tensor | None = None, deadline: float | None = None
) -> Tensor:
    """`firstspike.spike_times` through `[..., out, in]` tensors, differentiated by autograd."""
    arrival = arrivals(t, weight, delay)
    last = last_causal_arrival(arrival.detach(), weight.detach(), threshold.detach(), deadline)
    fired = last > -math.inf
    causal = (arrival <= last[..., None]) & (weight != 0)
    # Counting from the last causal arrival keeps small gaps between large times.
    origin = last.where(fired, 0)
    causal_weight = weight.where(causal, 0)
    charge = (causal_weight * (arrival - origin[..., None]).where(causal, 0)).sum(-1)
    time = origin + (threshold + charge) / causal_weight.sum(-1).where(fired, 1)
    return time.where(fired, math.inf if deadline is None else deadline)


def arrivals(t: Tensor, weight: Tensor, delay: Tensor | None) -> Tensor:
    """When each spike reaches each neuron, as `[..., out, in]`."""
    t = t[..., None, :]
    return t.expand(*t.shape[:-2], *weight.shape) if delay is None else t + delay


def last_causal_arrival(arrival: Tensor, weight: Tensor, threshold: Tensor, deadline: float | None) -> Tensor:
    """The latest arrival before each neuron fires, or `-inf` where its causal set is empty."""
    end = math.inf if deadline is None else deadline
    arrival, order = arrival.where(weight != 0, math.inf).clamp(max=end).sort(-1)
    slope = weight.expand_as(order).gather(-1, order).cumsum(-1)
    following = torch.cat([arrival[..., 1:], torch.full_like(arrival[..., :1], end)], -1)
    rise = (slope * (following - arrival)).where((arrival < end) & (slope != 0), 0)
    # Touching the threshold at an arrival is a spike; touching it at the deadline is too late.
    potential, threshold = rise.cumsum(-1), threshold[:, None]
    crossed = (potential > threshold) | ((potential == threshold) & (following < end))
    first = crossed.to(torch.uint8).argmax(-1, keepdim=True)
    return arrival.gather(-1, first)[..., 0].where(crossed.any(-1), -math.inf)
