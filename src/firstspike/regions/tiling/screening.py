"""A first look at a whole stage, a register tile of units at a time.

Deep in the search most units have one state all over a cell. Their forms are written here, with a `clearance`
above zero, and only the others take the careful path. No pattern hash is kept, so this is for networks
in which no neuron has a negative weight or is always silent.
"""

from typing import Any

import numpy as np

from firstspike._compiled import subroutine
from firstspike._simd import (
    full,
    largest,
    load,
    maximum,
    minimum,
    multiply_add,
    store,
    where_at_most,
    where_equal,
    where_less,
)
from firstspike.network.description import Floats
from firstspike.regions.program import LANES, Program
from firstspike.regions.slices import ROUNDING
from firstspike.regions.tiling.neuron import node_form
from firstspike.regions.tiling.polygon import at, margin


@subroutine
def screen_relu(
    program: Program, stage: Any, forms: Floats, polygon: np.ndarray, length: float, clearance: Floats
) -> None:
    """The stage's inputs must be consecutive nodes."""
    width, source = forms.shape[1], program.sources[stage.first_source]
    offset = program.constants[0, stage.first_node]
    for j in range(0, stage.units, LANES):
        value, size = load(forms, source + j) + offset, load(forms, 3 * width + source + j) + abs(offset)
        x_slope, y_slope = load(forms, width + source + j), load(forms, 2 * width + source + j)
        slope_size = load(forms, 4 * width + source + j)
        low, high = full(forms, np.inf), full(forms, -np.inf)
        for vertex in polygon:
            here = multiply_add(x_slope, vertex.x, multiply_add(y_slope, vertex.y, value))
            low, high = minimum(low, here), maximum(high, here)
        store(clearance, j, maximum(low, 0 - high) - multiply_add(slope_size, length, size * (4 * ROUNDING)))
        for row, lanes in enumerate((value, x_slope, y_slope, size, slope_size)):
            store(forms, row * width + stage.first_node + j, where_less(0, low, lanes, 0))


@subroutine
def screen_neurons(
    program: Program,
    stage: Any,
    forms: Floats,
    polygon: np.ndarray,
    length: float,
    x: float,
    y: float,
    work: Floats,
    clearance: Floats,
) -> None:
    """Solve each neuron at `(x, y)` by Newton's method, and test that causal set at every vertex."""
    numbers, sources = program.numbers, program.sources[stage.first_source :][: stage.inputs]
    width, height = forms.shape[1], -(-stage.units // LANES) * LANES
    for j in range(0, stage.units, LANES):
        weights = stage.by_input + j
        delays, thresholds = weights + stage.inputs * height, weights - height
        for i in range(stage.inputs):
            arrival = full(forms, at(node_form(forms, sources[i]), x, y))
            store(
                work, i * LANES, arrival if stage.delay < 0 else arrival + load(numbers, delays + i * height)
            )
        limit = full(forms, np.inf)
        while True:
            charge, weight = load(numbers, thresholds), full(forms, 0)
            for i in range(stage.inputs):
                own = where_at_most(load(work, i * LANES), limit, load(numbers, weights + i * height), 0)
                charge, weight = multiply_add(own, load(work, i * LANES), charge), weight + own
            time = charge / weight
            if not largest(where_less(time, limit, 1, 0)) > 0:
                break
            limit = minimum(time, limit)

        value = size = load(numbers, thresholds)
        x_slope = y_slope = slope_size = full(forms, 0)
        for i in range(stage.inputs):
            form, own = node_form(forms, sources[i]), load(numbers, weights + i * height)
            # From here on `work` holds 1 for a causal input, -1 for another and 0 for no synapse.
            store(work, i * LANES, where_less(0, own, where_at_most(load(work, i * LANES), limit, 1, -1), 0))
            own = where_less(0, load(work, i * LANES), own, 0)
            if stage.delay >= 0:
                delayed = own * load(numbers, delays + i * height)
                value, size = value + delayed, size + delayed
            value, size = multiply_add(own, form[0], value), multiply_add(own, form[3], size)
            x_slope, y_slope = multiply_add(own, form[1], x_slope), multiply_add(own, form[2], y_slope)
            slope_size = multiply_add(own, form[4], slope_size)
        inverse, first = 1 / weight, stage.first_node + j
        for row, lanes in enumerate((value, x_slope, y_slope, size, slope_size)):
            store(forms, row * width + first, lanes * inverse)

        least = full(forms, np.inf)
        for vertex in polygon:
            time = multiply_add(load(forms, 2 * width + first), vertex.y, load(forms, first))
            time = multiply_add(load(forms, width + first), vertex.x, time)
            least = minimum(least, stage.deadline - time)
            for i in range(stage.inputs):
                form, sign = node_form(forms, sources[i]), load(work, i * LANES)
                lead = time - at(form, vertex.x, vertex.y)
                if stage.delay >= 0:
                    lead = lead - load(numbers, delays + i * height)
                least = minimum(
                    least, multiply_add(lead, sign, where_equal(sign, 0, np.inf, -margin(form, length)))
                )
        sure = multiply_add(
            load(forms, 4 * width + first), length, load(forms, 3 * width + first) * (8 * ROUNDING)
        )
        store(clearance, j, least - sure)
