"""These kernels find the sign of a form on a convex cell, and cut the cell where the sign changes.

The made-up errors of `ties` go through every cut, so a vertex knows in which directions it is unsure.
"""

from typing import Any

import numpy as np

from firstspike._graph.ties import CHANNELS, ROUNDING
from firstspike._runtime.short_loops import inlined_subroutine, short_subroutine
from firstspike._runtime.simd import (
    SHORT_LANES,
    absolute,
    all_less,
    any_less,
    full,
    full_short,
    load,
    load_short,
    multiply_add,
    store,
)
from firstspike.regions._engines.driver import OUT_OF_BITS
from firstspike.regions._engines.noise import typical_of
from firstspike.regions._engines.polytopes.state import (
    CONSTANT_SIZE,
    DRAWS,
    NORM,
    REACH,
    SLOPE_SIZE,
    Searcher,
)
from firstspike.regions._engines.program import CLEAR, LANES, scramble
from firstspike.regions._engines.ties import is_doubtful, place_of, sign_of

SURE = CLEAR * ROUNDING
"""Beyond this share of a size, a value is neither a tie nor close to one."""
ONE = np.uint64(1)


@inlined_subroutine
def count_bits(word: np.uint64) -> int:
    """Count the bits that are set. LLVM turns this pattern into one instruction."""
    word = word - ((word >> ONE) & np.uint64(0x5555555555555555))
    word = (word & np.uint64(0x3333333333333333)) + ((word >> np.uint64(2)) & np.uint64(0x3333333333333333))
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.intp((word * np.uint64(0x0101010101010101)) >> np.uint64(56))  # type: ignore[return-value]


@short_subroutine
def trace(searcher: Searcher, cell: Any, attempt: int) -> None:
    """Lay out the cell's outline. Each `attempt` has another inner point."""
    tops, points, outline = searcher.tops[0], searcher.points, searcher.outline
    size, inner = tops.size, full(points, 0)
    tops.columns, tops.ranked = cell.count + cell.lines, -1
    for column in range(tops.columns):
        is_member = column < cell.count
        point = np.uintp(
            searcher.members[np.uintp(cell.first + (column if is_member else column - cell.count))]
        )
        for axis in range(size):
            value = points[point, np.uintp(axis)]
            outline[np.uintp(axis), np.uintp(column)] = value if is_member else -value
        outline[REACH, np.uintp(column)] = points[point, REACH]
        if is_member:
            # Irregular, to miss the planes of a symmetric network. A far vertex pulls no more than a ray.
            uneven = 2 + searcher.draws[np.uintp(column & DRAWS - 1), np.uintp(attempt % CHANNELS)]
            share = uneven / max(float(size), points[point, NORM])
            inner = multiply_add(load(points, np.intp(point) * points.shape[1]), share, inner)
    store(searcher.inner, 0, inner)
    scale = 1 / searcher.inner[0]
    for axis in range(size + 1):
        row = axis if axis < size else REACH
        store(
            outline, row * outline.shape[1] + tops.columns, full_short(outline, searcher.inner[row] * scale)
        )
    tops.work += size * tops.columns


@inlined_subroutine
def at_columns(searcher: Searcher, forms: np.ndarray, form: int, first: int) -> Any:
    """Evaluate the form at a flat offset of `forms` on one vector of the outline's columns."""
    outline, values = searcher.outline, full_short(searcher.outline, 0)
    for axis in range(searcher.tops[0].size):
        values = multiply_add(
            load_short(outline, axis * outline.shape[1] + first), forms.flat[form + axis], values
        )
    return values


@inlined_subroutine
def margins(searcher: Searcher, constant_size: float, slope_size: float, first: int) -> Any:
    """Return the values beyond which a form's sign is `SURE`, on one vector of the outline's columns."""
    reach = load_short(searcher.outline, REACH * searcher.outline.shape[1] + first)
    return multiply_add(
        load_short(searcher.outline, first), SURE * constant_size, reach * (SURE * slope_size)
    )


