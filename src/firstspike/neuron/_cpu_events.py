"""What the CPU kernels of every response need for events.

A forward walk reads one row of weights for each sorted arrival, so it takes events as it is: only the order
names inputs in place of columns. The backward pass is that of `_cpu_sweeps`, unless there are delays or few
events. Then the lanes are neurons, and each event adds to the sums of its input.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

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
from firstspike._runtime.threads import in_turns, pieces
from firstspike.neuron._cpu_sweeps import Decays, sweep

_WEIGHTS, _DELAYS, _WEIGHT_SUMS, _DELAY_SUMS = range(4)
_SAMPLES_IN_A_SHARE = 32
_MOST_INPUTS_PER_EVENT = 2
"""With more, a sweep's passes over all inputs take longer than the events themselves."""


class EventPass(NamedTuple):
    """The backward pass of some samples. An array that is absent or not wanted is empty."""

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


def sort_arrivals(
    t: np.ndarray, index: np.ndarray | None, padding: int, room: tuple[np.ndarray, ...] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Sort each row as `sort` does, and give the input behind each time."""
    ordered, order = sort(t, padding, room)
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


class EventKernels(NamedTuple):
    """What a response supplies for the backward pass."""

    for_tile: Callable[[EventPass, int], None]
    """A kernel that takes a pass and the first neuron of a tile."""
    decays: Callable[[np.ndarray], Decays]
    slow: float
    """These two are as in `_cpu_sweeps`."""


def backward(
    kernels: EventKernels,
    t: np.ndarray,
    index: np.ndarray,
    weight: np.ndarray,
    delay: np.ndarray | None,
    spikes: tuple[np.ndarray, ...],
    grad_t: np.ndarray,
    *totals: np.ndarray,
) -> None:
    """`spikes` are the scaled gradients, last arrivals and lags. `totals` are for the weights and delays."""
    (outputs, inputs), delays = weight.shape, np.empty((0, 0), t.dtype) if delay is None else delay

    def work(rows: slice) -> list[np.ndarray]:
        events, own = (t[rows], index[rows]), tuple(one[rows] for one in spikes)
        sums = [np.zeros_like(one) for one in totals]
        if delay is None and inputs <= _MOST_INPUTS_PER_EVENT * t.shape[1]:
            sweep(*events, weight, own, kernels.decays, kernels.slow, grad_t[rows], sums[0])
            return sums
        scaled, last, lag = own
        tiles = empty_tiles(t.dtype, 4, inputs)
        whole = EventPass(*events, weight, delays, scaled, last, lag, tiles, grad_t[rows], *sums)
        for first in range(0, outputs, LANES[t.itemsize]):
            kernels.for_tile(whole, first)
        return sums

    for gradient in (grad_t, *totals):
        gradient.fill(0)
    # Neither the shares nor the order of their sums follows the number of threads, so no bit does.
    shares = list(pieces(range(len(t) if grad_t.size or totals[0].size else 0), _SAMPLES_IN_A_SHARE))
    for together in pieces(range(len(shares)), torch.get_num_threads()):
        for sums in in_turns(work, shares[together]):
            for whole, part in zip(totals, sums, strict=True):
                whole += part
    if totals[0].size:
        np.putmask(totals[0], weight == 0, 0)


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
        store(tiles[_DELAY_SUMS], at, load(tiles[_WEIGHTS], at) * load(tiles[_DELAY_SUMS], at))
    used = min(lanes, len(own.weight) - first)
    if own.grad_weight.size:
        transpose(tiles[_WEIGHT_SUMS], 0, used, own.grad_weight[first:])
    if own.grad_delay.size:
        transpose(tiles[_DELAY_SUMS], 0, used, own.grad_delay[first:])
