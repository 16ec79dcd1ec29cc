"""`firstspike regions space`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from firstspike.cli._data_options import OptionalData, SampleOptions, with_data_options
from firstspike.cli._output import AsJson, print_json, print_table
from firstspike.cli._regions_options import (
    Coordinates,
    ExportFile,
    FigureFile,
    MaxRegions,
    NetworkFile,
    OpenNetwork,
    Rational,
    WinningOutput,
    check_outputs,
    check_samples,
    for_json,
    note_missing_spikes,
    note_samples_in,
    open_network,
    parse_box,
    parse_point,
    print_coordinates,
    refuse_any,
    samples_in,
    write_outputs,
)
from firstspike.cli._regions_questions import (
    AskQuestions,
    answers,
    parse_nearest,
    print_answers,
)

if TYPE_CHECKING:
    from firstspike.lab._data.dataset import Inputs
    from firstspike.network import Description
    from firstspike.regions import SpaceCount


_MOST_CELLS_FOR_ADJACENCY = 200_000


@with_data_options
def space(
    network: NetworkFile,
    box: Annotated[
        str | None,
        Option(
            metavar="LOW,HIGH,...",
            help="A pair for each input or direction, or one for all. Equal ends fix it.  [default: none]",
        ),
    ] = None,
    origin: Annotated[
        str | None,
        Option(metavar="X1,X2,...", help="Take the slice origin + a·direction + b·direction + ..."),
    ] = None,
    direction: Annotated[
        list[str] | None, Option(metavar="X1,X2,...", help="A direction of the slice. Repeat it for each.")
    ] = None,
    through: Annotated[
        str | None,
        Option(
            metavar="I,J,K,...",
            help="With --data, the slice from the first of these test samples, at 0, to each other, at 1.",
        ),
    ] = None,
    exact: Rational = False,
    coordinates: Coordinates = "time",
    count_only: Annotated[
        bool, Option("--count-only", help="Keep no regions, which allows far larger counts.")
    ] = False,
    shares: Annotated[bool, Option("--shares", help="Find each class's share of the box's volume.")] = False,
    questions: AskQuestions = False,
    nearest: Annotated[
        list[str] | None,
        Option(
            metavar="X1,X2,...", help="Find the nearest other decision from this point. Repeat it for more."
        ),
    ] = None,
    decision: WinningOutput = None,
    max_regions: MaxRegions = None,
    around: Annotated[
        str | None,
        Option(
            metavar="X1,X2,...",
            help="Only the region around this input, in any dimension. With --data, a test sample's number.",
        ),
    ] = None,
    data: OptionalData = None,
    figure: FigureFile = None,
    export: ExportFile = None,
    *,
    table: SampleOptions,
    as_json: AsJson = False,
) -> None:
    """Find every region on a few inputs or on a slice, or the one region around an input."""
    asks = shares or questions or nearest
    of_many = (
        exact or count_only or asks or direction or figure or {box, max_regions, origin, through} != {None}
    )
    refuse_any(
        (
            around is not None and of_many,
            "the options for a box, a slice or a count do not apply to --around",
        ),
        (
            data is not None and through is None and not (around or "").strip().isdecimal(),
            "--data needs --around with the number of a sample, counted from 0, or --through with several",
        ),
        (through is not None and data is None, "--through needs --data"),
        (through is not None and (origin or direction), "give either --through, or --origin and --direction"),
        ((origin is None) == bool(direction), "a slice needs --origin and at least one --direction"),
        (decision and not (asks or figure), "--decision needs --shares, --questions, --nearest or --figure"),
        (count_only and export, "--count-only keeps nothing to export"),
    )
    check_outputs(export, figure, [network, data])
    opened = open_network(network, decision, coordinates)
    description, chosen = opened.description, list[int]()
    asked: dict[str, Any] = {}
    if around is None:
        where: dict[str, Any] = {}
        if origin is not None and direction:
            steps = [parse_point("--direction", one) for one in direction]
            where = {"origin": parse_point("--origin", origin), "directions": steps}
        elif data is not None and through is not None:
            chosen, box = _sample_numbers(through), box or "0,1"
            where = _through(description, table.test_samples(data, opened.module), chosen)
        sides = len(where["directions"]) if where else description.inputs
        where |= {"box": None if box is None else parse_box(box, sides), "max_regions": max_regions}
        bounds = description.box if box is None and not direction else where["box"]
        if asks and bounds is None:
            raise ValueError("each of --shares, --questions and --nearest needs --box")
        points = parse_nearest(nearest, [] if bounds is None else list(bounds))
        found, result = _whole(description, where, exact, count_only, export)
        write_outputs(found, opened, export, figure, chosen)
        if asks:
            asked = answers(found, points, found.class_shares if shares or questions else None, questions)
            asked["class_names"] = opened.class_names
    else:
        result = _around(opened, around, data, table, export)
    if as_json:
        print_json(result | asked | opened.coordinate_fields)
    else:
        rows = [[key.replace("_", " "), _text(value)] for key, value in result.items()]
        print_table(["", "value"], [row for row in rows if row[1]])
        print_coordinates(description)
        print_answers(asked, "the box", asked.get("class_names"))


def _sample_numbers(text: str) -> list[int]:
    numbers = parse_point("--through", text)
    if len(numbers) < 2 or not all(number.is_integer() for number in numbers):
        raise ValueError(f"--through needs the numbers of two or more samples, not {text!r}")
    return list(map(int, numbers))


def _through(description: "Description", inputs: "Inputs", chosen: list[int]) -> dict[str, Any]:
    from firstspike.regions._arguments import point, step_between

    check_samples("--through", chosen, inputs)
    note_missing_spikes(inputs, [chosen])
    first, *others = (
        point("a sample", one, description.inputs) for one in samples_in(description, inputs, chosen)
    )
    return {"origin": first, "directions": [step_between(first, other) for other in others]}


def _whole(
    description: "Description",
    where: dict[str, Any],
    exact: bool,
    count_only: bool,
    export: Path | None,
) -> tuple["SpaceCount", dict[str, Any]]:
    from firstspike import regions

    found: regions.SpaceCount
    if count_only and not exact:
        found = regions.space_count(description, coordinates=description.coordinates, **where)
    else:
        found = regions.space(description, exact=exact, coordinates=description.coordinates, **where)
    result = {
        "count": found.count,
        "exact": exact,
        "box": where["box"],
        "shift_invariant": found.shift_invariant,
    }
    if isinstance(found, regions.Space) and not count_only:
        cells = found.cells
        result["cells"] = len(cells)
        result["unbounded"] = 0 if cells.bounded.all() else len(set(cells.regions[~cells.bounded].tolist()))
        result["adjacent_pairs"] = (
            len(found.adjacency) if export or len(cells) <= _MOST_CELLS_FOR_ADJACENCY else None
        )
    return found, result


def _around(
    network: OpenNetwork, around: str, data: str | None, table: SampleOptions, export: Path | None
) -> dict[str, Any]:
    from firstspike import regions

    description = network.description
    if data is None:
        x = parse_point("--around", around)
    else:
        inputs = table.test_samples(data, network.module)
        check_samples("--around", [int(around)], inputs)
        (x,) = samples_in(description, inputs, [int(around)])
    found = regions.around(description, x, coordinates=description.coordinates)
    if export:
        found.save(export)
        if data is not None:
            note_samples_in(export, [int(around)])
    return {
        "has_boundary": found.distance < math.inf,
        "distance": found.distance if found.distance < math.inf else None,
        "distance_is_exact": found.distance_is_exact,
        "layer": found.layer,
        "nearest": None if found.nearest is None else for_json(found.nearest),
        "inequalities": found.inequality_count,
        "complete": found.complete,
    }


def _text(value: Any) -> str:
    """Format a single value for the table. Lists are left to `--json`."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"{value:,}" if isinstance(value, int) else ""
