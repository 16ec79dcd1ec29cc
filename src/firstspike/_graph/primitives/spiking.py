"""Spiking neurons share this base, whatever their response."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from firstspike._graph.intervals import EPS, Arithmetic, Interval
from firstspike._graph.primitives.base import Observed, Primitive, closeness, like
from firstspike._graph.primitives.potentials import excess_within
from firstspike._graph.relaxations import Relaxation, under_a_cap
from firstspike._graph.ties import CLOSE
from firstspike._support.arrays import Floats, Indices, Mask
from firstspike.neuron._bounds import spike_bounds
from firstspike.neuron._function import crossings, spike_times
from firstspike.neuron._response import Response
from firstspike.neuron._responses import response_of
from firstspike.neuron._touching import touching_margin

HAIR = 2.0**-30
_ABOVE_USUAL = 256
_MOST_DOUBT = 16.0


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

    @cached_property
    def longest_delay(self) -> float:
        return 0.0 if self.delay is None else float(self.delay.max())

    @cached_property
    def weight_by_input(self) -> Tensor:
        return torch.from_numpy(self.weight.T.copy())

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

    def with_thresholds_times(self, factor: float) -> "Spiking":
        return replace(self, threshold=self.threshold * factor)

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

    def bounds(
        self, x: Interval, arithmetic: Arithmetic, *, mismatch: float = 0.0, quick: bool = False
    ) -> Interval:
        """Bound the spikes, with each threshold off by up to the share `mismatch`.

        `quick` bounds are wider. They let a spike come at any time once an input's response has peaked. They
        also run twice the inputs in the module's own precision, so that its rounding counts three times.
        """
        earliest = x.low.amin(1, keepdim=True)
        x, unknown = x.masked(earliest.isneginf(), 0, 0), earliest.isneginf()
        is_single = quick and self.may_jump and arithmetic.accumulator.bits == 32
        dtype, passes = (torch.float32, 3) if is_single else (torch.float64, 1)
        if self.may_jump:
            share = passes * _last_place(arithmetic)
            x = x.rounded(Arithmetic(), share, x.low.new_full((len(x.low),), share * self.longest_delay))
            earliest = x.low.amin(1, keepdim=True)
        doubt = self.doubt(arithmetic) ** passes if self.may_jump else 1.0
        if doubt > _MOST_DOUBT:
            times = Interval(
                earliest.expand(-1, self.units), x.low.new_full((len(x.low), self.units), math.inf)
            )
        else:
            low, high = (end.to(dtype) for end in x)
            delay = None if self.delay is None else like(low, self.delay)
            layer = like(low, self.weight), like(low, self.threshold), delay, math.inf, self.response
            found = spike_bounds(
                low, high, *layer, mismatch=mismatch, doubt=doubt, until=-math.inf if quick else self.end
            )
            times = Interval(*(end.double() for end in found))
        if self.response.rise_time < math.inf:
            known = earliest + self.response.rise_time if quick else torch.full_like(earliest, self.end)
            times = Interval(times.low.minimum(known), times.high.masked_fill(times.high > known, math.inf))
        # A potential that only touches its threshold makes the spike earlier, and never later.
        low = times.low.sub(self.blur_of_spikes(times.low, earliest, arithmetic, touches=True), alpha=passes)
        high = times.high.add(self.blur_of_spikes(times.high, earliest, arithmetic, is_single), alpha=passes)
        return (
            Interval(low.clamp_(max=self.end), high.clamp_(max=self.end)).rounded(arithmetic).masked(unknown)
        )

    def relax(
        self,
        x: Interval,
        y: Interval,
        arithmetic: Arithmetic,
        *,
        mismatch: float = 0.0,
        cap: Tensor | None = None,
    ) -> Relaxation:
        """Bound the spikes by lines, or with a `cap [rows, 1]`, the earlier of each spike and the cap.

        A potential is at its threshold when the neuron fires, and not above it before. So each line around
        the potential gives one for the time.
        """
        end = y.low.new_tensor(self.end) if cap is None else cap.clamp(max=self.end)
        is_bounded = y.high.isfinite()
        window = Interval(*(one.minimum(end).where(is_bounded, 0) for one in y))
        excess = excess_within(self, x, window, arithmetic, mismatch)
        rate = excess.rate.where(is_bounded & (excess.rate > 0), math.nan)
        early, late = (
            Interval(*((heard - offset) / rate for heard in excess.heard)) for offset in excess.offsets[::-1]
        )
        # The lower line need not hold for a spike that the cap has taken, so it must stay below the cap.
        share = under_a_cap(Interval(window.low, early.high), end)[0].where(window.high >= end, 1)
        slopes = Interval(share / rate, 1 / rate)
        low = (1 - share) * window.low - slopes.low * excess.offsets.high
        blur = self.blur_of_lines(window, x, arithmetic)
        offsets = Interval(low, -slopes.high * excess.offsets.low).widened(blur)
        is_early = (window.high >= end) | (early.low + early.high > 2 * window.low)
        lines = Relaxation(excess.pull, excess.sizes, slopes, offsets)
        return lines.or_flat(y, is_early & (window.low < end), late.low + late.high < 2 * window.high)

    def doubt(self, arithmetic: Arithmetic) -> float:
        """Bound the factor by which rounding, and the margin for a touch, change each term of a potential."""
        error = arithmetic.of_sum(self.response.roundings(self.weight.shape[1]))
        error += touching_margin(arithmetic.accumulator.bits // 8) + touching_margin(8)
        return 1 / (1 - error) if error < 1 else math.inf

    def blur_of_arrivals(self, x: Interval, arithmetic: Arithmetic) -> Tensor:
        """Bound how far rounding moves the arrivals of each input."""
        return _last_place(arithmetic) * (x.magnitude() + self.longest_delay)

    def blur_of_spikes(
        self, times: Tensor, earliest: Tensor, arithmetic: Arithmetic, touches: bool
    ) -> Tensor:
        """Bound how far rounding moves a crossing.

        A crossing is a weighted mean of its causal arrivals plus a lag, all counted from the earliest.
        """
        floats, count = arithmetic.accumulator, self.weight.shape[1]
        # Products below the smallest normal float lose digits.
        underflow = count * floats.tiny * floats.eps / torch.from_numpy(self.threshold)
        share = arithmetic.of_sum(2 * count) + underflow + touches * touching_margin(floats.bits // 8)
        blur = (times - earliest).abs_().mul_(share).add_(times.abs(), alpha=_last_place(arithmetic))
        return blur.nan_to_num_(0, 0)

    def blur_of_lines(self, window: Interval, x: Interval, arithmetic: Arithmetic) -> Tensor:
        """Bound how far a stored spike lies from its crossing, for any crossing within the window."""
        earliest = x.low.amin(1, keepdim=True).minimum(window.low)
        blurs = (self.blur_of_spikes(end, earliest, arithmetic, touches=True) for end in window)
        return 2 * (torch.maximum(*blurs) + arithmetic.of_storing(window.magnitude()))


def _last_place(arithmetic: Arithmetic) -> float:
    return arithmetic.accumulator.eps + 3 * EPS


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
