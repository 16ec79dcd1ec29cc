"""Sizes the codes of a converted network, from samples or from bounds on a box, and the windows with them."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from firstspike._graph.operation import Fixed
from firstspike._modules.adaptive import AdaptiveLayer
from firstspike._modules.converted import ConvertedNeurons
from firstspike._modules.resting import by_input
from firstspike._modules.sequence import Network, Rescale, network_dtype
from firstspike._modules.source_layers import per_channel
from firstspike._modules.time_code import TimeCode, TimeEncoder
from firstspike._support.arrays import Floats
from firstspike._support.coercion import as_floats
from firstspike._support.progress import progress
from firstspike.deploy._conversion.clipping import with_clipping

WINDOW = 3.0
"""The default length of a window, in which the largest value of the calibration takes a time of one."""

# Room for rounding, so that an activation at its bound is still a spike within its window.
_SLACK = 1 + 1 / 64
# Keeps the weights of a neuron that is almost only inhibited from swamping its slope of one.
_LEAST_SHARE_OF_TERMS = 1 / 64
_INPUTS_AT_ONCE = 2**18


def check_window(window: float, clip: bool) -> None:
    if not 0 < window < math.inf:
        raise ValueError(f"window must be above zero and finite, not {window}")
    if window <= 1 and not clip:
        raise ValueError(
            f"a window of {window:g} leaves no room for the largest activations, so it needs clip"
        )


@torch.no_grad()
def calibrate(network: nn.Module, x: Tensor) -> None:
    """Widen every code until it holds what these samples put into it."""
    codes = [one for one in network.modules() if isinstance(one, TimeCode)]
    try:
        for code in codes:
            code.measures = True
        with progress("calibrating", len(x), "sample") as bar:
            for batch in x.split(max(_INPUTS_AT_ONCE // x[0].numel(), 1)):
                network(batch.to(network_dtype(network)))
                bar.update(len(batch))
    finally:
        for code in codes:
            del code.measures


@torch.no_grad()
def bound_on_box(network: Network, box: Floats) -> None:
    """Widen every code until no neuron can fire before its window, for any input in the box."""
    ends = torch.from_numpy(box.T.copy())
    # The most by which each channel can spike before the end of its code.
    leads: dict[TimeCode, Tensor] = {}
    for module in network:
        if isinstance(module, TimeEncoder):
            module.code.widen(*ends)
            leads[module.code] = (ends[1] - module.code.low) / module.code.unit
        elif not leads and isinstance(module, Rescale | Fixed):
            ends = module(ends).sort(0).values
        elif isinstance(module, AdaptiveLayer):
            weight, bias = module.source.folded()
            sizes = torch.column_stack([weight, bias]).norm(dim=1)
            module.code.widen(torch.zeros_like(sizes), sizes)
        elif isinstance(module, ConvertedNeurons):
            leads[module.code] = _bound_layer(module, leads)


def _bound_layer(layer: ConvertedNeurons, leads: dict[TimeCode, Tensor]) -> Tensor:
    """Each input may be anywhere from its earliest spike to the onset, so the bound holds at every moment."""
    weight, at_rest, lags = layer.in_time(*layer.source.folded())
    earliest = torch.cat(
        [
            _by_channel(leads[code], code.groups, width) + layer.onset - code.end
            for code, width in zip(layer.heard, layer.widths, strict=True)
        ]
    )
    ends = torch.stack([weight * per_channel(one, weight.ndim) for one in ((earliest - lags).relu(), -lags)])
    least, most = (at_rest + one.flatten(1).sum(1) for one in ends.aminmax(dim=0))
    low = least.clamp(max=0) if layer.deadline is None else torch.zeros_like(least)
    terms = by_input(weight.abs()) @ (earliest - lags).relu()
    code = layer.code
    code.widen(low, low + (_SLACK * (most - low)).maximum(_LEAST_SHARE_OF_TERMS * terms) / WINDOW)
    # Channels that share a code may now have a lower `low` than their own.
    code.widen(low, code.low + _SLACK * (most - code.low) / WINDOW)
    return (most - code.low).relu() / code.unit


def _by_channel(leads: Tensor, groups: int, channels: int) -> Tensor:
    if len(leads) == channels:
        return leads
    return leads.view(groups, -1).amax(1).repeat_interleave(channels // groups)


def resize_windows(
    network: nn.Module, window: float, *, calibration: Any = None, clip: bool = False
) -> Network:
    """Copy a converted network, with time windows of another length. Its parameters stay as they are.

    Args:
        window, clip: As in `from_relu`.
        calibration: Samples from which to measure the largest activations anew, as after fine-tuning.

    >>> from firstspike import from_relu
    >>> relu, x = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 3)), torch.rand(100, 2)
    >>> short = resize_windows(from_relu(relu, calibration=x), 0.5, clip=True)
    >>> short[1].deadline - short[1].onset.item()
    0.5
    """
    check_window(window, clip)
    network = copy.deepcopy(network).eval()
    layers = [one for one in network.children() if isinstance(one, ConvertedNeurons)]
    if not (layers and isinstance(network, Network)) or any(isinstance(one, AdaptiveLayer) for one in layers):
        raise ValueError("only a network that from_relu made, with fixed windows, has windows to resize")
    if any(layer.is_held for layer in layers):
        raise ValueError("the weights were rounded for the present windows; resize them before quantising")
    codes = [one for one in network.modules() if isinstance(one, TimeCode)]
    present = layers[-1].code.end - float(layers[-1].onset)
    for code in codes:
        code.end = window * round(code.end / present)
    for layer in layers:
        layer.onset.fill_(max(layer.code.end - window, *(one.end for one in layer.heard)))
        layer.deadline = None if layer.deadline is None else layer.code.end
        if calibration is not None:
            layer.code.low.zero_()
            layer.code.unit.zero_()
            layer.code.groups = 1
    if calibration is not None:
        calibrate(with_clipping(network, False), checked_calibration(calibration))
    return with_clipping(network, clip)


def checked_calibration(calibration: Any) -> Tensor:
    x = calibration.detach() if isinstance(calibration, Tensor) else as_floats("calibration", calibration)
    if x.ndim < 2 or not x.numel():
        raise ValueError(
            f"calibration must be a batch of samples [samples, ...], not of shape {list(x.shape)}"
        )
    if not x.isfinite().all():
        raise ValueError("calibration holds NaN or infinity")
    return x.cpu()
