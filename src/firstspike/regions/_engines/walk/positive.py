"""This module updates the spiking stages whose weights are not negative and whose inputs do not jump.

A boundary of such a stage moves one input into or out of one causal set, so each neuron keeps its next
crossing of an arrival. Crossings that coincide are applied one by one. Each lowers the slope of the spike
time, so they come to an end. An input that stays tied with the spike time may be on either side: it changes
no time, and it gets there or leaves only where something else changes too.

`Walk.synapses` holds each stage's weights twice. By unit, a weight is `+w` if it is causal and `−w` if not.
By tile of units and input, it is `w` or 0, times the synapse's factor if it has one.
"""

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
    load_widened,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    smallest,
    store,
    total,
    where_less,
)
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import CONSTANT, CONSTANT_SIZE, LANES, X_SLOPE, Program, state_hash
from firstspike.regions._engines.ties import is_blind
from firstspike.regions._engines.walk.changes import mark_all, publish, wake
from firstspike.regions._engines.walk.crossings import (
    DEADLINE,
    SLOWEST,
    arrival_tile,
    factor_of,
    heard_tile,
    next_crossing,
    postpone_search,
    renew_margin,
    spike_form,
)
from firstspike.regions._engines.walk.rows import (
    CHANGED,
    DRAIN,
    DUE,
    INPUT_NUMBER,
    KNOWN_SLOPE,
    KNOWN_VALUE,
    LISTENERS,
    MARGIN,
    MARKS,
    MOVED,
    SIZE,
    SIZE_SUM,
    SLOPE,
    SLOPE_CHANGE,
    SLOPE_SUM,
    SPEED,
    SUMMED_SIZE,
    VALUE,
    VALUE_CHANGE,
    VALUE_SUM,
    WEIGHT_SUM,
)
from firstspike.regions._engines.walk.state import (
    BY_CROSSINGS,
    REFRESH_AFTER,
    Walk,
    check_tie,
    note_doubt,
    set_heard_weight,
    set_state,
    stage_lists,
    stage_rows,
)
from firstspike.regions._engines.walk.waiting import input_drift, list_missed_changes

_RESIZING = 3.0
"""The running sums are made anew once the size of an input has changed by this factor."""


@subroutine
def update_positive(program: Program, walk: Walk, k: int, next_upstream: float) -> None:
    """Take in a stage's changed inputs, and settle the neurons that are due.

    `next_upstream` is the position at which an earlier stage is next due.
    """
    stage, status, rows, position = program.stages[k], walk.statuses[k], stage_rows(walk, k), walk.position[0]
    many_moved = False
    if not position.started:
        _start(program, walk, k)
    elif status.changes or status.is_behind:
        if status.is_behind:
            list_missed_changes(walk, k, stage.inputs)
            position.caught_up = True
        # The inputs jump if this stage or an earlier one has waited.
        missed = 2 * input_drift(stage, rows, position.s)[0] if position.caught_up else 0.0
        many_moved = _absorb_changes(program, walk, k, missed)
    status.is_behind = False
    if k >= position.first_waiting:
        position.waits_until = 0.0
    for i in range(
        0, stage.inputs if status.can_wait and (status.changes or not position.started) else 0, LANES
    ):
        store(rows[KNOWN_VALUE], i, load(rows[VALUE], i))
        store(rows[KNOWN_SLOPE], i, load(rows[SLOPE], i))
    due, moved = rows[DUE], rows[MOVED]
    at_once = many_moved and status.chained and stage.deadline == np.inf
    least_move, just_after = np.inf if at_once else 0.0, position.just_after
    for tile in range(0, stage.units, LANES):
        lanes = bits_where_less(where_less(least_move, load(moved, tile), -1, load(due, tile)), just_after)
        while lanes:
            j, lanes = np.uintp(tile + lowest_bit(lanes)), lanes & (lanes - np.uint64(1))
            if due[j] <= position.s and not postpone_search(
                program.numbers, walk, stage, k, np.intp(j), next_upstream
            ):
                _settle(program, walk, k, np.intp(j))
            if moved[j] and not at_once:
                moved[j] = 0
                node = walk.nodes[stage.first_node + np.intp(j)]
                value, slope, size = spike_form(rows, np.intp(j))
                if node.late:
                    value, slope = stage.deadline, 0.0
                    size = abs(stage.deadline) if stage.deadline < np.inf else 0.0
                publish(walk, stage.first_node + np.intp(j), value, slope, size)
    if at_once:
        _publish_all(walk, k, stage.units, stage.first_node)


