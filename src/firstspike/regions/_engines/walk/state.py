"""What the walk knows just after its current position `s`, and how a change reaches later stages."""

from typing import Any, NamedTuple

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import full, load, minimum, smallest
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

(
    # By input of a stage: its form `VALUE + s·SLOPE`, and the size of that.
    VALUE,
    SLOPE,
    SIZE,
    # The size that the running sums know of.
    SUMMED_SIZE,
    # The form that they know of, in a stage that can wait.
    KNOWN_VALUE,
    KNOWN_SLOPE,
    # By change since the stage last ran.
    VALUE_CHANGE,
    SLOPE_CHANGE,
    # By unit: running sums, and when it must be looked at next.
    VALUE_SUM,
    SLOPE_SUM,
    SIZE_SUM,
    WEIGHT_SUM,
    DUE,
    MARGIN,
    SPEED,
    DRAIN,
    # Scratch.
    FIRST_SCRATCH,
    SECOND_SCRATCH,
    THIRD_SCRATCH,
    FOURTH_SCRATCH,
    FIFTH_SCRATCH,
    ROW_COUNT,
) = range(22)

Level = tuple[float, float]
"""The constant and the slope of a form."""

REFRESH_AFTER = 48
"""Updates after which running sums are made anew, so that their drift stays below the tolerance."""
_SWAPS_FOR_A_VISIT = 8
"""A screen visits every swap of two arrivals. A few neurons with very many inputs are quicker without."""
_COSTLY_TO_MEASURE = 1 << 12
_WORTH_WAITING = 1 << 12
"""Both in synapses."""

PROGRESS = np.dtype(
    [
        ("soonest", np.float64),
        ("changes", np.int64),
        ("updates", np.int64),
        ("drift", np.int64),
        ("continuous", np.int64),
        ("has_silent_input", np.int64),
        # Whether it has run since its noise was traced.
        ("untraced", np.int64),
        # Whether float32 holds its weights. Deep networks are limited by the bytes that they read.
        ("narrow", np.int64),
        # Offsets into `synapses`, `narrow_synapses` and `orders`.
        ("by_unit", np.int64),
        ("by_input", np.int64),
        ("order", np.int64),
        # Whether its units are all the inputs of the next stage, in order, and of no other.
        ("chained", np.int64),
        # The least and the greatest slope of its inputs, and where the margins were last brought up to date.
        ("least_slope", np.float64),
        ("greatest_slope", np.float64),
        ("read_at", np.float64),
        # Whether `waiting` applies to it, and whether it has missed changes. Then how far its inputs had
        # strayed, where, and how fast they go on.
        ("can_wait", np.int64),
        ("is_behind", np.int64),
        ("strayed", np.float64),
        ("strayed_at", np.float64),
        ("straying", np.float64),
        # It rises when the stage has waited, and falls when it could not.
        ("patience", np.int64),
        # Of the sorted arrivals in a signed stage: how many are finite, whether any has just moved, when two
        # next swap, the spread of a swap at `s`, and the stretch in which no two are within rounding of one.
        ("arrived", np.int64),
        ("reordered", np.int64),
        ("next_swap", np.float64),
        ("swap_spread", np.float64),
        ("calm_from", np.float64),
        ("calm_until", np.float64),
        # Whether `screen` watches it, up to where it has, and whether the stage's slots are its own to trade.
        ("screened", np.int64),
        ("screened_until", np.float64),
        ("trades", np.int64),
        # A running mean of how far ahead the next swap is, once one has passed.
        ("swap_interval", np.float64),
        # Whether sizes are measured only where they could change the result.
        ("sparing", np.int64),
    ]
)
NODE = np.dtype(
    [
        ("members", np.uint64),
        ("state", np.uint64),
        ("first_reader", np.int64),
        ("end_reader", np.int64),
        ("late", np.int64),
        ("next_input", np.int64),
        ("next_spread", np.float64),
        ("found_at_update", np.int64),
    ]
)
POSITION = np.dtype(
    [
        ("s", np.float64),
        ("pattern", np.uint64),
        ("spread", np.float64),
        ("started", np.int64),
        # How many stages have their noise up to date.
        ("traced", np.int64),
        # How far the doubtful ties of this step reach along the line, or 0 if it has none.
        ("doubt", np.float64),
        # The stages from this one on are known to keep their states so long, unless an input changes.
        ("first_waiting", np.int64),
        ("waits_until", np.float64),
        # Whether a stage that had waited has run in this step.
        ("caught_up", np.int64),
        # The last change, and the test behind `spread` if its size is yet to be measured; else stage 0.
        ("changed_at", np.float64),
        ("unmeasured_stage", np.int64),
        ("unmeasured_node", np.int64),
        ("unmeasured_rank", np.int64),
        ("unmeasured_slope", np.float64),
    ]
)


