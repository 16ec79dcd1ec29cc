"""Makes the modules of a planned network. Their codes are still empty."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from firstspike._graph.ops import Dropout
from firstspike._graph.ops.normalization import Normalization
from firstspike._modules.adaptive import AdaptiveLayer, WindowShift
from firstspike._modules.converted import ConvertedConv2d, ConvertedLayer
from firstspike._modules.sequence import Network, WiredNetwork
from firstspike._modules.source_layers import (
    PatchLayout,
    SourceFactors,
    SourceLayers,
    SourceNorm,
    SourceWeights,
)
from firstspike._modules.time_code import TimeCode, TimeDecoder, TimeEncoder
from firstspike.deploy._conversion.plan import Plan, PlannedCode, PlannedNeurons
from firstspike.deploy._conversion.values import PlannedWeights


def network_of(plan: Plan, inputs: int, window: float, is_calibrated: bool, adapts: bool = False) -> Network:
    """Build the network in float64. Its last window closes at zero, where floats are densest.

    Args:
        is_calibrated: Samples bound no single channel well, so each layer's channels then share their code.
        adapts: Whether all windows but the first are adaptive.
    """
    codes: dict[PlannedCode, TimeCode] = {}
    modules: list[nn.Module] = []
    for layer in plan.layers:
        work, code = layer.work, layer.code
        if code is not None and code not in codes:
            end = window * (min(code.level - 1, 0) if adapts else code.level - plan.levels)
            low = torch.full((code.channels,), 0 if code.holds_zero else math.nan, dtype=torch.float64)
            groups = 1 if is_calibrated and code.level else code.groups
            codes[code] = TimeCode(low, torch.zeros_like(low), float(end), groups)
        if isinstance(work, PlannedNeurons):
            assert code is not None
            heard = [codes[plan.code(index)] for index in layer.sources]
            onset = max(codes[code].end - window, *(one.end for one in heard))
            is_adaptive = adapts and code.level > 1
            kind = AdaptiveLayer if is_adaptive else ConvertedLayer if layer.view is None else ConvertedConv2d
            neurons = kind(_source(work), codes[code], heard, work.widths, onset, code.is_rectified)
            modules += [WindowShift(neurons), neurons] if isinstance(neurons, AdaptiveLayer) else [neurons]
        elif work is not None:
            modules.append(work.module(torch.float64))
        elif code is not None:
            modules.append(TimeEncoder(codes[code]))
        else:
            modules.append(TimeDecoder(codes[plan.code(layer.sources[0])], layer.size))
    views = [layer.view for layer in plan.layers]
    if plan.is_chain and not any(views):
        return Network(*modules, inputs=inputs).eval()
    return WiredNetwork(modules, [layer.sources for layer in plan.layers], views, inputs).eval()


def _source(neurons: PlannedNeurons) -> SourceLayers:
    first = next(step for step in neurons.steps if isinstance(step, PlannedWeights))
    layout = None if first.size is None else PatchLayout(first.stride, first.padding, first.dilation)
    picks = None if np.array_equal(neurons.picks, np.arange(neurons.inputs)) else neurons.picks
    picked, padding, shortcuts = (
        None if one is None else _tensor(one) for one in (picks, neurons.padding_values, neurons.shortcuts)
    )
    steps = list(_steps(neurons, layout is not None))
    return SourceLayers(steps, neurons.inputs, layout, picked, padding, shortcuts)


def _steps(neurons: PlannedNeurons, is_convolution: bool) -> Iterator[nn.Module]:
    channels = len(neurons.picks)
    step: Any
    for step in neurons.steps:
        if isinstance(step, PlannedWeights):
            channels, bias = len(step.weight), _tensor(step.bias) if step.bias.any() else None
            yield SourceWeights(_tensor(step.weight), bias, step.is_normalized).requires_grad_(step.learns)
        elif isinstance(step, Dropout):
            yield (nn.Dropout2d if is_convolution and step.positions > 1 else nn.Dropout)(step.p)
        elif isinstance(step, Normalization) and step.rows == 1 and channels % len(step.mean) == 0:
            mean, variance, weight, shift = map(_tensor, (step.mean, step.variance, step.weight, step.bias))
            yield SourceNorm(mean, variance, weight, shift, step.eps)
        else:
            scale, shift = step.by_channel(1, channels)
            if (scale != 1).any() or shift.any():
                yield SourceFactors(_tensor(scale), _tensor(shift))


def _tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(np.ascontiguousarray(values), device="cpu")
