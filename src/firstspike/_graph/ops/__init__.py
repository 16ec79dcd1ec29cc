"""Each operation has one file here. Importing the file registers the operation and its readers."""

from importlib import import_module
from pkgutil import iter_modules

from firstspike._graph.ops.affine import Affine
from firstspike._graph.ops.dropout import Dropout
from firstspike._graph.ops.latency import Latency
from firstspike._graph.ops.relu import Relu
from firstspike._graph.ops.scaling import Scaling
from firstspike._graph.ops.spike import Spike
from firstspike._graph.ops.spike_convolution import SpikeConvolution
from firstspike._graph.ops.spike_dropout import Silencing
from firstspike._graph.ops.spike_graph import Graph

__all__ = [
    "Affine",
    "Dropout",
    "Graph",
    "Latency",
    "Relu",
    "Scaling",
    "Silencing",
    "Spike",
    "SpikeConvolution",
]

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
