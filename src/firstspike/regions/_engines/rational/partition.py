"""A partition divides a polyhedron within an affine slice by pattern, one unit after another."""

import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq, mpz

from firstspike._graph.description import Description
from firstspike._graph.patterns import States
from firstspike._graph.primitives import Extreme, Kink, Linear, RampNeurons
from firstspike._graph.stages import Stage
from firstspike._graph.ties import CHANNELS
from firstspike.regions._engines.rational.carving import neuron_outcomes
from firstspike.regions._engines.rational.cell import ExponentialCell, RationalCell, Vector, dot
from firstspike.regions._engines.rational.forms import Form, LinearMap, Outcome, integers
from firstspike.regions._engines.rational.irrational import rounding_share
from firstspike.regions._engines.rational.kinks import ExtremeUnit, Hinges, HingeUnit, Windows, winners
from firstspike.regions._engines.rational.neuron import Neuron, SpikingLayer
from firstspike.regions._engines.rational.shadows import StageChanges, parameter_changes

Pattern = tuple[tuple[int, ...], ...]
"""A pattern has, for each stage, one integer per unit. A linear stage has none.

A neuron's integer has bit `i` set if the stage's input `i` is causal. A hinge has 1 for on and 0 for off, and
a maximum the place of its winner.
"""


Outputs = tuple[tuple[mpq, ...] | None, ...]
"""Each output has its constant and then its slope along each coordinate, or None if it is silent."""


class Part(NamedTuple):
    """A part is a convex cell with one pattern, and the network's outputs on it."""

    cell: RationalCell
    pattern: Pattern
    outputs: list[Form | None]

    @property
    def rational_outputs(self) -> Outputs:
        return tuple(form and form.rationals() for form in self.outputs)


class Branch(NamedTuple):
    """A branch is a cell on which the units up to some point have one state each."""

    cell: RationalCell
    nodes: tuple[Form | None, ...]
    finished: Pattern
    units: Sequence[Neuron | HingeUnit | ExtremeUnit]
    """These are the units of the stage under way. There are none once the last stage is done."""
    states: tuple[int, ...]

    @property
    def next_unit(self) -> Neuron | HingeUnit | ExtremeUnit:
        return self.units[len(self.states)]

    def outcomes(self) -> list[Outcome]:
        unit = self.next_unit
        return neuron_outcomes(unit, self.cell) if isinstance(unit, Neuron) else unit.outcomes(self.cell)


