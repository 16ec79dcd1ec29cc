"""Plans the spiking neurons for an open sum: what they hear, in which window, and through which kernel."""

import math
from dataclasses import replace

import numpy as np

from firstspike._graph.operation import Shape
from firstspike._graph.ops import Scaling
from firstspike._graph.ops.scaling import Diagonal
from firstspike._support.arrays import Floats, Indices
from firstspike.deploy._conversion.patches import axes_of, through
from firstspike.deploy._conversion.plan import (
    NotConvertibleError,
    Plan,
    PlannedCode,
    PlannedLayer,
    PlannedNeurons,
)
from firstspike.deploy._conversion.values import CONSTANT, OpenSum, PlannedWeights, Spikes, as_image
from firstspike.deploy._conversion.wiring import Channels, channels_of, has_whole_channels, whole_channels

MAX_WEIGHTS = 2**28


def check_weights(outputs: int, inputs: int) -> None:
    if outputs * inputs > MAX_WEIGHTS:
        raise NotConvertibleError(
            f"needs a layer of {outputs:,} × {inputs:,} weights, and the limit is {MAX_WEIGHTS:,}"
        )


def add_neurons(plan: Plan, values: OpenSum, rectifies: bool = False, level: int = 0) -> Spikes:
    """Add a layer that fires these values, no sooner than in the window `level`. It may need others first.

    Neurons that rectify have a deadline. Others always fire by themselves, and so add no linear regions.
    """
    if not values.inputs.layers:
        raise NotConvertibleError("does not depend on the input")
    if not values.synapses:
        values = _with_identity(plan, values)
    if values.is_convolution:
        return _add_convolution(plan, values, rectifies, level)
    return _add_layer(plan, values, values.inputs, list(values.shortcuts), None, rectifies, level)


def _with_identity(plan: Plan, values: OpenSum) -> OpenSum:
    """Give each value a neuron of its own, by a convolution if the values are images."""
    if plan.may_convolve and (image := as_image(values.shape)) and is_by_channel(values.steps, image[0]):
        identity = PlannedWeights(np.eye(image[0])[..., None, None], np.zeros(image[0]), False, image[1:])
        if has_whole_channels(values.inputs, image) or _pads(plan, identity, values.inputs, image):
            return replace(values, shape=image, steps=(identity, *values.steps))
    check_weights(count := len(values.inputs), count)
    return replace(values, steps=(PlannedWeights(np.eye(count), np.zeros(count), False), *values.steps))


def _pads(plan: Plan, synapses: PlannedWeights, spikes: Spikes, image: Shape) -> bool:
    """Say whether a convolution's padding can stand for the zeros around these values."""
    found = channels_of(plan, spikes, image)
    return bool(found and _laid_out(synapses, found) and _padding_values(found.spikes) is not None)


def is_by_channel(steps: tuple[object, ...], channels: int) -> bool:
    return all(step.by_channel(1, channels) for step in steps if isinstance(step, Diagonal))


def _add_convolution(plan: Plan, values: OpenSum, rectifies: bool, level: int) -> Spikes:
    (synapses,) = values.synapses
    assert synapses.size is not None
    image, place = (synapses.weight.shape[1], *synapses.size), values.steps.index(synapses)
    before, after = values.steps[:place], values.steps[place + 1 :]
    found = channels_of(plan, values.inputs, image)
    laid_out = found and _laid_out(synapses, found)
    # A slice may need more padding than the convolution has, and whole channels then serve better.
    if not laid_out or (laid_out.padding != synapses.padding and has_whole_channels(values.inputs, image)):
        found, laid_out = whole_channels(plan, values.inputs, image), synapses
    # Padding is a zero of what the convolution itself reads, and its spike must come in time.
    is_shifted = any(isinstance(step, Diagonal) for step in before)
    if found is None or (any(laid_out.padding) and (is_shifted or _padding_values(found.spikes) is None)):
        first = add_neurons(plan, OpenSum(values.inputs, image, before))
        rest = replace(values, inputs=first, steps=(synapses, *after))
        return _add_convolution(plan, rest, rectifies, level)
    if values.shortcuts and not _has_a_centre(laid_out, values.shape):
        branch = add_neurons(plan, replace(values, shortcuts=()))
        return add_neurons(plan, OpenSum(branch, values.shape, (), values.shortcuts), rectifies, level)
    shortcuts = [_shortcut(plan, one, values.shape) for one in values.shortcuts]
    values = replace(values, steps=(*before, laid_out, *after))
    return _add_layer(plan, values, found.spikes, shortcuts, found.size, rectifies, level)


def _laid_out(synapses: PlannedWeights, found: Channels) -> PlannedWeights | None:
    """Restate a convolution of these slices as one of the whole channels."""
    if (places := axes_of(found.places, found.size[1])) is None:
        return None
    settings = synapses.weight.shape[2:], synapses.stride, synapses.padding, synapses.dilation
    rows, columns = (through(*axis) for axis in zip(places, found.size, *settings, strict=True))
    if rows is None or columns is None:
        return None
    weight = np.zeros((*synapses.weight.shape[:2], rows.kernel, columns.kernel))
    weight[:, :, rows.taps[:, None], columns.taps] = synapses.weight
    return replace(
        synapses,
        weight=weight,
        size=found.size,
        stride=(rows.stride, columns.stride),
        padding=(rows.padding, columns.padding),
        dilation=(rows.dilation, columns.dilation),
    )


