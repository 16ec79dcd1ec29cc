"""A slice laid out in flat arrays for the compiled geometry, and the hashes that name patterns."""

import math
import mmap
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from firstspike._runtime import simd
from firstspike._runtime.compiled import subroutine
from firstspike._support.arrays import Floats, Indices

LINEAR, HINGE, EXTREME, POSITIVE, SIGNED = range(5)
"""The primitives. A `HINGE` is any `Kink`, and neurons are `SIGNED` if a weight is negative."""
CONSTANT, X_SLOPE, Y_SLOPE, CONSTANT_SIZE, SLOPE_SIZE = range(5)
"""The entries of a form."""
LANES = simd.LANES[8]
_CACHE_LINE = 64
_SPARSE_FROM = 1 << 26
NARROWEST_TILE = 4
"""A block of fewer units is summed one unit at a time."""

CLEAR = 2.0**10
"""A difference of this many times its tolerance is no tie, even if its size was somewhat underestimated."""

STAGE = np.dtype(
    [
        ("kind", np.int64),
        ("layer", np.int64),
        ("inputs", np.int64),
        ("units", np.int64),
        ("first_node", np.int64),
        ("first_source", np.int64),
        # How many inputs one unit reads.
        ("taps", np.int64),
        # Offsets into `numbers`. Rows are units for a spiking stage, and groups and taps for a linear one.
        ("weight", np.int64),
        ("delay", np.int64),
        ("factor", np.int64),
        ("row_length", np.int64),
        # Of a linear stage: the units of a block, the kernels that blocks take in turn, and where its
        # `patches` begin.
        ("width", np.int64),
        ("groups", np.int64),
        ("first_patch", np.int64),
        # For the plane's first look at a spiking stage: weights and then delays by input, after a row of
        # thresholds; and the length of those rows.
        ("by_input", np.int64),
        ("height", np.int64),
        ("screened", np.int64),
        # Of neurons in exponential coordinates: that they have `drains`, and the largest factor, or 1.
        ("drained", np.int64),
        ("largest_factor", np.float64),
        ("deadline", np.float64),
        # As in `Kink` and `Extreme`.
        ("knot", np.float64),
        ("on_slope", np.float64),
        ("lift", np.float64),
        ("rest", np.float64),
        ("sign", np.float64),
        # How far apart its boundaries tend to lie in the values that it reads.
        ("scale", np.float64),
        # True for linear stages after the last other one: no boundary depends on them.
        ("trailing", np.int64),
        # True if later boundaries depend on its sizes. A linear stage does that for a hinge that feeds it.
        ("checked", np.int64),
        # True for a linear stage whose inputs are the units of the stage before it, which has states.
        ("follows_units", np.int64),
        ("may_hear_silence", np.int64),
        # True if a unit can turn silent, or be told anew that it is. Running sums cannot follow that.
        ("jumps", np.int64),
    ]
)
RUN = np.dtype([("weight", np.int64), ("first_unit", np.int32), ("end_unit", np.int32)])
"""Consecutive units that hear one input of a linear stage. Unit `j` has the weight `numbers[weight + j]`."""


class Program(NamedTuple):
    stages: np.ndarray
    sources: Indices
    first_runs: Indices
    """Beside each source, and once more at the end, where its `runs` begin."""
    runs: np.ndarray
    patches: Indices
    numbers: Floats
    levels: Floats
    """By node: the bias, the threshold or, for a hinge, its input's offset."""
    level_sizes: Floats
    off_slopes: Floats
    drains: Floats
    node_numbers: Floats
    keys: np.ndarray
    """A random 64-bit number per node, from which pattern hashes are made."""
    draws: Floats
    """`[nodes, 2·CHANNELS]` random numbers of variance one, for `noise`."""
    outputs: Indices
    loose: float
    """A size is measured anew once it is this many times the numbers in its form and in an average one."""


def padded(count: int) -> int:
    return -(-count // LANES) * LANES


def aligned_zeros(*shape: int, dtype: Any = np.float64) -> np.ndarray:
    """It starts on a cache line, so that no load of a tile straddles two."""
    size, itemsize = math.prod(shape), np.dtype(dtype).itemsize
    spare = np.zeros(size + _CACHE_LINE // itemsize, dtype)
    return spare[-spare.ctypes.data % _CACHE_LINE // itemsize :][:size].reshape(shape)


def sparse_zeros(*shape: int, dtype: Any = np.float64) -> np.ndarray:
    """Only the parts that are touched take memory. NumPy would ask for huge pages, and so take it all."""
    if (size := math.prod(shape) * np.dtype(dtype).itemsize) < _SPARSE_FROM:
        return aligned_zeros(*shape, dtype=dtype)
    return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), dtype).reshape(shape)


def synapses(program: Program) -> int:
    return int(program.stages["units"] @ program.stages["taps"])


def node_keys(count: int) -> np.ndarray:
    """The first numbers of SplitMix64, which takes no time to set up."""
    return scramble.py_func(np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15))


def has_signed_stage(program: Program) -> bool:
    """Only then can a region come in several parts, which must be counted once."""
    return bool((program.stages["kind"] == SIGNED).any())


@subroutine
def scramble(value: np.uint64) -> np.uint64:
    """The SplitMix64 finaliser."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@subroutine
def state_hash(key: np.uint64, members: np.uint64) -> np.uint64:
    """A unit's term in the pattern hash, from the sum of its causal inputs' keys or its winner's place."""
    return scramble(key + scramble(members)) if members else np.uint64(0)


def stage_hashes(program: Program, states: Mapping[int, np.ndarray]) -> np.ndarray:
    """Each stage's term in the pattern hash, as the kernels make it. The hash is their exclusive or."""
    hashes, mixed = np.zeros(len(program.stages), np.uint64), scramble.py_func
    for k, own in states.items():
        terms = program.keys[program.stages["first_node"][k] :][: len(own)]
        members = own @ program.keys[: own.shape[1]] if own.ndim == 2 else own.astype(np.uint64)
        if program.stages["kind"][k] != HINGE:
            terms = mixed(terms + mixed(members))
        hashes[k] = np.bitwise_xor.reduce(terms[members != 0])
    return hashes
