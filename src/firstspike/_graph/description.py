"""A `Description` is the graph of a network: layers that each read the input or earlier layers."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, get_args

import numpy as np
import torch

from firstspike._graph.decider import Decider
from firstspike._graph.early_spikes import check_windows
from firstspike._graph.legend import Decision
from firstspike._graph.operation import Operation, Shape
from firstspike._graph.ops.softmax import Softmax
from firstspike._graph.stages import Gather, Lowering, Stage
from firstspike._modules.box import check_box, check_within
from firstspike._support.arrays import Floats, Indices

CoordinateSystem = Literal["time", "exponential"]

INPUT = -1
MAX_VALUES = 2**27


@dataclass(frozen=True, eq=False, repr=False)
class Description:
    """A network as an acyclic graph of operations on float64 arrays. Its last layer gives the outputs.

    Args:
        box: `[inputs, 2]`, the range of each input for which `from_relu` made the network.
        sources: For each layer the earlier ones that it reads, with −1 for the input. By default a chain.
        decision: Whether the `"largest"` or the `"smallest"` output names the class. By default the smallest
            if the outputs are spike times.
        dtype: The coarsest dtype of the module that was read. Witnesses leave room for its rounding.
    """

    inputs: int
    layers: tuple[Operation, ...]
    box: Floats | None = None
    _: KW_ONLY
    sources: tuple[tuple[int, ...], ...] = ()
    decision: Decision | None = None
    dtype: torch.dtype = torch.float64
    shapes: dict[int, Shape] = field(init=False)
    """The shape of one sample at each layer's output, with the input's under `INPUT`."""

    coordinates: ClassVar[CoordinateSystem] = "time"
    """The stages work in these coordinates: spike times, or their exponentials."""

    def __post_init__(self) -> None:
        if self.inputs < 1:
            raise ValueError(f"inputs must be at least 1, not {self.inputs}")
        if not self.layers:
            raise ValueError("the network has no layers")
        if self.decision not in (None, *get_args(Decision)):
            raise ValueError(
                f"decision must be one of {', '.join(get_args(Decision))}, not {self.decision!r}"
            )
        vars(self).update(sources=self.sources or _chain(len(self.layers)), shapes={INPUT: (self.inputs,)})
        values = self.inputs
        for index, layer, sources in self.wiring():
            try:
                self.shapes[index] = self._shape(index, layer, sources)
            except ValueError as error:
                raise ValueError(f"{self.name(index)}: {error}") from None
            if (values := values + math.prod(self.shapes[index])) > MAX_VALUES:
                raise ValueError(f"the layers of a network are limited to {MAX_VALUES:,} values in all")
        if self.box is not None:
            check_box(self.box, self.inputs)

    def _shape(self, index: int, layer: Operation, sources: tuple[int, ...]) -> Shape:
        if not sources or len(sources) != (layer.sources or len(sources)):
            raise ValueError(f"it reads {layer.sources or 'one or more'} of the layers, not {len(sources)}")
        if not INPUT <= min(sources) <= max(sources) < index:
            raise ValueError(
                f"its sources must be {INPUT}, for the input, or earlier layers, not {list(sources)}"
            )
        if isinstance(layer, Softmax) and index + 1 < len(self.layers):
            raise ValueError("it is not piecewise linear, so it must come last")
        return layer.output_shape(*(self.shapes[source] for source in sources))

    def check_within(self, points: Floats, name: str) -> None:
        """Refuse `points [..., inputs]` that do not fit the box or the windows of a converted network."""
        if self.box is not None:
            check_within(self.box, points, name)
        elif strict := {index for index, layer in enumerate(self.layers) if vars(layer).get("strict")}:
            check_windows(self, strict, torch.from_numpy(np.array(points)).reshape(-1, self.inputs), name)

    @property
    def is_converted(self) -> bool:
        """Whether the network has outputs only for some inputs, since `from_relu` made it for those."""
        return self.box is not None or any(vars(layer).get("strict") for layer in self.layers)

    def wiring(self) -> Iterator[tuple[int, Operation, tuple[int, ...]]]:
        """Go through the layers, each with its number and the numbers of its sources."""
        return zip(range(len(self.layers)), self.layers, self.sources, strict=True)

    def name(self, index: int) -> str:
        return f"layer {index} ({self.layers[index].kind})"

    def refusal(self, stage: Stage, what: str) -> ValueError:
        return ValueError(f"{what} cannot handle {self.name(stage.layer)}")

    @property
    def outputs(self) -> int:
        return math.prod(self.shapes[len(self.layers) - 1])

    @property
    def is_chain(self) -> bool:
        return self.sources == _chain(len(self.layers))

    @cached_property
    def gives_times(self) -> bool:
        times = {INPUT: False}
        for index, layer, sources in self.wiring():
            taken = [times[source] for source in sources if source != INPUT]
            times[index] = layer.gives_times(bool(taken) and all(taken))
        return times[len(self.layers) - 1]

    @property
    def smallest_wins(self) -> bool:
        return self.gives_times if self.decision is None else self.decision == "smallest"

    @property
    def decider(self) -> Decider:
        """The decider for the values that the stages compute, which leave a final softmax or sigmoid out."""
        return Decider(self.outputs, self.smallest_wins, self.gives_times)

    @property
    def module_decider(self) -> Decider:
        """The decider for what the network returns as a module, after a final softmax or sigmoid."""
        last = self.layers[-1]
        return replace(self.decider, after_sigmoid=isinstance(last, Softmax) and last.function == "sigmoid")

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self._lowered[0]

    @property
    def nodes(self) -> dict[int, Indices]:
        """The node behind each value of each layer, by the layer's number."""
        return self._lowered[1]

    @property
    def result(self) -> Gather:
        return self._lowered[2]

    @property
    def output_nodes(self) -> Indices:
        return self.nodes[len(self.layers) - 1]

    @property
    def size(self) -> int:
        """The number of nodes: the inputs and the units of all stages."""
        return int(self.stages[-1].nodes[-1]) + 1 if self.stages else self.inputs

    @cached_property
    def _lowered(self) -> tuple[tuple[Stage, ...], dict[int, Indices], Gather]:
        lowering, nodes = Lowering(self.inputs), {INPUT: np.arange(self.inputs)}
        for lowering.layer, layer, sources in self.wiring():
            nodes[lowering.layer] = layer.lower(lowering, *(nodes[source] for source in sources))
        return tuple(lowering.stages), nodes, lowering.gather(nodes[lowering.layer])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lowered"}

    def __repr__(self) -> str:
        return f"Description({self.inputs} inputs: {', '.join(layer.kind for layer in self.layers)})"


def _chain(layers: int) -> tuple[tuple[int, ...], ...]:
    return tuple((index,) for index in range(INPUT, layers - 1))
