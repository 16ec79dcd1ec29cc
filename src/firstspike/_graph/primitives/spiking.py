"""Spiking neurons share this base, whatever their response."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from firstspike._graph.intervals import EPS, Arithmetic, Interval
from firstspike._graph.primitives.base import Observed, Primitive, closeness, like
from firstspike._graph.ties import CLOSE
from firstspike._support.arrays import Floats, Indices, Mask
from firstspike.neuron._function import crossings, spike_times
from firstspike.neuron._response import Response
from firstspike.neuron._responses import response_of
from firstspike.neuron._touching import touching_margin

HAIR = 2.0**-30
_ABOVE_USUAL = 256


@dataclass(frozen=True, eq=False)
class Spiking(Primitive):
    """These neurons hear the same inputs, and a state is a causal set.

    `weight` and `delay` are `[out, in]`.
    """

    weight: Floats
    threshold: Floats
    delay: Floats | None = None
    deadline: float | None = None
    response: Response = field(default_factory=response_of)

    @property
    def units(self) -> int:
        return len(self.weight)

    @property
    def room(self) -> int:
        return max(self.weight.shape)

    @property
    def synapses(self) -> int:
        return self.weight.size

    @cached_property
    def is_signed(self) -> bool:
        return bool(self.weight.min() < 0)

    @property
    def end(self) -> float:
        """The time of a neuron that does not fire by itself."""
        return math.inf if self.deadline is None else self.deadline

    def forward(self, x: Tensor) -> Tensor:
        values = (
            like(x, self.weight),
            like(x, self.threshold),
            None if self.delay is None else like(x, self.delay),
        )
        return spike_times(x, *values, self.deadline, **self.response.constants)

    def observe(self, x: Tensor) -> Observed:
        values, last, slope = crossings(
            x, self.weight, self.threshold, self.delay, self.deadline, self.response
        )
        times, causes = values.numpy(), Causes(self, x.numpy(), last.numpy())
        reach = 2 * closeness(causes.times, times)
        close = (times - causes.last).min(1) <= reach[:, 0]
        if self.may_jump and close.any():
            close[close] = _is_close_to_what_it_hears(causes.times[close], times[close], causes.last[close])
        if self.may_jump:
            # So flat a potential may have reached the threshold only by rounding, and extremely late.
            close |= ((slope.numpy() < HAIR * abs(self.weight).sum(1)) & (causes.last > -math.inf)).any(1)
        if self.deadline is not None:
            close |= ((self.deadline - times <= reach) & (causes.last > -math.inf)).any(1)
        return Observed(values, causes, close)

    def arrivals(self, x: Floats) -> Floats:
        """Compute when each input reaches each neuron, as `[..., out, in]`."""
        shape = *x.shape[:-1], *self.weight.shape
        return np.broadcast_to(x[..., None, :], shape) if self.delay is None else x[..., None, :] + self.delay

    def without_offset(self, offset: float) -> tuple[Primitive, float]:
        moved = offset and self.deadline is not None
        return replace(self, deadline=self.end - offset) if moved else self, offset

    def bounds(self, x: Interval, arithmetic: Arithmetic) -> Interval:
        unknown = x.unknown()
        x = x.masked(unknown, 0, 0)
        floats, count = arithmetic.accumulator, self.weight.shape[1]
        error, last_place = arithmetic.of_sum(2 * count), floats.eps + 3 * EPS
        # Products below the smallest normal float lose digits.
        underflow = count * floats.tiny * floats.eps / torch.from_numpy(self.threshold)
        if self.may_jump:
            longest = 0.0 if self.delay is None else self.delay.max()
            times = self._extremes(x.widened(last_place * (x.magnitude() + longest)), arithmetic)
        else:
            # Such a neuron fires earliest when all its inputs do, and latest likewise.
            times = Interval(*replace(self, deadline=None).forward(torch.stack(x)))
        # A crossing is a weighted mean of its causal arrivals plus a lag, all counted from the earliest.
        earliest = x.low.amin(1, keepdim=True)
        # A potential that only touches its threshold makes the spike earlier, and never later.
        shares = error + underflow + touching_margin(floats.bits // 8), error + underflow
        low, high = (
            (share * (end - earliest) + last_place * end.abs()).where(end < math.inf, 0)
            for share, end in zip(shares, times, strict=True)
        )
        times = Interval((times.low - low).clamp(max=self.end), (times.high + high).clamp(max=self.end))
        return times.rounded(arithmetic).masked(unknown)

    def _extremes(self, x: Interval, arithmetic: Arithmetic) -> Interval:
        """Bound the spike times.

        The earliest comes of early and strong excitation, with late and weak inhibition.
        """
        excitation, inhibition = self.weight.clip(min=0), self.weight.clip(max=0)

        def spikes(exciting: Tensor, inhibiting: Tensor, favour: float) -> Tensor:
            weight, delay, inputs = excitation * favour, self.delay, exciting
            if self.is_signed:
                weight, inputs = (
                    np.hstack([weight, inhibition / favour]),
                    torch.cat([exciting, inhibiting], 1),
                )
                delay = None if delay is None else np.tile(delay, 2)
            return type(self)(weight, self.threshold / favour, delay, None, self.response).forward(inputs)

        if (favour := self._strength_in_doubt(x, arithmetic)) == math.inf:
            return Interval(x.low.amin(1, keepdim=True), torch.full((len(x.low), self.units), math.inf))
        return Interval(spikes(x.low, x.high, favour), spikes(x.high, x.low, 1 / favour))

    @abstractmethod
    def _strength_in_doubt(self, x: Interval, arithmetic: Arithmetic) -> float:
        """Bound how much more an input can add to the potential than it does at its interval's better end.

        The bound is a factor.
        """


def touching(arithmetic: Arithmetic) -> float:
    """Give the share of its threshold by which a potential may fall short and still count as firing."""
    return touching_margin(arithmetic.accumulator.bits // 8) + touching_margin(8)


def _is_close_to_what_it_hears(inputs: Floats, times: Floats, last: Floats) -> Mask:
    """Mark the rows in which a spike nearly ties with its last causal arrival.

    Each spike is judged at its own magnitude, so that an extremely late one blurs no earlier one.
    """
    sizes = np.sort(np.where(inputs == 0, math.inf, abs(inputs)))
    usual = np.take_along_axis(sizes, (sizes < math.inf).sum(1, keepdims=True) // 2, 1)
    heard = np.maximum(np.maximum(abs(inputs.min(1, keepdims=True)), _ABOVE_USUAL * usual), abs(times))
    return ((times - last <= 2 * CLOSE * heard) & (last > -math.inf)).any(1)


@dataclass(frozen=True, eq=False)
class Causes:
    """The causal sets of a batch: the synapses that arrive no later than each neuron's `last`."""

    neurons: Spiking
    times: Floats
    last: Floats

    def replace_row(self, row: int, times: Floats, causal: Mask) -> None:
        self.times[row] = times
        self.last[row] = np.where(causal, self.neurons.arrivals(times), -math.inf).max(1)

    def grazes(self) -> Mask:
        """Mark the rows in which a very slightly lower threshold would change a causal set."""
        if not self.neurons.may_jump:
            return np.zeros(len(self.times), bool)
        lowered = replace(self.neurons, threshold=self.neurons.threshold * (1 - HAIR))
        return (lowered.observe(torch.from_numpy(self.times)).states.last != self.last).any(1)

    @property
    def are_prefixes(self) -> bool:
        """Whether each causal set is a prefix of one order, as it is with every synapse and no delays."""
        return self.neurons.delay is None and bool(self.neurons.weight.all())

    def masks(self) -> Mask:
        """Return the causal sets as a mask `[rows, out, in]`."""
        return (self.neurons.arrivals(self.times) <= self.last[..., None]) & (self.neurons.weight != 0)

    def counts(self) -> Indices:
        """Count the causal synapses of each row."""
        if not self.are_prefixes:
            return self.masks().sum((1, 2))
        ordered, last = torch.from_numpy(np.sort(self.times)), torch.from_numpy(self.last).contiguous()
        return torch.searchsorted(ordered, last, right=True).sum(1).numpy()
