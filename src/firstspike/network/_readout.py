"""Classes read from spike times: the first output to fire wins."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from firstspike._graph.decider import Decider
from firstspike._modules.convolution import SpikeConvNd
from firstspike._modules.layer import SpikeLayer
from firstspike._modules.parameters import SpikeParameters
from firstspike._modules.silence import is_readable, unguarded
from firstspike._modules.steady import SteadyNeurons, deviation_at_readout
from firstspike._runtime.checks import require
from firstspike._runtime.transforms import is_under_torch_func

_SILENCE_COST = 10.0
_LEAST_WEIGHT_SUM = 0.1
_REVIVAL = 0.1
_DEVIATIONS_IN_A_UNIT = 3.0
_LONGEST_LEAD = 30.0
"""Under label smoothing, a rival counts as at most this many temperatures late, even if it is silent."""


def first_spike_loss(
    times: Tensor,
    labels: Any,
    temperature: float = 0.1,
    *,
    network: nn.Module | None = None,
    label_smoothing: float = 0.0,
) -> Tensor:
    """The mean cross-entropy of `softmax(−times / temperature)`.

    A silent rival has probability zero. A sample whose own output is silent costs 10 and has no
    gradient: delaying its rivals could only silence them too.

    Label smoothing counts a silent rival as 30 temperatures late.

    Args:
        times: Output spike times `[..., classes]`.
        labels: The class of each sample, `[...]`.
        temperature: The lead, in units of time, that makes a class e times as likely.
        network: A silent neuron has no gradient. So pass a network with signed weights or a leak, and the
            loss also raises each neuron's weight sum to 0.1 above the least with which it can fire, and
            the weights of an output that is silent on a sample of its class. Pass one with steady layers
            too, right after its forward pass. Their spikes draw together, so the unit of time is then
            three standard deviations of the spikes that reached the readout.
        label_smoothing: As in torch. It keeps the rivals close behind, and so keeps them from falling silent.

    Raises:
        ValueError: Every output is silent, and nothing has a gradient that could change that.

    The loss is small if the label's output leads, and large if it trails:

    >>> times = torch.tensor([[1.0, 1.3]])
    >>> first_spike_loss(times, [0]), first_spike_loss(times, [1])
    (tensor(0.0486), tensor(3.0486))
    """
    times = unguarded(times)
    labels = _checked_labels(times, labels)
    if not 0 < temperature < math.inf:
        raise ValueError(f"temperature must be above zero and finite, not {temperature}")
    if not 0 <= label_smoothing < 1:
        raise ValueError(f"label_smoothing must be at least 0 and below 1, not {label_smoothing}")
    if (unit := relative_unit(network, times)) is not None:
        times = _in_unit(times, unit)
    own = times.gather(-1, labels[..., None])
    silent, layers = own.isposinf(), [] if network is None else _may_fall_silent(network)
    # Under vmap one sample may well be silent throughout.
    if not (layers or is_under_torch_func()):
        require(
            (times != math.inf).any(),
            "every output is silent, so there is no gradient; check that the inputs spike, and pass "
            "a signed or leaky network as `network`, so that the loss can raise its weights",
        )
    any_silent = _may_be_nonzero(silent.any())
    leads = (own - times) / temperature
    leads = leads.masked_fill(silent, 0) if any_silent else leads
    losses = leads.logsumexp(-1, keepdim=True)
    if label_smoothing:
        losses = losses - label_smoothing * leads.clamp(min=-_LONGEST_LEAD).mean(-1, keepdim=True)
    loss = (losses.masked_fill(silent, _SILENCE_COST) if any_silent else losses).mean()
    sums = [layer.weight.flatten(1).sum(1) for layer in layers]
    for layer, total in zip(layers, sums, strict=True):
        if _may_be_nonzero(cost := (_least_sum(layer) - total).relu().sum()):
            loss = loss + cost
    if any_silent and sums and sums[-1].shape == times.shape[-1:]:
        missed = (sums[-1][labels] * silent[..., 0]).mean()
        loss = loss - _REVIVAL * (missed - missed.detach())
    return loss


def relative_unit(network: nn.Module | None, times: Tensor) -> Tensor | None:
    """Return the unit in which a network with steady layers has its leads judged, or None for any other.

    It follows the spikes that reach the readout, and not the outputs. So a lead grows only as those spikes
    come to tell the classes apart, and spreading all of them gains nothing.
    """
    deviation = None if network is None else deviation_at_readout(network, times.shape[-1])
    return None if deviation is None else _DEVIATIONS_IN_A_UNIT * deviation.to(times.device)


def _in_unit(times: Tensor, unit: Tensor) -> Tensor:
    """Count from each sample's first spike, which keeps the digits. Silence gives the unit no gradient."""
    fired = times.isfinite()
    since_first = (times - times.detach().amin(-1, keepdim=True)).where(fired, 0)
    return (since_first / unit).where(fired, math.inf)


def _may_be_nonzero(value: Tensor) -> bool:
    """A term that is zero would still take its backward pass. Only on the CPU is it free to look."""
    return not (value.is_cpu and is_readable(value)) or bool(value)


def first_spike_accuracy(times: Tensor, labels: Any) -> float:
    """The share of samples whose label's output fires strictly first. Silence and ties are wrong.

    Under `torch.vmap`, which cannot give a float, the share is a tensor.

    >>> first_spike_accuracy(torch.tensor([[1.0, 2.0], [1.0, 1.0]]), [0, 0])
    0.5
    """
    times = unguarded(times)
    labels = _checked_labels(times, labels)
    wins = Decider(times.shape[-1], smallest_wins=True, are_times=True).classes(times) == labels
    if is_under_torch_func():
        return wins.sum() / wins.numel()
    return int(wins.sum()) / wins.numel()


def _may_fall_silent(network: nn.Module) -> list[SpikeParameters]:
    layers = (one for one in network.modules() if isinstance(one, (SpikeLayer, SpikeConvNd)))
    # A steady current fires a neuron whose weights sum to zero.
    unaided = (one for one in layers if not isinstance(one, SteadyNeurons))
    return [layer for layer in unaided if layer.signed or layer.response.saturates]


def _least_sum(layer: SpikeParameters) -> Tensor | float:
    response = layer.response
    return _LEAST_WEIGHT_SUM + layer.threshold / response.peak if response.saturates else _LEAST_WEIGHT_SUM


def _checked_labels(times: Tensor, labels: Any) -> Tensor:
    labels = torch.as_tensor(labels, device=times.device)
    if not times.ndim or not times.numel() or labels.shape != times.shape[:-1]:
        raise ValueError(
            f"times has shape {list(times.shape)} and labels {list(labels.shape)}, "
            "but they need [..., classes] and [...], with at least one sample"
        )
    require(times.detach().min() > -math.inf, "times holds NaN or -inf")
    wanted = "labels must be integers from 0 to"
    if labels.is_floating_point():
        raise ValueError(f"{wanted} {times.shape[-1] - 1}, one for each output")
    # With a dynamic shape the compiler cannot put a size into a message.
    last = "the last class" if torch.compiler.is_compiling() else times.shape[-1] - 1
    require((labels >= 0) & (labels < times.shape[-1]), f"{wanted} {last}, one for each output")
    # Compiled code may index by the labels before it gets to the check, and then fail with a worse error.
    return labels.long().clamp(0, times.shape[-1] - 1) if torch.compiler.is_compiling() else labels.long()
