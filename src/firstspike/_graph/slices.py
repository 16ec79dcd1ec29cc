"""A slice restates a network on a point, a line or a plane, so that float64 loses as little as it can.

Every node's value on a region is a *form*: a constant and one slope per coordinate. A time offset common to a
layer would swell the sizes of `ties` for nothing, since neurons ignore it, so it is taken out first.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache

import numpy as np
import torch
from torch import Tensor

from firstspike._graph.description import Description
from firstspike._graph.evaluation import evaluate, forward
from firstspike._graph.primitives import Linear, Primitive, Spiking
from firstspike._graph.stages import Gather, Stage
from firstspike._support.arrays import Floats


@dataclass(frozen=True, eq=False)
class Slice:
    """A network on a point, a line or a plane of inputs, with common time offsets taken out."""

    description: Description
    stages: tuple[Stage, ...]
    """The description's stages, adjusted for values from which the offsets were taken."""
    forms: Floats
    """The form of each input less their common offset, as `[inputs, 1 + coordinates]`."""
    offsets: tuple[float, ...]
    """The offset that was taken from the inputs of each stage."""

    @property
    def result(self) -> Gather:
        return self.description.result


def restrict(
    description: Description, origin: Floats, directions: Floats | None = None, anchor: Floats | None = None
) -> Slice:
    """Restrict a network to the points `origin + (anchor + z) @ directions`, for `z` of about unit size.

    An input that is `+inf` in the origin never spikes, and has no slopes.
    """
    spikes = origin < math.inf
    directions = np.empty((0, len(origin))) if directions is None else np.where(spikes, directions, 0)
    base = origin if anchor is None else origin + anchor @ directions
    offset, restated = common_offset(base), None
    if description.coordinates == "time":
        restated = _without_offsets(description, offset, cache(lambda: _values_by_stage(description, base)))
    if restated is None:
        offset, restated = 0.0, (description.stages, (0.0,) * len(description.stages))
    if anchor is None or not anchor.any():
        constants = origin - offset
    else:
        exact = np.vectorize(Fraction, otypes=[object])
        moved = exact(np.where(spikes, origin, 0)) - Fraction(offset) + exact(anchor) @ exact(directions)
        constants = np.where(spikes, moved.astype(np.float64), math.inf)
    return Slice(description, restated[0], np.column_stack([constants, directions.T]), restated[1])


def common_offset(values: Floats) -> float:
    """Find an offset that is worth taking from these values, or return zero.

    The offset is the value nearest zero, provided that all lie on one side of zero and most lie close to it.
    """
    nearest = float(min(max(0, values.min()), values.max()))
    return (
        nearest if 0 < abs(nearest) < math.inf and _mostly_near(values[values < math.inf], nearest) else 0.0
    )


def _without_offsets(
    description: Description, offset: float, at_base: Callable[[], list[Floats]]
) -> tuple[tuple[Stage, ...], tuple[float, ...]] | None:
    """Adjust the stages for inputs that lack `offset`, and list the offset of each stage's inputs.

    Returns None if values with different offsets would meet.
    """
    readers = [stage for stage in description.stages if isinstance(stage.primitive, Spiking)]
    heard = {block for stage in readers for block in stage.reads.blocks}
    by_block, stages, offsets = [offset], [], []
    for stage in description.stages:
        offset, *others = {by_block[block] for block in stage.reads.blocks}
        if others:
            return None
        primitive: Primitive = stage.primitive
        if not isinstance(primitive, Linear):
            primitive, own = primitive.without_offset(offset)
        elif stage.index + 1 in heard:
            primitive, own = _making_times(stage, primitive, offset, at_base)
        else:
            primitive, own = _putting_back(primitive, len(stage.sources), offset), 0.0
        stages.append(stage if primitive is stage.primitive else replace(stage, primitive=primitive))
        offsets.append(offset)
        by_block.append(own)
    offset, *others = {by_block[block] for block in description.result.blocks}
    # A lone logit is compared with zero.
    if others or (offset and description.outputs == 1 and not description.gives_times):
        return None
    return tuple(stages), tuple(offsets)


def _putting_back(linear: Linear, inputs: int, offset: float) -> Linear:
    """Add the offset again in an affine stage whose readers need it. Its share of the rounding stays."""
    if not offset:
        return linear
    bias = linear.bias + offset * linear.product(np.ones(inputs))
    sizes = abs(bias) + abs(offset) * np.sqrt(linear.squared.product(np.ones(inputs)))
    return Linear(linear.kernels, bias, linear.patches, sizes)


def _making_times(
    stage: Stage, linear: Linear, offset: float, at_base: Callable[[], list[Floats]]
) -> tuple[Linear, float]:
    """Adjust an affine stage that feeds neurons, and choose the offset to take from its outputs."""
    bias = linear.bias + offset * linear.product(np.ones(len(stage.sources))) if offset else linear.bias
    if own := common_offset(bias):
        # Biases may only undo what the weights add. An offset taken for them would grow with depth.
        own = own if _mostly_near(next(iter(at_base()[stage.index :]), bias), own) else 0.0
    if not (offset or own):
        return linear, 0.0
    return Linear(
        linear.kernels, _exact_bias(linear, offset, own) if offset else bias - own, linear.patches
    ), own


def _mostly_near(values: Floats, offset: float) -> bool:
    return bool(2 * np.sum(8 * np.abs(values - offset) < abs(offset)) >= len(values))


def _values_by_stage(description: Description, x: Floats) -> list[Floats]:
    """Evaluate one point and list each stage's values, until a silent neuron feeds an affine stage."""
    found = []

    def keeping(stage: Stage, sources: Tensor) -> Tensor:
        found.append(forward(stage, sources))
        return found[-1]

    with suppress(ValueError):
        evaluate(description, torch.from_numpy(x.copy())[None], keeping)
    return [values[0].numpy() for values in found]


def _exact_bias(linear: Linear, offset: float, next_offset: float) -> Floats:
    """Compute the bias for inputs that lack `offset` and outputs that are to lack `next_offset`.

    Large terms cancel here, and what is left must not inherit their rounding.
    """
    groups, width, _ = linear.kernels.shape
    exact = []
    for unit, constant in enumerate(linear.bias.tolist()):
        block, place = divmod(unit, width)
        weights = linear.kernels[block % groups, place]
        row = (weights if linear.patches is None else weights[linear.patches[block] >= 0]).tolist()
        total = math.fsum(row)
        row_sum = Fraction(total) + Fraction(math.fsum([*row, -total]))
        if linear.divisors is not None:
            row_sum = len(row) / Fraction(linear.divisors[block % groups])
        exact.append(float(Fraction(constant) + Fraction(offset) * row_sum - Fraction(next_offset)))
    return np.array(exact)
