"""`firstspike demo`."""

from pathlib import Path
from typing import Annotated

import typer

from firstspike._atomic import check_writable
from firstspike.cli.output import AsJson, print_json, print_table


def demo(
    out: Annotated[
        Path, typer.Option(metavar="FOLDER", help="Where the report, its figures and the networks go.")
    ] = Path("firstspike-demo"),
    as_json: AsJson = False,
) -> None:
    """Train a spiking network and its ReLU twin on the digits, count their regions and write a report."""
    from firstspike.lab.demo import run_demo
    from firstspike.lab.demo_report import REPORT_NAME, write_demo

    report = out / REPORT_NAME
    check_writable(report)
    result = run_demo(lambda step: typer.echo(f"{step} ...", err=True))
    write_demo(result, out)
    if as_json:
        networks = {
            one.model: {"test_accuracy": one.accuracy, "exact": one.exact, "sampled": one.sampled}
            for one in (result.spiking, result.relu)
        }
        print_json({"report": str(report), "pairs": result.pairs, "networks": networks})
    else:
        print_table(*result.table(), title=f"Mean regions on {len(result.pairs)} lines between test images")
        typer.echo(f"Report: {report}")
