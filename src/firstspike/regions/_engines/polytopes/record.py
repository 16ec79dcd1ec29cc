"""What the search reports of each convex part."""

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
"""`vertices` counts lines and rays too."""


class Generators(NamedTuple):
    """Of all parts, one after another, in local coordinates."""

    vectors: Floats
    """`(1, z)` for a vertex, and `(0, z)` for a ray or a line. Those of a part begin with its lines."""
    counts: Indices
    lines: Indices


class Polytopes(NamedTuple):
    """Where a call puts its parts, in local coordinates. What is not wanted is empty."""

    parts: np.ndarray
    points: Floats
    """An inner point of each part."""
    states: np.ndarray
    vertices: Floats
    """`(1, z)` for a vertex and `(0, z)` for a ray or a line. Those of a part begin with its lines."""
    facets: Floats
    """`[facets, 2, 3 + axes]`: a form that is positive inside, with its two sizes. Then sums over the facet's
    vertices and rays: of themselves, of ones, and of a function that tells facets with one centre apart.
    Those are zero for a facet of the domain."""
    outputs: Floats
    """`[parts, outputs, 3 + axes]`: forms, and the sizes of their constants and slopes."""
    volume_scratch: Floats


@short_subroutine
def record(program: Program, own: Searcher, cell: Any, results: Polytopes) -> None:
    tops = own.tops[0]
    number, size, part = tops.parts, tops.size, results.parts[tops.parts]
    part.pattern, part.task, part.vertices, part.lines = cell.pattern, cell.task, cell.count, cell.lines
    part.facets, part.bounded, part.volume = 0, True, np.inf
    for k in range(cell.count):
        part.bounded &= own.outline[0, np.uintp(k)] != 0
    for axis in range(size if len(results.points) else 0):
        results.points[number, axis] = own.outline[axis, tops.columns]
    for k in range(results.states.shape[1] if len(results.states) else 0):
        results.states[number, np.uintp(k)] = own.states[len(own.states) - results.states.shape[1] + k]
    for k in range(cell.count if len(results.vertices) else 0):
        for axis in range(size):
            results.vertices[tops.vertices, np.uintp(axis)] = own.outline[np.uintp(axis), np.uintp(k)]
        tops.vertices += 1
    for k in range(len(program.outputs) if len(results.outputs) else 0):
        form, target = own.forms[program.outputs[k]], results.outputs[number, k]
        for axis in range(size):
            target[axis] = form[axis]
        target[size], target[size + 1] = form[CONSTANT_SIZE], form[SLOPE_SIZE]
    if len(results.facets):
        part.facets = _record_facets(own, cell, results.facets[tops.facets :])
        tops.facets += part.facets
    if len(results.volume_scratch) and part.bounded:
        part.volume = _volume(program, own, cell, results.volume_scratch)
    tops.parts, tops.done = number + 1, tops.done + cell.share


@inlined_subroutine
def _lies_on(own: Searcher, member: int, bit: int) -> bool:
    return bool(own.tight[np.uintp(member), np.uintp(bit >> 6)] >> np.uint64(bit & 63) & ONE)


@inlined_subroutine
def _add_corner(own: Searcher, column: int, sums: Floats) -> None:
    size, along, length = own.tops[0].size, 0.0, 0.0
    for axis in range(size):
        value = own.outline[axis, column]
        sums[axis] += value
        along, length = along + value * own.draws[axis, 0], length + abs(value)
    sums[size] += 1
    sums[size + 1] += math.exp(along / length)


@short_subroutine
def _record_facets(own: Searcher, cell: Any, facets: Floats) -> int:
    """A wall is a facet if its members share no other. Of walls with the same bit, the last counts."""
    size, words, found, number = own.tops[0].size, own.tight.shape[1], 0, cell.wall
    met, common = own.masks[0], own.masks[1]
    for word in range(words):
        met[word] = 0
    while number != NO_WALL:
        wall = own.walls[number]
        bit = ONE << np.uint64(wall.bit & 63)
        if not met[wall.bit >> 6] & bit:
            met[wall.bit >> 6] |= bit
            for word in range(words):
                common[word] = ~np.uint64(0)
            for axis in range(size):
                facets[found, 0, axis], facets[found, 1, axis] = own.wall_forms[number, axis], 0
            for k in range(2):
                facets[found, 0, size + k] = abs(own.wall_forms[number, CONSTANT_SIZE + k])
                facets[found, 1, size + k] = 0
            for k in range(cell.lines, cell.count):
                if _lies_on(own, cell.first + k, wall.bit):
                    for word in range(words):
                        common[word] &= own.tight[cell.first + k, word]
                    if wall.stage >= 0:
                        _add_corner(own, k, facets[found, 1])
            shared = 0
            for word in range(words):
                shared += count_bits(common[word])
            found += shared == 1
        number = wall.earlier
    return found


@short_subroutine
def _volume(program: Program, own: Searcher, cell: Any, scratch: Floats) -> float:
    """A face is made of pyramids from its first vertex over the facets that do not hold it.

    At each depth `sides` has a face's members. `masks` has the walls that are left to try, and those that
    hold the whole face. `scratch` has an orthonormal basis of the steps between the tips so far, and their
    volume.
    """
    tops, tight, points, faces, masks = own.tops[0], own.tight, own.points, own.sides, own.masks
    axes, words, width, counts = tops.size - 1, tight.shape[1], points.shape[1], own.sides[-1]
    for k in range(cell.count):
        faces[0, k] = cell.first + k
    origin, lanes = load(points, own.members[cell.first] * width), load(program.node_numbers, 0)
    volume, depth, counts[0], scratch[0, 0], fresh = 0.0, 0, cell.count, 1.0, True
    for word in range(words):
        masks[1, word] = 0
    while depth >= 0 and axes:
        if fresh:
            for word in range(words):
                touched = np.uint64(0)
                for member in faces[depth, : counts[depth]]:
                    touched |= tight[np.uintp(member), word]
                masks[2 * depth, word] = touched & ~tight[faces[depth, 0], word]
        word, fresh = 0, False
        while word < words and not masks[2 * depth, word]:
            word += 1
        if word == words:
            depth -= 1
            continue
        left = masks[2 * depth, word]
        lowest, count = left & ~(left - ONE), 0
        masks[2 * depth, word] = left ^ lowest
        for member in faces[depth, : counts[depth]]:
            faces[depth + 1, np.uintp(count)] = member
            count += tight[np.uintp(member), word] & lowest != 0
        tops.work += 8 + counts[depth]
        # Of the walls that cut out the same face, the first stands for all. Too small a face ends in no
        # vertex.
        repeated = count < axes - depth
        for other in range(words):
            common = ~np.uint64(0)
            for member in faces[depth + 1, :count]:
                common &= tight[np.uintp(member), other]
            masks[2 * depth + 3, other] = common
            earlier = ~np.uint64(0) if other < word else lowest - ONE if other == word else np.uint64(0)
            repeated |= common & ~masks[2 * depth + 1, other] & earlier != 0
        if repeated:
            continue
        step = where_less(
            lanes, tops.size, load(points, own.members[faces[depth + 1, 0]] * width) - origin, 0
        )
        for k in range(1, depth + 1):
            basis = load(scratch, k * LANES)
            step = multiply_add(basis, -total(basis * step), step)
        height = math.sqrt(total(step * step))
        if depth + 1 == axes:
            volume += scratch[0, depth] * height / axes
        elif height:
            depth, fresh = depth + 1, True
            counts[depth], scratch[0, depth] = count, scratch[0, depth - 1] * height / depth
            store(scratch, depth * LANES, step * (1 / height))
    return volume if axes else 1.0