@subroutine
def _publish_all(walk: Walk, k: int, units: int, first_node: int) -> None:
    """Publish all units of a chained stage at once. A silent neuron keeps the form that it has."""
    rows, reader, changed = stage_rows(walk, k), stage_rows(walk, k + 1), stage_lists(walk, k + 1)[CHANGED]
    is_listed = walk.statuses[k + 1].method == BY_CROSSINGS
    for j in range(0, units, LANES):
        weight = load(rows[WEIGHT_SUM], j)
        inverse, was, was_rising = 1 / weight, load(reader[VALUE], j), load(reader[SLOPE], j)
        value = where_less(0, weight, load(rows[VALUE_SUM], j) * inverse, was)
        slope = where_less(0, weight, load(rows[SLOPE_SUM], j) * inverse, was_rising)
        magnitude = absolute(value) + absolute(slope)
        size = maximum(load(rows[SIZE_SUM], j) * inverse, magnitude)
        size = size + load(rows[DRAIN], j) * inverse * magnitude * 2
        store(reader[VALUE], j, value)
        store(reader[SLOPE], j, slope)
        store(reader[SIZE], j, where_less(0, weight, size, load(reader[SIZE], j)))
        if is_listed:
            store(reader[VALUE_CHANGE], j, where_less(0, weight, value - was, 0))
            store(reader[SLOPE_CHANGE], j, slope - was_rising)
        store(rows[MOVED], j, full(rows, 0))
        for row, lanes in (CONSTANT, value), (X_SLOPE, slope), (CONSTANT_SIZE, size):
            place = row * walk.forms.shape[1] + first_node + j
            store(walk.forms, place, where_less(0, weight, lanes, load(walk.forms, place)))
    if is_listed:
        for j in range(units):
            changed[j] = j
    else:
        mark_all(stage_lists(walk, k + 1)[MARKS], units)
    wake(walk, k + 1, units)


@subroutine
def _start(program: Program, walk: Walk, k: int) -> None:
    """Find the causal sets at `s = 0` by Newton's method, which only ever drops inputs."""
    stage, status, rows = program.stages[k], walk.statuses[k], stage_rows(walk, k)
    for j in range(stage.units):
        for i in range(stage.inputs):
            # In these stages an input that is silent is so everywhere.
            if rows[VALUE, i] < np.inf:
                cell = j * stage.row_length + i
                walk.synapses[status.by_unit + cell] = program.numbers[stage.weight + cell]
    for i in range(stage.row_length):
        rows[INPUT_NUMBER, i], rows[SUMMED_SIZE, i] = i, rows[SIZE, i]
        if rows[VALUE, i] == np.inf:
            rows[VALUE, i] = 0
    for j in range(stage.units):
        node, signs = walk.nodes[stage.first_node + j], walk.synapses[status.by_unit + j * stage.row_length :]
        time = np.inf
        while True:
            _add_up(program.numbers, stage, rows, signs, j, program.levels[stage.first_node + j])
            if not rows[WEIGHT_SUM, j] or not rows[VALUE_SUM, j] / rows[WEIGHT_SUM, j] < time:
                break
            time = rows[VALUE_SUM, j] / rows[WEIGHT_SUM, j]
            limit = time + ROUNDING * spike_form(rows, j)[2]
            for i in range(0, stage.inputs, LANES):
                late = arrival_tile(program.numbers, stage, rows, j, i)
                store(
                    signs,
                    i,
                    where_less(limit, late, minimum(load(signs, i), 0 - load(signs, i)), load(signs, i)),
                )
        for i in range(stage.inputs):
            if not rows[WEIGHT_SUM, j]:
                signs[i] = 0
            elif signs[i] > 0:
                set_heard_weight(
                    walk, stage, status, j, i, signs[i] * factor_of(program.numbers, stage, j, i)
                )
                stage_lists(walk, k)[LISTENERS, i] += 1
                node.members += program.keys[i]
        node.late, node.found_at_update, rows[MOVED, j] = time >= stage.deadline, -1, 1
        if rows[WEIGHT_SUM, j] > 0:
            rows[DUE, j] = 0
        else:
            rows[SLOPE_SUM, j] = 0
    status.least_slope, status.greatest_slope = _slopes(stage, rows)


