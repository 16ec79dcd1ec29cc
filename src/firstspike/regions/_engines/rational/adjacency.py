"""Two cells of a partition are neighbours if they share part of a facet, in any dimension."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import scipy

from firstspike._support.arrays import Floats
from firstspike._support.progress import progress
from firstspike.regions._engines.rational.cell import Halfspace, RationalCell, Vector, negated
from firstspike.regions._engines.rational.rounding import negligible, thin_face

_SCREEN = 1e-6
"""Unit vectors that differ by more than this in float64 are spared the exact comparison."""

Facet = tuple[int, int]
"""A facet is named by the number of its cell, and that of one of the cell's half-spaces."""


def meeting_facets(
    cells: Sequence[RationalCell], facets: Sequence[list[int]]
) -> Iterator[tuple[Facet, Facet]]:
    """Yield the pairs of facets that overlap. `facets` lists the facets of each cell."""
    unmatched: dict[Hashable, Facet] = {}
    with progress("adjacency", len(cells), "cells") as bar:
        for number, cell in enumerate(cells):
            for index in facets[number]:
                key = frozenset(cell.face(index).generators), tuple(cell.lines)
                if key in unmatched:
                    yield unmatched.pop(key), (number, index)
                else:
                    unmatched[key] = number, index
            bar.update()
    if unmatched:
        yield from _overlapping(cells, facets, list(unmatched.values()))


def _overlapping(
    cells: Sequence[RationalCell], facets: Sequence[list[int]], unmatched: list[Facet]
) -> Iterator[tuple[Facet, Facet]]:
    """Pair the facets that have no identical partner: they overlap in part, or up to rounding."""
    owners = np.array([number for number, _ in unmatched])
    exact_planes = [cells[number].halfspaces[index].normal for number, index in unmatched]
    planes, normals = _scaled(exact_planes), _scaled([normal[1:] for normal in exact_planes])
    walls = np.zeros((len(cells), max(map(len, facets)), planes.shape[1]))
    for number in set(owners.tolist()):
        halfspaces = cells[number].halfspaces
        walls[number, : len(facets[number])] = _scaled([halfspaces[index].normal for index in facets[number]])
    opposite = scipy.spatial.KDTree(-normals)
    with progress("adjacency", len(unmatched), "facets") as bar:
        for place, (number, index) in enumerate(unmatched):
            others = np.array(opposite.query_ball_point(normals[place], _SCREEN), dtype=np.int64)
            others = others[owners[others] > number]
            if len(others):
                corners = _scaled(cells[number].face(index).spanning()).T
                others = others[(planes[others] @ corners).min(axis=1) < _SCREEN]
                others = others[(walls[owners[others]] @ corners).max(axis=2).min(axis=1) > -_SCREEN]
                for other in others.tolist():
                    if _meet(cells, facets, unmatched[place], unmatched[other]):
                        yield unmatched[place], unmatched[other]
            bar.update()


def _meet(cells: Sequence[RationalCell], facets: Sequence[list[int]], first: Facet, second: Facet) -> bool:
    # The gap between the two may be within the rounding of either.
    for (number, index), (other, partner) in ((first, second), (second, first)):
        shared = cells[number].face(index)
        halfspaces = cells[other].halfspaces
        for wall in facets[other]:
            if wall != partner:
                inside = shared.split(halfspaces[wall])[0]
                if inside is None:
                    return False
                shared = inside
        if _lies_on(shared, halfspaces[partner]):
            return not thin_face(shared, index)
    return False


def _lies_on(face: RationalCell, halfspace: Halfspace) -> bool:
    return all(
        face.satisfies(negated(side.normal)) or negligible(face, side)
        for side in (halfspace, halfspace.opposite())
    )


def _scaled(vectors: Sequence[Vector]) -> Floats:
    """Return the vectors as rows of floats, each scaled to a largest entry of ±1."""
    tops = [max(map(abs, vector)) for vector in vectors]
    return np.array(
        [[float(entry / top) for entry in vector] for vector, top in zip(vectors, tops, strict=True)]
    )
