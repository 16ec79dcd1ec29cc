"""One spiking neuron in one cell: its causal set at a point, and the conditions under which that holds.

Write `L_S(t) = Σ_{j in S} w_j·(t − a_j) − drain·t`. Every condition compares some `L_S` with the threshold,
at an arrival or at the deadline.
"""

from typing import Any

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.short_loops import inlined_subroutine, short_subroutine
from firstspike._runtime.simd import (
    SHORT_LANES,
    full,
    load,
    load_short,
    maximum,
    multiply_add,
    store,
)
from firstspike._runtime.sorting import sort_indices
from firstspike.regions._engines.noise import (
    Terms,
    add_term,
    no_terms,
    potential_rounding,
    potential_sizes,
    store_noise,
)
from firstspike.regions._engines.polytopes.cell import (
    at_columns,
    locate,
    margins,
)
from firstspike.regions._engines.polytopes.state import CONSTANT_SIZE, SLOPE_SIZE, SLOPES, Searcher
from firstspike.regions._engines.polytopes.units import (
    CLIP,
    FAILS,
    FORK,
    HOLDS,
    at_inner_point,
    set_constant,
    set_form,
    set_sizes,
    size_at_inner_point,
    take_difference,
)
from firstspike.regions._engines.program import LANES, Program
from firstspike.regions._engines.ties import ALONG, CROSSES, INSIDE, OUTSIDE

Charge = tuple[Any, Terms, float, float]
"""Over some inputs: `Σ w·arrival`, its terms, `Σ w − drain` and `Σ |w| + drain`."""
_BELOW = -1


@short_subroutine
def gather(program: Program, own: Searcher, stage: Any, j: int) -> None:
    heard, count, row = own.heard, 0, j * stage.row_length
    for i in range(stage.inputs):
        source, weight = program.sources[stage.first_source + i], program.numbers[stage.weight + row + i]
        if weight and own.forms[source, 0] < np.inf:
            factor = program.numbers[stage.factor + row + i] if stage.factor >= 0 else 1.0
            store(heard.forms, count * LANES, load(own.forms, source * LANES) * factor)
            store(heard.noise, count * LANES, load(own.noise, source * LANES) * factor)
            if stage.delay >= 0:
                heard.forms[count, 0] += program.numbers[stage.delay + row + i]
                heard.forms[count, CONSTANT_SIZE] += program.numbers[stage.delay + row + i]
            heard.weights[count], heard.inputs[count] = weight, i
            count += 1
    store(heard.forms, count * LANES, full(heard.forms, 0))
    store(heard.noise, count * LANES, full(heard.forms, 0))
    heard.forms[count, 0], heard.forms[count, CONSTANT_SIZE] = stage.deadline, abs(stage.deadline)
    own.tops[0].heard = count
    own.tops[0].work += 16 * stage.inputs


@inlined_subroutine
def _rises(weight: float, magnitude: float) -> bool:
    return weight > ROUNDING * magnitude


@short_subroutine
def guess_causal_set(
    program: Program, own: Searcher, stage: Any, j: int, state: np.ndarray, leeway: float
) -> None:
    """At the inner point, with `leeway` times the usual allowance for ties."""
    heard, count, node = own.heard, own.tops[0].heard, stage.first_node + j
    for k in range(count):
        heard.times[k], heard.order[k] = at_inner_point(own, heard.forms[k]), k
    heard.times[count], heard.order[count] = stage.deadline, count
    sort_indices(heard.order[:count], heard.times)
    charge = size = program.levels[node]
    weight, magnitude, came = -program.drains[node], program.drains[node], 0
    while came < count:
        k = heard.order[came]
        time, own_size, own_weight = (
            heard.times[k],
            size_at_inner_point(own, heard.forms[k]),
            heard.weights[k],
        )
        slack = leeway * ROUNDING * (size + magnitude * own_size)
        if _rises(weight, magnitude) and charge - weight * time <= slack:
            break
        charge, size = charge + own_weight * time, size + abs(own_weight) * own_size
        weight, magnitude, came = weight + own_weight, magnitude + abs(own_weight), came + 1
    fires = _rises(weight, magnitude)
    if fires and stage.deadline < np.inf:
        fires = weight * stage.deadline - charge > leeway * ROUNDING * (
            size + magnitude * abs(stage.deadline)
        )
    for i in range(stage.inputs):
        state[i] = 0
    for rank in range(came if fires else 0):
        state[heard.inputs[heard.order[rank]]] = 1


