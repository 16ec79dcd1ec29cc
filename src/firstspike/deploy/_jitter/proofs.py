"""Proofs for some samples at given radii, by intervals or by linear bounds."""

import math
from functools import cached_property

import torch
from torch import Tensor

from firstspike._graph.evaluation import evaluate
from firstspike.deploy._jitter.decisions import Question
from firstspike.deploy._jitter.intervals import Readout, enclose, entering
from firstspike.deploy._jitter.linear import LinearBounds
from firstspike.deploy._jitter.races import is_race, wins

_MOST_SYNAPSES_BY_DEFAULT = 2_000_000
_SYNAPSES_AT_ONCE = 1 << 22


def takes_linear_bounds(question: Question, linear: bool | None) -> bool:
    return _synapses(question) <= _MOST_SYNAPSES_BY_DEFAULT if linear is None else linear


def _synapses(question: Question) -> int:
    return sum(stage.primitive.synapses for stage in question.spikes.moving.stages)


def hold_by_intervals(
    question: Question, readout: Readout, rows: Tensor, radius: float, quick: bool
) -> Tensor:
    """The intervals hold the undisturbed outputs, so a decision that they prove needs no other pass."""
    ends = enclose(question, entering(question, rows), rows.new_full((len(rows),), radius), quick=quick)
    corner = evaluate(question.spikes.readout, ends.masked(ends.unknown(), 0, 0).low)
    return (readout.least_gaps(question.pairs(question.spikes.decider.per_class(corner)), ends) > 0).all(1)


class Proofs:
    """The methods take the numbers of some rows, and a radius for each."""

    def __init__(self, question: Question, readout: Readout, rows: Tensor) -> None:
        self.question, self.readout, self.all = question, readout, torch.arange(len(rows))
        self.outputs = question.spikes.outputs(evaluate(question.spikes.still, rows))
        self.pairs, self._times = question.pairs(self.outputs), entering(question, rows)

    @cached_property
    def span_of_times(self) -> Tensor:
        """The time from each row's first spike to its last, which is a scale for radii."""
        times = self.question.spikes.values(self._times.low.nan_to_num(posinf=math.inf, neginf=0))
        span = times.nan_to_num(posinf=-math.inf).amax(1) - times.amin(1)
        return span.where(span > 0, 1)

    def gaps(self, rows: Tensor, radius: Tensor, quick: bool = False) -> Tensor:
        """By intervals, the least gap of each pair."""
        ends = enclose(self.question, self._times.at(rows), radius, quick=quick)
        return self.readout.least_gaps(self.pairs[rows], ends)

    def least_gap(self, rows: Tensor, radius: Tensor) -> Tensor:
        """By intervals, a gap that is above zero if the decision stays."""
        # Most decisions come before any response has passed its peak.
        least = self.gaps(rows, radius, quick=self.question.has_peaks).amin(1)
        if self.question.has_peaks and (again := ~(least > 0)).any():
            least[again] = self.gaps(rows[again], radius[again]).amin(1)
        return least

    def holds_linearly(self, rows: Tensor, radius: Tensor) -> Tensor:
        held = torch.zeros(len(rows), dtype=torch.bool)
        size = max(_synapses(self.question), self.pairs.shape[1] * len(self.question.spikes.jittered_nodes))
        for part in torch.arange(len(rows)).split(max(1, _SYNAPSES_AT_ONCE // size)) if len(rows) else ():
            held[part] = self._hold(rows[part], radius[part])
        return held

    def _hold(self, rows: Tensor, radius: Tensor) -> Tensor:
        question, pairs, spikes = self.question, self.pairs[rows], self.question.spikes
        bounds = LinearBounds.within(question, self._times.at(rows), radius)
        ends = bounds.heard(spikes.end_nodes, None)
        held, is_known = self.readout.least_gaps(pairs, ends) > 0, self.readout.knows(ends)
        is_known &= ~bounds.moved.unknown()[:, 0]
        # Under "first", all pairs have the same winner and make one race.
        size = max(1, _SYNAPSES_AT_ONCE // len(spikes.jittered_nodes))
        size = 1 if is_race(question) and question.decision not in ("first", "smallest") else size
        for columns in (~held).any(0).nonzero()[:, 0].split(size):
            left = (is_known & ~held[:, columns].all(1)).nonzero()[:, 0]
            if not len(left):
                continue
            own, part = pairs[left][:, columns], bounds.of_rows(left)
            if is_race(question):
                proved = wins(part, self.outputs[rows[left]], own[:, :1, 0], own[..., 1])[:, None]
            else:
                factors, constants = self.readout.factors(own, ends.at(left))
                proved = part.least(factors, spikes.end_nodes, spikes.moving.stages) + constants > 0
            held[left[:, None], columns] |= proved
            is_known &= held[:, columns].all(1)
        return held.all(1)
