"""A converted network learns as its source does, also under the limits of hardware."""

import copy
from dataclasses import replace

import pytest
import torch
from convertible import IMAGE, images, made
from torch import nn

import firstspike as fs
from firstspike import lab
from firstspike._modules.converted import ConvertedNeurons
from firstspike._modules.hardware import Hardware, quantize
from firstspike.deploy import from_relu, resize_windows, tolerance
from firstspike.network import build, describe, with_spike_share
from firstspike.network._initialization import calibrate_normalization


def layers_of(spiking):
    return [one for one in spiking if isinstance(one, ConvertedNeurons)]


def after_steps(network, x, rate=0.03):
    optimizer = torch.optim.Adam(network.train().parameters(), rate, eps=1e-4)
    for batch in x.split(8):
        optimizer.zero_grad()
        (network(batch).flatten(1) - 1).square().mean().backward()
        optimizer.step()
    return network.eval()


@pytest.fixture(scope="module")
def digits():
    return lab.load_data("digits")


@pytest.fixture(scope="module")
def dense(digits):
    return lab.train(digits, lab.Architecture((32, 32), "relu"), lab.Recipe(epochs=6)).network


@pytest.fixture(scope="module")
def convolutional(digits):
    architecture = lab.Architecture((), "relu", convolutions="8,res,pool")
    return lab.train(digits, architecture, lab.Recipe(epochs=4)).network


