"""`firstspike inspect`."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from firstspike.cli._output import AsJson, print_json, print_table
from firstspike.cli._regions_options import NetworkFile

if TYPE_CHECKING:
    from firstspike.network._summary import LayerSummary

_COLUMNS_SHOWN = 30
_INPUTS = {
    "pixels": "pixels divided by 255",
    "features": "features in their own units",
    "times": "spike times",
    "events": "inputs that send events",
    None: "",
}


def inspect(network: NetworkFile, as_json: AsJson = False) -> None:
    """Show what a network file holds: its inputs, classes and layers."""
    from firstspike._graph.files.network_file import load_with_format
    from firstspike._graph.legend import legend_of, listing
    from firstspike._modules.sequence import network_dtype
    from firstspike.network._summary import summarize

    model, version = load_with_format(network)
    legend, layers = legend_of(model), summarize(model, as_chain=version == 1)
    inputs, outputs = model.inputs, layers[-1].outputs
    dtype = str(network_dtype(model)).removeprefix("torch.")
    if as_json:
        facts = {
            "file": str(network),
            "format": version,
            "dtype": dtype,
            "inputs": inputs,
            "outputs": outputs,
        }
        print_json(facts | asdict(legend) | {"layers": [asdict(layer) for layer in layers]})
        return
    typer.echo(f"{network}: format {version}, {dtype}")
    for title, text, names in (
        ("Inputs", f"{inputs:,} {_INPUTS[legend.input_kind]}".strip(), legend.feature_names),
        ("Outputs", f"{outputs:,} {'classes' if legend.class_names else ''}".strip(), legend.class_names),
    ):
        typer.echo(f"{title}: {text}" + (f": {listing(names, 30)}" if names else ""))
    if legend.image_shape is not None:
        typer.echo(f"Shape of a sample: {' × '.join(map(str, legend.image_shape))}")
    if legend.label_name is not None:
        typer.echo(f"Label column: {legend.label_name!r}")
    for column in (legend.columns or ())[:_COLUMNS_SHOWN]:
        typer.echo(f"  {column}")
    if len(legend.columns or ()) > _COLUMNS_SHOWN:
        typer.echo("  --json lists all columns.")
    if legend.decision is not None:
        typer.echo(f"Decision: the {legend.decision} output wins")
    if legend.time_step is not None:
        typer.echo(f"Trained with a time step of {legend.time_step:g}")
    is_plain = all(one.sources == (index - 1,) and len(one.shape) == 1 for index, one in enumerate(layers))
    sizes = ["size"] if is_plain else ["sources", "shape"]
    times = [
        "deadline",
        *(name for name in ("tau_mem", "tau_syn") if any(getattr(one, name) for one in layers)),
    ]
    print_table(
        ["layer", "type", *sizes, "weights", "negative", "range", "thresholds", "delays", *times],
        [
            [
                *(index, layer.type),
                *([f"{layer.inputs} → {layer.outputs}"] if is_plain else _wiring(layer)),
                *(f"{count:,}" if layer.weight else "" for count in (layer.synapses, layer.negative)),
                *map(_range, (layer.weight, layer.threshold, layer.delay)),
                *("" if (time := getattr(layer, name)) is None else f"{time:.6g}" for name in times),
            ]
            for index, layer in enumerate(layers)
        ],
    )


def _wiring(layer: "LayerSummary") -> list[str]:
    sources = ("input" if source < 0 else str(source) for source in layer.sources)
    return [", ".join(sources), " × ".join(map(str, layer.shape))]


def _range(ends: tuple[float, float] | None) -> str:
    return "" if ends is None else " to ".join(f"{end:.3g}" for end in dict.fromkeys(ends))
