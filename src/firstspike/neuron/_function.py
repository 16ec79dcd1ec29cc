"""The neuron as a function of tensors."""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from firstspike._runtime.recording import recorded_whole
from firstspike._support.coercion import as_reals, as_tensor
from firstspike.neuron import _operator as operator
from firstspike.neuron._checks import check_shapes
from firstspike.neuron._precision import given_times
from firstspike.neuron._response import Response
from firstspike.neuron._responses import response_of

_NATIVE = torch.float32, torch.float64


@recorded_whole
def spike_times(
    t: Tensor,
    weight: Tensor,
    threshold: Tensor,
    delay: Tensor | None = None,
    deadline: float | None = None,
    *,
    tau_mem: float = math.inf,
    tau_syn: float = math.inf,
    index: Tensor | None = None,
) -> Tensor:
    """When each neuron first fires, with exact gradients for times, weights, thresholds and delays.

    Input `i` arrives at `a_i = t_i + delay_i` and adds its weight to a current `I`, with `I' = −I / tau_syn`
    and `P' = −P / tau_mem + I`. A neuron fires at the first `t` at which `P` equals its threshold. One that
    never does has time `+inf` and no gradient. By default nothing leaks, and `P = Σ w_i · max(0, t − a_i)`.

    Args:
        t: Input spike times `[..., in]`, with `+inf` for an input that never spikes.
        weight: `[out, in]`, of either sign. Zero means no synapse.
        threshold: `[out]`, above zero, in units of weight × time.
        delay: `[out, in]`, not negative.
        deadline: A neuron that has not fired before this time fires at it.
        tau_mem, tau_syn: The time constants of the potential and the current: above zero, in any ratio.
        index: Lets an input spike several times. `t` is then `[..., events]`, in any order, and `index`
            holds the input that sent each event, from 0. It has the shape of `t`, or is `[events]` for all
            samples. An event at `+inf` pads a batch, and its index is ignored. A neuron still fires once.

    Returns:
        Spike times `[..., out]`, in the widest dtype among the arguments. Integers or lists
        of times that this dtype could not keep apart give float64.

    >>> spike_times(torch.tensor([0.0, 0.5, 9.0]), torch.ones(1, 3), torch.ones(1))
    tensor([0.7500])
    >>> spike_times(torch.tensor([0.0, 0.5, 9.0]), torch.ones(1, 3), torch.ones(1), tau_mem=1.0)
    tensor([0.9741])
    >>> spike_times(torch.tensor([0.0, 0.5]), torch.tensor([[3.0, 1.0]]), torch.ones(1), index=[1, 1])
    tensor([0.7500])
    """
    dtype, t, weight, threshold, delay = in_one_dtype(t, weight, threshold, delay)
    if index is not None and not isinstance(index, Tensor):
        index = as_index(index).to(t.device)
    check_shapes(t, weight, threshold, delay, index)
    if index is not None:
        t, index = _as_events(t, index)
    arguments = weight, threshold, delay, end_of(deadline), response_of(tau_mem, tau_syn), None, index
    if t.ndim == 2:
        time = operator.times(t, *arguments)
    else:
        time = operator.times(t.reshape(-1, t.shape[-1]), *arguments).reshape(*t.shape[:-1], weight.shape[0])
    return time if dtype in _NATIVE else time.to(dtype)


def as_index(index: Any) -> Tensor:
    """A list or an array as a tensor. NumPy would take an empty list for floats."""
    array = as_reals("index", index)
    return torch.from_numpy(
        array.astype("int64" if array.dtype.kind in "iu" or not array.size else array.dtype)
    )


def _as_events(t: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """At least one event, and an index `[batch, events]` of int64."""
    index = index.long().expand(t.shape)
    if not t.shape[-1]:
        t, index = pad(t, (0, 1), value=math.inf), pad(index, (0, 1))
    return t, index.reshape(-1, t.shape[-1])


def crossings(
    t: Any, weight: Any, threshold: Any, delay: Any, deadline: float | None, response: Response
) -> tuple[Tensor, Tensor, Tensor]:
    """Spike times, the latest causal arrivals (`-inf` for none) and the slopes, each `[..., out]`."""
    _, t, *layer = in_one_dtype(t, weight, threshold, delay)
    check_shapes(t, *layer)
    with torch.no_grad():
        settings = end_of(deadline), response.tau_mem, response.tau_syn
        time, last, _, slope = operator.fire(t.reshape(-1, t.shape[-1]), *layer, None, None, *settings)
    shape = *t.shape[:-1], time.shape[1]
    return time.reshape(shape), last.reshape(shape), slope.reshape(shape)


def end_of(deadline: float | None) -> float:
    return math.inf if deadline is None else float(deadline)


def in_one_dtype(
    t: Any, weight: Any, threshold: Any, delay: Any
) -> tuple[torch.dtype, Tensor, Tensor, Tensor, Any]:
    """The dtype of the result, and the arguments as tensors of one dtype, float32 at the least."""
    tensors = [t, weight, threshold] if delay is None else [t, weight, threshold, delay]
    if all(isinstance(x, Tensor) and x.dtype == t.dtype for x in tensors) and t.dtype in _NATIVE:
        return t.dtype, t, weight, threshold, delay
    given = {"t": t, "weight": weight, "threshold": threshold, "delay": delay}
    typed = [torch.as_tensor(value) for value in given.values() if hasattr(value, "dtype")]
    if any(tensor.is_complex() for tensor in typed):
        raise ValueError("t, weight, threshold and delay must be real, not complex")
    floats = [tensor.dtype for tensor in typed if tensor.is_floating_point()] or [torch.get_default_dtype()]
    dtype = functools.reduce(torch.promote_types, floats)
    devices = [value.device for value in given.values() if isinstance(value, Tensor)]
    device = devices[0] if devices else None
    given["t"] = given_times(t, dtype, device)
    dtype = torch.promote_types(dtype, given["t"].dtype)
    working = torch.promote_types(dtype, torch.float32)

    def convert(name: str) -> Tensor:
        value = given[name]
        if isinstance(value, Tensor):
            return value.to(working)
        return torch.as_tensor(as_tensor(name, value), dtype=working, device=device)

    return (
        dtype,
        convert("t"),
        convert("weight"),
        convert("threshold"),
        None if delay is None else convert("delay"),
    )
