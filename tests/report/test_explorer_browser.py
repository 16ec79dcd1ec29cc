"""What the explorer computes and draws, against Python."""

import json
from itertools import pairwise

import leaky_networks
import numpy as np
import pytest
import torch
from browser import SQUARE, classifier, decoded
from cases import cases
from models import MODELS, Maker
from networks import KINDS, random_network, random_points, seeded_relu_network
from selenium.webdriver import Keys

from firstspike import from_relu, load, regions
from firstspike._graph.description import Description
from firstspike._graph.ops import Affine, Relu, Spike
from firstspike._graph.ops.clamp import Clamp
from firstspike._graph.ops.maximum import Maximum
from firstspike.network import build
from firstspike.regions._figures import class_colors


def grid(lines):
    """ReLU layers that cut the square into `(lines + 1)²` rectangles."""
    cuts = np.random.default_rng(0).uniform(-2, 2, 2 * lines)
    return Affine(np.eye(2).repeat(lines, 0), cuts), Relu()


def outputs(description, plane, points):
    return build(description)(torch.tensor(plane.frame.inputs(points))).detach().numpy()


PATTERNS_AT = """
const [step, points, done] = arguments;
const finished = (job) => { for (;;) { const { done, value } = job.next(); if (done) return value; } };
explorer.panels[0].load(step).then(plane => done(JSON.stringify(points.map(point => {
    const found = finished(forward(plane.network, point));
    const layers = plane.network.layers.map(layer => readLayer(layer, found, found));
    return [plane.regions[plane.locate(point)], layers.map(({ pattern, shape, parts, copies }) =>
        pattern ? { shape, pattern: [...pattern] } : { copies, synapses: parts.flatMap(
            ({ states, copy, rows, columns }) => [...states.keys()].filter(k => states[k]).map(
                k => [copy, rows[Math.floor(k / columns.length)], columns[k % columns.length]])) })];
}))));
"""


def check_against_python(page, planes, most=None):
    """In each polygon of each plane, or the `most` first, the page's region and pattern."""
    for step, plane in enumerate(planes):
        centres = np.array([ring.mean(0) for ring in plane.polygons])[:most]
        points = ((centres - plane.frame.anchor) / plane.frame.unit).tolist()
        found = json.loads(page.browser.execute_async_script(PATTERNS_AT, step, points))
        assert [region for region, _ in found] == plane.region_of_polygon[:most].tolist(), step
        for region, layers in found:
            for layer, expected in zip(layers, plane.pattern(region), strict=True):
                if "synapses" in layer:
                    causal = np.argwhere(expected.reshape(layer["copies"], *expected.shape[-2:]))
                    assert sorted(layer["synapses"]) == causal.tolist(), step
                else:
                    assert np.array_equal(np.reshape(layer["pattern"], layer["shape"]), expected), step


def test_patterns_of_every_kind_of_network(show):
    planes = []
    for seed, kind in enumerate(KINDS * 2):
        coarse = seed >= len(KINDS)
        origin = random_points(seed, 1, 3, coarse)[0]
        network = random_network(kind, seed, 3, (4, 3), coarse)
        planes.append(
            regions.plane(network, origin, [1, 0, 0], [0, 1, seed % 2], SQUARE[3], exact=seed % 5 == 0)
        )
    check_against_python(show(planes), planes)


def test_patterns_and_times_in_exponential_coordinates(show):
    networks = [leaky_networks.random_network(seed, 2) for seed in range(20)]
    planes = [
        regions.plane(one, *SQUARE[:3], [[0, 6], [0, 6]], coordinates="exponential") for one in networks
    ]
    check_against_python(show(planes), planes)
    values = np.array([[1.0, 2], [0.1, 0.1]]), np.ones(2), np.array([[0.5, 0], [0, 0]])
    layer = Description(2, (Spike(*values, 7.0, tau_mem=2.0),))
    page = show(regions.plane(layer, *SQUARE[:3], [[1, 3], [1, 3]], coordinates="exponential"))
    page.find("summary").click()
    page.run("explorer.point([0.5, 0.5], true)")
    first, second = page.texts("pre")[0].split("fires at ")[1:]
    time = build(layer)(2 * torch.tensor([2.0, 2.0]).double().log())[0].item()
    assert float(first.split(",")[0]) == pytest.approx(time)
    assert second.startswith("7 (deadline)")
    assert "in z = exp(t / 2)" in page.texts(".where")[0]


