"""The regions on a segment and on a rectangle, in rational arithmetic."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from gmpy2 import mpq

from firstspike._progress import progress
from firstspike.network.description import Description
from firstspike.regions.rational.cell import Cell, Vector, negated, primitive, rational_point
from firstspike.regions.rational.partition import Part, Partition, Pattern

BOX_EDGE = -1
INNER_EDGE = -2

Point = tuple[mpq, ...]
Outputs = tuple[tuple[mpq, ...] | None, ...]
"""For each output, its constant and then its slope along each coordinate; `None` if it is silent."""


@dataclass(frozen=True)
class Piece:
    """A longest interval of a segment with one pattern. The segment runs from 0 to 1."""

    pattern: Pattern
    start: mpq
    end: mpq
    outputs: Outputs


@dataclass(frozen=True)
class Tile:
    """A convex polygon with one pattern."""

    pattern: Pattern
    vertices: tuple[Point, ...]
    """Counter-clockwise. A straight side has a vertex wherever its entry in `edge_layers` changes."""
    edge_layers: tuple[int, ...]
    """For the edge from each vertex to the next, the first layer whose state differs across it.

    It is `BOX_EDGE` on the box and `INNER_EDGE` between two tiles of one region.
    """
    outputs: Outputs
    neighbours: frozenset[int]
    """The tiles that share a stretch of edge with it."""

    @property
    def area(self) -> mpq:
        return _area(self.vertices)


class _Edge(NamedTuple):
    """A side of a tile, and its extent along the coordinate that changes on it."""

    low: mpq
    high: mpq
    tile: int
    start: Point
    end: Point
    axis: int
    across: list[tuple[mpq, mpq, int]]


def walk_line(description: Description, start: Iterable[float], end: Iterable[float]) -> list[Piece]:
    """The pieces of `start + s·(end − start)` for `s` from 0 to 1, in order.

    With negative weights a pattern may come back, so count the distinct patterns to count regions.
    """
    origin = _rationals(start)
    step = [last - first for first, last in zip(origin, _rationals(end), strict=True)]
    found = []
    with progress("exact regions", 1) as bar:
        for part in Partition(description, origin, [step], [[0, 1]]):
            low, high = sorted(rational_point(vertex)[0] for vertex in part.cell.generators)
            found.append(Piece(part.pattern, low, high, _outputs(part)))
            bar.update(min(float(high - low), 1 - bar.n))
    pieces: list[Piece] = []
    for piece in sorted(found, key=lambda piece: piece.start):
        if pieces and pieces[-1].pattern == piece.pattern:
            piece = Piece(piece.pattern, pieces.pop().start, piece.end, piece.outputs)
        pieces.append(piece)
    return pieces


def tile_plane(
    description: Description,
    origin: Iterable[float],
    u: Iterable[float],
    v: Iterable[float],
    box: Iterable[Iterable[float]],
) -> list[Tile]:
    """Convex tiles of `origin + a·u + b·v` for `(a, b)` in the box. Those with one pattern form a region."""
    bounds = [_rationals(side) for side in box]
    partition = Partition(description, _rationals(origin), [_rationals(u), _rationals(v)], bounds)
    whole = (bounds[0][1] - bounds[0][0]) * (bounds[1][1] - bounds[1][0])
    found = []
    on_line: dict[Vector, list[_Edge]] = defaultdict(list)
    with progress("exact regions", 1) as bar:
        for tile, part in enumerate(partition):
            edges = []
            for normal, start, end in _sides(part.cell):
                axis = 0 if normal[2] else 1
                low, high = sorted((start[axis], end[axis]))
                edges.append(_Edge(low, high, tile, start, end, axis, []))
                on_line[normal].append(edges[-1])
            found.append((part.pattern, _outputs(part), edges))
            bar.update(min(float(_area([edge.start for edge in edges]) / whole), 1 - bar.n))
    for normal, edges in on_line.items():
        if normal > (opposite := negated(normal)):  # type: ignore[operator]
            _match(edges, on_line.get(opposite, []))
    layers = [stage.layer for stage in partition.circuit.stages]
    patterns = [pattern for pattern, _, _ in found]
    tiles = []
    for pattern, outputs, edges in found:
        corners = [corner for edge in edges for corner in _corners(edge, patterns, layers)]
        vertices, edge_layers = zip(*corners, strict=True)
        neighbours = frozenset(other for edge in edges for _, _, other in edge.across)
        tiles.append(Tile(pattern, vertices, edge_layers, outputs, neighbours))
    return tiles


def adjacent_regions(tiles: Sequence[Tile]) -> list[tuple[int, int]]:
    """Sorted pairs `i < j` of regions with a common stretch of edge, numbered as they first occur."""
    numbers: dict[Pattern, int] = {}
    regions = [numbers.setdefault(tile.pattern, len(numbers)) for tile in tiles]
    pairs = {
        (regions[index], regions[other]) for index, tile in enumerate(tiles) for other in tile.neighbours
    }
    return sorted((first, second) for first, second in pairs if first < second)


def _rationals(values: Iterable[float]) -> list[mpq]:
    return [mpq(float(value)) for value in values]


def _outputs(part: Part) -> Outputs:
    return tuple(form and form.rationals() for form in part.outputs)


def _area(vertices: Sequence[Point]) -> mpq:
    return sum(a[0] * b[1] - a[1] * b[0] for a, b in pairwise([*vertices, vertices[0]])) / 2


def _sides(cell: Cell) -> list[tuple[Vector, Point, Point]]:
    """The inward normal, start and end of each side of a polygon, counter-clockwise."""
    points = [rational_point(vertex) for vertex in cell.generators]
    leaving = {}
    for index in cell.touching():
        ends = [place for place, tight in enumerate(cell.tight) if tight >> index & 1]
        if len(ends) == 2:
            normal = primitive(cell.halfspaces[index].normal)
            first, second = (points[place] for place in ends)
            leftward = (second[0] - first[0]) * normal[2] > (second[1] - first[1]) * normal[1]
            start, end = ends if leftward else ends[::-1]
            leaving[start] = normal, end
    sides, start = [], 0
    for _ in points:
        normal, end = leaving[start]
        sides.append((normal, points[start], points[end]))
        start = end
    return sides


def _match(left: list[_Edge], right: list[_Edge]) -> None:
    """Note on each edge of a line which edges overlap it from the other side."""
    left, right = sorted(left, reverse=True), sorted(right, reverse=True)
    while left and right:
        first, second = left[-1], right[-1]
        low, high = max(first.low, second.low), min(first.high, second.high)
        if low < high:
            first.across.append((low, high, second.tile))
            second.across.append((low, high, first.tile))
        (left if first.high <= second.high else right).pop()


def _corners(edge: _Edge, patterns: list[Pattern], layers: list[int]) -> list[tuple[Point, int]]:
    """The start of each stretch of an edge that one layer made, and that layer."""
    if not edge.across:
        return [(edge.start, BOX_EDGE)]
    start, end = edge.start[edge.axis], edge.end[edge.axis]
    corners: list[tuple[Point, int]] = []
    for low, high, other in edge.across if start < end else reversed(edge.across):
        states = zip(layers, patterns[edge.tile], patterns[other], strict=True)
        layer = next((layer for layer, here, there in states if here != there), INNER_EDGE)
        if not corners:
            corners.append((edge.start, layer))
        elif corners[-1][1] != layer:
            share = ((low if start < end else high) - start) / (end - start)
            corners.append(
                (tuple(a + share * (b - a) for a, b in zip(edge.start, edge.end, strict=True)), layer)
            )
    return corners
