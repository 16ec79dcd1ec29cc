"""A fully connected layer of spiking neurons is read as `Spike`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from firstspike._graph.operation import (
    Operation,
    Shape,
    check_array,
    check_places,
    in_rows,
    matrix_rows,
    reads,
)
from firstspike._graph.primitives import CurvedNeurons, RampNeurons, Spiking
from firstspike._graph.stages import Lowering, Stage
from firstspike._graph.tape import Tape, Traced, constant
from firstspike._modules.layer import SpikeLayer
from firstspike._modules.steady import SteadyLayer, SteadyNeurons
from firstspike._support.arrays import Floats, Indices
from firstspike.neuron._response import Response
from firstspike.neuron._responses import response_of


class SpikingOperation(Operation):
    """The base of spiking layers, convolutions and graphs. A time constant of None is infinite."""

    weight: Floats
    threshold: Floats
    delay: Floats | None
    deadline: float | None
    tau_mem: float | None
    tau_syn: float | None
    current: Floats | None = None
    """The weight with which each neuron hears one more spike, at the time `onset`."""
    onset: float | None = None
    rest: Floats | None = None
    """In a converted network, the time at which each input channel rests. Padding spikes at that time."""
    strict: bool = False
    """Whether the layer's module refuses a sample for which a neuron fires before one of its inputs."""

    title = "spiking"
    spikes = True

    @property
    def response(self) -> Response:
        return response_of(self.tau_mem, self.tau_syn)

    def neurons(self, weight: Floats, threshold: Floats, delay: Floats | None) -> Spiking:
        """Make the neurons for a matrix of weights. A steady current becomes their last input."""
        if self.current is not None:
            weight = np.column_stack([weight, self.current])
        kind = RampNeurons if (response := self.response).is_linear else CurvedNeurons
        return kind(weight, threshold, delay, self.deadline, response)

    def reference(self, lowering: Lowering) -> Indices:
        """Add the spike that starts the steady current, if there is one, and return its node."""
        return np.zeros(0, np.int64) if self.onset is None else lowering.add_constants(np.array([self.onset]))

    def steady_module(self, kind: type[SteadyNeurons], **options: Any) -> SteadyNeurons:
        assert self.onset is not None
        layer = kind.from_values(
            self.weight, self.threshold, self.current, self.onset, self.deadline, **options
        )
        if self.rest is not None:
            layer.rest_at(self.rest, self.strict)
        return layer

    def joined_shape(self, shapes: Sequence[Shape], rows: int) -> Shape:
        """Give the shape of the sources one after another."""
        if len(shapes) == 1:
            return shapes[0]
        if self.current is None or rows != 1:
            raise ValueError("it can read several layers only if it has a current, and one row")
        return (sum(map(math.prod, shapes)),)

    def check_neurons(self) -> None:
        check_array("threshold", self.threshold, self.weight.shape[:1])
        if self.threshold.min() <= 0:
            raise ValueError(f"threshold must be above zero, but holds {self.threshold.min()}")
        if self.delay is not None:
            check_array("delay", self.delay, self.weight.shape)
            if self.delay.min() < 0:
                raise ValueError(f"delay must not be negative, but holds {self.delay.min()}")
        if self.deadline is not None and not math.isfinite(self.deadline):
            raise ValueError(f"deadline must be finite, not {self.deadline}")
        response = response_of(self.tau_mem, self.tau_syn)
        if (self.current is None) != (self.onset is None):
            raise ValueError("current and onset must come together")
        if self.rest is not None and self.current is not None:
            check_array("rest", self.rest, self.weight.shape[1:2])
        elif self.rest is not None or self.strict:
            raise ValueError("rest needs a current, and strict needs rest")
        if self.current is not None:
            check_array("current", self.current, self.threshold.shape)
            check_array("onset", np.array(self.onset), ())
            if self.delay is not None or response.constants:
                raise ValueError("a layer with a current takes neither delays nor time constants")


