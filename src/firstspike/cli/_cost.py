"""`firstspike cost`."""

from typing import Annotated

import typer
from typer import Option

from firstspike.cli._data_options import Data, TableOptions, with_data_options
from firstspike.cli._output import AsJson, print_json, print_table
from firstspike.cli._regions_options import NetworkFile, WinningOutput, load_deciding

COUNTED_SAMPLES = 1000


@with_data_options
def cost(
    network: NetworkFile,
    data: Data,
    table: TableOptions,
    samples: Annotated[
        int, Option(min=1, help="The most samples to count, spread evenly over the data.")
    ] = COUNTED_SAMPLES,
    decision: WinningOutput = None,
    as_json: AsJson = False,
) -> None:
    """Count a spiking network's spikes and synaptic operations for each sample, as NeuroBench defines them.

    They are counted in all and up to the decision, beside the multiply-adds of a ReLU twin.
    """
    from firstspike import deploy, lab
    from firstspike.deploy._samples import spread_evenly

    model = load_deciding(network, decision)
    inputs = lab.load_inputs(data, model, table.reading())
    counts = deploy.cost(model, spread_evenly(inputs.x, samples))
    mean, used = counts.means(), len(counts.spikes)
    if as_json:
        print_json({"data": inputs.name, "samples": used, **mean})
        return
    spikes = [mean[name] for name in ("spikes", "spikes_before_decision", "forced_spikes")]
    accumulates = (
        mean[name] for name in ("accumulates", "accumulates_before_decision", "forced_accumulates")
    )
    typer.echo(f"For one sample of {inputs.name}, as the mean of {used:,}:")
    print_table(
        ["", "In all", "Before the decision", "Also, at deadlines"],
        [
            ["Spikes", *(f"{one:,.1f}" for one in spikes)],
            [f"For each of {counts.neurons:,} neurons", *(f"{one / counts.neurons:.3f}" for one in spikes)],
            ["Accumulates (ACs)", *(f"{one:,.1f}" for one in accumulates)],
        ],
    )
    typer.echo(f"Multiply-adds (MACs) in its affine layers: {mean['multiply_adds']:,.1f}")
    typer.echo(f"Multiply-adds of a ReLU twin, dense: {counts.twin_multiply_adds:,}")
