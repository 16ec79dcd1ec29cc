"""`firstspike reproduce`: the published experiments."""

import textwrap
from dataclasses import asdict
from typing import Annotated

import typer

from firstspike.cli.output import AsJson, command_group, print_json, print_table

app = command_group("Run the published experiments, with our figures beside the published ones.")


@app.command()
def ordering(
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SECTION",
            help="Run only this; may be repeated. 3.0, 3.1, 3.2, 3.3, snntorch, shortest, addressing, scale, "
            "noise, codes, identifiability, plasticity, channel or memory.",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(help="Of every random draw.")] = 0,
    as_json: AsJson = False,
) -> None:
    """The four experiments of the note "Gary's LIF Ordering System", and its five open problems."""
    from firstspike.lab.ordering import reproduce

    sections = reproduce(only, seed)
    if as_json:
        print_json({"seed": seed, "sections": {name: asdict(section) for name, section in sections.items()}})
        return
    typer.echo("The note states few settings. Those marked as ours are reconstructed, and not its author's.")
    for section in sections.values():
        typer.echo(f"\n{section.title}")
        if section.skipped:
            typer.echo(f"Skipped: {section.skipped}")
            continue
        columns = 3 if any(figure.note for figure in section.measurements) else 2
        print_table(
            ["figure", "ours", "the note"][:columns],
            ([figure.name, figure, figure.note or ""][:columns] for figure in section.measurements),
        )
        if section.note_settings:
            typer.echo(f"The note's settings: {section.note_settings}.")
        typer.echo(textwrap.fill(f"Our settings: {section.our_settings}.", 100))
