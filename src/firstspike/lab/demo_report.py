"""The demo's folder: a report, its figures and both networks."""

from collections.abc import Iterator
from pathlib import Path

import torch
from matplotlib.figure import Figure

from firstspike._atomic import replacing
from firstspike.lab.demo import LINES, WIDTH, Demo
from firstspike.network import SpikeLayer, build, causal_sets, save
from firstspike.report.line import line_figure
from firstspike.report.page import Section, image_html, page_html, png_bytes, table_html
from firstspike.report.spikes import potential_figure, raster_figure

REPORT_NAME = "report.html"


def write_demo(demo: Demo, folder: Path) -> None:
    summary = (
        f"Each network has an affine encoder, one layer of {WIDTH} neurons and an affine decoder, and is "
        "trained on the 8 × 8 digits that come with scikit-learn (Alpaydin and Kaynak). A region is a set "
        "of inputs on which every neuron keeps its causal set, or every ReLU unit its state. The counts are "
        f"means over {LINES} lines between test images. Sampling looks at 20,001 points on each line, and "
        "misses the regions that fall between them."
    )
    sections = [Section("Accuracy and regions", summary, table_html(*demo.table()))]
    for name, title, text, figure in _figures(demo):
        png = png_bytes(figure)
        with replacing(folder / name) as temporary:
            temporary.write_bytes(png)
        sections.append(Section(title, text, image_html(png, title)))
    for entrant in (demo.spiking, demo.relu):
        save(entrant.description, folder / f"demo-{entrant.model}.json")
    with replacing(folder / REPORT_NAME) as temporary:
        temporary.write_text(page_html("A first-spike network and its ReLU twin", sections), encoding="utf-8")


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
        potential_figure(
            arrivals,
            layer.weight[neuron],
            float(layer.threshold[neuron]),
            float(times[neuron]),
            causal[neuron],
        ),
    )
    yield (
        "regions.png",
        "Regions along a line",
        f"The input moves in a straight line from that image to one of the digit {labels[end]}. Between two "
        "boundaries the network is one affine map. Each stripe is one region.",
        line_figure({one.name: one.breakpoints for one in (demo.spiking, demo.relu)}),
    )
