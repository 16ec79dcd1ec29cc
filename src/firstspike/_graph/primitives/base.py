"""`Primitive` says what each kind of unit must be able to do."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from firstspike._graph.intervals import Arithmetic, Interval
from firstspike._graph.relaxations import Relaxation
from firstspike._graph.ties import CLOSE
from firstspike._support.arrays import Floats

if TYPE_CHECKING:
    from firstspike._graph.primitives.linear import Linear


class Observed(NamedTuple):
    """The values and the states of a stage's units on a batch, computed in plain float64."""

    values: Tensor
    states: Any = None
    close: Any = None
    """This mask marks the rows in which a difference is not zero, but so small that it might be a tie."""


class Measured(NamedTuple):
    """The values and the states of a stage's units at one point.

    `errors [units, CHANNELS]` measures their rounding, in the way that `ties` describes.
    """

    values: Floats
    errors: Floats
    states: Any = None


class Primitive(ABC):
    """A primitive is a row of units of one kind. Inputs and units lie on the last axis of each batch."""

    is_affine: ClassVar[bool] = False

    @property
    @abstractmethod
    def units(self) -> int: ...

    @property
    def room(self) -> int:
        """The number of values that `forward` holds for each row of a batch."""
        return self.units

    @property
    def synapses(self) -> int:
        """The number of products or comparisons that one sample takes."""
        return self.room

    @property
    def may_jump(self) -> bool:
        """Whether the units' values can be discontinuous, so that regions need not be convex."""
        return False

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """Compute the units' values, in the dtype and on the device of `x`."""

    @abstractmethod
    def bounds(self, x: Interval, arithmetic: Arithmetic) -> Interval:
        """Bound the values for all inputs `[rows, in]` within `x`, with or without a module's rounding."""

    def relax(self, x: Interval, y: Interval, arithmetic: Arithmetic) -> Relaxation:
        """Bound the values by lines in the inputs within `x`. Their `bounds` are `y`, and are known."""
        return Relaxation.flat(y, x.low.shape[1])

    @abstractmethod
    def observe(self, x: Tensor) -> Observed: ...

    @abstractmethod
    def measure(self, x: Floats, errors: Floats, drawn: Floats) -> Measured:
        """Evaluate one point with its rounding errors.

        `drawn` holds random numbers for each unit's own rounding.
        """

    @abstractmethod
    def piece(self, states: Any) -> "Linear":
        """Return the units' affine map while these states hold. A silent unit has the bias `+inf`."""

    def without_offset(self, offset: float) -> tuple["Primitive", float]:
        """Adjust the units for inputs from which `offset` was taken.

        Also returns the offset that their values lack.
        """
        return self, offset


def like(x: Tensor, values: Floats) -> Tensor:
    """Convert an array to a tensor with the dtype and the device of `x`."""
    return torch.from_numpy(values).to(x.dtype).to(x.device)


def closeness(earliest: Floats, latest: Floats) -> Floats:
    """Give, as `[rows, 1]`, the largest difference between a row's values that might still be a tie."""
    largest = np.maximum(abs(earliest.min(1, keepdims=True)), abs(latest.max(1, keepdims=True)))
    if largest.max(initial=0) == np.inf:
        both = np.hstack([earliest, latest])
        largest = np.where(both < np.inf, abs(both), 0).max(1, keepdims=True)
    return CLOSE * largest
