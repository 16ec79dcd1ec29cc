"""The made-up errors of `ties` in the compiled geometry.

They cost several forward passes, so they are traced only where a size looks loose or leaves a test undecided.
`noise[node]` holds `CHANNELS` errors of the constant and then as many of the slopes. `forms` is `[5, nodes]`.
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
"""Of a weighted sum: the noise of its constant and slopes, Σ w, Σ w², Σ (w·constant)² and Σ (w·slopes)²."""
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
    """`value` and `slope` are `factor` times the node's."""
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
    """The sizes of the threshold less the potential, at the arrival of `node` or at a constant time."""
    own, own_slope = potential_rounding(terms, threshold, value, slope)
    if node != NO_NODE:
        terms = add_term(terms, -terms[_WEIGHTS], noise, node, 0.0, 0.0)
    return typical_of(terms[_CONSTANT_NOISE]) + own, typical_of(terms[_SLOPE_NOISE]) + own_slope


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
        own, own_slope = abs(forms[CONSTANT, node]), abs(forms[X_SLOPE, node]) + abs(forms[Y_SLOPE, node])
        if own == np.inf:
            own = 0.0
        elif stage.kind in (HINGE, EXTREME):
            if forms[CONSTANT_SIZE, node] or forms[SLOPE_SIZE, node]:
                source, factor = _passed_on(program, stage, forms, j)
                terms, exact = add_term(terms, factor, noise, source, 0.0, 0.0), abs(factor) == 1
                own, own_slope = (program.level_sizes[node] + stage.lift, 0.0) if exact else (own, own_slope)
        elif stage.kind == LINEAR:
            block = j // stage.width
            weights = stage.weight + block % stage.groups * stage.taps * stage.row_length + j % stage.width
            for tap, i in enumerate(program.patches[stage.first_patch + block * stage.taps :][: stage.taps]):
                weight = program.numbers[weights + tap * stage.row_length]
                if weight and i >= 0:
                    slope = abs(forms[X_SLOPE, sources[i]]) + abs(forms[Y_SLOPE, sources[i]])
                    terms = add_term(terms, weight, noise, sources[i], forms[CONSTANT, sources[i]], slope)
            own, own_slope = sum_rounding(terms, program.level_sizes[node], own, own_slope)
        elif own_slope or forms[CONSTANT, node] != stage.deadline:
            terms = _causal_terms(program, stage, j, forms, noise, x, y)
            if terms[_WEIGHTS] > 0:
                gain = 1 / terms[_WEIGHTS]
                own, own_slope = potential_rounding(terms, program.levels[node], own, own_slope)
            else:
                # Rounding hides the causal set, so the sizes that were passed on must do.
                terms, own, own_slope = no_terms(noise), forms[CONSTANT_SIZE, node], forms[SLOPE_SIZE, node]
        store_noise(program.draws, noise, node, terms, own, own_slope, gain)


@subroutine
def store_noise(
    draws: Floats, noise: Floats, node: int, terms: Terms, own: float, own_slope: float, gain: float
) -> None:
    """A node inherits the noise of its terms, and adds its own rounding."""
    first, second = 2 * CHANNELS * node, 2 * CHANNELS * node + CHANNELS
    store(noise, first, multiply_add(load_short(draws, first), own, terms[_CONSTANT_NOISE]) * gain)
    store(noise, second, multiply_add(load_short(draws, second), own_slope, terms[_SLOPE_NOISE]) * gain)


@subroutine
def sum_rounding(terms: Terms, bias: float, value: float, slope: float) -> tuple[float, float]:
    """The own rounding of a weighted sum, given the sizes of its bias and of its result."""
    return value + math.sqrt(terms[_CONSTANT_SQUARES]) + bias, slope + math.sqrt(terms[_SLOPE_SQUARES])


@subroutine
def _passed_on(program: Program, stage: Any, forms: Floats, j: int) -> tuple[int, float]:
    """The source of a hinge or a maximum and the factor on it: those that give the form that the unit has."""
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
    weight = abs(terms[_WEIGHTS]) + math.sqrt(terms[_WEIGHT_SQUARES])
    return threshold + math.sqrt(terms[_CONSTANT_SQUARES]) + weight * abs(value), math.sqrt(
        terms[_SLOPE_SQUARES]
    ) + weight * abs(slope)


@subroutine
def typical_of(errors: Any) -> float:
    return math.sqrt(total(errors * errors) / CHANNELS)
