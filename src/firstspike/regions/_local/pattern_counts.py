"""The distinct patterns in a data set measure how finely a network divides the inputs that it really gets."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch

from firstspike._graph.evaluation import rows_at_once
from firstspike._graph.patterns import states_of_batch
from firstspike._graph.reading import read_for
from firstspike._graph.slices import restrict
from firstspike._runtime.threads import in_chunks
from firstspike._support.arrays import Indices
from firstspike.regions._result import RegionCount, counted
from firstspike.regions._state_hashes import add_state_hashes, keys_for


@dataclass(frozen=True, eq=False)
class PatternCounts(RegionCount):
    """The numbers of distinct patterns among some samples. A saved file holds each of these fields."""

    count: int
    """The number of distinct patterns of the whole network, and so of the regions that hold a sample."""
    by_layer: Indices
    """For each layer with states, the number of distinct patterns of that layer alone."""
    up_to_layer: Indices
    """For each layer with states, the number of distinct patterns of it and all earlier layers together."""
    layers: tuple[str, ...]
    """The name of each layer with states. They come in the order of a region's `pattern`."""
    samples: int
    """The number of samples, which no count can pass."""

    def _entries(self, suffix: str) -> dict[str, Any]:
        return asdict(self)

    def _facts(self) -> tuple[str, dict[str, object]]:
        rows = zip(self.layers, self.by_layer, self.up_to_layer, strict=True)
        facts: dict[str, object] = {
            name: f"{own:,} alone, {joint:,} with earlier layers" for name, own, joint in rows
        }
        return f"{counted(self.count, 'pattern')} among {counted(self.samples, 'sample')}", facts


@torch.no_grad()
def pattern_counts(network: Any, samples: Any) -> PatternCounts:
    """Count the distinct patterns among a batch of samples, for each layer and for the whole network.

    Dold and Petersen found that initialisations with many *causal pieces* on the training set tend to train
    well. This count is in that spirit, but it also tells apart the states of units that no output hears. It
    costs a few forward passes, and takes neurons with any leak. A wide layer often gives each sample its own
    pattern; `local_counts` then still tells networks apart.

    Args:
        network: A module in eval mode.
        samples: A batch of inputs, such as a training set.

    >>> from firstspike import SpikeLayer
    >>> neuron = SpikeLayer.from_values([[1, 1]], [1])
    >>> found = pattern_counts(neuron, [[0, 0], [0, 0.5], [0, 3], [0, 4]])
    >>> found.count, found.by_layer.tolist()
    (2, [2])
    """
    reading = read_for(network, samples)
    description = reading.description
    x = reading.checked_samples(samples).reshape(-1, description.inputs)
    if not len(x):
        raise ValueError("samples must be a batch of one or more inputs, but is empty")
    layers = sorted({stage.layer for stage in description.stages if not stage.primitive.is_affine})
    keys, hashes = keys_for(description), {layer: np.zeros(len(x), np.uint64) for layer in layers}

    def add(chunk: slice) -> None:
        rows = x[chunk]
        found = states_of_batch(description, rows, lambda k: (restrict(description, rows[k].numpy()), ()))
        for index, states in found.items():
            stage = description.stages[index]
            add_state_hashes(stage, states, keys, hashes[stage.layer][chunk])

    in_chunks(add, len(x), rows_at_once(description), "patterns")
    own = np.array(list(hashes.values()), np.uint64).reshape(-1, len(x))
    by_layer, joint = (
        np.array([len(np.unique(row)) for row in one], np.int64) for one in (own, own.cumsum(0))
    )
    return PatternCounts(
        int(joint.max(initial=1)), by_layer, joint, tuple(map(description.name, layers)), len(x)
    )
