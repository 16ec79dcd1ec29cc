"""Sizes grow from stage to stage faster than the true errors, so the walk measures those that look loose."""

from typing import Any

import numpy as np

from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import (
    absolute,
    bits_where_less,
    full,
    load,
    maximum,
    total,
    where_less,
)
from firstspike._support.arrays import Floats
from firstspike.regions._engines.noise import measured_sizes, trace_noise
from firstspike.regions._engines.program import (
    CONSTANT_SIZE,
    LANES,
    Program,
)
from firstspike.regions._engines.walk.changes import marked_lanes, next_marked_tile, pop_lane
from firstspike.regions._engines.walk.rows import MARKS, SIZE, SLOPE, VALUE
from firstspike.regions._engines.walk.state import BY_CROSSINGS, BY_SCREENING, Walk, stage_lists, stage_rows

_HARMLESS_SIZE = 2.0**26
"""A size is fine enough for a lazily measured stage if it is below this many of that stage's scales."""
_CHANGES_FOR_A_MEAN, _FEW_INPUTS = 8, 64
"""The mean magnitude of many inputs is renewed only after about this many changes for each of them."""


@subroutine
def catch_up(program: Program, walk: Walk, k: int) -> None:
    """Bring the noise of all that stage `k` reads up to date."""
    position, end = walk.position[0], walk.statuses[k].end_of_sources
    for earlier in range(position.traced, end):
        if walk.statuses[earlier].untraced:
            trace_noise(program, earlier, walk.forms, walk.noise, position.s, 0.0)
            walk.statuses[earlier].untraced = False
    position.traced = max(position.traced, end)


@subroutine
def _magnitudes(rows: Floats, tile: int) -> Any:
    return absolute(load(rows[VALUE], tile)) + absolute(load(rows[SLOPE], tile))


@subroutine
def check_inputs(program: Program, walk: Walk, k: int) -> None:
    """Measure anew the sizes of a stage's inputs that look loose."""
    stage, status, rows = program.stages[k], walk.statuses[k], stage_rows(walk, k)
    marks = stage_lists(walk, k)[MARKS]
    # Some stages are told of their changes in bulk, without marks.
    checks_all = status.method in (BY_CROSSINGS, BY_SCREENING) or not walk.position[0].started
    status.changes_since_mean += status.changes
    if checks_all or status.changes_since_mean > _CHANGES_FOR_A_MEAN * (stage.inputs - _FEW_INPUTS):
        magnitudes = full(rows, 0)
        for tile in range(0, stage.inputs, LANES):
            magnitude = where_less(
                load(program.node_numbers, 0), stage.inputs - tile, _magnitudes(rows, tile), 0
            )
            magnitudes = magnitudes + where_less(magnitude, np.inf, magnitude, 0)
        status.mean_magnitude, status.changes_since_mean = total(magnitudes) / stage.inputs, 0
    # A lazy stage measures each test that its sizes leave undecided, so they need only be fine enough.
    harmless, mean = _HARMLESS_SIZE * stage.scale if status.measures_lazily else 0.0, status.mean_magnitude
    tile = 0 if checks_all else next_marked_tile(marks, 0, stage.inputs)
    while tile < stage.inputs:
        lanes = (1 << min(stage.inputs - tile, LANES)) - 1 if checks_all else marked_lanes(marks, tile)
        limit, size = (_magnitudes(rows, tile) + mean) * program.loose, load(rows[SIZE], tile)
        if lanes & np.intp(bits_where_less(maximum(limit, harmless), size)):
            _measure_inputs(program, walk, k, tile, lanes & np.intp(bits_where_less(limit, size)))
        tile = tile + LANES if checks_all else next_marked_tile(marks, tile + LANES, stage.inputs)


@subroutine
def _measure_inputs(program: Program, walk: Walk, k: int, tile: int, lanes: int) -> None:
    catch_up(program, walk, k)
    while lanes:
        lane, lanes = pop_lane(lanes)
        node = program.sources[program.stages[k].first_source + tile + lane]
        value, slope = measured_sizes(walk.noise, node)
        stage_rows(walk, k)[SIZE, tile + lane] = walk.forms[CONSTANT_SIZE, node] = value + slope
