import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies
from networks import CONVEX_KINDS, descriptions, random_network, random_points, rational_forward, seeds
from torch import nn

import firstspike as fs
from firstspike._graph.description import Description
from firstspike._graph.ops import Affine, Graph, Relu, Spike
from firstspike.deploy import certify, find_counterexamples, jitter_radius
from firstspike.network import build, describe

SPIKING_KINDS = tuple(kind for kind in CONVEX_KINDS if kind != "relu")
decisions = strategies.sampled_from(["largest", "first", "order"])
NEVER = 1e300
RACE = fs.SpikeLayer.from_values(np.eye(3), [1, 1, 1])


def decide(outputs, decision):
    order = sorted(range(len(outputs)), key=lambda index: outputs[index])
    return {"order": order, "first": order[0], "largest": list(outputs).index(max(outputs))}[decision]


def from_first_spiking_layer(description, x):
    first = next(i for i, layer in enumerate(description.layers) if isinstance(layer, Spike | Graph))
    times = build(description)[:first](torch.tensor(x)).detach().numpy() if first else x
    return Description(times.shape[-1], description.layers[first:]), times


def exact_outputs(description, x):
    _, outputs = rational_forward(description, [min(time, NEVER) for time in x])
    return [math.inf if value is None else value for value in outputs]


@settings(max_examples=50)
@given(descriptions(SPIKING_KINDS, width=(2, 4), depth=(1, 3)), decisions, strategies.booleans(), seeds)
def test_no_counterexample_lies_inside_the_certificate(description, decision, every_neuron, seed):
    x = random_points(seed, 12, description.inputs, coarse=seed % 2)
    radius = jitter_radius(description, x, decision, every_neuron=every_neuron)
    found = find_counterexamples(description, x, decision, every_neuron=every_neuron, steps=6)
    assert ((found.radius > radius) | found.radius.isinf()).all()


@settings(max_examples=50)
@given(descriptions(SPIKING_KINDS, inputs=(2, 3), width=(2, 3), depth=(1, 3)), decisions, seeds)
def test_the_corners_of_the_certificate_hold_in_rational_arithmetic(description, decision, seed):
    x = random_points(seed, 2, description.inputs, coarse=seed % 2)
    body, times = from_first_spiking_layer(description, x)
    if not any(isinstance(layer, Affine) for layer in body.layers):
        times[0, 0] = np.inf
    for row, radius in zip(times, jitter_radius(body, times, decision).clamp(max=1e30).tolist(), strict=True):
        for signs in product([-1, 1], repeat=len(row)):
            moved = [
                time if time == np.inf else Fraction(time) + sign * Fraction(radius)
                for time, sign in zip(row, signs, strict=True)
            ]
            assert decide(exact_outputs(body, moved), decision) == decide(exact_outputs(body, row), decision)


@settings(max_examples=25)
@given(
    descriptions(SPIKING_KINDS[:6] + SPIKING_KINDS[7:], width=(2, 4)), decisions, strategies.booleans(), seeds
)
def test_counterexamples_are_real(description, decision, every_neuron, seed):
    x = random_points(seed, 6, description.inputs)
    found = find_counterexamples(description, x, decision, every_neuron=every_neuron, steps=6)
    body, times = from_first_spiking_layer(description, x)
    clean, moved, own = build(body)(times), torch.tensor(times) + found.shifts, iter(found.neuron_shifts)
    for layer in build(body):
        moved = layer(moved) + (next(own) if isinstance(layer, fs.SpikeLayer) else 0)
    changed = [
        decide(a, decision) != decide(b, decision)
        for a, b in zip(clean.tolist(), moved.tolist(), strict=True)
    ]
    assert changed == found.radius.isfinite().tolist()
    sizes = torch.cat([found.shifts, *found.neuron_shifts], 1).abs().amax(1)
    assert torch.equal(sizes, found.radius.nan_to_num(posinf=0))
    assert every_neuron or not any(shifts.any() for shifts in found.neuron_shifts)


@given(descriptions(SPIKING_KINDS, width=(2, 4), depth=(1, 3)), seeds)
def test_it_is_at_least_the_lipschitz_bound(description, seed):
    x = random_points(seed, 8, description.inputs)
    body, _ = from_first_spiking_layer(description, x)
    outputs, last = build(description)(x).detach().numpy(), body.layers[-1]
    gain = math.prod(abs(one.weight).sum(1).max() for one in body.layers[:-1] if isinstance(one, Affine))
    with np.errstate(all="ignore"):
        if isinstance(last, Affine):
            bound = abs(outputs[:, 0] - outputs[:, 1]) / (gain * abs(last.weight[0] - last.weight[1]).sum())
        else:
            bound = np.diff(np.sort(outputs)[:, :2])[:, 0] / (2 * gain)
    assert (jitter_radius(description, x).numpy() >= np.nan_to_num(bound) * (1 - 1e-9) - 1e-11).all()


@pytest.mark.parametrize(
    ("decision", "every_neuron", "expected"),
    [(None, False, 0.5), ("largest", False, 0.1), ("order", False, 0.1), ("first", True, 0.25)],
)
def test_the_bracket_closes_on_a_race(decision, every_neuron, expected):
    arguments = RACE, [0.0, 1.0, 1.2], decision
    radius = jitter_radius(*arguments, every_neuron=every_neuron)
    assert radius.shape == ()
    assert expected - 1e-12 < radius < expected
    assert expected <= find_counterexamples(*arguments, every_neuron=every_neuron).radius < expected * 1.002


