"""A tracked stage keeps the sums over each neuron's causal inputs, and updates them as those inputs change.

Each update leaves some rounding in the sums. A neuron's *wear* adds up the squares of the sizes that its sums
had at those updates. The sums are made anew once that is large against their present size.
"""

import math
from typing import Any

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import (
    absolute,
    any_less,
    bits_where_less,
    full,
    largest,
    load,
    maximum,
    multiply_add,
    store,
    where_less,
)
from firstspike.regions._engines.program import LANES, Program
from firstspike.regions._engines.walk.certificates import renew_expiry
from firstspike.regions._engines.walk.changes import marked_lanes, next_marked_tile, pop_lane, publish
from firstspike.regions._engines.walk.crossings import SLOWEST
from firstspike.regions._engines.walk.rows import (
    CHANGED,
    DUE,
    EARLIER_SIZE,
    EARLIER_SLOPE,
    EXPIRY,
    MAGNITUDE,
    MAGNITUDE_SUM,
    MARGIN_AT_ZERO,
    MARKS,
    RANK,
    REACH,
    RISE_SPEED,
    SIZE,
    SIZE_SUM,
    SLOPE,
    SLOPE_CHANGE,
    SLOPE_SUM,
    SOLVED_UNTIL,
    SORTED_SIZE,
    SORTED_SLOPE,
    SORTED_VALUE,
    SQUARE_SUM,
    THRESHOLD,
    VALUE,
    VALUE_CHANGE,
    VALUE_SUM,
    WEAR,
    WEIGHT_SUM,
)
from firstspike.regions._engines.walk.slots import weights_of
from firstspike.regions._engines.walk.state import REFRESH_AFTER, Walk, stage_lists, stage_rows
from firstspike.regions._engines.walk.swaps import time_swap

_TOLERANCES = 4 * ROUNDING
"""A margin loses this share of each size that reaches it, to cover a test's rounding and tolerance."""


@subroutine
def sum_anew(program: Program, walk: Walk, k: int, tile: int) -> None:
    """Make the sums of a tile of neurons from their causal inputs."""
    stage, status, rows = program.stages[k], walk.statuses[k], stage_rows(walk, k)
    order, reach = walk.orders[status.order :], load(rows[REACH], tile)
    causal, value = where_less(reach, np.inf, reach, 0), load(rows[THRESHOLD], tile)
    weight = slope = size = squares = magnitude = full(rows, 0)
    for rank in range(np.uintp(largest(causal))):
        synapse = weights_of(walk, stage, status, tile, np.intp(order[rank]))
        synapse = where_less(program.node_numbers[rank], causal, synapse, 0)
        weight, magnitude = weight + synapse, magnitude + absolute(synapse)
        value = multiply_add(synapse, rows[SORTED_VALUE, rank], value)
        slope = multiply_add(synapse, rows[SORTED_SLOPE, rank], slope)
        part = absolute(synapse) * rows[SORTED_SIZE, rank]
        size, squares = size + part, multiply_add(part, part, squares)
    store(rows[WEIGHT_SUM], tile, weight)
    store(rows[MAGNITUDE_SUM], tile, magnitude)
    store(rows[VALUE_SUM], tile, value)
    store(rows[SLOPE_SUM], tile, slope)
    store(rows[SIZE_SUM], tile, size + load(rows[THRESHOLD], tile))
    store(rows[SQUARE_SUM], tile, squares)
    store(rows[WEAR], tile, full(rows, 0))


@subroutine
def publish_spike(program: Program, walk: Walk, k: int, j: int) -> None:
    rows, unit = stage_rows(walk, k), np.uintp(j)
    weight, value, slope = rows[WEIGHT_SUM, unit], rows[VALUE_SUM, unit], rows[SLOPE_SUM, unit]
    size = math.sqrt(abs(rows[SQUARE_SUM, unit])) + rows[THRESHOLD, unit] + abs(value) + abs(slope)
    publish(walk, program.stages[np.uintp(k)].first_node + j, value / weight, slope / weight, size / weight)


