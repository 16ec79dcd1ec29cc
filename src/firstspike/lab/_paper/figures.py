"""The figures of each experiment. A function yields them with the endings of their file names."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from firstspike import regions
from firstspike.lab._paper import prediction
from firstspike.lab._paper.designs import ONE_LAYER
from firstspike.lab._paper.results import TrialResults
from firstspike.lab.sweep import Measures
from firstspike.lab.sweep._measuring import plane_samples
from firstspike.network import load
from firstspike.report._experiments import Panel, RunCurve, caption, curves_figure, prediction_figure
from firstspike.report.partition import partition_figure

Figures = Iterator[tuple[str, Figure]]

_BARS = "Bars are one standard deviation over the seeds."
_MOST_PLANES = 4


def at_initialization(results: TrialResults, title: str, note: str) -> Figures:
    panels = [
        _lines_panel(results, shape, "width" if shape == ONE_LAYER else "depth") for shape in results.shapes
    ]
    yield "", curves_figure(panels, results.networks, title, f"{note} {_BARS}")


def during_training(results: TrialResults, title: str, note: str) -> Figures:
    panels = [_lines_panel(results, shape, "epoch") for shape in results.shapes]
    panels += [_accuracy_panel(results, shape) for shape in results.shapes]
    yield "", curves_figure(panels, results.networks, title, f"{note} {_BARS}")


def on_the_plane(results: TrialResults, title: str, note: str) -> Figures:
    """Draw the counts of all seeds, and the partitions of the plane for the first seed."""
    (shape,) = results.shapes
    curves = [
        RunCurve(name, results.runs(name, shape, "epoch", "plane_regions")) for name in results.networks
    ]
    plane = Panel(shape, "epoch", "regions on the plane", _positions(results, shape, "epoch"), curves)
    panels = [plane, _lines_panel(results, shape, "epoch"), _accuracy_panel(results, shape)]
    yield "", curves_figure(panels, results.networks, title, f"{note} {_BARS}")

    for trial, entry in zip(results.trials, results.sweep.entries, strict=True):
        if trial.cell.recipe.seed or entry.outcome is None or not entry.outcome.snapshots:
            continue
        samples = plane_samples(results.data, trial.cell.sample_seed)
        planes = {
            f"epoch {snapshot.epoch}": regions.plane_through(
                load(results.sweep.store.network_path(entry.key, snapshot.epoch)), *samples.x
            )
            for snapshot in entry.outcome.snapshots[:_MOST_PLANES]
        }
        figure = partition_figure(planes, sample_names=[f"class {k}" for k in samples.labels.tolist()])
        caption(figure, title, f"{trial.network}, {shape}, seed 0. Colours are the predicted classes.")
        yield f"-{trial.cell.architecture.model}", figure


def against_accuracy(results: TrialResults, title: str, note: str) -> Figures:
    points = prediction.points(results)
    correlations = prediction.correlations(points).items()
    found = [f"{one.rho:+.2f} {name} (p = {one.p:.2g})" for name, one in correlations if one]
    note += f" Rank correlation: {', '.join(found)}." if found else ""
    yield "", prediction_figure(points, results.networks, title, note)


def _lines_panel(results: TrialResults, shape: str, x: str) -> Panel:
    curves = [
        RunCurve(name, results.runs(name, shape, x, f"{method}_regions"), method == "sampled")
        for name in results.networks
        for method in ("exact", "sampled")
    ]
    positions, points = _positions(results, shape, x), Measures.intervals + 1
    return Panel(shape, x, "regions on a line", positions, curves, log_x=x == "width", ceiling=points)


def _accuracy_panel(results: TrialResults, shape: str) -> Panel:
    curves = [
        RunCurve(name, results.runs(name, shape, "epoch", "accuracy", 100)) for name in results.networks
    ]
    # Chance, before training, would flatten the rest.
    trained = [RunCurve(one.name, {x: runs for x, runs in one.runs.items() if x}) for one in curves]
    epochs = _positions(results, shape, "epoch")
    return Panel(shape, "epoch", "test accuracy (%)", epochs, trained, log_y=False)


def _positions(results: TrialResults, shape: str, x: str) -> list[int]:
    if x == "epoch":
        return [0, results.trials[0].cell.recipe.epochs]
    return sorted({row[x] for row in results.rows if row["shape"] == shape})
