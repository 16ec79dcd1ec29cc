"""Steady currents, the normalisation of times, residual connections and global pooling."""

import copy
import json
import math
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import firstspike as fs
from firstspike._modules import time_norm
from firstspike._modules.hardware import Hardware, quantize
from firstspike._modules.time_norm import spread_of
from firstspike.network import describe
from firstspike.network._initialization import calibrate_normalization


def residual_network():
    torch.manual_seed(0)
    block = fs.SpikeResidual(fs.SteadyConv2d(4, 4, 3, padding=1), fs.SteadyConv2d(4, 4, 3, padding=1))
    network = nn.Sequential(
        fs.LatencyCode(),
        fs.SteadyConv2d(3, 4, 3, padding=1, lag=3),
        fs.FirstSpikePool2d(2),
        block,
        fs.GlobalFirstSpikePool2d(),
        fs.SpikeResidual(fs.SteadyLayer(4, 4)),
        fs.SteadyLayer(4, 3),
    )
    x = torch.rand(64, 3, 6, 6)
    with torch.no_grad():
        for name, parameter in network.named_parameters():
            if name.endswith("shift"):
                parameter.normal_(0, 0.1)
    calibrate_normalization(network, x)
    return network, x


def potential(layer, t, at):
    """The definition, for one sample and a time for each neuron."""
    from_inputs = (layer.weight * (at[:, None] - t).relu()).sum(1)
    return layer.current * (at - layer.onset).relu() + from_inputs


def step(network, x, labels):
    optimizer = torch.optim.SGD(network.parameters(), 0.01)
    fs.first_spike_loss(network.train()(x), labels, network=network).backward()
    optimizer.step()
    return network.eval()


@pytest.mark.parametrize("seed", range(5))
def test_a_neuron_fires_when_its_potential_first_meets_the_threshold(seed):
    torch.manual_seed(seed)
    layer, t = fs.SteadyLayer(30, 8).double(), torch.randn(32, 30, dtype=torch.float64)
    t[0, :5] = math.inf
    layer(t)
    for sample, times in zip(t, layer.eval()(t).detach(), strict=True):
        torch.testing.assert_close(potential(layer, sample, times), layer.threshold.clone())
        for before in torch.linspace(0.001, 5, 20):
            assert (potential(layer, sample, times - before) < layer.threshold).all()


@pytest.mark.parametrize(
    "layout", [{}, {"padding": 1}, {"padding": (3, 0), "stride": 2}, {"dilation": 2, "padding": 1}]
)
def test_a_convolution_is_the_dense_layer_on_each_patch(layout):
    torch.manual_seed(0)
    convolution, t = fs.SteadyConv2d(2, 5, (3, 2), **layout).double(), torch.randn(4, 2, 7, 6).double()
    convolution(t)
    values = convolution.threshold, convolution.current, float(convolution.onset)
    dense = fs.SteadyLayer.from_values(convolution.weight.flatten(1), *values)
    patches = nn.functional.unfold(t, (3, 2), **layout).mT
    expected = dense(patches.where(patches != 0, math.inf)).mT
    torch.testing.assert_close(convolution.eval()(t).flatten(2), expected)
    torch.testing.assert_close(convolution(t[0]), convolution(t)[0])
    torch.testing.assert_close(convolution(t[:, :1], t[:, 1:]), convolution(t))


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (100, 1), (0, 1e-6), (-3e4, 1e3)])
def test_normalisation_follows_the_origin_and_the_unit_of_the_times(origin, unit):
    torch.manual_seed(0)
    layer, t = fs.SteadyLayer(200, 30).double(), torch.randn(64, 200, dtype=torch.float64)
    usual = copy.deepcopy(layer)(t)
    torch.testing.assert_close((layer(origin + unit * t) - origin) / unit, usual)
    assert abs(usual.median() - layer.norm.lag) < 0.1
    torch.testing.assert_close(layer.eval()(origin + unit * t), origin + unit * usual)


