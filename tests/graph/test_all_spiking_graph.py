"""Convolutions, pooling, the latency code and spike dropout in the graph, against dense layers on patches."""

import json
import math

import pytest
import torch
from models import Maker, Net, chain
from torch import nn
from torch.nn import functional

import firstspike as fs
from firstspike.deploy import count_spikes, find_counterexamples
from firstspike.lab._training.time_flow import decider_of, inputs_are_times
from firstspike.network import Network, describe


def pixels(size, **options):
    return fs.LatencyCode(torch.zeros(size), torch.ones(size), **options)


def classifier(signed=True, **options):
    return Network(
        pixels(36),
        nn.Unflatten(1, (1, 6, 6)),
        fs.SpikeConv2d(1, 3, 3, padding=1, signed=signed, **options),
        fs.FirstSpikePool2d(2),
        fs.SpikeConv2d(3, 4, 2, signed=signed, **options),
        nn.Flatten(),
        fs.SpikeDropout(0.25),
        fs.SpikeLayer(16, 3, signed=signed, **options),
    ).eval()


def images(count):
    return (2 * torch.rand(count, 36) - 0.8).clamp(0, 1)


def patches_of(t, layer):
    """`[batch, positions, taps]`"""
    (above, left) = layer.padding
    padded = functional.pad(t, (left, left, above, above), value=math.inf)
    return functional.unfold(padded, layer.kernel_size, layer.dilation, 0, layer.stride).mT


@pytest.mark.parametrize("taus", [{}, {"tau_mem": 4.0}, {"tau_mem": 8.0, "tau_syn": 4.0}], ids=str)
@pytest.mark.parametrize("seed", range(6))
def test_causal_sets_and_spikes_are_those_of_a_dense_layer_on_each_patch(seed, taus):
    m = Maker(seed, coarse=seed % 2 == 0)
    values = (
        m.numbers(-1, 2, 3, 2, 2, 3),
        m.numbers(0.5, 2, 3),
        m.numbers(0, 1, 3, 2, 2, 3) if seed < 3 else None,
    )
    layout = {name: (m.pick(1, 2), m.pick(1, 2)) for name in ("stride", "padding", "dilation")}
    deadline = m.pick(None, 2.5)
    layer = fs.SpikeConv2d.from_values(*values, deadline, **layout, **taus)
    flat = [one if one is None or one.ndim == 1 else one.flatten(1) for one in values]
    dense = fs.SpikeLayer.from_values(*flat, deadline, **taus)
    t = m.numbers(0, 2, 4, 2, 4, 5).masked_fill(m.numbers(0, 1, 4, 2, 4, 5) > 0.8, math.inf)

    (found,), (expected,) = fs.causal_sets(layer, t), fs.causal_sets(dense, patches_of(t, layer))
    assert found.shape == (4, *layer(t).shape[2:], 3, 12)
    assert torch.equal(found.flatten(1, 2), expected)
    assert found.any()
    spikes, times = count_spikes(layer, t), layer(t).flatten(1)
    assert spikes.neurons == (times.shape[1],)
    assert spikes.early[0] + spikes.forced[0] == times.isfinite().sum() / 4


@pytest.mark.parametrize("file", ["a.json", "a.safetensors"])
@pytest.mark.parametrize("options", [{}, {"tau_mem": 1.0, "tau_syn": 1.0, "delays": True}], ids=str)
def test_a_classifier_loads_as_the_same_modules(options, file, tmp_path):
    network, x = classifier(**options).to(torch.float64 if "json" in file else torch.float32), images(9)
    fs.save(network, tmp_path / file)
    loaded = fs.load(tmp_path / file)
    own = [layer for layer in network if not isinstance(layer, nn.Flatten | nn.Unflatten)]
    assert list(map(repr, loaded)) == list(map(repr, own))
    assert torch.equal(loaded(x), network(x))
    assert describe(loaded).smallest_wins


