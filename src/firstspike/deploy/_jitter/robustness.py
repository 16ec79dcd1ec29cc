"""Accuracy against timing jitter, bracketed by certificates and counter-examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from firstspike._graph.description import Description
from firstspike._modules.events import Events
from firstspike._support.arrays import Floats
from firstspike.deploy._jitter.certificates import certified_radii, proved_at
from firstspike.deploy._jitter.counterexamples import STEPS, least_shifts
from firstspike.deploy._jitter.decisions import Decision, ask, check_radius
from firstspike.deploy._jitter.events import for_each_sample
from firstspike.deploy._samples import as_rows, checked_labels

_NEAR = 1.25


@dataclass(frozen=True, eq=False, repr=False)
class Robustness:
    """Each sample's true radius lies from `certified` to `broken`. Both are zero for a wrong answer."""

    decision: Decision
    certified: Floats
    broken: Floats | None
    """`None` without a search, and `inf` for a sample on which it found nothing."""
    accuracy: float
    """The share of samples that are right without jitter."""

    def certified_accuracy(self, jitter: Any) -> Floats:
        """The share of samples that are proved right under any jitter up to this size."""
        radii = np.sort(self.certified[self.certified > 0])
        return (len(radii) - np.searchsorted(radii, jitter)) / len(self.certified)

    def attacked_accuracy(self, jitter: Any) -> Floats:
        """The share that is right and has no known counter-example of this size: an upper bound."""
        if self.broken is None:
            raise ValueError("no counter-examples were searched for; pass search=True")
        return (len(self.broken) - np.searchsorted(np.sort(self.broken), jitter, "right")) / len(self.broken)

    def median_radii(self) -> tuple[float | None, float | None]:
        """The medians of `certified` and `broken` over the samples that have a certificate."""
        held = self.certified > 0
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
        return 1.1 * max((float(np.quantile(radii, 0.95)) for radii in known if len(radii)), default=1.0)

    def __repr__(self) -> str:
        median = self.median_radii()[0]
        radius = "" if median is None else f", median certified radius {median:.3g}"
        return f"Robustness({len(self.certified):,} samples, {self.accuracy:.2%} right{radius})"


def certify(
    network: nn.Module | Description,
    x: Any,
    labels: Any,
    decision: Decision | None = None,
    *,
    every_neuron: bool = False,
    mismatch: float = 0.0,
    linear: bool | None = None,
    jitter: Sequence[float] = (),
    search: bool = True,
    seed: int = 0,
) -> Robustness:
    """Accuracy under jitter on samples `x [..., inputs]` or `Events`, with `labels [...]` counted from 0.

    `decision`, `every_neuron`, `mismatch` and `linear` are as in `jitter_radius`. Under `"order"` a sample
    counts while its whole order stays and its label wins by the network's default decision. Radii are found
    to within 3%, so name in `jitter` those at which the accuracy is wanted, and they are tried as well.

    These two samples are right, with leads of 0.5 and 0.1, so they withstand jitter of 0.25 and 0.05:

    >>> from firstspike import SpikeLayer
    >>> race = SpikeLayer.from_values([[1, 0], [0, 1]], [1, 1])
    >>> robustness = certify(race, [[0.0, 0.5], [0.1, 0.0]], [0, 1])
    >>> robustness.certified_accuracy([0.01, 0.1, 0.3]).tolist()
    [1.0, 0.5, 0.0]
    """
    for level in jitter:
        check_radius(level)
    if isinstance(x, Events):
        if (labels := torch.as_tensor(labels)).shape != (len(x),):
            raise ValueError(f"labels has shape {list(labels.shape)}, but needs [{len(x)}]")
        options: dict[str, Any] = {"every_neuron": every_neuron, "mismatch": mismatch, "linear": linear}
        options |= {"jitter": jitter, "search": search, "seed": seed}
        return _joined(
            for_each_sample(
                network, x, lambda one, t, row: certify(one, t, labels[[row]], decision, **options)
            )
        )
    question = ask(network, x, decision, every_neuron, mismatch)
    rows, batch = as_rows(question.reading, x)
    question = question.about(x)
    labels = checked_labels(labels, batch, question.decider.class_count)
    outputs = torch.cat([question.run_as_module(chunk) for chunk in question.chunks(rows)])
    right = (question.decider.scores(outputs).argmax(1) == labels).numpy()

    certified, broken = np.zeros(len(rows)), np.zeros(len(rows))
    certified[right] = certified_radii(question, rows[right], linear).numpy()
    for level in jitter:
        near = np.flatnonzero((certified < level) & (level < _NEAR * certified))
        certified[near[proved_at(question, rows[near], level, linear).numpy()]] = level
    if search:
        broken[right] = least_shifts(question, rows[right], STEPS, seed)[0].numpy()
    return Robustness(question.decision, certified, broken if search else None, float(right.mean()))


def _joined(parts: list[Robustness]) -> Robustness:
    certified, broken = (
        np.concatenate([one.certified for one in parts]),
        [one.broken for one in parts if one.broken is not None],
    )
    accuracy = float(np.mean([one.accuracy for one in parts]))
    return Robustness(parts[0].decision, certified, np.concatenate(broken) if broken else None, accuracy)
