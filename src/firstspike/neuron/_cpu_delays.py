"""The forward pass with a delay for each synapse, for every response.

Blocks of samples and neurons that stay in the cache go through the search of `_cpu_probes`. The pairs that it
leaves unsettled are sorted and walked. With events, each sample is a block of its own, and the neurons'
tables are gathered in the order of its events.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby, product
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from firstspike._runtime.compiled import lean_kernel
from firstspike._runtime.simd import (
    LANES,
    full,
    lane_count,
    largest,
    load,
    maximum,
    minimum,
    smallest,
    store,
    where_equal,
    where_less,
)
from firstspike._runtime.simd_gather import ROW_BYTES, gather_square
from firstspike._runtime.simd_layout import empty_tiles, load_first
from firstspike._runtime.threads import pieces, run_together, split
from firstspike.neuron import _cpu_probes as probes
from firstspike.neuron._cpu_probes import EARLIEST, LATEST, LEAST_WEIGHT, Results, Searches, Tables

_BLOCK_BYTES = 1 << 19
_COST_OF_A_SEARCH, _COST_OF_A_WALK = 4, 64
"""Both are for one arrival, in terms of a layer without delays."""
_SORTED_AT_ONCE = 1 << 16


class DelayKernels(NamedTuple):
    """What a response supplies."""

    tables: int
    complete: Callable[[Tables], None]
    """This fills the tables that follow the times and the weights, and may change the weights."""
    search: Callable[[Searches, Tables, Tables, int, Results], None]
    """This searches all pairs of the samples and the neurons. The integer is the number of inputs."""
    walk: Callable[[np.ndarray, np.ndarray, np.ndarray, Results], None]
    """This takes a row of arrivals, a row of weights and the neuron for each pair, and gives flat results."""


Blocks = Iterator[tuple[Tables, Tables, int]]
"""Each has the tables of some samples and of some neurons, and the number of arrivals in a row."""


def fire(
    kernels: DelayKernels,
    t: np.ndarray,
    weight: np.ndarray,
    delay: np.ndarray,
    deadline: float,
    results: Results,
    index: np.ndarray | None = None,
) -> None:
    if not len(t):
        return
    (samples, arrivals), outputs, lanes = t.shape, len(weight), LANES[t.itemsize]
    row_bytes = kernels.tables * max(arrivals, lanes) * t.itemsize
    height = _in_groups(kernels, max(1, _BLOCK_BYTES // row_bytes), t)
    places = list(
        product(pieces(range(samples), height if index is None else 1), pieces(range(outputs), height))
    )
    if index is None:
        blocks = partial(_plain_blocks, kernels, t, weight, delay, height)
    else:
        blocks = partial(_event_blocks, kernels, t, index, *_by_input(kernels, weight, delay), height)

    def search(share: range) -> None:
        searches = _searches(t.dtype)
        for block in blocks(places[share.start : share.stop]):
            kernels.search(searches, *block, results)

    def walk(share: range) -> None:
        for some in pieces(share, max(lanes, _SORTED_AT_ONCE // arrivals // lanes * lanes)):
            b, j = np.divmod(unsettled[some], outputs)
            # The index of padding may be anything.
            heard = j if index is None else (j[:, None], index[b].clip(0, weight.shape[1] - 1))
            found = np.empty((4, len(b)), t.dtype)
            kernels.walk(t[b] + delay[heard], weight[heard], j, tuple(found))
            for result, values in zip(results, found, strict=True):
                result[b, j] = values

    for result, silent in zip(results, (deadline, -np.inf, 0, 0), strict=True):
        result.fill(silent)
    run_together(search, split(len(places), _COST_OF_A_SEARCH * t.size * outputs))
    if len(unsettled := np.flatnonzero(results[3] == probes.UNSETTLED)):
        run_together(walk, split(len(unsettled), _COST_OF_A_WALK * len(unsettled) * arrivals))


def _plain_blocks(
    kernels: DelayKernels,
    t: np.ndarray,
    weight: np.ndarray,
    delay: np.ndarray,
    height: int,
    places: list[tuple[slice, slice]],
) -> Blocks:
    middle = min(height, len(t))
    room = _room(kernels, middle + min(height, len(weight)), t)
    for rows, own in groupby(places, itemgetter(0)):
        samples = _tabulated(kernels, t[rows], t[:0], room, rows.start)
        for _, some in own:
            yield (
                samples,
                _tabulated(kernels, delay[some], weight[some], room[middle:], some.start),
                t.shape[1],
            )


def _event_blocks(
    kernels: DelayKernels,
    t: np.ndarray,
    index: np.ndarray,
    by_input: np.ndarray,
    ranges: np.ndarray,
    height: int,
    places: list[tuple[slice, slice]],
) -> Blocks:
    room, side = _room(kernels, 1 + height, t), by_input.shape[2]
    tables = room[1:].reshape(-1, room.shape[2])
    for rows, own in groupby(places, itemgetter(0)):
        sent, senders = np.flatnonzero(t[rows] < np.inf), np.zeros(room.shape[2], np.int64)
        samples = _tabulated(kernels, t[rows].take(sent, 1), t[:0], room, rows.start)
        senders[: len(sent)] = index[rows].take(sent)
        for _, some in own:
            groups = by_input[some.start * kernels.tables // side : -(-some.stop * kernels.tables // side)]
            _gather(groups, senders, len(sent), tables)
            yield samples, Tables(room[1 : 1 + some.stop - some.start], ranges[some], some.start), len(sent)


def _by_input(kernels: DelayKernels, weight: np.ndarray, delay: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give all neurons' tables as the columns of `[groups, inputs, side]`, and their ranges."""
    room, side = (
        _room(kernels, _in_groups(kernels, len(weight), weight), weight),
        ROW_BYTES // weight.itemsize,
    )
    ranges = _tabulated(kernels, delay, weight, room, 0).ranges
    groups = _room(kernels, len(room), weight).reshape(-1, room.shape[2], side)
    groups[:] = room.reshape(-1, side, room.shape[2]).transpose(0, 2, 1)
    return groups, ranges


