"""Goes through the steps of a ReLU network, and plans the spiking network that does the same."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from firstspike._graph.description import INPUT, Description
from firstspike._graph.operation import Operation, Shape
from firstspike._graph.ops import Affine, Dropout, Scaling
from firstspike._graph.ops.average import Average
from firstspike._graph.ops.clamp import Clamp
from firstspike._graph.ops.convolution import Convolution
from firstspike._graph.ops.maximum import Maximum
from firstspike._graph.ops.normalization import Normalization
from firstspike._graph.ops.scaling import Diagonal
from firstspike._graph.ops.selection import Selection
from firstspike._graph.ops.softmax import Softmax
from firstspike._graph.ops.sum import Sum
from firstspike._graph.primitives import Hinge
from firstspike._graph.reading import TracedNetwork
from firstspike._support.arrays import Floats, Indices
from firstspike.deploy._conversion.neurons import add_neurons, check_weights, is_by_channel
from firstspike.deploy._conversion.patches import pooling_of
from firstspike.deploy._conversion.plan import NotConvertibleError, Plan, PlannedCode, PlannedLayer
from firstspike.deploy._conversion.values import OpenSum, PlannedWeights, Spikes, as_image
from firstspike.deploy._conversion.wiring import add_pooling, pooled_channels
from firstspike.network._all_spiking import NormalizedConv2d

_AFFINE = (Affine, Convolution, Diagonal, Dropout, Sum, Selection, Average)
_PREPROCESSING = (Scaling, Selection, Average)
_SUPPORTED = (
    "only convolutions, dense layers, batch normalisation, ReLU, ReLU6, sums, concatenation, and average or "
    "max pooling can be converted"
)


def plan_for(reading: TracedNetwork, may_convolve: bool = True) -> Plan:
    """Plan the whole network, but for a final softmax. What cannot be converted is refused first."""
    steps = [_as_clamp(step, reading.steps.shapes[index]) for index, step, _ in reading.steps.wiring()]
    for index, step in enumerate(steps):
        if step.spikes:
            raise _refusal(reading, index, "is spiking already")
        if not isinstance(step, (*_AFFINE, Clamp, Maximum, Softmax)):
            raise _refusal(reading, index, f"is not supported; {_SUPPORTED}")
    if not any(isinstance(step, Clamp) for step in steps):
        raise ValueError("the network has no ReLU, so there is nothing to turn into spikes")
    return _Translator(reading, steps[: len(steps) - isinstance(steps[-1], Softmax)], may_convolve).plan


def _refusal(reading: TracedNetwork, step: int, cause: str) -> ValueError:
    layer = reading.layer_of[step] or 0
    return reading.refusal(layer, f"cannot convert {reading.description.name(layer)}, which {cause}")


def _as_clamp(step: Operation, shape: Shape) -> Operation:
    """Restate a step that rectifies each value as a clamp, whatever it is called."""
    if step.kind not in ("relu", "leaky_relu", "prelu"):
        return step
    (stage,) = Description(math.prod(shape), (step,)).stages
    return Clamp(0.0) if isinstance(stage.primitive, Hinge) and not stage.primitive.is_leaky else step


class _Translator:
    """Preprocessing and the readout stay as they are. All steps between them become spikes."""

    def __init__(self, reading: TracedNetwork, steps: list[Operation], may_convolve: bool) -> None:
        self.plan, self.steps, self.sources = Plan(may_convolve), steps, reading.steps.sources[: len(steps)]
        self.shapes = reading.steps.shapes | {INPUT: reading.input_shape}
        self.modules = reading.modules
        self.values: dict[int, OpenSum] = {}
        self.plain = {INPUT: INPUT}
        """The planned layer that holds a step's values as numbers."""
        readers = Counter(source for sources in self.sources for source in sources)
        spiking, start = self._before_the_readout(), self._add_encoder(readers)
        for index in range(start, len(steps)):
            try:
                if index not in spiking:
                    sources = tuple(map(self._as_numbers, self.sources[index]))
                    self.plain[index] = self.plan.add_operation(steps[index], sources, self.shapes[index])
                    continue
                values = self._translated(index)
                self.values[index] = values if readers[index] == 1 else self._closed(values)
            except NotConvertibleError as error:
                raise _refusal(reading, index, str(error)) from None
        self._as_numbers(len(steps) - 1)

    def _before_the_readout(self) -> set[int]:
        """Find the steps that are not affine, and all on which those depend."""
        found: set[int] = set()
        for index in reversed(range(len(self.steps))):
            if index in found or not isinstance(self.steps[index], _AFFINE):
                found |= {index, *self.sources[index]}
        return found

    def _add_encoder(self, readers: Counter[int]) -> int:
        """Add the preprocessing and the code of the inputs. Returns the number of the next step."""
        last, shape = INPUT, self.shapes[INPUT]
        while readers[last] == 1 and isinstance(step := self.steps[last + 1], _PREPROCESSING):
            last += 1
            shape = shape if isinstance(step, Scaling) else self.shapes[last]
            self.plain[last] = self.plan.add_operation(step, (last - 1,), shape)
        count = math.prod(shape)
        encoder = PlannedLayer(
            (last,), as_image(shape) or shape, PlannedCode(count, count, 0, holds_zero=False)
        )
        self.values[last] = OpenSum(Spikes.of(self.plan.add(encoder), count), shape)
        return last + 1

    def _as_numbers(self, index: int) -> int:
        if index in self.plain:
            return self.plain[index]
        spikes, plan = self._spikes(self.values[index]), self.plan
        sources = tuple(plan.add(PlannedLayer((one,), plan.layers[one].shape)) for one in spikes.layers)
        starts = np.cumsum([0, *(plan.layers[one].size for one in sources)])
        places = starts[np.searchsorted(spikes.layers, spikes.layer)] + spikes.place
        layer, shape = sources[0], self.shapes[index]
        if len(sources) > 1 or not np.array_equal(places, np.arange(starts[-1])):
            layer = plan.add_operation(Selection(places), sources, shape)
        if (spikes.scale != 1).any() or spikes.shift.any():
            layer = plan.add_operation(Scaling(spikes.scale, spikes.shift), (layer,), shape)
        self.plain[index] = layer
        return layer

    def _spikes(self, values: OpenSum) -> Spikes:
        return values.without_neurons() or add_neurons(self.plan, values)

    def _closed(self, values: OpenSum) -> OpenSum:
        return OpenSum(self._spikes(values), values.shape)

    def _translated(self, index: int) -> OpenSum:
        step, operands, shape = (
            self.steps[index],
            [self.values[one] for one in self.sources[index]],
            self.shapes[index],
        )
        match step:
            case Clamp():
                return self._clamped(operands[0], step)
            case Diagonal() | Dropout():
                return self._unitwise(operands[0], step)
            case Affine():
                check_weights(step.rows * len(step.weight), step.rows * step.weight.shape[1])
                weight: Any = step.weight if step.rows == 1 else np.kron(np.eye(step.rows), step.weight)
                return self._dense(
                    operands[0], PlannedWeights(weight, np.tile(step.bias, step.rows), True), shape
                )
            case Convolution():
                return self._convolved(operands[0], step, isinstance(self.modules[index], NormalizedConv2d))
            case Sum():
                return self._added(operands, step.factors)
            case Selection():
                return self._selected(operands, step, shape)
            case Average():
                return self._averaged(operands, step, shape)
        assert isinstance(step, Maximum)
        return self._pooled(operands, step, shape)

    def _clamped(self, values: OpenSum, clamp: Clamp) -> OpenSum:
        """An upper end takes a second layer, which rectifies the distance to it."""
        for end, sign in ((clamp.low, 1.0), (clamp.high, -1.0)):
            if end is not None:
                distance = self._scaled(values, sign, -sign * end)
                spikes = None if distance.steps else distance.without_neurons()
                if spikes is None or not self._is_rectified(spikes):
                    spikes = add_neurons(self.plan, distance, rectifies=True)
                values = OpenSum(spikes.scaled(sign, end), values.shape)
        return values

    def _is_rectified(self, spikes: Spikes) -> bool:
        is_kept = spikes.scale.min() >= 0 and not spikes.shift.any()
        return is_kept and all(self.plan.code(index).is_rectified for index in spikes.layers)

    def _scaled(self, values: OpenSum, scale: float, shift: float = 0.0) -> OpenSum:
        ones = np.ones(math.prod(values.shape))
        return (
            values
            if (scale, shift) == (1, 0)
            else self._unitwise(values, Scaling(scale * ones, shift * ones))
        )

    def _unitwise(self, values: OpenSum, step: Diagonal | Dropout) -> OpenSum:
        if isinstance(step, Dropout):
            return values if values.shortcuts else values.then(step)
        learns = isinstance(step, Normalization)
        if (learns and values.shortcuts) or (
            values.is_convolution and not is_by_channel((step,), values.shape[0])
        ):
            values = self._closed(values)
        if not (learns or values.steps or values.shortcuts):
            return replace(values, inputs=values.inputs.scaled(*step.factors()))
        return replace(
            values.then(step), shortcuts=tuple(one.scaled(step.factors()[0]) for one in values.shortcuts)
        )

    def _dense(self, values: OpenSum, synapses: PlannedWeights, shape: Shape) -> OpenSum:
        """Dense layers with no ReLU between them share their neurons."""
        if values.is_convolution or values.shortcuts:
            values = self._closed(values)
        return replace(values.then(synapses), shape=shape)

    def _convolved(self, values: OpenSum, step: Convolution, is_normalized: bool) -> OpenSum:
        if len(step.size) > 2 or step.rows > 1:
            raise NotConvertibleError("needs one image or signal for each sample, with one or two axes")
        (outputs, each, *taps), channels = step.weight.shape, step.view[0]
        if values.synapses or values.shortcuts or not is_by_channel(values.steps, channels):
            values = self._closed(values)
        check_weights(outputs, channels * math.prod(taps))
        weight = np.zeros((outputs, step.groups, each, *_planar(tuple(taps))))
        weight[np.arange(outputs), np.arange(outputs) * step.groups // outputs] = step.weight.reshape(
            weight[:, 0].shape
        )
        layout = _planar(step.size), _planar(step.stride), _planar(step.padding, 0), _planar(step.dilation)
        synapses = PlannedWeights(
            weight.reshape(outputs, channels, *weight.shape[3:]), step.bias, True, *layout, is_normalized
        )
        return replace(values.then(synapses), shape=(outputs, *_planar(step.counts)))

    def _added(self, operands: list[OpenSum], factors: Floats) -> OpenSum:
        """The latest term with weights keeps its synapses, and all other terms become shortcuts to it."""
        terms = [self._scaled(one, factor) for one, factor in zip(operands, factors.tolist(), strict=True)]
        main = max(terms, key=lambda one: (self._level(one) + bool(one.synapses), bool(one.synapses)))
        others = (self._spikes(one) for place, one in enumerate(terms) if place != terms.index(main))
        shape = main.shape if main.synapses else max((one.shape for one in terms), key=len)
        return replace(main, shape=shape, shortcuts=(*main.shortcuts, *others))

    def _level(self, values: OpenSum) -> int:
        return max((self.plan.code(index).level for index in values.inputs.layers), default=0)

    def _selected(self, operands: list[OpenSum], step: Selection, shape: Shape) -> OpenSum:
        constants = np.zeros(0) if step.constants is None else step.constants
        if _is_dense(operands):
            count = math.prod(operands[0].shape)
            matrix = _matrix(step.places.reshape(-1, 1), count + len(constants))
            return self._dense(
                operands[0], PlannedWeights(matrix[:, :count], matrix[:, count:] @ constants, False), shape
            )
        spikes = Spikes.joined([*map(self._spikes, operands), Spikes.constants(constants)])
        return OpenSum(spikes[step.places.ravel()], shape)

    def _averaged(self, operands: list[OpenSum], step: Average, shape: Shape) -> OpenSum:
        values, divisors = operands[0], step.divisors.ravel()
        if not _is_dense(operands):
            spikes = Spikes.joined(list(map(self._spikes, operands)))
            if step.windows.shape[-1] == 1 and step.windows.min() >= 0:
                return OpenSum(spikes[step.windows.ravel()].scaled(1 / divisors), shape)
            if self.plan.may_convolve and (pooled := self._average_pooling(spikes, step)):
                return pooled
            values = OpenSum(spikes, (len(spikes),))
        matrix = _matrix(step.windows.reshape(len(divisors), -1), math.prod(values.shape)) / divisors[:, None]
        return self._dense(values, PlannedWeights(matrix, np.zeros(len(matrix)), False), shape)

    def _average_pooling(self, spikes: Spikes, step: Average) -> OpenSum | None:
        """Restate an ordinary pooling as a convolution."""
        if (found := pooled_channels(self.plan, spikes, step.windows)) is None or np.ptp(step.divisors):
            return None
        (channels, size, _), windows = found
        if (pooling := pooling_of(windows, size, False)) is None:
            return None
        count = len(channels)
        check_weights(count, count * windows.shape[-1])
        weight = np.multiply.outer(np.eye(count), np.ones(pooling.kernel)) / step.divisors.max()
        synapses = PlannedWeights(weight, np.zeros(count), False, size, pooling.stride, pooling.padding)
        return OpenSum(_images(channels, math.prod(size)), (count, *windows.shape[:2]), (synapses,))

    def _pooled(self, operands: list[OpenSum], step: Maximum, shape: Shape) -> OpenSum:
        """The earliest spike stands for the largest value, if all have one code and one positive scale."""
        sign = -1.0 if step.smallest else 1.0
        spikes, plan = Spikes.joined(list(map(self._spikes, operands))).scaled(sign), self.plan
        found = pooled_channels(plan, spikes, step.windows)
        is_uniform = (
            len(spikes.layers) == 1
            and not np.ptp(np.stack([spikes.layer, spikes.scale, spikes.shift]), axis=1).any()
        )
        if (found is None and not is_uniform) or spikes.scale.min() < 0:
            spikes = add_neurons(plan, OpenSum(spikes, _joined_shape(operands)))
            found = pooled_channels(plan, spikes, step.windows)
        if found is None:
            (source,) = spikes.layers
            plan.code(source).share(1)
            layer = plan.add_on_spikes(Maximum(spikes.place[step.windows], smallest=True), source, shape)
            pooled = Spikes.of(layer, math.prod(shape)).scaled(spikes.scale[0], spikes.shift[0])
        else:
            (channels, size, _), windows = found
            layers = {index: add_pooling(plan, index, size, windows) for index in channels.layers}
            channels = replace(channels, layer=np.array([layers[index] for index in channels.layer.tolist()]))
            pooled = _images(channels, math.prod(windows.shape[:2]))
        return OpenSum(pooled.scaled(sign), shape)


