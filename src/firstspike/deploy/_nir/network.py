"""A spiking network as a NIR graph, with what comes before and after its spikes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from firstspike._graph.description import INPUT, Description
from firstspike._graph.evaluation import evaluate, every_node, forward, rows_at_once
from firstspike._graph.folding import plain_chain
from firstspike._graph.legend import legend_of
from firstspike._graph.operation import Operation, Shape
from firstspike._graph.ops import Spike, SpikeConvolution
from firstspike._graph.ops.clamp import Clamp
from firstspike._graph.ops.softmax import Softmax
from firstspike._graph.ops.spike import SpikingOperation
from firstspike._graph.ops.spike_pool import SpikePool
from firstspike._graph.primitives import Extreme, Spiking
from firstspike._graph.reading import TracedNetwork, read
from firstspike._modules.adaptive import WindowShift
from firstspike._modules.events import Events, check_fit
from firstspike._support.arrays import Indices
from firstspike._support.coercion import as_floats
from firstspike.deploy._nir.events import MOST_REPEATS, EventStimulus, check_single_spikes, fired_by
from firstspike.deploy._nir.export import (
    FLOAT32_DRIFT,
    NirExport,
    Stimulus,
    checked_steps,
    timing,
)
from firstspike.deploy._nir.simulators import SimulatorName, importer, made_for, simulator_of
from firstspike.deploy._nir.steps import default_step, step_limits, step_within
from firstspike.deploy._nir.translation import HELD_CONSTANTS, Translation, padding_spikes, planar
from firstspike.deploy._samples import as_rows, spiking_stages
from firstspike.deploy._subgraphs import Subgraph, subgraph

_LATE_SHARE = 0.05
"""Where no bound holds, a run goes on for this much longer than its last exact decision."""
# The most that one float32 addition changes a potential below one.
_ROUNDING = 2.0**-25


@dataclass(frozen=True, eq=False, repr=False)
class NirNetwork(NirExport):
    """A network's spiking layers as a graph. Its encoder and decoder stay outside the simulator."""

    _reading: TracedNetwork = field(kw_only=True)
    _encoder: Subgraph = field(kw_only=True)
    _simulated: Subgraph = field(kw_only=True)
    _decoder: Subgraph = field(kw_only=True)
    _translation: Translation = field(kw_only=True)

    @torch.no_grad()
    def stimulus(self, x: Any, *, every_spike: bool = False) -> Stimulus:
        """The input spikes for samples `x [..., inputs]` or `Events`.

        A run that float32 cannot follow is refused. It ends when each sample has its first output spike, or
        all that a decoder reads. With `every_spike` it goes on until no neuron will fire.
        """
        simulated, (inputs, *sources) = self._simulated, self._translation.sources
        events = x.to("cpu", torch.float64) if isinstance(x, Events) else None
        rows = as_rows(self._reading, x)[0] if events is None else events
        if not len(rows):
            raise ValueError("x holds no samples")
        nodes = torch.cat([self._exact_nodes(chunk) for chunk in rows.split(rows_at_once(simulated))])
        if events is not None:
            first = spiking_stages(simulated.stages)[0][1]
            check_single_spikes(events, first, self.step, importer(simulator_of(self.graph)))
        heard, senders = (nodes[:, inputs.nodes], None) if events is None else events.padded()
        shape = self._translation.shape
        clocks = torch.tensor(self._translation.clocks, dtype=torch.float64).repeat_interleave(
            math.prod(shape[1:])
        )
        channels = torch.cat([heard, clocks.expand(len(rows), -1)], 1)
        start = self._translation.start(pad(channels, (0, 1), value=math.inf).amin(1).nan_to_num(posinf=0))
        outputs = nodes[:, _outputs(simulated)]
        if every_spike:
            awaited = nodes[:, simulated.inputs :]
        else:
            after = (stage.primitive for stage in self._decoder.stages)
            is_a_race = self._reading.description.smallest_wins and all(
                isinstance(one, Extreme) and one.sign < 0 for one in after
            )
            awaited = evaluate(self._decoder, outputs).amin(1, keepdim=True) if is_a_race else outputs
        steps = self._steps(float((awaited - start[:, None]).nan_to_num(posinf=0).max()) / self.step)
        self._check_drift(nodes, start + steps * self.step, steps, events)
        input_steps, fields = (
            ((channels - start[:, None]) / self.step).round(),
            (
                start,
                steps,
                {source.name: nodes[:, source.nodes] for source in sources},
                self._reading.description.decider.classes(evaluate(self._decoder, outputs)),
            ),
        )
        if senders is None:
            return Stimulus(input_steps.unflatten(1, shape), *fields)
        senders = torch.cat([senders, torch.arange(simulated.inputs, shape[0]).expand(len(rows), -1)], 1)
        return EventStimulus(input_steps, *fields, input_channels=senders, channels=shape[0])

    def _exact_nodes(self, x: Tensor | Events) -> Tensor:
        """The times of the graph's inputs and neurons. With events, the inputs have none."""
        simulated = self._simulated
        if not isinstance(x, Events):
            return evaluate(simulated, evaluate(self._encoder, x), result=every_node(simulated))
        if self._translation.repeats == 1:
            raise ValueError(
                "this graph takes one spike of each input; to export a network for events, give its legend "
                "the input_kind 'events' with set_legend"
            )
        check_fit(x, simulated.inputs)
        (first, neurons), *_ = spiking_stages(simulated.stages)
        times, never = fired_by(x, neurons), torch.full(x.shape, math.inf, dtype=torch.float64)
        return evaluate(
            simulated,
            never,
            lambda one, heard: times if one is first else forward(one, heard),
            every_node(simulated),
        )

    def decode(self, times: dict[str, Any]) -> Tensor:
        """The network's outputs `[samples, outputs]` from the spike times of its populations."""
        if _outputs(self._simulated).min() < self._simulated.inputs:
            raise ValueError("an output of this graph is one of its inputs, which no population holds")
        return evaluate(self._decoder, self._output_spikes(times, math.inf))

    def _output_spikes(self, times: dict[str, Any], inputs: Tensor | float) -> Tensor:
        _, *sources = self._translation.sources
        given = [as_floats(source.name, times[source.name], torch.float64) for source in sources]
        nodes = given[0].new_empty(len(given[0]), int(self._simulated.stages[-1].nodes[-1]) + 1)
        nodes[:, : self._simulated.inputs] = inputs
        for source, values in zip(sources, given, strict=True):
            nodes[:, source.nodes] = values
        return nodes[:, _outputs(self._simulated)]

    def _decisions(self, stimulus: Stimulus, times: dict[str, Tensor]) -> Tensor:
        inputs = (
            stimulus.input_steps.flatten(1)[:, : self._simulated.inputs] * self.step + stimulus.start[:, None]
        )
        spikes = self._output_spikes(times, math.inf if isinstance(stimulus, EventStimulus) else inputs)
        decisions = torch.full((len(inputs),), -1)
        needs_all = any(stage.primitive.is_affine for stage in self._decoder.stages)
        complete = spikes.isfinite().all(1) | (not needs_all)
        outputs = evaluate(self._decoder, spikes[complete])
        decisions[complete] = self._reading.description.decider.classes(outputs)
        return decisions

    def _steps(self, awaited: float) -> int:
        sources = self._translation.sources
        late = 0.0 if all(source.is_bounded for source in sources) else _LATE_SHARE * awaited
        steps = checked_steps(awaited + late + max(one.spread for one in sources) + len(sources), self.step)
        if steps > self._translation.longest_run:
            raise ValueError(
                f"the run needs {steps:,} steps, and a leaky neuron's inhibition keeps it from firing twice "
                f"for only {self._translation.longest_run:,}, which is {HELD_CONSTANTS} time constants"
            )
        return steps

    def _check_drift(self, nodes: Tensor, ends: Tensor, steps: int, events: Events | None) -> None:
        """How far a spike with a bound moves if the potential is rounded the same way in every step."""
        bounded = np.zeros(nodes.shape[1], bool)
        for source in self._translation.sources:
            bounded[source.nodes] = source.is_bounded
        for stage, neurons in spiking_stages(self._simulated.stages):
            if bounded[stage.nodes[0]]:
                raised = replace(neurons, threshold=neurons.threshold * (1 + steps * _ROUNDING))
                exact, late = nodes[:, stage.nodes], raised.forward(nodes[:, stage.sources])
                late = late if events is None or stage.index else fired_by(events, raised)
                drift = float((late - exact).where(exact < ends[:, None], 0).max()) / self.step
                if drift > FLOAT32_DRIFT:
                    raise ValueError(
                        f"over {steps:,} steps of {self.step:.3g}, float32 rounding could move a spike of "
                        f"layer {stage.layer} by {drift:.2g} steps; use a longer step"
                    )


