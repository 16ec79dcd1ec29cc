"""Sizes grow from stage to stage faster than the true errors, so the walk measures those that look loose."""

import numpy as np

from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import absolute, any_less, full, load, maximum, total, where_less
from firstspike.regions._engines.noise import measured_sizes, trace_noise
from firstspike.regions._engines.program import (
    CONSTANT_SIZE,
    LANES,
    Program,
)
from firstspike.regions._engines.walk.rows import SIZE, SLOPE, VALUE
from firstspike.regions._engines.walk.state import Walk, stage_rows

_HARMLESS_SIZE = 2.0**26
"""A size is fine enough for a lazily measured stage if it is below this many of that stage's scales."""


@subroutine
def catch_up(program: Program, walk: Walk, k: int) -> None:
    """Bring the noise of the stages before `k` up to date."""
    position = walk.position[0]
    for earlier in range(position.traced, k):
        if walk.statuses[earlier].untraced:
            trace_noise(program, earlier, walk.forms, walk.noise, position.s, 0.0)
            walk.statuses[earlier].untraced = False
    position.traced = max(position.traced, k)


@subroutine
def check_inputs(program: Program, walk: Walk, k: int) -> None:
    """Measure anew the sizes of a stage's inputs that look loose."""
    stage, rows = program.stages[k], stage_rows(walk, k)
    # After the inputs comes the deadline, which a signed stage writes anew each time.
    rows[SIZE, stage.inputs] = 0
    magnitudes = full(rows, 0)
    for tile in range(0, stage.inputs, LANES):
        magnitude = absolute(load(rows[VALUE], tile)) + absolute(load(rows[SLOPE], tile))
        magnitudes = magnitudes + where_less(magnitude, np.inf, magnitude, 0)
    average = total(magnitudes) / stage.inputs
    # A lazy stage measures each test that its sizes leave undecided, so they need only be fine enough.
    harmless = _HARMLESS_SIZE * stage.scale if walk.statuses[k].measures_lazily else 0.0
    for tile in range(0, stage.inputs, LANES):
        magnitude = absolute(load(rows[VALUE], tile)) + absolute(load(rows[SLOPE], tile))
        if any_less(maximum((magnitude + average) * program.loose, harmless), load(rows[SIZE], tile)):
            catch_up(program, walk, k)
            for i in range(tile, min(tile + LANES, stage.inputs)):
                if (abs(rows[VALUE, i]) + abs(rows[SLOPE, i]) + average) * program.loose < rows[SIZE, i]:
                    node = program.sources[stage.first_source + i]
                    value, slope = measured_sizes(walk.noise, node)
                    rows[SIZE, i] = walk.forms[CONSTANT_SIZE, node] = value + slope
