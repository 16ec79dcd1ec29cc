"""A fully connected layer of first-spike neurons."""

import math
from typing import Any, Self

import torch
from torch import Tensor

from firstspike._modules.events import Events, check_fit
from firstspike._modules.one_node import times_in_one_node
from firstspike._modules.parameters import SpikeParameters
from firstspike._modules.silence import unguarded
from firstspike._modules.starting_values import draw_starting_values
from firstspike._modules.wide_times import layer_output, network_input
from firstspike._support.coercion import as_floats_on_device
from firstspike.neuron import spike_times
from firstspike.neuron._responses import response_of


class SpikeLayer(SpikeParameters):
    """Maps spike times `[..., in_features]` to spike times `[..., out_features]`.

    Neuron j fires at the first t with `Σ_i weight[j, i] · K(t − t_i − delay[j, i]) = threshold[j]`, where
    `K(s) = max(0, s)` without a leak. The starting values suit input times whose standard deviation is up to
    about one, and Adam at its usual rates. Training keeps thresholds positive and delays non-negative.
    `.weight` and `.delay` are `[out, in]`. They and `.threshold` can be written in place, frozen and
    pruned as on a `Linear`, or replaced by `assign(weight=..., threshold=..., delay=...)`.

    Called as `layer(t, index)`, it takes events `[..., events]`, of which an input may send any number.
    `spike_times` describes them. It also takes `Events`, which hold both arguments.

    A positive weight or threshold is stored as `base · exp(log_gain)`, and only the gain is learned, from
    `e⁻²⁰` to `e²⁰`. A delay that is pushed below zero is reflected. Starting weights are those of the
    `"balanced"` classifier. Past 64 inputs, signed rows sum to `in / 32` so that no step silences them, and a
    narrow positive layer's neurons start more alike.

    Only signed weights that are not shared are an `nn.Parameter`. All other values are computed when read:

    - A write that leaves an invalid value is undone and raises a `ValueError`. Shared rows must stay equal.
    - `requires_grad` freezes the parameter behind them. Gradients and optimisers belong to `parameters()`.
    - `prune`, with `remove` and `global_unstructured`, works on delays and unshared weights. The state dict
      gains `weight_mask`, and no `weight_orig`.
    - `layer.weight = ...`, `.grad`, hooks, parametrisations, `weight_norm`, `spectral_norm` and a write
      within `torch.func` raise an error. A write within `torch.compile` makes that function run uncompiled,
      or fail with `fullgraph=True`.
    - A kept `w = layer.weight` does not follow training, but writes to it reach the layer. Copy it with
      `.clone()`. Its `.numpy()` is read-only.

    A state dict records the deadline, the time constants and a graph's edges, and a layer in which they
    differ refuses it. One from version 0.1 loads unchecked.

    Args:
        signed: Let weights be negative. Otherwise training keeps them positive. A neuron can then
            stay silent, so give a `deadline` if an affine layer follows.
        shared: All neurons use one weight vector and differ only in thresholds and delays.
        delays: Learn a delay for each synapse.
        deadline: A neuron that has not fired before this time fires at it.
        tau_mem, tau_syn: The time constants of the potential and the current, as in `spike_times`. With a
            finite one, a neuron can stay silent whatever its signs.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        signed: bool = False,
        shared: bool = False,
        delays: bool = False,
        deadline: float | None = None,
        tau_mem: float = math.inf,
        tau_syn: float = math.inf,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        for name, size in (("in_features", in_features), ("out_features", out_features)):
            if size < 1:
                raise ValueError(f"{name} must be at least 1, not {size}")
        like = torch.empty((), device=device, dtype=dtype)
        shape = out_features, in_features
        super().__init__(
            like, shape, out_features, delays, deadline, response_of(tau_mem, tau_syn), signed, shared
        )
        self.in_features, self.out_features = in_features, out_features
        draw_starting_values(self)

    def reset_parameters(self) -> None:
        """Draw new starting values, as the constructor does. It works after `to_empty` too."""
        draw_starting_values(self)

    @classmethod
    def from_values(
        cls,
        weight: Any,
        threshold: Any,
        delay: Any = None,
        deadline: float | None = None,
        *,
        tau_mem: float = math.inf,
        tau_syn: float = math.inf,
        signed: bool = False,
        dtype: torch.dtype | None = None,
    ) -> Self:
        """A layer that holds these values bit for bit. `weight` and `delay` are `[out, in]`.

        It is signed if asked, or if a weight is negative. A zero weight is no synapse, and stays
        zero in training. It is float32 if `weight` is, and otherwise float64.
        """
        weight = as_floats_on_device("weight", weight, dtype)
        if weight.ndim != 2 or not weight.numel():
            raise ValueError(f"weight must be a matrix [out, in], not of shape {list(weight.shape)}")
        layer = cls._holding(weight, threshold, delay, deadline, response_of(tau_mem, tau_syn), signed)
        layer.out_features, layer.in_features = weight.shape
        return layer

    def forward(self, t: Tensor | Events, index: Tensor | None = None) -> Tensor:
        if index is None and (times := times_in_one_node(self, unguarded(t))) is not None:
            return times
        weight, threshold, delay = self._values()
        if isinstance(t, Events):
            check_fit(t, self.in_features, index)
            t, index = t.padded()
            t = network_input(t, threshold.dtype)
        t = self.conditions.heard(unguarded(t))
        times = spike_times(
            t,
            weight,
            threshold,
            delay,
            self.deadline,
            tau_mem=self.tau_mem,
            tau_syn=self.tau_syn,
            index=index,
        )
        times = self.conditions.sent(times)
        return layer_output(times, t, threshold.dtype, may_be_silent=self.deadline is None)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}{super().extra_repr()}"
