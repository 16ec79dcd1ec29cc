"""This module holds what the walk knows just after its position `s`, and passes on its changes."""

from typing import Any, NamedTuple

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import full, load, minimum, smallest
from firstspike._runtime.views import matrix_at, view_subroutine
from firstspike._support.arrays import Floats, Indices, Mask
from firstspike.regions._engines.noise import input_noise
from firstspike.regions._engines.program import (
    CONSTANT,
    CONSTANT_SIZE,
    LANES,
    POSITIVE,
    SIGNED,
    X_SLOPE,
    Y_SLOPE,
    Program,
    aligned_zeros,
    padded,
    sparse_zeros,
)
from firstspike.regions._engines.ties import is_doubtful, sign_of
from firstspike.regions._engines.walk.rows import (
    CHANGED,
    DRAIN,
    DUE,
    LIST_COUNT,
    MARGIN,
    REACH,
    ROW_COUNT,
    SIZE,
    SLOPE,
    SLOPE_CHANGE,
    VALUE,
    VALUE_CHANGE,
)

Level = tuple[float, float]
"""A level is the constant and the slope of a form."""

REFRESH_AFTER = 48
"""Running sums are made anew after this many updates, so that their rounding stays below the tolerance."""
_SWAPS_FOR_A_VISIT = 8
"""A screen visits every swap of two arrivals. A few neurons with very many inputs are quicker without."""
_COSTLY_TO_MEASURE = 1 << 12
"""In a network with more synapses than this, screened stages measure sizes lazily."""
_WORTH_WAITING = 1 << 12
"""The last stages of a positive chain may wait if together they have more synapses than this."""

