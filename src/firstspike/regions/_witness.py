"""A witness holds the points that back an answer, and tells what the network gives there."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from firstspike._graph.evaluation import evaluate, rows_at_once
from firstspike._support.arrays import Floats, Indices
from firstspike.regions._cells import classes_of
from firstspike.regions._domain import Domain


@dataclass(frozen=True, eq=False)
class Witness:
    """One or more points that back an answer.

    Give `inputs` to the network to check the answer, alone or in a batch. The points keep far enough from
    jumps and from other classes for the rounding of the network's own dtype, if their region has the room.
    """

    coordinates: Floats
    """The last axis holds `s` on a line, `(a, b)` on a plane, and in a space a number for each side."""
    _domain: Domain = field(repr=False)

    @property
    def inputs(self) -> Floats:
        """The points as inputs of the network, `[..., inputs]`."""
        return self._domain.inputs_at(self.coordinates)

    @cached_property
    def outputs(self) -> Floats:
        """The outputs `[..., outputs]` of a forward pass in float64, before any final softmax or sigmoid."""
        domain, step = self._domain, rows_at_once(self._domain.description)
        every = self.coordinates.reshape(-1, self.coordinates.shape[-1])
        batches = (domain.inputs_at(every[k : k + step]) for k in range(0, len(every), step))
        found = torch.cat([evaluate(domain.description, torch.from_numpy(x)) for x in batches])
        return found.numpy().reshape(*self.coordinates.shape[:-1], -1)

    @property
    def classes(self) -> Indices:
        """The class that the outputs name at each point, or −1 where every output is silent."""
        return classes_of(self._domain.description.decider, self.outputs)

    def __getitem__(self, index: Any) -> "Witness":
        return Witness(self.coordinates[index], self._domain)


def witness_at(domain: Domain, local: Floats) -> Witness:
    """Return the witness for points `[..., d]` in local coordinates."""
    return Witness(domain.from_local(local), domain)
