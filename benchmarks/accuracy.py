"""The accuracies of all-spiking networks: `python -m benchmarks.accuracy [ROW ...]`.

`MNIST`, `FASHION_MNIST` and `CIFAR10` may name folders of those files. `YIN_YANG` names one with the
published points. If `NETWORKS` names a folder, runs resume from it and leave their networks in it.
"""

import os
import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.rows import print_rows
from firstspike import SpikeConv2d, SpikeLayer, lab, save
from firstspike.lab import Architecture, Recipe
from firstspike.network import Legend

_SAMPLES_AFTER_AN_EPOCH, _SAMPLES_FOR_COST = 500, 1000


class Row(NamedTuple):
    data: str
    architecture: Architecture
    recipe: Recipe = Recipe()
    seeds: int = 3
    shift: int = 0
    frozen: slice = slice(0)
    """Among the spiking layers and convolutions."""
    samples: int | None = None
    """So many of the training samples are used, or else all."""
    later_cycles: tuple[Recipe, ...] = ()
    """Training goes on with each of these recipes."""

    def twin(self, **changes: float) -> "Row":
        """With the same sizes, dropout and augmentation, and the rate that suits it."""
        architecture = replace(self.architecture, model="relu", encoder=0)
        normalized = self.architecture.normalize is not False
        drops_by_default = self.data != "yin-yang" and not self.architecture.convolutions
        pixels = 0.1 if self.recipe.input_dropout is None and drops_by_default else self.recipe.input_dropout
        rate = self.recipe.learning_rate if self.architecture.convolutions and normalized else 0.003
        recipe = replace(self.recipe, **{"learning_rate": rate, "input_dropout": pixels} | changes)
        return self._replace(architecture=architecture, recipe=recipe)


SHALLOW = Row("mnist", Architecture((400,), "all-spiking"))
DEEP = Row("mnist", Architecture((128,) * 8, "all-spiking"))
WITH_ENCODER = Row("mnist", Architecture((128,) * 8))
MNIST_CONVOLUTIONS = Row(
    "mnist",
    Architecture((128,), "all-spiking", normalize=False, convolutions="32x5,pool,32x5,pool"),
    Recipe(epochs=8, batch_size=64, learning_rate=0.007, input_dropout=0),
    seeds=1,
    shift=1,
)
MNIST_STEADY = MNIST_CONVOLUTIONS._replace(
    architecture=replace(MNIST_CONVOLUTIONS.architecture, normalize=None), recipe=Recipe(epochs=8)
)
FASHION_CONVOLUTIONS = Row(
    "fashion-mnist",
    Architecture((256,), "all-spiking", normalize=False, convolutions="32,pool,64,pool"),
    Recipe(epochs=14, batch_size=64, learning_rate=0.007, input_dropout=0),
    seeds=1,
)
YIN_YANG = Row(
    "yin-yang",
    Architecture((30,), "all-spiking", delays=True, tau_mem=1, tau_syn=1),
    Recipe(100, batch_size=64),
)
CIFAR = Row(
    "cifar10",
    Architecture((128,), "all-spiking", convolutions="32,pool,64,64,pool,128,pool"),
    Recipe(5),
    seeds=1,
)
CIFAR_SMALL = CIFAR._replace(samples=5000)
FIRST_CYCLE = Recipe(epochs=8, temperature=0.075, shift=2, flip=True, muon_rate_factor=5.0)
LATER_CYCLE = replace(FIRST_CYCLE, learning_rate=0.005, muon_rate_factor=3.0)
CIFAR_RESIDUAL = Row(
    "cifar10",
    Architecture((), "all-spiking", convolutions="32,pool,64,64,pool,128,res,pool,res,global"),
    FIRST_CYCLE,
    seeds=1,
    later_cycles=(replace(LATER_CYCLE, epochs=6, seed=1), replace(LATER_CYCLE, epochs=12, seed=2)),
)
SHORT_RESIDUAL = CIFAR_RESIDUAL._replace(recipe=Recipe(epochs=2), samples=10_000, later_cycles=())
FASHION_STEADY = Row(
    "fashion-mnist",
    Architecture((256,), "all-spiking", convolutions="32,pool,64,64,pool"),
    Recipe(epochs=5, muon_rate_factor=3.0),
    seeds=1,
)
ROWS = {
    "shallow": SHALLOW,
    "shallow-twin": SHALLOW.twin(),
    "leaky": Row("mnist", Architecture((400,), "all-spiking", tau_mem=1, tau_syn=1)),
    "thrifty": SHALLOW._replace(recipe=Recipe(spike_cost=0.3)),
    "deep": DEEP,
    "deep-twin": DEEP.twin(),
    "deep-frozen": DEEP._replace(frozen=slice(8)),
    "deep-frozen-after-first": DEEP._replace(frozen=slice(1, 8)),
    "encoder-frozen": WITH_ENCODER._replace(frozen=slice(8)),
    "convolutions": MNIST_CONVOLUTIONS,
    "convolutions-twin": MNIST_CONVOLUTIONS.twin(),
    "convolutions-steady": MNIST_STEADY,
    "fashion": FASHION_CONVOLUTIONS,
    "fashion-twin": FASHION_CONVOLUTIONS.twin(),
    "fashion-steady": FASHION_STEADY,
    "fashion-steady-twin": FASHION_STEADY.twin(),
    "cifar": CIFAR,
    "cifar-twin": CIFAR.twin(),
    "cifar-small": CIFAR_SMALL,
    "cifar-small-twin": CIFAR_SMALL.twin(),
    "cifar-residual": CIFAR_RESIDUAL,
    "cifar-residual-twin": CIFAR_RESIDUAL.twin(),
    "cifar-short": SHORT_RESIDUAL,
    "cifar-short-frozen-after-first": SHORT_RESIDUAL._replace(frozen=slice(1, -1)),
    "cifar-short-three-layers": SHORT_RESIDUAL._replace(
        architecture=replace(SHORT_RESIDUAL.architecture, convolutions="32,pool,64,pool,128,pool")
    ),
    "yin-yang": YIN_YANG,
    "yin-yang-twin": YIN_YANG.twin(learning_rate=0.06, label_smoothing=0),
}