def _has_a_centre(synapses: PlannedWeights, shape: Shape) -> bool:
    """Say whether one tap of the kernel lies on the output's own position."""
    axes = zip(synapses.padding, synapses.dilation, synapses.weight.shape[2:], strict=True)
    is_tap = all(side % gap == 0 and side // gap < taps for side, gap, taps in axes)
    return is_tap and synapses.stride == (1, 1) and synapses.size == shape[1:]


def _shortcut(plan: Plan, spikes: Spikes, image: Shape) -> Spikes:
    found = whole_channels(plan, spikes, image)
    found = found or whole_channels(plan, add_neurons(plan, OpenSum(spikes, image)), image)
    assert found is not None
    return found.spikes


def _padding_values(channels: Spikes) -> Floats | None:
    """Find what the spike of each channel must stand for to give zero. None if it would come too late."""
    varies = channels.scale != 0
    values = np.divide(-channels.shift, channels.scale, out=np.zeros(len(channels)), where=varies)
    heard = np.column_stack([channels.layer, channels.place])[varies]
    is_one_each = len(np.unique(heard, axis=0)) == len(
        np.unique(np.column_stack([heard, values[varies]]), axis=0)
    )
    return values if is_one_each and values.min() >= 0 and not channels.shift[~varies].any() else None


def _add_layer(
    plan: Plan,
    values: OpenSum,
    inputs: Spikes,
    shortcuts: list[Spikes],
    size: Shape | None,
    rectifies: bool,
    level: int,
) -> Spikes:
    """Add neurons on channels of this size, or dense ones. The spikes have an entry for each channel."""
    level = max(level, *(plan.code(index).level + 1 for one in (inputs, *shortcuts) for index in one.layers))
    # An earlier spike acts for longer. The threshold makes up for that, but only if its weight is positive.
    inputs = _relayed(plan, inputs, size, level - 1)
    shortcuts = [_relayed(plan, one, size, level - 1) if one.scale.min() < 0 else one for one in shortcuts]
    skipped = Spikes.joined(shortcuts) if shortcuts else inputs[:0]
    sources, area = (*inputs.layers, *skipped.layers), math.prod(size or ())
    widths = tuple(plan.layers[index].size // area for index in sources)
    for index, width in zip(sources, widths, strict=True):
        plan.code(index).share(width)
    count, outputs = sum(widths[: len(inputs.layers)]), len(values.synapses[-1].weight)
    check_weights(outputs, sum(widths) * values.synapses[0].weight[0, 0].size)

    picks = _columns(plan, inputs, area)
    steps = Scaling(inputs.scale, inputs.shift), *values.steps
    padding_values = weights = None
    if size is not None and any(values.synapses[0].padding):
        padding_values, varies = np.zeros(count), inputs.scale != 0
        padding_values[picks[varies]] = _padding_values(inputs)[varies]  # type: ignore[index]
        for index in inputs.layers:
            plan.code(index).holds_zero = True
    if shortcuts:
        steps += (Scaling(np.ones(outputs), skipped.shift.reshape(-1, outputs).sum(0)),)
    if skipped.layers:
        weights = np.zeros((outputs, sum(widths) - count))
        np.add.at(weights, (np.arange(len(skipped)) % outputs, _columns(plan, skipped, area)), skipped.scale)

    neurons = PlannedNeurons(steps, widths, count, picks, padding_values, weights)
    code, view = PlannedCode(outputs, outputs, level, rectifies), size and (sum(widths), *size)
    index = plan.add(PlannedLayer(sources, as_image(values.shape) or values.shape, code, neurons, view))
    return Spikes.of(index, math.prod(values.shape))


def _columns(plan: Plan, channels: Spikes, area: int) -> Indices:
    """Number the channels through their layers side by side. A constant gets any number."""
    starts = np.cumsum([0, *(plan.layers[index].size // area for index in channels.layers)])
    columns = starts[np.searchsorted(channels.layers, channels.layer)] + channels.place
    return np.where(channels.layer == CONSTANT, 0, columns)


def _relayed(plan: Plan, channels: Spikes, size: Shape | None, level: int) -> Spikes:
    """Put neurons that repeat a layer in the window `level` in the place of each earlier layer."""
    layer = channels.layer.copy()
    for index in channels.layers:
        if plan.code(index).level < level:
            source = plan.layers[index]
            shape = source.shape if size is None else (source.size // math.prod(size), *size)
            if (key := (index, shape, level)) not in plan.relays:
                plan.relays[key] = add_neurons(
                    plan, OpenSum(Spikes.of(index, source.size), shape), level=level
                ).layers[0]
            layer[channels.layer == index] = plan.relays[key]
    return replace(channels, layer=layer)
