"""These kernels write down what the caller wants to know of each finished cell, which is called a part."""

import math
from typing import Any, NamedTuple

import numpy as np

from firstspike._runtime.short_loops import inlined_subroutine, short_subroutine
from firstspike._runtime.simd import load, multiply_add, store, total, where_less
from firstspike._support.arrays import Floats, Indices
from firstspike.regions._engines.polytopes.cell import ONE, count_bits
from firstspike.regions._engines.polytopes.state import CONSTANT_SIZE, NO_WALL, SLOPE_SIZE, Searcher
from firstspike.regions._engines.program import LANES, Program

PART = np.dtype(
    [
        ("pattern", np.uint64),
        ("volume", np.float64),
        *((name, np.int32) for name in ("task", "vertices", "lines", "facets")),
        ("bounded", np.bool_),
    ],
    align=True,
)
"""Every part gets one such record. Its count of `vertices` includes lines and rays."""


class Generators(NamedTuple):
    """These are the vertices, rays and lines of all parts, one part after another, in local coordinates."""

    vectors: Floats
    """A vertex is `(1, z)`, and a ray or a line is `(0, z)`. Each part begins with its lines."""
    counts: Indices
    lines: Indices


class Polytopes(NamedTuple):
    """The search puts its parts here, in local coordinates. An array that is not wanted is empty."""

    parts: np.ndarray
    points: Floats
    """Each part has one inner point."""
    states: np.ndarray
    vertices: Floats
    """These are the `vectors` of `Generators`."""
    facets: Floats
    """Each facet has two rows, so the shape is `[facets, 2, 3 + axes]`.

    The first is a form that is positive inside the part, with its two sizes. The second sums the facet's
    vertices and rays, counts them, and sums a function of them that tells facets with one centre apart. The
    second row is zero for a facet of the domain.
    """
    outputs: Floats
    """Each output has a form and its two sizes, so the shape is `[parts, outputs, 3 + axes]`."""
    volume_bases: Floats


@short_subroutine
def record(program: Program, searcher: Searcher, cell: Any, results: Polytopes) -> None:
    tops = searcher.tops[0]
    number, size, part = tops.parts, tops.size, results.parts[tops.parts]
    part.pattern, part.task, part.vertices, part.lines = cell.pattern, cell.task, cell.count, cell.lines
    part.facets, part.bounded, part.volume = 0, True, np.inf
    for k in range(cell.count):
        part.bounded &= searcher.outline[0, np.uintp(k)] != 0
    for axis in range(size if len(results.points) else 0):
        results.points[number, axis] = searcher.outline[axis, tops.columns]
    for k in range(results.states.shape[1] if len(results.states) else 0):
        results.states[number, np.uintp(k)] = searcher.states[
            len(searcher.states) - results.states.shape[1] + k
        ]
    for k in range(cell.count if len(results.vertices) else 0):
        for axis in range(size):
            results.vertices[tops.vertices, np.uintp(axis)] = searcher.outline[np.uintp(axis), np.uintp(k)]
        tops.vertices += 1
    for k in range(len(program.outputs) if len(results.outputs) else 0):
        form, target = searcher.forms[program.outputs[k]], results.outputs[number, k]
        for axis in range(size):
            target[axis] = form[axis]
        target[size], target[size + 1] = form[CONSTANT_SIZE], form[SLOPE_SIZE]
    if len(results.facets):
        part.facets = _record_facets(searcher, cell, results.facets[tops.facets :])
        tops.facets += part.facets
    if len(results.volume_bases) and part.bounded:
        part.volume = _volume(program, searcher, cell, results.volume_bases)
    tops.parts, tops.done = number + 1, tops.done + cell.share


@inlined_subroutine
def _lies_on(searcher: Searcher, member: int, bit: int) -> bool:
    return bool(searcher.tight[np.uintp(member), np.uintp(bit >> 6)] >> np.uint64(bit & 63) & ONE)


@inlined_subroutine
def _add_corner(searcher: Searcher, column: int, sums: Floats) -> None:
    size, along, length = searcher.tops[0].size, 0.0, 0.0
    for axis in range(size):
        value = searcher.outline[axis, column]
        sums[axis] += value
        along, length = along + value * searcher.draws[axis, 0], length + abs(value)
    sums[size] += 1
    sums[size + 1] += math.exp(along / length)


