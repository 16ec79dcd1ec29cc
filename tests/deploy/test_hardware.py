"""Training for few bits, a time step, jitter and mismatch, and measuring against them."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import firstspike as fs
from firstspike import lab
from firstspike._modules.hardware import Hardware, quantize, spiking_layers
from firstspike.deploy import certify, find_counterexamples, tolerance
from firstspike.lab import sweep
from firstspike.network import describe

ALL_SPIKING = lab.Architecture((32,), "all-spiking")
RACE = fs.SpikeLayer.from_values([[1, 0], [0, 1]], [1, 1])


@pytest.fixture(scope="module")
def digits():
    return lab.load_data("digits")


def assert_on_a_grid(weight, threshold, bits):
    assert len(np.unique(threshold)) == 1
    top = 2 ** (bits - (weight.min() < 0)) - 1
    multiples = (weight.ravel() / abs(weight).max())[None] * np.arange(1, top + 1)[:, None]
    assert (abs(multiples - multiples.round()).max(1) < 1e-4).any()


@given(st.integers(0, 2**32), st.integers(2, 8), st.booleans())
def test_the_scale_is_nearly_the_best_and_stays(seed, bits, signed):
    rng = np.random.default_rng(seed)
    weight = rng.standard_t(4, (20, 60)) if signed else rng.lognormal(size=(20, 60))
    threshold = rng.uniform(0.5, 2, 20)
    layer = fs.SpikeLayer.from_values(weight, threshold)
    quantize(layer, bits)
    found = describe(layer).layers[0]
    assert_on_a_grid(found.weight, found.threshold, bits)
    folded, top = weight / threshold[:, None], 2 ** (bits - signed) - 1
    errors = [
        (((folded / scale).round().clip(-top, top) * scale - folded) ** 2).sum()
        for scale in np.linspace(0.01, 1, 200) * abs(folded).max() / top
    ]
    assert ((found.weight / found.threshold[0] - folded) ** 2).sum() < 1.2 * min(errors)
    for more in (bits, bits + 3):
        quantize(layer, more)
        assert np.array_equal(describe(layer).layers[0].weight, found.weight)


def test_a_weak_neuron_keeps_its_strongest_synapse():
    layer = fs.SpikeLayer.from_values([[100, 90], [0.2, 0.1], [0, 0]], [1, 1, 1])
    quantize(layer, 3)
    assert (layer.weight > 0).tolist() == [[True, True], [True, False], [False, False]]


def test_a_weight_that_rounds_to_zero_still_learns_and_no_synapse_does_not():
    layer = fs.SpikeLayer.from_values([[7.0, 0.01, 0.0]], [1], signed=True)
    with Hardware(4).running(layer):
        layer(torch.zeros(3).double()).sum().backward()
    assert (layer.weight.grad != 0).tolist() == [[True, True, False]]


@pytest.mark.parametrize(
    "layer",
    [
        lambda: fs.SpikeLayer(6, 5, signed=True, delays=True),
        lambda: nn.Sequential(nn.Unflatten(1, (2, 3)), fs.SpikeConv1d(2, 4, 2), nn.Flatten()),
        lambda: fs.SpikeGraph(6, [(0, 6), (1, 6), (2, 7), (6, 7), (3, 8), (7, 8)], threshold=[1, 2, 0.5]),
    ],
)
def test_training_sees_what_is_saved_and_leaves_no_trace(layer):
    network, x = layer(), torch.rand(40, 6)
    exact, saved = network(x), copy.deepcopy(network)
    quantize(saved, 3)
    with Hardware(3).running(network):
        torch.testing.assert_close(network(x), saved(x), check_dtype=False)
    with Hardware(time_step=0.125).running(network):
        times = network(x)
    assert torch.equal(times, (times * 8).round() / 8)
    assert 0 < (times - exact).abs().median() < 0.15
    times.nan_to_num(posinf=0).sum().backward()
    assert all(one.grad.isfinite().all() and one.grad.any() for one in network.parameters())
    assert torch.equal(network(x), exact)


def test_jitter_and_mismatch_have_their_deviations():
    relays = nn.Sequential(*(fs.SpikeLayer.from_values(np.eye(50), np.ones(50)) for _ in range(3)))
    with Hardware(jitter=0.1).running(relays):
        assert relays(torch.zeros(200, 50).double()).std().item() == pytest.approx(0.1 * 4**0.5, rel=0.03)
    with Hardware(mismatch=0.2).running(relays):
        times = torch.stack([relays[0](torch.zeros(2, 50).double()) for _ in range(100)])
    assert torch.equal(times[:, 0], times[:, 1])
    assert times.log().std().item() == pytest.approx(0.2, rel=0.05)


@pytest.mark.parametrize(
    "architecture",
    [ALL_SPIKING, replace(ALL_SPIKING, convolutions="4,pool"), lab.Architecture((24, 24))],
    ids=str,
)
@pytest.mark.parametrize("suffix", [".json", ".safetensors"])
def test_the_file_holds_the_quantised_weights(tmp_path, digits, architecture, suffix):
    result = lab.train(digits, architecture, lab.Recipe(6, batch_size=64, weight_bits=4))
    fs.save(result.network, tmp_path / f"net{suffix}")
    loaded = fs.load(tmp_path / f"net{suffix}")
    for layer in spiking_layers(loaded):
        assert_on_a_grid(layer.weight.detach().numpy(), layer.threshold.detach().numpy(), 4)
    assert result.accuracy == pytest.approx(lab.accuracy(loaded, digits.test), abs=0.003)
    assert result.accuracy > 0.7


def test_a_noisy_run_follows_its_seed_and_resumes(tmp_path, digits):
    recipe = lab.Recipe(3, weight_bits=3, time_step=0.05, jitter=0.02, mismatch=0.1)

    def stop(epoch, network):
        assert len(network[1].weight.unique()) <= 7
        if epoch.number == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        lab.train(digits, ALL_SPIKING, recipe, checkpoint=tmp_path / "run", on_epoch=stop)
    resumed = lab.train(digits, ALL_SPIKING, recipe, checkpoint=tmp_path / "run")
    torch.rand(5)
    whole = lab.train(digits, ALL_SPIKING, recipe)
    assert resumed.resumed_after == 2
    torch.testing.assert_close(resumed.network.state_dict(), whole.network.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "level"), [("weight_bits", 2), ("time_step", 0.2), ("jitter", 0.15), ("mismatch", 0.4)]
)
def test_training_for_a_limit_helps_under_it(digits, name, level):
    def under_it(**limit):
        network = lab.train(digits, ALL_SPIKING, lab.Recipe(25, batch_size=64, **limit)).network
        levels = {"weight_bits": [8], "time_step": [0.01], "jitter": [0], "mismatch": [0], name: [level]}
        return tolerance(network, digits.test.x, digits.test.labels, **levels, trials=10).curves[name].mean[0]

    assert under_it(**{name: level}) > under_it() + 0.02


def test_tolerance_of_a_race_is_what_the_normal_distribution_gives():
    x, labels = torch.tensor([[0, 0.2]]).expand(4000, 2), torch.zeros(4000, dtype=torch.long)
    result = tolerance(RACE, x, labels, time_step=[0.1, 1], jitter=[0.1], mismatch=[0.001], trials=3)
    assert result.exact == 1
    assert result.curves["time_step"].mean.tolist() == [1, 0]
    # Two inputs and two neurons each add their variance.
    assert result.curves["jitter"].mean[0] == pytest.approx((1 + math.erf(0.2 / 0.2 / 2**0.5)) / 2, abs=0.015)
    assert result.curves["jitter"].accuracies.shape == (1, 3)
    assert torch.equal(RACE.threshold, torch.ones(2).double())


def test_a_neuron_that_falls_silent_before_a_decoder_costs_only_its_sample():
    network = nn.Sequential(fs.SpikeLayer.from_values([[1, -2]], [0.3]), nn.Linear(1, 2).double())
    x = torch.tensor([[0, 5], [0, 0.4]]).double()
    curve = tolerance(network, x, network(x).argmax(1), time_step=[0.01, 1]).curves["time_step"]
    assert curve.mean[0] == 1
    assert curve.mean[1] <= 0.5


@pytest.mark.parametrize("taus", [{}, {"tau_mem": 1, "tau_syn": 1}], ids=str)
def test_the_search_takes_signed_and_leaky_networks(digits, taus):
    network = lab.train(digits, replace(ALL_SPIKING, **taus), lab.Recipe(5, batch_size=64)).network
    x = digits.test.x[:20]
    found, times = find_counterexamples(network, x), network[0](x).as_subclass(torch.Tensor)
    assert found.radius.isfinite().sum() >= 18
    assert found.radius.median() < 0.2
    changed = network[1:](times + found.shifts.float()).argmin(1) != network(x).argmin(1)
    assert torch.equal(changed, found.radius.isfinite())
    result = certify(network, x, digits.test.labels[:20])
    assert result.attacked_accuracy(0) > result.attacked_accuracy(0.3)
    assert result.certified_accuracy(0.001) == result.accuracy > 0.7
    assert (result.certified <= result.broken).all()


def test_a_sweep_measures_and_keeps_quantised_networks(tmp_path):
    settings = {"data": "digits", "model": "all-spiking", "width": 8, "weight_bits": 2, "jitter": 0.01}
    cells = sweep.grid(settings | {"epochs": [0, 1], "save": True})
    sweep.run_sweep(cells, tmp_path)
    assert len(files := list(tmp_path.rglob("*.safetensors"))) == 3
    assert all(len(fs.load(path)[1].weight.unique()) <= 3 for path in files)


@pytest.mark.parametrize(
    ("architecture", "options", "cause"),
    [
        (ALL_SPIKING, {"weight_bits": 1}, "weight_bits must be a whole number from 2 to 16"),
        (ALL_SPIKING, {"weight_bits": 4.5}, "weight_bits"),
        (ALL_SPIKING, {"time_step": 0}, "time_step"),
        (ALL_SPIKING, {"jitter": math.nan}, "jitter"),
        (ALL_SPIKING, {"mismatch": 10}, "mismatch must be a share"),
        (lab.Architecture(model="relu"), {"jitter": 0.1}, "jitter acts on spiking layers"),
        (lab.Architecture(shared=True), {"weight_bits": 4}, "shared"),
    ],
)
def test_bad_settings_are_named(digits, architecture, options, cause):
    with pytest.raises(ValueError, match=cause):
        lab.train(digits, architecture, lab.Recipe(1, **options))
