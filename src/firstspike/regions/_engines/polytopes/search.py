"""The search goes depth first over cells, one cut at a time, in calls short enough to be interrupted.

Every thread walks the top of the same tree, and claims its subtrees by number, as `driver` describes.
"""

import math
from typing import Any

import numpy as np

from firstspike._runtime.by_reference import by_reference
from firstspike._runtime.compiled import lean_kernel
from firstspike._runtime.records import copy_record
from firstspike._runtime.short_loops import inlined_subroutine, short_subroutine
from firstspike._runtime.simd import load, store, take_number
from firstspike.regions._engines.polytopes.arrivals import gather
from firstspike.regions._engines.polytopes.cell import locate, split, trace
from firstspike.regions._engines.polytopes.neuron import (
    examine_causal_set,
    guess_causal_set,
    settle_neuron,
)
from firstspike.regions._engines.polytopes.record import Polytopes, record
from firstspike.regions._engines.polytopes.state import (
    BENT,
    CARVING,
    FOLLOWING,
    FRESH,
    GATHERING,
    MOST_POSTPONED,
    REACH,
    SCOUTING,
    SETTLED,
    Searcher,
)
from firstspike.regions._engines.polytopes.units import (
    CLIP,
    FAILS,
    FORK,
    HOLDS,
    apply_linear,
    copy_node,
    examine_hinge,
    examine_winner,
    guess_winner,
    settle_hinge,
    winner_of,
)
from firstspike.regions._engines.program import (
    EXTREME,
    HINGE,
    LANES,
    LINEAR,
    Program,
    scramble,
    state_hash,
)
from firstspike.regions._engines.ties import CROSSES

_KEPT_PIECES = 12
"""Up to this many pieces of a cell are kept, so that a state that has just one needs no carving."""
_PIECES_OF_A_PROBE = 400
_TIE_FACTORS = (1.0, 1.0, 2.0**-6, 2.0**-6, 2.0**4, 0.0, 2.0**8, 1.0)
"""Each attempt to guess a state multiplies the tolerance for ties by one of these.

A guess can fail where the inner point lies on a boundary, or where the state is nearly a tie.
"""
_LOST = -1
_LEAST_SHARE = 2.0**-8


@lean_kernel
def advance(
    arrays: Program, memory: Searcher, counter: np.ndarray, tasks: int, wanted: Polytopes, work: int
) -> None:
    """Take cells from the stack until the results are full, or the work so far reaches `work`.

    The search also pauses at a doubt. The states that are still to be found in the cell in hand are then
    those of its open and its postponed units, from `place` on.
    """
    program, searcher, results = by_reference(arrays), by_reference(memory), by_reference(wanted)
    tops, cell = searcher.tops[0], searcher.cells[-1]
    tops.hands_on = False
    while tops.cell and tops.work < work and not tops.hands_on:
        # One part can need a row for each of its members, and for each bit of a wall and one more.
        tops.full = (
            tops.parts == len(results.parts)
            or 0 < len(results.vertices) < tops.vertices + len(searcher.signs)
            or 0 < len(results.facets) <= tops.facets + 64 * searcher.tight.shape[1]
        )
        if tops.full:
            break
        if tops.cell + 4 > len(searcher.cells):
            raise OverflowError
        _pop(searcher, cell)
        scouts = cell.mode in (SCOUTING, FOLLOWING)
        if cell.task < 0 and not scouts and cell.share * tasks <= 1 and not _claim(tops, cell, counter):
            continue
        trace(searcher, cell, np.intp(0))
        while True:
            if cell.stage < 0 and cell.place < len(searcher.domain):
                store(searcher.cut, 0, load(searcher.domain, cell.place * LANES))
                cell.place, tops.scale = cell.place + 1, np.inf
                tops.in_doubt, verdict = locate(searcher, cell) != CROSSES, CLIP
            elif cell.stage >= 0 and cell.place < searcher.open_counts[cell.stage] + cell.postponed:
                verdict = _take_unit(program, searcher, cell)
            elif cell.stage + 1 < len(program.stages):
                cell.stage, cell.place, cell.postponed = cell.stage + 1, 0, 0
                if not _enter(program, searcher, cell):
                    tops.silenced_layer, tops.cell = program.stages[cell.stage].layer, 0
                    return
                continue
            else:
                if cell.task >= 0 or _claim(tops, cell, counter):
                    record(program, searcher, cell, results)
                break
            if tops.in_doubt:
                _postpone_or_hand_on(program, searcher, cell, counter)
                break
            if verdict in (CLIP, FORK):
                _branch(program, searcher, cell, verdict)
            if verdict != HOLDS:
                break


