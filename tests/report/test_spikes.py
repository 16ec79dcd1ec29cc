import math

import pytest
import torch
from torch import nn

import firstspike as fs
from firstspike.network import Legend, Network, set_legend
from firstspike.report.spikes import spike_figure


def ticks(axes):
    """Those up to the decision, and the later ones."""
    return [one.get_offsets().tolist() for one in axes.collections]


def test_events_are_drawn_up_to_the_decision():
    hidden = fs.SpikeLayer.from_values([[1, 0], [0, 1], [-1, 0]], [1, 1, 1])
    network = Network(hidden, fs.SpikeDropout(1.0), fs.SpikeLayer.from_values([[0, 1, 0], [1, 0, 0]], [1, 1]))
    set_legend(network, Legend(class_names=("$x", "up")))
    figure = spike_figure(network, fs.Events([0.0, 0.5, 3.0], [0, 0, 1], 2))
    assert [ticks(axes) for axes in figure.axes] == [
        [[[0, 0], [0.5, 0]], [[3, 1]]],
        [[[0.75, 0]], [[4, 1]]],
        [[[1.75, 1]], [[5, 0]]],
    ]
    assert figure.axes[-1].get_title("right") == "up fires first, at 1.75"
    assert figure.axes[-1].lines[-1].get_xydata().tolist() == [[1.75, 1]]
    assert 1.75 < figure.axes[-1].get_xlim()[1] < 3
    assert network[1].training
    figure.draw_without_rendering()


def test_other_networks():
    convolved = fs.classifier(16, 3, 2, model="all-spiking", convolutions="2,pool", image_shape=(1, 4, 4))
    assert len(spike_figure(convolved, torch.rand(1, 4, 4)).axes) == 4
    decoded = spike_figure(fs.classifier(4, 3, 2), [0, 1, 2, 3])
    assert [(axes.get_title("left"), len(axes.lines)) for axes in decoded.axes] == [
        ("input", 0),
        ("layer 1", 0),
    ]
    assert spike_figure(fs.SpikeLayer(1, 2), [math.inf]).axes[-1].get_title("right") == "no output fires"


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(ValueError, match="calls no spiking layer"):
        spike_figure(nn.Linear(2, 2), [0, 1])
    with pytest.raises(ValueError, match="must be one sample"):
        spike_figure(fs.SpikeLayer(2, 2), torch.rand(3, 2))
