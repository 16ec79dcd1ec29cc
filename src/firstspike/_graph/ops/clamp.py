"""`clamp`, `Hardtanh` and `ReLU6` limit values to a range, and are read as `Clamp`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from firstspike._graph.operation import Operation, Shape, reads
from firstspike._graph.ops.maximum import extreme
from firstspike._graph.stages import Lowering, Stage
from firstspike._graph.tape import Tape, Traced
from firstspike._support.arrays import Indices


@dataclass(frozen=True, eq=False)
class Clamp(Operation):
    """The layer limits values to a range. A unit's state is 0 up to `low`, 1 up to `high`, and 2 above."""

    low: float | None = None
    high: float | None = None

    kind = "clamp"
    title = "clamp"

    def output_shape(self, *shapes: Shape) -> Shape:
        ends = [end for end in (self.low, self.high) if end is not None]
        if not (ends and all(map(math.isfinite, ends)) and ends == sorted(ends)):
            raise ValueError(f"it needs a finite low or high, in that order, not {self.low} and {self.high}")
        return shapes[0]

    def lower(self, lowering: Lowering, *sources: Indices) -> Indices:
        (nodes,) = sources
        if self.low is not None:
            nodes = lowering.add_hinges(nodes, 0.0, self.low)
        return nodes if self.high is None else lowering.add_hinges(nodes, 1.0, self.high, 0.0)

    def pattern(self, shape: Shape, stages: Sequence[Stage], states: Sequence[np.ndarray]) -> np.ndarray:
        return self.knots_passed(shape, stages, states) + (self.low is None)

    def gives_times(self, takes_times: bool) -> bool:
        return takes_times

    def forward(self, *x: Tensor) -> Tensor:
        return x[0].clamp(self.low, self.high)


@reads("clamp", "clip", "clamp_min")
def clamp(tape: Tape, input: Any, min: Any = None, max: Any = None) -> Traced:
    ends = [end for end in (min, max) if end is not None]
    if not isinstance(input, Traced) or any(
        isinstance(end, Traced) or math.prod(np.shape(end)) > 1 for end in ends
    ):
        raised = input if min is None else extreme(False, tape, input, other=min)
        return raised if max is None else extreme(True, tape, raised, other=max)
    low, high = -math.inf if min is None else float(min), math.inf if max is None else float(max)
    # Where the ends cross, torch gives the upper one.
    low = high if low > high else low
    if not (low < math.inf and high > -math.inf):
        raise NotImplementedError(f"has the ends {min} and {max}, which leave no finite value")
    closed = None if low == -math.inf else low, None if high == math.inf else high
    return input if closed == (None, None) else tape.add(Clamp(*closed), input)


@reads("clamp_max")
def _cap(tape: Tape, input: Any, max: Any) -> Traced:
    return clamp(tape, input, None, max)


@reads("hardtanh")
def _hardtanh(
    tape: Tape, input: Traced, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Traced:
    return clamp(tape, input, min_val, max_val)


@reads("relu6")
def _relu6(tape: Tape, input: Traced, inplace: bool = False) -> Traced:
    return clamp(tape, input, 0.0, 6.0)
