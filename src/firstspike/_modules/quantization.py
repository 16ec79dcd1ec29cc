"""A layer's weights as whole multiples of one scale, under one threshold."""

import torch
from torch import Tensor

_BINS = 1024
_NO_EFFECT = 2.0**-40
_OFF_THE_GRID = 1e-6


def quantized(
    weight: Tensor,
    threshold: Tensor,
    neuron: Tensor,
    bits: int,
    signed: bool,
    unclipped: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Gradients pass straight through the rounding. `neuron` broadcasts to each weight's neuron.

    Signed weights get the levels up to ±(2^(bits − 1) − 1), and others those from 0 to 2^bits − 1. The top
    level reaches all weights that the mask `unclipped` marks.
    """
    # Thresholds learn together. One by one, they would push whole rows past the top level or below the first.
    common = common_threshold(threshold)
    folded, top = weight * (common / threshold).detach()[neuron], 2 ** (bits - signed) - 1
    values = folded.detach()
    least_range = 0.0 if unclipped is None else float((values.abs() * unclipped).max())
    scale = max(_best_range(values.abs(), top), least_range) / top
    levels = (values / scale).round().clamp(-top, top)
    if not signed:
        # Without any synapse, a neuron that always fired would be silent.
        neuron = neuron.expand_as(values).flatten()
        strongest = torch.zeros_like(threshold).scatter_reduce(0, neuron, values.flatten(), "amax")[neuron]
        levels = levels.where(values < strongest.view_as(values), levels.maximum(values.sign()))
    if folded.requires_grad:
        # A weight of exactly zero is no synapse, and would get no gradient with which to come back.
        levels = levels + (levels == 0) * (values != 0) * (-_NO_EFFECT if signed else _NO_EFFECT)
    # A weight past the top level would be pushed on for ever, to no effect.
    within = folded.clamp(-(top + 0.5) * scale, (top + 0.5) * scale)
    return levels * scale + (within - within.detach()), common.expand_as(threshold)


def common_threshold(threshold: Tensor) -> Tensor:
    return threshold.log().mean().exp()


def under_one_threshold(current: Tensor, threshold: Tensor) -> Tensor:
    """Rescale steady currents as `quantized` rescales their neurons. Like biases, they are not rounded."""
    return current * (common_threshold(threshold) / threshold).detach()


def is_quantized(weight: Tensor, threshold: Tensor, bits: int, signed: bool) -> bool:
    """Whether the values are on such a grid already, so that another scale could only make them worse."""
    sizes, top = weight.detach().abs().cpu().double().unique(), 2 ** (bits - signed) - 1
    if (threshold != threshold[0]).any() or len(sizes) > top + 1:
        return False
    largest = float(sizes[-1])
    least_gap = float(torch.cat([sizes.new_zeros(1), sizes]).unique().diff().min()) if largest else 1.0
    steps = round(largest / least_gap)
    multiples = sizes * (steps / (largest or 1))
    return steps <= top and bool(((multiples - multiples.round()).abs() <= _OFF_THE_GRID * steps).all())


def _best_range(sizes: Tensor, top: int) -> float:
    """The size of the top level with the least squared error, from rounding below it and clipping above."""
    if not (largest := float(sizes.max())) > 0:
        return 1.0
    counts = torch.histc(sizes.cpu().float() / largest, _BINS, 0, 1).double()
    ends = torch.arange(1, _BINS + 1, dtype=torch.float64) / _BINS
    above = [(counts * ends**power).sum() - (counts * ends**power).cumsum(0) for power in range(3)]
    clipping = above[2] - 2 * ends * above[1] + ends**2 * above[0]
    # A weight below half a level loses only itself.
    small = (ends / (2 * top) * _BINS).long()
    kept = counts.cumsum(0)
    lost, dropped = (
        torch.nn.functional.pad(sums, (1, 0))[small] for sums in ((counts * ends**2).cumsum(0), kept)
    )
    rounding = lost + (kept - dropped) * (ends / top) ** 2 / 12
    return largest * float(ends[(rounding + clipping).argmin()])
