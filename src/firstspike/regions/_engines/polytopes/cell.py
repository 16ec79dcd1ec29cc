"""A convex cell as its vertices, rays and lines: where a form is positive on it, and cutting it there.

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
    """LLVM knows this for one instruction."""
    word = word - ((word >> ONE) & np.uint64(0x5555555555555555))
    word = (word & np.uint64(0x3333333333333333)) + ((word >> np.uint64(2)) & np.uint64(0x3333333333333333))
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.intp((word * np.uint64(0x0101010101010101)) >> np.uint64(56))  # type: ignore[return-value]


@short_subroutine
def trace(own: Searcher, cell: Any, attempt: int) -> None:
    """Lay out the cell's outline. Each `attempt` has another inner point."""
    tops, points, outline = own.tops[0], own.points, own.outline
    size, inner = tops.size, full(points, 0)
    tops.columns = cell.count + cell.lines
    for column in range(tops.columns):
        is_member = column < cell.count
        point = np.uintp(own.members[np.uintp(cell.first + (column if is_member else column - cell.count))])
        for axis in range(size):
            value = points[point, np.uintp(axis)]
            outline[np.uintp(axis), np.uintp(column)] = value if is_member else -value
        outline[REACH, np.uintp(column)] = points[point, REACH]
        if is_member:
            # Irregular, to miss the planes of a symmetric network. A far vertex pulls no more than a ray.
            uneven = 2 + own.draws[np.uintp(column & DRAWS - 1), np.uintp(attempt % CHANNELS)]
            share = uneven / max(float(size), points[point, NORM])
            inner = multiply_add(load(points, np.intp(point) * points.shape[1]), share, inner)
    store(own.values, 0, inner)
    scale = 1 / own.values[0]
    for axis in range(size + 1):
        row = axis if axis < size else REACH
        store(outline, row * outline.shape[1] + tops.columns, full_short(outline, own.values[row] * scale))
    tops.work += size * tops.columns


@inlined_subroutine
def at_columns(own: Searcher, forms: np.ndarray, form: int, first: int) -> Any:
    """The form at a flat offset, on a tile of the outline."""
    outline, values = own.outline, full_short(own.outline, 0)
    for axis in range(own.tops[0].size):
        values = multiply_add(
            load_short(outline, axis * outline.shape[1] + first), forms.flat[form + axis], values
        )
    return values


@inlined_subroutine
def margins(own: Searcher, constant_size: float, slope_size: float, first: int) -> Any:
    """The values beyond which a form's sign is `SURE` on a tile of the outline."""
    reach = load_short(own.outline, REACH * own.outline.shape[1] + first)
    return multiply_add(load_short(own.outline, first), SURE * constant_size, reach * (SURE * slope_size))


@short_subroutine
def locate(own: Searcher, cell: Any) -> int:
    """Where the cell lies against the half-space on which the form in hand is positive."""
    tops, line = own.tops[0], own.line
    above = below = unsure = False
    for first in range(0, tops.columns, SHORT_LANES):
        values, margin = (
            at_columns(own, line, 0, first),
            margins(own, line[CONSTANT_SIZE], line[SLOPE_SIZE], first),
        )
        store(own.values, first, values)
        above |= any_less(margin, values)
        below |= any_less(values + margin, 0.0)
        unsure |= not all_less(margin, absolute(values))
    tops.work += 16 + tops.columns
    if unsure and not (above and below):
        above, below, in_doubt = _find_signs(own, cell)
        tops.in_doubt |= in_doubt and not (above and below)
    return place_of(above, below)


@inlined_subroutine
def _own_size(own: Searcher, point: int) -> float:
    return float(
        own.line[CONSTANT_SIZE] * own.points[point, 0] + own.line[SLOPE_SIZE] * own.points[point, NORM]
    )


@inlined_subroutine
def _errors_at(own: Searcher, point: int) -> Any:
    """What a point's errors do to the form in hand."""
    errors, first = full_short(own.points, 0), point * own.points.shape[1] + LANES - CHANNELS
    for axis in range(1, own.tops[0].size):
        errors = multiply_add(load_short(own.points, first + axis * CHANNELS), own.line[axis], errors)
    return errors


