"""The screen follows a tile of signed neurons at once, to find the few that may change their state.

The neurons share the order of their arrivals, which holds up to `screened_until`. Each test of a potential
against its threshold is linear until then, so a test that is clear of rounding at both ends is clear in
between. A neuron whose tests are all clear, and that has the causal set it had, needs only its new form.
"""

from typing import Any

import numpy as np

from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import (
    absolute,
    all_less,
    bits_where_less,
    full,
    largest,
    lesser_or_negative,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    smallest,
    square_root,
    store,
    where_less,
)
from firstspike.regions._engines.program import CONSTANT, CONSTANT_SIZE, LANES, X_SLOPE, Program
from firstspike.regions._engines.walk.changes import publish, wake
from firstspike.regions._engines.walk.rows import (
    DRAIN,
    DUE,
    GAP_NOW,
    GAP_THEN,
    NEURON_IN_SLOT,
    REACH,
    SIZE,
    SKIPPED,
    SLOPE,
    SORTED_SIZE,
    SORTED_SLOPE,
    SORTED_VALUE,
    SPIKE_SIZE,
    SPIKE_SLOPE,
    SPIKE_VALUE,
    THRESHOLD,
    VALUE,
)
from firstspike.regions._engines.walk.skipping import find_skipped, is_within_allowed_drift
from firstspike.regions._engines.walk.slots import place, slacks, sort_slots, weights_of
from firstspike.regions._engines.walk.state import BY_SCREENING, Walk, stage_lists, stage_rows

_WORTH_SKIPPING = 4 * LANES
"""Only a stage with at least this many neurons skips the silent ones."""


@subroutine
def screen(
    program: Program, walk: Walk, k: int, order: np.ndarray, changed: int, inputs_changed: bool
) -> None:
    """Make due the slots that need a closer look. `changed` is the first rank that is not as it was."""
    stage, status, rows, position = program.stages[k], walk.statuses[k], stage_rows(walk, k), walk.position[0]
    for j in range(0 if position.started else stage.units):
        place(program, walk, k, j, j)
        rows[DUE, j] = 0
    expired = status.screened_until <= position.s
    status.screened_until = min(status.next_swap, 1.0 if expired else status.screened_until)
    if not position.started or not (expired or changed < len(order)):
        return
    if expired:
        status.swap_interval += (status.screened_until - position.s - status.swap_interval) / 8
        if status.sorts_slots:
            sort_slots(program, walk, k)
    ranks, size = _prepare(program, walk, k, order)
    may_skip = status.sorts_slots and stage.units >= _WORTH_SKIPPING and ranks > 0
    if may_skip and not is_within_allowed_drift(stage, rows, position.s, status.screened_until):
        # A silent neuron's reach is infinite, so each one that is no longer skipped is screened below.
        find_skipped(program, walk, k, order, ranks, size)
    for tile in range(0, stage.units, LANES):
        if may_skip and all_less(0, load(rows[SKIPPED], tile)):
            store(rows[DUE], tile, full(rows, np.inf))
        elif expired or largest(load(rows[REACH], tile)) >= changed:
            _screen_tile(
                program, walk, k, tile, order, ranks, size, changed if inputs_changed else len(order)
            )


