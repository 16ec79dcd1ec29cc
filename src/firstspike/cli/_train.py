"""`firstspike train`."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from firstspike._settings.training import TRAINING_GROUPS, Architecture, Recipe, architecture_from, group_from
from firstspike.cli._data_options import Data, TableOptions, with_data_options
from firstspike.cli._output import AsJson, print_json
from firstspike.cli._setting_options import with_setting_options

if TYPE_CHECKING:
    from firstspike.lab import Dataset, Epoch, Ranks, Reading, Training

Report = tuple[dict[str, Any], str]
"""What the command prints with `--json`, and without."""
DeviceName = Annotated[
    str, Option("--device", metavar="NAME", help="Where the network runs: cpu, cuda, cuda:1, mps and so on.")
]

_SAMPLES_FOR_SHARES = 16


@with_data_options
@with_setting_options(*TRAINING_GROUPS)
def train(
    data: Data,
    out: Annotated[Path, Option(help="The network file to write: .json or .safetensors.")],
    table: TableOptions,
    settings: dict[str, Any],
    validation: Annotated[
        int,
        Option(min=0, help="Hold out this many training samples, and score on them, not on the test set."),
    ] = 0,
    processes: Annotated[int, Option(min=1, help="Share each batch among processes on this machine.")] = 1,
    device: DeviceName = "cpu",
    as_json: AsJson = False,
) -> None:
    """Train a classifier and save it. After an interruption, the same command resumes."""
    from firstspike import lab
    from firstspike._graph.files.network_file import check_destination

    check_destination(out)
    architecture, recipe = architecture_from(settings), group_from(Recipe, settings)
    fits_batch, fits_model = "batch_size" not in settings, "model" not in settings
    job = _TrainingJob(
        data, table.reading(), validation, architecture, recipe, fits_batch, fits_model, device, out
    )
    with lab.joined_ranks(device) as ranks:
        if processes > 1 and ranks.count > 1:
            raise ValueError("torchrun has started the processes already, so leave out --processes")
        report = job.run(ranks) if processes == 1 else lab.run_ranks(job.run, processes, device)
    if report is not None:
        document, text = report
        if as_json:
            print_json(document)
        else:
            typer.echo(text)


@dataclass(frozen=True)
class _TrainingJob:
    """The parsed command, which each process carries out."""

    source: str
    reading: "Reading"
    validation: int
    architecture: Architecture
    recipe: Recipe
    fits_batch_to_data: bool
    fits_model_to_data: bool
    device: str
    out: Path

    @property
    def split(self) -> str:
        return "validation" if self.validation else "test"

    def run(self, ranks: "Ranks") -> Report | None:
        """Train and save. Only the leading process returns a report."""
        from firstspike import lab
        from firstspike._graph.files.network_file import check_destination
        from firstspike.lab._training.augmentation import with_image_shape
        from firstspike.lab._training.input_layers import usual_model
        from firstspike.lab._training.loop import network_for

        data = lab.load_data(self.source, self.reading)
        found = "\n  ".join([f"Read {data}", *data.notes])
        data = data.for_validation(self.validation) if self.validation else data
        if self.fits_model_to_data:
            self = replace(self, architecture=replace(self.architecture, model=usual_model(data)))
        recipe = self.recipe
        if self.fits_batch_to_data:
            recipe = replace(recipe, batch_size=data.batch_size(recipe.batch_size))
        network = network_for(data, self.architecture, recipe)
        check_destination(self.out, network)
        if ranks.leads:
            typer.echo(found, err=True)
        result = lab.train(
            with_image_shape(data, self.architecture),
            network,
            recipe,
            checkpoint=self.out,
            on_epoch=self._announce,
            ranks=ranks,
            device=self.device,
        )
        return self._save_and_report(data, recipe, result) if ranks.leads else None

    def _announce(self, epoch: "Epoch", _: Any) -> None:
        scores = f"loss {epoch.loss:.4f}, {self.split} accuracy {epoch.accuracy:.2%}"
        typer.echo(f"epoch {epoch.number}/{self.recipe.epochs}: {scores}", err=True)

    def _save_and_report(self, data: "Dataset", recipe: Recipe, result: "Training") -> Report:
        from firstspike import lab
        from firstspike._modules.steady import normalizes_times
        from firstspike.network import causal_shares, load, save

        save(result.network.cpu(), self.out)
        saved = load(self.out)
        accuracy, cost = lab.accuracy(saved, data.test), None
        if self.architecture.model == "all-spiking":
            cost = lab.predict(saved, lab.Inputs(data.name, data.test.x)).cost
        shares = causal_shares(saved, data.test.x[:_SAMPLES_FOR_SHARES]) if normalizes_times(saved) else None
        if result.checkpoint is not None:
            result.checkpoint.unlink(missing_ok=True)
        document = {
            "out": str(self.out),
            "data": data.name,
            **asdict(replace(data.legend, time_step=recipe.time_step)),
            f"{self.split}_accuracy": accuracy,
            **(cost.summary() if cost else {}),
            **({"causal_shares": shares} if shares else {}),
            "resumed_after": result.resumed_after,
            "architecture": asdict(self.architecture),
            "recipe": asdict(recipe),
            "history": [asdict(epoch) for epoch in result.history],
        }
        resumed = f" (resumed after epoch {result.resumed_after})" if result.resumed_after else ""
        text = f"Saved {self.out}: {self.split} accuracy {accuracy:.2%}{resumed}"
        text += f"\n{cost}" if cost else ""
        if shares:
            text += f"\nInputs that are causal, by layer: {', '.join(f'{one:.0%}' for one in shares)}"
        return document, text
