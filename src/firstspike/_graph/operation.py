"""Every layer of a graph is an `Operation`. docs/architecture.md shows how to add one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from firstspike._graph.stages import Lowering, Stage
from firstspike._runtime.recording import recorded_whole
from firstspike._support.arrays import Floats, Indices
from firstspike._support.coercion import as_floats

Shape = tuple[int, ...]
Reader = TypeVar("Reader", bound=Callable[..., Any])

OPERATIONS: dict[str, type["Operation"]] = {}
"""Every class of operation is registered here under its `kind`."""
READERS: dict[str, Callable[..., Any]] = {}
"""Every reader is registered here under the name of its torch function, without outer underscores."""


class Operation(ABC):
    """One layer of a graph.

    A subclass is a frozen dataclass, whose fields are the layer's entry in a file. Arrays are float64 or
    int64. An operation takes the values of its sources in row-major order, whatever their shapes, so a
    reshape needs no layer.
    """

    kind: ClassVar[str]
    """The operation's name in files and messages."""
    title: ClassVar[str] = ""
    """The operation's name in figures. Only an operation with states has one."""
    sources: ClassVar[int | None] = 1
    """The number of layers that the operation reads, or None for any number from one."""
    is_affine: ClassVar[bool] = False
    """Whether the operation would turn a silent neuron into NaN."""
    spikes: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            OPERATIONS[cls.kind] = cls

    def output_shape(self, *shapes: Shape) -> Shape:
        """Work out the shape of one sample's output from the shapes of the sources.

        A `ValueError` says which field is wrong, or does not fit the sources.
        """
        return shapes[0]

    @abstractmethod
    def lower(self, lowering: Lowering, *sources: Indices) -> Indices:
        """Add the layer's stages, given the nodes of each source, and return the nodes of its values."""

    def pattern(self, shape: Shape, stages: Sequence[Stage], states: Sequence[np.ndarray]) -> np.ndarray:
        """Arrange the states of the layer's stages as users see them. By default each unit has one entry."""
        whole = np.empty(math.prod(shape), states[0].dtype)
        whole[stages[0].rows] = states[0]
        return whole.reshape(shape)

    def knots_passed(self, shape: Shape, stages: Sequence[Stage], states: Sequence[np.ndarray]) -> np.ndarray:
        """Count, for each value, the stages in which its unit is on. A clamp's state is such a count."""
        passed = (
            Operation.pattern(self, shape, [stage], [on]) for stage, on in zip(stages, states, strict=True)
        )
        return sum(passed, np.zeros(shape, np.int64))

    def then(self, following: "Operation") -> "Operation | None":
        """Fold the following operation into this one, or return None if the two do not fold."""
        return None

    def after(self, earlier: "Operation") -> "Operation | None":
        """Fold the earlier operation into this one, or return None if the two do not fold."""
        return None

    def gives_times(self, takes_times: bool) -> bool:
        """Say whether the layer's values are spike times, given whether its inputs are."""
        return self.spikes

    @property
    def view(self) -> Shape | None:
        """The shape in which the layer's module takes a sample, or None if it takes it flat.

        If a sample holds several blocks of this shape, they go into the batch.
        """
        return None

    def module(self, dtype: torch.dtype) -> nn.Module:
        """Make a trainable module for the layer. An operation with nothing to learn needs only `forward`."""
        return Fixed(self)

    def forward(self, *x: Tensor) -> Tensor:
        raise NotImplementedError


class Fixed(nn.Module):
    """The torch module of an operation that has nothing to learn."""

    def __init__(self, operation: Operation) -> None:
        super().__init__()
        self.operation, self.is_affine = operation, operation.is_affine

    def forward(self, *x: Tensor) -> Tensor:
        return _apply_operation(self.operation, *x).flatten(1)

    def extra_repr(self) -> str:
        return self.operation.kind


def reads(*names: str) -> Callable[[Reader], Reader]:
    """Register a *reader*: a function that puts calls of these torch functions on a `Tape`.

    The reader gets the tape and the call's arguments, with `Traced` values in place of the tensors that
    depend on the input. It returns the `Traced` values of the result. An argument that it does not list is
    refused.
    """

    def register(reader: Reader) -> Reader:
        READERS.update(dict.fromkeys(names, reader))
        return reader

    return register


@recorded_whole
def _apply_operation(operation: Operation, *x: Tensor) -> Tensor:
    return operation.forward(*x)


@reads("apply_operation")
def _read_operation(tape: Any, operation: Operation, *x: Any) -> Any:
    return tape.add(operation, *x, shape=operation.output_shape(*(one.shape for one in x)))


def parameter(name: str, values: Floats, dtype: torch.dtype) -> nn.Parameter:
    return nn.Parameter(as_floats(name, values, dtype).contiguous())


def check_array(name: str, values: Floats, shape: Shape) -> None:
    if values.shape != shape:
        raise ValueError(f"{name} has shape {list(values.shape)}, but needs {list(shape)}")
    if not np.isfinite(values).all():
        raise ValueError(f"{name} holds NaN or infinity")


def check_counts(least: int = 1, **counts: int | Shape) -> None:
    for name, value in counts.items():
        if min(value if isinstance(value, tuple) else (value,), default=least) < least:
            raise ValueError(f"{name} must be at least {least}, not {value}")


def check_size(shape: Shape, needed: Shape) -> None:
    if math.prod(shape) != math.prod(needed):
        raise ValueError(f"its input has shape {list(shape)}, but it needs {list(needed)}")


def check_places(name: str, places: Indices, count: int, least: int = 0) -> None:
    if not places.ndim or not places.size or places.min() < least or places.max() >= count:
        raise ValueError(f"{name} must hold at least one number, and all from {least} to {count - 1}")


def matrix_rows(weight: Floats, shape: Shape, rows: int, more_columns: int = 0) -> int:
    """Check a matrix that acts on each of `rows` equal parts of a source, and return its height."""
    check_counts(rows=rows)
    if weight.ndim != 2 or not weight.size:
        raise ValueError(f"weight must be a matrix with at least one entry, not of shape {weight.shape}")
    if math.prod(shape) % rows:
        raise ValueError(f"its input of shape {list(shape)} does not make {rows} rows")
    check_array("weight", weight, (len(weight), math.prod(shape) // rows + more_columns))
    return len(weight)


def in_rows(rows: int, *shape: int) -> Shape:
    """Put an axis of `rows` before a shape, unless there is only one row."""
    return shape if rows == 1 else (rows, *shape)