def test_normalisation_evens_out_the_neurons_although_the_inputs_have_their_own_means():
    torch.manual_seed(0)
    layer, t = fs.SteadyLayer(200, 30), torch.randn(512, 200) + 3 * torch.randn(200)
    times = layer(t).detach()
    assert times.mean(0).std() < 0.2 * times.std(0).mean()


def test_the_gradient_takes_in_the_statistics():
    torch.manual_seed(0)
    layer, t = fs.SteadyLayer(6, 3).double(), torch.rand(5, 6, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(layer, t)


@pytest.mark.parametrize(("lag", "share"), [(0, 0.5), (1, 0.84)])
def test_neurons_do_not_wait_for_all_their_inputs(lag, share):
    torch.manual_seed(0)
    layer, t = fs.SteadyLayer(300, 20, lag=lag), torch.randn(64, 300)
    layer(t)
    (found,) = fs.causal_shares(layer.eval(), t)
    assert found == pytest.approx(share, abs=0.04)
    (sets,) = fs.causal_sets(layer, t)
    assert sets[..., -1].all()
    assert found == pytest.approx(float(sets[..., :-1].double().mean()))


def test_a_residual_connection_adds_up_times():
    torch.manual_seed(0)
    block = fs.SpikeResidual(fs.SteadyLayer(50, 50), fs.SteadyLayer(50, 50), gain=3).double()
    t = torch.rand(64, 50, dtype=torch.float64)
    calibrate_normalization(block, t)
    constant = block(t) - (t + 3 * block.branch(t))
    assert ((constant - constant.median()).abs() < 1e-9).double().mean() > 0.99


def test_residual_connections_keep_apart_the_spikes_that_a_plain_stack_merges():
    torch.manual_seed(0)
    t = torch.rand(64, 40)
    with pytest.raises(ValueError, match="residual connections"):
        nn.Sequential(*(fs.SteadyLayer(40, 40, length=0.2) for _ in range(30)))(t)
    blocks = [fs.SpikeResidual(*(fs.SteadyLayer(40, 40, length=0.2) for _ in range(2))) for _ in range(15)]
    assert 0.2 < nn.Sequential(*blocks)(t).std() < 1


def test_binary_inputs_and_silent_ones():
    torch.manual_seed(0)
    layer, t = fs.SteadyLayer(20, 5), torch.zeros(32, 20).masked_fill(torch.rand(32, 20) < 0.5, math.inf)
    times = layer(t)
    assert times.where(times.isfinite(), 9).std(0).min() > 0.05
    with pytest.raises(ValueError, match="no spike reaches"):
        layer(torch.full((4, 20), math.inf))


def test_pruned_synapses_stay_away():
    torch.manual_seed(0)
    layer, t = fs.SteadyLayer(20, 5), torch.randn(32, 20)
    prune.l1_unstructured(layer, "weight", 0.5)
    step(layer, t, torch.arange(32) % 5)(t)
    assert (layer.weight == 0).sum() == 50
    assert layer.weight_orig.grad.any()
    torch.testing.assert_close(layer.weight.norm(dim=1), torch.full((5,), 0.5), atol=0.1, rtol=0)


@pytest.mark.parametrize("suffix", [".json", ".safetensors"])
def test_a_file_holds_only_spiking_layers_and_learns_on_as_the_network_does(tmp_path, suffix):
    network, x = residual_network()
    network, x = (network.double(), x.double()) if suffix == ".json" else (network, x)
    fs.save(network, path := tmp_path / f"network{suffix}", (3, 6, 6))
    loaded = fs.load(path)
    kinds = {layer.kind for layer in describe(loaded).layers}
    assert kinds == {"latency", "spike_convolution", "spike_pool", "spike"}
    assert torch.equal(loaded(x), network(x))
    labels = torch.arange(64) % 3
    before = network(x)
    torch.testing.assert_close(step(loaded, x, labels)(x), step(network, x, labels)(x))
    assert not torch.allclose(network(x), before)


def test_a_file_without_its_modules_computes_the_same(tmp_path):
    network, x = residual_network()
    fs.save(network.double(), path := tmp_path / "network.json", (3, 6, 6))
    document = json.loads(path.read_text())
    del document["modules"]
    path.write_text(json.dumps(document))
    assert torch.equal(fs.load(path)(x.double()), network(x.double()))


def test_a_dense_chain_keeps_its_current_in_a_file(tmp_path):
    layer = fs.SteadyLayer.from_values([[1.0, -1.0]], [2.0], current=[0.5], onset=-1.0)
    fs.save(layer, path := tmp_path / "layer.json")
    assert json.loads(path.read_text())["format"] == 2
    assert fs.load(path)(torch.tensor([0.0, 9.0])).item() == 1.0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file["layers"][1].pop("onset"), "must come together"),
        (lambda file: file["layers"][1].update(current=[1]), "current has shape"),
        (lambda file: file["layers"][1].update(tau_mem=1), "neither delays nor time constants"),
        (lambda file: file["layers"][5].update(sources=[2]), "its input has shape"),
        (lambda file: [file["layers"][5].pop(one) for one in ("current", "onset")], "several layers"),
        (lambda file: file["modules"][1].update(shift=[0]), "a shift for each of 4"),
        (lambda file: file["modules"][1].update(length=-1), "length must be"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, change, message):
    fs.save(residual_network()[0], path := tmp_path / "network.json", (3, 6, 6))
    change(document := json.loads(path.read_text()))
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=message):
        fs.load(path)


