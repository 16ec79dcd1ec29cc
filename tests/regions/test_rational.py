from collections import Counter
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
from agreement import adjacent_regions
from cases import VECTORS, cases
from gmpy2 import mpq
from hypothesis import given, strategies
from networks import (
    CONVEX_KINDS,
    descriptions,
    random_network,
    random_points,
    rational_forward,
    seeded_relu_network,
    seeds,
    with_rounding,
)
from referee import tile_plane, walk_line
from scipy.spatial import ConvexHull

from firstspike._graph.description import Description
from firstspike._graph.ops import Affine, Spike
from firstspike.network import describe, load
from firstspike.regions import space
from firstspike.regions._engines.rational import Partition, carving
from firstspike.regions._engines.rational.cell import rational_point
from firstspike.regions._engines.rational.rectangles import BOX_EDGE, INNER_EDGE

BOX = [[-2, 2], [-1, 2]]
TINY = mpq(1, 2**400)


def at(origin, directions, z):
    rows = zip(origin, *directions, strict=True)
    return [
        mpq(first) + sum(mpq(step) * c for step, c in zip(steps, z, strict=True)) for first, *steps in rows
    ]


def values(outputs, z):
    return [
        form and form[0] + sum(slope * c for slope, c in zip(form[1:], z, strict=True)) for form in outputs
    ]


@pytest.mark.parametrize(("path", "query", "expected"), cases("line"))
def test_line_vectors(path, query, expected):
    pieces = walk_line(describe(load(path)), **query)
    assert len({piece.pattern for piece in pieces}) == expected["count"]
    assert [float(piece.start) for piece in pieces[1:]] == pytest.approx(expected["breakpoints"], rel=1e-14)


@pytest.mark.parametrize(("path", "query", "expected"), cases("plane"))
def test_plane_vectors(path, query, expected):
    areas = Counter()
    for tile in tile_plane(describe(load(path)), **query):
        areas[tile.pattern] += tile.area
    assert len(areas) == expected["count"]
    assert sorted(map(float, areas.values())) == pytest.approx(expected["areas"], rel=1e-14, abs=0)


@pytest.mark.parametrize(("depth", "width", "count"), [(3, 10, 175), (3, 32, 2784)])
def test_relu_counts_of_other_tools(depth, width, count):
    assert (
        len(tile_plane(seeded_relu_network(2, depth, width), [0, 0], [1, 0], [0, 1], [[-1, 1]] * 2)) == count
    )


@given(descriptions(inputs=(1, 5), width=(1, 5), depth=(1, 3)), seeds, strategies.booleans())
def test_pieces_agree_with_the_forward_pass_from_end_to_end(network, seed, coarse):
    start, end = random_points(seed, 2, network.inputs, coarse)
    step = [mpq(b) - mpq(a) for a, b in zip(start, end, strict=True)]
    pieces = walk_line(network, start, end)
    assert (pieces[0].start, pieces[-1].end) == (0, 1)
    assert all(a.end == b.start and a.pattern != b.pattern for a, b in pairwise(pieces))
    for piece in pieces:
        for share in (TINY, mpq(1009, 2027), 1 - TINY):
            z = [piece.start + share * (piece.end - piece.start)]
            assert rational_forward(network, at(start, [step], z)) == (
                piece.pattern,
                values(piece.outputs, z),
            )


@given(descriptions(width=(1, 3)), seeds, strategies.booleans())
def test_tiles_fill_the_box_and_agree_with_the_forward_pass_at_every_corner(network, seed, coarse):
    origin, *directions = random_points(seed, 3, network.inputs, coarse)
    tiles = tile_plane(network, origin, *directions, BOX)
    assert sum(tile.area for tile in tiles) == 12
    for tile in tiles:
        assert tile.area > 0
        centre = np.mean(tile.vertices, axis=0)
        for vertex in tile.vertices:
            z = vertex + TINY * (centre - vertex)
            assert rational_forward(network, at(origin, directions, z)) == (
                tile.pattern,
                values(tile.part.rational_outputs, z),
            )


