"""Starting values: ours, and Init 1 to 4 of the paper's appendix D."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from firstspike._modules.layer import SpikeLayer
from firstspike._modules.sequence import Rescale
from firstspike._modules.time_norm import TimingRule
from firstspike._settings.training import Init

NEEDS_DATA = ("calibrated", "unit-calibrated")

_CALIBRATION_SAMPLES = 256
_SAMPLES_FOR_TIMES = 512
_THRESHOLD_NOISE = 0.08
_RELAYED_SHARE = 0.9


@torch.no_grad()
def initialize_linear(layer: Any) -> nn.Module:
    """He's normal weights and small normal biases, as in the paper's ReLU networks."""
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    layer.bias.normal_(0, 0.01)
    return layer


@torch.no_grad()
def initialize_relay(layer: SpikeLayer, depth: int) -> None:
    """Let a square layer start by passing its inputs on, and leave that start slowly.

    Many layers of random averages would blur the input, and many fast ones would add up their noise.
    """
    layer.assign(weight=layer.weight.lerp(torch.eye(layer.in_features), _RELAYED_SHARE))
    layer.pace = 1 / depth


@torch.no_grad()
def initialize_spiking(layer: SpikeLayer, init: Init, t: Tensor | None = None) -> None:
    """Draw the weights and thresholds of one of the paper's schemes. Two need input times `t`."""
    noise = torch.randn(1 if layer.shared else layer.out_features, layer.in_features)
    spread = 1.5 if init == "calibrated" else 0.5
    weight = spread * noise if init == "gaussian" else (spread * noise - spread**2 / 2).exp()
    if init == "unit-calibrated":
        weight /= weight.sum(-1, keepdim=True)
    layer.assign(weight=weight)
    if init not in NEEDS_DATA:
        layer.assign(threshold=torch.empty(layer.out_features).uniform_(math.log(0.25), math.log(4)).exp())
        return
    if t is None:
        raise ValueError(f"init {init!r} sets thresholds from data; pass some inputs as `calibration`")
    sizes = torch.linspace(1, max(layer.in_features - 1, 1), layer.out_features).round().long()
    threshold = switching_thresholds(layer, t[:_CALIBRATION_SAMPLES], sizes).median(0).values
    if not (threshold > 0).all():
        raise ValueError(
            f"init {init!r} needs at least two inputs to each layer, arriving at different times"
        )
    layer.assign(threshold=threshold * (_THRESHOLD_NOISE * torch.randn_like(threshold)).exp())


@torch.no_grad()
def switching_thresholds(layer: SpikeLayer, t: Tensor, sizes: Tensor) -> Tensor:
    """`[samples, out]`: the potential of neuron j as the input after its first `sizes[j]` arrives."""
    weight, delay = layer.weight, layer.delay
    following = sizes.clamp(max=layer.in_features - 1)[:, None]
    potentials = []
    for sample in t:
        arrival = sample[None] if delay is None else sample + delay
        time = arrival.sort().values.expand_as(weight).gather(1, following)
        potentials.append((weight * layer.response.kernel((time - arrival).clamp(min=0))[0]).sum(1))
    return torch.stack(potentials)


def standardizer(values: Tensor) -> Rescale:
    """The fixed map that gives each column of `values` mean 0 and, if it varies, variance 1."""
    deviation, mean = torch.std_mean(values, 0, correction=0)
    scale = 1 / deviation.where(deviation > 0, 1)
    return Rescale(scale, -mean * scale)


def calibrate_normalization(network: nn.Module, x: Tensor, kinds: Any = nn.BatchNorm1d) -> None:
    """Give the statistics of `x` to each normalisation of times or of these `kinds`, and enter eval mode.

    Running averages lag behind the weights, which costs a short or deep run much of its accuracy.
    """
    # A layer pools its times over positions or neurons, and many images at once would fill the memory.
    _calibrate(network, x[:_SAMPLES_FOR_TIMES], TimingRule)
    _calibrate(network, x, kinds)


@torch.no_grad()
def _calibrate(network: nn.Module, x: Tensor, kinds: Any) -> None:
    momenta = {layer: layer.momentum for layer in network.modules() if isinstance(layer, kinds)}
    network.eval()
    if not momenta:
        return
    try:
        for layer in momenta:
            layer.train().momentum = 1.0
        network(x)
    finally:
        for layer, momentum in momenta.items():
            layer.eval().momentum = momentum
