"""Linear bounds under jitter. They go back from the outputs, so what two outputs share cancels."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from firstspike._graph.intervals import Interval
from firstspike._graph.primitives import Extreme, Repeated, Spiking
from firstspike._graph.relaxations import least_sums
from firstspike._graph.stages import Stage
from firstspike.deploy._jitter.decisions import Question
from firstspike.deploy._jitter.intervals import enclose, float64_rounding


@dataclass(frozen=True, eq=False)
class LinearBounds:
    """The intervals `[rows, nodes]` of all that jitter reaches, and the linear bounds that rest on them."""

    question: Question
    made: Interval
    """The values before their own jitter."""
    moved: Interval
    radius: Tensor

    @classmethod
    def within(cls, question: Question, times: Interval, radius: Tensor) -> "LinearBounds":
        seen: list[tuple[Tensor, Tensor]] = []
        enclose(question, times, radius, seen=seen)
        made, moved = (Interval(*torch.cat(blocks, -1)) for blocks in zip(*seen, strict=True))
        return cls(question, made, moved, radius)

    def of_rows(self, rows: Tensor) -> "LinearBounds":
        return LinearBounds(self.question, self.made.at(rows), self.moved.at(rows), self.radius[rows])

    def heard(self, nodes: Any, cap: Tensor | None) -> Interval:
        return self._capped(self.moved, nodes, cap)

    def sent(self, nodes: Any, cap: Tensor | None) -> Interval:
        return self._capped(self.made, nodes, cap)

    def jitter(self, nodes: Any, cap: Tensor | None) -> Tensor:
        """How far these nodes can move, with the rounding of that move."""
        radius = self.radius[:, None] * self.question.spikes.jittered_nodes[nodes]
        rounding = 3 * self.question.arithmetic.of_storing(self.heard(nodes, cap).magnitude() + radius)
        return radius + rounding.where(radius > 0, 0)

    def least(
        self, factors: Tensor, nodes: np.ndarray, stages: tuple[Stage, ...], cap: Tensor | None = None
    ) -> Tensor:
        """Bound from below the sums of these nodes with `factors [rows, sums, nodes]`, through these stages.

        With a `cap [rows, 1]`, each spike of the race stands for the earlier of itself and the cap. That
        changes no potential until then, and gives bounds to neurons that may stay silent.
        """
        question, moving = self.question, self.question.spikes.moving
        rounding = 4 * float64_rounding(self.made.low.shape[1] + len(moving.stages))
        totals, least = factors.new_zeros(*factors.shape[:2], self.made.low.shape[1]), torch.zeros(())
        for stage in (None, *reversed(stages)):
            if stage is not None:
                nodes, options = stage.sources, question.options_for(stage, cap=cap)
                x, y = self.heard(_span(nodes), cap), self.sent(own := _span(stage.nodes), cap)
                lines = stage.primitive.relax(x, y, question.arithmetic, **options)
                lines = lines._replace(offsets=lines.offsets.widened(rounding * y.magnitude()))
                factors, constant = lines.widened(rounding).back(totals[..., own])
                least = least + constant
            if not isinstance(places := _span(nodes), slice):
                places, inverse = np.unique(nodes, return_inverse=True)
                summed = factors.new_zeros(*factors.shape[:2], len(places))
                factors = summed.index_add_(2, torch.from_numpy(inverse), factors)
            # Each stage pays for the jitter of what it reads, so that each may get its own.
            reach = self.jitter(places, cap) * (1 + rounding) + rounding * self.heard(places, cap).magnitude()
            least = least - (factors.abs() @ reach[..., None])[..., 0]
            totals[..., places] += factors
        given = slice(moving.inputs)
        return least + least_sums(totals[..., given], self.sent(given, None))

    def _capped(self, values: Interval, nodes: Any, cap: Tensor | None) -> Interval:
        low, high = values.low[:, nodes], values.high[:, nodes]
        if cap is None:
            return Interval(low, high)
        is_raced = torch.arange(values.low.shape[1])[nodes] >= _start_of_race(self.question)
        return Interval(low.minimum(cap := cap.where(is_raced, math.inf)), high.minimum(cap))


def _start_of_race(question: Question) -> int:
    """The first node of the last stages, from which on there are only neurons and poolings of spikes."""
    moving = question.spikes.moving
    for stage in reversed(moving.stages):
        unit = stage.primitive
        if not (isinstance(unit, Spiking | Repeated) or (isinstance(unit, Extreme) and unit.sign < 0)):
            return int(stage.nodes[-1]) + 1
    return moving.inputs


def _span(nodes: np.ndarray) -> Any:
    """The same nodes as a slice, if they are consecutive, which spares a copy."""
    return slice(nodes[0], nodes[-1] + 1) if len(nodes) and (np.diff(nodes) == 1).all() else nodes
