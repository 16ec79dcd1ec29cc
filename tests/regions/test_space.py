import json
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch
from agreement import adjacent_regions
from cases import VECTORS
from hypothesis import given, settings, strategies
from networks import (
    CONVEX_KINDS,
    KINDS,
    descriptions,
    random_network,
    random_points,
    rational_forward,
    seeded_relu_network,
    seeds,
    with_rounding,
)
from referee import tile_plane
from scipy.optimize import linprog

from firstspike._graph.description import Description
from firstspike._graph.ops import Affine, Relu, Spike
from firstspike.network import describe, load
from firstspike.regions._limits import AXES
from firstspike.regions._space.functions import space

SMALL = descriptions(inputs=(1, 3), width=(1, 3))


def relu_layer(weight, bias):
    return Description(len(weight[0]), (Affine(np.array(weight, float), np.array(bias, float)), Relu()))


def shared_layer(inputs, neurons):
    weight = np.tile(np.random.default_rng(0).uniform(0.5, 2, inputs), (neurons, 1))
    return Description(inputs, (Spike(weight, 0.3 * np.arange(1, neurons + 1)),))


def cube(network, boxed, radius=2.0):
    return [[-radius, radius]] * network.inputs if boxed else None


def outline(result):
    """All that does not depend on the unit of time."""
    return result.patterns, result.adjacency.tolist(), [region.bounded for region in result.regions]


@pytest.mark.parametrize(("d", "m"), [(1, 2), (2, 5), (3, 4), (4, 3), (5, 1), (5, 3), (7, 1)])
@pytest.mark.parametrize("exact", [False, True])
def test_shared_weights(d, m, exact):
    assert space(shared_layer(d, m), exact=exact).count == (m + 1) ** d - m**d


def test_relu_count_of_other_tools():
    assert space(seeded_relu_network(3, 2, 16), [[-1, 1]] * 3).count == 2424


def test_one_neuron_has_one_bounded_region_and_neighbours_differ_in_one_input():
    result = space(load(VECTORS / "one-neuron.json"))
    masks = [region.pattern[0][0] for region in result.regions]
    assert result.shift_invariant
    assert masks == list(range(1, 8))
    assert [region.bounded for region in result.regions] == [mask == 7 for mask in masks]
    toggles = [[i, j] for i in range(7) for j in range(i, 7) if (masks[i] ^ masks[j]).bit_count() == 1]
    assert result.adjacency.tolist() == toggles
    assert repr(result) == "Space(count=7, box=None)"


@given(SMALL, strategies.booleans(), strategies.booleans(), seeds)
def test_regions_agree_with_the_forward_pass_and_cover_the_domain_once(network, boxed, exact, seed):
    result = space(network, cube(network, boxed), exact)
    for region in result.regions:
        for part in region.parts:
            assert rational_forward(network, part.exact_point)[0] == region.pattern
            gaps = part.offsets - part.normals @ part.point
            assert gaps.min(initial=np.inf) == pytest.approx(part.clearance, abs=1e-9)
    for x in random_points(seed, 20, network.inputs) * (1 if boxed else 3):
        (region,) = [
            r for r in result.regions for part in r.parts if (part.normals @ x <= part.offsets).all()
        ]
        pattern, outputs = rational_forward(network, x)
        assert region.pattern == pattern
        assert region.weight @ x + region.bias == pytest.approx(
            [np.inf if y is None else float(y) for y in outputs]
        )


@settings(max_examples=15)
@given(descriptions(inputs=(2, 3), width=(1, 2), coarse=True), strategies.booleans())
def test_linear_programs_confirm_facets_and_boundedness(network, boxed):
    result = space(network, cube(network, boxed))
    bounds = [(0, 0) if result.shift_invariant else (None, None)] + [(None, None)] * (network.inputs - 1)
    for part in [part for region in result.regions for part in region.parts][:6]:
        for row, normal in enumerate(part.normals):
            relaxed = part.offsets + (np.arange(len(part.offsets)) == row)
            assert -linprog(-normal, part.normals, relaxed, bounds=bounds).fun > part.offsets[row] + 1e-9
        unit_cone = [(-1, 1) if low is None else (0, 0) for low, _ in bounds]
        axes = np.vstack([np.eye(network.inputs), -np.eye(network.inputs)])
        reach = max(-linprog(axis, part.normals, 0 * part.offsets, bounds=unit_cone).fun for axis in axes)
        assert part.bounded == (reach < 0.5)


