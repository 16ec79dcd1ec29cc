"""`firstspike regions plane`."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from firstspike.cli._data_options import OptionalData, SampleOptions, with_data_options
from firstspike.cli._output import AsJson, print_json, print_table
from firstspike.cli._regions_options import (
    Coordinates,
    ExportFile,
    Rational,
    WinningOutput,
    check_export,
    check_samples,
    load_deciding,
    note_missing_spikes,
    parse_box,
    parse_point,
    print_coordinates,
    samples_in,
)
from firstspike.cli._regions_questions import (
    AskQuestions,
    answers,
    names_of_classes,
    parse_nearest,
    print_answers,
)

if TYPE_CHECKING:
    from firstspike.lab._data.dataset import Inputs
    from firstspike.regions import Frame
    from firstspike.regions._plane.result import PlaneSurvey

_POINT = "X1,X2,..."
_QUICKLY_SUMMED_UP = 1 << 20
"""Regions times units."""


class Color(StrEnum):
    CLASS = "class"
    LAYER = "layer"
    SIZE = "size"


@with_data_options
def plane(
    networks: Annotated[
        list[Path],
        typer.Argument(
            help="Networks: .json, .safetensors or .onnx. Several, such as epochs, are steps in the explorer."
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
    seed: Annotated[int, Option(min=0, help="Chooses the samples.")] = 0,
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
    coordinates: Coordinates = "time",
    decision: WinningOutput = None,
    count_only: Annotated[bool, Option("--count-only", help="Find no classes, which is quicker.")] = False,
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
    for wrong, message in (
        (data is not None and vectors != (None,) * 3, "give either --data, or --origin, --u and --v"),
        (data is None and box is None, "give either --data, or --origin, --u, --v and --box"),
        (data is None and (through, margin) != (None, None), "--through and --margin need --data"),
        (None not in (box, margin), "choose one of --box and --margin"),
        (count_only and exact, "choose one of --count-only and --exact"),
        (count_only and (figure or explorer or export), "--count-only keeps nothing to draw or export"),
        (count_only and decision, "--count-only finds no classes, so --decision does not apply"),
        (count_only and (questions or nearest), "--count-only finds no outputs, so it answers no questions"),
        (color and not figure, "--color needs --figure"),
        (explorer and len({*map(len, columns)} - {1}) > 1, "give --beside once, or once for each network"),
        (export and len(paths) > 1, "--export takes one network"),
    ):
        if wrong:
            raise ValueError(message)
    if export:
        check_export(export, [*paths, data])
    from firstspike._graph.legend import legend_of
    from firstspike.network import describe
    from firstspike.regions._coordinates import coordinate_fields, in_coordinates
    from firstspike.regions._limits import kept_polygons
    from firstspike.regions._plane.functions import frame_for, plane_count, survey, tile
    from firstspike.report.explorer import (
        MAX_POLYGONS,
        check_explorer_path,
        check_explorer_size,
        save_explorer,
    )
    from firstspike.report.partition import check_figure_path, partition_figure, save_figure

    if figure:
        check_figure_path(figure)
    if explorer:
        check_explorer_path(explorer)
    loaded = {path: load_deciding(path, decision) for path in paths}
    described = {path: in_coordinates(describe(one), coordinates) for path, one in loaded.items()}
    first, fields = described[paths[0]], coordinate_fields(described[paths[0]])
    if any(coordinate_fields(one) != fields for one in described.values()):
        raise ValueError("the networks must have the same time constant, so that they share z = exp(t / τ)")
    shapes = {(described[path].inputs, legend_of(one).feature_names) for path, one in loaded.items()}
    if len({size for size, _ in shapes}) > 1 or len({names for _, names in shapes if names}) > 1:
        raise ValueError("the networks must take the same inputs, in the same order")
    class_names = {path: names_of_classes(network, described[path]) for path, network in loaded.items()}
    sample_names = None
    if data is None:
        frame = _given_frame(vectors, first.inputs, parse_box(box or "", 2))
    else:
        inputs = table.test_samples(data, loaded[paths[0]])
        through = through or _random_samples(inputs, seed)
        check_samples("--through", through, inputs)
        note_missing_spikes(inputs, [through])
        frame = frame_for(first, samples_in(first, inputs, through), 0.1 if margin is None else margin)
        if box is not None:
            frame = _boxed(frame, parse_box(box, 2))
        sample_names = [_sample_name(inputs, k, class_names[paths[0]]) for k in through]

    points: dict[str, Any] = parse_nearest(nearest, frame.box.tolist())
    if questions and frame.samples is not None:
        samples = zip(through or (), frame.samples, strict=True)
        points = {f"sample {k}": at for k, at in samples if (at == at.clip(*frame.box.T)).all()} | points

    planes, surveys, results = {}, {}, list[dict[str, Any]]()
    for path, description in described.items():
        if count_only:
            results.append(
                {
                    "network": str(path),
                    "count": plane_count(
                        description, frame.origin, frame.u, frame.v, frame.box, coordinates=coordinates
                    ).count,
                }
            )
            if len(described) > 1:
                _announce(path, results[-1]["count"])
            continue
        if exact or explorer or export:
            planes[path] = tile(description, frame, exact, MAX_POLYGONS if explorer and not exact else None)
        found = planes[path] if path in planes else survey(description, frame)
        if found.count * description.size > _QUICKLY_SUMMED_UP or len(described) > 1:
            _announce(path, found.count)
        if explorer:
            check_explorer_size(list(planes.values()))
        elif export and not exact and found.polygon_count > 2 * kept_polygons(description):
            # Another search needs far less memory than the outputs of all these polygons.
            found = survey(description, frame)
        if figure and path in (column[-1] for column in columns):
            surveys[path] = found
        asked = answers(found, points, found.class_shares if questions else None, questions)
        results.append({"network": str(path), **_summary(found, class_names[path]), **asked})

    named = {tuple(result.get("class_names") or ()) for result in results}
    shared_names = named.pop() if len(named) == 1 else ()
    names: dict[str, Any] = {"class_names": shared_names or None, "sample_names": sample_names}
    titles = _titles([column[-1] for column in columns])
    if export:
        planes[paths[0]].save(export)
    if figure:
        last = {title: surveys[column[-1]] for title, column in zip(titles, columns, strict=True)}
        save_figure(partition_figure(last, (color or Color.CLASS).value, **names), figure)
    if explorer:
        panels = {
            f"up to {title}" if len(column) > 1 else title: [planes[path] for path in column]
            for title, column in zip(titles, columns, strict=True)
        }
        save_explorer(panels, explorer, steps=_titles(max(columns, key=len)), **names)
    if through:
        for written in filter(None, (export, explorer)):
            _note_samples_in(written, through)
    if as_json:
        print_json(
            {"exact": exact, "samples": through, "box": frame.box.tolist(), "networks": results} | fields
        )
    else:
        _print(results, through, frame)
        print_coordinates(first)


def _given_frame(vectors: tuple[str | None, ...], inputs: int, box: list[list[float]]) -> "Frame":
    from firstspike.regions._plane.frames import frame

    if inputs == 2 and vectors == (None,) * 3:
        return frame(2, [0, 0], [1, 0], [0, 1], box)
    if None in vectors:
        raise ValueError(f"the network takes {inputs} inputs; give all of --origin, --u and --v, or --data")
    origin, u, v = map(parse_point, ("--origin", "--u", "--v"), map(str, vectors))
    return frame(inputs, origin, u, v, box)


def _boxed(through: "Frame", box: list[list[float]]) -> "Frame":
    from firstspike.regions._plane.frames import frame

    return replace(frame(len(through.u), through.origin, through.u, through.v, box), samples=through.samples)


def _random_samples(inputs: "Inputs", seed: int) -> tuple[int, int, int]:
    """Of different classes, as far as there are any."""
    import numpy as np

    if len(inputs) < 3:
        raise ValueError(f"a plane needs three samples, but {inputs.name} has {len(inputs)}")
    order = np.random.default_rng(seed).permutation(len(inputs))
    labels = order if inputs.labels is None else inputs.labels.numpy()[order]
    firsts = np.sort(np.unique(labels, return_index=True)[1])
    first, second, third, *_ = dict.fromkeys([*order[firsts[:3]].tolist(), *order[:3].tolist()])
    return first, second, third


def _sample_name(inputs: "Inputs", index: int, class_names: tuple[str, ...] | None) -> str:
    label = -1 if inputs.labels is None else int(inputs.labels[index])
    if label < 0:
        return f"sample {index}"
    return f"sample {index}: {dict(enumerate(class_names or ())).get(label, label)}"


def _titles(paths: list[Path]) -> list[str]:
    """File names, or whole paths where those would be ambiguous."""
    names = [typer.format_filename(path, shorten=True) for path in paths]
    if len(set(names)) == len(names):
        return names
    return [f"{typer.format_filename(path)} ({k + 1})" for k, path in enumerate(paths)]


def _announce(path: Path, count: int) -> None:
    """At once, since what follows may take long or fail."""
    typer.echo(f"{typer.format_filename(path)}: {count:,} region{'s' * (count != 1)}", err=True)


def _note_samples_in(path: Path, samples: tuple[int, int, int]) -> None:
    first, second, third = samples
    typer.echo(
        f"{typer.format_filename(path)} holds samples {first}, {second} and {third} of the data; "
        "share it only with people who may see them.",
        err=True,
    )


def _summary(found: "PlaneSurvey", class_names: tuple[str, ...] | None) -> dict[str, Any]:
    areas = found.class_areas.tolist()
    maps = {} if found.distinct_maps is None else {"distinct_maps": found.distinct_maps}
    names = class_names if len(class_names or ()) == len(areas) else None
    return {
        "count": found.count,
        "polygons": found.polygon_count,
        **maps,
        "class_areas": areas,
        "class_names": names,
    }


def _print(results: list[dict[str, Any]], samples: tuple[int, ...] | None, frame: "Frame") -> None:
    (a0, a1), (b0, b1) = frame.box
    through = "Through samples {}, {} and {}; ".format(*samples) if samples else ""
    keys = {"count": "regions", "distinct_maps": "distinct maps"}
    keys = {key: title for key, title in keys.items() if all(key in result for result in results)}
    print_table(
        ["network", *keys.values()],
        [[typer.format_filename(one["network"]), *(f"{one[key]:,}" for key in keys)] for one in results],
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
        subject = typer.format_filename(result["network"])
        if rows:
            print_table(["class", "area", "share"], rows, f"\nClasses of {subject}")
        print_answers({**result, "class_shares": None}, subject, result.get("class_names"))
