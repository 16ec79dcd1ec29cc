"""What the CPU kernels of every response need for events.

A forward walk reads one row of weights for each sorted arrival, so it takes events as it is: only the order
names inputs in place of columns. In the backward pass the lanes are neurons, and each event adds to the sums
of its input. Threads take different neurons.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from firstspike._runtime.compiled import lean_kernel, subroutine
from firstspike._runtime.simd import (
    LANES,
    full,
    lane_count,
    largest,
    load,
    minimum,
    store,
    total,
    where_at_most,
    where_equal,
)
from firstspike._runtime.simd_layout import empty_tiles, load_first, pack_tile, transpose
from firstspike._runtime.sorting import sort
from firstspike._runtime.threads import run_together, split

_WEIGHTS, _DELAYS, _WEIGHT_SUMS, _DELAY_SUMS = range(4)


class EventPass(NamedTuple):
    """One thread's backward pass. An array that is absent or not wanted is empty."""

    t: np.ndarray
    senders: np.ndarray
    weight: np.ndarray
    delay: np.ndarray
    scaled: np.ndarray
    last: np.ndarray
    lag: np.ndarray
    tiles: np.ndarray
    """`[4, inputs, lanes]`"""
    grad_t: np.ndarray
    grad_weight: np.ndarray
    grad_delay: np.ndarray


def sort_arrivals(t: np.ndarray, index: np.ndarray | None, padding: int) -> tuple[np.ndarray, np.ndarray]:
    """Sort each row as `sort` does, and give the input behind each time."""
    ordered, order = sort(t, padding)
    if index is not None:
        _look_up(ordered, index, order)
    return ordered, order


@lean_kernel
def _look_up(ordered: np.ndarray, index: np.ndarray, order: np.ndarray) -> None:
    for b in range(len(index)):
        senders, own, count = index[b], order[b], index.shape[1]
        while count and ordered[b, count - 1] == np.inf:
            count -= 1
        for k in range(count):
            own[k] = senders[own[k]]


def backward(
    kernel: Callable[[EventPass, int], None],
    t: np.ndarray,
    index: np.ndarray,
    weight: np.ndarray,
    delay: np.ndarray | None,
    scaled: np.ndarray,
    saved: tuple[np.ndarray, ...],
    grad_t: np.ndarray,
    *grads: np.ndarray,
) -> None:
    """Share a response's `kernel` among threads. It takes a pass and the first neuron of a tile."""
    if not (grad_t.size or grads[0].size):
        return
    (outputs, inputs), lanes = weight.shape, LANES[t.itemsize]
    delays = np.empty((0, 0), t.dtype) if delay is None else delay

    def work(share: range) -> np.ndarray:
        part, tiles = np.zeros_like(grad_t), empty_tiles(t.dtype, 4, inputs)
        own = EventPass(t, index, weight, delays, scaled, saved[0], saved[1], tiles, part, *grads)
        for tile in share:
            kernel(own, tile * lanes)
        return part

    first, *others = run_together(work, split(-(-outputs // lanes), t.size * outputs))
    grad_t[:] = sum(others, first)


@subroutine
def start_tile(own: EventPass, first: int) -> None:
    tiles, lanes = own.tiles, lane_count(own.t)
    pack_tile(own.weight[first : first + lanes], tiles[_WEIGHTS])
    if own.delay.size:
        pack_tile(own.delay[first : first + lanes], tiles[_DELAYS])
    for i in range(tiles.shape[1]):
        store(tiles[_WEIGHT_SUMS], i * lanes, full(tiles, 0))
        store(tiles[_DELAY_SUMS], i * lanes, full(tiles, 0))


@subroutine
def output_spikes(own: EventPass, b: int, first: int) -> tuple[tuple[Any, Any, Any], float]:
    """The scaled gradients, last causal arrivals and lags of a tile, and the latest arrival that matters."""
    at, used = b * len(own.weight) + first, len(own.weight) - first
    factor, last = load_first(own.scaled, at, used), load_first(own.last, at, used)
    latest = largest(where_equal(factor, 0, -np.inf, last))
    return (factor, where_equal(factor, 0, latest, last), load_first(own.lag, at, used)), latest


@subroutine
def lead_of(own: EventPass, b: int, k: int, spikes: tuple[Any, Any, Any]) -> tuple[Any, Any]:
    """The scaled gradient of each neuron for which an event is causal, and the time from it to the spike."""
    (factor, last, lag), arrival = spikes, full(own.t, own.t[b, k])
    if own.delay.size:
        arrival = arrival + load(own.tiles[_DELAYS], own.senders[b, k] * lane_count(own.t))
    return where_at_most(arrival, last, factor, 0), last - minimum(arrival, last) + lag


@subroutine
def add_event(own: EventPass, b: int, k: int, push: Any, pull: Any) -> None:
    """`push` and `pull` are the scaled gradients times `K` and times `K'`."""
    tiles, at = own.tiles, own.senders[b, k] * lane_count(own.t)
    if own.grad_weight.size:
        store(tiles[_WEIGHT_SUMS], at, load(tiles[_WEIGHT_SUMS], at) - push)
    if own.grad_delay.size:
        store(tiles[_DELAY_SUMS], at, load(tiles[_DELAY_SUMS], at) + pull)
    if own.grad_t.size:
        own.grad_t[b, k] += total(pull * load(tiles[_WEIGHTS], at))


@subroutine
def finish_tile(own: EventPass, first: int) -> None:
    tiles, lanes = own.tiles, lane_count(own.t)
    for at in range(0, tiles[_WEIGHTS].size, lanes):
        synapse = load(tiles[_WEIGHTS], at)
        store(tiles[_WEIGHT_SUMS], at, where_equal(synapse, 0, 0, load(tiles[_WEIGHT_SUMS], at)))
        store(tiles[_DELAY_SUMS], at, synapse * load(tiles[_DELAY_SUMS], at))
    used = min(lanes, len(own.weight) - first)
    if own.grad_weight.size:
        transpose(tiles[_WEIGHT_SUMS], 0, used, own.grad_weight[first:])
    if own.grad_delay.size:
        transpose(tiles[_DELAY_SUMS], 0, used, own.grad_delay[first:])
