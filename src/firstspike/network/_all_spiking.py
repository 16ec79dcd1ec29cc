"""A classifier that spikes from input to output, and its ReLU twin."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from firstspike._graph.legend import InputKind
from firstspike._modules.coding import LatencyCode, SpikeDropout
from firstspike._modules.convolution import FirstSpikePool2d, SpikeConv2d
from firstspike._modules.events import Events, first_and_last
from firstspike._modules.layer import SpikeLayer
from firstspike._modules.parameters import SpikeParameters
from firstspike._modules.residual import SpikeResidual
from firstspike._modules.steady import SteadyConv2d, SteadyLayer
from firstspike._modules.time_unit import learn_delays_in
from firstspike.network._convolutions import Images, Step
from firstspike.network._initialization import calibrate_normalization, initialize_linear

_CALIBRATION_SAMPLES = 64
_SHARE_OF_PIXELS_THAT_SPIKE = 0.25
_OUTLIERS = 0.005


class FirstValues(NamedTuple):
    """A neuron's first values. Its weights are normal, with a variance of one in all."""

    weight_sum: float
    threshold: float
    share_of_peak: float
    """With a leak, the threshold is at most this share of the one that half of the neurons reach."""


# These were chosen on held-out training images.
_WIDE_FIRST = FirstValues(1.5, 1.5, 0.75)
"""For a wide first layer, the sum of weights is divided by the share of the inputs that spike."""
_NARROW_FIRST = FirstValues(1.0, 0.5, 0.6)
_ON_EVENTS = FirstValues(1.0, 0.3, 0.6)
"""These are scaled by how many events the inputs send."""
_AFTER_CONVOLUTION = FirstValues(6.0, 1.0, 0.4)
_HIDDEN = FirstValues(2.0, 0.3, 0.3)
_LAST = FirstValues(2.0, 1.0, 0.2)
_WIDE, _SPARSEST = 256, 0.05
_PACE, _FASTEST = 5.0, 3.0
_RELAYED_SHARE, _RELAY_PACE = 0.7, 0.15
_FIRST_STEADY: dict[str, Any] = {"lag": 3.0, "length": 1.0}
"""The first layer fires later, since pixels that came too late for it would be lost to all."""
_HIDDEN_STEADY: dict[str, Any] = {"lag": 0.3}
_POOLED_STEADY: dict[str, Any] = {"lag": 0.7}
"""Pooling has left out the late spikes already."""
_READOUT_LENGTH = 0.15


def all_spiking_layers(
    inputs: int,
    images: Images | None,
    steps: Sequence[Step],
    widths: Sequence[int],
    kind: InputKind,
    x: Tensor | None,
    dropout: float,
    **options: Any,
) -> list[nn.Module]:
    """`widths` ends with the classes, and `x` holds some inputs. `options` are those of `SpikeLayer`."""
    are_times = kind in ("times", "events")
    layers: list[nn.Module] = [] if are_times else [_code(inputs, kind, x, images is None)]
    if images is not None:
        layers.append(images)
        for step in steps:
            if step.kind != "convolution":
                layers.append(FirstSpikePool2d(step.kernel, step.stride))
            else:
                layers.append(
                    SpikeConv2d(
                        *step.channels, step.kernel, step.stride, step.padding, signed=True, **options
                    )
                )
        layers.append(nn.Flatten())
    first = steps[-1].outputs if steps else inputs + (kind == "features")
    for depth, sizes in enumerate(pairwise([first, *widths])):
        layers += [SpikeDropout(dropout)] * bool(dropout and (depth or steps))
        layers.append(SpikeLayer(*sizes, signed=True, **options))
    network = nn.Sequential(*layers).to(torch.get_default_dtype() if x is None else x.dtype).eval()
    _initialize(network, _made_up(inputs, kind) if x is None else x, time_unit(x) if are_times else 1.0)
    # The kernels work with the channels last, and pooling is quicker so.
    return list(network.to(memory_format=torch.channels_last))  # type: ignore[call-overload]


