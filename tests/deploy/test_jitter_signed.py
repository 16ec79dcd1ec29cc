"""Certificates for networks whose spikes can jump, held against the modules and against exact regions."""

import copy
import math
from itertools import product

import numpy as np
import pytest
import torch
from convertible import images, made
from hypothesis import given, settings, strategies
from networks import SIGNED_KINDS, descriptions, random_points, seeds
from torch import nn

import firstspike as fs
from firstspike._modules.parameters import SpikeParameters
from firstspike.deploy import certify, find_counterexamples, jitter_radius, withstands
from firstspike.network import build, describe

SAMPLES, TRIES = 6, 48
INHIBITED = fs.SpikeLayer.from_values([[1, -2, 0], [0, 0, 1]], [1, 3])


def classifier(widths=(8,), **options):
    x = torch.rand(64, 36) * (torch.rand(64, 36) < 0.6)
    options |= {"image_shape": (1, 6, 6)} if "convolutions" in options else {}
    network = fs.classifier(36, widths, 3, model="all-spiking", calibration=x, **options)
    return nn.Sequential(*list(network)[1:]), network[0](x).as_subclass(torch.Tensor)


def with_decoder():
    network = fs.classifier(
        4, [5, 4], 3, signed=True, tau_mem=2, tau_syn=1, calibration=(x := torch.randn(64, 4))
    )
    first = next(place for place, layer in enumerate(network) if isinstance(layer, fs.SpikeLayer))
    return network[first:], network.eval()[:first](x)


def converted():
    """The spiking part of a converted network, and the times that its code makes."""
    relu, x = nn.Sequential(nn.Linear(3, 5), nn.ReLU(), nn.Linear(5, 3)).eval(), torch.rand(64, 3)
    layers = list(build(describe(fs.from_relu(relu, calibration=x))))
    first = next(place for place, layer in enumerate(layers) if isinstance(layer, SpikeParameters))
    layers[first].strict = False
    return nn.Sequential(*layers[first:]), nn.Sequential(*layers[:first])(x.double())


NETWORKS = {
    "dense": lambda: classifier((12,)),
    "delays and deadlines": lambda: classifier((6, 5), delays=True, deadline=3.0),
    "slow leak": lambda: classifier(tau_mem=2, tau_syn=1),
    "fast leak": lambda: classifier(tau_mem=0.1, tau_syn=0.1, delays=True),
    "one constant": lambda: classifier(tau_syn=1),
    "convolutions": lambda: classifier(convolutions="3/2,pool", normalize=False),
    "leaky convolutions": lambda: classifier((), convolutions="3/2", tau_mem=0.4, tau_syn=0.2),
    "steady": lambda: classifier(normalize=True),
    "residual": lambda: classifier((), convolutions="3,pool,res"),
    "decoder": with_decoder,
    "converted": converted,
}
BRIEF = "dense", "slow leak", "converted"


def decided(network, outputs, decision):
    if decision == "order":
        return outputs.argsort(dim=-1, stable=True)
    return (outputs if isinstance(network[-1], SpikeParameters) else -outputs).argmin(-1, keepdim=True)


def disturbed(network, x, reach, every_neuron, mismatch):
    """The outputs with random corners and points within `reach [rows]`, and with thresholds at their ends."""

    def jittered(t):
        shares = (6 * torch.rand(t.shape, dtype=torch.float64) - 3).clamp(-1, 1)
        return t + (shares * reach.view(-1, *[1] * (t.ndim - 1))).to(t.dtype)

    network = copy.deepcopy(network)
    for layer in (one for one in network.modules() if isinstance(one, SpikeParameters)):
        layer.assign(threshold=layer.threshold * (1 + mismatch * torch.randn_like(layer.threshold).sign()))
        if every_neuron:
            layer.register_forward_hook(lambda _, __, t: jittered(t))
    return network(jittered(x))


