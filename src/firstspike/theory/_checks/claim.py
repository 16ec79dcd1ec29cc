"""What a check is, and the independent computations that checks share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from firstspike import regions
from firstspike._graph.ops import Spike
from firstspike._support.arrays import Floats
from firstspike.network import Description, Network, build, causal_sets
from firstspike.theory._arguments import CausalSet

Relation = Literal["=", "≥", "≤", ">"]
Measurement = tuple[int, Relation, int]
"""What was found, and how it must compare with what the statement gives."""
Measure = Callable[[np.random.Generator], Measurement]


@dataclass(frozen=True)
class Claim:
    statement: str
    subject: str
    measure: Measure


def claim(statement: str, subject: str) -> Callable[[Measure], Claim]:
    return lambda measure: Claim(statement, subject, measure)


def claims_among(names: dict[str, Any]) -> list[Claim]:
    """List a module's claims in the order of their definition, so that none can be forgotten."""
    return [one for one in names.values() if isinstance(one, Claim)]


def all_hold(outcomes: Any) -> Measurement:
    return int(np.sum(outcomes)), "=", max(int(np.size(outcomes)), 1)


def layer_of(ratios: Any) -> Network:
    """The layer with these weights and thresholds of 1."""
    weight = np.array(ratios, dtype=float)
    return build(Description(weight.shape[1], (Spike(weight, np.ones(len(weight))),)))


def count(network: Network) -> int:
    return regions.space(network, exact=True).count


def outputs(network: Network, t: Any) -> Floats:
    with torch.no_grad():
        return network(torch.as_tensor(np.asarray(t, dtype=float))).numpy()


def heard(network: Network, t: Any) -> list[tuple[CausalSet, ...]]:
    """At each input, the causal set of every neuron."""
    layers = [layer.numpy() for layer in causal_sets(network, t)]
    return [
        tuple(tuple(np.flatnonzero(neuron).tolist()) for layer in sample for neuron in layer)
        for sample in zip(*layers, strict=True)
    ]


def gaps_as_times(gaps: Any) -> Floats:
    gaps = np.asarray(gaps, dtype=float)
    return np.stack([np.zeros_like(gaps), gaps], axis=-1)


def output_gaps(network: Network, gaps: Any) -> Floats:
    return np.diff(outputs(network, gaps_as_times(gaps)))[..., 0]
