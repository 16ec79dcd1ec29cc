"""Layers, graphs, classifiers, their plain description and their files."""

import sys

from firstspike._graph.building import build
from firstspike._graph.description import Description
from firstspike._graph.files.network_file import load, save
from firstspike._graph.legend import Legend, legend_of, set_legend
from firstspike._graph.reading import describe
from firstspike._modules.coding import LatencyCode, SpikeDropout
from firstspike._modules.convolution import FirstSpikePool2d, GlobalFirstSpikePool2d, SpikeConv1d, SpikeConv2d
from firstspike._modules.events import Events
from firstspike._modules.layer import SpikeLayer
from firstspike._modules.residual import SpikeResidual
from firstspike._modules.sequence import Network, Rescale
from firstspike._modules.spike_graph import SpikeGraph
from firstspike._modules.steady import SteadyConv2d, SteadyLayer
from firstspike._modules.time_norm import TimeNorm
from firstspike.network._causality import causal_sets, causal_shares
from firstspike.network._classifiers import classifier
from firstspike.network._coding import latency_code
from firstspike.network._decision_cost import (
    DecisionCost,
    early_spike_loss,
    with_hidden_spikes,
    with_spike_share,
)
from firstspike.network._delta_code import delta_code
from firstspike.network._events import for_events
from firstspike.network._readout import first_spike_accuracy, first_spike_loss

__all__ = [
    "DecisionCost",
    "Description",
    "Events",
    "FirstSpikePool2d",
    "GlobalFirstSpikePool2d",
    "LatencyCode",
    "Legend",
    "Network",
    "Rescale",
    "SpikeConv1d",
    "SpikeConv2d",
    "SpikeDropout",
    "SpikeGraph",
    "SpikeLayer",
    "SpikeResidual",
    "SteadyConv2d",
    "SteadyLayer",
    "TimeNorm",
    "build",
    "causal_sets",
    "causal_shares",
    "classifier",
    "delta_code",
    "describe",
    "early_spike_loss",
    "first_spike_accuracy",
    "first_spike_loss",
    "for_events",
    "latency_code",
    "legend_of",
    "load",
    "save",
    "set_legend",
    "with_hidden_spikes",
    "with_spike_share",
]

# What `torch.save` stored of a whole module names each class by its home in version 0.1.
_STORED_HOMES = {"layer": SpikeLayer, "graph": SpikeGraph, "sequence": Network, "legend": Legend}
sys.modules.update({f"{__name__}.{home}": sys.modules[one.__module__] for home, one in _STORED_HOMES.items()})
