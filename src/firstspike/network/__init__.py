"""Layers, graphs, classifiers, their plain description and their files."""

from firstspike.network.causality import causal_sets
from firstspike.network.classifiers import classifier
from firstspike.network.coding import latency_code
from firstspike.network.conversion import build, describe
from firstspike.network.description import Description
from firstspike.network.files import load, save
from firstspike.network.graph import SpikeGraph
from firstspike.network.layer import SpikeLayer
from firstspike.network.legend import Legend, legend_of, set_legend
from firstspike.network.readout import first_spike_accuracy, first_spike_loss
from firstspike.network.sequence import Network, Rescale

__all__ = [
    "Description",
    "Legend",
    "Network",
    "Rescale",
    "SpikeGraph",
    "SpikeLayer",
    "build",
    "causal_sets",
    "classifier",
    "describe",
    "first_spike_accuracy",
    "first_spike_loss",
    "latency_code",
    "legend_of",
    "load",
    "save",
    "set_legend",
]
