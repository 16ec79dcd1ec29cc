"""An experiment's trials beside what came of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from firstspike.lab._data.dataset import Dataset
from firstspike.lab._paper.designs import Trial
from firstspike.lab.sweep import Sweep

Row = dict[str, Any]


@dataclass(frozen=True)
class TrialResults:
    trials: Sequence[Trial]
    sweep: Sweep
    """The sweep has an entry for each trial, in the same order."""
    data: Dataset

    @cached_property
    def rows(self) -> list[Row]:
        """A row for each trial and measured epoch. A trial that has not run has a row that says so."""
        return [
            self._labels(trial) | row
            for trial, entry in zip(self.trials, self.sweep.entries, strict=True)
            for row in entry.rows()
        ]

    @cached_property
    def complete_rows(self) -> list[Row]:
        """The rows to draw: those of runs that did not fail, in settings that have run with every seed."""
        unfinished = {_setting(row) for row in self.rows if row["status"] == "missing"}
        return [row for row in self.rows if row["error"] is None and _setting(row) not in unfinished]

    @property
    def networks(self) -> list[str]:
        return list(dict.fromkeys(trial.network for trial in self.trials))

    @property
    def shapes(self) -> list[str]:
        return list(dict.fromkeys(trial.shape for trial in self.trials))

    def runs(self, network: str, shape: str, x: str, y: str, scale: float = 1) -> dict[int, list[float]]:
        """The values of column `y`, one for each seed, under each value of column `x`."""
        runs = defaultdict(list)
        for row in self.complete_rows:
            if (row["network"], row["shape"]) == (network, shape) and row[y] is not None:
                runs[row[x]].append(scale * row[y])
        return dict(runs)

    def _labels(self, trial: Trial) -> Row:
        widths = trial.cell.architecture.widths
        return {
            "data": self.data.name,
            "network": trial.network,
            "shape": trial.shape,
            "width": widths[0],
            "depth": len(widths),
            "seed": trial.cell.recipe.seed,
            "lines": trial.cell.measures.lines,
        }


def _setting(row: Row) -> tuple[Any, ...]:
    return row["network"], row["shape"], row["width"], row["depth"]
