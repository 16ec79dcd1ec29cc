"""This module holds what the walk knows just after its position `s`, and its tests for ties."""

from typing import Any, NamedTuple

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import full, load, minimum, smallest
from firstspike._runtime.views import matrix_at, view_subroutine
from firstspike._support.arrays import Floats, Indices
from firstspike.regions._engines.program import (
    LANES,
)
from firstspike.regions._engines.ties import is_doubtful, sign_of
from firstspike.regions._engines.walk.rows import LIST_COUNT

Level = tuple[float, float]
"""A level is the constant and the slope of a form."""

REFRESH_AFTER = 48
"""Running sums are made anew after this many updates, so that their rounding stays below the tolerance."""

BY_SUMS, BY_KINKS, BY_CROSSINGS, BY_SOLVING, BY_SCREENING, BY_TRACKING = range(6)
"""These methods are `linear`, `kinks`, `positive`, `signed` alone, `signed` with `screen`, and `tracking`."""

STATUS = np.dtype(
    [
        # Where the stage's matrices begin in `Walk.rows` and `Walk.lists`, and their shapes.
        ("rows_at", np.int64),
        ("lists_at", np.int64),
        ("row_count", np.int64),
        ("columns", np.int64),
        ("method", np.int64),
        # One more than the last stage that it reads.
        ("end_of_sources", np.int64),
        # The mean magnitude of its inputs, and how many of them have changed since that was worked out.
        ("mean_magnitude", np.float64),
        ("changes_since_mean", np.int64),
        # How far apart the weights of two inputs lie, in a bundle of a linear stage.
        ("bundle_stride", np.int64),
        # The earliest of its units' `DUE`.
        ("soonest", np.float64),
        # The number of its inputs that have changed since it last ran.
        ("changes", np.int64),
        # How often it has taken in changes: in all, and since its running sums were made anew.
        ("updates", np.int64),
        ("since_refresh", np.int64),
        # Whether no value up to this stage can jump.
        ("continuous", np.int64),
        ("has_silent_input", np.int64),
        # Whether it has run since its noise was traced.
        ("untraced", np.int64),
        # Whether float32 holds its weights. Deep networks are limited by the bytes that they read.
        ("is_float32", np.int64),
        # Offsets into `synapses` or `float32_synapses`, and into `orders` and `prefix_weights`.
        ("by_unit", np.int64),
        ("by_input", np.int64),
        ("order", np.int64),
        ("prefix_weights", np.int64),
        # Whether its units are all the inputs of the next stage, in order, and of no other.
        ("chained", np.int64),
        # The least and the greatest slope of its inputs, and where the margins were last brought up to date.
        ("least_slope", np.float64),
        ("greatest_slope", np.float64),
        ("read_at", np.float64),
        # Whether the stage may wait, as `waiting` explains, and whether it has missed changes by waiting.
        ("can_wait", np.int64),
        ("is_behind", np.int64),
        # The drift of a waiting stage's inputs, the position at which it was measured, and how fast it grows.
        ("drift", np.float64),
        ("drift_at", np.float64),
        ("drift_speed", np.float64),
        # This rises when the stage has waited and falls when it could not. Below zero it does not try.
        ("wait_budget", np.int64),
        # The number of a signed stage's arrivals that are finite, and whether their order has just changed.
        ("arrived", np.int64),
        ("reordered", np.int64),
        # Where two arrivals next swap, and the spread of a swap at `s`.
        ("next_swap", np.float64),
        ("swap_spread", np.float64),
        # Between these positions no two arrivals are within rounding of a swap.
        ("no_tie_from", np.float64),
        ("no_tie_until", np.float64),
        # Up to where `screen` has watched the stage.
        ("screened_until", np.float64),
        # Whether it may sort its slots, which it cannot if it shares their weights with other stages.
        ("sorts_slots", np.int64),
        # A running mean of the distance from one swap to the next.
        ("swap_interval", np.float64),
        # What tracking has cost the stage beyond what a screen would have, in passes over one tile.
        ("extra_passes", np.int64),
        # Whether sizes are measured only where they could change the result.
        ("measures_lazily", np.int64),
    ]
)
"""The walk keeps one status for each stage."""
NODE = np.dtype(
    [
        # The sum of the keys of a neuron's causal inputs, and the unit's term in the pattern hash.
        ("members", np.uint64),
        ("state", np.uint64),
        # The sum of the keys of all arrivals before a signed neuron's spike, even those without a weight.
        ("prefix_key", np.uint64),
        # The node's range in `Walk.readers`.
        ("first_reader", np.int64),
        ("end_reader", np.int64),
        # Whether a positive neuron fires only at its deadline.
        ("late", np.int64),
        # The input that it crosses next, that crossing's spread, and the stage's `updates` when it was found.
        ("next_input", np.int64),
        ("next_spread", np.float64),
        ("found_at_update", np.int64),
    ]
)
BUNDLE = np.dtype(
    [
        # The first input of the bundle, and its marks from that one on.
        ("first_input", np.int64),
        ("marks", np.uint64),
        # That input's runs which are still to be added, and where its weights begin in `Program.numbers`.
        ("next_run", np.int64),
        ("end_run", np.int64),
        ("first_weight", np.int64),
    ]
)
POSITION = np.dtype(
    [
        # The position, and the next float after it.
        ("s", np.float64),
        ("just_after", np.float64),
        # The hash of the pattern just after `s`, and the spread of this step's boundary.
        ("pattern", np.uint64),
        ("spread", np.float64),
        # Whether the first step is done, which finds all states from nothing.
        ("started", np.int64),
        # How many stages have their noise up to date.
        ("traced", np.int64),
        # How far the doubtful ties of this step reach along the line, or 0 if it has none.
        ("doubt", np.float64),
        # The stages from `first_waiting` on keep their states up to `waits_until`, unless an input changes.
        ("first_waiting", np.int64),
        ("waits_until", np.float64),
        # Whether a stage that had waited has run in this step.
        ("caught_up", np.int64),
        # Where the pattern last changed.
        ("changed_at", np.float64),
        # The test behind `spread`, if its size is yet to be measured. Otherwise the stage is 0.
        ("unmeasured_stage", np.int64),
        ("unmeasured_node", np.int64),
        ("unmeasured_rank", np.int64),
        ("unmeasured_slope", np.float64),
    ]
)


