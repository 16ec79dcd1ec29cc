"""Random changes to training samples."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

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
    """`(height, width)` or `(channels, height, width)`."""

    def __post_init__(self) -> None:
        if len(self.shape) not in (2, 3) or not 0 <= self.pixels < min(self.shape[-2:]):
            raise ValueError(f"cannot shift images of shape {self.shape} by {self.pixels} pixels")

    def check(self, features: int) -> None:
        if math.prod(self.shape) != features:
            raise ValueError(f"the shift expects images of shape {self.shape}, not {features} features")

    def __call__(self, x: Tensor) -> Tensor:
        self.check(x.shape[1])
        height, width = self.shape[-2:]
        padded = nn.functional.pad(x.reshape(len(x), -1, height, width), [self.pixels] * 4)
        windows = padded.unfold(2, height, 1).unfold(3, width, 1)
        top, left = torch.randint(2 * self.pixels + 1, (2, len(x)))
        return windows[torch.arange(len(x)), :, top, left].flatten(1)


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
