"""What the start and the normalisation do to regions and accuracy: `python -m benchmarks.normalization`.

Each row trains briefly on CIFAR-10, and is scored on held-out training images. `CIFAR10` may name its files.
"""

from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor, nn

from benchmarks.accuracy import load
from benchmarks.rows import print_rows
from firstspike import causal_shares, lab, regions
from firstspike.lab import Architecture, Recipe
from firstspike.network import TimeNorm
from firstspike.network._initialization import calibrate_normalization

_TRAINED_ON, _HELD_OUT, _LINES, _SHARE_OF_A_LINE = 10_000, 4000, 3, 0.01
_STEADY = Architecture((), "all-spiking", convolutions="16,pool,32,pool,32,pool")


class Start(NamedTuple):
    architecture: Architecture
    lag: float | None = None
    """That of all steady layers after the first."""


ROWS = {
    "plain": Start(replace(_STEADY, normalize=False)),
    "early": Start(_STEADY, -0.5),
    "steady": Start(_STEADY),
    "late": Start(_STEADY, 3.0),
    "relu": Start(replace(_STEADY, model="relu", encoder=0)),
}


def mean_count(network: nn.Module, images: Tensor) -> str:
    """The lines lie midway between two images, where pixels are seldom equal."""
    pairs = images[: 2 * _LINES].double().unflatten(0, (_LINES, 2))
    ends = ([a.lerp(b, 0.49 + share) for share in (0, _SHARE_OF_A_LINE)] for a, b in pairs)
    return f"{fmean(regions.line(network, *one).count for one in ends):,.0f}"


def measure(name: str) -> list[str]:
    architecture, lag = ROWS[name]
    data = load("cifar10", architecture.model)
    parts = data.train.subset(slice(_TRAINED_ON)), data.train.subset(slice(-_HELD_OUT, None))
    data = replace(data, train=parts[0], test=parts[1])
    network = lab.new_network(data, architecture)
    if lag is not None:
        for norm in [one for one in network.modules() if isinstance(one, TimeNorm)][1:]:
            norm.lag = lag
        calibrate_normalization(network, data.train.x[:64])
    before = mean_count(network, data.test.x)
    accuracy = lab.train(data, network, Recipe(epochs=2)).accuracy
    with torch.no_grad():
        shares = [] if architecture.model == "relu" else causal_shares(network, data.test.x[:16])[1:]
    causal = f"{fmean(shares):.0%}" if shares else ""
    return [name, causal, before, mean_count(network, data.test.x), f"{accuracy:.1%}"]


if __name__ == "__main__":
    print_rows(ROWS, ["Row", "Causal inputs", "Regions before training", "After", "Accuracy"], measure)
