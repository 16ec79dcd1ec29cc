"""A leaky neuron's first crossing in plain torch."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from firstspike.neuron._leak import Leak
from firstspike.neuron._touching import touching_margin


def crossing(
    arrival: Tensor, following: Tensor, weight: Tensor, threshold: Tensor, end: float, leak: Leak
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Whether each neuron fires, and its `last`, `lag` and `slope` if so. The arrivals are sorted."""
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
    return crossed.any(-1), last, lag, slope


def states(arrival: Tensor, weight: Tensor, leak: Leak) -> tuple[Tensor, Tensor]:
    """The potential and the current just after each arrival. A round doubles the arrivals that they hold."""
    potential, current, held = torch.zeros_like(weight), weight, 1
    while held < weight.shape[-1]:
        since = _finite(arrival[..., held:] - arrival[..., :-held])
        earlier = leak.advance(potential[..., :-held], current[..., :-held], since)
        potential, current = potential + pad(earlier[0], (held, 0)), current + pad(earlier[1], (held, 0))
        held *= 2
    return potential, current


def highest(potential: Tensor, current: Tensor, threshold: Tensor, gap: Tensor, leak: Leak) -> Tensor:
    """Where in each gap `(P − threshold) · e^(slow · s)` is highest. It is concave if the neuron can fire."""
    slow, fast, spread = leak.rates(gap.dtype)
    top = ((current - spread * potential).log() - (slow * threshold[:, None]).log()) / fast
    return _finite(top).clamp(min=0).minimum(gap)


def lag_and_slope(
    potential: Tensor, current: Tensor, threshold: Tensor, top: Tensor, leak: Leak
) -> tuple[Tensor, Tensor]:
    """Of a crossing that comes by `top`. It bisects the bits, which are in the order of the floats."""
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
