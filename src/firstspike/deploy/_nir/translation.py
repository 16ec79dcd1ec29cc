"""Spiking layers, convolutions and poolings as populations of a NIR graph."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from firstspike._graph.files.nir.conventions import CLOCK, CURRENT, NO_LEAK, PADDING
from firstspike._graph.operation import Shape
from firstspike._graph.ops import SpikeConvolution
from firstspike._graph.ops.spike_pool import SpikePool
from firstspike._graph.primitives import Spiking
from firstspike._support.arrays import Floats, Indices, Mask
from firstspike.deploy._nir.export import MAX_STEPS, Population
from firstspike.deploy._nir.graph import DT, INPUT, ConvolutionLayout, GraphBuilder

HELD_CONSTANTS = 40
"""An inhibition that decays keeps its neuron from firing again for this many of the longer time constant."""
_SHARE_TO_HOLD = 0.75
_LEAST_SHARE_OF_CURRENT = 0.1


@dataclass(frozen=True, eq=False)
class SpikeSource:
    """The input, or a population."""

    name: str
    nodes: Indices
    """The network's node behind each of its channels, flat."""
    offset: float
    spread: float
    """The most steps by which rounding moves a spike, while no neuron before it can jump."""
    is_bounded: bool = True

    def population(self) -> Population:
        error = self.spread if self.is_bounded else math.inf
        return Population(self.name, len(self.nodes), self.offset, error)


