"""Reading a torch module gives its graph, together with what the graph leaves out about the module."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from threading import RLock
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from firstspike._graph.description import INPUT, Description
from firstspike._graph.evaluation import evaluate
from firstspike._graph.folding import fold
from firstspike._graph.image_layout import other_layout_in, rearranged
from firstspike._graph.intervals import Arithmetic
from firstspike._graph.legend import legend_of
from firstspike._graph.operation import Shape
from firstspike._graph.ops import Dropout
from firstspike._graph.ops.convolution import Convolution
from firstspike._graph.ops.scaling import Diagonal
from firstspike._graph.ops.softmax import Softmax
from firstspike._graph.snapshot import snapshot
from firstspike._graph.stages import Gather, Stage
from firstspike._graph.tracing.agreement import check_agreement
from firstspike._graph.tracing.decision import decision_of
from firstspike._graph.tracing.input_shapes import (
    shapes_of_input,
    shapes_of_point,
    shapes_of_samples,
    trace_any,
)
from firstspike._graph.tracing.places import Place, own_frames
from firstspike._graph.tracing.trace import Subject
from firstspike._modules.box import box_of, boxes_unchecked, check_within
from firstspike._modules.chains import chain_of
from firstspike._support.arrays import Floats
from firstspike._support.coercion import as_floats
from firstspike.neuron._cpu import compiling_reluctantly

# A call on made-up values may change the network until it is undone.
_ONE_AT_A_TIME = RLock()
_LAST_READ = WeakKeyDictionary[nn.Module, tuple[Shape, list[Any], Description]]()
_CPU = torch.device("cpu")


@dataclass(frozen=True, eq=False)
class TracedNetwork:
    """A module's graph, with its unfolded steps, dtypes and device.

    Like a description it can be evaluated, and it then takes the module's own steps.
    """

    description: Description
    steps: Description
    """The same function as `description`, before folding."""
    layer_of: tuple[int | None, ...]
    """The layer of the description into which each step went."""
    input_shape: Shape
    flatten: nn.Flatten | None = None
    """The first layer of a chain, if it flattens."""
    dtypes: frozenset[torch.dtype] = frozenset([torch.float64])
    dtype: torch.dtype = torch.float64
    """The dtype of the module's first stored float."""
    device: torch.device = _CPU
    places: tuple[Place, ...] = ()
    """Where in the module each step is computed. A description has no places."""
    image_shape: Shape | None = None
    """The shape of the images that the network takes, if its legend states one."""

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        """The stages of the steps, each under the number of its layer in the description."""
        return tuple(replace(stage, layer=self.layer_of[stage.layer] or 0) for stage in self.steps.stages)

    @property
    def modules(self) -> tuple[nn.Module, ...]:
        """The innermost module that was running at each step."""
        return tuple(place.module for place in self.places) or (nn.Identity(),) * len(self.layer_of)

    @property
    def result(self) -> Gather:
        return self.steps.result

    def refusal(self, layer: int, cause: str) -> ValueError:
        """Make an error about a layer of the description, which says where the module computes it."""
        place = self.places[self.layer_of.index(layer)] if self.places else None
        known = place is not None and (place.line or place.path not in ("", str(layer)))
        return ValueError(f"{cause}. In the module it is {place}" if known else cause)

    def arithmetic(self) -> Arithmetic:
        """Describe how the module rounds under torch's present settings."""
        convolves = any(isinstance(step, Convolution) for step in self.steps.layers)
        return Arithmetic.now(self.dtypes, self.device, convolves)

    def inner_boxes(self) -> list[tuple[int, Floats]]:
        """List the first step and the box of each converted network that comes after other steps."""
        return [(index, box) for index, source, box in _boxes(self.steps, self.places) if source != INPUT]

    def checked_samples(self, x: Any, dtype: torch.dtype | None = torch.float64) -> Tensor:
        """Convert `x` to `[..., inputs]`, and refuse it if the network does not take it.

        With None as the `dtype`, float32 stays float32.
        """
        x, inputs = self.flattened(as_floats("x", x, dtype)), self.description.inputs
        if x.shape[-1:] != (inputs,):
            raise ValueError(
                f"x has shape {list(x.shape)}, but needs [..., {str(list(self.input_shape))[1:]}"
            )
        if x.numel() and not x.min() > -math.inf:
            raise ValueError("x holds NaN or -inf")
        for index, box in self.inner_boxes():
            source = self.steps.sources[index][0]
            before = replace(
                self.steps, layers=self.steps.layers[: source + 1], sources=self.steps.sources[: source + 1]
            )
            values = evaluate(before, x.double().reshape(-1, inputs))
            check_within(box, values.numpy(), "x, where it reaches the converted network")
        if self.description.is_converted:
            self.description.check_within(x.double().numpy(), "x")
        return x

    def flattened(self, x: Tensor) -> Tensor:
        if layout := other_layout_in(x.shape, self.image_shape):
            return rearranged(x.flatten(-len(layout)), layout, self.image_shape)
        if (flatten := self.flatten) is not None and x.ndim >= (2 if flatten.start_dim == -2 else 3):
            return x.flatten(flatten.start_dim, flatten.end_dim)
        if x.shape[-len(self.input_shape) :] == self.input_shape:
            return x.flatten(-len(self.input_shape))
        # Images, for a network that takes them flat. One channel belongs to the image, unless it is the
        # batch.
        starts = [
            start for start in (*range(1, x.ndim), 0) if math.prod(x.shape[start:]) == self.description.inputs
        ]
        return x.flatten(starts[0]) if starts and x.shape[-1:] != (self.description.inputs,) else x


