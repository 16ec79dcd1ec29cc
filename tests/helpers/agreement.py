"""Whether two results for one line or plane agree in all that they offer."""

from collections import Counter

import numpy as np
import pytest


def assert_same_line(found, expected, atol=1e-10):
    assert found.count == expected.count
    np.testing.assert_allclose(found.breakpoints, expected.breakpoints, atol=atol)
    np.testing.assert_array_equal(found.region_of_piece, expected.region_of_piece)


def assert_same_pieces(found, expected):
    assert_same_line(found, expected, atol=1e-8)
    for piece in range(0, len(found.region_of_piece), 1 + found.count // 30):
        np.testing.assert_equal(found.pattern(piece), expected.pattern(piece))
        np.testing.assert_equal(found.affine_map(piece), expected.affine_map(piece))


def adjacent_regions(tiles):
    """Sorted pairs `i < j` of the regions of rational tiles that share an edge, numbered as they occur."""
    numbers = {}
    regions = [numbers.setdefault(tile.pattern, len(numbers)) for tile in tiles]
    pairs = {
        (region, regions[contact.other])
        for region, tile in zip(regions, tiles, strict=True)
        for contact, _ in tile.contacts
    }
    return sorted((first, second) for first, second in pairs if first < second)


def lengths(segments):
    return np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1)


def facts(plane):
    """By pattern, since regions are numbered in the order in which an engine finds them."""
    names = [b"".join(mask.tobytes() for mask in plane.pattern(k)) for k in range(plane.count)]
    pairs, segments, layers = plane.boundaries
    edges = Counter()
    for pair, layer, length in zip(plane.region_of_polygon[pairs], layers, lengths(segments), strict=True):
        edges[frozenset(names[k] for k in pair), layer] += length
    neighbours = {frozenset(names[k] for k in pair) for pair in plane.adjacency}
    return dict(zip(names, plane.areas, strict=True)), neighbours, dict(edges)


def assert_same_plane(found, expected, atol=1e-9):
    (areas, neighbours, edges), (true_areas, true_neighbours, true_edges) = map(facts, (found, expected))
    assert found.count == expected.count == len(areas), "count"
    assert areas == pytest.approx(true_areas, abs=atol / 100), "areas"
    assert neighbours == true_neighbours, "adjacency"
    assert edges == pytest.approx(true_edges, abs=atol), "edges"
    ours, theirs = found.decisions, expected.decisions
    assert ours.class_areas == pytest.approx(theirs.class_areas, abs=atol / 10), "classes"
    assert lengths(ours.boundary).sum() == pytest.approx(lengths(theirs.boundary).sum(), abs=atol), (
        "decisions"
    )
    assert found.distinct_maps == expected.distinct_maps, "maps"
