"""These functions find where a neuron with no negative weight next changes its state.

A change upstream spoils every stored crossing, but most need not be sought again at once. A neuron's *margin*
is the smallest gap between its spike and an arrival. That gap shrinks no faster than the spike's slope
differs from those of the inputs, so the neuron is safe until this speed has used up its margin.
"""

from typing import Any

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import (
    absolute,
    full,
    load,
    minimum,
    multiply_add,
    smallest,
    where_equal,
    where_less,
)
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import LANES
from firstspike.regions._engines.walk.rows import (
    DRAIN,
    DUE,
    INPUT_NUMBER,
    MARGIN,
    SIZE,
    SIZE_SUM,
    SLOPE,
    SLOPE_SUM,
    SPEED,
    VALUE,
    VALUE_SUM,
    WEIGHT_SUM,
)
from firstspike.regions._engines.walk.state import Walk, stage_rows

DEADLINE = -1
SLOWEST = 1e-300


@subroutine
def spike_form(rows: Floats, j: int) -> tuple[float, float, float]:
    """Return the value, slope and size of a neuron's spike time, from its running sums."""
    inverse = 1 / rows[WEIGHT_SUM, j]
    value, slope = rows[VALUE_SUM, j] * inverse, rows[SLOPE_SUM, j] * inverse
    magnitude = abs(value) + abs(slope)
    # Weights that hardly outweigh the drain leave their rounding in the difference.
    return (
        value,
        slope,
        max(rows[SIZE_SUM, j] * inverse, magnitude) + 2 * rows[DRAIN, j] * inverse * magnitude,
    )


@subroutine
def factor_of(numbers: Floats, stage: Any, j: int, i: int) -> float:
    return 1.0 if stage.factor < 0 else float(numbers[stage.factor + j * stage.row_length + i])


@subroutine
def heard_tile(numbers: Floats, stage: Any, row: Floats, j: int, i: int) -> Any:
    """Load the values, slopes or sizes of a tile of inputs, as neuron `j` hears them."""
    given = load(row, i)
    return given if stage.factor < 0 else given * load(numbers, stage.factor + j * stage.row_length + i)


@subroutine
def arrival_tile(numbers: Floats, stage: Any, rows: Floats, j: int, i: int) -> Any:
    values = heard_tile(numbers, stage, rows[VALUE], j, i)
    return values if stage.delay < 0 else values + load(numbers, stage.delay + j * stage.row_length + i)


@subroutine
def renew_margin(status: Any, rows: Floats, j: int, gap: float, s: float) -> float:
    """Make `gap` a neuron's margin at `s`, and return the position up to which the neuron is safe."""
    _, slope, size = spike_form(rows, j)
    speed = rows[SPEED, j] = max(status.greatest_slope - slope, slope - status.least_slope, SLOWEST)
    # What is held back covers the rounding of the margin and of the gap.
    rows[MARGIN, j] = (gap + speed * (s - status.read_at)) * (1 - 1e-9) - 4 * ROUNDING * size
    return status.read_at + rows[MARGIN, j] / speed


@subroutine
def postpone_search(numbers: Floats, walk: Walk, stage: Any, k: int, j: int, next_upstream: float) -> bool:
    """Renew a neuron's margin, and return whether that lasts until the next change upstream.

    Such a change would spoil the neuron's next crossing, so it is not worth seeking yet.
    """
    status, rows, s = walk.statuses[k], stage_rows(walk, k), walk.position[0].s
    found = walk.nodes[stage.first_node + j].found_at_update == status.updates
    if found or next_upstream >= 1 or not walk.position[0].started:
        return False
    value, slope, _ = spike_form(rows, j)
    gaps = full(rows, abs(stage.deadline - value - slope * s))
    for i in range(0, stage.inputs, LANES):
        ahead = arrival_tile(numbers, stage, rows, j, i) - value
        parting = heard_tile(numbers, stage, rows[SLOPE], j, i) - slope
        gaps = minimum(gaps, absolute(multiply_add(parting, s, ahead)))
    rows[DUE, j] = renew_margin(status, rows, j, smallest(gaps), s)
    return rows[DUE, j] > next_upstream


@subroutine
def next_crossing(
    numbers: Floats, stage: Any, rows: Floats, signs: Floats, j: int, node: Any, s: float
) -> tuple[float, float]:
    """Return where a neuron's state next changes if no form does, and its smallest gap at `s`."""
    value, slope, size = spike_form(rows, j)
    roots, inputs, gaps = full(rows, np.inf), full(rows, 0), full(rows, np.inf)
    spare_weight = rows[WEIGHT_SUM, j] * (1 - ROUNDING) - 2 * ROUNDING * rows[DRAIN, j]
    for i in range(0, stage.inputs, LANES):
        sign = load(signs, i)
        ahead = arrival_tile(numbers, stage, rows, j, i) - value
        closing = slope - heard_tile(numbers, stage, rows[SLOPE], j, i)
        gap = multiply_add(closing, -s, ahead)
        gaps = minimum(gaps, where_equal(sign, 0, np.inf, where_less(sign, 0, gap, 0 - gap)))
        approach = where_less(sign, 0, closing, where_equal(sign, 0, 0, 0 - closing))
        sizes = heard_tile(numbers, stage, rows[SIZE], j, i) + size
        root = where_less(sizes * ROUNDING, approach, ahead / closing, np.inf)
        if stage.drained:
            # An input without which the drain would win stays causal, however near the spike comes to it.
            root = where_less(sign, spare_weight, root, np.inf)
        inputs = where_less(root, roots, load(rows[INPUT_NUMBER], i), inputs)
        roots = minimum(root, roots)
    soonest, smallest_gap = smallest(roots), smallest(gaps)
    first = node.next_input = np.intp(smallest(where_equal(roots, soonest, inputs, stage.inputs)))
    factor = factor_of(numbers, stage, j, min(first, stage.inputs - 1))
    node.next_spread = (
        ROUNDING * (size + factor * rows[SIZE, first]) / abs(slope - factor * rows[SLOPE, first])
    )

    if stage.deadline < np.inf:
        side, tolerance = -1 if node.late else 1, ROUNDING * size
        smallest_gap = min(smallest_gap, side * (stage.deadline - value - slope * s))
        if side * slope > tolerance and (stage.deadline - value) / slope < soonest:
            soonest = (stage.deadline - value) / slope
            node.next_input, node.next_spread = DEADLINE, 2 * tolerance / abs(slope)
    return soonest, smallest_gap
