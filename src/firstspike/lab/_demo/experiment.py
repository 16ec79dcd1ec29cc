"""The demo's experiment: a spiking network, its ReLU twin and an all-spiking network on the digits."""

from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean

from firstspike import regions
from firstspike._settings.training import Architecture, Model, Recipe
from firstspike._support.arrays import Floats
from firstspike.lab._data.dataset import Dataset
from firstspike.lab._data.sources import load_data
from firstspike.lab._training.loop import train
from firstspike.network import Description, describe

WIDTH = 128
LINES = 3
MODEL_NAMES: dict[Model, str] = {"spiking": "spiking", "relu": "ReLU"}
_EPOCHS: dict[Model, int] = {"spiking": 20, "relu": 20, "all-spiking": 60}


@dataclass(frozen=True, eq=False)
class Entrant:
    """One trained network and its region counts, one for each line."""

    model: Model
    description: Description = field(repr=False)
    accuracy: float
    exact: tuple[int, ...]
    sampled: tuple[int, ...]
    breakpoints: Floats = field(repr=False)
    """The boundaries between regions on the first line."""

    @property
    def name(self) -> str:
        return MODEL_NAMES.get(self.model, self.model)


@dataclass(frozen=True, eq=False)
class Demo:
    """The three trained networks, and the data and lines on which they were measured."""

    data: Dataset
    pairs: list[tuple[int, int]]
    """The test images at the ends of each line."""
    spiking: Entrant
    relu: Entrant
    all_spiking: Entrant

    @property
    def entrants(self) -> tuple[Entrant, ...]:
        return self.spiking, self.relu, self.all_spiking

    def table(self) -> tuple[list[str], list[list[str]]]:
        header = ["network", "test accuracy", "exact regions", "sampled (lower bound)"]
        return header, [
            [one.name, f"{one.accuracy:.1%}", f"{fmean(one.exact):,.0f}", f"{fmean(one.sampled):,.0f}"]
            for one in self.entrants
        ]


def run_demo(announce: Callable[[str], object] = lambda message: None) -> Demo:
    """Train the networks, and count their regions between test images. `announce` is told each step."""
    data = load_data("digits")
    pairs = data.test_pairs(LINES)
    ends = [(data.test.x[start], data.test.x[end]) for start, end in pairs]

    def entrant(model: Model) -> Entrant:
        announce(f"Training the {model} network")
        training = train(data, Architecture((WIDTH,), model), Recipe(_EPOCHS[model]))
        description = describe(training.network)
        announce("Counting its regions")
        lines = [regions.line(description, *pair) for pair in ends]
        sampled = tuple(regions.sampled(description, *pair).count for pair in ends)
        exact = tuple(line.count for line in lines)
        return Entrant(model, description, training.accuracy, exact, sampled, lines[0].breakpoints)

    return Demo(data, pairs, entrant("spiking"), entrant("relu"), entrant("all-spiking"))
