"""`firstspike order`: the parameters that make neurons fire in a given order."""

import math
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from firstspike.cli._output import AsJson, print_json, print_table

if TYPE_CHECKING:
    from firstspike.order import Navigation

_COLUMNS = ("times", "current", "tau", "threshold", "resistance")


def order(
    neurons: Annotated[list[str], typer.Argument(help="The neurons, from the first to fire to the last.")],
    actuator: Annotated[
        str, typer.Option(help="current, tau, threshold, resistance or coupling.")
    ] = "current",
    margin: Annotated[float, typer.Option(help="The least time between two spikes.")] = 0.1,
    method: Annotated[str, typer.Option(help="auto, gradient, newton or shortest.")] = "auto",
    start: Annotated[
        str | None, typer.Option(help="An order to start from, as in 3,2,1. By default a random one.")
    ] = None,
    bounds: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="The range of an actuator other than coupling."),
    ] = None,
    coupling_bound: Annotated[
        float | None, typer.Option(help="The largest size of a coupling weight. By default 0.08.")
    ] = None,
    row_shared: Annotated[
        bool, typer.Option("--row-shared", help="One coupling weight for all inputs of a neuron.")
    ] = False,
    max_steps: Annotated[int | None, typer.Option(help="Give up after this many steps.")] = None,
    seed: Annotated[int, typer.Option(help="The seed of the random start.")] = 0,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the voltages and the path of orders: .png, .svg or .pdf.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find parameters that make LIF neurons fire in a given order.

    `firstspike order 2 3 1` makes neuron 2 fire first, then 3, then 1. Neurons are counted from 1, or from
    0 if the order holds a 0, and the output counts the same way. Python always counts from 0.
    A run that misses its margin exits with status 1.
    """
    target, base = parse_order(" ".join(neurons), "the order")
    source = None if start is None else parse_order(start, "--start")[0]
    if plot is not None:
        from firstspike.report.partition import check_figure_path

        check_figure_path(plot)

    from firstspike.order import Coupling, MissedMarginWarning, navigate

    coupling = None
    if row_shared or coupling_bound is not None:
        coupling = Coupling(Coupling.bound if coupling_bound is None else coupling_bound, row_shared)
    with warnings.catch_warnings(action="ignore", category=MissedMarginWarning):
        result = navigate(
            target,
            actuator,
            margin,
            method=method,
            start=source,
            bounds=bounds,
            coupling=coupling,
            max_steps=max_steps,
            seed=seed,
            record=plot is not None,
        )
    document = _document(result, base)
    if plot is not None and document["passed"]:
        from firstspike.report._page import write_figure
        from firstspike.report.order import order_figure

        write_figure(order_figure(result, counted_from=base), plot, dpi=130)
        document["plot"] = str(plot)
    if as_json:
        print_json(document)
    elif document["passed"]:
        _print_solution(document)
    if not document["passed"]:
        gap = document["least_gap"]
        cause = "a neuron is silent" if gap is None else f"the least gap is {gap:.4g}"
        typer.echo(
            f"Failed: after {document['steps']} steps {cause}, and the margin is {margin:g}.", err=True
        )
        raise typer.Exit(1)


def parse_order(text: str, name: str) -> tuple[list[int], int]:
    """The neurons counted from 0, and the number from which the user counts them."""
    words = re.findall(r"[^\s,;()\[\]]+", text)
    if wrong := [word for word in words if not word.isdecimal()]:
        raise ValueError(f"{name} must list neurons by number, and {wrong[0]!r} is not one")
    numbers = [int(word) for word in words]
    if len(numbers) < 2:
        raise ValueError(f"{name} needs at least two neurons, set apart by spaces or commas")
    base = 0 if 0 in numbers else 1
    if missing := set(range(base, base + len(numbers))) - set(numbers):
        raise ValueError(
            f"{name} is no permutation of {base}..{base + len(numbers) - 1}: it lacks {min(missing)}"
        )
    return [number - base for number in numbers], base


def _document(result: "Navigation", base: int) -> dict[str, Any]:
    gap = float(result.least_gap[0])
    document = {
        "order": (result.targets[0] + base).tolist(),
        "counted_from": base,
        "actuator": result.actuator,
        "margin": result.margin,
        "passed": bool(result.passed[0]),
        "least_gap": gap if math.isfinite(gap) else None,
        **{name: int(getattr(result, name)[0]) for name in ("steps", "flips", "distance")},
    }
    if document["passed"]:
        document |= {name: getattr(result, name)[0].tolist() for name in _COLUMNS}
        if result.coupling is not None and result.dynamics is not None:
            document |= {"coupling": result.coupling[0].tolist(), "dt": result.dynamics.dt}
    return document


def _print_solution(document: dict[str, Any]) -> None:
    base = document["counted_from"]
    print_table(
        ["neuron", "time", *_COLUMNS[1:]],
        (
            [neuron, *(f"{document[name][neuron - base]:.8g}" for name in _COLUMNS)]
            for neuron in document["order"]
        ),
        f"Neurons are counted from {base}, and listed from the first to fire to the last.",
    )
    if "coupling" in document:
        print_table(
            ["to", *(f"from {index + base}" for index in range(len(document["order"])))],
            (
                [index + base, *(f"{weight:.5f}" for weight in row)]
                for index, row in enumerate(document["coupling"])
            ),
            f"\nCoupling weights, for Euler steps of {document['dt']:g}:",
        )
    typer.echo(
        f"\nThe least gap is {document['least_gap']:.4g}, for a margin of {document['margin']:g}. "
        f"Steps: {document['steps']}. "
        f"Pair flips: {document['flips']}, where {document['distance']} are needed."
    )
    if "plot" in document:
        typer.echo(f"Drew {document['plot']}")
