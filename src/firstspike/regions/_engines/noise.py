"""The compiled engines measure rounding by sending made-up errors, called noise, through the network.

`_graph.ties` explains the method. Noise costs several forward passes, so it is traced only where a size looks
too large or leaves a test undecided. `noise[node]` holds `CHANNELS` errors of the node's constant, and then
as many of its slopes. `forms` has the shape `[5, nodes]`.
"""

import math
from typing import Any

import numpy as np

from firstspike._graph.ties import CHANNELS, ROUNDING
from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import full_short, load_short, multiply_add, store, total
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import (
    CONSTANT,
    CONSTANT_SIZE,
    EXTREME,
    HINGE,
    LINEAR,
    SLOPE_SIZE,
    X_SLOPE,
    Y_SLOPE,
    Program,
)

NO_NODE = -1

Terms = tuple[Any, Any, float, float, float, float]
"""The terms of a weighted sum are what its noise follows from.

They are the noise of its constant and of its slopes, Σ w, Σ w², Σ (w·constant)² and Σ (w·slopes)².
"""
_CONSTANT_NOISE, _SLOPE_NOISE, _WEIGHTS, _WEIGHT_SQUARES, _CONSTANT_SQUARES, _SLOPE_SQUARES = range(6)


def input_noise(program: Program, sizes: Floats) -> Floats:
    noise = np.zeros(program.draws.shape)
    noise[: len(sizes)] = program.draws[: len(sizes)] * sizes.repeat(CHANNELS, 1)
    return noise


@subroutine
def no_terms(noise: Floats, drain: float = 0.0) -> Terms:
    return full_short(noise, 0), full_short(noise, 0), -drain, drain**2, 0.0, 0.0


@subroutine
def add_term(
    terms: Terms, weight: float, noise: Floats, node: int, value: float, slope: float, factor: float = 1.0
) -> Terms:
    """Add one node to a weighted sum. The given `value` and `slope` are `factor` times the node's."""
    return (
        multiply_add(load_short(noise, 2 * CHANNELS * node), weight * factor, terms[_CONSTANT_NOISE]),
        multiply_add(load_short(noise, 2 * CHANNELS * node + CHANNELS), weight * factor, terms[_SLOPE_NOISE]),
        terms[_WEIGHTS] + weight,
        terms[_WEIGHT_SQUARES] + weight**2,
        terms[_CONSTANT_SQUARES] + (weight * value) ** 2,
        terms[_SLOPE_SQUARES] + (weight * slope) ** 2,
    )


@subroutine
def potential_sizes(
    terms: Terms, threshold: float, noise: Floats, node: int, value: float, slope: float
) -> tuple[float, float]:
    """Return the two sizes of the threshold less the potential, at a node's arrival or a fixed time."""
    rounding, slope_rounding = potential_rounding(terms, threshold, value, slope)
    if node != NO_NODE:
        terms = add_term(terms, -terms[_WEIGHTS], noise, node, 0.0, 0.0)
    return typical_of(terms[_CONSTANT_NOISE]) + rounding, typical_of(terms[_SLOPE_NOISE]) + slope_rounding


@subroutine
def measured_sizes(noise: Floats, node: int) -> tuple[float, float]:
    first = 2 * CHANNELS * node
    return typical_of(load_short(noise, first)), typical_of(load_short(noise, first + CHANNELS))


@subroutine
def trace_noise(program: Program, k: int, forms: Floats, noise: Floats, x: float, y: float) -> None:
    """Send the noise through a stage, in the state that its forms have just to the right of a point."""
    stage = program.stages[k]
    sources = program.sources[stage.first_source :][: stage.inputs]
    for j in range(stage.units):
        node, terms, gain = stage.first_node + j, no_terms(noise), 1.0
        rounding = abs(forms[CONSTANT, node])
        slope_rounding = abs(forms[X_SLOPE, node]) + abs(forms[Y_SLOPE, node])
        if rounding == np.inf:
            rounding = 0.0
        elif stage.kind in (HINGE, EXTREME):
            if forms[CONSTANT_SIZE, node] or forms[SLOPE_SIZE, node]:
                source, factor = _passed_on(program, stage, forms, j)
                terms, exact = add_term(terms, factor, noise, source, 0.0, 0.0), abs(factor) == 1
                if exact:
                    rounding, slope_rounding = program.level_sizes[node] + stage.lift, 0.0
        elif stage.kind == LINEAR:
            block = j // stage.width
            weights = stage.weight + block % stage.groups * stage.taps * stage.row_length + j % stage.width
            for tap, i in enumerate(program.patches[stage.first_patch + block * stage.taps :][: stage.taps]):
                weight = program.numbers[weights + tap * stage.row_length]
                if weight and i >= 0:
                    slope = abs(forms[X_SLOPE, sources[i]]) + abs(forms[Y_SLOPE, sources[i]])
                    terms = add_term(terms, weight, noise, sources[i], forms[CONSTANT, sources[i]], slope)
            rounding, slope_rounding = sum_rounding(
                terms, program.level_sizes[node], rounding, slope_rounding
            )
        elif slope_rounding or forms[CONSTANT, node] != stage.deadline:
            terms = _causal_terms(program, stage, j, forms, noise, x, y)
            if terms[_WEIGHTS] > 0:
                gain = 1 / terms[_WEIGHTS]
                rounding, slope_rounding = potential_rounding(
                    terms, program.levels[node], rounding, slope_rounding
                )
            else:
                # Rounding hides the causal set, so the sizes that were passed on must do.
                terms = no_terms(noise)
                rounding = forms[CONSTANT_SIZE, node]
                slope_rounding = forms[SLOPE_SIZE, node]
        store_noise(program.draws, noise, node, terms, rounding, slope_rounding, gain)


