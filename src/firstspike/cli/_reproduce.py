"""`firstspike reproduce`: the published experiments."""

import textwrap
from collections.abc import Callable
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from firstspike.cli._output import AsJson, command_group, print_json, print_table
from firstspike.cli._sweep import Processes, Scheduler, StoredOnly
from firstspike.cli._train import DeviceName

app = command_group("Run the published experiments, with our figures beside the published ones.")

PAPER_COMMANDS = {
    "all": "Every experiment of the paper on polyhedral geometry, listed below.",
    "width": "Regions at widths 16 to 512 (Figures 9 and 14).",
    "depth": "Regions at depths 1 to 8 (Figures 9 and 14).",
    "shared": "Independent against shared weights (Figure 10).",
    "relu": "Spiking against ReLU networks (Figure 11).",
    "init": "Init 1, 2 and 4 (Figure 15).",
    "plane": "The plane and its decision boundary (Figure 12).",
    "training": "Regions and accuracy over 100 epochs (Figures 16 and 17).",
    "prediction": "Do regions at initialisation predict final accuracy?",
}


def _paper_command(name: str) -> Callable[..., None]:
    def command(
        data: Annotated[
            list[str] | None,
            Option(
                metavar="NAME_OR_PATH",
                help="As in `train`; may be repeated.  [default: mnist and cifar10; digits if --quick]",
            ),
        ] = None,
        out: Annotated[Path, Option(help="The folder for tables, figures and settings.")] = Path("results"),
        quick: Annotated[
            bool, Option("--quick", help="Small networks, on data that needs no download.")
        ] = False,
        smoke: Annotated[bool, Option("--smoke", help="Smaller still: shows only that it runs.")] = False,
        seeds: Annotated[int | None, Option(min=1, help="The seeds of each setting.  [default: 5]")] = None,
        lines: Annotated[int | None, Option(min=1, help="The lines for each seed.  [default: 10]")] = None,
        costly_lines: Annotated[
            int | None, Option(min=1, help="The lines in the depth series and for Init 4.  [default: 1]")
        ] = None,
        epochs: Annotated[int | None, Option(min=1, help="The epochs of `training`.  [default: 100]")] = None,
        store: Annotated[Path | None, Option(help="The folder for finished cells.  [default: --out]")] = None,
        workers: Processes = None,
        scheduler: Scheduler = None,
        device: DeviceName = "cpu",
        stored_only: StoredOnly = False,
        as_json: AsJson = False,
    ) -> None:
        if quick and smoke:
            raise ValueError("choose one of --quick and --smoke")
        if epochs is not None and name not in ("all", "training"):
            raise ValueError("--epochs applies only to `training` and `all`")
        from firstspike.lab import _paper, load_data
        from firstspike.lab.sweep import Workers

        pool, reports = Workers(workers, scheduler, device), []
        given = {"seeds": seeds, "lines": lines, "costly_lines": costly_lines, "epochs": epochs}
        changes: dict = {key: value for key, value in given.items() if value is not None}
        size = replace(_paper.QUICK if quick else _paper.SMOKE if smoke else _paper.FULL, **changes)
        sources = data or (["digits"] if quick or smoke else ["mnist", "cifar10"])
        data_names = {load_data(source).name for source in sources}
        if len(data_names) < len(sources):
            raise ValueError("two of the data sets have the same name, and would write the same files")
        experiments = list(_paper.EXPERIMENTS) if name == "all" else [name]
        for experiment, data_name in product(experiments, data_names):
            _paper.check_outputs(experiment, data_name, out)
        for experiment, source in product(experiments, sources):
            typer.echo(f"{experiment}: {source}", err=True)
            reports.append(
                _paper.reproduce(experiment, source, out, size, pool, store=store, stored_only=stored_only)
            )
        if as_json:
            print_json({"experiments": [report.as_document() for report in reports]})
            return
        print_table(
            ["experiment", "data", "what ran", "files"],
            ([one.name, one.data, one.note, "\n".join(map(str, one.files))] for one in reports),
        )

    return command


for _name, _help in PAPER_COMMANDS.items():
    app.command(_name, help=_help)(_paper_command(_name))


@app.callback(invoke_without_command=True)
def _without_a_name(
    context: typer.Context,
    quick: Annotated[bool, Option("--quick", help="The same as `all --quick`.")] = False,
    as_json: AsJson = False,
) -> None:
    if context.invoked_subcommand is None:
        if not quick:
            raise ValueError("name an experiment, or give --quick; --help lists them")
        _paper_command("all")(quick=True, as_json=as_json)
    elif quick or as_json:
        raise ValueError("options go after the name of the experiment")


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
    seed: Annotated[int, typer.Option(help="The seed of every random draw.")] = 0,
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
