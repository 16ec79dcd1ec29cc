"""Forward kernel without delays: walk a sample's sorted inputs for a tile of neurons at once.

The walk tracks `excess`, the potential less the threshold, from arrival to arrival. It works on the gaps
between arrivals, so large times lose nothing in float32.

A layer with too few neurons to fill the lanes has narrow tiles, and walks several samples side by side. One
with fewer arrivals than its neighbours goes on through its padding, where no time passes.
"""

from typing import Any, NamedTuple

import numpy as np

from firstspike._runtime.compiled import lean_kernel, subroutine
from firstspike._runtime.simd import (
    LANES,
    all_less,
    any_less,
    full,
    lane_count,
    lesser_or_negative,
    load,
    minimum,
    multiply_add,
    smallest,
    store,
    where_at_most,
    where_less,
)
from firstspike._runtime.simd_layout import empty_tiles, load_first, store_first
from firstspike._runtime.simd_parts import (
    full_parts,
    load_repeated,
    look_up_parts,
    pack_parts,
    row_starts,
    store_parts,
)

BLOCK = 256 // LANES[4]
"""Arrivals between two looks for a crossing. Each lane then walks a block alone, so more lanes want fewer."""

_FEW = 40
"""Up to so many arrivals, it is quicker to look at each."""
_OWN_ROWS = 2 * BLOCK + 1
_State = tuple[Any, Any, Any, Any]
_Starts = tuple[int, ...]


class SortedScratch(NamedTuple):
    parts: tuple[int, ...]
    """A zero for each of the samples that are walked side by side."""
    tile: np.ndarray
    own: np.ndarray
    gaps: np.ndarray
    counts: np.ndarray


