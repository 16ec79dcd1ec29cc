"""Keeping the sizes on the walk close to the true errors."""

import numpy as np

from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import absolute, any_less, full, load, maximum, total, where_less
from firstspike.regions._engines.noise import measured_sizes, trace_noise
from firstspike.regions._engines.program import (
    CONSTANT_SIZE,
    LANES,
    Program,
)
from firstspike.regions._engines.walk.state import SIZE, SLOPE, VALUE, Walk

_HARMLESS_SIZE = 2.0**26
"""In scales of the stage that reads it."""


@subroutine
def catch_up(program: Program, walk: Walk, k: int) -> None:
    """Bring the noise of the stages before `k` up to date."""
    position = walk.position[0]
    for earlier in range(position.traced, k):
        if walk.progress[earlier].untraced:
            trace_noise(program, earlier, walk.forms, walk.noise, position.s, 0.0)
            walk.progress[earlier].untraced = False
    position.traced = max(position.traced, k)


@subroutine
def check_inputs(program: Program, walk: Walk, k: int) -> None:
    """Measure anew the sizes of a stage's inputs that look loose."""
    stage, rows = program.stages[k], walk.rows[k]
    # After the inputs comes the deadline, which a signed stage writes anew each time.
    rows[SIZE, stage.inputs] = 0
    owns = full(rows, 0)
    for tile in range(0, stage.inputs, LANES):
        own = absolute(load(rows[VALUE], tile)) + absolute(load(rows[SLOPE], tile))
        owns = owns + where_less(own, np.inf, own, 0)
    average = total(owns) / stage.inputs
    # A sparing stage measures each test that its sizes leave undecided, so they need only be fine enough.
    harmless = _HARMLESS_SIZE * stage.scale if walk.progress[k].sparing else 0.0
    for tile in range(0, stage.inputs, LANES):
        own = absolute(load(rows[VALUE], tile)) + absolute(load(rows[SLOPE], tile))
        if any_less(maximum((own + average) * program.loose, harmless), load(rows[SIZE], tile)):
            catch_up(program, walk, k)
            for i in range(tile, min(tile + LANES, stage.inputs)):
                if (abs(rows[VALUE, i]) + abs(rows[SLOPE, i]) + average) * program.loose < rows[SIZE, i]:
                    node = program.sources[stage.first_source + i]
                    value, slope = measured_sizes(walk.noise, node)
                    rows[SIZE, i] = walk.forms[CONSTANT_SIZE, node] = value + slope
