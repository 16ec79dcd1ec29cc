"""The convolutions of a classifier, from a short text such as `"32x5,pool,64"`."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from firstspike._graph.image_layout import has_channels_last

Pair = tuple[int, int]

_LAYER = re.compile(r"(?P<channels>\d+)(?:x(?P<kernel>\d+))?(?:/(?P<stride>\d+))?")
_USUAL_KERNEL = 3


class Step(NamedTuple):
    """A convolution or, without `channels`, a pooling."""

    channels: Pair | None
    kernel: Pair
    stride: Pair
    outputs: int

    @property
    def padding(self) -> Pair:
        return self.kernel[0] // 2, self.kernel[1] // 2

    @property
    def weights(self) -> int:
        return 0 if self.channels is None else math.prod(self.channels + self.kernel)


class Images(nn.Module):
    """Flat samples as `[batch, channels, height, width]`."""

    def __init__(self, shape: Sequence[int], inputs: int) -> None:
        """`shape` is the stored one: a length, or a height and a width with any channels before or after."""
        super().__init__()
        if not 1 <= len(shape) <= 3 or min(shape) < 1 or math.prod(shape) != inputs:
            raise ValueError(
                f"image_shape must be 1 to 3 sizes, as in (3, 32, 32), of product {inputs}, not {shape}"
            )
        self.shape = (1,) * (3 - len(shape)) + tuple(shape)
        self.channels_last = has_channels_last(self.shape)

    def forward(self, x: Tensor) -> Tensor:
        images = x.unflatten(-1, self.shape)
        return images.movedim(-1, -3) if self.channels_last else images

    def extra_repr(self) -> str:
        return str(self.shape)

    def steps(self, text: str) -> list[Step]:
        """Along an axis of one pixel nothing is convolved or pooled."""
        channels, *size = (self.shape[2], *self.shape[:2]) if self.channels_last else self.shape
        is_flat, steps = [one == 1 for one in size], []

        def per_axis(value: int) -> Pair:
            return 1 if is_flat[0] else value, 1 if is_flat[1] else value

        for layer in parse(text):
            if layer is None:
                pair, kernel, stride = None, per_axis(2), per_axis(2)
                size = [one // taps for one, taps in zip(size, kernel, strict=True)]
                if not all(size):
                    raise ValueError(
                        f"convolutions {text!r} pool images of shape {self.shape} away to nothing"
                    )
            else:
                pair, kernel, stride, channels = (
                    (channels, layer[0]),
                    per_axis(layer[1]),
                    per_axis(layer[2]),
                    layer[0],
                )
                size = [
                    (one - taps % 2) // gap + 1 for one, taps, gap in zip(size, kernel, stride, strict=True)
                ]
            steps.append(Step(pair, kernel, stride, channels * math.prod(size)))
        return steps


def parse(text: str) -> list[tuple[int, int, int] | None]:
    """The channels, kernel and stride of each convolution, and None for a pooling."""
    layers: list[tuple[int, int, int] | None] = []
    for word in re.split(r"[\s,;-]+", text.lower().replace("×", "x").strip(" ,;")):
        found = _LAYER.fullmatch(word)
        layer = found and (
            int(found["channels"]),
            int(found["kernel"] or _USUAL_KERNEL),
            int(found["stride"] or 1),
        )
        if word != "pool" and not (layer and min(layer)):
            raise ValueError(
                f"convolutions holds {word!r}; list CHANNELS, CHANNELSxKERNEL, CHANNELSxKERNEL/STRIDE "
                "or pool, as in 32x5,pool,64,pool"
            )
        layers.append(layer)
    return layers
