"""Neurons with a leak. They are not piecewise linear in time, so no engine of the geometry takes them."""

import math
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch

from firstspike._graph.intervals import EPS, Arithmetic, Interval
from firstspike._graph.primitives.base import Measured
from firstspike._graph.primitives.spiking import Spiking, touching
from firstspike._graph.ties import exceeds, typical
from firstspike._support.arrays import Floats
from firstspike.neuron._leaky import reference

_ROUNDINGS_PER_ARRIVAL = 8
_ROUNDINGS_OF_THE_ROOT = 64
_MOST_DOUBT = 30.0


@dataclass(frozen=True, eq=False)
class LeakyNeurons(Spiking):
    @property
    def may_jump(self) -> bool:
        """Even positive weights can leave a neuron silent, which it is not a hair away."""
        return True

    def piece(self, states: Any) -> NoReturn:
        raise ValueError("a leaky neuron is not piecewise linear in time; regions.sampled counts its pieces")

    def measure(self, x: Floats, errors: Floats, drawn: Floats) -> Measured:
        leak, threshold, arrivals = self.leak, torch.from_numpy(self.threshold), self.arrivals(x)
        (slow, fast, spread), end_size = leak.rates(torch.float64), abs(self.deadline or 0)
        comes = (self.weight != 0) & (arrivals < self.end)
        arrivals, strength = np.where(comes, arrivals, self.end), abs(self.weight)
        size = np.where(comes, typical(errors) + abs(arrivals), end_size)
        arrival, order = torch.from_numpy(arrivals).sort()
        by_rank = torch.from_numpy(np.stack([self.weight, strength, strength * size, size])).take_along_dim(
            order[None], 2
        )
        following = torch.nn.functional.pad(arrival[:, 1:], (0, 1), value=self.end)
        following_size = torch.nn.functional.pad(by_rank[3, :, 1:], (0, 1), value=end_size)

        # Beside each state go the magnitudes of its terms, and those weighted by the sizes of their times.
        potentials, currents = reference.states(arrival, by_rank[:3], leak)
        gap, rheobase = (following - arrival).nan_to_num(nan=0.0), leak.rheobase(threshold)[:, None]
        top = reference.highest(potentials[0], currents[0], threshold, gap, leak)
        (peak, magnitude, timed), (current, _, timed_current) = leak.advance(potentials, currents, top)
        blur = threshold[:, None] + magnitude + (timed_current - spread * timed).abs() + slow * timed
        blur += (current - fast * peak).abs() * following_size
        # Touching the threshold is a spike, but not at the deadline.
        left, in_time = (threshold[:, None] - peak).numpy(), (following < self.end) | (top < gap)
        reached = np.where(in_time, ~exceeds(left, blur.numpy()), exceeds(-left, blur.numpy()))
        crossed = reached & (gap > 0).numpy() & exceeds((currents[0] - rheobase).numpy(), currents[1].numpy())

        fires, first = crossed.any(1), torch.from_numpy(crossed.argmax(1, keepdims=True))
        last, potential, current, top, magnitude = (
            one.gather(1, first)[:, 0] for one in (arrival, potentials[0], currents[0], top, magnitude)
        )
        lag, slope = reference.lag_and_slope(potential, current, threshold, top, leak)
        time = np.where(fires, (last + lag).numpy(), self.end)
        causal = fires[:, None] & comes & (arrivals <= last.numpy()[:, None])
        leads = np.where(causal, time[:, None], 0) - np.where(causal, arrivals, 0)
        pull = np.where(causal, self.weight * leak.response(torch.from_numpy(leads))[1].numpy(), 0)
        # At a peak the time moves with the square root of an error, and not without bound.
        rate = np.where(fires, slope.maximum(math.sqrt(EPS * slow * fast) * threshold).numpy(), 1)
        own = np.where(fires, (threshold + magnitude).numpy() / rate + abs(time), end_size)
        return Measured(time, pull @ errors / rate[:, None] + drawn * own[:, None], causal)

    def _strength_in_doubt(self, x: Interval, arithmetic: Arithmetic) -> float:
        """`K(s) · e^(slow · s)` never falls, so a later arrival adds at most that factor more."""
        doubt = arithmetic.of_sum(_ROUNDINGS_PER_ARRIVAL * self.weight.shape[1] + _ROUNDINGS_OF_THE_ROOT)
        doubt += touching(arithmetic)
        if (slow := self.leak.rates(torch.float64).slow) and x.low.numel():
            doubt += slow * float((x.high - x.low).nan_to_num(nan=0.0).max())
        return math.exp(doubt) if doubt < _MOST_DOUBT else math.inf
