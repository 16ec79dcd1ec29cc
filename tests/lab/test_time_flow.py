"""Outputs are read as spike times or as logits by what makes them, and not by the tree of modules."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.nn import functional

from firstspike import SpikeGraph, SpikeLayer, jitter_radius, lab, load, save, spike_times
from firstspike.lab._data.dataset import Inputs
from firstspike.lab._training.time_flow import decider_of, inputs_are_times
from firstspike.network import Legend, describe, set_legend

X = torch.eye(4).repeat(4, 1)
SAMPLES = lab.Samples(1 - X, X.argmax(1))
DATA = lab.Dataset("four", SAMPLES, SAMPLES)


class Custom(nn.Module):
    def __init__(self, after=lambda self, t: t, before=lambda self, x: x):
        super().__init__()
        self.spiking = SpikeLayer.from_values(torch.eye(4) + 0.1, [0.5] * 4)
        self.head, self.scale = nn.Linear(4, 4), nn.Parameter(torch.ones(4))
        self.after, self.before = after, before

    def forward(self, x):
        return self.after(self, self.spiking(self.before(self, x)))


def into_a_buffer(_, t):
    out = torch.zeros(len(t), 4)
    out[:, :2], out[:, 2:] = t[:, :2], t[:, 2:]
    return out


TIMES = {
    "bare": lambda _, t: t,
    "shapes": lambda _, t: t.T.contiguous().T.reshape(-1, 2, 2).flatten(1)[:, [0, 1, 2, 3]],
    "pieces": lambda _, t: torch.cat(t.clone().double().split(2, 1), 1),
    "buffer": into_a_buffer,
    "dropout": lambda self, t: functional.dropout(t, 0.1, self.training),
    "units": lambda _, t: 1000 * (t + 2) / 3,
    "from the first": lambda _, t: t - t.min(1, keepdim=True).values,
    "capped": lambda _, t: t.where(t.isfinite(), 9).clamp(0, 8),
    "population": lambda _, t: torch.stack([t, t + 1], 2).mean(2),
    "pooled": lambda _, t: -functional.max_pool1d(-t.repeat_interleave(2, 1), 2),
    "function": lambda _, t: spike_times(t, torch.eye(4), torch.ones(4)),
    "graph": lambda self, t: SpikeGraph(4, [(k, k + 4) for k in range(4)], weight=[1] * 4)(t),
}
LOGITS = {
    "negated": lambda _, t: -t,
    "in place": lambda _, t: t.clone().mul_(-10),
    "time left": lambda _, t: t.amax(1, keepdim=True) - t,
    "subtracted": lambda _, t: 5 - t,
    "rate": lambda _, t: 1 / t,
    "power": lambda _, t: t**-2,
    "softmin": lambda _, t: functional.softmin(t, 1).log(),
    "squashed": lambda _, t: 1 - t.sigmoid(),
    "learned factor": lambda self, t: -t * self.scale,
    "learned bias": lambda self, t: self.scale - t,
    "decoded": lambda self, t: functional.linear(functional.gelu(t), -torch.eye(4)) + 0 * self.head(t),
}


@pytest.mark.parametrize("name", [*TIMES, *LOGITS])
def test_the_first_spike_wins_however_it_is_handed_on(name):
    network = Custom((TIMES | LOGITS)[name]).eval()
    assert lab.accuracy(network, SAMPLES) == 1
    predictions = lab.predict(network, Inputs("four", SAMPLES.x, SAMPLES.labels))
    assert (predictions.outputs_are_times, predictions.accuracy) == (name in TIMES, 1)
    assert decider_of(network.train(), SAMPLES.x).smallest_wins == (name in TIMES)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: nn.Sequential(inner, nn.Identity(), nn.Flatten()),
        lambda inner: inner,
        lambda inner: torch.compile(inner, fullgraph=True, backend="eager"),
    ],
)
def test_a_wrapped_layer_trains_as_the_bare_one(wrap):
    inner, recipe = Custom(), lab.Recipe(epochs=3, input_dropout=0.2)
    bare = lab.train(DATA, copy.deepcopy(inner.spiking), recipe)
    wrapped = lab.train(DATA, wrap(inner), recipe)
    assert [one.loss for one in wrapped.history] == pytest.approx(
        [one.loss for one in bare.history], rel=1e-4
    )
    assert wrapped.accuracy == bare.accuracy == 1


def test_a_module_may_give_logits_in_training_and_times_afterwards():
    network = Custom(lambda self, t: -t if self.training else t)
    assert lab.train(DATA, network, lab.Recipe(epochs=20)).accuracy == 1


@pytest.mark.parametrize(
    "after",
    [
        lambda _, t: t.softmax(1),
        lambda _, t: t.relu(),
        lambda self, t: t + self.scale,
        lambda self, t: torch.cat([t[:, :2], self.head(t)[:, :2]], 1),
    ],
)
def test_an_unclear_output_is_refused_until_the_module_says(after):
    network = Custom(after).eval()
    with pytest.raises(
        ValueError, match=r"(softmax|relu|add|cat), so it is unclear.*outputs_are_times"
    ) as error:
        lab.train(DATA, network)
    assert not isinstance(error.value, lab.DivergedError)
    x = torch.rand(16, 4, generator=torch.Generator().manual_seed(0)) / 4  # No two outputs tie.
    for declared, choose in ((True, torch.argmin), (False, torch.argmax)):
        network.outputs_are_times = declared
        with torch.inference_mode():
            assert lab.accuracy(network, lab.Samples(x, choose(network(x), 1))) == 1


def test_inputs_are_times_if_they_reach_neurons_as_such():
    assert inputs_are_times(Custom(before=lambda _, x: 2 * x.view(-1, 2, 2).flatten(1)), X)
    assert inputs_are_times(nn.Sequential(SpikeGraph(4, [(0, 4), (4, 5), (1, 5)]), nn.Linear(1, 2)), X)
    assert not inputs_are_times(Custom(before=lambda self, x: self.head(x)), X)
    assert not inputs_are_times(Custom(before=lambda _, x: 1 - x), X)
    with pytest.raises(ValueError, match="silence or zero"):
        inputs_are_times(Custom(before=lambda self, x: x + 0 * self.head(x).isnan()), X)


def test_dropout_leaves_a_silent_output_silent():
    layer = SpikeLayer.from_values(torch.tensor([[-1.0], [1]]), [1, 1])
    assert (functional.dropout(layer(torch.zeros(50, 1)))[:, 0] == math.inf).all()


def test_a_chain_that_ends_in_a_relu_has_the_decision_of_its_certificates():
    network = nn.Sequential(Custom().spiking, nn.Sequential(nn.ReLU()), nn.Dropout())
    assert not decider_of(network, SAMPLES.x).smallest_wins
    x = torch.rand(8, 4)
    assert lab.accuracy(network.eval(), lab.Samples(x, network(x).argmax(1))) == 1
    assert torch.equal(jitter_radius(network, x), jitter_radius(network, x, decision="largest"))
    assert inputs_are_times(nn.Sequential(nn.ReLU(), network), X)
    network.outputs_are_times = True
    with pytest.raises(ValueError, match="let the largest output win"):
        lab.accuracy(network, SAMPLES)


PIECEWISE_LINEAR = {
    **{name: TIMES[name] for name in ("bare", "units", "from the first", "population", "pooled")},
    **{name: LOGITS[name] for name in ("negated", "time left", "learned factor", "learned bias")},
    "doubled": lambda _, t: t * 2,
    "earlier": lambda _, t: t - 1,
    "some": lambda _, t: t[:, :3],
    "clamped": lambda _, t: t.clamp(max=4),
    "first of two": lambda _, t: t.view(-1, 2, 2).amin(2),
    "mirrored twice": lambda _, t: 5 - (5 - t).clamp(min=0),
    "learned and positive": lambda self, t: t * self.scale,
}


@pytest.mark.parametrize("name", PIECEWISE_LINEAR)
def test_scores_and_geometry_have_one_winner_before_and_after_a_file(name, tmp_path):
    network = Custom(PIECEWISE_LINEAR[name]).eval()
    save(network, tmp_path / "network.json")
    for one in (network, load(tmp_path / "network.json")):
        expected = name not in (*LOGITS, "learned and positive")
        assert decider_of(one, SAMPLES.x).smallest_wins == describe(one).smallest_wins == expected


@pytest.mark.parametrize(("layer", "decision"), [(nn.Linear, "smallest"), (SpikeLayer, "largest")])
def test_a_legend_decides_who_wins(layer, decision):
    network = nn.Sequential(layer(4, 4))
    set_legend(network, Legend(decision=decision))
    assert lab.train(DATA, network, lab.Recipe(epochs=150, learning_rate=0.05)).accuracy == 1
    choose = torch.argmin if decision == "smallest" else torch.argmax
    assert torch.equal(choose(network(SAMPLES.x), 1), SAMPLES.labels)
    predictions = lab.predict(network, Inputs("four", SAMPLES.x, SAMPLES.labels))
    assert (predictions.accuracy, predictions.outputs_are_times) == (1, False)


def test_a_convolutional_module_gets_its_samples_as_images():
    network = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(72, 10)).eval()
    inputs = lab.load_inputs("digits", network)
    assert torch.equal(lab.predict(network, inputs).classes, network(inputs.x.view(-1, 1, 8, 8)).argmax(1))