class Translation:
    """The input has `shape`, and after it on the first axis a channel for each of some clocks.

    A clock is the spike that enforces a deadline, starts a steady current, stands for padding or opens a
    window. An input may spike `repeats` times.
    """

    def __init__(self, shape: Shape, clocks: int, step: float, repeats: int = 1) -> None:
        self.repeats = repeats
        self.step, self._channels, self._inputs = step, shape[0], math.prod(shape)
        self.shape = (shape[0] + clocks, *shape[1:])
        self._builder = GraphBuilder(self.shape)
        # Inputs are rounded to the nearest step.
        self.sources = [SpikeSource(INPUT, np.arange(self._inputs), 0, 0.5)]
        self.clocks: list[float] = []
        """When each clock's channel must spike."""
        self._current_clocks: list[float] = []
        self.longest_run = MAX_STEPS
        self.rest: dict[str, dict[str, Floats]] = {}
        """For each population whose padding spikes, the times of rest of each source's channels."""
        self.holds: dict[str, float] = {}
        """For each population that holds spikes back, the time until which it does."""

    def add_dense(self, neurons: Spiking, heard: Indices, nodes: Indices, onset: float | None) -> None:
        """With an `onset`, the last input of the neurons is their steady current."""
        name, builder = self._next_name(), self._builder
        gains, drives, heard = self._gains(neurons), [], heard if onset is None else heard[:-1]
        for label, steps, part in self._by_delay(gains[:, : len(heard)], neurons.delay):
            for source, block in self._by_source(part, heard).items():
                weighted = builder.linear(f"{name}_from_{source}{label}", block, source)
                drives.append(builder.delay(steps, weighted))
        sources = [one for one in self.sources if np.isin(heard, one.nodes).any()]
        most = gains * self.repeats if self.sources[0] in sources else gains
        offsets = np.select([np.isin(heard, one.nodes) for one in sources], [one.offset for one in sources])
        self._fire(neurons, most, sources, offsets, drives, nodes, onset)

    def add_convolution(self, layer: SpikeConvolution, sources: list[SpikeSource], nodes: Indices) -> None:
        name, builder, outputs = self._next_name(), self._builder, len(layer.weight)
        delay = None if layer.delay is None else layer.delay.reshape(outputs, -1)
        neurons = layer.neurons(layer.weight.reshape(outputs, -1), layer.threshold, delay)
        gains, drives = self._gains(neurons), []
        layout = ConvolutionLayout(planar(layer.stride), planar(layer.padding, 0), planar(layer.dilation))
        taps = planar(layer.weight.shape[2:])
        ends = np.cumsum([len(one.nodes) // math.prod(layer.size) for one in sources])
        for label, steps, part in self._by_delay(gains[:, : layer.weight[0].size], delay):
            kernels = {one.name: np.zeros((outputs, builder.shapes[one.name][0], *taps)) for one in sources}
            blocks = np.split(part.reshape(outputs, -1, *taps), ends[:-1], 1)
            for source, block in zip(sources, blocks, strict=True):
                kernels[source.name][:, : block.shape[1]] += block
            for sender, kernel in kernels.items():
                weighted = builder.convolution(f"{name}_from_{sender}{label}", kernel, layout, sender)
                drives.append(builder.delay(steps, weighted))
        for time, channels in padding_spikes(layer):
            kernel = gains[:, :-1].reshape(layer.weight.shape)[:, channels].sum(1, keepdims=True)
            drives += self._padding(
                f"{name}{PADDING}{len(self.clocks)}", kernel, layout, sources[0], drives[0]
            )
            self.clocks.append(time - max(source.offset for source in sources) * self.step)
        if layer.rest is not None:
            # Of a source that is heard twice, the first use is the one with padding.
            parts = zip(sources, np.split(layer.rest, ends[:-1]), strict=True)
            self.rest[name] = {source.name: part for source, part in reversed(list(parts))}
        offsets = np.repeat([one.offset for one in sources], np.diff(ends, prepend=0) * math.prod(taps))
        self._fire(neurons, gains, sources, offsets, drives, nodes, layer.onset)

    def _padding(
        self, name: str, kernel: Floats, layout: ConvolutionLayout, source: SpikeSource, like: str
    ) -> list[str]:
        """The next clock drives every tap of the kernel, and takes back those that lie within the image."""
        everywhere = self._steady_current(name, kernel.sum((1, 2, 3)), like)
        image, area = self._clock(name, np.ones(1), source.name, is_exact=True)
        return [everywhere, self._builder.convolution(name, -kernel / area, layout, image)]

    def add_hold(self, opening: float, source: SpikeSource, nodes: Indices) -> None:
        """A neuron whose potential is its current, and which needs both its spike and a clock to fire."""
        name, builder = self._next_name(), self._builder
        ones = np.ones((shape := builder.shapes[source.name])[0])
        builder.check_room(len(ones) ** 2)
        weight, link = np.diag(_SHARE_TO_HOLD * ones), f"{name}_from_{source.name}"
        if len(shape) == 1:
            spike = builder.linear(link, weight, source.name)
        else:
            spike = builder.convolution(link, weight[..., None, None], ConvolutionLayout(), source.name)
        builder.population(
            name, [spike, self._steady_current(name, _SHARE_TO_HOLD * ones, spike)], 4 * ones, tau_mem=DT
        )
        self.clocks.append(opening - source.offset * self.step)
        self.holds[name] = opening
        self.sources.append(SpikeSource(name, nodes, source.offset, source.spread, source.is_bounded))

    def add_pooling(self, layer: SpikePool, source: SpikeSource, nodes: Indices) -> None:
        """A neuron that any one spike of its window fires, in the same step."""
        name, heard = self._next_name(), source.name
        if layer.padding is not None:
            # snnTorch ignores the padding of a pooling.
            same, layout = np.eye(layer.channels)[..., None, None], ConvolutionLayout(padding=layer.padding)
            heard = self._builder.convolution(f"{name}_padded", same, layout, heard)
        sums = self._builder.window_sums(f"{name}_from_{source.name}", layer.kernel_size, layer.stride, heard)
        inhibition = np.full(layer.channels, 2.0 * math.prod(layer.kernel_size))
        self._builder.population(name, [sums], inhibition, threshold=0.5)
        self.sources.append(SpikeSource(name, nodes, source.offset, source.spread, source.is_bounded))

    def image(self, nodes: Indices, layer: SpikeConvolution | SpikePool) -> SpikeSource | None:
        """The source that holds just these nodes, in the shape that the layer takes."""
        for source in self.sources:
            channels, *size = self._builder.shapes[source.name]
            # A convolution can leave out the channels of clocks.
            is_shaped = (*size,) == planar(layer.size) and (layer.spikes or channels == layer.view[0])
            if is_shaped and np.array_equal(source.nodes, nodes):
                return source
        return None

    def start(self, earliest: Tensor) -> Tensor:
        """The time of step 0, for samples whose first spike or clock comes at these times.

        The first steady current starts exactly on a step, so that the rounding of the others is known.
        """
        if not self._current_clocks:
            return earliest
        first = self._current_clocks[0]
        return first - ((first - earliest) / self.step).ceil() * self.step

    def finish(self, outputs: Indices, metadata: dict[str, Any]) -> Any:
        builder, last = self._builder, self.sources[-1]
        if np.array_equal(last.nodes, outputs):
            return builder.finish(last.name, metadata)
        builder.check_room(2 * len(outputs) ** 2)
        identity = np.eye(len(outputs))
        parts = [
            builder.linear(f"output_from_{source}", chosen, source)
            for source, chosen in self._by_source(identity, outputs).items()
        ]
        # An output node does not add its inputs up.
        return builder.finish(builder.linear("output_sum", identity, *parts), metadata)

    def _next_name(self) -> str:
        return f"spikes{len(self.sources) - 1}"

    def _gains(self, neurons: Spiking) -> Floats:
        return neurons.weight * (self.step / neurons.threshold[:, None])

    def _by_delay(self, gains: Floats, delay: Floats | None) -> Iterator[tuple[str, int, Floats]]:
        """NIR delays a channel and not a synapse, so each whole number of steps gets the weights with it."""
        if delay is None or not gains.any():
            yield "", 0, gains
            return
        steps = (delay / self.step).round()
        used = np.unique(steps[gains != 0])
        self._builder.check_room(len(used) * gains.size)
        for count in map(int, used):
            yield f"_after_{count}" if count else "", count, np.where(steps == count, gains, 0)

    def _by_source(self, weight: Floats, nodes: Indices) -> dict[str, Floats]:
        """Share out the columns of `weight`, which stand for `nodes`, among the sources that hold those."""
        blocks = {}
        for source in self.sources:
            if (chosen := np.isin(nodes, source.nodes)).any():
                order = source.nodes.argsort()
                places = order[source.nodes.searchsorted(nodes[chosen], sorter=order)]
                blocks[source.name] = np.zeros((len(weight), math.prod(self._builder.shapes[source.name])))
                np.add.at(blocks[source.name].T, places, weight[:, chosen].T)
        return blocks

    def _fire(
        self,
        neurons: Spiking,
        gains: Floats,
        heard: list[SpikeSource],
        offsets: Floats,
        drives: list[str],
        nodes: Indices,
        onset: float | None,
    ) -> None:
        """`offsets` has that of the source of each synapse."""
        name, rounded = self._next_name(), 0.5 * (neurons.delay is not None and bool(neurons.delay.any()))
        # A spike comes in the step in which its potential crosses, so up to one step early.
        earliest = min(source.offset - source.spread for source in heard) - rounded
        latest = max(source.offset + source.spread for source in heard) + rounded + 1
        offset, excitation = (earliest + latest) / 2, gains.clip(min=0).sum(1)
        is_bounded = not neurons.may_jump and all(source.is_bounded for source in heard)
        if onset is not None:
            drives = [*drives, self._steady_current(name, gains[:, -1], drives[0])]
            self.clocks.append(onset - max(source.offset for source in heard) * self.step)
            self._current_clocks.append(self.clocks[-1])
            if not is_bounded and neurons.deadline is None:
                offset = self._steady_offset(gains, offsets)
        if neurons.deadline is not None:
            # Enough for a potential that inhibition has lowered during the longest run.
            clock, most = self._clock(name, 2 - 2 * MAX_STEPS * gains.clip(max=0).sum(1), drives[0])
            drives, excitation = [*drives, clock], excitation + most
            self.clocks.append(neurons.deadline - offset * self.step)
        in_steps = [tau / self.step for tau in time_constants(neurons)]
        taus = [min(tau * DT, NO_LEAK) for tau in in_steps]
        self._builder.population(name, drives, excitation * self._overpowering(*in_steps), *taus)
        self.sources.append(SpikeSource(name, nodes, offset, (latest - earliest) / 2, is_bounded))

    def _steady_offset(self, gains: Floats, offsets: Floats) -> float:
        """The offset that makes up for what delays all neurons on the latest clock's current alike.

        That clock is rounded to a step, and spikes that skip layers come late beside the others. Left in,
        the shift would put the next layer's current out of time with its inputs.
        """
        phase = (self._current_clocks[-1] - self._current_clocks[0]) / self.step
        lateness = np.append(offsets.max() - offsets, round(phase) - phase)
        # Neurons whose inputs cancel their current fire before those are all in, if at all.
        rising = gains[gains.sum(1) > _LEAST_SHARE_OF_CURRENT * abs(gains[:, -1])]
        shift = np.median(rising @ lateness / rising.sum(1)) if len(rising) else 0
        return float(offsets.max() + 0.5 - shift)

    def _steady_current(self, name: str, gains: Floats, like: str) -> str:
        """A drive of exactly these gains from the next clock's channel."""
        builder, shape = self._builder, self._builder.shapes[like]
        if len(shape) == 1:
            return self._clock(name + CURRENT, gains, like)[0]
        # One channel is brought to the population's size first, which is quicker to simulate than all.
        counts, area = self._clock(name + CURRENT, np.ones(1), like, is_exact=True)
        weight = (gains / area)[:, None, None, None]
        return builder.convolution(name + CURRENT, weight, ConvolutionLayout(), counts)

    def _clock(self, name: str, strength: Floats, like: str, is_exact: bool = False) -> tuple[str, Floats]:
        """A drive of at least this strength from the next clock's channel, and the most that it gives.

        If the drive `is_exact`, every neuron gets that most.
        """
        builder, shape, channel = self._builder, self._builder.shapes[like], self._channels + len(self.clocks)
        if len(shape) == 1:
            weight = np.zeros((len(strength), math.prod(self.shape)))
            weight[:, channel * math.prod(self.shape[1:])] = strength
            return builder.linear(name + CLOCK, weight, INPUT), strength
        weight = np.zeros((len(strength), self.shape[0], 1, 1))
        weight[:, channel, 0, 0] = strength
        # Windows bring the input's size to the population's, and each holds some of the channel's pixels.
        # For a larger population to get equal drives, each window must hold the input from end to end.
        padding = tuple(
            0 if size <= given else size - (1 if is_exact else given)
            for size, given in zip(shape[1:], self.shape[1:], strict=True)
        )
        planes = builder.convolution(
            f"{name}{CLOCK}_planes", weight, ConvolutionLayout(padding=padding), INPUT
        )
        window = tuple(
            given + 1 - own for own, given in zip(shape[1:], builder.shapes[planes][1:], strict=True)
        )
        pixels = math.prod(map(min, window, self.shape[1:]))
        return builder.window_sums(name + CLOCK, window, (1, 1), planes), strength * pixels

    def _overpowering(self, tau_mem: float, tau_syn: float) -> float:
        """How many times its excitation keeps a neuron from firing again. The constants are in steps.

        Each source spikes once, so twice is enough unless both the current and the potential decay. Then
        a response is at least the slower decay, and at most the faster constant.
        """
        fast, slow = sorted((tau_mem, tau_syn))
        if slow == math.inf:
            return 2.0
        held = int(min(HELD_CONSTANTS * slow, MAX_STEPS))
        self.longest_run = min(self.longest_run, held)
        return 2 * min(fast, held) / (1 - 1 / slow) ** held


def padding_spikes(layer: SpikeConvolution) -> list[tuple[float, Mask]]:
    """Each time at which padding spikes, with the input channels that have a synapse there."""
    if layer.rest is None:
        return []
    patches = layer.patches(np.zeros(layer.rows * math.prod(layer.view), np.int64))
    is_used = (patches < 0).any(0) & layer.weight.any(0).ravel()
    is_heard = is_used.reshape(len(layer.rest), -1).any(1)
    return [(time, is_heard & (layer.rest == time)) for time in np.unique(layer.rest[is_heard]).tolist()]


def time_constants(neurons: Spiking) -> tuple[float, float]:
    if (taus := neurons.response.as_lif) is None:
        raise ValueError(f"NIR has no node for neurons with {neurons.response.title}")
    return taus


def planar(sizes: Shape, filler: int = 1) -> Shape:
    """NIR's importers take a signal only as an image of one row."""
    return (filler,) * (2 - len(sizes)) + tuple(sizes)
