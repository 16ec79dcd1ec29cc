"""A program is a slice of a network, laid out in flat arrays for the compiled engines.

It has one record of `STAGE` for each stage. A *node* is an input or a unit, and its value on a cell is a
*form*: an affine function of the slice's coordinates. The states of all units make a pattern, which the
engines know only by a 64-bit hash.
"""

import math
import mmap
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from firstspike._runtime import simd
from firstspike._runtime.compiled import subroutine
from firstspike._support.arrays import Floats, Indices

LINEAR, HINGE, EXTREME, POSITIVE, SIGNED = range(5)
"""These are the kinds of stage. A `HINGE` is any `Kink`, and neurons are `SIGNED` if a weight is negative."""
CONSTANT, X_SLOPE, Y_SLOPE, CONSTANT_SIZE, SLOPE_SIZE = range(5)
"""A form on a plane has these five entries. The sizes say how large its rounding errors can be."""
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
        # A linear stage has blocks of `width` units, which take its `groups` kernels in turn. Its
        # `patches` begin at `first_patch`.
        ("width", np.int64),
        ("groups", np.int64),
        ("first_patch", np.int64),
        # The plane screens a spiking stage with a transposed copy of its weights and then its delays. That
        # copy begins at `by_input`, after a row of thresholds, and its rows have the length `height`.
        ("by_input", np.int64),
        ("height", np.int64),
        ("screened", np.int64),
        # Whether the plane shrinks its signed neurons to windows, whether its inputs are consecutive nodes,
        # and whether any of its weights is zero.
        ("windowed", np.int64),
        ("reads_in_order", np.int64),
        ("lacks_synapses", np.int64),
        # The plane need not measure a size of its units that is below this.
        ("harmless_size", np.float64),
        # Neurons in exponential coordinates have `drains`, and factors in place of delays.
        ("drained", np.int64),
        ("largest_factor", np.float64),
        ("deadline", np.float64),
        # These five are the fields of `Kink` and `Extreme`.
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
"""A run is a range of units that hear one input of a linear stage.

Unit `j` has the weight `numbers[weight + j]`.
"""


class Program(NamedTuple):
    """A program holds all that a compiled engine knows of the network."""

    stages: np.ndarray
    sources: Indices
    first_runs: Indices
    """The runs of source `i` are `runs[first_runs[i]:first_runs[i + 1]]`."""
    runs: np.ndarray
    patches: Indices
    numbers: Floats
    levels: Floats
    """Each node has a level: its bias, its threshold or, for a hinge, the offset of its input."""
    level_sizes: Floats
    off_slopes: Floats
    drains: Floats
    node_numbers: Floats
    keys: np.ndarray
    """Each node has a random 64-bit key, from which the hashes of patterns are made."""
    draws: Floats
    """Each node has `2·CHANNELS` random numbers of variance one, from which `noise` makes its errors."""
    outputs: Indices
    loose: float
    """A size is measured anew once it is this many times the numbers in its form and in an average form."""


def padded(count: int) -> int:
    return -(-count // LANES) * LANES


def aligned_zeros(*shape: int, dtype: Any = np.float64) -> np.ndarray:
    """Return zeros that start on a cache line, so that no vector load straddles two lines."""
    size, itemsize = math.prod(shape), np.dtype(dtype).itemsize
    spare = np.zeros(size + _CACHE_LINE // itemsize, dtype)
    return spare[-spare.ctypes.data % _CACHE_LINE // itemsize :][:size].reshape(shape)


def sparse_zeros(*shape: int, dtype: Any = np.float64) -> np.ndarray:
    """Return zeros that take memory only where they are touched.

    NumPy would ask for huge pages, and so take all of it.
    """
    if (size := math.prod(shape) * np.dtype(dtype).itemsize) < _SPARSE_FROM:
        return aligned_zeros(*shape, dtype=dtype)
    return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), dtype).reshape(shape)


def synapses(program: Program) -> int:
    return int(program.stages["units"] @ program.stages["taps"])


def node_keys(count: int) -> np.ndarray:
    """Return the first numbers of the generator SplitMix64, which takes no time to set up."""
    return scramble.py_func(np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15))


def has_signed_stage(program: Program) -> bool:
    """Return whether any neuron has a negative weight. Only then can a region have several convex parts."""
    return bool((program.stages["kind"] == SIGNED).any())


@subroutine
def scramble(value: np.uint64) -> np.uint64:
    """Mix the bits of a number, by the finaliser of SplitMix64."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@subroutine
def state_hash(key: np.uint64, members: np.uint64) -> np.uint64:
    """Return a unit's term in the hash of a pattern.

    `members` is the sum of the keys of a neuron's causal inputs, or the place of a maximum's winner.
    """
    return scramble(key + scramble(members)) if members else np.uint64(0)


def stage_hashes(program: Program, states: Mapping[int, np.ndarray]) -> np.ndarray:
    """Return each stage's term in the hash of a pattern. The kernels' hash is the exclusive or of these."""
    hashes, mixed = np.zeros(len(program.stages), np.uint64), scramble.py_func
    for k, state in states.items():
        terms = program.keys[program.stages["first_node"][k] :][: len(state)]
        members = state @ program.keys[: state.shape[1]] if state.ndim == 2 else state.astype(np.uint64)
        if program.stages["kind"][k] != HINGE:
            terms = mixed(terms + mixed(members))
        hashes[k] = np.bitwise_xor.reduce(terms[members != 0])
    return hashes
