"""Which cells share part of a facet."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from firstspike._graph.ties import ROUNDING, draws
from firstspike._runtime.by_reference import by_reference
from firstspike._runtime.compiled import lean_kernel
from firstspike._runtime.short_loops import inlined_subroutine, short_subroutine
from firstspike._runtime.threads import in_chunks
from firstspike._support.arrays import Floats, Indices
from firstspike.regions._engines.driver import Room, with_enough_room
from firstspike.regions._engines.polytopes.cell import locate, split, trace
from firstspike.regions._engines.polytopes.dissection import Dissection
from firstspike.regions._engines.polytopes.record import Generators
from firstspike.regions._engines.polytopes.state import CONSTANT_SIZE, SLOPE_SIZE, Searcher
from firstspike.regions._engines.ties import ALONG, CROSSES, INSIDE, OUTSIDE

_SAME_FACET = 2.0**-42
_SCREEN = 2.0**-24
"""Unit vectors that differ by more than this are spared the comparison by the rule for ties."""
_FACETS_AT_ONCE = 1 << 12


class Loose(NamedTuple):
    """The facets that have no identical partner, by plane and then by the low end of their first span."""

    facets: Indices
    owners: Indices
    groups: Indices
    planes: Floats
    spans: Floats
    """`[facets, 3, 2]`: how far the cell reaches in three directions."""
    walls: Floats
    """The facets of all cells, as in `Polytopes`."""
    wall_starts: Indices
    vectors: Floats
    vector_starts: Indices
    lines: Indices


def meeting_cells(
    dissection: Dissection, facets: Floats, owners: Indices, generators: Callable[[], Generators]
) -> Indices:
    """Where the network is continuous, a facet is one of another cell too, with the same vertices."""
    inner = np.flatnonzero(facets[:, 1].any(1))
    planes, centres = (one / abs(one).max(1, keepdims=True) for one in facets[inner, :, :-2].swapaxes(0, 1))
    centres = np.column_stack([centres, facets[inner, 1, -1] / facets[inner, 1, -2]])
    tree, mirrored = KDTree(np.hstack([centres, planes]), balanced_tree=False), np.hstack([centres, -planes])

    def nearest(chunk: slice) -> Indices:
        return np.asarray(tree.query(mirrored[chunk], distance_upper_bound=_SAME_FACET)[1])

    found = in_chunks(nearest, len(inner), 16 * _FACETS_AT_ONCE, "adjacency") if len(inner) else []
    partners = np.concatenate([np.zeros(0, np.int64), *found])
    matched = np.append(partners, -1)[partners] == np.arange(len(partners))
    pairs = [owners[inner][np.column_stack([np.flatnonzero(matched), partners[matched]])]]
    if not matched.all():
        loose = _sorted(inner[~matched], planes[~matched], facets, owners, generators())
        pairs += in_chunks(
            partial(_overlapping, dissection, loose), len(loose.facets), _FACETS_AT_ONCE, "adjacency"
        )
    return np.concatenate(pairs)


def _sorted(
    numbers: Indices, planes: Floats, facets: Floats, owners: Indices, generators: Generators
) -> Loose:
    vectors, counts, lines = generators
    directions, groups = draws(vectors.shape[1])[:, :3].T.copy(), np.zeros(len(planes), np.int64)
    for direction in directions:
        value = abs(planes @ direction)
        order = np.lexsort([value, groups])
        groups[order] = np.append(
            0, ((np.diff(groups[order]) > 0) | (np.diff(value[order]) > _SCREEN)).cumsum()
        )
    # The cells of a spiking network are long in the direction of a common shift.
    directions[:, 1:] -= directions[:, 1:].mean(1, keepdims=True)
    starts, values = np.append(0, counts.cumsum()), vectors[:, 1:] @ directions[:, 1:].T
    margins = _SCREEN * (1 + abs(vectors).sum(1, keepdims=True))
    ends = [
        sign * np.maximum.reduceat(np.where((vectors[:, :1] == 0) & (reach > 0), np.inf, reach), starts[:-1])
        for sign in (-1, 1)
        for reach in [sign * values + margins]
    ]
    spans = np.stack(ends, -1)
    spans[lines > 0] = -np.inf, np.inf
    order = np.lexsort([spans[owners[numbers], 0, 0], groups])
    own = owners[numbers[order]]
    wall_starts = owners.searchsorted(np.arange(len(starts)))
    return Loose(
        numbers[order],
        own,
        groups[order],
        planes[order],
        spans[own],
        facets,
        wall_starts,
        vectors,
        starts,
        lines,
    )


def _overlapping(dissection: Dissection, loose: Loose, chunk: slice) -> Indices:
    def attempt(room: Room) -> Indices:
        pairs = np.empty((8 * room.pools * _FACETS_AT_ONCE, 2), np.int64)
        return pairs[: _find_pairs(dissection.begin(room), loose, chunk.start, chunk.stop, pairs)].copy()

    return with_enough_room(attempt)


@lean_kernel
def _find_pairs(state: Searcher, given: Loose, start: int, stop: int, pairs: Indices) -> int:
    own, loose, found = by_reference(state), by_reference(given), 0
    spans = loose.spans
    for first in range(start, stop):
        for second in range(first + 1, len(spans)):
            if loose.groups[second] != loose.groups[first] or spans[second, 0, 0] > spans[first, 0, 1]:
                break
            apart = False
            for k in range(1, 3):
                apart |= (spans[first, k, 0] > spans[second, k, 1]) | (
                    spans[second, k, 0] > spans[first, k, 1]
                )
            for axis in range(0 if apart else loose.planes.shape[1]):
                apart |= abs(loose.planes[first, axis] + loose.planes[second, axis]) > _SCREEN
            if apart or _is_cut_off(own, loose, first, second) or _is_cut_off(own, loose, second, first):
                continue
            if _meet(own, loose, first, second):
                if found == len(pairs):
                    raise OverflowError
                pairs[found, 0], pairs[found, 1] = loose.owners[first], loose.owners[second]
                found += 1
    return found


@short_subroutine
def _is_cut_off(own: Searcher, loose: Loose, first: int, second: int) -> bool:
    """Whether all of the first facet lies behind, or on, another wall of the second's cell."""
    cell, other, size, count = loose.owners[first], loose.owners[second], own.tops[0].size, 0
    vectors, corners = loose.vectors, own.members[len(own.members) // 2 :]
    for row in range(loose.vector_starts[cell], loose.vector_starts[cell + 1]):
        value = norm = 0.0
        for axis in range(size):
            value, norm = (
                value + loose.planes[first, axis] * vectors[row, axis],
                norm + abs(vectors[row, axis]),
            )
        if count == len(corners):
            return False
        corners[count] = row
        count += abs(value) <= _SCREEN * norm
    for wall in range(loose.wall_starts[other], loose.wall_starts[other + 1]):
        behind = wall != loose.facets[second] and not loose.lines[cell]
        for row in corners[:count]:
            if not behind:
                break
            value = (loose.walls[wall, 0, 0] - ROUNDING * loose.walls[wall, 0, size]) * vectors[row, 0]
            for axis in range(1, size):
                value += loose.walls[wall, 0, axis] * vectors[row, axis]
                value -= ROUNDING * loose.walls[wall, 0, size + 1] * abs(vectors[row, axis])
            behind = value <= 0
        if behind:
            return True
    return False


@short_subroutine
def _meet(own: Searcher, loose: Loose, first: int, second: int) -> bool:
    """Whether both facets cut alike through what the other walls of their two cells enclose."""
    tops, cell, inside, outside = own.tops[0], own.cells[1], own.cells[2], own.cells[3]
    own.cells[1], tops.scale = own.cells[0], np.inf
    tops.point, tops.member, tops.wall = cell.point_top, cell.member_top, 0
    for facet in (first, second):
        owner = loose.owners[facet]
        for wall in range(loose.wall_starts[owner], loose.wall_starts[owner + 1]):
            place = INSIDE if wall == loose.facets[facet] else _place(own, loose, cell, wall)
            if place in (OUTSIDE, ALONG):
                return False
            if place == CROSSES:
                split(own, cell, inside, outside)
                own.cells[1] = inside
    if _place(own, loose, cell, loose.facets[first]) != CROSSES:
        return False
    split(own, cell, inside, outside)
    partner = loose.facets[second]
    return bool(
        _place(own, loose, inside, partner) == OUTSIDE and _place(own, loose, outside, partner) == INSIDE
    )


@inlined_subroutine
def _place(own: Searcher, loose: Loose, cell: Any, wall: int) -> int:
    size, form = own.tops[0].size, loose.walls[wall, 0]
    for axis in range(size):
        own.line[axis] = form[axis]
    own.line[CONSTANT_SIZE], own.line[SLOPE_SIZE] = form[size], form[size + 1]
    trace(own, cell, np.intp(0))
    return int(locate(own, cell))
