"""`firstspike export`."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from firstspike._support.atomic import check_writable
from firstspike.cli._data_options import OptionalData, SampleOptions, drawn_rows, with_data_options
from firstspike.cli._order import parse_order
from firstspike.cli._output import AsJson, print_json, print_table
from firstspike.cli._regions_options import NETWORK_FILE


@with_data_options
def export(
    out: Annotated[Path, Option(help="The .nir file to write.")],
    table: SampleOptions,
    network: Annotated[Path | None, NETWORK_FILE] = None,
    order: Annotated[
        str | None, Option(help="In place of a network, LIF neurons that fire in this order, as in 2,3,1.")
    ] = None,
    actuator: Annotated[
        Literal["current", "tau", "threshold", "resistance"], Option(help="What sets the order.")
    ] = "current",
    margin: Annotated[float, Option(help="The least time between two spikes of the order.")] = 0.1,
    step: Annotated[
        float | None,
        Option(help="The model's time in one step of the simulator.  [default: as in training]"),
    ] = None,
    data: OptionalData = None,
    samples: Annotated[int, Option(min=1, help="How many samples of --data to run in the simulator.")] = 100,
    simulator: Annotated[
        Literal["snntorch", "norse", "rockpool"],
        Option(
            case_sensitive=False, help="The simulator for which the file is made, and in which it is tried."
        ),
    ] = "snntorch",
    as_json: AsJson = False,
) -> None:
    """Write a spiking network or a LIF ordering as a NIR graph, for snnTorch, Norse or Rockpool.

    An order is run in the simulator before it is written, and so is a network if --data is given.
    """
    if (network is None) == (order is None):
        raise ValueError("give either a network file or --order")
    if order is not None and data is not None:
        raise ValueError("--data needs a network; an order has no inputs")
    if out.suffix.lower() != ".nir":
        raise ValueError(f"--out must end in .nir, not {out}")
    check_writable(out)
    from firstspike import deploy
    from firstspike.deploy._nir.simulators import IMPORTERS
    from firstspike.network import load
    from firstspike.order import navigate

    result: deploy.NirNetwork | deploy.NirOrder
    labels = None
    if network is None:
        result = deploy.to_nir(
            navigate([parse_order(order or "", "--order")[0]], actuator, margin), step, simulator=simulator
        )
        stimulus = result.stimulus()
    else:
        model = load(network)
        result, stimulus = deploy.to_nir(model, step, simulator=simulator), None
        if data is not None:
            inputs = table.test_samples(data, model, takes_events=True)
            rows = drawn_rows(len(inputs), samples)
            stimulus, labels = (
                result.stimulus(inputs.x[rows]),
                None if inputs.labels is None else inputs.labels[rows],
            )
    populations: list[dict[str, Any]] = [
        asdict(one) | {"error": None if one.error == math.inf else one.error} for one in result.populations
    ]
    missing = {name: nodes for name in IMPORTERS if (nodes := result.missing_nodes(name))}
    dt, title = result.graph.metadata["dt"], IMPORTERS[simulator].title
    document = {
        "out": str(out),
        "simulator": simulator,
        "step": result.step,
        "dt": dt,
        "populations": populations,
    }
    document["missing_nodes"] = missing
    lines = [
        f"Saved {out} for {title}. Each of its steps, of dt={dt:g}, is {result.step:.4g} of the model's time."
    ]
    if stimulus is not None:
        replay = result.replay(stimulus)
        if not replay.faithful:
            raise ValueError(f"the installed {title} does not run this graph faithfully: {replay}")
        for one in populations:
            one[f"error_in_{simulator}"] = replay.errors[one["name"]]
        count = len(stimulus.start)
        document |= {"samples": count, "steps": stimulus.steps, "most_spikes": replay.most_spikes}
        lines.append(f"In {stimulus.steps:,} steps of {title}, no neuron fired twice.")
        if replay.decisions is not None:
            document["agreeing"] = replay.agreeing
            lines.append(f"{replay.agreeing:,} of {count:,} decisions agree with the exact network's.")
        if labels is not None and (known := labels >= 0).any():
            right = (
                labels.eq(one)[known] for one in (stimulus.decisions, replay.decisions) if one is not None
            )
            exact, simulated = (float(one.double().mean()) for one in right)
            document |= {"exact_accuracy": exact, "simulated_accuracy": simulated}
            lines.append(f"Accuracy: {simulated:.2%} in {title}, and {exact:.2%} with exact times.")
    elif any(one["error"] is None for one in populations):
        lines.append("No bound on the error holds; pass --data to measure how many decisions agree.")
    lines += [
        f"{IMPORTERS[name].title} does not import NIR's {' or '.join(nodes)} node"
        + ("; firstspike.deploy.Simulator adds the delays." if nodes == ("Delay",) else ".")
        for name, nodes in missing.items()
    ]
    result.save(out)
    if as_json:
        print_json(document)
        return
    header = ["population", "neurons", "offset in steps", "error bound", "largest error"]
    cells = [[_cell(value) for value in one.values()] for one in populations]
    print_table(header[: len(cells[0])], cells)
    typer.echo("\n".join(lines))


def _cell(value: Any) -> Any:
    return "none" if value is None else f"{value:.3g}" if isinstance(value, float) else value
