"""Accuracy against timing jitter, bracketed by certificates and counter-examples."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from firstspike._graph.description import Description
from firstspike._support.arrays import Floats
from firstspike.deploy._jitter.certificates import certified_radii
from firstspike.deploy._jitter.counterexamples import STEPS, least_shifts
from firstspike.deploy._jitter.decisions import Decision, ask, obstacle_to_proof
from firstspike.deploy._samples import as_rows, checked_labels


@dataclass(frozen=True, eq=False, repr=False)
class Robustness:
    """Each sample's true radius lies from `certified` to `broken`. Both are zero for a wrong answer."""

    decision: Decision
    certified: Floats | None
    """`None` if the network is `unprovable`."""
    broken: Floats | None
    """`None` without a search, and `inf` for a sample on which it found nothing."""
    unprovable: str | None = None
    """Why the network has no certificates."""

    def certified_accuracy(self, jitter: Any) -> Floats:
        """The share of samples that are proved right under any jitter up to this size."""
        if self.certified is None:
            raise ValueError(self.unprovable)
        radii = np.sort(self.certified[self.certified > 0])
        return (len(radii) - np.searchsorted(radii, jitter)) / len(self.certified)

    def attacked_accuracy(self, jitter: Any) -> Floats:
        """The share that is right and has no known counter-example of this size: an upper bound."""
        if self.broken is None:
            raise ValueError("no counter-examples were searched for; pass search=True")
        return (len(self.broken) - np.searchsorted(np.sort(self.broken), jitter, "right")) / len(self.broken)

    def median_radii(self) -> tuple[float | None, float | None]:
        """The medians of `certified` and `broken` over the samples that have a certificate, or are right."""
        held = self._tightest() > 0
        certified, broken = (
            float(np.median(radii[held])) if radii is not None and held.any() else None
            for radii in (self.certified, self.broken)
        )
        return certified, broken

    def jitter_range(self) -> float:
        """A jitter by which both accuracies have fallen nearly as far as they will."""
        known = (
            radii[(radii > 0) & np.isfinite(radii)]
            for radii in (self.certified, self.broken)
            if radii is not None
        )
        # Where spikes jump, the search leaves a long tail.
        share = 0.9 if self.certified is None else 0.99
        return 1.1 * max((float(np.quantile(radii, share)) for radii in known if len(radii)), default=1.0)

    def _tightest(self) -> Floats:
        return next(radii for radii in (self.certified, self.broken) if radii is not None)

    def __repr__(self) -> str:
        median, radii = self.median_radii()[0], self._tightest()
        radius = "" if median is None else f", median certified radius {median:.3g}"
        return f"Robustness({len(radii):,} samples, {(radii > 0).mean():.2%} right{radius})"


def certify(
    network: nn.Module | Description,
    x: Any,
    labels: Any,
    decision: Decision | None = None,
    *,
    every_neuron: bool = False,
    search: bool = True,
    seed: int = 0,
) -> Robustness:
    """Accuracy under jitter on the samples `x [..., inputs]`, with `labels [...]` counted from 0.

    `decision` and `every_neuron` are as in `jitter_radius`. Under `"order"` a sample counts while its whole
    order stays and its label wins by the network's default decision. A network that `jitter_radius` refuses
    for its signs or its leak gets only the search.

    These two samples are right, with leads of 0.5 and 0.1, so they withstand jitter of 0.25 and 0.05:

    >>> from firstspike import SpikeLayer
    >>> race = SpikeLayer.from_values([[1, 0], [0, 1]], [1, 1])
    >>> robustness = certify(race, [[0.0, 0.5], [0.1, 0.0]], [0, 1])
    >>> robustness.certified_accuracy([0.01, 0.1, 0.3]).tolist()
    [1.0, 0.5, 0.0]
    """
    question = ask(network, x, decision, every_neuron)
    obstacle = obstacle_to_proof(question.reading)
    if obstacle and not search:
        raise obstacle
    rows, batch = as_rows(question.reading, x)
    question = question.about(x)
    labels = checked_labels(labels, batch, question.decider.class_count)
    outputs = torch.cat([question.run_as_module(chunk) for chunk in question.chunks(rows)])
    right = (question.decider.scores(outputs).argmax(1) == labels).numpy()

    certified, broken = np.zeros(len(rows)), np.zeros(len(rows))
    if not obstacle:
        certified[right] = certified_radii(question, rows[right]).numpy()
    if search:
        broken[right] = least_shifts(question, rows[right], STEPS, seed)[0].numpy()
    if obstacle:
        return Robustness(question.decision, None, broken, str(obstacle))
    return Robustness(question.decision, certified, broken if search else None)
