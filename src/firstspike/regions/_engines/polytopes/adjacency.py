"""Two cells are neighbours if they share part of a facet."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy

from firstspike._graph.ties import ROUNDING, draws
from firstspike._runtime.by_reference import by_reference
from firstspike._runtime.compiled import lean_kernel
from firstspike._runtime.records import copy_record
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


class UnmatchedFacets(NamedTuple):
    """These facets have no identical partner. They are sorted by plane, and then by where they begin."""

    facets: Indices
    owners: Indices
    groups: Indices
    planes: Floats
    spans: Floats
    """Each facet's cell has a low and a high end in three directions, as `[facets, 3, 2]`."""
    walls: Floats
    """These are the facets of all cells, as in `Polytopes`."""
    wall_starts: Indices
    vectors: Floats
    vector_starts: Indices
    lines: Indices


def meeting_cells(
    dissection: Dissection, facets: Floats, owners: Indices, generators: Callable[[], Generators]
) -> Indices:
    """Return the pairs of neighbouring cells.

    Where the network is continuous, two neighbours have a facet with the same vertices, which a tree finds
    quickly. Only the remaining facets are tested for an overlap.
    """
    inner = np.flatnonzero(facets[:, 1].any(1))
    planes, centres = (one / abs(one).max(1, keepdims=True) for one in facets[inner, :, :-2].swapaxes(0, 1))
    centres = np.column_stack([centres, facets[inner, 1, -1] / facets[inner, 1, -2]])
    tree, mirrored = (
        scipy.spatial.KDTree(np.hstack([centres, planes]), balanced_tree=False),
        np.hstack([centres, -planes]),
    )

    def nearest(chunk: slice) -> Indices:
        return np.asarray(tree.query(mirrored[chunk], distance_upper_bound=_SAME_FACET)[1])

    found = in_chunks(nearest, len(inner), 16 * _FACETS_AT_ONCE, "adjacency") if len(inner) else []
    partners = np.concatenate([np.zeros(0, np.int64), *found])
    matched = np.append(partners, -1)[partners] == np.arange(len(partners))
    pairs = [owners[inner][np.column_stack([np.flatnonzero(matched), partners[matched]])]]
    if not matched.all():
        unmatched = _sorted(inner[~matched], planes[~matched], facets, owners, generators())
        pairs += in_chunks(
            partial(_overlapping, dissection, unmatched), len(unmatched.facets), _FACETS_AT_ONCE, "adjacency"
        )
    return np.concatenate(pairs)


def _sorted(
    numbers: Indices, planes: Floats, facets: Floats, owners: Indices, generators: Generators
) -> UnmatchedFacets:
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
    cells = owners[numbers[order]]
    wall_starts = owners.searchsorted(np.arange(len(starts)))
    return UnmatchedFacets(
        numbers[order],
        cells,
        groups[order],
        planes[order],
        spans[cells],
        facets,
        wall_starts,
        vectors,
        starts,
        lines,
    )


def _overlapping(dissection: Dissection, unmatched: UnmatchedFacets, chunk: slice) -> Indices:
    def attempt(room: Room) -> Indices:
        pairs = np.empty((8 * room.pools * _FACETS_AT_ONCE, 2), np.int64)
        corners = np.empty(np.diff(unmatched.vector_starts).max(), np.int64)
        count = _find_pairs(dissection.begin(room), unmatched, chunk.start, chunk.stop, corners, pairs)
        return pairs[:count].copy()

    return with_enough_room(attempt)


