"""The optimiser, its schedule and one step."""

import math

import torch
from torch import Tensor, nn

from firstspike.lab.ranks import Ranks
from firstspike.lab.settings import Recipe
from firstspike.network.parameters import SpikeParameters
from firstspike.network.readout import first_spike_loss

_WARM_UP = 0.05


class Stepper:
    """Takes the steps of a recipe. The rate depends only on the step's number, so a run can resume."""

    def __init__(
        self, network: nn.Module, recipe: Recipe, total_steps: int, ranks: Ranks | None = None
    ) -> None:
        self.network, self.recipe, self.total_steps = network, recipe, total_steps
        self.ranks = ranks or Ranks()
        self.optimizer = torch.optim.AdamW(_parameter_groups(network, recipe), fused=True)
        self._peak_rates = [group["lr"] for group in self.optimizer.param_groups]

    def step(self, number: int, x: Tensor, labels: Tensor) -> float:
        """Learn from one batch and return its loss."""
        factor = self._rate_factor((number + 0.5) / self.total_steps)
        for group, peak in zip(self.optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * factor
        self.optimizer.zero_grad()
        loss = self._loss(self.network(self._thinned(x)), labels)
        loss.backward()
        loss = self.ranks.average(self.network.parameters(), loss, len(labels))
        if self.recipe.clip_norm is not None:
            nn.utils.clip_grad_norm_(self.network.parameters(), self.recipe.clip_norm, foreach=True)
        self.optimizer.step()
        return loss.item()

    def _thinned(self, x: Tensor) -> Tensor:
        share = self.recipe.input_dropout
        if share and spikes_at(self.network, 0):
            return x.masked_fill(torch.rand_like(x) < share, math.inf)
        return nn.functional.dropout(x, share)

    def _loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        if spikes_at(self.network, -1):
            return first_spike_loss(outputs, labels, network=self.network)
        return nn.functional.cross_entropy(outputs, labels, label_smoothing=self.recipe.label_smoothing)

    def _rate_factor(self, done: float) -> float:
        if self.recipe.schedule == "constant":
            return 1.0
        if done < _WARM_UP:
            return done / _WARM_UP
        return (1 + math.cos(math.pi * (done - _WARM_UP) / (1 - _WARM_UP))) / 2


def spikes_at(network: nn.Module, end: int) -> bool:
    """Whether the first (0) or last (-1) layer spikes, so that the inputs or outputs are times."""
    while isinstance(network, nn.Sequential) and len(network):
        network = network[end]
    return isinstance(network, SpikeParameters)


def _parameter_groups(network: nn.Module, recipe: Recipe) -> list[dict]:
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        owner = network.get_submodule(name.rpartition(".")[0])
        pace = owner.pace if isinstance(owner, SpikeParameters) else 1.0
        rate, decay = recipe.learning_rate * pace, 0.0
        if name.endswith("log_gain"):
            rate, decay = rate * recipe.gain_rate_factor, recipe.gain_decay
        elif name.endswith("weight") and parameter.ndim > 1:
            decay = recipe.weight_decay
        groups.setdefault((rate, decay), []).append(parameter)
    return [{"params": group, "lr": rate, "weight_decay": decay} for (rate, decay), group in groups.items()]
