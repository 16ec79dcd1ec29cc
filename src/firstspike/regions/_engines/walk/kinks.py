"""A hinge is due when its input reaches the knot, and a maximum when another input catches up."""

from typing import Any

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import absolute, bits_where_less, load, smallest, store, where_equal, where_less
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import HINGE, LANES, Program, state_hash
from firstspike.regions._engines.walk.changes import (
    marked_lanes,
    next_marked_tile,
    pop_lane,
    publish,
    publish_tile,
    tile_number,
)
from firstspike.regions._engines.walk.rows import DUE, FACTOR, MARKS, SIDE, SIZE, SLOPE, TILE_DUE, VALUE
from firstspike.regions._engines.walk.state import (
    Walk,
    check_tie,
    earliest,
    set_state,
    sign_after,
    stage_lists,
    stage_rows,
)


@subroutine
def update_kinks(program: Program, walk: Walk, k: int) -> float:
    """Look at each unit that is due, or has an input that changed. Return when the stage is next due."""
    stage, rows, position = program.stages[k], stage_rows(walk, k), walk.position[0]
    marks, due, by_tile = stage_lists(walk, k)[MARKS], rows[DUE], rows[TILE_DUE]
    tiles = (stage.units + LANES - 1) // LANES
    if not position.started:
        due[stage.units : stage.units + LANES] = by_tile[tiles : tiles + LANES] = np.inf
    tile = next_marked_tile(marks, 0, stage.inputs)
    while tile < stage.inputs:
        lanes = marked_lanes(marks, tile)
        if stage.kind == HINGE:
            by_tile[tile_number(tile)], lanes = 0, 0
        while lanes:
            lane, lanes = pop_lane(lanes)
            j = np.uintp(tile + lane) // np.uintp(stage.taps)
            due[j] = by_tile[tile_number(np.intp(j))] = 0
        tile = next_marked_tile(marks, tile + LANES, stage.inputs)
    for first in range(0, tiles, LANES):
        numbers = np.intp(bits_where_less(load(by_tile, first), position.just_after))
        while numbers:
            number, numbers = pop_lane(numbers)
            tile = (first + number) * LANES
            lanes = np.intp(bits_where_less(load(due, tile), position.just_after))
            if stage.kind == HINGE:
                _update_hinges(program, walk, k, tile, lanes | marked_lanes(marks, tile))
            while lanes and stage.kind != HINGE:
                lane, lanes = pop_lane(lanes)
                _update_extreme(program, walk, k, tile + lane)
            by_tile[np.uintp(first + number)] = smallest(load(due, tile))
    return earliest(by_tile, tiles)


@subroutine
def _update_hinges(program: Program, walk: Walk, k: int, tile: int, lanes: int) -> None:
    """Decide those `lanes` of a tile of hinges that are not clearly on the side they were, and publish it."""
    stage, rows = program.stages[k], stage_rows(walk, k)
    value, slope = (
        load(rows[VALUE], tile) + load(program.levels, stage.first_node + tile),
        load(rows[SLOPE], tile),
    )
    size = load(rows[SIZE], tile) + load(program.level_sizes, stage.first_node + tile)
    now, tolerance = value - stage.knot + slope * walk.position[0].s, (size + abs(stage.knot)) * ROUNDING
    lanes &= ~np.intp(bits_where_less(tolerance, load(rows[SIDE], tile) * now))  # type: ignore[assignment]
    while lanes:
        lane, lanes = pop_lane(lanes)
        _decide_hinge(program, walk, k, tile + lane)
    approach, factor = 0 - load(rows[SIDE], tile) * slope, load(rows[FACTOR], tile)
    store(rows[DUE], tile, where_less(tolerance, approach, (stage.knot - value) / slope, np.inf))
    resting_size = abs(stage.rest) if stage.rest < np.inf else 0.0
    value = where_equal(factor, 0, stage.rest, factor * value + stage.lift)
    size = where_equal(factor, 0, resting_size, absolute(factor) * size + stage.lift)
    publish_tile(program, walk, k, tile, value, where_equal(factor, 0, 0, factor * slope), size)


@subroutine
def _decide_hinge(program: Program, walk: Walk, k: int, j: int) -> None:
    stage, rows, position = program.stages[k], stage_rows(walk, k), walk.position[0]
    node = stage.first_node + j
    value, slope = rows[VALUE, j] + program.levels[node] - stage.knot, rows[SLOPE, j]
    size = rows[SIZE, j] + program.level_sizes[node] + abs(stage.knot)
    sign, spread = sign_after(value, slope, size, position.s)
    if spread or not sign:
        check_tie(position, value, slope, size, (stage.knot, 0.0), stage.scale)
    set_state(position, walk.nodes[node], program.keys[node] if sign > 0 else np.uint64(0), spread)
    rows[SIDE, j], rows[FACTOR, j] = (1.0, stage.on_slope) if sign > 0 else (-1.0, program.off_slopes[node])


@subroutine
def _update_extreme(program: Program, walk: Walk, k: int, j: int) -> None:
    stage, rows, position = program.stages[k], stage_rows(walk, k), walk.position[0]
    node, first = stage.first_node + j, j * stage.taps
    winner, due, spread = first, np.inf, 0.0
    for rival in range(first + 1, first + stage.taps):
        value, slope, size = _lead(stage, rows, rival, winner)
        if sign_after(value, slope, size, position.s)[0] > 0:
            winner = rival
    for rival in range(first, first + stage.taps):
        value, slope, size = _lead(stage, rows, rival, winner)
        sign, tie_spread = sign_after(value, slope, size, position.s)
        spread = max(spread, tie_spread)
        if tie_spread or (not sign and (value or slope)):
            check_tie(position, value, slope, size, (rows[VALUE, winner], rows[SLOPE, winner]), stage.scale)
        if sign * slope < -ROUNDING * size:
            due = min(due, -value / slope)
    rows[DUE, j] = due
    set_state(position, walk.nodes[node], state_hash(program.keys[node], np.uint64(winner - first)), spread)
    publish(walk, node, rows[VALUE, winner], rows[SLOPE, winner], rows[SIZE, winner])


@subroutine
def _lead(stage: Any, rows: Floats, rival: int, winner: int) -> tuple[float, float, float]:
    """Return the form and size of the lead of `rival` over `winner`. Two silent inputs tie."""
    ahead, behind = rows[VALUE, rival], rows[VALUE, winner]
    value = 0.0 if ahead == behind else stage.sign * (ahead - behind)
    return (
        value,
        stage.sign * (rows[SLOPE, rival] - rows[SLOPE, winner]),
        rows[SIZE, rival] + rows[SIZE, winner],
    )