@short_subroutine
def locate(searcher: Searcher, cell: Any) -> int:
    """Return where the cell lies against the half-space on which the cut is positive."""
    tops, cut = searcher.tops[0], searcher.cut
    above = below = unsure = False
    for first in range(0, tops.columns, SHORT_LANES):
        values = at_columns(searcher, cut, 0, first)
        margin = margins(searcher, cut[CONSTANT_SIZE], cut[SLOPE_SIZE], first)
        store(searcher.values, first, values)
        above |= any_less(margin, values)
        below |= any_less(values + margin, 0.0)
        unsure |= not all_less(margin, absolute(values))
    tops.work += 16 + tops.columns
    if unsure and not (above and below):
        above, below, in_doubt = _find_signs(searcher, cell)
        tops.in_doubt |= in_doubt and not (above and below)
    return place_of(above, below)


@inlined_subroutine
def _size_at(searcher: Searcher, point: int) -> float:
    return float(
        searcher.cut[CONSTANT_SIZE] * searcher.points[point, 0]
        + searcher.cut[SLOPE_SIZE] * searcher.points[point, NORM]
    )


@inlined_subroutine
def _errors_at(searcher: Searcher, point: int) -> Any:
    """Return the errors that a point's own errors cause in the value of the cut there."""
    errors, first = full_short(searcher.points, 0), point * searcher.points.shape[1] + LANES - CHANNELS
    for axis in range(1, searcher.tops[0].size):
        errors = multiply_add(
            load_short(searcher.points, first + axis * CHANNELS), searcher.cut[axis], errors
        )
    return errors


@inlined_subroutine
def _is_doubtful_at(searcher: Searcher, point: int, value: float) -> bool:
    terms = level = 0.0
    for axis in range(searcher.tops[0].size):
        coordinate = searcher.points[point, axis]
        terms += (abs(searcher.cut[axis]) + abs(searcher.level[axis])) * abs(coordinate)
        level += searcher.level[axis] * coordinate
    # Far from the origin, regions are wide in proportion.
    distance = max(searcher.points[point, 0], searcher.points[point, NORM])
    return is_doubtful(value, terms, level, searcher.tops[0].scale * distance)


@short_subroutine
def _find_signs(searcher: Searcher, cell: Any) -> tuple[bool, bool, bool]:
    """Fill in the sign of each of `values`. Return whether any is positive, negative, or a doubtful tie."""
    cut = searcher.cut
    above = below = in_doubt = False
    for k in range(cell.count):
        column = np.uintp(k)
        value, w = searcher.values[column], searcher.outline[0, column]
        sign = sign_of(
            value, SURE * (cut[CONSTANT_SIZE] * w + cut[SLOPE_SIZE] * searcher.outline[REACH, column])
        )
        if not sign:
            point = searcher.members[cell.first + k]
            sign = sign_of(
                value, ROUNDING * (typical_of(_errors_at(searcher, point)) + _size_at(searcher, point))
            )
            in_doubt |= not sign and _is_doubtful_at(searcher, point, value)
        searcher.signs[column] = sign
        above |= sign > 0
        below |= sign < 0
    for k in range(cell.lines):
        if searcher.signs[k]:
            above = below = True
    return above, below, in_doubt


