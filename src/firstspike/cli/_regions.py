"""`firstspike regions`."""

from statistics import fmean
from typing import Annotated, Any

import typer
from typer import Option

from firstspike.cli._data_options import OptionalData, SampleOptions, with_data_options
from firstspike.cli._output import AsJson, command_group, print_json, print_table
from firstspike.cli._regions_options import (
    Coordinates,
    ExportFile,
    FigureFile,
    MaxRegions,
    NetworkFile,
    Rational,
    WinningOutput,
    check_outputs,
    check_samples,
    for_json,
    note_missing_spikes,
    open_network,
    parse_point,
    print_coordinates,
    refuse_any,
    samples_in,
    write_outputs,
)
from firstspike.cli._regions_plane import plane
from firstspike.cli._regions_questions import (
    AskQuestions,
    answers,
    parse_nearest,
    print_answers,
)
from firstspike.cli._regions_space import space

app = command_group("Count the regions on which a network is one affine map.")


@app.command()
@with_data_options
def line(
    network: NetworkFile,
    data: OptionalData = None,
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
    max_regions: MaxRegions = None,
    coordinates: Coordinates = "time",
    decision: WinningOutput = None,
    questions: AskQuestions = False,
    nearest: Annotated[
        list[str] | None,
        Option(
            metavar="S", help="Find the nearest other decision from this place, 0 to 1. Repeat it for more."
        ),
    ] = None,
    figure: FigureFile = None,
    export: ExportFile = None,
    *,
    table: SampleOptions,
    as_json: AsJson = False,
) -> None:
    """Count the regions between two inputs. By default every boundary is found, in float64."""
    refuse_any(
        (sampled and exact, "choose one of --sampled and --exact"),
        (intervals is not None and not sampled, "--intervals needs --sampled"),
        (sampled and (questions or nearest), "--sampled finds no regions, so it answers no questions"),
        (
            sampled and (figure or export or max_regions),
            "--sampled finds no regions to draw, export or limit",
        ),
        (decision and not (questions or nearest), "--decision needs --questions or --nearest"),
        ((figure or export) and (pairs or 1) > 1, "--figure and --export take one line"),
    )
    check_outputs(export, figure, [network, data])
    points = ({"the start": [0.0], "the end": [1.0]} if questions else {}) | parse_nearest(nearest, [[0, 1]])
    from firstspike import regions
    from firstspike._support.progress import progress

    opened = open_network(network, decision, coordinates, any_leak=sampled)
    description = opened.description
    if data is None and start is not None and end is not None and (pairs, between) == (None, None):
        ends = [parse_point("--start", start), parse_point("--end", end)]
        segments: list[Any] = [([*map(for_json, ends)] if as_json else ends, ends)]
    elif data is not None and (start, end) == (None, None) and None in (pairs, between):
        inputs = table.test_samples(data, opened.module)
        check_samples("--between", between or (), inputs)
        chosen = inputs.pairs(pairs or 1, seed) if between is None else [between]
        note_missing_spikes(inputs, chosen)
        segments = [(pair, samples_in(description, inputs, pair)) for pair in chosen]
    else:
        raise ValueError("give either --start and --end, or --data with at most one of --pairs and --between")

    intervals = intervals or 20_000
    lines = []
    with progress("lines", len(segments), "line") as bar:
        for names, (first, last) in segments:
            asked = {}
            if sampled:
                count = regions.sampled(description, first, last, intervals, coordinates=coordinates).count
            else:
                found = regions.line(
                    description, first, last, exact=exact, max_regions=max_regions, coordinates=coordinates
                )
                count = found.count
                write_outputs(found, opened, export, figure, names if data else ())
                if points:
                    asked = answers(found, points, found.class_shares if questions else None, questions)
            lines.append({"start": names[0], "end": names[1], "count": count} | asked)
            bar.update()
    mean = fmean(one["count"] for one in lines)
    if as_json:
        how = {"method": "sampled" if sampled else "search", "exact": exact, "lower_bound": sampled}
        print_json(how | {"mean": mean, "lines": lines} | opened.coordinate_fields)
        return
    print_table(
        ["start", "end", "regions (at least)" if sampled else "regions"],
        [[one["start"], one["end"], f"{one['count']:,}"] for one in lines],
    )
    for one in lines:
        subject = f"the line from {one['start']} to {one['end']}" if len(lines) > 1 else "the line"
        print_answers(one, subject, opened.class_names)
    print_coordinates(description)
    if len(lines) > 1:
        typer.echo(f"Mean: {mean:,.1f}")
    if sampled:
        typer.echo(f"Sampled at {intervals + 1:,} points: a lower bound on the true count.")


app.command()(plane)
app.command()(space)
