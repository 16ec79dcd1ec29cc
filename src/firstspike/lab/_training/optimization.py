"""The optimiser, its schedule and one step."""

import math
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch
from torch import Tensor, nn

from firstspike._modules.hardware import Hardware, spiking_layers
from firstspike._modules.parameters import GAINS, SpikeParameters
from firstspike._modules.source_layers import SourceNorm
from firstspike._modules.steady import normalizes_times
from firstspike._runtime.module_tables import left_as_it_was
from firstspike._runtime.random_stream import Stream
from firstspike._runtime.thread_mode import uncompiled
from firstspike._settings.training import Recipe
from firstspike.deploy._jitter.worst_case import Disturbance
from firstspike.lab._training.devices import CPU
from firstspike.lab._training.losses import USUAL_TEMPERATURE, ClassLoss, temperature_for
from firstspike.lab._training.muon import AdamWithMuon, is_normalized_convolution, rate_factor_for
from firstspike.lab._training.randomness import rehearsing
from firstspike.lab._training.ranks import Ranks
from firstspike.lab._training.time_flow import decider_of
from firstspike.network._decision_cost import (
    early_spike_loss,
    rectifying_layers,
    with_hidden_spikes,
    with_spike_share,
)
from firstspike.network._readout import relative_unit

_WARM_UP = 0.05
# A spike that barely reaches its threshold has a huge gradient, after which Adam would hardly move again.
_CLIP_NORM = 1.0
_RELATIVE_TEMPERATURE = 0.1
# To save spikes, the shifts of a converted network's normalisation must move much further than its weights.
_SILENCING_RATE = 0.015
_JITTER_RAMP, _JITTER_RESERVE = 0.45, 1.1
"""Over this share of the steps, the certified jitter rises from zero to this multiple of the recipe's."""


