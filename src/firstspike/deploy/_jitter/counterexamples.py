"""A search for the least jitter that really changes a decision."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from firstspike._graph.description import Description
from firstspike._graph.evaluation import evaluate
from firstspike._graph.intervals import Interval
from firstspike._modules.events import Events
from firstspike._support.progress import progress
from firstspike.deploy._jitter.decisions import Decision, Question, ask, gaps
from firstspike.deploy._jitter.events import for_each_sample
from firstspike.deploy._jitter.intervals import Readout, enclose, entering
from firstspike.deploy._samples import as_rows

STEPS = 20
_RIVALS = 3
_OVERSHOOT = 1.02
_HALVINGS = 10
_MOST_STRETCHES = 26


@dataclass(frozen=True, eq=False, repr=False)
class Counterexamples:
    """Jitter that changes each sample's decision. Where none was found, `radius` is `inf` and it is zero.

    `shifts` goes row after row through the first spiking layer's inputs. The other input spikes follow once
    each, in the order in which the layers run. For `Events`, it has the layout of their `padded()`.
    """

    radius: Tensor
    """The largest shift of any spike, `[...]`: the true radius is no larger."""
    shifts: Tensor
    """What to add to the input spikes, `[..., spikes]`: the first spiking layer's, flat, then any others."""
    neuron_shifts: tuple[Tensor, ...]
    """What to add to the spikes of each spiking layer, `[..., neurons]`. Zero without `every_neuron`."""
    threshold_factors: tuple[Tensor, ...]
    """By what to multiply the threshold of each of those neurons. One without a `mismatch`."""

    def __repr__(self) -> str:
        found = self.radius[self.radius.isfinite()]
        median = f", median radius {found.median():.3g}" if len(found) else ""
        return f"Counterexamples(found for {len(found):,} of {self.radius.numel():,} samples{median})"


def find_counterexamples(
    network: nn.Module | Description,
    x: Any,
    decision: Decision | None = None,
    *,
    every_neuron: bool = False,
    mismatch: float = 0.0,
    steps: int = STEPS,
    seed: int = 0,
) -> Counterexamples:
    """Search for the least jitter that changes each decision, to bracket the true radius from above.

    The arguments are those of `jitter_radius`. The search takes `steps` gradient steps against each of the
    three closest rivals. Every counter-example has been run through the network in its own dtype, which holds
    the shifts exactly; of tied outputs, the lower index wins.

    The first of two racing neurons loses its lead of 0.5 if each input moves by half of that:

    >>> from firstspike import SpikeLayer
    >>> race = SpikeLayer.from_values([[1, 0], [0, 1]], [1, 1])
    >>> found = find_counterexamples(race, [0.0, 0.5])
    >>> found.shifts.round(decimals=3).tolist()
    [0.25, -0.25]
    """
    if steps < 1:
        raise ValueError(f"steps must be at least 1, not {steps}")
    if isinstance(x, Events):
        options: dict[str, Any] = {
            "every_neuron": every_neuron,
            "mismatch": mismatch,
            "steps": steps,
            "seed": seed,
        }
        parts = for_each_sample(
            network, x, lambda one, t, _: find_counterexamples(one, t, decision, **options)
        )
        return _joined(parts, int(x.lengths.max()))
    question = ask(network, x, decision, every_neuron, mismatch)
    rows, batch = as_rows(question.reading, x)
    radius, shifts, raised = least_shifts(question.about(x), rows, steps, seed)
    factors = (1 + question.mismatch * (2 * raised - 1)).where(radius.isfinite()[:, None], 1)
    shifts, factors = (one.reshape(*batch, one.shape[1]) for one in (shifts, factors))
    by_layer = (tuple(one[..., columns] for columns in question.spikes.neurons) for one in (shifts, factors))
    return Counterexamples(radius.reshape(batch), shifts[..., question.spikes.inputs], *by_layer)


