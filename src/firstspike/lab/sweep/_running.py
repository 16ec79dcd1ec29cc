"""Running the cells that are not stored yet."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from firstspike._support.progress import progress
from firstspike.lab._data.dataset import Dataset
from firstspike.lab._data.sources import load_data
from firstspike.lab._training.augmentation import Augmentation, with_image_shape
from firstspike.lab._training.loop import new_network
from firstspike.lab.sweep._cell import Cell, Outcome, Snapshot
from firstspike.lab.sweep._measuring import forget_data, measure_cell
from firstspike.lab.sweep._portion import Portion
from firstspike.lab.sweep._store import CellRecord, Store, cell_key, data_digest, samples_digest
from firstspike.lab.sweep._workers import Workers

_TRIAL_SAMPLES = 64
MEASUREMENTS = (
    "epoch",
    "loss",
    "accuracy",
    "exact_regions",
    "sampled_regions",
    "plane_regions",
    "local_regions",
    "decision_time",
    "spikes_per_neuron",
    "distinct_patterns",
    "layer_patterns",
)


@dataclass(frozen=True)
class Entry:
    """A cell and its place in the store."""

    cell: Cell
    key: str
    outcome: Outcome | None
    """The cell's results, or None if it has not run."""
    outdated: bool = False
    """Whether the outcome comes from other software, another kind of device or earlier data of this name."""

    @property
    def status(self) -> str:
        if self.outcome is None:
            return "missing"
        return "outdated" if self.outdated else "failed" if self.outcome.error else "done"

    def rows(self) -> list[dict[str, Any]]:
        """A row for each snapshot, with counts as means over the lines, or one empty row if there is none."""
        error, snapshots = (self.outcome.error, self.outcome.snapshots) if self.outcome else (None, ())
        values = [_measurements(snapshot) for snapshot in snapshots] or [(None,) * len(MEASUREMENTS)]
        return [
            dict(zip(MEASUREMENTS, row, strict=True)) | {"status": self.status, "error": error}
            for row in values
        ]


@dataclass(frozen=True, repr=False)
class Sweep:
    """The cells of a sweep, with their results."""

    entries: tuple[Entry, ...]
    """One entry for each cell, in the order in which the cells were given."""
    computed: int
    """How many cells this call ran. The others were stored already."""
    store: Store

    def count(self, status: str) -> int:
        """The number of cells that are `"done"`, `"failed"`, `"missing"` or `"outdated"`."""
        return sum(entry.status == status for entry in self.entries)

    @property
    def counts(self) -> dict[str, int]:
        """The number of cells of each status. `"outdated"` is left out if no cell is."""
        outdated = ["outdated"] if self.count("outdated") else []
        return {status: self.count(status) for status in ("done", "failed", "missing", *outdated)}

    def rows(self) -> list[dict[str, Any]]:
        """The tidy table: every setting and measurement, with a row for each cell and measured epoch."""
        return [
            {"cell": entry.key, "data": entry.cell.data} | entry.cell.settings | row
            for entry in self.entries
            for row in entry.rows()
        ]

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {status}" for status, count in self.counts.items())
        return f"Sweep({counts})"


def run_sweep(
    cells: Iterable[Cell],
    folder: str | os.PathLike[str],
    workers: Workers | None = None,
    *,
    stored_only: bool = False,
) -> Sweep:
    """Run the cells that `folder` does not hold, and store each as it finishes.

    Every cell is checked before any runs. One that diverges, or whose regions pass a limit, is stored as
    failed and the rest go on. With `stored_only` nothing runs, and absent cells are reported as missing,
    or as outdated, with their results, if other software or another kind of device stored them.
    """
    cells, store, workers = list(cells), Store(Path(folder)), workers or Workers()
    digests: dict[Cell, str] = {}
    samples = {}
    for source in dict.fromkeys(cell.source for cell in cells):
        data, on_data = load_data(*source), [cell for cell in cells if cell.source == source]
        by_portion = {one: data_digest(one.of(data)) for one in {cell.portion for cell in on_data}}
        digests |= {cell: by_portion[cell.portion] for cell in on_data}
        samples[source] = samples_digest(data)
        # What an earlier release stored is shown even if this one would refuse to run it.
        if not stored_only:
            _check(data, on_data)
        # Whoever runs a cell loads its data again.
        del data
    keys = [cell_key(cell, digests[cell], workers.device) for cell in cells]
    records = {key: store.read(key) for key in keys}
    absent = {key: cell for key, cell in zip(keys, cells, strict=True) if records[key] is None}
    # A worker holds one portion of data at a time, so the cells that share one stay together.
    in_order = [] if stored_only else sorted(absent.items(), key=lambda item: digests[item[1]])
    tasks = {key: (cell, digests[cell]) for key, cell in in_order}
    if tasks:
        store.check_writable()
    with progress("cells", len(tasks), "cell") as bar:

        def keep(key: str, result: tuple[Outcome, dict[int, bytes]]) -> None:
            cell, (outcome, networks) = absent[key], result
            records[key] = record = CellRecord(cell.data, cell.settings, outcome, samples[cell.source])
            store.write(key, record, networks)
            bar.update()

        try:
            workers.run(partial(measure_cell, device=workers.device), tasks, keep)
        finally:
            forget_data()
    not_run = {cell: samples[cell.source] for cell, key in zip(cells, keys, strict=True) if not records[key]}
    outdated = store.outdated(not_run) if not_run else {}

    def entry(cell: Cell, key: str) -> Entry:
        if record := records[key]:
            return Entry(cell, key, record.outcome)
        return Entry(cell, *outdated[cell], outdated=True) if cell in outdated else Entry(cell, key, None)

    return Sweep(tuple(map(entry, cells, keys)), len(tasks), store)


def _check(data: Dataset, cells: list[Cell]) -> None:
    """Try each architecture and augmentation once, so that a wrong one is refused before any cell runs."""
    few = Portion(train_samples=_TRIAL_SAMPLES).of(data)
    for architecture in dict.fromkeys(cell.architecture for cell in cells):
        new_network(few, architecture)
    for cell in cells:
        Augmentation.of(with_image_shape(few, cell.architecture), cell.recipe)


def _measurements(snapshot: Snapshot) -> tuple[Any, ...]:
    *means, local = (
        fmean(one) if one else None for one in (snapshot.exact, snapshot.sampled, snapshot.local)
    )
    cost = snapshot.decision_time, snapshot.spikes_per_neuron
    patterns = snapshot.patterns, snapshot.layer_patterns or None
    return snapshot.epoch, snapshot.loss, snapshot.accuracy, *means, snapshot.plane, local, *cost, *patterns