def describe(network: nn.Module | Description, input_shape: Sequence[int] | None = None) -> Description:
    """Describe a network as a graph of operations on float64 arrays, checked against its outputs.

    It may be any module in eval mode that takes one batch, has a fixed flow of control and is piecewise
    linear. Normalisation is folded into a neighbouring layer where there is one. Every other value is the
    float that the network's next call would use, after hooks, pruning and parametrisations. It is called on
    made-up values, and left as it was.

    Args:
        input_shape: That of one input, such as `(3, 32, 32)`, where the network does not show it.

    >>> describe(nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU()).eval())
    Description(3 inputs: affine, relu)
    """
    return network if isinstance(network, Description) else _noted(_within_boxes(read(network, input_shape)))


def describe_at(network: nn.Module | Description, shape: Shape) -> Description:
    """Describe a network that is to take a point of this shape. The caller checks the point's size."""
    if isinstance(network, Description):
        return network
    if (state := snapshot(network)) is None:
        return _noted(_within_boxes(read_at(network, shape)))
    known = _LAST_READ.get(network)
    if known is None or known[:2] != (shape, state):
        known = _LAST_READ[network] = shape, state, _within_boxes(read_at(network, shape))
    return _noted(known[2])


def read_at(network: nn.Module | Description, shape: Shape) -> TracedNetwork:
    """Read a network that is to take a point of this shape."""
    if other_layout_in(shape, stated := legend_of(network).image_shape):
        raise ValueError(
            f"the input has shape {list(shape)}, but the network takes images of shape {list(stated or ())}; "
            "move the channels to the other end"
        )
    return _read(network, shapes_of_point(shape))


def read(network: nn.Module | Description, input_shape: Sequence[int] | None = None) -> TracedNetwork:
    """Read a network, given the shape of one input where the network does not show it."""
    if input_shape is None:
        return _read(network, [])
    shape = np.atleast_1d(input_shape)
    if shape.ndim != 1 or shape.dtype.kind not in "iu" or not shape.size or shape.min() < 1:
        raise ValueError(
            f"input_shape must hold whole numbers from 1, such as (3, 32, 32), not {input_shape}"
        )
    reading = _read(network, shapes_of_input(tuple(shape.tolist())), int(shape.prod()))
    if reading.description.inputs != shape.prod():
        raise ValueError(
            f"input_shape is {shape.tolist()}, but the network takes {reading.description.inputs} inputs"
        )
    return reading


