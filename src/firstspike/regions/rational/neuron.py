"""Dividing a cell by the causal set of one spiking neuron.

Write `L_S(t) = Σ_{j in S} w_j·(t − a_j)`. Every boundary compares some `L_S` with the threshold, at an
arrival or at the deadline. We take the state at an inner point, carve out the part of the cell where that
state provably holds, and treat the remainders alike.
"""

import math
from collections.abc import Iterator, Sequence
from operator import mul
from typing import NamedTuple

from gmpy2 import lcm, mpz

from firstspike.network.description import Spike
from firstspike.regions.rational.cell import Cell, Halfspace, Vector, dot, negated
from firstspike.regions.rational.forms import Form, Outcome, Sizes, integers, lowest_terms, numerator_over
from firstspike.regions.rational.rounding import divide, negligible, slack

DEADLINE = -1
"""The deadline's place among a neuron's arrivals."""

_NEAR_TIE_BITS = 20
"""A potential is examined for a tie only if it agrees with the threshold to this many bits."""


class Synapses(NamedTuple):
    """One neuron's non-zero weights and its threshold, as integers over `scale`."""

    inputs: list[int]
    weights: list[mpz]
    threshold: mpz
    scale: mpz
    delays: list[mpz]
    """Over the layer's `tick`."""


class Peak(NamedTuple):
    """A convex bound on the potential at an arrival or the deadline, exact at the point where it was made.

    It counts each of `excitatory` once that has arrived, and each of `inhibitory` in any case.
    """

    at: int
    excitatory: list[int]
    inhibitory: list[int]


class State(NamedTuple):
    """A causal set, empty if the threshold is not reached in time, and conditions that ensure it."""

    causal: list[int]
    peaks: list[Peak]
    too_late: list[int]
    """Inhibitory inputs that must arrive after the deadline."""
    convex: bool
    """Whether the conditions are also necessary."""


class SpikingLayer:
    def __init__(self, operation: Spike) -> None:
        self.deadline = operation.deadline
        units, width = operation.weight.shape
        delays = [0.0] * (units * width) if operation.delay is None else operation.delay.ravel().tolist()
        ticks, self.tick = integers([*delays, self.deadline or 0.0])
        self.deadline_ticks = ticks[-1]
        self.synapses = []
        for unit, row in enumerate(operation.weight.tolist()):
            inputs = [index for index, weight in enumerate(row) if weight]
            (*weights, threshold), scale = integers(
                [*(row[i] for i in inputs), operation.threshold[unit].item()]
            )
            self.synapses.append(
                Synapses(inputs, weights, threshold, scale, [ticks[unit * width + i] for i in inputs])
            )

    def neurons(self, sources: Sequence[Form | None], size: int, exact: bool) -> list["Neuron"]:
        """The layer's neurons, on a cell where its inputs have these forms."""
        denominator = lcm(self.tick, *(form.denominator for form in sources if form))
        per_tick = denominator // self.tick
        rows = {index: numerator_over(form, denominator) for index, form in enumerate(sources) if form}
        term_sizes = {index: form.sizes for index, form in enumerate(sources) if form and form.sizes}
        neurons = []
        for synapses in self.synapses:
            weights, arrivals, sizes = {}, {}, {}
            for index, weight, delay in zip(synapses.inputs, synapses.weights, synapses.delays, strict=True):
                if index in rows:
                    row = rows[index]
                    weights[index] = weight
                    arrivals[index] = [row[0] + delay * per_tick, *row[1:]] if delay else row
                    if not exact:
                        sizes[index] = term_sizes[index]
                        if delay:
                            sizes[index] = sizes[index]._replace(
                                constant=float(arrivals[index][0] / denominator)
                            )
            if self.deadline is not None:
                arrivals[DEADLINE] = [self.deadline_ticks * per_tick] + [mpz(0)] * (size - 1)
                sizes[DEADLINE] = Sizes(self.deadline, 0, 0)
            neurons.append(Neuron(synapses, weights, arrivals, denominator, {} if exact else sizes))
        return neurons


