"""The walk steps along the line from one event to the next, and updates the stages in their order."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from firstspike._runtime.by_reference import by_reference
from firstspike._runtime.compiled import lean_kernel
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import (
    CONSTANT,
    CONSTANT_SIZE,
    LINEAR,
    POSITIVE,
    X_SLOPE,
    Program,
    synapses,
)
from firstspike.regions._engines.walk.kinks import update_kinks
from firstspike.regions._engines.walk.linear import update_linear
from firstspike.regions._engines.walk.positive import update_positive
from firstspike.regions._engines.walk.precision import check_inputs
from firstspike.regions._engines.walk.rows import DUE
from firstspike.regions._engines.walk.signed import measure_spread, update_signed
from firstspike.regions._engines.walk.state import Walk, Wiring, begin, earliest, stage_rows
from firstspike.regions._engines.walk.waiting import first_to_run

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
        position.doubt = 0.0
        soonest, silenced_layer, must_run, waits, position.caught_up = np.inf, -1, -1, False, False
        for k in range(len(program.stages)):
            stage, status = program.stages[k], walk.statuses[k]
            is_changed = status.changes or status.is_behind
            if (
                status.can_wait
                and is_changed
                and k > must_run
                and not waits
                and may_wait
                and position.started
            ):
                must_run = first_to_run(program, walk, k, min(soonest, 1.0))
                waits = must_run < 0
            if waits and status.can_wait:
                status.is_behind, status.changes = is_changed != 0, 0
                continue
            if is_changed or status.soonest <= position.s:
                if is_changed and k and not stage.trailing:
                    check_inputs(program, walk, k)
                if stage.kind == LINEAR:
                    update_linear(program, walk, k)
                elif stage.kind < POSITIVE:
                    update_kinks(program, walk, k)
                elif status.continuous:
                    update_positive(program, walk, k, soonest)
                else:
                    update_signed(program, walk, k)
                if position.pattern != before:
                    position.traced = min(position.traced, k)
                status.untraced = True
                status.changes, status.soonest = 0, earliest(stage_rows(walk, k)[DUE], stage.units)
            soonest = min(soonest, status.soonest)
            if status.has_silent_input and silenced_layer < 0:
                silenced_layer = stage.layer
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
        position.started, position.s = True, max(soonest, np.nextafter(position.s, 2.0))
        if position.s >= 1:
            break
    return count, position.s
