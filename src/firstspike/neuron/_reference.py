"""The neuron in plain torch: slow and short, on any device. Every kernel is tested against it."""

import math

import torch
from torch import Tensor

from firstspike.neuron._response import Response, SortedArrivals
from firstspike.neuron._responses import response_of

Crossing = tuple[Tensor, Tensor, Tensor]
"""`last`, `lag` and `slope`, as the operator returns them."""


def spike_times(
    t: Tensor,
    weight: Tensor,
    threshold: Tensor,
    delay: Tensor | None = None,
    deadline: float | None = None,
    *,
    tau_mem: float = math.inf,
    tau_syn: float = math.inf,
) -> Tensor:
    """`firstspike.spike_times` through `[..., out, in]` tensors, differentiated by autograd."""
    layer, response = (arrivals(t, weight, delay), weight, threshold), response_of(tau_mem, tau_syn)
    end = math.inf if deadline is None else deadline
    last, lag, _ = differentiable(*layer, crossing(*layer, end, response), response)
    return (last + lag).where(last > -math.inf, end)


def arrivals(t: Tensor, weight: Tensor, delay: Tensor | None) -> Tensor:
    """When each spike reaches each neuron, as `[..., out, in]`."""
    t = t[..., None, :]
    return t.expand(*t.shape[:-2], *weight.shape[-2:]) if delay is None else t + delay


def heard(t: Tensor, weight: Tensor, delay: Tensor | None, index: Tensor | None) -> tuple[Tensor, Tensor]:
    """The arrivals, and their weights. With an `index`, both are `[batch, out, events]`."""
    if index is not None:
        # The index of padding may be anything.
        index = index.clamp(0, weight.shape[1] - 1)
        weight, delay = weight.T[index].mT, None if delay is None else delay.T[index].mT
    return arrivals(t, weight, delay), weight


def by_synapse(terms: Tensor, index: Tensor | None, inputs: int) -> Tensor:
    """Sum terms `[..., out, arrivals]` for each synapse, which gives `[out, in]`."""
    if index is None:
        return terms.sum(tuple(range(terms.ndim - 2)))
    sums = terms.new_zeros(terms.shape[1], inputs)
    return sums.index_add(1, index.flatten().clamp(0, inputs - 1), terms.movedim(1, 0).reshape(len(sums), -1))


def causal(arrival: Tensor, weight: Tensor, last: Tensor) -> Tensor:
    return (arrival <= last[..., None]) & (weight != 0)


def crossing(arrival: Tensor, weight: Tensor, threshold: Tensor, end: float, response: Response) -> Crossing:
    """Where each neuron fires, without a gradient."""
    arrival, order = arrival.detach().where(weight != 0, math.inf).clamp(max=end).sort(-1)
    following = torch.cat([arrival[..., 1:], torch.full_like(arrival[..., :1], end)], -1)
    ordered = SortedArrivals(arrival, following, weight.detach().expand_as(order).gather(-1, order), end)
    fired, last, lag, slope = response.crossing(ordered, threshold.detach())
    return last.where(fired, -math.inf), lag.where(fired, 0), slope.where(fired, 0)


def differentiable(
    arrival: Tensor, weight: Tensor, threshold: Tensor, found: Crossing, response: Response
) -> Crossing:
    """The same values, with their derivatives.

    A step of Newton's method from the root goes nowhere, but doubles the orders of derivative that are right.
    The values must stay the walk's: in another order, weights that cancel could sum to the other sign.
    """
    last, lag, slope = found
    fired, members = last > -math.inf, causal(arrival, weight, last)
    weight = weight.where(members, 0)

    def missing_and_slope(lag: Tensor) -> tuple[Tensor, Tensor]:
        potential, rate = (
            (weight * one).sum(-1) for one in response.kernel(_leads(arrival, members, last, lag))
        )
        missing = threshold - potential
        return missing - missing.detach(), slope + (rate - rate.detach())

    for _ in range(1 if response.is_linear else 2):
        missing, rate = missing_and_slope(lag)
        lag = lag + (missing / rate.where(fired, 1)).where(fired, 0)
    return last, lag, missing_and_slope(lag)[1]


def gradients(
    grad: Tensor, arrival: Tensor, weight: Tensor, found: Crossing, response: Response
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of arrivals and weights `[batch, out, in]`, and of thresholds `[batch, out]`."""
    last, lag, slope = found
    fired, members = last > -math.inf, causal(arrival, weight, last)
    scaled = grad.where(fired, 0) / slope.where(fired, 1)
    through = scaled[..., None].where(members, 0)
    value, rate = response.kernel(_leads(arrival, members, last, lag))
    return through * weight * rate, -through * value, scaled


def second_gradients(
    grad: Tensor,
    arrival: Tensor,
    weight: Tensor,
    found: Crossing,
    steps: tuple[Tensor, Tensor, Tensor],
    response: Response,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """How far `steps` of the arrivals, weights and thresholds move each spike, and how `gradients` change.

    Arrivals and weights have terms of their own. The terms also depend on the time of the spike, and that
    `pull` goes back like any gradient of a spike.
    """
    last, lag, slope = found
    fired, members = last > -math.inf, causal(arrival, weight, last)
    shift, weight_step = (step.where(members, 0) for step in steps[:2])
    slope, leads = slope.where(fired, 1), _leads(arrival, members, last, lag)
    value, rate = response.kernel(leads)
    moved = (steps[2] + (weight * rate * shift - weight_step * value).sum(-1)).where(fired, 0) / slope
    scaled = (grad.where(fired, 0) / slope)[..., None]
    gained = (scaled * (shift - moved[..., None])).where(members, 0)
    pulls = -scaled * weight_step * rate
    if not response.is_linear:
        pulls = pulls + gained * weight * response.curvature(leads)
    of_arrivals, of_weights, of_thresholds = gradients(pulls.sum(-1), arrival, weight, found, response)
    return moved, of_arrivals - pulls, of_weights + gained * rate, of_thresholds


def _leads(arrival: Tensor, members: Tensor, last: Tensor, lag: Tensor) -> Tensor:
    # Counting from the last causal arrival keeps small gaps between large times.
    return (last[..., None] - arrival + lag[..., None]).where(members, 0)
