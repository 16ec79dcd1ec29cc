"""Lines, planes and spaces all offer the same members, in every mode."""

import io
import json
import math
from functools import partial

import numpy as np
import pytest
import torch
from networks import seeded_relu_network

from firstspike import SpikeLayer, regions
from firstspike.network import build
from firstspike.regions import _limits, _search
from firstspike.regions._line import figure as line_figure

WEIGHT, THRESHOLD = [[1, 2, 1], [2, 1, 3]], [1, 1.5]
RAMP = SpikeLayer.from_values(WEIGHT, THRESHOLD).double().eval()
SIGNED = SpikeLayer.from_values([[2, -1, 1], [1, 2, -1]], THRESHOLD).double().eval()
LEAKY = SpikeLayer.from_values(WEIGHT, THRESHOLD, tau_mem=2).double().eval()
MODES = {
    "positive": (RAMP, {}),
    "signed": (SIGNED, {}),
    "exact": (SIGNED, {"exact": True}),
    "exponential": (LEAKY, {"coordinates": "exponential"}),
}
START, END, AXES = np.array([0.5, 2, 3]), np.array([4, 1.5, 0.5]), np.array([[1, 0, 0.5], [0, 1, 0]])
BOX = [[0, 3], [-1.5, 2]]
JOBS = {
    "line": partial(regions.line, start=START, end=END),
    "plane": partial(regions.plane, origin=START, u=AXES[0], v=AXES[1], box=BOX),
    "box": partial(regions.space, box=[[0.5, 4]] * 3),
    "all inputs": regions.space,
    "fixed input": partial(regions.space, box=[[0.5, 4], [2, 2], [0.5, 4]]),
    "slice": partial(regions.space, box=BOX, origin=START, directions=AXES),
}


def inner_points(job, found):
    if job == "line":
        ends = np.concatenate([[0], found.breakpoints, [1]])
        return enumerate(START + np.outer(ends[1:] + ends[:-1], END - START) / 2)
    if job == "plane":
        return zip(
            found.region_of_polygon, (START + one.mean(0) @ AXES for one in found.polygons), strict=True
        )
    return enumerate(START + one.point @ AXES if job == "slice" else one.point for one in found.regions)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("job", JOBS)
def test_every_result_has_the_same_members(job, mode, tmp_path, monkeypatch):
    network, options = MODES[mode]
    found = JOBS[job](network, **options)
    with monkeypatch.context() as patch:
        patch.delattr(_search._Run, "finish")
        assert f"{found.count} regions" in found._repr_html_()
    for k, x in inner_points(job, found):
        is_exponential = mode == "exponential"
        times = 2 * np.log(x) if is_exponential else x
        spikes, (weight, bias) = network(torch.tensor(times)).detach().numpy(), found.affine_map(k)
        np.testing.assert_allclose(weight @ x + bias, np.exp(spikes / 2) if is_exponential else spikes)
        (causal,) = found.pattern(k)
        np.testing.assert_array_equal(causal, (times < spikes[:, None]) & (spikes[:, None] < math.inf))
    for name in "a.npz", "a.json":
        found.save(tmp_path / name)
    for saved in np.load(tmp_path / "a.npz"), json.loads((tmp_path / "a.json").read_text()):
        assert (saved["count"], saved["exact"], "tau" in saved) == (
            found.count,
            mode == "exact",
            is_exponential,
        )
    figure = found.plot(class_names=["$a", "_b"])
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert figure.axes[0].get_title("left").startswith(f"{found.count} regions")
    with pytest.raises(regions.TooManyRegionsError, match="max_regions"):
        JOBS[job](network, max_regions=1, **options)


@pytest.mark.parametrize("columns", [4096, 8])
def test_a_line_draws_its_outputs_and_their_range(columns, monkeypatch):
    monkeypatch.setattr(line_figure, "COLUMNS", columns)
    network = build(seeded_relu_network(3, 2, 16))
    found = regions.line(network, -3 * END, 3 * START)
    s = np.concatenate([[0], found.breakpoints, [1]])
    assert len(s) > 10

    def outputs(s):
        return network(torch.tensor(np.outer(s, 3 * (START + END)) - 3 * END)).detach().numpy().T

    above, below = found.plot().axes
    assert [one[0, 0] for one in below.collections[0].get_segments()] == found.breakpoints.tolist()
    for k, curve in enumerate(above.lines):
        places, values = (one.reshape(-1, 5) for one in curve.get_data())
        for end in 0, 3:
            np.testing.assert_allclose(values[:, end], outputs(places[:, end])[k], atol=1e-12)
        assert (np.nanmin(values), np.nanmax(values)) == pytest.approx(
            (min(outputs(s)[k]), max(outputs(s)[k]))
        )


def test_a_line_breaks_where_an_output_is_silent():
    found = regions.line(SpikeLayer.from_values([[1, -2]], [1]), [1000, 1000], [1000, 1004])
    places, values = found.plot().axes[0].lines[0].get_data()
    assert (set(places[values > 0]), set(values[values > 0])) == ({0.25, 1}, {1001})


@pytest.mark.parametrize("box", [None, [[0.5, 4]] * 3])
def test_a_count_draws_the_same_sizes_as_the_regions(box):
    kept, counted = (call(RAMP, box).plot().axes for call in (regions.space, regions.space_count))
    heights, edges, _ = counted[0].patches[0].get_data()
    np.testing.assert_array_equal(kept[0].patches[0].get_data().values, heights)
    found = regions.space(RAMP, box)
    bars = [bar.get_width() for bar in counted[1].patches]
    if box:
        np.testing.assert_array_equal(np.histogram(found.volumes, edges)[0], heights)
        assert bars == pytest.approx(100 * found.class_shares.shares[found.class_shares.shares > 0])
    else:
        bounded = sum(one.bounded for one in found.regions)
        assert bars == [heights.sum(), found.count - bounded] == [bounded, found.count - bounded]


def test_results_without_regions_are_saved_and_shown(tmp_path, monkeypatch):
    monkeypatch.setattr(_limits, "KEPT_POLYGONS", 2)
    frame = regions.Frame.of(START, *AXES, BOX)
    survey = regions.plane_survey(SIGNED, frame)
    counts = regions.plane_count(SIGNED, frame), regions.space_count(RAMP), regions.sampled(RAMP, START, END)
    for found in survey, *counts:
        found.save(tmp_path / "a.npz")
        assert np.load(tmp_path / "a.npz")["count"] == found.count
        assert f"{found.count} regions" in found._repr_html_()
    assert survey.plot()._repr_png_().startswith(b"\x89PNG")


def test_a_frame_stands_for_the_four_arguments_and_keeps_the_shape():
    network = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 2), torch.nn.ReLU(), torch.nn.Flatten()).eval()
    samples = torch.randn(3, 1, 2, 3, generator=torch.Generator().manual_seed(0))
    frame = regions.frame_through(*samples)
    found = regions.plane_survey(network, frame)
    assert found.count == regions.plane_through(network, *samples).count
    assert [text.get_text() for text in found.plot().axes[0].texts] == ["A", "B", "C"]
    for arguments in (frame, frame.u, frame.v, frame.box), (samples[0],):
        with pytest.raises(ValueError, match="either a Frame alone"):
            regions.plane(network, *arguments)


def test_patterns_are_compressed(tmp_path):
    found = regions.space(build(seeded_relu_network(2, 2, 12)), [[-2, 2]] * 2)
    found.save(tmp_path / "a.npz")
    assert (tmp_path / "a.npz").stat().st_size < sum(
        one.nbytes for one in np.load(tmp_path / "a.npz").values()
    )