def _in_groups(kernels: DelayKernels, neurons: int, like: np.ndarray) -> int:
    """Round a number of neurons up, so that their tables fill whole groups."""
    step = math.lcm(ROW_BYTES // like.itemsize, kernels.tables) // kernels.tables
    return -(-neurons // step) * step


def _room(kernels: DelayKernels, rows: int, like: np.ndarray) -> np.ndarray:
    tiles = -(-like.shape[1] // LANES[like.itemsize])
    return empty_tiles(like.dtype, rows * kernels.tables * tiles).reshape(rows, kernels.tables, -1)


def _tabulated(
    kernels: DelayKernels, times: np.ndarray, weights: np.ndarray, room: np.ndarray, first: int
) -> Tables:
    tables = Tables(room[: len(times)], np.empty((len(times), 3), times.dtype), first)
    _tabulate(times, weights, tables)
    kernels.complete(tables)
    return tables


def _searches(dtype: np.dtype) -> Searches:
    lanes = LANES[dtype.itemsize]
    return Searches(
        np.zeros((probes.ROWS, lanes), dtype),
        np.empty((probes.COUNTERS, lanes), np.uint32),
        np.empty((lanes, probes.MOST_PROBES, probes.GAP), dtype),
    )


@lean_kernel
def _tabulate(times: np.ndarray, weights: np.ndarray, tables: Tables) -> None:
    """Fill the ranges and the first two tables. If `weights` is empty, each weight is one."""
    lanes, inputs = lane_count(times), times.shape[1]
    for row in range(len(times)):
        own, scales = tables.values[row, 0], tables.values[row, 1]
        earliest, latest, least = full(own, np.inf), full(own, -np.inf), full(own, 0)
        for i in range(0 if len(weights) else len(scales)):
            scales[i] = i < inputs
        for i in range(0, inputs, lanes):
            weight = load_first(weights[row], i, inputs - i) if len(weights) else load(scales, i)
            time = where_equal(weight, 0, np.inf, load_first(times[row], i, inputs - i))
            store(own, i, time)
            store(scales, i, weight)
            earliest, least = minimum(earliest, time), minimum(least, weight)
            latest = maximum(latest, where_less(time, np.inf, time, -np.inf))
        tables.ranges[row, EARLIEST], tables.ranges[row, LATEST] = smallest(earliest), largest(latest)
        tables.ranges[row, LEAST_WEIGHT] = smallest(least)


@lean_kernel
def _gather(groups: np.ndarray, senders: np.ndarray, events: int, tables: np.ndarray) -> None:
    """Fill each row of `tables` with a column of the `groups`, at the input of each event."""
    side, lanes = groups.shape[2], lane_count(tables)
    for group in range(len(groups)):
        for first in range(0, -(-events // lanes) * lanes, side):
            gather_square(groups[group], senders, first, tables[group * side :])
