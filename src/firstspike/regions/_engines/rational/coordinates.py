"""The whole space is searched in coordinates in which a network's regions have an ordinary size and place."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gmpy2 import mpq, mpz

from firstspike._graph.description import Description
from firstspike._graph.exponential import Exponential
from firstspike._graph.primitives import Extreme, Kink, Linear, RampNeurons
from firstspike._graph.ties import ROUNDING
from firstspike._support.arrays import Floats, Indices
from firstspike.regions._engines.rational.cell import Vector, rational_point
from firstspike.regions._engines.rational.forms import Form, LinearMap


@dataclass(frozen=True)
class Coordinates:
    """The coordinates `z` give `x[free[k]] = origin[free[k]] + units[k]·z_k`. Other `x` stay at the origin.

    `x` are the inputs, or the coordinates of a slice. With `gains`, the first input is the one that is held.
    """

    origin: list[mpq]
    free: list[int]
    units: list[mpq]
    gains: list[mpq] | None
    """If moving all inputs by one changes no pattern, each output then moves by its gain."""

    def local_box(self, box: Floats) -> list[list[mpq]]:
        sides = zip(self.free, box[self.free].tolist(), self.units, strict=True)
        return [[(mpq(bound) - self.origin[axis]) / unit for bound in side] for axis, side, unit in sides]

    def point(self, vector: Vector) -> list[mpq]:
        point = list(self.origin)
        for axis, unit, coordinate in zip(self.free, self.units, rational_point(vector), strict=True):
            point[axis] += unit * coordinate
        return point

    def function(self, coefficients: Sequence[mpq], gain: mpq | int = 0) -> tuple[mpq, list[mpq]]:
        """Return the constant and the slopes, in `x`, of an affine function of `z`."""
        slopes = [mpq(0)] * len(self.origin)
        for axis, unit, slope in zip(self.free, self.units, coefficients[1:], strict=True):
            slopes[axis] = slope / unit
        if self.gains is not None:
            slopes[0] = mpq(gain) - sum(slopes)
        return coefficients[0] - sum(a * b for a, b in zip(slopes, self.origin, strict=True)), slopes


def choose_coordinates(
    network: Description, box: Floats | None, directions: Floats | None = None
) -> Coordinates:
    """Choose coordinates for the inputs, or for a slice along `directions`.

    A side of the box with equal ends gets no coordinate.
    """
    count = network.inputs if directions is None else len(directions)
    free = np.arange(count) if box is None else np.flatnonzero(box[:, 0] < box[:, 1])
    if isinstance(network, Exponential) and directions is None:
        # Without a box, only a deadline or a fixed time gives `z` a scale.
        if box is not None:
            return _in_powers_of_two(box[:, 0], free, np.ptp(box[free], axis=1), None)
        scale = next(iter(network.fixed_points), 1.0)
        return _in_powers_of_two(np.zeros(count), free, np.full(count, scale), None)
    steps = 1.0 * (free[:, None] == np.arange(count)) if directions is None else directions[free]
    origin = np.full(count, _common_time(network) if directions is None else 0.0)
    if box is None:
        gains = _shift_gains(network) if directions is None else None
        held = gains is not None
        return _in_powers_of_two(origin, free[held:], _natural_units(network, steps)[held:], gains)
    low, high = box.T
    units = (high / 2 - low / 2)[free]
    if not isinstance(network, Exponential) and len(free):
        units = np.minimum(_natural_units(network, steps), units)
    if directions is None and any(isinstance(stage.primitive, RampNeurons) for stage in network.stages[:1]):
        origin = origin.clip(*sorted([low.max(), high.min()]))
    return _in_powers_of_two(origin.clip(low, high), free, units, None)


def _in_powers_of_two(origin: Floats, free: Indices, units: Floats, gains: list[mpq] | None) -> Coordinates:
    # Powers of two keep the integers short.
    powers = [mpq(2) ** int(exponent - 1) for exponent in np.frexp(units)[1]]
    return Coordinates([mpq(value) for value in origin.tolist()], free.tolist(), powers, gains)


def _natural_units(network: Description, steps: Floats) -> Floats:
    """Return, for each of `steps [count, inputs]`, a multiple large enough to affect the first units."""
    spiking = [stage.primitive for stage in network.stages[:2] if isinstance(stage.primitive, RampNeurons)]
    first = network.stages[0].primitive if network.stages else None
    levels = np.empty(0)
    if spiking:
        drive = np.abs(spiking[0].weight).max(axis=1)
        levels = spiking[0].threshold[drive > 0] / drive[drive > 0]
    elif isinstance(first, Linear):
        levels = np.abs(first.bias[first.bias != 0])
    level = np.median(levels) if len(levels) else 1.0
    lengths, reach = abs(steps).max(1), np.zeros(len(steps))
    if isinstance(first, Linear):
        reach = abs(first.product(steps.T[network.stages[0].sources])).max(axis=0) / lengths
    if not reach.any():
        return level / lengths
    # A column this small holds rounded zeros rather than an input in another unit.
    return level / np.where(reach > ROUNDING * reach.max(), reach, reach.max()) / lengths


def _common_time(network: Description) -> float:
    """Return the input time that reaches the first deadline, or zero."""
    travel = 0.0
    for stage in network.stages:
        if not isinstance(stage.primitive, RampNeurons):
            break
        if stage.primitive.delay is not None:
            travel += float(np.median(stage.primitive.delay))
        if stage.primitive.deadline is not None:
            return stage.primitive.deadline - travel
    return 0.0


def _shift_gains(network: Description) -> list[mpq] | None:
    gains = [mpq(1)] * network.inputs
    for stage in network.stages:
        primitive, incoming = stage.primitive, [gains[node] for node in stage.sources]
        if isinstance(primitive, Linear):
            shifts = [Form([mpz(0), gain.numerator], gain.denominator) for gain in incoming]
            gains += [form.rationals()[1] for form in LinearMap(primitive, stage.layer, None)(shifts, 2)]
            continue
        # What a unit compares must move together. A knot and a deadline stand still.
        if isinstance(primitive, Kink):
            compared = [{gain, mpq(0)} for gain in incoming]
        elif isinstance(primitive, Extreme):
            compared = [
                set(incoming[first : first + primitive.window])
                for first in range(0, len(incoming), primitive.window)
            ]
        elif isinstance(primitive, RampNeurons):
            deadline = set() if primitive.deadline is None else {mpq(0)}
            compared = [{incoming[i] for i in np.flatnonzero(row)} | deadline for row in primitive.weight]
        else:
            return None
        if any(len(one) > 1 for one in compared):
            return None
        gains += [one.pop() if one else mpq(1) for one in compared]
    return [gains[node] for node in network.output_nodes]
