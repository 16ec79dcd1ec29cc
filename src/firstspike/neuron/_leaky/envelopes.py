"""Where the highest and the lowest potential that intervals of arrivals allow first reach a threshold.

Over an arrival's interval, the largest response follows the earliest arrival up to its peak, stays there, and
then follows the latest arrival down. The least follows the latest arrival until it meets the earliest one on
its way down. Between these five events a potential is a constant plus a leaky neuron's own, so one walk
through the sorted events carries it exactly. Only a neuron whose highest potential fires needs the lowest.
All of this is in float64.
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
    is_early, inputs = torch.arange(len(weight)) < len(weight) // 2, low.shape[1]
    counts_most = (weight > 0) == is_early[:, None]
    by_event = torch.cat([weight.where(counts_most, 0), weight.where(~counts_most, 0)], 1).T.contiguous()
    tolerance = _TOLERANCE * (threshold + leak.peak * weight.abs().sum(1))
    neurons = by_event.numpy(), (threshold - tolerance * is_early).numpy(), tolerance.numpy()
    rates, found = (*leak.rates(torch.float64), leak.peak), np.full((len(low), len(weight)), math.inf)

    def work(rows: slice) -> None:
        is_silent = low[rows].numpy() == math.inf
        # Inputs that spike come first.
        senders = is_silent.argsort(1, kind="stable")[:, : inputs - is_silent.sum(1).min()].copy()
        chosen = torch.from_numpy(senders)
        events = _events(low[rows].gather(1, chosen), high[rows].gather(1, chosen), inputs, leak)
        times, *changes = (one.numpy() for one in events)
        _walk(times, times.argsort(1), senders, *changes, float(end), *neurons, *rates, found[rows])

    in_turns(work, list(pieces(range(len(low)), _EVENTS_AT_ONCE // inputs + 1)))
    return torch.from_numpy(found)


def _events(low: Tensor, high: Tensor, inputs: int, leak: "Leaky") -> tuple[Tensor, ...]:
    """The times `[rows, 5 · columns]`, and what each adds to the potential, the current and the constant."""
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
    rounding = _EPS * (16 * (times.abs() + top) + 32 * 5 * inputs * peak) * by_kind(1, 1, 1, -1, -1)
    constant = by_kind(0, peak, -peak, 0, 0) + rounding
    return times, by_kind(0, -peak, peak, 0, 0), by_kind(1, -at_peak, at_peak, 1, turn), constant


@portable_kernel
def _walk(
    times: np.ndarray,
    order: np.ndarray,
    senders: np.ndarray,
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
    (events, columns), half = (times.shape[1], senders.shape[1]), len(threshold) // 2
    potentials, currents, left = np.empty(half), np.empty(half), np.empty(half)
    members, gathered, is_near = np.empty(half, np.intp), np.empty(half), np.empty(half)

    def unit(s: float) -> float:
        return math.exp(-slow * s) * (-math.expm1(-spread * s) / spread if spread > 0 else s)

    def bend(potential: float, current: float) -> float:
        """Bound the second derivative from now on."""
        return abs(slow * current + fast * (current - fast * potential)) + slow * slow * peak * abs(current)

    def climb(potential: float, current: float, level: float, tolerance: float, watched: float) -> float:
        """Give the lag at which the potential reaches the level, or infinity."""
        lag = 0.0
        while potential < level and lag < watched:
            rate, missing = current - fast * potential, level + tolerance - potential
            curvature = bend(potential, current)
            root = math.sqrt(rate * rate + 2 * curvature * missing)
            if root == 0 or (rate < 0 and curvature == 0):
                break
            step = 2 * missing / (rate + root) if rate >= 0 else (root - rate) / curvature
            step, lag = min(step, watched - lag), min(lag + step, watched)
            potential = potential * math.exp(-fast * step) + current * unit(step)
            current *= math.exp(-slow * step)
        return lag if potential >= level else math.inf

    for turn in range(2 * len(times)):
        (b, is_late), count = divmod(turn, 2), 0
        for j in range(half):
            if not is_late or found[b, j] < math.inf:
                members[count], left[count] = j + half * is_late, threshold[j + half * is_late]
                potentials[count], currents[count], count = 0, 0, count + 1
        waiting, decays = count, (1.0, 0.0, 1.0)
        for rank in range(events):
            event = order[b, rank]
            now = times[b, event]
            if now > end or now == math.inf or not waiting:
                break
            weights = weight[senders[b, event % columns] + (len(weight) // 2 if event >= 3 * columns else 0)]
            if is_late:
                for k in range(count):
                    gathered[k] = weights[members[k]]
                weights = gathered
            changes = to_potential[b, event], to_current[b, event], to_constant[b, event]
            for k in range(count):
                potential, current, own = potentials[k], currents[k], weights[k]
                potentials[k] = potential * decays[0] + current * decays[1] + own * changes[0]
                currents[k], left[k] = current * decays[2] + own * changes[1], left[k] - own * changes[2]
            following = times[b, order[b, rank + 1]] if rank + 1 < events else math.inf
            if following == now:
                decays = 1.0, 0.0, 1.0
                continue
            gap, near = min(following, end) - now, 0
            watched = min(gap, _DECAYED / slow)
            if gap < math.inf:
                decays = math.exp(-fast * gap), unit(gap), math.exp(-slow * gap)
            for k in range(count):
                potential, current = potentials[k], currents[k]
                rise = watched * (current - fast * potential + watched / 2 * bend(potential, current))
                reaches = (potential >= left[k]) | (potential + rise >= left[k])
                is_near[k], near = reaches, near + reaches
            for k in range(count if near else 0):
                if is_near[k]:
                    lag = climb(potentials[k], currents[k], left[k], tolerance[members[k]], watched)
                    if lag < math.inf:
                        found[b, members[k]], left[k], waiting = now + lag, math.inf, waiting - 1
