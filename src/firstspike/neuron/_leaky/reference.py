"""A leaky neuron's first crossing in plain torch."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from firstspike.neuron._response import FirstCrossing, SortedArrivals
from firstspike.neuron._touching import touching_margin

if TYPE_CHECKING:
    from firstspike.neuron._leaky.response import Leaky


def crossing(arrivals: SortedArrivals, threshold: Tensor, leak: "Leaky") -> FirstCrossing:
    arrival, following, weight, end = arrivals
    potential, current = states(arrival, weight, leak)
    gap = _finite(following - arrival)
    top, rheobase = highest(potential, current, threshold, gap, leak), leak.rheobase(threshold)
    peak, level = leak.advance(potential, current, top)[0], threshold[:, None]
    # Touching the threshold is a spike, but not at the deadline.
    reached = (peak > level) | ((peak == level) & ((following < end) | (top < gap)))
    reached |= (
        (peak >= level * (1 - touching_margin(level.element_size()))) & (following < end) & (top == gap)
    )
    crossed = reached & (gap > 0) & (current > rheobase[:, None])
    first = crossed.to(torch.uint8).argmax(-1, keepdim=True)
    last, potential, current, top = (x.gather(-1, first)[..., 0] for x in (arrival, potential, current, top))
    lag, slope = lag_and_slope(potential, current, threshold, top, leak)
    return FirstCrossing(crossed.any(-1), last, lag, slope)


def tied_crossing(
    arrivals: SortedArrivals, threshold: Tensor, sizes: Tensor, exceeds: Callable[..., Any], leak: "Leaky"
) -> tuple[FirstCrossing, Tensor]:
    """The crossing in float64, with ties decided as `Response.tied_crossing` describes."""
    (arrival, following, weight, end), (slow, fast, spread) = arrivals, leak.rates(torch.float64)
    # Beside each state go the magnitudes of its terms, and those weighted by the sizes of their times.
    terms = torch.stack([weight, weight.abs(), weight.abs() * sizes[:, :-1]])
    potentials, currents = states(arrival, terms, leak)
    gap, rheobase = _finite(following - arrival), leak.rheobase(threshold)[:, None]
    top = highest(potentials[0], currents[0], threshold, gap, leak)
    (peak, magnitude, timed), (current, _, timed_current) = leak.advance(potentials, currents, top)
    blur = threshold[:, None] + magnitude + (timed_current - spread * timed).abs() + slow * timed
    blur += (current - fast * peak).abs() * sizes[:, 1:]
    # Touching the threshold is a spike, but not at the deadline.
    left, in_time = (threshold[:, None] - peak).numpy(), (following < end) | (top < gap)
    reached = np.where(in_time, ~exceeds(left, blur.numpy()), exceeds(-left, blur.numpy()))
    crossed = reached & (gap > 0).numpy() & exceeds((currents[0] - rheobase).numpy(), currents[1].numpy())

    first = torch.from_numpy(crossed.argmax(1, keepdims=True))
    last, potential, current, top, magnitude = (
        one.gather(1, first)[:, 0] for one in (arrival, potentials[0], currents[0], top, magnitude)
    )
    lag, slope = lag_and_slope(potential, current, threshold, top, leak)
    # At a peak the time moves with the square root of an error, and not without bound.
    slope = slope.maximum(math.sqrt(torch.finfo(torch.float64).eps * slow * fast) * threshold)
    return FirstCrossing(torch.from_numpy(crossed.any(1)), last, lag, slope), magnitude


def states(arrival: Tensor, weight: Tensor, leak: "Leaky") -> tuple[Tensor, Tensor]:
    """The potential and the current just after each arrival. A round doubles the arrivals that they hold."""
    potential, current, held = torch.zeros_like(weight), weight, 1
    while held < weight.shape[-1]:
        since = _finite(arrival[..., held:] - arrival[..., :-held])
        earlier = leak.advance(potential[..., :-held], current[..., :-held], since)
        potential, current = potential + pad(earlier[0], (held, 0)), current + pad(earlier[1], (held, 0))
        held *= 2
    return potential, current


def highest(potential: Tensor, current: Tensor, threshold: Tensor, gap: Tensor, leak: "Leaky") -> Tensor:
    """Where in each gap `(P − threshold) · e^(slow · s)` is highest. It is concave if the neuron can fire."""
    slow, fast, spread = leak.rates(gap.dtype)
    top = ((current - spread * potential).log() - (slow * threshold[:, None]).log()) / fast
    return _finite(top).clamp(min=0).minimum(gap)


def lag_and_slope(
    potential: Tensor, current: Tensor, threshold: Tensor, top: Tensor, leak: "Leaky"
) -> tuple[Tensor, Tensor]:
    """The lag and slope of a crossing that comes by `top`, found by bisecting the bits of the floats."""
    floats = torch.finfo(top.dtype)
    high = top.contiguous().view(torch.int32 if floats.bits == 32 else torch.int64)
    low = torch.zeros_like(high)
    for _ in range(floats.bits):
        middle = low + (high - low) // 2
        reached = leak.advance(potential, current, middle.view(top.dtype))[0] >= threshold
        low, high = low.where(reached, middle), middle.where(reached, high)
    lag, rheobase = high.view(top.dtype), leak.rheobase(threshold)
    # Where the potential only touches the threshold, rounding must not leave a slope of zero.
    return lag, (leak.advance(potential, current, lag)[1] - rheobase).maximum(floats.eps / 2 * rheobase)


def _finite(gap: Tensor) -> Tensor:
    """The gap before a spike that never comes is the largest float, and that between two of them is zero."""
    return gap.nan_to_num(nan=0.0)
