"""The depth-first search over cells, one cut at a time, in calls short enough to be interrupted.

As in the tiling, every thread walks the top of the same tree, and draws the numbers of its subtrees.
"""

import math
from typing import Any

import numpy as np

from firstspike._runtime.by_reference import by_reference
from firstspike._runtime.compiled import lean_kernel
from firstspike._runtime.short_loops import inlined_subroutine, short_subroutine
from firstspike._runtime.simd import load, store, take_number
from firstspike.regions._engines.polytopes.cell import locate, split, trace
from firstspike.regions._engines.polytopes.neuron import (
    examine_causal_set,
    gather,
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
_LEEWAYS = (1.0, 1.0, 2.0**-6, 2.0**-6, 2.0**4, 0.0, 2.0**8, 1.0)
"""A guess at a state can fail where the inner point lies on a boundary, or the state is nearly a tie."""
_LOST = -1
_LEAST_SHARE = 2.0**-8


@lean_kernel
def advance(
    arrays: Program, state: Searcher, counter: np.ndarray, tasks: int, wanted: Polytopes, work: int
) -> None:
    """Take cells from the stack until the results are full, or the work so far reaches `work`.

    The search also pauses at a doubt. The states that are still to be found in the cell in hand are then
    those of its open and its postponed units, from `place` on.
    """
    program, own, results = by_reference(arrays), by_reference(state), by_reference(wanted)
    tops, cell = own.tops[0], own.cells[-1]
    tops.hands_on = False
    while tops.cell and tops.work < work and not tops.hands_on:
        # One part can need a row for each of its members, and for each bit of a wall and one more.
        tops.full = (
            tops.parts == len(results.parts)
            or 0 < len(results.vertices) < tops.vertices + len(own.signs)
            or 0 < len(results.facets) <= tops.facets + 64 * own.tight.shape[1]
        )
        if tops.full:
            break
        if tops.cell + 4 > len(own.cells):
            raise OverflowError
        _pop(own, cell)
        scouts = cell.mode in (SCOUTING, FOLLOWING)
        if cell.task < 0 and not scouts and cell.share * tasks <= 1 and not _claim(tops, cell, counter):
            continue
        trace(own, cell, np.intp(0))
        while True:
            if cell.stage < 0 and cell.place < len(own.domain):
                store(own.line, 0, load(own.domain, cell.place * LANES))
                cell.place, tops.scale = cell.place + 1, np.inf
                tops.in_doubt, verdict = locate(own, cell) != CROSSES, CLIP
            elif cell.stage >= 0 and cell.place < own.open_counts[cell.stage] + cell.postponed:
                verdict = _take_unit(program, own, cell)
            elif cell.stage + 1 < len(program.stages):
                cell.stage, cell.place, cell.postponed = cell.stage + 1, 0, 0
                if not _enter(program, own, cell):
                    tops.silenced_layer, tops.cell = program.stages[cell.stage].layer, 0
                    return
                continue
            else:
                if cell.task >= 0 or _claim(tops, cell, counter):
                    record(program, own, cell, results)
                break
            if tops.in_doubt:
                _postpone_or_hand_on(program, own, cell, counter)
                break
            if verdict in (CLIP, FORK):
                _branch(program, own, cell, verdict)
            if verdict != HOLDS:
                break


@short_subroutine
def _postpone_or_hand_on(program: Program, own: Searcher, cell: Any, counter: np.ndarray) -> None:
    """Put a unit in doubt off until the stage's other units have made the cell smaller, or else give up."""
    tops = own.tops[0]
    if tops.gathering:
        # The piece was scouting, so the doubt is the whole cell's.
        own.cells[-1] = own.cells[tops.gathering - 1]
        tops.cell, tops.gathering = tops.gathering - 1, 0
    tops.in_doubt = False
    if cell.mode == CARVING:
        cell.place += 1
    elif cell.place < own.open_counts[cell.stage] and cell.postponed < MOST_POSTPONED and cell.stage >= 0:
        cell.postponed_units[cell.postponed] = _next_unit(program, own, cell)
        cell.mode, cell.place, cell.resume, cell.postponed = FRESH, cell.place + 1, 0, cell.postponed + 1
        own.cells[tops.cell] = cell
        tops.cell += 1
        return
    tops.hands_on = cell.task >= 0 or _claim(tops, cell, counter)
    tops.done += cell.share * tops.hands_on


@inlined_subroutine
def _next_unit(program: Program, own: Searcher, cell: Any) -> int:
    later = cell.place - own.open_counts[cell.stage]
    if later >= 0:
        return int(np.intp(cell.postponed_units[later]))
    return int(own.open_units[program.stages[cell.stage].first_node + cell.place])


@inlined_subroutine
def _claim(tops: Any, cell: Any, counter: np.ndarray) -> bool:
    cell.task = tops.tasks_seen
    tops.tasks_seen += 1
    if tops.task_held < cell.task:
        tops.task_held = take_number(counter)
    return bool(tops.task_held == cell.task)


@inlined_subroutine
def _chance(tops: Any) -> float:
    tops.luck = scramble(tops.luck + np.uint64(1))
    return float((tops.luck >> np.uint64(11)) * 2.0**-53)


@inlined_subroutine
def _note_tops(tops: Any, cell: Any) -> None:
    cell.point_top, cell.member_top, cell.wall_top, cell.set_top = (
        tops.point,
        tops.member,
        tops.wall,
        tops.set,
    )


@inlined_subroutine
def _copy_shape(source: Any, target: Any) -> None:
    target.first, target.count, target.lines, target.wall = (
        source.first,
        source.count,
        source.lines,
        source.wall,
    )


@short_subroutine
def _pop(own: Searcher, cell: Any) -> None:
    """A cell that has gathered its states stays on the stack, and gives off a copy for each."""
    tops = own.tops[0]
    if tops.luck and tops.gathering and tops.pieces > _PIECES_OF_A_PROBE:
        tops.cell = tops.gathering
    top = own.cells[tops.cell - 1]
    if tops.cell == tops.gathering:
        # Its scouts are done. `choice` and `resume` are now the first row of its states that is left, and
        # their end.
        top.choice, top.resume, tops.gathering = top.set_top, tops.set, 0
        top.share /= tops.set - top.set_top
        if tops.pieces <= _KEPT_PIECES:
            _note_tops(tops, top)
        for row in range(top.choice, top.resume if tops.pieces > _KEPT_PIECES else 0):
            own.sets[row].pieces = tops.pieces
        if top.resume - top.choice == 1:
            _copy_shape(top, own.sets[top.choice])
            own.sets[top.choice].pieces = 1
        top.set_top = tops.set
        if tops.luck:
            top.choice += int(_chance(tops) * (top.resume - top.choice))
            top.resume = top.choice + 1
    own.cells[-1] = top
    tops.cell -= 1
    if cell.mode == GATHERING:
        top.choice += 1
        tops.cell += top.choice < top.resume
        cell.mode, cell.resume = CARVING, 0
        cell.name = scramble(cell.name + np.uint64(2 + top.resume - top.choice))
        if own.sets[cell.choice].pieces == 1:
            _copy_shape(own.sets[cell.choice], cell)
            cell.mode = SETTLED
    if not tops.gathering or tops.pieces > _KEPT_PIECES:
        tops.point, tops.member, tops.wall = cell.point_top, cell.member_top, cell.wall_top
    if not tops.gathering:
        tops.set = cell.set_top


@short_subroutine
def _enter(program: Program, own: Searcher, cell: Any) -> bool:
    """Settle the stage's units that have one state in the cell. False if it is affine and hears silence."""
    stage, count = program.stages[cell.stage], 0
    if stage.kind == LINEAR:
        for i in range(stage.inputs if stage.may_hear_silence else 0):
            if own.forms[program.sources[stage.first_source + i], 0] == np.inf:
                return False
        if cell.stage < own.tops[0].valued:
            apply_linear(program, own, stage)
        return True
    for j in range(stage.units):
        cell.resume = 0
        if _examine(program, own, cell, j, 1.0) != HOLDS or own.tops[0].in_doubt:
            own.open_units[stage.first_node + count], own.tops[0].in_doubt = j, False
            count += 1
    own.open_counts[cell.stage], cell.resume = count, 0
    return True


@short_subroutine
def _examine(program: Program, own: Searcher, cell: Any, j: int, leeway: float) -> int:
    """Whether the unit's state holds, which is first guessed unless the cell has one. If so, settle it."""
    stage, verdict = program.stages[cell.stage], HOLDS
    node, state = (
        stage.first_node + j,
        own.states[own.first_states[cell.stage] + j * stage.taps :][: stage.taps],
    )
    guesses, known = cell.mode in (FRESH, SCOUTING), cell.mode in (BENT, SETTLED)
    own.tops[0].scale, settles = stage.scale, not own.tops[0].gathering
    valued = settles and cell.stage < own.tops[0].valued
    if stage.kind == HINGE:
        if not known:
            verdict = examine_hinge(program, own, cell, stage, j, state)
        if verdict == HOLDS and valued:
            settle_hinge(program, own, stage, j, state[0] != 0)
    elif stage.kind == EXTREME:
        sources = program.sources[stage.first_source + j * stage.taps :]
        if guesses:
            guess_winner(own, stage, sources, state, leeway)
        if not known:
            verdict = examine_winner(own, cell, stage, sources, state)
        if verdict == HOLDS and valued:
            copy_node(own, sources[winner_of(state)], node)
    elif valued or not known:
        gather(program, own, stage, j)
        if guesses:
            guess_causal_set(program, own, stage, j, state, leeway)
        if not known:
            verdict = examine_causal_set(program, own, cell, stage, j, state)
        if verdict == HOLDS and valued:
            settle_neuron(program, own, stage, j, state)
    if verdict == HOLDS and settles and not own.tops[0].in_doubt:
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
def _take_unit(program: Program, own: Searcher, cell: Any) -> int:
    """Go on with the cell's next open unit. Only if the result is `HOLDS` is the cell ready for another."""
    stage, tops = program.stages[cell.stage], own.tops[0]
    j = _next_unit(program, own, cell)
    state, verdict = own.states[own.first_states[cell.stage] + j * stage.taps :][: stage.taps], _LOST
    if cell.mode == BENT:
        state[0] = cell.choice
    for i in range(stage.taps if cell.mode in (SETTLED, CARVING) else 0):
        state[i] = own.set_states[cell.choice, i]
    for attempt in range(len(_LEEWAYS)):
        if attempt:
            cell.mode, cell.resume = SCOUTING if tops.gathering else FRESH, 0
            trace(own, cell, attempt)
        verdict = _examine(program, own, cell, j, _LEEWAYS[attempt])
        if verdict != FAILS or cell.mode == CARVING or tops.in_doubt:
            break
    # If no guess holds, the cell is too thin for float64.
    tops.in_doubt |= verdict == FAILS and cell.mode != CARVING
    if tops.in_doubt:
        return _LOST
    if verdict == HOLDS and tops.gathering:
        _note_state(program, own, cell, state)
        return _LOST
    if verdict == HOLDS:
        cell.mode, cell.place, cell.resume = FRESH, cell.place + 1, 0
    elif verdict == FAILS and cell.task >= 0:
        tops.done += cell.share
    return verdict


@short_subroutine
def _note_state(program: Program, own: Searcher, cell: Any, state: np.ndarray) -> None:
    tops, key = own.tops[0], np.uint64(0)
    for i in range(len(state)):
        key += program.keys[i] * np.uint64(state[i])
    slot = np.intp(key % np.uint64(len(own.seen)))
    while own.seen[slot].visit == tops.visit and own.seen[slot].key != key:
        slot = (slot + 1) % len(own.seen)
    seen = own.seen[slot]
    if seen.visit != tops.visit:
        if tops.set == len(own.sets):
            raise OverflowError
        seen.visit, seen.key, seen.row, own.sets[tops.set].pieces = tops.visit, key, tops.set, 0
        for i in range(len(state)):
            own.set_states[tops.set, i] = state[i]
        tops.set += 1
    _copy_shape(cell, own.sets[seen.row])
    own.sets[seen.row].pieces += 1
    tops.pieces += 1


@inlined_subroutine
def _share_inside(own: Searcher, cell: Any, inside: Any, outside: Any) -> float:
    """A guess at how the regions divide: the part that is deeper and has more vertices tends to hold more."""
    above = below = 0.0
    for k in range(own.tops[0].columns):
        column = np.uintp(k)
        # A ray counts as a far vertex.
        depth = own.values[column] / (own.outline[0, column] + own.outline[REACH, column] / 64)
        above, below = max(above, depth), max(below, -depth)
    above, below = inside.count * math.sqrt(above), outside.count * math.sqrt(below)
    return min(max(_LEAST_SHARE, above / (above + below)), 1 - _LEAST_SHARE)


@short_subroutine
def _branch(program: Program, own: Searcher, cell: Any, verdict: int) -> None:
    """Cut the cell by the form in hand, and put the parts that are needed on the stack."""
    tops = own.tops[0]
    bends = cell.stage >= 0 and program.stages[cell.stage].kind == HINGE
    if cell.stage >= 0 and not bends and cell.mode == FRESH:
        cell.mode = GATHERING
        _note_tops(tops, cell)
        own.cells[tops.cell] = cell
        tops.cell, tops.visit, tops.pieces = tops.cell + 1, tops.visit + 1, 0
        tops.gathering = tops.cell
    own.cells[tops.cell] = own.cells[tops.cell + 1] = cell
    outside, inside = own.cells[tops.cell], own.cells[tops.cell + 1]
    split(own, cell, inside, outside)
    _note_tops(tops, inside)
    _note_tops(tops, outside)
    if tops.gathering:
        inside.mode, outside.mode, outside.resume = FOLLOWING, SCOUTING, 0
        tops.cell += 2
        return
    if bends:
        inside.mode, inside.choice, outside.mode, outside.choice = BENT, 1, BENT, 0
    share = 1.0 if verdict == CLIP else _share_inside(own, cell, inside, outside)
    inside.share, outside.share = cell.share * share, cell.share * (1 - share)
    if verdict == FORK and not tops.luck:
        tops.cell += 1
    elif verdict == CLIP or _chance(tops) < share:
        own.cells[tops.cell] = inside
    tops.cell += 1