@pytest.mark.parametrize("name", NETWORKS)
@torch.no_grad()
def test_the_bracket_holds_in_modules_of_every_kind(name):
    network, x = NETWORKS[name]()
    network, x = network.eval(), x[:SAMPLES].detach()
    for decision, every_neuron, mismatch in (None, False, 0), ("order", True, 1e-5):
        options = {"every_neuron": every_neuron, "mismatch": mismatch}
        # Linear bounds take long on many stages, and in a race for each pair of an order.
        linear = name in BRIEF or (decision is None and name != "residual")
        radius = jitter_radius(network, x, decision, linear=linear, **options)
        held, clean = radius > 0, decided(network, network(x), decision)
        assert held.sum() >= (2 if decision is None else 1)
        found = find_counterexamples(network, x, decision, steps=4, **options)
        assert (found.radius > radius)[held].all()
        outputs = disturbed(network, torch.cat([x] * TRIES), radius.clamp(max=9).repeat(TRIES), **options)
        assert (decided(network, outputs, decision).unflatten(0, (TRIES, -1)) == clean)[:, held].all()


def test_a_converted_residual_network_is_certified_and_trains_for_it():
    network = fs.from_relu(made("residual").float(), calibration=(x := images(64).float()))
    radius = jitter_radius(network, x[:3], linear=False)
    assert ((radius > 0) & (radius < find_counterexamples(network, x[:3], steps=3).radius)).all()
    labels = network(x).argmax(1)
    assert fs.lab.certified_loss(network, x, labels, 0.1) > fs.lab.certified_loss(network, x, labels, 0.0)


def test_a_file_has_the_certificates_of_its_module(tmp_path):
    network, x = NETWORKS["residual"]()
    fs.save(network.eval(), tmp_path / "residual.json", (36,))
    radius = jitter_radius(network.double(), x[:4], linear=False)
    assert radius.max() > 0
    torch.testing.assert_close(
        jitter_radius(fs.load(tmp_path / "residual.json"), x[:4], linear=False), radius
    )


