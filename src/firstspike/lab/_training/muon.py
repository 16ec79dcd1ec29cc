"""Muon (Jordan and others, 2024) for normalised convolutions, beside AdamW for all other parameters.

Muon steps along the orthogonal factor of the gradient, so that a few strong directions do not crowd out the
rest. torch's own takes only matrices, and needs a newer torch than we do.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from firstspike._modules.source_layers import SourceWeights
from firstspike._modules.steady import SteadyConv2d
from firstspike._modules.time_norm import TimeNorm
from firstspike.network._all_spiking import NormalizedConv2d

MOMENTUM_KEY = "momentum"
_MOMENTUM = 0.8
_WHOLE_RUN, _LARGEST_FACTOR = 120.0, 10.0
# These rounds of a quintic bring all but the smallest singular values near to one.
_ROUNDS, _QUINTIC = 4, (3.4445, -4.775, 2.0315)


def is_normalized_convolution(module: nn.Module) -> bool:
    """Whether only the direction of the module's weights matters, and not their length."""
    if isinstance(module, SourceWeights):
        return module.is_normalized
    is_steady = isinstance(module, SteadyConv2d) and isinstance(module.norm, TimeNorm)
    return is_steady or isinstance(module, NormalizedConv2d)


def rate_factor_for(steps: int) -> float:
    """Noisy steps add up like a random walk, so a longer run takes smaller ones."""
    return min(_WHOLE_RUN / math.sqrt(max(steps, 1)), _LARGEST_FACTOR)


class AdamWithMuon(torch.optim.AdamW):
    """In a group marked `muon`, a step moves each weight by the share `lr` of its length, which it keeps."""

    def step(self, closure: Any = None) -> Any:
        groups = self.param_groups
        for group in groups:
            for weight in group["params"] if group["muon"] else ():
                if weight.grad is not None:
                    self._turn(weight, weight.grad, group["lr"])
        self.param_groups = [group for group in groups if not group["muon"]]
        try:
            return super().step(closure)
        finally:
            self.param_groups = groups

    @torch.no_grad()
    def _turn(self, weight: Tensor, gradient: Tensor, share: float) -> None:
        if not (state := self.state[weight]):
            # AdamW loads no state without a step.
            state.update({"step": torch.zeros(()), MOMENTUM_KEY: torch.zeros_like(weight)})
        momentum = state[MOMENTUM_KEY].mul_(_MOMENTUM).add_(gradient)
        direction = orthogonalized(gradient.add(momentum, alpha=_MOMENTUM).flatten(1)).view(weight.shape)
        length = weight.norm()
        # A weight of zero is no synapse, and stays so.
        weight -= share * length * _of_length_one(direction * (weight != 0))
        weight.copy_(length * _of_length_one(weight))


def orthogonalized(matrix: Tensor) -> Tensor:
    """Return a matrix with the same singular vectors, and singular values of about one."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalized(matrix.T).T.contiguous()
    (linear, cubic, quintic), matrix = _QUINTIC, _of_length_one(matrix)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (cubic * gram + quintic * gram @ gram) @ matrix
    return matrix


def _of_length_one(values: Tensor) -> Tensor:
    return values / values.norm().clamp(min=torch.finfo(values.dtype).tiny)
