"""A program's wiring says how each stage is updated and where its state lies. All walks start from it."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from firstspike._support.arrays import Floats, Indices, Mask
from firstspike.regions._engines.noise import input_noise
from firstspike.regions._engines.program import (
    CONSTANT,
    CONSTANT_SIZE,
    LANES,
    LINEAR,
    POSITIVE,
    SIGNED,
    X_SLOPE,
    Y_SLOPE,
    Program,
    aligned_zeros,
    padded,
    sparse_zeros,
    synapses,
)
from firstspike.regions._engines.walk.rows import (
    DRAIN,
    DUE,
    KINK_ROW_COUNT,
    LINEAR_ROW_COUNT,
    LIST_COUNT,
    MARGIN,
    REACH,
    ROW_COUNT,
    SIZE,
    SLOPE,
    VALUE,
)
from firstspike.regions._engines.walk.state import (
    BUNDLE,
    BY_CROSSINGS,
    BY_KINKS,
    BY_SCREENING,
    BY_SOLVING,
    BY_SUMS,
    BY_TRACKING,
    NODE,
    POSITION,
    STATUS,
    Walk,
)

_SWAPS_FOR_A_VISIT = 8
"""A screen visits every swap of two arrivals. A few neurons with very many inputs are quicker without."""
_WORTH_TRACKING = 64
"""A stage is tracked only if it has at least this many inputs."""
_COSTLY_TO_MEASURE = 1 << 12
"""In a network with more synapses than this, screened and tracked stages measure sizes lazily."""
_WORTH_WAITING = 1 << 12
"""The last stages of a positive chain may wait if together they have more synapses than this."""
_MOST_DENSE_ROWS = 1 << 25
"""Huge pages make a walk faster, but untouched rows then take memory. So they hold at most this many."""


class Wiring(NamedTuple):
    """These arrays are worked out once for a program, and each walk copies those that it changes."""

    statuses: np.ndarray
    nodes: np.ndarray
    readers: Indices
    unheard: Indices
    """No neuron has a weight from these pairs (stage, input), such as padding. They are held silent."""
    lengths: Counter[str]
    """The lengths of the arrays of a `Walk` that the stages divide among themselves, by name."""


def wiring_of(program: Program) -> Wiring:
    """Choose how each stage is updated, and list the readers of each node."""
    stages = program.stages
    statuses, lengths = np.zeros(len(stages), STATUS), Counter[str]()
    statuses["continuous"] = ~np.logical_or.accumulate((stages["kind"] == SIGNED) | (stages["jumps"] != 0))
    statuses["method"] = np.where(stages["kind"] == LINEAR, BY_SUMS, BY_KINKS)
    _lay_out_matrices(stages, statuses, lengths)
    for k, (first, inputs) in enumerate(stages[["first_source", "inputs"]].tolist()):
        read = program.sources[first:][:inputs]
        statuses["end_of_sources"][k] = stages["first_node"].searchsorted(read.max(initial=-1), "right")
    is_heard = _wire_neurons(program, statuses, lengths)
    is_costly = synapses(program) > _COSTLY_TO_MEASURE
    statuses["measures_lazily"] = np.isin(statuses["method"], (BY_SCREENING, BY_TRACKING)) & is_costly

    stage_of = np.repeat(np.arange(len(stages)), stages["inputs"])
    pairs = np.column_stack([stage_of, np.arange(len(stage_of)) - stages["first_source"][stage_of]])
    nodes, sources = np.zeros(len(program.keys), NODE), program.sources[is_heard]
    counts = np.bincount(sources, minlength=len(nodes))
    nodes["end_reader"] = counts.cumsum()
    nodes["first_reader"] = nodes["end_reader"] - counts
    for k in np.flatnonzero(stages["units"][:-1] == stages["inputs"][1:]).tolist():
        units = stages["first_node"][k] + np.arange(stages["units"][k])
        span = slice(stages["first_source"][k + 1], stages["first_source"][k + 1] + len(units))
        is_read_in_order = np.array_equal(program.sources[span], units) and is_heard[span].all()
        statuses["chained"][k] = is_read_in_order and counts[units].max() == 1
    statuses["can_wait"] = _able_to_wait(stages, statuses)
    return Wiring(statuses, nodes, pairs[is_heard][sources.argsort(kind="stable")], pairs[~is_heard], lengths)


def _lay_out_matrices(stages: np.ndarray, statuses: np.ndarray, lengths: Counter[str]) -> None:
    # A block of a linear stage may start anywhere, and so end a tile later.
    columns = statuses["columns"] = (-(-np.maximum(stages["inputs"], stages["units"]) // LANES) + 2) * LANES
    kinds = [stages["kind"] == LINEAR, stages["kind"] < POSITIVE]
    statuses["row_count"] = np.select(kinds, [LINEAR_ROW_COUNT, KINK_ROW_COUNT], ROW_COUNT)
    for name, sizes in ("rows", statuses["row_count"] * columns), ("lists", LIST_COUNT * columns):
        statuses[f"{name}_at"], lengths[name] = sizes.cumsum() - sizes, int(sizes.sum())


def _wire_neurons(program: Program, statuses: np.ndarray, lengths: Counter[str]) -> Mask:
    """Give each spiking stage its method and its room. Return which of the program's sources are heard."""

    def reserve(name: str, length: int) -> int:
        lengths[name] += length
        return lengths[name] - length

    is_heard = np.ones(len(program.sources), bool)
    # The positions of a convolution share their weights.
    first_with: dict[int, tuple[Any, Any]] = {}
    in_bulk = _changed_in_bulk(program.stages, statuses)
    for stage, status, is_changed_in_bulk in zip(program.stages, statuses, in_bulk, strict=True):
        if stage["kind"] < POSITIVE:
            continue
        units, inputs = stage["units"], stage["inputs"]
        weights = program.numbers[stage["weight"] :][: units * stage["row_length"]].reshape(units, -1)
        if status["continuous"]:
            status["method"], status["by_unit"] = BY_CROSSINGS, reserve("synapses", weights.size)
        elif max(stage["delay"], stage["factor"]) >= 0:
            status["method"], status["order"] = BY_SOLVING, reserve("orders", (inputs + 1) * units)
        else:
            status["order"] = reserve("orders", inputs + 1)
            first, columns = first_with.setdefault(stage["weight"], (status, weights[:, :inputs].any(0)))
            status["method"] = (
                _signed_method(stage, is_changed_in_bulk) if first is status else first["method"]
            )
            status["sorts_slots"] = first["sorts_slots"] = first is status
            if status["method"] == BY_TRACKING:
                status["prefix_weights"] = reserve("prefix_weights", inputs * padded(units) + padded(units))
                is_heard[stage["first_source"] :][:inputs] = columns
            if first is not status:
                status["is_float32"], status["by_input"] = first["is_float32"], first["by_input"]
                continue
        if status["method"] != BY_SOLVING:
            with np.errstate(over="ignore"):
                status["is_float32"] = stage["factor"] < 0 and (weights.astype(np.float32) == weights).all()
            array = "float32_synapses" if status["is_float32"] else "synapses"
            status["by_input"] = reserve(array, (inputs + 1) * padded(units))
    return is_heard