@given(descriptions(CONVEX_KINDS), seeds, strategies.booleans())
def test_a_convex_region_is_one_tile(network, seed, coarse):
    tiles = tile_plane(network, *random_points(seed, 3, network.inputs, coarse), BOX)
    assert len({tile.pattern for tile in tiles}) == len(tiles)


@given(descriptions(width=(1, 3)), seeds, strategies.booleans())
def test_edges_name_the_layer_and_the_region_across_them(network, seed, coarse):
    origin, *directions = random_points(seed, 3, network.inputs, coarse)
    tiles = tile_plane(network, origin, *directions, BOX)
    layers = [stage.layer for stage in network.stages]
    patterns = list(dict.fromkeys(tile.pattern for tile in tiles))
    seen = set()
    for tile in tiles:
        ring = np.array([*tile.vertices, tile.vertices[0]])
        for (start, end), layer in zip(pairwise(ring), tile.edge_layers, strict=True):
            dx, dy = end - start
            z = start + mpq(1009, 2027) * (end - start) + TINY * np.array([dy, -dx])
            if not all(low < c < high for c, (low, high) in zip(z, BOX, strict=True)):
                assert layer == BOX_EDGE
                continue
            across = rational_forward(network, at(origin, directions, z))[0]
            changed = [index for index, a, b in zip(layers, tile.pattern, across, strict=True) if a != b]
            assert layer == (changed[0] if changed else INNER_EDGE)
            if changed:
                seen.add(tuple(sorted((patterns.index(tile.pattern), patterns.index(across)))))
    assert seen <= set(adjacent_regions(tiles))


@given(descriptions(inputs=(2, 8), width=(1, 2)), seeds, strategies.booleans(), strategies.booleans())
def test_carving_and_building_each_causal_set_cover_the_same_areas(network, seed, coarse, exact):
    origin, *directions = random_points(seed, 3, network.inputs, coarse)
    network = network if exact else with_rounding(network, seed)

    def areas():
        total = Counter()
        for part in Partition(network, origin, directions, BOX, exact):
            corners = np.array([rational_point(vertex) for vertex in part.cell.generators], float)
            total[part.pattern] += ConvexHull(corners).volume
        return total

    with mock.patch.object(carving, "_MOST_CARVES", 0):
        built = areas()
    with mock.patch.object(carving, "most_causal_sets", return_value=2000):
        assert areas() == pytest.approx(built)
    assert built.total() == pytest.approx(12)


@pytest.mark.parametrize("kind", ["positive", "signed", "relu"])
def test_the_estimate_has_the_right_order(kind):
    network = random_network(kind, 2, 3, (12, 12) if kind == "relu" else (4, 3))
    found = space(network, [[-2, 2]] * 3)
    assert 0.5 < found._search.estimate(0) / len(found.cells) < 2


def test_regions_that_meet_in_a_point_are_not_adjacent():
    star = describe(load(VECTORS / "relu-star.json"))
    pairs = adjacent_regions(tile_plane(star, [0, 0], [1, 0], [0, 1], BOX))
    assert Counter(np.ravel(pairs).tolist()) == dict.fromkeys(range(8), 2)


def test_silence_before_an_affine_layer_is_an_error_only_where_it_has_length():
    network = Description(2, (Spike(np.array([[1.0, -2]]), np.ones(1)), Affine(np.ones((1, 1)), np.zeros(1))))
    assert len(walk_line(network, [0, 1], [0, 3])) == 1
    with pytest.raises(ValueError, match=r"layer 1 is affine.*deadline"):
        walk_line(network, [0, 0.5], [0, 3])


def test_an_empty_box_is_refused():
    with pytest.raises(ValueError, match="box is empty"):
        tile_plane(seeded_relu_network(2, 1, 2), [0, 0], [1, 0], [0, 1], [[0, 1], [1, 1]])