@short_subroutine
def _add_crossing(searcher: Searcher, cell: Any, first: int, second: int) -> int:
    """Add the point at which the cut is zero, between two members or from the first along a line."""
    tops, points = searcher.tops[0], searcher.points
    size, width, new = tops.size, points.shape[1], tops.point
    if new == len(points):
        raise OverflowError
    tops.point += 1
    a, b = searcher.members[cell.first + first], searcher.members[cell.first + second]
    here, there = searcher.values[first], searcher.values[second]
    of_a, of_b = abs(there), -here if there > 0 else here
    w = of_a * points[a, 0] + of_b * points[b, 0]
    store(points, new * width, multiply_add(load(points, a * width), of_a, load(points, b * width) * of_b))
    norm = 0.0
    for axis in range(1, size):
        norm += abs(points[new, np.uintp(axis)])
    scale = 1 / (w or norm)
    store(points, new * width, load(points, new * width) * scale)
    points[new, 0], points[new, NORM] = 1.0 if w else 0.0, norm * scale
    of_a, of_b = of_a * scale, of_b * scale

    for axis in range(LANES, width, CHANNELS):
        errors = load_short(points, a * width + axis) * of_a
        store(points, new * width + axis, multiply_add(load_short(points, b * width + axis), of_b, errors))
    # The point slides along its edge as far as the errors move the form's zero.
    drawn = np.intp(cell.name % np.uint64(DRAWS))
    rounding = of_a * _size_at(searcher, a) + abs(of_b) * _size_at(searcher, b)
    towards, away = points[a, 0], points[b, 0]
    if not w:
        towards, away = 1.0, 0.0 if second < cell.lines else 1.0
    slide = multiply_add(
        load_short(searcher.draws, drawn * CHANNELS), rounding, _errors_at(searcher, new)
    ) * (1 / (away * here - towards * there))
    largest = full_short(points, 0)
    for axis in range(1, size):
        place, from_a, from_b = new * width + LANES + (axis - 1) * CHANNELS, points[a, axis], points[b, axis]
        errors = multiply_add(slide, towards * from_b - away * from_a, load_short(points, place))
        rounding = of_a * abs(from_a) + abs(of_b * from_b)
        errors = multiply_add(load_short(searcher.draws, (drawn + axis) * CHANNELS), rounding, errors)
        store(points, place, errors)
        largest = largest + absolute(errors)
    points[new, REACH] = points[new, NORM] + typical_of(largest)
    return int(new)


@inlined_subroutine
def _add_member(searcher: Searcher, point: int, first: int, second: int, bit: int) -> None:
    """Add a member on the walls that two others share, and on the wall `bit` unless that is negative."""
    tops = searcher.tops[0]
    if tops.member == len(searcher.members):
        raise OverflowError
    new, tight = np.uintp(tops.member), searcher.tight
    searcher.members[new] = point
    for word in range(tight.shape[1]):
        new_bit = ONE << np.uint64(bit & 63) if bit >> 6 == word else np.uint64(0)
        at = np.uintp(word)
        tight[new, at] = tight[np.uintp(first), at] & tight[np.uintp(second), at] | new_bit
    tops.member += 1


@short_subroutine
def _is_edge(searcher: Searcher, cell: Any, first: int, second: int) -> bool:
    """Return whether no third member lies on all the walls that two share."""
    tight, found = searcher.tight, 0
    for member in range(cell.first + cell.lines, cell.first + cell.count):
        missing = np.uint64(0)
        for word in range(tight.shape[1]):
            missing |= tight[first, word] & tight[second, word] & ~tight[np.uintp(member), word]
        found += missing == 0
    searcher.tops[0].work += cell.count
    return found == 2


@inlined_subroutine
def _shared_walls(searcher: Searcher, first: int, second: int, start: int) -> int:
    count = 0
    for word in range(start, searcher.tight.shape[1]):
        count += count_bits(searcher.tight[np.uintp(first), word] & searcher.tight[np.uintp(second), word])
    return count


@short_subroutine
def _add_border(searcher: Searcher, cell: Any, bit: int) -> None:
    """Add the members that lie on the cut, and a new one on each edge that it crosses."""
    tops, tight, below, highs, lows = searcher.tops[0], searcher.tight, searcher.below, 0, 0
    for k in range(cell.lines, cell.count):
        member, sign = cell.first + k, searcher.signs[np.uintp(k)]
        searcher.above[np.uintp(highs)] = below[np.uintp(lows)] = k
        searcher.below_walls[np.uintp(lows)] = tight[np.uintp(member), 0]
        highs, lows = highs + (sign > 0), lows + (sign < 0)
        if not sign:
            _add_member(searcher, searcher.members[member], member, member, bit)
    rank, near = tops.size - cell.lines - 2, searcher.near
    for high in searcher.above[:highs]:
        member, found = cell.first + high, 0
        mask, walls = tight[member, 0], _shared_walls(searcher, member, member, 0)
        needed = rank - (walls - count_bits(mask))
        for k in range(lows):
            near[np.uintp(found)] = k
            found += count_bits(mask & searcher.below_walls[np.uintp(k)]) >= needed
        for k in near[:found]:
            other = cell.first + below[k]
            if _shared_walls(searcher, member, other, 0) >= rank and (
                rank + 1 in (walls, _shared_walls(searcher, other, other, 0))
                or _is_edge(searcher, cell, member, other)
            ):
                _add_member(searcher, _add_crossing(searcher, cell, high, below[k]), member, other, bit)
    tops.work += highs * lows


