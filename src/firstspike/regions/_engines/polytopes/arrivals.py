"""These kernels gather what a neuron hears in a cell, within its window if the cell is bounded."""

from typing import Any

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.short_loops import inlined_subroutine, short_subroutine
from firstspike._runtime.simd import (
    SHORT_LANES,
    full,
    full_short,
    largest,
    load,
    load_short,
    maximum,
    minimum,
    multiply_add,
    smallest,
    store,
)
from firstspike.regions._engines.noise import Terms, add_term, no_terms
from firstspike.regions._engines.polytopes.cell import at_columns, margins
from firstspike.regions._engines.polytopes.state import (
    CONSTANT_SIZE,
    DROPPED,
    FOLDED,
    SLOPE_SIZE,
    SLOPES,
    UNDECIDED,
    Searcher,
)
from firstspike.regions._engines.program import LANES, Program
from firstspike.regions._engines.windows import SILENT_KEY, find_window, hear, is_folded, rank_again

Charge = tuple[Any, Terms, float, float]
"""A charge sums some arrivals. It holds `Σ w·arrival`, its terms, `Σ w − drain` and `Σ |w| + drain`."""
SIZES = 3
"""This row of `folded_charge` holds numbers. It ends with the sizes that the folded inputs have at most."""
_UNBOUNDED = -1


@short_subroutine
def gather(program: Program, searcher: Searcher, stage: Any, j: int) -> None:
    """Fill `heard` with the undecided arrivals at neuron `j` that have a weight and are not silent."""
    heard, tops, count, row = searcher.heard, searcher.tops[0], 0, j * stage.row_length
    weights, drain = program.numbers[stage.weight + row :], program.drains[stage.first_node + j]
    has_window = stage.windowed and max(stage.delay, stage.factor) < 0 and _rank(program, searcher, stage)
    tops.must_fire = tops.monotone = 0
    if has_window:
        _mark_inputs(searcher, stage, weights, program.levels[stage.first_node + j], drain)
    charge, sizes = (full(heard.forms, 0), no_terms(heard.noise, drain), -drain, drain), full(heard.forms, 0)
    for i in range(stage.inputs):
        mark = heard.marks[np.uintp(i)] if has_window else UNDECIDED
        source, weight = program.sources[np.uintp(stage.first_source + i)], weights[np.uintp(i)]
        if mark == DROPPED or not weight or searcher.forms[np.uintp(source), 0] == np.inf:
            heard.marks[np.uintp(i)] = DROPPED
            continue
        heard.marks[np.uintp(i)] = mark
        if mark == FOLDED:
            charge = with_arrival(charge, weight, searcher.forms, searcher.noise, source)
            sizes = multiply_add(load(searcher.forms, source * LANES), abs(weight), sizes)
            continue
        factor = program.numbers[stage.factor + row + i] if stage.factor >= 0 else 1.0
        store(heard.forms, count * LANES, load(searcher.forms, source * LANES) * factor)
        store(heard.noise, count * LANES, load(searcher.noise, source * LANES) * factor)
        if stage.delay >= 0:
            heard.forms[count, 0] += program.numbers[stage.delay + row + i]
            heard.forms[count, CONSTANT_SIZE] += program.numbers[stage.delay + row + i]
        heard.weights[count], heard.inputs[count] = weight, i
        count += 1
    store(heard.forms, count * LANES, full(heard.forms, 0))
    store(heard.noise, count * LANES, full(heard.forms, 0))
    heard.forms[count, 0], heard.forms[count, CONSTANT_SIZE] = stage.deadline, abs(stage.deadline)
    heard.inputs[count], tops.heard = stage.inputs, count
    tops.work += 4 * stage.inputs + 12 * count

    form, terms, weight, magnitude = charge
    kept = heard.folded_charge
    store(kept, 0, form)
    store(kept, LANES, terms[0])
    store(kept, 2 * LANES, terms[1])
    store(kept, SIZES * LANES, sizes)
    numbers = kept[SIZES]
    numbers[0], numbers[1], numbers[2], numbers[3] = terms[2:]
    numbers[4], numbers[5] = weight, magnitude


@inlined_subroutine
def folded_charge(searcher: Searcher) -> Charge:
    kept = searcher.heard.folded_charge
    numbers, noise, slope_noise = kept[SIZES], load_short(kept, LANES), load_short(kept, 2 * LANES)
    terms = noise, slope_noise, numbers[0], numbers[1], numbers[2], numbers[3]
    return load(kept, 0), terms, numbers[4], numbers[5]


@inlined_subroutine
def with_arrival(charge: Charge, weight: float, forms: np.ndarray, noise: np.ndarray, k: int) -> Charge:
    form = multiply_add(load(forms, k * LANES), weight, charge[0])
    terms = add_term(charge[1], weight, noise, k, forms[np.uintp(k), 0], forms[np.uintp(k), SLOPES])
    return form, terms, charge[2] + weight, charge[3] + abs(weight)


@short_subroutine
def _rank(program: Program, searcher: Searcher, stage: Any) -> bool:
    """Rank the stage's inputs, once for each cell. Return False if the cell is unbounded."""
    tops, forms, ranking = searcher.tops[0], searcher.forms, searcher.ranking
    if tops.ranked == stage.first_node:
        return bool(tops.ranks != _UNBOUNDED)
    tops.ranked, tops.ranks = stage.first_node, _UNBOUNDED
    for column in range(tops.columns):
        if not searcher.outline[0, column]:
            return False
    for i in range(stage.inputs):
        source = program.sources[np.uintp(stage.first_source + i)]
        form = forms[np.uintp(source)]
        low, high = full_short(forms, np.inf), full_short(forms, -np.inf)
        for first in range(0, tops.columns if form[0] < np.inf else 0, SHORT_LANES):
            values = at_columns(searcher, forms, source * LANES, first)
            margin = margins(searcher, form[CONSTANT_SIZE], form[SLOPE_SIZE], first)
            low, high = minimum(low, values - margin), maximum(high, values + margin)
        ranking.keys[np.uintp(i)] = min(smallest(low), SILENT_KEY)
        ranking.lates[np.uintp(i)] = largest(high) if form[0] < np.inf else np.inf
    tops.ranks = rank_again(ranking, searcher.orders[stage.first_source :][: stage.inputs], stage.deadline)
    tops.work += stage.inputs * (8 + tops.columns // 2)
    return True


@short_subroutine
def _mark_inputs(searcher: Searcher, stage: Any, weights: np.ndarray, threshold: float, drain: float) -> None:
    tops, ranking, marks = searcher.tops[0], searcher.ranking, searcher.heard.marks
    known = np.intp(0), -drain, threshold * (1 - 4 * ROUNDING), threshold * (1 + 4 * ROUNDING)
    heard, magnitude = hear(ranking, weights, tops.ranks, known, drain)
    tops.folded_until = -np.inf
    _, end, _ = window = find_window(ranking, weights, tops.ranks, heard, tops, magnitude, stage.deadline)
    tops.must_fire = end < tops.ranks or tops.monotone
    for i in range(np.uintp(stage.inputs)):
        marks[i] = DROPPED
    for rank in range(end):
        i = np.uintp(ranking.order[np.uintp(rank)])  # type: ignore[assignment]
        marks[i] = FOLDED if is_folded(ranking, window, heard[0], rank) else UNDECIDED
