import math

import pytest
import torch
from convertible import images, made
from hypothesis import given, settings, strategies
from torch import nn

import firstspike as fs
from firstspike.deploy import cost, count_spikes
from firstspike.network import DecisionCost, with_hidden_spikes


def by_hand(layers, t):
    """Each synapse by itself, for one sample."""
    decision = float(nn.Sequential(*layers)(t).min())
    counts = dict.fromkeys(["spikes", "accumulates"], 0)
    counts |= {f"{name}_before_decision": 0 for name in counts} | {f"forced_{name}": 0 for name in counts}
    deadline = math.inf
    for layer in layers:
        for j, i in layer.weight.nonzero().tolist():
            if t[i] < deadline:
                counts["accumulates"] += 1
                delay = 0 if layer.delay is None else layer.delay[j, i]
                counts["accumulates_before_decision"] += bool(t[i] + delay < decision)
            counts["forced_accumulates"] += bool(t[i] == deadline < math.inf)
        t, deadline = layer(t), layer.deadline or math.inf
        counts["spikes"] += int((t < deadline).sum())
        counts["spikes_before_decision"] += int((t < min(deadline, decision)).sum())
        counts["forced_spikes"] += int((t[t < math.inf] == deadline).sum())
    return counts


@settings(max_examples=25)
@given(strategies.integers(0, 2**30), strategies.booleans(), strategies.sampled_from([None, 1.5]))
@torch.no_grad()
def test_every_count_is_that_of_the_single_synapses(seed, delays, deadline):
    torch.manual_seed(seed)

    def layer(inputs, outputs, deadline):
        weight = (torch.randn(outputs, inputs).double() + 0.5) * (torch.rand(outputs, inputs) < 0.7)
        delay = torch.rand(outputs, inputs) if delays else None
        return fs.SpikeLayer.from_values(weight, torch.rand(outputs) + 0.1, delay, deadline)

    layers = layer(4, 5, deadline), layer(5, 3, None)
    t = torch.rand(3, 4).double().masked_fill(torch.rand(3, 4) < 0.2, math.inf)
    counted = cost(nn.Sequential(*layers), t)
    for row, sample in enumerate(t):
        expected = by_hand(layers, sample)
        assert {name: int(getattr(counted, name)[row]) for name in expected} == expected
    assert (counted.neurons, counted.twin_multiply_adds, counted.multiply_adds.sum()) == (8, 35, 0)


def operations(layer, x):
    """NeuroBench's way: the layer with ones for its weights that are not zero, on such inputs."""
    binary = {"weight": (layer.weight != 0).double(), "bias": torch.zeros(len(layer.weight)).double()}
    return torch.func.functional_call(layer, binary, (x != 0).double()).flatten(1).sum(1).long()


@torch.no_grad()
def test_a_converted_network_accumulates_where_its_source_multiplies():
    first, second, last = nn.Conv2d(2, 3, 3, padding=1), nn.Conv2d(3, 4, 2, 2, 1), nn.Linear(16, 2)
    relu = nn.Sequential(first, nn.ReLU(), nn.MaxPool2d(2), second, nn.ReLU(), nn.Flatten(), last).double()
    x = images(5)
    counted = cost(fs.from_relu(relu, calibration=x), x)
    given = {first: x, second: relu[:3](x), last: relu[:6](x)}
    effective = [operations(*one) for one in given.items()]
    dense = [operations(layer, torch.ones_like(values))[0] for layer, values in given.items()]
    assert counted.accumulates.tolist() == counted.accumulates_before_decision.tolist()
    assert counted.accumulates.tolist() == (effective[0] + effective[1]).tolist()
    assert counted.multiply_adds.tolist() == effective[2].tolist()
    assert (counted.accumulates + counted.forced_accumulates).tolist() == [dense[0] + dense[1]] * 5
    assert counted.twin_multiply_adds == sum(dense)


def test_shortcuts_count_once_for_each_neuron():
    x = images(2)
    counted = cost(spiking := fs.from_relu(made("residual"), calibration=x), x)
    # The taps within the image, for each pair of channels.
    convolutions = 256 * (6 + 9 + 9) + 64 * 15 + 49 * 25
    assert counted.twin_multiply_adds == convolutions + 108 + 27 + 15
    assert counted.means()["spikes"] == pytest.approx(sum(count_spikes(spiking, x).early))


def test_the_spikes_before_the_decision_are_those_that_training_reports():
    network, x = fs.classifier(20, 30, 4, model="all-spiking").double().eval(), torch.rand(6, 20).double()
    reported = DecisionCost.of(*with_hidden_spikes(network, x))
    counted = cost(network, x)
    assert counted.spikes_before_decision.tolist() == reported.spikes.tolist()
    assert (counted.spikes > counted.spikes_before_decision).all()