@dataclass(frozen=True, eq=False)
class Spike(SpikingOperation):
    """The same neurons hear each of `rows` equal parts of the source.

    The layer's pattern is their causal sets.
    """

    weight: Floats
    threshold: Floats
    delay: Floats | None = None
    deadline: float | None = None
    rows: int = 1
    tau_mem: float | None = None
    tau_syn: float | None = None
    current: Floats | None = None
    onset: float | None = None
    rest: Floats | None = None
    strict: bool = False

    kind = "spike"
    sources = None

    def output_shape(self, *shapes: Shape) -> Shape:
        units = matrix_rows(self.weight, self.joined_shape(shapes, self.rows), self.rows)
        self.check_neurons()
        return in_rows(self.rows, units)

    def lower(self, lowering: Lowering, *sources: Indices) -> Indices:
        neurons = self.neurons(self.weight, self.threshold, self.delay)
        rows, reference = np.concatenate(sources).reshape(self.rows, -1), self.reference(lowering)
        return np.concatenate([lowering.add(neurons, np.concatenate([row, reference])) for row in rows])

    def pattern(self, shape: Shape, stages: Sequence[Stage], states: Sequence[np.ndarray]) -> np.ndarray:
        return states[0] if self.rows == 1 else np.stack(states, -3)

    @property
    def view(self) -> Shape | None:
        return None if self.rows == 1 else self.weight.shape[1:]

    def module(self, dtype: torch.dtype, *, signed: bool = False) -> nn.Module:
        if self.onset is not None:
            return self.steady_module(SteadyLayer, signed=signed, dtype=dtype)
        values = self.weight, self.threshold, self.delay, self.deadline
        return SpikeLayer.from_values(*values, signed=signed, dtype=dtype, **self.response.constants)

    def for_events(self, index: Indices) -> "Spike":
        """Make a layer with one input for each event, which has the synapses of the input `index[k]`."""
        check_places("index", index, self.weight.shape[1])
        delay = None if self.delay is None else self.delay.take(index, 1)
        return replace(self, weight=self.weight.take(index, 1), delay=delay)

    def new_module(self, **options: Any) -> nn.Module:
        """Make an untrained layer of the same sizes, with these options of its constructor."""
        return SpikeLayer(*self.weight.shape[::-1], **options)


def neuron_fields(
    weight: Any,
    threshold: Any,
    delay: Any = None,
    deadline: Any = None,
    *,
    tau_mem: Any = None,
    tau_syn: Any = None,
) -> dict[str, Any]:
    """Turn the arguments of a call into the fields of a `SpikingOperation`."""
    return {
        "weight": constant("weight", weight),
        "threshold": constant("threshold", threshold),
        "delay": None if delay is None else constant("delay", delay),
        "deadline": None if deadline is None or deadline == math.inf else float(deadline),
        **response_of(tau_mem, tau_syn).constants,
    }


def steady_fields(
    weight: Any,
    threshold: Any,
    current: Any,
    onset: Any,
    deadline: Any,
    rest: Any = None,
    strict: bool = False,
) -> dict[str, Any]:
    return neuron_fields(weight, threshold, None, deadline) | {
        "current": constant("current", current),
        "onset": float(constant("onset", onset)),
        "rest": None if rest is None else constant("rest", rest),
        "strict": strict,
    }


def side_by_side(sources: Sequence[Any], rows: int, axis: int, tape: Tape) -> Sequence[Any]:
    """Give the operands of a layer that hears several sources. In several rows they must be interleaved."""
    return (
        sources if rows == 1 else [np.concatenate([tape.numbers(one) for one in sources], axis).view(Traced)]
    )


@reads("steady_times")
def _fire_steadily(tape: Tape, sources: Sequence[Any], *values: Any, **resting: Any) -> Traced:
    rows = sources[0].shape[:-1]
    operation = Spike(rows=math.prod(rows), **steady_fields(*values, **resting))
    operands = side_by_side(sources, operation.rows, -1, tape)
    return tape.add(operation, *operands, shape=(*rows, len(operation.weight)))


@reads("spike_times")
def _fire(tape: Tape, t: Any, *values: Any, index: Any = None, **named: Any) -> Traced:
    operation = Spike(rows=math.prod(t.shape[:-1]), **neuron_fields(*values, **named))
    if index is not None:
        rows = constant("index", index).astype(np.int64).reshape(-1, t.shape[-1])
        if (rows != rows[0]).any():
            raise NotImplementedError("has an index that differs from row to row")
        operation = operation.for_events(rows[0])
    return tape.add(operation, t, shape=(*t.shape[:-1], len(operation.weight)))
