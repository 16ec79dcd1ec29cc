"""Laying out a leaky layer for its Triton kernels, and launching them."""

from functools import lru_cache
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from triton import cdiv

from firstspike._runtime.threads import pieces
from firstspike.neuron._gpu_backward import Terms
from firstspike.neuron._gpu_patches import Layout, sort_arrivals
from firstspike.neuron._gpu_shared import OPTIONS, TILES, TileCover
from firstspike.neuron._leaky import gpu_backward, gpu_forward
from firstspike.neuron._leaky.gpu_response import response_and_rate
from firstspike.neuron._touching import touching_margin

if TYPE_CHECKING:
    from firstspike.neuron._leaky.response import Leaky

MERGES_DELAYS = False
"""Delays give each neuron an order of its own, which no merge yields."""
KERNEL = response_and_rate

_ARRIVALS_AT_ONCE = 1 << 24
_PAIRS_PER_PROGRAM = 32
"""A program is one warp, so no pair of a sample and a neuron waits for more than 31 others."""
_FACTORS_PER_PROGRAM = 128


def fire(
    t: Tensor,
    weight: Tensor,
    threshold: Tensor,
    delay: Tensor | None,
    end: Tensor,
    leak: "Leaky",
    layout: Layout,
    results: tuple[Tensor, ...],
    index: Tensor | None,
) -> None:
    """With delays, the layout has to be that of a dense layer."""
    outputs, inputs = len(weight), (weight if index is None else t).shape[1]
    layer = weight.T.contiguous(), threshold, leak.rheobase(threshold), end, constants(leak, t)

    def launch(
        arrivals: tuple[Tensor, Tensor],
        neuron_of_row: Tensor | None,
        parts: tuple[Tensor, ...],
        tiles: TileCover,
    ) -> None:
        arguments = (
            *arrivals,
            neuron_of_row,
            *layer,
            *parts,
            len(arrivals[0]) * layout.positions,
            inputs,
            outputs,
        )
        sizes = layout.lists, tiles.rows, tiles.columns, TILES.leaky_steps
        gpu_forward.fire[(tiles.number,)](*arguments, *layout, *sizes, num_warps=tiles.warps, **OPTIONS)

    if delay is None:
        launch(sort_arrivals(t, index), None, results, layout.walks(t, outputs))
        return
    # Each neuron has its own order, so a bounded number of pairs is sorted at a time.
    for rows in pieces(range(len(t) * outputs), max(1, _ARRIVALS_AT_ONCE // inputs)):
        pairs = torch.arange(rows.start, rows.stop, device=t.device)
        b, j = pairs // outputs, pairs % outputs
        senders = None if index is None else index[b]
        times = t[b] + (delay[j] if senders is None else delay[j[:, None], senders])
        tiles = TileCover.of(len(pairs), 1, (_PAIRS_PER_PROGRAM, 1, 1))
        launch(sort_arrivals(times, senders), j, tuple(result.view(-1)[rows] for result in results), tiles)


def separate(t: Tensor, threshold: Tensor, slope: Tensor, whole: Terms, leak: "Leaky") -> list[Terms]:
    """Split the terms into products, which need no exponential, and those of spikes too late for that."""
    rates, scaled, last, lag = whole[:4]
    origin = last.nan_to_num(neginf=torch.inf).flatten(1).amin(1)
    first, second, near, far = (torch.empty_like(last) for _ in range(4))
    of_kernel, of_rate = ((torch.empty_like(t), torch.empty_like(t)) for _ in range(2))
    spikes, times, size = last.numel(), t.numel(), _FACTORS_PER_PROGRAM
    given, sizes = (threshold, scaled, last, lag, slope), (spikes, spikes // len(t), len(threshold), size)
    gpu_backward.split_spikes[(cdiv(spikes, size),)](
        origin, rates, *given, first, second, near, far, *sizes, **OPTIONS
    )
    gpu_backward.factor_inputs[(cdiv(times, size),)](
        origin, rates, t, *of_kernel, *of_rate, times, times // len(t), size, **OPTIONS
    )
    return [Terms(None, first, near, second, of_kernel, of_rate), whole._replace(last=far)]


def constants(leak: "Leaky", like: Tensor) -> Tensor:
    """The rates, as `gpu_response` takes them. Triton would pass Python's floats as float32."""
    return _constants(leak, like.dtype, like.device)


@lru_cache(1024)
def _constants(leak: "Leaky", dtype: torch.dtype, device: torch.device) -> Tensor:
    """They are kept, since a copy to the device waits for all work that is queued there."""
    floats = torch.finfo(dtype)
    values = [*leak.rates(dtype), floats.eps, floats.max, touching_margin(dtype.itemsize)]
    return torch.tensor(values, dtype=dtype, device=device)