class Neuron:
    """One neuron, on a cell where each arrival is one form: `arrivals[i]` over `denominator`.

    `sizes` is empty in exact mode.
    """

    def __init__(
        self,
        synapses: Synapses,
        weights: dict[int, mpz],
        arrivals: dict[int, Vector],
        denominator: mpz,
        sizes: dict[int, Sizes],
    ) -> None:
        self.synapses = synapses
        self.weights = weights
        self.arrivals = arrivals
        self.denominator = denominator
        self.sizes = sizes
        self.threshold = synapses.threshold * denominator
        # Cells that lie close together meet the same few causal sets again and again.
        self._firings: dict[int, tuple[list[tuple[int, Vector]], Form]] = {}

    def outcomes(self, cell: Cell) -> list[Outcome]:
        """Convex parts of the cell with one state each. A state whose region is convex gets a single part."""
        found: dict[int, tuple[State, list[Cell]]] = {}
        queue = [cell]
        while queue:
            part, state, remainders = self.carve(queue.pop())
            queue += remainders
            found.setdefault(_mask(state.causal), (state, []))[1].append(part)
        return [
            self.outcome(part, state)
            for state, parts in found.values()
            for part in ([self.region(cell, state)] if state.convex and len(parts) > 1 else parts)
        ]

    def outcome(self, part: Cell, state: State) -> Outcome:
        if state.causal:
            return part, _mask(state.causal), self._firing(state.causal)[1]
        if DEADLINE not in self.arrivals:
            return part, 0, None
        return (
            part,
            0,
            lowest_terms(self.arrivals[DEADLINE], self.denominator, self.sizes.get(DEADLINE)),
        )

    def region(self, cell: Cell, state: State) -> Cell:
        """All of the cell where the conditions of a state hold."""
        current = [cell]
        for halfspace in self._violated(state, current):
            current[0] = divide(current[0], halfspace)[0] or current[0]
        return current[0]

    def carve(self, cell: Cell) -> tuple[Cell, State, list[Cell]]:
        """A part of the cell with one state, that state, and convex parts that make up the rest."""
        remainders = []
        probe = cell
        while True:
            state = self._state_at(probe.inner_point(), cell)
            current = [cell]
            for halfspace in self._violated(state, current):
                inside, outside = divide(current[0], halfspace)
                if inside is not None:
                    current[0] = inside
                    if outside is not None:
                        remainders.append(outside)
                elif current[0] is not cell:
                    # The point lay on a boundary, and its state has no volume.
                    probe = cell = current[0]
                    break
                else:
                    # The point lay in a sliver that rounding made. Look elsewhere while there is room.
                    sliver, elsewhere = probe.split(halfspace)
                    if sliver is not None and elsewhere is not None:
                        probe = elsewhere
                        break
            else:
                return current[0], state, remainders

    def _state_at(self, point: Vector, cell: Cell) -> State:
        weights = self.weights
        times = {index: sum(map(mul, arrival, point)) for index, arrival in self.arrivals.items()}
        causal: list[int] = []
        threshold = charge = self.threshold * point[0]
        slope = 0
        near = threshold >> _NEAR_TIE_BITS if self.sizes else -1
        for index in sorted(weights, key=times.__getitem__):
            if slope > 0:
                lack = charge - slope * times[index]
                if lack <= 0 or (lack <= near and negligible(cell, self._below(causal, index))):
                    break
            causal.append(index)
            slope += weights[index]
            charge += weights[index] * times[index]
        fires = slope > 0
        if fires and DEADLINE in times:
            excess = slope * times[DEADLINE] - charge
            fires = excess > 0 and not (
                excess <= near and negligible(cell, self._below(causal, DEADLINE).opposite())
            )
        heard = causal if fires else list(weights)
        inhibitory = [index for index in heard if weights[index] < 0]
        if fires and not inhibitory:
            return State(causal, [], [], True)
        excitatory = [index for index in heard if weights[index] > 0]

        def peak(at: int) -> Peak:
            return Peak(at, excitatory, [index for index in inhibitory if times[index] < times[at]])

        if fires or DEADLINE not in times:
            return State(causal if fires else [], list(map(peak, inhibitory)), [], len(inhibitory) < 2)
        early = [index for index in inhibitory if times[index] < times[DEADLINE]]
        late = [index for index in inhibitory if index not in early]
        return State([], [*map(peak, early), peak(DEADLINE)], late, not inhibitory)

    def _violated(self, state: State, current: list[Cell]) -> Iterator[Halfspace]:
        """The conditions that fail somewhere on `current[0]`, which the caller may shrink meanwhile."""
        if state.causal:
            for at, normal in self._firing(state.causal)[0]:
                if not current[0].satisfies(normal):
                    yield self._with_slack(normal, state.causal, at)
        for index in state.too_late:
            normal = [a - b for a, b in zip(self.arrivals[index], self.arrivals[DEADLINE], strict=True)]
            if not current[0].satisfies(normal):
                yield Halfspace(
                    normal, slack(*self._gap(index, DEADLINE), self.denominator) if self.sizes else None
                )
        for peak in state.peaks:
            tried: set[int] = set()
            while counted := self._overshoot(peak, current[0], tried):
                tried.add(_mask(counted))
                yield self._below(counted, peak.at)

    def _overshoot(self, peak: Peak, cell: Cell, tried: set[int]) -> list[int] | None:
        """The inputs that count at a generator where the peak passes the threshold."""
        for vector in cell.spanning():
            time = dot(self.arrivals[peak.at], vector)
            waits = {
                index: time - dot(self.arrivals[index], vector) for index in peak.excitatory + peak.inhibitory
            }
            counted = [index for index in peak.excitatory if waits[index] > 0] + peak.inhibitory
            potential = sum(self.weights[index] * waits[index] for index in counted)
            if potential > self.threshold * vector[0] and _mask(counted) not in tried:
                return counted
        return None

    def _charge(self, inputs: list[int]) -> tuple[list[mpz], mpz]:
        """`threshold + Σ w_j·a_j` and `Σ w_j`."""
        weights = [self.weights[index] for index in inputs]
        columns = zip(*(self.arrivals[index] for index in inputs), strict=True)
        charge = [sum(map(mul, weights, column)) for column in columns]
        charge[0] += self.threshold
        return charge, sum(weights)

    def _firing(self, causal: list[int]) -> tuple[list[tuple[int, Vector]], Form]:
        """The half-space that each arrival sets for this causal set, and the firing time."""
        mask = _mask(causal)
        if mask not in self._firings:
            charge, slope = self._charge(causal)
            normals = []
            for index, arrival in self.arrivals.items():
                lack = [total - slope * entry for total, entry in zip(charge, arrival, strict=True)]
                normals.append((index, lack if index in causal else negated(lack)))
            time = lowest_terms(charge, slope * self.denominator, None)
            if self.sizes:
                time = time._replace(sizes=self._time_sizes(causal, slope, time))
            self._firings[mask] = normals, time
        return self._firings[mask]

    def _below(self, inputs: list[int], at: int) -> Halfspace:
        """Where `L_inputs` is at most the threshold at the time of `at`."""
        charge, slope = self._charge(inputs)
        lack = [total - slope * entry for total, entry in zip(charge, self.arrivals[at], strict=True)]
        return self._with_slack(lack, inputs, at)

    def _with_slack(self, normal: Vector, inputs: list[int], at: int) -> Halfspace:
        if not self.sizes:
            return Halfspace(normal)
        scale = self.synapses.scale
        constant, slope = float(self.synapses.threshold / scale), 0.0
        for index in inputs:
            if index != at:
                weight = abs(float(self.weights[index] / scale))
                gap_constant, gap_slope = self._gap(index, at)
                constant += weight * gap_constant
                slope += weight * gap_slope
        return Halfspace(normal, slack(constant, slope, scale * self.denominator))

    def _gap(self, first: int, second: int) -> tuple[float, float]:
        """The sizes of the constant terms and of the slopes behind the difference of two arrivals."""
        a, b = self.sizes[first], self.sizes[second]
        return abs(a.constant - b.constant) + a.cancelled + b.cancelled, a.slope + b.slope

    def _time_sizes(self, causal: list[int], slope: mpz, time: Form) -> Sizes:
        constant = float(time.numerator[0] / time.denominator)
        shares = [(float(self.weights[index] / slope), self.sizes[index]) for index in causal]
        # An average keeps the size of its terms, and shares that cancel magnify it.
        norm = min(math.hypot(*(share for share, _ in shares)), 1)
        waits = math.hypot(*(share * (abs(own.constant - constant) + own.cancelled) for share, own in shares))
        return Sizes(constant, waits / norm, math.hypot(*(share * own.slope for share, own in shares)) / norm)


def _mask(inputs: list[int]) -> int:
    return sum(1 << index for index in inputs)
