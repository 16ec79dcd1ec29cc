"""`firstspike demo`."""

from pathlib import Path
from typing import Annotated

import typer

from firstspike._support.atomic import check_writable
from firstspike.cli._output import AsJson, print_json, print_table
from firstspike.cli._precompile import compiling_planes

_FILES = (
    *("report.html", "explorer.html"),
    *("raster.png", "potential.png", "regions.png", "all-spiking.png", "partition.png"),
    *(
        "demo-spiking.json",
        "demo-relu.json",
        "demo-all-spiking.json",
        "small-spiking.json",
        "small-relu.json",
    ),
)


def demo(
    out: Annotated[
        Path,
        typer.Option(
            metavar="FOLDER", help="Where the explorer, the report, its figures and the networks go."
        ),
    ] = Path("firstspike-demo"),
    as_json: AsJson = False,
) -> None:
    """Train spiking networks and their ReLU twins on the digits, and write a report and an explorer."""
    report, explorer = out / "report.html", out / "explorer.html"
    for name in _FILES:
        check_writable(out / name)

    def announce(step: str) -> None:
        typer.echo(f"{step} ...", err=True)

    with compiling_planes() as wait_for_compiler:
        import torch

        from firstspike.lab._demo.experiment import run_demo
        from firstspike.lab._demo.planes import find_planes, train_small_networks
        from firstspike.lab._demo.report import write_demo

        # These networks are too small to gain from threads, which would only spin on the compiler's core.
        torch.set_num_threads(1)
        result = run_demo(announce)
        announce("Training two small networks for the explorer")
        small = train_small_networks(result.data)
        announce("Finding their regions on a plane")
        wait_for_compiler()
    planes = find_planes(result.data, small)
    announce("Drawing")
    write_demo(result, planes, report, explorer)
    if as_json:
        networks = {
            one.model: {"test_accuracy": one.accuracy, "exact": one.exact, "sampled": one.sampled}
            for one in result.entrants
        }
        plane = {
            "samples": planes.samples,
            "epochs": planes.epochs,
            "counts": {model: [one.count for one in series] for model, series in planes.by_model.items()},
        }
        paths = {"report": str(report), "explorer": str(explorer)}
        print_json({**paths, "pairs": result.pairs, "networks": networks, "plane": plane})
    else:
        print_table(*result.table(), title=f"Mean regions on {len(result.pairs)} lines between test images")
        typer.echo(f"Report: {report}\nExplorer: {explorer}")
