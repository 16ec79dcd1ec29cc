"""What needs no browser."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from networks import seeded_relu_network
from torch import nn

from firstspike import regions
from firstspike._graph.description import Description
from firstspike._graph.ops import Relu, Spike
from firstspike._graph.ops.maximum import Maximum
from firstspike.report import explorer
from firstspike.report.explorer import save_explorer


def plane(inputs=2, reach=1):
    u, v = np.eye(2, inputs)
    return regions.plane(seeded_relu_network(inputs, 2, 4), 0 * u, u, v, [[0, reach], [0, 1]])


def test_the_page_refers_to_nothing_and_holds_no_encoder(tmp_path):
    save_explorer(plane(inputs=20_000), tmp_path / "page.html", title="</script><script>")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert not re.search(r"https?:|src=|href=|url\(|@import", page)
    assert page.count("<script") == page.count("</script") == 2
    assert len(page) < 110_000


def test_bad_input_leaves_the_old_file(tmp_path):
    path, one = tmp_path / "page.html", plane()
    path.write_text("mine")
    for planes, options, message in [
        ([], {}, "no plane"),
        ({"a": one, "b": []}, {}, "no plane"),
        (dict.fromkeys("abcde", one), {}, "up to 4 panels"),
        ({"a": [one] * 2, "b": [one] * 3}, {}, "2 and 3 steps"),
        ([one, plane(reach=2)], {}, "same box"),
        ([one, one], {"steps": ["only"]}, "2 steps, but 1"),
        (one, {"class_names": "ab"}, "4 classes, but 2"),
        ([one] * (explorer.MAX_POLYGONS // one.count + 1), {}, "polygons, and the limit is 2,000,000"),
    ]:
        with pytest.raises(ValueError, match=message):
            save_explorer(planes, path, **options)
    with pytest.raises(ValueError, match=r"must end in \.html"):
        save_explorer(one, tmp_path / "network.json")
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "mine")]


def test_too_many_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(explorer, "MAX_WEIGHTS", 15)
    with pytest.raises(ValueError, match="16 weights"):
        save_explorer(plane(), tmp_path / "page.html")


def test_kernels_count_once_and_their_patches_count_too(tmp_path, monkeypatch):
    layers = nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Conv2d(4, 8, 3), nn.MaxPool2d(2), nn.Conv2d(8, 1, 14)
    found = regions.plane(nn.Sequential(*layers).eval(), *torch.randn(3, 1, 32, 32), [[0, 1e-4]] * 2)
    save_explorer(found, tmp_path / "page.html")
    # Nearly all of it is five floats for each unit of the first layer, in base 64.
    assert (tmp_path / "page.html").stat().st_size < 110_000 + 4 * 30**2 * 40 * 4 / 3
    kernels, patches, windows = 8 * 36, 28**2 * 36, 8 * 28**2
    for limit, message in [
        ("MAX_UNITS", f"{4 * 30**2 + 8 * 28**2 + 8 * 14**2:,} units"),
        ("MAX_WEIGHTS", f"{kernels + patches + windows:,} weights"),
    ]:
        monkeypatch.setattr(explorer, limit, 100)
        with pytest.raises(ValueError, match=message):
            save_explorer(found, tmp_path / "page.html")


def test_neurons_on_several_rows_count_once(tmp_path, monkeypatch):
    neurons = Spike(np.ones((3, 2)), np.ones(3), np.ones((3, 2)), rows=4)
    found = regions.plane(Description(8, (neurons,)), np.arange(8), *np.eye(2, 8), [[0, 1]] * 2)
    monkeypatch.setattr(explorer, "MAX_WEIGHTS", 11)
    with pytest.raises(ValueError, match="12 weights"):
        save_explorer(found, tmp_path / "page.html")


@pytest.mark.parametrize(
    "layer",
    [Relu(), Maximum(np.array([[0, 1], [1, 0]])), Spike(np.ones((2, 2)), np.ones(2))],
    ids=lambda one: one.kind,
)
def test_a_pattern_that_the_page_would_show_wrongly_is_refused(layer, tmp_path, monkeypatch):
    found = regions.plane(Description(2, (layer,)), [0, 0], [1, 0], [0, 1], [[-2, 2]] * 2)
    pattern = type(layer).pattern
    monkeypatch.setattr(type(layer), "pattern", lambda *given: ~pattern(*given))
    with pytest.raises(ValueError, match=rf"the explorer cannot handle layer 0 \({layer.kind}\)"):
        save_explorer(found, tmp_path / "page.html")


def test_an_unknown_primitive_is_refused(tmp_path):
    found = plane()
    found.description = replace(found.description)
    vars(found.description.stages[1])["primitive"] = SimpleNamespace(is_affine=False)
    with pytest.raises(ValueError, match=r"the explorer cannot handle layer 1 \(relu\)"):
        save_explorer(found, tmp_path / "page.html")
