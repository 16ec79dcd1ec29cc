"""Forward kernel without delays: walk a sample's sorted inputs for a tile of neurons at once.

The walk tracks `excess`, the potential less the threshold, from arrival to arrival. It works on the gaps
between arrivals, so large times lose nothing in float32.
"""

from typing import Any

import numpy as np

from firstspike._runtime.compiled import lean_kernel, subroutine
from firstspike._runtime.simd import (
    LANES,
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
from firstspike._runtime.simd_layout import load_first, pack_tile, store_first

BLOCK = 256 // LANES[4]
"""Arrivals between two looks for a crossing. Each lane then walks a block alone, so more lanes want fewer."""
SPARE_ROWS = 2 * BLOCK + 1

_FEW = 40
"""Up to so many arrivals, it is quicker to look at each."""
_NEXT = np.uintp(1)
_State = tuple[Any, Any, Any, Any]


@lean_kernel
def fire(
    t: np.ndarray,
    order: np.ndarray,
    weight: np.ndarray,
    threshold: np.ndarray,
    touch: float,
    deadline: float,
    scratch: np.ndarray,
    counts: np.ndarray,
    results: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """`t` and `order` come from `sort` with a block of padding.

    `touch` is the `touching_margin`. `scratch` is `[inputs + SPARE_ROWS, lanes]`, and `counts` has room for
    one per sample.
    """
    (outputs, inputs), lanes, end = weight.shape, lane_count(t), t.dtype.type(deadline)
    tile, own = scratch[:inputs], scratch[inputs:]
    for b in range(len(t)):
        counts[b] = _cut_off(t[b], end)

    for first in range(0, outputs, lanes):
        used = min(lanes, outputs - first)
        pack_tile(weight[first : first + used], tile)
        least = _least_weights(tile)
        signed = smallest(least) < 0
        for row in range(SPARE_ROWS):
            store(own, row * lanes, full(t, 0))
        start = 0 - load_first(threshold, first, used)
        # The excess from which a potential has reached its threshold at an arrival.
        reached = where_less(least, 0, start * touch, 0)
        for b in range(len(t)):
            if counts[b] <= _FEW:
                state = _walk_each(tile, t[b], order[b], counts[b], start, reached)
            else:
                blocks = (counts[b] - 1) // BLOCK
                if signed:
                    excess, rate, rank = _walk_blocks(tile, t[b], order[b], blocks, start, reached)
                else:
                    excess, rate, rank = _walk_blocks(tile, t[b], order[b], blocks, start, None)
                _gather_own_blocks(tile, t[b], order[b], rank, used, own)
                state = _walk_own_blocks(excess, rate, own, reached)
            excess, rate, last, following = state
            after, lag = multiply_add(rate, following - last, excess), (0 - excess) / rate
            lag, at = minimum(lag, following - last), b * outputs + first
            # Touching the threshold at an arrival is a spike; at the deadline it is too late.
            fired = where_less(following, end, where_at_most(reached, after, 1, 0), after)
            store_first(results[0], at, used, where_less(0, fired, minimum(last + lag, end), end))
            store_first(results[1], at, used, where_less(0, fired, last, -np.inf))
            store_first(results[2], at, used, where_less(0, fired, lag, 0))
            store_first(results[3], at, used, where_less(0, fired, rate, 0))


@subroutine
def _cut_off(t: np.ndarray, end: float) -> int:
    """Move late times back to the end, and count those before it."""
    count = len(t)
    while count and t[count - 1] >= end:
        count -= 1
        t[count] = end
    return count


@subroutine
def _least_weights(tile: np.ndarray) -> Any:
    """Each neuron's most negative weight, or zero."""
    lanes, least = lane_count(tile), full(tile, 0)
    for i in range(len(tile)):
        least = minimum(least, load(tile, i * lanes))
    return least


@subroutine
def _walk_blocks(
    tile: np.ndarray, t: np.ndarray, order: np.ndarray, blocks: int, start: Any, reached: Any
) -> tuple[Any, Any, Any]:
    """Each neuron's excess, rate and rank before the block in which it fires, or else after `blocks`.

    Without inhibition the potential is highest at a block's end, and `reached` is `None`, which Numba
    compiles as a case of its own. This walk negates the excess, since an exact minimum is quicker to take.
    """
    lanes = lane_count(tile)
    shortfall = least = kept_shortfall = 0 - start
    margin = full(tile, 0) if reached is None else 0 - reached
    rate = kept_rate = rank = full(tile, 0)
    for block in range(blocks):
        first = np.uintp(block * BLOCK)
        for step in range(BLOCK):
            k = first + np.uintp(step)
            rate = rate + load(tile, np.intp(order[k]) * lanes)
            shortfall = multiply_add(rate, full(t, t[k]) - t[k + _NEXT], shortfall)
            least = shortfall if reached is None else lesser_or_negative(least, shortfall)
        kept_shortfall = where_less(margin, least, shortfall, kept_shortfall)
        kept_rate = where_less(margin, least, rate, kept_rate)
        rank = where_less(margin, least, (block + 1) * BLOCK, rank)
        if block % 4 == 3 and not any_less(margin, least):
            break
    return 0 - kept_shortfall, kept_rate, rank


@subroutine
def _gather_own_blocks(
    tile: np.ndarray, t: np.ndarray, order: np.ndarray, rank: Any, used: int, own: np.ndarray
) -> None:
    """Put each neuron's next times in the even rows of `own`, and their weights in the odd ones."""
    lanes = lane_count(tile)
    store(own, 0, rank)
    for lane in range(used):
        first = np.uintp(np.int32(own.flat[lane]))
        for step in range(BLOCK):
            k = first + np.uintp(step)
            own.flat[2 * step * lanes + lane] = t[k]
            own.flat[(2 * step + 1) * lanes + lane] = tile.flat[np.intp(order[k]) * lanes + lane]
        own.flat[2 * BLOCK * lanes + lane] = t[first + np.uintp(BLOCK)]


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
    tile: np.ndarray, t: np.ndarray, order: np.ndarray, count: int, start: Any, reached: Any
) -> _State:
    """The same for a walk from the start."""
    lanes = lane_count(tile)
    state = start, load(tile, np.intp(order[0]) * lanes), full(t, t[0]), full(t, t[1])
    for k in range(_NEXT, np.uintp(count)):
        state = _step(state, load(tile, np.intp(order[k]) * lanes), full(t, t[k + _NEXT]), reached)
    return state


@subroutine
def _step(state: _State, weight: Any, next_time: Any, reached: Any) -> _State:
    excess, rate, last, following = state
    after = multiply_add(rate, following - last, excess)
    # A neuron that has fired keeps its values, and so fires again.
    excess, last = where_less(after, reached, after, excess), where_less(after, reached, following, last)
    rate = rate + where_less(after, reached, weight, 0)
    return excess, rate, last, where_less(after, reached, next_time, following)
