"""On a cell where a neuron's arrivals are affine, its boundaries are half-spaces and its spike is a form.

Write `L_S(t) = Σ_{j in S} w_j·(t − a_j)`. Every boundary compares some `L_S` with the threshold, at an
arrival or at the deadline. In exponential coordinates `L_S(t)` also loses `drain·t`.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from operator import mul
from typing import NamedTuple

import numpy as np
from gmpy2 import lcm, mpq, mpz

from firstspike._graph.primitives import ExponentialNeurons, RampNeurons
from firstspike._graph.ties import CHANNELS, ROUNDING
from firstspike._support.arrays import Floats
from firstspike.regions._engines.rational.cell import Halfspace, RationalCell, Vector, negated
from firstspike.regions._engines.rational.forms import Form, integers, lowest_terms, numerator_over, shortened
from firstspike.regions._engines.rational.irrational import exponential
from firstspike.regions._engines.rational.rounding import slack
from firstspike.regions._engines.rational.screen import NEAR_TIE_BITS, Outlook, Screen
from firstspike.regions._engines.rational.shadows import StageChanges, shadow

_POINTS_KEPT = 16
DEADLINE = -1
"""The deadline has this index among a neuron's arrivals."""
_BITS_OF_A_SLOPE = 53
_LONGEST_EXACT = 1024
"""Denominators with more bits are shortened, unless the search is exact."""


class Synapses(NamedTuple):
    """These are one neuron's non-zero weights, its threshold and its drain, as integers over `scale`."""

    inputs: list[int]
    weights: list[mpz]
    threshold: mpz
    drain: mpz
    scale: mpz
    delays: list[mpz]
    """The delays are integers over the layer's `tick`. In exponential coordinates they are factors."""


class Peak(NamedTuple):
    """A peak is a convex bound on the potential at a summit. It is exact at the point where it was made.

    The bound counts each of `excitatory` once that has arrived, and each of `inhibitory` in any case.
    """

    at: int
    excitatory: list[int]
    inhibitory: list[int]

    def counted(self, times: dict[int, mpz]) -> list[int]:
        return [index for index in self.excitatory if times[index] < times[self.at]] + self.inhibitory


class Rounding(NamedTuple):
    """One neuron needs these to tell what rounding of the parameters does to it."""

    changes: StageChanges
    unit: int
    arrivals: Floats
    """These are the shadows of the arrivals, and last that of the deadline."""
    shortens: bool
    """If this is true, the spike time is `shortened`."""

    def potential(self, inputs: list[int], moment: Floats) -> Floats:
        return self.changes.potential(self.unit, inputs, self.arrivals, moment)


class SpikingLayer:
    def __init__(self, layer: RampNeurons, changes: StageChanges | None) -> None:
        self.layer, self.deadline, self.changes = layer, layer.deadline, changes
        self.multiplies, (units, width) = layer.factor is not None, layer.weight.shape
        delays = layer.factor if self.multiplies else layer.delay
        moments = [
            *([0] * (units * width) if delays is None else delays.ravel().tolist()),
            self.deadline or 0,
        ]
        drains = [0] * units
        if isinstance(layer, ExponentialNeurons):
            leaky = layer.in_time
            drains = [mpq(threshold) / mpq(layer.tau) for threshold in leaky.threshold.tolist()]
            if changes is not None and changes.share < 1:
                moments[-1] = exponential(leaky.deadline or 0, layer.tau)
                if leaky.delay is not None and self.multiplies:
                    moments[:-1] = [exponential(delay, layer.tau) for delay in leaky.delay.ravel().tolist()]
        ticks, self.tick = integers(moments)
        self.deadline_ticks = ticks[-1]
        self.synapses = []
        for unit, row in enumerate(layer.weight.tolist()):
            inputs = [index for index, weight in enumerate(row) if weight]
            values = *(row[i] for i in inputs), layer.threshold[unit].item(), drains[unit]
            (*weights, threshold, drain), scale = integers(values)
            self.synapses.append(
                Synapses(inputs, weights, threshold, drain, scale, [ticks[unit * width + i] for i in inputs])
            )

    def units(self, sources: Sequence[Form | None], cell: RationalCell) -> list["Neuron"]:
        """Return the layer's neurons, on a cell where its inputs have these forms."""
        size, screen = len(cell.generators[0]), Screen(self.layer, sources)
        common = lcm(1 if self.multiplies else self.tick, *(form.denominator for form in sources if form))
        denominator = common * self.tick if self.multiplies else common
        per_tick = denominator // self.tick
        rows = {index: numerator_over(form, common) for index, form in enumerate(sources) if form}
        neurons = []
        outlooks = screen.outlooks(cell, range(len(self.synapses)))
        for unit, (synapses, rounding) in enumerate(
            zip(self.synapses, self._roundings(sources, size), strict=True)
        ):
            weights, arrivals = {}, dict[int, Vector]()
            for index, weight, delay in zip(synapses.inputs, synapses.weights, synapses.delays, strict=True):
                if index in rows:
                    row = rows[index]
                    weights[index] = weight
                    if self.multiplies:
                        arrivals[index] = [entry * delay for entry in row]
                    else:
                        arrivals[index] = [row[0] + delay * per_tick, *row[1:]] if delay else row
            if self.deadline is not None:
                arrivals[DEADLINE] = [self.deadline_ticks * per_tick] + [mpz(0)] * (size - 1)
            outlook_on = partial(_outlook_on, screen, unit, outlooks[unit], cell)
            neurons.append(Neuron(synapses, weights, arrivals, denominator, rounding, outlook_on))
        return neurons

    def _roundings(self, sources: Sequence[Form | None], size: int) -> Sequence[Rounding | None]:
        changes, units = self.changes, range(len(self.synapses))
        if changes is None:
            return [None for _ in units]
        shadows = np.zeros((len(sources) + 1, size, 1 + CHANNELS))
        for index, form in enumerate(sources):
            if form:
                shadows[index] = form.shadow
        if changes.deadline is not None:
            shadows[DEADLINE, 0] = self.deadline, *changes.deadline
        # The next layer adds all these spike times up, over the product of their denominators.
        longest = max((form.denominator.bit_length() for form in sources if form), default=0)
        shortens = changes.share == 1 and longest + _BITS_OF_A_SLOPE * len(units) > _LONGEST_EXACT
        return [Rounding(changes, unit, changes.arrivals(unit, shadows), shortens) for unit in units]


