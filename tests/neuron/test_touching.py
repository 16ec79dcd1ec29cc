"""A potential that peaks exactly at its threshold fires there, however its arrivals were rounded."""

from pathlib import Path

import numpy as np
import pytest
import torch
from neuron.test_spike_times import times_and_gradients

import firstspike as fs
from firstspike._graph.intervals import Arithmetic, Interval
from firstspike._graph.reading import describe
from firstspike.neuron import _chunked as chunked
from firstspike.neuron import _cpu as cpu
from firstspike.neuron import _operator as operator
from firstspike.neuron._touching import touching_margin

each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


@pytest.fixture(params=[cpu, chunked], ids=["kernels", "reference"])
def _each_backend(request, monkeypatch):
    monkeypatch.setattr(operator, "backend", lambda device: request.param)


def assert_fires_at_each_touch(dtype, delayed, others, points=201):
    """Three neurons touch at the arrival `s / 2`, and then fall, rest, or fall and cross later.

    Pairs of `others` come earlier and cancel, which takes the kernels through their blocks.
    """
    s = torch.linspace(0.003, 0.9, points, dtype=torch.float64)[:, None]
    early = (-torch.arange(others) / 16 - 1).repeat_interleave(2).expand(points, -1)
    t = torch.cat([0 * s - 0.5, -s / 2, s / 2, 0 * s + 2, early], 1) + 0.3
    weight = torch.tensor([[2.0, -1, -2, 0], [2, -1, -1, 0], [2, -1, -2, 5]])
    weight = torch.cat([weight, torch.tensor([1.0, -1]).repeat(3, others)], 1)
    delay = torch.full_like(weight, 0.25) if delayed else None
    times, of_times, *of_parameters = times_and_gradients(
        fs.spike_times, (t, weight, torch.ones(3), delay, None), dtype
    )
    torch.testing.assert_close(times, (s / 2 + 0.3 + 0.25 * delayed).expand(-1, 3).to(dtype))
    assert all(one.isfinite().all() for one in of_parameters)
    torch.testing.assert_close(of_times[:, 0], -2 * of_times[:, 1])
    assert of_times[:, 0].all()
    assert not of_times[:, 2:4].any()

    missed = fs.spike_times(t.to(dtype), weight, torch.ones(3) + 1e-4, delay)
    assert missed[:, :2].isinf().all()
    assert (missed[:, 2] > 2).all()


def assert_fires_at_each_leaky_touch(dtype, delayed, others, points=201):
    """With `z = exp(t)`, the potential `2·(1 − z₀/z) + 2·(1 − z₁/z)` is 1 at `z = 2·(z₀ + z₁)/3`."""
    z = torch.linspace(1, 1.9, points, dtype=torch.float64)[:, None]
    early = (-torch.arange(others) / 16 - 1).repeat_interleave(2).expand(points, -1)
    t = torch.cat([0 * z, z.log(), (2 * (1 + z) / 3).log(), early], 1).to(dtype)
    weight = torch.tensor([[2.0, 2, -4, *[1, -1] * others]])
    delay = torch.full_like(weight, 0.25) if delayed else None
    times = fs.spike_times(t, weight, [1], delay, tau_mem=1)
    torch.testing.assert_close(times, t[:, 2:3] + 0.25 * delayed)
    assert fs.spike_times(t, weight, [1 + 1e-4], delay, tau_mem=1).isinf().all()


@each_dtype
@pytest.mark.usefixtures("_each_backend")
@pytest.mark.parametrize("others", [0, 19, 23, 60])
@pytest.mark.parametrize("delayed", [False, True])
def test_a_touch_is_a_spike_and_a_near_miss_is_none(dtype, delayed, others):
    assert_fires_at_each_touch(dtype, delayed, others)
    assert_fires_at_each_leaky_touch(dtype, delayed, others)


def assert_follows_the_geometry(network, start, end, dtype, points):
    """At evenly spaced points, except those next to a breakpoint."""
    found, s = fs.regions.line(network, start, end), np.linspace(0, 1, points)
    s = s[abs(s[:, None] - [0, *found.breakpoints, 1]).min(1) > 1e-4]
    x, maps = start + s[:, None] * (end - start), map(found.affine_map, range(len(found.breakpoints) + 1))
    weight, bias = (np.array(part)[found.breakpoints.searchsorted(s)] for part in zip(*maps, strict=True))
    x_in_dtype = torch.tensor(x, dtype=dtype)
    with torch.no_grad():
        outputs = network.to(dtype)(x_in_dtype)
        assert torch.equal(torch.stack([network(one) for one in x_in_dtype[::40]]), outputs[::40])
    tolerance = 1e-3 if dtype == torch.float32 else 1e-10
    np.testing.assert_allclose(outputs, np.einsum("poi,pi->po", weight, x) + bias, tolerance, tolerance)


@each_dtype
@pytest.mark.usefixtures("_each_backend")
def test_a_network_whose_potential_peaks_at_its_threshold_along_a_line(dtype):
    network = fs.load(Path(__file__).parents[1] / "stored" / "faults" / "plateau.json")
    start, end = np.array([-0.5, -0.5, 0, 0]), np.array([-0.5, -1, 0.5, -0.5])
    assert_follows_the_geometry(network, start, end, dtype, 1001)


def quantised_network(rng, delayed):
    def layer():
        delay = rng.integers(0, 3, (4, 4)) / 2 if delayed else None
        weight = rng.integers(-2, 4, (4, 4)).astype(float)
        return fs.SpikeLayer.from_values(weight, rng.integers(1, 4, 4) / 2, delay)

    return torch.nn.Sequential(layer(), layer(), layer()).eval()


@each_dtype
@pytest.mark.parametrize("delayed", [False, True])
def test_quantised_networks_follow_their_geometry(dtype, delayed):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        assert_follows_the_geometry(
            quantised_network(rng, delayed), *rng.integers(-2, 3, (2, 4)) / 2, dtype, 101
        )


@each_dtype
@pytest.mark.parametrize("shortfall", [0.3, 0.9, 1.5])
@pytest.mark.parametrize(("tau", "peak"), [(np.inf, 1), (1, 1 - np.exp(-1))])
def test_intervals_hold_a_spike_that_only_the_margin_allows(dtype, shortfall, tau, peak):
    threshold = peak * (1 + shortfall * touching_margin(dtype.itemsize))
    layer = fs.SpikeLayer.from_values([[1, -2]], [threshold], tau_mem=tau).to(dtype).eval()
    x, (stage,) = torch.tensor([[0.0, 1.0]], dtype=torch.float64), describe(layer).stages
    low, high = stage.primitive.bounds(Interval(x, x), Arithmetic(frozenset([dtype])))
    assert float(low) <= layer(x.to(dtype)).item() == (1 if shortfall < 1 else np.inf)
    assert float(high) == np.inf
