"""What a network decides, as pairs of outputs of which one must stay below the other."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from firstspike._graph.decider import Decider
from firstspike._graph.description import Description
from firstspike._graph.evaluation import evaluate
from firstspike._graph.intervals import Arithmetic
from firstspike._graph.ops.softmax import Softmax
from firstspike._graph.primitives import Coder, Repeated, Spiking
from firstspike._graph.reading import TracedNetwork, read_for
from firstspike._graph.stages import Stage
from firstspike._support.coercion import as_floats
from firstspike.deploy._jitter.spikes import JitteredSpikes
from firstspike.neuron._precision import as_times

Decision = Literal["largest", "smallest", "first", "order"]

_VALUES_AT_ONCE = 1 << 21


@dataclass(frozen=True, eq=False)
class Question:
    """Does jitter change this decision of this network?"""

    reading: TracedNetwork
    spikes: JitteredSpikes
    decision: Decision
    arithmetic: Arithmetic
    mismatch: float = 0.0
    """The share by which each threshold may be off."""
    wide: bool = False
    """Whether the module computes in float64, as it does for times that its own dtype would merge."""

    def about(self, x: Any) -> "Question":
        given = as_floats("x", x, None)
        wide = as_times("x", given, self.reading.dtype).dtype == torch.float64
        return replace(self, wide=wide and "float16" not in str(getattr(x, "dtype", "")))

    @property
    def is_monotone(self) -> bool:
        """Whether no spike can jump, and none moves further than its inputs do."""
        units = [stage.primitive for stage in self.reading.stages]
        neurons = (one for one in units if isinstance(one, Spiking))
        coders = (one.primitive for one in self.spikes.moving.stages if isinstance(one.primitive, Coder))
        is_signed = any(one.is_signed for one in neurons)
        return not (is_signed or self.has_peaks or any(one.may_jump for one in coders))

    @cached_property
    def has_peaks(self) -> bool:
        """Whether some response falls again."""
        units = (stage.primitive for stage in self.reading.stages)
        return any(isinstance(one, Spiking) and one.response.rise_time < math.inf for one in units)

    def options_for(self, stage: Stage, **options: Any) -> dict[str, Any]:
        """The keywords for the bounds of a stage. Only neurons take any."""
        return (
            {"mismatch": self.mismatch, **options} if isinstance(stage.primitive, Spiking | Repeated) else {}
        )

    @property
    def decider(self) -> Decider:
        """The rule for outputs that have one value for each class. Under `"order"` it is the usual one."""
        usual = self.spikes.decider
        smallest_wins = usual.smallest_wins if self.decision == "order" else self.decision != "largest"
        return Decider(usual.class_count, smallest_wins, usual.are_times)

    def decide(self, outputs: Tensor) -> Tensor:
        """Each row's winner `[rows, 1]`, or its order `[rows, classes]`. The lower index wins a tie."""
        if self.decision == "order":
            return outputs.argsort(dim=1, stable=True)
        return self.decider.scores(outputs).argmax(1, keepdim=True)

    def pairs(self, outputs: Tensor) -> Tensor:
        """Pairs `[rows, classes − 1, 2]`. The decision stands while each first output is below its second."""
        decided = self.decide(outputs)
        if self.decision == "order":
            return torch.stack([decided[:, :-1], decided[:, 1:]], 2)
        others = torch.arange(outputs.shape[1] - 1)
        others = others + (others >= decided)
        pairs = torch.stack([decided.expand_as(others), others], 2)
        return pairs.flip(2) if self.decision == "largest" else pairs

    def chunks(self, rows: Tensor, values_per_row: int = 0) -> tuple[Tensor, ...]:
        rooms = (stage.primitive.room for stage in (*self.reading.stages, *self.spikes.moving.stages))
        room = max(rows.shape[1], len(self.spikes.jittered), values_per_row, *rooms)
        return rows.split(max(1, _VALUES_AT_ONCE // room))

    def run_as_module(
        self, rows: Tensor, shifts: Tensor | None = None, raised: Tensor | None = None
    ) -> Tensor:
        """The outputs for the network's inputs, computed in its own dtype and on its own device."""

        def own(values: Tensor) -> Tensor:
            return values if self.wide else values.to(self.reading.dtype).to(self.reading.device)

        given = evaluate(self.spikes.still, own(rows))
        shifts, raised = (None if one is None else own(one) for one in (shifts, raised))
        return self.spikes.outputs(given, shifts, raised, self.mismatch).cpu().double()


def ask(
    network: nn.Module | Description,
    x: Any,
    decision: Decision | None,
    every_neuron: bool,
    mismatch: float = 0.0,
) -> Question:
    check_mismatch(mismatch)
    reading = read_for(network, x)
    _check_softmax(reading)
    decision = _usual_decision(reading.description) if decision is None else decision
    if decision not in get_args(Decision):
        raise ValueError(f"decision must be one of {', '.join(get_args(Decision))}, not {decision!r}")
    spikes = JitteredSpikes.of(reading, every_neuron)
    return Question(reading, spikes, decision, reading.arithmetic(), float(mismatch))


def check_radius(radius: float) -> None:
    if not 0 <= radius < math.inf:
        raise ValueError(f"the radius of jitter must be finite and at least 0, not {radius}")


def check_mismatch(mismatch: float) -> None:
    if not 0 <= mismatch < 1:
        raise ValueError(f"mismatch must be a share of each threshold, from 0 to below 1, not {mismatch}")


def _check_softmax(reading: TracedNetwork) -> None:
    description = reading.description
    index, last = len(description.layers) - 1, description.layers[-1]
    if isinstance(last, Softmax) and last.function != "sigmoid" and last.classes < description.outputs:
        raise reading.refusal(
            index,
            f"{description.name(index)} takes the outputs in groups of {last.classes}, so it can change "
            "their order and cannot be left out; certify the network without it",
        )


def _usual_decision(description: Description) -> Decision:
    if not description.smallest_wins:
        return "largest"
    return "first" if description.gives_times else "smallest"


def gaps(below: Tensor, above: Tensor, pairs: Tensor) -> Tensor:
    """Each pair's second output, from `above`, less its first, from `below`. Two silent outputs tie."""
    first, second = below.gather(1, pairs[..., 0]), above.gather(1, pairs[..., 1])
    return (second - first).where(first != second, 0)