def test_the_file_spikes_throughout_and_holds_each_kernel_once(tmp_path):
    fs.save(classifier(), path := tmp_path / "a.json")
    layers = json.loads(path.read_text(), parse_constant=pytest.fail)["layers"]
    kinds = ["latency", "spike_convolution", "spike_pool", "spike_convolution", "spike_dropout", "spike"]
    assert [layer["type"] for layer in layers] == kinds
    assert torch.tensor(layers[1]["weight"]).shape == (3, 1, 3, 3)


def test_a_dense_chain_with_spike_dropout_stays_in_format_1(tmp_path):
    network = Network(fs.SpikeDropout(0.5), fs.SpikeLayer(3, 2), fs.SpikeDropout(0.25)).eval()
    fs.save(network, path := tmp_path / "a.json")
    assert json.loads(path.read_text())["format"] == 1
    assert list(map(repr, fs.load(path))) == list(map(repr, network))


def test_positions_share_their_kernel():
    stages = describe(fs.SpikeConv2d(2, 3, 3, padding=1), (2, 9, 9)).stages
    assert (len(stages), len({id(stage.primitive.weight) for stage in stages})) == (81, 9)


def test_spike_dropout_in_training_mode_is_refused():
    with pytest.raises(ValueError, match=r"SpikeDropout.*call \.eval\(\)"):
        describe(classifier().train())


def test_arithmetic_on_coded_times_is_refused_only_where_a_spike_is_missing():
    network = chain(pixels(2), lambda t: 2 * t, fs.SpikeLayer(2, 2))
    assert fs.regions.line(network, [0.5, 0.25], [0.5, 2]).count > 1
    with pytest.raises(ValueError, match="layer 1 is affine but a neuron that feeds it never fires"):
        fs.regions.line(network, [0.5, 0.25], [0.5, -1])


def test_a_flat_point_finds_its_signal():
    network = chain(fs.SpikeConv1d(2, 1, 2), nn.Flatten())
    start, end = torch.rand(2, 2, 3)
    found = fs.regions.line(network, start.flatten(), end.flatten())
    assert found.count == fs.regions.line(network, start, end).count


@pytest.mark.parametrize("training", [False, True])
def test_training_follows_the_times_through_them(training):
    network, x = classifier().train(training), images(8)
    on_times, pooled = Network(*network[1:], inputs=36), Network(*network[:4], nn.Flatten())
    assert all(decider_of(one, x).smallest_wins for one in (network, on_times, pooled))
    assert not decider_of(Net(lambda x, f: -f(x), pooled), x).smallest_wins
    # A pixel is dropped to zero, which the code turns into silence.
    assert (inputs_are_times(network, x), inputs_are_times(on_times, x)) == (False, True)


@pytest.mark.parametrize("every_neuron", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@torch.no_grad()
def test_certificates_bracket_the_jitter_that_the_module_stands(dtype, every_neuron):
    network, x = classifier(signed=False, delays=True).to(dtype), images(12).to(dtype)
    radius = fs.jitter_radius(network, x, every_neuron=every_neuron)
    found = find_counterexamples(network, x, every_neuron=every_neuron, steps=6)

    def winners(shifts):
        t, left = x, list(shifts)
        for layer in network:
            t = layer(t)
            if isinstance(layer, fs.LatencyCode | fs.SpikeConv2d | fs.SpikeLayer):
                t = t + left.pop(0).reshape(t.shape).to(dtype)
        return t.argmin(1)

    shifts, clean, broken = (
        (found.shifts, *found.neuron_shifts),
        network(x).argmin(1),
        found.radius.isfinite(),
    )
    assert ((radius > 0) & broken).sum() >= 6
    assert torch.equal(winners(shifts) != clean, broken)
    for _ in range(20):
        corners = [torch.randn_like(one).sign() * radius[:, None] for one in shifts]
        assert torch.equal(winners([corners[0], *(every_neuron * one for one in corners[1:])]), clean)


def test_a_spike_that_is_coded_again_has_a_certificate():
    race = fs.SpikeLayer.from_values(torch.eye(2), [0.25, 0.25])
    recoded = chain(race, fs.LatencyCode(), race).eval()
    # The second value codes as no spike until jitter lifts it above zero, and then as a late one.
    assert float(fs.jitter_radius(recoded, torch.tensor([0.25, -0.35]))) == pytest.approx(0.3, rel=2e-3)
