"""The parts of a partition of a rectangle become polygons here, in rational arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

from gmpy2 import mpq

from firstspike._graph.description import Description
from firstspike.regions._engines.rational.edges import Contact, Edge, Point, find_contacts, ring_of
from firstspike.regions._engines.rational.irrational import rounding_share
from firstspike.regions._engines.rational.partition import Part, Pattern

BOX_EDGE = -1
INNER_EDGE = -2


@dataclass(frozen=True)
class Tile:
    """A tile is a convex polygon with one pattern."""

    pattern: Pattern
    vertices: tuple[Point, ...]
    """The vertices run counter-clockwise. A straight side has one wherever `edge_layers` changes along it."""
    edge_layers: tuple[int, ...]
    """The edge from each vertex to the next has the first layer whose state differs across it.

    An edge on the box has `BOX_EDGE`, and one between two tiles of one region has `INNER_EDGE`.
    """
    part: Part
    ring: list[Edge]
    contact_layers: list[list[int]]
    """Each edge of the ring has the layer of each of its contacts."""

    @property
    def contacts(self) -> list[tuple[Contact, int]]:
        """Each stretch of edge that the tile shares with another, and its layer."""
        contacts = chain(*(edge.contacts for edge in self.ring))
        return list(zip(contacts, chain(*self.contact_layers), strict=True))

    @property
    def area(self) -> mpq:
        return area(self.vertices)


def tiles_of(description: Description, parts: Sequence[Part], exact: bool) -> list[Tile]:
    """Return the parts of a partition of a plane, as polygons that know their neighbours."""
    rings = [ring_of(number, part.cell) for number, part in enumerate(parts)]
    find_contacts([part.cell for part in parts], rings, not rounding_share(description, exact))
    layers = [stage.layer for stage in description.stages]

    def layer_between(first: int, second: int) -> int:
        states = zip(layers, parts[first].pattern, parts[second].pattern, strict=True)
        return next((layer for layer, here, there in states if here != there), INNER_EDGE)

    tiles = []
    for part, ring in zip(parts, rings, strict=True):
        across = [[layer_between(edge.cell, one.other) for one in edge.contacts] for edge in ring]
        vertices, edge_layers = zip(*chain(*map(_corners, ring, across)), strict=True)
        tiles.append(Tile(part.pattern, vertices, edge_layers, part, ring, across))
    return tiles


def area(vertices: Sequence[Point]) -> mpq:
    return sum(a[0] * b[1] - a[1] * b[0] for a, b in pairwise([*vertices, vertices[0]])) / 2


def _corners(edge: Edge, across: list[int]) -> list[tuple[Point, int]]:
    """Return the start of each stretch of an edge that one layer made, and that layer."""
    if not across:
        # Off the box, only an edge as short as rounding has no neighbour.
        return [(edge.start, BOX_EDGE if edge.on_box else INNER_EDGE)]
    pairs = zip(edge.contacts[1:], pairwise(across), strict=True)
    changes = [(contact.start, layer) for contact, (before, layer) in pairs if layer != before]
    return [(edge.start, across[0]), *changes]
