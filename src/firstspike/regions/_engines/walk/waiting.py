"""The last stages of a positive chain may wait, and then take in many changes at once.

A change reaches nearly every neuron of a deep stage, but seldom brings a boundary nearer. The *drift* of an
input is how far it lies from the form that a waiting stage last took in. While causal sets hold, a spike time
is a weighted mean of its inputs. So no later time drifts further than the inputs of the waiting stages have,
and a gap that is wider than twice their drift stays open.
"""

from typing import Any

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import (
    absolute,
    bits_where_less,
    full,
    largest,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    smallest,
    store,
    where_equal,
    where_less,
)
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import LANES, Program
from firstspike.regions._engines.walk.crossings import renew_margin, spike_form
from firstspike.regions._engines.walk.rows import (
    CHANGED,
    KNOWN_SLOPE,
    KNOWN_VALUE,
    MARGIN,
    SIZE,
    SLOPE,
    SLOPE_CHANGE,
    SPEED,
    VALUE,
    VALUE_CHANGE,
)
from firstspike.regions._engines.walk.state import Walk, stage_lists, stage_rows

_MOST_LOOKS = 48
"""If more neurons of a stage than this need a closer look, it is quicker to take the changes in."""
_LARGEST_BUDGET = 32


@subroutine
def first_to_run(program: Program, walk: Walk, first: int, until: float) -> int:
    """Return the first stage from `first` on that may change its state by `until`, or −1 if all can wait."""
    status = walk.statuses[first]
    if 2 * status.changes < program.stages[first].inputs and not status.is_behind:
        return first
    if status.wait_budget < 0 and not status.is_behind:
        # Asking costs time too, so a stage that seldom may wait is seldom asked.
        status.wait_budget += 1
        return first
    found = _first_near_a_boundary(program, walk, first, until)
    if status.changes:
        status.wait_budget = (
            min(status.wait_budget + 1, _LARGEST_BUDGET) if found < 0 else status.wait_budget - 4
        )
        status.wait_budget = -_LARGEST_BUDGET if status.wait_budget < 0 else status.wait_budget
    return found


@subroutine
def _first_near_a_boundary(program: Program, walk: Walk, first: int, until: float) -> int:
    position, drift = walk.position[0], 0.0
    s = position.s
    if not walk.statuses[first].changes and first >= position.first_waiting and until <= position.waits_until:
        return -1
    # Many steps change nothing here, so it looks as far ahead as the last change lies back.
    until, position.waits_until = min(max(until, 2 * s - position.changed_at), 1.0), 0.0
    for k in range(first, len(program.stages)):
        stage, status, rows = program.stages[k], walk.statuses[k], stage_rows(walk, k)
        if not status.can_wait:
            break
        if status.changes:
            status.drift, status.drift_speed = input_drift(stage, rows, s)
            status.drift_at = s
        if status.changes or status.is_behind:
            drift += status.drift + status.drift_speed * (until - status.drift_at)
        looks = 0
        for tile in range(0, stage.units, LANES):
            margin = multiply_add(load(rows[SPEED], tile), status.read_at - until, load(rows[MARGIN], tile))
            lanes = ~bits_where_less(2 * drift, margin) & np.uint64((1 << LANES) - 1)
            while lanes:
                j, lanes, looks = tile + lowest_bit(lanes), lanes & (lanes - np.uint64(1)), looks + 1
                if looks > _MOST_LOOKS or not _narrowest_gap(program, walk, k, j, until) > 2 * drift:
                    return k
    position.first_waiting, position.waits_until = first, until
    return -1


@subroutine
def input_drift(stage: Any, rows: Floats, s: float) -> tuple[float, float]:
    """Return the largest drift among a stage's inputs, with its rounding, and the fastest that one grows."""
    most, fastest = full(rows, 0), full(rows, 0)
    for i in range(0, stage.inputs, LANES):
        value = load(rows[VALUE], i) - load(rows[KNOWN_VALUE], i)
        slope = load(rows[SLOPE], i) - load(rows[KNOWN_SLOPE], i)
        now = multiply_add(load(rows[SIZE], i), 4 * ROUNDING, absolute(multiply_add(slope, s, value)))
        most, fastest = maximum(most, now), maximum(fastest, absolute(slope))
    return largest(most), largest(fastest)


@subroutine
def list_missed_changes(walk: Walk, k: int, inputs: int) -> None:
    """List every input of a stage that has waited as changed, by all that the stage has missed."""
    rows = stage_rows(walk, k)
    for i in range(0, inputs, LANES):
        store(rows[VALUE_CHANGE], i, load(rows[VALUE], i) - load(rows[KNOWN_VALUE], i))
        store(rows[SLOPE_CHANGE], i, load(rows[SLOPE], i) - load(rows[KNOWN_SLOPE], i))
    for i in range(inputs):
        stage_lists(walk, k)[CHANGED, i] = i
    walk.statuses[k].changes = inputs


@subroutine
def _narrowest_gap(program: Program, walk: Walk, k: int, j: int, until: float) -> float:
    """Return the least gap up to `until` between a spike and an arrival or the deadline, by the known forms.

    The neuron's margin is renewed on the way.
    """
    stage, status, rows, s = program.stages[k], walk.statuses[k], stage_rows(walk, k), walk.position[0].s
    (value, slope, size), signs = spike_form(rows, j), walk.synapses[status.by_unit + j * stage.row_length :]
    side = -1 if walk.nodes[stage.first_node + j].late else 1
    now = full(rows, side * (stage.deadline - value - slope * s))
    then = full(rows, side * (stage.deadline - value - slope * until))
    for i in range(0, stage.inputs, LANES):
        sign, ahead = load(signs, i), load(rows[KNOWN_VALUE], i) - value
        if stage.delay >= 0:
            ahead = ahead + load(program.numbers, stage.delay + j * stage.row_length + i)
        parting, turn = load(rows[KNOWN_SLOPE], i) - slope, where_less(sign, 0, full(rows, 1), -1)
        now = where_equal(sign, 0, now, minimum(multiply_add(parting, s, ahead) * turn, now))
        then = where_equal(sign, 0, then, minimum(multiply_add(parting, until, ahead) * turn, then))
    renew_margin(status, rows, j, smallest(now), s)
    return smallest(minimum(now, then)) - 4 * ROUNDING * size
