"""The experiments by name, and the files that each writes."""

import os
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from firstspike._support.atomic import check_writable, write_bytes
from firstspike.lab._data.sources import load_data
from firstspike.lab._paper import figures, prediction
from firstspike.lab._paper.designs import INIT_1, INIT_2, INIT_4, RELU, SHARED, Design, Trial
from firstspike.lab._paper.results import TrialResults
from firstspike.lab._paper.sizes import FULL, Size
from firstspike.lab.sweep import Sweep, Workers, run_sweep
from firstspike.lab.sweep._grid import locate
from firstspike.lab.sweep._tables import summary, write_json, write_rows
from firstspike.report._experiments import small_png

_DIGITS = 6


def _no_findings(results: TrialResults) -> dict[str, Any]:
    return {}


def _correlations(results: TrialResults) -> dict[str, Any]:
    found = prediction.correlations(prediction.points(results))
    return {name: one and asdict(one) for name, one in found.items()}


@dataclass(frozen=True)
class Experiment:
    """How one experiment chooses its trials, draws them and sums them up."""

    title: str
    trials: Callable[[Design], Iterable[Trial]]
    draw: Callable[[TrialResults, str, str], figures.Figures] = figures.at_initialization
    findings: Callable[[TrialResults], dict[str, Any]] = _no_findings


EXPERIMENTS = {
    "width": Experiment("Regions against width", lambda design: design.by_width(INIT_1, INIT_2)),
    "depth": Experiment("Regions against depth", lambda design: design.by_depth(INIT_1, INIT_2)),
    "shared": Experiment(
        "Independent and shared weights", lambda design: design.by_width_and_depth(INIT_1, SHARED)
    ),
    "relu": Experiment("Spiking and ReLU networks", lambda design: design.by_width_and_depth(INIT_1, RELU)),
    "init": Experiment("Init 1, 2 and 4", lambda design: design.by_width_and_depth(INIT_1, INIT_2, INIT_4)),
    "plane": Experiment("The plane in the first epochs", Design.plane, figures.on_the_plane),
    "training": Experiment("Regions and accuracy in training", Design.training, figures.during_training),
    "prediction": Experiment(
        "First regions and final accuracy", Design.prediction, figures.against_accuracy, _correlations
    ),
}


@dataclass(frozen=True)
class Reproduction:
    """One finished experiment, and the files that it wrote."""

    name: str
    data: str
    sweep: Sweep
    note: str
    """The sentences under the figure, which say what ran."""
    findings: dict[str, Any] = field(repr=False)
    files: tuple[Path, ...] = field(repr=False)

    def as_document(self) -> dict[str, Any]:
        about = {"experiment": self.name, "data": self.data, "note": self.note, "findings": self.findings}
        return about | {"computed": self.sweep.computed, "files": [str(path) for path in self.files]}


def reproduce(
    name: str,
    source: str,
    out: str | os.PathLike[str],
    size: Size = FULL,
    workers: Workers | None = None,
    *,
    store: str | os.PathLike[str] | None = None,
    stored_only: bool = False,
) -> Reproduction:
    """Run one of `EXPERIMENTS` on one data set, and write its CSV, figures and settings into `out`.

    Cells are kept in `store`, by default `out`, and experiments share those that they have in common.
    `stored_only` is as in `run_sweep`.
    """
    if name not in EXPERIMENTS:
        raise ValueError(f"there is no experiment {name!r}; choose from {', '.join(EXPERIMENTS)}")
    experiment, source = EXPERIMENTS[name], locate(source, Path())
    data = load_data(source)
    check_outputs(name, data.name, out)
    design = Design(source, data.features, size)
    # The sweep may load the data into this process too, so this copy is dropped meanwhile.
    del data
    trials = list(experiment.trials(design))
    sweep = run_sweep([trial.cell for trial in trials], store or out, workers, stored_only=stored_only)
    data = load_data(source)
    results, stem = TrialResults(trials, sweep, data), Path(out, f"{name}-{data.name}")
    files = [Path(f"{stem}.csv"), Path(f"{stem}.json")]
    reduced = trials != list(experiment.trials(replace(design, size=FULL)))
    note, findings = _note(results, size, reduced), experiment.findings(results)
    write_rows(files[0], [{key: _short(value) for key, value in row.items()} for row in results.rows])
    about = {"name": data.name, "train": len(data.train), "test": len(data.test)}
    whole = not reduced and not sweep.count("missing")
    header = {"experiment": name, "data": about, "note": note, "full_size": whole, "findings": findings}
    write_json(files[1], header | summary(sweep))
    title = f"{experiment.title}: {data.name} ({len(data.train):,} + {len(data.test):,} samples)"
    for ending, figure in experiment.draw(results, title, note):
        files.append(Path(f"{stem}{ending}.png"))
        write_bytes(files[-1], small_png(figure))
    return Reproduction(name, data.name, sweep, note, findings, tuple(files))


def check_outputs(name: str, data_name: str, out: str | os.PathLike[str]) -> None:
    """Refuse to start an experiment if one of its tables or figures cannot be written."""
    partitions = ("-spiking.png", "-relu.png") if name == "plane" else ()
    for ending in (".csv", ".json", ".png", *partitions):
        check_writable(Path(out, f"{name}-{data_name}{ending}"))


def _note(results: TrialResults, size: Size, reduced: bool) -> str:
    measures = {trial.cell.measures for trial in results.trials}
    lines = " or ".join(map(str, sorted({one.lines for one in measures})))
    cell = results.trials[0].cell
    epochs, used = cell.recipe.epochs, len(cell.portion.of(results.data).train)
    missing, outdated = results.sweep.count("missing"), results.sweep.count("outdated")
    failed = sum(bool(entry.outcome and entry.outcome.error) for entry in results.sweep.entries)
    sentences = {
        f"Seeds: {size.seeds}. Lines for each: {lines}.": True,
        f"Epochs: {epochs}.": epochs,
        f"Trained on {used:,} of the samples.": epochs and used < len(results.data.train),
        "Not the full size.": reduced,
        f"Incomplete: {missing} of {len(results.trials)} runs are missing.": missing,
        f"{failed} of {len(results.trials)} runs failed and are left out.": failed,
        f"{outdated} of {len(results.trials)} runs are from other software or another device.": outdated,
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)


def _short(value: Any) -> Any:
    return round(value, _DIGITS) if isinstance(value, float) else value
