"""The options that the `regions` commands share."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import typer
from typer import Option

from firstspike._support.atomic import check_writable

if TYPE_CHECKING:
    from firstspike._graph.description import Description
    from firstspike._graph.legend import Decision
    from firstspike._modules.sequence import Network
    from firstspike.lab._data.dataset import Inputs
    from firstspike.regions import Regions

NETWORK_FILE = typer.Argument(help="A network file: .json, .safetensors, .onnx or .nir.")
NetworkFile = Annotated[Path, NETWORK_FILE]
WinningOutput = Annotated[
    Literal["largest", "smallest"] | None,
    Option(
        help="The output that names the class.  [default: the file's, or else the largest or first spike]"
    ),
]
Rational = Annotated[
    bool, Option("--exact", help="Use rational arithmetic on the stored floats, not float64. Slow.")
]
Coordinates = Annotated[
    Literal["time", "exponential"],
    Option(
        help="exponential is for a purely spiking network with one finite time constant: points, boxes "
        "and results are in z = exp(t / tau), and the spike times of --data are converted."
    ),
]
ExportFile = Annotated[Path | None, Option(metavar="FILE", help="Write the regions as .json or .npz.")]
FigureFile = Annotated[Path | None, Option(metavar="FILE", help="Draw the result as .png, .svg or .pdf.")]
MaxRegions = Annotated[
    int | None,
    Option(min=1, help="Refuse a job with more regions.  [default: by the job and the size of the network]"),
]


class OpenNetwork(NamedTuple):
    """A network file that a command has read, in the coordinates that the user chose."""

    path: Path
    module: "Network"
    description: "Description"
    class_names: tuple[str, ...] | None
    """The names that the file gives its classes, if it gives any. A single logit gets two."""

    @property
    def coordinate_fields(self) -> dict[str, Any]:
        from firstspike.regions._coordinates import coordinate_fields

        return coordinate_fields(self.description)


def load_deciding(path: Path, decision: "Decision | None") -> "Network":
    from firstspike.network import legend_of, load, set_legend

    network = load(path)
    if decision is not None:
        set_legend(network, replace(legend_of(network), decision=decision))
    return network


def open_network(
    path: Path, decision: "Decision | None", coordinates: str, *, any_leak: bool = False
) -> OpenNetwork:
    from firstspike.network import describe, legend_of
    from firstspike.regions._coordinates import in_coordinates

    network = load_deciding(path, decision)
    description, legend = (
        in_coordinates(describe(network), coordinates, any_leak=any_leak),
        legend_of(network),
    )
    names = legend.class_names and legend.names_of_classes(description.decider.class_count)
    return OpenNetwork(path, network, description, names)


def refuse_any(*faults: tuple[object, str]) -> None:
    """Refuse a command line with the message of the first fault that is true."""
    for is_wrong, message in faults:
        if is_wrong:
            raise ValueError(message)


def samples_in(description: "Description", inputs: "Inputs", chosen: Sequence[int]) -> "list[Any]":
    """Give samples in the description's coordinates. A spike that one of them lacks is taken from all."""
    from firstspike._graph.exponential import Exponential
    from firstspike._graph.primitives.exponential import exponential

    given = inputs.x[list(chosen)]
    samples = list(given.masked_fill(given.isposinf().any(0), math.inf))
    if not isinstance(description, Exponential):
        return samples
    points = [exponential(one.double().numpy(), description.tau) for one in samples]
    for index, times, z in zip(chosen, samples, points, strict=True):
        if ((z == 0) | (z == math.inf))[times.isfinite().numpy()].any():
            raise ValueError(
                f"sample {index} has a time so far from zero that float64 cannot hold exp(t / τ)"
            )
    return points


def note_missing_spikes(inputs: "Inputs", groups: Iterable[Sequence[int]]) -> None:
    missing = (inputs.x[list(chosen)].isposinf() for chosen in groups)
    if any((one != one[0]).any() for one in missing):
        typer.echo("An input that never spikes in one sample is left silent in the others too.", err=True)


def note_samples_in(path: Path, samples: Sequence[int]) -> None:
    *others, last = samples
    which = f"samples {', '.join(map(str, others))} and {last}" if others else f"sample {last}"
    typer.echo(
        f"{typer.format_filename(path)} holds {which} of the data; "
        f"share it only with people who may see {'them' if others else 'that'}.",
        err=True,
    )


def print_coordinates(description: "Description") -> None:
    from firstspike.regions._coordinates import coordinate_note

    if note := coordinate_note(description):
        typer.echo(f"In the coordinates {note}.")


def parse_point(option: str, text: str) -> list[float]:
    try:
        return [float(number) for number in re.sub(r"[][(),;]", " ", text).split()]
    except ValueError:
        raise ValueError(f"{option} must be numbers separated by commas, not {text!r}") from None


def for_json(point: Iterable[float]) -> list[float | None]:
    """Turn a spike that never comes into null, since JSON has no infinity."""
    return [None if value == math.inf else float(value) for value in point]


def parse_box(text: str, sides: int) -> list[list[float]]:
    """Read a low and a high for each side, or one pair for all."""
    bounds = parse_point("--box", text)
    if len(bounds) == 2:
        bounds *= sides
    if len(bounds) != 2 * sides:
        raise ValueError(
            f"--box needs a low and a high for each of {sides} axes, or one pair for all, "
            f"but has {len(bounds)} numbers"
        )
    return [bounds[k : k + 2] for k in range(0, len(bounds), 2)]


def check_samples(option: str, chosen: Sequence[int], inputs: "Inputs") -> None:
    if not all(0 <= index < len(inputs) for index in chosen):
        given = " ".join(map(str, chosen))
        raise ValueError(f"{option} needs samples from 0 to {len(inputs) - 1}, not {given}")


def check_outputs(export: Path | None, figure: Path | None, sources: Iterable[Path | str | None]) -> None:
    """Refuse, before any long work, a file that cannot be written or that the command reads."""
    if figure:
        from firstspike.report.partition import check_figure_path

        check_figure_path(figure)
    if export:
        _check_export(export, sources)


def write_outputs(
    found: "Regions", network: OpenNetwork, export: Path | None, figure: Path | None, samples: Sequence[int]
) -> None:
    """Write the files of a line or a space. `samples` are those of the data that span it, if any do."""
    if export:
        found.save(export)
        if samples:
            note_samples_in(export, samples)
    if figure:
        from firstspike.report.partition import save_figure

        save_figure(found.plot(class_names=network.class_names), figure)


def _check_export(path: Path, sources: Iterable[Path | str | None]) -> None:
    from firstspike.regions._files import regions_suffix

    regions_suffix(path)
    check_writable(path)
    # Networks and data sets have the same suffixes as exports, so a slip could replace one.
    files = (Path(source).expanduser() for source in sources if source)
    if path.exists() and any(file.exists() and path.samefile(file) for file in files):
        raise ValueError(f"cannot write {path}: the command reads that file")
