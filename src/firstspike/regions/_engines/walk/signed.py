"""This module updates the spiking stages that have negative weights, or whose inputs can jump.

A spike can jump there, so a neuron is solved anew from its sorted arrivals. An arrival's *rank* is its place
in that order, and its *test* compares the potential at that arrival with the threshold. A state holds while
the potential stays below the threshold at each causal arrival, and reaches it by the next. These tests are
linear in `s` until two arrivals swap. Where the neurons share their arrivals, `screen` or `tracking` picks
out the few that must be solved.
"""

import math

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import bits_where_less, load, lowest_bit, prefetch
from firstspike._support.arrays import Floats
from firstspike.regions._engines.noise import NO_NODE, add_term, no_terms, potential_sizes
from firstspike.regions._engines.program import LANES, Program, state_hash
from firstspike.regions._engines.walk.arrivals import sort_arrivals
from firstspike.regions._engines.walk.changes import publish
from firstspike.regions._engines.walk.precision import catch_up
from firstspike.regions._engines.walk.rows import (
    DUE,
    NEURON_IN_SLOT,
    REACH,
    SIZE,
    SORTED_SIZE,
    SORTED_SLOPE,
    SORTED_VALUE,
    VALUE,
)
from firstspike.regions._engines.walk.screen import screen
from firstspike.regions._engines.walk.state import (
    BY_SCREENING,
    BY_SOLVING,
    Walk,
    check_tie,
    is_surely_tied,
    set_state,
    sign_after,
    stage_lists,
    stage_rows,
)

_WELL_APART = 64
"""An event needs no measured spread if its neighbours are this many of its spreads away."""


@subroutine
def prepare_arrivals(program: Program, walk: Walk, k: int) -> None:
    """Before a stage's first sort, put the deadline after its inputs, and number its orders and slots."""
    stage, rows, count = program.stages[k], stage_rows(walk, k), program.stages[k].inputs + 1
    rows[VALUE, stage.inputs] = stage.deadline
    rows[SIZE, stage.inputs] = abs(stage.deadline) if stage.deadline < np.inf else 0
    for i in range(count * (stage.units if max(stage.delay, stage.factor) >= 0 else 1)):
        walk.orders[walk.statuses[k].order + i] = i % count
    for j in range(stage.units):
        stage_lists(walk, k)[NEURON_IN_SLOT, j] = j


@subroutine
def update_signed(program: Program, walk: Walk, k: int) -> None:
    """Mend the order of a stage's arrivals, and solve the neurons that are due."""
    stage, status, rows, position = program.stages[k], walk.statuses[k], stage_rows(walk, k), walk.position[0]
    s, just_after, count = position.s, position.just_after, stage.inputs + 1
    inputs_changed = status.changes > 0 or not position.started
    delayed, is_screened = max(stage.delay, stage.factor) >= 0, status.method == BY_SCREENING
    if not position.started:
        prepare_arrivals(program, walk, k)
    order, changed, status.swap_spread = walk.orders[status.order :][:count], count, 0.0
    if not delayed and (inputs_changed or not status.no_tie_from < s < status.no_tie_until):
        changed = sort_arrivals(program, stage, status, rows, order, np.intp(0), position)
    if is_screened:
        screen(program, walk, k, order, changed, inputs_changed)
    else:
        for j in range(stage.units if inputs_changed else 0):
            rows[DUE, j] = 0
    for tile in range(0, stage.units, LANES):
        lanes = bits_where_less(load(rows[DUE], tile), just_after)
        while lanes:
            slot, lanes = tile + lowest_bit(lanes), lanes & (lanes - np.uint64(1))
            if delayed:
                order = walk.orders[status.order + slot * count :][:count]
                sort_arrivals(program, stage, status, rows, order, slot, position)
            solve(program, walk, k, slot, order[: status.arrived], inputs_changed)
    if is_screened:
        rows[DUE, 0] = min(rows[DUE, 0], status.screened_until)


@subroutine
def solve(program: Program, walk: Walk, k: int, slot: int, order: np.ndarray, inputs_changed: bool) -> None:
    """Find the causal set of the neuron in a slot and when it is due next, and publish its form."""
    stage, status, rows, position = program.stages[k], walk.statuses[k], stage_rows(walk, k), walk.position[0]
    j, s, speed = (
        stage_lists(walk, k)[NEURON_IN_SLOT, slot],
        position.s,
        status.greatest_slope - status.least_slope,
    )
    node, weights = (
        stage.first_node + j,
        program.numbers[stage.weight + j * stage.row_length :][: stage.inputs],
    )
    for i in range(0, stage.inputs, LANES):
        prefetch(weights, i)
    causal, root, safe, spread, unmeasured = _first_crossing(program, walk, k, weights, node, order)
    # A swap needs no visit while no test can have used up its margin.
    horizon = s + safe / speed if speed > 0 else np.inf
    rows[DUE, slot] = (
        min(root, status.next_swap) if status.method != BY_SOLVING or status.next_swap >= horizon else horizon
    )
    rows[REACH, slot] = causal if causal else np.inf

    members, prefix = np.uint64(0), np.uint64(0)
    for i in order[:causal]:
        members, prefix = members + program.keys[i] * np.uint64(weights[i] != 0), prefix + program.keys[i]
    walk.nodes[node].members, walk.nodes[node].prefix_key = members, prefix
    state = state_hash(program.keys[node], members)
    if state == walk.nodes[node].state and not inputs_changed:
        return
    if unmeasured[0] and state != walk.nodes[node].state and position.spread == 0:
        position.unmeasured_stage, position.unmeasured_node = k, node
        position.unmeasured_rank, position.unmeasured_slope = unmeasured
    set_state(position, walk.nodes[node], state, spread or status.swap_spread)
    weight, value, slope, squares = -program.drains[node], program.levels[node], 0.0, 0.0
    for rank in range(np.uintp(causal)):
        synapse = weights[order[rank]]
        weight += synapse
        value += synapse * rows[SORTED_VALUE, rank]
        slope += synapse * rows[SORTED_SLOPE, rank]
        squares += (synapse * rows[SORTED_SIZE, rank]) ** 2
    if causal:
        magnitude_of_sum = (abs(value) + abs(slope)) * (1 + 2 * program.drains[node] / weight)
        size = (math.sqrt(squares) + program.levels[node] + magnitude_of_sum) / weight
        publish(walk, node, value / weight, slope / weight, size)
    else:
        publish(walk, node, stage.deadline, 0.0, rows[SIZE, stage.inputs])


