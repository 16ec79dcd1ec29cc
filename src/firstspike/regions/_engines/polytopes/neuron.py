"""These kernels guess a neuron's causal set at a point, and test whether that set holds all over a cell.

Write `L_S(t) = Σ_{j in S} w_j·(t − a_j) − drain·t`. Every condition compares some `L_S` with the threshold,
at an arrival or at the deadline.
"""

from typing import Any

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.short_loops import inlined_subroutine, short_subroutine
from firstspike._runtime.simd import (
    SHORT_LANES,
    load,
    load_short,
    maximum,
    multiply_add,
    store,
)
from firstspike._runtime.sorting import sort_indices
from firstspike.regions._engines.noise import (
    potential_rounding,
    potential_sizes,
    store_noise,
)
from firstspike.regions._engines.polytopes.arrivals import SIZES, Charge, folded_charge, with_arrival
from firstspike.regions._engines.polytopes.cell import (
    at_columns,
    locate,
    margins,
)
from firstspike.regions._engines.polytopes.state import (
    CONSTANT_SIZE,
    DROPPED,
    FOLDED,
    SLOPE_SIZE,
    SLOPES,
    Searcher,
)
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

_BELOW = -1


@inlined_subroutine
def _rises(weight: float, magnitude: float) -> bool:
    return weight > ROUNDING * magnitude


@short_subroutine
def guess_causal_set(
    program: Program, searcher: Searcher, stage: Any, j: int, state: np.ndarray, tie_factor: float
) -> None:
    """Find the causal set at the inner point, with `tie_factor` times the usual tolerance for ties."""
    heard, count, node = searcher.heard, searcher.tops[0].heard, stage.first_node + j
    for k in range(count):
        heard.times[k], heard.order[k] = at_inner_point(searcher, heard.forms[k]), k
    heard.times[count], heard.order[count] = stage.deadline, count
    sort_indices(heard.order[:count], heard.times)
    (_, _, weight, magnitude), came = folded_charge(searcher), 0
    charge = program.levels[node] + at_inner_point(searcher, heard.folded_charge[0])
    size = program.levels[node] + size_at_inner_point(searcher, heard.folded_charge[SIZES])
    while came < count:
        k = heard.order[came]
        time = heard.times[k]
        time_size = size_at_inner_point(searcher, heard.forms[k])
        input_weight = heard.weights[k]
        slack = tie_factor * ROUNDING * (size + magnitude * time_size)
        if _rises(weight, magnitude) and charge - weight * time <= slack:
            break
        charge, size = charge + input_weight * time, size + abs(input_weight) * time_size
        weight, magnitude, came = weight + input_weight, magnitude + abs(input_weight), came + 1
    fires = _rises(weight, magnitude)
    if fires and stage.deadline < np.inf:
        fires = weight * stage.deadline - charge > tie_factor * ROUNDING * (
            size + magnitude * abs(stage.deadline)
        )
    for i in range(stage.inputs):
        state[i] = fires & (heard.marks[np.uintp(i)] == FOLDED)
    for rank in range(came if fires else 0):
        state[heard.inputs[heard.order[rank]]] = 1


@inlined_subroutine
def _charge(searcher: Searcher) -> Charge:
    """Sum the folded arrivals and those that are marked as `counted`."""
    heard, charge = searcher.heard, folded_charge(searcher)
    for k in range(searcher.tops[0].heard):
        if heard.counted[k]:
            charge = with_arrival(charge, heard.weights[k], heard.forms, heard.noise, k)
    return charge


@inlined_subroutine
def _take_shortfall(
    searcher: Searcher, stage: Any, charge: Charge, threshold: float, k: int, sign: float
) -> None:
    """Set the cut to `sign` times the threshold less `L_S` at arrival `k`."""
    (form, terms, weight, magnitude), heard, cut = charge, searcher.heard, searcher.cut
    store(cut, 0, multiply_add(load(heard.forms, k * LANES), -weight, form) * sign)
    store(searcher.level, 0, load(heard.forms, k * LANES) * magnitude)
    cut[0] += sign * threshold
    cut[CONSTANT_SIZE], cut[SLOPE_SIZE] = potential_sizes(
        terms, threshold, heard.noise, k, heard.forms[k, 0], heard.forms[k, SLOPES]
    )
    searcher.tops[0].scale = stage.scale * magnitude + threshold


