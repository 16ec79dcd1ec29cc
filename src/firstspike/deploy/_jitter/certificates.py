"""How much timing jitter a decision is proved to withstand."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from firstspike._graph.description import Description
from firstspike._graph.evaluation import evaluate
from firstspike._graph.intervals import Arithmetic, Interval
from firstspike._support.progress import progress
from firstspike.deploy._jitter.decisions import Decision, Question, ask, obstacle_to_proof
from firstspike.deploy._jitter.intervals import (
    Readout,
    enclose,
    entering,
    float64_rounding,
    lipschitz_slopes,
    up_to,
)
from firstspike.deploy._samples import as_rows
from firstspike.neuron._touching import touching_margin

_PRECISION = 1e-6
_MOST_TRIALS = 60
_MOST_GROWTH = 16


def jitter_radius(
    network: nn.Module | Description,
    x: Any,
    decision: Decision | None = None,
    *,
    every_neuron: bool = False,
) -> Tensor:
    """For each sample, a radius within which no timing jitter changes the network's decision.

    Each input spike may come earlier or later by up to the radius, on its own: that is every value that a
    spiking layer reads and that comes from no spike. A spike that never comes stays away. The radius is
    proved for the stored weights, in exact arithmetic and in the network's own dtype, and is at least the
    Lipschitz bound less that rounding. It is 0 for a tie or what rounding could make one, and `inf` where no
    output that matters can move. A final softmax or sigmoid is left out. A single logit decides by whether
    it is above zero. A spiking layer with negative weights, or with two finite time constants, is refused.

    A chain of dense layers takes any number of batch axes. Any other module takes one, and its decision is
    over all outputs of a sample. A softmax over a part of the outputs at a time is refused.

    Args:
        x: The network's inputs, each flat or in its own shape.
        decision: The `"largest"` or the `"smallest"` output, the `"first"` output spike, or the whole
            `"order"` of the outputs. By default that of the network's legend, or else `"first"` if the
            outputs are spike times and `"largest"` if not.
        every_neuron: Let every neuron's own spike move by up to the radius too.

    Returns:
        Radii `[...]` in float64, in the unit of the spike times, on the device of `x` unless that is MPS.

    >>> from firstspike import SpikeLayer
    >>> race = SpikeLayer.from_values([[1, 0], [0, 1]], [1, 1])
    >>> jitter_radius(race, [[0.0, 0.5], [0.2, 0.2]]).round(decimals=6).tolist()
    [0.25, 0.0]
    """
    question = ask(network, x, decision, every_neuron)
    if obstacle := obstacle_to_proof(question.reading):
        raise obstacle
    rows, batch = as_rows(question.reading, x)
    device = x.device if isinstance(x, Tensor) and not x.is_mps else "cpu"
    return certified_radii(question, rows).reshape(batch).to(device)


@torch.no_grad()
def certified_radii(question: Question, rows: Tensor) -> Tensor:
    readout, slopes = Readout(question), lipschitz_slopes(question)
    radii = []
    with progress("certifying", len(rows), "sample") as bar:
        for chunk in question.chunks(rows, question.decider.class_count * len(slopes)):
            radii.append(_radii(question, readout, slopes, chunk))
            bar.update(len(chunk))
    return torch.cat(radii)


def _radii(question: Question, readout: Readout, slopes: Tensor, rows: Tensor) -> Tensor:
    pairs = question.pairs(question.spikes.outputs(evaluate(question.spikes.still, rows)))
    if not pairs.numel():
        return rows.new_full((len(rows),), math.inf)
    times = entering(question, rows)
    gaps = readout.least_gaps(pairs, enclose(question, times, up_to(question, rows.new_zeros(len(rows)))))
    lipschitz = (gaps / readout.closing_speeds(pairs, slopes)).where(gaps > 0, 0).amin(1)

    def least_gap(chosen: Tensor, radius: Tensor) -> Tensor:
        ends = enclose(question, Interval(times.low[chosen], times.high[chosen]), up_to(question, radius))
        return readout.least_gaps(pairs[chosen], ends).amin(1)

    touches = len(question.spikes.neurons) * touching_margin(8)
    start = lipschitz * (1 - 4 * float64_rounding(len(question.spikes.jittered)) - 2 * touches)
    # In a coarser dtype the rounding grows with the jitter by more than that, so the start must be tried.
    proved = start if question.arithmetic == Arithmetic() else start.where(start == math.inf, 0)
    return _enlarge(proved, start, gaps.amin(1), least_gap)


def _enlarge(
    proved: Tensor, start: Tensor, clean_gap: Tensor, least_gap: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Raise proved radii to near where `least_gap(rows, radius)` stops being positive, by false position."""
    low, high = proved.clone(), torch.full_like(proved, math.inf)
    gap_low, gap_high = clean_gap.clone(), torch.zeros_like(proved)
    trial, held_before = start * (1 + _PRECISION), torch.ones_like(proved, dtype=torch.bool)
    for _ in range(_MOST_TRIALS):
        rows = ((start > 0) & (high > low * (1 + _PRECISION))).nonzero()[:, 0]
        if not len(rows):
            break
        gap = least_gap(rows, trial[rows])
        held = gap > 0
        # The Illinois rule: an end that stays twice in a row counts for half.
        fading = torch.where(held == held_before[rows], 0.5, 1.0)
        low[rows], high[rows] = trial[rows].where(held, low[rows]), high[rows].where(held, trial[rows])
        gap_low[rows] = gap.where(held, fading * gap_low[rows])
        gap_high[rows] = (fading * gap_high[rows]).where(held, gap)
        held_before[rows] = held

        growth = (clean_gap / (clean_gap - gap_low).clamp(min=0)).nan_to_num(2).clamp(max=_MOST_GROWTH)
        between = low + (high - low) * (gap_low / (gap_low - gap_high)).nan_to_num(0.5)
        between = between.clamp(low * (1 + _PRECISION / 2), high * (1 - _PRECISION / 2))
        trial = between.where(high < math.inf, low * growth * (1 + _PRECISION))
    return low