@short_subroutine
def split(searcher: Searcher, cell: Any, inside: Any, outside: Any) -> None:
    """Give two copies of a cell the shapes of its parts, after `locate` found that the cut `CROSSES` it."""
    tops, tight, start = searcher.tops[0], searcher.tight, cell.first
    _find_signs(searcher, cell)
    # Numba would compile a callee once more for a plain constant.
    bit: Any = np.intp(-1)
    for word in range(tight.shape[1] - 1, -1, -1):
        used = np.uint64(word == 0)
        for member in range(start + cell.lines, start + cell.count):
            used |= tight[np.uintp(member), word]
        bit = 64 * word + count_bits(used & ~(used + ONE)) if ~used else bit
        # The walls so far hold all along a line, and so at the end of either half.
        for member in range(start, start + cell.lines):
            tight[member, word] = used
    if bit < 0:
        raise OverflowError(OUT_OF_BITS)
    if tops.wall + 2 > len(searcher.walls):
        raise OverflowError
    pivot: Any = np.intp(-1)
    for k in range(cell.lines):
        if searcher.signs[k] and (pivot < 0 or abs(searcher.values[k]) > abs(searcher.values[pivot])):
            pivot = k

    # The members that both parts share come first: lines, and then what lies on the cut.
    shared, made = tops.member, tops.point
    for k in range(cell.lines if pivot < 0 else cell.count):
        if k != pivot:
            point = (
                _add_crossing(searcher, cell, k, pivot) if searcher.signs[k] else searcher.members[start + k]
            )
            _add_member(searcher, point, start + k, start + k, bit)
    if pivot < 0:
        _add_border(searcher, cell, bit)
    end = tops.member
    for side in range(2):
        part, sign = outside if side else inside, 1 - 2 * side
        part.first, part.lines = tops.member if side else shared, cell.lines - (pivot >= 0)
        for member in range(shared, end if side else shared):
            _add_member(searcher, searcher.members[np.uintp(member)], member, member, -1)
        if pivot >= 0:
            point = searcher.members[start + pivot]
            point = point if searcher.signs[pivot] == sign else _add_opposite(searcher, point)
            _add_member(searcher, point, start + pivot, start + pivot, -1)
        for k in range(cell.lines, cell.count if pivot < 0 else 0):
            if searcher.signs[np.uintp(k)] == sign:
                _add_member(searcher, searcher.members[np.uintp(start + k)], start + k, start + k, -1)
        part.count, part.wall = tops.member - part.first, tops.wall
        if part.count + part.lines > len(searcher.signs):
            raise OverflowError
        wall = searcher.walls[tops.wall]
        wall.earlier, wall.bit, wall.stage = cell.wall, bit, cell.stage
        store(searcher.wall_forms, tops.wall * LANES, load(searcher.cut, 0) * sign)
        part.name = scramble(cell.name + np.uint64(side))
        tops.wall += 1
    tops.work += 16 * tops.size * (tops.point - made) + 8 * cell.count


@short_subroutine
def _add_opposite(searcher: Searcher, point: int) -> int:
    tops, points = searcher.tops[0], searcher.points
    if tops.point == len(points):
        raise OverflowError
    for k in range(points.shape[1]):
        points[tops.point, k] = points[point, k] if k in (0, NORM, REACH) else -points[point, k]
    tops.point += 1
    return int(tops.point - 1)