@subroutine
def _add_up(numbers: Floats, stage: Any, rows: Floats, signs: Floats, j: int, threshold: float) -> None:
    """Make a neuron's running sums anew from its causal inputs."""
    weights, values, slopes, sizes = full(rows, 0), full(rows, 0), full(rows, 0), full(rows, 0)
    for i in range(0, stage.inputs, LANES):
        weight = maximum(load(signs, i), 0)
        weights = weights + weight
        values = multiply_add(weight, arrival_tile(numbers, stage, rows, j, i), values)
    for i in range(0, stage.inputs, LANES):
        weight = maximum(load(signs, i), 0)
        slopes = multiply_add(weight, heard_tile(numbers, stage, rows[SLOPE], j, i), slopes)
        sizes = multiply_add(weight, heard_tile(numbers, stage, rows[SIZE], j, i), sizes)
    excess = total(weights) - rows[DRAIN, j]
    rows[WEIGHT_SUM, j] = excess if excess > 2 * ROUNDING * rows[DRAIN, j] else 0.0
    rows[SLOPE_SUM, j] = total(slopes)
    rows[VALUE_SUM, j], rows[SIZE_SUM, j] = threshold + total(values), threshold + total(sizes)


@subroutine
def _slopes(stage: Any, rows: Floats) -> tuple[float, float]:
    """Return the least and the greatest slope among the arrivals and the deadline."""
    first = 0.0 if stage.deadline < np.inf else rows[SLOPE, 0]
    low, high = full(rows, first), full(rows, first)
    for i in range(0, stage.inputs, LANES):
        slope = where_less(load(rows[INPUT_NUMBER], i), stage.inputs, load(rows[SLOPE], i), first)
        low, high = minimum(low, slope), maximum(high, slope)
    return smallest(minimum(low, low * stage.largest_factor)), largest(
        maximum(high, high * stage.largest_factor)
    )


@subroutine
def _absorb_changes(program: Program, walk: Walk, k: int, missed: float) -> bool:
    """Add the changes of the inputs to the running sums, and return whether any neuron hears one of them.

    Each margin loses `missed`, which bounds how far the inputs have jumped because a stage waited.
    """
    stage, status, rows, s = program.stages[k], walk.statuses[k], stage_rows(walk, k), walk.position[0].s
    values, slopes, moved = rows[VALUE_SUM], rows[SLOPE_SUM], rows[MOVED]
    changed, value_changes, slope_changes = (
        stage_lists(walk, k)[CHANGED],
        rows[VALUE_CHANGE],
        rows[SLOPE_CHANGE],
    )
    heard, wide, narrow, is_float32 = (
        np.uintp(0),
        walk.synapses,
        walk.float32_synapses,
        status.is_float32 != 0,
    )
    for slot in range(np.uintp(status.changes)):
        changed[heard], value_changes[heard] = changed[slot], value_changes[slot]
        slope_changes[heard] = slope_changes[slot]
        differs = (value_changes[slot] != 0) | (slope_changes[slot] != 0)
        heard += np.uintp(differs & (stage_lists(walk, k)[LISTENERS, np.uintp(changed[slot])] > 0))
    for j in range(0, stage.units if heard else 0, LANES):
        value, slope, tile = full(rows, 0), full(rows, 0), status.by_input + j * (stage.inputs + 1)
        for slot in range(heard):
            place = tile + changed[slot] * LANES
            weight = load_widened(narrow, place) if is_float32 else load(wide, place)
            value = multiply_add(weight, value_changes[slot], value)
            slope = multiply_add(weight, slope_changes[slot], slope)
        store(values, j, load(values, j) + value)
        store(slopes, j, load(slopes, j) + slope)
        store(moved, j, absolute(value) + absolute(slope))
    status.updates += 1
    status.since_refresh += heard > 0
    # Sums that were made of far larger terms keep their rounding, and sums of far smaller ones a false size.
    resized, sizes = False, full(rows, 0)
    for i in range(0, stage.inputs, LANES):
        size, summed = load(rows[SIZE], i), load(rows[SUMMED_SIZE], i)
        resized |= any_less(minimum(size, summed) * _RESIZING, maximum(size, summed))
        sizes = maximum(sizes, maximum(size, summed))
    blur = missed + (4 * ROUNDING * largest(sizes) * stage.largest_factor if resized else 0.0)
    if resized or status.since_refresh > REFRESH_AFTER:
        status.since_refresh = 0
        for i in range(0, stage.inputs, LANES):
            store(rows[SUMMED_SIZE], i, load(rows[SIZE], i))
        for j in range(stage.units):
            signs = walk.synapses[status.by_unit + j * stage.row_length :]
            _add_up(program.numbers, stage, rows, signs, j, program.levels[stage.first_node + j])

    status.least_slope, status.greatest_slope = _slopes(stage, rows)
    for j in range(0, stage.units, LANES):
        margin = multiply_add(load(rows[SPEED], j), status.read_at - s, load(rows[MARGIN], j) - blur)
        slope = load(slopes, j) / load(rows[WEIGHT_SUM], j)
        # The slope of a silent neuron is NaN, and `maximum` then gives its second argument.
        speed = maximum(maximum(status.greatest_slope - slope, slope - status.least_slope), SLOWEST)
        store(rows[MARGIN], j, margin)
        store(rows[SPEED], j, speed)
        store(rows[DUE], j, maximum(margin, 0) / speed + s)
    status.read_at = s
    return int(heard) > 0


