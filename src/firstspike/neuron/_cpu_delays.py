"""The forward pass with a delay for each synapse, for every response.

Blocks of samples and neurons that stay in the cache go through the search of `_cpu_probes`. The pairs that it
leaves unsettled are sorted and walked.
"""

from collections.abc import Callable
from itertools import product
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
from firstspike._runtime.simd_layout import empty_tiles, load_first
from firstspike._runtime.threads import pieces, run_together, split
from firstspike.neuron import _cpu_probes as probes
from firstspike.neuron._cpu_probes import EARLIEST, LATEST, LEAST_WEIGHT, Results, Searches, Tables

_SAMPLE_BYTES, _NEURON_BYTES = 1 << 19, 1 << 18
_FEWEST_ROWS = 8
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


def fire(
    kernels: DelayKernels,
    t: np.ndarray,
    weight: np.ndarray,
    delay: np.ndarray,
    deadline: float,
    results: Results,
) -> None:
    (outputs, inputs), lanes = weight.shape, LANES[t.itemsize]
    tiles = -(-inputs // lanes)
    row_bytes, no_weights = kernels.tables * tiles * lanes * t.itemsize, np.empty((0, 0), t.dtype)
    heights = [
        min(count, max(_FEWEST_ROWS, most // row_bytes))
        for count, most in ((len(t), _SAMPLE_BYTES), (outputs, _NEURON_BYTES))
    ]

    def tabulated(room: np.ndarray, times: np.ndarray, weights: np.ndarray, rows: slice) -> Tables:
        count = rows.stop - rows.start
        tables = Tables(room[:count], np.empty((count, 3), t.dtype), rows.start)
        _tabulate(times[rows], weights[rows], tables)
        kernels.complete(tables)
        return tables

    def search(share: range) -> None:
        room = empty_tiles(t.dtype, sum(heights), kernels.tables, tiles).reshape(
            sum(heights), kernels.tables, -1
        )
        searches, samples = _searches(t.dtype), None
        for rows, columns in blocks[share.start : share.stop]:
            if samples is None or samples.first != rows.start:
                samples = tabulated(room, t, no_weights, rows)
            kernels.search(
                searches, samples, tabulated(room[heights[0] :], delay, weight, columns), inputs, results
            )

    def walk(share: range) -> None:
        for some in pieces(share, max(lanes, _SORTED_AT_ONCE // inputs // lanes * lanes)):
            b, j = np.divmod(unsettled[some], outputs)
            found = np.empty((4, len(b)), t.dtype)
            kernels.walk(t[b] + delay[j], weight[j], j, tuple(found))
            for result, values in zip(results, found, strict=True):
                result[b, j] = values

    if not len(t):
        return
    for result, silent in zip(results, (deadline, -np.inf, 0, 0), strict=True):
        result.fill(silent)
    blocks = list(product(pieces(range(len(t)), heights[0]), pieces(range(outputs), heights[1])))
    run_together(search, split(len(blocks), 4 * t.size * outputs))
    if len(unsettled := np.flatnonzero(results[3] == probes.UNSETTLED)):
        run_together(walk, split(len(unsettled), 64 * len(unsettled) * inputs))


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
            earliest, latest = (
                minimum(earliest, time),
                maximum(latest, where_less(time, np.inf, time, latest)),
            )
            least = minimum(least, weight)
        ranges = tables.ranges[row]
        ranges[EARLIEST], ranges[LATEST], ranges[LEAST_WEIGHT] = (
            smallest(earliest),
            largest(latest),
            smallest(least),
        )
