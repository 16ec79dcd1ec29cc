"""Leaky layers, graphs and classifiers, and what takes a network."""

import json
import math
import pickle
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from models import Net
from neuron.leaky_cases import TAUS, leaky_layers, named
from torch import nn

import firstspike as fs
from firstspike import deploy, lab
from firstspike._graph.intervals import Arithmetic, Interval
from firstspike._graph.patterns import measure
from firstspike._graph.slices import restrict
from firstspike.network import describe, first_spike_accuracy, first_spike_loss
from firstspike.neuron import _reference as reference

TWO, ONE = {"tau_mem": 2.0, "tau_syn": 1.0}, {"tau_syn": 1.5}
EDGES = [(0, 3), (1, 3), (2, 4), (3, 4), (0, 4)]
NETWORKS = {
    "layer": lambda **taus: fs.SpikeLayer(3, 4, signed=True, delays=True, **taus),
    "shared": lambda **taus: fs.SpikeLayer(3, 4, shared=True, deadline=3, **taus),
    "graph": lambda **taus: fs.SpikeGraph(3, EDGES, [3, 4], delays=True, **taus),
    "classifier": lambda **taus: fs.classifier(3, [5, 5], 2, **taus),
    "mixed": lambda **taus: nn.Sequential(fs.SpikeLayer(3, 4), fs.SpikeLayer(4, 2, **taus)),
    "function": lambda **taus: Net(lambda x: fs.spike_times(x, [[1.0, 2, -0.5]], [0.25], **taus)),
}
each_network = pytest.mark.parametrize("name", NETWORKS)
each_leak = pytest.mark.parametrize("taus", [ONE, TWO], ids=["one", "two"])


@each_network
@each_leak
@pytest.mark.parametrize("file", ["a.json", "a.safetensors"])
def test_a_file_keeps_the_time_constants(tmp_path, name, taus, file):
    network, x = NETWORKS[name](**taus).eval(), torch.rand(6, 3)
    fs.save(network, tmp_path / file, [3])
    loaded = fs.load(tmp_path / file)
    assert network(x).isfinite().any()
    torch.testing.assert_close(loaded(x).float(), network(x))
    assert describe(loaded).layers[-1 - (name == "classifier")].response.constants == taus
    if file == "a.json":
        assert json.loads((tmp_path / file).read_text())["format"] == 2


@pytest.mark.parametrize(
    ("number", "value", "message"),
    [(2, 0, "tau_mem must be above zero"), (2, '"2"', "tau_mem"), (1, 2, "tau_mem")],
)
def test_a_bad_time_constant_in_a_file_is_named(tmp_path, number, value, message):
    layer = f'{{"type": "spike", "weight": [[1]], "threshold": [1], "tau_mem": {value}}}'
    (tmp_path / "a.json").write_text(f'{{"format": {number}, "inputs": 1, "layers": [{layer}]}}')
    with pytest.raises(ValueError, match=message):
        fs.load(tmp_path / "a.json")


@pytest.mark.parametrize("name", ["tau_mem", "tau_syn"])
@pytest.mark.parametrize("value", [0, -1, math.nan])
@pytest.mark.parametrize(
    "make",
    [
        *(NETWORKS[kind] for kind in ("layer", "graph", "classifier")),
        lambda **taus: fs.SpikeLayer.from_values([[1]], [1], **taus),
        lab.Architecture,
    ],
)
def test_a_bad_time_constant_is_named_at_once(make, name, value):
    with pytest.raises(ValueError, match=f"^{name} "):
        make(**{name: value})


@pytest.mark.parametrize("name", ["layer", "graph"])
def test_a_state_dict_is_refused_under_other_time_constants(name):
    leaks = {}, ONE, TWO
    for made, loading in product(leaks, leaks):
        state, module = NETWORKS[name](**made).state_dict(), NETWORKS[name](**loading)
        if made == loading:
            module.load_state_dict(state)
            assert torch.equal(module.weight, pickle.loads(pickle.dumps(module)).weight)
        else:
            with pytest.raises(RuntimeError, match=r"has tau_\w+=.* was made with tau_"):
                module.load_state_dict(state)


def test_a_changed_time_constant_is_seen():
    layer, x = fs.SpikeLayer.from_values([[1, 1]], [1], tau_mem=2), [[0, 1.2], [0, 1.3]]
    assert fs.regions.sampled(layer, *x).count == 1
    layer.tau_mem = 2.8
    assert fs.regions.sampled(layer, *x).count == 2
    assert "tau_mem=2.8" in repr(layer)


def test_a_graph_equals_its_layers():
    first, second = fs.SpikeLayer(2, 2, **TWO), fs.SpikeLayer(2, 1, **TWO)
    weight = torch.cat([first.weight.flatten(), second.weight.flatten()])
    edges, x = [(0, 2), (1, 2), (0, 3), (1, 3), (2, 4), (3, 4)], torch.rand(9, 2)
    graph = fs.SpikeGraph(
        2, edges, weight=weight, threshold=torch.cat([first.threshold, second.threshold]), **TWO
    )
    assert graph(x).isfinite().all()
    torch.testing.assert_close(graph(x), second(first(x)))


@pytest.mark.parametrize("taus", TAUS, ids=str)
@pytest.mark.parametrize(("inputs", "signed"), [(3, False), (300, False), (300, True)])
def test_most_new_neurons_fire(taus, inputs, signed):
    times = fs.SpikeLayer(inputs, 40, signed=signed, **named(taus))(torch.randn(30, inputs))
    assert times.isfinite().float().mean() > 0.85


