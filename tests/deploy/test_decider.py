"""One rule names the class, in predictions, scores, certificates and tolerances alike."""

import math

import numpy as np
import pytest
import torch
from torch import nn

import firstspike as fs
from firstspike import deploy, lab
from firstspike._graph.decider import NO_CLASS, Decider
from firstspike._graph.legend import Legend, set_legend
from firstspike.lab._data.dataset import Inputs, Samples

INF = math.inf


@pytest.mark.parametrize("make", [np.array, torch.tensor])
@pytest.mark.parametrize(
    ("decider", "outputs", "classes"),
    [
        (Decider(3), [[1.0, 3, 2], [3, 3, 2], [1, math.nan, 2]], [1, NO_CLASS, NO_CLASS]),
        (Decider(2, True, True), [[1.0, 2], [INF, 2], [2, 2], [INF, INF]], [0, 1, NO_CLASS, NO_CLASS]),
        (Decider(2, False, True), [[INF, 2], [INF, INF]], [0, NO_CLASS]),
        (Decider(1), [[1e-30], [0.0], [-1.0], [math.nan]], [1, 0, 0, NO_CLASS]),
        (Decider(1, after_sigmoid=True), [[0.6], [0.5], [0.4]], [1, 0, 0]),
        (Decider(1, smallest_wins=True), [[1.0], [0.0], [-1.0]], [0, 0, 1]),
        (Decider(1, True, True), [[1.0], [-1.0], [INF]], [0, 0, NO_CLASS]),
    ],
)
def test_the_rule_for_arrays_and_tensors(make, decider, outputs, classes):
    found = decider.classes(make(outputs))
    assert type(found) is type(make(outputs))
    assert found.tolist() == classes


class Squashed(nn.Module):
    def forward(self, x):
        return torch.sigmoid(x).clone()


def one_logit(*end):
    """A network whose logit is above zero on half of the samples, with those samples and their classes."""
    torch.manual_seed(0)
    network, x = nn.Sequential(fs.SpikeLayer(4, 8), nn.Linear(8, 1)).eval(), torch.rand(20, 4)
    with torch.no_grad():
        network[1].bias -= network(x).mean()
        return nn.Sequential(*network, *end).eval(), x, (network(x)[:, 0] > 0).long()


ENDS = pytest.mark.parametrize("end", [(), (nn.Sigmoid(),), (Squashed(),), (nn.LeakyReLU(0.5),)], ids=str)


@ENDS
def test_one_logit_has_a_finite_radius_that_holds(end):
    network, x, labels = one_logit(*end)
    radius, found = fs.jitter_radius(network, x), deploy.find_counterexamples(network, x)
    assert ((radius > 0) & (radius < found.radius) & found.radius.isfinite()).all()
    logit = network[:2]
    assert ((logit(x + found.shifts.float())[:, 0] > 0) != labels).all()
    for _ in range(20):
        moved = x + radius[:, None].float() * torch.randn_like(x).sign()
        assert ((logit(moved)[:, 0] > 0) == labels).all()


def test_the_radius_of_one_logit_is_its_distance_from_zero():
    network = nn.Sequential(fs.SpikeLayer.from_values([[1]], [1]), nn.Linear(1, 1), nn.Sigmoid()).double()
    nn.init.constant_(network[1].weight, 2), nn.init.constant_(network[1].bias, -3)
    radii = fs.jitter_radius(network.eval(), [[0.0], [0.5], [0.75]])
    assert radii.tolist() == pytest.approx([0.5, 0, 0.25], rel=1e-5)


@ENDS
@pytest.mark.parametrize("stored", [False, True])
def test_every_score_of_one_logit_counts_two_classes(end, stored, tmp_path):
    network, x, labels = one_logit(*end)
    assert 5 < labels.sum() < 15
    if stored:
        fs.save(network, tmp_path / "network.safetensors")
        network = fs.load(tmp_path / "network.safetensors")
    predictions = lab.predict(network, Inputs("samples", x, labels))
    assert predictions.classes.tolist() == labels.tolist()
    assert predictions.class_names == ("0", "1")
    assert lab.accuracy(network, Samples(x, labels)) == 1
    assert deploy.certify(network, x, labels, search=False).certified_accuracy(0) == 1
    assert deploy.certify(network, x, 1 - labels, search=False).certified_accuracy(0) == 0
    one_level = {"weight_bits": [8], "time_step": [0.1], "jitter": [0.1], "mismatch": [0.1]}
    assert deploy.tolerance(network, x, labels, **one_level, trials=1).exact == 1


@pytest.mark.parametrize(
    ("names", "shown"), [(("well", "ill"), ("well", "ill")), (("ill",), ("not ill", "ill"))]
)
def test_one_logit_names_both_classes(names, shown, tmp_path):
    network, x, _ = one_logit(nn.Sigmoid())
    set_legend(network, Legend(class_names=names))
    fs.save(network, tmp_path / "network.json")
    predictions = lab.predict(fs.load(tmp_path / "network.json"), Inputs("samples", x, None))
    assert predictions.class_names == shown
    predictions.save(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[0].endswith("prediction,logit ill")


def test_a_tie_is_wrong_in_every_score():
    network, x, labels = (
        nn.Sequential(nn.Linear(2, 2), nn.ReLU()).eval(),
        torch.rand(4, 2),
        torch.zeros(4).long(),
    )
    nn.init.constant_(network[0].bias, -9)
    assert lab.accuracy(network, Samples(x, labels)) == 0
    assert lab.predict(network, Inputs("samples", x, labels)).accuracy == 0