def test_patterns_of_a_deep_converted_network(show):
    converted = from_relu(seeded_relu_network(2, 20, 8), [-2, 2])
    planes = [regions.plane(converted, *SQUARE[:3], [[0, 0.8], [0, 0.8]])]
    assert planes[0].count > 20
    check_against_python(show(planes), planes)


def test_patterns_of_the_small_test_vectors(show):
    for case in cases("plane"):
        path, query, expected = case.values
        if expected["count"] < 200:
            plane = regions.plane(load(path), **query)
            check_against_python(show(plane), [plane])


@pytest.mark.parametrize(("coarse", "blank"), [(False, False), (True, False), (True, True)])
def test_patterns_of_every_operation(show, coarse, blank):
    """Halves and blank pixels make ties."""
    planes = []
    for seed, make in enumerate(MODELS.values()):
        maker = Maker(seed, coarse)
        shape, network = make(maker)
        frame = maker.frame(shape, blank).reshape(3, *shape)
        planes.append(regions.plane(network.eval(), *frame, [[-1, 1], [-1, 1]]))
    check_against_python(show(planes), planes, most=40)


def test_differences_of_rounding_are_ties_and_small_ones_are_not(show):
    tenths = Affine(np.array([[0.1, 0], [0.2, 0], [0.3, 0]]), np.array([1.1, 2.2, 3.3]))
    sums = np.array([[1.0, 1, -1], [-1, -1, 1]])
    planes = []
    for gap in (0, 1e-12):
        first = tenths, Relu(), Affine(sums, np.array([0, gap]))
        lasts = Relu(), Maximum(np.array([[0, 1]]))
        planes += [regions.plane(Description(2, (*first, last)), *SQUARE) for last in lasts]
    assert [plane.pattern(0)[1].tolist() for plane in planes] == [[0, 0], [0], [0, 1], [1]]
    page, points = show(planes), np.random.default_rng(0).uniform(-0.5, 0.5, (50, 2)).tolist()
    for step, plane in enumerate(planes):
        found = json.loads(page.browser.execute_async_script(PATTERNS_AT, step, points))
        assert [layers[1]["pattern"] for _, layers in found] == [plane.pattern(0)[1].tolist()] * 50


def test_an_error_that_two_arrivals_share_makes_no_tie(show):
    there, back = Affine(np.eye(1, 2), np.array([1e6])), Affine(np.eye(1), np.array([-1e6]))
    arrivals = Affine(np.ones((2, 1)), np.array([0, 1 - 1e-10]))
    layers = there, Relu(), back, Relu(), arrivals, Spike(np.ones((1, 2)), np.ones(1))
    plane = regions.plane(Description(2, layers), *SQUARE[:3], [[1, 2], [1, 2]])
    assert plane.pattern(0)[-1].all()
    check_against_python(show(plane), [plane])


def test_a_clamp_is_one_layer_and_a_maximum_names_its_winner(show):
    spread = Affine(np.eye(4, 2), np.array([-5.0, 3, 9, 2]))
    layers = spread, Clamp(0.0, 6.0), Maximum(np.array([[3, 0], [1, 2]]))
    page = show(regions.plane(Description(2, layers), *SQUARE))
    page.find("summary").click()
    assert page.texts("figcaption") == ["clamp layer 1", "maximum layer 2"]
    page.mouse(5, 5).perform()
    assert [line.strip() for line in page.texts("pre")[0].splitlines()] == [
        *(
            "clamp layer 1",
            "inputs: the point, after an affine map",
            "≤ 0: {0}",
            "0 to 6: {1, 3}",
            "> 6: {2}",
        ),
        *("maximum layer 2", "inputs: clamp layer 1", "winning inputs: 3, 2"),
    ]


def test_each_channel_has_a_map(show):
    image = np.random.default_rng(0).choice([-9.0, 9], (2, 9, 11))
    network = torch.nn.Sequential(torch.nn.Conv2d(2, 2, 1, bias=False), torch.nn.ReLU()).eval()
    torch.nn.init.dirac_(network[0].weight)
    page = show(regions.plane(network, image, *np.eye(2, image.size).reshape(2, *image.shape), SQUARE[3]))
    page.find("summary").click()
    page.mouse(5, 5).perform()
    lines = page.texts("pre")[0].splitlines()[3:]
    assert [[list(map(int, row)) for row in line.split()[1:]] for line in lines] == (image > 0).tolist()
    url, layout = page.run("return [document.querySelector('.cards canvas').toDataURL(), tiling([2, 9, 11])]")
    channel, row, column = np.indices(image.shape)
    down, along = np.divmod(channel, layout["across"])
    y, x = (down * (9 + layout["gap"]) + row + 0.5), (along * (11 + layout["gap"]) + column + 0.5)
    reds = decoded(url)[(16 + y * layout["scale"]).astype(int), (x * layout["scale"]).astype(int), 0]
    assert np.array_equal(reds < 128, image > 0)


