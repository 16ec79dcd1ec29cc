"""`firstspike sweep`, and the options of every command that shares work among workers."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from firstspike.cli.output import AsJson, print_json, print_table

Processes = Annotated[
    int | None, Option("--workers", min=1, help="Local processes.  [default: one for each core, up to 8]")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler instead.")
]
StoredOnly = Annotated[
    bool, Option("--stored-only", help="Run nothing: write what is stored, and mark the rest as missing.")
]

_MOST_PRINTED = 40


def register(app: typer.Typer) -> None:
    app.command()(sweep)


def sweep(
    file: Annotated[Path, typer.Argument(help='A TOML file, such as: data = "digits", width = [16, 32].')],
    out: Annotated[
        Path | None, Option(help="The folder for results.  [default: NAME-results, beside the file]")
    ] = None,
    workers: Processes = None,
    scheduler: Scheduler = None,
    stored_only: StoredOnly = False,
    as_json: AsJson = False,
) -> None:
    """Train and measure a grid of networks. After an interruption, the same command resumes."""
    from firstspike.lab.sweep import Workers, read_grid, run_sweep
    from firstspike.lab.sweep.tables import last_readings, summary, write_csv, write_json

    out = out or file.with_name(f"{file.stem}-results")
    result = run_sweep(read_grid(file), out, Workers(workers, scheduler), stored_only=stored_only)
    rows, about, table = result.rows(), summary(result), out / "results.csv"
    write_csv(table, rows)
    write_json(out / "settings.json", about)
    if as_json:
        print_json({"table": str(table), "computed": result.computed} | about | {"rows": rows})
        return
    if len(result.entries) <= _MOST_PRINTED:
        print_table(*last_readings(result))
    errors = {row["cell"]: row["error"] for row in rows if row["error"]}
    for cell in list(errors)[:_MOST_PRINTED]:
        typer.echo(f"Cell {cell} failed: {errors[cell]}")
    counts = ", ".join(f"{count:,} {status}" for status, count in about["cells"].items() if count)
    typer.echo(f"Cells: {counts}; {result.computed:,} ran just now. Wrote {table}")