def steady_layers(
    inputs: int,
    images: Images | None,
    steps: Sequence[Step],
    widths: Sequence[int],
    kind: InputKind,
    x: Tensor | None,
    dropout: float,
) -> list[nn.Module]:
    """The same sizes as `all_spiking_layers`, with steady currents and normalisation."""
    layers: list[nn.Module] = [] if kind == "times" else [_code(inputs, kind, x, images is None)]
    options = _FIRST_STEADY
    if images is not None:
        layers.append(images)
        for step in steps:
            sizes = *step.channels, step.kernel, step.stride, step.padding
            if step.kind == "convolution":
                layers.append(SteadyConv2d(*sizes, **options))
                options = _HIDDEN_STEADY
            elif step.kind == "res":
                layers.append(SpikeResidual(*(SteadyConv2d(*sizes, **_HIDDEN_STEADY) for _ in range(2))))
            else:
                layers.append(FirstSpikePool2d(step.kernel, step.stride))
                options = options if options is _FIRST_STEADY else _POOLED_STEADY
        layers.append(nn.Flatten())
    first = steps[-1].outputs if steps else inputs + (kind == "features")
    for depth, (fan_in, width) in enumerate(pairwise([first, *widths])):
        layers += [SpikeDropout(dropout)] * bool(dropout and (depth or steps))
        if depth + 1 == len(widths):
            options = (options if options is _FIRST_STEADY else _POOLED_STEADY) | {"length": _READOUT_LENGTH}
        layers.append(SteadyLayer(fan_in, width, **options))
        options = _HIDDEN_STEADY
    network = nn.Sequential(*layers).to(torch.get_default_dtype() if x is None else x.dtype)
    calibrate_normalization(network, _made_up(inputs, kind) if x is None else x[:_CALIBRATION_SAMPLES])
    return list(network.to(memory_format=torch.channels_last))  # type: ignore[call-overload]


class NormalizedConv2d(nn.Conv2d):
    """The twin of `SteadyConv2d`. Batch normalisation follows it, so its weights' length has no effect."""


class ReluResidual(nn.Module):
    """The twin of `SpikeResidual`, as in a ResNet: `relu(x + branch(x))`."""

    def __init__(self, *branch: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(*branch)

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.branch(x)).relu()


def relu_layers(
    inputs: int,
    images: Images | None,
    steps: Sequence[Step],
    widths: Sequence[int],
    normalize: bool,
    dropout: float,
) -> list[nn.Module]:
    """The twin: the same sizes, with a ReLU for each hidden neuron and a maximum for each first spike."""

    def convolution(step: Step) -> list[nn.Module]:
        kind = NormalizedConv2d if normalize else nn.Conv2d
        weighting = initialize_linear(kind(*step.channels, step.kernel, step.stride, step.padding))
        return [weighting, *[nn.BatchNorm2d(step.channels[1])] * normalize]

    layers: list[nn.Module] = []
    if images is not None:
        layers.append(images)
        for step in steps:
            if step.kind == "convolution":
                layers += [*convolution(step), nn.ReLU()]
            elif step.kind == "res":
                layers.append(ReluResidual(*convolution(step), nn.ReLU(), *convolution(step)))
            else:
                layers.append(nn.MaxPool2d(step.kernel, step.stride))
        layers.append(nn.Flatten())
        if normalize and steps and steps[-1].kind == "global":
            # Maxima over a whole image lie far above zero, which would slow the next layer's learning.
            layers.append(nn.BatchNorm1d(steps[-1].outputs, affine=False))
    for depth, sizes in enumerate(pairwise([steps[-1].outputs if steps else inputs, *widths])):
        layers += [nn.Dropout(dropout)] * bool(dropout and (depth or steps))
        layers.append(initialize_linear(nn.Linear(*sizes)))
        if depth + 1 < len(widths):
            layers += [*[nn.BatchNorm1d(sizes[1])] * normalize, nn.ReLU()]
    return list(nn.Sequential(*layers).to(memory_format=torch.channels_last))  # type: ignore[call-overload]


def time_unit(times: Tensor | Events | None) -> float:
    """The usual time from a sample's first spike to its last."""
    if times is None:
        return 1.0
    times = first_and_last(times) if isinstance(times, Events) else times
    spreads = times.nan_to_num(posinf=-math.inf).amax(1) - times.amin(1)
    return float(spreads[spreads > 0].median()) if (spreads > 0).any() else 1.0


