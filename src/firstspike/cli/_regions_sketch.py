"""What `firstspike regions plane` says of a sketch, and the commands that it offers for a closer look."""

import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from firstspike.cli._data_options import SampleOptions

if TYPE_CHECKING:
    from firstspike.regions import PlaneSketch


@dataclass(frozen=True)
class Again:
    """The options that a second command needs to see the same plane."""

    data: str | None
    table: SampleOptions
    through: tuple[int, int, int] | None
    vectors: tuple[str | None, ...]
    coordinates: str
    decision: str | None
    figure: Path | None

    def command(self, network: Path, box: list[list[float]]) -> str:
        figure = self.figure.with_stem(f"{self.figure.stem}-window") if self.figure else "window.png"
        options = {
            "data": self.data,
            **asdict(self.table),
            **dict(zip(("origin", "u", "v"), self.vectors, strict=True)),
        }
        options |= {
            "coordinates": None if self.coordinates == "time" else self.coordinates,
            "decision": self.decision,
        }
        words = ["firstspike", "regions", "plane", "./" * str(network).startswith("-") + str(network)]
        for name, value in options.items():
            flag = name.replace("_", "-")
            if value is True or (value is False and name == "header"):
                words.append(f"--{flag}" if value else f"--no-{flag}")
            elif value:
                words += [
                    word
                    for one in ([value] if isinstance(value, str) else value)
                    for word in (f"--{flag}", one)
                ]
        words += ["--through", *map(str, self.through)] if self.through else []
        return shlex.join(
            [*words, "--box", ",".join(repr(end) for side in box for end in side), "--figure", str(figure)]
        )


def sketch_document(sketch: "PlaneSketch", network: Path, again: Again) -> dict[str, Any]:
    """Describe a sketch for JSON. An estimate has its own key, so that no program reads it as a count."""
    places: dict[str, Any] = {"on the decision boundary": None}
    if again.through:
        places |= {f"around sample {again.through[k]}": at for k, at in sketch.frame.samples_in_box.items()}
    boxes = {name: sketch.window(at) for name, at in places.items() if sketch.is_estimate}
    if sketch.is_estimate and all(box is None for box in boxes.values()):
        boxes = {"in the middle": sketch.window(sketch.frame.box.mean(1))}
    return {
        "method": "sketch",
        "count": None if sketch.is_estimate else sketch.count,
        "estimate": sketch.count,
        "interval": sketch.interval,
        "summary": sketch.summary,
        "windows": [
            {"place": name, "box": box.tolist(), "command": again.command(network, box.tolist())}
            for name, box in boxes.items()
            if box is not None
        ],
    }


def print_sketch(document: dict[str, Any]) -> None:
    for window in document["windows"]:
        typer.echo(f"\nTo find every region in a window {window['place']}:\n  {window['command']}")
