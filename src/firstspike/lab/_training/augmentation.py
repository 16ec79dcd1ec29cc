"""Random changes to training samples."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from firstspike._graph.image_layout import has_channels_last, order_of_values
from firstspike._modules.events import Events, flat_events
from firstspike._runtime.random_stream import Stream
from firstspike._settings.training import Architecture, Recipe
from firstspike.lab._data.dataset import Dataset

Augment = Callable[[Tensor], Tensor]


def thinned(x: Tensor, share: float, nothing: float | None) -> Tensor:
    """Set a share of the inputs to `nothing`. With None they become zero, and the others make up for them."""
    if isinstance(x, Events):
        return x.where(torch.rand(len(x.times)) >= share)
    return (
        nn.functional.dropout(x, share)
        if nothing is None
        else x.masked_fill(torch.rand_like(x) < share, nothing)
    )


@dataclass(frozen=True)
class Shift:
    """Moves each flattened image by up to `pixels` along each axis, and fills in zeros."""

    pixels: int = 1
    shape: tuple[int, ...] = (28, 28)
    """`(height, width)`, with any channels first or last."""

    def __post_init__(self) -> None:
        if len(self.shape) not in (2, 3) or not 0 <= self.pixels < min(_size(self.shape)):
            raise ValueError(f"cannot shift images of shape {self.shape} by {self.pixels} pixels")

    def check(self, features: int) -> None:
        if math.prod(self.shape) != features:
            raise ValueError(f"the shift expects images of shape {self.shape}, not {features} features")

    def __call__(self, x: Tensor) -> Tensor:
        self.check(x.shape[1])
        return _as_rows(_shifted(_as_images(x, self.shape), self.pixels, 0.0), self.shape)


@dataclass(frozen=True)
class Augmentation:
    """All the random changes of a run, for flat batches of samples of this `shape`."""

    shape: tuple[int, ...] | None
    """None if the samples are no images."""
    blank: float
    """What stands where nothing is: a dark pixel, or a spike that never comes."""
    shift: int = 0
    flip: bool = False
    cutout: int = 0
    function: Augment | None = None

    @classmethod
    def of(cls, data: Dataset, recipe: Recipe, augment: Augment | None = None) -> "Augmentation | None":
        """Gather what the recipe and `augment` ask for, and refuse what does not suit the data."""
        shape, shift = data.sample_shape, recipe.shift
        if isinstance(augment, Shift):
            if shift:
                raise ValueError("give either the recipe's shift or a Shift as augment, not both")
            augment.check(data.features)
            # It may state the data's images with their channels at the other end.
            is_moved = order_of_values(augment.shape, shape) is not None
            shape, shift, augment = shape if is_moved else augment.shape, augment.pixels, None
        elif not (augment is None or callable(augment)):
            raise ValueError(f"augment must be a function of a batch, not a {type(augment).__name__}")
        shape = shape if shape is not None and len(shape) in (2, 3) else None
        chosen = {"shift": shift, "flip": recipe.flip, "cutout": recipe.cutout}
        for name, value in chosen.items():
            if value and shape is None:
                raise ValueError(
                    f"--{name} needs the shape of an image; pass --image-shape, such as 28x28. In Python, "
                    "give the Architecture an image_shape, or load the samples in the shape of images"
                )
            if value and shape and name != "flip" and value >= min(_size(shape)):
                raise ValueError(f"cannot {name} images of shape {shape} by {value} pixels; use fewer")
        if augment is None and not any(chosen.values()):
            return None
        blank = math.inf if data.legend.input_kind == "times" else 0.0
        return cls(shape, blank, shift, recipe.flip, recipe.cutout, augment)

    def __call__(self, x: Tensor) -> Tensor:
        if isinstance(x, Events):
            return self._changed_events(x)
        batch = x if self.shape is None else _as_images(x, self.shape)
        if self.shift:
            batch = _shifted(batch, self.shift, self.blank)
        if self.flip:
            batch = batch.flip(-1).where(torch.rand(len(batch), 1, 1, 1) < 0.5, batch)
        if self.cutout:
            batch = _cut_out(batch, self.cutout, self.blank)
        if self.function is not None:
            batch = _checked_call(self.function, batch)
        return batch if self.shape is None else _as_rows(batch, self.shape)

    def _changed_events(self, events: Events) -> Events:
        """Each event follows its input, which moves as a pixel of the sensor's image would."""
        if self.shift or self.flip or self.cutout:
            numbers = torch.arange(events.inputs).expand(events.shape)
            origins = replace(self, blank=-1, function=None)(numbers)
            places = torch.full((len(events), events.inputs + 1), -1).scatter_(1, origins + 1, numbers)
            senders = places[events.samples(), events.senders + 1]
            events = flat_events(events.times, senders, events.lengths, events.inputs).where(senders >= 0)
        changed: Any = events if self.function is None else self.function(events)  # type: ignore[arg-type]
        if not isinstance(changed, Events) or changed.shape != events.shape:
            raise ValueError(f"augment got {events} and must return Events of as many samples and inputs")
        return changed

    def name(self, x: Tensor) -> str:
        """Say what a checkpoint's name must hold beside the recipe. `x` is a fixed batch.

        A function is known by what it makes of that batch, since neither its name nor its code shows all.
        """
        name = repr(Shift(self.shift, self.shape)) if self.shift and self.shape else ""
        if self.function is None:
            return name
        with Stream.of(0).drawing():
            changed = self(x.clone())
        values = (
            torch.stack([one.double() for one in changed.padded()])
            if isinstance(changed, Events)
            else changed
        )
        return name + hashlib.sha256(values.double().numpy(force=True).tobytes()).hexdigest()


def _size(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[:2] if has_channels_last(shape) else shape[-2:]


def _as_images(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Turn flat samples into `[batch, channels, height, width]`."""
    images = x.reshape(len(x), *shape)
    return images.movedim(-1, 1) if has_channels_last(shape) else images.reshape(len(x), -1, *_size(shape))


def _as_rows(images: Tensor, shape: tuple[int, ...]) -> Tensor:
    return (images.movedim(1, -1) if has_channels_last(shape) else images).flatten(1)


def _shifted(images: Tensor, pixels: int, blank: float) -> Tensor:
    count, _, height, width = images.shape
    windows = nn.functional.pad(images, [pixels] * 4, value=blank).unfold(2, height, 1).unfold(3, width, 1)
    top, left = torch.randint(2 * pixels + 1, (2, count))
    return windows[torch.arange(count), :, top, left]


def _cut_out(images: Tensor, side: int, blank: float) -> Tensor:
    """The square's centre may be any pixel, so the square may reach over the edge."""

    def covered(length: int) -> Tensor:
        from_start = torch.arange(length) - torch.randint(length, (len(images), 1)) + side // 2
        return (from_start >= 0) & (from_start < side)

    rows, columns = map(covered, images.shape[2:])
    return images.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], blank)


def _checked_call(function: Augment, batch: Tensor) -> Tensor:
    changed = function(batch)
    if not isinstance(changed, Tensor) or changed.shape not in (batch.shape, batch.flatten(1).shape):
        found = list(changed.shape) if isinstance(changed, Tensor) else f"a {type(changed).__name__}"
        raise ValueError(f"augment got a batch {list(batch.shape)} and must return its like, not {found}")
    return changed.reshape(batch.shape).to(batch.dtype)


def with_image_shape(data: Dataset, architecture: Architecture) -> Dataset:
    """The data as images of the shape that the architecture states, if it states one."""
    return replace(data, sample_shape=architecture.image_shape) if architecture.image_shape else data
