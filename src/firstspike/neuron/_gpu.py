"""The operator on a CUDA device: the Triton kernels of its response, and those of the backward pass.

A response's module of kernels has `fire` and four facts. `MERGES_DELAYS` says whether `fire` takes a
convolution with delays. `KERNEL` is a Triton function from `s` and `constants` to `K(s)` and `K'(s)`, and
`constants(response, like)` makes its second argument. `separate` turns the `Terms` of a layer without delays
into cheaper ones with the same sum. The last three give or are None where `K(s) = s`.
"""

from functools import reduce
from typing import Any

import torch
from torch import Tensor
from triton import cdiv

from firstspike.neuron import _chunked as chunked
from firstspike.neuron import _gpu_backward as gpu_backward
from firstspike.neuron import _patches as patches
from firstspike.neuron._checks import empty_results, gradient_shapes
from firstspike.neuron._gpu_backward import Terms
from firstspike.neuron._gpu_patches import Layout
from firstspike.neuron._gpu_shared import OPTIONS, TILES, TileCover
from firstspike.neuron._response import Response

_PROGRAMS_WANTED = 1024
_SAMPLES_PER_SHARE = 32
_ALIGNMENT = 16
"""Triton loads rows in vectors only if their length is a multiple of this."""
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
    if not len(t):
        return tuple(map(t.new_zeros, gradient_shapes(t, weight, delay, for_times, for_synapses)))
    t, weight, delay = t.contiguous(), weight.contiguous(), None if delay is None else delay.contiguous()
    scaled = (grad / slope).where(slope > 0, 0).contiguous()
    # A spike without a gradient has no causal input as far as the kernels know, so they can skip it.
    last = last.where(scaled != 0, -torch.inf).contiguous()
    parts = [Terms(kernels.constants(response, t), scaled, last, lag.contiguous())]
    grad_t, grad_weight, grad_delay = (t.new_empty(0, 0) for _ in range(3))
    with torch.cuda.device_of(t):
        if kernels.separate is not None and delay is None:
            parts = kernels.separate(t, threshold.contiguous(), slope.contiguous(), parts[0], response)
        layer = t, weight, delay, Layout.of(t, windows), _senders(index, weight), kernels.KERNEL
        if for_times:
            grad_t = _of_times(parts, *layer)
        if for_synapses:
            grad_weight, grad_delay = _of_synapses(parts, *layer)
    return grad_t, grad_weight, scaled.flatten(0, -2).sum(0), grad_delay


def _of_times(
    parts: list[Terms],
    t: Tensor,
    weight: Tensor,
    delay: Tensor | None,
    layout: Layout,
    index: Tensor | None,
    kernel: Any,
) -> Tensor:
    rows, (outputs, inputs) = len(t) * layout.pixels, weight.shape
    tiles = TileCover.of(rows, layout.channels, _largest_tile(t, kernel, index))
    sizes = rows, inputs, outputs, index, _listeners(layout), *layout[1:], *tiles[:3], kernel
    sums = [torch.empty_like(t) for _ in parts]
    for terms, total in zip(parts, sums, strict=True):
        gpu_backward.for_times[(tiles.number,)](
            t, weight, delay, *terms[:4], *terms.of_rate, total, *sizes, num_warps=tiles.warps, **OPTIONS
        )
    return reduce(Tensor.add_, sums)


def _of_synapses(
    parts: list[Terms],
    t: Tensor,
    weight: Tensor,
    delay: Tensor | None,
    layout: Layout,
    index: Tensor | None,
    kernel: Any,
) -> tuple[Tensor, Tensor]:
    samples, (outputs, inputs) = len(t) * layout.positions, weight.shape
    sizes: tuple[object, ...]
    if index is None:
        # A small layer has too few tiles to fill the device, so each share of the batch gets its own sums.
        shares = cdiv(samples, _SAMPLES_PER_SHARE)
        tiles = TileCover.of(outputs, inputs, _largest_tile(t, kernel, index), shares)
        shares = min(shares, cdiv(_PROGRAMS_WANTED, tiles.number))
        launch, sizes = gpu_backward.for_synapses[tiles.number, shares], (samples, inputs, outputs, *layout)
    else:
        shares, tiles = (
            1,
            TileCover.of(outputs, TILES.backward_columns, _largest_tile(t, kernel, index), inputs),
        )
        launch = gpu_backward.for_events[(tiles.number * inputs,)]
        sizes = *_by_input(t, index, inputs), t.shape[1], inputs, outputs
    of_weights = t.new_empty(len(parts), shares, outputs, inputs)
    of_delays = None if delay is None else torch.empty_like(of_weights)
    for k, terms in enumerate(parts):
        sums = of_weights[k], None if of_delays is None else of_delays[k]
        tile = *tiles[:3], kernel
        launch(
            t,
            weight,
            delay,
            *terms[:4],
            *terms.of_kernel,
            *sums,
            *sizes,
            *tile,
            num_warps=tiles.warps,
            **OPTIONS,
        )
    return of_weights.sum((0, 1)), t.new_empty(0, 0) if of_delays is None else of_delays.sum((0, 1))


def _largest_tile(t: Tensor, kernel: Any, index: Tensor | None) -> tuple[int, int, int]:
    """The rows, columns and warps with which a backward kernel spills no registers in float32."""
    rows, columns, warps = TILES.backward_rows, TILES.backward_columns, TILES.backward_warps
    if index is not None:
        # With events, each element of a tile has an address of its own.
        return rows // 4, columns, warps
    if kernel is not None:
        rows //= t.element_size() // 2
    if t.shape[-1] % _ALIGNMENT:
        # Triton then deals out single columns, so only a flat tile gives a thread few spikes to load.
        return max(rows // (2 * warps), 1), 2 * columns, 1
    return rows, columns, warps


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
