"""Spiking stages whose weights are not negative and whose inputs do not jump.

Here a boundary toggles one input of one neuron, so each neuron keeps its next crossing. Where several meet,
they are toggled one by one; each toggle lowers the slope of the spike time, so that ends. An input that
stays tied with the spike time may be on either side: it changes no time, and it gets there or leaves only
where something else changes too.

`synapses` holds each stage twice: by unit as `+w` (causal) or `−w` (not), and by tile of units and input as
`w` or 0, times the synapse's factor if it has one.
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
from firstspike.regions._engines.walk.crossings import (
    DEADLINE,
    INDICES,
    SLOWEST,
    arrival_tile,
    factor_of,
    heard_tile,
    next_crossing,
    put_off,
    renew_margin,
    spike_form,
)
from firstspike.regions._engines.walk.state import (
    DRAIN,
    DUE,
    FIRST_SCRATCH,
    KNOWN_SLOPE,
    KNOWN_VALUE,
    MARGIN,
    REFRESH_AFTER,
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
    Walk,
    check_tie,
    note_doubt,
    publish,
    set_heard_weight,
    set_state,
)
from firstspike.regions._engines.walk.waiting import list_missed_changes, straying

_MOVED = FIRST_SCRATCH
"""1 for a unit that has a new form to publish."""
_RESIZING = 3.0
"""The factor by which an input's size may change before the running sums are made anew."""