def _joined(parts: list[Counterexamples], events: int) -> Counterexamples:
    shifts = pad_sequence([one.shifts[0] for one in parts], batch_first=True)[:, :events]
    by_layer = (
        zip(*(getattr(one, name) for one in parts), strict=True)
        for name in ("neuron_shifts", "threshold_factors")
    )
    radius = torch.cat([one.radius for one in parts])
    return Counterexamples(radius, shifts, *(tuple(map(torch.cat, layers)) for layers in by_layer))


@torch.inference_mode(False)
def least_shifts(question: Question, rows: Tensor, steps: int, seed: int) -> tuple[Tensor, ...]:
    """For each row, the radius of a counter-example, its shifts, and which thresholds it raises."""
    spikes, generator = question.spikes, torch.Generator().manual_seed(seed)
    room, found = max(8, question.reading.description.outputs) * len(spikes.jittered), []
    with progress("searching", len(rows), "sample") as bar:
        for chunk in question.chunks(rows.clone(), room):
            search = _GradientSearch(question, evaluate(spikes.still, chunk), generator)
            search.run(steps)
            found.append((*_confirmed(question, chunk, search), search.raised))
            bar.update(len(chunk))
    return tuple(torch.cat(column) for column in zip(*found, strict=True))


def _confirmed(question: Question, rows: Tensor, search: "_GradientSearch") -> tuple[Tensor, Tensor]:
    """Stretch what was found in float64 until it changes the decision in the network's own dtype.

    A network rounds differently in another batch or on another processor. So the stretching goes on until
    no rounding could undo the change. Where that never comes, as in a tie, the first change counts.
    So it does with a mismatch, since the intervals then hold all thresholds and not only those found.
    """
    radius, shifts = torch.full_like(search.radius, math.inf), torch.zeros_like(search.shifts)
    readout, times = Readout(question), entering(question, rows)

    def outputs_within(chosen: Tensor, moved: Tensor) -> Interval:
        return enclose(replace(question, mismatch=0.0), times.at(chosen), moved.abs().amax(1), moved)

    chosen = search.radius.isfinite().nonzero()[:, 0]
    chosen = chosen[readout.knows(outputs_within(chosen, shifts[chosen]))]
    clean = search.clean.clone()
    clean[chosen] = question.run_as_module(rows[chosen])
    decided, reversed_pairs = question.decide(clean), question.pairs(clean).flip(2)
    # Where rounding has already made the change that was found, the way back is a counter-example.
    sign = torch.where((decided == search.decided).all(1), 1, -1)
    direction = (search.shifts * (sign / search.radius)[:, None]).nan_to_num(0)
    for stretch in range(_MOST_STRETCHES):
        if not len(chosen):
            break
        extra = (2**stretch - 1) * question.arithmetic.unit * search.scale[chosen, None] / 4
        moved = sign[chosen, None] * search.shifts[chosen] + extra * direction[chosen]
        moved = moved.to(question.reading.dtype).double()
        ends = outputs_within(chosen, moved)
        known = readout.knows(ends)
        certain = (readout.least_gaps(reversed_pairs[chosen], ends) > 0).any(1)[known] | bool(
            question.mismatch
        )
        chosen, moved = chosen[known], moved[known]
        outputs = question.run_as_module(rows[chosen], moved, search.raised[chosen])
        changed = (question.decide(outputs) != decided[chosen]).any(1)
        kept = changed & (certain | radius[chosen].isinf())
        radius[chosen[kept]], shifts[chosen[kept]] = moved[kept].abs().amax(1), moved[kept]
        chosen = chosen[~(changed & certain)]
    return radius, shifts


