"""The questions asked of regions, against one region at a time and a forward pass."""

import math
from dataclasses import replace
from functools import partial
from itertools import pairwise, product

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings, strategies
from networks import descriptions, random_network, random_points, seeded_relu_network, seeds
from runtime.test_kernels import INPUTS, NETWORKS
from scipy.optimize import minimize

import firstspike as fs
from firstspike._graph.description import Description
from firstspike._graph.ops import Affine, Relu, Spike
from firstspike.network import build

BOX = [[-1, 0.5], [0.25, 3]]
SQUARE = [0, 0], [1, 0], [0, 1], [[-2, 2], [-2, 2]]


def forward(description, witness):
    x = torch.tensor(witness.inputs)
    return build(description)(x.reshape(-1, x.shape[-1])).detach().numpy().reshape(*x.shape[:-1], -1)


def winners(description, outputs):
    if description.gives_times:
        return np.where(np.isinf(outputs).all(-1), -1, outputs.argmin(-1))
    return outputs.argmax(-1)


def slice_of(description, seed, dimensions, exact=False):
    """The result, its directions, and each convex piece as its corners in the inputs and its map."""
    origin, u, v = random_points(seed, 3, description.inputs)
    if dimensions == 1:
        found = fs.regions.line(description, origin, u, exact=exact)
        ends = pairwise([0, *found.breakpoints, 1])
        pieces = [(origin + np.outer(s, u - origin), found.affine_map(k)) for k, s in enumerate(ends)]
        return found, np.array([u - origin]), pieces
    found = fs.regions.plane(description, origin, u, v, BOX, exact=exact)
    owned = zip(found.polygons, found.region_of_polygon, strict=True)
    return found, np.array([u, v]), [(found.frame.inputs(one), found.affine_map(k)) for one, k in owned]


@settings(max_examples=80)
@given(descriptions(width=(2, 4), coarse=False), seeds, strategies.integers(1, 2), strategies.booleans())
def test_ranges_and_slopes_are_those_of_the_affine_maps(description, seed, dimensions, exact):
    found, directions, pieces = slice_of(description, seed, dimensions, exact and seed % 3 == 0)
    values = np.vstack([corners @ weight.T + bias for corners, (weight, bias) in pieces])
    ranges, lipschitz = found.output_ranges, found.lipschitz
    for ours, theirs, at in (
        (ranges.low, values.min(0), ranges.at_low),
        (ranges.high, values.max(0), ranges.at_high),
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-9)
        np.testing.assert_allclose(forward(description, at).diagonal(), ours, rtol=1e-5, atol=1e-5)

    basis = np.linalg.qr(directions.T)[0]
    steepest = max(np.linalg.norm(weight @ basis, 2) for _, (weight, _) in pieces)
    assert lipschitz.steepest == pytest.approx(steepest, rel=1e-9, abs=1e-12)
    assert lipschitz.measured == pytest.approx(steepest, rel=1e-5, abs=1e-7)
    np.testing.assert_allclose(lipschitz.witness.outputs, forward(description, lipschitz.witness), atol=1e-12)

    # Without a jump, the maps of all pieces agree wherever they share a corner.
    corners = np.vstack([corners for corners, _ in pieces])
    here, there = np.nonzero(abs(corners[:, None] - corners).max(2) < 1e-11)
    is_torn = not np.allclose(values[here], values[there], rtol=1e-6, atol=1e-6)
    assert (
        (lipschitz.constant == math.inf)
        == (lipschitz.note is not None)
        == (ranges.note is not None)
        == is_torn
    )
    if is_torn:
        (first, second), step = forward(description, lipschitz.jump), np.diff(lipschitz.jump.inputs, axis=0)
        assert not np.allclose(first, second, rtol=0, atol=2 * steepest * np.linalg.norm(step))
    else:
        assert lipschitz.constant == lipschitz.steepest


@pytest.mark.parametrize("name", NETWORKS)
def test_the_ranges_on_a_line_through_any_operation(name):
    network, (start, end) = (
        torch.nn.Sequential(*NETWORKS[name]()).eval().double(),
        2 * random_points(0, 2, INPUTS),
    )
    found, exact = (fs.regions.line(network, start, end, exact=exact) for exact in (False, True))
    for end in ("low", "high"):
        ours = getattr(found.output_ranges, end)
        np.testing.assert_allclose(ours, getattr(exact.output_ranges, end), atol=1e-9)
        seen = network(torch.tensor(getattr(found.output_ranges, f"at_{end}").inputs)).detach()
        np.testing.assert_allclose(seen.flatten(1).diagonal(), ours, atol=1e-5)
    assert found.lipschitz.constant == pytest.approx(exact.lipschitz.constant)


