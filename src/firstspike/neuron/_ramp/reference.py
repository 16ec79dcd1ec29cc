"""The ramp's first crossing in plain torch."""

import torch
from torch import Tensor

from firstspike.neuron._response import FirstCrossing, SortedArrivals
from firstspike.neuron._touching import touching_margin


def crossing(arrivals: SortedArrivals, threshold: Tensor) -> FirstCrossing:
    arrival, following, weight, end = arrivals
    slope = weight.cumsum(-1)
    rise = (slope * (following - arrival)).where((arrival < end) & (slope != 0), 0)
    # Touching the threshold at an arrival is a spike; touching it at the deadline is too late.
    potential, level = rise.cumsum(-1), threshold[:, None]
    margin = (level * touching_margin(level.element_size())).where((weight < 0).any(-1, keepdim=True), 0)
    crossed = (potential > level) | ((potential >= level - margin) & (following < end))
    first = crossed.to(torch.uint8).argmax(-1, keepdim=True)
    last, rate = arrival.gather(-1, first), slope.gather(-1, first)[..., 0]
    charge = (weight * (arrival - last)).where(arrival <= last, 0).sum(-1)
    lag = ((threshold + charge) / rate).minimum((following.gather(-1, first) - last)[..., 0])
    return FirstCrossing(crossed.any(-1), last[..., 0], lag, rate)