@short_subroutine
def _record_facets(searcher: Searcher, cell: Any, facets: Floats) -> int:
    """Write down the cell's facets, and return their number.

    A wall is a facet if its members share no other wall. Among walls with the same bit, the last counts.
    """
    size, words, found, number = searcher.tops[0].size, searcher.tight.shape[1], 0, cell.wall
    met, common = searcher.facet_walls[0], searcher.facet_walls[1]
    for word in range(words):
        met[word] = 0
    while number != NO_WALL:
        wall = searcher.walls[number]
        bit = ONE << np.uint64(wall.bit & 63)
        if not met[wall.bit >> 6] & bit:
            met[wall.bit >> 6] |= bit
            for word in range(words):
                common[word] = ~np.uint64(0)
            for axis in range(size):
                facets[found, 0, axis], facets[found, 1, axis] = searcher.wall_forms[number, axis], 0
            for k in range(2):
                facets[found, 0, size + k] = abs(searcher.wall_forms[number, CONSTANT_SIZE + k])
                facets[found, 1, size + k] = 0
            for k in range(cell.lines, cell.count):
                if _lies_on(searcher, cell.first + k, wall.bit):
                    for word in range(words):
                        common[word] &= searcher.tight[cell.first + k, word]
                    if wall.stage >= 0:
                        _add_corner(searcher, k, facets[found, 1])
            shared = 0
            for word in range(words):
                shared += count_bits(common[word])
            found += shared == 1
        number = wall.earlier
    return found


@short_subroutine
def _volume(program: Program, searcher: Searcher, cell: Any, bases: Floats) -> float:
    """Return the volume of a bounded cell, as a sum of pyramids.

    A face is made of pyramids from its first vertex over the facets that do not hold that vertex. At each
    depth `faces` has a face's members, and `face_walls` has the walls that are left to try and those that
    hold the whole face. `bases` has an orthonormal basis of the steps between the tips so far, and their
    volume.
    """
    tops, tight, points = searcher.tops[0], searcher.tight, searcher.points
    faces, face_sizes, face_walls = searcher.faces, searcher.face_sizes, searcher.face_walls
    axes, words, width = tops.size - 1, tight.shape[1], points.shape[1]
    for k in range(cell.count):
        faces[0, k] = cell.first + k
    origin, lanes = load(points, searcher.members[cell.first] * width), load(program.node_numbers, 0)
    volume, depth, face_sizes[0], bases[0, 0], fresh = 0.0, 0, cell.count, 1.0, True
    for word in range(words):
        face_walls[1, word] = 0
    while depth >= 0 and axes:
        if fresh:
            for word in range(words):
                touched = np.uint64(0)
                for member in faces[depth, : face_sizes[depth]]:
                    touched |= tight[np.uintp(member), word]
                face_walls[2 * depth, word] = touched & ~tight[faces[depth, 0], word]
        word, fresh = 0, False
        while word < words and not face_walls[2 * depth, word]:
            word += 1
        if word == words:
            depth -= 1
            continue
        left = face_walls[2 * depth, word]
        lowest, count = left & ~(left - ONE), 0
        face_walls[2 * depth, word] = left ^ lowest
        for member in faces[depth, : face_sizes[depth]]:
            faces[depth + 1, np.uintp(count)] = member
            count += tight[np.uintp(member), word] & lowest != 0
        tops.work += 8 + face_sizes[depth]
        # Of the walls that cut out the same face, the first stands for all. Too small a face ends in no
        # vertex.
        repeated = count < axes - depth
        for other in range(words):
            common = ~np.uint64(0)
            for member in faces[depth + 1, :count]:
                common &= tight[np.uintp(member), other]
            face_walls[2 * depth + 3, other] = common
            earlier = ~np.uint64(0) if other < word else lowest - ONE if other == word else np.uint64(0)
            repeated |= common & ~face_walls[2 * depth + 1, other] & earlier != 0
        if repeated:
            continue
        step = where_less(
            lanes, tops.size, load(points, searcher.members[faces[depth + 1, 0]] * width) - origin, 0
        )
        for k in range(1, depth + 1):
            basis = load(bases, k * LANES)
            step = multiply_add(basis, -total(basis * step), step)
        height = math.sqrt(total(step * step))
        if depth + 1 == axes:
            volume += bases[0, depth] * height / axes
        elif height:
            depth, fresh = depth + 1, True
            face_sizes[depth], bases[0, depth] = count, bases[0, depth - 1] * height / depth
            store(bases, depth * LANES, step * (1 / height))
    return volume if axes else 1.0
