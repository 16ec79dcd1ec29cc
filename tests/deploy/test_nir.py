import math
import sys
from dataclasses import replace

import nir
import numpy as np
import pytest
import torch
from models import Net
from networks import random_network, random_points
from snntorch.import_nir import import_from_nir
from torch import nn

import firstspike as fs
from firstspike.deploy import to_nir
from firstspike.network import build, describe
from firstspike.order import Neurons, navigate


def through_a_file(export, folder):
    export.save(folder / "model.nir")
    return replace(export, graph=nir.read(folder / "model.nir"))


def chain(deadline=None):
    layers = fs.SpikeLayer(5, 8), fs.SpikeLayer(8, 8, deadline=deadline), fs.SpikeLayer(8, 3)
    return nn.Sequential(*layers).double().requires_grad_(False)


@pytest.mark.parametrize("duration", [1e-3, 1.0, 50.0])
def test_the_default_step_follows_the_duration_of_a_latency_code(duration):
    layer = fs.SpikeLayer.from_values(torch.ones(2, 3), torch.full((2,), duration))
    assert to_nir(nn.Sequential(fs.LatencyCode(duration=duration), layer)).step == duration / 128


@pytest.mark.parametrize("deadline", [None, 0.8, -5.0])
def test_every_layer_fires_once_and_on_time_in_snntorch(tmp_path, deadline):
    network, x = chain(deadline), torch.randn(30, 5, dtype=torch.float64)
    x[:10, :2], x[10] = math.inf, math.inf
    x = x.clamp(max=1).where(x < math.inf, x)
    export = through_a_file(to_nir(network, 0.05), tmp_path)
    replay = export.replay(export.stimulus(x, every_spike=True))
    assert replay.most_spikes == 1
    for depth, (layer, population) in enumerate(zip(network, export.populations, strict=True), 1):
        x = layer(x).as_subclass(torch.Tensor)
        assert population.error == (depth + 1) / 2
        torch.testing.assert_close(
            replay.times[population.name], x, rtol=0, atol=0.05 * (population.error + 0.01)
        )


def test_each_layer_fires_in_the_step_of_its_crossing_given_the_spikes_it_receives():
    network, step = chain(), 0.03
    export = to_nir(network, step)
    stimulus = export.stimulus(torch.randn(30, 5), every_spike=True)
    replay = export.replay(stimulus)
    received = stimulus.start[:, None] + stimulus.input_steps * step
    for layer, population in zip(network, export.populations, strict=True):
        assert (replay.times[population.name] - layer(received)).abs().max() < 0.501 * step
        received = replay.times[population.name]


def test_without_self_inhibition_neurons_fire_again_and_corrupt_later_layers():
    export = to_nir(chain(), 0.02)
    for population in export.populations:
        export.graph.nodes[f"{population.name}_inhibition"].weight[:] = 0
    replay = export.replay(export.stimulus(torch.randn(30, 5)))
    assert replay.most_spikes > 1
    assert replay.errors["spikes2"] > 2 * export.populations[2].error
    assert not replay.faithful


@pytest.mark.parametrize("seed", range(6))
def test_the_output_of_a_graph_with_skips(tmp_path, seed):
    graph = random_network("graph", seed, widths=(3, 3))
    graph = replace(graph, layers=(replace(graph.layers[0], delay=None),))
    x, step = random_points(seed, 8, 3), 0.05
    export = through_a_file(to_nir(graph, step), tmp_path)
    stimulus = export.stimulus(x)
    assert export.replay(stimulus).faithful

    module, state, spikes = import_from_nir(export.graph), None, []
    for frame in replace(stimulus, steps=stimulus.steps + 100).frames():
        output, state = module(frame, state)
        spikes.append(output.detach())
    spikes, exact = torch.stack(spikes), build(graph)(x).detach().as_subclass(torch.Tensor)
    assert torch.equal(spikes.sum(0), exact.isfinite().float())
    lag = (exact - stimulus.start[:, None]) / step - spikes.argmax(0)
    assert (lag[exact.isfinite()].abs() <= len(export.populations) + 0.51).all()


def test_a_classifier_keeps_its_encoder_and_decoder_in_the_file(tmp_path):
    network, x = fs.classifier(6, 12, 3).eval(), torch.rand(20, 6)
    export = through_a_file(to_nir(network), tmp_path)
    replay = export.replay(export.stimulus(x))
    outputs, stored = export.decode(replay.times), export.graph.metadata
    encoder, decoder = stored["encoder"]["0"], stored["decoder"]["0"]
    assert (outputs - network(x)).abs().max() < 1.01 * stored["step"] * abs(decoder["weight"]).sum(1).max()
    np.testing.assert_allclose(
        replay.times["spikes0"].numpy() @ decoder["weight"].T + decoder["bias"], outputs
    )
    np.testing.assert_allclose(
        x.numpy() @ encoder["weight"].T + encoder["bias"], network[:2](x).detach(), atol=1e-5
    )