def test_copies_compute_the_same():
    network, x = residual_network()
    other, _ = residual_network()
    step(network, x, torch.arange(64) % 3)
    other.load_state_dict(network.state_dict())
    for one in (other, pickle.loads(pickle.dumps(network))):
        assert torch.equal(one(x), network(x))


def test_a_network_in_training_mode_is_not_saved(tmp_path):
    with pytest.raises(ValueError, match=r"call \.eval\(\)"):
        fs.save(residual_network()[0].train(), tmp_path / "network.json", (3, 6, 6))


def test_regions_on_a_short_line_are_exact():
    network, x = residual_network()
    network, start = network.double(), x[0].double()
    end = start.lerp(x[1].double(), 0.02)
    regions = fs.regions.line(network, start, end)
    assert regions.count > 5
    assert regions.count == fs.regions.line(network, start, end, exact=True).count
    edges = np.concatenate([[0], regions.breakpoints, [1]])
    middles = torch.stack([start.lerp(end, float(one)) for one in (edges[1:] + edges[:-1]) / 2])
    for index in (0, regions.count // 2, regions.count - 1):
        weight, bias = regions.affine_map(index)
        expected = network(middles[index][None])[0].detach().numpy()
        np.testing.assert_allclose(weight @ middles[index].flatten().numpy() + bias, expected)


@pytest.mark.parametrize("bits", [2, 4])
def test_few_bits_keep_the_residual_connections_and_match_training(bits):
    network, x = residual_network()
    with Hardware(weight_bits=bits).running(network):
        calibrate_normalization(network, x)
        trained = network(x)
    quantize(network, bits)
    torch.testing.assert_close(network(x), trained, atol=1e-3, rtol=0)
    assert (network[3].join.weight != 0).sum() == 8
    for layer in (network[1], network[3].join, network[-1]):
        assert len(layer.weight.unique()) <= 2**bits
        assert len(layer.threshold.unique()) == 1


def test_rounding_rescales_a_current_with_its_neuron():
    layer = fs.SteadyLayer.from_values([[1.0, -1.0], [4.0, -4.0]], [1.0, 4.0], [1.0, 4.0], -1.0)
    t = torch.tensor([-0.5, 3.0], dtype=torch.float64)
    before = layer(t)
    with Hardware(weight_bits=8).running(layer):
        torch.testing.assert_close(layer(t), before, atol=0.01, rtol=0)
    quantize(layer, 8)
    torch.testing.assert_close(layer(t), before, atol=0.01, rtol=0)


class HeadFirst(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.body = fs.SteadyLayer(12, 5, length=0.15), fs.SteadyLayer(20, 12)

    def forward(self, t):
        return self.head(self.body(t))


def test_the_loss_of_steady_layers_ignores_the_unit_of_time_and_so_does_its_gradient():
    torch.manual_seed(0)
    network, t, labels = HeadFirst().double(), torch.rand(32, 20, dtype=torch.float64), torch.arange(32) % 5
    stretch = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    loss = fs.first_spike_loss(network(t * stretch), labels, network=network)
    assert abs(torch.autograd.grad(loss, stretch)[0]) < 1e-9
    torch.testing.assert_close(fs.first_spike_loss(network(7 + t / 500), labels, network=network), loss)
    # The deviation of the latest batch has a gradient, which no copy may hold.
    assert isinstance(copy.deepcopy(network), HeadFirst)


def test_the_unit_of_the_loss_is_that_of_the_readouts_inputs_and_survives_silence():
    torch.manual_seed(0)
    network, t, labels = HeadFirst().double(), torch.rand(32, 20, dtype=torch.float64), torch.arange(32) % 5
    calibrate_normalization(network, t)
    times, deviation = network(t).detach(), spread_of(network.body(t), t.new_ones(()))[1].item()
    times[0], times[1, 2:], times[2, 0] = math.inf, math.inf, math.inf
    loss = fs.first_spike_loss(times.requires_grad_(), labels, network=network, label_smoothing=0.1)
    torch.testing.assert_close(loss, fs.first_spike_loss(times, labels, 0.3 * deviation, label_smoothing=0.1))
    loss.backward()
    assert times.grad.isfinite().all()
    assert times.grad.any()


def test_a_sample_of_many_pixels_gives_the_timing_of_all(monkeypatch):
    torch.manual_seed(0)
    # Columns differ, so a sample that met only some would be off.
    t = torch.rand(84, 2, 28, 28) + (torch.arange(28) % 4 == 0)
    layer = fs.SteadyConv2d(2, 3, 3)
    sampled = layer.norm(layer.weight, layer.threshold, [t])
    monkeypatch.setattr(time_norm, "_SAMPLED_PIXELS", t.numel())
    torch.testing.assert_close(sampled, layer.norm(layer.weight, layer.threshold, [t]), rtol=0.03, atol=0.03)


def test_global_pooling_takes_the_first_spike_of_each_channel():
    t = torch.rand(4, 3, 5, 2)
    t[0, 0] = math.inf
    assert torch.equal(fs.GlobalFirstSpikePool2d()(t), t.amin((2, 3)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fs.SteadyLayer(1, 4), "at least two inputs"),
        (lambda: fs.SteadyLayer(4, 4, lag=math.nan), "lag must be"),
        (lambda: fs.SteadyLayer(4, 4, length=0), "length must be"),
        (lambda: fs.SteadyLayer(4, 4)(torch.rand(8, 3)), r"\[8, 3\], but needs \[\.\.\., 4\]"),
        (lambda: fs.SteadyLayer(4, 4)(torch.full((8, 4), math.nan)), "NaN"),
        (lambda: fs.SteadyLayer(2, 4)(torch.tensor([[0, 1], [2, -math.inf]])), "-inf"),
        (lambda: fs.SteadyConv2d(4, 4, 1)(torch.rand(2, 2, 3, 3), torch.rand(2, 2, 4, 4)), "in all"),
        (lambda: fs.SteadyLayer.from_values([[1.0]], [1], [1, 2], 0), "current has shape"),
        (lambda: fs.SteadyLayer.from_values([[1.0]], [1], [1], 0, tau_mem=1), "takes no tau_mem"),
        (lambda: fs.SpikeResidual(fs.SpikeLayer(3, 3)), "needs a SteadyLayer"),
        (lambda: fs.SpikeResidual(fs.SteadyLayer(3, 3), gain=0), "gain must be"),
        (lambda: fs.SpikeResidual(fs.SteadyLayer(3, 4))(torch.rand(8, 3)), "must keep its input's shape"),
        (lambda: fs.classifier(4, [], 2, model="all-spiking", normalize=True, delays=True), "takes no"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "ends", [(0, 2), ([[[0]], [[0]], [[0]]], [[[2]], [[2]], [[2]]]), (torch.zeros(24), torch.full((24,), 2))]
)
def test_a_latency_code_takes_images(tmp_path, ends):
    code, x = fs.LatencyCode(*ends), torch.rand(5, 3, 2, 4, dtype=torch.float64)
    torch.testing.assert_close(code(x), 1 - x / 2)
    fs.save(code, path := tmp_path / "code.json", (3, 2, 4))
    torch.testing.assert_close(fs.load(path)(x), (1 - x / 2).flatten(1))
    with pytest.raises(ValueError, match="a reference has no place"):
        fs.LatencyCode(*ends, reference=True)(x)


@pytest.mark.parametrize("model", ["all-spiking", "relu"])
def test_a_classifier_takes_images_with_their_channels_at_either_end(model):
    x = torch.rand(16, 3, 8, 8)
    network = fs.classifier(192, [], 4, model=model, convolutions="4,pool,res,global", calibration=x).eval()
    assert network(x).shape == (16, 4)
    assert torch.equal(network(x), network(x.flatten(1)))
    assert torch.equal(network(x), network(x.movedim(1, -1)))
    with pytest.raises(ValueError, match="but the network takes"):
        network(x.reshape(16, 3, 4, 16))


def test_the_twin_has_the_weights_of_the_spiking_network():
    def sizes(model):
        network = fs.classifier(192, [5], 4, model=model, convolutions="4,res,global", image_shape=(3, 8, 8))
        return [one.shape for one in network.parameters() if one.ndim > 1 and one.requires_grad]

    assert sizes("all-spiking") == sizes("relu")


@pytest.mark.parametrize("simulator", ["snntorch", "norse"])
def test_a_simulator_follows_steady_currents_and_residual_connections(simulator):
    pytest.importorskip(simulator)
    network, x = residual_network()
    export = fs.to_nir(describe(network, (3, 6, 6)))
    # An untrained network has near ties, and rounding to steps may turn those.
    first, second, _ = network(x).sort(1).values.T
    stimulus = export.stimulus(x[second - first > 4 * export.step][:10], every_spike=False)
    replay = export.replay(stimulus, simulator)
    assert (replay.agreeing, replay.most_spikes) == (10, 1)
    assert "Delay" not in {type(node).__name__ for node in export.graph.nodes.values()}
    for name, exact in stimulus.expected.items():
        fired = replay.times[name].isfinite()
        assert (replay.times[name] - exact)[fired].abs().median() < 0.1 * exact[fired].std()


@pytest.mark.parametrize("step", [0.005, 0.006])
def test_no_population_of_a_simulator_drifts_from_the_exact_spikes(step):
    network, x = residual_network()
    # Some inputs come before every steady current.
    network, t = network[1:], network[0](x[:16])
    t[:, 0, 0, 0] = network[0].onset - torch.rand(16) / 50
    export = fs.to_nir(describe(network, (3, 6, 6)), step)
    replay = export.replay(stimulus := export.stimulus(t))
    for name, exact in stimulus.expected.items():
        errors = replay.times[name] - exact
        assert errors[errors.isfinite()].median().abs() < step


def test_a_late_input_that_cancels_the_current_does_not_shift_the_simulated_spike():
    network = nn.Sequential(
        fs.SteadyLayer.from_values([[1.0]], [2.0], [1.0], 0.0),
        fs.SteadyLayer.from_values([[-0.999]], [0.5], [1.0], 0.123),
    )
    export = fs.to_nir(network, 0.01)
    assert export.replay(export.stimulus([[0.5]])).errors["spikes1"] <= 1


@pytest.mark.parametrize(("places", "batch"), [(49, 128), (49, 18), (25, 128), (9, 128)])
def test_the_spread_of_flattened_images_does_not_follow_the_size_of_the_batch(places, batch):
    t = torch.rand(1000, 32, places)
    # The corner of each channel is blank, so a sample that met only corners would be off.
    t[:, :, 0] = 0.5 + t[:, :, 0] / 100
    few, many = (spread_of(one.flatten(1), torch.ones(())) for one in (t[:batch], t))
    torch.testing.assert_close(few, many, atol=0.01, rtol=0)
