"""Forward passes tell their patterns apart by 64-bit hashes, to which each stage adds a term."""

from typing import Any

import numpy as np

from firstspike._graph.description import Description
from firstspike._graph.primitives import Causes
from firstspike._graph.stages import Stage
from firstspike._runtime.compiled import kernel
from firstspike._runtime.sorting import sort
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import node_keys, state_hash


def keys_for(description: Description) -> np.ndarray:
    """Draw a random key for each node, and for each input of a stage, which may hear one node twice."""
    return node_keys(max([description.size, *(len(stage.sources) for stage in description.stages)]))


def add_state_hashes(stage: Stage, states: Any, keys: np.ndarray, hashes: np.ndarray) -> None:
    """Add the term of one stage's states on a batch to the hash of each row."""
    input_keys, unit_keys = keys[: len(stage.sources)], keys[stage.nodes]
    if not isinstance(states, Causes):
        hashes += states.astype(np.uint64) @ unit_keys
    elif states.are_prefixes:
        _hash_prefixes(*sort(np.ascontiguousarray(states.times)), states.last, input_keys, unit_keys, hashes)
    else:
        weight, delay = states.neurons.weight, states.neurons.delay
        delay = np.zeros_like(weight) if delay is None else delay
        times = np.ascontiguousarray(states.times)
        _hash_synapses(times, delay, states.last, input_keys * (weight != 0), unit_keys, hashes)


@kernel
def _hash_prefixes(
    t: Floats,
    order: np.ndarray,
    last: Floats,
    input_keys: np.ndarray,
    unit_keys: np.ndarray,
    hashes: np.ndarray,
) -> None:
    inputs = t.shape[1]
    prefixes = np.zeros(inputs + 1, np.uint64)
    for b, ordered in enumerate(t):
        for k in range(inputs):
            prefixes[k + 1] = prefixes[k] + input_keys[order[b, k]]
        for j in range(last.shape[1]):
            low, size = np.uintp(0), np.uintp(inputs)
            while size > 1:
                half = size >> np.uintp(1)
                low += half * np.uintp(ordered[low + half] <= last[b, j])
                size -= half
            hashes[b] += state_hash(unit_keys[j], prefixes[low + np.uintp(ordered[low] <= last[b, j])])


@kernel
def _hash_synapses(
    t: Floats,
    delay: Floats,
    last: Floats,
    synapse_keys: np.ndarray,
    unit_keys: np.ndarray,
    hashes: np.ndarray,
) -> None:
    for j in range(len(delay)):
        for b in range(len(t)):
            members, limit = np.uint64(0), last[b, j]
            for i in range(t.shape[1]):
                members += synapse_keys[j, i] if t[b, i] + delay[j, i] <= limit else np.uint64(0)
            hashes[b] += state_hash(unit_keys[j], members)
