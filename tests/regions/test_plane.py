import _thread
import json
import math
import threading
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest
import torch
from agreement import assert_same_plane
from cases import cases
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from networks import (
    descriptions,
    random_network,
    random_points,
    seeded_relu_network,
    seeds,
    with_rounding,
)
from torch import nn

import firstspike as fs
from firstspike._graph.description import Description
from firstspike._graph.ops import Affine, Relu, Spike
from firstspike.network import build
from firstspike.regions import PlaneCount
from firstspike.regions._engines.tiling import tiles

SQUARE = [[-1, 1], [-1, 1]]
IDENTITY = [0, 0], [1, 0], [0, 1]
boxes = st.sampled_from([SQUARE, [[-0.5, 2], [0.5, 1.5]]])


def slice_of(network, seed, coarse=False):
    points = random_points(seed, 3, network.inputs, coarse)
    assume(np.linalg.matrix_rank(points[1:]) == 2)
    return points


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(("path", "query", "expected"), cases("plane"))
def test_vectors(path, query, expected, exact):
    found = fs.regions.plane(fs.load(path), **query, exact=exact)
    assert found.count == expected["count"]
    np.testing.assert_allclose(np.sort(found.areas), expected["areas"], rtol=1e-4, atol=0)
    np.testing.assert_allclose(np.sort(found.areas), expected["areas"], rtol=1e-12, atol=1e-12)
    if path.stem == "sliver":
        assert len(found.adjacency) == len(fs.regions.plane(fs.load(path), **query, exact=True).adjacency)


@pytest.mark.parametrize(("depth", "width", "count"), [(3, 10, 175), (3, 32, 2_784), (4, 64, 16_946)])
def test_relu_counts_of_other_tools(depth, width, count):
    assert fs.regions.plane(seeded_relu_network(2, depth, width), *IDENTITY, SQUARE).count == count


@settings(max_examples=150)
@given(descriptions(depth=(1, 3)), seeds, st.booleans(), boxes)
def test_the_tiling_agrees_with_rational_arithmetic(network, seed, coarse, box):
    points = slice_of(network, seed, coarse)
    found, expected = (fs.regions.plane(network, *points, box, exact=exact) for exact in (False, True))
    assert_same_plane(found, expected)
    assert sum(expected.rational.areas) == math.prod(Fraction(high) - Fraction(low) for low, high in box)


@pytest.mark.parametrize(("seed", "widths"), [(398, (3, 2)), (1112, (3, 3))])
def test_a_boundary_along_an_earlier_layers_inner_cut_names_its_own_layer(seed, widths):
    arguments = random_network("signed-deadline", seed, 3, widths, True), *random_points(seed, 3, 3, True)
    assert_same_plane(*(fs.regions.plane(*arguments, [[-4, 4]] * 2, exact=exact) for exact in (False, True)))


@settings(max_examples=150)
@given(descriptions(coarse=True, depth=(1, 3)), seeds, st.sampled_from([1, 0.1, 1e-9, 3e12]), boxes)
def test_rounding_and_the_unit_of_time_change_no_region(network, seed, unit, box):
    points = slice_of(network, seed, coarse=True)
    found = fs.regions.plane(with_rounding(network, seed, unit), *(points * unit), box)
    np.testing.assert_allclose(
        np.sort(found.areas), np.sort(fs.regions.plane(network, *points, box).areas), atol=1e-11
    )


def test_thin_regions_survive_a_late_start_and_a_huge_box():
    path, query, expected = next(case for case in cases("plane") if case.id == "sliver").values
    for change in {"origin": [2.0**30] * 3}, {"box": [[-1e3, 1e3]] * 2}:
        assert fs.regions.plane(fs.load(path), **query | change).count == expected["count"]


def test_a_fan_about_a_point_that_floats_cannot_hold():
    weight = np.random.default_rng(0).normal(size=(60, 2))
    network = Description(2, (Affine(weight, -weight @ [0.1, 1 / 3]), Relu()))
    assert fs.regions.plane(network, *IDENTITY, SQUARE).count == 120


