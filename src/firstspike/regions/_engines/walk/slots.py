"""A screened or tracked stage keeps each neuron in a *slot*, which is one lane of a tile.

A tile is followed only as far as its last causal arrival. So a screen sorts the slots, to put neurons that
hear about equally many arrivals into one tile.
"""

from typing import Any

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import largest, load, load_widened, minimum, multiply_add, smallest, store
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import LANES, Program
from firstspike.regions._engines.walk.rows import (
    DRAIN,
    MAGNITUDE,
    NEURON_IN_SLOT,
    REACH,
    SKIPPED,
    SORT_KEY,
    STRONGEST,
    THRESHOLD,
)
from firstspike.regions._engines.walk.state import Walk, set_heard_weight, stage_lists, stage_rows

_WORTH_AN_EXCHANGE = 12
"""Two neurons exchange their slots only if their reaches differ by more than this many ranks."""


@subroutine
def place(program: Program, walk: Walk, k: int, slot: int, j: int) -> None:
    """Put neuron `j` into a slot."""
    stage, status, rows = program.stages[k], walk.statuses[k], stage_rows(walk, k)
    node, weights = stage.first_node + j, program.numbers[stage.weight + j * stage.row_length :]
    magnitude, strongest = program.drains[node], 0.0
    for i in range(stage.inputs):
        set_heard_weight(walk, stage, status, slot, i, weights[i])
        magnitude, strongest = magnitude + abs(weights[i]), max(strongest, abs(weights[i]))
    stage_lists(walk, k)[NEURON_IN_SLOT, slot], rows[THRESHOLD, slot] = j, program.levels[node]
    rows[MAGNITUDE, slot], rows[DRAIN, slot] = magnitude, program.drains[node]
    rows[STRONGEST, slot] = strongest + program.drains[node]


@subroutine
def weights_of(walk: Walk, stage: Any, status: Any, tile: int, i: int) -> Any:
    """Load the weights from input `i` to a tile of slots."""
    at = status.by_input + tile * (stage.inputs + 1) + i * LANES
    return load_widened(walk.float32_synapses, at) if status.is_float32 else load(walk.synapses, at)


@subroutine
def slacks(stage: Any, rows: Floats, tile: int, size: float) -> tuple[Any, Any]:
    """Bound the rounding and the tolerance of a tile's sums of weights, and those of its potentials."""
    share = ROUNDING * (4 + stage.inputs / 8)
    slack = load(rows[MAGNITUDE], tile) * share
    return slack, multiply_add(slack, 2 * size, load(rows[THRESHOLD], tile) * share)


@subroutine
def sort_slots(program: Program, walk: Walk, k: int) -> None:
    """Make one pass of a bubble sort from tile to tile, with skipped neurons last.

    The whole stage must be screened afterwards.
    """
    stage, rows, neurons = program.stages[k], stage_rows(walk, k), stage_lists(walk, k)[NEURON_IN_SLOT]
    keys, step = rows[SORT_KEY], 2.0 * _WORTH_AN_EXCHANGE
    for tile in range(0, stage.units, LANES):
        reach = minimum(load(rows[REACH], tile), stage.inputs + step)
        store(keys, tile, multiply_add(load(rows[SKIPPED], tile), step, reach))
    for slot in range(stage.units, -(-stage.units // LANES) * LANES):
        keys[slot] = np.inf
    for tile in range(LANES, stage.units, LANES):
        longest, shortest = largest(load(keys, tile - LANES)), smallest(load(keys, tile))
        if longest > shortest + _WORTH_AN_EXCHANGE:
            early, late = tile - LANES, tile
            while keys[early] != longest:
                early += 1
            while keys[late] != shortest:
                late += 1
            for slot, j in (early, neurons[late]), (late, neurons[early]):
                place(program, walk, k, slot, j)
            for row in (keys, rows[REACH], rows[SKIPPED]):
                row[early], row[late] = row[late], row[early]
