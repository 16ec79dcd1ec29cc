"""The rational tiling of a plane, as a `PlaneRegions`."""

from fractions import Fraction
from typing import Any

import numpy as np
from gmpy2 import mpq

from firstspike.network.description import Description
from firstspike.regions import patterns, rational
from firstspike.regions.frames import Frame
from firstspike.regions.mesh import Mesh
from firstspike.regions.outputs import OutputForms
from firstspike.regions.plane_regions import PlaneRegions, RationalFacts
from firstspike.regions.tiling.search import CORNER


def rational_plane(description: Description, frame: Frame) -> PlaneRegions:
    tiles = rational.tile_plane(description, frame.origin, frame.u, frame.v, frame.box)
    numbers: dict[rational.Pattern, int] = {}
    regions = [numbers.setdefault(tile.pattern, len(numbers)) for tile in tiles]
    areas = [Fraction(0)] * len(numbers)
    for region, tile in zip(regions, tiles, strict=True):
        areas[region] += Fraction(*map(int, tile.area.as_integer_ratio()))
    adjacency = np.array(rational.adjacent_regions(tiles), np.int64).reshape(-1, 2)
    (a, b), (a_unit, b_unit) = map(mpq, frame.anchor.tolist()), map(mpq, frame.unit.tolist())

    corners, cuts = [], dict[Any, int]()
    for tile in tiles:
        ring = [((x - a) / a_unit, (y - b) / b_unit) for x, y in tile.vertices]
        for (x, y), (next_x, next_y), layer in zip(ring, [*ring[1:], ring[0]], tile.edge_layers, strict=True):
            slope = None if x == next_x else (next_y - y) / (next_x - x)
            cut = cuts.setdefault((slope, x if slope is None else y - slope * x), len(cuts))
            corners.append((float(x), float(y), cut, 0, layer))

    def local(form: Any) -> tuple[Any, ...]:
        if form is None:
            return np.inf, 0, 0
        return form[0] + form[1] * a + form[2] * b, form[1] * a_unit, form[2] * b_unit

    def output_forms() -> OutputForms:
        forms = np.array([[local(form) for form in tile.outputs] for tile in tiles], np.float64)
        return OutputForms(forms, np.nan_to_num(abs(forms), posinf=0).sum(2))

    return PlaneRegions(
        len(numbers),
        np.array(areas, np.float64),
        np.array(regions),
        frame,
        description,
        RationalFacts(tuple(areas), adjacency, len({tile.outputs for tile in tiles})),
        Mesh([np.array(corners, CORNER)], np.cumsum([0, *(len(tile.vertices) for tile in tiles)])),
        lambda polygon: patterns.states_of_bits(description, tiles[polygon].pattern),
        output_forms,
    )
