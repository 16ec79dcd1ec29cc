"""Converted networks in a simulator, and read back from NIR."""

import pytest
import torch
from convertible import images, made

import firstspike as fs
from firstspike import lab


@pytest.mark.parametrize("simulator", ["snntorch", "norse"])
def test_a_trained_residual_network_decides_alike_in_a_simulator(simulator, trained):
    relu, x = trained
    export = fs.to_nir(fs.from_relu(relu, calibration=x, window=1.25), 1 / 128)
    replay = export.replay(export.stimulus(x[:8]), simulator)
    expected = relu(x[:8]).detach().double()
    assert replay.most_spikes == 1
    assert torch.equal(replay.decisions, expected.argmax(1))
    assert (export.decode(replay.times) - expected).abs().max() < 0.1 * expected.abs().max()


@pytest.fixture(scope="module")
def trained():
    digits = lab.load_data("digits")
    architecture = lab.Architecture((), "relu", convolutions="4,pool,res")
    return lab.train(digits, architecture, lab.Recipe(epochs=4)).network, digits.test.x


@pytest.mark.parametrize(
    ("name", "options"), [("projected", {"window": 1.25}), ("averages", {"window": 0.5, "clip": True})]
)
def test_padding_pooling_and_clipping_are_simulated_and_read_back(name, options, tmp_path):
    x = images(3)
    spiking = fs.from_relu(made(name), calibration=x, **options)
    export = fs.to_nir(spiking, 1 / 128)
    replay = export.replay(export.stimulus(x))
    assert replay.most_spikes == 1
    assert (export.decode(replay.times) - spiking(x)).abs().max() < 0.1 * spiking(x).abs().max()
    assert max(list(replay.errors.values())[:-1]) < 6
    export.save(tmp_path / "a.nir")
    torch.testing.assert_close(fs.load(tmp_path / "a.nir")(x), spiking(x), rtol=0, atol=1e-4)


def test_the_default_step_divides_the_window():
    assert fs.to_nir(fs.from_relu(made("residual"), calibration=images(3))).step == 1 / 256
