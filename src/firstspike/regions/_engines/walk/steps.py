"""The walk steps along the line from one event to the next, and updates the stages in their order."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from firstspike._runtime.by_reference import by_reference
from firstspike._runtime.compiled import lean_kernel, subroutine
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import (
    CONSTANT,
    CONSTANT_SIZE,
    LANES,
    X_SLOPE,
    Program,
    synapses,
)
from firstspike.regions._engines.walk.changes import clear_marks
from firstspike.regions._engines.walk.kinks import update_kinks
from firstspike.regions._engines.walk.linear import update_linear
from firstspike.regions._engines.walk.positive import update_positive
from firstspike.regions._engines.walk.precision import check_inputs
from firstspike.regions._engines.walk.rows import DUE, MARKS
from firstspike.regions._engines.walk.signed import measure_spread, update_signed
from firstspike.regions._engines.walk.state import (
    BY_CROSSINGS,
    BY_KINKS,
    BY_SUMS,
    BY_TRACKING,
    Walk,
    earliest,
    stage_lists,
    stage_rows,
)
from firstspike.regions._engines.walk.tracking import update_tracked
from firstspike.regions._engines.walk.waiting import first_to_run
from firstspike.regions._engines.walk.wiring import Wiring, begin

EVENT = np.dtype(
    [
        ("s", np.float64),
        # How far rounding may have moved the event, and how far its doubtful ties reach, if it has any.
        ("spread", np.float32),
        ("doubt", np.float32),
        ("pattern", np.uint64),
        # The affine layer that a silent neuron feeds from here on, or -1.
        ("silenced_layer", np.int64),
    ]
)
_PAUSE_SECONDS = 0.05
_FIRST_WORK = 1 << 30
_OUTPUTS_AT_ONCE = 1 << 17


class Steps(NamedTuple):
    """This is a batch of events in order. Each begins a piece of the line, which lasts until the next."""

    events: np.ndarray
    outputs: Floats
    """Each watched output has a constant, a slope and a size, in the shape `[events, outputs, 3]`."""


def walk_steps(
    program: Program, wiring: Wiring, forms: Floats, sizes: Floats, outputs: int = 0, steps: int = 1024
) -> Iterator[tuple[Steps, float]]:
    """Yield batches of events from 0 to 1, each with the position reached.

    The first event is the state at 0, and the first batch takes up to `steps` steps. The first
    `outputs` outputs are watched.
    """
    if not len(program.stages):
        watched = program.outputs[:outputs]
        yield (
            Steps(
                np.array([(0, 0, 0, 0, -1)], EVENT),
                np.column_stack([forms[watched], sizes[watched].sum(1)])[None],
            ),
            1.0,
        )
        return
    walk, reached = begin(program, wiring, forms, sizes), 0.0
    steps = max(1, min(steps, _FIRST_WORK // synapses(program)))
    while reached < 1:
        steps = min(steps, 1 + _OUTPUTS_AT_ONCE // outputs) if outputs else steps
        events, seen, started = np.empty(steps, EVENT), np.empty((steps, outputs, 3)), time.perf_counter()
        count, reached = _advance(program, walk, events, seen)
        # Short calls keep Ctrl-C and the progress bar alive.
        if time.perf_counter() - started < _PAUSE_SECONDS:
            steps *= 4
        yield Steps(events[:count], seen[:count]), min(reached, 1.0)


@lean_kernel
def _advance(arrays: Program, state: Walk, batch: np.ndarray, outputs: Floats) -> tuple[int, float]:
    """Take a step for each place in `batch`. Return the number of events and the position reached."""
    program, walk = by_reference(arrays), by_reference(state)
    position, count, may_wait = walk.position[0], 0, not outputs.shape[1]
    for _ in range(len(batch)):
        before, position.spread, position.unmeasured_stage = position.pattern, 0.0, 0
        position.doubt, position.just_after = 0.0, np.nextafter(position.s, 2.0)
        soonest, silenced_layer = _update_stages(program, walk, may_wait)
        if position.pattern != before or position.doubt or not position.started:
            if position.unmeasured_stage:
                measure_spread(program, walk, soonest)
            event, position.changed_at = batch[count], position.s
            event.s, event.pattern, event.silenced_layer = position.s, position.pattern, silenced_layer
            event.spread, event.doubt = position.spread if position.started else 0.0, position.doubt
            for k in range(outputs.shape[1]):
                form, node = outputs[count, k], program.outputs[k]
                form[0], form[1] = walk.forms[CONSTANT, node], walk.forms[X_SLOPE, node]
                form[2] = walk.forms[CONSTANT_SIZE, node]
            count += 1
        position.started, position.s = True, max(soonest, position.just_after)
        if position.s >= 1:
            break
    return count, position.s


@subroutine
def _update_stages(program: Program, walk: Walk, may_wait: bool) -> tuple[float, int]:
    """Run the stages that are due or have changes. Return the next position and the silenced layer."""
    position = walk.position[0]
    soonest, silenced_layer, must_run, waits, position.caught_up = np.inf, -1, -1, False, False
    for group in range(np.uintp(len(walk.group_due))):
        # A spiking convolution has a stage for each position, and a step concerns few of them.
        if walk.group_due[group] > position.s:
            soonest = min(soonest, walk.group_due[group])
            continue
        first, group_due = np.intp(group) * LANES, np.inf
        for k in range(first, min(first + LANES, len(program.stages))):  # type: ignore[call-overload]
            status = walk.statuses[np.uintp(k)]
            is_changed = status.changes > 0 or status.is_behind != 0
            if status.can_wait:
                group_due = 0.0
                if is_changed and k > must_run and not waits and may_wait and position.started:
                    must_run = first_to_run(program, walk, k, min(soonest, 1.0))
                    waits = must_run < 0
                if waits:
                    status.is_behind, status.changes = is_changed, 0
                    continue
            if is_changed or status.soonest <= position.s:
                _update_stage(program, walk, k, is_changed, soonest)
            soonest, group_due = min(soonest, status.soonest), min(group_due, status.soonest)
            if status.has_silent_input:
                silenced_layer, group_due = (
                    program.stages[k].layer if silenced_layer < 0 else silenced_layer,
                    0.0,
                )
        walk.group_due[group] = group_due
    return soonest, silenced_layer


@subroutine
def _update_stage(program: Program, walk: Walk, k: int, is_changed: bool, next_upstream: float) -> None:
    stage, status, position = program.stages[np.uintp(k)], walk.statuses[np.uintp(k)], walk.position[0]
    before = position.pattern
    if is_changed and k and not stage.trailing:
        check_inputs(program, walk, k)
    if status.method == BY_SUMS:
        update_linear(program, walk, k)
        status.soonest = np.inf
    elif status.method == BY_KINKS:
        status.soonest = update_kinks(program, walk, k)
    elif status.method == BY_TRACKING:
        status.soonest = update_tracked(program, walk, k)
    else:
        if status.method == BY_CROSSINGS:
            update_positive(program, walk, k, next_upstream)
        else:
            update_signed(program, walk, k)
        status.soonest = earliest(stage_rows(walk, k)[DUE], stage.units)
    if is_changed or position.pattern != before or not position.started:
        status.untraced, position.traced = True, min(position.traced, k)
    if status.changes:
        clear_marks(stage_lists(walk, k)[MARKS], stage.inputs)
        status.changes = 0
