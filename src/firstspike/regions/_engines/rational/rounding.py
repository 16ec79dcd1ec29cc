"""Some cells exist only because the stored parameters were rounded. This module tells which.

If a cell would vanish under a tiny change of its half-spaces, a positive combination of them is tiny all
over it, and so is one of them. The arithmetic stays exact: such a cut is simply not made.
"""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np
from gmpy2 import lcm, mpfr, mpq, mpz, sqrt

from firstspike._graph.ties import CHANNELS, ROUNDING, typical
from firstspike._support.arrays import Floats
from firstspike.regions._engines.rational.cell import Halfspace, RationalCell, Slack, Vector, dot
from firstspike.regions._engines.rational.forms import PRECISION

_FLOAT_FLOOR = 2.0**-44
"""Errors that cancel to less than this share of their terms may be nothing but the shadows' own rounding."""
_SHORTENED_FLOOR = 2.0 ** -(PRECISION // 2)
"""A depth under this share of its terms may be nothing but what `shortened` has cut off."""


def slack(errors: Floats, scale: mpz) -> Slack:
    """Return the slack of a normal that is `scale` times a function with these derivatives."""
    constant, *slopes = (ROUNDING * typical(errors)).tolist()
    if not math.isfinite(constant + sum(slopes)):
        raise ValueError("the network's values overflow float64; rescale it or pass exact=True")
    return Slack(mpfr(constant) * scale, [mpfr(slope) * scale for slope in slopes], errors, scale)


def margin(cell: RationalCell, halfspace: Halfspace, vector: Vector) -> mpfr:
    """Return the value of the half-space at a vector that rounding can explain."""
    if halfspace.slack is None:
        return mpfr(0)
    constant, slopes, sizes = halfspace.slack.constant, halfspace.slack.slopes, list(map(abs, vector[1:]))
    return constant * vector[0] + (
        dot(slopes, sizes) if cell.by_axis else sum(slopes) * max(sizes, default=0)
    )


def negligible(cell: RationalCell, halfspace: Halfspace) -> bool:
    """Return whether no point of the cell lies inside the half-space by more than rounding."""
    if halfspace.slack is None:
        return False
    depths = {}
    for place, generator in enumerate(cell.generators):
        value = dot(halfspace.normal, generator)
        if value > 0:
            if value > margin(cell, halfspace, generator):
                return False
            depths[place] = mpq(value, max(map(abs, generator)))
    if len(halfspace.normal) == 1:
        return True
    # The margin grows with distance, so a long slab can be thin at all its vertices and wide in between.
    if cell.clip(_beyond_margin(halfspace.normal, halfspace.slack, cell)):
        return False
    # At the tip of a sliver the depth is a product of two roundings, which its errors cannot show.
    least = _FLOAT_FLOOR * max(depths.values(), default=0)
    return not any(_stays_inside(cell, place, halfspace) for place, depth in depths.items() if depth > least)


def _stays_inside(cell: RationalCell, place: int, halfspace: Halfspace) -> bool:
    """Return whether rounding moves a generator along with the half-space, so that its depth is real.

    That is so in a steep network, where an error far upstream shifts many close boundaries as one.
    """
    generator, tight = cell.generators[place], cell.tight[place]
    if not tight:
        return False
    walls = [wall for index, wall in enumerate(cell.halfspaces) if tight >> index & 1]
    # One entry stays as it is while the generator moves: the `w` of a vertex, or the largest of a ray.
    held = 0 if generator[0] else max(range(len(generator)), key=lambda axis: abs(generator[axis]))
    axes = len(generator) - 1
    # Take multiples of the walls from the half-space until it has no slope. Its errors go along.
    *rows, depth = [
        [*map(mpq, (*one.normal[:held], *one.normal[held + 1 :])), *_errors_at(cell, one, generator)]
        for one in [*walls, halfspace]
    ]
    for axis in range(axes):
        pivot = max(rows, key=lambda row: abs(row[axis]) / (max(map(abs, row[:axes])) or 1))
        if pivot[axis]:
            for row in [*(row for row in rows if row is not pivot), depth]:
                factor = row[axis] / pivot[axis]
                terms = row[-1] + abs(factor) * pivot[-1]
                row[:] = [*(a - factor * b for a, b in zip(row[:-1], pivot, strict=False)), terms]
            pivot[:axes] = [mpq(0)] * axes
    moved = sqrt(sum(error**2 for error in depth[axes:-1]) / CHANNELS) - _FLOAT_FLOOR * depth[-1]
    moved = max(moved, _SHORTENED_FLOOR * depth[-1])
    return not any(depth[:axes]) and dot(halfspace.normal, generator) > ROUNDING * moved


def _errors_at(cell: RationalCell, halfspace: Halfspace, vertex: Vector) -> list[mpq]:
    """Return the derivatives of a half-space's value at a vertex, and then the size of their terms."""
    if halfspace.slack is None:
        return [mpq(0)] * (CHANNELS + 1)
    _, _, errors, scale = halfspace.slack
    values = [scale * dot(list(map(mpq, channel)), vertex) for channel in errors.T.tolist()]
    return [*values, mpq(margin(cell, halfspace, vertex) / ROUNDING)]


def thin(cell: RationalCell) -> bool:
    """Return whether rounding explains all of the cell's depth behind one of its half-spaces."""
    return any(negligible(cell, cell.halfspaces[index]) for index in reversed(cell.touching()))


def thin_face(face: RationalCell, index: int) -> bool:
    """Return whether a face on the half-space `index` is thin, given that half-space's rounding too."""
    plane = face.halfspaces[index]
    walls = (face.halfspaces[other] for other in reversed(face.touching()) if other != index)
    return any(negligible(face, _with_slack_of(face, plane, wall)) for wall in walls)


def _with_slack_of(cell: RationalCell, other: Halfspace, halfspace: Halfspace) -> Halfspace:
    """Give a half-space the slack of another where that is the larger distance. Its errors stay its own."""
    if other.slack is None:
        return halfspace
    before = halfspace.slack or slack(np.zeros_like(other.slack.errors), mpz(1))
    ratio = mpq(*(max(map(abs, one.normal[1:])) for one in (halfspace, other)))
    constant = max(before.constant, ratio * other.slack.constant)
    slopes = [ratio * one for one in other.slack.slopes]
    slopes = (
        list(map(max, before.slopes, slopes)) if cell.by_axis else max(list(before.slopes), slopes, key=sum)
    )
    return Halfspace(halfspace.normal, before._replace(constant=constant, slopes=slopes))


def divide(cell: RationalCell, halfspace: Halfspace) -> tuple[RationalCell | None, RationalCell | None]:
    """Split a cell, but leave it whole rather than lose a thin part. Ties count as inside."""
    inside, outside = cell.split(halfspace)
    if halfspace.slack is None or outside is None:
        return inside, outside
    if inside is None:
        return (cell, None) if negligible(cell, halfspace.opposite()) else (None, cell)
    if thin(outside):
        return cell, None
    return (None, cell) if thin(inside) else (inside, outside)


def firm_facets(cell: RationalCell) -> list[int]:
    """Return the facets that are larger than rounding."""
    return [index for index in cell.facets() if not thin_face(cell.face(index), index)]


def _beyond_margin(normal: Vector, slack: Slack, cell: RationalCell) -> Iterator[Vector]:
    """Yield half-spaces that meet where `normal` exceeds its margin, the most telling in the cell first."""
    if cell.by_axis:
        sizes = [mpq(size) for size in (slack.constant, *slack.slopes)]
        scale = lcm(*(size.denominator for size in sizes))
        signs = (
            {1 if entry > 0 else -1 for entry in axis if entry} or {1}
            for axis in zip(*cell.spanning(), strict=True)
        )
        for orthant in product(*signs):
            yield [
                entry * scale - mpz(sign * size * scale)
                for entry, sign, size in zip(normal, orthant, sizes, strict=True)
            ]
        return
    constant, slope, hint = mpq(slack.constant), mpq(sum(slack.slopes)), cell.inner_point()
    scale = lcm(constant.denominator, slope.denominator)
    for axis in sorted(range(1, len(normal)), key=lambda axis: -abs(hint[axis])):
        for sign in (1, -1) if hint[axis] >= 0 else (-1, 1):
            moved = [entry * scale for entry in normal]
            moved[0] -= mpz(constant * scale)
            moved[axis] -= mpz(sign * slope * scale)
            yield moved
