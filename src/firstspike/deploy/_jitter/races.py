"""A proof that one output neuron fires before some others, from their potentials.

Suppose that whenever a rival's potential has reached its threshold, the winner's is above its own. Then the
winner has fired first. A linear bound on the difference of the two potentials shows this for a whole span of
time, and the spans are swept in order until the winner has surely fired.
"""

import math

import numpy as np
import torch
from torch import Tensor

from firstspike._graph.intervals import EPS, Interval
from firstspike._graph.primitives import Spiking
from firstspike._graph.primitives.potentials import excess_within
from firstspike.deploy._jitter.decisions import Question
from firstspike.deploy._jitter.linear import LinearBounds

_SPANS = 4
"""So many spans share the linear bounds of the hidden neurons."""
_SHARES_OF_THE_WINNER = (0.0, 0.5)
"""The weights of the winner's potential in the differences that are tried."""
_FIRST_SHARE_OF_THE_LEAD = 0.8
_MOST_ROUNDS, _FINEST = 5, 0.1


def is_race(question: Question) -> bool:
    """Whether the outputs are neurons of one dense layer."""
    spikes = question.spikes
    last = spikes.moving.stages[-1]
    is_dense = isinstance(last.primitive, Spiking) and not spikes.readout.stages
    return is_dense and not spikes.decider.has_boundary and bool(np.isin(spikes.end_nodes, last.nodes).all())


def wins(bounds: LinearBounds, outputs: Tensor, winner: Tensor, rivals: Tensor) -> Tensor:
    """The rows in which the output `winner [rows, 1]` surely comes before all `rivals [rows, rivals]`."""
    spikes = bounds.question.spikes
    last = spikes.moving.stages[-1]
    own, runner_up = outputs.gather(1, winner)[:, 0], outputs.gather(1, rivals).amin(1)
    neuron_of = torch.from_numpy(spikes.end_nodes - last.nodes[0])
    winner, rivals = neuron_of[winner], neuron_of[rivals]
    start = bounds.sent(last.nodes, None).low.gather(1, rivals).amin(1).minimum(own)
    lead = (runner_up - own).minimum(own - bounds.heard(last.sources, None).low.amin(1))
    length = own + _FIRST_SHARE_OF_THE_LEAD * lead - start

    finest, proved = _FINEST * length, torch.zeros(len(own), dtype=torch.bool)
    rows = (length.isfinite() & (length > 0)).nonzero()[:, 0]
    for _ in range(_MOST_ROUNDS):
        if not len(rows):
            break
        edges = start[rows, None] + length[rows, None] * torch.linspace(0, 1, _SPANS + 1, dtype=start.dtype)
        is_safe, has_fired = _spans(bounds.of_rows(rows), edges, winner[rows], rivals[rows])
        is_safe = is_safe.cummin(1).values
        proved[rows], passed = (is_safe & has_fired).any(1), is_safe.sum(1)
        goes_on = ~proved[rows] & ((passed > 0) | (length[rows] > finest[rows]))
        start[rows] = edges.gather(1, passed[:, None])[:, 0]
        length[rows] *= torch.where(passed == _SPANS, 1.5, 1 / _SPANS)
        rows = rows[goes_on]
    return proved


def _spans(bounds: LinearBounds, edges: Tensor, winner: Tensor, rivals: Tensor) -> tuple[Tensor, Tensor]:
    """Say for each span between the edges whether no rival wins in it, and whether the winner has fired."""
    question, (*stages, last), cap = bounds.question, bounds.question.spikes.moving.stages, edges[:, -1:]
    neurons, rows = last.primitive, len(edges)
    assert isinstance(neurons, Spiking)
    x, y = bounds.heard(last.sources, cap), bounds.sent(last.nodes, None)
    # The winner must lead by the rounding and the jitter of both spikes, so its potential is taken earlier.
    whole = Interval(y.low.minimum(edges[:, :1]), cap.expand_as(y.low))
    blur = neurons.blur_of_lines(whole, x, question.arithmetic) + bounds.jitter(last.nodes, cap)
    lead = 2 * blur.amax(1, keepdim=True)
    is_winner = torch.arange(neurons.units) == winner
    moments = edges[..., None] - (lead * is_winner)[:, None]
    window = Interval(moments[:, :-1].flatten(0, 1), moments[:, 1:].flatten(0, 1))
    by_span = Interval(*(end.repeat_interleave(_SPANS, 0) for end in x))
    excess = excess_within(neurons, by_span, window, question.arithmetic, question.mismatch)

    # The first sum is the winner's potential alone. Each potential counts in units of its threshold.
    alone = is_winner[:, None].double()
    each_rival = (torch.arange(neurons.units) == rivals[..., None]).double()
    differences = (share * alone - (1 - share) * each_rival for share in _SHARES_OF_THE_WINNER)
    sums = torch.cat([alone, *differences], 1) / torch.from_numpy(neurons.threshold)
    sums = sums.repeat_interleave(_SPANS, 0)
    at_start, at_end = ((sums @ (excess.rate * end)[..., None])[..., 0] for end in window)
    terms = excess.sizes + excess.offsets.magnitude() + excess.rate.abs() * window.magnitude()
    offsets = excess.offsets.widened(16 * EPS * terms)
    constants = (sums * torch.where(sums > 0, offsets.low[:, None], offsets.high[:, None])).sum(2)
    factors = -excess.pull(sums).unflatten(0, (rows, _SPANS)).flatten(1, 2)
    least = bounds.least(factors, last.sources, tuple(stages), cap).view_as(constants) + constants

    ends, end = edges[:, 1:], math.inf if neurons.deadline is None else neurons.deadline
    has_fired = ((least + at_end)[:, 0] > 0).view(rows, _SPANS) | (y.high.gather(1, winner) + lead < ends)
    is_behind = (least + at_start.minimum(at_end))[:, 1:].view(rows, _SPANS, -1, rivals.shape[1]) > 0
    is_later = y.low.gather(1, rivals)[:, None] > ends[..., None]
    # At the deadline every neuron fires, whatever its potential.
    return (is_behind.any(2) | is_later).all(2), has_fired & (ends <= end)
