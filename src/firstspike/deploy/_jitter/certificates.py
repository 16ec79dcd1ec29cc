"""How much timing jitter a decision is proved to withstand."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from firstspike._graph.description import Description
from firstspike._graph.intervals import Arithmetic
from firstspike._modules.events import Events
from firstspike._support.progress import progress
from firstspike.deploy._jitter.decisions import Decision, Question, ask, check_radius, gaps
from firstspike.deploy._jitter.events import for_each_sample
from firstspike.deploy._jitter.intervals import Readout, float64_rounding, lipschitz_slopes
from firstspike.deploy._jitter.proofs import Proofs, hold_by_intervals, takes_linear_bounds
from firstspike.deploy._samples import as_rows
from firstspike.neuron._touching import touching_margin

_PRECISION, _PRECISION_WITH_JUMPS, _PRECISION_OF_LINES = 1e-6, 1e-3, 0.03
_MOST_TRIALS, _MOST_TRIALS_OF_LINES = 60, 12
_MOST_GROWTH, _GROWTH_OF_LINES = 16, 2.5
_LEAST_ROOM = 4096
"""So many values are counted for each sample at the least, which keeps a chunk in the cache."""


def jitter_radius(
    network: nn.Module | Description,
    x: Any,
    decision: Decision | None = None,
    *,
    every_neuron: bool = False,
    mismatch: float = 0.0,
    linear: bool | None = None,
) -> Tensor:
    """For each sample, a radius within which no timing jitter changes the network's decision.

    Each input spike may come earlier or later by up to the radius, on its own: that is every value that a
    spiking layer reads and that comes from no spike. No input spike is added or lost, but a neuron may fire
    or fall silent as a result. The radius is proved for the stored weights, in exact arithmetic and in the
    network's own dtype. It is 0 for a tie or what rounding could make one, and `inf` where no output that
    matters can move. A final softmax or sigmoid is left out. A single logit decides by whether it is above
    zero.

    A chain of dense layers takes any number of batch axes. Any other module takes one, and its decision is
    over all outputs of a sample. A softmax over a part of the outputs at a time is refused.

    Args:
        x: The network's inputs, each flat or in its own shape, or `Events`, of which each moves on its own.
        decision: The `"largest"` or the `"smallest"` output, the `"first"` output spike, or the whole
            `"order"` of the outputs. By default that of the network's legend, or else `"first"` if the
            outputs are spike times and `"largest"` if not.
        every_neuron: Let every neuron's own spike move by up to the radius too.
        mismatch: Let each neuron's threshold be higher or lower by up to this share, such as 0.02, as well.
        linear: Tighten the intervals with linear bounds, which takes many times as long. By default this is
            done if a sample passes through at most two million synapses.

    Returns:
        Radii `[...]` in float64, in the unit of the spike times, on the device of `x` unless that is MPS.

    >>> from firstspike import SpikeLayer
    >>> race = SpikeLayer.from_values([[1, 0], [0, 1]], [1, 1])
    >>> jitter_radius(race, [[0.0, 0.5], [0.2, 0.2]]).round(decimals=6).tolist()
    [0.25, 0.0]
    """
    if isinstance(x, Events):
        options: dict[str, Any] = {"every_neuron": every_neuron, "mismatch": mismatch, "linear": linear}
        return torch.cat(
            for_each_sample(network, x, lambda one, t, _: jitter_radius(one, t, decision, **options))
        )
    question = ask(network, x, decision, every_neuron, mismatch)
    rows, batch = as_rows(question.reading, x)
    return certified_radii(question, rows, linear).reshape(batch).to(_device_for(x))


def withstands(
    network: nn.Module | Description,
    x: Any,
    radius: float,
    decision: Decision | None = None,
    *,
    every_neuron: bool = False,
    mismatch: float = 0.0,
    linear: bool | None = None,
) -> Tensor:
    """For each sample, whether the decision is proved to stay under all jitter up to this one radius.

    The other arguments are those of `jitter_radius`, which tries many radii and so takes far longer.

    >>> from firstspike import SpikeLayer
    >>> race = SpikeLayer.from_values([[1, 0], [0, 1]], [1, 1])
    >>> withstands(race, [[0.0, 0.5], [0.0, 0.3]], 0.2).tolist()
    [True, False]
    """
    check_radius(radius)
    if isinstance(x, Events):
        options: dict[str, Any] = {"every_neuron": every_neuron, "mismatch": mismatch, "linear": linear}
        return torch.cat(
            for_each_sample(network, x, lambda one, t, _: withstands(one, t, radius, decision, **options))
        )
    question = ask(network, x, decision, every_neuron, mismatch)
    # A float64 copy of a whole data set would take a tenth of the time, so each chunk makes its own.
    rows, batch = as_rows(question.reading, x, None)
    return proved_at(question, rows, radius, linear).reshape(batch).to(_device_for(x))


def _device_for(x: Any) -> torch.device | str:
    return x.device if isinstance(x, Tensor) and not x.is_mps else "cpu"


def proved_at(question: Question, rows: Tensor, radius: float, linear: bool | None) -> Tensor:
    """Each method gets the rows that the cheaper ones have left."""
    readout = Readout(question)

    def by_lines(chunk: Tensor) -> Tensor:
        proofs = Proofs(question, readout, chunk)
        return proofs.holds_linearly(proofs.all, chunk.new_full((len(chunk),), radius))

    by_intervals = partial(hold_by_intervals, question, readout, radius=radius)
    held = _by_chunks(question, rows, partial(by_intervals, quick=True))
    methods: list[Callable[[Tensor], Tensor]] = [partial(by_intervals, quick=False), by_lines]
    for method in methods[: 1 + takes_linear_bounds(question, linear)]:
        if not held.all():
            held[~held] = _by_chunks(question, rows[~held], method)
    return held


def certified_radii(question: Question, rows: Tensor, linear: bool | None) -> Tensor:
    readout, slopes = Readout(question), lipschitz_slopes(question)

    def radii(chunk: Tensor) -> Tensor:
        proofs = Proofs(question, readout, chunk)
        if not proofs.pairs.numel():
            return chunk.new_full((len(chunk),), math.inf)
        speeds = readout.closing_speeds(proofs.pairs, slopes)
        proved = _by_intervals(proofs, speeds)
        return _by_lines(proofs, proved, speeds) if takes_linear_bounds(question, linear) else proved

    return _by_chunks(question, rows, radii)


@torch.no_grad()
def _by_chunks(question: Question, rows: Tensor, work: Callable[[Tensor], Tensor]) -> Tensor:
    room, results = question.decider.class_count * question.spikes.readout.inputs, []
    with progress("certifying", len(rows), "sample") as bar:
        for chunk in question.chunks(rows, max(room, _LEAST_ROOM)):
            results.append(work(chunk.double()))
            bar.update(len(chunk))
    return torch.cat(results)


def _by_intervals(proofs: Proofs, speeds: Tensor) -> Tensor:
    question, at_rest = proofs.question, proofs.gaps(proofs.all, speeds.new_zeros(len(speeds)))
    lipschitz, clean_gap = (at_rest / speeds).where(at_rest > 0, 0).amin(1), at_rest.amin(1)
    if not question.is_monotone:
        # Even a silent rival may come to fire.
        is_fixed = (speeds == 0).all(1) & (lipschitz > 0)
        start = lipschitz.minimum(proofs.span_of_times).where(~is_fixed, math.inf)
        return _enlarge(start.where(is_fixed, 0), start, clean_gap, proofs.least_gap, _PRECISION_WITH_JUMPS)
    touches = len(question.spikes.neurons) * touching_margin(8)
    start = lipschitz * (1 - 4 * float64_rounding(len(question.spikes.jittered)) - 2 * touches)
    # In a coarser dtype the rounding grows with the jitter by more than that, so the start must be tried.
    proved = start if question.arithmetic == Arithmetic() else start.where(start == math.inf, 0)
    return _enlarge(proved, start, clean_gap, proofs.least_gap, _PRECISION)


def _by_lines(proofs: Proofs, proved: Tensor, speeds: Tensor) -> Tensor:
    """Raise proved radii by bisection. Where intervals have proved none, it starts from the outputs' gaps."""
    guess = (
        (gaps(proofs.outputs, proofs.outputs, proofs.pairs) / speeds).amin(1).minimum(proofs.span_of_times)
    )
    low, high = proved.clone(), torch.full_like(proved, math.inf)
    trial = (_GROWTH_OF_LINES * low).where(low > 0, guess / _MOST_GROWTH)
    for _ in range(_MOST_TRIALS_OF_LINES):
        is_open = (high > low * (1 + _PRECISION_OF_LINES)) & ((low > 0) | (trial > guess / _MOST_GROWTH**3))
        if not len(rows := is_open.nonzero()[:, 0]):
            break
        held = proofs.holds_linearly(rows, trial[rows])
        low[rows], high[rows] = trial[rows].where(held, low[rows]), high[rows].where(held, trial[rows])
        between = (low.sqrt() * high.sqrt()).where(low > 0, high / _MOST_GROWTH)
        trial = between.where(high < math.inf, _GROWTH_OF_LINES * low)
    return low


def _enlarge(
    proved: Tensor,
    start: Tensor,
    clean_gap: Tensor,
    least_gap: Callable[[Tensor, Tensor], Tensor],
    precision: float,
) -> Tensor:
    """Raise proved radii to near where `least_gap(rows, radius)` stops being positive, by false position."""
    low, high = proved.clone(), torch.full_like(proved, math.inf)
    gap_low, gap_high = clean_gap.clone(), torch.zeros_like(proved)
    trial, held_before = start * (1 + precision), torch.ones_like(proved, dtype=torch.bool)
    for _ in range(_MOST_TRIALS):
        rows = ((start > 0) & (high > low * (1 + precision))).nonzero()[:, 0]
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
        # Where a spike may vanish, the gap is infinite and says nothing about how far the root is.
        share = (gap_low / (gap_low - gap_high)).where((gap_low - gap_high).isfinite(), 0.5)
        between = low + (high - low) * share
        between = between.clamp(low * (1 + precision / 2), high * (1 - precision / 2))
        trial = between.where(high < math.inf, low * growth * (1 + precision))
    return low