@given(descriptions(inputs=(2, 2), depth=(1, 3)), strategies.booleans())
def test_two_inputs_give_the_regions_and_neighbours_of_the_plane(network, exact):
    result = space(network, cube(network, True), exact)
    tiles = tile_plane(network, [0, 0], [1, 0], [0, 1], cube(network, True))
    patterns = list(dict.fromkeys(tile.pattern for tile in tiles))
    assert result.patterns == sorted(patterns)
    numbers = [result.patterns.index(pattern) for pattern in patterns]
    assert result.adjacency.tolist() == sorted(
        sorted((numbers[i], numbers[j])) for i, j in adjacent_regions(tiles)
    )


@given(descriptions(inputs=(2, 3), width=(1, 3), coarse=True), strategies.booleans(), seeds)
def test_rounding_and_the_unit_of_time_change_nothing(network, boxed, seed):
    unit = [1, 1e-9, 0.3, 1e7][seed % 4]
    rounded = space(with_rounding(network, seed, unit), cube(network, boxed, 2 * unit))
    ideal = space(network, cube(network, boxed), exact=True)
    assert outline(rounded)[:2] == outline(ideal)[:2]
    if rounded.shift_invariant == ideal.shift_invariant:
        assert outline(rounded) == outline(ideal)
    assert max(np.abs(region.point).max() for region in rounded.regions) < 1e7 * unit


@pytest.mark.parametrize("factor", [3, 0.1])
def test_scaled_twins_are_one_neuron_unless_exact(factor):
    weight = np.array([0.7, 1.3, 0.9, 1.1])
    twins = Description(4, (Spike(np.array([weight, factor * weight]), np.array([1.1, factor * 1.1])),))
    result, alone = space(twins), space(Description(4, (Spike(weight[None], np.array([1.1])),)))
    assert result.count == 15 < space(twins, exact=True).count
    assert outline(result)[1:] == outline(alone)[1:]
    assert [len(r.parts[0].offsets) for r in result.regions] == [
        len(r.parts[0].offsets) for r in alone.regions
    ]


def test_weights_that_cancel_up_to_rounding_leave_the_neuron_silent():
    def patterns(weight, exact):
        return space(Description(3, (Spike(np.array([weight]), np.ones(1)),)), exact=exact).patterns

    assert (
        patterns([0.1, 0.2, -0.3], False) == patterns([1.0, 2, -3], True) != patterns([0.1, 0.2, -0.3], True)
    )


@pytest.mark.parametrize("centre", [(0.1, 0.3), (1000.1, -2000.7)])
def test_a_fan_about_a_point_that_floats_miss(centre):
    weight = np.random.default_rng(0).normal(size=(9, 2))
    fan = relu_layer(weight, -weight @ centre)
    result = space(fan)
    assert result.count == len(result.adjacency) == 18 < space(fan, exact=True).count
    assert [(len(r.parts[0].offsets), r.bounded) for r in result.regions] == [(2, False)] * 18


@pytest.mark.parametrize(
    "weight", [[[1, 1], [1, 1 + 2**-52]], [[1, 0], [1, 1e-16]], [[0.1, 0.7], [0.3, 2.1]]]
)
def test_planes_that_meet_very_far_away_are_parallel(weight):
    strip = relu_layer(weight, [0, -1])
    assert (space(strip).count, space(strip, exact=True).count) == (3, 4)
    halved = space(relu_layer([*weight, [1, -1]], [0, -1, 0]))
    assert (halved.count, len(halved.adjacency)) == (6, 7)
    for region in (*space(strip).regions, *halved.regions):
        assert not region.bounded
        assert np.abs(region.point).max() < 1e3


@pytest.mark.parametrize("shift", [0, 2**20])
@pytest.mark.parametrize("through", ["box", "delay", "bias", "deadline"])
def test_slivers_count_after_a_shift_of_all_times(shift, through):
    (layer,) = describe(load(VECTORS / "sliver.json")).layers
    layers = {
        "box": (layer,),
        "delay": (replace(layer, delay=np.full((2, 3), float(shift))),),
        "bias": (Affine(np.eye(3), np.full(3, float(shift))), layer),
        "deadline": (replace(layer, deadline=shift + 4.0),),
    }[through]
    network, box = Description(3, layers), [[shift - 64, shift + 64]] * 3 if through == "box" else None
    result = space(network, box)
    assert outline(result) == outline(space(network, box, exact=True))
    assert sum(0 not in pattern[-1] for pattern in result.patterns) == 19
    assert 0 < min(region.parts[0].clearance for region in result.regions) < 2**-34


