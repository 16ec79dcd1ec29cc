"""One cell of a sweep: its settings and what came of them."""

from dataclasses import dataclass, field
from typing import Any

from firstspike._settings.declaration import POSITIVE, at_least, between, check_settings, documented, setting
from firstspike._settings.training import Architecture, Recipe
from firstspike.lab._data.reading import Reading
from firstspike.lab.sweep._portion import Portion
from firstspike.regions._limits import INTERVALS

MAX_LINES = 100_000


@documented
@dataclass(frozen=True)
class Measures:
    """What to measure besides the test accuracy, and when."""

    lines: int = setting(
        0, "Count the regions on this many segments between test samples.", between(0, MAX_LINES)
    )
    exact: bool = setting(True, "Without it, or with leaky neurons, lines get only the sampled count.")
    intervals: int = setting(20_000, "The steps of the sampled count.", between(1, INTERVALS))
    plane: bool = setting(False, "Count the regions on the plane through three test samples.")
    sample_seed: int | None = setting(
        None,
        "Chooses the samples that are measured. By default it is the seed of the training.",
        at_least(0),
    )
    every: int | None = setting(
        None, "Measure at every so many epochs, besides before the first and after the last.", at_least(1)
    )
    save: bool = setting(False, "Keep the network at each measurement.")
    local: int = setting(
        0,
        "Count the regions around this many test samples, as `regions.local_counts` does.",
        between(0, MAX_LINES),
    )
    local_radius: float | None = setting(
        None,
        "The radius of each local count. By default a twentieth of the test samples' root mean square "
        "distance from their mean.",
        POSITIVE,
    )
    local_dimensions: int = setting(
        2, "2 counts on a square about each sample, and 1 on a segment.", between(1, 2)
    )
    patterns: int = setting(
        0,
        "Count the distinct patterns among this many training samples, as `regions.pattern_counts` does.",
        at_least(0),
    )

    def __post_init__(self) -> None:
        check_settings(self)
        if not self.local:
            # Without a local count these two change nothing, so cells that differ only in them are one.
            vars(self).update(local_radius=Measures.local_radius, local_dimensions=Measures.local_dimensions)


@dataclass(frozen=True)
class Cell:
    """A network to train and measure. With `recipe.epochs` at 0 it is measured untrained."""

    data: str
    """The name or path that `load_data` reads."""
    architecture: Architecture = field(default_factory=Architecture)
    recipe: Recipe = field(default_factory=Recipe)
    measures: Measures = field(default_factory=Measures)
    portion: Portion = field(default_factory=Portion)
    reading: Reading = field(default_factory=Reading)

    def __post_init__(self) -> None:
        if (self.measures.plane or self.measures.local) and self.architecture.is_leaky:
            raise ValueError(
                f"{'plane' if self.measures.plane else 'local'} counts every region, which a leaky "
                "classifier rules out; measure lines, which are sampled, or give the leaky networks a grid "
                "of their own"
            )

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting but the data, defaults included, under its key in a sweep file."""
        groups = self.architecture, self.recipe, self.measures, self.portion, self.reading
        return {key: value for group in groups for key, value in vars(group).items()}

    @property
    def source(self) -> tuple[str, Reading]:
        """The arguments of `load_data`."""
        return self.data, self.reading

    @property
    def sample_seed(self) -> int:
        return self.recipe.seed if self.measures.sample_seed is None else self.measures.sample_seed


@dataclass(frozen=True)
class Snapshot:
    """A network's measurements after some epochs."""

    epoch: int
    loss: float | None
    """The mean loss over the epoch's batches, or None before training."""
    accuracy: float
    exact: tuple[int, ...]
    """The number of all regions on each line."""
    sampled: tuple[int, ...]
    """The number of regions that evenly spaced points hit on each line."""
    plane: int | None
    decision_time: float | None = None
    spikes_per_neuron: float | None = None
    """This and `decision_time` are measured for an all-spiking network, as in `DecisionCost.summary`."""
    local: tuple[int, ...] = ()
    """The number of regions around each sample."""
    patterns: int | None = None
    """The number of distinct patterns of the whole network among the training samples."""
    layer_patterns: tuple[int, ...] = ()
    """The same number for each layer that has states."""


@dataclass(frozen=True)
class Outcome:
    """What came of running a cell."""

    snapshots: tuple[Snapshot, ...]
    error: str | None
    """Why the cell failed. The snapshots from before the failure are kept."""
    versions: dict[str, str] = field(repr=False)
    """The versions of the software that computed the cell."""