@subroutine
def move_spike_past(program: Program, walk: Walk, k: int, j: int, rank: int, synapse: float) -> None:
    """Take the arrival next to a neuron's spike into its sums and its certificate, or out of them."""
    rows, unit, at, s = stage_rows(walk, k), np.uintp(j), np.uintp(rank), walk.position[0].s
    value, slope, size = rows[SORTED_VALUE, at], rows[SORTED_SLOPE, at], rows[SORTED_SIZE, at]
    sign = 1.0 if rank == rows[REACH, unit] else -1.0
    weight, magnitude = sign * synapse, sign * abs(synapse)
    rows[WEAR, unit] += rows[SIZE_SUM, unit] ** 2
    rows[REACH, unit] += sign
    rows[WEIGHT_SUM, unit] += weight
    rows[MAGNITUDE_SUM, unit] += magnitude
    rows[VALUE_SUM, unit] += weight * value
    rows[SLOPE_SUM, unit] += weight * slope
    rows[SIZE_SUM, unit] += magnitude * size
    rows[SQUARE_SUM, unit] += sign * (synapse * size) ** 2
    rows[RISE_SPEED, unit] += magnitude * abs(slope)
    rows[MARGIN_AT_ZERO, unit] += magnitude * abs(slope) * s - _TOLERANCES * rows[MAGNITUDE, unit] * size
    rows[SOLVED_UNTIL, unit] = 0
    rows[EXPIRY, unit] = rows[MARGIN_AT_ZERO, unit] / max(rows[RISE_SPEED, unit], SLOWEST)
    if rows[WEAR, unit] > REFRESH_AFTER * rows[SIZE_SUM, unit] ** 2:
        sum_anew(program, walk, k, j // LANES * LANES)


@subroutine
def take_in_changes(program: Program, walk: Walk, k: int) -> bool:
    """Add the changes of a stage's inputs to its sums, and publish the neurons that hear them.

    Return false if an input has jumped. The stage must then start again from nothing.
    """
    stage, rows, lists, s = program.stages[k], stage_rows(walk, k), stage_lists(walk, k), walk.position[0].s
    listed, tile = 0, next_marked_tile(lists[MARKS], 0, stage.inputs)
    while tile < stage.inputs:
        lanes = marked_lanes(lists[MARKS], tile)
        while lanes:
            lane, lanes = pop_lane(lanes)
            i = tile + lane
            rank = lists[RANK, i]
            value, slope = (
                rows[VALUE, i] - rows[SORTED_VALUE, rank],
                rows[SLOPE, i] - rows[SORTED_SLOPE, rank],
            )
            if not abs(value + slope * s) <= ROUNDING * (rows[SIZE, i] + rows[SORTED_SIZE, rank]):
                return False
            lists[CHANGED, listed], rows[VALUE_CHANGE, listed], rows[SLOPE_CHANGE, listed] = i, value, slope
            rows[EARLIER_SLOPE, listed], rows[EARLIER_SIZE, listed] = (
                rows[SORTED_SLOPE, rank],
                rows[SORTED_SIZE, rank],
            )
            rows[SORTED_VALUE, rank], rows[SORTED_SLOPE, rank] = rows[VALUE, i], rows[SLOPE, i]
            rows[SORTED_SIZE, rank] = rows[SIZE, i]
            listed += 1
        tile = next_marked_tile(lists[MARKS], tile + LANES, stage.inputs)
    for i in lists[CHANGED][:listed]:
        for rank in range(lists[RANK, i], lists[RANK, i] + 2):
            time_swap(program, walk, k, rank)
    for tile in range(0, stage.units, LANES):
        lanes = _add_to_tile(walk, stage, k, tile, listed)
        if any_less(
            load(rows[SIZE_SUM], tile) * load(rows[SIZE_SUM], tile) * REFRESH_AFTER, load(rows[WEAR], tile)
        ):
            sum_anew(program, walk, k, tile)
        while lanes:
            lane, lanes = pop_lane(lanes)
            publish_spike(program, walk, k, tile + lane)
    return True


@subroutine
def _add_to_tile(walk: Walk, stage: Any, k: int, tile: int, listed: int) -> int:
    """Add the listed changes to the sums and certificates of a tile. Return the lanes whose spikes move."""
    status, rows, lists = walk.statuses[k], stage_rows(walk, k), stage_lists(walk, k)
    reach, first_rank = load(rows[REACH], tile), stage.inputs
    value = slope = size = squares = speed = moved = blur = full(rows, 0)
    for entry in range(np.uintp(listed)):
        i = np.uintp(lists[CHANGED, entry])
        rank, new_size, old_size = lists[RANK, i], rows[SIZE, i], rows[EARLIER_SIZE, entry]
        synapse = where_less(rank, reach, weights_of(walk, stage, status, tile, np.intp(i)), 0)
        value = multiply_add(synapse, rows[VALUE_CHANGE, entry], value)
        slope = multiply_add(synapse, rows[SLOPE_CHANGE, entry], slope)
        squares = multiply_add(synapse * synapse, new_size**2 - old_size**2, squares)
        magnitude = absolute(synapse)
        size, moved = multiply_add(magnitude, new_size - old_size, size), moved + magnitude
        speed = multiply_add(magnitude, abs(rows[SLOPE, i]) - abs(rows[EARLIER_SLOPE, entry]), speed)
        blur = where_less(rank, reach, maximum(blur, new_size + old_size), blur)
        first_rank = min(first_rank, rank)
    moved = where_less(reach, np.inf, moved, 0)
    was = load(rows[SIZE_SUM], tile)
    store(rows[WEAR], tile, load(rows[WEAR], tile) + where_less(0, moved, was * was, 0))
    margin = speed * walk.position[0].s - blur * load(rows[MAGNITUDE], tile) * _TOLERANCES
    for row, change in (
        (VALUE_SUM, value),
        (SLOPE_SUM, slope),
        (SIZE_SUM, size),
        (SQUARE_SUM, squares),
        (RISE_SPEED, speed),
        (MARGIN_AT_ZERO, margin),
    ):
        store(rows[row], tile, load(rows[row], tile) + change)
    store(rows[SOLVED_UNTIL], tile, full(rows, 0))
    renew_expiry(rows, tile)
    is_near = where_less(reach, np.inf, reach, -1)
    store(rows[DUE], tile, where_less(is_near, first_rank, load(rows[DUE], tile), 0))
    return np.intp(bits_where_less(0, moved))  # type: ignore[return-value]
