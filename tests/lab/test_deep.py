"""Training networks of steady layers."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import firstspike as fs
from firstspike import lab
from firstspike.lab import Architecture, Recipe
from firstspike.network import TimeNorm

RESIDUAL = Architecture((), "all-spiking", convolutions="16,pool,res,32,global")
SHORT = Recipe(epochs=3, batch_size=32)


@pytest.fixture(scope="module")
def digits():
    return lab.load_data("digits")


def normalizes(network):
    return any(isinstance(module, TimeNorm) for module in network.modules())


def test_a_deep_stack_learns_in_its_later_layers_too(digits):
    architecture = Architecture((32,) * 8, "all-spiking", normalize=True)
    frozen = lab.new_network(digits, architecture)
    frozen[2:].requires_grad_(False)
    accuracy, weight = lab.train(digits, architecture, SHORT).accuracy, frozen[2].weight.clone()
    assert accuracy > max(0.9, lab.train(digits, frozen, SHORT).accuracy + 0.05)
    assert torch.equal(frozen[2].weight, weight)


@pytest.mark.parametrize("hardware", [{}, {"weight_bits": 4}, {"time_step": 0.004, "spike_cost": 0.1}])
def test_a_residual_network_learns_and_its_file_scores_the_same(digits, tmp_path, hardware):
    result = lab.train(digits, RESIDUAL, Recipe(epochs=3, batch_size=32, **hardware))
    fs.save(result.network, path := tmp_path / "network.safetensors")
    saved = fs.load(path)
    assert lab.accuracy(saved, digits.test) == result.accuracy > 0.9
    if "weight_bits" in hardware:
        layers = [one for one in saved if isinstance(one, fs.SteadyConv2d | fs.SteadyLayer)]
        assert max(len(one.weight.unique()) for one in layers) <= 15


@pytest.mark.parametrize(
    ("architecture", "bits"), [(RESIDUAL, None), (RESIDUAL, 4), (replace(RESIDUAL, model="relu"), None)]
)
def test_an_interrupted_run_ends_as_a_whole_one(digits, tmp_path, architecture, bits):
    def stop(*_):
        raise KeyboardInterrupt

    settings = (
        replace(digits, train=digits.train.subset(slice(256))),
        architecture,
        Recipe(epochs=2, flip=True, weight_bits=bits),
    )
    with pytest.raises(KeyboardInterrupt):
        lab.train(*settings, checkpoint=tmp_path / "run", on_epoch=stop)
    resumed, whole = lab.train(*settings, checkpoint=tmp_path / "run"), lab.train(*settings)
    assert resumed.resumed_after == 1
    assert torch.equal(resumed.network(digits.test.x), whole.network(digits.test.x))


def test_a_module_that_takes_only_images_gets_them(digits):
    torch.manual_seed(0)
    layers = fs.SteadyConv2d(1, 8, 3, lag=3), nn.Flatten(), fs.SteadyLayer(8 * 6 * 6, 10)
    network = nn.Sequential(fs.LatencyCode(), *layers)
    assert lab.train(digits, network, SHORT).accuracy == lab.accuracy(network, digits.test) > 0.9


def test_convolutions_are_normalised_unless_an_option_rules_it_out(digits):
    def network(**options):
        return lab.new_network(digits, Architecture((8,), "all-spiking", **options))

    assert normalizes(network(convolutions="4"))
    for options in ({"normalize": False}, {"tau_mem": 1}, {"delays": True}, {"deadline": 9}):
        assert not normalizes(network(convolutions="4", **options))
        with pytest.raises(ValueError, match="res needs normalisation"):
            network(convolutions="4,res", **options)
    assert not normalizes(network())


@pytest.mark.parametrize("hardware", [{"time_step": 0.05}, {"mismatch": 0.1}])
def test_coarse_hardware_gets_steady_layers_only_on_request(digits, hardware):
    def trained(**options):
        architecture = Architecture((8,), "all-spiking", **options)
        return lab.train(digits, architecture, Recipe(epochs=0, **hardware)).network

    assert not normalizes(trained(convolutions="4"))
    assert normalizes(trained(convolutions="4", normalize=True))
    assert normalizes(trained(convolutions="4,res"))
