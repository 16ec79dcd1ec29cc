"""The cells of each experiment."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from firstspike._settings.training import Architecture, Recipe
from firstspike.lab._paper.sizes import Size, Widths
from firstspike.lab.sweep import Cell, Measures, Portion

INIT_1, INIT_2, INIT_3, INIT_4 = "Init 1", "Init 2", "Init 3", "Init 4"
SHARED, RELU = "Init 1, shared", "ReLU"
NETWORKS = {
    INIT_1: Architecture(init="lognormal"),
    INIT_2: Architecture(init="calibrated"),
    INIT_3: Architecture(init="unit-calibrated"),
    INIT_4: Architecture(init="gaussian"),
    SHARED: Architecture(init="lognormal", shared=True),
    RELU: Architecture(model="relu", init="lognormal"),
}
ONE_LAYER = "one layer"

_CIFAR_FEATURES = 3 * 32 * 32
_SNAPSHOTS = 10
# An untrained network sees the training set only to be calibrated.
_UNTRAINED = Portion(train_samples=256, test_samples=1000)
_FOR_PREDICTION = Portion(train_samples=10_000)
_WHOLE = Portion()


@dataclass(frozen=True)
class Trial:
    """A cell, with the names that it has in a figure."""

    network: str
    shape: str
    cell: Cell


@dataclass(frozen=True)
class Design:
    """Lists the trials of each experiment, for one data set and one size."""

    source: str
    features: int
    size: Size

    def by_width(self, *networks: str) -> Iterator[Trial]:
        for width, network in product(self.size.widths, networks):
            lines = self.size.costly_lines if network == INIT_4 else self.size.lines
            yield from self._untrained(network, ONE_LAYER, (width,), lines)

    def by_depth(self, *networks: str) -> Iterator[Trial]:
        for (shape, widths), depth, network in product(self.size.shapes.items(), self.size.depths, networks):
            yield from self._untrained(network, shape, widths[:depth], self.size.costly_lines)

    def by_width_and_depth(self, *networks: str) -> Iterator[Trial]:
        yield from self.by_width(*networks)
        yield from self.by_depth(*networks)

    def training(self) -> Iterator[Trial]:
        recipe = self._published_recipe(self.size.epochs)
        measures = Measures(self.size.lines, every=max(1, self.size.epochs // _SNAPSHOTS))
        for width, network in product(self.size.shrunk(64, 128, 256), (INIT_1, INIT_3, RELU)):
            yield from self._seeds(network, f"width {width}", (width,), recipe, measures)

    def plane(self) -> Iterator[Trial]:
        recipe = self._published_recipe(self.size.plane_epochs)
        for network in (INIT_1, RELU):
            measures = Measures(self.size.lines, plane=True, every=1, save=True)
            yield from self._seeds(network, "3 layers of 10", (10, 10, 10), recipe, measures)

    def prediction(self) -> Iterator[Trial]:
        """All networks get the same lines, and a rate that falls to zero so that their accuracy is final."""
        recipe = replace(
            self._published_recipe(self.size.prediction_epochs), learning_rate=1e-2, schedule="cosine"
        )
        measures = Measures(self.size.lines, sample_seed=0)
        for depth, width, network in product((1, 3), self.size.shrunk(32, 64), (INIT_1, INIT_2, INIT_3)):
            shape = f"{depth} × {width}"
            yield from self._seeds(network, shape, (width,) * depth, recipe, measures, _FOR_PREDICTION)

    def _published_recipe(self, epochs: int) -> Recipe:
        return Recipe(
            epochs=epochs,
            batch_size=128,
            learning_rate=1e-4 if self.features == _CIFAR_FEATURES else 1e-3,
            gain_rate_factor=1.0,
            gain_decay=0.0,
            weight_decay=0.01,
            label_smoothing=0.0,
            schedule="constant",
            clip_norm=5.0,
        )

    def _untrained(self, network: str, shape: str, widths: Widths, lines: int) -> Iterator[Trial]:
        return self._seeds(network, shape, widths, self._published_recipe(0), Measures(lines), _UNTRAINED)

    def _seeds(
        self,
        network: str,
        shape: str,
        widths: Widths,
        recipe: Recipe,
        measures: Measures,
        portion: Portion = _WHOLE,
    ) -> Iterator[Trial]:
        architecture = replace(NETWORKS[network], widths=widths)
        for seed in range(self.size.seeds):
            cell = Cell(self.source, architecture, replace(recipe, seed=seed), measures, portion)
            yield Trial(network, shape, cell)
