"""The residual networks of He and others (arXiv 1512.03385), for the weights that others have trained."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Block(nn.Module):
    """A shortcut that halves the size is a convolution if `projects`, and otherwise every second pixel."""

    def __init__(self, inputs: int, outputs: int, projects: bool) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.added, self.downsample = outputs - inputs, None
        if projects and self.added:
            self.downsample = nn.Sequential(
                nn.Conv2d(inputs, outputs, 1, 2, bias=False), nn.BatchNorm2d(outputs)
            )

    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        if self.downsample is not None:
            x = self.downsample(x)
        elif self.added:
            x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.added // 2, self.added // 2))
        return (branch + x).relu()


class ResNet(nn.Module):
    """Takes pixels from 0 to 1. A depth of 18 is the network for ImageNet, and 20 or 56 one for CIFAR-10."""

    def __init__(self, depth: int) -> None:
        super().__init__()
        self.is_large = is_large = depth == 18
        widths, blocks = ((64, 128, 256, 512), 2) if is_large else ((16, 32, 64), (depth - 2) // 6)
        self.conv1 = nn.Conv2d(3, widths[0], *((7, 2, 3) if is_large else (3, 1, 1)), bias=False)
        self.bn1, self.stages = nn.BatchNorm2d(widths[0]), [f"layer{k + 1}" for k in range(len(widths))]
        for name, before, width in zip(self.stages, widths[:1] + widths, widths, strict=False):
            sizes = [before] + [width] * (blocks - 1)
            self.add_module(name, nn.Sequential(*(Block(inputs, width, is_large) for inputs in sizes)))
        self.fc = nn.Linear(widths[-1], 1000 if is_large else 10)

    def forward(self, x: Tensor) -> Tensor:
        mean, deviation = (x.new_tensor(one)[:, None, None] for one in (_MEAN, _DEVIATION))
        x = self.bn1(self.conv1((x - mean) / deviation)).relu()
        if self.is_large:
            x = functional.max_pool2d(x, 3, 2, 1)
        for name in self.stages:
            x = self.get_submodule(name)(x)
        return self.fc(x.mean((2, 3)))


def trained(depth: int, path: Path) -> ResNet:
    """Load `.safetensors`, or a checkpoint of akamaster/pytorch_resnet_cifar10."""
    is_safe = path.suffix == ".safetensors"
    state = load_file(path) if is_safe else torch.load(path, "cpu", weights_only=True)["state_dict"]
    network = ResNet(depth)
    network.load_state_dict(
        {key.removeprefix("module.").replace("linear.", "fc."): one for key, one in state.items()}
    )
    return network.eval()
