"""Finds the planned layers and the channels that hold some values, and pools or rewires them to fit."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from firstspike._graph.operation import Shape
from firstspike._graph.ops.maximum import Maximum
from firstspike._graph.ops.selection import Selection
from firstspike._graph.ops.spike_pool import SpikePool
from firstspike._support.arrays import Indices
from firstspike.deploy._conversion.patches import pooling_of
from firstspike.deploy._conversion.plan import Plan
from firstspike.deploy._conversion.values import CONSTANT, Spikes


class Channels(NamedTuple):
    """Images that are each the same part of one channel of a planned layer."""

    spikes: Spikes
    """One entry for each image, whose `place` is the number of the channel."""
    size: Shape
    """The height and width of the layers' channels."""
    places: Indices
    """The place within its channel of each pixel `[rows, columns]`, or −1 for a zero."""

    @property
    def is_whole(self) -> bool:
        return self.places.shape == self.size and (self.places.ravel() == np.arange(self.places.size)).all()


def channels_of(plan: Plan, spikes: Spikes, image: Shape, reshapes: bool = True) -> Channels | None:
    """Recognise values of the shape `image` as channels, all cut or padded alike.

    With `reshapes`, a layer's outputs may be taken as images of another size than its own.
    """
    if (each := _one_for_each(spikes, image[0])) is None or not spikes.layers:
        return None
    heard = each.layer != CONSTANT
    places, present = (one.reshape(image[0], -1)[heard] for one in (spikes.place, spikes.layer != CONSTANT))
    shapes = [plan.layers[index].shape for index in spikes.layers]
    for size in (*[image[1:]] * reshapes, *(shape[1:] for shape in shapes if len(shape) == 3)):
        area = math.prod(size)
        within = np.where(present, places - (each.place[heard] // area * area)[:, None], -1)
        is_alike = (within == within[0]).all() and within.max() < area and (within >= 0)[present].all()
        if is_alike and not any(math.prod(shape) % area for shape in shapes):
            return Channels(replace(each, place=each.place // area), size, within[0].reshape(image[1:]))
    return None


def _one_for_each(spikes: Spikes, channels: int) -> Spikes | None:
    """Take the first spike of each channel, if its other values have that layer and scale, or are zero."""
    layer, scale, shift = (one.reshape(channels, -1) for one in (spikes.layer, spikes.scale, spikes.shift))
    first = spikes[(layer != CONSTANT).argmax(1) + np.arange(channels) * layer.shape[1]]
    is_like = (
        (layer == first.layer[:, None]) & (scale == first.scale[:, None]) & (shift == first.shift[:, None])
    )
    is_padding = (layer == CONSTANT) & (shift == 0) & (first.layer != CONSTANT)[:, None]
    return first if (is_like | is_padding).all() else None


def has_whole_channels(spikes: Spikes, image: Shape) -> bool:
    """Say whether each channel's values come from one layer, with one scale and no padding."""
    each = _one_for_each(spikes, image[0])
    return each is not None and bool((spikes.layer.reshape(image[0], -1) == each.layer[:, None]).all())


def whole_channels(plan: Plan, spikes: Spikes, image: Shape) -> Channels | None:
    """Recognise values as whole channels, after any layers that it takes to make them so."""
    if not has_whole_channels(spikes, image):
        return None
    area = math.prod(image[1:])
    each = spikes[np.arange(image[0]) * area]
    layer, channel = each.layer.copy(), each.place.copy()
    for index in spikes.layers:
        own = each.layer == index
        part, shape = spikes[own.repeat(area)], (int(own.sum()), *image[1:])
        found = channels_of(plan, part, shape)
        if found is not None and (found.is_whole or _is_strided(found)):
            layer[own] = (
                index if found.is_whole else add_pooling(plan, index, found.size, found.places[..., None])
            )
            channel[own] = found.spikes.place
        else:
            plan.code(index).share(1)
            layer[own] = plan.add_on_spikes(Selection(part.place.reshape(shape)), index, shape)
            channel[own] = np.arange(shape[0])
    return Channels(replace(each, layer=layer, place=channel), image[1:], np.arange(area).reshape(image[1:]))


def _is_strided(found: Channels) -> bool:
    return pooling_of(found.places[..., None], found.size, True) is not None


def add_pooling(plan: Plan, source: int, size: Shape, windows: Indices) -> int:
    """Pass on the earliest spike of `windows [rows, columns, taps]`, in each channel of this size."""
    area = math.prod(size)
    channels = plan.layers[source].size // area
    plan.code(source).share(channels)
    shape = channels, *windows.shape[:2]
    if (found := pooling_of(windows, size, True)) is None:
        table = windows + area * np.arange(channels)[:, None, None, None]
        return plan.add_on_spikes(Maximum(table, smallest=True), source, shape)
    padding = found.padding if any(found.padding) else None
    return plan.add_on_spikes(
        SpikePool(channels, size, found.kernel, found.stride, padding=padding), source, shape
    )


def pooled_channels(plan: Plan, spikes: Spikes, windows: Indices) -> tuple[Channels, Indices] | None:
    """Recognise `windows [channels, ..., taps]` of values as the same windows in whole channels.

    Returns the channels, and the windows `[rows, columns, taps]` within each.
    """
    count = len(windows) if windows.ndim > 1 else 1
    columns = windows.shape[-2] if windows.ndim > 2 else 1
    present = (windows >= 0).reshape(count, -1)
    if (present != present[0]).any():
        return None
    taken = spikes[windows.reshape(count, -1)[:, present[0]].ravel()]
    found = channels_of(plan, taken, (count, 1, int(present[0].sum())), reshapes=False)
    if found is None or (taken.layer == CONSTANT).any():
        return None
    within = np.full(present.shape[1], -1)
    within[present[0]] = found.places.ravel()
    return found, within.reshape(-1, columns, windows.shape[-1])
