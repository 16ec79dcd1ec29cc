"""A hinge is due when its input reaches the knot, and a maximum when another input catches up."""

from typing import Any

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import load, smallest
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import HINGE, LANES, Program, state_hash
from firstspike.regions._engines.walk.rows import CHANGED, DUE, SIZE, SLOPE, VALUE
from firstspike.regions._engines.walk.state import (
    Walk,
    check_tie,
    publish,
    set_state,
    sign_after,
    stage_lists,
    stage_rows,
)


@subroutine
def update_kinks(program: Program, walk: Walk, k: int) -> None:
    """Look at each unit that is due, or has an input that changed."""
    stage, due, s = program.stages[k], stage_rows(walk, k)[DUE], walk.position[0].s
    for slot in range(walk.statuses[k].changes):
        i = stage_lists(walk, k)[CHANGED, slot]
        due[i if stage.kind == HINGE else i // stage.taps] = s
    for j in range(0 if walk.position[0].started else stage.units):
        due[j] = s
    for tile in range(0, stage.units, LANES):
        if smallest(load(due, tile)) > s:
            continue
        for j in range(tile, min(tile + LANES, stage.units)):
            if due[j] > s:
                continue
            if stage.kind == HINGE:
                _update_hinge(program, walk, k, j)
            else:
                _update_extreme(program, walk, k, j)


@subroutine
def _update_hinge(program: Program, walk: Walk, k: int, j: int) -> None:
    stage, rows, position = program.stages[k], stage_rows(walk, k), walk.position[0]
    node = stage.first_node + j
    value, slope = rows[VALUE, j] + program.levels[node], rows[SLOPE, j]
    size = rows[SIZE, j] + program.level_sizes[node]
    sign, spread = sign_after(value - stage.knot, slope, size + abs(stage.knot), position.s)
    if spread or not sign:
        check_tie(position, value - stage.knot, slope, size + abs(stage.knot), (stage.knot, 0.0), stage.scale)
    nears_knot = sign * slope < -ROUNDING * (size + abs(stage.knot))
    rows[DUE, j] = (stage.knot - value) / slope if nears_knot else np.inf
    set_state(position, walk.nodes[node], program.keys[node] if sign > 0 else np.uint64(0), spread)
    factor = stage.on_slope if sign > 0 else program.off_slopes[node]
    if factor == 0:
        publish(walk, node, stage.rest, 0.0, abs(stage.rest) if stage.rest < np.inf else 0.0)
    else:
        publish(walk, node, factor * value + stage.lift, factor * slope, abs(factor) * size + stage.lift)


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
