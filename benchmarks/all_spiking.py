"""Planes and spaces through the trained all-spiking 784-400-10, against a float64 forward pass per region."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import nn

import firstspike as fs
from benchmarks import accuracy
from benchmarks.convolutions import _POINTS_TIMED, _against_forward
from benchmarks.measure import Pair

_EPOCHS = 10


@cache
def _trained() -> tuple[nn.Module, np.ndarray]:
    """The network in float64, and the first four test images."""
    data, row = accuracy.load("mnist", "all-spiking"), accuracy.SHALLOW
    network = fs.lab.train(data, row.architecture, replace(row.recipe, epochs=_EPOCHS)).network
    return network.double().eval().requires_grad_(False), data.test.x[:4].flatten(1).double().numpy()


def _around_the_middle(count: Callable[..., Any], axes: int, reach: float) -> Pair:
    """Count a box around the mean of some images. Each axis leads from the first image to another."""
    network, images = _trained()
    middle, directions = images[: axes + 1].mean(0), images[1 : axes + 1] - images[0]
    work = partial(count, network, middle, directions, [[-reach, reach]] * axes)
    inputs = middle + np.random.default_rng(0).uniform(-reach, reach, (_POINTS_TIMED, axes)) @ directions
    return _against_forward(work, work().count, network, torch.from_numpy(inputs))


def plane() -> Pair:
    def count(network: nn.Module, origin: np.ndarray, directions: np.ndarray, box: Any) -> Any:
        return fs.regions.plane_count(network, origin, *directions, box)

    return _around_the_middle(count, 2, 0.05)


def space() -> Pair:
    def count(network: nn.Module, origin: np.ndarray, directions: np.ndarray, box: Any) -> Any:
        return fs.regions.space_count(network, box, origin=origin, directions=directions)

    return _around_the_middle(count, 3, 0.001)
