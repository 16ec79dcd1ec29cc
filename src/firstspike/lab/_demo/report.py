"""The demo's folder: a report, its figures, the explorer and the networks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from firstspike._support.atomic import replacing, write_bytes
from firstspike.lab._demo.experiment import LINES, MODEL_NAMES, WIDTH, Demo
from firstspike.lab._demo.planes import DIGITS, WIDTHS, DemoPlanes
from firstspike.network import DecisionCost, SpikeLayer, build, causal_sets, save, with_hidden_spikes
from firstspike.report._line import line_figure
from firstspike.report._page import (
    PageSection,
    image_html,
    link_html,
    page_html,
    phone_png,
    png_bytes,
    table_html,
)
from firstspike.report.explorer import save_explorer
from firstspike.report.explorer._wording import axes_text
from firstspike.report.partition import partition_figure
from firstspike.report.potential import potential_figure
from firstspike.report.spikes import raster_figure

_TITLE = "A first-spike network and its ReLU twin"
_LEAD = (
    "This report compares two ways to read handwritten digits: with neurons that fire at most once and say "
    "everything by when they fire, and with an ordinary ReLU network. It shows how often each is right, how "
    "the spikes travel, and how finely each network cuts its inputs into regions that follow one linear rule."
)
_NAMES: dict[str, Any] = {
    "class_names": [f"digit {k}" for k in range(10)],
    "sample_names": [f"image of {k}" for k in DIGITS],
}


def write_demo(demo: Demo, planes: DemoPlanes, report: Path, explorer: Path) -> None:
    """Write the report and the explorer, which must share a folder, and the figures and networks there."""
    folder = report.parent
    summary = (
        f"The spiking network and its ReLU twin have an affine encoder, one layer of {WIDTH} neurons and an "
        "affine decoder. The all-spiking one has no affine layer: pixels become spikes, and the first of its "
        "ten outputs to fire names the digit. All are "
        "trained on the 8 × 8 digits that come with scikit-learn (Alpaydin and Kaynak). A neuron's causal "
        "set is the spikes that reach it before it fires. A region is a set of inputs on which every neuron "
        "keeps its causal set, or every ReLU unit its state. The counts are "
        f"means over {LINES} lines between test images. Sampling looks at 20,001 points on each line, and "
        "misses the regions that fall between them."
    )
    sections = [PageSection("Accuracy and regions", summary, table_html(*demo.table()))]
    for name, title, text, figure, *in_parts in [*_figures(demo), _race(demo), _partition(planes)]:
        png = png_bytes(figure)
        write_bytes(folder / name, png)
        sections.append(PageSection(title, text, image_html(png, title, phone_png(in_parts or [figure]))))
    for entrant in demo.entrants:
        save(entrant.description, folder / f"demo-{entrant.model}.json")
    for model, series in planes.by_model.items():
        save(series[-1].description, folder / f"small-{model}.json")
    save_explorer(
        {MODEL_NAMES[model]: series for model, series in planes.by_model.items()},
        explorer,
        title=f"{_TITLE} on a plane through three digits",
        steps=[f"epoch {epoch}" for epoch in planes.epochs],
        report=report,
        **_NAMES,
    )
    invitation = "Zoom into that plane, read the causal sets of any region, and step through the training."
    sections.append(PageSection("The explorer", invitation, link_html(explorer.name, "Open the explorer")))
    with replacing(report) as temporary:
        temporary.write_text(page_html(_TITLE, _LEAD, sections), encoding="utf-8")


def _partition(planes: DemoPlanes) -> tuple[str, str, str, Figure, *tuple[Figure, ...]]:
    """The figure of both planes is followed by one of each, for phones."""
    last = {MODEL_NAMES[model]: series[-1] for model, series in planes.by_model.items()}
    return (
        "partition.png",
        "Regions on a plane",
        f"Two smaller networks, of {len(WIDTHS)} layers of {WIDTHS[0]} neurons each, on the plane through "
        "three test images. Each polygon is one region, and its colour is the digit that the network names. "
        + axes_text(list(last.values()), _NAMES["sample_names"]),
        partition_figure(last, **_NAMES),
        *(partition_figure({name: plane}, **_NAMES) for name, plane in last.items()),
    )


@torch.no_grad()
def _race(demo: Demo) -> tuple[str, str, str, Figure]:
    network, test, (sample, _) = build(demo.all_spiking.description), demo.data.test, demo.pairs[0]
    times, hidden_times = with_hidden_spikes(network, test.x)
    layers = {
        "pixels": network[0](test.x[sample].double()),
        "hidden layer": hidden_times[sample],
        "digits": times[sample],
    }
    return (
        "all-spiking.png",
        "Spikes from input to output",
        f"The all-spiking network on the image of the digit {test.labels[sample]}. Bright pixels spike early "
        "and blank ones never. A ring marks the first output spike, and nothing after its line matters. "
        f"{DecisionCost.of(times, hidden_times)}, over all test images.",
        raster_figure(layers, float(times[sample].min())),
    )


def _figures(demo: Demo) -> Iterator[tuple[str, str, str, Figure]]:
    """The file name, title, caption and figure of each picture."""
    start, end = demo.pairs[0]
    x, labels = demo.data.test.x[start].double(), demo.data.test.labels
    encoder, layer, _ = build(demo.spiking.description).requires_grad_(False)
    assert isinstance(layer, SpikeLayer)
    arrivals = encoder(x)
    times = layer(arrivals)
    yield (
        "raster.png",
        "Spikes",
        f"The encoder turns a test image of the digit {labels[start]} into spike times. Each neuron of "
        "the next layer fires once, and the decoder reads the class from those times.",
        raster_figure({"encoder": arrivals, "spiking layer": times}),
    )
    (causal,) = causal_sets(demo.spiking.description, x)
    neuron = int(torch.median(causal.sum(1), 0).indices)
    yield (
        "potential.png",
        "One neuron",
        f"Each spike that reaches neuron {neuron} adds its weight to the slope of the potential. The inputs "
        "that arrive before the threshold is met are the causal set. The others have no effect.",
        potential_figure(layer, arrivals, neuron),
    )
    yield (
        "regions.png",
        "Regions along a line",
        f"The input moves in a straight line from that image to one of the digit {labels[end]}. Between two "
        "boundaries the network is one affine map. Each stripe is one region.",
        line_figure({one.name: one.breakpoints for one in demo.entrants}),
    )
