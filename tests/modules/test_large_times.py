"""Times far from zero stay apart in a float32 network."""

import copy
import math

import numpy as np
import pytest
import torch
from torch import nn

import firstspike as fs
from firstspike import lab
from firstspike.lab._data.dataset import Inputs
from firstspike.network import Legend, Network

ORIGIN = 3_000_000_000
TIMES = [[ORIGIN + 1, ORIGIN + 50], [ORIGIN + 50, ORIGIN + 1]]
EXPECTED = [[ORIGIN + 1.5, ORIGIN + 50.5], [ORIGIN + 50.5, ORIGIN + 1.5]]
WEIGHT, THRESHOLD = torch.eye(2), torch.full((2,), 0.5)


def relay():
    return fs.SpikeLayer.from_values(WEIGHT, THRESHOLD)


@pytest.fixture(params=["function", "layer", "graph", "network", "loaded"])
def relays(request, tmp_path):
    if request.param == "loaded":
        fs.save(relay(), tmp_path / "relay.safetensors")
        return fs.load(tmp_path / "relay.safetensors")
    return {
        "function": lambda t: fs.spike_times(t, WEIGHT, THRESHOLD),
        "layer": relay(),
        "graph": fs.SpikeGraph(2, [(0, 2), (1, 3)], weight=torch.ones(2), threshold=THRESHOLD),
        "network": Network(relay()),
    }[request.param]


def test_large_times_stay_apart_and_small_integers_stay_float32(relays):
    for t in (
        TIMES,
        torch.tensor(TIMES),
        np.array(TIMES),
        np.array(TIMES, np.uint32),
        np.array(TIMES, float),
    ):
        assert relays(t).tolist() == EXPECTED
    assert relays([ORIGIN + 1, math.inf]).tolist() == [ORIGIN + 1.5, math.inf]
    assert f"{relays(torch.tensor([1e6 + 0.01, 1e6 + 0.02], dtype=torch.float64)).diff()[0]:.4f}" == "0.0100"
    for t in ([1, 50], torch.tensor([1, 50]), np.array([1, 50], np.uint8)):
        assert (relays(t).dtype, relays(t).tolist()) == (torch.float32, [1.5, 50.5])


def test_integers_that_no_float_keeps_apart_are_refused(relays):
    epoch = [1_700_000_000_000_000_001, 1_700_000_000_000_000_050]
    for t in (epoch, torch.tensor(epoch), np.array(epoch), [epoch[0], math.inf], [2**70 + 1, 0]):
        for call in (relays, lambda t: fs.causal_sets(relay(), t)):
            with pytest.raises(ValueError, match=r"2\*\*53.*subtract an origin"):
                call(t)


@pytest.mark.parametrize("container", [nn.Sequential, Network])
def test_float32_layers_after_it_give_what_float64_ones_do(container):
    layers = (
        relay(),
        nn.Dropout(),
        fs.SpikeLayer(2, 2, deadline=4e9),
        nn.BatchNorm1d(2),
        nn.Tanh(),
        nn.Linear(2, 3),
    )
    for network in (container(*layers).eval(), container(relay(), nn.LayerNorm(2), nn.Linear(2, 3))):
        double = copy.deepcopy(network).double()
        outputs = [one(torch.tensor(TIMES)) for one in (network, double)]
        assert outputs[0].tolist() == outputs[1].tolist()
        sum(outputs).sum().backward()
        torch.testing.assert_close(network[-1].weight.grad, double[-1].weight.grad.float())
    with pytest.raises(ValueError, match=r"batch normalisation.*\.double\(\)"):
        container(*layers[::3]).train()(torch.tensor(TIMES))
    assert Network(relay(), nn.Linear(2, 3))(torch.rand(4, 2).double()).dtype == torch.float32


def test_transforms_answer_or_refuse():
    assert torch.vmap(relay())(torch.tensor(TIMES)).tolist() == EXPECTED
    torch.compiler.reset()
    compiled = torch.compile(Network(relay()), fullgraph=True, backend="aot_eager")
    assert compiled(torch.tensor([[1, 50], [0, 2]])).tolist() == [[1.5, 50.5], [0.5, 2.5]]
    with pytest.raises(RuntimeError, match="subtract an origin"):
        compiled(torch.tensor(TIMES))


@pytest.mark.parametrize("dtype", [torch.int64, torch.float64])
def test_training_and_prediction_keep_them_apart(dtype):
    x, labels = torch.tensor(TIMES * 4, dtype=dtype), torch.tensor([0, 1] * 4)
    samples = lab.Samples(x, labels)
    for legend in (Legend(), Legend(input_kind="times")):
        data = lab.Dataset("late", samples, samples, legend)
        for model in (relay(), lab.Architecture((4,))):
            result = lab.train(data, model, lab.Recipe(epochs=30))
            assert result.accuracy == lab.predict(result.network, Inputs("late", x, labels)).accuracy == 1


def test_a_table_of_times_that_no_float_keeps_apart_is_refused(tmp_path):
    rows = [f"{17 * 10**17 + k},{17 * 10**17 + 50},{'ab'[k % 2]}" for k in range(10)]
    (tmp_path / "late.csv").write_text("\n".join(["p,q,label", *rows]))
    with pytest.raises(ValueError, match="subtract an origin"):
        lab.load_data(tmp_path / "late.csv", lab.Reading(spike_times=True))
