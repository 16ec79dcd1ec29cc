"""These kernels compute weighted sums, hinges and maxima on one cell."""

from typing import Any

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.short_loops import inlined_subroutine, short_subroutine
from firstspike._runtime.simd import full, load, multiply_add, store
from firstspike.regions._engines.noise import add_term, measured_sizes, no_terms, store_noise, sum_rounding
from firstspike.regions._engines.polytopes.cell import locate
from firstspike.regions._engines.polytopes.state import CONSTANT_SIZE, SLOPE_SIZE, SLOPES, Searcher
from firstspike.regions._engines.program import LANES, Program
from firstspike.regions._engines.ties import ALONG, CROSSES, INSIDE, OUTSIDE

HOLDS, FAILS, CLIP, FORK = range(4)
"""Testing a state on a cell gives one of these verdicts.

The state `HOLDS` all over the cell, or `FAILS` everywhere. Otherwise the cut crosses the cell. After `CLIP`
the state can hold only where the cut is positive, and after `FORK` on both sides.
"""


@inlined_subroutine
def set_form(searcher: Searcher, node: int, form: Any) -> tuple[float, float]:
    """Store a node's form, and return the magnitudes of its constant and of its slopes."""
    store(searcher.forms, node * LANES, form)
    slopes = 0.0
    for axis in range(1, searcher.tops[0].size):
        slopes += abs(searcher.forms[np.uintp(node), np.uintp(axis)])
    searcher.forms[np.uintp(node), SLOPES] = slopes
    return abs(searcher.forms[np.uintp(node), 0]), slopes


@inlined_subroutine
def set_sizes(searcher: Searcher, node: int) -> None:
    """Set the two sizes of a node's form from the node's noise."""
    form, (size, slope_size) = searcher.forms[np.uintp(node)], measured_sizes(searcher.noise, node)
    form[CONSTANT_SIZE], form[SLOPE_SIZE] = size + abs(form[0]), slope_size + form[SLOPES]


@inlined_subroutine
def set_constant(program: Program, searcher: Searcher, node: int, value: float) -> None:
    """Give a node a constant value. The value `+inf` stands for silence."""
    size = abs(value) if value < np.inf else 0.0
    store(searcher.forms, node * LANES, full(searcher.forms, 0))
    searcher.forms[np.uintp(node), 0], searcher.forms[np.uintp(node), CONSTANT_SIZE] = value, size
    store_noise(program.draws, searcher.noise, node, no_terms(searcher.noise), size, 0.0, 1.0)


@inlined_subroutine
def copy_node(searcher: Searcher, source: int, node: int) -> None:
    store(searcher.forms, node * LANES, load(searcher.forms, source * LANES))
    store(searcher.noise, node * LANES, load(searcher.noise, source * LANES))


@inlined_subroutine
def at_inner_point(searcher: Searcher, form: np.ndarray) -> float:
    value, column = 0.0, np.uintp(searcher.tops[0].columns)
    for axis in range(searcher.tops[0].size):
        value += form[np.uintp(axis)] * searcher.outline[np.uintp(axis), column]
    return value


@inlined_subroutine
def size_at_inner_point(searcher: Searcher, form: np.ndarray) -> float:
    norm, column = 0.0, np.uintp(searcher.tops[0].columns)
    for axis in range(1, searcher.tops[0].size):
        norm += abs(searcher.outline[np.uintp(axis), column])
    return float(form[CONSTANT_SIZE] + form[SLOPE_SIZE] * norm)


@short_subroutine
def take_difference(searcher: Searcher, forms: np.ndarray, first: int, second: int, sign: float) -> None:
    """Set the cut to `sign` times the difference of two forms."""
    store(searcher.cut, 0, (load(forms, first * LANES) - load(forms, second * LANES)) * sign)
    store(searcher.level, 0, load(forms, first * LANES))
    searcher.cut[CONSTANT_SIZE] = forms[first, CONSTANT_SIZE] + forms[second, CONSTANT_SIZE]
    searcher.cut[SLOPE_SIZE] = forms[first, SLOPE_SIZE] + forms[second, SLOPE_SIZE]


