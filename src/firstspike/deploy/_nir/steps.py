"""How much of a network's time one step of the simulator stands for."""

import math
from typing import NamedTuple

import numpy as np

from firstspike._graph.legend import Legend
from firstspike._graph.operation import Operation
from firstspike._graph.ops import Latency
from firstspike._graph.ops.spike import SpikingOperation
from firstspike._graph.primitives import Spiking
from firstspike._support.arrays import Floats
from firstspike.deploy._nir.dialects import cannot_run
from firstspike.deploy._nir.export import checked_step
from firstspike.deploy._nir.simulators import Importer
from firstspike.deploy._nir.translation import time_constants
from firstspike.deploy._samples import spiking_stages
from firstspike.deploy._subgraphs import Subgraph

_STEPS_IN_A_RISE, _STEPS_IN_A_CODE, _LEAST_STEPS_IN_A_CONSTANT = 20, 128, 2
_STEPS_IN_A_STEADY_RISE, _STEPS_IN_A_WINDOW = 100, 768
_STEPS_IN_A_RISE_ON_EVENTS = 100
"""A rise counts each input once, and events make it quicker."""


class StepLimit(NamedTuple):
    longest: float
    cause: str


def step_limits(simulated: Subgraph, importer: Importer) -> list[StepLimit]:
    shortest = _shortest_constant(simulated)
    cause = f"a simulator cannot follow a time constant of {shortest:.3g}"
    limits = [StepLimit(shortest / _LEAST_STEPS_IN_A_CONSTANT, cause)]
    heard = np.concatenate([stage.sources for stage in simulated.stages])
    for stage, neurons in spiking_stages(simulated.stages) if importer.counts_spikes else []:
        # Several spikes in one step leave an output's time as it is, but multiply a hidden neuron's weights.
        if np.isin(stage.nodes, heard).any():
            fault = f"could let a neuron of layer {stage.layer} fire several times at once"
            if neurons.deadline is not None:
                raise cannot_run(importer.title, f"{fault} at its deadline")
            if speed := float(_speeds(neurons).max()):
                limits.append(StepLimit(1 / speed, f"{importer.title} {fault}"))
    return limits


def default_step(
    legend: Legend, simulated: Subgraph, layers: tuple[Operation, ...], limits: list[StepLimit]
) -> float:
    """The step of training, or else a usual one. Where it passes a limit, it is cut into equal parts."""
    if (step := legend.time_step) is None:
        steps = _STEPS_IN_A_RISE_ON_EVENTS if legend.input_kind == "events" else _STEPS_IN_A_RISE
        durations = [layer.duration for layer in layers if isinstance(layer, Latency)]
        step = min(durations) / _STEPS_IN_A_CODE if durations else _typical_rise(simulated) / steps
        step = min(step, _shortest_constant(simulated) / _STEPS_IN_A_RISE)
        step = min(step, _shortest_steady_rise(layers) / _STEPS_IN_A_STEADY_RISE)
        step = _shortest_window(layers) / _STEPS_IN_A_WINDOW or step
    longest = min(limits).longest
    return step if step <= longest else step / (math.floor(step / longest) + 1)


def step_within(step: float, limits: list[StepLimit]) -> float:
    longest, cause = min(limits)
    if checked_step(step) > longest:
        raise ValueError(f"{cause} in steps of {step:.3g}; use at most {longest:.3g}")
    return float(step)


def _shortest_constant(simulated: Subgraph) -> float:
    return min(min(time_constants(neurons)) for _, neurons in spiking_stages(simulated.stages))


def _shortest_steady_rise(layers: tuple[Operation, ...]) -> float:
    """The least time in which a layer's median neuron rises to its threshold on its steady current."""
    speeds = (
        float(np.median(layer.current / layer.threshold))
        for layer in layers
        if isinstance(layer, SpikingOperation) and layer.current is not None
    )
    return min((1 / speed for speed in speeds if speed > 0), default=math.inf)


def _shortest_window(layers: tuple[Operation, ...]) -> float:
    """The shortest time window of a converted network, and zero for any other network."""
    resting = [one for one in layers if isinstance(one, SpikingOperation) and one.rest is not None]
    return min(
        (one.deadline - one.onset for one in resting if one.deadline is not None and one.onset is not None),
        default=0.0,
    )


def _speeds(neurons: Spiking) -> Floats:
    """For each neuron, the most thresholds by which its potential can rise in a unit of time."""
    return neurons.weight.clip(min=0).sum(1) / neurons.threshold


def _typical_rise(simulated: Subgraph) -> float:
    """The time in which the median neuron rises to its threshold, once all that excites it is in."""
    speeds = np.concatenate([_speeds(neurons) for _, neurons in spiking_stages(simulated.stages)])
    if not speeds.any():
        raise ValueError("the network has no synapse that excites")
    return 1 / float(np.median(speeds[speeds > 0]))
