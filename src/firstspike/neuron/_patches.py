"""The patches of a convolution in plain torch.

`t` is `[batch, pixels, channels]`, and `windows [positions, taps]` holds pixels, or −1 for padding. A patch
has the channels of each tap side by side.
"""

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from firstspike.neuron._checks import empty_results, gradient_shapes

TIMES_AT_ONCE = 1 << 22


def unfolded(t: Tensor, windows: Tensor | None) -> Tensor:
    """`[batch, positions, taps · channels]`. Without windows the samples are their own patches."""
    if windows is None:
        return t
    return t[:, windows].masked_fill((windows < 0)[..., None], math.inf).flatten(2)


def folded(of_patches: Tensor, t: Tensor, windows: Tensor | None) -> Tensor:
    """The gradient of `t`, from that of its patches."""
    if windows is None:
        return of_patches
    total = pad(torch.zeros_like(t), (0, 0, 1, 0))
    # Within a tap no pixel comes twice, so the order of the sums is fixed on every device.
    for pixels, part in zip(windows.T + 1, of_patches.unflatten(2, (-1, t.shape[2])).unbind(2), strict=True):
        total = total.index_add(1, pixels, part)
    return total[:, 1:]


def fire(
    dense: Callable[..., Any], t: Tensor, windows: Tensor, weight: Tensor, *rest: Any
) -> tuple[Tensor, ...]:
    """A backend's `fire` for dense layers, on a bounded number of patches at a time."""
    results = empty_results(t, weight, windows)
    for samples, places in _chunks(t, windows):
        patches = unfolded(t[samples], windows[places])
        for result, part in zip(results, dense(patches.flatten(0, 1), weight, *rest), strict=True):
            result[samples, places] = part.unflatten(0, patches.shape[:2])
    return results


def fire_backward(
    dense: Callable[..., Any],
    grad: Tensor,
    t: Tensor,
    windows: Tensor,
    layer: tuple[Tensor, Tensor, Tensor | None],
    saved: tuple[Tensor, ...],
    for_times: bool,
    for_synapses: bool,
    *rest: Any,
) -> tuple[Tensor, ...]:
    """A backend's `fire_backward` for dense layers, on a bounded number of patches at a time."""
    grad_t, *sums = map(t.new_zeros, gradient_shapes(t, layer[0], layer[2], for_times, for_synapses))
    for samples, places in _chunks(t, windows):
        patches = unfolded(t[samples], windows[places])
        own_grad, *own_saved = (x[samples, places].flatten(0, 1) for x in (grad, *saved))
        of_patches, *parts = dense(
            own_grad, patches.flatten(0, 1), *layer, *own_saved, for_times, for_synapses, *rest
        )
        if for_times:
            grad_t[samples] += folded(of_patches.view_as(patches), t[samples], windows[places])
        for total, part in zip(sums, parts, strict=True):
            total += part
    return grad_t, *sums


def _chunks(t: Tensor, windows: Tensor) -> Iterator[tuple[slice, ...]]:
    places = max(1, TIMES_AT_ONCE // (windows.shape[1] * t.shape[2]))
    steps = (len(t), max(1, places // len(windows))), (len(windows), places)
    return product(*([slice(k, k + step) for k in range(0, count, step)] for count, step in steps))
