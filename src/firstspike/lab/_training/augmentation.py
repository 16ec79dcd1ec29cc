"""Random changes to training samples."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from firstspike._graph.image_layout import has_channels_last, order_of_values
from firstspike._settings.training import Architecture, Recipe
from firstspike.lab._data.dataset import Dataset


def thinned(x: Tensor, share: float, nothing: float | None) -> Tensor:
    """Set a share of the inputs to `nothing`. With None they become zero, and the others make up for them."""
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
        if len(self.shape) not in (2, 3) or not 0 <= self.pixels < min(self._size):
            raise ValueError(f"cannot shift images of shape {self.shape} by {self.pixels} pixels")

    @property
    def _size(self) -> tuple[int, ...]:
        return self.shape[:2] if has_channels_last(self.shape) else self.shape[-2:]

    def check(self, features: int) -> None:
        if math.prod(self.shape) != features:
            raise ValueError(f"the shift expects images of shape {self.shape}, not {features} features")

    def __call__(self, x: Tensor) -> Tensor:
        self.check(x.shape[1])
        (height, width), axis = self._size, -1 if has_channels_last(self.shape) else 1
        images = x.reshape(len(x), *self.shape).movedim(axis, 1).reshape(len(x), -1, height, width)
        padded = nn.functional.pad(images, [self.pixels] * 4)
        windows = padded.unfold(2, height, 1).unfold(3, width, 1)
        top, left = torch.randint(2 * self.pixels + 1, (2, len(x)))
        return windows[torch.arange(len(x)), :, top, left].movedim(1, axis).flatten(1)


def in_layout_of(data: Dataset, shift: Shift) -> Shift:
    """The shift for the data's images, if it states the same images with their channels at the other end."""
    shift.check(data.features)
    is_moved = order_of_values(shift.shape, data.sample_shape) is not None
    return replace(shift, shape=data.sample_shape) if data.sample_shape and is_moved else shift


def shift_of(recipe: Recipe, data: Dataset) -> Shift | None:
    """The shift that the recipe asks for, on the data's images."""
    if not recipe.shift:
        return None
    if data.sample_shape is None:
        raise ValueError("--shift needs the shape of an image; pass image_shape (--image-shape 28x28)")
    shift = Shift(recipe.shift, data.sample_shape)
    shift.check(data.features)
    return shift


def with_image_shape(data: Dataset, architecture: Architecture) -> Dataset:
    """The data as images of the shape that the architecture states, if it states one."""
    return replace(data, sample_shape=architecture.image_shape) if architecture.image_shape else data
