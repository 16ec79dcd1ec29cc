"""The rational tiling of a plane, as a `PlaneRegions`."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import cache

import numpy as np
from gmpy2 import mpq, mpz

from firstspike._graph.description import Description
from firstspike._graph.ties import CHANNELS
from firstspike._support.arrays import Floats
from firstspike._support.progress import progress
from firstspike.regions._cells import ClassPieces
from firstspike.regions._domain import Domain, rounded_forms
from firstspike.regions._engines import rational
from firstspike.regions._engines.rational.edges import Point, find_contacts, ring_of
from firstspike.regions._engines.rational.forms import Form
from firstspike.regions._engines.rational.irrational import rounding_share
from firstspike.regions._engines.rational.kinks import winners
from firstspike.regions._engines.rational.maps import count_maps
from firstspike.regions._engines.rational.slices import area
from firstspike.regions._engines.tiling.search import CORNER
from firstspike.regions._frames import Frame
from firstspike.regions._mesh import Contacts, Mesh, Ragged
from firstspike.regions._outputs import Decisions, OutputForms
from firstspike.regions._plane_regions import PlaneRegions, RationalFacts


def rational_plane(
    description: Description, frame: Frame, exact: bool, most: float = math.inf
) -> PlaneRegions:
    tiles = rational.tile_plane(description, frame.origin, frame.u, frame.v, frame.box, exact, most)
    numbers: dict[rational.Pattern, int] = {}
    regions = [numbers.setdefault(tile.pattern, len(numbers)) for tile in tiles]
    areas = [Fraction(0)] * len(numbers)
    for region, tile in zip(regions, tiles, strict=True):
        areas[region] += Fraction(*map(int, tile.area.as_integer_ratio()))

    corners = np.zeros(sum(len(tile.vertices) for tile in tiles), CORNER)
    corners["x"], corners["y"] = _local(frame, (vertex for tile in tiles for vertex in tile.vertices)).T
    corners["layer"] = [layer for tile in tiles for layer in tile.edge_layers]
    shared = [
        (k, contact, layer)
        for k, tile in enumerate(tiles)
        for contact, layer in tile.contacts
        if k < contact.other
    ]
    contacts = Contacts(
        np.array([(k, contact.other) for k, contact, _ in shared], np.int64).reshape(-1, 2),
        _local(frame, (end for _, contact, _ in shared for end in contact[:2])).reshape(-1, 2, 2),
        np.array([layer for *_, layer in shared], np.int32),
    )

    @cache
    def output_forms() -> OutputForms:
        outputs = [tile.outputs for tile in tiles]
        return OutputForms(*rounded_forms(outputs, Domain.of_frame(description, frame)))

    return PlaneRegions(
        len(numbers),
        np.array(areas, np.float64),
        np.array(regions),
        frame,
        description,
        RationalFacts(tuple(areas)) if exact else None,
        Mesh([corners], np.cumsum([0, *(len(tile.vertices) for tile in tiles)]), contacts),
        lambda polygon: rational.states_of(description, tiles[polygon].pattern),
        lambda: count_maps([tile.part for tile in tiles]),
        lambda: _decisions(description, frame, tiles, not rounding_share(description, exact)),
        output_forms,
    )


def _local(frame: Frame, points: Iterable[Point]) -> Floats:
    (a, b), (a_unit, b_unit) = map(mpq, frame.anchor.tolist()), map(mpq, frame.unit.tolist())
    return np.array([((x - a) / a_unit, (y - b) / b_unit) for x, y in points], np.float64).reshape(-1, 2)


def _decisions(
    description: Description, frame: Frame, tiles: Sequence[rational.Tile], exact: bool
) -> Decisions:
    sign, found = -1 if description.smallest_wins else 1, []
    with progress("classes", len(tiles), "polygons") as bar:
        for parent, tile in enumerate(tiles):
            scores = tile.part.outputs
            if description.decider.has_boundary:
                zero = None if exact else np.zeros((3, 1 + CHANNELS))
                scores = [Form([mpz(0)] * 3, mpz(1), zero), *scores]
            found += [(cell, winner, parent) for cell, winner in winners(tile.part.cell, scores, sign)]
            bar.update()
    cells, classes, parents = zip(*found, strict=True)
    rings = [ring_of(number, cell) for number, cell in enumerate(cells)]
    find_contacts(cells, rings, exact)
    polygons = [[edge.start for edge in ring] for ring in rings]
    boundary = [
        contact[:2]
        for ring, winner in zip(rings, classes, strict=True)
        for edge in ring
        for contact in edge.contacts
        if winner < classes[contact.other]
    ]
    areas = np.array([area(polygon) for polygon in polygons], np.float64)
    centres = np.array([_local(frame, polygon).mean(0) for polygon in polygons])
    return Decisions(
        np.bincount(np.add(classes, 1), areas, 1 + description.decider.class_count)[1:].astype(np.float64),
        np.array(boundary, np.float64).reshape(-1, 2, 2),
        Ragged(
            np.concatenate([np.array(one, np.float64) for one in polygons]),
            np.cumsum([0, *map(len, polygons)]),
        ),
        np.array(classes),
        np.array(parents),
        ClassPieces.around(centres, np.array(classes), areas / frame.unit.prod()),
    )
