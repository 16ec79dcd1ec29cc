"""`firstspike theory`: bounds, constructions, checks, searches and figures."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from firstspike._support.atomic import check_writable
from firstspike.cli._output import AsJson, command_group, print_json, print_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

app = command_group("The paper's theory: bounds, constructions, checks, searches and figures.")

Seed = Annotated[int, typer.Option(help="Seed of the random choices.")]
Threshold = Annotated[float, typer.Option(help="The neuron's threshold.")]

_SEARCHED_LAYERS = [[inputs, width] for inputs in range(2, 5) for width in range(1, 6)]
_WIDTHS = {"line": [16, 32, 64, 128, 256], "space": [2, 4, 8]}


class Construction(StrEnum):
    folds = "folds"
    general_position = "general-position"
    shared = "shared"


@app.command()
def bounds(
    architecture: Annotated[list[int], typer.Argument(help="The number of inputs, then each layer's width.")],
    as_json: AsJson = False,
) -> None:
    """Print every bound on the number of regions that applies to an architecture.

    With --json every value is exact. From 2^53 on it is a string of digits, which any reader keeps whole.
    """
    from firstspike import theory

    found = theory.bounds(architecture)
    if as_json:
        rows = [asdict(one) | {"value": _json_integer(one.value), "log10": one.log10} for one in found]
        print_json({"architecture": architecture, "bounds": rows})
        return
    depth = len(architecture) - 1
    print_table(
        ["Statement", "Holds for", "Layers", "Bound", "Regions"],
        [
            (
                one.statement + ("" if one.in_paper else " *"),
                one.family,
                "all" if one.layers == depth else f"first {one.layers}",
                one.side,
                one.readable,
            )
            for one in found
        ],
        f"The most regions of {' → '.join(map(str, architecture))}",
    )
    if not all(one.in_paper for one in found):
        typer.echo("* Not in the paper: proved in docs/open-questions.md and docs/polytope-calculus.md.")


@app.command()
def verify(seed: Seed = 0, as_json: AsJson = False) -> None:
    """Hold each statement against an independent computation. Exits with status 1 if one fails."""
    from firstspike import theory

    checks = theory.verify(seed)
    passed = sum(one.passed for one in checks)
    all_passed = 0 < passed == len(checks)
    if as_json:
        rows = [asdict(one) | {"passed": one.passed} for one in checks]
        print_json({"passed": all_passed, "checks": rows})
    else:
        print_table(
            ["Statement", "What is counted", "Found", "Must be", "Result"],
            [
                (
                    one.statement,
                    one.subject,
                    one.found,
                    f"{one.relation} {one.expected}",
                    "ok" if one.passed else "FAILED",
                )
                for one in checks
            ],
        )
        typer.echo(f"{passed} of {len(checks)} checks passed.")
    if not all_passed:
        raise typer.Exit(1)


@app.command()
def search(
    architecture: Annotated[
        list[int] | None,
        typer.Argument(
            help="Inputs, then widths. By default each layer with 2 to 4 inputs and 1 to 5 neurons."
        ),
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Networks to try for each architecture.")] = None,
    delays: Annotated[
        bool, typer.Option("--delays", help="Share weights, and give each synapse a delay.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(
            help="The file for the best network or, without an architecture, a folder for them all."
        ),
    ] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Look for networks with many regions, and recount the best in rational arithmetic."""
    from firstspike import save, theory
    from firstspike._graph.files.network_file import check_destination

    if delays and not architecture:
        raise ValueError("--delays needs an architecture, such as: firstspike theory search 3 2 --delays")
    architectures = [architecture] if architecture else _SEARCHED_LAYERS
    paths = [
        out if architecture or not out else out / "d{}-m{}.json".format(*sizes) for sizes in architectures
    ]
    for path in filter(None, paths):
        check_destination(path)
    rows = []
    for sizes, file in zip(architectures, paths, strict=True):
        result = theory.search(sizes, steps, seed, delays)
        if file:
            save(result.network, file)
        rows.append(
            {
                "architecture": sizes,
                "paper_lower": result.paper_lower,
                "count": result.count,
                "upper": result.upper,
                "paper_upper": result.paper_upper,
                "file": str(file) if file else None,
            }
        )
    if as_json:
        print_json({"results": rows})
        return
    header = [
        "Architecture",
        "Paper's lower bound",
        "Found",
        "Least upper bound",
        "Paper's upper bound",
        "File",
    ]
    columns = len(header) if out else -1
    print_table(header[:columns], [list(row.values())[:columns] for row in rows])


