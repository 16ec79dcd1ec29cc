"""A cell is a convex polyhedron in double description, in integer homogeneous coordinates.

A vector `(w, z_1, ..., z_k)` is the point `z / w` where `w > 0`, and a direction where `w = 0`.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import mul, or_
from typing import NamedTuple

from gmpy2 import gcd, mpfr, mpq, mpz

from firstspike._support.arrays import Floats

Vector = Sequence[mpz]


def dot(first: Vector, second: Vector) -> mpz:
    return sum(map(mul, first, second))


def negated(vector: Vector) -> Vector:
    return tuple([-entry for entry in vector])


def primitive(vector: Vector) -> Vector:
    """Return the shortest integer vector in the direction of a non-zero one."""
    divisor = gcd(*vector)
    return tuple([entry // divisor for entry in vector])


def rational_point(vector: Vector) -> tuple[mpq, ...]:
    return tuple(mpq(entry, vector[0]) for entry in vector[1:])


def on_axis(size: int, axis: int, constant: int | mpz, slope: int | mpz) -> Vector:
    """Return the function `constant·w + slope·z_axis`, with axes counted from 1."""
    return (mpz(constant), *(mpz(slope if index == axis else 0) for index in range(1, size)))


def blend(vectors: Sequence[Vector], shares: Sequence[int]) -> Vector:
    """Sum vectors after scaling them to like lengths, so that a distant vertex pulls no more than a ray."""
    sizes = [max(map(abs, vector)).bit_length() for vector in vectors]
    top = max(sizes)
    factors = [mpz(share) << (top - size) for share, size in zip(shares, sizes, strict=True)]
    return [sum(map(mul, factors, column)) for column in zip(*vectors, strict=True)]


class Slack(NamedTuple):
    """A slack says how far rounding of the parameters can move a half-space."""

    constant: mpfr
    slopes: Sequence[mpfr]
    """Rounding can explain values of up to `constant·w + Σ slopes·max|z|`."""
    errors: Floats
    scale: mpz
    """The normal's derivatives, as in a shadow, are `scale·errors`."""


class Halfspace(NamedTuple):
    """A half-space holds the vectors with `normal · vector ≥ 0`."""

    normal: Vector
    slack: Slack | None = None
    """Without a slack, the normal is taken as exact."""

    def opposite(self) -> "Halfspace":
        return Halfspace(negated(self.normal), self.slack and self.slack._replace(scale=-self.slack.scale))