@inlined_subroutine
def _count_causal(searcher: Searcher, state: np.ndarray) -> bool:
    """Mark the causal arrivals as `counted`, and return whether the neuron fires."""
    heard, fires = searcher.heard, False
    for k in range(searcher.tops[0].heard):
        heard.counted[k] = state[heard.inputs[k]]
    for i in range(np.uintp(len(state))):
        fires |= state[i] != 0
    return fires


@inlined_subroutine
def _fits_window(searcher: Searcher, state: np.ndarray, fires: bool) -> bool:
    marks, misfits = searcher.heard.marks, False
    for i in range(np.uintp(len(state))):
        misfits |= marks[i] == (DROPPED if state[i] else FOLDED)
    return not (misfits if fires else searcher.tops[0].must_fire)


@short_subroutine
def examine_causal_set(
    program: Program, searcher: Searcher, cell: Any, stage: Any, j: int, state: np.ndarray
) -> int:
    """Find a condition of the causal set that does not hold all over the cell, if there is one."""
    heard, count, node = searcher.heard, searcher.tops[0].heard, stage.first_node + j
    threshold, drain, timed = program.levels[node], program.drains[node], stage.deadline < np.inf
    fires = _count_causal(searcher, state)
    if not _fits_window(searcher, state, fires):
        return FAILS
    if fires and count + timed and cell.resume <= heard.inputs[count + timed - 1]:
        charge = _charge(searcher)
        for k in range(count + timed):
            if heard.inputs[k] < cell.resume:
                continue
            causal = k < count and heard.counted[k] != 0
            _take_shortfall(searcher, stage, charge, threshold, k, 1.0 if causal else -1.0)
            place, cell.resume = locate(searcher, cell), heard.inputs[k] + 1
            # An arrival without which the drain would win is causal, however near the spike comes to it.
            strict = k == count or (causal and (not drain or _rises(charge[2] - heard.weights[k], charge[3])))
            if place == OUTSIDE or (place == ALONG and strict):
                return FAILS
            if place == CROSSES:
                return CLIP

    # Before the spike, the potential can peak only where inhibition arrives, or at the deadline.
    laid_out = False
    for at in range(0 if searcher.tops[0].monotone else count + (timed and not fires)):
        if not _is_summit(searcher, state, fires, at):
            continue
        if not laid_out:
            _lay_out_arrivals(searcher, count + timed)
            laid_out = True
        searcher.tops[0].scale = stage.scale
        if timed and not fires and at < count:
            take_difference(searcher, heard.forms, at, count, 1.0)
            if locate(searcher, cell) in (INSIDE, ALONG):
                continue
        verdict = _examine_peak(searcher, cell, stage, state, fires, at, threshold, drain)
        if verdict != HOLDS:
            return verdict
    return HOLDS


@inlined_subroutine
def _is_summit(searcher: Searcher, state: np.ndarray, fires: bool, k: int) -> bool:
    heard = searcher.heard
    return bool(
        k == searcher.tops[0].heard or (heard.weights[k] < 0 and (not fires or state[heard.inputs[k]]))
    )


@short_subroutine
def _lay_out_arrivals(searcher: Searcher, count: int) -> None:
    heard = searcher.heard
    for k in range(count):
        for first in range(0, searcher.tops[0].columns + 1, SHORT_LANES):
            store(
                heard.values,
                k * heard.values.shape[1] + first,
                at_columns(searcher, heard.forms, k * LANES, first),
            )


