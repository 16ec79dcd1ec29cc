"""The compiled engine for the whole space, with the rational engine as its referee."""

import json
import math
import pickle
from dataclasses import replace

import leaky_networks
import numpy as np
import pytest
import torch
from models import Maker, random_model, random_spiking_model
from networks import KINDS, random_network, random_points, seeded_relu_network, with_rounding
from scipy.spatial import ConvexHull

import firstspike as fs
from firstspike._graph.building import build
from firstspike._graph.description import Description
from firstspike._graph.ops import Affine, Relu, Spike
from firstspike.network import describe
from firstspike.regions import Space, _search, space, space_count
from firstspike.regions._engines.polytopes import dissection
from firstspike.regions._space.compiled import CompiledParts
from firstspike.regions._space.rational import RationalParts


def cube(inputs, radius=2.0):
    return np.array([[-radius, radius]] * inputs)


def assert_refereed(found, in_full=True):
    assert isinstance(found._parts, CompiledParts), "the referee would be compared with itself"
    search = replace(found._search, exact=True)
    search.partition = search.space.partition(exact=False)
    search.batch_of = lambda _, parts: RationalParts(search.space, False, parts)
    expected = Space(search)
    assert (found.count, found.patterns) == (expected.count, expected.patterns)
    if not in_full:
        return
    assert found.adjacency.tolist() == expected.adjacency.tolist()
    for ours, theirs in zip(found.regions, expected.regions, strict=True):
        assert ours.bounded == theirs.bounded
        np.testing.assert_allclose(ours.weight, theirs.weight, atol=1e-9)
        np.testing.assert_allclose(ours.bias, theirs.bias, atol=1e-9)
    np.testing.assert_allclose(found.volumes, expected.volumes, rtol=1e-7)
    if found.box is not None:
        np.testing.assert_allclose(found.class_shares.shares, expected.class_shares.shares, atol=1e-12)


def outputs_at(network, x):
    return build(network)(torch.from_numpy(x)).detach().numpy()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("inputs", "widths", "boxed", "coarse"),
    [(3, (2, 2), True, True), (3, (3,), False, False), (4, (2, 1), False, True), (5, (2,), True, True)],
)
def test_three_to_five_dimensions(kind, inputs, widths, boxed, coarse):
    network = random_network(kind, inputs, inputs, widths, coarse)
    box = cube(inputs, 1) if boxed else None
    found = space(network, box)
    assert_refereed(found, in_full=found.count * inputs**3 < 2500)
    assert space_count(network, box).count == found.count


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("inputs", "unit"), [(3, 1e7), (4, 0.3), (5, 1e-9)])
def test_rounding_and_units_change_nothing_in_a_large_degenerate_network(kind, inputs, unit):
    network = random_network(kind, 1, inputs, (8 - inputs, 2), coarse=True)
    plain, rounded = (
        space(network, cube(inputs)),
        space(with_rounding(network, 1, unit), cube(inputs, 2 * unit)),
    )
    assert plain.patterns == rounded.patterns
    if plain.count < 1000:
        np.testing.assert_array_equal(plain.adjacency, rounded.adjacency)
        np.testing.assert_allclose(rounded.volumes / unit**inputs, plain.volumes, rtol=1e-6)
        assert plain.volumes.sum() == pytest.approx(4**inputs, rel=1e-12)


@pytest.mark.parametrize("kind", ["shared", "twins", "delays", "signed-deadline"])
def test_a_shift_of_all_times_moves_only_the_outputs(kind):
    network, shift = random_network(kind, 2, 4, (4,), coarse=True), 2.0**30
    layer = network.layers[0]
    network, later = (
        Description(4, (layer,)),
        replace(layer, deadline=layer.deadline and layer.deadline + shift),
    )
    plain, shifted = space(network, cube(4)), space(Description(4, (later,)), cube(4) + shift)
    assert plain.patterns == shifted.patterns
    cells = shifted.cells
    outputs = np.einsum("coi,ci->co", cells.weight, cells.points) + cells.bias
    np.testing.assert_allclose(outputs - shift, outputs_at(network, cells.points - shift), atol=1e-3)


def test_a_common_delay_comes_back_in_the_outputs():
    first, second = random_network("delays", 0, 3, (2, 2)).layers
    readout = Affine(np.array([[1.0, 2]]), np.ones(1))
    for rest in (), (second,), (readout,), (Relu(),):
        assert_refereed(space(Description(3, (replace(first, delay=first.delay + 64), *rest)), cube(3, 0.5)))


@pytest.mark.parametrize("seed", range(8))
def test_exponential_coordinates(seed):
    network = describe(leaky_networks.random_network(seed, 3, deepest=2).eval(), (3,))
    found = space(network, [[0, 8]] * 3 if seed % 2 else None, coordinates="exponential")
    assert_refereed(found, in_full=found.count < 40)