@subroutine
def _check_crossing(numbers: Floats, stage: Any, rows: Floats, position: Any, j: int, i: int) -> None:
    """Note a doubt if the tie of a spike with the input or the deadline that it crosses cannot be trusted."""
    value, slope, size = spike_form(rows, j)
    other, other_slope, other_size = stage.deadline, 0.0, size
    if i != DEADLINE:
        factor = factor_of(numbers, stage, j, i)
        other, other_slope, other_size = (
            factor * rows[VALUE, i],
            factor * rows[SLOPE, i],
            factor * rows[SIZE, i],
        )
        other += numbers[stage.delay + j * stage.row_length + i] if stage.delay >= 0 else 0.0
    check_tie(position, other - value, other_slope - slope, size + other_size, (value, slope), stage.scale)


@subroutine
def _settle(program: Program, walk: Walk, k: int, j: int) -> None:
    """Apply a neuron's crossings that have come, and find its next."""
    stage, status, rows, position = program.stages[k], walk.statuses[k], stage_rows(walk, k), walk.position[0]
    node, signs = walk.nodes[stage.first_node + j], walk.synapses[status.by_unit + j * stage.row_length :]
    crossed, spread = node.found_at_update == status.updates, 0.0
    while True:
        if crossed:
            spread, rows[MOVED, j] = spread or node.next_spread, 1
            i = node.next_input
            _check_crossing(program.numbers, stage, rows, position, j, i)
            if i == DEADLINE:
                node.late = not node.late
            else:
                signs[i] = -signs[i]
                set_heard_weight(
                    walk, stage, status, j, i, max(signs[i], 0) * factor_of(program.numbers, stage, j, i)
                )
                key = program.keys[i]
                node.members = node.members + key if signs[i] > 0 else node.members - key
                stage_lists(walk, k)[LISTENERS, i] += 1 if signs[i] > 0 else -1
                _add_up(program.numbers, stage, rows, signs, j, program.levels[stage.first_node + j])
        root, gap = next_crossing(program.numbers, stage, rows, signs, j, node, position.s)
        crossed = root <= position.s
        if not crossed:
            break
    rows[DUE, j], node.found_at_update = root, status.updates
    value, slope, size = spike_form(rows, j)
    if is_blind(size, value + slope * position.s, stage.scale):
        # It may miss a crossing anywhere ahead.
        note_doubt(position, 0.0, size)
    renew_margin(status, rows, j, gap, position.s)
    members = np.uint64(0) if node.late else node.members
    set_state(position, node, state_hash(program.keys[stage.first_node + j], members), spread)