@given(descriptions(inputs=(2, 7), width=(2, 7), coarse=False), seeds, boxes)
def test_polygons_fill_the_box_and_agree_with_the_forward_pass(description, seed, box):
    found, network = fs.regions.plane(description, *slice_of(description, seed), box), build(description)
    shoelace = [(p[:, 0] @ np.roll(p[:, 1], -1) - p[:, 1] @ np.roll(p[:, 0], -1)) / 2 for p in found.polygons]
    np.testing.assert_allclose(np.bincount(found.region_of_polygon, shoelace), found.areas, atol=1e-12)
    assert found.areas.sum() == pytest.approx(np.ptp(box, axis=1).prod(), rel=1e-12)

    x = torch.tensor(found.frame.inputs([polygon.mean(0) for polygon in found.polygons]))
    sets, outputs = fs.causal_sets(network, x), network(x).detach()
    for k in range(0, len(x), 1 + len(x) // 20):
        region = found.region_of_polygon[k]
        np.testing.assert_equal(
            [m for m in found.pattern(region) if m.ndim == 2], [s[k].numpy() for s in sets]
        )
        weight, bias = found.affine_map(region)
        np.testing.assert_allclose(weight @ x[k].numpy() + bias, outputs[k], rtol=1e-6, atol=1e-9)


@given(descriptions(inputs=(2, 8), width=(2, 8), coarse=False), seeds)
def test_a_line_across_the_plane_meets_the_regions_that_line_finds(network, seed):
    found, height = fs.regions.plane(network, *slice_of(network, seed), SQUARE), 0.3183
    starts, levels = found.polygons.starts[:-1], found.polygons.flat[:, 1]
    met = (np.minimum.reduceat(levels, starts) < height) & (np.maximum.reduceat(levels, starts) > height)
    along = fs.regions.line(network, *found.frame.inputs([[-1, height], [1, height]]))
    assert along.count == len(set(found.region_of_polygon[met]))


@pytest.mark.parametrize("kind", ["positive", "delays", "deadline", "relu", "mixed"])
def test_wide_convex_tilings_are_planar_graphs(kind):
    network = random_network(kind, 3, 20, (18, 3))
    found = fs.regions.plane(network, *random_points(3, 3, 20), [[-0.4, 0.4], [-0.4, 0.4]])
    # Each edge off the box lies between exactly two regions.
    assert 2 * len(found.adjacency) == (found.edge_layers.flat >= 0).sum() > 50
    assert found.areas.sum() == pytest.approx(0.64, rel=1e-12)


@pytest.mark.parametrize("sides", [7, 8, 17, 70])
def test_neurons_split_a_cell_of_many_vertices(sides):
    """ReLUs fence in a regular polygon and pass on both coordinates, from which spike times are made."""
    rng, angles = np.random.default_rng(sides), np.arange(sides) * 2 * np.pi / sides
    fence = Affine(np.vstack([np.c_[np.cos(angles), np.sin(angles)], np.eye(2)]), np.r_[[-1] * sides, 9, 9.0])
    mixing = rng.normal(size=(4, 2))
    times = Affine(np.c_[np.zeros((4, sides)), mixing], -9 * mixing.sum(1))
    neurons, box = Spike(rng.uniform(0.5, 2, (3, 4)), rng.uniform(0.5, 2, 3)), [[-1.002, 1.002]] * 2
    arguments = Description(2, (fence, Relu(), times, neurons)), [0, 0], [1, 0], [0, 1], box
    found, expected = fs.regions.plane(*arguments), fs.regions.plane(*arguments, exact=True)
    np.testing.assert_allclose(
        np.sort(found.areas[found.areas > 1e-12]), np.sort(expected.areas[expected.areas > 1e-12]), atol=1e-12
    )
    assert found.areas.sum() == pytest.approx(2.004**2, rel=1e-12)


def test_polygons_are_the_same_across_many_small_buffers(monkeypatch):
    arguments = random_network("positive", 5, 9, (8, 6)), *random_points(5, 3, 9), [[0.25, 2], [-3, -1]]
    whole = fs.regions.plane(*arguments)
    monkeypatch.setattr("firstspike.regions._engines.tiling.tiles._TILES_AT_ONCE", 7)
    torch.set_num_threads(2)
    pieces = fs.regions.plane(*arguments)
    assert pieces.count > 50
    np.testing.assert_array_equal(pieces.polygons.flat, whole.polygons.flat)
    np.testing.assert_array_equal(pieces.adjacency, whole.adjacency)
    np.testing.assert_array_equal(pieces.areas, whole.areas)


@pytest.mark.parametrize("seed", range(8))
def test_thresholds_below_the_rounding_of_the_times_let_the_first_arrival_through(seed):
    rng = np.random.default_rng(seed)
    network = Description(5, (Spike(rng.uniform(0.5, 2, (4, 5)), np.full(4, 1e-20)),))
    found = fs.regions.plane(network, *random_points(seed, 3, 5), SQUARE)
    firsts = [set(found.frame.inputs(polygon.mean(0)).argmin(keepdims=True)) for polygon in found.polygons]
    grid = found.frame.inputs(rng.uniform(-1, 1, (2000, 2))).argmin(1)
    assert set(grid) <= set.union(*firsts)
    assert found.count == len(set.union(*firsts))


def test_one_wide_neuron_outgrows_the_first_pools():
    network, points = random_network("positive", 0, 60, (1,)), random_points(0, 3, 60)
    found = fs.regions.plane(
        Description(60, (Spike(network.layers[0].weight, np.array([40.0])),)), *points, [[-9, 9]] * 2
    )
    assert found.count == len({found.pattern(k)[0].tobytes() for k in range(found.count)}) > 1000
    assert found.areas.sum() == pytest.approx(324, rel=1e-12)


@pytest.mark.parametrize("kind", ["positive", "signed", "relu"])
def test_threads_and_parts_change_nothing(kind):
    arguments = (
        random_network(kind, 5, 9, (30, 20) if kind == "relu" else (8, 6)),
        *random_points(5, 3, 9),
        SQUARE,
    )
    alone = fs.regions.plane(*arguments)
    torch.set_num_threads(3)
    together = fs.regions.plane(*arguments)
    np.testing.assert_array_equal(together.polygons.flat, alone.polygons.flat)
    np.testing.assert_array_equal(together.adjacency, alone.adjacency)
    np.testing.assert_array_equal(together.decisions.classes, alone.decisions.classes)
    parts = [fs.regions.plane_count(*arguments, part=(k, 3)) for k in range(3)]
    assert max(part.count for part in parts) < alone.count
    assert PlaneCount.combine(parts).count == fs.regions.plane_count(*arguments).count == alone.count


@given(
    descriptions(("relu", "rescaled", "positive", "signed", "signed-deadline"), width=(2, 5), coarse=False),
    seeds,
)
def test_decisions_agree_with_the_forward_pass(description, seed):
    found = fs.regions.plane(description, *slice_of(description, seed), SQUARE)
    decisions, network = found.decisions, build(description)

    def classes(points):
        outputs = network(torch.tensor(found.frame.inputs(points))).detach().numpy()
        if isinstance(description.layers[-1], Affine):
            return outputs.argmax(1)
        return np.where(np.isinf(outputs).all(1), -1, outputs.argmin(1))

    np.testing.assert_array_equal(
        classes([polygon.mean(0) for polygon in decisions.polygons]), decisions.classes
    )
    start, end = decisions.boundary.transpose(1, 0, 2)
    long = np.linalg.norm(end - start, axis=1) > 1e-4
    middle, step = ((start + end) / 2)[long], 1e-6 * ((end - start) @ [[0, 1], [-1, 0]])[long]
    assert (classes(middle + step) != classes(middle - step)).all()


def test_a_decision_boundary_of_known_length_and_a_lone_logit():
    found = fs.regions.plane(
        Description(2, (Relu(), Affine(np.ones((1, 2)), np.array([-0.5])))), *IDENTITY, SQUARE
    )
    np.testing.assert_allclose(found.decisions.class_areas, [2.125, 1.875])
    assert np.linalg.norm(np.diff(found.decisions.boundary, axis=1), axis=2).sum() == pytest.approx(
        2 + 0.5**0.5
    )


def test_a_neuron_that_nothing_listens_to_changes_the_pattern_alone():
    network = Description(2, (Relu(), Affine(np.array([[1.0, 0.0]]), np.zeros(1))))
    found = fs.regions.plane(network, *IDENTITY, SQUARE)
    assert (found.count, found.distinct_maps) == (4, 2)


def test_a_plane_through_three_samples():
    samples = random_points(0, 3, 5)
    found = fs.regions.plane_through(random_network("positive", 0, 5), *samples)
    np.testing.assert_allclose(found.frame.inputs(found.frame.samples), samples, atol=1e-14)
    np.testing.assert_allclose(np.inner(*[[found.frame.u, found.frame.v]] * 2), np.eye(2), atol=1e-15)
    assert (
        (found.frame.box[:, 0] < found.frame.samples) & (found.frame.samples < found.frame.box[:, 1])
    ).all()


def test_export(tmp_path):
    found = fs.regions.plane(random_network("signed", 2), *random_points(2, 3, 3), SQUARE)
    found.save(tmp_path / "plane.json")
    found.save(tmp_path / "plane.NPZ")
    for stored in json.loads((tmp_path / "plane.json").read_text()), np.load(tmp_path / "plane.NPZ"):
        assert stored["count"] == found.count
        np.testing.assert_array_equal(
            np.split(stored["vertices"], stored["polygon_starts"][1:-1])[-1], found.polygons[-1]
        )
    with pytest.raises(ValueError, match=r"\.json or \.npz"):
        found.save(tmp_path / "plane.txt")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"v": [3, 0.3]}, "collinear"),
        ({"u": [0, 0]}, "collinear"),
        ({"box": [[0, 0], [0, 1]]}, "empty"),
        ({"box": [[1, 0], [0, 1]]}, "empty"),
        ({"box": [0, 1]}, "box needs"),
        ({"box": [[0, math.inf], [0, 1]]}, "box holds NaN or infinity"),
        ({"origin": [0, math.nan]}, "origin holds NaN"),
        ({"network": nn.Sequential(nn.Linear(2, 2), nn.GELU())}, "GELU"),
        (
            {
                "network": Description(
                    2, (Spike(np.array([[1.0, -2]]), np.ones(1)), Affine(np.ones((1, 1)), np.ones(1)))
                )
            },
            "layer 1 .*deadline",
        ),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = {"network": nn.Linear(2, 2), "origin": [0, 0], "u": [1, 0.1], "v": [0, 1], "box": SQUARE}
    with pytest.raises(ValueError, match=message):
        fs.regions.plane(**arguments | change)