@inlined_subroutine
def _is_doubtful_at(own: Searcher, point: int, value: float) -> bool:
    terms = level = 0.0
    for axis in range(own.tops[0].size):
        coordinate = own.points[point, axis]
        terms += (abs(own.line[axis]) + abs(own.level[axis])) * abs(coordinate)
        level += own.level[axis] * coordinate
    # Far from the origin, regions are wide in proportion.
    distance = max(own.points[point, 0], own.points[point, NORM])
    return is_doubtful(value, terms, level, own.tops[0].scale * distance)


@short_subroutine
def _find_signs(own: Searcher, cell: Any) -> tuple[bool, bool, bool]:
    """Fill in the sign of each of `values`. Returns if any is above zero, below zero, or a doubtful tie."""
    line = own.line
    above = below = in_doubt = False
    for k in range(cell.count):
        column = np.uintp(k)
        value, w = own.values[column], own.outline[0, column]
        sign = sign_of(
            value, SURE * (line[CONSTANT_SIZE] * w + line[SLOPE_SIZE] * own.outline[REACH, column])
        )
        if not sign:
            point = own.members[cell.first + k]
            sign = sign_of(value, ROUNDING * (typical_of(_errors_at(own, point)) + _own_size(own, point)))
            in_doubt |= not sign and _is_doubtful_at(own, point, value)
        own.signs[column] = sign
        above |= sign > 0
        below |= sign < 0
    for k in range(cell.lines):
        if own.signs[k]:
            above = below = True
    return above, below, in_doubt


@short_subroutine
def _add_crossing(own: Searcher, cell: Any, first: int, second: int) -> int:
    """The point at which the form in hand is zero: between two members, or from the first along a line."""
    tops, points = own.tops[0], own.points
    size, width, new = tops.size, points.shape[1], tops.point
    if new == len(points):
        raise OverflowError
    tops.point += 1
    a, b = own.members[cell.first + first], own.members[cell.first + second]
    here, there = own.values[first], own.values[second]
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
    rounding = of_a * _own_size(own, a) + abs(of_b) * _own_size(own, b)
    towards, away = points[a, 0], points[b, 0]
    if not w:
        towards, away = 1.0, 0.0 if second < cell.lines else 1.0
    slide = multiply_add(load_short(own.draws, drawn * CHANNELS), rounding, _errors_at(own, new)) * (
        1 / (away * here - towards * there)
    )
    largest = full_short(points, 0)
    for axis in range(1, size):
        place, from_a, from_b = new * width + LANES + (axis - 1) * CHANNELS, points[a, axis], points[b, axis]
        errors = multiply_add(slide, towards * from_b - away * from_a, load_short(points, place))
        rounding = of_a * abs(from_a) + abs(of_b * from_b)
        errors = multiply_add(load_short(own.draws, (drawn + axis) * CHANNELS), rounding, errors)
        store(points, place, errors)
        largest = largest + absolute(errors)
    points[new, REACH] = points[new, NORM] + typical_of(largest)
    return int(new)


@inlined_subroutine
def _add_member(own: Searcher, point: int, first: int, second: int, bit: int) -> None:
    """It lies on the walls that two members share, and on that of `bit` unless it is negative."""
    tops = own.tops[0]
    if tops.member == len(own.members):
        raise OverflowError
    new, tight = np.uintp(tops.member), own.tight
    own.members[new] = point
    for word in range(tight.shape[1]):
        own_bit = ONE << np.uint64(bit & 63) if bit >> 6 == word else np.uint64(0)
        at = np.uintp(word)
        tight[new, at] = tight[np.uintp(first), at] & tight[np.uintp(second), at] | own_bit
    tops.member += 1


@short_subroutine
def _is_edge(own: Searcher, cell: Any, first: int, second: int) -> bool:
    """Whether no third member lies on all the walls that two share."""
    tight, found = own.tight, 0
    for member in range(cell.first + cell.lines, cell.first + cell.count):
        missing = np.uint64(0)
        for word in range(tight.shape[1]):
            missing |= tight[first, word] & tight[second, word] & ~tight[np.uintp(member), word]
        found += missing == 0
    own.tops[0].work += cell.count
    return found == 2