class Walk(NamedTuple):
    """These arrays are all that one walk changes."""

    position: np.ndarray
    statuses: np.ndarray
    group_due: Floats
    """For each group of 16 stages, this is the first position at which a step must look at them."""
    nodes: np.ndarray
    readers: Indices
    """Each pair (stage, input) reads one node. The pairs are grouped by that node."""
    rows: Floats
    lists: Indices
    """Each stage has a matrix in both arrays, which `stage_rows` and `stage_lists` return."""
    forms: Floats
    """The forms of all nodes have the shape `[5, nodes]`, as `noise` reads them."""
    noise: Floats
    input_changes: Floats
    pending: Floats
    """While a linear stage is updated, these hold the changes in value and slope of its inputs and units."""
    bundles: np.ndarray
    fresh_sums: Floats
    """A tile of a linear stage is summed anew in the middle of these rows of values, slopes and squares."""
    synapses: Floats
    float32_synapses: np.ndarray
    orders: np.ndarray
    """The inputs of each signed stage lie here in order of arrival, for each neuron if it has delays."""
    prefix_keys: np.ndarray
    """While a stage is screened, this holds the sum of the keys of the arrivals before each rank."""
    prefix_weights: Floats
    """A tracked stage keeps here, by rank and neuron, the sum of the weights that arrive before that rank."""


@view_subroutine
def stage_rows(walk: Walk, k: int) -> Floats:
    """Return the matrix of floats that stage `k` keeps."""
    status = walk.statuses[np.uintp(k)]
    return matrix_at(walk.rows, status.rows_at, status.row_count, status.columns)


@view_subroutine
def stage_lists(walk: Walk, k: int) -> Indices:
    """Return the matrix of integers that stage `k` keeps."""
    status = walk.statuses[np.uintp(k)]
    return matrix_at(walk.lists, status.lists_at, LIST_COUNT, status.columns)


@subroutine
def set_heard_weight(walk: Walk, stage: Any, status: Any, j: int, i: int, weight: float) -> None:
    """Store the weight from input `i` to unit or slot `j`.

    Weights lie by tile of units, then by input. A row of zeros after the last input stands for the deadline.
    """
    place = status.by_input + (j // LANES * (stage.inputs + 1) + i) * LANES + j % LANES
    if status.is_float32:
        walk.float32_synapses[place] = weight
    else:
        walk.synapses[place] = weight


@subroutine
def set_state(position: Any, node: Any, state: np.uint64, spread: float) -> None:
    """Change a unit's part of the pattern. `spread` is how far rounding may have moved this boundary."""
    if state != node.state:
        position.pattern ^= node.state ^ state
        node.state = state
        # The first change of a step is its cause; the others follow from it.
        if position.spread == 0:
            position.spread = spread


@subroutine
def sign_after(value: float, slope: float, size: float, s: float) -> tuple[int, float]:
    """Return the sign of a form just after `s`, and the spread of its root if that is at `s`."""
    tolerance = ROUNDING * size
    now, later = sign_of(value + slope * s, tolerance), sign_of(slope, tolerance)
    if now or not later:
        return now, 0.0
    return later, tolerance / abs(slope)


@subroutine
def is_surely_tied(test: Level, s: float, threshold: float, rise: float, arrival: Level) -> bool:
    """Say whether a potential ties with its threshold at an arrival, however small its size is measured.

    `test` is the threshold less the potential there, and `rise` is the slope of the potential.
    """
    least_size = threshold + abs(rise) * (abs(arrival[0]) + abs(arrival[1]))
    return abs(test[0] + test[1] * s) <= ROUNDING * max(least_size, (abs(test[0]) + abs(test[1])) / 4)


@subroutine
def note_doubt(position: Any, slope: float, size: float) -> None:
    """Record that a form of this slope and size has a tie at `s` that cannot be trusted."""
    tolerance = ROUNDING * size
    position.doubt = max(position.doubt, tolerance / abs(slope) if 0 < tolerance < abs(slope) else 1.0)


@subroutine
def check_tie(position: Any, value: float, slope: float, size: float, level: Level, scale: float) -> None:
    """Note a doubt if a form has a doubtful tie at `s`. The form subtracts values of about `level`."""
    sign, spread = sign_after(value, slope, size, position.s)
    if sign and not spread:
        return
    ignored = abs(value + slope * position.s) + (0.0 if sign else abs(slope))
    terms = abs(value) + abs(slope) + abs(level[0]) + abs(level[1])
    if is_doubtful(ignored, terms, level[0] + level[1] * position.s, scale):
        note_doubt(position, slope, size)


@subroutine
def earliest(due: Floats, units: int) -> float:
    """Return the first position at which one of the units is due."""
    soonest = full(due, np.inf)
    for j in range(0, units, LANES):
        soonest = minimum(soonest, load(due, j))
    return smallest(soonest)