def test_collinear_samples():
    first, second = random_points(0, 2, 3) + 1000
    with pytest.raises(ValueError, match="collinear"):
        fs.regions.plane_through(random_network("positive", 0), first, second, 0.3 * first + 0.7 * second)


def wide_layer(width):
    network = fs.classifier(50, width, 3, init="lognormal").eval()
    return network, torch.zeros(50), *torch.randn(2, 50)


def test_a_large_job_is_refused_with_a_box_that_works(lower_limit):
    lower_limit("plane", 100_000)
    arguments = wide_layer(128)
    with pytest.raises(ValueError, match=r"regions.*plane_count.*smaller box") as refusal:
        fs.regions.plane(*arguments, SQUARE)
    box = json.loads(str(refusal.value).split("such as ")[1])
    assert 1000 < fs.regions.plane(*arguments, box).count < 200_000


def test_a_search_that_outgrows_its_estimate_stops():
    arguments = seeded_relu_network(2, 3, 32), *IDENTITY, SQUARE
    count = fs.regions.plane(*arguments).count
    for search in fs.regions.plane, fs.regions.plane_count, fs.regions.plane_survey:
        assert search(*arguments, max_regions=count).count == count
        for limit in 1, count - 1:
            with pytest.raises(ValueError, match=f"more than {limit:,} regions|limit is {limit:,};"):
                search(*arguments, max_regions=limit)