def _changed_in_bulk(stages: np.ndarray, statuses: np.ndarray) -> Mask:
    """Mark the stages after a dense spiking one that hears spikes. One change there moves most spikes."""
    source, is_spiking = statuses["end_of_sources"] - 1, stages["kind"] >= POSITIVE
    hears_spikes = np.logical_or.accumulate(is_spiking)[source] & (source >= 0)
    return (is_spiking & hears_spikes)[source] & hears_spikes & (stages["units"][source] == stages["inputs"])


def _signed_method(stage: Any, is_changed_in_bulk: bool) -> int:
    """Choose the method for signed neurons that share their arrivals.

    Tracking makes swaps and single changes cheap. A screen is quicker if most inputs change at once.
    """
    can_screen = _SWAPS_FOR_A_VISIT * stage["units"] ** 2 >= stage["inputs"]
    if (
        stage["inputs"] >= _WORTH_TRACKING
        and not stage["drained"]
        and not (can_screen and is_changed_in_bulk)
    ):
        return BY_TRACKING
    return BY_SCREENING if can_screen else BY_SOLVING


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
    stages, lengths, columns = program.stages, wiring.lengths, wiring.statuses["columns"]
    by_node = aligned_zeros(5, padded(len(wiring.nodes)) + LANES)
    by_node[:Y_SLOPE, : len(forms)], by_node[CONSTANT_SIZE, : len(forms)] = forms.T, sizes.sum(1)
    return Walk(
        position=np.zeros(1, POSITION),
        statuses=wiring.statuses.copy(),
        group_due=np.zeros(padded(len(stages)) // LANES),
        nodes=wiring.nodes.copy(),
        readers=wiring.readers,
        rows=_starting_rows(program, wiring, by_node[:, : len(forms)]),
        lists=sparse_zeros(lengths["lists"], dtype=np.int64),
        forms=by_node,
        noise=input_noise(program, sizes),
        input_changes=aligned_zeros(2, int(columns.max())),
        pending=aligned_zeros(2, int(columns.max())),
        bundles=np.zeros(columns.max(), BUNDLE),
        fresh_sums=aligned_zeros(3, 3 * LANES),
        synapses=aligned_zeros(lengths["synapses"]),
        float32_synapses=aligned_zeros(lengths["float32_synapses"], dtype=np.float32),
        orders=np.zeros(lengths["orders"], np.uint32),
        prefix_keys=np.zeros(stages["inputs"][stages["kind"] >= POSITIVE].max(initial=0) + 1, np.uint64),
        prefix_weights=aligned_zeros(lengths["prefix_weights"]),
    )


def _starting_rows(program: Program, wiring: Wiring, given: Floats) -> Floats:
    """Lay out the rows of all stages, with the forms that are `given` for the input nodes."""
    starts, columns = wiring.statuses["rows_at"], wiring.statuses["columns"]
    length, spiking = wiring.lengths["rows"], program.stages["kind"] >= POSITIVE
    rows = sparse_zeros(length) if length > _MOST_DENSE_ROWS else aligned_zeros(length)
    neurons = program.stages[["first_node", "units"]][spiking].tolist()
    for start, length, (first, units) in zip(starts[spiking], columns[spiking], neurons, strict=True):
        matrix = rows[start:][: ROW_COUNT * length].reshape(ROW_COUNT, length)
        matrix[(DUE, MARGIN, REACH), : padded(units)] = np.inf
        matrix[DRAIN, :units] = program.drains[first : first + units]
    nodes = wiring.nodes[: given.shape[1]]
    stage_of, input_of = wiring.readers[: nodes["end_reader"][-1]].T
    for row, entry in (VALUE, CONSTANT), (SLOPE, X_SLOPE), (SIZE, CONSTANT_SIZE):
        places = starts[stage_of] + row * columns[stage_of] + input_of
        rows[places] = given[entry].repeat(nodes["end_reader"] - nodes["first_reader"])
    stage_of, input_of = wiring.unheard.T
    rows[starts[stage_of] + VALUE * columns[stage_of] + input_of] = np.inf
    return rows