def load(name: str, model: str) -> lab.Dataset:
    source = os.environ.get(name.upper().replace("-", "_"), name)
    if name != "yin-yang":
        return lab.load_data(source)
    if not Path(source, "train_samples.npy").exists():
        sys.exit("set YIN_YANG to a folder with the published train_samples.npy, test_labels.npy and so on")
    parts = (
        [torch.from_numpy(np.load(Path(source, f"{part}_{what}.npy"))) for what in ("samples", "labels")]
        for part in ("train", "test")
    )
    # The four coordinates are spike times as they stand.
    legend = Legend("features" if model == "relu" else "times")
    return lab.Dataset(name, *(lab.Samples(x.float(), labels.long()) for x, labels in parts), legend)


def measure(name: str) -> list[str]:
    row, accuracies, costs = ROWS[name], [], []
    data = load(row.data, row.architecture.model)
    data = replace(data, train=data.train.subset(slice(row.samples)))
    # Only the last epoch's score is reported.
    briefly_tested = replace(data, test=data.test.subset(slice(_SAMPLES_AFTER_AN_EPOCH)))
    for seed in range(row.seeds):
        network = lab.new_network(data, row.architecture, seed)
        for layer in [one for one in network.modules() if isinstance(one, SpikeLayer | SpikeConv2d)][
            row.frozen
        ]:
            layer.requires_grad_(False)
        augment = lab.Shift(row.shift, (28, 28)) if row.shift else None
        kept = Path(folder, f"{name}-{seed}") if (folder := os.environ.get("NETWORKS")) else None
        for recipe in (replace(row.recipe, seed=seed), *row.later_cycles):
            lab.train(briefly_tested, network, recipe, augment=augment, checkpoint=kept)
        if kept:
            save(network, f"{kept}.safetensors")
        accuracies.append(lab.accuracy(network, data.test))
        if cost := lab.predict(network, lab.Inputs(data.name, data.test.x[:_SAMPLES_FOR_COST])).cost:
            costs.append(cost.summary())
    means = [
        f"{fmean(one[key] for one in costs):.2f}" if costs else ""
        for key in ("spikes_per_neuron", "decision_time")
    ]
    return [name, f"{fmean(accuracies):.2%}", ", ".join(f"{100 * one:.2f}" for one in accuracies), *means]


if __name__ == "__main__":
    header = ["Row", "Test accuracy", "Seeds", "Spikes per neuron", "Decision time"]
    print_rows(ROWS, header, measure)
