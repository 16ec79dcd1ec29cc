"""A purely spiking network with one finite time constant is piecewise linear in `z = exp(t / τ)`."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from firstspike._graph.description import CoordinateSystem, Description
from firstspike._graph.ops.selection import Selection
from firstspike._graph.primitives import (
    CurvedNeurons,
    ExponentialNeurons,
    Extreme,
    FixedTimes,
    Linear,
    Primitive,
    Spiking,
)
from firstspike._graph.primitives.exponential import exponential
from firstspike._graph.stages import Gather, Stage
from firstspike._support.arrays import Floats, Indices


@dataclass(frozen=True, eq=False, repr=False)
class Exponential(Description):
    """A network restated in `z`. Its layers, stages, nodes and patterns are those of the network in time."""

    in_time: Description = field(kw_only=True)
    tau: float = field(kw_only=True)

    coordinates: ClassVar[CoordinateSystem] = "exponential"

    @classmethod
    def of(cls, network: Description) -> "Exponential":
        """Restate a network for which `obstacle` finds nothing."""
        tau = _spiking_stages(network)[0][1].response.exponential_tau
        assert tau is not None
        box = None if network.box is None else exponential(network.box, tau)
        wiring = {"sources": network.sources, "decision": network.decision, "dtype": network.dtype}
        return cls(network.inputs, network.layers, box, **wiring, in_time=network, tau=tau)  # type: ignore[arg-type]

    @cached_property
    def fixed_times(self) -> Floats:
        """The times that no input moves: the deadlines and the constant spikes."""
        constants = [one.primitive.times for one in self.stages if isinstance(one.primitive, FixedTimes)]
        ends = [
            neurons.deadline for _, neurons in _spiking_stages(self.in_time) if neurons.deadline is not None
        ]
        return np.concatenate([ends, *constants])

    @cached_property
    def fixed_points(self) -> Floats:
        return exponential(self.fixed_times, self.tau)

    @cached_property
    def longest_delay(self) -> float:
        """An upper bound on the sum of the delays along any path through the network."""
        by_block = [0.0]
        for stage in self.in_time.stages:
            own, neurons = 0.0, stage.primitive
            if isinstance(neurons, Spiking) and neurons.delay is not None:
                own = float(neurons.delay.max(where=neurons.weight != 0, initial=0))
            by_block.append(own + max(by_block[block] for block in stage.reads.blocks))
        return max(by_block)

    @cached_property
    def _lowered(self) -> tuple[tuple[Stage, ...], dict[int, Indices], Gather]:
        network = self.in_time
        # The rows of a layer share their neurons, and go on doing so.
        restated = {one: self._restated(one) for one in {stage.primitive for stage in network.stages}}
        stages = tuple(replace(stage, primitive=restated[stage.primitive]) for stage in network.stages)
        return stages, network.nodes, network.result

    def _restated(self, primitive: Primitive) -> Primitive:
        if isinstance(primitive, CurvedNeurons):
            return ExponentialNeurons.of(primitive, self.tau)
        # The earliest time has the smallest `z`, so a maximum or a minimum stays as it is.
        return FixedTimes.of(primitive, self.tau) if isinstance(primitive, Linear) else primitive


def obstacle(network: Description) -> str | None:
    """Say why a network is not piecewise linear in any `z`, or return None if it is."""
    for stage in network.stages:
        is_constant = isinstance(network.layers[stage.layer], Selection)
        if not (is_constant or isinstance(stage.primitive, Spiking | Extreme)):
            return (
                f"{network.name(stage.layer)} is not a spiking layer, a rearrangement, a minimum or a maximum"
            )
    spiking = [(network.name(layer), neurons.response) for layer, neurons in _spiking_stages(network)]
    for name, response in spiking:
        if (own := response.exponential_tau) is None:
            return f"{name} has {response.title}"
        if own != (tau := spiking[0][1].exponential_tau):
            return f"{spiking[0][0]} has the time constant {tau}, and {name} has {own}"
    return None if spiking else "the network has no spiking layer"


def _spiking_stages(network: Description) -> list[tuple[int, Spiking]]:
    return [(one.layer, one.primitive) for one in network.stages if isinstance(one.primitive, Spiking)]