@pytest.mark.parametrize("simulator", ["snntorch", "norse", "rockpool"])
@pytest.mark.parametrize("actuator", ["current", "tau", "threshold", "resistance"])
def test_an_order_is_within_half_a_step(tmp_path, actuator, simulator):
    targets = [[0, 1, 2, 3, 4], [3, 0, 4, 2, 1]]
    solution = navigate(targets, actuator, neurons=Neurons.mismatched(5, 0.03), method="newton")
    export = through_a_file(to_nir(solution, run=1), tmp_path)
    replay = export.replay(replace(export.stimulus(), steps=200), simulator)
    assert replay.most_spikes == 1
    assert replay.times["spikes0"][0].argsort().tolist() == targets[1]
    np.testing.assert_allclose(
        replay.times["spikes0"][0], solution.times[1], rtol=0, atol=0.501 * export.step
    )


def test_a_convolutional_module_is_exported_with_the_input_shape_that_its_error_asks_for():
    network = nn.Sequential(fs.SpikeConv2d(1, 2, 3), nn.Flatten(), fs.SpikeLayer(8, 2))
    with pytest.raises(ValueError, match="pass input_shape"):
        to_nir(network)
    for export in to_nir(network, input_shape=(1, 4, 4)), to_nir(describe(network, (1, 4, 4))):
        assert export.replay(export.stimulus(torch.rand(3, 1, 4, 4))).faithful


def between(function, width=4):
    return Net(lambda t, f, g: g(function(f(t), t)), fs.SpikeLayer(4, 4), fs.SpikeLayer(width, 2))


def pooled(pool):
    return Net(lambda t, f, g, h: g(h(f(t))), fs.SpikeConv2d(1, 1, 1), fs.SpikeConv2d(1, 1, 1), pool)


def converted(windows):
    layers = nn.Linear(4, 5), nn.ReLU(), nn.Linear(5, 5), nn.ReLU(), nn.Linear(5, 2)
    return fs.from_relu(nn.Sequential(*layers).eval(), [-1, 1], windows=windows)


@pytest.mark.parametrize(
    ("advice", "network", "shape"),
    [
        ("normalize=False", lambda follows: fs.classifier(4, [4, 4], 2, normalize=not follows), [4]),
        ('windows="fixed"', lambda follows: converted("fixed" if follows else "adaptive"), [4]),
        (
            "torch.cat",
            lambda follows: between(lambda *both: torch.cat(both, 1), 8) if follows else between(torch.add),
            [4],
        ),
        (
            "FirstSpikePool2d",
            lambda follows: pooled(fs.FirstSpikePool2d(2) if follows else nn.MaxPool2d(2)),
            [1, 2, 2],
        ),
        ("directly", lambda follows: between(lambda t, _: t if follows else 2 * t), [4]),
    ],
)
def test_a_network_that_follows_the_advice_of_its_refusal_is_exported(advice, network, shape):
    with pytest.raises(ValueError, match=advice) as refusal:
        to_nir(network(False).eval(), input_shape=shape)
    assert "all-spiking" not in str(refusal.value)
    assert to_nir(network(True).eval(), input_shape=shape).populations


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (fs.classifier(2, [3, 3], 2).eval(), r"layer 2 \(affine\).*--no-normalize"),
        (nn.Sequential(fs.SpikeLayer(2, 2), nn.ReLU(), fs.SpikeLayer(2, 2)), r"layer 1 \(relu\)"),
        (nn.Linear(2, 2), "no spiking layer"),
        (nn.Sequential(fs.SpikeLayer(2, 2), nn.Softmax(1)), r"cannot export layer 1 \(softmax\)"),
        (Net(lambda t, f: f(t) + t, fs.SpikeLayer(2, 2)), r"layer 1 \(sum\).* line \d+ of test_nir"),
        (
            nn.Sequential(fs.SpikeLayer(2, 4), nn.Unflatten(1, (1, 2, 2)), fs.SpikeConv2d(1, 1, 2)),
            r"layer 1 \(spike_convolution\).*rearranges",
        ),
        (fs.SpikeLayer.from_values([[-1]], [1]), "no synapse that excites"),
    ],
)
def test_networks_that_would_not_run_faithfully_are_refused(network, cause):
    with pytest.raises(ValueError, match=cause):
        to_nir(network)


@pytest.mark.parametrize(("step", "cause"), [(1e-4, "float32 rounding"), (1e-7, "limit"), (0, "above zero")])
def test_steps_that_are_too_short_are_refused(step, cause):
    with pytest.raises(ValueError, match=cause):
        to_nir(fs.SpikeLayer.from_values([[1]], [1]), step).stimulus([0.0])


def test_orders_that_would_not_run_faithfully_are_refused():
    solution = navigate([[1, 0, 2]], method="newton")
    for options, cause in [({"step": 1.0}, "could tie"), ({"run": 1}, "run must be")]:
        with pytest.raises(ValueError, match=cause):
            to_nir(solution, **options)
    with pytest.raises(ValueError, match="too slowly"):
        to_nir(replace(solution, times=solution.times + 20))
    with pytest.raises(ValueError, match="voltages"):
        to_nir(replace(solution, coupling=np.zeros((1, 3, 3))))


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "nir", None)
    with pytest.raises(ValueError, match=r"firstspike\[nir\]"):
        to_nir(chain())