@lean_kernel
def _find_pairs(
    memory: Searcher, given: UnmatchedFacets, start: int, stop: int, corners: Indices, pairs: Indices
) -> int:
    searcher, unmatched, found = by_reference(memory), by_reference(given), 0
    spans = unmatched.spans
    for first in range(start, stop):
        for second in range(first + 1, len(spans)):
            if (
                unmatched.groups[second] != unmatched.groups[first]
                or spans[second, 0, 0] > spans[first, 0, 1]
            ):
                break
            apart = False
            for k in range(1, 3):
                apart |= (spans[first, k, 0] > spans[second, k, 1]) | (
                    spans[second, k, 0] > spans[first, k, 1]
                )
            for axis in range(0 if apart else unmatched.planes.shape[1]):
                apart |= abs(unmatched.planes[first, axis] + unmatched.planes[second, axis]) > _SCREEN
            if (
                apart
                or _is_cut_off(unmatched, first, second, corners)
                or _is_cut_off(unmatched, second, first, corners)
            ):
                continue
            if _meet(searcher, unmatched, first, second):
                if found == len(pairs):
                    raise OverflowError
                pairs[found, 0], pairs[found, 1] = unmatched.owners[first], unmatched.owners[second]
                found += 1
    return found


@short_subroutine
def _is_cut_off(unmatched: UnmatchedFacets, first: int, second: int, corners: Indices) -> bool:
    """Return whether the first facet lies wholly behind, or on, another wall of the second's cell.

    `corners` is room for a list of the first facet's vertices.
    """
    cell, other, size, count = unmatched.owners[first], unmatched.owners[second], unmatched.planes.shape[1], 0
    vectors, walls = unmatched.vectors, unmatched.walls
    for row in range(unmatched.vector_starts[cell], unmatched.vector_starts[cell + 1]):
        value = norm = 0.0
        for axis in range(size):
            value += unmatched.planes[first, axis] * vectors[row, axis]
            norm += abs(vectors[row, axis])
        corners[count] = row
        count += abs(value) <= _SCREEN * norm
    for wall in range(unmatched.wall_starts[other], unmatched.wall_starts[other + 1]):
        behind = wall != unmatched.facets[second] and not unmatched.lines[cell]
        for row in corners[:count]:
            if not behind:
                break
            value = (walls[wall, 0, 0] - ROUNDING * walls[wall, 0, size]) * vectors[row, 0]
            for axis in range(1, size):
                value += walls[wall, 0, axis] * vectors[row, axis]
                value -= ROUNDING * walls[wall, 0, size + 1] * abs(vectors[row, axis])
            behind = value <= 0
        if behind:
            return True
    return False


@short_subroutine
def _meet(searcher: Searcher, unmatched: UnmatchedFacets, first: int, second: int) -> bool:
    """Return whether both facets cut alike through what the other walls of their two cells enclose."""
    tops, cell, inside, outside = searcher.tops[0], searcher.cells[1], searcher.cells[2], searcher.cells[3]
    searcher.cells[1], tops.scale = searcher.cells[0], np.inf
    tops.point, tops.member, tops.wall = cell.point_top, cell.member_top, 0
    for facet in (first, second):
        owner = unmatched.owners[facet]
        for wall in range(unmatched.wall_starts[owner], unmatched.wall_starts[owner + 1]):
            place = INSIDE if wall == unmatched.facets[facet] else _place(searcher, unmatched, cell, wall)
            if place in (OUTSIDE, ALONG):
                return False
            if place == CROSSES:
                split(searcher, cell, inside, outside)
                copy_record(inside, searcher.cells[1])
    if _place(searcher, unmatched, cell, unmatched.facets[first]) != CROSSES:
        return False
    split(searcher, cell, inside, outside)
    partner = unmatched.facets[second]
    return bool(
        _place(searcher, unmatched, inside, partner) == OUTSIDE
        and _place(searcher, unmatched, outside, partner) == INSIDE
    )


@inlined_subroutine
def _place(searcher: Searcher, unmatched: UnmatchedFacets, cell: Any, wall: int) -> int:
    size, form = searcher.tops[0].size, unmatched.walls[wall, 0]
    for axis in range(size):
        searcher.cut[axis] = form[axis]
    searcher.cut[CONSTANT_SIZE], searcher.cut[SLOPE_SIZE] = form[size], form[size + 1]
    trace(searcher, cell, np.intp(0))
    return int(locate(searcher, cell))