@short_subroutine
def _examine_peak(
    searcher: Searcher,
    cell: Any,
    stage: Any,
    state: np.ndarray,
    fires: bool,
    at: int,
    threshold: float,
    drain: float,
) -> int:
    """Test whether the potential stays below the threshold at one summit, and return the verdict.

    The potential there is convex once the order of the summits is settled. Any order gives a bound on it, so
    the cell is cut by their order only if the bounds of two orders fail.
    """
    heard, reference, undecided, place = searcher.heard, searcher.tops[0].columns, -1, OUTSIDE
    for _ in range(2):
        column, place = _overshoot(searcher, cell, stage, state, fires, at, threshold, drain, reference)
        if column == _BELOW:
            return HOLDS
        if undecided >= 0:
            take_difference(searcher, heard.forms, at, undecided, 1.0)
            locate(searcher, cell)
            return FORK
        if reference < 0:
            break
        searcher.tops[0].scale = stage.scale
        for other in range(searcher.tops[0].heard + (stage.deadline < np.inf and not fires)):
            if other != at and _is_summit(searcher, state, fires, other):
                take_difference(searcher, heard.forms, at, other, 1.0)
                undecided = other if locate(searcher, cell) == CROSSES else undecided
        reference = column if undecided >= 0 else -1
    return CLIP if place == CROSSES else FAILS


@short_subroutine
def _overshoot(
    searcher: Searcher,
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

    The bound counts each excitation once it has arrived. It counts each inhibition that has arrived at the
    column `reference`, or at the inner point if that is negative. The threshold less the piece becomes the
    cut. The result is a column at which the piece is the bound, and the place of the cell against the cut.
    """
    heard, tops, values = searcher.heard, searcher.tops[0], searcher.heard.values
    width, in_bound = values.shape[1], heard.in_bound
    reference = tops.columns if reference < 0 else reference
    (_, _, slope, magnitude), sizes = folded_charge(searcher), heard.folded_charge[SIZES]
    size, slope_size = threshold + sizes[CONSTANT_SIZE], sizes[SLOPE_SIZE]
    for k in range(tops.heard):
        listens = not fires or state[heard.inputs[k]] != 0
        in_bound[k] = (
            listens and k != at and (heard.weights[k] > 0 or values[k, reference] <= values[at, reference])
        )
        weight = abs(heard.weights[k]) * in_bound[k]
        size = size + weight * heard.forms[k, CONSTANT_SIZE]
        slope_size = slope_size + weight * heard.forms[k, SLOPE_SIZE]
        magnitude += weight
    size += magnitude * heard.forms[at, CONSTANT_SIZE]
    slope_size += magnitude * heard.forms[at, SLOPE_SIZE]
    for first in range(0, tops.columns + 1, SHORT_LANES):
        now = load_short(values, at * width + first)
        excess = (
            margins(searcher, size, slope_size, first)
            - load_short(searcher.outline, first) * threshold
            + now * slope
            - at_columns(searcher, heard.folded_charge, np.intp(0), first)
        )
        for k in range(tops.heard):
            floor = 0.0 if heard.weights[k] > 0 else -np.inf
            gap = maximum(now - load_short(values, k * width + first), floor)
            excess = multiply_add(gap, heard.weights[k] * in_bound[k], excess)
        store(heard.excess, first, excess)
    tops.work += tops.heard * (8 + tops.columns // 4)

    tried = False
    for column in range(tops.columns, -1, -1):
        if heard.excess[column] < 0:
            continue
        same = tried
        for k in range(tops.heard):
            counted = in_bound[k] != 0 and (heard.weights[k] < 0 or values[k, column] < values[at, column])
            same &= counted == (heard.counted[k] != 0)
            heard.counted[k] = counted
        if not same:
            charge, tried = _charge(searcher), True
            _take_shortfall(searcher, stage, charge, threshold, at, 1.0)
            place = locate(searcher, cell)
            touches = at < tops.heard and (not drain or _rises(charge[2], charge[3]))
            if place != INSIDE and (place != ALONG or touches):
                return column, place
    return _BELOW, INSIDE


@short_subroutine
def settle_neuron(program: Program, searcher: Searcher, stage: Any, j: int, state: np.ndarray) -> None:
    node = stage.first_node + j
    if not _count_causal(searcher, state):
        set_constant(program, searcher, node, stage.deadline)
        return
    form, terms, weight, _ = _charge(searcher)
    _, slopes = set_form(searcher, node, form / weight)
    searcher.forms[node, 0] += program.levels[node] / weight
    size, slope_size = potential_rounding(terms, program.levels[node], searcher.forms[node, 0], slopes)
    store_noise(program.draws, searcher.noise, node, terms, size, slope_size, 1 / weight)
    set_sizes(searcher, node)
