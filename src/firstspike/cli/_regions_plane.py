"""`firstspike regions plane`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Option

from firstspike.cli._data_options import OptionalData, SampleOptions, with_data_options
from firstspike.cli._output import AsJson, print_json, print_table
from firstspike.cli._regions_options import (
    Coordinates,
    ExportFile,
    MaxRegions,
    OpenNetwork,
    Rational,
    WinningOutput,
    check_outputs,
    check_samples,
    note_missing_spikes,
    note_samples_in,
    open_network,
    parse_box,
    parse_point,
    print_coordinates,
    refuse_any,
    samples_in,
)
from firstspike.cli._regions_questions import (
    AskQuestions,
    answers,
    parse_nearest,
    print_answers,
)
from firstspike.cli._regions_sketch import Again, print_sketch, sketch_document

if TYPE_CHECKING:
    from firstspike.lab._data.dataset import Inputs
    from firstspike.regions import Frame, PlaneRegions, PlaneSketch, PlaneSurvey

_POINT = "X1,X2,..."
_QUICKLY_SUMMED_UP = 1 << 20
"""With more regions times units than this, the count is printed before the classes are found."""
_FEW_OUTPUT_MAPS = 1 << 20
"""With more polygons times outputs, a survey needs far less memory than the classes of kept polygons."""

Sketching = Literal["always", "if large", "never"]


class Color(StrEnum):
    CLASS = "class"
    LAYER = "layer"
    SIZE = "size"


@with_data_options
def plane(
    networks: Annotated[
        list[Path],
        typer.Argument(
            help="Networks: .json, .safetensors, .onnx or .nir. "
            "Several, such as epochs, are steps in the explorer."
        ),
    ],
    beside: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A network for a second panel. Repeat it for steps.")
    ] = None,
    data: OptionalData = None,
    through: Annotated[
        tuple[int, int, int] | None,
        Option(
            metavar="I J K", help="Three test samples, counted from 0.  [default: random, of three classes]"
        ),
    ] = None,
    seed: Annotated[int, Option(min=0, help="Chooses the samples, and the tiles of a sketch.")] = 0,
    margin: Annotated[
        float | None, Option(help="Room around the samples, as a share of their spread.  [default: 0.1]")
    ] = None,
    origin: Annotated[
        str | None, Option(metavar=_POINT, help="In place of --data: the plane is origin + a·u + b·v.")
    ] = None,
    u: Annotated[str | None, Option("--u", metavar=_POINT, help="The first direction.")] = None,
    v: Annotated[str | None, Option("--v", metavar=_POINT, help="The second direction.")] = None,
    box: Annotated[
        str | None,
        Option(metavar="A0,A1,B0,B1", help="The ranges of a and b. With two inputs, this alone will do."),
    ] = None,
    exact: Rational = False,
    max_regions: MaxRegions = None,
    coordinates: Coordinates = "time",
    decision: WinningOutput = None,
    count_only: Annotated[bool, Option("--count-only", help="Find no classes, which is quicker.")] = False,
    sketch: Annotated[
        bool,
        Option(
            "--sketch",
            help="Sample the decisions and estimate the count, for a network of any size or leak. --figure "
            "does so by itself for a plane that is too large.",
        ),
    ] = False,
    questions: AskQuestions = False,
    nearest: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Find the nearest other decision from this point. Repeat it for more."),
    ] = None,
    figure: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the last step as .png, .svg or .pdf.")
    ] = None,
    color: Annotated[
        Color | None, Option(case_sensitive=False, help="What the figure's colours show.  [default: class]")
    ] = None,
    explorer: Annotated[Path | None, Option(metavar="FILE", help="Write the explorer as .html.")] = None,
    export: ExportFile = None,
    *,
    table: SampleOptions,
    as_json: AsJson = False,
) -> None:
    """Find every region on a plane of inputs, with the area of each class."""
    columns = [networks, beside] if beside else [networks]
    paths, vectors = networks + (beside or []), (origin, u, v)
    needs_regions = exact or explorer or export or questions or nearest
    refuse_any(
        (data is not None and vectors != (None,) * 3, "give either --data, or --origin, --u and --v"),
        (data is None and box is None, "give either --data, or --origin, --u, --v and --box"),
        (data is None and (through, margin) != (None, None), "--through and --margin need --data"),
        (None not in (box, margin), "choose one of --box and --margin"),
        (count_only and exact, "choose one of --count-only and --exact"),
        (count_only and (figure or explorer or export), "--count-only keeps nothing to draw or export"),
        (count_only and decision, "--count-only finds no classes, so --decision does not apply"),
        (count_only and (questions or nearest), "--count-only finds no outputs, so it answers no questions"),
        (
            sketch and (needs_regions or count_only or max_regions or color),
            "--sketch finds no regions, so of the options for results it takes only --figure and --decision",
        ),
        (color and not figure, "--color needs --figure"),
        (explorer and len({*map(len, columns)} - {1}) > 1, "give --beside once, or once for each network"),
        (export and len(paths) > 1, "--export takes one network"),
    )
    check_outputs(export, figure, [*paths, data])
    if explorer:
        from firstspike.report.explorer import check_explorer_path

        check_explorer_path(explorer)
    opened = {path: open_network(path, decision, coordinates, any_leak=sketch) for path in paths}
    first, sample_names = opened[paths[0]], None
    _check_same_inputs(list(opened.values()))
    if data is None:
        frame = _given_frame(vectors, first.description.inputs, parse_box(box or "", 2))
    else:
        inputs = table.test_samples(data, first.module)
        through = through or inputs.triple(seed)
        frame = _frame_through(first, inputs, through, margin, box)
        sample_names = [_sample_name(inputs, k, first.class_names) for k in through]
    points: dict[str, Any] = parse_nearest(nearest, frame.box.tolist())
    if questions:
        points = {f"sample {through[k]}": at for k, at in frame.samples_in_box.items() if through} | points

    last_steps = [column[-1] for column in columns if figure]
    sketching: Sketching = "always" if sketch else "if large" if figure and not needs_regions else "never"
    again = Again(data, table, through, vectors, coordinates, decision, figure)
    job = _PlaneJob(
        frame,
        exact,
        max_regions,
        bool(explorer),
        bool(export),
        len(opened) > 1,
        last_steps,
        sketching,
        seed,
        again,
    )
    results = [
        job.count(one) if count_only else job.sum_up(one, points, questions) for one in opened.values()
    ]
    named = {one.class_names for one in opened.values()}
    names = {"class_names": named.pop() if len(named) == 1 else None, "sample_names": sample_names}
    if export:
        job.kept[paths[0]].save(export)
    if figure:
        job.draw(figure, color or Color.CLASS, names)
    if explorer:
        job.write_explorer(columns, explorer, names)
    for written in filter(None, (export, explorer)):
        if through:
            note_samples_in(written, through)
    if as_json:
        where = {"exact": exact, "samples": through, "box": frame.box.tolist()}
        print_json(where | {"networks": results} | first.coordinate_fields)
    else:
        _print(results, through, frame)
        print_coordinates(first.description)


@dataclass
class _PlaneJob:
    """A job calls the function that the options ask for on each network, and keeps what the files need."""

    frame: "Frame"
    exact: bool
    max_regions: int | None
    explores: bool
    exports: bool
    has_several: bool
    last_steps: list[Path]
    """The networks that the figure shows, if there is one."""
    sketching: Sketching
    seed: int
    again: Again
    kept: dict[Path, "PlaneRegions"] = field(default_factory=dict)
    drawn: dict[Path, "PlaneSurvey | PlaneSketch"] = field(default_factory=dict)

    def count(self, network: OpenNetwork) -> dict[str, Any]:
        from firstspike.regions import plane_count

        count = self._call(plane_count, network, max_regions=self.max_regions).count
        if self.has_several:
            _announce(network.path, count)
        return {"network": str(network.path), "method": "search", "count": count}

    def sum_up(self, network: OpenNetwork, points: dict[str, Any], questions: bool) -> dict[str, Any]:
        from firstspike.regions import PlaneSketch

        found = self._search(network)
        if network.path in self.last_steps:
            self.drawn[network.path] = found
        result: dict[str, Any] = {"network": str(network.path)}
        if isinstance(found, PlaneSketch):
            result |= sketch_document(found, network.path, self.again)
        else:
            result |= {"method": "search", "count": found.count, "polygons": found.polygon_count}
            result |= {} if found.distinct_maps is None else {"distinct_maps": found.distinct_maps}
            result |= answers(found, points, found.class_shares if questions else None, questions)
        return result | {"class_areas": found.class_areas.tolist(), "class_names": network.class_names}

    def draw(self, path: Path, color: Color, names: dict[str, Any]) -> None:
        from firstspike.report.partition import partition_figure, save_figure

        panels = {
            title: self.drawn[one]
            for title, one in zip(_titles(self.last_steps), self.last_steps, strict=True)
        }
        save_figure(partition_figure(panels, color.value, **names), path)

    def write_explorer(self, columns: list[list[Path]], path: Path, names: dict[str, Any]) -> None:
        from firstspike.report.explorer import save_explorer

        panels = {
            f"up to {title}" if len(column) > 1 else title: [self.kept[one] for one in column]
            for title, column in zip(_titles([column[-1] for column in columns]), columns, strict=True)
        }
        save_explorer(panels, path, steps=_titles(max(columns, key=len)), **names)

    def _search(self, network: OpenNetwork) -> "PlaneSurvey | PlaneSketch":
        from firstspike.regions import PlaneSketch, plane, plane_overview, plane_sketch, plane_survey

        description, limit = network.description, self.max_regions
        if self.sketching == "always":
            return self._call(plane_sketch, network, seed=self.seed)
        if self.explores:
            from firstspike.report.explorer import MAX_POLYGONS, check_explorer_size
        if self.explores and not self.exact:
            limit = min(limit or MAX_POLYGONS, MAX_POLYGONS)
        if self.exact or self.explores or self.exports:
            found = self.kept[network.path] = self._call(plane, network, exact=self.exact, max_regions=limit)
        elif self.sketching == "never":
            found = self._call(plane_survey, network, max_regions=limit)
        elif isinstance(
            found := self._call(plane_overview, network, max_regions=limit, seed=self.seed), PlaneSketch
        ):
            name = typer.format_filename(network.path)
            typer.echo(
                f"{name} has too many regions here to search them all, so the figure is a sketch.", err=True
            )
            return found
        if self.has_several or found.count * description.size > _QUICKLY_SUMMED_UP:
            _announce(network.path, found.count)
        if self.explores:
            check_explorer_size(list(self.kept.values()))
        elif self.exports and not self.exact and found.polygon_count * description.outputs > _FEW_OUTPUT_MAPS:
            return self._call(plane_survey, network, max_regions=limit)
        return found

    def _call(self, function: Callable[..., Any], network: OpenNetwork, **options: Any) -> Any:
        return function(
            network.description, self.frame, coordinates=network.description.coordinates, **options
        )


def _check_same_inputs(networks: list[OpenNetwork]) -> None:
    """Refuse networks that would read one plane in different ways. A file need not name its inputs."""
    from firstspike.network import legend_of

    legends = [legend_of(one.module) for one in networks]
    shapes = sorted({one.image_shape for one in legends if one.image_shape})
    refuse_any(
        (
            any(one.coordinate_fields != networks[0].coordinate_fields for one in networks),
            "the networks must have the same time constant, so that they share z = exp(t / τ)",
        ),
        (
            len({one.description.inputs for one in networks}) > 1
            or len({one.feature_names for one in legends if one.feature_names}) > 1,
            "the networks must take the same inputs, in the same order",
        ),
        (
            len({tuple(size for size in shape if size > 1) for shape in shapes}) > 1,
            f"the networks must take the same inputs, but take images of {' and '.join(map(str, shapes))}",
        ),
    )


def _given_frame(vectors: tuple[str | None, ...], inputs: int, box: list[list[float]]) -> "Frame":
    from firstspike.regions import Frame

    if inputs == 2 and vectors == (None,) * 3:
        return Frame.of([0, 0], [1, 0], [0, 1], box)
    if None in vectors:
        raise ValueError(f"the network takes {inputs} inputs; give all of --origin, --u and --v, or --data")
    origin, u, v = map(parse_point, ("--origin", "--u", "--v"), map(str, vectors))
    for option, numbers in ("--origin", origin), ("--u", u), ("--v", v):
        if len(numbers) != inputs:
            raise ValueError(f"{option} has {len(numbers)} values, but the network takes {inputs} inputs")
    return Frame.of(origin, u, v, box)


def _frame_through(
    network: OpenNetwork, inputs: "Inputs", chosen: tuple[int, ...], margin: float | None, box: str | None
) -> "Frame":
    from firstspike.regions import frame_through

    check_samples("--through", chosen, inputs)
    note_missing_spikes(inputs, [chosen])
    (first, second, third), coordinates = (
        samples_in(network.description, inputs, chosen),
        network.description.coordinates,
    )
    frame = frame_through(first, second, third, 0.1 if margin is None else margin, coordinates=coordinates)
    return frame if box is None else frame.with_box(parse_box(box, 2))


def _sample_name(inputs: "Inputs", index: int, class_names: tuple[str, ...] | None) -> str:
    label = -1 if inputs.labels is None else int(inputs.labels[index])
    if label < 0:
        return f"sample {index}"
    return f"sample {index}: {dict(enumerate(class_names or ())).get(label, label)}"


def _titles(paths: list[Path]) -> list[str]:
    """Choose file names as titles, or whole paths where those would be ambiguous."""
    names = [typer.format_filename(path, shorten=True) for path in paths]
    if len(set(names)) == len(names):
        return names
    return [f"{typer.format_filename(path)} ({k + 1})" for k, path in enumerate(paths)]


def _announce(path: Path, count: int) -> None:
    """Print a count at once, since what follows may take long or fail."""
    typer.echo(f"{typer.format_filename(path)}: {count:,} region{'s' * (count != 1)}", err=True)


def _print(results: list[dict[str, Any]], samples: tuple[int, ...] | None, frame: "Frame") -> None:
    (a0, a1), (b0, b1) = frame.box
    through = "Through samples {}, {} and {}; ".format(*samples) if samples else ""
    has_maps = all("distinct_maps" in result for result in results)
    print_table(
        ["network", "regions", *["distinct maps"] * has_maps],
        [
            [typer.format_filename(one["network"]), one.get("summary") or f"{one['count']:,}"]
            + ([f"{one['distinct_maps']:,}"] if has_maps else [])
            for one in results
        ],
        f"{through}a from {a0:.6g} to {a1:.6g}, b from {b0:.6g} to {b1:.6g}",
    )
    for result in results:
        areas = result.get("class_areas", [])
        names = result.get("class_names") or range(len(areas))
        rows = [
            [name, f"{area:.6g}", f"{100 * area / (a1 - a0) / (b1 - b0):.3g}%"]
            for name, area in zip(names, areas, strict=True)
            if area
        ]
        subject, is_sketch = typer.format_filename(result["network"]), result["method"] == "sketch"
        if rows:
            print_table(["class", "area", "share"], rows, f"\nClasses of {subject}" + ", sampled" * is_sketch)
        if is_sketch:
            print_sketch(result)
        print_answers({**result, "class_shares": None}, subject, result.get("class_names"))