@subroutine
def _first_crossing(
    program: Program, walk: Walk, k: int, weights: Floats, node: int, order: np.ndarray
) -> tuple[int, float, float, float, tuple[int, float]]:
    """Follow a neuron's potential from arrival to arrival, until it reaches the threshold.

    Returns:
        The number of causal arrivals.
        The position at which a test next fails, if the order holds.
        How far arrivals can move against each other, in any order, before a test fails.
        The spread of a test that is changing at `s`.
        The rank and the slope of that test, if its size is yet to be measured.
    """
    rows, s = stage_rows(walk, k), walk.position[0].s
    values, slopes, sizes = rows[SORTED_VALUE], rows[SORTED_SLOPE], rows[SORTED_SIZE]
    threshold, drain, measures_lazily = (
        program.levels[node],
        program.drains[node],
        walk.statuses[k].measures_lazily != 0,
    )
    measures = k > 0 and program.stages[k].factor < 0
    weight, value, slope, size, magnitude = -drain, threshold, 0.0, threshold, drain
    root, margin, spread, unmeasured = 2.0, np.inf, 0.0, (0, 0.0)
    for rank in range(np.uintp(len(order))):
        at_deadline = order[rank] == len(weights)
        # The threshold less the potential at this arrival.
        left, left_slope = value - weight * values[rank], slope - weight * slopes[rank]
        left_size = size + magnitude * sizes[rank]
        now = left + left_slope * s
        margin = min(margin, abs(now))
        if rank and (now <= ROUNDING * left_size or left + left_slope * root < 0):
            is_flat = abs(left_slope) <= ROUNDING * left_size
            arrival = values[rank], slopes[rank]
            waits = (
                measures_lazily
                and not is_flat
                and is_surely_tied((left, left_slope), s, threshold, weight, arrival)
            )
            if measures and not waits and (abs(now) <= ROUNDING * left_size or (is_flat and left_slope != 0)):
                left_size = min(left_size, _measured_size(program, walk, k, weights, node, order, rank))
            sign, tie_spread = sign_after(left, left_slope, left_size, s)
            if tie_spread or not sign:
                level, scale = (magnitude * values[rank], magnitude * slopes[rank]), program.stages[k].scale
                check_tie(walk.position[0], left, left_slope, left_size, level, scale * magnitude + threshold)
            if tie_spread > spread:
                spread, unmeasured = tie_spread, (int(np.intp(rank)) * (measures and waits), abs(left_slope))
            if sign * left_slope < -ROUNDING * left_size:
                root = min(root, -left / left_slope)
            if weight > ROUNDING * magnitude and (sign < 0 or (sign == 0 and not at_deadline)):
                return int(np.intp(rank)), root, margin / magnitude, spread, unmeasured
        if at_deadline:
            after = rank + np.uintp(1)
            gap = values[after] + slopes[after] * s - values[rank] if after < len(order) else np.inf
            return 0, root, min(margin / magnitude, gap), spread, unmeasured
        synapse = weights[order[rank]]
        weight += synapse
        value += synapse * values[rank]
        slope += synapse * slopes[rank]
        size += abs(synapse) * sizes[rank]
        magnitude += abs(synapse)
    return (len(order) if weight > ROUNDING * magnitude else 0), root, margin / magnitude, spread, unmeasured


@subroutine
def measure_spread(program: Program, walk: Walk, soonest: float) -> None:
    """Narrow the spread of this step's change if another change may lie near it."""
    position = walk.position[0]
    k, node, room = position.unmeasured_stage, position.unmeasured_node, position.s - position.changed_at
    if min(room, min(soonest, 1.0) - position.s) < _WELL_APART * position.spread:
        stage, order = program.stages[k], walk.orders[walk.statuses[k].order :]
        weights = program.numbers[stage.weight + (node - stage.first_node) * stage.row_length :][
            : stage.inputs
        ]
        size = _measured_size(program, walk, k, weights, node, order, np.uintp(position.unmeasured_rank))
        position.spread = min(position.spread, ROUNDING * size / position.unmeasured_slope)


@subroutine
def _measured_size(
    program: Program, walk: Walk, k: int, weights: Floats, neuron: int, order: np.ndarray, rank: np.uintp
) -> float:
    """Measure the size of the potential at an arrival, without the errors that the arrivals share."""
    catch_up(program, walk, k)
    values, slopes = stage_rows(walk, k)[SORTED_VALUE], stage_rows(walk, k)[SORTED_SLOPE]
    sources = program.sources[program.stages[k].first_source :]
    terms = no_terms(walk.noise, program.drains[neuron])
    for earlier, i in enumerate(order[:rank]):
        terms = add_term(terms, weights[i], walk.noise, sources[i], values[earlier], slopes[earlier])
    node = sources[order[rank]] if order[rank] < len(weights) else NO_NODE
    value, slope = potential_sizes(
        terms, program.levels[neuron], walk.noise, node, values[rank], slopes[rank]
    )
    return value + slope
