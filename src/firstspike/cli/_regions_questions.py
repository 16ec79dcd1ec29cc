"""`--questions` and `--nearest`, for any result that answers them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from firstspike.cli._output import print_table
from firstspike.cli._regions_options import for_json, parse_point

if TYPE_CHECKING:
    from firstspike.regions import ClassShares, OtherDecision, Regions, Witness

AskQuestions = Annotated[
    bool,
    Option(
        "--questions",
        help="Also give each output's range, the Lipschitz constant, each class's share and the nearest "
        "other decision from each sample, with witnesses.",
    ),
]

_MOST_INPUTS = 1 << 20
"""Witnesses that would list more inputs than this in all are given by their coordinates alone."""


def parse_nearest(texts: Sequence[str] | None, box: Sequence[Sequence[float]]) -> dict[str, list[float]]:
    """Read the points of `--nearest` by name, and check them before any long work."""
    points = {text: parse_point("--nearest", text) for text in texts or ()}
    for text, point in points.items():
        if len(point) != len(box) or not all(
            low <= x <= high for x, (low, high) in zip(point, box, strict=True)
        ):
            sides = " and ".join(f"one from {low:.6g} to {high:.6g}" for low, high in box)
            raise ValueError(f"--nearest needs the coordinates of a point, {sides}, not {text!r}")
    return points


def answers(
    found: "Regions", points: Mapping[str, Any], shares: "ClassShares | None", everything: bool
) -> dict[str, Any]:
    """Answer as JSON, in which null is `+inf`: a silent output, no Lipschitz constant, or no other class."""
    description = found.description
    with_inputs = description.inputs * 3 * (description.outputs * everything + len(points)) <= _MOST_INPUTS

    def shown(witness: "Witness", output: int | None = None) -> dict[str, Any]:
        seen = {"class": int(witness.classes), "outputs": for_json(witness.outputs)}
        return (
            {"coordinates": witness.coordinates.tolist()}
            | (seen if output is None else {"output": for_json(witness.outputs[[output]])[0]})
            | ({"inputs": for_json(witness.inputs)} if with_inputs else {})
        )

    def nearest(name: str, other: "OtherDecision") -> dict[str, Any]:
        return {
            "from": name,
            "class": other.own_class,
            "distance": for_json([other.distance])[0],
            "nearest": other.nearest and other.nearest.coordinates.tolist(),
            "witness": other.witness and shown(other.witness),
            "note": other.note,
        }

    document: dict[str, Any] = {}
    if everything:
        ranges, lipschitz = found.output_ranges, found.lipschitz
        document["output_ranges"] = {
            "low": for_json(ranges.low),
            "high": for_json(ranges.high),
            "at_low": [shown(ranges.at_low[k], k) for k in range(description.outputs)],
            "at_high": [shown(ranges.at_high[k], k) for k in range(description.outputs)],
            "note": ranges.note,
        }
        document["lipschitz"] = {
            "constant": for_json([lipschitz.constant])[0],
            "steepest": lipschitz.steepest,
            "measured": lipschitz.measured,
            "witness": [shown(lipschitz.witness[k]) for k in range(2)],
            "jump": lipschitz.jump and [shown(lipschitz.jump[k]) for k in range(2)],
            "note": lipschitz.note,
        }
    if shares is not None:
        document["class_shares"] = [
            {
                "class": k,
                "share": float(shares.silent if k < 0 else shares.shares[k]),
                "witness": shown(witness),
            }
            for k, witness in shares.witnesses.items()
        ]
    if points:
        document["nearest_other_decision"] = [
            nearest(name, found.nearest_other_decision(point)) for name, point in points.items()
        ]
    return document


def print_answers(document: Mapping[str, Any], subject: str, class_names: Sequence[str] | None) -> None:
    def named(k: int) -> str:
        return "no output fires" if k < 0 else str(dict(enumerate(class_names or ())).get(k, k))

    if shares := document.get("class_shares"):
        rows = [[named(one["class"]), f"{100 * one['share']:.4g}%", _place(one["witness"])] for one in shares]
        print_table(["class", "share", "as at"], rows, f"\nShares of {subject}")
    if ranges := document.get("output_ranges"):
        ends = zip(ranges["low"], ranges["at_low"], ranges["high"], ranges["at_high"], strict=True)
        # A witness beside a jump needs all its digits to stay on its side.
        digits = 17 if ranges["note"] else 8
        rows = [
            [str(k), _time(a), _place(at_a, digits), _time(b), _place(at_b, digits)]
            for k, (a, at_a, b, at_b) in enumerate(ends)
        ]
        print_table(["output", "least", "at", "greatest", "at"], rows, f"\nOutputs of {subject}")
        _print_note(ranges["note"])
    if slope := document.get("lipschitz"):
        what = "Steepest slope" if slope["constant"] is None else "Lipschitz constant"
        pair = " and ".join(map(_place, slope["witness"]))
        typer.echo(
            f"\n{what}: {slope['steepest']:.6g}. A forward pass gives {slope['measured']:.6g} between {pair}."
        )
        _print_note(slope["note"])
        if slope["jump"]:
            typer.echo(f"One jump is at {_place(slope['jump'][0])}.")
    if others := document.get("nearest_other_decision"):
        rows = [
            [one["from"], named(one["class"])]
            + (
                [f"{one['distance']:.6g}", named(at["class"]), _place(at)]
                if (at := one["witness"])
                else ["none", "", ""]
            )
            for one in others
        ]
        print_table(
            ["from", "class", "distance", "to class", "at"], rows, f"\nNearest other decision of {subject}"
        )
        for note in dict.fromkeys(one["note"] for one in others):
            _print_note(note)


def _place(witness: Mapping[str, Any], digits: int = 8) -> str:
    text = ", ".join(f"{value:.{digits}g}" for value in witness["coordinates"])
    return f"({text})" if len(witness["coordinates"]) > 1 else text


def _time(value: float | None) -> str:
    return "silent" if value is None else f"{value:.6g}"


def _print_note(note: str | None) -> None:
    if note:
        typer.echo(f"Note: {note}.")