def network_to_nir(
    network: nn.Module | Description,
    step: float | None,
    simulator: SimulatorName,
    input_shape: Sequence[int] | None,
) -> NirNetwork:
    reading = read(network, input_shape)
    whole = plain_chain(reading.description) or reading.description
    spiking = spiking_stages(whole.stages)
    first, end = spiking[0][0].layer, spiking[-1][0].layer + 1
    _check_ends(reading, whole, first, end)
    encoder, simulated, decoder = _subgraphs(whole, first, end)
    limits = step_limits(simulated, importer(simulator))
    if step is None:
        step = default_step(legend_of(network), simulated, whole.layers[:end], limits)
    step = step_within(step, limits)

    layers = whole.layers[first:end]
    convolved = {index for index in range(first, end) if isinstance(whole.layers[index], SpikeConvolution)}
    # A convolution is one population, and any other layer has one for each of its stages.
    populated = [*convolved, *(stage.layer for stage, _ in spiking if stage.layer not in convolved)]
    clocks = sum(_clock_count(whole.layers[index]) for index in populated)
    clocks += sum(map(_is_a_hold, layers))
    repeats = 1
    if legend_of(network).input_kind == "events":
        _check_takes_events(whole)
        repeats = MOST_REPEATS
    translation = Translation(_input_shape(layers[0], simulated.inputs), clocks, step, repeats)
    for index in range(first, end):
        _translate(reading, whole, index, simulated, translation)

    populations = [source.population() for source in translation.sources[1:]]
    channel = translation.shape[0] - clocks
    metadata = timing(step, populations) | {
        "clocks": {str(number): time for number, time in enumerate(translation.clocks, channel)},
        "encoder": _stored(whole.layers[:first]),
        "decoder": _stored(whole.layers[end:]),
        "inputs": whole.inputs,
        **{key: one for key, one in (("rest", translation.rest), ("holds", translation.holds)) if one},
        "legend": msgspec.json.encode(
            replace(legend_of(network), decision=reading.description.decision)
        ).decode(),
    }
    return NirNetwork(
        made_for(translation.finish(_outputs(simulated), metadata), simulator),
        step,
        tuple(populations),
        _reading=reading,
        _encoder=encoder,
        _simulated=simulated,
        _decoder=decoder,
        _translation=translation,
    )


