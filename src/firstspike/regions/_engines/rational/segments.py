"""The parts of a partition of a segment become ordered pieces here, in rational arithmetic."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gmpy2 import mpq

from firstspike._graph.description import Description
from firstspike._graph.exponential import Exponential
from firstspike.regions._engines.rational.cell import RationalCell, rational_point
from firstspike.regions._engines.rational.forms import rationals
from firstspike.regions._engines.rational.irrational import rounding_share
from firstspike.regions._engines.rational.partition import Outputs, Part, Partition, Pattern

_MIDWAY = mpq(509, 1021)
"""This place is near the middle of a segment, but not where boundaries like to lie."""


@dataclass(frozen=True)
class Piece:
    """A piece is a longest interval of a segment with one pattern. The segment runs from 0 to 1."""

    pattern: Pattern
    start: mpq
    end: mpq
    outputs: Outputs


class Segment:
    """A segment is `start + s·(end − start)` for `s` from 0 to 1. `exact` is as in `Partition`."""

    def __init__(
        self, description: Description, start: Iterable[float], end: Iterable[float], exact: bool
    ) -> None:
        first, last = rationals(start), rationals(end)
        step = [mpq(0) if a == math.inf else b - a for a, b in zip(first, last, strict=True)]
        halves = [(0, first, [0, 1])]
        if isinstance(description, Exponential) and rounding_share(description, exact):
            # A `z` may be far smaller at one end. Counted from the other, it would drown in rounding there.
            halves = [(0, first, [0, _MIDWAY]), (1, last, [_MIDWAY - 1, 0])]
        self._halves = [
            (base, Partition(description, origin, [step], [side], exact)) for base, origin, side in halves
        ]

    def parts_between(self, low: mpq, high: mpq) -> Iterator[Part]:
        """Yield the parts between two values of `s`, in no order. Their vertices and outputs are in `s`."""
        for base, partition in self._halves:
            first, last = low - base, high - base
            walls = (-first.numerator, first.denominator), (last.numerator, -last.denominator)
            yield from (_shifted(part, base) for part in partition.within(walls, {}))


def _shifted(part: Part, base: int) -> Part:
    cell = RationalCell([(w, s + base * w) for w, s in part.cell.generators], part.cell.tight, [], ())
    outputs = [
        form and form._replace(numerator=[form.numerator[0] - base * form.numerator[1], form.numerator[1]])
        for form in part.outputs
    ]
    return Part(cell, part.pattern, outputs)


def pieces_of(parts: Iterable[Part]) -> list[Piece]:
    """Return the pieces that parts of a segment make, in order.

    With negative weights a pattern may come back.
    """
    ends = [(sorted(rational_point(vertex)[0] for vertex in part.cell.generators), part) for part in parts]
    pieces: list[Piece] = []
    for (start, end), part in sorted(ends, key=lambda pair: pair[0]):
        if pieces and pieces[-1].pattern == part.pattern:
            start = pieces.pop().start
        pieces.append(Piece(part.pattern, start, end, part.rational_outputs))
    return pieces