@short_subroutine
def _postpone_or_hand_on(program: Program, searcher: Searcher, cell: Any, counter: np.ndarray) -> None:
    """Put off a unit in doubt until other units have made the cell smaller, or else hand the cell on."""
    tops = searcher.tops[0]
    if tops.gathering:
        # The piece was scouting, so the doubt is the whole cell's.
        copy_record(searcher.cells[tops.gathering - 1], searcher.cells[-1])
        tops.cell, tops.gathering = tops.gathering - 1, 0
    tops.in_doubt = False
    if cell.mode == CARVING:
        cell.place += 1
    elif (
        cell.place < searcher.open_counts[cell.stage] and cell.postponed < MOST_POSTPONED and cell.stage >= 0
    ):
        cell.postponed_units[cell.postponed] = _next_unit(program, searcher, cell)
        cell.mode, cell.place, cell.resume, cell.postponed = FRESH, cell.place + 1, 0, cell.postponed + 1
        copy_record(cell, searcher.cells[tops.cell])
        tops.cell += 1
        return
    tops.hands_on = cell.task >= 0 or _claim(tops, cell, counter)
    tops.done += cell.share * tops.hands_on


@inlined_subroutine
def _next_unit(program: Program, searcher: Searcher, cell: Any) -> int:
    later = cell.place - searcher.open_counts[cell.stage]
    if later >= 0:
        return int(np.intp(cell.postponed_units[later]))
    return int(searcher.open_units[program.stages[cell.stage].first_node + cell.place])


@inlined_subroutine
def _claim(tops: Any, cell: Any, counter: np.ndarray) -> bool:
    cell.task = tops.tasks_seen
    tops.tasks_seen += 1
    if tops.task_held < cell.task:
        tops.task_held = take_number(counter)
    return bool(tops.task_held == cell.task)


@inlined_subroutine
def _chance(tops: Any) -> float:
    tops.seed = scramble(tops.seed + np.uint64(1))
    return float((tops.seed >> np.uint64(11)) * 2.0**-53)


@inlined_subroutine
def _note_tops(tops: Any, cell: Any) -> None:
    cell.point_top = tops.point
    cell.member_top = tops.member
    cell.wall_top = tops.wall
    cell.set_top = tops.set


@inlined_subroutine
def _copy_shape(source: Any, target: Any) -> None:
    target.first = source.first
    target.count = source.count
    target.lines = source.lines
    target.wall = source.wall


@short_subroutine
def _pop(searcher: Searcher, cell: Any) -> None:
    """Take the next cell from the stack. One that has gathered states stays, and gives a copy for each."""
    tops = searcher.tops[0]
    if tops.seed and tops.gathering and tops.pieces > _PIECES_OF_A_PROBE:
        tops.cell = tops.gathering
    top = searcher.cells[tops.cell - 1]
    if tops.cell == tops.gathering:
        # Its scouts are done. `choice` and `resume` are now the first row of its states that is left, and
        # their end.
        top.choice, top.resume, tops.gathering = top.set_top, tops.set, 0
        top.share /= tops.set - top.set_top
        if tops.pieces <= _KEPT_PIECES:
            _note_tops(tops, top)
        for row in range(top.choice, top.resume if tops.pieces > _KEPT_PIECES else 0):
            searcher.sets[row].pieces = tops.pieces
        if top.resume - top.choice == 1:
            _copy_shape(top, searcher.sets[top.choice])
            searcher.sets[top.choice].pieces = 1
        top.set_top = tops.set
        if tops.seed:
            top.choice += int(_chance(tops) * (top.resume - top.choice))
            top.resume = top.choice + 1
    copy_record(top, searcher.cells[-1])
    tops.cell -= 1
    if cell.mode == GATHERING:
        top.choice += 1
        tops.cell += top.choice < top.resume
        cell.mode, cell.resume = CARVING, 0
        cell.name = scramble(cell.name + np.uint64(2 + top.resume - top.choice))
        if searcher.sets[cell.choice].pieces == 1:
            _copy_shape(searcher.sets[cell.choice], cell)
            cell.mode = SETTLED
    if not tops.gathering or tops.pieces > _KEPT_PIECES:
        tops.point, tops.member, tops.wall = cell.point_top, cell.member_top, cell.wall_top
    if not tops.gathering:
        tops.set = cell.set_top


