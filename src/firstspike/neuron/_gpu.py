"""The operator on a CUDA device: the Triton kernels of its response, and those of the backward pass.

A response's module of kernels has `fire` and three facts. `MERGES_DELAYS` says whether `fire` takes a
convolution with delays. `KERNEL` is a Triton function from `s` and `constants` to `K(s)` and `K'(s)`, and
`constants(response, like)` makes its second argument. Both are None where `K(s) = s`.
"""

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from firstspike.neuron import _chunked as chunked
from firstspike.neuron import _gpu_backward as gpu_backward
from firstspike.neuron import _patches as patches
from firstspike.neuron._checks import empty_results, gradient_shapes
from firstspike.neuron._gpu_patches import Layout
from firstspike.neuron._gpu_shared import OPTIONS, TILES
from firstspike.neuron._response import Response

_PROGRAMS_WANTED = 1024
_SAMPLES_PER_SHARE = 128
_MOST_LISTS = 64
"""Each step of a merge compares all its lists, so the patches of a larger kernel are sorted instead."""


def fire(
    t: Tensor,
    weight: Tensor,
    threshold: Tensor,
    delay: Tensor | None,
    deadline: float,
    response: Response,
    windows: Tensor | None = None,
    index: Tensor | None = None,
) -> tuple[Tensor, ...]:
    if (kernels := response.gpu_kernels()) is None:
        return chunked.fire(t, weight, threshold, delay, deadline, response, windows, index)
    layout = Layout.of(t, windows)
    sorts_patches = layout.lists > _MOST_LISTS if delay is None else not kernels.MERGES_DELAYS
    if windows is not None and sorts_patches:
        return patches.fire(fire, t, windows, weight, threshold, delay, deadline, response)
    results = empty_results(t, weight, windows)
    if len(t):
        # Triton would pass a Python float as float32.
        end = t.new_full((1,), deadline, dtype=torch.float64)
        layer = t.contiguous(), weight, threshold.contiguous(), None if delay is None else delay.contiguous()
        with torch.cuda.device_of(t):
            kernels.fire(*layer, end, response, layout, results, _senders(index, weight))
    return results


def fire_backward(
    grad: Tensor,
    t: Tensor,
    weight: Tensor,
    threshold: Tensor,
    delay: Tensor | None,
    last: Tensor,
    lag: Tensor,
    slope: Tensor,
    for_times: bool,
    for_synapses: bool,
    response: Response,
    windows: Tensor | None = None,
    index: Tensor | None = None,
) -> tuple[Tensor, ...]:
    if (kernels := response.gpu_kernels()) is None:
        wanted = for_times, for_synapses
        return chunked.fire_backward(
            grad, t, weight, threshold, delay, last, lag, slope, *wanted, response, windows, index
        )
    layout, (outputs, inputs) = Layout.of(t, windows), weight.shape
    samples = len(t) * layout.positions
    scaled = (grad / slope).where(slope > 0, 0).flatten(0, -2)
    # A curved response in float64 would spill a full tile out of the registers.
    height = TILES.backward_rows // (1 if kernels.KERNEL is None or t.dtype == torch.float32 else 4)
    width, options = TILES.backward_columns, {"num_warps": TILES.backward_warps, **OPTIONS}
    tiles = cdiv(outputs, height) * cdiv(inputs, width)
    # A small layer has too few tiles to fill the device, so each share of the batch gets its own sums.
    shares = min(cdiv(samples, _SAMPLES_PER_SHARE), cdiv(_PROGRAMS_WANTED, tiles))
    shares = shares if index is None else min(shares, 1)
    of_times, of_weights, _, of_delays = gradient_shapes(t, weight, delay, for_times, for_synapses)
    grad_t = t.new_empty(of_times)
    grad_weight, grad_delay = t.new_empty(shares, *of_weights), t.new_empty(shares, *of_delays)
    if samples:
        constants, index = kernels.constants(response, t), _senders(index, weight)
        given = [x if x is None else x.contiguous() for x in (t, weight, delay, constants, scaled, last, lag)]
        with torch.cuda.device_of(t):
            if for_times:
                # Convolutions often have fewer channels than a tile has columns.
                rows, columns = (
                    len(t) * layout.pixels,
                    min(max(next_power_of_2(layout.channels), 16), width),
                )
                grid = (cdiv(rows, height) * cdiv(layout.channels, columns),)
                sizes: tuple[object, ...] = (
                    rows,
                    inputs,
                    outputs,
                    index,
                    _listeners(layout),
                    *layout[1:],
                    height,
                    columns,
                    kernels.KERNEL,
                )
                gpu_backward.for_times[grid](*given, grad_t, *sizes, **options)
            grads = grad_weight, None if delay is None else grad_delay
            if for_synapses and index is not None:
                sizes = t.shape[1], inputs, outputs, height, width, kernels.KERNEL
                gpu_backward.for_events[(cdiv(outputs, height) * inputs,)](
                    *given, *grads, *_by_input(t, index, inputs), *sizes, **options
                )
            elif for_synapses:
                sizes = samples, inputs, outputs, *layout, height, width, kernels.KERNEL
                gpu_backward.for_synapses[tiles, shares](*given, *grads, *sizes, **options)
    return grad_t, grad_weight.sum(0), scaled.sum(0), grad_delay.sum(0)


def _senders(index: Tensor | None, weight: Tensor) -> Tensor | None:
    """The index of padding may be anything, but the kernels read its weights."""
    return None if index is None else index.clamp(0, weight.shape[1] - 1).contiguous()


def _by_input(t: Tensor, index: Tensor, inputs: int) -> tuple[Tensor, Tensor]:
    """The places of a batch's events in the order of their inputs, and where each input's start."""
    senders, places = index.where(t < torch.inf, inputs).flatten().sort(stable=True)
    return places, torch.searchsorted(senders, torch.arange(inputs + 1, device=t.device))


def _listeners(layout: Layout) -> Tensor | None:
    """The windows, inverted: within a tap no pixel comes twice. The padding goes to a row that is dropped."""
    if (windows := layout.windows) is None:
        return None
    positions = torch.arange(len(windows), device=windows.device)[:, None].expand_as(windows)
    return windows.new_full((layout.pixels + 1, windows.shape[1]), -1).scatter_(0, windows + 1, positions)[1:]