class Stepper:
    """Takes the steps of a recipe. The rate depends only on the step's number, so a run can resume."""

    def __init__(
        self,
        network: nn.Module,
        recipe: Recipe,
        total_steps: int,
        ranks: Ranks | None = None,
        time_unit: float = 1.0,
    ) -> None:
        self.network, self.recipe, self.total_steps = network, recipe, total_steps
        self.ranks = ranks or Ranks()
        devices = {parameter.device for parameter in network.parameters()}
        self._on_cpu = devices == {CPU}
        fused = self._on_cpu or all(map(_has_fused_step, devices))
        self.optimizer = AdamWithMuon(_parameter_groups(network, recipe, total_steps), fused=fused or None)
        self._peak_rates = [group["lr"] for group in self.optimizer.param_groups]
        self._is_converted = bool(rectifying_layers(network))
        usual = _RELATIVE_TEMPERATURE if normalizes_times(network) else USUAL_TEMPERATURE * time_unit
        self._temperature = recipe.temperature or temperature_for(network, recipe.certified_jitter, usual)
        self._clip_norm, self._hardware = math.inf, Hardware.of(recipe)
        self.stream: Stream | None = None
        """The random numbers of each forward and backward pass, if the network may draw any."""
        self._class_loss: ClassLoss | None = None

    def drawing(self) -> AbstractContextManager[None]:
        return nullcontext() if self.stream is None else self.stream.drawing()

    def choose_loss(self, x: Tensor) -> None:
        """Choose the loss by what the network returns in its present mode. Otherwise the first step does."""
        with left_as_it_was(self.network):
            decider = decider_of(self.network, x)
        self._class_loss = ClassLoss(self.network, decider, self._temperature, self.recipe.label_smoothing)
        spiking = spiking_layers(self.network)
        gives_spikes = bool(spiking) and decider.smallest_wins
        if self.recipe.certified_jitter:
            # A network that has no bounds fails here, and is not taken for a diverged one.
            with left_as_it_was(self.network), rehearsing(self.network), self._hardware.running(self.network):
                self._class_loss.at_worst(
                    x, torch.zeros(len(x), dtype=torch.long, device=x.device), Disturbance(0.0)
                )
        if self.recipe.spike_cost and not (gives_spikes or self._is_converted):
            raise ValueError("spike_cost needs a converted network, or one whose outputs are spikes")
        is_steep = gives_spikes or any(one.response.saturates for one in spiking)
        self._clip_norm = self.recipe.clip_norm or (_CLIP_NORM if is_steep else math.inf)

    def step(self, number: int, x: Tensor, labels: Tensor) -> float:
        """Learn from one batch and return its loss."""
        if self._class_loss is None:
            self.choose_loss(x)
        done = (number + 0.5) / self.total_steps
        factor = self._rate_factor(done)
        for group, peak in zip(self.optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * factor
        self.optimizer.zero_grad()
        with self.drawing(), self._hardware.running(self.network):
            loss = self._loss(x, labels, done)
            if self.stream is None:
                loss.backward()
            else:
                self.stream.backward(loss)
        loss = self.ranks.average(self.network.parameters(), loss, len(labels))
        if self._clip_norm < math.inf:
            nn.utils.clip_grad_norm_(self.network.parameters(), self._clip_norm, foreach=self._on_cpu or None)
        self.optimizer.step()
        return loss.item()

    def probe(self, x: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """What the network computes on this batch, in eval mode and in training. Nothing is learned."""
        network = self.network
        with uncompiled(), left_as_it_was(network):
            with torch.no_grad():
                outputs = network.eval()(x)
            network.zero_grad()
            with self._hardware.running(network.train()):
                loss = self._loss(x, labels)
                loss.backward()
            norms = [one.grad.norm() for one in network.parameters() if one.grad is not None]
            network.zero_grad()
        # Each kind of device draws other dropout masks, so a training pass compares only with its like.
        training = torch.tensor([one.item() for one in (loss, *norms)], dtype=torch.float64)
        return {"outputs": outputs, f"loss and gradients on {x.device.type}": training}

    def _loss(self, x: Tensor, labels: Tensor, done: float = 1.0) -> Tensor:
        class_loss, cost = self._class_loss, self.recipe.spike_cost
        assert class_loss is not None
        radius = self.recipe.certified_jitter * _JITTER_RESERVE * min(done / _JITTER_RAMP, 1)
        if not cost and not radius:
            return class_loss(self.network(x), labels)
        if not cost:
            return class_loss.at_worst(x, labels, Disturbance(radius))
        outputs, spikes = self._with_spikes(x)
        loss = class_loss.at_worst(x, labels, Disturbance(radius)) if radius else class_loss(outputs, labels)
        return loss + cost * spikes

    def _with_spikes(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The network's outputs, and the share of its neurons whose spikes `spike_cost` weighs."""
        if self._is_converted:
            return with_spike_share(self.network, x)
        times, hidden = with_hidden_spikes(self.network, x)
        unit = relative_unit(self.network, times)
        return times, early_spike_loss(
            times, hidden, self._temperature * (1.0 if unit is None else unit.item())
        )

    def _rate_factor(self, done: float) -> float:
        if self.recipe.schedule == "constant":
            return 1.0
        if done < _WARM_UP:
            return done / _WARM_UP
        return (1 + math.cos(math.pi * (done - _WARM_UP) / (1 - _WARM_UP))) / 2


@cache
def _has_fused_step(device: torch.device) -> bool:
    # torch finds out only at the first step.
    trial = torch.zeros(1, dtype=torch.float32, device=device, requires_grad=True)
    trial.grad = torch.zeros_like(trial)
    try:
        torch.optim.AdamW([trial], fused=True).step()
    except RuntimeError:
        return False
    return True


def _parameter_groups(network: nn.Module, recipe: Recipe, total_steps: int) -> list[dict]:
    muon_factor = rate_factor_for(total_steps) if recipe.muon_rate_factor is None else recipe.muon_rate_factor
    groups: dict[tuple[float, float, bool], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        owner = network.get_submodule(name.rpartition(".")[0])
        pace = owner.pace if isinstance(owner, SpikeParameters) else 1.0
        rate, decay = recipe.learning_rate * pace, 0.0
        by_muon = bool(muon_factor) and parameter.ndim > 1 and is_normalized_convolution(owner)
        if by_muon:
            rate = recipe.learning_rate * muon_factor
        elif isinstance(owner, SpikeParameters) and name.endswith(GAINS):
            # The recipe's rates are those of the logarithms.
            _, step = owner.gain_of("weight" if name.endswith(GAINS[0]) else "threshold")
            rate, decay = rate * recipe.gain_rate_factor / step, recipe.gain_decay * step
        elif name.endswith("weight") and parameter.ndim > 1:
            decay = recipe.weight_decay
        elif recipe.spike_cost and isinstance(owner, SourceNorm) and name.endswith("bias"):
            rate = max(rate, _SILENCING_RATE)
        groups.setdefault((rate, decay, by_muon), []).append(parameter)
    return [
        {"params": group, "lr": rate, "weight_decay": decay, "muon": by_muon}
        for (rate, decay, by_muon), group in groups.items()
    ]
