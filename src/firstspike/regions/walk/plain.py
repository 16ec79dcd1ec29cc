"""Affine and ReLU stages on the walk."""

import math

import numpy as np

from firstspike._compiled import subroutine
from firstspike._simd import load, multiply_add, store
from firstspike.regions.program import LANES, Program
from firstspike.regions.slices import ROUNDING
from firstspike.regions.walk.state import (
    DUE,
    REFRESH_AFTER,
    SIZE,
    SIZE_SUM,
    SLOPE,
    SLOPE_CHANGE,
    SLOPE_SUM,
    VALUE,
    VALUE_CHANGE,
    VALUE_SUM,
    Walk,
    publish,
    set_state,
    sign_after,
)


@subroutine
def update_affine(program: Program, walk: Walk, k: int) -> None:
    stage, own, rows = program.stages[k], walk.progress[k], walk.rows[k]
    anew = not (walk.position[0].started and own.continuous)
    if anew:
        own.has_silent_input = False
        for i in range(stage.inputs):
            own.has_silent_input |= rows[VALUE, i] == np.inf
    if stage.trailing or own.has_silent_input:
        return
    own.drift += 1
    anew = anew or own.drift > REFRESH_AFTER or 4 * own.changes > stage.inputs
    values, slopes, squares = rows[VALUE_SUM], rows[SLOPE_SUM], rows[SIZE_SUM]
    if anew:
        own.drift = 0
        for j in range(stage.units):
            values[j], slopes[j], squares[j] = program.constants[0, stage.first_node + j], 0, 0
    for slot in range(stage.inputs if anew else own.changes):
        i = slot if anew else walk.changed[k, slot]
        value = rows[VALUE, i] if anew else rows[VALUE_CHANGE, slot]
        slope = rows[SLOPE, i] if anew else rows[SLOPE_CHANGE, slot]
        if value == 0 and slope == 0:
            continue
        band = program.bands[stage.first_source + i]
        for j in range(band[0], band[1], LANES):
            weight = load(program.numbers, stage.weight + i * stage.row_length + j)
            store(values, j, multiply_add(weight, value, load(values, j)))
            store(slopes, j, multiply_add(weight, slope, load(slopes, j)))
            # Rounding errors add like a random walk; a sum of magnitudes would grow far too fast with depth.
            store(squares, j, multiply_add(weight * weight, rows[SIZE, i] ** 2, load(squares, j)))
    for j in range(stage.units):
        node = stage.first_node + j
        size = math.sqrt(squares[j]) + abs(values[j]) + abs(slopes[j]) + program.constants[1, node]
        publish(walk, walk.nodes[node], values[j], slopes[j], size)


@subroutine
def update_relu(program: Program, walk: Walk, k: int) -> None:
    stage, rows, position = program.stages[k], walk.rows[k], walk.position[0]
    for slot in range(walk.progress[k].changes):
        rows[DUE, walk.changed[k, slot]] = position.s
    for j in range(stage.units):
        if position.started and rows[DUE, j] > position.s:
            continue
        node = stage.first_node + j
        value, slope = rows[VALUE, j] + program.constants[0, node], rows[SLOPE, j]
        size = rows[SIZE, j] + program.constants[1, node]
        sign, spread = sign_after(value, slope, size, position.s)
        rows[DUE, j] = -value / slope if sign * slope < -ROUNDING * size else np.inf
        set_state(position, walk.nodes[node], program.keys[node] if sign > 0 else np.uint64(0), spread)
        if sign <= 0:
            value, slope, size = 0.0, 0.0, 0.0
        publish(walk, walk.nodes[node], value, slope, size)