@subroutine
def _prepare(program: Program, walk: Walk, k: int, order: np.ndarray) -> tuple[int, float]:
    """Lay out the gaps and the keys that all tiles need.

    Return the rank of the deadline, or else the number of arrivals, and the largest size up to that rank.
    """
    stage, status, rows, s = program.stages[k], walk.statuses[k], stage_rows(walk, k), walk.position[0].s
    values, slopes, ranks, keys = rows[SORTED_VALUE], rows[SORTED_SLOPE], np.uintp(0), np.uint64(0)
    while stage.deadline < np.inf and order[ranks] != stage.inputs:
        ranks += np.uintp(1)
    ranks = ranks if stage.deadline < np.inf else np.uintp(status.arrived)
    for heard in range(ranks if status.reordered else np.uintp(0)):
        keys += program.keys[order[heard]]
        walk.prefix_keys[heard + np.uintp(1)] = keys
    sizes, tests = full(rows, 0), min(np.intp(ranks) + 1, status.arrived)
    for rank in range(0, tests, LANES):
        size = maximum(
            load(rows[SORTED_SIZE], rank), absolute(load(values, rank)) + absolute(load(slopes, rank))
        )
        sizes = maximum(sizes, where_less(load(program.node_numbers, 0), tests - rank, size, 0))
        gap, parting = (
            load(values, rank + 1) - load(values, rank),
            load(slopes, rank + 1) - load(slopes, rank),
        )
        store(rows[GAP_NOW], rank, multiply_add(parting, s, gap))
        store(rows[GAP_THEN], rank, multiply_add(parting, status.screened_until, gap))
    return int(np.intp(ranks)), largest(sizes)


@subroutine
def _screen_tile(
    program: Program, walk: Walk, k: int, tile: int, order: np.ndarray, ranks: int, size: float, changed: int
) -> None:
    """Find when each slot of a tile is due, and publish the others that hear a rank from `changed` on."""
    stage, status, rows = program.stages[k], walk.statuses[k], stage_rows(walk, k)
    slack, tolerance = slacks(stage, rows, tile, size)
    tests = min(ranks + 1, status.arrived)
    reach, unused = load(rows[REACH], tile), load(program.node_numbers, 0) - (stage.units - tile - 1)
    walked = int(min(largest(where_less(0, unused, 0, reach)), tests))
    least_now, least_then, now, then, weight = _walk(program, walk, k, tile, order[:walked])
    # By how much the closest test passes. That is concave in `s`, so it stays above its chord.
    now = minimum(least_now, where_less(reach, tests, 0 - now, np.inf)) - tolerance
    then = minimum(least_then, where_less(reach, tests, 0 - then, np.inf)) - tolerance
    s = walk.position[0].s
    due = where_less(0, then, np.inf, multiply_add(now / (now - then), status.screened_until - s, s))
    # After the last arrival, the sum of the weights decides.
    fires = where_less(reach, tests, 1, weight - slack)
    stays_silent = where_less(ranks, tests, full(rows, 1), 0 - weight - slack)
    holds = where_less(reach, np.inf, where_less(ranks, reach, 0, fires), stays_silent)
    due = where_less(0, unused, np.inf, where_less(0, minimum(holds, now), maximum(due, 0), 0))
    causal = where_less(s, due, where_less(reach, np.inf, reach, 0), 0)
    store(rows[DUE], tile, due)
    for slot in range(tile, tile + LANES if status.reordered else 0):
        if rows[DUE, slot] > s and rows[REACH, slot] < np.inf:
            node = walk.nodes[stage.first_node + stage_lists(walk, k)[NEURON_IN_SLOT, slot]]
            if walk.prefix_keys[int(rows[REACH, slot])] != node.prefix_key:
                rows[DUE, slot] = 0
    moved = bits_where_less(changed, where_less(s, load(rows[DUE], tile), causal, 0))
    if moved and not (status.chained and program.stages[k + 1].trailing):
        _sum_up(program, walk, k, tile, order[: int(largest(causal))])
        _publish(program, walk, k, tile, moved)


@subroutine
def _publish(program: Program, walk: Walk, k: int, tile: int, lanes: np.uint64) -> None:
    rows, first_node = stage_rows(walk, k), program.stages[k].first_node
    # A screened stage finds out for itself what has changed.
    is_plain = walk.statuses[k].chained and walk.statuses[k + 1].method == BY_SCREENING
    while lanes:
        slot, lanes = np.uintp(tile + lowest_bit(lanes)), lanes & (lanes - np.uint64(1))
        j, value, slope, size = (
            stage_lists(walk, k)[NEURON_IN_SLOT, slot],
            rows[SPIKE_VALUE, slot],
            rows[SPIKE_SLOPE, slot],
            rows[SPIKE_SIZE, slot],
        )
        if is_plain:
            reader, i, node = stage_rows(walk, np.uintp(k + 1)), np.uintp(j), np.uintp(first_node + j)
            reader[VALUE, i], reader[SLOPE, i], reader[SIZE, i] = value, slope, size
            walk.forms[CONSTANT, node], walk.forms[X_SLOPE, node] = value, slope
            walk.forms[CONSTANT_SIZE, node] = size
            wake(walk, k + 1, 1)
        else:
            publish(walk, first_node + j, value, slope, size)


