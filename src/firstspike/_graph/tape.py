"""The readers of operations write on a tape, where each value that depends on the input has a number."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from firstspike._graph.operation import OPERATIONS, Operation, Shape
from firstspike._support.arrays import Floats, Indices
from firstspike._support.coercion import as_array

_ENTRY = 32
"""A value's number is that of its entry, shifted left by this many bits, plus its position in the entry."""
_PLACE = (1 << _ENTRY) - 1


class Traced(np.ndarray):
    """The numbers that stand for a tensor's values, in the tensor's shape. The batch holds one sample."""

    def __float__(self) -> float:
        raise NotImplementedError("is not piecewise linear, since one of its settings depends on the input")


def constant(name: str, values: Any) -> Floats:
    """Copy an argument as float64, and refuse it if it depends on the input."""
    if isinstance(values, Traced):
        raise NotImplementedError(f"is not piecewise linear, since its {name} depends on the input")
    return as_array(name, values)


def sample_shape(shape: Shape) -> Shape:
    """Remove the batch axis of one from a shape, if it has one."""
    return shape[1:] or (1,) if shape[:1] == (1,) else shape or (1,)


class Tape:
    """The record of one call.

    Entry 0 is the input. Every other entry holds some constants, or an operation and the entries that it
    reads.
    """

    def __init__(self, shape: Shape) -> None:
        self.entries: list[tuple[Operation, tuple[int, ...]] | Floats | None] = []
        self._sizes: list[int] = []
        self.input = self._append(None, shape)

    def add(self, operation: Operation, *operands: Any, shape: Shape | None = None) -> Traced:
        """Record an operation and return its values, which by default have the shape of the first operand."""
        sources = tuple(self.entry(self.numbers(one)) for one in operands)
        return self._append((operation, sources), np.shape(operands[0]) if shape is None else shape)

    def add_windows(self, kind: Callable[..., Operation], windows: Indices, **fields: Any) -> Traced:
        """Record an operation, such as a pooling, whose first field says what each unit reads.

        The last axis of `windows` holds the numbers of one unit's inputs, or −1 for padding.
        """
        present = windows >= 0
        sources, places, constants = self._locate(windows[present])
        if len(constants):
            sources, places = (self.entry(windows[present]),), np.arange(len(places))
        table = np.full(windows.shape, -1)
        table[present] = places
        table = table.reshape(*sample_shape(windows.shape[:-1]), -1)
        return self._append((kind(table, **fields), sources), windows.shape[:-1])

    def numbers(self, values: Any) -> Traced:
        """Return traced values as they are, and give new numbers to constants."""
        if isinstance(values, Traced):
            return values
        values = constant("a constant", values)
        return self._append(values.ravel(), values.shape)

    def without(self, numbers: Indices, value: float) -> Indices:
        """Replace by −1 each of these numbers that stands for a constant of this value."""
        for index, entry in enumerate(self.entries):
            if isinstance(entry, np.ndarray) and len(places := np.flatnonzero(entry == value)):
                numbers = np.where(np.isin(numbers, (index << _ENTRY) + places), -1, numbers)
        return numbers

    def entry(self, numbers: Indices) -> int:
        """Find an entry that holds just these values in this order, or else record a selection."""
        flat = np.asarray(numbers).ravel()
        if not len(flat):
            raise NotImplementedError("works on an empty tensor")
        first = int(flat[0]) >> _ENTRY
        is_whole = (
            len(flat) == self._sizes[first] and (flat == (first << _ENTRY) + np.arange(len(flat))).all()
        )
        if is_whole and not isinstance(self.entries[first], np.ndarray):
            return first
        sources, places, constants = self._locate(flat)
        selection: Callable[..., Operation] = OPERATIONS["selection"]
        fields = places.reshape(sample_shape(numbers.shape)), constants if len(constants) else None
        self._append((selection(*fields), sources), numbers.shape)
        return len(self.entries) - 1

    def _locate(self, flat: Indices) -> tuple[tuple[int, ...], Indices, Floats]:
        """Find where some values are stored.

        Returns the entries that hold them, each value's position among those entries followed by the
        constants, and the distinct constants.
        """
        owners, places = np.asarray(flat) >> _ENTRY, np.asarray(flat) & _PLACE
        used = np.unique(owners).tolist()
        stored = {one: entry for one in used if isinstance(entry := self.entries[one], np.ndarray)}
        sources = tuple(one for one in used if one not in stored) or (0,)
        starts, values = np.zeros(used[-1] + 1, np.int64), np.zeros(len(flat))
        starts[list(sources)] = np.cumsum([0, *(self._sizes[one] for one in sources[:-1])])
        for one, entry in stored.items():
            values[owners == one] = entry[places[owners == one]]
        places, fixed = places + starts[owners], np.isin(owners, list(stored))
        constants, which = np.unique(values[fixed], return_inverse=True)
        places[fixed] = sum(self._sizes[one] for one in sources) + which
        return sources, places, constants

    def _append(self, entry: tuple[Operation, tuple[int, ...]] | Floats | None, shape: Shape) -> Traced:
        first, size = len(self.entries) << _ENTRY, math.prod(shape)
        self.entries.append(entry)
        self._sizes.append(size)
        return np.arange(first, first + size).reshape(shape).view(Traced)


def broadcast(*operands: Any) -> list[Any]:
    """Broadcast traced values and constants to arrays of one shape."""
    arrays = [one if isinstance(one, Traced) else constant("a constant", one) for one in operands]
    return list(np.broadcast_arrays(*arrays, subok=True))