def _outlook_on(
    screen: Screen, unit: int, first: Outlook, whole: RationalCell, cell: RationalCell
) -> Outlook:
    """Return a neuron's outlook on a part of the `whole` cell, on which its outlook was `first`."""
    if first.causal is not None or cell is whole:
        return first
    return screen.outlooks(cell, range(unit, unit + 1))[0]


class Neuron:
    """This is one neuron on a cell where each arrival is one form, `arrivals[i]` over `denominator`.

    In an exact search the neuron has no `rounding`.
    """

    def __init__(
        self,
        synapses: Synapses,
        weights: dict[int, mpz],
        arrivals: dict[int, Vector],
        denominator: mpz,
        rounding: Rounding | None,
        outlook_on: Callable[[RationalCell], Outlook],
    ) -> None:
        self.outlook_on = outlook_on
        self.synapses = synapses
        self.weights = weights
        self.arrivals = arrivals
        self.denominator = denominator
        self.rounding = rounding
        self.threshold = synapses.threshold * denominator
        self.drain = synapses.drain
        # Cells that lie close together meet the same few causal sets again and again.
        self._times: dict[tuple[int, ...], Form] = {}
        self._times_at: dict[Vector, dict[int, mpz]] = {}
        self._normals: dict[tuple[int, ...], list[tuple[int, Vector]]] = {}

    def time(self, causal: list[int]) -> Form | None:
        """Return the spike time under this causal set, or None if the neuron stays silent."""
        if causal:
            if (key := tuple(sorted(causal))) not in self._times:
                self._times[key] = self._crossing_time(causal)
            return self._times[key]
        if DEADLINE not in self.arrivals:
            return None
        time_shadow = None if self.rounding is None else self.rounding.arrivals[DEADLINE]
        return lowest_terms(self.arrivals[DEADLINE], self.denominator, time_shadow)

    def crossing_normals(self, causal: list[int]) -> list[tuple[int, Vector]]:
        """Return, for each arrival, the normal of the half-space where it agrees with this causal set."""
        if (key := tuple(sorted(causal))) not in self._normals:
            (charge, slope), members = self.charge(causal), set(causal)
            self._normals[key] = normals = []
            for index, arrival in self.arrivals.items():
                lack = [total - slope * entry for total, entry in zip(charge, arrival, strict=True)]
                normals.append((index, lack if index in members else negated(lack)))
        return self._normals[key]

    def rises(self, inputs: Collection[int]) -> bool:
        """Return whether the weights of these inputs exceed the drain by more than rounding."""
        weights = [*(self.weights[index] for index in inputs), -self.drain]
        return sum(weights) > (
            self.rounding.changes.share * ROUNDING * sum(map(abs, weights)) if self.rounding else 0
        )

    def times_at(self, vector: Vector) -> dict[int, mpz]:
        # Each summit asks for the same few vertices.
        if (times := self._times_at.get(point := tuple(vector))) is None:
            if len(self._times_at) == _POINTS_KEPT:
                self._times_at.clear()
            times = {index: sum(map(mul, arrival, vector)) for index, arrival in self.arrivals.items()}
            self._times_at[point] = times
        return times

    def near(self, point: Vector) -> mpz:
        """Return how close to the threshold a potential at this point must be for a tie to be considered."""
        if not self.rounding:
            return mpz(0)
        if self.drain:
            return self._magnitude() * max(self.times_at(point).values(), default=0) >> NEAR_TIE_BITS
        return self.threshold * point[0] >> NEAR_TIE_BITS

    def headroom(self, inputs: list[int], sign: int) -> Vector:
        """Return the threshold less `L_inputs(t)`, with `t` as a last axis, moved past any tie by `sign`."""
        (constant, *slopes), rate = self.charge(inputs)
        if not self.drain:
            return constant + sign * (self.near([1]) + 1), *slopes, -rate
        *entries, last = (entry << NEAR_TIE_BITS for entry in (constant, *slopes, -rate))
        return *entries, last + sign * self._magnitude()

    def _magnitude(self) -> mpz:
        return self.drain + sum(map(abs, self.weights.values()))

    def later(self, first: int, second: int) -> Halfspace:
        """Return the half-space on which the first arrival is no earlier than the second."""
        normal = [a - b for a, b in zip(self.arrivals[first], self.arrivals[second], strict=True)]
        if self.rounding is None:
            return Halfspace(normal)
        gap = self.rounding.arrivals[first] - self.rounding.arrivals[second]
        return Halfspace(normal, slack(gap[:, 1:], self.denominator))

    def peak(self, at: int, heard: Collection[int], times: dict[int, mpz]) -> Peak:
        excitatory = [index for index in heard if self.weights[index] > 0]
        inhibitory = [index for index in heard if self.weights[index] < 0 and times[index] < times[at]]
        return Peak(at, excitatory, inhibitory)

    def overshoot(self, peak: Peak, cell: RationalCell, tried: set[int]) -> Halfspace | None:
        """Find a half-space, not yet `tried`, that cuts off a generator where the peak is too high."""
        for vector in cell.spanning():
            times = self.times_at(vector)
            counted = peak.counted(times)
            potential = sum(self.weights[index] * (times[peak.at] - times[index]) for index in counted)
            if (
                potential > self.threshold * vector[0] + self.drain * times[peak.at]
                and bitmask(counted) not in tried
            ):
                tried.add(bitmask(counted))
                return self.below(counted, peak.at)
        return None

    def charge(self, inputs: list[int]) -> tuple[list[mpz], mpz]:
        """Return `threshold + Σ w_j·a_j` and `Σ w_j − drain`, summed over these inputs."""
        weights = [self.weights[index] for index in inputs]
        columns = zip(*(self.arrivals[index] for index in inputs), strict=True)
        charge = [sum(map(mul, weights, column)) for column in columns]
        charge[0] += self.threshold
        return charge, sum(weights) - self.drain

    def _crossing_time(self, causal: list[int]) -> Form:
        charge, slope = self.charge(causal)
        time = lowest_terms(charge, slope * self.denominator)
        if self.rounding is None:
            return time
        time_shadow = shadow(time.floats(), np.zeros((len(charge), CHANNELS)))
        time_shadow[:, 1:] = self.rounding.potential(causal, time_shadow) / float(slope / self.synapses.scale)
        return (shortened(time) if self.rounding.shortens else time)._replace(shadow=time_shadow)

    def below(self, inputs: list[int], at: int) -> Halfspace:
        """Return the half-space on which `L_inputs` is at most the threshold at the time of `at`."""
        charge, slope = self.charge(inputs)
        lack = [total - slope * entry for total, entry in zip(charge, self.arrivals[at], strict=True)]
        return self._with_slack(lack, inputs, at, 1)

    def crossing(self, normal: Vector, causal: list[int], at: int) -> Halfspace:
        """Return the half-space of one of the `crossing_normals`."""
        return self._with_slack(normal, causal, at, 1 if at in causal else -1)

    def _with_slack(self, normal: Vector, inputs: list[int], at: int, sign: int) -> Halfspace:
        if self.rounding is None:
            return Halfspace(normal)
        errors = sign * self.rounding.potential(inputs, self.rounding.arrivals[at])
        return Halfspace(normal, slack(errors, self.synapses.scale * self.denominator))


def bitmask(inputs: list[int]) -> int:
    return sum(1 << index for index in inputs)
