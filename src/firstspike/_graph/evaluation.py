"""One evaluator carries values, intervals, errors or gradients through the stages of a network."""

from collections.abc import Callable
from typing import Any, Protocol

from torch import Tensor

from firstspike._graph.intervals import Arithmetic, Interval
from firstspike._graph.primitives import Spiking
from firstspike._graph.stages import Gather, Stage
from firstspike._modules.sequence import check_affine_input

_VALUES_AT_ONCE = 1 << 18


class Staged(Protocol):
    """Anything with stages and a result can be evaluated, such as a description or a slice."""

    @property
    def stages(self) -> tuple[Stage, ...]: ...

    @property
    def result(self) -> Gather: ...


def forward(stage: Stage, x: Tensor) -> Tensor:
    """Compute a stage's values from its inputs `x`, in their dtype and on their device."""
    if stage.primitive.is_affine:
        check_affine_input(x, stage.layer)
    # Autocast lowers what a matrix product returns, but not the weights of the next stage.
    return stage.primitive.forward(x).to(x.dtype)


def evaluate(
    network: Staged, inputs: Any, step: Callable[[Stage, Any], Any] = forward, result: Gather | None = None
) -> Any:
    """Run `step` on each stage in turn, and return what it gives for the outputs.

    `step` gets a stage and what is known of its inputs, and returns the same for its units. That is a tensor
    or an array with nodes on its last axis, and it is kept only while a later stage needs it. `result` picks
    other nodes to return than the outputs.
    """
    result = network.result if result is None else result
    stages = network.stages
    last_reader = {block: stage.index for stage in stages for block in stage.reads.blocks}
    last_reader.update(dict.fromkeys(result.blocks, len(stages)))
    blocks = {0: inputs}
    for stage in stages:
        blocks[stage.index + 1] = step(stage, stage.reads.of(blocks))
        for block in stage.reads.blocks:
            if last_reader[block] == stage.index:
                del blocks[block]
    return result.of(blocks)


def every_node(network: Staged) -> Gather:
    """Make the `result` with which `evaluate` returns the inputs and the units of all stages."""
    return Gather(tuple(range(len(network.stages) + 1)), None)


def bounds(stage: Stage, ends: Tensor, arithmetic: Arithmetic, **options: Any) -> Tensor:
    """Compute the interval `[2, rows, units]` of a stage's units from the interval of its inputs."""
    if stage.primitive.is_affine:
        silent = ends.isposinf().all(0) & ~Interval(*ends).unknown()
        check_affine_input(ends[0].where(silent, 0), stage.layer)
    return stage.primitive.bounds(Interval(*ends), arithmetic, **options).stacked()


def rows_at_once(network: Staged, by_synapse: bool = False) -> int:
    """Choose how many samples to evaluate together, so that they stay in the processor's cache."""
    rooms = [max(stage.primitive.room, len(stage.sources)) for stage in network.stages]
    rooms += [
        one.weight.size
        for stage in network.stages
        if by_synapse and isinstance(one := stage.primitive, Spiking)
    ]
    room = max(rooms, default=1)
    # A spiking convolution has so many stages that calling them would take longer than their work.
    heard = sum(len(stage.sources) + len(stage.nodes) for stage in network.stages)
    for_many_stages = min(len(network.stages) // 4, 256, 64 * _VALUES_AT_ONCE // max(heard, room))
    return max(_VALUES_AT_ONCE // room, min(16, 64 * _VALUES_AT_ONCE // room), for_many_stages, 1)
