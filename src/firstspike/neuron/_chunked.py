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
    index: Tensor | None = None,
) -> tuple[Tensor, ...]:
    if windows is not None:
        return patches.fire(fire, t, windows, weight, threshold, delay, deadline, response)
    time, last, lag, slope = (t.new_empty(len(t), len(weight)) for _ in range(4))
    for rows, neurons, _, (arrival, synapses) in _chunks(t, weight, delay, index):
        part = rows, neurons
        last[part], lag[part], slope[part] = reference.crossing(
            arrival, synapses, threshold[neurons], deadline, response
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
    index: Tensor | None = None,
) -> tuple[Tensor, ...]:
    if windows is not None:
        layer, saved = (weight, threshold, delay), (last, lag, slope)
        return patches.fire_backward(
            fire_backward, grad, t, windows, layer, saved, for_times, for_synapses, response
        )
    grad_t, grad_weight, grad_threshold, grad_delay = map(
        t.new_zeros, gradient_shapes(t, weight, delay, for_times, for_synapses)
    )
    for rows, neurons, senders, (arrival, synapses) in _chunks(t, weight, delay, index):
        part = rows, neurons
        found = last[part], lag[part], slope[part]
        of_arrivals, of_weights, scaled = reference.gradients(grad[part], arrival, synapses, found, response)
        grad_threshold[neurons] += scaled.sum(0)
        if for_times:
            grad_t[rows] += of_arrivals.sum(1)
        if for_synapses:
            grad_weight[neurons] += reference.by_synapse(of_weights, senders, weight.shape[1])
            if delay is not None:
                grad_delay[neurons] += reference.by_synapse(of_arrivals, senders, weight.shape[1])
    return grad_t, grad_weight, grad_threshold, grad_delay


def _chunks(
    t: Tensor, weight: Tensor, delay: Tensor | None, index: Tensor | None
) -> Iterator[tuple[slice, slice, Tensor | None, tuple[Tensor, Tensor]]]:
    height = max(1, SYNAPSES_AT_ONCE // t.shape[1])
    step = max(1, SYNAPSES_AT_ONCE // (len(weight) * t.shape[1]))
    for top in range(0, len(weight), height):
        neurons = slice(top, top + height)
        for first in range(0, len(t), step):
            rows = slice(first, first + step)
            delays = None if delay is None else delay[neurons]
            senders = None if index is None else index[rows]
            yield rows, neurons, senders, reference.heard(t[rows], weight[neurons], delays, senders)
