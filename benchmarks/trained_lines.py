"""Lines between two test images through trained convolutional networks, against a forward pass per region.

`SPIKING_CONVOLUTIONS` may name a network file for MNIST, and `RESNET_20` a safetensors file with the weights
of akamaster/pytorch_resnet_cifar10. Without them, a network is trained briefly. `MNIST` and `CIFAR10` may
name the folders of the data.
"""

import os
from dataclasses import replace
from functools import partial

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

import firstspike as fs
from benchmarks import accuracy
from benchmarks.convolutions import _against_forward
from benchmarks.measure import Pair

_IMAGES_TRAINED_ON = 12_800
_MEAN, _DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
"""The published ResNet-20 takes images that are standardised with these values of ImageNet."""


class PaddingBlock(nn.Module):
    """A shortcut that halves the size takes every second pixel, and pads the channels with zeros."""

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, channels, 3, channels // inputs, 1, bias=False)
        self.conv2 = nn.Conv2d(channels, channels, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(channels), nn.BatchNorm2d(channels)
        self.padding = (channels - inputs) // 2

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        if self.padding:
            x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.padding, self.padding))
        return (y + x).relu_()


class ResNet20(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(*(PaddingBlock(inputs, channels) for inputs in (first, channels, channels)))
            for first, channels in ((16, 16), (16, 32), (32, 64))
        )
        self.linear = nn.Linear(64, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.layer3(self.layer2(self.layer1(self.bn1(self.conv1(x)).relu_())))
        return self.linear(x.mean((2, 3)))


def _standardised(pixels: Tensor) -> Tensor:
    return (pixels.reshape(-1, 3, 32, 32) - _MEAN) / _DEVIATION


def resnet_20(share: float = 0.05) -> Pair:
    data, network = accuracy.load("cifar10", "relu"), ResNet20()
    if path := os.environ.get("RESNET_20"):
        network.load_state_dict({name.removeprefix("module."): one for name, one in load_file(path).items()})
    else:
        optimizer = torch.optim.Adam(network.parameters(), 0.002)
        for batch in torch.randperm(len(data.train.x))[:_IMAGES_TRAINED_ON].split(64):
            optimizer.zero_grad()
            logits = network(_standardised(data.train.x[batch]))
            functional.cross_entropy(logits, data.train.labels[batch]).backward()
            optimizer.step()
    return _middle_of_the_line(network, _standardised(data.test.x[:2]), share, points=64)


def spiking_convolutions(share: float = 0.2) -> Pair:
    data, row = accuracy.load("mnist", "all-spiking"), accuracy.MNIST_CONVOLUTIONS
    network: nn.Module
    if path := os.environ.get("SPIKING_CONVOLUTIONS"):
        network = fs.load(path)
    else:
        few = fs.lab.Samples(data.train.x[:_IMAGES_TRAINED_ON], data.train.labels[:_IMAGES_TRAINED_ON])
        network = fs.lab.train(
            replace(data, train=few), row.architecture, replace(row.recipe, epochs=1)
        ).network
    return _middle_of_the_line(network, data.test.x[:2], share, points=256)


def _middle_of_the_line(network: nn.Module, images: Tensor, share: float, points: int) -> Pair:
    """Walk this share of the line between two images, around its middle. Forward passes take `points`."""
    network, (first, second) = network.double().eval().requires_grad_(False), images.double()
    places = torch.linspace(0.5 - share / 2, 0.5 + share / 2, points).tolist()
    inputs = torch.stack([first.lerp(second, s) for s in places])
    line = partial(fs.regions.line, network, inputs[0], inputs[-1])
    return _against_forward(line, line().count, network, inputs, f"; {share:.0%} of the line")
