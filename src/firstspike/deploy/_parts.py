"""A network as three parts: what makes the input spikes, the spiking body, and what reads its spikes."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from firstspike.network.conversion import describe, leaves
from firstspike.network.description import Affine, Description, Graph, Layer, Relu, Spike, output_width
from firstspike.network.parameters import as_floats
from firstspike.network.sequence import check_affine_input
from firstspike.network.stages import Circuit, Stage, circuit
from firstspike.neuron import spike_times

_VALUES_AT_ONCE = 1 << 21


@dataclass(frozen=True, eq=False)
class Parts:
    """`body` runs from the first spiking layer, whose index is `first`, to the last."""

    inputs: int
    outputs: int
    encoder: tuple[Layer, ...]
    body: Circuit
    decoder: tuple[Layer, ...]
    first: int
    flatten: nn.Flatten | None

    def rows(self, x: Any) -> tuple[Tensor, tuple[int, ...]]:
        """The samples as checked float64 rows, and the shape of their batch."""
        x = as_floats("x", x, torch.float64).cpu()
        if self.flatten is not None and x.ndim > 2:
            x = self.flatten(x)
        if x.shape[-1:] != (self.inputs,):
            raise ValueError(f"x has shape {list(x.shape)}, but needs [..., {self.inputs}]")
        if x.isnan().any() or x.isneginf().any():
            raise ValueError("x holds NaN or -inf")
        return x.reshape(-1, self.inputs), tuple(x.shape[:-1])

    def chunks(self, rows: Tensor, values_per_row: int = 0) -> tuple[Tensor, ...]:
        return rows.split(max(1, _VALUES_AT_ONCE // max(self.inputs, self.body.size, values_per_row)))

    def spiking(self) -> list[tuple[Stage, Spike]]:
        return [(stage, stage.operation) for stage in self.body.stages if isinstance(stage.operation, Spike)]

    def signed_layer(self) -> int | None:
        """The index of the first spiking layer with a negative weight."""
        return next(
            (self.first + stage.layer for stage, layer in self.spiking() if layer.weight.min() < 0), None
        )

    def encode(self, rows: Tensor) -> Tensor:
        return _run(self.encoder, rows, 0)

    def node_times(self, times: Tensor, shifts: Tensor | None = None) -> Tensor:
        """The value of every node of the body, with each moved by its entry of `shifts [rows, nodes]`."""
        nodes = nn.functional.pad(times, (0, self.body.size - self.body.inputs))
        if shifts is not None:
            nodes = nodes + shifts
        for stage in self.body.stages:
            values = apply(stage.operation, nodes[:, stage.sources], self.first + stage.layer)
            nodes[:, span(stage)] += values
        return nodes

    def decode(self, times: Tensor) -> Tensor:
        return _run(self.decoder, times, self.first + self.body.stages[-1].layer + 1)


def split(network: nn.Module | Description, *, affine_decoder: bool = False) -> Parts:
    """With `affine_decoder` the body goes on to the last layer that is not affine."""
    description = describe(network)
    layers = description.layers
    spiking = [index for index, layer in enumerate(layers) if isinstance(layer, Spike | Graph)]
    if not spiking:
        raise ValueError("the network has no spiking layer")
    first, end, width = spiking[0], spiking[-1] + 1, description.inputs
    if affine_decoder:
        end = max(index for index, layer in enumerate(layers) if not isinstance(layer, Affine)) + 1
    for layer in layers[:first]:
        width = output_width(layer, width)
    body = circuit(Description(width, layers[first:end]))
    return Parts(
        description.inputs,
        description.outputs,
        layers[:first],
        body,
        layers[end:],
        first,
        leading_flatten(network),
    )


def leading_flatten(network: nn.Module | Description) -> nn.Flatten | None:
    first = next(leaves(network)) if isinstance(network, nn.Module) else None
    return first if isinstance(first, nn.Flatten) else None


def span(stage: Stage) -> slice:
    return slice(int(stage.nodes[0]), int(stage.nodes[-1]) + 1)


def apply(layer: Layer, x: Tensor, index: int) -> Tensor:
    """One affine, ReLU or spiking layer in float64. `index` names it in errors."""
    if isinstance(layer, Relu):
        return x.relu()
    weight = torch.from_numpy(layer.weight)
    if isinstance(layer, Affine):
        check_affine_input(x, index)
        return nn.functional.linear(x, weight, torch.from_numpy(layer.bias))
    delay = None if layer.delay is None else torch.from_numpy(layer.delay)
    return spike_times(x, weight, torch.from_numpy(layer.threshold), delay, layer.deadline)


def compose(layers: Iterable[Affine]) -> Affine:
    """One affine layer that does what these do in turn."""
    whole, *rest = layers
    for layer in rest:
        whole = Affine(layer.weight @ whole.weight, layer.weight @ whole.bias + layer.bias)
    return whole


def identity(width: int) -> Affine:
    return Affine(np.eye(width), np.zeros(width))


def affine_runs(layers: Iterable[Layer]) -> list[list[Any]]:
    """The layers in groups: each run of affine layers, and each other layer alone."""
    groups: list[list[Any]] = []
    for is_affine, run in groupby(layers, lambda layer: isinstance(layer, Affine)):
        members = list(run)
        groups += [members] if is_affine else [[layer] for layer in members]
    return groups


def _run(layers: Iterable[Layer], x: Tensor, first_index: int) -> Tensor:
    for index, layer in enumerate(layers, first_index):
        x = apply(layer, x, index)
    return x