def test_a_neuron_held_at_its_deadline_beats_the_lipschitz_bound():
    layer = fs.SpikeLayer.from_values(np.eye(2), [1, 1], deadline=2)
    assert float(jitter_radius(layer, [0.0, 9.0])) == pytest.approx(1, rel=1e-5)
    assert 1 <= find_counterexamples(layer, [9.0, 0.0]).radius < 1.01


def test_jitter_at_every_neuron_adds_up_along_the_paths_of_a_graph():
    graph = fs.SpikeGraph(2, [(0, 3), (3, 2), (1, 4)], [2, 4], weight=[1] * 3, threshold=[1] * 3)
    assert float(jitter_radius(graph, [0.0, 2.0], every_neuron=True)) == pytest.approx(1 / 5)
    (shifts,) = find_counterexamples(graph, [0.0, 2.0], every_neuron=True).neuron_shifts
    assert shifts.tolist() == pytest.approx([0.2, 0.2, -0.2], rel=0.01)


def test_only_spikes_jitter_and_the_default_decision_follows_the_last_layer():
    double, flip = Affine(2 * np.eye(3), np.zeros(3)), Affine(-np.eye(3), np.zeros(3))
    race = describe(RACE).layers[0]
    for layers, expected in [
        ((double, race), 1.0),
        ((race, double), 0.1),
        ((race, flip), 0.5),
        ((race, flip, race), 0.1),
        ((race, Relu(), flip, double), 0.5),
    ]:
        assert float(jitter_radius(Description(3, layers), [0, 1, 1.2])) == pytest.approx(expected)


def test_ties_and_silence():
    x = [[0, 0, 1], [np.inf] * 3, [0, np.inf, np.inf], [0, 1, np.inf]]
    assert jitter_radius(RACE, x).tolist() == pytest.approx([0, 0, np.inf, 0.5], abs=0, rel=1e-9)
    assert jitter_radius(RACE, x, "order").tolist() == pytest.approx([0, 0, 0, 0.5], abs=0, rel=1e-9)
    assert find_counterexamples(RACE, x).radius.isfinite().tolist() == [True, False, False, True]
    assert jitter_radius(fs.SpikeLayer(2, 1), [0.0, 1.0]) == math.inf
    with pytest.raises(ValueError, match=r"layer 1 .* deadline"):
        jitter_radius(nn.Sequential(RACE, nn.Linear(3, 2)), x)


def test_a_tie_that_rounding_breaks_is_not_certified():
    # Two neurons with the same exact spike time, whose floats differ.
    weight = np.round(np.random.default_rng(0).random(40) * 2**20)
    layer = fs.SpikeLayer.from_values([weight, 3 * weight], [2.0**22, 3 * 2.0**22])
    x = torch.randn(200, 40, dtype=torch.float64)
    assert layer(x).diff().any()
    assert not jitter_radius(layer, x).any()


def test_the_unit_and_origin_of_time_do_not_matter():
    layer = random_network("positive", 0, widths=(4,)).layers[0]
    x = random_points(0, 20, 3)
    radius = jitter_radius(Description(3, (layer,)), x)
    tiny = Description(3, (Spike(layer.weight, layer.threshold * 1e-9),))
    torch.testing.assert_close(jitter_radius(tiny, (x + 1000) * 1e-9) * 1e9, radius, rtol=1e-6, atol=1e-10)


def test_batches_of_any_shape_and_any_grad_mode():
    network = fs.classifier(6, [5, 5], 3).eval()
    x = torch.rand(2, 4, 6)
    radius = jitter_radius(network, x)
    assert radius.shape == (2, 4)
    assert (
        jitter_radius(network, x[:0, 0]).shape == find_counterexamples(network, x[:0, 0]).radius.shape == (0,)
    )
    images = nn.Sequential(nn.Flatten(), network)
    torch.testing.assert_close(jitter_radius(images, x.reshape(8, 2, 3)), radius.flatten())
    with torch.inference_mode():
        assert find_counterexamples(network, x.clone(), steps=2).shifts.shape == (2, 4, 5)


@pytest.mark.parametrize(
    ("network", "x", "options", "cause"),
    [
        (RACE, [0, 1, 2], {"mismatch": 1}, "mismatch"),
        (nn.Linear(2, 2), [0, 1], {}, "no spiking layer"),
        (RACE, [0, 1], {}, "shape"),
        (RACE, [0, 1, np.nan], {}, "NaN"),
        (RACE, [0, 1, 2], {"decision": "best"}, "decision"),
    ],
)
def test_refusals(network, x, options, cause):
    with pytest.raises(ValueError, match=cause):
        jitter_radius(network, x, **options)


def test_accuracy_under_jitter():
    x, labels = [[0, 1, 9], [0, 3, 3.2], [1, 0, 9], [0, 0, 9]], [0, 0, 0, 0]
    result = certify(RACE, x, labels)
    assert result.certified_accuracy([0, 0.4, 0.6, 2]).tolist() == [0.5, 0.5, 0.25, 0]
    assert result.attacked_accuracy([0, 0.4, 0.6, 2]).tolist() == [0.75, 0.5, 0.25, 0]
    assert certify(RACE, x, labels, "order", search=False).certified_accuracy([0, 0.2]).tolist() == [
        0.5,
        0.25,
    ]
    assert certify(RACE, x, [2] * 4).median_radii() == (None, None)
    with pytest.raises(ValueError, match="labels"):
        certify(RACE, x, [0, 0, 0, 3])
