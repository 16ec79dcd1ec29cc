"""`firstspike certify`."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from firstspike.cli._data_options import Data, SampleOptions, drawn_rows, with_data_options
from firstspike.cli._output import AsJson, print_json, print_table
from firstspike.cli._regions_options import NetworkFile

_ROWS = 10


@with_data_options
def certify(
    network: NetworkFile,
    data: Data,
    table: SampleOptions,
    plot: Annotated[Path | None, Option(help="Draw accuracy against jitter: .png, .svg or .pdf.")] = None,
    decision: Annotated[
        Literal["largest", "smallest", "first", "order"] | None,
        Option(
            help="What must not change.  [default: the file's, or first for times and largest for logits]"
        ),
    ] = None,
    every_neuron: Annotated[
        bool, Option("--every-neuron", help="Jitter every neuron's spike, not only the input spikes.")
    ] = False,
    mismatch: Annotated[
        float, Option(help="Let each threshold be off by up to this share too, such as 0.02.")
    ] = 0.0,
    linear: Annotated[
        bool | None,
        Option(
            help="Tighten the intervals with linear bounds, which take longer.  "
            "[default: up to two million synapses]",
            show_default=False,
        ),
    ] = None,
    jitter: Annotated[
        list[float] | None, Option(min=0, help="A jitter at which to print the accuracy. May be repeated.")
    ] = None,
    samples: Annotated[int, Option(min=1, help="Use at most this many samples, drawn at random.")] = 1000,
    search: Annotated[bool, Option(help="Search for counter-examples too.")] = True,
    seed: Annotated[int, Option(min=0, max=2**63 - 1)] = 0,
    as_json: AsJson = False,
) -> None:
    """Prove how much timing jitter the decisions withstand, and search for jitter that changes them.

    For each jitter it prints the shares of the samples that are right without it, that are proved right
    under it, and that are right with no counter-example found.
    """
    if not all(map(math.isfinite, jitter or ())):
        raise ValueError("--jitter must be finite")
    import numpy as np
    from matplotlib.ticker import MaxNLocator

    from firstspike import deploy
    from firstspike.network import load
    from firstspike.report.partition import check_figure_path, save_figure
    from firstspike.report.robustness import robustness_figure

    if plot is not None:
        check_figure_path(plot)
    model = load(network)
    inputs = table.test_samples(data, model, takes_events=True)
    rows = drawn_rows(len(inputs), samples, seed)
    chosen = inputs.labelled().subset(rows)
    options: dict[str, Any] = {"every_neuron": every_neuron, "mismatch": mismatch, "linear": linear}
    result = deploy.certify(
        model, chosen.x, chosen.labels, decision, **options, jitter=jitter or (), search=search, seed=seed
    )
    where = "every spike" if every_neuron else "the input spikes"
    where += f", thresholds off by up to {100 * mismatch:g}%" if mismatch else ""
    title = f"{len(rows):,} of {len(inputs):,} samples of {inputs.name}, jitter on {where}"
    if plot is not None:
        save_figure(robustness_figure(result, f"{network.name}: {title}"), plot)

    levels = sorted(jitter) if jitter else MaxNLocator(_ROWS).tick_values(0, result.jitter_range())
    columns = {"jitter": np.array(levels), "certified_accuracy": result.certified_accuracy(levels)}
    if search:
        columns["attacked_accuracy"] = result.attacked_accuracy(levels)
    certified, broken = result.median_radii()
    if as_json:
        print_json(
            {
                "data": inputs.name,
                "decision": result.decision,
                "every_neuron": every_neuron,
                "mismatch": mismatch,
                "accuracy": result.accuracy,
                "plot": None if plot is None else str(plot),
                **{name: values.tolist() for name, values in columns.items()},
                "median_certified_radius": _finite(certified),
                "median_broken_radius": _finite(broken),
                "samples": rows.tolist(),
                "certified_radius": _listed(result.certified),
                "broken_radius": _listed(result.broken),
            }
        )
        return
    print_table(
        ["jitter", "right", "proved right", "right, no counter-example"][: len(columns) + 1],
        [
            [f"{level:.4g}", *(f"{share:.2%}" for share in (result.accuracy, *shares))]
            for level, *shares in zip(*columns.values(), strict=True)
        ],
        title,
    )
    medians = {"certified": certified, "counter-example at": broken}
    if known := [f"{name} {radius:.3g}" for name, radius in medians.items() if radius is not None]:
        typer.echo(f"Median radius of a right answer: {', '.join(known)}")
    if plot is not None:
        typer.echo(f"Saved {plot}")


def _listed(radii: Any) -> list[float | None] | None:
    return None if radii is None else list(map(_finite, radii.tolist()))


def _finite(radius: float | None) -> float | None:
    return None if radius == math.inf else radius
