"""What normalisation does to regions and accuracy: `python -m benchmarks.normalization [ROW ...]`.

Each row is a dense network for MNIST, whose files `MNIST` may name. It is scored on held-out training images.
"""

from statistics import fmean

import torch

from benchmarks.accuracy import load
from benchmarks.rows import print_rows
from firstspike import lab, regions
from firstspike.lab import Architecture, Recipe

_WIDTH, _EPOCHS, _HELD_OUT, _LINES = 64, 3, 10_000, 3
_KINDS = {"plain": ("all-spiking", False), "steady": ("all-spiking", True), "relu": ("relu", True)}
ROWS = {
    f"{name}-{depth}": Architecture((_WIDTH,) * depth, model, encoder=0, normalize=normalize)
    for depth in (1, 4, 8)
    for name, (model, normalize) in _KINDS.items()
}


def mean_count(network: torch.nn.Module, data: lab.Dataset) -> str:
    counts = (regions.line(network, *data.test.x[list(pair)]).count for pair in data.test_pairs(_LINES))
    return f"{fmean(counts):,.0f}"


def measure(name: str) -> list[str]:
    data = load("mnist", ROWS[name].model).for_validation(_HELD_OUT)
    network = lab.new_network(data, ROWS[name])
    before = mean_count(network, data)
    accuracy = lab.train(data, network, Recipe(_EPOCHS)).accuracy
    return [name, before, mean_count(network, data), f"{accuracy:.2%}"]


if __name__ == "__main__":
    print_rows(ROWS, ["Row", "Regions before training", "After", "Accuracy"], measure)
