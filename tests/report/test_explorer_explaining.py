"""What the explorer says of its axes, colours and cards."""

import re
from decimal import Decimal

import numpy as np
import pytest
import torch
from browser import SQUARE, classifier
from networks import seeded_relu_network

from firstspike import regions
from firstspike._graph.description import Description
from firstspike._graph.ops import Affine, Relu, Spike
from firstspike._graph.ops.dropout import Dropout
from firstspike.regions._plane.style import SIZE_COLORS
from firstspike.report.explorer import save_explorer

WRITTEN = """
const { prototype } = CanvasRenderingContext2D, original = prototype.fillText, written = new Map();
prototype.fillText = function (text, x, y) {
    const place = this.getTransform().transformPoint({ x, y });
    written.set(this.canvas, [...(written.get(this.canvas) ?? []), [String(text), place.x, place.y]]);
};
const [panel] = explorer.panels;
panel.present(), [...panel.details.patternJob(panel.plane, panel.details.polygon, explorer.state.point)];
prototype.fillText = original;
return written.get(document.querySelector(arguments[0]));
"""


def test_the_axes_are_explained(show):
    through = regions.plane_through(classifier(), [-2, -2], [2, -2], [0, 2])
    text = show(through, sample_names=["cat", "dog", "emu"]).texts("#axes")[0]
    assert re.search("a runs from “cat” towards “dog”, and b .* “emu”", text)
    plain, tilted = (regions.plane(classifier(), [0, 0], [1, lift], *SQUARE[2:]) for lift in (0, 1))
    assert "two inputs" in show(plain).texts("#axes")[0]
    assert "origin + a·u + b·v" in show({"plain": plain, "tilted": tilted}).texts("#axes")[0]


@pytest.mark.parametrize(("low", "zoom"), [(-2, 1), (-2, 1e10), (1e9, 1), (1e9, 1e10), (-1e9, 1e4)])
def test_ticks_and_coordinates_are_right_beyond_the_digits_of_a_float(show, low, zoom):
    plane = regions.plane(seeded_relu_network(2, 1, 2), *SQUARE[:3], [[low, low + 4], [-2, 2]])
    anchor, at = Decimal(plane.frame.anchor[0]), 0.7 if low > -3 else -0.7
    page = show(plane, f"#zoom={zoom:.0f}&at={at},0&held={at},0")
    view = page.run("return {...explorer.panels[0].projection(), left: AXES.left}")
    pixel = Decimal(4 / view["xScale"])
    *ticks, (name, _, _) = [one for one in page.run(WRITTEN, ".axes") if one[2] > view["height"] + 8]
    base = -Decimal(name.removeprefix("a").replace("−", "-").replace(" ", "") or 0)
    assert len(ticks) >= 3
    for text, x, _ in ticks[1:-1]:
        true = anchor + Decimal(at) + Decimal(x - view["left"] - view["width"] / 2) * pixel
        assert abs(base + Decimal(text) - true) < pixel
        assert len(text) <= 8
    shown = re.match(r"a = (\S+),", page.texts(".where")[0])[1]
    assert abs(Decimal(shown) - anchor - Decimal(at)) < pixel


def test_an_affine_layer_between_spiking_ones_is_told_with_the_times_it_makes(show):
    first, second = Spike(np.ones((2, 2)), np.array([1.0, 2])), Spike(np.ones((1, 2)), np.ones(1))
    earlier = Affine(np.eye(2), np.full(2, -3.0))
    layers = first, earlier, Dropout(0.5), second, Dropout(0.5), Spike(np.ones((1, 1)), np.ones(1))
    page = show(regions.plane(Description(2, layers), *SQUARE))
    assert page.texts(".reads, .outputs") == [
        "Inputs: the point",
        "Inputs: spiking layer 1, after an affine map",
        "Inputs: spiking layer 2",
        "Outputs: spiking layer 3.",
    ]
    page.find("summary").click()
    page.wait(lambda: page.texts("pre")[0])
    assert [line.strip() for line in page.texts("pre")[0].splitlines()[3:9]] == [
        "neuron 0 fires at 0.5, causal set {0, 1}",
        "neuron 1 fires at 1, causal set {0, 1}",
        "spiking layer 2",
        "inputs: spiking layer 1, after an affine map",
        "input spikes: 0 at -2.5, 1 at -2",
        "neuron 0 fires at -1.75, causal set {0, 1}",
    ]


