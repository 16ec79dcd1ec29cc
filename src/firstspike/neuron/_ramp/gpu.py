"""Laying out a ramp layer for its Triton kernels, and launching them."""

from torch import Tensor
from triton import cdiv, next_power_of_2

from firstspike.neuron._gpu_patches import Layout, sort_arrivals
from firstspike.neuron._gpu_shared import OPTIONS, TILES
from firstspike.neuron._ramp import gpu_delayed, gpu_sorted
from firstspike.neuron._response import Response
from firstspike.neuron._touching import touching_margin

MERGES_DELAYS = True
KERNEL = separate = None

_GRID_WIDTH = 2**31 - 1
_WARP_BYTES = 4096
"""A warp keeps this many bytes of arrivals, and of weights, in 64 of each thread's 255 registers."""
_MOST_PAIRS = 4


def constants(response: Response, like: Tensor) -> None:
    return None


def fire(
    t: Tensor,
    weight: Tensor,
    threshold: Tensor,
    delay: Tensor | None,
    end: Tensor,
    response: Response,
    layout: Layout,
    results: tuple[Tensor, ...],
    index: Tensor | None,
) -> None:
    rows = len(t) * layout.positions
    arrivals = (weight if index is None else t).shape[1]
    common = threshold, end, *results, rows, arrivals, len(weight), *layout
    if delay is None:
        _fire_sorted(t, index, weight, layout, common)
    else:
        _fire_delayed(t, index, weight.contiguous(), delay, rows, common)


def _fire_sorted(
    t: Tensor, index: Tensor | None, weight: Tensor, layout: Layout, common: tuple[object, ...]
) -> None:
    tiles = layout.walks(t, len(weight))
    arguments = *sort_arrivals(t, index), weight.T.contiguous(), *common
    tile = {"LISTS": layout.lists, "SAMPLES": tiles.rows, "NEURONS": tiles.columns, "STEPS": TILES.ramp_steps}
    touch = touching_margin(t.element_size())
    gpu_sorted.fire[(tiles.number,)](*arguments, **tile, TOUCH=touch, num_warps=tiles.warps, **OPTIONS)


def _fire_delayed(
    t: Tensor, index: Tensor | None, weight: Tensor, delay: Tensor, samples: int, common: tuple[object, ...]
) -> None:
    inputs, held = (weight if index is None else t).shape[1], _WARP_BYTES // t.element_size()
    # A wider layer needs room for a second chunk beside the one that stays.
    width = max(next_power_of_2(inputs), 32) if inputs <= held else held // 2
    chunks = cdiv(inputs, width)
    pairs = min(held // width, _MOST_PAIRS) if chunks == 1 else 1
    programs = cdiv(samples * len(weight), pairs)
    rows = cdiv(programs, _GRID_WIDTH)
    tile = {"PAIRS": pairs, "WIDTH": width, "CHUNKS": chunks}
    # One warp a program, so that sums over inputs wait for no other warp.
    arguments, touch = (t, index, weight, delay, weight.shape[1], *common), touching_margin(t.element_size())
    gpu_delayed.fire[cdiv(programs, rows), rows](*arguments, **tile, TOUCH=touch, num_warps=1, **OPTIONS)