@inlined_subroutine
def _charge(own: Searcher, drain: float) -> Charge:
    """Of the inputs that are `counted`."""
    heard = own.heard
    form, terms, weight, magnitude = full(heard.forms, 0), no_terms(heard.noise, drain), -drain, drain
    for k in range(own.tops[0].heard):
        if heard.counted[k]:
            own_weight = heard.weights[k]
            form = multiply_add(load(heard.forms, k * LANES), own_weight, form)
            terms = add_term(terms, own_weight, heard.noise, k, heard.forms[k, 0], heard.forms[k, SLOPES])
            weight, magnitude = weight + own_weight, magnitude + abs(own_weight)
    return form, terms, weight, magnitude


@inlined_subroutine
def _take_shortfall(own: Searcher, stage: Any, charge: Charge, threshold: float, k: int, sign: float) -> None:
    """Make the threshold less `L_S` at moment `k` the form in hand, times a sign."""
    (form, terms, weight, magnitude), heard, line = charge, own.heard, own.line
    store(line, 0, multiply_add(load(heard.forms, k * LANES), -weight, form) * sign)
    store(own.level, 0, load(heard.forms, k * LANES) * magnitude)
    line[0] += sign * threshold
    line[CONSTANT_SIZE], line[SLOPE_SIZE] = potential_sizes(
        terms, threshold, heard.noise, k, heard.forms[k, 0], heard.forms[k, SLOPES]
    )
    own.tops[0].scale = stage.scale * magnitude + threshold


@inlined_subroutine
def _count_causal(own: Searcher, state: np.ndarray) -> bool:
    """Returns whether any input is."""
    heard, fires = own.heard, False
    for k in range(own.tops[0].heard):
        heard.counted[k] = state[heard.inputs[k]]
        fires |= heard.counted[k] != 0
    return fires


@short_subroutine
def examine_causal_set(
    program: Program, own: Searcher, cell: Any, stage: Any, j: int, state: np.ndarray
) -> int:
    """Find a condition of the causal set that does not hold all over the cell, if there is one."""
    heard, count, node = own.heard, own.tops[0].heard, stage.first_node + j
    threshold, drain, timed = program.levels[node], program.drains[node], stage.deadline < np.inf
    fires = _count_causal(own, state)
    if fires and cell.resume < count + timed:
        charge = _charge(own, drain)
        for k in range(cell.resume, count + timed):
            causal = k < count and heard.counted[k] != 0
            _take_shortfall(own, stage, charge, threshold, k, 1.0 if causal else -1.0)
            place, cell.resume = locate(own, cell), k + 1
            # An arrival without which the drain would win is causal, however near the spike comes to it.
            strict = k == count or (causal and (not drain or _rises(charge[2] - heard.weights[k], charge[3])))
            if place == OUTSIDE or (place == ALONG and strict):
                return FAILS
            if place == CROSSES:
                return CLIP

    # Before the spike, the potential can peak only where inhibition arrives, or at the deadline.
    laid_out = False
    for at in range(count + (timed and not fires)):
        if not _is_summit(own, state, fires, at):
            continue
        if not laid_out:
            _lay_out_arrivals(own, count + timed)
            laid_out = True
        own.tops[0].scale = stage.scale
        if timed and not fires and at < count:
            take_difference(own, heard.forms, at, count, 1.0)
            if locate(own, cell) in (INSIDE, ALONG):
                continue
        verdict = _examine_peak(own, cell, stage, state, fires, at, threshold, drain)
        if verdict != HOLDS:
            return verdict
    return HOLDS


@inlined_subroutine
def _is_summit(own: Searcher, state: np.ndarray, fires: bool, k: int) -> bool:
    heard = own.heard
    return bool(k == own.tops[0].heard or (heard.weights[k] < 0 and (not fires or state[heard.inputs[k]])))


@short_subroutine
def _lay_out_arrivals(own: Searcher, count: int) -> None:
    heard = own.heard
    for k in range(count):
        for first in range(0, own.tops[0].columns + 1, SHORT_LANES):
            store(
                heard.values,
                k * heard.values.shape[1] + first,
                at_columns(own, heard.forms, k * LANES, first),
            )