def test_a_card_names_every_layer_that_it_reads(show):
    class Residual(torch.nn.Module):
        def forward(self, x):
            hidden = x.relu()
            return (hidden.flip(-1).abs() + hidden).relu()

    page = show(regions.plane(Residual().eval(), *SQUARE))
    assert page.texts(".reads")[1:] == [
        "Inputs: ReLU layer 1, rearranged",
        "Inputs: ReLU layer 1 and abs layer 2, after an affine map (sum)",
    ]


def test_a_card_has_a_key_and_numbers_its_rows_and_columns(show):
    layer = Spike(np.array([[1.0, 1], [1, 0], [-1, -1]]), np.ones(3), None, 9.0)
    page = show(regions.plane(Description(2, (layer,)), *SQUARE))
    written = page.run(WRITTEN, ".cards canvas")
    assert {"causal", "not causal", "no synapse", "deadline", "time", "9"} <= {text for text, _, _ in written}
    card = page.run("return CARD")
    down = [
        (text, (y - card["top"]) * 3 // card["rows"])
        for text, x, y in written
        if 0 < x < card["gutter"] and text.isdigit()
    ]
    along = [
        (text, (x - card["gutter"]) * 2 // card["rows"])
        for text, x, y in written
        if y < card["top"] and text.isdigit()
    ]
    assert (down, along) == ([("0", 0), ("1", 1), ("2", 2)], [("0", 0), ("1", 1)])


def test_the_legend_says_what_it_shows_and_counts_the_classes_it_leaves_out(show):
    angles = np.arange(25) * 2 * np.pi / 25
    fan = Affine(np.column_stack([np.cos(angles), np.sin(angles)]), np.zeros(25))
    page = show(regions.plane(Description(2, (fan,)), *SQUARE))
    entries = page.texts(".legend > :has(.patch)")
    assert entries[-1].startswith("5 more")
    assert sum(float(text.split(": ")[1][:-1]) for text in entries) == pytest.approx(100, abs=1)
    assert "share of the whole plane" in page.texts(".legend-title")[0]


def test_a_size_has_one_colour_in_all_steps_and_panels(show):
    def units_on(count):
        layers = Affine(np.eye(1, 2).repeat(count + 1, 0), np.array([0.0] + [9] * count)), Relu()
        return regions.plane(Description(2, (*layers, Affine(np.zeros((1, count + 1)), np.ones(1)))), *SQUARE)

    planes = [units_on(1), units_on(2)]
    spiking = regions.plane(Description(2, (Spike(np.ones((1, 2)), np.ones(1)),)), *SQUARE)
    page = show({"steps": planes, "other": units_on(4), "spiking": spiking}, "#color=size&step=1")
    for plane, (left, right) in zip(planes, [(1, 2), (2, 3)], strict=True):
        pixels, points = page.picture(plane)
        for size, a in (left, -1), (right, 1):
            color = np.rint(255 * SIZE_COLORS[round((size - 1) / 4 * (len(SIZE_COLORS) - 1))])
            assert (pixels[abs(points - [a, 0]).max(-1) < 0.5] == color).all()
        assert page.texts(".legend > :has(.ramp)") == ["15", "15", "12"]
        page.keys("]")


@pytest.mark.parametrize("coloring", ["class", "layer", "size"])
def test_a_region_that_fills_the_view_keeps_its_colour(show, coloring):
    plane = regions.plane(classifier(), *SQUARE)
    page = show(plane, f"#color={coloring}&zoom=1e9&at=0.3,0.7&held=0.3,0.7")
    assert (page.canvas(".picture") != page.picture(plane)[0]).any(-1).sum() in range(1, 200)


def test_the_link_leads_back_to_the_report(page, tmp_path):
    plane, report = regions.plane(classifier(), *SQUARE), tmp_path / "javascript:my report #1.html"
    report.write_text("<title>The report</title>")
    save_explorer(plane, tmp_path / "alone.html")
    page.open((tmp_path / "alone.html").as_uri())
    assert not page.find("#report").is_displayed()
    for path in (tmp_path / "beside.html", tmp_path / "below" / "page.html"):
        save_explorer(plane, path, report=report)
        page.open(path.as_uri())
        page.find("#report").click()
        page.wait(lambda: page.browser.title == "The report")
