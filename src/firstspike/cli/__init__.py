"""The `firstspike` command: parsing and printing only.

Commands import the library inside their functions, so that `--help` answers without loading torch.
"""

import gc
import sys
import warnings
from functools import cache
from typing import Annotated

import typer

from firstspike import __version__
from firstspike.cli import (
    _certify,
    _convert,
    _cost,
    _demo,
    _export,
    _inspect,
    _order,
    _predict,
    _regions,
    _reproduce,
    _sweep,
    _theory,
    _tolerance,
    _train,
)
from firstspike.cli._output import command_group
from firstspike.cli._streams import tolerate_any_character

__all__ = ["main"]

_OBJECTS_BETWEEN_COLLECTIONS = 20_000

app = command_group("Train first-spike networks, count their regions exactly and steer spike orders.")
app.command()(_demo.demo)
app.command()(_train.train)
app.command()(_predict.predict)
app.command()(_inspect.inspect)
app.command()(_convert.convert)
app.command()(_cost.cost)
app.command()(_certify.certify)
app.command()(_tolerance.tolerance)
app.command()(_export.export)
app.add_typer(_regions.app, name="regions")
app.add_typer(_theory.app, name="theory")
app.add_typer(_reproduce.app, name="reproduce")
app.command(no_args_is_help=True)(_order.order)
_sweep.register(app)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"firstspike {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input exits with status 2 and one message, and each warning is one line."""
    if arguments is None:
        # The collector would search all of torch's objects several times on import.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    tolerate_any_character()
    note = cache(lambda text: typer.echo(f"Note: {text}", err=True))
    try:
        # The collector reports at any time what other code in the process has left open.
        with warnings.catch_warnings(action="ignore", category=ResourceWarning):
            warnings.showwarning = lambda message, *_, **__: note(" ".join(str(message).split()))
            app(arguments, prog_name="firstspike")
    except (ValueError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