def _code(inputs: int, kind: InputKind, x: Tensor | None, may_add_one: bool) -> LatencyCode:
    low, high = torch.zeros(inputs), torch.ones(inputs)
    if kind == "pixels":
        # Dark images get the whole range of times too.
        return LatencyCode(low, high if x is None else high * (float(x.max()) or 1))
    if x is not None:
        # A few outliers must not squeeze the rest together, unless they are all that varies.
        ordered, skipped = x.sort(0).values, int(_OUTLIERS * len(x))
        low, high = ordered[skipped], ordered[-1 - skipped]
        low, high = low.where(low < high, ordered[0]), high.where(low < high, ordered[-1])
        high = high.where(low < high, low + low.abs().clamp(min=1))
    return LatencyCode(low, high, zero_spikes=True, reference=may_add_one)


def _made_up(inputs: int, kind: InputKind) -> Tensor:
    x = torch.rand(_CALIBRATION_SAMPLES, inputs)
    return x * (torch.rand_like(x) < _SHARE_OF_PIXELS_THAT_SPIKE) if kind == "pixels" else x


@torch.no_grad()
def _initialize(network: nn.Sequential, x: Tensor, unit: float) -> None:
    t, before = x[:_CALIBRATION_SAMPLES], None
    for layer in network:
        if isinstance(layer, SpikeParameters):
            _draw(layer, start := _start(layer, before, layer is network[-1], t), unit)
            if layer.delay is not None and unit != 1:
                layer.assign(delay=layer.delay * unit)
                learn_delays_in(unit, layer)
            if layer.response.saturates:
                _lower_thresholds(layer, t, start.share_of_peak)
            before = layer
        t = layer(t)


def _start(layer: SpikeParameters, before: nn.Module | None, is_last: bool, t: Tensor) -> FirstValues:
    if isinstance(t, Events):
        counts = t.counts().double()
        if not (mean := float(counts.mean())):
            raise ValueError("the samples hold no events")
        # Random weights add up as the root mean square of the counts, and their common part as the mean.
        size = float(counts.square().mean().sqrt())
        return _ON_EVENTS._replace(
            weight_sum=_ON_EVENTS.weight_sum * size / max(mean, _SPARSEST * size),
            threshold=_ON_EVENTS.threshold * size,
        )
    if not (share := float(t.isfinite().double().mean())):
        raise ValueError("no spike reaches a layer of the new network; check that the inputs spike")
    if before is not None:
        return _LAST if is_last else _AFTER_CONVOLUTION if isinstance(before, SpikeConv2d) else _HIDDEN
    if math.prod(layer.synapse_shape[1:]) < _WIDE:
        return _NARROW_FIRST
    return _WIDE_FIRST._replace(weight_sum=_WIDE_FIRST.weight_sum / max(share, _SPARSEST))


def _draw(layer: SpikeParameters, start: FirstValues, unit: float) -> None:
    outputs, *taps = layer.synapse_shape
    noise = torch.randn(outputs, inputs := math.prod(taps))
    weight = (noise - noise.mean(1, keepdim=True)) / inputs**0.5 + start.weight_sum / inputs
    # Adam moves each weight by about its rate, so a neuron of many inputs needs a lower one.
    layer.pace = min(_PACE / inputs**0.5, _FASTEST)
    if start is _HIDDEN and inputs == outputs:
        # Many layers of random weights would scramble the spikes, so each starts by passing most of them on.
        weight = weight.lerp(torch.eye(inputs) * start.weight_sum, _RELAYED_SHARE)
        layer.pace *= _RELAY_PACE
    layer.assign(weight=weight.reshape(-1, *taps), threshold=torch.full((outputs,), start.threshold * unit))


def _lower_thresholds(layer: SpikeParameters, t: Tensor, share_of_peak: float) -> None:
    def fired(threshold: Tensor) -> int:
        layer.assign(threshold=threshold)
        return int((layer(t) < (math.inf if layer.deadline is None else layer.deadline)).sum())

    wanted, tiny = layer.threshold.clone(), torch.finfo(t.dtype).tiny ** 0.5
    level, possible = wanted / share_of_peak, fired(torch.full_like(wanted, tiny))
    while 2 * fired(level) < possible and level[0] > tiny:
        level = level * 0.9
    layer.assign(threshold=level * share_of_peak)