class RationalCell:
    """A cell is kept both as half-spaces and as the hull of its generators (vertices and rays) and lines.

    Bit `j` of `tight[i]` says that generator `i` lies on `halfspaces[j]`. The first half-space is `w ≥ 0`.
    """

    __slots__ = ("_inner", "generators", "halfspaces", "lines", "tight")

    by_axis = False
    """If this is true, each slope of a `Slack` goes with its own coordinate, and not with the largest."""

    def __init__(
        self,
        generators: list[Vector],
        tight: list[int],
        lines: list[Vector],
        halfspaces: tuple[Halfspace, ...],
    ) -> None:
        self.generators = generators
        self.tight = tight
        self.lines = lines
        self.halfspaces = halfspaces
        self._inner: Vector | None = None

    @classmethod
    def everything(cls, dimension: int) -> "RationalCell":
        size = dimension + 1
        origin = on_axis(size, 0, 1, 0)
        return cls(
            [origin], [0], [on_axis(size, axis, 0, 1) for axis in range(1, size)], (Halfspace(origin),)
        )

    def within(self, box: Iterable[Sequence[mpq]]) -> "RationalCell | None":
        """Return the part above a low bound on each axis, and below a high one if there is one."""
        size = len(self.generators[0])
        return self.clip(
            on_axis(size, axis, -sign * bound.numerator, sign * bound.denominator)
            for axis, bounds in enumerate(box, 1)
            for sign, bound in zip((1, -1), bounds, strict=False)
        )

    def clip(self, normals: Iterable[Vector]) -> "RationalCell | None":
        """Return the part in all these half-spaces, or None if it has a lower dimension than the cell."""
        cell: RationalCell | None = self
        for normal in normals:
            if cell is None:
                break
            cell = cell.split(Halfspace(normal))[0]
        return cell

    def satisfies(self, normal: Vector) -> bool:
        for generator in self.generators:
            if sum(map(mul, normal, generator)) < 0:
                return False
        return not (self.lines and any(dot(normal, line) for line in self.lines))

    def spanning(self) -> list[Vector]:
        """Return vectors whose non-negative combinations are the cell."""
        return [*self.generators, *self.lines, *map(negated, self.lines)]

    def inner_point(self) -> Vector:
        """Return a point of the relative interior."""
        if self._inner is None:
            vectors = self.generators + self.lines
            # Uneven shares keep the point off the planes of symmetry, where boundaries like to lie.
            self._inner = blend(vectors, [101 + index * 37 % 53 for index in range(len(vectors))])
        return self._inner

    def touching(self) -> list[int]:
        """Return the half-spaces, other than `w ≥ 0`, whose boundary meets the cell."""
        touched = reduce(or_, self.tight)
        return [index for index in range(1, len(self.halfspaces)) if touched >> index & 1]

    def facets(self) -> list[int]:
        """Return the half-spaces that no others imply."""
        faces = {
            index: sum(1 << place for place, tight in enumerate(self.tight) if tight >> index & 1)
            for index in [0, *self.touching()]
        }
        return [
            index
            for index, face in faces.items()
            if index and not any(face & other == face and key != index for key, other in faces.items())
        ]

    def face(self, index: int) -> "RationalCell":
        """Return the part on the boundary of one of its half-spaces."""
        places = [place for place, tight in enumerate(self.tight) if tight >> index & 1]
        generators = [self.generators[place] for place in places]
        return type(self)(generators, [self.tight[place] for place in places], self.lines, self.halfspaces)

    def extruded(self) -> "RationalCell":
        """Return the product of the cell with one more axis."""
        size = len(self.generators[0]) + 1
        return type(self)(
            [(*generator, mpz(0)) for generator in self.generators],
            self.tight,
            [*((*line, mpz(0)) for line in self.lines), on_axis(size, size - 1, 0, 1)],
            tuple(Halfspace((*halfspace.normal, mpz(0))) for halfspace in self.halfspaces),
        )

    def split(self, halfspace: Halfspace) -> tuple["RationalCell | None", "RationalCell | None"]:
        """Return the parts inside and outside. A cell that lies in the boundary is inside."""
        normal = halfspace.normal
        for line in self.lines:
            if dot(normal, line):
                return self._split_line(halfspace, line)
        values = [sum(map(mul, normal, generator)) for generator in self.generators]
        if min(values) >= 0:
            return self, None
        if max(values) <= 0:
            return None, self
        bit = 1 << len(self.halfspaces)
        above, below, border, border_tight = [], [], [], []
        for corner in zip(self.generators, self.tight, values, strict=True):
            if corner[2] > 0:
                above.append(corner)
            elif corner[2] < 0:
                below.append(corner)
            else:
                border.append(corner[0])
                border_tight.append(corner[1] | bit)
        edge_rank = len(normal) - len(self.lines) - 2
        for high, high_tight, high_value in above:
            simple = high_tight.bit_count() == edge_rank + 1
            for low, low_tight, low_value in below:
                shared = high_tight & low_tight
                if shared.bit_count() >= edge_rank and (simple or self._is_edge(shared)):
                    crossing = [high_value * b - low_value * a for a, b in zip(high, low, strict=True)]
                    border.append(primitive(crossing))
                    border_tight.append(shared | bit)
        inside, outside = (
            type(self)(
                [corner[0] for corner in corners] + border,
                [corner[1] for corner in corners] + border_tight,
                self.lines,
                (*self.halfspaces, side),
            )
            for corners, side in ((above, halfspace), (below, halfspace.opposite()))
        )
        return inside, outside

    def _is_edge(self, shared: int) -> bool:
        return [tight & shared for tight in self.tight].count(shared) == 2

    def _split_line(self, halfspace: Halfspace, line: Vector) -> tuple["RationalCell", "RationalCell"]:
        """Slide everything along a line onto the boundary. Each side keeps half of the line as a ray."""
        rate = dot(halfspace.normal, line)
        ray = line if rate > 0 else negated(line)

        def slide(vector: Vector) -> Vector:
            value = dot(halfspace.normal, vector)
            return primitive([abs(rate) * a - value * b for a, b in zip(vector, ray, strict=True)])

        bit = 1 << len(self.halfspaces)
        border = [slide(generator) for generator in self.generators]
        tight = [*(tight | bit for tight in self.tight), bit - 1]
        lines = [slide(other) for other in self.lines if other is not line]
        return (
            type(self)([*border, ray], tight, lines, (*self.halfspaces, halfspace)),
            type(self)([*border, negated(ray)], tight, lines, (*self.halfspaces, halfspace.opposite())),
        )


class ExponentialCell(RationalCell):
    """A cell in `z = exp(t / τ)` judges rounding axis by axis.

    There, a slope of 10⁻²⁰ beside a slope of 1 is a delay of 46 τ, and not a rounded zero.
    """

    __slots__ = ()

    by_axis = True