def distance_to_segments(segments, point):
    tails, steps = segments[:, 0] - point, segments[:, 1] - segments[:, 0]
    shares = np.clip(-(tails * steps).sum(1) / (steps**2).sum(1), 0, 1)
    return np.linalg.norm(tails + shares[:, None] * steps, axis=1).min(initial=math.inf)


def check_nearest(description, other, start, distance):
    assert other.distance == pytest.approx(distance, abs=1e-9)
    if distance == math.inf:
        assert other.witness is None
        return
    assert np.linalg.norm(other.nearest.inputs - start) == pytest.approx(distance, abs=1e-9)
    assert np.linalg.norm(other.witness.inputs - start) == pytest.approx(distance, rel=1e-2, abs=1e-3)
    assert other.own_class != other.other_class == winners(description, forward(description, other.witness))
    assert other.note is None


DECIDING = ("relu", "rescaled", "positive", "delays", "signed", "signed-deadline")


@given(descriptions(DECIDING, width=(2, 5), coarse=False), seeds)
def test_on_a_plane_the_nearest_other_decision_is_on_the_boundary(description, seed):
    found = fs.regions.plane(description, *random_points(seed, 3, description.inputs), BOX)
    boundary, shares = found.frame.inputs(found.decisions.boundary), found.class_shares
    for point in np.random.default_rng(seed).uniform(*np.transpose(BOX), (3, 2)):
        start = found.frame.inputs(point)
        check_nearest(
            description, found.nearest_other_decision(point), start, distance_to_segments(boundary, start)
        )
    np.testing.assert_allclose(shares.shares, found.decisions.class_areas / (1.5 * 2.75), atol=1e-12)
    assert set(shares.witnesses) == set(found.decisions.classes)
    assert all(winners(description, forward(description, one)) == k for k, one in shares.witnesses.items())


@given(descriptions(DECIDING, width=(2, 5), coarse=False), seeds, strategies.booleans())
def test_the_classes_of_a_line_are_those_of_many_points(description, seed, exact):
    start, end = random_points(seed, 2, description.inputs)
    found, s = fs.regions.line(description, start, end, exact=exact), np.linspace(0, 1, 4001)
    classes = winners(
        description, build(description)(torch.tensor(start + np.outer(s, end - start))).detach().numpy()
    )
    shares, other = found.class_shares, found.nearest_other_decision(0.25)
    seen = np.bincount(classes + 1, minlength=1 + len(shares.shares)) / len(s)
    np.testing.assert_allclose([shares.silent, *shares.shares], seen, atol=2e-3)
    assert all(winners(description, forward(description, one)) == k for k, one in shares.witnesses.items())
    nearest = abs(s - 0.25)[classes != classes[1000]].min(initial=math.inf)
    assert other.distance / np.linalg.norm(end - start) == pytest.approx(nearest, abs=2.6e-4)
    check_nearest(description, other, start + 0.25 * (end - start), other.distance)


@pytest.mark.parametrize("kind", ["positive", "relu", "signed-deadline"])
def test_batches_change_nothing_on_a_line(kind, monkeypatch):
    arguments = random_network(kind, 3, 6, (12, 8)), *random_points(3, 2, 6)

    def answers():
        found = fs.regions.line(*arguments)
        assert found.count > 5
        slope, ranges = found.lipschitz, found.output_ranges
        return [slope.constant, slope.steepest, *ranges.low, *ranges.high, *found.class_shares.shares]

    whole = answers()
    monkeypatch.setattr("firstspike.regions._engines.walk.steps._OUTPUTS_AT_ONCE", 1)
    assert answers() == pytest.approx(whole)


@pytest.mark.parametrize("exact", [False, True])
def test_a_shift_of_all_times_shifts_the_ranges_alone(exact):
    network, (origin, u, v) = random_network("positive", 1, 3, (4, 3)), random_points(1, 3, 3, coarse=True)
    for find in (
        lambda shift: fs.regions.plane(network, origin + shift, u, v, BOX, exact=exact),
        lambda shift: fs.regions.line(network, origin + shift, u + shift, exact=exact),
    ):
        near, far = find(0), find(2.0**30)
        np.testing.assert_allclose(far.output_ranges.high - 2.0**30, near.output_ranges.high, atol=1e-6)
        np.testing.assert_allclose(far.class_shares.shares, near.class_shares.shares, atol=1e-12)
        assert far.lipschitz.constant == pytest.approx(near.lipschitz.constant, rel=1e-12)


