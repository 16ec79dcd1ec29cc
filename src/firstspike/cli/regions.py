"""`firstspike regions`."""

from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import typer
from typer import Option

from firstspike.cli.output import AsJson, command_group, print_json, print_table

app = command_group("Count the regions on which a network is one affine map.")

NetworkFile = Annotated[Path, typer.Argument(help="A network file: .json or .safetensors.")]
SampleSource = Annotated[
    str | None,
    Option("--data", metavar="NAME_OR_PATH", help="Use test samples of this data set, as in `train`."),
]
Rational = Annotated[
    bool, Option("--exact", help="Use rational arithmetic on the stored floats, not float64. Slow.")
]


@app.command()
def line(
    network: NetworkFile,
    data: SampleSource = None,
    pairs: Annotated[
        int | None, Option(min=1, max=10**6, help="How many random pairs of samples.  [default: 1]")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Chooses the pairs.")] = 0,
    between: Annotated[
        tuple[int, int] | None, Option(metavar="I J", help="Two test samples, counted from 0.")
    ] = None,
    start: Annotated[str | None, Option(metavar="X1,X2,...", help="A point, in place of --data.")] = None,
    end: Annotated[str | None, Option(metavar="X1,X2,...", help="The other end.")] = None,
    sampled: Annotated[bool, Option("--sampled", help="Use the paper's estimate, a lower bound.")] = False,
    intervals: Annotated[
        int | None, Option(min=1, help="The number of steps for --sampled.  [default: 20000]")
    ] = None,
    exact: Rational = False,
    as_json: AsJson = False,
) -> None:
    """Count the regions between two inputs. By default every boundary is found, in float64."""
    if sampled and exact:
        raise ValueError("choose one of --sampled and --exact")
    if intervals is not None and not sampled:
        raise ValueError("--intervals needs --sampled")
    from firstspike import regions
    from firstspike._progress import progress
    from firstspike.network import describe, load

    description = describe(load(network))
    if data is None and start is not None and end is not None and (pairs, between) == (None, None):
        ends = [parse_point("--start", start), parse_point("--end", end)]
        segments: list[Any] = [(ends, ends)]
    elif data is not None and (start, end) == (None, None) and None in (pairs, between):
        segments = _between_samples(data, description.inputs, pairs or 1, seed, between)
    else:
        raise ValueError("give either --start and --end, or --data with at most one of --pairs and --between")

    intervals = intervals or 20_000
    lines = []
    with progress("lines", len(segments), "line") as bar:
        for names, (first, last) in segments:
            if sampled:
                count = regions.sampled(description, first, last, intervals).count
            else:
                count = regions.line(description, first, last, exact=exact).count
            lines.append({"start": names[0], "end": names[1], "count": count})
            bar.update()
    mean = fmean(one["count"] for one in lines)
    if as_json:
        method = "sampled" if sampled else "rational" if exact else "exact"
        print_json({"method": method, "lower_bound": sampled, "mean": mean, "lines": lines})
        return
    print_table(
        ["start", "end", "regions (at least)" if sampled else "regions"],
        [[one["start"], one["end"], f"{one['count']:,}"] for one in lines],
    )
    if len(lines) > 1:
        typer.echo(f"Mean: {mean:,.1f}")
    if sampled:
        typer.echo(f"Sampled at {intervals + 1:,} points: a lower bound on the true count.")


def parse_point(option: str, text: str) -> list[float]:
    try:
        return [float(number) for number in text.strip("[]() ").replace(",", " ").split()]
    except ValueError:
        raise ValueError(f"{option} must be numbers separated by commas, not {text!r}") from None


def _between_samples(
    source: str, inputs: int, pairs: int, seed: int, between: tuple[int, int] | None
) -> list[Any]:
    """The sample numbers and the two points of each line."""
    from firstspike.lab import load_data

    data = load_data(source)
    if data.features != inputs:
        raise ValueError(f"the network takes {inputs} inputs, but {data.name} has {data.features} features")
    if between is not None and not all(0 <= index < len(data.test) for index in between):
        raise ValueError(f"--between needs test samples from 0 to {len(data.test) - 1}, not {between}")
    chosen = data.test_pairs(pairs, seed) if between is None else [between]
    return [(pair, [data.test.x[index] for index in pair]) for pair in chosen]
