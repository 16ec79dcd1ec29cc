"""A converted network's layers refuse a neuron that fires too early. This module does so for its graph."""

from torch import Tensor

from firstspike._graph.evaluation import Staged, evaluate, forward, rows_at_once
from firstspike._graph.primitives import Spiking
from firstspike._graph.stages import Stage
from firstspike._modules.resting import TOO_EARLY


def check_windows(network: Staged, layers: set[int], x: Tensor, name: str) -> None:
    """Refuse samples for which a neuron of one of these layers fires before one of its inputs."""

    def checked(stage: Stage, t: Tensor) -> Tensor:
        times, is_strict = forward(stage, t), stage.layer in layers and isinstance(stage.primitive, Spiking)
        if is_strict and (times.amin(1) < t.amax(1)).any():
            raise ValueError(f"{name}: {TOO_EARLY}")
        return times

    for chunk in x.split(rows_at_once(network)) if len(x) else ():
        evaluate(network, chunk, checked)
