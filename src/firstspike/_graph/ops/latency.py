"""The module `LatencyCode` and the function `latency_code` are both read as `Latency`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import nn

from firstspike._graph.operation import (
    Operation,
    Shape,
    check_array,
    check_counts,
    check_size,
    in_rows,
    reads,
)
from firstspike._graph.primitives import Coder
from firstspike._graph.stages import Lowering, Stage, like_sources
from firstspike._graph.tape import Tape, Traced, constant
from firstspike._modules.coding import LatencyCode, check_duration
from firstspike._support.arrays import Floats, Indices
from firstspike._support.coercion import as_floats


@dataclass(frozen=True, eq=False)
class Latency(Operation):
    """The layer applies a `LatencyCode` to each of `rows` equal parts of its source.

    Its states are a clamp's.
    """

    low: Floats
    high: Floats
    zero_spikes: bool = False
    reference: bool = False
    rows: int = 1
    duration: float = 1.0

    kind = "latency"
    title = "latency"

    def output_shape(self, *shapes: Shape) -> Shape:
        check_counts(rows=self.rows)
        check_duration(self.duration)
        check_array("low", self.low, (max(self.low.size, 1),))
        check_array("high", self.high, self.low.shape)
        check_size(shapes[0], in_rows(self.rows, len(self.low)))
        with np.errstate(over="ignore", divide="ignore"):
            spans = self.high - self.low
            if not ((spans > 0) & np.isfinite(spans + 1 / spans)).all():
                raise ValueError("each low must be below its high, by an amount that float64 can divide by")
        return in_rows(self.rows, len(self.low) + self.reference)

    def lower(self, lowering: Lowering, *sources: Indices) -> Indices:
        (nodes,), low, high = sources, np.tile(self.low, self.rows), np.tile(self.high, self.rows)
        references = lowering.add_constants(np.zeros(self.rows)) if self.reference else nodes[:0]
        # One step after the other, so that a value of exactly `low` gives exactly zero.
        if low.any():
            nodes = lowering.add_sums(nodes[:, None], np.ones((len(low), 1)), -low)
        if low.any() or (high != 1).any():
            spans = np.array([Fraction(b) - Fraction(a) for a, b in zip(low, high, strict=True)])
            nodes = lowering.add_sums(nodes[:, None], 1 / (high - low)[:, None], np.zeros(len(low)), spans)
        nodes = lowering.add_hinges(nodes, 1.0, 1.0, 0.0)
        order, latest = like_sources(nodes), self.duration if self.zero_spikes else math.inf
        coder = Coder(np.zeros(len(low)), on_slope=-self.duration, latest=latest)
        times = lowering.add_in_order(coder, nodes[order], order, order)
        return np.hstack([times.reshape(self.rows, -1), references.reshape(self.rows, -1)]).ravel()

    def pattern(self, shape: Shape, stages: Sequence[Stage], states: Sequence[np.ndarray]) -> np.ndarray:
        return self.knots_passed(in_rows(self.rows, len(self.low)), stages, states)

    def gives_times(self, takes_times: bool) -> bool:
        return True

    @property
    def view(self) -> Shape | None:
        return None if self.rows == 1 else self.low.shape

    def module(self, dtype: torch.dtype) -> nn.Module:
        ends = as_floats("low", self.low, dtype), as_floats("high", self.high, dtype)
        return LatencyCode(
            *ends, duration=self.duration, zero_spikes=self.zero_spikes, reference=self.reference
        )


@reads("latency")
def _code(
    tape: Tape, x: Traced, low: Any, high: Any, zero_spikes: bool, reference: bool, duration: float
) -> Traced:
    ends, (*rows, inputs) = (constant("low", low), constant("high", high)), x.shape
    # A reference follows each row, so with it the rows stay apart.
    covered = (inputs,) if reference or ends[0].ndim == 1 else x.shape
    low, high = (np.broadcast_to(end, covered).flatten() for end in ends)
    operation = Latency(low, high, bool(zero_spikes), bool(reference), x.size // len(low), duration)
    return tape.add(operation, x, shape=(*rows, inputs + operation.reference))


@reads("code_shares")
def _code_shares(tape: Tape, values: Traced, duration: float, zero_spikes: bool) -> Traced:
    ends = np.zeros(values.size), np.ones(values.size)
    return tape.add(Latency(*ends, bool(zero_spikes), duration=float(duration)), values)
