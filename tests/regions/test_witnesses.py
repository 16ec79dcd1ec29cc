"""Every witness holds in the module's own forward pass, alone and in a batch, in the module's own dtype."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import firstspike as fs

each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
UNIT_SQUARE = [[0, 1], [0, 1]]


def passes(network, dtype, witness):
    """The outputs of the points `[2, points, outputs]`: one at a time, and within a larger batch."""
    x = torch.tensor(witness.inputs, dtype=dtype).reshape(-1, witness.inputs.shape[-1])
    with torch.no_grad():
        alone, together = torch.cat([network(one[None]) for one in x]), network(x.repeat(9, 1))[-len(x) :]
    return torch.stack([alone, together]).double().numpy()


def classes_at(network, dtype, witness, gives_times):
    outputs = passes(network, dtype, witness)[:, 0]
    if gives_times:
        return set(np.where(np.isinf(outputs).all(1), -1, outputs.argmin(1)).tolist())
    return set(outputs.argmax(1).tolist())


def assert_ranges_hold(network, dtype, ranges):
    tolerance = 1e-9 if dtype == torch.float64 else 1e-3
    for bounds, witness in (ranges.low, ranges.at_low), (ranges.high, ranges.at_high):
        for outputs in passes(network, dtype, witness):
            np.testing.assert_allclose(outputs.diagonal(), bounds, tolerance, tolerance)


def assert_witnesses_hold(network, dtype, found, point, gives_times):
    assert_ranges_hold(network, dtype, found.output_ranges)
    tolerance, slope = 1e-9 if dtype == torch.float64 else 1e-3, found.lipschitz
    for witness in filter(None, (slope.witness, slope.jump)):
        for outputs in passes(network, dtype, witness):
            np.testing.assert_allclose(outputs, witness.outputs, tolerance, tolerance)
    assert slope.measured == pytest.approx(slope.steepest, rel=1e-6, abs=1e-9)
    if slope.jump:
        step = np.linalg.norm(np.diff(slope.jump.inputs, axis=0))
        assert not np.allclose(*slope.jump.outputs, rtol=0, atol=2 * slope.steepest * step)
    for winner, witness in found.class_shares.witnesses.items():
        assert classes_at(network, dtype, witness, gives_times) == {winner}
    other = found.nearest_other_decision(point)
    if other.witness:
        assert classes_at(network, dtype, other.witness, gives_times) == {other.other_class}
        assert other.other_class != other.own_class


@each_dtype
def test_the_lowest_output_where_a_jump_meets_the_rim(dtype):
    network = fs.load(Path(__file__).parents[1] / "stored" / "faults" / "witness.json").to(dtype)
    found = fs.regions.plane(network, [0, -0.5, 0, 1], [-1, 1, -1, -0.5], [-1, 1, -1, 0.5], UNIT_SQUARE)
    assert found.lipschitz.constant == np.inf
    assert_witnesses_hold(network, dtype, found, [0.3, 0.3], False)


def quantised(kind, rng):
    """Small whole weights, with which touches, jumps and tied classes are common."""

    def spiking(outputs, deadline=None):
        weight = rng.integers(-2, 4, (outputs, 4)).astype(float)
        return fs.SpikeLayer.from_values(weight, rng.integers(1, 4, outputs) / 2, deadline=deadline)

    def linear(outputs):
        layer = nn.Linear(4, outputs)
        layer.weight.data = torch.tensor(rng.integers(-1, 2, (outputs, 4))).float()
        layer.bias.data = torch.tensor(rng.integers(-1, 2, outputs) / 2).float()
        return layer

    return {
        "spiking": lambda: [spiking(4), spiking(3)],
        "coded": lambda: [fs.LatencyCode([-1] * 4, [1] * 4), spiking(4), spiking(3)],
        "relu": lambda: [linear(4), nn.ReLU(), linear(4), nn.ReLU(), linear(3)],
        "normalised": lambda: [nn.Linear(4, 4), nn.BatchNorm1d(4), spiking(4, 4.0), nn.Linear(4, 3)],
    }[kind]()


def search(network, dimensions, rng):
    origin, directions = rng.integers(-2, 3, 4) / 2, rng.integers(-2, 3, (dimensions, 4)) / 2
    directions[:, :dimensions] = np.eye(dimensions)
    if dimensions == 1:
        return fs.regions.line(network, origin, origin + directions[0])
    if dimensions == 2:
        return fs.regions.plane(network, origin, *directions, UNIT_SQUARE)
    return fs.regions.space_count(network, [[0, 1]] * dimensions, origin=origin, directions=directions)


@each_dtype
@pytest.mark.parametrize("dimensions", [1, 2, 3])
@pytest.mark.parametrize("kind", ["spiking", "coded", "relu", "normalised"])
def test_quantised_networks(kind, dimensions, dtype):
    for seed in (0, 1, 2, 3, 37, 69):
        assert_witnesses_of_seed_hold(kind, dimensions, dtype, seed)


def assert_witnesses_of_seed_hold(kind, dimensions, dtype, seed):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    network = nn.Sequential(*quantised(kind, rng)).to(dtype).eval()
    found = search(network, dimensions, rng)
    assert_witnesses_hold(network, dtype, found, rng.random(dimensions), kind in ("spiking", "coded"))


@each_dtype
@pytest.mark.filterwarnings("ignore:the final sigmoid")
@pytest.mark.parametrize("ending", [[], [nn.Sigmoid()]], ids=["logit", "sigmoid"])
@pytest.mark.parametrize("exact", [False, True])
def test_one_logit_means_two_classes(dtype, ending, exact):
    """The logit is `(t0 − 0.75) / 1024`, so flat that a sigmoid rounds it to one half near the boundary."""
    readout = nn.Linear(1, 1)
    readout.weight.data, readout.bias.data = torch.tensor([[1 / 1024]]), torch.tensor([-1.75 / 1024])
    network = nn.Sequential(fs.SpikeLayer.from_values([[1, 0]], [1]), readout, *ending).to(dtype).eval()
    boundary = 0.5 if ending else 0
    for found, point in (
        (fs.regions.line(network, [0, 0], [1, 0], exact=exact), [0.5]),
        (fs.regions.plane(network, [0, 0], [1, 0], [0, 1], UNIT_SQUARE, exact=exact), [0.5, 0.5]),
        (fs.regions.space(network, UNIT_SQUARE, exact=exact), [0.5, 0.5]),
    ):
        shares, other = found.class_shares, found.nearest_other_decision(point)
        assert shares.shares == pytest.approx([0.75, 0.25])
        assert (other.own_class, other.other_class, other.distance) == (0, 1, pytest.approx(0.25))
        for winner, witness in *shares.witnesses.items(), (1, other.witness):
            assert ((passes(network, dtype, witness) > boundary) == winner).all()
