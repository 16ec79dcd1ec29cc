"""Training on the worst case of jitter."""

import math

import pytest
import torch
from models import Net
from torch import nn

import firstspike as fs
from firstspike import lab
from firstspike.deploy._jitter.worst_case import Disturbance, worst_outputs
from firstspike.lab import sweep


@pytest.fixture(scope="module")
def digits():
    return lab.load_data("digits")


def classifier(**options):
    return fs.classifier(36, [6], 3, calibration=torch.rand(32, 36), image_shape=(1, 6, 6), **options)


def own_module():
    def run(x, first, second, third):
        t = first(x)
        return third(torch.cat([torch.minimum(second(t), t + 3), 2 * t[:, :2] - 1], 1).clamp_(max=9))

    return Net(run, fs.SpikeLayer(36, 4), fs.SpikeLayer(4, 4, signed=True), fs.SpikeLayer(6, 3))


NETWORKS = {
    "decoder": lambda: fs.classifier(36, [6, 5], 3, signed=True, calibration=torch.rand(32, 36)),
    "delays": lambda: fs.classifier(36, [6], 3, model="all-spiking", delays=True),
    "leak": lambda: classifier(model="all-spiking", tau_mem=2, tau_syn=1, convolutions="2,pool"),
    "residual": lambda: classifier(model="all-spiking", convolutions="3,pool,res"),
    "graph": lambda: fs.SpikeGraph(36, [(0, 36), (1, 36), (36, 37), (2, 37), (3, 38), (4, 39)]),
    "own module": own_module,
}


@pytest.mark.parametrize("name", NETWORKS)
def test_the_worst_case_is_that_of_the_certificates_intervals(name):
    network, x = NETWORKS[name]().double().eval(), torch.rand(6, 36, dtype=torch.float64)
    smallest_wins, options = name != "decoder", {"every_neuron": name != "leak", "mismatch": 1e-5}
    scores = -network(x) if smallest_wins else network(x)
    radii, labels = fs.jitter_radius(network, x, linear=False, **options), scores.argmax(1)
    row = int(radii.argmax())
    for share in 0.99, 1.01:
        disturbance = Disturbance(share * float(radii[row]), **options)
        _, worst = worst_outputs(network, x[[row]], labels[[row]], disturbance, smallest_wins)
        rivals = torch.arange(3) != labels[row]
        lead = worst[0, labels[row]] - worst[0, rivals]
        assert bool(((-lead if smallest_wins else lead) > 0).all()) == (share < 1)

    lab.certified_loss(network.train(), x, labels, 1e-3).backward()
    gradients = [one.grad for one in network.parameters() if one.grad is not None]
    assert all(one.isfinite().all() for one in gradients)
    assert gradients[0].any()


@pytest.mark.parametrize("options", [{"model": "all-spiking"}, {"model": "spiking"}], ids=str)
def test_without_jitter_it_is_the_ordinary_loss(options):
    network, x, labels = (
        fs.classifier(36, [6, 6], 3, dropout=0.3, **options),
        torch.rand(9, 36),
        torch.arange(9) % 3,
    )
    torch.manual_seed(1)
    found = lab.certified_loss(network, x, labels, 0.0)
    torch.manual_seed(1)
    if options["model"] == "spiking":
        expected = nn.functional.cross_entropy(network(x), labels)
    else:
        expected = fs.first_spike_loss(network(x), labels, 0.05, network=network)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    ("architecture", "radius", "recipe"),
    [
        (lab.Architecture((48,), "all-spiking"), 0.1, {}),
        (
            lab.Architecture((48,), "all-spiking", tau_mem=2, tau_syn=1),
            0.05,
            {"weight_bits": 6, "time_step": 0.01},
        ),
        (lab.Architecture((32,)), 0.5, {}),
    ],
    ids=["all-spiking", "leaky", "encoder"],
)
def test_training_for_a_radius_proves_far_more(digits, architecture, radius, recipe):
    shares = []
    for jitter in 0.0, radius:
        trained = lab.train(
            digits, architecture, lab.Recipe(6, batch_size=64, certified_jitter=jitter, **recipe)
        )
        network, test = trained.network, digits.test
        chosen = (
            network(test.x).argmin(1) if architecture.model == "all-spiking" else network(test.x).argmax(1)
        )
        proved = fs.deploy.withstands(network, test.x, radius, linear=False) & (chosen == test.labels)
        shares.append(float(proved.double().mean()))
    assert shares[1] > shares[0] + 0.3


def test_convolutions_keep_plain_layers():
    architecture = lab.Architecture(model="all-spiking", convolutions="8,pool")
    assert architecture.suited_to(lab.Recipe(certified_jitter=0.1)).normalize is False


def test_a_new_network_starts_as_much_slower_as_its_temperature_is_higher(digits):
    def thresholds(widths, **recipe):
        trained = lab.train(digits, lab.Architecture(widths, "all-spiking"), lab.Recipe(0, **recipe))
        return trained.network[1].threshold[0].item()

    slowed = [thresholds(widths, certified_jitter=0.1) for widths in ((4,), (4, 4), (4,) * 5)]
    assert slowed == pytest.approx([factor * thresholds((4,)) for factor in (4, 8, 16)])
    assert thresholds((4,), certified_jitter=0.1, temperature=0.05) == thresholds((4,))


def test_refusals(digits):
    with pytest.raises(ValueError, match="no spiking layer"):
        lab.train(digits, lab.Architecture((8,), "relu"), lab.Recipe(1, certified_jitter=0.1))
    with pytest.raises(ValueError, match="certified_jitter"):
        lab.Recipe(certified_jitter=math.inf)
    x, layer = torch.rand(4, 3), fs.SpikeLayer(3, 3)
    with pytest.raises(ValueError, match="cannot bound gelu"):
        lab.certified_loss(nn.Sequential(layer, nn.GELU(), nn.Linear(3, 2)), x, [0] * 4, 0.1)
    with pytest.raises(ValueError, match="labels"):
        lab.certified_loss(layer, x, [0, 1, 2, 3], 0.1)
    inhibited = nn.Sequential(fs.SpikeLayer.from_values(torch.tensor([[1.0, -2]]), [1]), nn.Linear(1, 2))
    with pytest.raises(ValueError, match=r"could silence .* deadline"):
        lab.certified_loss(inhibited, torch.tensor([[0, 1.1]]), [0], 0.1)


def test_a_sweep_varies_the_radius(tmp_path):
    settings = {"data": "digits", "model": "all-spiking", "width": 8, "epochs": 1, "save": True}
    sweep.run_sweep(sweep.grid(settings | {"certified_jitter": [0.0, 0.1]}), tmp_path)
    thresholds = sorted(fs.load(path)[1].threshold.mean().item() for path in tmp_path.rglob("*.safetensors"))
    assert thresholds[-1] > 2 * thresholds[0]