def test_an_interrupt_stops_every_thread():
    arguments = wide_layer(256)
    fs.regions.plane_count(*arguments, [[0, 1e-3], [0, 1e-3]])
    torch.set_num_threads(2)
    threading.Timer(1, _thread.interrupt_main).start()
    # Left alone, this would count hundreds of millions of regions.
    with pytest.raises(KeyboardInterrupt):
        fs.regions.plane_count(*arguments, SQUARE)


def test_sorted_parallel_boundaries_need_no_more_room_than_others():
    layer = torch.nn.Linear(2, 5000, dtype=torch.float64).requires_grad_(False)
    layer.weight[:], layer.bias[:] = torch.tensor([1.0, 0.5]), -torch.linspace(0.1, 1.4, 5000)
    network = torch.nn.Sequential(layer, torch.nn.ReLU())
    with mock.patch.object(tiles, "begin", wraps=tiles.begin) as begin:
        assert fs.regions.plane_count(network, [0, 0], [1, 0], [0, 1], [[0, 1]] * 2).count == 5001
    assert max(call.args[-1] for call in begin.call_args_list) == 1


@pytest.mark.parametrize("reach", [0.02, 0.1])
def test_a_large_signed_network_is_estimated_within_a_factor_of_two(reach):
    torch.manual_seed(0)
    network = nn.Sequential(fs.SpikeLayer(100, 90, signed=True), fs.SpikeLayer(90, 2, signed=True))
    found = fs.regions.plane(network, *torch.rand(3, 100), [[0, reach]] * 2)
    assert found._search.starts_slowly
    assert 0.5 < found._search.estimate(0) / found.count < 2