def _is_dense(operands: list[OpenSum]) -> bool:
    """Say whether the only operand ends in dense weights, into which another affine step can go."""
    values, *others = operands
    return bool(values.synapses) and not (others or values.is_convolution or values.shortcuts)


def _joined_shape(operands: list[OpenSum]) -> Shape:
    """Give the shape of the operands one after another, which is that of images if they all have one size."""
    size = operands[0].shape[1:] if len({one.shape[1:] for one in operands}) == 1 else ()
    return sum(math.prod(one.shape) for one in operands) // math.prod(size), *size


def _matrix(windows: Indices, inputs: int) -> Floats:
    """Make the matrix that adds up each row of places. The place −1 adds nothing."""
    check_weights(len(windows), inputs)
    matrix = np.zeros((len(windows), inputs + 1))
    np.add.at(matrix, (np.arange(len(windows))[:, None], windows), 1)
    return matrix[:, :-1]


def _images(channels: Spikes, area: int) -> Spikes:
    """Expand spikes with an entry for each channel to one for each of its values."""
    values = channels[np.arange(len(channels)).repeat(area)]
    return replace(values, place=values.place * area + np.tile(np.arange(area), len(channels)))


def _planar(sizes: Shape, filler: int = 1) -> Shape:
    """Take a signal as an image of one row."""
    return (filler,) * (2 - len(sizes)) + sizes