class _GradientSearch:
    """Signed gradient steps within a radius that shrinks after each success and grows after each failure."""

    def __init__(self, question: Question, times: Tensor, generator: torch.Generator) -> None:
        self.question, self.times, self.generator = question, times, generator
        self.clean = question.spikes.outputs(times)
        self.decided = question.decide(self.clean)
        self.radius = times.new_full((len(times),), math.inf)
        self.shifts = times.new_zeros(len(times), len(question.spikes.jittered))
        self.raised = torch.zeros_like(self.shifts)
        sizes = question.spikes.values(times).abs().nan_to_num(posinf=0).amax(1)
        self.scale = sizes.where(sizes > 0, 1)

    def run(self, steps: int) -> None:
        pairs = self.question.pairs(self.clean)
        if pairs.numel():
            for rival in gaps(self.clean, self.clean, pairs).argsort(1)[:, :_RIVALS].T:
                self._descend(pairs[torch.arange(len(pairs)), rival][:, None], steps)
            self._shorten()

    def _descend(self, pair: Tensor, steps: int) -> None:
        direction, radius = torch.zeros_like(self.shifts), torch.zeros_like(self.radius)
        succeeded, raised = torch.zeros_like(radius, dtype=torch.bool), torch.zeros_like(self.raised)
        for step in range(steps + 1):
            with torch.enable_grad():
                shifts = (radius[:, None] * direction).requires_grad_()
                outputs = self.question.spikes.outputs(
                    self.times, shifts, raised.requires_grad_(), self.question.mismatch
                )
                gap = gaps(outputs, outputs, pair)[:, 0]
                # The gradient of a tie is wanted too, which `gaps` hides.
                ends = outputs.gather(1, pair[:, 0]).nan_to_num(posinf=0)
                lead = (ends[:, 1] - ends[:, 0]).sum()
                slope, by_spike = torch.autograd.grad(lead, (shifts, raised), materialize_grads=True)
            gap, slope = gap.detach(), slope * self.question.spikes.jittered
            changed = self._keep(shifts.detach(), raised.detach(), outputs.detach())
            raised = (by_spike < 0).to(raised.dtype).where(by_spike != 0, raised.detach())
            succeeded |= changed
            cooling = 1 - step / (steps + 1)

            to_go = _OVERSHOOT * gap.clamp(min=0) / slope.abs().sum(1) + 1e-12 * self.scale
            # On a plateau, as at a deadline, the gradient says nothing: go further, in a random direction.
            # Against a silent rival it still says how to delay the winner, but not how far.
            flat = ~slope.any(1)
            further = radius + to_go.where(to_go.isfinite(), math.inf).minimum(radius + self.scale / 4)
            wobble = 0.2 * cooling**2 * torch.where(changed, -1, 1)
            radius = (radius * (1 + wobble)).where(succeeded, further).minimum(self.radius)
            noise = torch.randn(slope.shape, generator=self.generator, dtype=slope.dtype)
            pull = (-slope.sign()).where(~flat[:, None], noise.sign() * 2) * self.question.spikes.jittered
            direction = (direction + cooling * pull).clamp(-1, 1)

    def _shorten(self) -> None:
        """Bisect along each counter-example."""
        longest, low, high = self.shifts.clone(), torch.zeros_like(self.radius), torch.ones_like(self.radius)
        for halving in range(_HALVINGS + 1):
            # A mismatch of thresholds may need no jitter at all.
            middle = (low + high) / 2 if halving else low
            shifts = middle[:, None] * longest
            outputs = self.question.spikes.outputs(self.times, shifts, self.raised, self.question.mismatch)
            changed = self._keep(shifts, self.raised, outputs)
            low, high = low.where(changed, middle), middle.where(changed, high)

    def _keep(self, shifts: Tensor, raised: Tensor, outputs: Tensor) -> Tensor:
        """Which rows changed their decision. Those that did so with the least jitter yet are recorded."""
        changed = (self.question.decide(outputs) != self.decided).any(1)
        radius = shifts.abs().amax(1)
        better = changed & (radius < self.radius)
        self.radius[better], self.shifts[better] = radius[better], shifts[better]
        self.raised[better] = raised[better]
        return changed