@short_subroutine
def _enter(program: Program, searcher: Searcher, cell: Any) -> bool:
    """Settle the stage's units that have one state in the cell. Return False if a sum hears silence."""
    stage, count = program.stages[cell.stage], 0
    if stage.kind == LINEAR:
        for i in range(stage.inputs if stage.may_hear_silence else 0):
            if searcher.forms[program.sources[stage.first_source + i], 0] == np.inf:
                return False
        if cell.stage < searcher.tops[0].valued:
            apply_linear(program, searcher, stage)
        return True
    for j in range(stage.units):
        cell.resume = 0
        if _examine(program, searcher, cell, j, 1.0) != HOLDS or searcher.tops[0].in_doubt:
            searcher.open_units[stage.first_node + count], searcher.tops[0].in_doubt = j, False
            count += 1
    searcher.open_counts[cell.stage], cell.resume = count, 0
    return True


@short_subroutine
def _examine(program: Program, searcher: Searcher, cell: Any, j: int, tie_factor: float) -> int:
    """Test whether a unit's state holds all over the cell, and settle the unit if so.

    The state is first guessed, unless the cell's mode gives one.
    """
    stage, verdict = program.stages[cell.stage], HOLDS
    node = stage.first_node + j
    state = searcher.states[searcher.first_states[cell.stage] + j * stage.taps :][: stage.taps]
    guesses, known = cell.mode in (FRESH, SCOUTING), cell.mode in (BENT, SETTLED)
    searcher.tops[0].scale, settles = stage.scale, not searcher.tops[0].gathering
    valued = settles and cell.stage < searcher.tops[0].valued
    if stage.kind == HINGE:
        if not known:
            verdict = examine_hinge(program, searcher, cell, stage, j, state)
        if verdict == HOLDS and valued:
            settle_hinge(program, searcher, stage, j, state[0] != 0)
    elif stage.kind == EXTREME:
        sources = program.sources[stage.first_source + j * stage.taps :]
        if guesses:
            guess_winner(searcher, stage, sources, state, tie_factor)
        if not known:
            verdict = examine_winner(searcher, cell, stage, sources, state)
        if verdict == HOLDS and valued:
            copy_node(searcher, sources[winner_of(state)], node)
    elif valued or not known:
        gather(program, searcher, stage, j)
        if guesses:
            guess_causal_set(program, searcher, stage, j, state, tie_factor)
        if not known:
            verdict = examine_causal_set(program, searcher, cell, stage, j, state)
        if verdict == HOLDS and valued:
            settle_neuron(program, searcher, stage, j, state)
    if verdict == HOLDS and settles and not searcher.tops[0].in_doubt:
        cell.pattern ^= _hash_of(program, stage, node, state)
    return verdict


@inlined_subroutine
def _hash_of(program: Program, stage: Any, node: int, state: np.ndarray) -> np.uint64:
    if stage.kind == HINGE:
        return np.uint64(program.keys[node] * np.uint64(state[0]))
    members = np.uint64(0)
    for i in range(stage.taps):
        members += (np.uint64(i) if stage.kind == EXTREME else program.keys[i]) * np.uint64(state[i])
    return state_hash(program.keys[node], members)


