"""These functions find the edges of convex cells in the plane, and the cells that lie across each edge."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gmpy2 import mpq

from firstspike.regions._engines.rational.adjacency import meeting_facets
from firstspike.regions._engines.rational.cell import RationalCell, Vector, negated, primitive, rational_point
from firstspike.regions._engines.rational.rounding import firm_facets

Point = tuple[mpq, ...]
_BOX_SIDES = 4


class Contact(NamedTuple):
    """A contact is a stretch of an edge, in the edge's direction, with the cell on its other side."""

    start: Point
    end: Point
    other: int


class Edge(NamedTuple):
    """An edge is a side of a cell. It runs from `low` to `high` on the axis along which it changes most."""

    low: mpq
    high: mpq
    cell: int
    start: Point
    end: Point
    axis: int
    halfspace: int
    contacts: list[Contact]
    """The contacts are in order from the start of the edge."""

    @property
    def on_box(self) -> bool:
        return self.halfspace <= _BOX_SIDES

    def meet(self, other: "Edge") -> None:
        """Note the stretch that another edge covers, if it has a length."""
        first, last = self.start[self.axis], self.end[self.axis]
        shares = sorted((end[self.axis] - first) / (last - first) for end in (other.start, other.end))
        low, high = max(shares[0], 0), min(shares[1], 1)
        if low < high:
            ends = list(zip(self.start, self.end, strict=True))
            start, end = (tuple(a + share * (b - a) for a, b in ends) for share in (low, high))
            self.contacts.append(Contact(start, end, other.cell))


def find_contacts(cells: Sequence[RationalCell], rings: Sequence[list[Edge]], exact: bool) -> None:
    """Fill in the contacts of the cells' edges. Unless `exact`, edges meet up to rounding."""
    if exact:
        on_line: dict[Vector, list[Edge]] = defaultdict(list)
        for cell, ring in zip(cells, rings, strict=True):
            for edge in ring:
                on_line[primitive(cell.halfspaces[edge.halfspace].normal)].append(edge)
        for normal, edges in on_line.items():
            if normal > (opposite := negated(normal)):  # type: ignore[operator]
                _match(edges, on_line.get(opposite, []))
    else:
        named = {(edge.cell, edge.halfspace): edge for ring in rings for edge in ring}
        for first, second in meeting_facets(cells, [firm_facets(cell) for cell in cells]):
            named[first].meet(named[second])
            named[second].meet(named[first])
    for ring in rings:
        for edge in ring:
            edge.contacts.sort(key=lambda contact: abs(contact.start[edge.axis] - edge.start[edge.axis]))


def ring_of(number: int, cell: RationalCell) -> list[Edge]:
    """Return a cell's edges, counter-clockwise."""
    points = [rational_point(vertex) for vertex in cell.generators]
    leaving = {}
    for index in cell.touching():
        ends = [place for place, tight in enumerate(cell.tight) if tight >> index & 1]
        if len(ends) == 2:
            normal = cell.halfspaces[index].normal
            first, second = (points[place] for place in ends)
            leftward = (second[0] - first[0]) * normal[2] > (second[1] - first[1]) * normal[1]
            start, end = ends if leftward else ends[::-1]
            leaving[start] = index, end, int(abs(normal[1]) > abs(normal[2]))
    ring, start = [], 0
    for _ in points:
        index, end, axis = leaving[start]
        low, high = sorted((points[start][axis], points[end][axis]))
        ring.append(Edge(low, high, number, points[start], points[end], axis, index, []))
        start = end
    return ring


def _match(left: list[Edge], right: list[Edge]) -> None:
    """Let the edges on the two sides of one line meet."""
    left, right = sorted(left, reverse=True), sorted(right, reverse=True)
    while left and right:
        first, second = left[-1], right[-1]
        if max(first.low, second.low) < min(first.high, second.high):
            first.meet(second)
            second.meet(first)
        (left if first.high <= second.high else right).pop()
