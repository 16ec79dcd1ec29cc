"""Layers with a delay for each synapse."""

from collections.abc import Callable

import torch
from torch import nn

import firstspike as fs
from benchmarks.measure import Pair
from benchmarks.training import BATCH, INPUTS

WIDTH = 400


def layer_against_dense(**taus: float) -> Pair:
    """A new signed module on uniform times, with gradients for its parameters and its inputs."""
    t, grad = torch.rand(BATCH, INPUTS, requires_grad=True), torch.randn(BATCH, WIDTH)

    def forward_and_backward(module: nn.Module) -> Callable[[], object]:
        leaves = t, *module.parameters()
        return lambda: torch.autograd.grad(module(t), leaves, grad)

    ours = fs.SpikeLayer(INPUTS, WIDTH, signed=True, delays=True, **taus)
    return Pair(
        forward_and_backward(ours), forward_and_backward(nn.Sequential(nn.Linear(INPUTS, WIDTH), nn.ReLU()))
    )