@inlined_subroutine
def _shared_walls(own: Searcher, first: int, second: int, start: int) -> int:
    count = 0
    for word in range(start, own.tight.shape[1]):
        count += count_bits(own.tight[np.uintp(first), word] & own.tight[np.uintp(second), word])
    return count


@short_subroutine
def _add_border(own: Searcher, cell: Any, bit: int) -> None:
    """Add the members that lie on the cut, and a new one on each edge that it crosses."""
    tops, tight, below, highs, lows = own.tops[0], own.tight, own.sides[1], 0, 0
    for k in range(cell.lines, cell.count):
        member, sign = cell.first + k, own.signs[np.uintp(k)]
        own.sides[0, np.uintp(highs)] = below[np.uintp(lows)] = k
        own.masks[np.uintp(lows), 0] = tight[np.uintp(member), 0]
        highs, lows = highs + (sign > 0), lows + (sign < 0)
        if not sign:
            _add_member(own, own.members[member], member, member, bit)
    rank, near = tops.size - cell.lines - 2, own.sides[2]
    for high in own.sides[0, :highs]:
        member, found = cell.first + high, 0
        mask, walls = tight[member, 0], _shared_walls(own, member, member, 0)
        needed = rank - (walls - count_bits(mask))
        for k in range(lows):
            near[np.uintp(found)] = k
            found += count_bits(mask & own.masks[np.uintp(k), 0]) >= needed
        for k in near[:found]:
            other = cell.first + below[k]
            if _shared_walls(own, member, other, 0) >= rank and (
                rank + 1 in (walls, _shared_walls(own, other, other, 0)) or _is_edge(own, cell, member, other)
            ):
                _add_member(own, _add_crossing(own, cell, high, below[k]), member, other, bit)
    tops.work += highs * lows


@short_subroutine
def split(own: Searcher, cell: Any, inside: Any, outside: Any) -> None:
    """Give two copies of a cell the shapes of its parts. `locate` has just found that a form `CROSSES` it."""
    tops, tight, start = own.tops[0], own.tight, cell.first
    _find_signs(own, cell)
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
    if tops.wall + 2 > len(own.walls):
        raise OverflowError
    pivot: Any = np.intp(-1)
    for k in range(cell.lines):
        if own.signs[k] and (pivot < 0 or abs(own.values[k]) > abs(own.values[pivot])):
            pivot = k

    # The members that both parts share come first: lines, and then what lies on the cut.
    shared, made = tops.member, tops.point
    for k in range(cell.lines if pivot < 0 else cell.count):
        if k != pivot:
            point = _add_crossing(own, cell, k, pivot) if own.signs[k] else own.members[start + k]
            _add_member(own, point, start + k, start + k, bit)
    if pivot < 0:
        _add_border(own, cell, bit)
    end = tops.member
    for side in range(2):
        part, sign = outside if side else inside, 1 - 2 * side
        part.first, part.lines = tops.member if side else shared, cell.lines - (pivot >= 0)
        for member in range(shared, end if side else shared):
            _add_member(own, own.members[np.uintp(member)], member, member, -1)
        if pivot >= 0:
            point = own.members[start + pivot]
            point = point if own.signs[pivot] == sign else _add_opposite(own, point)
            _add_member(own, point, start + pivot, start + pivot, -1)
        for k in range(cell.lines, cell.count if pivot < 0 else 0):
            if own.signs[np.uintp(k)] == sign:
                _add_member(own, own.members[np.uintp(start + k)], start + k, start + k, -1)
        part.count, part.wall = tops.member - part.first, tops.wall
        if part.count + part.lines > len(own.signs):
            raise OverflowError
        wall = own.walls[tops.wall]
        wall.earlier, wall.bit, wall.stage = cell.wall, bit, cell.stage
        store(own.wall_forms, tops.wall * LANES, load(own.line, 0) * sign)
        part.name = scramble(cell.name + np.uint64(side))
        tops.wall += 1
    tops.work += 16 * tops.size * (tops.point - made) + 8 * cell.count


@short_subroutine
def _add_opposite(own: Searcher, point: int) -> int:
    tops, points = own.tops[0], own.points
    if tops.point == len(points):
        raise OverflowError
    for k in range(points.shape[1]):
        points[tops.point, k] = points[point, k] if k in (0, NORM, REACH) else -points[point, k]
    tops.point += 1
    return int(tops.point - 1)
