import copy
import inspect
import math
from typing import get_args

import pytest
import torch

from firstspike import SpikeLayer, causal_sets, classifier
from firstspike.network import Rescale
from firstspike.network._initialization import Init, switching_thresholds


def spiking(network):
    return [layer for layer in network if isinstance(layer, SpikeLayer)]


@pytest.mark.parametrize("init", get_args(Init))
@pytest.mark.parametrize("options", [{}, {"shared": True}, {"signed": True, "delays": True}])
def test_every_init_gives_finite_logits_and_gradients(init, options):
    x = torch.randn(32, 6)
    network = classifier(6, [8, 7, 5], 3, init=init, calibration=x, **options)
    logits = network(x.view(4, 8, 6))
    logits.square().sum().backward()
    assert logits.shape == (4, 8, 3)
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize("init", ["balanced", "lognormal"])
def test_the_twin_has_as_many_parameters(init):
    twins = [classifier(6, [8, 5], 3, encoder=7, model=model, init=init) for model in ("spiking", "relu")]
    assert len({sum(parameter.numel() for parameter in twin.parameters()) for twin in twins}) == 1


def test_a_deep_network_starts_by_passing_its_input_on():
    x = torch.randn(512, 32)
    network = classifier(32, [32] * 8, 2, calibration=x).eval()
    first, last = network[:3](x), network[:-1](x)
    assert torch.corrcoef(torch.cat([first, last], 1).T).diagonal(32).mean() > 0.8
    assert all(layer.weight.min() > 0 for layer in spiking(network))


@pytest.mark.parametrize(
    ("options", "paces"),
    [({}, [1, 0.25, 1, 0.25]), ({"shared": True}, [1] * 4), ({"init": "lognormal"}, [1] * 4)],
)
def test_only_square_balanced_layers_after_the_first_are_relays(options, paces):
    assert [layer.pace for layer in spiking(classifier(3, [6, 6, 5, 5], 2, **options))] == paces


def test_a_used_classifier_is_restored_from_its_state_and_copies_cleanly():
    x = torch.randn(32, 6)
    used, new = (classifier(6, [8, 8], 3, delays=True) for _ in range(2))
    used(x).square().mean().backward()
    torch.optim.SGD(used.parameters(), 0.1).step()
    new.load_state_dict(used.state_dict())
    assert torch.equal(new.eval()(x), used.eval()(x))
    torch.testing.assert_close(copy.deepcopy(used).double()(x), used(x).double(), rtol=1e-4, atol=1e-4)


def test_the_distributions_are_the_papers():
    def draw(init):
        return spiking(classifier(9, 300, 2, init=init, calibration=torch.randn(8, 9)).requires_grad_(False))[
            0
        ]

    for init, spread in (("lognormal", 0.5), ("calibrated", 1.5)):
        logarithm = draw(init).weight.log()
        assert (logarithm.mean(), logarithm.std()) == pytest.approx((-(spread**2) / 2, spread), abs=0.02)
    torch.testing.assert_close(draw("unit-calibrated").weight.sum(1), torch.ones(300))
    gaussian = draw("gaussian")
    assert (gaussian.weight.mean(), gaussian.weight.std()) == pytest.approx((0, 0.5), abs=0.01)
    assert gaussian.threshold.log().aminmax() == pytest.approx((-math.log(4), math.log(4)), abs=0.05)


@pytest.mark.parametrize("delays", [False, True])
def test_causal_sets_grow_at_the_switching_thresholds(delays):
    layer, t, sizes = SpikeLayer(7, 6, delays=delays).double(), torch.randn(1, 7).double(), torch.arange(1, 7)
    (threshold,) = switching_thresholds(layer, t, sizes)
    for factor, extra in ((1 - 1e-9, 0), (1 + 1e-9, 1)):
        layer.assign(threshold=threshold * factor)
        assert torch.equal(causal_sets(layer, t[0])[0].sum(1), sizes + extra)


def test_calibration_spreads_causal_sets_and_rescales_each_layer():
    x = torch.randn(200, 10)
    network = classifier(10, [32, 32], 2, init="calibrated", calibration=x)
    for mask in causal_sets(network, x):
        sizes = mask.sum(-1).float().median(0).values
        assert (sizes - torch.linspace(1, 31, 32)).abs().mean() < 1.5
    assert sum(isinstance(layer, Rescale) for layer in network) == 2
    torch.testing.assert_close(network[:-1](x).std(0, correction=0), torch.ones(32))


@pytest.mark.parametrize(
    ("widths", "options", "message"),
    [
        ([], {}, "depth"),
        ([4, 0], {}, "width"),
        (10**6, {}, "limit"),
        (4, {"model": "gelu"}, "model"),
        (4, {"init": "he"}, "init must be one of"),
        (4, {"init": "calibrated"}, "calibration"),
        (4, {"calibration": torch.ones(5, 2)}, "calibration has shape"),
        (4, {"dropout": 1}, "dropout"),
    ],
)
def test_bad_arguments_are_named(widths, options, message):
    with pytest.raises(ValueError, match=message):
        classifier(3, widths, 2, **options)


MODELS = {
    "spiking": {},
    "gaussian": {"init": "gaussian"},
    "all-spiking": {"model": "all-spiking"},
    "shallow": {"model": "all-spiking", "widths": []},
    "relu": {"model": "relu"},
    "bare relu": {"model": "relu", "encoder": 0},
    "convolved relu": {"model": "relu", "convolutions": "2", "image_shape": (4, 4)},
}
OPTIONS = {
    "encoder": 7,
    "init": "lognormal",
    "shared": True,
    "delays": True,
    "deadline": 9.0,
    "tau_mem": 5.0,
    "tau_syn": 5.0,
    "dropout": 0.5,
    "convolutions": "3",
    "image_shape": (1, 2, 8),
    "input_kind": "times",
}


def test_every_option_is_tried():
    others = {"inputs", "widths", "classes", "model", "calibration", "signed", "normalize"}
    assert inspect.signature(classifier).parameters.keys() - others == OPTIONS.keys()


@pytest.mark.parametrize("model", MODELS)
def test_an_option_takes_effect_or_is_refused_by_name(model):
    def made(**option):
        torch.manual_seed(0)
        try:
            network = classifier(16, classes=3, **{"widths": 5} | MODELS[model] | option)
        except ValueError as error:
            return str(error)
        return repr(network), [one.tolist() for one in network.state_dict().values()]

    for name, value in OPTIONS.items():
        found = made(**{name: value})
        assert name in found if isinstance(found, str) else found != made(), name
    for name in ("signed", "normalize"):
        on, off = made(**{name: True}), made(**{name: False})
        assert on != off, name
        assert all(name in one for one in (on, off) if isinstance(one, str))


def test_an_all_spiking_network_is_never_signed_against_the_users_wish():
    with pytest.raises(ValueError, match="all-spiking model takes no signed=False"):
        classifier(4, 3, 2, model="all-spiking", signed=False)


def test_calibration_reaches_the_normalisation_of_a_twin_without_an_encoder():
    x = 5 + torch.randn(64, 16)
    network = classifier(16, 5, 3, **MODELS["convolved relu"], normalize=True, calibration=x).eval()
    assert torch.nn.Sequential(*network)[:3](x).mean((0, 2, 3)).abs().max() < 1e-3
