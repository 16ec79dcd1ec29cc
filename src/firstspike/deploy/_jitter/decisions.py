"""What a network decides, as pairs of outputs of which one must stay below the other."""

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from firstspike._graph.decider import Decider
from firstspike._graph.description import Description
from firstspike._graph.evaluation import evaluate
from firstspike._graph.intervals import Arithmetic
from firstspike._graph.ops.softmax import Softmax
from firstspike._graph.reading import TracedNetwork, read_for
from firstspike._support.coercion import as_floats
from firstspike.deploy._jitter.spikes import JitteredSpikes
from firstspike.deploy._samples import spiking_stages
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
    wide: bool = False
    """Whether the module computes in float64, as it does for times that its own dtype would merge."""

    def about(self, x: Any) -> "Question":
        given = as_floats("x", x, None)
        wide = as_times("x", given, self.reading.dtype).dtype == torch.float64
        return replace(self, wide=wide and "float16" not in str(getattr(x, "dtype", "")))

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
        rooms = (stage.primitive.room for stage in self.reading.stages)
        room = max(rows.shape[1], len(self.spikes.jittered), values_per_row, *rooms)
        return rows.split(max(1, _VALUES_AT_ONCE // room))

    def run_as_module(self, rows: Tensor, shifts: Tensor | None = None) -> Tensor:
        """The outputs for the network's inputs, computed in its own dtype and on its own device."""

        def own(values: Tensor) -> Tensor:
            return values if self.wide else values.to(self.reading.dtype).to(self.reading.device)

        given = evaluate(self.spikes.still, own(rows))
        return self.spikes.outputs(given, None if shifts is None else own(shifts)).cpu().double()


def ask(network: nn.Module | Description, x: Any, decision: Decision | None, every_neuron: bool) -> Question:
    reading = read_for(network, x)
    _check_softmax(reading)
    decision = _usual_decision(reading.description) if decision is None else decision
    if decision not in get_args(Decision):
        raise ValueError(f"decision must be one of {', '.join(get_args(Decision))}, not {decision!r}")
    return Question(reading, JitteredSpikes.of(reading, every_neuron), decision, reading.arithmetic())


def obstacle_to_proof(reading: TracedNetwork) -> ValueError | None:
    """Why no radius can be certified. The search needs no proof."""
    for stage, neurons in spiking_stages(reading.stages):
        if neurons.is_signed:
            return reading.refusal(
                stage.layer,
                f"layer {stage.layer} has negative weights, so the least jitter can move one of its spikes "
                "by any amount; only spiking layers without negative weights can be certified",
            )
        if neurons.response.decay:
            return reading.refusal(
                stage.layer,
                f"layer {stage.layer} has {neurons.response.title}, so its potential falls again and the "
                "least jitter can remove a spike; a certificate needs tau_mem or tau_syn to be infinite",
            )
    return None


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
