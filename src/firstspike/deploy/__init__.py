"""Other people's models, hardware and simulators: conversion from ReLU, jitter certificates and NIR."""

from firstspike.deploy.activity import SpikeCount, count_spikes
from firstspike.deploy.certificates import jitter_radius
from firstspike.deploy.counterexamples import Counterexamples, find_counterexamples
from firstspike.deploy.nir_export import NirExport, Population, Replay, Stimulus
from firstspike.deploy.nir_network import NirNetwork
from firstspike.deploy.nir_order import NirOrder
from firstspike.deploy.relu import Conversion, box_around, convert, from_relu
from firstspike.deploy.robustness import Robustness, certify
from firstspike.deploy.simulators import to_nir

__all__ = [
    "Conversion",
    "Counterexamples",
    "NirExport",
    "NirNetwork",
    "NirOrder",
    "Population",
    "Replay",
    "Robustness",
    "SpikeCount",
    "Stimulus",
    "box_around",
    "certify",
    "convert",
    "count_spikes",
    "find_counterexamples",
    "from_relu",
    "jitter_radius",
    "to_nir",
]
