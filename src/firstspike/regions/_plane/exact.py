"""A plane that was tiled with `exact=True`, whose areas, contacts and decisions are rational too."""

from collections.abc import Iterable
from fractions import Fraction
from functools import cached_property

import numpy as np
from gmpy2 import mpq

from firstspike._support.arrays import Floats
from firstspike._support.progress import progress
from firstspike.regions._cells import ClassPieces
from firstspike.regions._engines.rational import Pattern
from firstspike.regions._engines.rational.edges import Point, find_contacts, ring_of
from firstspike.regions._engines.rational.forms import rationals
from firstspike.regions._engines.rational.irrational import rounding_share
from firstspike.regions._engines.rational.maps import count_maps
from firstspike.regions._engines.rational.partition import class_cells
from firstspike.regions._engines.rational.rectangles import area
from firstspike.regions._engines.tiling.search import CORNER
from firstspike.regions._plane.mesh import Contacts, Mesh, Ragged
from firstspike.regions._plane.outputs import Decisions
from firstspike.regions._plane.result import PlaneRegions, RationalFacts


class ExactPlane(PlaneRegions):
    def _search_polygons(self) -> None:
        (batch,) = self._search.collect(lambda batch: batch)
        self._tiles = tiles = batch.rational
        self._settled = {polygon: tile.pattern for polygon, tile in enumerate(tiles)}
        numbers: dict[Pattern, int] = {}
        self.region_of_polygon = np.array([numbers.setdefault(tile.pattern, len(numbers)) for tile in tiles])
        areas = [Fraction(0)] * len(numbers)
        for region, tile in zip(self.region_of_polygon, tiles, strict=True):
            areas[region] += Fraction(*map(int, (tile.area * self._unit_area).as_integer_ratio()))
        self.areas, self.rational = np.array(areas, np.float64), RationalFacts(tuple(areas))

        corners = np.zeros(sum(len(tile.vertices) for tile in tiles), CORNER)
        corners["x"], corners["y"] = _floats(vertex for tile in tiles for vertex in tile.vertices).T
        corners["layer"] = [layer for tile in tiles for layer in tile.edge_layers]
        shared = [
            (k, one, layer) for k, tile in enumerate(tiles) for one, layer in tile.contacts if k < one.other
        ]
        contacts = Contacts(
            np.array([(k, contact.other) for k, contact, _ in shared], np.int64).reshape(-1, 2),
            _floats(end for _, contact, _ in shared for end in contact[:2]).reshape(-1, 2, 2),
            np.array([layer for *_, layer in shared], np.int32),
        )
        self._mesh = Mesh([corners], np.cumsum([0, *(len(tile.vertices) for tile in tiles)]), contacts)

    @property
    def _unit_area(self) -> mpq:
        width, height = rationals(self.frame.unit)
        return width * height

    @cached_property
    def distinct_maps(self) -> int:
        return count_maps([tile.part for tile in self._tiles])

    @cached_property
    def decisions(self) -> Decisions:
        description, found = self.description, []
        with progress("classes", len(self._tiles), "polygons") as bar:
            for parent, tile in enumerate(self._tiles):
                found += [(cell, winner, parent) for cell, winner in class_cells(description, tile.part)]
                bar.update()
        cells, classes, parents = zip(*found, strict=True)
        rings = [ring_of(number, cell) for number, cell in enumerate(cells)]
        find_contacts(cells, rings, not rounding_share(description, True))
        polygons = [[edge.start for edge in ring] for ring in rings]
        boundary = [
            end
            for ring, winner in zip(rings, classes, strict=True)
            for edge in ring
            for contact in edge.contacts
            if winner < classes[contact.other]
            for end in contact[:2]
        ]
        areas, points = np.array(list(map(area, polygons)), np.float64), list(map(_floats, polygons))
        class_areas = np.bincount(np.add(classes, 1), areas, 1 + description.decider.class_count)[1:]
        return Decisions(
            class_areas * self.frame.unit.prod(),
            self.frame.from_local(_floats(boundary)).reshape(-1, 2, 2),
            Ragged(self.frame.from_local(np.concatenate(points)), np.cumsum([0, *map(len, polygons)])),
            np.array(classes),
            np.array(parents),
            ClassPieces.around(np.array([one.mean(0) for one in points]), np.array(classes), areas),
        )


def _floats(points: Iterable[Point]) -> Floats:
    return np.array(list(points), np.float64).reshape(-1, 2)
