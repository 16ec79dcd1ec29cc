"""Small layers, inference, and the first plane of a large signed network."""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import nn

import firstspike as fs
from benchmarks.geometry import cold_against_warm
from benchmarks.measure import Pair


def layer_against_dense(inputs: int, outputs: int, batch: int) -> Pair:
    """A new signed module on uniform times, with gradients for the times and the parameters."""
    ours, dense = fs.SpikeLayer(inputs, outputs, signed=True), nn.Linear(inputs, outputs)
    t, grad = torch.rand(batch, inputs, requires_grad=True), torch.randn(batch, outputs)
    of_ours, of_dense = [t, *ours.parameters()], [t, *dense.parameters()]
    return Pair(
        lambda: torch.autograd.grad(ours(t), of_ours, grad),
        lambda: torch.autograd.grad(dense(t).relu(), of_dense, grad),
    )


def inference_against_dense(inputs: int, outputs: int, batch: int) -> Pair:
    ours, dense = fs.SpikeLayer(inputs, outputs, signed=True), nn.Linear(inputs, outputs)
    t = torch.rand(batch, inputs)
    return Pair(torch.no_grad()(lambda: ours(t)), torch.no_grad()(lambda: dense(t).relu()))


def first_signed_plane() -> Pair:
    """A small box amid three images of noise, through a new all-spiking 784-400-10."""
    folder, (origin, u, v) = TemporaryDirectory(), torch.rand(3, 784)
    fs.save(fs.classifier(784, 400, 10, model="all-spiking").eval(), Path(folder.name, "network.safetensors"))
    points = {"origin": origin, "u": u - 0.5, "v": v - 0.5}
    plane = [f"--{name}={','.join(map(str, point.tolist()))}" for name, point in points.items()]
    return cold_against_warm(
        folder, "regions", "plane", "network.safetensors", *plane, "--box=0,0.002,0,0.002"
    )