@pytest.mark.parametrize("seed", range(12))
def test_slices_through_all_kinds_of_operation(seed):
    maker = Maker(seed, seed % 3 > 0, 1.0)
    shape, module = random_model(maker, 3) if seed % 2 else random_spiking_model(maker, seed % 4 > 0)
    network = describe(module.eval(), shape)
    origin, *directions = random_points(seed, 1 + min(3, network.inputs), network.inputs)
    found = space(network, cube(len(directions), 0.1) + 0.05, origin=origin / 4, directions=directions)
    assert_refereed(found, in_full=found.count < 40)


def test_facets_with_one_centre_need_not_be_the_same():
    code = fs.LatencyCode(torch.zeros(2), torch.ones(2))
    neuron = fs.SpikeLayer.from_values([[2, 2]], [0.5], [[0, 0.5]])
    assert_refereed(space(fs.network.Network(code, neuron).double().eval(), cube(2, 1)))


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("kind", ["relu", "signed-deadline"])
def test_the_cells_agree_with_their_hulls_and_the_forward_pass(kind, exact):
    network = random_network(kind, 3, 3, (3, 2))
    found = space(network, cube(3), exact)
    cells = found.cells
    assert len(cells) == len(cells.vertex_starts) - 1 >= found.count == len(set(cells.regions)) > 10
    assert not len(cells.rays)
    for number, vertices in enumerate(np.split(cells.vertices, cells.vertex_starts[1:-1])):
        hull, point = ConvexHull(vertices), cells.points[number]
        assert len(hull.vertices) == len(vertices)
        assert hull.volume == pytest.approx(cells.volumes[number])
        assert any(
            (one.normals @ point < one.offsets).all() for one in found.regions[cells.regions[number]].parts
        )
    outputs = np.einsum("coi,ci->co", cells.weight, cells.points) + cells.bias
    np.testing.assert_allclose(outputs, outputs_at(network, cells.points), atol=1e-9)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("network", [random_network("positive", 0, 3, (2,)), seeded_relu_network(3, 1, 2)])
def test_rays_span_the_cells_without_an_end(network, exact):
    found = space(network, exact=exact)
    cells = found.cells
    assert np.isinf(cells.volumes).all()
    for number, region in enumerate(cells.regions):
        (part,) = found.regions[region].parts
        vertices = cells.vertices[slice(*cells.vertex_starts[number : number + 2])]
        rays = cells.rays[slice(*cells.ray_starts[number : number + 2])]
        assert (vertices @ part.normals.T < part.offsets + 1e-9).all()
        assert (rays @ part.normals.T < 1e-9).all()
        assert np.linalg.matrix_rank(np.vstack([vertices - vertices[0], rays])) == 3


@pytest.mark.parametrize("exact", [False, True])
def test_fixed_inputs_leave_the_regions_of_the_free_ones(exact):
    wide, x = seeded_relu_network(20, 2, 5), random_points(0, 1, 20)[0]
    box, free = np.column_stack([x, x]), [3, 7, 11]
    box[free] = [-2, 2]
    first, fixed = wide.layers[0], np.where(np.isin(range(20), free), 0, x)
    narrow = Description(
        3, (Affine(first.weight[:, free], first.bias + first.weight @ fixed), *wide.layers[1:])
    )
    found, expected = space(wide, box, exact), space(narrow, cube(3))
    assert found.patterns == expected.patterns
    np.testing.assert_allclose(found.volumes, expected.volumes)
    assert (np.delete(found.cells.vertices, free, 1) == np.delete(x, free)).all()
    for region in found.regions:
        np.testing.assert_allclose(region.weight @ region.point + region.bias, outputs_at(wide, region.point))
    alone = space(wide, np.column_stack([x, x]), exact)
    assert (alone.count, alone.volumes.tolist(), alone.class_shares.shares.sum(), len(alone.adjacency)) == (
        1,
        [1],
        1,
        0,
    )


def test_a_slice_of_two_directions_is_the_plane():
    network, (origin, u, v) = random_network("signed-deadline", 0, 12, (5, 3)), random_points(0, 3, 12)
    origin[4], box = math.inf, [[0.5, 1.5], [-1, 1]]
    found, plane = (
        space(network, box, origin=origin, directions=[u, v]),
        fs.regions.plane(network, origin, u, v, box),
    )
    np.testing.assert_allclose(np.sort(found.volumes), np.sort(plane.areas), atol=1e-12)
    np.testing.assert_allclose(2 * found.class_shares.shares, plane.decisions.class_areas, atol=1e-12)
    assert len(found.adjacency) == len(plane.adjacency) > 20


@pytest.mark.parametrize("exact", [False, True])
def test_the_shares_follow_the_rule_for_decisions(exact):
    def shares(*layers, **options):
        return space(Description(3, layers), [[0, 1]] * 3, exact, **options).class_shares.shares

    scores = Affine(np.array([[1.0, 1, 1], [0, 0, 0], [0, 0, 0]]), np.array([0.0, 1, 1]))
    assert shares(scores) == pytest.approx([5 / 6, 1 / 6, 0])
    assert shares(scores, decision="smallest") == pytest.approx([1 / 6, 5 / 6, 0])
    assert shares(Affine(np.ones((1, 3)), -np.ones(1))) == pytest.approx([1 / 6, 5 / 6])
    # The first fires only if input 1 comes at least a half after input 0, and the second never does.
    spikes = Spike(np.array([[1.0, -2, 0], [0, 0, 0]]), np.array([0.5, 1]))
    assert shares(spikes) == pytest.approx([1 / 8, 0])


