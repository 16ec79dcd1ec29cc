"""The convolutions of a classifier, from a short text such as `"32x5,pool,64"`."""

import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from torch import Tensor, nn

from firstspike._graph.image_layout import has_channels_last

Pair = tuple[int, int]
Kind = Literal["convolution", "pool", "res", "global"]

_LAYER = re.compile(r"(?P<channels>\d+)(?:x(?P<kernel>\d+))?(?:/(?P<stride>\d+))?")
_USUAL_KERNEL = 3
_CONVOLUTIONS = {"convolution": 1, "res": 2}


class Step(NamedTuple):
    """One entry of the text. A residual block, `res`, holds two convolutions of these sizes."""

    kind: Kind
    channels: Pair
    kernel: Pair
    stride: Pair
    outputs: int

    @property
    def padding(self) -> Pair:
        return self.kernel[0] // 2, self.kernel[1] // 2

    @property
    def fan_in(self) -> int:
        return self.channels[0] * math.prod(self.kernel)

    @property
    def weights(self) -> int:
        return _CONVOLUTIONS.get(self.kind, 0) * math.prod(self.channels + self.kernel)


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

        for kind, outputs, taps, gap in parse(text):
            kernel, stride = per_axis(taps), per_axis(gap)
            if kind == "global":
                kernel = stride = size[0], size[1]
            if kind in ("pool", "global"):
                size = [one // taps for one, taps in zip(size, kernel, strict=True)]
            else:
                axes = zip(size, kernel, stride, strict=True)
                size = [(one - taps % 2) // gap + 1 for one, taps, gap in axes]
            if not all(size):
                raise ValueError(f"convolutions {text!r} pool images of shape {self.shape} away to nothing")
            pair, channels = (channels, outputs or channels), outputs or channels
            steps.append(Step(kind, pair, kernel, stride, channels * math.prod(size)))
        return steps


class Word(NamedTuple):
    """One word of the text. Without `channels`, the layer keeps those of its input."""

    kind: Kind
    channels: int | None = None
    kernel: int = _USUAL_KERNEL
    stride: int = 1


_WORDS = {"pool": Word("pool", None, 2, 2), "res": Word("res"), "global": Word("global")}


def parse(text: str) -> list[Word]:
    return [_word(word) for word in re.split(r"[\s,;-]+", text.lower().replace("×", "x").strip(" ,;"))]


def _word(word: str) -> Word:
    if word in _WORDS:
        return _WORDS[word]
    if found := _LAYER.fullmatch(word):
        sizes = int(found["channels"]), int(found["kernel"] or _USUAL_KERNEL), int(found["stride"] or 1)
        if min(sizes):
            return Word("convolution", *sizes)
    raise ValueError(
        f"convolutions holds {word!r}; list CHANNELS, CHANNELSxKERNEL, CHANNELSxKERNEL/STRIDE, pool, res "
        "or global, as in 32x5,pool,64,pool"
    )
