"""This module bounds the rounding of a convolution that a backend computes by FFT or by Winograd's method.

Both methods transform the image, multiply, and transform back. So a large pixel disturbs outputs whose
patches do not hold it, and the bound rests on norms of the whole image, not on the terms of one sum.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from firstspike._graph.intervals import Arithmetic
from firstspike._support.arrays import Floats, Indices

_ROUNDINGS_PER_LEVEL = 16
"""Each level of an FFT adds one sum, one complex product and one rounded root of unity, which is 4.3
roundings, and a convolution takes three FFTs. The rest is for higher radices and terms of second order."""
_LEAST_FFT = 32
_WINOGRAD_ROUNDINGS_PER_AXIS = 16
_SMALL_KERNEL, _SMALL_GROWTH, _LARGE_GROWTH = 3, 40, 5300
"""How much Winograd's three transforms magnify rounding along one axis: the largest row of |A|·(|G| ⊙ |B|·1).
It is 39.6 for 3 taps on tiles of 8, and 5,240 for 5 taps on tiles of 13. Smaller tiles magnify less."""


@dataclass(frozen=True, eq=False)
class ConvolvedImages:
    """This table says where the images of a convolution lie among the inputs of its `Linear`."""

    pixels: Indices
    """The inputs that each group of each image reads, as `[images, groups, values]`."""
    padded_size: tuple[int, ...]
    kernel_size: tuple[int, ...]

    def rounding(self, sizes: Tensor, kernels: Floats, arithmetic: Arithmetic) -> Tensor:
        """Bound how far either method moves each channel, as `[rows, images, groups, width]`.

        The bound is `inf` where a transform may overflow.

        Args:
            sizes: The largest absolute value of each input, `[rows, inputs]`.
            kernels: `[groups, width, taps]`.
        """
        floats, unit = arithmetic.accumulator, arithmetic.unit_of_transforms
        x = sizes[:, torch.from_numpy(self.pixels), None] + floats.tiny
        weight = torch.from_numpy(abs(kernels)) + floats.tiny
        over_channels = arithmetic.of_sum(kernels.shape[2] // math.prod(self.kernel_size))

        points = math.prod(2 * length + _LEAST_FFT for length in self.padded_size)
        share = _ROUNDINGS_PER_LEVEL * math.log2(points) * unit + over_channels
        error = math.expm1(share) * x.norm(dim=3) * weight.norm(dim=2)
        growth = math.prod(map(_winograd_growth, self.kernel_size))
        if 1 < max(self.kernel_size) <= arithmetic.winograd_taps:
            share = _WINOGRAD_ROUNDINGS_PER_AXIS * len(self.kernel_size) * unit + over_channels
            error = error.maximum(math.expm1(share) * growth * x.amax(3) * weight.sum(2))
        largest_term = (1 + x.sum(3)) * (1 + weight.sum(2)) * max(points, growth)
        return (error + floats.tiny).masked_fill(largest_term > floats.max, math.inf)


def _winograd_growth(taps: int) -> int:
    return 1 if taps == 1 else _SMALL_GROWTH if taps <= _SMALL_KERNEL else _LARGE_GROWTH