class Walk(NamedTuple):
    position: np.ndarray
    progress: np.ndarray
    nodes: np.ndarray
    readers: Indices
    """Pairs (stage, input), grouped by the node that they read."""
    rows: Floats
    forms: Floats
    """`[5, nodes]`, as `noise` reads them."""
    noise: Floats
    changed: Indices
    listeners: Indices
    """By stage and input: in how many causal sets it is. For a signed stage, the unit in each slot."""
    synapses: Floats
    narrow_synapses: np.ndarray
    orders: np.ndarray
    prefix_keys: np.ndarray
    """Scratch: the sum of the keys of the arrivals before each rank."""


class Wiring(NamedTuple):
    """What all walks through one program start from."""

    progress: np.ndarray
    nodes: np.ndarray
    readers: Indices
    lengths: tuple[int, int, int]
    """Of `synapses`, `narrow_synapses` and `orders`."""


def wiring_of(program: Program) -> Wiring:
    stages = program.stages
    progress = np.zeros(len(stages), PROGRESS)
    progress["continuous"] = ~np.logical_or.accumulate((stages["kind"] == SIGNED) | (stages["jumps"] != 0))
    synapses = narrow_synapses = orders = 0
    # The positions of a convolution share their weights.
    shared: dict[int, Any] = {}
    for stage, own in zip(stages, progress, strict=True):
        if stage["kind"] < POSITIVE:
            continue
        units, inputs, delayed = stage["units"], stage["inputs"], max(stage["delay"], stage["factor"]) >= 0
        weights = program.numbers[stage["weight"] :][: units * stage["row_length"]]
        if own["continuous"]:
            own["by_unit"], synapses = synapses, synapses + len(weights)
        else:
            own["order"], orders = orders, orders + (inputs + 1) * (units if delayed else 1)
            own["screened"] = not delayed and _SWAPS_FOR_A_VISIT * units**2 >= inputs
            if not own["screened"]:
                continue
            if (first := shared.get(stage["weight"])) is not None:
                own["narrow"], own["by_input"], first["trades"] = first["narrow"], first["by_input"], False
                continue
            shared[stage["weight"]], own["trades"] = own, True
        with np.errstate(over="ignore"):
            own["narrow"] = stage["factor"] < 0 and (weights.astype(np.float32) == weights).all()
        by_input = (inputs + 1) * padded(units)
        if own["narrow"]:
            own["by_input"], narrow_synapses = narrow_synapses, narrow_synapses + by_input
        else:
            own["by_input"], synapses = synapses, synapses + by_input

    progress["sparing"] = progress["screened"] * (stages["units"] @ stages["taps"] > _COSTLY_TO_MEASURE)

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
    for stage, following, own in zip(stages, stages[1:], progress, strict=False):
        units = stage["first_node"] + np.arange(stage["units"])
        read = program.sources[following["first_source"] :][: following["inputs"]]
        own["chained"] = np.array_equal(read, units) and counts[units].max() == 1
    progress["can_wait"] = _able_to_wait(stages, progress)
    by_node = readers[program.sources.argsort(kind="stable")]
    return Wiring(progress, nodes, by_node, (synapses, narrow_synapses, orders))


