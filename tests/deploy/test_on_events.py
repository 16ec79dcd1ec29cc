"""Exports and certificates of networks that take events."""

import math

import pytest
import torch
from recordings import sweeps, trained

import firstspike as fs
from firstspike import deploy, lab
from firstspike.network import Legend, Network, set_legend

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def on_events(*layers):
    set_legend(network := Network(*layers), Legend("events"))
    return network


@pytest.mark.parametrize("simulator", ["snntorch", "norse", "rockpool"])
def test_a_neuron_fires_once_however_many_events_follow(simulator):
    network = on_events(
        fs.SpikeLayer.from_values([[1, 0], [0.5, 2]], [1, 2]), fs.SpikeLayer.from_values([[1, 1]], [3])
    )
    events = fs.Events([torch.linspace(0, 1.5, 40), [0.0, 0.0, 0.3]], [[0] * 40, [1, 1, 0]], 2)
    export = fs.to_nir(network, 1 / 64, simulator=simulator)
    stimulus = export.stimulus(events, every_spike=True)
    assert torch.equal(sum(stimulus.frames()), events.counts().float())
    torch.testing.assert_close(stimulus.expected["spikes1"], network(events))
    replay = export.replay(stimulus)
    assert (replay.faithful, replay.most_spikes) == (True, 1)


@pytest.mark.parametrize("options", [{"tau_mem": 1.0, "tau_syn": 0.5}, {"delay": [[0.25, 0.5]]}], ids=str)
def test_a_deadline_overcomes_many_inhibiting_events(options):
    network = on_events(fs.SpikeLayer.from_values([[2.0, -1.0]], [0.5], deadline=2.0, **options))
    events = fs.Events([torch.linspace(0, 1, 300), torch.linspace(0, 1, 9), []], [[1] * 300, [0] * 9, []], 2)
    export = fs.to_nir(network, 1 / 64)
    replay = export.replay(export.stimulus(events))
    torch.testing.assert_close(replay.times["spikes0"], network(events), rtol=0, atol=3 / 64)
    assert replay.most_spikes == 1


def test_a_trained_network_keeps_its_decisions():
    export = fs.to_nir(trained().network)
    assert export.replay(export.stimulus(sweeps().test.x)).agreeing == 16


def test_events_that_could_fire_a_neuron_twice_are_refused():
    layer, burst = fs.SpikeLayer.from_values([[1.0]], [1]), fs.Events([0.0] * 20, [0] * 20, 1)
    with pytest.raises(ValueError, match="one spike of each input"):
        fs.to_nir(layer).stimulus(burst)
    with pytest.raises(ValueError, match=r"use at most 0\.05"):
        fs.to_nir(on_events(layer), 0.1, simulator="rockpool").stimulus(burst)
    with pytest.raises(ValueError, match="input 0 sends 10,001 events in sample 0"):
        fs.to_nir(on_events(layer)).stimulus(fs.Events([0.0] * 10_001, [0] * 10_001, 1))


def test_each_event_moves_on_its_own():
    """Two events fire the first output at 0.5, and one fires the second at 1."""
    race, events = (
        fs.SpikeLayer.from_values(torch.eye(2), [1, 1]),
        fs.Events([[0, 0, 0], [], [0]], [[0, 1, 0], [], [1]], 2),
    )
    assert fs.jitter_radius(race, events).tolist() == pytest.approx([0.25, 0, math.inf], abs=1e-4)
    assert deploy.withstands(race, events, 0.2).tolist() == [True, False, True]
    result = deploy.certify(race, events[[0, 2]], [0, 0])
    assert (result.accuracy, *result.certified, *result.broken) == pytest.approx(
        (0.5, 0.25, 0, 0.25, 0), abs=1e-2
    )


def test_certificates_and_counterexamples_bracket_a_trained_network():
    network, events = trained().network, sweeps().test.x[:2]
    radii, found = fs.jitter_radius(network, events), deploy.find_counterexamples(network, events, steps=5)
    assert ((radii > 100) & (radii <= found.radius)).all()
    (t, index), decided = events.padded(), network(events).argmin(1)
    assert (network(t + found.shifts.float(), index).argmin(1) != decided).all()
    moved = t + radii[:, None].float() * torch.randn(200, *t.shape).sign()
    assert (network(moved, index.expand_as(moved)).argmin(-1) == decided).all()


def test_training_for_a_certificate():
    recipe = lab.Recipe(epochs=8, batch_size=16, certified_jitter=2000.0)
    network = lab.train(sweeps(), lab.Architecture((12,), "all-spiking"), recipe).network
    events, radius = sweeps().test.x[:4], {"radius": 2000.0, "linear": False}
    assert deploy.withstands(network, events, **radius).all()
    assert not deploy.withstands(trained().network, events, **radius).all()


def test_a_copy_that_would_differ_is_refused():
    layer = fs.SpikeLayer(2, 2)
    layer.register_forward_hook(lambda *_: None)
    with pytest.raises(ValueError, match="which a copy would lose"):
        fs.jitter_radius(layer, fs.Events([0], [0], 2))
