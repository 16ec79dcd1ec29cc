"""Shadows tell how a cell's forms would change if the stored parameters had been rounded otherwise.

A form's *shadow* is an array `[coefficients, 1 + CHANNELS]` of floats: the form itself, and then its
derivative along each of some random relative changes of all parameters (see `ties`). An offset
common to the times of a layer is left out of the parameters that hold it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from firstspike._graph.description import Description
from firstspike._graph.primitives import ExponentialNeurons, Kink, Linear, RampNeurons
from firstspike._graph.slices import common_offset, restrict
from firstspike._graph.ties import CHANNELS, draws
from firstspike._support.arrays import Floats


@dataclass(frozen=True, eq=False)
class StageChanges:
    """These are the random changes of one stage's parameters.

    Weight `[j, i]` changes by `by_unit[j]·by_input[i]` of itself.
    """

    primitive: Any
    by_unit: Floats
    by_input: Floats
    constant: Floats
    """This is the change of each bias, threshold or drain, or of the knot."""
    offset: float = 0.0
    """The inputs of a linear stage share this offset, which is not changed."""
    delay: Floats | None = None
    """This is the part of each delay that is rounded apart, or the size of each factor's relative error."""
    deadline: Floats | None = None
    share: float = 1.0
    """All these changes are this share of the ones that stand for the rounding of a float."""

    def linear(self, sources: Floats) -> Floats:
        """Return the derivatives of a linear stage's forms, from the shadows of its inputs."""
        values = sources[..., :1].copy()
        values[:, 0] -= self.offset
        with np.errstate(over="ignore", invalid="ignore"):
            errors = self.primitive.product(sources[..., 1:])
            errors += self.by_unit[:, None] * self.primitive.product(values * self.by_input[:, None])
        errors[:, 0] += self.constant
        return errors

    def potential(self, unit: int, inputs: list[int], arrivals: Floats, moment: Floats) -> Floats:
        """Return the derivatives of a neuron's threshold less the potential of `inputs` at a moment."""
        with np.errstate(over="ignore", invalid="ignore"):
            gaps = arrivals[inputs] - moment
            terms = gaps[..., 1:] + gaps[..., :1] * (self.by_input[inputs] * self.by_unit[unit])[:, None]
            errors = terms.transpose(1, 2, 0) @ self.primitive.weight[unit, inputs]
        if isinstance(self.primitive, ExponentialNeurons):
            return errors + self.primitive.drain[unit] * moment[:, 1:] + moment[:, :1] * self.constant[unit]
        errors[0] += self.constant[unit]
        return errors

    def arrivals(self, unit: int, sources: Floats) -> Floats:
        """Return the shadows of a neuron's arrivals, from those of the stage's inputs and its deadline."""
        if self.delay is None:
            return sources
        arrivals = sources.copy()
        # Rolled, so that a delay does not change with its weight.
        changes = self.delay[unit, :, None] * np.roll(self.by_input, 1, 1) * self.by_unit[unit]
        if self.primitive.factor is None:
            arrivals[:-1, 0, 0] += self.primitive.delay[unit]
            arrivals[:-1, 0, 1:] += changes
        else:
            arrivals[:-1] *= self.primitive.factor[unit, :, None, None]
            arrivals[:-1, :, 1:] += arrivals[:-1, :, :1] * changes[:, None]
        return arrivals


def parameter_changes(
    description: Description, inputs: Floats, share: float
) -> tuple[Floats, list[StageChanges]]:
    """Return the shadows of the inputs, whose forms are given, and the changes in each stage."""
    view = restrict(description, inputs[:, 0], inputs[:, 1:].T)
    counts = [inputs.size, *(2 * len(stage.nodes) + len(stage.sources) + 1 for stage in view.stages)]
    drawn: Iterator[Floats] = iter(np.split(share * draws(sum(counts)), np.cumsum(counts)))
    errors = np.nan_to_num(view.forms, posinf=0)[..., None] * next(drawn).reshape(*inputs.shape, CHANNELS)
    stages: list[StageChanges] = []
    # Only where each stage reads just the one before it do all paths share a delay.
    common_delays, in_turn = 0.0, all(stage.reads.blocks == (stage.index,) for stage in view.stages)
    for index, (stage, numbers) in enumerate(zip(view.stages, drawn, strict=False)):
        layer, units = stage.primitive, len(stage.nodes)
        by_unit, constant, by_input, (last,) = np.split(numbers, [units, 2 * units, -1])
        if isinstance(layer, ExponentialNeurons):
            # A time `t` that is off by a share of itself moves `exp(t / τ)` by `t / τ` times that share.
            delay = None if layer.factor is None else 1 + np.log(layer.factor)
            deadline = (
                None if layer.deadline is None else layer.deadline * (1 + abs(np.log(layer.deadline))) * last
            )
            constant = layer.drain[:, None] * constant
            stages.append(
                StageChanges(layer, by_unit / share, by_input, constant, 0.0, delay, deadline, share)
            )
            continue
        if isinstance(layer, RampNeurons):
            delay = layer.delay
            if delay is not None and layer.weight.any():
                common = common_offset(delay[layer.weight != 0]) if in_turn else 0.0
                delay, common_delays = delay - common, common_delays + common
            deadline = None if layer.deadline is None else (layer.deadline - common_delays) * last
            constant = layer.threshold[:, None] * constant
            stages.append(StageChanges(layer, by_unit, by_input, constant, 0.0, delay, deadline))
            continue
        common_delays = 0.0
        sizes = (
            layer.constant_sizes[:, None]
            if isinstance(layer, Linear)
            else layer.knot
            if isinstance(layer, Kink)
            else 0
        )
        stages.append(
            StageChanges(layer, by_unit, by_input, sizes * constant, view.offsets[index], share=share)
        )
    return shadow(inputs, errors), stages


def shadow(form: Floats | Sequence[float], errors: Floats) -> Floats:
    return np.concatenate([np.asarray(form)[..., None], errors], -1)
