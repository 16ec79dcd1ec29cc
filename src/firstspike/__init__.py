"""Spiking networks that compute with the time of each neuron's first spike."""

import time
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from firstspike import deploy, lab, order, regions, theory
    from firstspike.deploy import from_relu, jitter_radius, to_nir
    from firstspike.network import (
        Events,
        FirstSpikePool2d,
        GlobalFirstSpikePool2d,
        LatencyCode,
        SpikeConv1d,
        SpikeConv2d,
        SpikeDropout,
        SpikeGraph,
        SpikeLayer,
        SpikeResidual,
        SteadyConv2d,
        SteadyLayer,
        causal_sets,
        causal_shares,
        classifier,
        delta_code,
        first_spike_accuracy,
        first_spike_loss,
        latency_code,
        load,
        save,
    )
    from firstspike.neuron import spike_times

__version__ = "0.3.0"

__all__ = [
    "Events",
    "FirstSpikePool2d",
    "GlobalFirstSpikePool2d",
    "LatencyCode",
    "SpikeConv1d",
    "SpikeConv2d",
    "SpikeDropout",
    "SpikeGraph",
    "SpikeLayer",
    "SpikeResidual",
    "SteadyConv2d",
    "SteadyLayer",
    "causal_sets",
    "causal_shares",
    "classifier",
    "delta_code",
    "deploy",
    "first_spike_accuracy",
    "first_spike_loss",
    "from_relu",
    "jitter_radius",
    "lab",
    "latency_code",
    "load",
    "order",
    "regions",
    "save",
    "spike_times",
    "theory",
    "to_nir",
]

_IMPORTED_AT = time.time()
_PACKAGES = ("deploy", "lab", "network", "neuron", "order", "regions", "report", "theory")
_HOMES = {"spike_times": "neuron", "from_relu": "deploy", "jitter_radius": "deploy", "to_nir": "deploy"}


def __getattr__(name: str) -> Any:
    # Names load on first use, so that the command line starts without torch.
    if name in _PACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in __all__:
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES.get(name, 'network')}"), name)
        return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_PACKAGES, "__version__"})
