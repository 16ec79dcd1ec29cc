"""The operator's gradients in a form that can be differentiated again."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from firstspike.neuron import _reference as reference
from firstspike.neuron._patches import folded, unfolded


def gradients(backward: Callable[..., Any], *arguments: Any) -> tuple[Tensor, ...]:
    """Return what `backward(*arguments)` returns, with derivatives of its own."""
    grad, t, weight, threshold, delay, windows, index, *saved, _, _, response = arguments
    arrival, synapses = reference.heard(unfolded(t, windows), weight, delay, index)
    found = reference.differentiable(arrival, synapses, threshold, tuple(saved), response)
    of_arrivals, of_weights, scaled = reference.gradients(grad, arrival, synapses, found, response)
    return (
        folded(of_arrivals.sum(-2), t, windows),
        reference.by_synapse(of_weights, index, weight.shape[1]),
        scaled.sum(tuple(range(scaled.ndim - 1))),
        reference.by_synapse(of_arrivals, index, weight.shape[1]),
    )
