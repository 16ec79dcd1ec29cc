"""Laying out a leaky layer for its Triton kernel, and launching it."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from triton import cdiv

from firstspike._runtime.threads import pieces
from firstspike.neuron._gpu_patches import Layout, sort_arrivals
from firstspike.neuron._gpu_shared import OPTIONS, TILES
from firstspike.neuron._leaky import gpu_forward
from firstspike.neuron._leaky.gpu_response import response_and_rate
from firstspike.neuron._touching import touching_margin

if TYPE_CHECKING:
    from firstspike.neuron._leaky.response import Leaky

MERGES_DELAYS = False
"""Delays give each neuron an order of its own, which no merge yields."""
KERNEL = response_and_rate

_ARRIVALS_AT_ONCE = 1 << 23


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
        arrivals: tuple[Tensor, Tensor], neuron_of_row: Tensor | None, parts: tuple[Tensor, ...], *tile: int
    ) -> None:
        rows = len(arrivals[0]) * layout.positions
        grid = cdiv(rows, tile[0]) * (cdiv(outputs, tile[1]) if neuron_of_row is None else 1)
        arguments = *arrivals, neuron_of_row, *layer, *parts, rows, inputs, outputs
        gpu_forward.fire[(grid,)](
            *arguments, *layout, layout.lists, *tile, TILES.leaky_steps, num_warps=TILES.walk_warps, **OPTIONS
        )

    if delay is None:
        launch(sort_arrivals(t, index), None, results, layout.rows, TILES.walk_bytes // t.element_size())
        return
    # Each neuron has its own order, so a bounded number of pairs is sorted at a time.
    for rows in pieces(range(len(t) * outputs), max(1, _ARRIVALS_AT_ONCE // inputs)):
        pairs = torch.arange(rows.start, rows.stop, device=t.device)
        b, j = pairs // outputs, pairs % outputs
        senders = None if index is None else index[b]
        times = t[b] + (delay[j] if senders is None else delay[j[:, None], senders])
        launch(sort_arrivals(times, senders), j, tuple(result.view(-1)[rows] for result in results), 128, 1)


def constants(leak: "Leaky", like: Tensor) -> Tensor:
    """The rates, as `gpu_response` takes them. Triton would pass Python's floats as float32."""
    floats = torch.finfo(like.dtype)
    return like.new_tensor(
        [*leak.rates(like.dtype), floats.eps, floats.max, touching_margin(like.element_size())]
    )
