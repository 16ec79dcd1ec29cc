"""Steady neurons whose inputs each have a time of rest, as those of a converted network have.

Such a neuron is meant to fire after all its inputs, and so at a time that is an affine function of theirs.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from firstspike._modules.box import ranges_are_checked
from firstspike._modules.quantization import quantized
from firstspike._runtime.checks import require

TOO_EARLY = (
    "an input is unlike those for which the network was converted: a neuron fires before its time window "
    "opens, and the outputs would be wrong. Convert with calibration samples that include such inputs, with "
    "a longer window, or with clip=True (--clip)"
)


class RestingValues(NamedTuple):
    """The values of a steady layer. `rest` has a time for each input, or for each input channel."""

    weight: Tensor
    threshold: Tensor
    current: Tensor
    onset: Tensor
    rest: Tensor

    def rounded(self, bits: int) -> "RestingValues":
        """Quantise the weights, and choose the currents with which inputs at rest give the same spikes."""
        lags, before = self.onset - self.rest, by_input(self.weight)
        neuron = torch.arange(len(before), device=before.device).view(-1, *[1] * (self.weight.ndim - 1))
        # An input that rests before the onset acts for long, so no weight of such an input is clipped.
        is_lasting = (lags > 0).view(-1, *[1] * (self.weight.ndim - 2))
        weight, threshold = quantized(self.weight, self.threshold, neuron, bits, True, is_lasting)
        slope, after = self.current + before.sum(1), by_input(weight)
        wait = (self.threshold - before @ lags) / slope
        rescaled = slope * threshold / self.threshold
        followed = (threshold - after @ lags) / wait.where(wait > 0, 1)
        slope = followed.where((wait > 0) & (followed > 0), rescaled)
        return self._replace(weight=weight, threshold=threshold, current=slope - after.sum(1))


def by_input(weight: Tensor) -> Tensor:
    """Add up the taps of a kernel, which leaves `[out, in]`."""
    return weight.reshape(*weight.shape[:2], -1).sum(2)


def check_window(t: Tensor, times: Tensor) -> None:
    """Refuse a batch in which a neuron fires before an input of its sample. The onset counts as one."""
    if not ranges_are_checked() or not times.numel():
        return
    require(times.detach().flatten(1).amin(1) >= t.detach().flatten(1).amax(1), TOO_EARLY)
