"""A quick count of one layer's regions, to steer the search. Its results are always recounted.

For a fixed order of the inputs, a neuron's potential at each arrival is linear in the gaps between
arrivals. So the regions are cells of a hyperplane arrangement, and each cell has a vertex. Cells
within a hair of a tie may be missed.
"""

from collections.abc import Callable
from itertools import combinations, permutations

import numpy as np

from firstspike._runtime.compiled import portable_kernel
from firstspike._support.arrays import Floats, Indices

MAX_SYNAPSES = 62
"""A pattern is one bit for each synapse of an int64."""

_LEAST_GAP = 1e-7
_TIE = 1e-11


def quick_counter(inputs: int, width: int) -> Callable[[Floats], int]:
    """A function from weights over thresholds, `[width, inputs]`, to the number of regions."""
    gaps = inputs - 1
    orders = np.array(list(permutations(range(inputs))))
    # Plane `r · gaps + k` is neuron r's tie with arrival k + 1. The last planes keep the gaps positive.
    corners = [
        planes
        for planes in combinations(range((width + 1) * gaps), gaps)
        if len(neurons := [plane // gaps for plane in planes if plane < width * gaps]) == len(set(neurons))
    ]
    corner_planes = np.array(corners)
    return lambda ratios: _count(np.ascontiguousarray(ratios), orders, corner_planes)


@portable_kernel
def _count(ratios: Floats, orders: Indices, corners: Indices) -> int:
    width, inputs = ratios.shape
    gaps = inputs - 1
    ties = width * gaps
    planes = np.zeros((ties + gaps, inputs))
    bits = np.zeros(ties + gaps, dtype=np.int64)
    for k in range(gaps):
        planes[ties + k, k], planes[ties + k, gaps] = -1.0, -_LEAST_GAP
    system = np.empty((gaps, inputs))
    patterns = set()
    for order in orders:
        earliest = 0
        for r in range(width):
            earliest |= 1 << (r * inputs + order[0])
            slope = 0.0
            for k in range(gaps):
                slope += ratios[r, order[k]]
                planes[r * gaps + k : (r + 1) * gaps, k] = slope
                planes[r * gaps + k, gaps] = 1.0
                bits[r * gaps + k] = 1 << (r * inputs + order[k + 1])
        for corner in corners:
            free = 0
            for row in range(gaps):
                free |= bits[corner[row]]
                for column in range(inputs):
                    system[row, column] = planes[corner[row], column]
            if not _solve(system):
                continue
            pattern = _pattern(planes, bits, free, system)
            if pattern < 0:
                continue
            subset = free
            patterns.add(earliest | pattern)
            while subset:
                patterns.add(earliest | pattern | subset)
                subset = (subset - 1) & free
    return len(patterns)


@portable_kernel
def _pattern(planes: Floats, bits: Indices, free: int, solved: Floats) -> int:
    """The causal synapses at a vertex, apart from its own. −1 if it is outside the cone or on another tie."""
    gaps = len(solved)
    for k in range(gaps):
        if solved[k, gaps] < _LEAST_GAP - _TIE:
            return -1
    pattern = 0
    for plane in range(len(planes) - gaps):
        if not bits[plane] & free:
            excess = -1.0
            for k in range(gaps):
                excess += planes[plane, k] * solved[k, gaps]
            if abs(excess) < _TIE:
                return -1
            if excess < 0:
                pattern |= bits[plane]
    return pattern


@portable_kernel
def _solve(system: Floats) -> bool:
    """Gauss–Jordan elimination in place, which leaves the solution in the last column."""
    size = len(system)
    for k in range(size):
        best = k
        for row in range(k + 1, size):
            if abs(system[row, k]) > abs(system[best, k]):
                best = row
        pivot = system[best, k]
        if abs(pivot) < _TIE:
            return False
        for column in range(k, size + 1):
            value = system[best, column] / pivot
            system[best, column] = system[k, column]
            system[k, column] = value
        for row in range(size):
            if row != k:
                factor = system[row, k]
                for column in range(k, size + 1):
                    system[row, column] -= factor * system[k, column]
    return True
