"""Screening takes a first look at a whole stage, a register tile of units at a time.

Deep in the search most units have one state all over a cell. Their forms are written here, with a `clearance`
above zero, and only the others take the careful path. No pattern hash is kept, so this is for networks
in which no neuron has a negative weight or is always silent.
"""

from typing import Any

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.short_loops import short_subroutine
from firstspike._runtime.simd import (
    SHORT_LANES,
    absolute,
    any_less,
    full,
    load,
    maximum,
    minimum,
    multiply_add,
    store,
    where_at_most,
    where_equal,
    where_less,
)
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import (
    CONSTANT,
    CONSTANT_SIZE,
    LANES,
    SLOPE_SIZE,
    X_SLOPE,
    Y_SLOPE,
    Program,
)
from firstspike.regions._engines.tiling.neuron import node_form
from firstspike.regions._engines.tiling.outline import at_points
from firstspike.regions._engines.tiling.polygon import margin, write
from firstspike.regions._engines.tiling.state import Tiler


@short_subroutine
def screen_hinges(
    program: Program, stage: Any, forms: Floats, polygon: np.ndarray, length: float, clearance: Floats
) -> None:
    """Screen a stage of hinges, whose inputs must be consecutive nodes."""
    width, source = forms.shape[1], program.sources[stage.first_source]
    offset, knot = program.levels[stage.first_node], stage.knot
    for j in range(0, stage.units, LANES):
        value, size = (
            load(forms, source + j) + offset,
            load(forms, CONSTANT_SIZE * width + source + j) + abs(offset),
        )
        x_slope, y_slope = (
            load(forms, X_SLOPE * width + source + j),
            load(forms, Y_SLOPE * width + source + j),
        )
        slope_size = load(forms, SLOPE_SIZE * width + source + j)
        low, high = full(forms, np.inf), full(forms, -np.inf)
        for vertex in polygon:
            here = multiply_add(x_slope, vertex.x, multiply_add(y_slope, vertex.y, value))
            low, high = minimum(low, here), maximum(high, here)
        sure = multiply_add(slope_size, length, (size + abs(knot)) * (4 * ROUNDING))
        store(clearance, j, maximum(low - knot, knot - high) - sure)
        factor = where_less(knot, low, stage.on_slope, load(program.off_slopes, stage.first_node + j))
        value = where_equal(factor, 0, knot, factor * value)
        size = where_equal(factor, 0, abs(knot), absolute(factor) * size)
        for row, lanes in enumerate(
            (value, factor * x_slope, factor * y_slope, size, absolute(factor) * slope_size)
        ):
            store(forms, row * width + stage.first_node + j, lanes)


@short_subroutine
def screen_neurons(program: Program, tiler: Tiler, k: int, vertices: int, warm: bool) -> None:
    """Solve each neuron at the inner point, and test that causal set at every vertex.

    If `warm`, it starts from the neuron's form in the last cell, which is usually a neighbour.
    """
    stage, forms, outline, last_forms = program.stages[k], tiler.forms, tiler.outline, tiler.sums[k]
    points, length, blurred = tiler.tops[0].points, tiler.tops[0].blur, 0.0
    inputs, times = tiler.scratch.arrivals[: stage.inputs], tiler.scratch.values
    for i in range(len(inputs)):
        form = node_form(forms, program.sources[np.uintp(stage.first_source + i)])
        write(inputs[i], form)
        blurred = max(blurred, margin(form, length))
        for point in range(0, points, SHORT_LANES):
            store(times, i * points + point, at_points(form, outline, point))

    work, height, stride, delayed = tiler.screen, stage.height, last_forms.shape[1], stage.delay >= 0
    for j in range(0, stage.units, LANES):
        numbers = program.numbers[stage.by_input + j - height :]
        thresholds, weights, delays = (
            load(numbers, 0),
            numbers[height:],
            numbers[(1 + len(inputs)) * height :],
        )
        for i in range(len(inputs)):
            arrival = full(forms, times[np.uintp(i * points)])
            store(work, 2 * i * LANES, arrival + load(delays, i * height) if delayed else arrival)
        guess = _at_point(last_forms, j, outline[0, 0], outline[1, 0]) if warm else full(forms, np.inf)
        limit, weight = _newton(work, len(inputs), thresholds, weights, height, guess)

        # From here on `work` holds for each input 1 if it is causal, -1 if not and NaN without a synapse;
        # and then its causal weight.
        constant = thresholds
        for i in range(len(inputs)):
            synapse, sign = load(weights, i * height), where_at_most(load(work, 2 * i * LANES), limit, 1, -1)
            store(work, 2 * i * LANES, where_less(0, synapse, sign, np.nan))
            store(work, (2 * i + 1) * LANES, maximum(synapse * sign, 0))
        for i in range(len(inputs) if delayed else 0):
            constant = multiply_add(load(work, (2 * i + 1) * LANES), load(delays, i * height), constant)
        inverse, nothing = 1 / weight, full(forms, 0)
        for row in range(5):
            total = constant if row in (CONSTANT, CONSTANT_SIZE) else nothing
            for i in range(len(inputs)):
                total = multiply_add(load(work, (2 * i + 1) * LANES), inputs[i, row], total)
            store(last_forms, row * stride + j, total * inverse)
            store(forms, row * forms.shape[1] + stage.first_node + j, total * inverse)

        least = full(forms, np.inf)
        for point in range(1, vertices + 1):
            time = _at_point(last_forms, j, outline[0, point], outline[1, point])
            least = minimum(least, stage.deadline - time)
            for i in range(len(inputs)):
                lead = time - times[np.uintp(i * points + point)]
                if delayed:
                    lead = lead - load(delays, i * height)
                # `minimum` passes over NaN in its first argument.
                least = minimum(lead * load(work, 2 * i * LANES), least)
        sure = load(last_forms, SLOPE_SIZE * stride + j) * length + load(
            last_forms, CONSTANT_SIZE * stride + j
        ) * (8 * ROUNDING)
        store(tiler.clearance, j, least - sure - blurred)


@short_subroutine
def _newton(
    work: Floats, inputs: int, thresholds: Any, weights: Floats, height: int, guess: Any
) -> tuple[Any, Any]:
    """Return a tile's spike times and causal weights. From any `guess`, a step lands on or past a spike."""
    limit, before, first = full(work, np.inf), full(work, 0), True
    while True:
        charge, weight = thresholds, full(work, 0)
        for i in range(inputs):
            synapse = where_at_most(load(work, 2 * i * LANES), guess, load(weights, i * height), 0)
            charge, weight = multiply_add(synapse, load(work, 2 * i * LANES), charge), weight + synapse
        # Of two causal sets one holds the other, so equal weights mean equal sets.
        if not (first or any_less(weight, before) or any_less(before, weight)):
            return limit, weight
        guess = limit = minimum(charge / weight, limit)
        before, first = weight, False


@short_subroutine
def _at_point(forms: Floats, first: int, x: float, y: float) -> Any:
    """Evaluate the forms of a register tile of nodes at a point."""
    width = forms.shape[1]
    partial = multiply_add(load(forms, Y_SLOPE * width + first), y, load(forms, first))
    return multiply_add(load(forms, X_SLOPE * width + first), x, partial)
