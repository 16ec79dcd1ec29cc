"""Spiking layers as hardware runs them: with few bits, on a time grid, with jitter and with mismatch."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from firstspike._modules.adaptive import AdaptiveLayer
from firstspike._modules.parameters import Conditions, SpikeParameters
from firstspike._modules.quantization import is_quantized, quantized, under_one_threshold
from firstspike._modules.resting import RestingValues
from firstspike._modules.steady import SteadyNeurons
from firstspike._settings.training import Recipe, group_from


@dataclass(frozen=True)
class Hardware:
    """The fields of the same names in `Recipe`."""

    weight_bits: int | None = None
    time_step: float | None = None
    jitter: float = 0.0
    mismatch: float = 0.0

    def __post_init__(self) -> None:
        # The recipe declares the limits.
        Recipe(**vars(self))

    @classmethod
    def of(cls, recipe: Recipe) -> "Hardware":
        return group_from(cls, vars(recipe))

    @property
    def is_random(self) -> bool:
        return bool(self.jitter or self.mismatch)

    def check(self, network: nn.Module) -> None:
        layers = spiking_layers(network)
        if not layers and (chosen := [name for name, value in vars(self).items() if value]):
            raise ValueError(f"{chosen[0]} acts on spiking layers, and this network has none")
        if self != Hardware() and any(isinstance(layer, AdaptiveLayer) for layer in layers):
            raise ValueError(
                "adaptive windows need exact weights and times; convert the network with calibration in "
                "place of a box"
            )
        if self.weight_bits and any(layer.shared for layer in layers):
            raise ValueError(
                "weight_bits gives a layer one threshold, which would make all neurons with shared "
                "weights alike; use weights that are not shared"
            )

    @contextmanager
    def running(self, network: nn.Module) -> Iterator[None]:
        """Each pass draws its own jitter and mismatch. Gradients pass straight through all rounding."""
        layers = spiking_layers(network) if self != Hardware() else []
        for layer in layers:
            layer.conditions = _OnHardware(self, layer is layers[0])
        try:
            yield
        finally:
            for layer in layers:
                del layer.conditions


@dataclass(frozen=True)
class _OnHardware(Conditions):
    hardware: Hardware
    is_first: bool

    def values(
        self, layer: SpikeParameters, weight: Tensor, threshold: Tensor, delay: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        if (bits := self.hardware.weight_bits) and not _stays_on_a_grid(layer, weight, threshold, bits):
            weight, threshold = quantized(weight, threshold, layer.neuron_of_synapses(), bits, layer.signed)
        if spread := self.hardware.mismatch:
            threshold = mismatched(threshold, spread)
        return weight, threshold, None if delay is None else self._on_the_grid(delay)

    def current(self, layer: SpikeParameters, current: Tensor) -> Tensor:
        return (
            under_one_threshold(current, layer._in_effect("threshold"))
            if self.hardware.weight_bits
            else current
        )

    def at_rest(self, values: RestingValues) -> RestingValues:
        if bits := self.hardware.weight_bits:
            values = values.rounded(bits)
        if spread := self.hardware.mismatch:
            values = values._replace(threshold=mismatched(values.threshold, spread))
        # These spikes mark a deadline, and must be rounded as the spikes at that deadline are.
        return values._replace(onset=self._on_the_grid(values.onset), rest=self._on_the_grid(values.rest))

    def heard(self, t: Tensor) -> Tensor:
        return self.sent(t) if self.is_first else self._on_the_grid(t)

    def sent(self, t: Tensor) -> Tensor:
        jitter = self.hardware.jitter
        return self._on_the_grid(t + jitter * torch.randn(t.shape, device=t.device) if jitter else t)

    def _on_the_grid(self, t: Tensor) -> Tensor:
        if (step := self.hardware.time_step) is None:
            return t
        # The sum in this order keeps two spikes of one step exactly equal.
        return (t.detach() / step).round() * step + (t - t.detach()).nan_to_num(0)


def _stays_on_a_grid(layer: SpikeParameters, weight: Tensor, threshold: Tensor, bits: int) -> bool:
    """Whether a layer is frozen at values that `quantize` will leave as they are."""
    is_frozen = not any(parameter.requires_grad for parameter in layer.parameters())
    return is_frozen and is_quantized(weight, threshold, bits, layer.signed)


def spiking_layers(network: nn.Module) -> list[SpikeParameters]:
    return [one for one in network.modules() if isinstance(one, SpikeParameters)]


def mismatched(threshold: Tensor, spread: float) -> Tensor:
    return threshold * (spread * torch.randn(threshold.shape, device=threshold.device)).exp()


@torch.no_grad()
def quantize(network: nn.Module, bits: int | None) -> None:
    """Give each spiking layer, in place, the values that it has in training with `weight_bits`."""
    if bits is None:
        return
    for layer in spiking_layers(network):
        weight, threshold, _ = layer._values()
        fits = is_quantized(weight, threshold, bits, layer.signed)
        if isinstance(layer, SteadyNeurons) and layer.rest is not None:
            # Values that fit are held too, since the next layer's held weights rely on this one's code.
            layer.hold(layer.resting_values() if fits else layer.resting_values().rounded(bits))
        elif not fits:
            if isinstance(layer, SteadyNeurons):
                layer.current.copy_(under_one_threshold(layer.current, threshold))
            weight, threshold = quantized(weight, threshold, layer.neuron_of_synapses(), bits, layer.signed)
            layer.assign(weight=weight, threshold=threshold)


def _rounded_tensors(layer: SpikeParameters) -> list[Tensor]:
    """List a layer's tensors, but for a timing that a rule chose, which is meant for the rounded weights."""
    tensors = [*layer.parameters(), *layer.buffers()]
    if not isinstance(layer, SteadyNeurons) or layer.norm is None:
        return tensors
    chosen = {id(one) for one in (layer.threshold_base, layer.current, layer.onset)}
    return [one for one in tensors if id(one) not in chosen]


@contextmanager
def while_quantized(network: nn.Module, bits: int | None) -> Iterator[None]:
    """Afterwards the spiking layers have their own values again."""
    layers = spiking_layers(network) if bits else []
    kept = [(one, one.detach().clone()) for layer in layers for one in _rounded_tensors(layer)]
    try:
        quantize(network, bits)
        yield
    finally:
        for tensor, values in kept:
            tensor.detach().copy_(values)
