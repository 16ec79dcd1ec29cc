"""These kernels find which inputs of a maximum or minimum can win in a cell, and where each does."""

from typing import Any

import numpy as np

from firstspike._runtime.short_loops import short_subroutine
from firstspike.regions._engines.program import CONSTANT, X_SLOPE, Y_SLOPE, Program, state_hash
from firstspike.regions._engines.ties import ALONG, CROSSES, INSIDE, OUTSIDE
from firstspike.regions._engines.tiling.neuron import node_form
from firstspike.regions._engines.tiling.outline import UNSURE, locate_quickly
from firstspike.regions._engines.tiling.polygon import (
    Form,
    clip,
    copy,
    locate_warily,
    plus,
    read,
    times,
    write,
)
from firstspike.regions._engines.tiling.state import Scratch, Tiler, postpones


@short_subroutine
def outcome_of_window(
    program: Program, tiler: Tiler, stage: Any, node: int, tap: int
) -> tuple[Form, np.uint64]:
    """Return the form and state of a unit where the input at one place of its window wins."""
    return _candidate(program, tiler, stage, node, tap), state_hash(program.keys[node], np.uint64(tap))


@short_subroutine
def _candidate(program: Program, tiler: Tiler, stage: Any, node: int, tap: int) -> Form:
    return node_form(
        tiler.forms, program.sources[stage.first_source + (node - stage.first_node) * stage.taps + tap]
    )


@short_subroutine
def _lead(stage: Any, ahead: Form, behind: Form) -> Form:
    return times(plus(ahead, -1.0, behind), stage.sign)


@short_subroutine
def gather_candidates(program: Program, tiler: Tiler, stage: Any, node: int, taps: np.ndarray) -> None:
    for k in range(len(taps)):
        write(tiler.scratch.arrivals[k], _candidate(program, tiler, stage, node, np.intp(taps[k])))


@short_subroutine
def keep_contenders(program: Program, tiler: Tiler, cell: Any, unit: Any, polygon: np.ndarray) -> None:
    """Drop each undecided input that another beats or ties all over the cell. The scratch gets the rest."""
    stage = program.stages[cell.stage]
    taps, forms, kept = tiler.indices[unit.first_undecided :], tiler.scratch.arrivals, 0
    for k in range(unit.undecided):
        tap = taps[k]
        form, beaten, left = _candidate(program, tiler, stage, unit.node, np.intp(tap)), False, 0
        for earlier in range(kept):
            other = read(forms[earlier])
            # Silent inputs, and those that a ReLU has turned off, are the very same.
            same = (
                form[CONSTANT] == other[CONSTANT]
                and form[X_SLOPE] == other[X_SLOPE]
                and form[Y_SLOPE] == other[Y_SLOPE]
            )
            lead = _lead(stage, form, other)
            place = ALONG if same or beaten else locate_quickly(tiler, lead)
            if place == UNSURE:
                place = locate_warily(lead, polygon, form, stage.scale, tiler.scratch.in_doubt)
                place = CROSSES if postpones(tiler, cell) else place
            beaten |= place in (ALONG, OUTSIDE)
            if place != INSIDE:
                taps[left], left = taps[earlier], left + 1
                write(forms[left - 1], other)
        kept = left + (not beaten)
        if not beaten:
            taps[left] = tap
            write(forms[left], form)
    unit.undecided, unit.simple = kept, kept == 2
    if unit.simple:
        write(unit.line, _lead(stage, read(forms[1]), read(forms[0])))


@short_subroutine
def carve_winner(
    stage: Any, unit: Any, scratch: Scratch, polygon: np.ndarray, k: int, name: np.uint64
) -> int:
    """Clip a polygon to where candidate `k` wins, into `scratch.polygons[0]`, and count its vertices."""
    copy(polygon, scratch.polygons[0])
    count = len(polygon)
    for other in range(unit.undecided):
        if other == k:
            continue
        form = read(scratch.arrivals[k])
        lead = _lead(stage, form, read(scratch.arrivals[other]))
        place = locate_warily(lead, scratch.polygons[0, :count], form, stage.scale, scratch.in_doubt)
        if place == OUTSIDE or (place == ALONG and other < k):
            return 0
        if place == CROSSES:
            count = clip(scratch.polygons, count, lead, name + np.uint64(other), stage.layer)
    return count
