"""`firstspike convert`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Option

from firstspike.cli._cost import COUNTED_SAMPLES
from firstspike.cli._data_options import OptionalData, TableOptions, with_data_options
from firstspike.cli._output import AsJson, print_json
from firstspike.cli._regions_options import NetworkFile, WinningOutput, load_deciding

if TYPE_CHECKING:
    from torch import nn

    from firstspike.lab import Inputs


@with_data_options
def convert(
    network: NetworkFile,
    out: Annotated[Path, Option(help="The spiking network to write: .json or .safetensors.")],
    table: TableOptions,
    data: OptionalData = None,
    window: Annotated[
        float | None,
        Option(
            help="The length of a time window, where the largest activation on --data takes 1.  [default: 3]"
        ),
    ] = None,
    clip: Annotated[
        bool, Option("--clip", help="Clip an activation that does not fit its window, and raise no error.")
    ] = False,
    box: Annotated[
        tuple[float, float] | None,
        Option(
            metavar="LOW HIGH",
            help="Size the windows for every input in this range.  [default: 0 1 for pixels without --data]",
        ),
    ] = None,
    windows: Annotated[
        Literal["auto", "fixed", "adaptive"],
        Option(
            help="On a box, fixed lets spiking layers feed each other, and adaptive is precise at any depth."
        ),
    ] = "auto",
    decision: WinningOutput = None,
    as_json: AsJson = False,
) -> None:
    """Turn a ReLU network into a spiking one with the same outputs, for inputs like --data or in a box.

    With --data, it also compares the two networks and counts the spikes.
    """
    from firstspike import deploy, lab
    from firstspike._graph.files.network_file import check_destination, save
    from firstspike.network import legend_of

    check_destination(out)
    original = load_deciding(network, decision)
    if out.exists() and out.samefile(network):
        raise ValueError(f"--out {out} would overwrite the ReLU network; choose another place")
    inputs = None if data is None else lab.load_inputs(data, original, table.reading())
    ends: Any = box
    if box is None and (inputs is None or windows == "adaptive"):
        if legend_of(original).input_kind == "pixels":
            ends = (0.0, 1.0)
        elif inputs is not None:
            ends = deploy.box_around(inputs.x).tolist()
        else:
            raise ValueError("the range of the inputs is unknown; give --data, or --box LOW HIGH")
    if ends is not None and (clip or window is not None):
        raise ValueError("--window and --clip need --data, and no box")
    calibration = inputs.x if inputs is not None and ends is None else None
    result = deploy.convert(
        original, ends, calibration=calibration, window=window, clip=clip, windows=windows
    )
    # A network that is too large for the file is refused before the long comparison.
    check_destination(out, result.network)

    document = {"out": str(out), "box": ends, "windows": result.windows}
    lines = [f"Saved {out}, with {result.windows} time windows. {_extent(ends, clip)}"]
    if ends is not None:
        document["error_in_box"] = result.error
        lines.append(f"Largest difference of an output on points of that box: {result.error:.2g}")
    if inputs is not None:
        document |= (found := _compared(original, result.network, inputs))
        lines += [
            f"On {inputs.name}: the same prediction for {found['same_predictions']:,} of {len(inputs):,} "
            f"samples, largest difference {found['error_on_data']:.2g}",
            f"Spikes per neuron: {found['spikes_per_neuron']:.3g} in all, "
            f"of which {found['early_spikes_per_neuron']:.3g} before the deadline",
        ]
    save(result.network, out)
    if as_json:
        print_json(document)
    else:
        typer.echo("\n".join(lines))


def _extent(ends: Any, clip: bool) -> str:
    if ends is None:
        return f"It {'clips' if clip else 'refuses an input with'} activations that do not fit them."
    within = (
        f"from {ends[0]:g} to {ends[1]:g}" if isinstance(ends, tuple) else "within thrice the data's range"
    )
    return f"It holds only for inputs {within}."


def _compared(original: "nn.Module", converted: "nn.Module", inputs: "Inputs") -> dict[str, Any]:
    from firstspike import deploy, lab
    from firstspike.deploy._samples import spread_evenly

    before, after = lab.predict(original, inputs), lab.predict(converted, inputs)
    spikes = deploy.count_spikes(converted, spread_evenly(inputs.x, COUNTED_SAMPLES))
    return {
        "data": inputs.name,
        "samples": len(inputs),
        "same_predictions": int((before.classes == after.classes).sum()),
        "error_on_data": float((before.outputs - after.outputs).abs().max()),
        "accuracy": after.accuracy,
        "spikes_per_neuron": spikes.per_neuron,
        "early_spikes_per_neuron": spikes.early_per_neuron,
        "layers": asdict(spikes),
    }
