import io
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from cases import cases
from hypothesis import given
from matplotlib import rc_context
from matplotlib.image import imread
from networks import descriptions, random_points, seeded_relu_network, seeds

from firstspike import load, regions
from firstspike._graph.description import Description
from firstspike._graph.ops import Affine, Relu, Spike
from firstspike._graph.ops.clamp import Clamp
from firstspike._graph.ops.maximum import Maximum
from firstspike.network import build
from firstspike.regions._figures import class_colors
from firstspike.regions._plane import figure as plane_figure
from firstspike.regions._plane.set_sizes import set_sizes
from firstspike.regions._plane.streamed import StreamedPlane
from firstspike.regions._plane.style import SIZE_COLORS, cutting_layers
from firstspike.report.partition import partition_figure, save_figure

SQUARE = [0, 0], [1, 0], [0, 1], [[-2, 2], [-2, 2]]
QUADRANTS = Description(2, (Affine(np.eye(2), np.zeros(2)), Relu()))


def colors_at(figure, points):
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    image = imread(io.BytesIO(buffer.getvalue()))
    columns, rows = figure.axes[0].transData.transform(points).astype(int).T
    return image[len(image) - 1 - rows, columns, :3]


def check_sizes(plane):
    spiking = any(mask.ndim == 2 for mask in plane.pattern(0))
    for region, size in enumerate(set_sizes(plane).values):
        masks = [mask for mask in plane.pattern(region) if mask.ndim == 1 + spiking]
        assert size == pytest.approx(sum(map(np.sum, masks)) / (sum(map(len, masks)) if spiking else 1))


@given(descriptions(inputs=(3, 3)), seeds)
def test_set_sizes_are_those_of_the_patterns(description, seed):
    origin = random_points(seed, 1, 3, coarse=True)[0]
    check_sizes(regions.plane(description, origin, [1, 0, 0], [0, 1, seed % 2], SQUARE[3]))


@pytest.mark.parametrize(
    ("path", "query", "expected"), [case for case in cases("plane") if case.values[2]["count"] < 500]
)
def test_set_sizes_of_the_test_vectors(path, query, expected):
    check_sizes(regions.plane(load(path), **query))


def test_a_clamped_unit_is_active_between_its_ends():
    spread = seeded_relu_network(2, 1, 4).layers[0]
    layers = spread, Clamp(-0.5, 1.0), Clamp(None, 0.5), Maximum(np.array([[0, 1], [2, 3]])), Clamp(0.0)
    plane = regions.plane(Description(2, layers), *SQUARE)
    patterns = map(plane.pattern, range(plane.count))
    label, sizes = set_sizes(plane)
    assert label == "active units"
    assert sizes.tolist() == [sum((layers[k] == 1).sum() for k in (0, 1, 3)) for layers in patterns]


@pytest.mark.parametrize(("decision", "choose"), [(None, torch.argmax), ("smallest", torch.argmin)])
def test_the_fill_is_the_class_that_the_network_gives(monkeypatch, decision, choose):
    monkeypatch.setattr(plane_figure, "_SHAPES_PER_PATH", 3)
    network = Description(2, seeded_relu_network(2, 2, 6).layers[:-1])
    points = np.random.default_rng(0).uniform(-1.9, 1.9, (500, 2))
    winners = choose(build(network)(torch.tensor(points)), 1)
    found = colors_at(partition_figure(regions.plane(network, *SQUARE, decision=decision)), points)
    assert len(winners.unique()) > 2
    # The rest lie under a line.
    assert (abs(found - class_colors(6)[winners]).max(1) < 0.01).mean() > 0.85


@pytest.mark.parametrize("color", ["class", "layer", "size"])
def test_a_survey_looks_like_its_polygons(color):
    kept = regions.plane(
        Description(2, seeded_relu_network(2, 2, 6).layers[:-1]), *SQUARE[:3], [[-2, 2], [0, 3]]
    )
    points = np.random.default_rng(0).uniform([-1.9, 0.1], [1.9, 2.9], (4000, 2))
    ours, theirs = (
        colors_at(partition_figure(one, color), points) for one in (StreamedPlane(kept._search, 400), kept)
    )
    assert abs(ours - theirs).mean() < abs(theirs - np.median(theirs, 0)).mean() / 2


