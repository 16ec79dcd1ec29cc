"""`Events`, and the layers and networks that take them."""

import math
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from recordings import lists
from torch import nn

import firstspike as fs
from firstspike._modules import events as events_module
from firstspike.network import Network, for_events

T, INDEX = [[0.5, 0.25, 2.0], [], [1.0]], [[0, 2, 0], [], [1]]
ROWS = [[(0.5, 0), (0.25, 2), (2.0, 0)], [], [(1.0, 1)]]


def test_every_layout_gives_the_same_events():
    events = fs.Events(T, INDEX, 3)
    padded = torch.tensor([[0.5, math.inf, 0.25, 2], [math.inf] * 4, [math.inf] * 3 + [1]])
    index = np.array([[0, 99, 2, 0], [-1] * 4, [7, 7, 7, 1]])
    arrays = [np.array(row, ">f4") for row in T], [np.array(row, np.uint8) for row in INDEX]
    for same in (fs.Events(padded, index, 3), fs.Events(*arrays, 3), fs.Events(*events.padded(), 3)):
        assert (lists(same), same.dtype) == (ROWS, torch.float32)
    assert lists(pickle.loads(pickle.dumps(events))) == lists(events.clone()) == ROWS


def test_samples_are_picked_as_from_a_tensor():
    events = fs.Events(T, INDEX, 3)
    assert lists(events[-1]) == ROWS[2:]
    assert lists(events[[2, 0, 0]]) == [ROWS[2], ROWS[0], ROWS[0]]
    assert lists(events[torch.tensor([False, True, True])]) == lists(events[1:]) == ROWS[1:]
    assert lists(events.where(events.times > 0.5)) == [[(2.0, 0)], [], ROWS[2]]
    assert events.counts().tolist() == [[2, 0, 1], [0, 0, 0], [0, 1, 0]]
    assert fs.SpikeLayer(3, 2)(events[:0]).shape == (0, 2)
    assert events[:0].split(4) == []


def test_one_long_sample_pads_few_others(monkeypatch):
    monkeypatch.setattr(events_module, "_PADDED_AT_ONCE", 100)
    lengths = [2, 3, 2, 2, 90, 1, 1]
    events = fs.Events([np.ones(one) for one in lengths], [np.zeros(one, int) for one in lengths], 1)
    assert [one.lengths.tolist() for one in events.split(3)] == [[2, 3, 2], [2], [90], [1, 1]]


def test_integer_times_are_kept_apart():
    assert fs.Events(np.array([0, 300_000]), [0, 0], 1).dtype == torch.float32
    assert fs.Events([np.array([10**15, 10**15 + 1]), []], [[0, 0], []], 1).times.diff().tolist() == [1]


@pytest.mark.parametrize(
    ("t", "index", "message"),
    [
        (T, [[0, 2, 0], [], [3]], "from 0 to 2, but is 3 for event 0 of sample 2"),
        (T, [[0, 2, 0], [], [1, 1]], r"sample 2: t has shape \[1\] and index \[2\]"),
        (T, INDEX[:2], "t is a list of 3 samples"),
        ([[0.0], [math.nan]], [[0], [0]], "sample 1 has an event at NaN"),
        (torch.ones(2, 2, 2), [0, 1], r"t must have shape \[samples, events\]"),
    ],
)
def test_bad_events_are_named(t, index, message):
    with pytest.raises(ValueError, match=message):
        fs.Events(t, index, 3)


def test_chains_take_events_and_pass_gradients_to_their_times():
    layers = fs.SpikeLayer(3, 4, delays=True), fs.SpikeLayer(4, 2, deadline=9.0)
    t, index = fs.Events(T, INDEX, 3).padded()
    expected = layers[1](layers[0](t.requires_grad_(), index))
    (gradient,) = torch.autograd.grad(expected.sum(), t)
    for found in (nn.Sequential(*layers)(fs.Events(t, index, 3)), Network(*layers)(t[None], index[None])[0]):
        assert torch.equal(found, expected)
        assert torch.equal(torch.autograd.grad(found.sum(), t)[0], gradient)
    assert gradient.any()


def test_what_takes_no_events_says_so():
    events = fs.Events(T, INDEX, 3)
    for network in (fs.classifier(3, 4, 2), Network(fs.SteadyLayer(3, 2))):
        with pytest.raises(ValueError, match="starts with a plain SpikeLayer"):
            network(events)
    with pytest.raises(ValueError, match="events have 3 inputs, but the network takes 4"):
        fs.SpikeLayer(4, 2)(events)
    for function in (partial(fs.causal_sets, fs.SpikeLayer(3, 2)), nn.Linear(3, 2)):
        with pytest.raises(ValueError, match="Events go only into a plain SpikeLayer"):
            function(events)


@pytest.mark.parametrize("leak", [{}, {"tau_mem": 3.0, "tau_syn": 2.0}], ids=str)
def test_a_samples_plain_network_agrees_wherever_its_events_move(leak):
    first = fs.SpikeLayer(3, 5, signed=True, delays=True, deadline=4.0, **leak)
    network, index = Network(first, fs.SpikeLayer(5, 2)).double(), torch.randint(3, (9,))
    plain, t = for_events(network, fs.Events(torch.rand(9).double(), index, 3))
    moved = t + torch.randn(20, 9)
    torch.testing.assert_close(plain(moved), network(moved, index))


def test_regions_in_the_times_of_events():
    """Two events of one input: either fires the neuron alone, or both do."""
    plain, _ = for_events(fs.SpikeLayer.from_values([[1, 7]], [1]), fs.Events([0.0, 0.0], [0, 0], 2))
    line = fs.regions.line(plain, [0, -2], [0, 2])
    assert line.breakpoints.tolist() == pytest.approx([0.25, 0.75])
