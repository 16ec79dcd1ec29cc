"""Where the highest and the lowest potential that intervals of arrivals allow first reach a threshold.

Over an arrival's interval, the largest response follows the earliest arrival up to its peak, stays there, and
then follows the latest arrival down. The least follows the latest arrival until it meets the earliest one on
its way down. Between these five events a potential is a constant plus a leaky neuron's own, so one walk
through the sorted events carries it exactly. All of this is in float64.
"""

import math
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from firstspike._runtime.compiled import portable_kernel
from firstspike._runtime.threads import in_turns, pieces

if TYPE_CHECKING:
    from firstspike.neuron._leaky.response import Leaky

_EPS = torch.finfo(torch.float64).eps
_EVENTS_AT_ONCE = 1 << 16
_TOLERANCE = 256 * _EPS
"""A crossing is found to within this share of the largest potential."""
_DECAYED = 60.0
"""After so many of the longer time constants, only the constant part of a potential is left."""


def extreme_crossings(
    low: Tensor, high: Tensor, weight: Tensor, threshold: Tensor, end: float, leak: "Leaky"
) -> Tensor:
    """As `Response.extreme_crossings` describes."""
    is_early = torch.arange(len(weight)) < len(weight) // 2
    counts_most = (weight > 0) == is_early[:, None]
    by_event = torch.cat([weight.where(counts_most, 0), weight.where(~counts_most, 0)], 1).T.contiguous()
    tolerance = _TOLERANCE * (threshold + leak.peak * weight.abs().sum(1))
    neurons = by_event.numpy(), (threshold - tolerance * is_early).numpy(), tolerance.numpy()
    rates, found = (*leak.rates(torch.float64), leak.peak), np.full((len(low), len(weight)), math.inf)

    def work(rows: slice) -> None:
        times, *changes = (one.numpy() for one in _events(low[rows], high[rows], leak))
        _walk(times, times.argsort(1), *changes, float(end), *neurons, *rates, found[rows])

    in_turns(work, list(pieces(range(len(low)), _EVENTS_AT_ONCE // low.shape[1] + 1)))
    return torch.from_numpy(found)


def _events(low: Tensor, high: Tensor, leak: "Leaky") -> tuple[Tensor, ...]:
    """The times `[rows, 5 · inputs]`, and what each adds to the potential, the current and the constant."""
    (slow, _, spread), top, peak = leak.rates(torch.float64), leak.rise_time, leak.peak
    width, at_peak = (high - low).nan_to_num(0, math.inf), math.exp(-slow * top)
    rise = -torch.expm1(-spread * width) / spread if spread else width
    ratio = rise / torch.expm1(slow * width)
    meeting = (torch.log1p(spread * ratio) / spread if spread else ratio).nan_to_num(top).clamp(0, top)
    times = torch.cat([low, low + top, high + top, high, high + meeting], 1)

    def by_kind(*values: Tensor | float) -> Tensor:
        return torch.cat([torch.as_tensor(one, dtype=low.dtype).expand_as(low) for one in values], 1)

    turn = torch.exp(-slow * meeting) * torch.expm1(-slow * width)
    # Each event moves the constant to the safe side, by more than its rounding and its share of the walk's.
    rounding = _EPS * (16 * (times.abs() + top) + 32 * times.shape[1] * peak) * by_kind(1, 1, 1, -1, -1)
    constant = by_kind(0, peak, -peak, 0, 0) + rounding
    return times, by_kind(0, -peak, peak, 0, 0), by_kind(1, -at_peak, at_peak, 1, turn), constant


@portable_kernel
def _walk(
    times: np.ndarray,
    order: np.ndarray,
    to_potential: np.ndarray,
    to_current: np.ndarray,
    to_constant: np.ndarray,
    end: float,
    weight: np.ndarray,
    threshold: np.ndarray,
    tolerance: np.ndarray,
    slow: float,
    fast: float,
    spread: float,
    peak: float,
    found: np.ndarray,
) -> None:
    """A parabola bounds each potential from above, so a step to where it meets the aim misses no crossing."""
    events, neurons = times.shape[1], len(threshold)
    inputs, is_near = events // 5, np.zeros(neurons)

    def unit(s: float) -> float:
        return math.exp(-slow * s) * (-math.expm1(-spread * s) / spread if spread > 0 else s)

    def bend(potential: float, current: float) -> float:
        """Bound the second derivative from now on."""
        return abs(slow * current + fast * (current - fast * potential)) + slow * slow * peak * abs(current)

    for b in range(len(times)):
        potentials, currents, left, waiting = np.zeros(neurons), np.zeros(neurons), threshold.copy(), neurons
        for rank in range(events):
            event = order[b, rank]
            now = times[b, event]
            if now > end or now == math.inf or not waiting:
                break
            gap = min(times[b, order[b, rank + 1]] if rank + 1 < events else math.inf, end) - now
            watched = min(gap, _DECAYED / slow)
            weights = weight[event % inputs + (inputs if event >= 3 * inputs else 0)]
            changes, near = (to_potential[b, event], to_current[b, event], to_constant[b, event]), 0
            for j in range(neurons):
                potential = potentials[j] + weights[j] * changes[0]
                current = currents[j] + weights[j] * changes[1]
                potentials[j], currents[j], left[j] = potential, current, left[j] - weights[j] * changes[2]
                climb = watched * (current - fast * potential + watched / 2 * bend(potential, current))
                reaches = (potential >= left[j]) | (potential + climb >= left[j])
                is_near[j] = reaches
                near += reaches
            for j in range(neurons if near else 0):
                potential, current, lag = potentials[j], currents[j], 0.0
                while is_near[j] and potential < left[j] and lag < watched:
                    rate, missing = current - fast * potential, left[j] + tolerance[j] - potential
                    curvature = bend(potential, current)
                    root = math.sqrt(rate * rate + 2 * curvature * missing)
                    if root == 0 or (rate < 0 and curvature == 0):
                        break
                    step = 2 * missing / (rate + root) if rate >= 0 else (root - rate) / curvature
                    step, lag = min(step, watched - lag), min(lag + step, watched)
                    potential = potential * math.exp(-fast * step) + current * unit(step)
                    current *= math.exp(-slow * step)
                if is_near[j] and potential >= left[j]:
                    found[b, j], left[j], waiting = now + lag, math.inf, waiting - 1
            if gap < math.inf:
                decays = math.exp(-fast * gap), unit(gap), math.exp(-slow * gap)
                for j in range(neurons):
                    potentials[j] = potentials[j] * decays[0] + currents[j] * decays[1]
                    currents[j] *= decays[2]