STATUS = np.dtype(
    [
        # Where the stage's matrices begin in `Walk.rows` and `Walk.lists`, and the length of their rows.
        ("first_column", np.int64),
        ("columns", np.int64),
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
        # Offsets into `synapses` or `float32_synapses`, and into `orders`.
        ("by_unit", np.int64),
        ("by_input", np.int64),
        ("order", np.int64),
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
        # Whether `screen` watches the stage, and up to where it has.
        ("screened", np.int64),
        ("screened_until", np.float64),
        # Whether it may sort its slots, which it cannot if it shares their weights with other stages.
        ("sorts_slots", np.int64),
        # A running mean of the distance from one swap to the next.
        ("swap_interval", np.float64),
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
POSITION = np.dtype(
    [
        ("s", np.float64),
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
    nodes: np.ndarray
    readers: Indices
    """Each pair (stage, input) reads one node. The pairs are grouped by that node."""
    rows: Floats
    lists: Indices
    """Each stage has a matrix in both arrays, which `stage_rows` and `stage_lists` return."""
    forms: Floats
    """The forms of all nodes have the shape `[5, nodes]`, as `noise` reads them."""
    noise: Floats
    synapses: Floats
    float32_synapses: np.ndarray
    orders: np.ndarray
    """The inputs of each signed stage lie here in order of arrival, for each neuron if it has delays."""
    prefix_keys: np.ndarray
    """While a stage is screened, this holds the sum of the keys of the arrivals before each rank."""


class Wiring(NamedTuple):
    """All walks through one program start from the same wiring."""

    statuses: np.ndarray
    nodes: np.ndarray
    readers: Indices
    lengths: tuple[int, int, int]
    """These are the lengths of `synapses`, `float32_synapses` and `orders`."""


def wiring_of(program: Program) -> Wiring:
    """Choose how each stage is updated, and list the readers of each node."""
    stages = program.stages
    statuses = np.zeros(len(stages), STATUS)
    statuses["continuous"] = ~np.logical_or.accumulate((stages["kind"] == SIGNED) | (stages["jumps"] != 0))
    # A block of a linear stage may start anywhere, and so end a tile later.
    statuses["columns"] = (-(-np.maximum(stages["inputs"], stages["units"]) // LANES) + 2) * LANES
    statuses["first_column"] = statuses["columns"].cumsum() - statuses["columns"]
    synapses = float32_synapses = orders = 0
    # The positions of a convolution share their weights.
    shared: dict[int, Any] = {}
    for stage, status in zip(stages, statuses, strict=True):
        if stage["kind"] < POSITIVE:
            continue
        units, inputs, delayed = stage["units"], stage["inputs"], max(stage["delay"], stage["factor"]) >= 0
        weights = program.numbers[stage["weight"] :][: units * stage["row_length"]]
        if status["continuous"]:
            status["by_unit"], synapses = synapses, synapses + len(weights)
        else:
            status["order"], orders = orders, orders + (inputs + 1) * (units if delayed else 1)
            status["screened"] = not delayed and _SWAPS_FOR_A_VISIT * units**2 >= inputs
            if not status["screened"]:
                continue
            if (first := shared.get(stage["weight"])) is not None:
                status["is_float32"], status["by_input"], first["sorts_slots"] = (
                    first["is_float32"],
                    first["by_input"],
                    False,
                )
                continue
            shared[stage["weight"]], status["sorts_slots"] = status, True
        with np.errstate(over="ignore"):
            status["is_float32"] = stage["factor"] < 0 and (weights.astype(np.float32) == weights).all()
        by_input = (inputs + 1) * padded(units)
        if status["is_float32"]:
            status["by_input"], float32_synapses = float32_synapses, float32_synapses + by_input
        else:
            status["by_input"], synapses = synapses, synapses + by_input

    statuses["measures_lazily"] = statuses["screened"] * (
        stages["units"] @ stages["taps"] > _COSTLY_TO_MEASURE
    )

    readers = np.column_stack(
        [
            np.repeat(np.arange(len(stages)), stages["inputs"]),
            np.arange(len(program.sources)) - np.repeat(stages["first_source"], stages["inputs"]),
        ]
    )
    nodes = np.zeros(len(program.keys), NODE)
    counts = np.bincount(program.sources, minlength=len(nodes))
    nodes["end_reader"] = counts.cumsum()
    nodes["first_reader"] = nodes["end_reader"] - counts
    for stage, following, status in zip(stages, stages[1:], statuses, strict=False):
        units = stage["first_node"] + np.arange(stage["units"])
        read = program.sources[following["first_source"] :][: following["inputs"]]
        status["chained"] = np.array_equal(read, units) and counts[units].max() == 1
    statuses["can_wait"] = _able_to_wait(stages, statuses)
    by_node = readers[program.sources.argsort(kind="stable")]
    return Wiring(statuses, nodes, by_node, (synapses, float32_synapses, orders))


def _able_to_wait(stages: np.ndarray, statuses: np.ndarray) -> Mask:
    """Mark the chain of positive stages at the end, except its first two, where few inputs change at once."""
    is_mean = (stages["kind"] == POSITIVE) & (statuses["continuous"] != 0) & (stages["drained"] == 0)
    is_last = np.append(stages["trailing"][1:], True) != 0
    is_link = is_mean & ((statuses["chained"] != 0) | is_last) | (stages["trailing"] != 0)
    chain = np.flatnonzero(np.logical_and.accumulate(is_link[::-1])[::-1] & is_mean)[2:]
    able = np.zeros(len(stages), bool)
    able[chain] = stages["units"][chain] @ stages["taps"][chain] > _WORTH_WAITING
    return able


def begin(program: Program, wiring: Wiring, forms: Floats, sizes: Floats) -> Walk:
    """Return a walk that has yet to take its first step, from the forms and sizes of the input nodes."""
    stages, (synapses, float32_synapses, orders) = program.stages, wiring.lengths
    starts, columns = wiring.statuses["first_column"], wiring.statuses["columns"]
    # The rows that a stage does not touch take no memory.
    rows = sparse_zeros(ROW_COUNT * int(columns.sum()))
    for start, length, (first, units, drained) in zip(
        starts.tolist(), columns.tolist(), stages[["first_node", "units", "drained"]].tolist(), strict=True
    ):
        matrix = rows[ROW_COUNT * start :][: ROW_COUNT * length].reshape(ROW_COUNT, length)
        matrix[DUE, : padded(units)] = matrix[MARGIN, : padded(units)] = matrix[REACH, : padded(units)] = (
            np.inf
        )
        if drained:
            matrix[DRAIN, :units] = program.drains[first : first + units]
    by_node = np.zeros((5, len(wiring.nodes) + LANES))
    by_node[:Y_SLOPE, : len(forms)], by_node[CONSTANT_SIZE, : len(forms)] = forms.T, sizes.sum(1)
    given = wiring.nodes[: len(forms)]
    stage_of, input_of = wiring.readers[: given["end_reader"][-1]].T
    for row, entry in (VALUE, CONSTANT), (SLOPE, X_SLOPE), (SIZE, CONSTANT_SIZE):
        places = ROW_COUNT * starts[stage_of] + row * columns[stage_of] + input_of
        rows[places] = by_node[entry, : len(forms)].repeat(given["end_reader"] - given["first_reader"])
    return Walk(
        np.zeros(1, POSITION),
        wiring.statuses.copy(),
        wiring.nodes.copy(),
        wiring.readers,
        rows,
        sparse_zeros(LIST_COUNT * int(columns.sum()), dtype=np.int64),
        by_node,
        input_noise(program, sizes),
        aligned_zeros(synapses),
        aligned_zeros(float32_synapses, dtype=np.float32),
        np.zeros(orders, np.uint32),
        np.zeros(stages["inputs"][stages["kind"] >= POSITIVE].max(initial=0) + 1, np.uint64),
    )


@view_subroutine
def stage_rows(walk: Walk, k: int) -> Floats:
    """Return the matrix of floats that stage `k` keeps."""
    status = walk.statuses[np.uintp(k)]
    return matrix_at(walk.rows, ROW_COUNT * status.first_column, ROW_COUNT, status.columns)


@view_subroutine
def stage_lists(walk: Walk, k: int) -> Indices:
    """Return the matrix of integers that stage `k` keeps."""
    status = walk.statuses[np.uintp(k)]
    return matrix_at(walk.lists, LIST_COUNT * status.first_column, LIST_COUNT, status.columns)


@subroutine
def publish(walk: Walk, number: int, value: float, slope: float, size: float) -> None:
    """Tell the stages that read a node of its new form. A node publishes at most once a step."""
    node, column = walk.nodes[number], np.uintp(number)
    walk.forms[CONSTANT, column], walk.forms[X_SLOPE, column], walk.forms[CONSTANT_SIZE, column] = (
        value,
        slope,
        size,
    )
    for reader in range(np.uintp(node.first_reader), np.uintp(node.end_reader)):
        k, i = walk.readers[reader, 0], np.uintp(walk.readers[reader, 1])
        rows, status = stage_rows(walk, k), walk.statuses[np.uintp(k)]
        if value == rows[VALUE, i] and slope == rows[SLOPE, i] and walk.position[0].started:
            continue
        slot = np.uintp(status.changes)
        status.changes += 1
        stage_lists(walk, k)[CHANGED, slot] = i
        rows[VALUE_CHANGE, slot] = value - rows[VALUE, i]
        rows[SLOPE_CHANGE, slot] = slope - rows[SLOPE, i]
        rows[VALUE, i], rows[SLOPE, i], rows[SIZE, i] = value, slope, size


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