def _able_to_wait(stages: np.ndarray, progress: np.ndarray) -> Mask:
    """The chain of positive stages at the end, without its first two: few of their inputs change at once."""
    is_mean = (stages["kind"] == POSITIVE) & (progress["continuous"] != 0) & (stages["drained"] == 0)
    is_last = np.append(stages["trailing"][1:], True) != 0
    is_link = is_mean & ((progress["chained"] != 0) | is_last) | (stages["trailing"] != 0)
    chain = np.flatnonzero(np.logical_and.accumulate(is_link[::-1])[::-1] & is_mean)[2:]
    able = np.zeros(len(stages), bool)
    able[chain] = stages["units"][chain] @ stages["taps"][chain] > _WORTH_WAITING
    return able


def begin(program: Program, wiring: Wiring, forms: Floats, sizes: Floats) -> Walk:
    stages, (synapses, narrow_synapses, orders) = program.stages, wiring.lengths
    # A block of a linear stage may start anywhere, and so end a tile later.
    width = padded(int(max(stages["inputs"].max(), stages["units"].max()))) + 2 * LANES
    # What a narrower stage does not touch takes no memory.
    rows = sparse_zeros(len(stages), ROW_COUNT, width)
    for own, (first, units, drained) in zip(
        rows, stages[["first_node", "units", "drained"]].tolist(), strict=True
    ):
        own[DUE, : padded(units)] = own[MARGIN, : padded(units)] = np.inf
        if drained:
            own[DRAIN, :units] = program.drains[first : first + units]
    by_node = np.zeros((5, len(wiring.nodes) + LANES))
    by_node[:Y_SLOPE, : len(forms)], by_node[CONSTANT_SIZE, : len(forms)] = forms.T, sizes.sum(1)
    given = wiring.nodes[: len(forms)]
    stage_of, input_of = wiring.readers[: given["end_reader"][-1]].T
    for row, entry in (VALUE, CONSTANT), (SLOPE, X_SLOPE), (SIZE, CONSTANT_SIZE):
        rows[stage_of, row, input_of] = by_node[entry, : len(forms)].repeat(
            given["end_reader"] - given["first_reader"]
        )
    return Walk(
        np.zeros(1, POSITION),
        wiring.progress.copy(),
        wiring.nodes.copy(),
        wiring.readers,
        rows,
        by_node,
        input_noise(program, sizes),
        sparse_zeros(len(stages), width, dtype=np.int64),
        sparse_zeros(len(stages), width, dtype=np.int64),
        aligned_zeros(synapses),
        aligned_zeros(narrow_synapses, dtype=np.float32),
        np.zeros(orders, np.uint32),
        np.zeros(stages["inputs"][stages["kind"] >= POSITIVE].max(initial=0) + 1, np.uint64),
    )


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
        k, i = np.uintp(walk.readers[reader, 0]), np.uintp(walk.readers[reader, 1])
        if value == walk.rows[k, VALUE, i] and slope == walk.rows[k, SLOPE, i] and walk.position[0].started:
            continue
        slot = np.uintp(walk.progress[k].changes)
        walk.progress[k].changes += 1
        walk.changed[k, slot] = i
        walk.rows[k, VALUE_CHANGE, slot] = value - walk.rows[k, VALUE, i]
        walk.rows[k, SLOPE_CHANGE, slot] = slope - walk.rows[k, SLOPE, i]
        walk.rows[k, VALUE, i], walk.rows[k, SLOPE, i], walk.rows[k, SIZE, i] = value, slope, size


@subroutine
def set_heard_weight(walk: Walk, stage: Any, own: Any, j: int, i: int, weight: float) -> None:
    """Weights lie by tile of units, then by input. A row of zeros after the last stands for the deadline."""
    place = own.by_input + (j // LANES * (stage.inputs + 1) + i) * LANES + j % LANES
    if own.narrow:
        walk.narrow_synapses[place] = weight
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
    """The sign of a form just after `s`, and the spread of its root if that is at `s`."""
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
    soonest = full(due, np.inf)
    for j in range(0, units, LANES):
        soonest = minimum(soonest, load(due, j))
    return smallest(soonest)