def scratch_for(dtype: np.dtype, outputs: int, inputs: int, samples: int, length: int) -> SortedScratch:
    """Make room for so many samples, whose sorted times have this `length` with their padding."""
    lanes = LANES[dtype.itemsize]
    # A part is one vector of the processor, of which float32 lanes have four.
    vectors = lanes * dtype.itemsize // LANES[4]
    parts = vectors if outputs <= lanes - lanes // vectors else 1
    rows = empty_tiles(dtype, _OWN_ROWS + -(-inputs // parts))
    tile, gaps = rows[_OWN_ROWS:].reshape(-1, lanes // parts), np.empty((parts, length), dtype)
    return SortedScratch((0,) * parts, tile[:inputs], rows[:_OWN_ROWS], gaps, np.empty(samples, np.intp))


@lean_kernel
def fire(
    t: np.ndarray,
    order: np.ndarray,
    weight: np.ndarray,
    threshold: np.ndarray,
    touch: float,
    deadline: float,
    scratch: SortedScratch,
    results: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> bool:
    """Fill the results, or return False for a weight that is not finite.

    `t` and `order` come from `sort` with a block of padding. `touch` is the `touching_margin`.
    """
    (parts, tile, own, gaps, counts), (samples, length) = scratch, t.shape
    outputs, lanes, end = len(weight), lane_count(t), t.dtype.type(deadline)
    width, of_gaps = lanes // len(parts), row_starts(parts, 0, len(parts), length)
    for b in range(samples):
        counts[b] = _cut_off(t[b], end)

    for first in range(0, outputs, width):
        used = min(width, outputs - first)
        if not pack_parts(weight[first : first + used], tile, first == 0):
            return False
        least = _negative_weights(tile, parts)
        signed = smallest(least) < 0
        store(own, 0, load_first(threshold, first, used))
        start = 0 - load_repeated(own, parts, 0)
        for row in range(_OWN_ROWS):
            store(own, row * lanes, full(t, 0))
        # The excess from which a potential has reached its threshold at an arrival.
        reached = where_less(least, 0, start * touch, 0)
        for b in range(0, samples, len(parts)):
            arrivals, count = row_starts(parts, b, samples, length), 0
            for sample in row_starts(parts, b, samples, 1):
                count = max(count, counts[sample])
            if count <= _FEW:
                state = _walk_each(tile, t, order, arrivals, count, start, reached)
            else:
                blocks = (count - 1) // BLOCK
                _measure_gaps(t, arrivals, blocks * BLOCK, gaps)
                way = tile, order, arrivals, gaps, of_gaps, blocks
                if signed:
                    excess, rate, rank = _walk_blocks(*way, start, reached)
                else:
                    excess, rate, rank = _walk_blocks(*way, start, None)
                _gather_own_blocks(tile, t, order, arrivals, rank, used, own)
                state = _walk_own_blocks(excess, rate, own, reached)
            excess, rate, last, following = state
            after, lag = multiply_add(rate, following - last, excess), (0 - excess) / rate
            lag, at = minimum(lag, following - last), row_starts(parts, b, samples, outputs)
            # Touching the threshold at an arrival is a spike; at the deadline it is too late.
            fired = where_less(following, end, where_at_most(reached, after, 1, 0), after)
            store_parts(results[0], at, first, used, where_less(0, fired, minimum(last + lag, end), end))
            store_parts(results[1], at, first, used, where_less(0, fired, last, -np.inf))
            store_parts(results[2], at, first, used, where_less(0, fired, lag, 0))
            store_parts(results[3], at, first, used, where_less(0, fired, rate, 0))
    return True


@subroutine
def _cut_off(t: np.ndarray, end: float) -> int:
    """Move late times back to the end, and count those before it."""
    count = len(t)
    while count and t[count - 1] >= end:
        count -= 1
        t[count] = end
    return count


@subroutine
def _negative_weights(tile: np.ndarray, parts: tuple[int, ...]) -> Any:
    """One of each neuron's negative weights, or zero if it has none."""
    least = full(tile, 0)
    for i in range(len(tile)):
        least = minimum(least, load_repeated(tile, parts, i * tile.shape[1]))
        if i % 16 == 15 and all_less(least, 0):
            break
    return least


@subroutine
def _measure_gaps(t: np.ndarray, arrivals: _Starts, count: int, gaps: np.ndarray) -> None:
    for part, start in enumerate(arrivals):
        for k in range(0, count, lane_count(t)):
            gap = load_first(t, start + k, count - k) - load_first(t, start + k + 1, count - k)
            store_first(gaps, part * t.shape[1] + k, count - k, gap)


@subroutine
def _walk_blocks(
    tile: np.ndarray,
    order: np.ndarray,
    arrivals: _Starts,
    gaps: np.ndarray,
    of_gaps: _Starts,
    blocks: int,
    start: Any,
    reached: Any,
) -> tuple[Any, Any, Any]:
    """Each neuron's excess, rate and rank before the block in which it fires, or else after `blocks`.

    Without inhibition the potential is highest at a block's end, and `reached` is `None`, which Numba
    compiles as a case of its own. This walk negates the excess and the gaps, since an exact minimum is
    quicker to take.
    """
    shortfall = least = kept_shortfall = 0 - start
    margin = full(tile, 0) if reached is None else 0 - reached
    rate = kept_rate = rank = full(tile, 0)
    for first in range(0, blocks, 4):
        for block in range(first, min(first + 4, blocks)):
            # LLVM unrolls four steps, but not eight.
            for four in range(BLOCK // 4):
                for step in range(4):
                    k = block * BLOCK + 4 * four + step
                    rate = rate + look_up_parts(tile, order, arrivals, k)
                    shortfall = multiply_add(rate, full_parts(gaps, of_gaps, k), shortfall)
                    least = shortfall if reached is None else lesser_or_negative(least, shortfall)
            kept_shortfall = where_less(margin, least, shortfall, kept_shortfall)
            kept_rate = where_less(margin, least, rate, kept_rate)
            rank = rank + where_less(margin, least, BLOCK, 0)
        if not any_less(margin, least):
            break
    return 0 - kept_shortfall, kept_rate, rank


@subroutine
def _gather_own_blocks(
    tile: np.ndarray,
    t: np.ndarray,
    order: np.ndarray,
    arrivals: _Starts,
    rank: Any,
    used: int,
    own: np.ndarray,
) -> None:
    """Put each neuron's next times in the even rows of `own`, and their weights in the odd ones."""
    lanes = lane_count(tile)
    width = lanes // len(arrivals)
    store(own, 0, rank)
    for part, start in enumerate(arrivals):
        for neuron in range(used):
            lane = part * width + neuron
            first = start + np.int32(own.flat[lane])
            for step in range(BLOCK):
                row = np.intp(order.flat[first + step])
                own.flat[2 * step * lanes + lane] = t.flat[first + step]
                own.flat[(2 * step + 1) * lanes + lane] = tile.flat[row * width + neuron]
            own.flat[2 * BLOCK * lanes + lane] = t.flat[first + BLOCK]


@subroutine
def _walk_own_blocks(excess: Any, rate: Any, own: np.ndarray, reached: Any) -> _State:
    """The excess and rate at each neuron's last causal arrival, that arrival, and the next.

    For a neuron that does not fire they are those of the block's last step.
    """
    lanes = lane_count(own)
    state = excess, rate + load(own, lanes), load(own, 0), load(own, 2 * lanes)
    for step in range(1, BLOCK):
        state = _step(state, load(own, (2 * step + 1) * lanes), load(own, (2 * step + 2) * lanes), reached)
    return state


@subroutine
def _walk_each(
    tile: np.ndarray,
    t: np.ndarray,
    order: np.ndarray,
    arrivals: _Starts,
    count: int,
    start: Any,
    reached: Any,
) -> _State:
    """The same for a walk from the start."""
    weight = look_up_parts(tile, order, arrivals, 0)
    state = start, weight, full_parts(t, arrivals, 0), full_parts(t, arrivals, 1)
    for k in range(1, count):
        weight = look_up_parts(tile, order, arrivals, k)
        state = _step(state, weight, full_parts(t, arrivals, k + 1), reached)
    return state


@subroutine
def _step(state: _State, weight: Any, next_time: Any, reached: Any) -> _State:
    excess, rate, last, following = state
    after = multiply_add(rate, following - last, excess)
    # A neuron that has fired keeps its values, and so fires again.
    excess, last = where_less(after, reached, after, excess), where_less(after, reached, following, last)
    rate = rate + where_less(after, reached, weight, 0)
    return excess, rate, last, where_less(after, reached, next_time, following)
