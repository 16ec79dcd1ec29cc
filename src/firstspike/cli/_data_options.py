"""The options of every command that reads data."""

import inspect
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Option

from firstspike.cli._option_groups import Command, with_option_group

if TYPE_CHECKING:
    from torch import Tensor, nn

    from firstspike.lab._data.dataset import Inputs
    from firstspike.lab._data.reading import Reading

_DATA = Option(
    "--data",
    metavar="NAME_OR_PATH",
    help="digits, mnist, fashion-mnist, cifar10, a table, NPY or NPZ, or a folder of these or of images.",
)
Data = Annotated[str, _DATA]
OptionalData = Annotated[str | None, _DATA]


@dataclass(frozen=True)
class TableOptions:
    label: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The column of classes: its name, its number from 1, or last."),
    ] = None
    ignore: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column to leave out. May be repeated.")
    ] = None
    spike_times: Annotated[
        bool, Option("--spike-times", help="The inputs are spike times, and an empty cell is no spike.")
    ] = False
    decimal: Annotated[
        Literal["point", "comma"] | None, Option(help="The decimal mark, if the table does not show it.")
    ] = None
    header: Annotated[
        bool | None, Option(help="Whether a row names the columns, if the table does not show it.")
    ] = None
    keep: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A column to train on though it looks unfit. May be repeated."),
    ] = None
    split: Annotated[
        str | None, Option(metavar="NAME", help="One of the sets in a folder of IDX files, such as letters.")
    ] = None
    group: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="Keep rows that share this column on one side of the split, or none. May be repeated.  "
            "[default: identifiers such as patient_id]",
        ),
    ] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="One of the sheets of an .xlsx workbook.")] = (
        None
    )
    resize: Annotated[
        str | None, Option(metavar="HxW", help="Resize image files to this height and width, such as 32x32.")
    ] = None
    sensor_size: Annotated[
        str | None,
        Option(metavar="N|WxHxP", help="The inputs of events.  [default: up to the highest that spikes]"),
    ] = None

    def reading(self) -> "Reading":
        from firstspike.lab._data.reading import Reading

        given = {field.name: getattr(self, field.name) for field in fields(Reading)}
        return Reading(**{name: value for name, value in given.items() if value is not None})


@dataclass(frozen=True)
class SampleOptions(TableOptions):
    """For commands that study a network on its test samples."""

    all_rows: Annotated[
        bool, Option("--all-rows", help="Use every row of the training table, not only those held out.")
    ] = False

    def test_samples(self, source: str, network: "nn.Module", takes_events: bool = False) -> "Inputs":
        """The held-out rows of the network's training table, or else all that `load_inputs` gives."""
        from firstspike.lab._data.sources import load_inputs
        from firstspike.network import Events

        inputs = load_inputs(source, network, self.reading())
        if isinstance(inputs.x, Events) and not takes_events:
            raise ValueError(
                f"{inputs.name} holds events, whose samples share no space of inputs; in Python, "
                "firstspike.network.for_events gives a network in the times of one sample's events"
            )
        if inputs.is_held_out is None or not inputs.is_held_out.any() or self.all_rows:
            note_training_rows(inputs, network)
            return inputs
        test = inputs.held_out()
        typer.echo(
            f"Using the {len(test):,} of {len(inputs):,} rows that training held out; see --all-rows.",
            err=True,
        )
        return test


def note_training_rows(inputs: "Inputs", network: "nn.Module") -> None:
    """Say so if a score on all these rows includes, or may include, rows that the network has learned."""
    from firstspike._graph.legend import legend_of

    legend, using = legend_of(network), f"Using all {len(inputs):,} rows"
    if inputs.is_held_out is not None:
        learned = int((~inputs.is_held_out).sum())
        typer.echo(f"{using}, of which {learned:,} are training rows and flatter any score.", err=True)
    elif not inputs.is_test_set and inputs.labels is not None and legend.class_names is not None:
        reason = (
            "it is not the training table" if legend.held_out else "the network has no record of its split"
        )
        typer.echo(
            f"{using} of {inputs.name}, since {reason}. Any training rows in it flatter a score.", err=True
        )


def drawn_rows(count: int, most: int, seed: int = 0) -> "Tensor":
    """At random, because a file may be sorted by class. They are in the file's order."""
    import numpy as np
    import torch

    return torch.from_numpy(np.sort(np.random.default_rng(seed).permutation(count)[:most]))


def with_data_options(command: Command) -> Command:
    """Turn the command's parameter `table`, of a class above, into one option for each field."""
    kind = inspect.signature(command).parameters["table"].annotation

    def gather(arguments: dict[str, Any]) -> TableOptions:
        table = kind(**{field.name: arguments[field.name] for field in fields(kind)})
        if arguments["data"] is None and table != kind():
            raise ValueError("the options for tables, such as --label, need --data")
        return table

    return with_option_group(command, "table", list(inspect.signature(kind).parameters.values()), gather)