@short_subroutine
def _take_unit(program: Program, searcher: Searcher, cell: Any) -> int:
    """Go on with the cell's next open unit. Only if the result is `HOLDS` is the cell ready for another."""
    stage, tops = program.stages[cell.stage], searcher.tops[0]
    j = _next_unit(program, searcher, cell)
    state = searcher.states[searcher.first_states[cell.stage] + j * stage.taps :][: stage.taps]
    verdict = _LOST
    if cell.mode == BENT:
        state[0] = cell.choice
    for i in range(stage.taps if cell.mode in (SETTLED, CARVING) else 0):
        state[i] = searcher.set_states[cell.choice, i]
    for attempt in range(len(_TIE_FACTORS)):
        if attempt:
            cell.mode, cell.resume = SCOUTING if tops.gathering else FRESH, 0
            trace(searcher, cell, attempt)
        verdict = _examine(program, searcher, cell, j, _TIE_FACTORS[attempt])
        if verdict != FAILS or cell.mode == CARVING or tops.in_doubt:
            break
    # If no guess holds, the cell is too thin for float64.
    tops.in_doubt |= verdict == FAILS and cell.mode != CARVING
    if tops.in_doubt:
        return _LOST
    if verdict == HOLDS and tops.gathering:
        _note_state(program, searcher, cell, state)
        return _LOST
    if verdict == HOLDS:
        cell.mode, cell.place, cell.resume = FRESH, cell.place + 1, 0
    elif verdict == FAILS and cell.task >= 0:
        tops.done += cell.share
    return verdict


@short_subroutine
def _note_state(program: Program, searcher: Searcher, cell: Any, state: np.ndarray) -> None:
    tops, key = searcher.tops[0], np.uint64(0)
    for i in range(len(state)):
        key += program.keys[i] * np.uint64(state[i])
    slot = np.intp(key % np.uint64(len(searcher.seen)))
    while searcher.seen[slot].visit == tops.visit and searcher.seen[slot].key != key:
        slot = (slot + 1) % len(searcher.seen)
    seen = searcher.seen[slot]
    if seen.visit != tops.visit:
        if tops.set == len(searcher.sets):
            raise OverflowError
        seen.visit, seen.key, seen.row, searcher.sets[tops.set].pieces = tops.visit, key, tops.set, 0
        for i in range(len(state)):
            searcher.set_states[tops.set, i] = state[i]
        tops.set += 1
    _copy_shape(cell, searcher.sets[seen.row])
    searcher.sets[seen.row].pieces += 1
    tops.pieces += 1


@inlined_subroutine
def _share_inside(searcher: Searcher, cell: Any, inside: Any, outside: Any) -> float:
    """Guess which share of a cell's regions lies inside the cut.

    The part that is deeper and has more vertices tends to hold more.
    """
    above = below = 0.0
    for k in range(searcher.tops[0].columns):
        column = np.uintp(k)
        # A ray counts as a far vertex.
        depth = searcher.values[column] / (searcher.outline[0, column] + searcher.outline[REACH, column] / 64)
        above, below = max(above, depth), max(below, -depth)
    above, below = inside.count * math.sqrt(above), outside.count * math.sqrt(below)
    return min(max(_LEAST_SHARE, above / (above + below)), 1 - _LEAST_SHARE)


@short_subroutine
def _branch(program: Program, searcher: Searcher, cell: Any, verdict: int) -> None:
    """Split the cell along the cut, and put the parts that are needed on the stack."""
    tops = searcher.tops[0]
    bends = cell.stage >= 0 and program.stages[cell.stage].kind == HINGE
    if cell.stage >= 0 and not bends and cell.mode == FRESH:
        cell.mode = GATHERING
        _note_tops(tops, cell)
        copy_record(cell, searcher.cells[tops.cell])
        tops.cell, tops.visit, tops.pieces = tops.cell + 1, tops.visit + 1, 0
        tops.gathering = tops.cell
    searcher.cells[tops.cell] = searcher.cells[tops.cell + 1] = cell
    outside, inside = searcher.cells[tops.cell], searcher.cells[tops.cell + 1]
    split(searcher, cell, inside, outside)
    _note_tops(tops, inside)
    _note_tops(tops, outside)
    if tops.gathering:
        inside.mode, outside.mode, outside.resume = FOLLOWING, SCOUTING, 0
        tops.cell += 2
        return
    if bends:
        inside.mode, inside.choice, outside.mode, outside.choice = BENT, 1, BENT, 0
    share = 1.0 if verdict == CLIP else _share_inside(searcher, cell, inside, outside)
    inside.share, outside.share = cell.share * share, cell.share * (1 - share)
    if verdict == FORK and not tops.seed:
        tops.cell += 1
    elif verdict == CLIP or _chance(tops) < share:
        copy_record(inside, searcher.cells[tops.cell])
    tops.cell += 1
