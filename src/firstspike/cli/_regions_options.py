"""The options that the `regions` commands share."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Option

from firstspike._support.atomic import check_writable

if TYPE_CHECKING:
    from firstspike._graph.description import Description
    from firstspike._graph.legend import Decision
    from firstspike._modules.sequence import Network
    from firstspike.lab._data.dataset import Inputs

NETWORK_FILE = typer.Argument(help="A network file: .json, .safetensors or .onnx.")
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


def load_deciding(path: Path, decision: "Decision | None") -> "Network":
    from firstspike.network import legend_of, load, set_legend

    network = load(path)
    if decision is not None:
        set_legend(network, replace(legend_of(network), decision=decision))
    return network


def samples_in(description: "Description", inputs: "Inputs", chosen: Sequence[int]) -> "list[Any]":
    """Samples in the description's coordinates. A spike that one of them lacks is taken from all."""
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
    """JSON has no infinity, so a spike that never comes is null."""
    return [None if value == math.inf else float(value) for value in point]


def parse_box(text: str, sides: int) -> list[list[float]]:
    """A low and a high for each side, or one pair for all."""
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


def check_export(path: Path, sources: Iterable[Path | str | None]) -> None:
    """Networks and data sets have the same suffixes as exports, so a slip could replace one."""
    from firstspike.regions._result import regions_suffix

    regions_suffix(path)
    check_writable(path)
    files = (Path(source).expanduser() for source in sources if source)
    if path.exists() and any(file.exists() and path.samefile(file) for file in files):
        raise ValueError(f"cannot write {path}: the command reads that file")