def test_an_unknown_kind_is_an_error(show):
    page = show(regions.plane(classifier(), *SQUARE))
    thrown = page.run(
        """const { network } = explorer.panels[0].plane;
        const messageOf = (act) => { try { act(); } catch (error) { return error.message; } };
        return [
            messageOf(() => [...forward({ ...network, stages: [{ kind: "toString" }] }, [0, 0])]),
            messageOf(() => readLayer({ kind: "gelu" })),
        ];"""
    )
    assert thrown == ["unknown kind of stage: toString", "unknown kind of layer: gelu"]


def test_a_large_network_is_evaluated_in_slices_and_only_for_the_last_point(show):
    channels = [3, 16, 16, 16]
    layers = [(torch.nn.Conv2d(*pair, 3, padding=1), torch.nn.ReLU()) for pair in pairwise(channels)]
    network = torch.nn.Sequential(*sum(layers, ()), torch.nn.MaxPool2d(2), torch.nn.AdaptiveAvgPool2d(1))
    plane = regions.plane(network.eval(), *torch.randn(3, 3, 32, 32), [[-1e-4, 1e-4]] * 2)
    page = show(plane)
    assert plane.count > 3
    check_against_python(page, [plane], most=2)
    # This clock advances with each look at it, so that a slice is a fixed number of steps.
    during = page.run(
        """const [panel] = explorer.panels, original = cards;
        let time = 0;
        performance.now = () => time++;
        window.drawn = 0;
        cards = (...given) => (drawn++, original(...given));
        return [0, 1, 2].map(polygon => {
            explorer.point(panel.plane.centre(polygon), false), explorer.frame();
            return [panel.part(".region").textContent, panel.part("aside").ariaBusy, drawn];
        });"""
    )
    assert during == [[f" · region {region}", "true", 0] for region in range(3)]
    assert len(page.texts("figcaption")) == page.run("return drawn") == 4


def test_pointing_shows_the_class_causal_sets_and_spike_times(show):
    network = classifier()
    plane = regions.plane(network, *SQUARE)
    page = show(plane, class_names=["cat", "dog", "emu"])
    page.find("summary").click()
    seen = set()
    for x, y in [(-150, -150), (140, -60), (10, 170), (-170, 120)]:
        page.mouse(x, y).perform()
        point = plane.frame.anchor + page.state()["point"] * plane.frame.unit
        assert np.array_equal(np.sign(point), np.sign([x, -y]))
        seen.add(winner := ["cat", "dog", "emu"][outputs(network, plane, point).argmax()])
        assert page.texts(".winner") == [winner]
        lines = [line for line in page.texts("pre")[0].splitlines() if "neuron" in line]
        rows = [row for mask in plane.pattern(int(page.texts(".region")[0].split()[-1])) for row in mask]
        assert [line.split("set ")[1] for line in lines] == [
            str(set(row.nonzero()[0].tolist())) for row in rows
        ]
        times = [outputs(Description(2, network.layers[:depth]), plane, point) for depth in (2, 3)]
        shown = [float(line.split("fires at ")[1].split(",")[0]) for line in lines]
        assert shown == pytest.approx(np.concatenate(times), rel=1e-8)
    assert len(seen) > 1
    assert page.texts("figcaption") == ["spiking layer 1", "spiking layer 2"]


def test_silence_deadlines_and_late_times_are_told_as_they_are(show):
    late = 2.0**20
    layers = [Spike(np.array([[1.0, 1], [-1, -1]]), np.ones(2), None, end) for end in (None, late + 8)]
    planes = [regions.plane(Description(2, (layer,)), [late, late], *SQUARE[1:]) for layer in layers]
    page = show(dict(zip("AB", planes, strict=True)))
    page.run("document.querySelectorAll('details').forEach(one => one.open = true)")
    page.keys(Keys.ENTER)
    without, with_deadline = page.texts("pre")
    assert "neuron 0 fires at 1048576.5, causal set {0, 1}" in without
    assert "neuron 1 is silent, causal set {}" in without
    assert "neuron 1 fires at 1048584 (deadline), causal set {}" in with_deadline