class Partition:
    """A partition divides the inputs `origin + Σ z_k·directions[k]` by pattern, for all `z` or in a box.

    Iterating gives convex parts. Where no weight of a neuron is negative, each region is a single part.
    Unless `exact`, a cut is not made if rounding of the parameters explains one of its sides. A side of the
    box with the high end None has no end.
    """

    def __init__(
        self,
        description: Description,
        origin: Sequence[float | mpq],
        directions: Sequence[Sequence[float | mpq]],
        box: Sequence[Sequence[float | mpq | None]] | None = None,
        exact: bool = True,
    ) -> None:
        self.description = description
        self._size = len(directions) + 1
        rows = zip(origin, *directions, strict=True)
        inputs = [None if row[0] == math.inf else Form(*integers(row)) for row in rows]
        changes: Sequence[StageChanges | None] = [None] * len(description.stages)
        if share := rounding_share(description, exact):
            silent = [math.inf, *[0.0] * len(directions)]
            forms = np.array([form.floats() if form else silent for form in inputs])
            shadows, changes = parameter_changes(description, forms, share)
            inputs = [form and form._replace(shadow=one) for form, one in zip(inputs, shadows, strict=True)]
        self._spiking: dict[RampNeurons, SpikingLayer] = {}
        self._stages = [
            (self._in_rationals(stage, stage_changes), stage.sources.tolist())
            for stage, stage_changes in zip(description.stages, changes, strict=True)
        ]
        everything = (RationalCell if description.coordinates == "time" else ExponentialCell).everything(
            len(directions)
        )
        domain = everything.within([mpq(end) for end in side if end is not None] for side in box or [])
        if domain is None:
            raise ValueError("box is empty: each low bound must lie below its high bound")
        self.root = self._open_stage(domain, tuple(inputs), ())

    def _in_rationals(
        self, stage: Stage, changes: StageChanges | None
    ) -> LinearMap | Hinges | Windows | SpikingLayer:
        match stage.primitive:
            case Linear() as linear:
                return LinearMap(linear, stage.layer, changes)
            case Kink() as hinge:
                return Hinges(hinge, changes)
            case Extreme() as extreme:
                return Windows(extreme)
            case RampNeurons() as neurons:
                # The rows and positions of a layer share their synapses.
                layer = copy(self._spiking.get(neurons) or SpikingLayer(neurons, changes))
                self._spiking[neurons], layer.changes = layer, changes
                return layer
        raise self.description.refusal(stage, "the geometry in rational arithmetic")

    def __iter__(self) -> Iterator[Part]:
        return self._parts(self.root, {}, None)

    def within(
        self, walls: Iterable[Vector], states: Mapping[int, int | None], guide: Vector | None = None
    ) -> Iterator[Part]:
        """Yield the parts inside these half-spaces in which some units, named by node, have these states.

        A state of None stands for the one that the unit has at the point `guide`.
        """
        if (cell := self.root.cell.clip(walls)) is not None:
            yield from self._parts(
                self._open_stage(cell, self.root.nodes, self.root.finished), dict(states), guide
            )

    def _parts(self, root: Branch, states: dict[int, int | None], guide: Vector | None) -> Iterator[Part]:
        outputs, stack = self.description.output_nodes.tolist(), [root]
        while stack:
            branch = stack.pop()
            if not branch.units:
                guide = None
                yield Part(branch.cell, branch.finished, [branch.nodes[node] for node in outputs])
                continue
            node, outcomes = len(branch.nodes), branch.outcomes()
            if guide is not None and len(outcomes) > 1:
                # The last is taken first, so the first branch to reach any unit holds the guide.
                outcomes.sort(key=partial(_holds, guide))
            if node in states and states[node] is None:
                states[node] = outcomes[-1][1]
            stack += [self.grown(branch, one) for one in outcomes if states.get(node, one[1]) == one[1]]

    def grown(self, branch: Branch, outcome: Outcome) -> Branch:
        """Return the branch after its next unit."""
        cell, state, form = outcome
        nodes, states = (*branch.nodes, form), (*branch.states, state)
        if len(states) < len(branch.units):
            return Branch(cell, nodes, branch.finished, branch.units, states)
        return self._open_stage(cell, nodes, (*branch.finished, states))

    def _open_stage(self, cell: RationalCell, nodes: tuple[Form | None, ...], finished: Pattern) -> Branch:
        """Go through linear stages up to the next one that has states."""
        for stage, sources in self._stages[len(finished) :]:
            forms = [nodes[node] for node in sources]
            if not isinstance(stage, LinearMap):
                return Branch(cell, nodes, finished, stage.units(forms, cell), ())
            nodes += tuple(stage(forms, self._size))
            finished += ((),)
        return Branch(cell, nodes, finished, (), ())


def _holds(point: Vector, outcome: Outcome) -> bool:
    return all(dot(halfspace.normal, point) >= 0 for halfspace in outcome[0].halfspaces)


def class_cells(description: Description, part: Part) -> list[tuple[RationalCell, int]]:
    """Divide a part into convex pieces, each with the class that wins on it."""
    scores, size = part.outputs, len(part.cell.generators[0])
    if description.decider.has_boundary:
        scores = [Form([mpz(0)] * size, mpz(1), np.zeros((size, 1 + CHANNELS))), *scores]
    return winners(part.cell, scores, -1 if description.decider.smallest_wins else 1)


def packed_state(state: np.ndarray) -> int:
    """Return one unit's state as its integer in a `Pattern`."""
    return (
        int.from_bytes(np.packbits(state, bitorder="little").tobytes(), "little")
        if state.ndim
        else int(state)
    )


def states_of(description: Description, pattern: Pattern, skipped: Container[int] = ()) -> States:
    states: States = {}
    for stage, units in zip(description.stages, pattern, strict=True):
        if not units or stage.index in skipped:
            continue
        if isinstance(stage.primitive, RampNeurons):
            inputs = len(stage.sources)
            packed = np.frombuffer(
                b"".join(unit.to_bytes(1 + inputs // 8, "little") for unit in units), np.uint8
            )
            states[stage.index] = np.unpackbits(packed.reshape(len(units), -1), 1, inputs, "little").view(
                bool
            )
        else:
            states[stage.index] = np.array(units, bool if isinstance(stage.primitive, Kink) else np.int64)
    return states
