"""Arithmetic between values and constants is read as `Scaling`."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from firstspike._graph.operation import Operation, Shape, check_array, check_size, reads
from firstspike._graph.stages import Lowering
from firstspike._graph.tape import Tape, Traced, broadcast, constant
from firstspike._modules.sequence import Rescale
from firstspike._support.arrays import Floats, Indices
from firstspike._support.coercion import as_floats


class Diagonal(Operation):
    """The base of layers that compute `scale · x + shift` for each value. They fold into neighbours."""

    is_affine = True

    @abstractmethod
    def factors(self) -> tuple[Floats, Floats]:
        """Return the scale and the shift of each value."""

    def by_channel(self, rows: int, channels: int) -> tuple[Floats, Floats] | None:
        """Return the scale and the shift of each channel, for values `[rows, channels, ...]`.

        Returns None if they vary within a channel.
        """
        scale, shift = (one.reshape(rows, channels, -1) for one in self.factors())
        is_even = all((one == one[:1, :, :1]).all() for one in (scale, shift))
        return (scale[0, :, 0], shift[0, :, 0]) if is_even else None

    def then(self, following: Operation) -> Operation | None:
        if not isinstance(following, Diagonal):
            return None
        (scale, shift), (next_scale, next_shift) = self.factors(), following.factors()
        return Scaling(next_scale * scale, next_scale * shift + next_shift)


@dataclass(frozen=True, eq=False)
class Scaling(Diagonal):
    scale: Floats
    shift: Floats

    kind = "scaling"

    def output_shape(self, *shapes: Shape) -> Shape:
        check_array("scale", self.scale, (self.scale.size,))
        check_array("shift", self.shift, self.scale.shape)
        check_size(shapes[0], self.scale.shape)
        return shapes[0]

    def factors(self) -> tuple[Floats, Floats]:
        return self.scale, self.shift

    def lower(self, lowering: Lowering, *sources: Indices) -> Indices:
        return lowering.add_sums(sources[0][:, None], self.scale[:, None], self.shift)

    def module(self, dtype: torch.dtype) -> nn.Module:
        return Rescale(as_floats("scale", self.scale, dtype), as_floats("shift", self.shift, dtype))


def scaled(tape: Tape, x: Traced, scale: Any = 1.0, shift: Any = 0.0) -> Traced:
    x, scale, shift = broadcast(x, constant("other factor", scale), shift)
    return tape.add(Scaling(np.array(scale).ravel(), np.array(shift).ravel()), x)


@reads("mul", "rmul", "imul", "multiply")
def multiply(tape: Tape, input: Any, other: Any, shift: Any = 0.0) -> Traced:
    return (
        scaled(tape, input, other, shift) if isinstance(input, Traced) else scaled(tape, other, input, shift)
    )


@reads("div", "divide", "true_divide", "truediv", "itruediv", "idiv")
def _divide(tape: Tape, input: Any, other: Any, *, rounding_mode: str | None = None) -> Traced:
    if rounding_mode is not None:
        raise NotImplementedError("rounds, so it is not continuous")
    with np.errstate(divide="ignore"):
        return scaled(tape, input, 1 / constant("divisor", other))


@reads("neg", "negative")
def _negate(tape: Tape, input: Traced) -> Traced:
    return scaled(tape, input, -1.0)
