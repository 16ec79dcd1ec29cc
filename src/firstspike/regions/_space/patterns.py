"""This module turns the packed states of the parts into the patterns of the regions, in bulk."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from firstspike._graph.description import Description
from firstspike._graph.patterns import States, by_layer
from firstspike._graph.primitives import Extreme, Kink, Primitive, RampNeurons
from firstspike._graph.stages import Stage
from firstspike._support.arrays import Indices
from firstspike.regions._engines.rational import Pattern

_BITS_AT_ONCE = 1 << 22


class Patterns:
    """A pattern has an entry for each layer, or for each stage of a spiking layer."""

    def __init__(self, description: Description) -> None:
        self._description = description
        self._stages: list[list[Stage]] = [[] for _ in description.layers]
        self._places, self._bits = dict[int, slice](), 0
        for stage in description.stages:
            self._stages[stage.layer].append(stage)
            self._places[stage.index] = slice(self._bits, self._bits + _bits(stage))
            self._bits += _bits(stage)

    def entries(self, packed: np.ndarray) -> Iterator[np.ndarray]:
        """Unpack each entry: booleans `[rows, out, in]` for neurons, and otherwise `[rows, units]`."""
        bits = np.unpackbits(packed, axis=1, count=self._bits).view(bool)
        for layer, stages in enumerate(self._stages):
            own = [
                (stage, bits[:, self._places[stage.index]].reshape(len(bits), len(stage.nodes), -1))
                for stage in stages
            ]
            if self._description.layers[layer].spikes:
                yield from (states for _, states in own)
                continue
            found = np.tile(self._resting.get(layer, np.zeros(0, bool)).ravel(), (len(bits), 1))
            for stage, states in own:
                if isinstance(stage.primitive, Extreme):
                    places = stage.columns.reshape(len(stage.nodes), -1)
                    found[:, stage.rows] = places[np.arange(len(places)), states.argmax(2)]
                elif isinstance(stage.primitive, Kink):
                    found[:, stage.rows] += states[..., 0]
            yield found

    def states(self, packed: np.ndarray) -> States:
        """Unpack the states of each stage from the bits of one part."""
        bits, stages = np.unpackbits(packed, count=self._bits).view(bool), self._description.stages
        return {
            stage.index: states_of_bits(
                stage.primitive, bits[self._places[stage.index]].reshape(len(stage.nodes), -1)
            )
            for stage in stages
            if not stage.primitive.is_affine
        }

    def tuples(self, packed: np.ndarray) -> list[Pattern]:
        patterns: list[Pattern] = []
        for chunk in self._chunks(packed):
            columns = []
            for entry in self.entries(chunk):
                if entry.ndim == 3:
                    taps = entry.shape[2]
                    entry = entry @ np.array(
                        [1 << bit for bit in range(taps)], np.int64 if taps < 64 else object
                    )
                columns.append(map(tuple, (entry + 0).tolist()))
            patterns += zip(*columns, strict=True)
        return patterns

    def in_order(self, packed: np.ndarray) -> tuple[Indices, Indices]:
        """Find a row for each different pattern, sorted as tuples, and each row's place in that order."""
        keys = np.concatenate(
            [
                np.hstack([*map(_sortable, self.entries(one)), np.zeros((len(one), 1), np.uint8)])
                for one in self._chunks(packed)
            ]
        )
        _, firsts, places = np.unique(keys.view(f"V{keys.shape[1]}"), return_index=True, return_inverse=True)
        return firsts, places.ravel()

    def _chunks(self, packed: np.ndarray) -> list[np.ndarray]:
        step = 1 + _BITS_AT_ONCE // (1 + self._bits)
        return [packed[first : first + step] for first in range(0, len(packed), step)]

    @cached_property
    def _resting(self) -> dict[int, np.ndarray]:
        """The pattern of each layer when no hinge is on. Each hinge that is on adds one."""
        states = {
            stage.index: np.zeros(len(stage.nodes), bool if isinstance(stage.primitive, Kink) else np.int64)
            for stage in self._description.stages
            if isinstance(stage.primitive, Kink | Extreme)
        }
        return by_layer(self._description, states)


def states_of_bits(primitive: Primitive, bits: np.ndarray) -> np.ndarray:
    """Read a stage's states from a row for each unit, which has one bit for each of the unit's inputs."""
    return (
        bits[:, 0]
        if isinstance(primitive, Kink)
        else bits.argmax(1)
        if isinstance(primitive, Extreme)
        else bits
    )


def _bits(stage: Stage) -> int:
    if isinstance(stage.primitive, RampNeurons):
        return len(stage.nodes) * len(stage.sources)
    return 0 if stage.primitive.is_affine else len(stage.sources)


def _sortable(entry: np.ndarray) -> np.ndarray:
    """Turn an entry into bytes that sort as the entry does in a pattern."""
    if entry.dtype != bool:
        return entry.astype(">u4").view(np.uint8)
    return np.packbits(entry[..., ::-1].reshape(len(entry), -1) if entry.ndim == 3 else entry, axis=1)
