"""The operator on a device without kernels: the reference, a bounded number of synapses at a time."""

import math
from collections.abc import Iterator

from torch import Tensor

from firstspike.neuron import _patches as patches
from firstspike.neuron import _reference as reference
from firstspike.neuron._checks import gradient_shapes
from firstspike.neuron._response import Response

SYNAPSES_AT_ONCE = 1 << 22


def fire(
    t: Tensor,
    weight: Tensor,
    threshold: Tensor,
    delay: Tensor | None,
    deadline: float,
    response: Response,
    windows: Tensor | None = None,
) -> tuple[Tensor, ...]:
    if windows is not None:
        return patches.fire(fire, t, windows, weight, threshold, delay, deadline, response)
    time, last, lag, slope = (t.new_empty(len(t), len(weight)) for _ in range(4))
    for rows, neurons, arrival in _chunks(t, weight, delay):
        part = rows, neurons
        last[part], lag[part], slope[part] = reference.crossing(
            arrival, weight[neurons], threshold[neurons], deadline, response
        )
        time[part] = (last[part] + lag[part]).where(last[part] > -math.inf, deadline)
    return time, last, lag, slope


def fire_backward(
    grad: Tensor,
    t: Tensor,
    weight: Tensor,
    threshold: Tensor,
    delay: Tensor | None,
    last: Tensor,
    lag: Tensor,
    slope: Tensor,
    for_times: bool,
    for_synapses: bool,
    response: Response,
    windows: Tensor | None = None,
) -> tuple[Tensor, ...]:
    if windows is not None:
        layer, saved = (weight, threshold, delay), (last, lag, slope)
        return patches.fire_backward(
            fire_backward, grad, t, windows, layer, saved, for_times, for_synapses, response
        )
    grad_t, grad_weight, grad_threshold, grad_delay = map(
        t.new_zeros, gradient_shapes(t, weight, delay, for_times, for_synapses)
    )
    for rows, neurons, arrival in _chunks(t, weight, delay):
        part = rows, neurons
        found = last[part], lag[part], slope[part]
        of_arrivals, of_weights, scaled = reference.gradients(
            grad[part], arrival, weight[neurons], found, response
        )
        grad_threshold[neurons] += scaled.sum(0)
        if for_times:
            grad_t[rows] += of_arrivals.sum(1)
        if for_synapses:
            grad_weight[neurons] += of_weights.sum(0)
            if delay is not None:
                grad_delay[neurons] += of_arrivals.sum(0)
    return grad_t, grad_weight, grad_threshold, grad_delay


def _chunks(t: Tensor, weight: Tensor, delay: Tensor | None) -> Iterator[tuple[slice, slice, Tensor]]:
    height = max(1, SYNAPSES_AT_ONCE // weight.shape[1])
    step = max(1, SYNAPSES_AT_ONCE // weight.numel())
    for top in range(0, len(weight), height):
        neurons = slice(top, top + height)
        for first in range(0, len(t), step):
            rows = slice(first, first + step)
            delays = None if delay is None else delay[neurons]
            yield rows, neurons, reference.arrivals(t[rows], weight[neurons], delays)
