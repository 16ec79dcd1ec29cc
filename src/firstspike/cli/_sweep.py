"""`firstspike sweep` and `firstspike regions tiles`: work that is shared among workers and resumes."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from firstspike._support.atomic import check_writable
from firstspike.cli import _regions
from firstspike.cli._data_options import OptionalData, SampleOptions, with_data_options
from firstspike.cli._output import AsJson, print_json, print_table
from firstspike.cli._regions_options import NetworkFile, check_samples, parse_box, parse_point
from firstspike.cli._train import DeviceName

Processes = Annotated[
    int | None, Option("--workers", min=1, help="Local processes.  [default: one for each core, up to 8]")
]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler instead: tls://HOST:PORT."),
]
StoredOnly = Annotated[
    bool, Option("--stored-only", help="Run nothing: write what is stored, and mark the rest as missing.")
]

_MOST_PRINTED = 40


def register(app: typer.Typer) -> None:
    app.command()(sweep)
    app.command()(credentials)
    _regions.app.command()(tiles)


def sweep(
    file: Annotated[Path, typer.Argument(help='A TOML file, such as: data = "digits", width = [16, 32].')],
    out: Annotated[
        Path | None, Option(help="The folder for results.  [default: NAME-results, beside the file]")
    ] = None,
    workers: Processes = None,
    scheduler: Scheduler = None,
    device: DeviceName = "cpu",
    stored_only: StoredOnly = False,
    as_json: AsJson = False,
) -> None:
    """Train and measure a grid of networks. After an interruption, the same command resumes."""
    from firstspike.lab.sweep import Workers, read_grid, run_sweep
    from firstspike.lab.sweep._tables import last_snapshots, summary, write_json, write_rows

    out = out or file.with_name(f"{file.stem}-results")
    pool = Workers(workers, scheduler, device)
    cells, table, settings = read_grid(file), out / "results.csv", out / "settings.json"
    check_writable(table)
    check_writable(settings)
    result = run_sweep(cells, out, pool, stored_only=stored_only)
    rows, about = result.rows(), summary(result)
    write_rows(table, rows)
    write_json(settings, about)
    if as_json:
        print_json({"table": str(table), "computed": result.computed} | about | {"rows": rows})
        return
    if len(result.entries) <= _MOST_PRINTED:
        print_table(*last_snapshots(result))
    errors = {row["cell"]: row["error"] for row in rows if row["error"]}
    for cell in list(errors)[:_MOST_PRINTED]:
        typer.echo(f"Cell {cell} failed: {errors[cell]}")
    counts = ", ".join(f"{count:,} {status}" for status, count in about["cells"].items() if count)
    typer.echo(f"Cells: {counts}; {result.computed:,} ran just now. Wrote {table}")


def credentials(
    file: Annotated[Path, typer.Argument(help="The file to write, where every machine can read it.")],
    as_json: AsJson = False,
) -> None:
    """Make the key that keeps other users out of your Dask cluster."""
    from firstspike.lab.sweep import write_credentials

    write_credentials(file)
    if as_json:
        print_json({"file": str(file.absolute())})
    else:
        typer.echo(f"Wrote {file}. Before starting the scheduler, each worker and firstspike, run:")
        typer.echo(f"export DASK_CONFIG={shlex.quote(str(file.absolute()))}")


@with_data_options
def tiles(
    network: NetworkFile,
    data: OptionalData = None,
    through: Annotated[
        tuple[int, int, int] | None, Option(metavar="I J K", help="Three test samples, counted from 0.")
    ] = None,
    origin: Annotated[
        str | None, Option(metavar="X1,X2,...", help="In place of --data: the plane is origin + a·u + b·v.")
    ] = None,
    u: Annotated[str | None, Option("--u", metavar="X1,X2,...", help="The first direction.")] = None,
    v: Annotated[str | None, Option("--v", metavar="X1,X2,...", help="The second direction.")] = None,
    box: Annotated[
        str | None,
        Option(metavar="A0,A1,B0,B1", help="Ranges of a and b.  [default: around the samples]"),
    ] = None,
    parts: Annotated[int, Option(min=1, help="How many shares to make of the search.")] = 64,
    store: Annotated[
        Path | None, Option(help="The folder for finished parts.  [default: NAME-tiles, beside the network]")
    ] = None,
    workers: Processes = None,
    scheduler: Scheduler = None,
    *,
    table: SampleOptions,
    as_json: AsJson = False,
) -> None:
    """Count the regions of one huge plane, in parts that are shared among workers and resume."""
    from firstspike.lab.sweep import Workers, count_plane
    from firstspike.network import describe, load
    from firstspike.regions._plane.frames import frame, frame_through

    loaded = load(network)
    window: list[Any]
    if data and through and (origin, u, v) == (None,) * 3:
        inputs = table.test_samples(data, loaded)
        check_samples("--through", through, inputs)
        first, second, third = inputs.x[list(through)]
        around = frame_through(first, second, third)
        window = [around.origin, around.u, around.v, parse_box(box, 2) if box else around.box]
    elif origin and u and v and box and (data, through) == (None, None):
        window = [*map(parse_point, ("--origin", "--u", "--v"), (origin, u, v)), parse_box(box, 2)]
    else:
        raise ValueError("give either --data and --through, or --origin, --u, --v and --box")
    description, store = describe(loaded), store or network.with_name(f"{network.stem}-tiles")
    plane = frame(description.inputs, *window)
    count = count_plane(description, plane, store, Workers(workers, scheduler), parts).count
    if as_json:
        print_json({"count": count, "box": plane.box.tolist(), "parts": parts, "store": str(store)})
    else:
        typer.echo(f"{count:,} regions. The {parts:,} parts are kept in {store}")
