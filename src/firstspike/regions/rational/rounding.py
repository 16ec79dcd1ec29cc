"""Telling the cells that exist only because the stored parameters were rounded.

If a cell would vanish under a tiny change of its half-spaces, a positive combination of them is tiny all
over it, and so is one of them. The arithmetic stays exact: such a cut is simply not made.
"""

import math
from collections.abc import Iterator

from gmpy2 import lcm, mpfr, mpq, mpz

from firstspike.regions.rational.cell import Cell, Halfspace, Slack, Vector, dot

ROUNDING = 2.0**-48
"""The share of the terms behind a value that is put down to rounding: 32 roundings of a float64."""


def slack(constant_terms: float, slope_terms: float, scale: mpz) -> Slack:
    """The slack of a normal that is `scale` times a function made from terms of these sizes."""
    if not math.isfinite(constant_terms + slope_terms):
        raise ValueError("the network's values overflow float64; rescale it or pass exact=True")
    return mpfr(constant_terms) * scale * ROUNDING, mpfr(slope_terms) * scale * ROUNDING


def margin(halfspace: Halfspace, vector: Vector) -> mpfr:
    """The value of the half-space at a vector that rounding can explain."""
    if halfspace.slack is None:
        return mpfr(0)
    return halfspace.slack[0] * vector[0] + halfspace.slack[1] * max(map(abs, vector[1:]), default=0)


def negligible(cell: Cell, halfspace: Halfspace) -> bool:
    """Whether no point of the cell lies inside the half-space by more than rounding."""
    if halfspace.slack is None:
        return False
    for generator in cell.generators:
        value = dot(halfspace.normal, generator)
        if value > 0 and value > margin(halfspace, generator):
            return False
    if len(halfspace.normal) == 1:
        return True
    # The margin grows with distance, so a long slab can be thin at all its vertices and wide in between.
    return cell.clip(_beyond_margin(halfspace.normal, halfspace.slack, cell.inner_point())) is None


def thin(cell: Cell, ignored: tuple[int, ...] = ()) -> bool:
    """Whether rounding explains all of the cell's depth behind one of its half-spaces."""
    return any(
        negligible(cell, cell.halfspaces[index])
        for index in reversed(cell.touching())
        if index not in ignored
    )


def divide(cell: Cell, halfspace: Halfspace) -> tuple[Cell | None, Cell | None]:
    """`Cell.split`, except that a cell stays whole rather than lose a thin part. Ties count as inside."""
    inside, outside = cell.split(halfspace)
    if halfspace.slack is None or outside is None:
        return inside, outside
    if inside is None:
        return (cell, None) if negligible(cell, halfspace.opposite()) else (None, cell)
    if thin(outside):
        return cell, None
    return (None, cell) if thin(inside) else (inside, outside)


def firm_facets(cell: Cell) -> list[int]:
    """The facets that are larger than rounding."""
    return [index for index in cell.facets() if not thin(cell.face(index), (index,))]


def _beyond_margin(normal: Vector, slack: Slack, hint: Vector) -> Iterator[Vector]:
    """Half-spaces that meet where `normal` exceeds its margin, the most telling near `hint` first."""
    constant, slope = map(mpq, slack)
    scale = lcm(constant.denominator, slope.denominator)
    for axis in sorted(range(1, len(normal)), key=lambda axis: -abs(hint[axis])):
        for sign in (1, -1) if hint[axis] >= 0 else (-1, 1):
            moved = [entry * scale for entry in normal]
            moved[0] -= mpz(constant * scale)
            moved[axis] -= mpz(sign * slope * scale)
            yield moved