def test_inputs_in_very_different_units():
    network = seeded_relu_network(2, 2, 5)
    first, *rest = network.layers
    rescaled = Description(2, (Affine(first.weight * [1e-7, 1e6], first.bias), *rest))
    assert outline(space(rescaled)) == outline(space(network))


@pytest.mark.parametrize("kind", KINDS)
def test_a_neuron_with_many_synapses(kind):
    spiking = random_network(kind, 1, inputs=8, widths=[1], coarse=True)
    encoder = Affine(random_points(0, 8, 2, coarse=True), random_points(1, 1, 8, coarse=True)[0])
    network = Description(2, (encoder, *spiking.layers))
    result = space(network)
    assert kind not in CONVEX_KINDS or all(len(region.parts) == 1 for region in result.regions)
    assert all(rational_forward(network, r.parts[0].exact_point)[0] == r.pattern for r in result.regions)
    assert {rational_forward(network, x)[0] for x in 3 * random_points(0, 200, 2)} <= set(result.patterns)


def test_files_hold_the_regions(tmp_path):
    network = random_network("signed", 3, widths=[2])
    result = space(network, torch.tensor([[-2.0, 2]] * 3))
    result.save(tmp_path / "regions.json")
    result.save(tmp_path / "regions.NPZ")
    document, arrays = json.loads((tmp_path / "regions.json").read_text()), np.load(tmp_path / "regions.NPZ")
    assert document["count"] == arrays["count"] == len(document["regions"]) == result.count
    assert document["adjacency"] == arrays["adjacency"].tolist() == result.adjacency.tolist()
    parts = [part for region in document["regions"] for part in region["parts"]]
    for index, (part, number) in enumerate(zip(parts, arrays["part_region"], strict=True)):
        rows = slice(*arrays["part_rows"][index : index + 2])
        assert (part["normals"], part["offsets"]) == (
            arrays["normals"][rows].tolist(),
            arrays["offsets"][rows].tolist(),
        )
        (masks,) = rational_forward(network, map(Fraction, arrays["point"][index]))[0]
        assert document["regions"][number]["pattern"] == [list(masks)]
        assert tuple(arrays["pattern_0"][number] @ [1, 2, 4]) == masks
    with pytest.raises(ValueError, match=r"\.json or \.npz"):
        result.save(tmp_path / "regions.csv")


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ([[0, 1], [2, 1]], "box is empty: input 1"),
        ([[0, 1], [0, np.inf]], "NaN or infinity"),
        ([[0, 1]], "each of 2 inputs"),
        ([[0, 1], [0]], "box must be an array"),
    ],
)
def test_bad_boxes(box, message):
    with pytest.raises(ValueError, match=message):
        space(shared_layer(2, 1), box)


def test_limits_name_what_would_work():
    with pytest.raises(ValueError, match=rf"at most {AXES}.*regions.plane"):
        space(shared_layer(AXES + 1, 1))
    with pytest.raises(ValueError, match=r"has more than 18 regions.*smaller box"):
        space(shared_layer(3, 2), max_regions=18)
    assert space(shared_layer(3, 2), max_regions=19).count == 19
    with pytest.raises(
        ValueError, match=r"about .* regions, and the limit is 10,000,000.*space_count.*smaller box"
    ):
        space(seeded_relu_network(5, 2, 80))
    with pytest.raises(ValueError, match="10,000,000; choose a smaller box"):
        space(seeded_relu_network(5, 2, 128))
    with pytest.raises(ValueError, match=r"about .* regions, and the limit is 100,000.*leave out exact"):
        space(seeded_relu_network(4, 2, 64), exact=True)
    encoder = Affine(random_points(0, 32, 3), np.zeros(32))
    with pytest.raises(ValueError, match=r"about .* regions, and the limit is 5,000"):
        space(Description(3, (encoder, *random_network("positive", 0, 32, [32]).layers)), max_regions=5000)


def test_silence_before_an_affine_layer():
    network = Description(2, (Spike(np.array([[1.0, -2]]), np.ones(1)), Affine(np.ones((1, 1)), np.zeros(1))))
    assert space(network, [[0, 1], [2, 3]]).count == 1
    with pytest.raises(ValueError, match=r"layer 1 is affine.*deadline"):
        space(network)
