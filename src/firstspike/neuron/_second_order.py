"""The operator's gradients in a form that can be differentiated again.

The first backward pass runs in the usual kernels. What comes back for its results has the shapes of the
times and parameters, so it is a *step* in those. The second pass finds how the gradients change along it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from firstspike._runtime.compiled import IS_COMPILED
from firstspike._runtime.threads import pieces, run_together, split
from firstspike._runtime.transforms import is_plain, is_plain_cpu
from firstspike.neuron import _chunked as chunked
from firstspike.neuron import _cpu_second_order as cpu_second_order
from firstspike.neuron import _patches as patches
from firstspike.neuron import _reference as reference
from firstspike.neuron._response import Response

_SYNAPSES_IN_CACHE = 1 << 17

Backward = Callable[..., tuple[Tensor, ...]]


class LayerValues(NamedTuple):
    weight: Tensor
    threshold: Tensor
    delay: Tensor | None


def gradients(backward: Backward, *arguments: Any) -> tuple[Tensor, ...]:
    """Return what `backward(*arguments)` returns, with derivatives of its own."""
    if is_plain(*arguments[:5]):
        return _Gradients.apply(*arguments, backward)
    # Transforms see only torch's own operations.
    grad, t, weight, threshold, delay, windows, index, last, lag, slope, _, _, response = arguments
    arrival, synapses = reference.heard(patches.unfolded(t, windows), weight, delay, index)
    found = reference.differentiable(arrival, synapses, threshold, (last, lag, slope), response)
    terms = reference.gradients(grad, arrival, synapses, found, response)
    of_patches, *of_layer = _summed(*terms, index, weight.shape[1])
    return patches.folded(of_patches, t, windows), *of_layer


def _summed(
    of_arrivals: Tensor, of_weights: Tensor, scaled: Tensor, index: Tensor | None, inputs: int
) -> tuple[Tensor, ...]:
    return (
        of_arrivals.sum(-2),
        reference.by_synapse(of_weights, index, inputs),
        scaled.sum(tuple(range(scaled.ndim - 1))),
        reference.by_synapse(of_arrivals, index, inputs),
    )


class _Gradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, ...]:
        ctx.save_for_backward(*arguments[:10])
        ctx.response, ctx.first_pass = arguments[-2:]
        ctx.set_materialize_grads(False)
        return ctx.first_pass(*arguments[:-1])

    @staticmethod
    def backward(ctx: Any, *given: Any) -> tuple[Tensor | None, ...]:
        grad, t, weight, threshold, delay, windows, index, *saved = ctx.saved_tensors
        steps: list[Any] = [
            torch.zeros_like(x) if step is None and x is not None else step
            for x, step in zip((t, weight, threshold, delay), given, strict=True)
        ]
        t_step = steps.pop(0)
        layers, response = (LayerValues(weight, threshold, delay), LayerValues(*steps)), ctx.response
        dense: Backward
        has_kernel = IS_COMPILED and response.is_linear and index is None
        if has_kernel and not torch.is_grad_enabled() and is_plain_cpu(t, *given):
            dense = partial(_by_kernel, ctx.first_pass, *layers, response)
        else:
            at_once = _SYNAPSES_IN_CACHE if t.is_cpu else chunked.SYNAPSES_AT_ONCE
            rows = at_once // (len(weight) * max(1, (weight if index is None else t).shape[1]))
            dense = partial(_in_pieces, partial(_by_reference, *layers, response), rows)
        if windows is None:
            grads = dense(t, t_step, index, grad, *saved)
        else:
            samples = patches.TIMES_AT_ONCE // (len(windows) * weight.shape[1])
            grads = _in_pieces(partial(_on_patches, dense, windows), samples, t, t_step, grad, *saved)
        kept = [one if asked else None for one, asked in zip(grads, ctx.needs_input_grad, strict=False)]
        return *kept, *[None] * (len(ctx.needs_input_grad) - len(kept))


# The next four functions return the gradients of `grad`, times, weights, thresholds and delays.


def _in_pieces(function: Backward, size: int, *by_sample: Any) -> tuple[Tensor, ...]:
    """Nothing is written in place, since the steps may be mapped or carry a graph."""
    rows, sums = [], None
    for part in pieces(range(max(1, len(by_sample[0]))), max(1, size)):
        grads = function(*(x if x is None else x[part] for x in by_sample))
        rows.append(grads[:2])
        sums = grads[2:] if sums is None else tuple(map(torch.add, sums, grads[2:]))
    return *map(torch.cat, zip(*rows, strict=True)), *(sums or ())


def _on_patches(
    dense: Backward, windows: Tensor, t: Tensor, t_step: Tensor, *spikes: Tensor
) -> tuple[Tensor, ...]:
    times, steps = (patches.unfolded(x, windows) for x in (t, t_step))
    rows = [x.reshape(-1, x.shape[2]) for x in (times, steps, *spikes)]
    moved, of_patches, *of_layer = dense(*rows[:2], None, *rows[2:])
    return (
        moved.reshape(spikes[0].shape),
        patches.folded(of_patches.reshape(times.shape), t, windows),
        *of_layer,
    )


def _by_reference(
    layer: LayerValues,
    step: LayerValues,
    response: Response,
    t: Tensor,
    t_step: Tensor,
    index: Tensor | None,
    grad: Tensor,
    *found: Any,
) -> tuple[Tensor, ...]:
    heard = reference.heard(t, layer.weight, layer.delay, index)
    if torch.is_grad_enabled():
        found = reference.differentiable(*heard, layer.threshold, found, response)
    steps = *reference.heard(t_step, step.weight, step.delay, index), step.threshold
    results = reference.second_gradients(grad, *heard, found, steps, response)
    return results[0], *_summed(*results[1:], index, layer.weight.shape[1])


def _by_kernel(
    backward: Backward,
    layer: LayerValues,
    step: LayerValues,
    response: Response,
    t: Tensor,
    t_step: Tensor,
    _: None,
    grad: Tensor,
    *saved: Tensor,
) -> tuple[Tensor, ...]:
    """With `K' = 1`, the arrivals' own terms are a first backward pass with the weights' step as weights."""
    (weight, threshold, delay), exists = layer, layer.weight != 0
    weight_step = step.weight.where(exists, 0)
    moved, pull, own = sums = t.new_zeros(grad.shape), t.new_zeros(grad.shape), t.new_zeros(weight.shape)
    arguments = _arrays(t, weight, delay, t_step, weight_step, step.threshold, step.delay)
    spikes, results = _arrays(grad, *saved), _arrays(*sums)
    run_together(
        lambda share: cpu_second_order.along(*arguments, spikes, (share.start, share.stop), results),
        split(len(weight), len(t) * weight.numel()),
    )
    rest = threshold, delay, None, None, *saved, True
    of_times, of_weights, of_thresholds, of_delays = backward(pull, t, weight, *rest, True, response)
    more_times, *_others, more_delays = backward(grad, t, weight_step, *rest, delay is not None, response)
    return (
        moved,
        of_times + more_times,
        of_weights + own.where(exists, 0),
        of_thresholds,
        of_delays + more_delays,
    )


def _arrays(*tensors: Tensor | None) -> tuple[np.ndarray | None, ...]:
    return tuple(None if x is None else np.ascontiguousarray(x.numpy(force=True)) for x in tensors)