def test_the_fill_by_size():
    figure = partition_figure(regions.plane(QUADRANTS, *SQUARE), "size")
    found = colors_at(figure, [[-1, -1], [1, -1], [1.5, 0.5]])
    np.testing.assert_allclose(found, SIZE_COLORS[[0, 64, -1], :3], atol=0.01)


def test_edges_have_the_colour_of_their_layer_and_the_boundary_is_optional():
    second = Affine(np.array([[1.0, 0]]), np.array([-1.0]))
    network = Description(2, (*QUADRANTS.layers, second, Relu()))
    plane = regions.plane(network, *SQUARE)
    first, second = partition_figure(plane, "layer", boundary=False).axes[0].collections
    for lines, (_, color) in zip((first, second), cutting_layers(network).values(), strict=True):
        np.testing.assert_allclose(lines.get_edgecolor()[0, :3], color)
    assert (first.get_paths()[0].vertices.prod(1) == 0).all()
    assert (second.get_paths()[0].vertices[:, 0] == 1).all()
    boundary = partition_figure(plane, "layer").axes[0].collections[-1].get_paths()[0].vertices
    assert (boundary[:, 0] == 1).all()
    assert np.ptp(boundary[:, 1]) == 4


@pytest.mark.parametrize(("depth", "named"), [(10, 10), (11, 0)])
def test_a_small_window_through_many_layers_stays_readable(depth, named):
    plane = regions.plane(seeded_relu_network(2, depth, 2), *SQUARE[:3], [[-0.01, 0.01]] * 2)
    figure = partition_figure(plane, "layer", boundary=False)
    figure.draw_without_rendering()
    assert sum(len(legend.get_texts()) for legend in figure.legends) == named
    assert [bar.get_ylabel() for bar in figure.axes[0].child_axes] == ([] if named else ["layer"])
    labels = [label.get_window_extent() for label in figure.axes[0].get_xticklabels()]
    assert all(left.x1 < right.x0 for left, right in pairwise(labels))


@pytest.mark.parametrize("color", ["class", "layer", "size"])
@pytest.mark.parametrize("layer", [Affine(np.zeros((2, 2)), np.ones(2)), Spike(-np.ones((2, 2)), np.ones(2))])
def test_one_region(layer, color, tmp_path):
    figure = partition_figure(regions.plane(Description(2, (layer,)), *SQUARE), color)
    save_figure(figure, tmp_path / "one.png", 30)
    assert figure.axes[0].get_title("left") == "1 region"


def test_names_stay_text(tmp_path):
    names = ["$x$", "_hidden", r"$\broken{$ <b>"]
    plane = regions.plane_through(QUADRANTS, [-1, -1], [1, -1], [0, 1])
    figure = partition_figure({names[2]: plane}, class_names=names[:2], sample_names=names)
    with rc_context({"svg.fonttype": "none"}):
        save_figure(figure, tmp_path / "names.svg")
    texts = [node.text for node in ElementTree.parse(tmp_path / "names.svg").iterfind(".//{*}text")]
    assert [texts.count(name) for name in names] == [2, 2, 1]
    assert f"{names[2]}: 4 regions" in texts


@pytest.mark.parametrize(
    ("suffix", "bitmap"), [(".PNG", b"IDAT"), (".svg", b"<image"), (".pdf", b"/Subtype /Image")]
)
def test_large_partitions_are_bitmaps_in_every_format(tmp_path, suffix, bitmap):
    cuts = Affine(np.eye(2).repeat(150, 0), np.tile(np.linspace(-1.9, 1.9, 150), 2))
    plane = regions.plane(Description(2, (cuts, Relu(), Affine(np.ones((1, 300)), -np.ones(1)))), *SQUARE)
    assert plane.count > plane_figure.VECTOR_POLYGONS
    save_figure(partition_figure(plane), tmp_path / f"large{suffix}")
    content = (tmp_path / f"large{suffix}").read_bytes()
    assert bitmap in content
    assert len(content) < 1_000_000


def test_bad_input(tmp_path):
    plane = regions.plane(QUADRANTS, *SQUARE)
    for call, message in [
        (lambda: partition_figure(plane, "area"), "class, layer, size"),
        (lambda: partition_figure({}), "no plane"),
        (lambda: partition_figure(plane, class_names=["one"]), "2 classes, but 1"),
        (lambda: partition_figure(plane, sample_names="ABC"), "0 samples, but 3"),
        (lambda: save_figure(partition_figure(plane), tmp_path / "a.gif"), ".png, .svg or .pdf"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert not list(tmp_path.iterdir())
