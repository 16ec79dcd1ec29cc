"""Polygons from rational arithmetic, in the arrays of the compiled tiling, so that they join its mesh."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from firstspike._support.arrays import Floats
from firstspike.regions._domain import rounded_forms
from firstspike.regions._engines.doubt import Doubt
from firstspike.regions._engines.rational.edges import Edge, Point
from firstspike.regions._engines.rational.partition import class_cells
from firstspike.regions._engines.rational.rectangles import Tile, tiles_of
from firstspike.regions._engines.rational.rounding import thin_face
from firstspike.regions._engines.tiling.search import CORNER, TILE
from firstspike.regions._plane.mesh import Mesh
from firstspike.regions._plane.outputs import Classified

if TYPE_CHECKING:
    from firstspike.regions._plane.search import PlaneSearch

_TURN = 2.0**-20
"""The distance that counts as much as a turn by one radian. It tells apart edges that floats put together."""


class SettledTiles:
    """The tiles of one doubt. Beside `rational` it has the fields of `Tiles`, each made when first read.

    The mesh knows two edges for neighbours by the name of their cut. So an edge on the doubt's rim takes the
    name that the compiled tiling gave it, and each contact inside gets a new one.
    """

    def __init__(self, search: "PlaneSearch", doubt: Doubt, rational: list[Tile]) -> None:
        self._search, self._doubt, self.rational = search, doubt, rational

    def __len__(self) -> int:
        return len(self.rational)

    @cached_property
    def tiles(self) -> np.ndarray:
        tiles = np.zeros(len(self), TILE)
        tiles["area"], tiles["pattern"] = [float(tile.area) for tile in self.rational], self._hashes[:, -1]
        tiles["corners"] = [sum(len(edge.contacts) or 1 for edge in tile.ring) for tile in self.rational]
        return tiles

    @cached_property
    def corners(self) -> np.ndarray:
        rim, rows = self._doubt.rim, []
        spread = float((abs(rim["first_error"]) + abs(rim["second_error"])).sum(1).max()) + 2.0**-50
        for number, tile in enumerate(self.rational):
            for edge, layers in zip(tile.ring, tile.contact_layers, strict=True):
                for start, cut, layer in self._stretches(number, edge, layers):
                    state = self._hashes[number, layer + 1] & np.uint64(0xFFFF)
                    rows.append((*map(float, start), cut, spread, layer, state))
        return np.array(rows, CORNER)

    @property
    def outputs(self) -> Floats:
        return self._forms[0]

    @property
    def sizes(self) -> Floats:
        return self._forms[1]

    def classified(self) -> Classified:
        """Cut the tiles by class in rational arithmetic, since floats may not show how thin they are."""
        description, count = self._search.description, len(self)
        cut = [
            (tile.part._replace(cell=cell), winner, parent)
            for parent, tile in enumerate(self.rational)
            for cell, winner in class_cells(description, tile.part)
        ]
        parts, classes, parents = zip(*cut, strict=True)
        pieces = SettledTiles(self._search, self._doubt, tiles_of(description, parts, False))
        mesh = Mesh([pieces.corners], np.append(0, pieces.tiles["corners"].cumsum(dtype=np.int64)))
        of_tiles = np.array(classes)[np.searchsorted(parents, np.arange(count))]
        return Classified(
            of_tiles, np.ones(count, bool), self.tiles["area"], mesh, np.array(classes), np.array(parents)
        )

    @cached_property
    def _forms(self) -> tuple[Floats, Floats]:
        return rounded_forms([tile.part.rational_outputs for tile in self.rational], self._search.domain)

    @cached_property
    def _hashes(self) -> np.ndarray:
        """Each tile's pattern hash before any layer, and after each, as `[tiles, 1 + layers]`."""
        layers = self._search.assembled[0].stages["layer"]
        hashes = np.zeros((len(self), 1 + len(self._search.description.layers)), np.uint64)
        for row, tile in zip(hashes, self.rational, strict=True):
            np.bitwise_xor.at(row, layers + 1, self._search.stage_hashes(tile.pattern))
        return np.bitwise_xor.accumulate(hashes, 1)

    def _stretches(self, number: int, edge: Edge, layers: list[int]) -> list[tuple[Point, int, int]]:
        """List the start, the name and the layer of each stretch of an edge."""
        if not edge.contacts:
            vertex = self._doubt.rim[self._nearest_rim_edge(edge)]
            # An edge that only rounding has made has no neighbour.
            cell = self.rational[number].part.cell
            is_accident = thin_face(cell.face(edge.halfspace), edge.halfspace)
            cut = (
                hash((self._doubt.name, number, -1 - edge.halfspace)) % 2**64
                if is_accident
                else int(vertex["cut"])
            )
            return [(edge.start, cut, int(vertex["layer"]))]
        starts = [edge.start, *(contact.start for contact in edge.contacts[1:])]
        names = [hash((self._doubt.name, *sorted((number, one.other)))) % 2**64 for one in edge.contacts]
        # An edge within a region is put down to the last layer that could have cut it.
        last = int(self._search.assembled[0].stages["layer"][-1])
        return list(zip(starts, names, (layer if layer >= 0 else last for layer in layers), strict=True))

    def _nearest_rim_edge(self, edge: Edge) -> int:
        """Find the edge of the doubt's polygon that runs the same way as this one, and lies closest to it."""
        lines, (start, end) = self._doubt.rim["edge"][:, :3], (edge.start, edge.end)
        step = np.array(
            [float((b - a) / abs(end[edge.axis] - start[edge.axis])) for a, b in zip(start, end, strict=True)]
        )
        distances = abs(lines @ np.array([(1, *start), (1, *end)], np.float64).T).max(1)
        # The inside lies to the left of an edge.
        normals = lines[:, 1:] / np.linalg.norm(lines[:, 1:], axis=1, keepdims=True)
        turns = np.linalg.norm(normals - np.array([-step[1], step[0]]) / np.linalg.norm(step), axis=1)
        return int((distances + _TURN * turns).argmin())
