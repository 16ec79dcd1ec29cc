"""Converted dense layers whose time window is sized for each input. docs/conversion.md derives the values."""

from typing import Any

import torch
from torch import Tensor, nn

from firstspike._modules.converted import ConvertedLayer, summable
from firstspike._modules.resting import RestingValues
from firstspike.neuron._function import spike_times

# Room for rounding, so that an activation at its bound is still a spike within its window.
_SLACK = 1 + 1 / 64
_LEAST_LEAD = 2.0**-20


class AdaptiveLayer(ConvertedLayer):
    """Neurons that hear a `WindowShift`: the spikes of the layer before, and two references.

    The references take the place of a steady current. All deadlines are at zero.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.in_features += 2

    @property
    def is_learning(self) -> bool:
        return self.source.training

    def scaled(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return weights of at most one, the factors on the inputs for that, the bias, and a bound on it."""
        weight, bias, _ = self.in_time(*self.source.folded())
        weight, bias = weight / self.code.unit[:, None], bias / self.code.unit
        stretch = weight.detach().abs().amax(0)
        lead = (2 * bias.detach().abs().max()).clamp(min=_LEAST_LEAD)
        return weight / stretch.where(stretch > 0, 1), stretch, bias, lead

    def resting_values(self) -> RestingValues:
        weight, _, bias, lead = self.scaled()
        weight = summable(weight, beside=3)
        weight = torch.column_stack([weight, 2 - weight.sum(1), -torch.ones_like(bias)])
        return RestingValues(weight, lead - bias, torch.zeros_like(bias), self.onset, self.rest)

    def _spikes(self, sources: list[Tensor]) -> Tensor:
        if self.is_learning:
            return super()._spikes([sources[0][..., :-2]])
        return spike_times(sources[0], *self.resting_values()[:2], None, self.deadline)

    def _widen_code(self, batches: list[Tensor], sums: Tensor) -> None:
        """Any sum fits an adaptive window."""


class WindowShift(nn.Module):
    """Moves all spikes of a sample earlier, by a bound on the potentials of an `AdaptiveLayer`."""

    def __init__(self, layer: AdaptiveLayer) -> None:
        super().__init__()
        # In a tuple, so that the layer is in the state dict only once.
        self.heard_by, self.is_affine = (layer,), True

    def forward(self, t: Tensor) -> Tensor:
        (layer,) = self.heard_by
        if layer.is_learning:
            return nn.functional.pad(t, (0, 2))
        _, stretch, _, lead = layer.scaled()
        window = _SLACK * stretch
        weight = torch.vstack([stretch.diag() + window, window, 2 * window])
        return nn.functional.linear(t, weight, -lead.expand(len(weight)))