def test_the_loss_revives_a_silent_leaky_network():
    layer, t = fs.SpikeLayer.from_values([[0.2, 0.1], [0.1, 0.2]], [1, 1], **ONE), torch.eye(2).double()
    optimizer = torch.optim.Adam(layer.parameters(), 0.05)
    assert layer(t).isinf().all()
    for _ in range(100):
        optimizer.zero_grad()
        first_spike_loss(layer(t), t.argmin(1), network=layer).backward()
        optimizer.step()
    assert first_spike_accuracy(layer(t), t.argmin(1)) == 1


@given(leaky_layers(most_inputs=12))
@settings(max_examples=40)
def test_causal_sets_and_measured_values_follow_the_reference(drawn):
    (t, *values), taus = drawn
    layer = fs.SpikeLayer.from_values(*values, **taus)
    times = reference.spike_times(t, *values, **taus)
    fired = times < (math.inf if layer.deadline is None else layer.deadline)
    expected = (
        (reference.arrivals(t, values[0], values[2]) < times[..., None]) & (values[0] != 0) & fired[..., None]
    )
    assert torch.equal(fs.causal_sets(layer, t)[0], expected)
    view = restrict(describe(layer), t[0].numpy())
    found = measure(view)
    np.testing.assert_allclose(found.values + view.offsets[0], times[0], rtol=1e-9, atol=1e-9)
    assert found.states[0].tolist() == expected[0].tolist()
    assert np.isfinite(found.errors).all()


@pytest.mark.parametrize("hair", [-2e-16, 0, 2e-16, 4e-16])
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_ties_up_to_rounding_follow_the_one_rule(hair, unit):
    def causal(weight, threshold, t, deadline=None, **taus):
        taus = {name: tau * unit for name, tau in taus.items()}
        layer = fs.SpikeLayer.from_values([weight], [threshold * unit * (1 + hair)], None, deadline, **taus)
        return fs.causal_sets(layer, np.array(t) * unit)[0][0].tolist()

    at_a_half = 0.5 * math.exp(-0.5)
    assert causal([1, -5], at_a_half, [0, 0.5], tau_mem=1, tau_syn=1) == [True, False]
    assert causal([1, 5], at_a_half, [0, 0.5], tau_mem=1, tau_syn=1) == [True, False]
    assert causal([1], at_a_half, [0], 0.5 * unit, tau_mem=1, tau_syn=1) == [False]
    # A peak that touches the threshold is a spike, and a limit that does is none.
    assert causal([1, 5], 1 / math.e, [0, 3], tau_mem=1, tau_syn=1) == [True, False]
    assert causal([0.1, 0.2], 0.9, [0, 1], tau_mem=3) == [False, False]


@each_network
@each_leak
def test_sampled_counts_the_distinct_causal_sets(name, taus):
    network, (start, end) = (
        NETWORKS[name](**taus).eval(),
        torch.tensor([[-2, 0.3, 1.7], [1.9, -0.4, -1.1]]).double(),
    )
    points = start + torch.linspace(0, 1, 301, dtype=torch.float64)[:, None] * (end - start)
    patterns = torch.cat([one.flatten(1) for one in fs.causal_sets(network, points)], 1)
    assert fs.regions.sampled(network, start, end, 300).count == len(patterns.unique(dim=0)) > 1


@given(leaky_layers(most_inputs=30))
@settings(max_examples=40)
def test_bounds_hold_what_float32_computes_within_them(drawn):
    (t, *values), taus = drawn
    (stage,) = describe(fs.SpikeLayer.from_values(*values, **taus)).stages
    for width in 0, 2**-6:
        low, high = stage.primitive.bounds(Interval(t, t + width), Arithmetic(frozenset([torch.float32])))
        for corner in torch.randint(3, (4, *t.shape)) * width / 2:
            times = stage.primitive.forward((t + corner).float())
            assert ((low <= times) & (times <= high)).all()
        if not width:
            assert ((high - low).nan_to_num(nan=0) < 0.01 * (1 + low.abs())).double().mean() > 0.8


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("seed", range(6))
def test_a_certificate_for_one_time_constant_holds_and_is_tight(dtype, seed):
    torch.manual_seed(seed)
    first = fs.SpikeLayer(4, 6, delays=seed % 2 == 1, tau_mem=0.5)
    first.assign(threshold=3 * first.threshold)  # Some stay silent.
    network, x = (
        nn.Sequential(first, fs.SpikeLayer(6, 3, tau_syn=2)).to(dtype),
        torch.randn(20, 4, dtype=dtype),
    )
    radius, found = fs.jitter_radius(network, x), deploy.find_counterexamples(network, x)
    assert (radius > 0).all()
    assert ((found.radius > radius) | found.radius.isinf()).all()
    shifts = torch.cartesian_prod(*[torch.tensor([-1, 0, 1], dtype=dtype)] * 4)[:, None]
    moved = x + shifts * (0.9999 * radius.clamp(max=100)).to(dtype)[:, None]
    assert (network(moved).argmin(-1) == network(x).argmin(-1)).all()
    race = fs.SpikeLayer.from_values(torch.eye(2, dtype=dtype), [0.5, 0.5], tau_mem=1)
    assert float(fs.jitter_radius(race, [0, 0.1 + seed])) == pytest.approx(0.05 + seed / 2, rel=1e-3)


def test_spikes_are_counted():
    layer = fs.SpikeLayer.from_values([[1], [0.1]], [0.3, 0.3], deadline=5, **TWO)
    count = deploy.count_spikes(layer, [[0.0]])
    assert (count.early, count.forced) == ((1,), (1,))
