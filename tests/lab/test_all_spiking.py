"""Networks that spike from input to output: built, trained, saved and measured."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits, load_wine
from torch import nn

import firstspike as fs
from firstspike import lab
from firstspike.lab.sweep import Workers, grid, run_sweep
from firstspike.network import DecisionCost, Legend, early_spike_loss, with_hidden_spikes

DIGITS = lab.load_data("digits")
SPIKES_ONLY = {
    "latency",
    "spike",
    "spike_convolution",
    "spike_pool",
    "spike_dropout",
    "maximum",
    "selection",
}


def architecture(widths=(64,), **options):
    return lab.Architecture(widths, "all-spiking", **options)


def cost_of(network, data=DIGITS):
    return lab.predict(network, lab.Inputs("test", data.test.x)).cost.summary()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"widths": (48,) * 5, "dropout": 0.05},
        {"tau_mem": 1, "tau_syn": 1},
        {"tau_mem": 3, "tau_syn": 0.7},
        {"tau_mem": 2, "delays": True},
        {"widths": (), "convolutions": "12,pool,24"},
    ],
    ids=str,
)
def test_it_learns_digits_and_its_file_holds_only_spikes(tmp_path, options):
    result = lab.train(DIGITS, architecture(**options), lab.Recipe(epochs=10, batch_size=32))
    assert result.accuracy > 0.9
    fs.save(result.network, tmp_path / "a.json")
    assert {layer["type"] for layer in json.loads((tmp_path / "a.json").read_text())["layers"]} <= SPIKES_ONLY
    loaded = fs.load(tmp_path / "a.json")
    assert lab.accuracy(loaded, DIGITS.test) == pytest.approx(result.accuracy, abs=0.01)
    assert cost_of(loaded) == pytest.approx(cost_of(result.network), rel=0.01)


def test_the_hidden_layer_does_the_work():
    def accuracy(frozen):
        network = lab.new_network(DIGITS, architecture((16,)))
        network[1].requires_grad_(not frozen)
        return lab.train(DIGITS, network, lab.Recipe(epochs=10, batch_size=32)).accuracy

    assert accuracy(frozen=False) > accuracy(frozen=True) + 0.08


def test_a_table_in_any_units_with_an_outlier_and_a_constant_column():
    x, labels = load_wine(return_X_y=True)
    x = np.c_[x * 10.0 ** np.arange(-6, 7) + 1e6, np.full(len(x), 3)].repeat(2, 0)
    x[0, 12] = 1e30
    data = lab.Dataset(
        "wine", *lab.Samples(torch.tensor(x), torch.tensor(labels.repeat(2))).split(60), Legend("features")
    )
    result = lab.train(data, architecture(), lab.Recipe(epochs=10, batch_size=16))
    times = result.network[0](data.train.x)
    assert result.accuracy > 0.9
    assert (times.min(), times.max()) == (0, 1)


def test_one_feature_is_enough():
    x = torch.linspace(5, 9, 300).double()[:, None]
    data = lab.Dataset("level", *lab.Samples(x, (x[:, 0] > 7.5).long()).split(60), Legend("features"))
    assert lab.train(data, architecture(), lab.Recipe(epochs=10, batch_size=16)).accuracy > 0.9


@pytest.mark.parametrize("options", [{}, {"delays": True}, {"tau_mem": 2, "tau_syn": 1}], ids=str)
def test_spike_times_are_learned_alike_in_any_unit(options):
    x = torch.rand(500, 6).double().masked_fill(torch.rand(500, 6) < 0.1, math.inf)
    labels = (x[:, :3].amin(1) < x[:, 3:].amin(1)).long()

    def accuracy(unit, origin):
        data = lab.Dataset("race", *lab.Samples(x * unit + origin, labels).split(100), Legend("times"))
        scaled = {name: value * unit if name != "delays" else value for name, value in options.items()}
        return lab.train(data, architecture((24,), **scaled), lab.Recipe(epochs=8, batch_size=16)).accuracy

    assert min(accuracy(1, 0), accuracy(1e-3, 0), accuracy(250, 1e4)) > 0.85


def test_the_spike_cost_lowers_the_spikes_before_the_decision():
    recipe = lab.Recipe(epochs=10, batch_size=32)
    free, thrifty = (lab.train(DIGITS, architecture(), replace(recipe, spike_cost=cost)) for cost in (0, 1))
    assert cost_of(thrifty.network)["spikes_per_neuron"] < 0.6 * cost_of(free.network)["spikes_per_neuron"]
    assert thrifty.accuracy > 0.85
    with pytest.raises(ValueError, match="spike_cost needs"):
        lab.train(DIGITS, lab.Architecture((8,)), replace(recipe, spike_cost=1))


def test_the_decision_and_the_spikes_before_it():
    hidden = fs.SpikeLayer.from_values(torch.eye(3), [1, 2, 3])
    network = nn.Sequential(hidden, fs.SpikeLayer.from_values([[1, 0, 0], [0, 1, 0]], [1, 1]))
    x = torch.tensor([[0, 0, 0], [1, 0, -1], [math.inf, math.inf, 0]], requires_grad=True)
    times, spikes = with_hidden_spikes(network, x)
    cost = DecisionCost.of(times, spikes)
    assert (cost.times.tolist(), cost.spikes.tolist(), cost.neurons) == ([2, 3, math.inf], [1, 3, 1], 3)
    assert cost.summary() == pytest.approx(
        {"decision_time": 3, "spikes_before_decision": 5 / 3, "spikes_per_neuron": 5 / 9}
    )
    # A spike at the very time of the decision counts for a half.
    (loss := early_spike_loss(times, spikes, 0.01)).backward()
    assert loss.item() == pytest.approx(4.5 / 9)
    assert x.grad[0].tolist() == pytest.approx([25 / 9, -25 / 9, 0])
    assert not x.grad[2].any()
    graph = fs.SpikeGraph(1, [(0, 1), (1, 2), (0, 3)], [2, 3], weight=[1, 1, 1], threshold=[1, 1, 5])
    assert [one.tolist() for one in with_hidden_spikes(graph, torch.zeros(1, 1))] == [[[2, 5]], [[1]]]


def test_dropout_silences_spikes_and_moves_none():
    dropout, t = fs.SpikeDropout(0.3), torch.rand(100, 100, requires_grad=True)
    dropped = dropout(t)
    kept = dropped.isfinite()
    dropped[kept].sum().backward()
    assert kept.double().mean() == pytest.approx(0.7, abs=0.02)
    assert torch.equal(dropped[kept], t[kept])
    assert torch.equal(t.grad, kept.float())
    assert torch.equal(dropout.eval()(t), t)


@pytest.mark.parametrize(("share", "expected"), [(None, 0.1), (0.4, 0.4), (0, 0)])
def test_input_dropout_silences_pixels_and_moves_none(share, expected):
    samples = lab.Samples(torch.full((64, 50), 0.5), torch.arange(64) % 2)
    data, seen = lab.Dataset("grey", samples, samples, Legend("pixels")), []
    network = lab.new_network(data, architecture((4,)))
    network[0].register_forward_pre_hook(lambda code, given: seen.append(given[0]) if code.training else None)
    lab.train(data, network, lab.Recipe(epochs=1, input_dropout=share))
    assert set(seen[-1].unique().tolist()) <= {0, 0.5}
    assert (seen[-1] == 0).double().mean() == pytest.approx(expected, abs=0.03)


def test_label_smoothing_is_that_of_torch_and_takes_a_silent_rival():
    times, labels = torch.rand(9, 4).double(), torch.randint(3, (9,))
    expected = nn.functional.cross_entropy(-times / 0.2, labels, label_smoothing=0.3)
    torch.testing.assert_close(fs.first_spike_loss(times, labels, 0.2, label_smoothing=0.3), expected)
    times[:, 3] = math.inf
    fs.first_spike_loss(times.requires_grad_(), labels, label_smoothing=0.3).backward()
    assert times.grad.isfinite().all()


def test_an_output_that_is_silent_on_its_own_class_is_revived():
    layer = fs.SpikeLayer.from_values([[4.0, -1], [4, -1]], [1, 1])
    t, optimizer = (
        torch.tensor([[0, math.inf], [math.inf, 0]]).double(),
        torch.optim.Adam(layer.parameters(), 0.1),
    )
    for _ in range(60):
        optimizer.zero_grad()
        fs.first_spike_loss(layer(t), [0, 1], network=layer).backward()
        optimizer.step()
    assert fs.first_spike_accuracy(layer(t), [0, 1]) == 1


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("rate", [0.001, 0.01])
def test_default_layers_learn_in_a_plain_loop(signed, rate):
    images = np.kron(load_digits().images / 16, np.ones((3, 3)))
    t, labels = fs.latency_code(torch.tensor(images).flatten(1).float()), torch.tensor(load_digits().target)
    network = nn.Sequential(fs.SpikeLayer(576, 300, signed=signed), fs.SpikeLayer(300, 10, signed=signed))
    optimizer = torch.optim.Adam(network.parameters(), rate)
    for rows in torch.randint(1400, (160, 64)):
        optimizer.zero_grad()
        fs.first_spike_loss(network(t[rows]), labels[rows]).backward()
        optimizer.step()
    assert fs.first_spike_accuracy(network(t[1400:]), labels[1400:]) > 0.7


@pytest.mark.parametrize("shape", [(1, 9, 8), (9, 8), (3, 6, 4), (6, 4, 3), (72,), (2, 1, 36)], ids=str)
@pytest.mark.parametrize("text", ["4", "4x2/2, Pool, 3×5", "pool-5x1"])
def test_the_twin_has_the_same_sizes(shape, text):
    options = {"convolutions": text, "image_shape": shape}
    ours, twin = (fs.classifier(72, [7], 3, model=model, **options) for model in ("all-spiking", "relu"))
    shapes = [[tuple(weight.shape) for weight in one.parameters() if weight.ndim > 1] for one in (ours, twin)]
    assert shapes[0] == shapes[1]
    assert shapes[0][0][1] == {(3, 6, 4): 3, (6, 4, 3): 3, (2, 1, 36): 2}.get(shape, 1)
    assert ours(torch.rand(5, 72)).shape == twin(torch.rand(5, 72)).shape == (5, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"convolutions": "4"}, "image_shape"),
        ({"convolutions": "4", "image_shape": (3, 3)}, "of product 16"),
        ({"convolutions": "4,max", "image_shape": (4, 4)}, "holds 'max'"),
        ({"convolutions": "0", "image_shape": (4, 4)}, "holds '0'"),
        ({"convolutions": "pool,pool,pool", "image_shape": (4, 4)}, "away to nothing"),
        ({"convolutions": "99999,99999", "image_shape": (4, 4)}, "the limit is"),
        ({"convolutions": "4", "image_shape": (4, 4), "model": "spiking"}, "all-spiking"),
        ({"encoder": 5}, "no encoder"),
        ({"normalize": True, "tau_mem": 1}, "or leak with normalisation"),
        ({"init": "gaussian"}, "no init 'gaussian'"),
        ({"input_kind": "pixels", "calibration": 255 * torch.rand(4, 16)}, "which pixels cannot"),
        ({"calibration": torch.zeros(4, 16)}, "no spike reaches"),
    ],
)
def test_a_network_that_cannot_be_built_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fs.classifier(16, [4], 2, **{"model": "all-spiking"} | options)


def test_the_commands_train_predict_and_count(run, tmp_path):
    path, data = tmp_path / "a.safetensors", ("--data", "digits")
    small = "--convolutions", "4,pool", "--width", 12, "--epochs", 2, "--shift", 1, "--out", path
    trained = json.loads(
        run("train", *data, "--model", "all-spiking", *small, "--spike-cost", 0.1, "--json")[1]
    )
    predicted = json.loads(run("predict", path, *data, "--json")[1])
    assert (predicted["outputs"], predicted["accuracy"]) == ("times", trained["test_accuracy"])
    assert predicted["spikes_per_neuron"] == trained["spikes_per_neuron"] > 0
    firsts = [min(time for time in one["outputs"] if time is not None) for one in predicted["predictions"]]
    assert predicted["decision_time"] == trained["decision_time"] == sorted(firsts)[(len(firsts) - 1) // 2]
    assert "hidden spikes" in run("predict", path, *data)[1]
    assert json.loads(run("regions", "line", path, *data, "--between", 0, 1, "--json")[1])["mean"] > 10
    assert run("train", *data, "--model", "relu", *small)[0] == 0
    assert "convolution" in run("inspect", path)[1]


def test_arrays_of_images_and_tables_take_convolutions(run, tmp_path):
    images, labels = (
        np.random.default_rng(0).integers(256, size=(40, 6, 6, 3), dtype=np.uint8),
        np.arange(40) % 2,
    )
    np.savez(tmp_path / "images.npz", x=images, y=labels)
    np.savez(tmp_path / "table.npz", x=images.reshape(40, -1), y=labels)
    train = (
        "train",
        "--model",
        "all-spiking",
        "--convolutions",
        2,
        "--depth",
        0,
        "--epochs",
        1,
        "--out",
        tmp_path / "a.json",
    )
    assert run(*train, "--data", tmp_path / "images.npz")[0] == 0
    assert "--image-shape" in run(*train, "--data", tmp_path / "table.npz")[2]
    assert run(*train, "--data", tmp_path / "table.npz", "--image-shape", "6 X 6 X 3")[0] == 0


def test_a_sweep_of_both_kinds(tmp_path):
    settings = {
        "data": "digits",
        "model": ["all-spiking", "relu"],
        "width": 6,
        "epochs": 1,
        "train_samples": 256,
    }
    sweep = run_sweep(grid(settings | {"convolutions": "3,pool", "lines": 1}), tmp_path, Workers(1))
    ours, twin = (entry.rows()[-1] for entry in sweep.entries)
    assert (ours["status"], twin["status"]) == ("done", "done")
    assert min(ours["exact_regions"], twin["exact_regions"]) > 1
    assert 0 < ours["spikes_per_neuron"] < 1
    assert twin["spikes_per_neuron"] is None