def read_for(network: nn.Module | Description, x: Any) -> TracedNetwork:
    """Read a network that is to take `x`, which is a batch or a single sample."""
    return _read(
        network, shapes_of_samples(tuple(x.shape if hasattr(x, "shape") else as_floats("x", x).shape))
    )


def _read(
    network: nn.Module | Description, shapes: Sequence[Shape], size: int | None = None
) -> TracedNetwork:
    if isinstance(network, Description):
        description, layer_of = fold(network, network.box, network.decision)
        return TracedNetwork(description, network, layer_of, (network.inputs,))
    with (
        _ONE_AT_A_TIME,
        torch.inference_mode(False),
        torch.no_grad(),
        boxes_unchecked(),
        compiling_reluctantly(),
    ):
        subject = Subject.of(network)
        like = subject.floats[0]
        with torch.autocast(like.device.type, enabled=False):
            trace = trace_any(subject, shapes, size)
            box = next((box for _, source, box in _boxes(trace.steps, trace.places) if source == INPUT), None)
            description, layer_of = fold(trace.steps, box, decision_of(subject, trace))
            # A copy with this field would have to be lowered to stages once more.
            vars(description)["dtype"] = max(trace.dtypes, key=lambda dtype: torch.finfo(dtype).eps)
            flatten = next(
                (one for one in (chain_of(network) or [])[:1] if isinstance(one, nn.Flatten)), None
            )
            fields = trace.input_shape, flatten, trace.dtypes, like.dtype, like.device, trace.places
            reading = TracedNetwork(
                description, trace.steps, layer_of, *fields, legend_of(network).image_shape
            )
            check_agreement(subject, trace, description, reading.arithmetic())
    return reading


def _boxes(steps: Description, places: Sequence[Place]) -> list[tuple[int, int, Floats]]:
    """List each box that a module checks, after the module's first step and the step that feeds it."""
    found, modules = [], [place.module for place in places]
    for index, (module, (source, *_)) in enumerate(zip(modules, steps.sources, strict=False)):
        if (box := box_of(module)) is not None and (source == INPUT or modules[source] is not module):
            while source != INPUT and isinstance(steps.layers[source], Dropout):
                (source,) = steps.sources[source]
            found.append((index, source, box))
    return found


def _noted(description: Description) -> Description:
    if isinstance(last := description.layers[-1], Softmax):
        warnings.warn(
            f"the final {last.function} is left out of the geometry: regions and decisions are the "
            "network's own, and maps give the values that go into it",
            stacklevel=own_frames() + 1,
        )
    return description


def _within_boxes(reading: TracedNetwork) -> Description:
    description = reading.description
    boxes = [
        _before(reading.steps, reading.steps.sources[index][0], box) for index, box in reading.inner_boxes()
    ]
    if not boxes:
        return description
    lows, highs = np.stack([box for box in (description.box, *boxes) if box is not None]).T
    return replace(description, box=np.column_stack([lows.max(1), highs.min(1)]))


def _before(steps: Description, index: int, box: Floats) -> Floats:
    """Find the box of inputs that the steps up to `index` map into `box`. Other shapes are refused."""
    while index != INPUT:
        step, (index, *_) = steps.layers[index], steps.sources[index]
        if isinstance(step, Dropout):
            continue
        if not (isinstance(step, Diagonal) and step.factors()[0].all()):
            raise ValueError(
                "a converted network comes after layers that do more than rescale each input, so there is no "
                "telling which inputs stay within its box; analyse it alone, or convert the whole network"
            )
        scale, shift = step.factors()
        box = np.sort((box - shift[:, None]) / scale[:, None])
    return box