@pytest.mark.parametrize("name", ["projected", "preactivated", "inverted"])
def test_any_optimiser_takes_the_sources_steps_also_after_a_file(name, tmp_path):
    relu, x = made(name), images(32)
    fs.save(spiking := from_relu(relu, calibration=x), tmp_path / "a.safetensors")
    before, expected = relu(x), after_steps(relu, x)(x)
    assert (expected - before).abs().max() > 0.01
    for network in (spiking, fs.load(tmp_path / "a.safetensors")):
        torch.testing.assert_close(after_steps(network, x)(x), expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize("windows", ["fixed", "adaptive"])
def test_a_network_from_a_box_takes_them_too(windows, tmp_path):
    sizes = (72, 6), (6, 6), (6, 2)
    relu = nn.Sequential(nn.Flatten(), *(one for size in sizes for one in (nn.Linear(*size), nn.ReLU())))
    relu, x = relu.double(), images(32)
    fs.save(from_relu(relu, [0, 1], windows=windows), tmp_path / "a.json")
    spiking = after_steps(fs.load(tmp_path / "a.json"), x)
    torch.testing.assert_close(spiking(x), after_steps(relu, x)(x), rtol=0, atol=1e-7)


@pytest.mark.parametrize("name", ["residual", "concatenated", "padded", "pooled first"])
def test_the_quick_training_pass_is_that_of_the_neurons(name):
    quick, x = from_relu(made(name), calibration=images(40)), images(8)
    results = []
    # A network that clips trains on its neurons' own crossings.
    for network in (resize_windows(quick, 3, clip=True), quick):
        (outputs := network.train()(x)).square().sum().backward()
        results.append([outputs, *(one.grad for one in network.parameters() if one.requires_grad)])
    torch.testing.assert_close(*results, rtol=1e-7, atol=1e-7)


def test_windows_follow_activations_that_grow():
    relu = nn.Sequential(nn.Flatten(), nn.Linear(72, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU()).double()
    for parameter in relu.parameters():
        parameter.data = parameter.data.abs() / 100
    x = images(64)
    spiking = from_relu(relu, calibration=x)
    unit = spiking[2].code.unit.clone()
    torch.testing.assert_close(after_steps(spiking, x, 0.01)(x), after_steps(relu, x, 0.01)(x))
    assert (spiking[2].code.unit > 10 * unit).all()


@pytest.mark.parametrize(("kind", "box"), [("dense", None), ("dense", [0, 1]), ("convolutional", None)])
def test_one_more_epoch_at_the_default_rate(request, digits, kind, box):
    relu, recipe = copy.deepcopy(request.getfixturevalue(kind)), lab.Recipe(epochs=1)
    spiking = from_relu(relu, box, calibration=None if box else digits.train.x[:100])
    expected = lab.train(digits, relu, recipe).accuracy
    assert expected > 0.93
    assert lab.train(digits, spiking, recipe).accuracy == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("suffix", [".json", ".safetensors"])
def test_rounded_weights_keep_their_currents(digits, convolutional, suffix, tmp_path):
    spiking, x = from_relu(convolutional, calibration=digits.train.x[:100]), digits.test.x[:40]
    trained = lab.train(digits, spiking, lab.Recipe(epochs=0, weight_bits=8))
    assert trained.accuracy == pytest.approx(lab.accuracy(convolutional, digits.test), abs=0.01)
    fs.save(spiking, tmp_path / f"a{suffix}")
    loaded = fs.load(tmp_path / f"a{suffix}")
    torch.testing.assert_close(loaded(x).float(), spiking(x), rtol=0, atol=1e-3)
    for layer in layers_of(loaded):
        levels = layer.weight / layer.weight.abs().max() * 127
        torch.testing.assert_close(levels, levels.round(), rtol=0, atol=1e-3)
        assert len(layer.threshold.unique()) == 1


def test_rounding_leaves_inputs_at_rest_as_they_were():
    spiking = from_relu(made("residual"), calibration=images(20))
    rounded = copy.deepcopy(spiking)
    quantize(rounded, 3)
    for exact, coarse in zip(layers_of(spiking), layers_of(rounded), strict=True):
        at_rest = exact.rest[None, :, None, None].expand(1, -1, 3, 3)
        exact.deadline = coarse.deadline = None
        assert not torch.allclose(exact.weight, coarse.weight)
        torch.testing.assert_close(coarse(at_rest), exact(at_rest))


def test_a_layer_that_needs_no_rounding_keeps_its_code_for_the_rounded_ones():
    spiking, x = from_relu(made("averages"), calibration=images(20)), 1.5 * images(8)
    quantize(spiking, 8)
    before = spiking(x)
    calibrate_normalization(spiking, x)
    assert torch.equal(spiking(x), before)


def test_convolutions_keep_the_statistics_with_which_they_learned():
    spiking, x = from_relu(made("residual"), calibration=images(20)), images(8) / 2
    before = spiking(x)
    calibrate_normalization(spiking, x)
    assert torch.equal(spiking(x), before)


def test_training_under_the_limits_of_hardware_helps_there(digits, dense):
    spiking = from_relu(dense, calibration=digits.train.x[:100])
    limits = {"weight_bits": 2, "time_step": 0.1, "jitter": 0.01}

    def on_hardware():
        quantize(rounded := copy.deepcopy(spiking), 2)
        with Hardware(time_step=0.1, jitter=0.01).running(rounded):
            return lab.accuracy(rounded, digits.test)

    before = on_hardware()
    lab.train(digits, spiking, lab.Recipe(epochs=4, **limits))
    assert on_hardware() > max(before + 0.03, 0.88)


def test_tolerance_measures_a_converted_network(digits, dense):
    spiking = from_relu(dense, calibration=digits.train.x[:100], window=1.5)
    levels = {"weight_bits": [2, 8], "time_step": [0.01], "jitter": [0.001], "mismatch": [0.5]}
    result = tolerance(spiking, digits.test.x, digits.test.labels, trials=1, **levels)
    for name in ("weight_bits", "time_step", "jitter"):
        assert result.curves[name].mean[-1] == pytest.approx(result.exact, abs=0.015)


def test_a_cost_on_spikes_saves_them(digits, convolutional):
    spiking, x = from_relu(convolutional, calibration=digits.train.x[:100]), digits.test.x[:20]
    before = fs.deploy.count_spikes(spiking, x).early_per_neuron
    assert with_spike_share(spiking, x)[1].item() == pytest.approx(before, abs=1e-3)
    recipe = lab.Recipe(epochs=3, batch_size=64, learning_rate=0.003, spike_cost=2)
    assert lab.train(digits, spiking, recipe).accuracy > 0.93
    assert with_spike_share(spiking, x)[1] < 0.7 * before


def test_certified_training_reaches_the_sources_parameters():
    spiking, x = from_relu(made("residual"), calibration=images(20)).train(), images(4)
    small, large = (lab.certified_loss(spiking, x, [0, 1, 2, 0], radius) for radius in (1e-9, 1e-3))
    torch.testing.assert_close(
        small, nn.functional.cross_entropy(spiking(x), torch.tensor([0, 1, 2, 0])), rtol=1e-3, atol=0
    )
    assert large > 1.1 * small
    large.backward()
    assert layers_of(spiking)[0].source.steps[0].weight.grad.any()


def test_what_would_fall_apart_is_refused(digits, dense):
    adaptive, fixed = (from_relu(dense, [0, 1], windows=kind) for kind in ("adaptive", "fixed"))
    with pytest.raises(ValueError, match="adaptive windows need exact weights"):
        lab.train(digits, adaptive, lab.Recipe(epochs=1, weight_bits=8))
    released = replace(
        describe(nn.Sequential(nn.Linear(64, 4), fs.SpikeLayer(4, 10))), box=describe(fixed).box
    )
    for description in (describe(fixed), released):
        with pytest.raises(ValueError, match="Convert the ReLU network again"):
            lab.train(digits, build(description), lab.Recipe(epochs=1))


def test_computed_values_refuse_a_write():
    layer = layers_of(from_relu(made("averages"), [0, 1], input_shape=IMAGE))[0]
    for write in (lambda: layer.weight.mul_(2), lambda: layer.assign(threshold=layer.threshold + 1)):
        with torch.no_grad(), pytest.raises(ValueError, match=r"parameters of its \.source"):
            write()