@settings(max_examples=10)
@given(
    descriptions(SIGNED_KINDS, inputs=(2, 3), width=(2, 4), depth=(1, 3)),
    strategies.sampled_from(["first", "largest", "order"]),
    seeds,
)
def test_no_point_of_a_grid_within_the_radius_changes_the_decision(description, decision, seed):
    """Coarse networks and points have touches, ties and silent neurons."""
    x, network = torch.tensor(random_points(seed, 8, description.inputs, coarse=seed % 2)), build(description)
    radius = jitter_radius(description, x, decision).clamp(max=1e3)
    grid = torch.tensor(list(product(np.linspace(-1, 1, 9), repeat=description.inputs)))
    order = network(x + radius[:, None] * grid[:, None]).detach().argsort(dim=2, stable=True)
    kept = order[..., {"first": slice(1), "largest": slice(-1, None), "order": slice(None)}[decision]]
    assert (kept == kept[len(grid) // 2])[:, radius > 0].all()


def test_the_exact_regions_confirm_the_radius_and_show_how_tight_it_is():
    shares = []
    for _ in range(6):
        network = fs.classifier(3, [6], 2, model="all-spiking", input_kind="times").double().eval()
        x = torch.rand(3, dtype=torch.float64)
        by_intervals, radius = (float(jitter_radius(network, x, linear=one)) for one in (False, True))

        def has_one_class(reach, network=network, x=x):
            regions = fs.regions.space(network, torch.stack([x - reach, x + reach], 1))
            return regions.nearest_other_decision(x).distance == math.inf

        assert by_intervals <= radius
        assert has_one_class(radius)
        shares.append([not has_one_class(2 * one) for one in (by_intervals, radius)])
    # The true radius is mostly within twice the one that linear bounds prove.
    assert np.sum(shares, 0)[0] < 4 <= np.sum(shares, 0)[1]


def test_a_spike_that_inhibition_can_remove():
    # The winner fires at 1, unless the inhibition comes before that. The rival is far behind.
    x = [[0, 1.5, 0], [0, 1, 0], [0, math.inf, 0]]
    assert jitter_radius(INHIBITED, x).tolist() == pytest.approx([0.25, 0, 1], rel=2e-3)
    assert withstands(INHIBITED, x, 0.249).tolist() == [True, False, True]
    assert withstands(INHIBITED, x, 0.251).tolist() == [False, False, True]


def test_a_silent_rival_may_come_to_fire():
    x = [0, 0.5, 0]
    assert INHIBITED(torch.tensor(x)).tolist() == [math.inf, 3]
    assert float(jitter_radius(INHIBITED, x)) == pytest.approx(0.25, rel=2e-3)


def test_two_spikes_must_meet_to_fire_a_leaky_neuron():
    """The worst case is inside the box, since the rival fires only if its inputs nearly coincide."""
    layer = fs.SpikeLayer.from_values([[1, 1, 0], [0, 0, 9]], [1.99 / math.e, 1], tau_mem=1, tau_syn=1)
    gaps = torch.linspace(0, 1, 1001, dtype=torch.float64)
    widest = gaps[layer(torch.stack([0 * gaps, gaps, gaps], 1))[:, 0].isfinite()].max()
    assert 0.9 * (1 - widest) / 2 < jitter_radius(layer, [0, 1, 20]) < (1 - widest) / 2
    assert not withstands(layer, [0, 1, 20], 5)


def test_linear_bounds_see_that_neurons_share_their_inputs():
    twins = fs.SpikeLayer.from_values([[1, 1], [1, 1]], [4, 5])
    assert float(jitter_radius(twins, [0, 0.1], linear=False)) == pytest.approx(0.25)
    assert jitter_radius(twins, [0, 0.1]) > 0.9


def test_a_mismatch_of_thresholds_takes_its_share_of_the_lead():
    race, x = fs.SpikeLayer.from_values(np.eye(2), [1, 2]), [[0.0, 0.0], [0.8, 0.0]]
    assert jitter_radius(race, x, mismatch=0.1).tolist() == pytest.approx([0.35, 0], rel=1e-5)
    found = find_counterexamples(race, x, mismatch=0.1)
    assert found.radius.tolist() == pytest.approx([0.35, 0], rel=2e-3)
    assert found.threshold_factors[0].flatten().tolist() == pytest.approx([1.1, 0.9] * 2)
    result = certify(race, x, [0, 0], mismatch=0.1)
    assert (result.accuracy, result.certified_accuracy(0), result.attacked_accuracy(0)) == (1, 0.5, 0.5)


def test_the_reference_of_a_steady_layer_does_not_jitter():
    layer = fs.SteadyLayer.from_values([[1.0], [0.0]], [1, 2], [0, 1], 0.0)
    assert float(jitter_radius(layer, [0.0])) == pytest.approx(1, rel=1e-5)
    assert float(jitter_radius(layer, [0.0], every_neuron=True)) == pytest.approx(1 / 3, rel=1e-5)


@pytest.mark.parametrize("low", [0.0, -0.3])
def test_a_value_at_the_low_end_of_a_code_stays_silent(low):
    code = fs.LatencyCode(low, 16.0)
    network = nn.Sequential(code, fs.SpikeLayer.from_values(torch.eye(2), [9, 1])).eval()
    assert jitter_radius(network, torch.tensor([8.0, low])) == math.inf


def test_a_named_jitter_is_tried_itself():
    x = [[0, 1.5, 0]]
    assert certify(INHIBITED, x, [0], search=False).certified_accuracy(0.249999) == 0
    assert certify(INHIBITED, x, [0], jitter=[0.249999], search=False).certified_accuracy(0.249999) == 1
    with pytest.raises(ValueError, match="radius"):
        withstands(INHIBITED, x, -1)
