"""A spiking convolution puts the same neurons on each patch of a signal or an image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from firstspike._graph.operation import Shape, in_rows, reads
from firstspike._graph.ops.convolution import MAX_PATCH_VALUES, OnPatches
from firstspike._graph.ops.spike import SpikingOperation, neuron_fields, side_by_side, steady_fields
from firstspike._graph.primitives import Spiking
from firstspike._graph.stages import Lowering, Stage
from firstspike._graph.tape import Tape, Traced
from firstspike._graph.windows import per_axis
from firstspike._modules.convolution import SpikeConv1d, SpikeConv2d
from firstspike._modules.steady import SteadyConv2d
from firstspike._support.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class SpikeConvolution(OnPatches, SpikingOperation):
    """A spiking convolution, whose padding never spikes unless it has a time of `rest`.

    The layer's pattern is `[*positions, out, taps]`, with the taps in the order of `weight.flatten(1)`.
    """

    weight: Floats
    threshold: Floats
    size: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    delay: Floats | None = None
    deadline: float | None = None
    rows: int = 1
    tau_mem: float | None = None
    tau_syn: float | None = None
    current: Floats | None = None
    onset: float | None = None
    rest: Floats | None = None
    strict: bool = False

    kind = "spike_convolution"
    sources = None

    def output_shape(self, *shapes: Shape) -> Shape:
        shape = self.checked_shape(self.joined_shape(shapes, self.rows), most_axes=2)
        self.check_neurons()
        if self.current is not None and len(self.size) != 2:
            raise ValueError("a convolution with a current needs two axes")
        if len(shapes) > 1 and any(math.prod(one) % math.prod(self.size) for one in shapes):
            raise ValueError(f"each of its sources must hold whole channels of size {list(self.size)}")
        overlaps = (min(count, 2 * side + 1) for count, side in zip(self.counts, self.padding, strict=True))
        if math.prod(overlaps) * self.weight.size > MAX_PATCH_VALUES:
            raise ValueError(
                f"its weights, once for each overlap with the padding, are limited to {MAX_PATCH_VALUES:,}"
            )
        return shape

    def lower(self, lowering: Lowering, *sources: Indices) -> Indices:
        """Add a stage for each position. Positions that overlap the padding alike share their neurons."""
        weight = self.weight.reshape(len(self.weight), -1)
        delay = None if self.delay is None else self.delay.reshape(weight.shape)
        by_overlap: dict[bytes, Spiking] = {}
        units, reference = [], self.reference(lowering)
        patches = self.patches(np.concatenate(sources))
        if self.rest is not None and any(self.padding):
            at_rest = lowering.add_constants(self.rest).repeat(self.weight[0, 0].size)
            patches = np.where(patches >= 0, patches, at_rest)
        for patch in patches:
            present = patch >= 0
            if (overlap := present.tobytes()) not in by_overlap:
                by_overlap[overlap] = self.neurons(np.where(present, weight, 0.0), self.threshold, delay)
            # Without a synapse, any node can stand for the padding.
            heard = np.where(present, patch, max(patch.max(), sources[0][0]))
            units.append(lowering.add(by_overlap[overlap], np.concatenate([heard, reference])))
        return self.channels_first(np.array(units))

    def pattern(self, shape: Shape, stages: Sequence[Stage], states: Sequence[np.ndarray]) -> np.ndarray:
        *batch, units, taps = states[0].shape
        return np.stack(states, -3).reshape(*batch, *in_rows(self.rows, *self.counts), units, taps)

    def module(self, dtype: torch.dtype, *, signed: bool = False) -> nn.Module:
        if self.onset is not None:
            return self.steady_module(SteadyConv2d, signed=signed, dtype=dtype, **self._layout)
        values = self.weight, self.threshold, self.delay, self.deadline
        return self._class.from_values(
            *values, signed=signed, dtype=dtype, **self._layout, **self.response.constants
        )

    def new_module(self, **options: Any) -> nn.Module:
        return self._class(self.view[0], len(self.weight), self.weight.shape[2:], **self._layout, **options)

    @property
    def _class(self) -> Any:
        return SpikeConv1d if len(self.size) == 1 else SpikeConv2d

    @property
    def _layout(self) -> dict[str, Any]:
        return {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}


@reads("steady_convolution")
def _fire_steadily(tape: Tape, sources: Sequence[Any], *arguments: Any, **resting: Any) -> Traced:
    *values, stride, padding, dilation = arguments
    rows, _, *size = sources[0].shape
    layout = {"size": tuple(size), "stride": stride, "padding": padding, "dilation": dilation, "rows": rows}
    operation = SpikeConvolution(**layout, **steady_fields(*values, **resting))
    operands = side_by_side(sources, rows, 1, tape)
    return tape.add(operation, *operands, shape=(rows, len(operation.weight), *operation.counts))


@reads("spike_convolution")
def _fire(
    tape: Tape,
    t: Any,
    weight: Any,
    threshold: Any,
    delay: Any = None,
    deadline: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    **taus: Any,
) -> Traced:
    fields = neuron_fields(weight, threshold, delay, deadline, **taus)
    if t.ndim < fields["weight"].ndim:
        raise ValueError(f"a convolution got {list(t.shape)}, which is no batch of images")
    layout = {"stride": stride, "padding": padding, "dilation": dilation}
    fields |= {name: per_axis(one, t.ndim - 2) for name, one in layout.items()}
    operation = SpikeConvolution(size=t.shape[2:], rows=len(t), **fields)
    return tape.add(operation, t, shape=(len(t), len(operation.weight), *operation.counts))
