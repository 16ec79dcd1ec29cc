"""The gradients of all nodes at one point. They are found a few inputs at a time, and only some are kept."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from firstspike._graph.evaluation import evaluate
from firstspike._graph.patterns import States, pull_back
from firstspike._graph.primitives import Extreme, Kink, Linear, RampNeurons
from firstspike._graph.slices import Slice
from firstspike._graph.stages import Stage
from firstspike._support.arrays import Floats, Indices
from firstspike._support.progress import share_done

MAX_GRADIENT_ENTRIES = 2**28
MAX_PRODUCTS = 2**42
MAX_PAIRS = 2**26
MAX_PAIR_PRODUCTS = 2**32
_ENTRIES_AT_ONCE = 1 << 23


@dataclass(eq=False)
class Gradients:
    """The lengths of all nodes' gradients at one point. Each table is keyed by the index of a stage."""

    view: Slice
    states: States
    pieces: dict[int, Linear] = field(default_factory=dict)
    margins: dict[int, Linear] = field(default_factory=dict)
    """The affine maps that give how far each hinge or maximum is from changing its state."""
    squares: dict[int, Floats] = field(default_factory=lambda: defaultdict(float))  # type: ignore[arg-type]
    """The squared length of each unit's gradient."""
    margin_squares: dict[int, Floats] = field(default_factory=lambda: defaultdict(float))  # type: ignore[arg-type]
    heard: dict[int, Floats] = field(default_factory=dict)
    """The gradients of what neurons hear, `[sources, inputs]`."""

    def __post_init__(self) -> None:
        inputs = len(self.view.forms)
        for stage in self.view.stages:
            primitive, states = stage.primitive, self.states.get(stage.index)
            self.pieces[stage.index] = primitive.piece(states)
            if isinstance(primitive, Kink | Extreme):
                self.margins[stage.index] = primitive.margins(self.states[stage.index])
            elif isinstance(primitive, RampNeurons):
                self.heard[stage.index] = np.empty((len(stage.sources), inputs))
            elif not isinstance(primitive, Linear):
                raise self.view.description.refusal(stage, "around")
        room = max((one.room for one in (*self.pieces.values(), *self.margins.values())), default=1)
        step = max(1, _ENTRIES_AT_ONCE // max(room, inputs))
        with share_done("gradients") as reach:
            for first in range(0, inputs, step):
                self._add(slice(first, min(first + step, inputs)))
                reach(first / inputs)

    def _add(self, columns: slice) -> None:
        def step(stage: Stage, rows: Floats) -> Floats:
            index, piece = stage.index, self.pieces[stage.index]
            if index in self.heard:
                self.heard[index][:, columns] = rows.T
            if index in self.margins:
                self.margin_squares[index] += np.square(self.margins[index].product(rows.T)).sum(1)
            is_first = rows is directions and piece.patches is None
            gradients = piece.kernels[0][:, columns] if is_first else piece.product(rows.T)
            self.squares[index] += np.square(gradients).sum(1)
            return gradients.T

        directions = np.eye(columns.stop - columns.start, len(self.view.forms), columns.start)
        evaluate(self.view, directions, step)

    def of_margins(self, stage: Stage, chosen: Indices) -> Floats:
        """Find the gradients of some of a stage's margins, as `[chosen, inputs]`."""
        margins, before, found = self.margins[stage.index], int(stage.nodes[0]), []
        for rows in np.array_split(chosen, 1 + len(chosen) * max(before, margins.room) // _ENTRIES_AT_ONCE):
            picks, adjoint = np.zeros((len(rows), margins.units)), np.zeros((len(rows), before))
            picks[np.arange(len(rows)), rows] = 1
            np.add.at(adjoint.T, stage.sources, margins.transposed(picks, len(stage.sources)).T)
            found.append(pull_back(self.view.description, self.states, adjoint).weight)
        return np.concatenate(found)


def check_size(view: Slice) -> None:
    """Refuse a network whose gradients would take too much memory or time."""
    inputs, advice = len(view.forms), "use regions.line for the distance along one direction"
    spiking = [one.primitive for one in view.stages if isinstance(one.primitive, RampNeurons)]
    nodes = sum(sum(one.weight.shape) for one in spiking)
    # With factors, each neuron that may peak compares its own arrivals with each other.
    peaked = [one for one in spiking if one.factor is not None and (one.may_jump or one.deadline is not None)]
    pairs = sum(one.weight.size * one.weight.shape[1] for one in peaked)
    if pairs > (most := min(MAX_PAIRS, MAX_PAIR_PRODUCTS // inputs)):
        raise ValueError(
            f"with delays in exponential coordinates, around compares {pairs:,} pairs of arrivals in "
            f"{inputs:,} inputs, and the limit is {most:,} pairs; {advice}"
        )
    nodes += sum(one.weight.size for one in peaked)
    if nodes * inputs > MAX_GRADIENT_ENTRIES:
        raise ValueError(
            f"around needs the gradients of {nodes:,} nodes in {inputs:,} inputs, and the limit is "
            f"{MAX_GRADIENT_ENTRIES:,} entries; {advice}"
        )
    weights = sum(one.primitive.synapses for one in view.stages)
    if weights * inputs > MAX_PRODUCTS:
        raise ValueError(
            f"around takes each of {inputs:,} inputs through {weights:,} weights, and the limit is "
            f"{MAX_PRODUCTS:,} products; {advice}"
        )