def _check_ends(reading: TracedNetwork, whole: Description, first: int, end: int) -> None:
    """The layers before and after the spikes must be chains, and nothing may pass around either."""
    for index, layer, sources in whole.wiring():
        if isinstance(layer, Softmax):
            cause = "leave it out, which changes no decision"
        elif min(sources) < first - 1 if first <= index < end else sources != (index - 1,):
            cause = "before and after its spiking layers, a network must be a chain"
        else:
            continue
        raise reading.refusal(index, f"cannot export {whole.name(index)} to NIR; {cause}")


def _check_takes_events(whole: Description) -> None:
    layer, readers = whole.layers[0], sum(INPUT in sources for sources in whole.sources)
    if not (isinstance(layer, Spike) and layer.rows == readers == 1 and layer.current is None):
        raise ValueError("a network for events must start with a plain SpikeLayer, which alone hears them")


def _subgraphs(whole: Description, first: int, end: int) -> list[Subgraph]:
    if len(np.unique(entering := whole.nodes[first - 1])) < len(entering):
        raise ValueError(f"{whole.name(first)} reads an input twice, which cannot be exported to NIR")
    return [
        subgraph(
            whole,
            (one for one in whole.stages if start <= one.layer < stop),
            whole.nodes[start - 1],
            whole.nodes[stop - 1],
        )
        for start, stop in pairwise([0, first, end, len(whole.layers)])
    ]