@short_subroutine
def apply_linear(program: Program, searcher: Searcher, stage: Any) -> None:
    forms = searcher.forms
    noise = searcher.noise
    numbers = program.numbers
    rows = searcher.term_rows
    nodes = searcher.term_nodes
    for block in range(stage.units // stage.width):
        count, first = 0, stage.weight + block % stage.groups * stage.taps * stage.row_length
        for tap in range(stage.taps):
            i = program.patches[stage.first_patch + block * stage.taps + tap]
            if i >= 0:
                source = program.sources[stage.first_source + i]
                rows[count], nodes[count] = first + tap * stage.row_length, source
                count += forms[source, CONSTANT_SIZE] + forms[source, SLOPE_SIZE] != 0
        for j in range(stage.width):
            node, form, terms = stage.first_node + block * stage.width + j, full(forms, 0), no_terms(noise)
            for k in range(count):
                weight, source = numbers[np.uintp(rows[np.uintp(k)] + j)], nodes[np.uintp(k)]
                form = multiply_add(load(forms, source * LANES), weight, form)
                value, slopes = forms[np.uintp(source), 0], forms[np.uintp(source), SLOPES]
                terms = add_term(terms, weight, noise, source, value, slopes)
            _, slopes = set_form(searcher, node, form)
            forms[node, 0] += program.levels[node]
            size, slope_size = sum_rounding(terms, program.level_sizes[node], abs(forms[node, 0]), slopes)
            store_noise(program.draws, noise, node, terms, size, slope_size, 1.0)
            set_sizes(searcher, node)
        searcher.tops[0].work += 4 * (count + 8) * stage.width


@short_subroutine
def examine_hinge(
    program: Program, searcher: Searcher, cell: Any, stage: Any, j: int, state: np.ndarray
) -> int:
    source, node = program.sources[stage.first_source + j], stage.first_node + j
    place = INSIDE
    if searcher.forms[source, 0] < np.inf:
        store(searcher.cut, 0, load(searcher.forms, source * LANES))
        store(searcher.level, 0, full(searcher.level, 0))
        searcher.cut[0] = searcher.cut[0] + program.levels[node] - stage.knot
        searcher.cut[CONSTANT_SIZE] += program.level_sizes[node] + abs(stage.knot)
        place = locate(searcher, cell)
    state[0] = place == INSIDE
    return FORK if place == CROSSES else HOLDS


@short_subroutine
def settle_hinge(program: Program, searcher: Searcher, stage: Any, j: int, on: bool) -> None:
    source, node = program.sources[stage.first_source + j], stage.first_node + j
    slope = stage.on_slope if on else program.off_slopes[node]
    if not slope or searcher.forms[source, 0] == np.inf:
        set_constant(program, searcher, node, np.inf if slope else stage.rest)
    elif slope == 1 and not program.levels[node] and not stage.lift:
        copy_node(searcher, source, node)
    else:
        _, slopes = set_form(searcher, node, load(searcher.forms, source * LANES) * slope)
        searcher.forms[node, 0] = slope * (searcher.forms[source, 0] + program.levels[node]) + stage.lift
        size = abs(searcher.forms[node, 0]) + abs(slope) * program.level_sizes[node] + stage.lift
        terms = add_term(no_terms(searcher.noise), slope, searcher.noise, source, 0.0, 0.0)
        store_noise(program.draws, searcher.noise, node, terms, size, slopes, 1.0)
        set_sizes(searcher, node)


@short_subroutine
def guess_winner(
    searcher: Searcher, stage: Any, sources: np.ndarray, state: np.ndarray, tie_factor: float
) -> None:
    """Find the winner of a maximum or minimum at the inner point. Silence is later than any time."""
    winner, best, best_size = 0, -np.inf, 0.0
    for tap in range(stage.taps):
        form = searcher.forms[sources[tap]]
        score, size = stage.sign * at_inner_point(searcher, form), size_at_inner_point(searcher, form)
        if score > best + tie_factor * ROUNDING * (size + best_size):
            winner, best, best_size = tap, score, size
        state[tap] = 0
    state[winner] = 1


@inlined_subroutine
def winner_of(state: np.ndarray) -> int:
    winner = 0
    while not state[winner]:
        winner += 1
    return winner


@short_subroutine
def examine_winner(searcher: Searcher, cell: Any, stage: Any, sources: np.ndarray, state: np.ndarray) -> int:
    winner = winner_of(state)
    for tap in range(cell.resume, stage.taps if searcher.forms[sources[winner], 0] < np.inf else 0):
        if tap != winner and searcher.forms[sources[tap], 0] < np.inf:
            take_difference(searcher, searcher.forms, sources[winner], sources[tap], stage.sign)
            place = locate(searcher, cell)
            if place == OUTSIDE or (place == ALONG and tap < winner):
                return FAILS
            if place == CROSSES:
                cell.resume = tap + 1
                return CLIP
    return HOLDS
