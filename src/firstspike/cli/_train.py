"""`firstspike train`."""

import math
import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from firstspike.cli._data_options import Data, TableOptions, with_data_options
from firstspike.cli._output import AsJson, print_json

DeviceName = Annotated[
    str, Option("--device", metavar="NAME", help="Where the network runs: cpu, cuda, cuda:1, mps and so on.")
]


@with_data_options
def train(
    data: Data,
    out: Annotated[Path, Option(help="The network file to write: .json or .safetensors.")],
    table: TableOptions,
    model: Annotated[
        Literal["spiking", "all-spiking", "relu"],
        Option(
            help="spiking has an affine encoder and decoder, all-spiking has neither, and relu is a twin."
        ),
    ] = "spiking",
    width: Annotated[int, Option(min=1, help="Neurons in each dense hidden layer.")] = 128,
    depth: Annotated[int, Option(min=0, max=1000, help="Dense hidden layers.")] = 1,
    epochs: Annotated[int, Option(min=0, help="0 saves the untrained network.")] = 10,
    seed: Annotated[int, Option(min=0)] = 0,
    encoder: Annotated[
        int | None,
        Option(
            min=0, help="Outputs of the encoder. With 0, relu is all-spiking's twin.  [default: the width]"
        ),
    ] = None,
    convolutions: Annotated[
        str | None,
        Option(
            metavar="LAYERS",
            help="Before the dense layers, as in 32x5,pool,64,pool. "
            "Each is pool, or CHANNELS with any xKERNEL and /STRIDE.",
        ),
    ] = None,
    image_shape: Annotated[
        str | None, Option(metavar="SIZES", help="For convolutions on a table, such as 3x32x32.")
    ] = None,
    init: Annotated[
        Literal["balanced", "lognormal", "calibrated", "unit-calibrated", "gaussian"],
        Option(help="balanced trains best. The others are the paper's Init 1 to 4."),
    ] = "balanced",
    normalize: Annotated[
        bool | None, Option(help="Batch-normalise between layers.  [default: only with --init balanced]")
    ] = None,
    signed: Annotated[bool, Option("--signed", help="Allow negative weights.")] = False,
    shared: Annotated[bool, Option("--shared", help="One weight vector for each layer.")] = False,
    delays: Annotated[bool, Option("--delays", help="Learn a delay for each synapse.")] = False,
    tau_mem: Annotated[float, Option(help="The time constant with which potentials leak.")] = math.inf,
    tau_syn: Annotated[float, Option(help="The time constant with which currents decay.")] = math.inf,
    dropout: Annotated[
        float, Option(help="Share of the decoder's inputs to drop, or of hidden spikes to silence.")
    ] = 0.0,
    input_dropout: Annotated[
        float | None,
        Option(help="Share of each training sample's pixels to drop.  [default: 0.1 if all-spiking, else 0]"),
    ] = None,
    shift: Annotated[int, Option(min=0, help="Move each training image by up to so many pixels.")] = 0,
    spike_cost: Annotated[float, Option(help="Weight of the loss on spikes before the decision.")] = 0.0,
    weight_bits: Annotated[
        int | None, Option(help="Give each spiking layer one threshold, and weights of 2 to 16 bits.")
    ] = None,
    time_step: Annotated[
        float | None, Option(help="Round each spike in training to a multiple of it.")
    ] = None,
    jitter: Annotated[float, Option(help="Standard deviation of noise on each spike in training.")] = 0.0,
    mismatch: Annotated[float, Option(help="Relative standard deviation of thresholds in training.")] = 0.0,
    batch_size: Annotated[
        int | None,
        Option(
            min=2, help="Under torchrun, the ranks share it.  [default: 128, or down to 16 for a small table]"
        ),
    ] = None,
    learning_rate: Annotated[
        float, Option(help="The peak rate. Spiking layers scale it to their needs.")
    ] = 1e-2,
    weight_decay: Annotated[float, Option(help="Of affine and signed weights.")] = 0.01,
    validation: Annotated[
        int,
        Option(min=0, help="Hold out this many training samples, and score on them, not on the test set."),
    ] = 0,
    device: DeviceName = "cpu",
    as_json: AsJson = False,
) -> None:
    """Train a classifier and save it. After an interruption, the same command resumes."""
    from firstspike import lab
    from firstspike._graph.files.network_file import check_destination, load, save
    from firstspike.lab._training.devices import available_device

    available_device(device)
    check_destination(out)
    architecture = lab.Architecture(
        (width,) * depth,
        model,
        encoder,
        init,
        normalize,
        signed or None,
        shared,
        delays,
        None,
        dropout,
        tau_mem,
        tau_syn,
        convolutions,
        None if image_shape is None else _sizes(image_shape),
    )
    recipe = lab.Recipe(
        epochs,
        seed,
        learning_rate=learning_rate,
        weight_decay=weight_decay,
        input_dropout=input_dropout,
        spike_cost=spike_cost,
        weight_bits=weight_bits,
        time_step=time_step,
        jitter=jitter,
        mismatch=mismatch,
    )
    dataset = lab.load_data(data, table.reading())
    found = "\n  ".join([f"Read {dataset}", *dataset.notes])
    dataset, split = (dataset.for_validation(validation), "validation") if validation else (dataset, "test")
    recipe = replace(recipe, batch_size=batch_size or dataset.batch_size(recipe.batch_size))

    if (shape := architecture.image_shape or dataset.sample_shape) is None and shift:
        raise ValueError("--shift needs the shape of an image; pass --image-shape, such as 28x28")
    augment = lab.Shift(shift, shape) if shift and shape else None

    def announce(epoch: lab.Epoch, _: Any) -> None:
        scores = f"loss {epoch.loss:.4f}, {split} accuracy {epoch.accuracy:.2%}"
        typer.echo(f"epoch {epoch.number}/{epochs}: {scores}", err=True)

    network = lab.new_network(dataset, architecture, seed)
    check_destination(out, network)
    with lab.joined_ranks(device) as ranks:
        if ranks.leads:
            typer.echo(found, err=True)
        result = lab.train(
            dataset,
            network,
            recipe,
            augment=augment,
            checkpoint=out,
            on_epoch=announce,
            ranks=ranks,
            device=device,
        )
    if not ranks.leads:
        return
    save(network.cpu(), out)
    saved = load(out)
    accuracy = lab.accuracy(saved, dataset.test)
    cost = (
        lab.predict(saved, lab.Inputs(dataset.name, dataset.test.x)).cost if model == "all-spiking" else None
    )
    if result.checkpoint is not None:
        result.checkpoint.unlink(missing_ok=True)
    if as_json:
        print_json(
            {
                "out": str(out),
                "data": dataset.name,
                **asdict(dataset.legend),
                f"{split}_accuracy": accuracy,
                **(cost.summary() if cost else {}),
                "resumed_after": result.resumed_after,
                "architecture": asdict(architecture),
                "recipe": asdict(recipe),
                "history": [asdict(epoch) for epoch in result.history],
            }
        )
    else:
        resumed = f" (resumed after epoch {result.resumed_after})" if result.resumed_after else ""
        typer.echo(f"Saved {out}: {split} accuracy {accuracy:.2%}{resumed}")
        if cost:
            typer.echo(cost)


def _sizes(text: str) -> tuple[int, ...]:
    words = re.split(r"[\s,x×*]+", text.lower().strip(" ()[]"))
    if not all(word.isdecimal() for word in words):
        raise ValueError(f"--image-shape must be sizes such as 3x32x32, not {text!r}")
    return tuple(map(int, words))