@app.command()
def build(
    construction: Annotated[
        Construction, typer.Argument(help="Theorem 7.2, Proposition 6.3 or Proposition 6.4.")
    ],
    sizes: Annotated[list[int], typer.Argument(help="The width of each fold, or else inputs and width.")],
    out: Annotated[Path, typer.Option(help="The network file, .json or .safetensors.")],
    pairs: Annotated[int, typer.Option(help="Stacks of folds side by side.")] = 1,
    exact: Annotated[
        bool, typer.Option("--exact", help="Allow folds that only exact counting resolves.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write one of the paper's constructions as a network file."""
    from firstspike import save, theory

    check_writable(out)
    if construction == Construction.folds:
        network = theory.parallel_folding_network(sizes, pairs, exact)
        promised = theory.folding_bound([2 * pairs, *(pairs * size for m in sizes for size in (m, 2))], pairs)
    elif len(sizes) != 2 or pairs != 1 or exact:
        raise ValueError(
            f"{construction} takes two sizes, the inputs and the width, and neither --pairs nor --exact"
        )
    elif construction == Construction.shared:
        promised = theory.shared_count(*sizes)
        network = theory.shared_network([1.0] * sizes[0], range(1, sizes[1] + 1))
    else:
        network, promised = theory.general_position_network(*sizes), theory.general_position_bound(*sizes)
    save(network, out)
    bound = theory.Bound(construction, "lower", "positive weights", len(network), promised)
    if as_json:
        print_json({"file": str(out), "least_regions": _json_integer(promised)})
    else:
        typer.echo(f"Wrote {out}, which has at least {bound.readable} regions.")


@app.command()
def expected(
    widths: Annotated[list[int] | None, typer.Argument(help="The widths to measure.")] = None,
    inputs: Annotated[int | None, typer.Option(help="The number of inputs. By default the width.")] = None,
    domain: Annotated[str, typer.Option(help="line: a random segment. space: all inputs.")] = "line",
    init: Annotated[str, typer.Option(help="lognormal, calibrated or unit-calibrated.")] = "lognormal",
    samples: Annotated[int, typer.Option(help="Random layers of each width.")] = 20,
    out: Annotated[Path | None, typer.Option(help="A picture of the result, such as growth.png.")] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Measure how the mean number of regions at initialisation grows with width, and fit a law."""
    from firstspike import theory

    if out:
        from firstspike.report.partition import check_figure_path

        check_figure_path(out)
    growth = theory.expected_counts(
        widths or _WIDTHS.get(domain, _WIDTHS["line"]),
        inputs,
        cast(Any, domain),
        cast(Any, init),
        samples,
        seed,
    )
    if out:
        from firstspike.report._theory_networks import growth_figure

        _save_figure(growth_figure(growth), out)
    if as_json:
        laws = [
            {"formula": law.formula, "misfit": law.misfit} | _lists(law, "parameters", "intervals", "fitted")
            for law in growth.laws
        ]
        print_json({"widths": growth.widths, **_lists(growth, "counts", "means", "intervals"), "laws": laws})
        return
    print_table(
        ["Width m", "Mean regions", "95% interval"],
        [
            (width, f"{mean:,.1f}", f"{low:,.1f} to {high:,.1f}")
            for width, mean, (low, high) in zip(growth.widths, growth.means, growth.intervals, strict=True)
        ],
    )
    typer.echo()
    print_table(
        ["Law, best first", "a (95% interval)", "b (95% interval)", "Misfit"],
        [
            (
                law.formula,
                *(
                    f"{value:.3f} ({low:.3f} to {high:.3f})"
                    for value, (low, high) in zip(law.parameters, law.intervals, strict=True)
                ),
                f"{law.misfit:.1%}",
            )
            for law in sorted(growth.laws, key=lambda law: law.misfit)
        ],
    )


@app.command()
def draw(
    weights: Annotated[
        list[float] | None, typer.Argument(help="Two or three weights. By default the paper's examples.")
    ] = None,
    threshold: Threshold = 1.0,
    out: Annotated[Path, typer.Option(help="The folder for the pictures.")] = Path("theory-figures"),
    as_json: AsJson = False,
) -> None:
    """Draw figures like the paper's Figures 1 and 3 to 8 and a Minkowski sum, or those of one neuron."""
    from firstspike.report import _theory_minkowski, _theory_networks, _theory_neuron

    figures: dict[str, Figure] = {}
    for weight in [weights] if weights else [[1.0] * 2, [1.0] * 3]:
        kinds = {
            "arrangement": _theory_neuron.arrangement_figure,
            "box": _theory_neuron.box_figure,
            "polytope": _theory_neuron.polytope_figure,
        }
        if len(weight) == 2:
            kinds |= {
                "level-set": _theory_neuron.level_set_figure,
                "quotient": _theory_neuron.quotient_figure,
            }
        figures |= {f"{name}-{len(weight)}": kind(weight, threshold) for name, kind in kinds.items()}
    if not weights:
        figures |= {
            "partitions": _theory_networks.partitions_figure(),
            "fold": _theory_networks.fold_figure(),
            "minkowski": _theory_minkowski.minkowski_figure(),
        }
    for name in figures:
        check_writable(out / f"{name}.png")
    files = [str(_save_figure(figure, out / f"{name}.png")) for name, figure in figures.items()]
    if as_json:
        print_json({"files": files})
    else:
        typer.echo("\n".join(files))


@app.command()
def minkowski(
    network: Annotated[
        Path | None, typer.Argument(help="A network file of one spiking layer without delays.")
    ] = None,
    neuron: Annotated[
        list[str] | None,
        typer.Option(help="In place of a file: a neuron's weights over its threshold, as 1,2,4. Repeat it."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A picture of the sum, for 2 or 3 inputs.")] = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Also count vertices that rounding could have made.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Count a positive layer's regions as the upper vertices of its Minkowski sum, and draw the sum."""
    from firstspike import theory

    if bool(network) == bool(neuron):
        raise ValueError("give either a network file, or neurons such as: --neuron 1,2,4 --neuron 3,1,1")
    weight, threshold = _read_layer(network) if network else (list(map(_weights, neuron or [])), 1.0)
    if out:
        from firstspike.report._theory_minkowski import minkowski_figure
        from firstspike.report.partition import check_figure_path

        check_figure_path(out)
        _save_figure(minkowski_figure(weight, threshold, exact), out)
    count = theory.minkowski_count(weight, threshold, exact)
    sizes = len(weight[0]), len(weight)
    upper = theory.best_bound(sizes, "upper")
    if as_json:
        file = str(out) if out else None
        print_json({"architecture": sizes, "count": count, "upper": _json_integer(upper), "file": file})
        return
    typer.echo(f"Upper vertices, and so regions: {count:,}")
    typer.echo(f"Least proved upper bound for {sizes[0]} → {sizes[1]}: {upper:,}")
    if out:
        typer.echo(f"Wrote {out}")


def _weights(text: str) -> list[float]:
    try:
        return [float(one) for one in text.split(",")]
    except ValueError:
        raise ValueError(f"--neuron takes numbers with commas between them, not {text!r}") from None


def _read_layer(path: Path) -> tuple[Any, Any]:
    from firstspike import load
    from firstspike._graph.ops import Spike
    from firstspike.network import describe

    layers = describe(load(path)).layers
    if len(layers) != 1 or not isinstance(layer := layers[0], Spike) or layer.rows > 1:
        fault = "is not one spiking layer"
    elif layer.delay is not None and layer.delay.any():
        fault = "has delays"
    elif layer.deadline is not None:
        fault = "has a deadline"
    elif layer.current is not None:
        fault = "has a steady current"
    elif not layer.response.is_linear:
        fault = f"has {layer.response.title}"
    else:
        return layer.weight, layer.threshold
    raise ValueError(f"{path} {fault}, which the Minkowski sum does not cover; use: firstspike regions space")


def _lists(result: object, *names: str) -> dict[str, Any]:
    return {name: getattr(result, name).tolist() for name in names}


def _json_integer(value: int) -> int | str:
    from gmpy2 import mpz

    return value if value < 2**53 else mpz(value).digits()


def _save_figure(figure: "Figure", path: Path) -> Path:
    from firstspike.report._page import write_figure

    write_figure(figure, path, dpi=110)
    return path
