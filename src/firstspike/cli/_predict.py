"""`firstspike predict`."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from firstspike._support.atomic import check_writable
from firstspike.cli._data_options import Data, TableOptions, note_training_rows, with_data_options
from firstspike.cli._output import AsJson, print_json, print_table
from firstspike.cli._regions_options import NetworkFile, WinningOutput, load_deciding
from firstspike.cli._train import DeviceName

if TYPE_CHECKING:
    from firstspike.lab._training.prediction import Predictions

_ROWS_SHOWN = 20


@with_data_options
def predict(
    network: NetworkFile,
    data: Data,
    table: TableOptions,
    out: Annotated[Path | None, Option(help="A .csv file for the predictions and all outputs.")] = None,
    decision: WinningOutput = None,
    device: DeviceName = "cpu",
    as_json: AsJson = False,
) -> None:
    """Classify every row of a table, or the test set of a data set. Labels, if there are any, are scored.

    In the network's own training table, the held-out rows and the training rows are scored apart.
    """
    if out is not None:
        _check_destination(out, Path(data).expanduser())
    from firstspike.lab._data import sources
    from firstspike.lab._training import devices, prediction

    target = devices.available_device(device)
    model = load_deciding(network, decision)
    inputs = sources.load_inputs(data, model, table.reading())
    devices.move(model, target, inputs.x)
    result = prediction.predict(model, inputs)
    if out is not None:
        result.save(out)
    count = len(inputs)
    if inputs.is_held_out is None:
        note_training_rows(inputs, model)
    if as_json:
        print_json(
            {
                "data": result.inputs.name,
                "out": None if out is None else str(out),
                "accuracy": result.accuracy,
                "training_accuracy": result.training_accuracy,
                "held_out_rows": None if inputs.is_held_out is None else int(inputs.is_held_out.sum()),
                **(result.cost.summary() if result.cost else {}),
                "class_names": result.class_names,
                "outputs": "times" if result.outputs_are_times else "logits",
                "predictions": list(result.records()),
            }
        )
        return
    if out is None:
        shown = list(islice(result.records(), _ROWS_SHOWN))
        for record in shown:
            outputs = ["never" if value is None else f"{value:.6g}" for value in record["outputs"]]
            record["outputs"] = "  ".join(outputs[:4] + ["…"] * (len(outputs) > 4))
        print_table(
            list(shown[0]), [["-" if cell is None else cell for cell in one.values()] for one in shown]
        )
        if count > _ROWS_SHOWN:
            typer.echo(f"and {count - _ROWS_SHOWN:,} more; --out FILE.csv writes them all.")
    kind = "test samples" if result.inputs.is_test_set else "samples"
    typer.echo(f"{'Predicted' if out is None else f'Saved {out}:'} {count:,} {kind}{_scores(result)}")
    if result.cost:
        typer.echo(result.cost)


def _scores(result: "Predictions") -> str:
    text = "" if result.accuracy is None else f", accuracy {result.accuracy:.2%}"
    if (is_held_out := result.inputs.is_held_out) is None:
        return text
    if held_out := int(is_held_out.sum()):
        text += f" on the {held_out:,} held-out rows"
    return (
        f"{text} ({result.training_accuracy:.2%} right of the {len(is_held_out) - held_out:,} training rows)"
    )


def _check_destination(out: Path, data: Path) -> None:
    if out.suffix.lower() != ".csv":
        raise ValueError(f"--out must end in .csv, not {out}")
    check_writable(out)
    read = list(data.iterdir()) if data.is_dir() else [data]
    if out.exists() and any(file.exists() and out.samefile(file) for file in read):
        raise ValueError(f"--out {out} would overwrite the data; choose another place")
