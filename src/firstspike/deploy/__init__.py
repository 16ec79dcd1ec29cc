"""Other people's models, hardware and simulators: conversion from ReLU, jitter certificates and NIR."""

from firstspike.deploy._activity import SpikeCount, count_spikes
from firstspike.deploy._conversion.relu import Conversion, box_around, convert, from_relu
from firstspike.deploy._conversion.windows import resize_windows
from firstspike.deploy._cost import RunCost, cost
from firstspike.deploy._jitter.certificates import jitter_radius, withstands
from firstspike.deploy._jitter.counterexamples import Counterexamples, find_counterexamples
from firstspike.deploy._jitter.robustness import Robustness, certify
from firstspike.deploy._nir.export import NirExport, Population, Replay, Stimulus
from firstspike.deploy._nir.models import to_nir
from firstspike.deploy._nir.network import NirNetwork
from firstspike.deploy._nir.order import NirOrder
from firstspike.deploy._nir.simulators import Simulator
from firstspike.deploy._tolerance import Curve, Tolerance, tolerance

__all__ = [
    "Conversion",
    "Counterexamples",
    "Curve",
    "NirExport",
    "NirNetwork",
    "NirOrder",
    "Population",
    "Replay",
    "Robustness",
    "RunCost",
    "Simulator",
    "SpikeCount",
    "Stimulus",
    "Tolerance",
    "box_around",
    "certify",
    "convert",
    "cost",
    "count_spikes",
    "find_counterexamples",
    "from_relu",
    "jitter_radius",
    "resize_windows",
    "to_nir",
    "tolerance",
    "withstands",
]