@subroutine
def update_positive(program: Program, walk: Walk, k: int, next_upstream: float) -> None:
    """`next_upstream` is when an earlier stage is next due."""
    stage, own, rows, position = program.stages[k], walk.progress[k], walk.rows[k], walk.position[0]
    many_moved = False
    if not position.started:
        _start(program, walk, k)
    elif own.changes or own.is_behind:
        if own.is_behind:
            list_missed_changes(walk, k, stage.inputs)
            position.caught_up = True
        # The inputs jump if this stage or an earlier one has waited.
        missed = 2 * straying(stage, rows, position.s)[0] if position.caught_up else 0.0
        many_moved = _absorb_changes(program, walk, k, missed)
    own.is_behind = False
    if k >= position.first_waiting:
        position.waits_until = 0.0
    for i in range(0, stage.inputs if own.can_wait and (own.changes or not position.started) else 0, LANES):
        store(rows[KNOWN_VALUE], i, load(rows[VALUE], i))
        store(rows[KNOWN_SLOPE], i, load(rows[SLOPE], i))
    due, moved = rows[DUE], rows[_MOVED]
    at_once = many_moved and own.chained and stage.deadline == np.inf
    least_move, just_after = np.inf if at_once else 0.0, np.nextafter(position.s, 2.0)
    for tile in range(0, stage.units, LANES):
        lanes = bits_where_less(where_less(least_move, load(moved, tile), -1, load(due, tile)), just_after)
        while lanes:
            j, lanes = np.uintp(tile + lowest_bit(lanes)), lanes & (lanes - np.uint64(1))
            if due[j] <= position.s and not put_off(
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
    """`publish` for every unit of a chained stage. One that is silent keeps what it has."""
    rows, reader, changed = walk.rows[k], walk.rows[k + 1], walk.changed[k + 1]
    for j in range(0, units, LANES):
        weight = load(rows[WEIGHT_SUM], j)
        inverse, was, was_rising = 1 / weight, load(reader[VALUE], j), load(reader[SLOPE], j)
        value = where_less(0, weight, load(rows[VALUE_SUM], j) * inverse, was)
        slope = where_less(0, weight, load(rows[SLOPE_SUM], j) * inverse, was_rising)
        own = absolute(value) + absolute(slope)
        size = maximum(load(rows[SIZE_SUM], j) * inverse, own) + load(rows[DRAIN], j) * inverse * own * 2
        store(reader[VALUE], j, value)
        store(reader[SLOPE], j, slope)
        store(reader[SIZE], j, where_less(0, weight, size, load(reader[SIZE], j)))
        store(reader[VALUE_CHANGE], j, where_less(0, weight, value - was, 0))
        store(reader[SLOPE_CHANGE], j, slope - was_rising)
        store(rows[_MOVED], j, full(rows, 0))
        for row, lanes in (CONSTANT, value), (X_SLOPE, slope), (CONSTANT_SIZE, size):
            place = row * walk.forms.shape[1] + first_node + j
            store(walk.forms, place, where_less(0, weight, lanes, load(walk.forms, place)))
    for j in range(units):
        changed[j] = j
    walk.progress[k + 1].changes = units


@subroutine
def _start(program: Program, walk: Walk, k: int) -> None:
    """Find the causal sets at `s = 0` by Newton's method, which only ever drops inputs."""
    stage, own, rows = program.stages[k], walk.progress[k], walk.rows[k]
    for j in range(stage.units):
        for i in range(stage.inputs):
            # In these stages an input that is silent is so everywhere.
            if rows[VALUE, i] < np.inf:
                cell = j * stage.row_length + i
                walk.synapses[own.by_unit + cell] = program.numbers[stage.weight + cell]
    for i in range(stage.row_length):
        rows[INDICES, i], rows[SUMMED_SIZE, i] = i, rows[SIZE, i]
        if rows[VALUE, i] == np.inf:
            rows[VALUE, i] = 0
    for j in range(stage.units):
        node, signs = walk.nodes[stage.first_node + j], walk.synapses[own.by_unit + j * stage.row_length :]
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
                set_heard_weight(walk, stage, own, j, i, signs[i] * factor_of(program.numbers, stage, j, i))
                walk.listeners[k, i] += 1
                node.members += program.keys[i]
        node.late, node.found_at_update, rows[_MOVED, j] = time >= stage.deadline, -1, 1
        if rows[WEIGHT_SUM, j] > 0:
            rows[DUE, j] = 0
        else:
            rows[SLOPE_SUM, j] = 0
    own.least_slope, own.greatest_slope = _slopes(stage, rows)


@subroutine
def _add_up(numbers: Floats, stage: Any, rows: Floats, signs: Floats, j: int, threshold: float) -> None:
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
    """The least and the greatest among the arrivals and the deadline."""
    first = 0.0 if stage.deadline < np.inf else rows[SLOPE, 0]
    low, high = full(rows, first), full(rows, first)
    for i in range(0, stage.inputs, LANES):
        slope = where_less(load(rows[INDICES], i), stage.inputs, load(rows[SLOPE], i), first)
        low, high = minimum(low, slope), maximum(high, slope)
    return smallest(minimum(low, low * stage.largest_factor)), largest(
        maximum(high, high * stage.largest_factor)
    )


@subroutine
def _absorb_changes(program: Program, walk: Walk, k: int, missed: float) -> bool:
    """Returns whether any neuron hears an input that has changed. Gaps may have lost what was `missed`."""
    stage, own, rows, s = program.stages[k], walk.progress[k], walk.rows[k], walk.position[0].s
    values, slopes, moved = rows[VALUE_SUM], rows[SLOPE_SUM], rows[_MOVED]
    changed, value_changes, slope_changes = walk.changed[k], rows[VALUE_CHANGE], rows[SLOPE_CHANGE]
    heard, wide, narrow, is_narrow = np.uintp(0), walk.synapses, walk.narrow_synapses, own.narrow != 0
    for slot in range(np.uintp(own.changes)):
        changed[heard], value_changes[heard] = changed[slot], value_changes[slot]
        slope_changes[heard] = slope_changes[slot]
        differs = (value_changes[slot] != 0) | (slope_changes[slot] != 0)
        heard += np.uintp(differs & (walk.listeners[k, np.uintp(changed[slot])] > 0))
    for j in range(0, stage.units if heard else 0, LANES):
        value, slope, tile = full(rows, 0), full(rows, 0), own.by_input + j * (stage.inputs + 1)
        for slot in range(heard):
            place = tile + changed[slot] * LANES
            weight = load_widened(narrow, place) if is_narrow else load(wide, place)
            value = multiply_add(weight, value_changes[slot], value)
            slope = multiply_add(weight, slope_changes[slot], slope)
        store(values, j, load(values, j) + value)
        store(slopes, j, load(slopes, j) + slope)
        store(moved, j, absolute(value) + absolute(slope))
    own.updates += 1
    own.drift += heard > 0
    # Sums that were made of far larger terms keep their rounding, and sums of far smaller ones a false size.
    resized, sizes = False, full(rows, 0)
    for i in range(0, stage.inputs, LANES):
        size, summed = load(rows[SIZE], i), load(rows[SUMMED_SIZE], i)
        resized |= any_less(minimum(size, summed) * _RESIZING, maximum(size, summed))
        sizes = maximum(sizes, maximum(size, summed))
    blur = missed + (4 * ROUNDING * largest(sizes) * stage.largest_factor if resized else 0.0)
    if resized or own.drift > REFRESH_AFTER:
        own.drift = 0
        for i in range(0, stage.inputs, LANES):
            store(rows[SUMMED_SIZE], i, load(rows[SIZE], i))
        for j in range(stage.units):
            signs = walk.synapses[own.by_unit + j * stage.row_length :]
            _add_up(program.numbers, stage, rows, signs, j, program.levels[stage.first_node + j])

    own.least_slope, own.greatest_slope = _slopes(stage, rows)
    for j in range(0, stage.units, LANES):
        margin = multiply_add(load(rows[SPEED], j), own.read_at - s, load(rows[MARGIN], j) - blur)
        slope = load(slopes, j) / load(rows[WEIGHT_SUM], j)
        # The slope of a silent neuron is NaN, and `maximum` then gives its second argument.
        speed = maximum(maximum(own.greatest_slope - slope, slope - own.least_slope), SLOWEST)
        store(rows[MARGIN], j, margin)
        store(rows[SPEED], j, speed)
        store(rows[DUE], j, maximum(margin, 0) / speed + s)
    own.read_at = s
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
    stage, own, rows, position = program.stages[k], walk.progress[k], walk.rows[k], walk.position[0]
    node, signs = walk.nodes[stage.first_node + j], walk.synapses[own.by_unit + j * stage.row_length :]
    crossed, spread = node.found_at_update == own.updates, 0.0
    while True:
        if crossed:
            spread, rows[_MOVED, j] = spread or node.next_spread, 1
            i = node.next_input
            _check_crossing(program.numbers, stage, rows, position, j, i)
            if i == DEADLINE:
                node.late = not node.late
            else:
                signs[i] = -signs[i]
                set_heard_weight(
                    walk, stage, own, j, i, max(signs[i], 0) * factor_of(program.numbers, stage, j, i)
                )
                key = program.keys[i]
                node.members = node.members + key if signs[i] > 0 else node.members - key
                walk.listeners[k, i] += 1 if signs[i] > 0 else -1
                _add_up(program.numbers, stage, rows, signs, j, program.levels[stage.first_node + j])
        root, gap = next_crossing(program.numbers, stage, rows, signs, j, node, position.s)
        crossed = root <= position.s
        if not crossed:
            break
    rows[DUE, j], node.found_at_update = root, own.updates
    value, slope, size = spike_form(rows, j)
    if is_blind(size, value + slope * position.s, stage.scale):
        # It may miss a crossing anywhere ahead.
        note_doubt(position, 0.0, size)
    renew_margin(own, rows, j, gap, position.s)
    members = np.uint64(0) if node.late else node.members
    set_state(position, node, state_hash(program.keys[stage.first_node + j], members), spread)