def test_a_tie_goes_to_the_lower_class_and_a_touch_changes_nothing():
    """`max(a, 0)` ties with zero where `a ≤ 0`, and `−|a|` only touches it."""
    both = Affine(np.array([[1.0, 0], [-1, 0]]), np.zeros(2)), Relu()
    tied, touching = (
        Description(2, (*both, Affine(np.array([[0, 0], row]), np.zeros(2))))
        for row in ([1.0, 0], [-1.0, -1])
    )
    plane = fs.regions.plane(tied, *SQUARE)
    assert [plane.nearest_other_decision([a, 1]).distance for a in (-1.5, 0, 0.5)] == pytest.approx(
        [1.5, 0, 0.5]
    )
    assert fs.regions.plane(touching, *SQUARE).nearest_other_decision([1, 1]).distance == math.inf
    assert fs.regions.line(tied, [-1, 0], [3, 0], decision="smallest").class_shares.shares.tolist() == [1, 0]


def test_silence_is_a_jump_and_a_class_of_its_own():
    """The neuron fires only if its inhibition comes at least 1 after its excitation."""
    found = fs.regions.line(Description(2, (Spike(np.array([[1.0, -2]]), np.ones(1)),)), [0, 0], [0, 4])
    ranges, other = found.output_ranges, found.nearest_other_decision(0)
    assert (ranges.low[0], ranges.high[0], ranges.at_high.outputs[0, 0]) == (1, math.inf, math.inf)
    assert (found.lipschitz.constant, found.lipschitz.jump.outputs.ravel().tolist()) == (
        math.inf,
        [math.inf, 1],
    )
    assert found.class_shares.silent == pytest.approx(0.25)
    assert (other.own_class, other.other_class, other.distance) == (-1, 0, pytest.approx(1))


@pytest.mark.parametrize(("first", "note"), [(0.25, ""), (0, "on the rim"), (-0.25, "jump here")])
def test_a_latency_code_jumps_where_a_pixel_starts_to_spike(first, note):
    """The neuron fires at 2.5 if the first pixel is silent, and at 1.75 once that is above zero."""
    network = torch.nn.Sequential(fs.LatencyCode([0, 0], [1, 1]), fs.SpikeLayer.from_values([[1, 1]], [2]))
    line = fs.regions.line(network, [first, 0.5], [0.75, 0.5])
    for found in line, fs.regions.plane(network, [0, 0], [1, 0], [0, 1], [[first, 0.75], [0.5, 0.75]]):
        ranges, slope = found.output_ranges, found.lipschitz
        assert [ranges.high[0], ranges.at_high.outputs[0, 0]] == pytest.approx([2.5 if note else 1.625] * 2)
        assert (slope.constant == math.inf) == bool(note)
        assert note in (slope.note or "")
        assert not note or np.ptp(slope.jump.outputs) > 0.5


def test_exponential_coordinates_and_an_input_that_never_spikes():
    leaky = fs.SpikeLayer.from_values(weight=[[1, 2, 1]], threshold=[1], tau_mem=2)
    found = fs.regions.plane(
        leaky, [0, 0, math.inf], [1, 0, 0], [0, 1, 0], [[0, 4], [0, 4]], coordinates="exponential"
    )
    ranges = found.output_ranges
    assert (ranges.low[0], ranges.high[0]) == pytest.approx((0, 4.8))
    assert (ranges.at_low.outputs[0, 0], ranges.at_high.outputs[0, 0]) == pytest.approx((0, 4.8), abs=1e-6)
    assert (found.lipschitz.constant, found.lipschitz.measured) == pytest.approx((2, 2))


def test_the_witness_of_another_decision_holds_in_float32():
    network, samples = fs.classifier(20, [16], 5).eval(), 3 * torch.randn(12, 20)
    others = [fs.regions.line(network, *ends).nearest_other_decision(0) for ends in pairwise(samples)]
    others = [other for other in others if other.witness]
    assert len(others) > 2
    for other in others:
        assert (
            network(torch.tensor(other.witness.inputs[None]).float()).argmax()
            == other.other_class
            != other.own_class
        )


