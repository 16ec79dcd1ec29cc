"""`firstspike tolerance`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from firstspike.cli._data_options import Data, SampleOptions, drawn_rows, with_data_options
from firstspike.cli._output import AsJson, print_json, print_table
from firstspike.cli._regions_options import NetworkFile


@with_data_options
def tolerance(
    network: NetworkFile,
    data: Data,
    table: SampleOptions,
    plot: Annotated[
        Path | None, Option("--plot", "--figure", help="Draw the curves: .png, .svg or .pdf.")
    ] = None,
    weight_bits: Annotated[list[int] | None, Option(help="Bits of a weight.")] = None,
    time_step: Annotated[
        list[float] | None, Option(help="Each spike is rounded to a multiple of it.")
    ] = None,
    jitter: Annotated[list[float] | None, Option(help="Standard deviation of noise on each spike.")] = None,
    mismatch: Annotated[list[float] | None, Option(help="Relative standard deviation of thresholds.")] = None,
    trials: Annotated[int, Option(min=1, help="Draws of the jitter and the mismatch.")] = 5,
    samples: Annotated[int, Option(min=1, help="Use at most this many samples, drawn at random.")] = 10_000,
    seed: Annotated[int, Option(min=0, max=2**63 - 1)] = 0,
    as_json: AsJson = False,
) -> None:
    """Measure a network's accuracy with few bits, a time step, jitter and mismatch, each alone.

    Each of the four options may be repeated, and then replaces its usual range.
    """
    from firstspike import deploy
    from firstspike.network import load
    from firstspike.report.partition import check_figure_path, save_figure
    from firstspike.report.robustness import tolerance_figure

    if plot is not None:
        check_figure_path(plot)
    model = load(network)
    inputs = table.test_samples(data, model, takes_events=True)
    chosen = inputs.labelled().subset(drawn_rows(len(inputs), samples, seed))
    result = deploy.tolerance(
        model,
        chosen.x,
        chosen.labels,
        weight_bits=weight_bits or None,
        time_step=time_step or None,
        jitter=jitter or None,
        mismatch=mismatch or None,
        trials=trials,
        seed=seed,
    )
    title = f"{len(chosen):,} of {len(inputs):,} samples of {inputs.name}"
    if plot is not None:
        save_figure(tolerance_figure(result, f"{network.name}: {title}"), plot)
    if as_json:
        curves = {
            name: {"levels": one.levels, "accuracy": one.mean.tolist(), "trials": one.accuracies.tolist()}
            for name, one in result.curves.items()
        }
        source = {"data": inputs.name, "samples": len(chosen), "plot": None if plot is None else str(plot)}
        source["is_test_set"] = inputs.is_test_set
        print_json(source | {"exact_accuracy": result.exact} | curves)
        return
    rows = [["exact", "", f"{result.exact:.2%}", ""]] + [
        [
            name.replace("_", " "),
            f"{level:g}",
            f"{found.mean():.2%}",
            f"{found.min():.2%} to {found.max():.2%}" if len(found) > 1 else "",
        ]
        for name, curve in result.curves.items()
        for level, found in zip(curve.levels, curve.accuracies, strict=True)
    ]
    print_table(["limit", "level", "accuracy", "trials"], rows, title)
    if plot is not None:
        typer.echo(f"Saved {plot}")
