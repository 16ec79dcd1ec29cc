"""Forward kernel without delays: sort a sample's inputs once, then walk them for a tile of neurons at once.

The walk tracks `excess`, the potential less the threshold, from arrival to arrival. It works on the gaps
between arrivals, so large times lose nothing in float32.
"""

import numpy as np

from firstspike._compiled import kernel, subroutine
from firstspike._simd import (
    full,
    lane_count,
    largest,
    load,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    smallest,
    store,
    where_less,
)

BLOCK = 8
"""Arrivals between two saved states, from which a neuron's crossing is refined."""


@kernel
def pack(weight: np.ndarray, tiles: np.ndarray) -> bool:
    """Copy `[out, in]` weights into `[tile, in, lane]`, where an input's weights are one load.

    Returns whether any is negative.
    """
    lanes, inputs, least = lane_count(weight), weight.shape[1], full(weight, 0)
    for tile in range(len(tiles)):
        first = tile * lanes
        used = min(lanes, len(weight) - first)
        for i in range(inputs):
            at = (tile * inputs + i) * lanes
            prefetch(weight, (first + lanes) * inputs + i * lanes)
            prefetch(tiles, at + 8 * lanes)
            store(tiles, at, full(tiles, 0))
            for lane in range(used):
                tiles[tile, i, lane] = weight[np.uintp(first + lane), i]
        for i in range(inputs):
            least = minimum(least, load(tiles, (tile * inputs + i) * lanes))
    return smallest(least) < 0


@kernel
def fire(
    t: np.ndarray,
    order: np.ndarray,
    tiles: np.ndarray,
    signed: bool,
    threshold: np.ndarray,
    deadline: float,
    time: np.ndarray,
    last: np.ndarray,
    lag: np.ndarray,
    slope: np.ndarray,
) -> None:
    samples, inputs = t.shape
    lanes = lane_count(t)
    end = t.dtype.type(deadline)
    gaps = np.empty_like(t)
    arrived = np.empty(samples, np.intp)
    for b in range(samples):
        arrived[b] = _gaps(t[b], order[b], end, gaps[b])
    history = np.empty((inputs // BLOCK + 1, 2, lanes), t.dtype)
    start = np.empty(lanes, t.dtype)
    survived = np.empty(lanes, t.dtype)
    own, found = np.zeros((BLOCK, 2, lanes), t.dtype), np.empty((3, lanes), t.dtype)

    for tile in range(len(tiles)):
        weight = tiles[tile]
        used = min(lanes, len(threshold) - tile * lanes)
        for lane in range(lanes):
            start[lane] = -threshold[tile * lanes + lane] if lane < used else 0
        for b in range(samples):
            count = arrived[b]
            blocks = max(count - 1, 0) // BLOCK
            _walk_blocks(weight, signed, order[b], gaps[b], blocks, start, history, survived)
            _walk_own_blocks(weight, order[b], gaps[b], blocks, history, survived, own, found)
            for lane in range(used):
                j = tile * lanes + lane
                excess, rate = found[0, lane], found[1, lane]
                first = np.intp(survived[lane]) * BLOCK + np.intp(found[2, lane])
                time[b, j], last[b, j], lag[b, j], slope[b, j] = end, -np.inf, 0, 0
                for k in range(first, count):
                    i = np.uintp(order[b, k])
                    rate += weight[i, lane]
                    after = excess + rate * gaps[b, np.uintp(k)]
                    # Touching the threshold at an arrival is a spike; at the deadline it is too late.
                    if after >= 0 and (after > 0 or k + 1 < count):
                        wait = min(-excess / rate, gaps[b, k])
                        time[b, j] = min(t[b, i] + wait, end)
                        last[b, j], lag[b, j], slope[b, j] = t[b, i], wait, rate
                        break
                    excess = after


@subroutine
def _gaps(t: np.ndarray, order: np.ndarray, end: float, gaps: np.ndarray) -> int:
    """Fill in the time from each arrival to the next (or to the end), and count those before the end."""
    for k in range(len(t)):
        now = t[np.uintp(order[k])]
        if now >= end:
            return k
        gaps[k] = (min(t[np.uintp(order[k + 1])], end) if k + 1 < len(t) else end) - now
    return len(t)


@subroutine
def _walk_blocks(
    weight: np.ndarray,
    signed: bool,
    order: np.ndarray,
    gaps: np.ndarray,
    blocks: int,
    start: np.ndarray,
    history: np.ndarray,
    survived: np.ndarray,
) -> None:
    """Record the state before each block, and how many blocks each neuron gets through without firing."""
    lanes = lane_count(weight)
    excess = load(start, 0)
    highest = excess
    rate = full(weight, 0)
    store(history, 0, excess)
    store(history, lanes, rate)
    count = rate
    for block in range(blocks):
        first = np.uintp(block * BLOCK)
        # Without inhibition the potential is highest at the block's end.
        if signed:
            for step in range(BLOCK):
                k = first + np.uintp(step)
                rate = rate + load(weight, np.intp(order[k]) * lanes)
                excess = multiply_add(rate, gaps[k], excess)
                highest = maximum(highest, excess)
            count = count + where_less(highest, 0, 1, 0)
        else:
            for step in range(BLOCK):
                k = first + np.uintp(step)
                rate = rate + load(weight, np.intp(order[k]) * lanes)
                excess = multiply_add(rate, gaps[k], excess)
            count = count + where_less(excess, 0, 1, 0)
        store(history, (2 * block + 2) * lanes, excess)
        store(history, (2 * block + 3) * lanes, rate)
        if block % 4 == 0 and largest(count) <= block:
            break
    store(survived, 0, count)


@subroutine
def _walk_own_blocks(
    weight: np.ndarray,
    order: np.ndarray,
    gaps: np.ndarray,
    blocks: int,
    history: np.ndarray,
    survived: np.ndarray,
    own: np.ndarray,
    found: np.ndarray,
) -> None:
    """Take each neuron through the block in which it fires, up to its last causal arrival.

    `found` gets its excess and rate there, and the steps taken. With no branch to mispredict, the reads of
    all lanes overlap.
    """
    lanes = lane_count(weight)
    for lane in range(lanes):
        block = np.uintp(np.intp(survived[lane]))
        found[0, lane], found[1, lane] = history[block, 0, lane], history[block, 1, lane]
        first = np.uintp(min(int(np.intp(block)), blocks - 1) * BLOCK)
        for step in range(BLOCK if blocks else 0):
            k = first + np.uintp(step)
            own[step, 0, lane], own[step, 1, lane] = weight[order[k], lane], gaps[k]
    excess, rate, steps = load(found, 0), load(found, lanes), full(weight, 0)
    going = where_less(load(survived, 0), blocks, 1, 0)
    for step in range(BLOCK):
        faster = rate + load(own, 2 * step * lanes)
        after = multiply_add(faster, load(own, (2 * step + 1) * lanes), excess)
        going = where_less(after, 0, going, 0)
        excess, rate, steps = (
            where_less(0, going, after, excess),
            where_less(0, going, faster, rate),
            steps + going,
        )
    store(found, 0, excess)
    store(found, lanes, rate)
    store(found, 2 * lanes, steps)