@subroutine
def _walk(
    program: Program, walk: Walk, k: int, tile: int, order: np.ndarray
) -> tuple[Any, Any, Any, Any, Any]:
    """Follow how far each potential of a tile is below its threshold, at `s` and at `screened_until`.

    Return the least of these distances at the causal arrivals for both positions, then the distances at the
    first arrival that is not causal, and last the sum of the causal weights.
    """
    status, rows, s = walk.statuses[k], stage_rows(walk, k), walk.position[0].s
    stage, ranks, gaps_now, gaps_then = program.stages[k], program.node_numbers, rows[GAP_NOW], rows[GAP_THEN]
    falling, threshold, reach = load(rows[DRAIN], tile), load(rows[THRESHOLD], tile), load(rows[REACH], tile)
    value, slope = rows[SORTED_VALUE, 0], rows[SORTED_SLOPE, 0]
    now = multiply_add(falling, value + slope * s, threshold)
    then = multiply_add(falling, value + slope * status.screened_until, threshold)
    least_now = least_then = full(rows, np.inf)
    common = np.uintp(min(smallest(reach), len(order)))
    for rank in range(common):
        least_now, least_then = lesser_or_negative(least_now, now), minimum(then, least_then)
        falling = falling - weights_of(walk, stage, status, tile, np.intp(order[rank]))
        now, then = multiply_add(falling, gaps_now[rank], now), multiply_add(falling, gaps_then[rank], then)
    for rank in range(common, np.uintp(len(order))):
        number, weight = ranks[rank], weights_of(walk, stage, status, tile, np.intp(order[rank]))
        least_now = where_less(number, reach, lesser_or_negative(least_now, now), least_now)
        least_then = where_less(number, reach, minimum(then, least_then), least_then)
        falling = where_less(number, reach, falling - weight, falling)
        now = where_less(number, reach, multiply_add(falling, gaps_now[rank], now), now)
        then = where_less(number, reach, multiply_add(falling, gaps_then[rank], then), then)
    return least_now, least_then, now, then, 0 - falling


@subroutine
def _sum_up(program: Program, walk: Walk, k: int, tile: int, order: np.ndarray) -> None:
    """Work out the form and size of each slot's spike, as `signed` does for one neuron."""
    stage, status, rows, ranks = (
        program.stages[k],
        walk.statuses[k],
        stage_rows(walk, k),
        program.node_numbers,
    )
    values, slopes, sizes = rows[SORTED_VALUE], rows[SORTED_SLOPE], rows[SORTED_SIZE]
    causal, drain, threshold = (
        load(rows[REACH], tile),
        load(rows[DRAIN], tile),
        load(rows[THRESHOLD], tile),
    )
    weight, value, slope, squares = 0 - drain, threshold, full(rows, 0), full(rows, 0)
    for rank in range(np.uintp(len(order))):
        synapse = where_less(
            ranks[rank], causal, weights_of(walk, stage, status, tile, np.intp(order[rank])), 0
        )
        weight, part = weight + synapse, synapse * sizes[rank]
        value, slope = multiply_add(synapse, values[rank], value), multiply_add(synapse, slopes[rank], slope)
        squares = multiply_add(part, part, squares)
    inverse = 1 / weight
    magnitude_of_sum = (absolute(value) + absolute(slope)) * (drain * inverse * 2 + 1)
    store(rows[SPIKE_VALUE], tile, value / weight)
    store(rows[SPIKE_SLOPE], tile, slope / weight)
    store(rows[SPIKE_SIZE], tile, (square_root(squares) + threshold + magnitude_of_sum) * inverse)
