"""The `firstspike` command: parsing and printing only.

Commands import the library inside their functions, so that `--help` answers without loading torch.
"""

import sys

import typer

from firstspike.cli import (
    certify,
    convert,
    demo,
    export,
    inspect,
    order,
    predict,
    regions,
    reproduce,
    sweep,
    theory,
    train,
)
from firstspike.cli.output import command_group

app = command_group("Train first-spike networks, count their regions exactly and steer spike orders.")
app.command()(demo.demo)
app.command()(train.train)
app.command()(predict.predict)
app.command()(inspect.inspect)
app.command()(convert.convert)
app.command()(certify.certify)
app.command()(export.export)
app.add_typer(regions.app, name="regions")
app.add_typer(theory.app, name="theory")
app.add_typer(reproduce.app, name="reproduce")
order.register(app)
sweep.register(app)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input exits with status 2 and one message."""
    try:
        app(arguments, prog_name="firstspike")
    except (ValueError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
