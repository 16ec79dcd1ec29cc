"""How the Triton kernels read a patch where it lies, laid out as in `_patches`.

A dense layer is the case of one pixel, one position and one tap, and its `windows` is `None`.

A walk needs a patch's inputs in order. So each pixel's channels are sorted, once for all its patches, and the
walk merges the lists of its taps. For each row and tap, `heads` is the offset of the list's next entry,
`fronts` is that entry's time, and `ends` is the offset where the list ends.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from firstspike.neuron._gpu_shared import INFINITY, TILES, TileCover


class Layout(NamedTuple):
    """Four arguments of every kernel."""

    windows: Tensor | None
    positions: int
    pixels: int
    channels: int

    @classmethod
    def of(cls, t: Tensor, windows: Tensor | None) -> "Layout":
        if windows is None:
            return cls(None, 1, 1, t.shape[1])
        return cls(windows.contiguous(), len(windows), t.shape[1], t.shape[2])

    @property
    def lists(self) -> int:
        """The number of taps, as the side of a tile."""
        return 1 if self.windows is None else triton.next_power_of_2(self.windows.shape[1])

    def walks(self, t: Tensor, outputs: int) -> TileCover:
        """A program walks some samples or patches, whose lists have to fit into its registers."""
        rows, neurons = min(TILES.walk_rows, 256 // self.lists), TILES.walk_bytes // t.element_size()
        return TileCover.of(len(t) * self.positions, outputs, (rows, neurons, TILES.walk_warps))


def sort_arrivals(t: Tensor, index: Tensor | None) -> tuple[Tensor, Tensor]:
    """Sort each list of times, and give the input behind each. A walk then takes events as it is."""
    ordered, order = t.sort(stable=True)
    return ordered, order if index is None else index.gather(1, order)


@triton.jit
def heard(
    t: tl.tensor,
    sample: tl.tensor,
    position: tl.tensor,
    i: tl.tensor,
    inputs: int,
    windows: tl.tensor,
    pixels: int,
    channels: int,
) -> tl.tensor:
    """The time of input `i` of a patch. It is infinite in the padding and beyond the last input."""
    place, present = locate(sample, position, i, inputs, windows, pixels, channels)
    return tl.load(t + place, present, INFINITY)


@triton.jit
def locate(
    sample: tl.tensor,
    position: tl.tensor,
    i: tl.tensor,
    inputs: int,
    windows: tl.tensor,
    pixels: int,
    channels: int,
) -> tuple[tl.tensor, tl.tensor]:
    """Where input `i` of a patch lies in `t`, and whether it is there at all."""
    if windows is None:
        place, present = sample * inputs + i, i < inputs
    else:
        pixel = tl.load(windows + position * (inputs // channels) + i // channels, i < inputs, -1)
        place, present = (sample * pixels + pixel) * channels + i % channels, pixel >= 0
    return place, present


@triton.jit
def start_merging(
    sorted_t: tl.tensor,
    row: tl.tensor,
    rows: int,
    inputs: int,
    windows: tl.tensor,
    positions: int,
    pixels: int,
    channels: int,
    LISTS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """`heads`, `fronts` and `ends` for the patches `row [ROWS, 1]`, which count through the whole batch."""
    if windows is None:
        heads, present = row * channels, row < rows
    else:
        tap, taps = tl.arange(0, LISTS)[None, :], inputs // channels
        pixel = tl.load(windows + row % positions * taps + tap, (row < rows) & (tap < taps), -1)
        heads, present = (row // positions * pixels + pixel) * channels, pixel >= 0
    return heads, tl.load(sorted_t + heads, present, INFINITY), heads + tl.where(present, channels, 0)


@triton.jit
def take(
    sorted_t: tl.tensor,
    order: tl.tensor,
    heads: tl.tensor,
    fronts: tl.tensor,
    ends: tl.tensor,
    channels: int,
    end: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Each row's next arrival, or the `end` if that comes first; its input; the new `heads` and `fronts`."""
    if heads.shape[1] == 1:
        time, i = fronts, tl.load(order + heads, heads < ends, 0)
        heads += 1
        fronts = tl.load(sorted_t + heads, heads < ends, INFINITY)
    else:
        time, tap = tl.min(fronts, 1, return_indices=True, keep_dims=True)
        taken = (tl.arange(0, heads.shape[1])[None, :] == tap) & (heads < ends)
        channel = tl.sum(tl.load(order + heads, taken, 0).to(tl.int32), 1, keep_dims=True)
        i = tl.where(time < end, tap * channels + channel, 0).to(tl.int64)
        heads += taken.to(tl.int64)
        fronts = tl.where(taken, tl.load(sorted_t + heads, taken & (heads < ends), INFINITY), fronts)
    return tl.minimum(time, end), i, heads, fronts


@triton.jit
def skip(
    sorted_t: tl.tensor,
    order: tl.tensor,
    heads: tl.tensor,
    fronts: tl.tensor,
    ends: tl.tensor,
    count: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """`heads` and `fronts` after `count` more arrivals."""
    if heads.shape[1] == 1:
        heads += count
        fronts = tl.load(sorted_t + heads, heads < ends, INFINITY)
    else:
        for _step in range(count):
            _time, _i, heads, fronts = take(sorted_t, order, heads, fronts, ends, 0, INFINITY)
    return heads, fronts
