"""Intervals that hold every node's value under jitter, in exact arithmetic and in the network's own."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from firstspike._graph.evaluation import bounds, evaluate
from firstspike._graph.intervals import EPS, Arithmetic, Interval
from firstspike._graph.primitives import Coder, Extreme, Hinge, Linear, Repeated, Spiking
from firstspike._graph.stages import Stage
from firstspike.deploy._jitter.decisions import Question, gaps
from firstspike.deploy._subgraphs import composed

float64_rounding = Arithmetic().of_sum


def entering(question: Question, rows: Tensor) -> Interval:
    """The input spikes, and the other values that no jitter has reached."""
    arithmetic = question.arithmetic
    inputs = Interval(rows, rows).rounded(arithmetic).stacked()
    return Interval(*evaluate(question.spikes.still, inputs, partial(bounds, arithmetic=arithmetic)))


def enclose(
    question: Question,
    times: Interval,
    radius: Tensor,
    shifts: Tensor | None = None,
    *,
    quick: bool = False,
    seen: list[tuple[Tensor, Tensor]] | None = None,
) -> Interval:
    """What the readout takes, with each spike moved by up to `radius [rows]`.

    With `shifts [rows, columns]`, which are no larger, each moves by just that much.
    """
    arithmetic, spikes = question.arithmetic, question.spikes
    share = arithmetic.accumulator.eps / 2 + 4 * EPS
    reach = Interval(-radius[:, None], radius[:, None]).rounded(arithmetic)
    by_row = reach.masked(reach.unknown(), 0, 0).high[:, 0] * (share + (shifts is None))

    def step(stage: Stage, ends: Tensor) -> Tensor:
        return bounds(stage, ends, arithmetic, **question.options_for(stage, quick=quick))

    def shift(ends: Tensor, columns: slice) -> Tensor:
        values = Interval(*(ends if shifts is None else ends + shifts[:, columns]))
        moved = values.rounded(arithmetic, share, by_row, spikes.jittered[columns])
        return moved.masked(reach.unknown()).stacked()

    return Interval(*spikes.carry(times.stacked(), step, shift, seen))


class Readout:
    """Bounds the gap of each pair of outputs. The two share what they read, so it subtracts first."""

    def __init__(self, question: Question) -> None:
        self._subgraph, self._arithmetic, self._weight = question.spikes.readout, question.arithmetic, None
        self._per_class = question.spikes.decider.per_class
        if stages := self._subgraph.stages:
            outputs = self._per_class(np.eye(question.reading.description.outputs)).T.copy()
            whole = composed(self._subgraph, outputs)
            self._weight, self._bias = torch.from_numpy(whole.weight), torch.from_numpy(whole.bias)
            terms = composed(self._subgraph, outputs, lambda stage, x: _linear(stage).absolute.forward(x))
            self._terms = Linear.dense(terms.weight, terms.bias)
            self._rounding = sum(
                float64_rounding(max(len(stage.sources), _linear(stage).kernels.shape[2])) for stage in stages
            )

    def least_gaps(self, pairs: Tensor, ends: Interval) -> Tensor:
        """NaN for a row about which nothing is known."""
        if self._weight is None:
            low, high = map(self._per_class, ends)
            return gaps(high, low, pairs).masked_fill(ends.unknown(), math.nan)
        weight, constant = self.factors(pairs, ends)
        return (weight * torch.where(weight > 0, ends.low[:, None], ends.high[:, None])).sum(2) + constant

    def factors(self, pairs: Tensor, ends: Interval) -> tuple[Tensor, Tensor]:
        """Each gap is at least a sum of what the readout takes, with these factors, plus a constant."""
        first, second = pairs.unbind(2)
        if self._weight is None:
            outputs = self._per_class(torch.arange(1, ends.low.shape[1] + 1)) - 1
            is_second, is_first = (
                outputs[one, None] == torch.arange(ends.low.shape[1]) for one in (second, first)
            )
            return is_second.double() - is_first.double(), ends.low.new_zeros(first.shape)
        error = self._error(ends) + self._rounding * self._terms.forward(ends.magnitude())
        return self._weight[second] - self._weight[first], gaps(self._bias + error, self._bias - error, pairs)

    def knows(self, ends: Interval) -> Tensor:
        """The rows in which nothing can overflow."""
        return ~ends.unknown()[:, 0] if self._weight is None else ~self._error(ends).isnan().any(1)

    def _error(self, ends: Interval) -> Tensor:
        """How far the module's rounding in the readout can move each output."""

        def step(stage: Stage, x: Tensor) -> Tensor:
            values, own = _linear(stage).bounds_and_rounding(Interval(x[0], x[1]), self._arithmetic)
            return torch.stack([*values, _linear(stage).amplify(x[2]) + own])

        low, high, error = evaluate(self._subgraph, torch.stack([*ends, torch.zeros_like(ends.low)]), step)
        return self._per_class(error).masked_fill(Interval(low, high).unknown(), math.nan)

    def closing_speeds(self, pairs: Tensor, slopes: Tensor) -> Tensor:
        """How fast each gap can close, if what the readout takes moves at `slopes`."""
        if self._weight is None:
            return self._per_class(slopes)[pairs].sum(2)
        return (self._weight[pairs[..., 1]] - self._weight[pairs[..., 0]]).abs() @ slopes


def lipschitz_slopes(question: Question) -> Tensor:
    """For each value that the readout takes, the most that it moves per unit of jitter.

    Unless the question `is_monotone`, that is only a guess, but a slope of zero still holds.
    """
    spikes = question.spikes

    def step(stage: Stage, moved: Tensor) -> Tensor:
        match unit := stage.primitive:
            case Spiking():
                return (torch.from_numpy(unit.weight != 0) * moved).amax(1)
            case Repeated():
                heard = torch.from_numpy(unit.neurons.weight != 0)
                return (heard * moved.view(unit.count, 1, -1)).amax(2).flatten()
            case Linear():
                return unit.amplify(moved) * (1 + float64_rounding(unit.kernels.shape[2]))
            case Hinge():
                return moved * torch.from_numpy(abs(unit.off_slopes).clip(min=unit.on_slope))
            case Coder():
                return moved * unit.lift
            case Extreme():
                return moved.reshape(unit.count, unit.window).amax(1)
        raise question.reading.description.refusal(stage, "a certificate")

    at_rest = torch.zeros(spikes.moving.inputs, dtype=torch.float64)
    return spikes.carry(at_rest, step, lambda slopes, columns: slopes + spikes.jittered[columns])


def _linear(stage: Stage) -> Linear:
    assert isinstance(stage.primitive, Linear)
    return stage.primitive