@short_subroutine
def _examine_peak(
    own: Searcher,
    cell: Any,
    stage: Any,
    state: np.ndarray,
    fires: bool,
    at: int,
    threshold: float,
    drain: float,
) -> int:
    """Whether the potential stays below the threshold at one summit.

    It is convex there once the order of the summits is settled. Any order gives a bound on it, so the cell is
    cut by their order only if the bounds of two orders fail.
    """
    heard, reference, undecided, place = own.heard, own.tops[0].columns, -1, OUTSIDE
    for _ in range(2):
        column, place = _overshoot(own, cell, stage, state, fires, at, threshold, drain, reference)
        if column == _BELOW:
            return HOLDS
        if undecided >= 0:
            take_difference(own, heard.forms, at, undecided, 1.0)
            locate(own, cell)
            return FORK
        if reference < 0:
            break
        own.tops[0].scale = stage.scale
        for other in range(own.tops[0].heard + (stage.deadline < np.inf and not fires)):
            if other != at and _is_summit(own, state, fires, other):
                take_difference(own, heard.forms, at, other, 1.0)
                undecided = other if locate(own, cell) == CROSSES else undecided
        reference = column if undecided >= 0 else -1
    return CLIP if place == CROSSES else FAILS


@short_subroutine
def _overshoot(
    own: Searcher,
    cell: Any,
    stage: Any,
    state: np.ndarray,
    fires: bool,
    at: int,
    threshold: float,
    drain: float,
    reference: int,
) -> tuple[int, int]:
    """Seek a piece of a convex bound on the potential at a summit that passes or touches the threshold.

    The bound counts each excitation once it has arrived, and each inhibition that has at the column
    `reference`, or at the inner point if that is negative. Returns a column at which the piece is the bound,
    and the place of the cell against the threshold less the piece, which is left in hand.
    """
    heard, tops, values = own.heard, own.tops[0], own.heard.values
    width, marks = values.shape[1], heard.order
    reference = tops.columns if reference < 0 else reference
    size, slope_size, magnitude = threshold, 0.0, drain
    for k in range(tops.heard):
        listens = not fires or state[heard.inputs[k]] != 0
        marks[k] = (
            listens and k != at and (heard.weights[k] > 0 or values[k, reference] <= values[at, reference])
        )
        weight = abs(heard.weights[k]) * marks[k]
        size, slope_size = (
            size + weight * heard.forms[k, CONSTANT_SIZE],
            slope_size + weight * heard.forms[k, SLOPE_SIZE],
        )
        magnitude += weight
    size += magnitude * heard.forms[at, CONSTANT_SIZE]
    slope_size += magnitude * heard.forms[at, SLOPE_SIZE]
    for first in range(0, tops.columns + 1, SHORT_LANES):
        now = load_short(values, at * width + first)
        excess = (
            margins(own, size, slope_size, first) - load_short(own.outline, first) * threshold - now * drain
        )
        for k in range(tops.heard):
            floor = 0.0 if heard.weights[k] > 0 else -np.inf
            gap = maximum(now - load_short(values, k * width + first), floor)
            excess = multiply_add(gap, heard.weights[k] * marks[k], excess)
        store(heard.excess, first, excess)
    tops.work += tops.heard * (8 + tops.columns // 4)

    tried = False
    for column in range(tops.columns, -1, -1):
        if heard.excess[column] < 0:
            continue
        same = tried
        for k in range(tops.heard):
            counted = marks[k] != 0 and (heard.weights[k] < 0 or values[k, column] < values[at, column])
            same &= counted == (heard.counted[k] != 0)
            heard.counted[k] = counted
        if not same:
            charge, tried = _charge(own, drain), True
            _take_shortfall(own, stage, charge, threshold, at, 1.0)
            place = locate(own, cell)
            touches = at < tops.heard and (not drain or _rises(charge[2], charge[3]))
            if place != INSIDE and (place != ALONG or touches):
                return column, place
    return _BELOW, INSIDE


@short_subroutine
def settle_neuron(program: Program, own: Searcher, stage: Any, j: int, state: np.ndarray) -> None:
    node = stage.first_node + j
    if not _count_causal(own, state):
        set_constant(program, own, node, stage.deadline)
        return
    form, terms, weight, _ = _charge(own, program.drains[node])
    _, slopes = set_form(own, node, form / weight)
    own.forms[node, 0] += program.levels[node] / weight
    size, slope_size = potential_rounding(terms, program.levels[node], own.forms[node, 0], slopes)
    store_noise(program.draws, own.noise, node, terms, size, slope_size, 1 / weight)
    set_sizes(own, node)