def _clock_count(layer: Operation) -> int:
    assert isinstance(layer, SpikingOperation)
    padding = padding_spikes(layer) if isinstance(layer, SpikeConvolution) else []
    return (layer.deadline is not None) + (layer.onset is not None) + len(padding)


def _is_a_hold(layer: Operation) -> bool:
    """Whether the layer holds spikes back until some time, as a converted network that clips does."""
    return isinstance(layer, Clamp) and layer.high is None


def _input_shape(layer: Operation, inputs: int) -> Shape:
    return (layer.view[0], *planar(layer.size)) if isinstance(layer, SpikeConvolution) else (inputs,)


def _translate(
    reading: TracedNetwork, whole: Description, index: int, simulated: Subgraph, into: Translation
) -> None:
    layer, stages = whole.layers[index], [stage for stage in simulated.stages if stage.layer == index]
    if isinstance(layer, SpikeConvolution | SpikePool):
        *heard, own = (simulated.node_of[whole.nodes[one]] for one in (*whole.sources[index], index))
        sources = [source for nodes in heard if (source := into.image(nodes, layer)) is not None]
        if layer.rows > 1 or len(sources) < len(heard):
            raise reading.refusal(
                index,
                f"cannot export {whole.name(index)}, since no node of NIR rearranges spikes into images; "
                "it must read one whole image: the input, or that of a convolution or pooling",
            )
        if isinstance(layer, SpikePool):
            into.add_pooling(layer, sources[0], own)
        else:
            into.add_convolution(layer, sources, own)
        return
    held, own = (simulated.node_of[whole.nodes[one]] for one in (whole.sources[index][0], index))
    for source in into.sources[1:] if _is_a_hold(layer) else ():
        if np.array_equal(source.nodes, held):
            into.add_hold(vars(layer)["low"], source, own)
            return
    onset = layer.onset if isinstance(layer, SpikingOperation) else None
    # The first stage of a layer with a steady current is the spike that starts it.
    for stage in stages[onset is not None :]:
        if not isinstance(stage.primitive, Spiking):
            raise reading.refusal(
                index,
                f"{whole.name(index)} computes with the times between two spiking layers, and a NIR graph "
                f"can only weight spikes. {_way_around(reading, index)}",
            )
        into.add_dense(stage.primitive, stage.sources, stage.nodes, onset)


def _way_around(reading: TracedNetwork, index: int) -> str:
    """Advice for a layer that stands between two spiking ones, and is neither a neuron nor a synapse."""
    modules = [one for one, layer in zip(reading.modules, reading.layer_of, strict=True) if layer == index]
    layer = reading.description.layers[index]
    if any(isinstance(one, nn.BatchNorm1d | nn.BatchNorm2d) for one in modules):
        return (
            "Train without batch normalisation (normalize=False, or --no-normalize), or use SteadyLayer and "
            "SteadyConv2d, which normalise by themselves"
        )
    if any(isinstance(one, WindowShift) for one in modules):
        return 'Convert the network with windows="fixed" (--windows fixed)'
    if layer.kind == "sum":
        return "Use SpikeResidual, or give the next spiking layer both inputs through torch.cat"
    if layer.kind == "maximum":
        return "To pass on the first spike of a window, use FirstSpikePool2d or GlobalFirstSpikePool2d"
    return "Let the spiking layers feed each other directly, or convert a ReLU network with from_relu"


def _outputs(simulated: Subgraph) -> Indices:
    """The nodes that it returns."""
    nodes = np.arange(simulated.inputs), *(stage.nodes for stage in simulated.stages)
    return simulated.result.of(dict(enumerate(nodes)))


def _stored(layers: tuple[Operation, ...]) -> dict[str, Any]:
    return {
        str(index): {"type": layer.kind}
        | {
            name: value
            for name, value in vars(layer).items()
            if value is not None and not name.startswith("_") and not (name == "rows" and value == 1)
        }
        for index, layer in enumerate(layers)
    }
