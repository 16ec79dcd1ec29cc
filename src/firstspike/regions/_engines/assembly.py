"""This module lays a slice out as the `Program` that the compiled engines run."""

from functools import cached_property
from typing import Any

import numpy as np

from firstspike._graph.evaluation import every_node
from firstspike._graph.exponential import Exponential
from firstspike._graph.patterns import measure
from firstspike._graph.primitives import ExponentialNeurons, Extreme, Hinge, Kink, Linear, RampNeurons
from firstspike._graph.primitives.base import Measured
from firstspike._graph.slices import Slice, restrict
from firstspike._graph.stages import Stage
from firstspike._graph.ties import CHANNELS, ROUNDING, draws, typical
from firstspike._support.arrays import Floats, Indices
from firstspike.regions import _limits
from firstspike.regions._engines.leading import Start, after_leading_stages
from firstspike.regions._engines.program import (
    EXTREME,
    HINGE,
    LANES,
    LINEAR,
    NARROWEST_TILE,
    POSITIVE,
    RUN,
    SIGNED,
    STAGE,
    Program,
    aligned_zeros,
    node_keys,
    padded,
)

_NO_SCALE = 1e200
"""This stands for no scale, as in a ReLU without a bias. Only an overflow is a doubt there."""
_TINY_BIAS = 2.0**-12
_FEWEST_FOR_WINDOWS = 10
_HARMLESS_SIZE = 2.0**22
"""Measuring sizes would take most of the time of a wide signed network, so smaller ones, in scales, stand."""
_LOOSE = 2.0**7
_LOOSE_OVER_TRUE = 64
_COSTLY_TO_MEASURE = 1 << 17


def assemble(view: Slice) -> tuple[Program, Floats, Floats]:
    """Return a slice's program, and the forms and sizes of the program's input nodes."""
    if (nodes := view.description.size) > _limits.NODES:
        raise ValueError(
            f"the network has {nodes:,} inputs and units; the limit for its regions is {_limits.NODES:,}"
        )
    start = after_leading_stages(view)
    return _Assembly(view, start).program(), start.forms, start.sizes


class _Concatenation:
    """A concatenation collects arrays, and tells each where it will begin once they are joined."""

    def __init__(self, dtype: Any) -> None:
        self.parts, self.size = [np.zeros(0, dtype)], 0

    def add(self, values: np.ndarray) -> int:
        self.parts.append(values.ravel())
        self.size += values.size
        return self.size - values.size

    def joined(self) -> np.ndarray:
        return np.concatenate(self.parts, out=aligned_zeros(self.size, dtype=self.parts[0].dtype))