@subroutine
def store_noise(
    draws: Floats, noise: Floats, node: int, terms: Terms, rounding: float, slope_rounding: float, gain: float
) -> None:
    """Store a node's noise, which is that of its terms plus the rounding that the node itself adds."""
    first, second = 2 * CHANNELS * node, 2 * CHANNELS * node + CHANNELS
    store(noise, first, multiply_add(load_short(draws, first), rounding, terms[_CONSTANT_NOISE]) * gain)
    store(noise, second, multiply_add(load_short(draws, second), slope_rounding, terms[_SLOPE_NOISE]) * gain)


@subroutine
def sum_rounding(terms: Terms, bias: float, value: float, slope: float) -> tuple[float, float]:
    """Return the rounding that a weighted sum adds, given the sizes of its bias and of its result."""
    return value + math.sqrt(terms[_CONSTANT_SQUARES]) + bias, slope + math.sqrt(terms[_SLOPE_SQUARES])


@subroutine
def _passed_on(program: Program, stage: Any, forms: Floats, j: int) -> tuple[int, float]:
    """Find the source that a hinge or a maximum passes on, and the factor on it, by matching forms."""
    node, least, found = stage.first_node + j, np.inf, (0, 0.0)
    for option in range(2 if stage.kind == HINGE else stage.taps):
        if stage.kind == HINGE:
            source = program.sources[stage.first_source + j]
            factor = program.off_slopes[node] if option else stage.on_slope
        else:
            source, factor = program.sources[stage.first_source + j * stage.taps + option], 1.0
        value = (
            factor * (forms[CONSTANT, source] + program.levels[node]) + stage.lift if factor else stage.rest
        )
        misfit = abs(value - forms[CONSTANT, node])
        for row in (X_SLOPE, Y_SLOPE):
            misfit += abs(factor * forms[row, source] - forms[row, node])
        if misfit < least:
            least, found = misfit, (source, factor)
    return found


@subroutine
def _causal_terms(
    program: Program, stage: Any, j: int, forms: Floats, noise: Floats, x: float, y: float
) -> Terms:
    node, row = stage.first_node + j, j * stage.row_length
    terms = no_terms(noise, program.drains[node])
    time = forms[CONSTANT, node] + forms[X_SLOPE, node] * x + forms[Y_SLOPE, node] * y
    for i, source in enumerate(program.sources[stage.first_source :][: stage.inputs]):
        delay = program.numbers[stage.delay + row + i] if stage.delay >= 0 else 0.0
        factor = program.numbers[stage.factor + row + i] if stage.factor >= 0 else 1.0
        value = factor * forms[CONSTANT, source] + delay
        x_slope, y_slope = factor * forms[X_SLOPE, source], factor * forms[Y_SLOPE, source]
        lead = time - (value + x_slope * x + y_slope * y)
        tied = abs(lead) <= ROUNDING * (forms[CONSTANT_SIZE, node] + factor * forms[CONSTANT_SIZE, source])
        if forms[X_SLOPE, node] > x_slope if tied else lead > 0:
            weight = program.numbers[stage.weight + row + i]
            terms = add_term(terms, weight, noise, source, value, abs(x_slope) + abs(y_slope), factor)
    return terms


@subroutine
def potential_rounding(terms: Terms, threshold: float, value: float, slope: float) -> tuple[float, float]:
    """Return the rounding that a neuron's potential adds, in its constant and in its slopes."""
    weight = abs(terms[_WEIGHTS]) + math.sqrt(terms[_WEIGHT_SQUARES])
    rounding = threshold + math.sqrt(terms[_CONSTANT_SQUARES]) + weight * abs(value)
    return rounding, math.sqrt(terms[_SLOPE_SQUARES]) + weight * abs(slope)


@subroutine
def typical_of(errors: Any) -> float:
    """Return the root mean square of one value's errors."""
    return math.sqrt(total(errors * errors) / CHANNELS)