def test_threads_change_nothing(monkeypatch):
    monkeypatch.setattr(dissection, "_PARTS_AT_ONCE", 100)
    arguments = random_network("signed-deadline", 1, 4, (5, 3)), cube(4)
    torch.set_num_threads(1)
    alone = space(*arguments)
    expected = alone.cells.points, alone.cells.vertices, alone.cells.regions, alone.class_shares.shares
    torch.set_num_threads(3)
    together = pickle.loads(pickle.dumps(space(*arguments)))
    assert len(alone.cells) > alone.count == together.count == space_count(*arguments).count > 1000
    for name, array in zip(("points", "vertices", "regions"), expected, strict=False):
        np.testing.assert_array_equal(getattr(together.cells, name), array)
    np.testing.assert_allclose(together.class_shares.shares, expected[-1])


def test_a_cell_with_hundreds_of_facets_and_patterns_with_hundreds_of_units():
    turns = np.linspace(0, 2 * np.pi, 600, endpoint=False)
    rim = Affine(np.column_stack([np.cos(turns), np.sin(turns)]), -np.ones(600))
    found = space(Description(2, (rim, Relu())), cube(2, 1.001) * [[1], [0.8]])
    inside = np.flatnonzero(found.cells.regions == 0)[0]
    assert np.diff(found.cells.vertex_starts)[inside] > 300
    assert (
        found.count
        == fs.regions.plane_count(Description(2, (rim, Relu())), [0, 0], [1, 0], [0, 1], found.box).count
    )


def test_far_corners_hide_no_region():
    triangle = Description(2, (Affine(np.array([[1.0, 0], [0, 1], [1, 1]]), np.array([0, 0, -1.0])), Relu()))
    assert [space_count(triangle, cube(2, radius)).count for radius in (1e20, 1e300)] == [7, 7]


def test_a_count_past_the_limit_is_refused_before_it_is_reached():
    with pytest.raises(ValueError, match=r"about .* regions, and the limit is 1,000,000,000"):
        space_count(random_network("positive", 0, 8, (30,)))
    with pytest.raises(ValueError, match="has more than 50 regions"):
        space_count(seeded_relu_network(3, 2, 8), max_regions=50)


def test_an_interrupt_stops_all_threads(monkeypatch):
    calls, advance = [], dissection.advance

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(dissection, "advance", lambda *arguments: calls.append(advance(*arguments)))
    monkeypatch.setattr(_search._Run, "_watch", interrupt)
    torch.set_num_threads(2)
    with pytest.raises(KeyboardInterrupt):
        space_count(seeded_relu_network(4, 2, 64))
    assert len(calls) < 50


def test_files_hold_vertices_and_volumes(tmp_path):
    network, (origin, *directions) = random_network("signed", 3, 5, [2]), random_points(0, 4, 5)
    found = space(network, cube(3, 1), origin=origin, directions=directions)
    found.save(tmp_path / "a.json")
    found.save(tmp_path / "a.npz")
    document, arrays = json.loads((tmp_path / "a.json").read_text()), dict(np.load(tmp_path / "a.npz"))
    parts = [part for region in document["regions"] for part in region["parts"]]
    assert document["origin"] == arrays["origin"].tolist() == origin.tolist()
    assert [part["volume"] for part in parts] == arrays["volume"].tolist()
    for part, vertices in zip(
        parts, np.split(arrays["vertices"], arrays["vertex_starts"][1:-1]), strict=True
    ):
        assert part["vertices"] == vertices.tolist()
        assert ConvexHull(vertices).volume == pytest.approx(part["volume"])
        assert (vertices @ np.transpose(part["normals"]) < np.add(part["offsets"], 1e-9)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"origin": [0] * 3}, "both an origin and directions"),
        ({"origin": [0] * 3, "directions": [1, 0, 0]}, "directions must be 1 to 8"),
        ({"origin": [0] * 3, "directions": [[1, 0]]}, "direction 0 has 2 values"),
        ({"origin": [0] * 3, "directions": [[1, 0.1, 0], [3, 0.3, 0]]}, "linearly dependent"),
        ({"origin": [0] * 3, "directions": [[1, math.inf, 0]]}, "infinity"),
        ({"origin": [0, math.inf, 0], "directions": [[1, 0, 0]]}, "computes with that input"),
        ({"origin": [0] * 3, "directions": [[1, 0, 0]], "box": cube(3)}, "each of 1 directions"),
        ({"max_regions": 0}, "at least 1"),
        ({"decision": "first"}, "decision must be"),
        ({}, "need a box"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        _ = space_count(seeded_relu_network(3, 1, 2), **options).class_shares