class _Assembly:
    def __init__(self, view: Slice, start: Start) -> None:
        self.view, self.start, self.nodes = view, start, int(start.renumbered[-1]) + 1
        self.stages = np.zeros(len(start.stages), STAGE)
        self.stages["delay"] = self.stages["factor"] = -1
        self.stages["deadline"], self.stages["scale"] = np.inf, _NO_SCALE
        self.levels, self.level_sizes, self.off_slopes, self.drains = np.zeros((4, self.nodes + LANES))
        self.sources, self.run_counts, self.patches = (_Concatenation(np.int64) for _ in range(3))
        self.runs, self.numbers = _Concatenation(RUN), _Concatenation(np.float64)
        self.may_be_silent: set[int] = {0} if np.isinf(view.forms).any() else set()
        """These blocks of nodes, numbered as in `Gather`, may hold a spike that never comes."""
        self._scales: dict[int, float] = {}
        self._added: dict[tuple[int, ...], int] = {}
        for row, stage in zip(self.stages, start.stages, strict=True):
            self._add(row, stage)

    def program(self) -> Program:
        stages, sources = self.stages, self.sources.joined()
        stages["windowed"] = (stages["kind"] == SIGNED) & (stages["inputs"] >= _FEWEST_FOR_WINDOWS)
        if self.start.forms.shape[1] == 3:
            self._prepare_screening()
            self._prepare_windows()
        kinds = stages["kind"]
        stages["trailing"] = np.logical_and.accumulate(kinds[::-1] == LINEAR)[::-1]
        passed_on = (kinds[:-1] < POSITIVE) & (kinds[:-1] != LINEAR) & (kinds[1:] == LINEAR)
        stages["checked"][:-1] = (stages["trailing"][1:] == 0) & ~passed_on
        return Program(
            stages,
            sources,
            np.append(0, self.run_counts.joined().cumsum()),
            self.runs.joined(),
            self.patches.joined(),
            self.numbers.joined(),
            self.levels,
            self.level_sizes,
            self.off_slopes,
            self.drains,
            np.arange(max(self.nodes, stages["inputs"].max(initial=0)) + LANES, dtype=np.float64),
            # They also name a neuron's inputs, which may repeat a node.
            node_keys(int(stages["inputs"][kinds >= POSITIVE].max(initial=self.nodes))),
            draws(2 * self.nodes).reshape(self.nodes, 2 * CHANNELS),
            self.start.renumbered[self.view.description.output_nodes],
            self._looseness(),
        )

    def _add(self, row: Any, stage: Stage) -> None:
        primitive, inputs, first = stage.primitive, len(stage.sources), self.start.renumbered[stage.nodes[0]]
        nodes, run_counts = slice(first, first + primitive.units), np.zeros(inputs, np.int64)
        row["layer"] = stage.layer
        row["inputs"] = inputs
        row["units"] = primitive.units
        row["first_node"] = first
        row["first_source"] = self.sources.add(self.start.renumbered[stage.sources])
        may_be_silent = not self.may_be_silent.isdisjoint(stage.reads.blocks)
        match primitive:
            case Linear():
                row["kind"], row["may_hear_silence"], may_be_silent = LINEAR, may_be_silent, False
                before = self.view.stages[stage.index - 1].primitive
                row["follows_units"] = (
                    stage.reads.picks is None
                    and stage.reads.blocks == (stage.index,)
                    and not before.is_affine
                )
                self.levels[nodes], self.level_sizes[nodes] = primitive.bias, primitive.constant_sizes
                run_counts = self._add_weights(row, primitive, inputs)
            case Kink():
                row["kind"] = HINGE
                row["taps"] = 1
                row["knot"] = primitive.knot
                row["on_slope"] = primitive.on_slope
                self.levels[nodes], self.level_sizes[nodes] = primitive.offset, abs(primitive.offset)
                row["lift"], row["rest"], row["jumps"] = primitive.lift, primitive.rest, primitive.may_jump
                self.off_slopes[nodes] = primitive.off_slopes
                may_be_silent = may_be_silent or primitive.may_jump
            case Extreme():
                row["kind"], row["taps"], row["sign"] = EXTREME, primitive.window, primitive.sign
                row["jumps"] = may_be_silent and primitive.sign > 0
            case RampNeurons():
                row["kind"] = SIGNED if primitive.may_jump else POSITIVE
                row["taps"] = inputs
                row["deadline"] = primitive.end
                row["weight"], row["row_length"] = self._add_once(primitive.weight), padded(inputs)
                if primitive.delay is not None and primitive.delay.any():
                    row["delay"] = self._add_once(primitive.delay)
                if primitive.factor is not None:
                    row["factor"] = self._add_once(primitive.factor)
                row["largest_factor"] = 1 if primitive.factor is None else primitive.factor.max()
                self.levels[nodes] = self.level_sizes[nodes] = primitive.threshold
                self.drains[nodes] = primitive.drain
                row["drained"] = isinstance(primitive, ExponentialNeurons)
                may_be_silent = primitive.deadline is None and (may_be_silent or _may_not_fire(primitive))
            case _:
                raise self.view.description.refusal(stage, "the geometry of lines and planes")
        self.run_counts.add(run_counts)
        if may_be_silent:
            self.may_be_silent.add(stage.index + 1)
        row["scale"] = self._scales[stage.index] = self._scale(stage)

    def _add_rows(self, matrix: Floats, length: int | None = None) -> int:
        block = np.zeros((len(matrix), length or padded(matrix.shape[1])))
        block[:, : matrix.shape[1]] = matrix
        # Narrow rows before these must not make each load of a tile straddle two cache lines.
        self.numbers.add(np.zeros(padded(self.numbers.size) - self.numbers.size))
        return self.numbers.add(block)

    def _add_once(self, *arrays: Floats, by_input: bool = False) -> int:
        """Store arrays side by side and return their offset. Stages that share arrays share that copy."""
        if (key := (by_input, *map(id, arrays))) not in self._added:
            matrix = np.column_stack(arrays)
            self._added[key] = self._add_rows(matrix.T if by_input else matrix)
        return self._added[key]

    def _add_weights(self, row: Any, linear: Linear, inputs: int) -> Indices:
        """Store the weights of a linear stage, and return how many runs each of its inputs has."""
        groups, width, taps = linear.kernels.shape
        length = padded(width) if width >= NARROWEST_TILE else width
        first = self._add_rows(linear.kernels.swapaxes(1, 2).reshape(-1, width), length)
        row["weight"] = first
        row["row_length"] = length
        row["width"] = width
        row["groups"] = groups
        row["taps"] = taps
        if linear.patches is None:
            row["first_patch"] = self.patches.add(np.arange(inputs))
            runs, connected = np.empty(inputs, RUN), linear.kernels[0] != 0
            runs["weight"] = first + length * np.arange(inputs)
            runs["first_unit"] = connected.argmax(0) // LANES * LANES
            runs["end_unit"] = width - connected[::-1].argmax(0)
            self.runs.add(runs)
            return np.ones(inputs, np.int64)
        row["first_patch"], heard = self.patches.add(linear.patches), linear.patches.ravel()
        counts = np.bincount(heard + 1, minlength=inputs + 1)
        blocks, tap = np.divmod(heard.argsort(kind="stable")[counts[0] :], taps)
        runs = np.empty(len(blocks), RUN)
        runs["weight"] = first + length * (blocks % groups * taps + tap) - blocks * width
        runs["first_unit"], runs["end_unit"] = blocks * width, (blocks + 1) * width
        self.runs.add(runs)
        return counts[1:]

    def _prepare_screening(self) -> None:
        pairs = list(zip(self.stages, self.start.stages, strict=True))
        spiking = (stage.primitive for _, stage in pairs if isinstance(stage.primitive, RampNeurons))
        if self.may_be_silent or any(map(_may_not_fire, spiking)):
            return
        for row, stage in pairs:
            if isinstance(neurons := stage.primitive, RampNeurons):
                delays = [] if neurons.delay is None else [neurons.delay]
                row["height"], row["screened"] = padded(neurons.units), True
                row["by_input"] = (
                    self._add_once(neurons.threshold, neurons.weight, *delays, by_input=True) + row["height"]
                )
            elif isinstance(stage.primitive, Hinge):
                row["screened"] = (np.diff(stage.sources) == 1).all()

    def _prepare_windows(self) -> None:
        for row, stage in zip(self.stages, self.start.stages, strict=True):
            neurons = stage.primitive
            if row["windowed"] and isinstance(neurons, RampNeurons) and max(row["delay"], row["factor"]) < 0:
                first = self._add_once(neurons.threshold, neurons.weight, by_input=True)
                row["height"], row["lacks_synapses"] = padded(neurons.units), not neurons.weight.all()
                row["by_input"] = first + row["height"]
                row["reads_in_order"] = (np.diff(self.start.renumbered[stage.sources]) == 1).all()
        if self.stages["windowed"].any():
            self.stages["harmless_size"] = _HARMLESS_SIZE * self.stages["scale"].min()

    @cached_property
    def _typical(self) -> Measured:
        """The values and errors of all nodes at one typical point.

        In exponential coordinates the point is chosen so that each `z` is as large as the terms of its form.
        """
        view = self.view
        if isinstance(view.description, Exponential):
            view = restrict(view.description, abs(view.forms).sum(1))
        return measure(view, np.full(view.forms.shape[1] - 1, 0.5), every_node(view))

    def _looseness(self) -> float:
        """Choose `Program.loose`, the factor beyond which a size is measured anew.

        In deep layers, and in a neuron whose weights hardly outweigh its drain, even the true errors come
        near `_LOOSE`. Measuring them in each region would gain nothing, so such a network gets a larger
        factor.
        """
        primitives = [stage.primitive for stage in self.start.stages]
        is_small = sum(one.synapses for one in primitives) < _COSTLY_TO_MEASURE
        if is_small or RampNeurons in map(type, primitives):
            return _LOOSE
        values, errors = (one[self.start.stages[0].nodes[0] :] for one in self._typical[:2])
        values = np.where(values < np.inf, abs(values), 0)
        counts = np.array([one.units for one in primitives])
        usual = values + (np.add.reduceat(values, counts.cumsum() - counts) / counts).repeat(counts)
        ratios = (typical(errors) / usual.clip(min=1e-300))[usual > 0]
        return max(_LOOSE, _LOOSE_OVER_TRUE * float(ratios.max(initial=0)))

    def _scale(self, stage: Stage) -> float:
        """Return the typical lag of a stage's neurons, or the typical bias before its hinges or maxima."""
        primitive, latest = stage.primitive, stage.reads.blocks[-1] - 1
        if isinstance(self.view.description, Exponential):
            # A lag is a factor in these coordinates, so the magnitude of `z` is the whole scale.
            return 0.0
        if isinstance(primitive, RampNeurons):
            strongest = abs(primitive.weight).max(1)
            lag = _geometric_mean(primitive.threshold[strongest > 0] / strongest[strongest > 0])
            # Boundaries that lie closer than the rounding of the given times are one, with no doubt about it.
            times = _geometric_mean(abs(self.view.forms[:, 0])) if latest < 0 else _NO_SCALE
            return _NO_SCALE if lag / ROUNDING < times < _NO_SCALE else lag
        if latest < 0 or isinstance(primitive, Linear):
            return _NO_SCALE
        if not isinstance(before := self.view.stages[latest].primitive, Linear):
            return self._scales[latest]
        if (bias := _geometric_mean(abs(before.bias))) > _TINY_BIAS * abs(before.kernels[:, 0]).max():
            return bias
        return max(bias, _TINY_BIAS * _geometric_mean(abs(self._typical.values[stage.sources])))


def _may_not_fire(neurons: RampNeurons) -> bool:
    return neurons.may_jump or isinstance(neurons, ExponentialNeurons) or not neurons.weight.any(1).all()


def _geometric_mean(values: Floats) -> float:
    logarithms = np.log(values[(values > 0) & (values < np.inf)])
    return float(np.exp(logarithms.sum() / len(logarithms))) if len(logarithms) else _NO_SCALE
