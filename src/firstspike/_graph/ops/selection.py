"""Indexing, concatenation, padding and any other rearrangement of values is read as `Selection`."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from firstspike._graph.operation import Operation, Shape, check_array, check_places
from firstspike._graph.primitives.base import like
from firstspike._graph.stages import Lowering
from firstspike._support.arrays import Floats, Indices

MOVES_VALUES = frozenset(
    """getitem setitem index_select gather take take_along_dim cat concat concatenate stack hstack vstack
    dstack column_stack reshape reshape_as flatten unflatten ravel contiguous clone copy repeat
    repeat_interleave tile flip fliplr flipud roll rot90 pad pixel_shuffle pixel_unshuffle channel_shuffle
    interpolate where masked_fill index_put index_copy fill zero unfold tril triu""".split()  # noqa: SIM905
)
"""These torch functions are read by running them on the numbers of the values. Views need no entry."""


@dataclass(frozen=True, eq=False)
class Selection(Operation):
    """The layer picks the values at `places`, which count through its sources and then `constants`."""

    places: Indices
    constants: Floats | None = None

    kind = "selection"
    sources = None

    def output_shape(self, *shapes: Shape) -> Shape:
        count = sum(map(math.prod, shapes))
        if self.constants is not None:
            check_array("constants", self.constants, (max(self.constants.size, 1),))
            count += len(self.constants)
        check_places("places", self.places, count)
        return self.places.shape

    def lower(self, lowering: Lowering, *sources: Indices) -> Indices:
        if self.constants is not None:
            sources += (lowering.add_constants(self.constants),)
        return np.concatenate(sources)[self.places.ravel()]

    def gives_times(self, takes_times: bool) -> bool:
        return takes_times

    def forward(self, *x: Tensor) -> Tensor:
        if self.constants is not None:
            x += (like(x[0], self.constants).expand(len(x[0]), -1),)
        return picked(x, self.places)


def picked(sources: tuple[Tensor, ...], places: Indices) -> Tensor:
    """Lay batches `[rows, values]` side by side, and pick the columns at `places`."""
    return torch.cat(sources, 1)[:, torch.from_numpy(places).to(sources[0].device)]