@pytest.mark.parametrize("dimensions", [3, 4, 5])
@pytest.mark.parametrize("search", [fs.regions.space_count, partial(fs.regions.space, exact=True)])
def test_the_space_against_its_orthants(dimensions, search):
    rng = np.random.default_rng(dimensions)
    weight, bias = rng.normal(size=(3, dimensions)), np.array([0.3, 0, 0])
    directions, start = (
        np.eye(dimensions) + 0.3 * rng.normal(size=(dimensions,) * 2),
        rng.uniform(-1, 0, dimensions),
    )
    layers = Affine(np.linalg.inv(directions).T, np.zeros(dimensions)), Relu(), Affine(weight, bias)
    where = {"origin": np.zeros(dimensions), "directions": directions}
    found = search(Description(dimensions, layers), [[-1, 1]] * dimensions, **where)
    orthants = np.array([*product([0, 1], repeat=dimensions)])
    np.testing.assert_allclose(found.output_ranges.low, bias + weight.clip(max=0).sum(1))
    steepest = max(np.linalg.norm(weight * on @ np.linalg.inv(directions).T, 2) for on in orthants)
    assert (found.lipschitz.constant, found.lipschitz.measured) == pytest.approx((steepest, steepest))

    squares = []
    for on, rival in product(orthants, (1, 2)):
        gain = (weight[rival] - weight[0]) * on
        if gain.clip(min=0).sum() > 0.3:
            ahead = {"type": "ineq", "fun": lambda z, gain=gain: gain @ z - 0.3}
            problem = lambda z: np.square((z - start) @ directions).sum(), on - 0.5
            squares.append(minimize(*problem, bounds=np.c_[on - 1, on], constraints=ahead, tol=1e-12).fun)
    other = found.nearest_other_decision(start)
    assert other.distance == pytest.approx(min(squares) ** 0.5, rel=1e-5)
    assert other.own_class == 0 != other.other_class


@settings(max_examples=60)
@given(
    descriptions(width=(2, 4), coarse=False),
    seeds,
    strategies.booleans(),
    strategies.sampled_from([0, 2**20]),
)
def test_a_space_with_two_free_sides_answers_as_their_plane(description, seed, exact, shift):
    assume(description.inputs >= 2 and (not shift or description.gives_times))
    origin, axes = random_points(seed, 1, description.inputs)[0] + shift, np.eye(description.inputs)[[0, -1]]
    box = np.column_stack([origin, origin])
    box[[0, -1]] += BOX
    found, plane = (
        fs.regions.space(description, box, exact),
        fs.regions.plane(description, origin, *axes, BOX),
    )
    for end in ("low", "high"):
        ours = getattr(found.output_ranges, end)
        np.testing.assert_allclose(ours, getattr(plane.output_ranges, end), rtol=1e-12, atol=1e-7)
        seen = forward(description, getattr(found.output_ranges, f"at_{end}")).diagonal()
        np.testing.assert_allclose(seen, ours, rtol=1e-9, atol=1e-4)
    assert found.lipschitz.steepest == pytest.approx(plane.lipschitz.steepest, abs=1e-9)
    assert found.lipschitz.constant in (math.inf, pytest.approx(plane.lipschitz.constant, abs=1e-9))
    np.testing.assert_allclose(found.class_shares.shares, plane.class_shares.shares, atol=1e-7)
    for winner, witness in found.class_shares.witnesses.items():
        assert witness.classes == winner or plane.class_shares.witnesses[winner].classes != winner
    other = found.nearest_other_decision(origin + [0, 1] @ axes)
    assert other.distance == pytest.approx(plane.nearest_other_decision([0, 1]).distance, abs=1e-7)


@pytest.mark.parametrize(("box", "message"), [(None, "need a box"), ([[1, 1], [2, 2]], "single point")])
def test_the_questions_need_a_volume(box, message):
    with pytest.raises(ValueError, match=message):
        _ = fs.regions.space(seeded_relu_network(2, 1, 2), box).lipschitz


@pytest.mark.parametrize(
    ("point", "message"), [([0], "1 coordinates"), ([0, 3], "outside"), ([0, math.nan], "outside")]
)
def test_a_bad_point_is_named(point, message):
    with pytest.raises(ValueError, match=message):
        fs.regions.plane(seeded_relu_network(2, 1, 2), *SQUARE).nearest_other_decision(point)


def test_a_segment_of_no_length():
    found = fs.regions.line(replace(seeded_relu_network(2, 1, 2), decision="largest"), [1, 1], [1, 1])
    assert (found.lipschitz.constant, found.nearest_other_decision(0).distance) == (0, math.inf)