@pytest.mark.parametrize(("zoom", "decision"), [(1, None), (1e4, None), (1e10, None), (1, "smallest")])
def test_every_pixel_has_its_class_at_any_zoom(show, zoom, decision):
    network = classifier()
    plane = regions.plane(network, *SQUARE, decision=decision)
    page = show(plane)
    page.find("#edges").click()
    page.find("#boundary").click()
    corner = max(plane.decisions.boundary[:, 0], key=lambda end: -abs(abs(end).max() - 1))
    x, y = (corner - plane.frame.anchor) / plane.frame.unit
    page.run("explorer.state.view = arguments[0]; explorer.request('move')", {"x": x, "y": y, "zoom": zoom})
    pixels, points = (array[::3, ::3] for array in page.picture(plane))
    inside = abs(points).max(-1) < 2
    winners = (np.argmin if decision else np.argmax)(outputs(network, plane, points[inside]), 1)
    assert len(set(winners)) > 1
    assert (pixels[inside][:, 3] == 255).all()
    assert (pixels[inside][:, :3] != np.rint(255 * class_colors(3))[winners]).any(1).mean() < 2e-4


def test_edges_lie_where_the_pattern_changes_in_the_colour_of_their_layer(show):
    first = Affine(np.eye(2), np.array([-0.5, 5]))
    second = Affine(np.array([[0.0, 1]]), np.array([-4.0]))
    plane = regions.plane(Description(2, (first, Relu(), second, Relu())), *SQUARE)
    page = show(plane)
    page.find("#boundary").click()
    page.color_by("layer")
    pixels, points = page.picture(plane)
    inked = (pixels[..., 3] > 0) & (pixels[..., 1] < 200)
    red = pixels[..., 0] > pixels[..., 2]
    assert min((inked & red).sum(), (inked & ~red).sum()) > 200
    assert abs(points[inked & ~red][:, 0] - 0.5).max() < 0.02
    assert abs(points[inked & red][:, 1] + 1).max() < 0.02
    assert page.texts(".legend > *") == ["ReLU layer 1", "ReLU layer 2"]
    page.color_by("size")
    assert page.texts(".legend > *") == ["13"]
    assert page.texts(".legend-title") == ["Each region's active ReLU units"]


def test_many_layers_get_a_scale(show):
    page = show(regions.plane(seeded_relu_network(2, 12, 2), *SQUARE))
    page.color_by("layer")
    assert page.texts(".legend > :has(.ramp)") == ["112"]


def test_names_stay_text(show):
    names = ["</script><b id=made>", "<!--<script>", "$data ${script} &amp; \u2028 猫"]
    plane = regions.plane_through(classifier(), [-2, -2], [2, -2], [0, 2])
    page = show({names[0]: [plane] * 3}, title=names[2], steps=names, class_names=names, sample_names=names)
    assert page.texts("h1, #step-name, .name") == [names[2], names[2], names[0]]
    assert {text.rsplit(": ", 1)[0] for text in page.texts(".legend > :has(.patch)")} == set(names)
    assert all(name in page.texts("#axes")[0] for name in names)
    assert page.texts("#made") == []


def test_a_hundred_thousand_regions_are_not_painted_again_during_a_drag(show, tmp_path):
    plane = regions.plane(
        Description(2, (*grid(320), Affine(np.ones((1, 640)), np.array([-500.0])))), *SQUARE
    )
    page = show(plane)
    assert plane.count > 100_000
    assert (tmp_path / "page.html").stat().st_size < 100 * plane.count
    pixels, points = page.picture(plane)
    assert (pixels[abs(points).max(-1) < 2][:, 3] == 255).all()
    paints = page.browser.execute_async_script(
        """const [done] = arguments, [panel] = explorer.panels, original = paint;
        let paints = 0;
        paint = (...given) => (paints++, original(...given));
        panel.paintMs = Infinity;
        for (let k = 0; k < 20; k++) explorer.drag(panel, [300, 200], [303, 201], 1.1), explorer.frame();
        const during = paints;
        setTimeout(() => done([during, paints]), 2 * SETTLE_MS);"""
    )
    assert paints == [0, 1]
