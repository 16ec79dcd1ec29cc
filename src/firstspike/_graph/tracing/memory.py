"""The tracer keeps the number of each traced value beside the memory that holds the value.

Views therefore need no attention, and a write in place is seen through all of them.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from firstspike._graph.tape import Tape, Traced
from firstspike._support.arrays import Indices

_CONSTANT = -1


class Unreadable(Exception):
    """This error stands for values that no operation describes.

    It is raised only if they reach the outputs.
    """


class Memory:
    """For each tensor that depends on the input, an array of numbers with the same layout."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._faults: list[Unreadable] = []
        # Each tensor is held, so that no other can come to lie at its address.
        self._numbers: dict[int, tuple[Tensor, Indices]] = {}

    def knows(self, value: Any) -> bool:
        return isinstance(value, Tensor) and address(value) in self._numbers

    def read(self, value: Any) -> Any:
        """Return `Traced` numbers for a tensor that depends on the input, and anything else as it is.

        If one of the tensor's values is unreadable, its error is raised.
        """
        if type(value) in (list, tuple):
            return type(value)(map(self.read, value))
        if isinstance(value, slice):
            return slice(*self.read((value.start, value.stop, value.step)))
        if not self.knows(value):
            return value
        if value.dtype != self._numbers[address(value)][0].dtype:
            raise NotImplementedError(f"reads the bits of values as {value.dtype}")
        numbers = np.array(self._view(value), order="C")
        if (lowest := int(numbers.min(initial=0))) < _CONSTANT:
            raise self._faults[_CONSTANT - 1 - int(numbers[numbers < _CONSTANT].max())]
        if lowest == _CONSTANT:
            if (fixed := numbers == _CONSTANT).all():
                return value
            numbers[fixed] = self._tape.numbers(value.detach().cpu()[torch.from_numpy(fixed)])
        return numbers.view(Traced)

    def write(self, tensor: Tensor, values: Indices | Unreadable | None) -> None:
        """Note what a tensor now holds: traced numbers, unreadable values or, for None, constants."""
        if (
            not tensor.numel()
            or tensor.layout != torch.strided
            or (values is None and not self.knows(tensor))
        ):
            return
        if address(tensor) not in self._numbers:
            size = tensor.untyped_storage().nbytes() // tensor.element_size()
            self._numbers[address(tensor)] = tensor.detach(), np.full(size, _CONSTANT)
        if isinstance(values, Unreadable):
            if values not in self._faults:
                self._faults.append(values)
            self._view(tensor)[...] = _CONSTANT - 1 - self._faults.index(values)
        else:
            self._view(tensor)[...] = _CONSTANT if values is None else values.reshape(tensor.shape)

    def copy(self, source: Tensor, target: Tensor) -> None:
        self.write(target, self._view(source) if self.knows(source) else None)

    def _view(self, tensor: Tensor) -> Indices:
        numbers = self._numbers[address(tensor)][1]
        strides = [numbers.itemsize * step for step in tensor.stride()]
        return np.ndarray(
            tensor.shape, numbers.dtype, numbers, numbers.itemsize * tensor.storage_offset(), strides
        )


def address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0
