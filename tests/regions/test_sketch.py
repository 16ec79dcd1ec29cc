import io
import math
from itertools import pairwise

import numpy as np
import pytest
import torch
from networks import seeded_relu_network

from firstspike import SpikeLayer, regions
from firstspike._graph.description import Description
from firstspike._graph.ops import Affine, Relu, Spike
from firstspike.network import build
from firstspike.regions import _limits
from firstspike.regions._engines.doubt import Doubt
from firstspike.regions._engines.driver import Report
from firstspike.regions._plane.search import PlaneSearch, SmallSearch
from firstspike.regions._sketch import tiles
from firstspike.regions._sketch.estimate import take_census
from firstspike.regions._sketch.strata import _split
from firstspike.report.partition import partition_figure


def spiking(widths, signed):
    rng = np.random.default_rng(0)
    layers = [Affine(rng.normal(size=(widths[0], 2)), rng.normal(size=widths[0]))]
    for inputs, outputs in pairwise(widths):
        weight = rng.normal(2 / inputs, inputs**-0.5, (outputs, inputs))
        layers.append(Spike(weight if signed else abs(weight), np.full(outputs, 0.5)))
    return Description(2, tuple(layers))


def square(half):
    return regions.Frame.of([0, 0], [1, 0], [0, 1], [[-half, half]] * 2)


def search_of(network, frame):
    return PlaneSearch(network, _limits.limits_for(network, "plane"), False, frame)


FOLD = Affine(np.array([[2.0, -4], [2, -4]]), np.array([0, -0.5])), Relu()
STRIPS = Description(2, (Affine(np.array([[0.15, 0.05]] * 2), np.array([0.5, 0])), Relu(), *FOLD * 14))
KNOWN = {
    "relu": (seeded_relu_network(2, 3, 100), square(2)),
    "cluster": (seeded_relu_network(2, 3, 100), square(100)),
    "positive": (spiking([20, 20, 5], signed=False), square(2)),
    "signed": (spiking([20, 20, 5], signed=True), square(2)),
}


@pytest.mark.parametrize("name", KNOWN)
def test_the_shares_of_any_tiles_add_up_to_the_count(name):
    whole, random = search_of(*KNOWN[name]), np.random.default_rng(0)
    boxes = _split(whole.local_box, 3, random)
    boxes = [*boxes[1:], *_split(boxes[0], 2, random)]
    shares = sum(tiles.count_tile(SmallSearch.within(whole, box, 10**6)).share for box in boxes)
    crossings = (tiles.count_tile(whole).on_sides - 1).sum()
    assert shares + crossings / 2 + 1 == regions.plane_count(*KNOWN[name]).count


@pytest.mark.parametrize("name", KNOWN)
def test_the_interval_holds_a_known_count(name):
    count, whole = regions.plane_count(*KNOWN[name]).count, search_of(*KNOWN[name])
    found = [take_census(whole, 20_000, seed) for seed in range(20)]
    estimates, (low, high) = (
        np.array([one.count for one in found]),
        np.array([one.interval for one in found]).T,
    )
    assert all(one.is_estimate for one in found)
    assert ((low <= count) & (count <= high)).sum() >= 18
    assert np.median(high - low) < count / 2
    assert abs(estimates.mean() - count) < 3 * estimates.std() / math.sqrt(len(found))


def test_parallel_boundaries_are_counted_on_the_rim():
    found, count = take_census(search_of(STRIPS, square(2)), 3000, 0), regions.plane(STRIPS, square(2)).count
    assert found.is_estimate
    assert 0.75 * count < found.interval[0] <= count <= found.interval[1] < 1.25 * count


def test_a_tile_that_is_too_full_gives_way_to_a_part_of_it():
    whole = search_of(*KNOWN["relu"])
    stratum = tiles.Stratum(whole, whole.local_box / 4, 100, np.random.default_rng(0))
    expected = tiles.count_tile(SmallSearch.within(whole, stratum.box, 10**6))
    assert expected.cells > 2 * tiles._EXCESS * stratum.target
    estimates = np.concatenate([stratum.estimates(1) for _ in range(50)])
    assert abs(estimates.mean() - expected.share) < 3 * estimates.std() / 10


def test_a_large_network_does_not_wait_for_a_doubt(monkeypatch):
    whole, reports = search_of(*KNOWN["relu"]), SmallSearch.reports
    whole.limits = whole.limits._replace(settled_cells=100)

    def doubting(search, *arguments):
        if np.ptp(search.local_box[0]) < 0.1:
            return reports(search, *arguments)
        return iter([Report(0, 0, [(0, Doubt("a", np.zeros((0, 3)), np.zeros((0, 2)), np.zeros(2), 1))])])

    monkeypatch.setattr(SmallSearch, "reports", doubting)
    monkeypatch.setattr(PlaneSearch, "rational_parts", None)
    stratum = tiles.Stratum(whole, whole.local_box / 4, 10**4, np.random.default_rng(0))
    estimates = np.concatenate([stratum.estimates(1) for _ in range(30)])
    monkeypatch.undo()
    expected = tiles.count_tile(SmallSearch.within(whole, stratum.box, 10**6)).share
    assert 0 < abs(estimates.mean() - expected) < 3 * estimates.std() / math.sqrt(len(estimates))


def test_the_seed_decides_and_the_threads_do_not():
    before, found = torch.get_num_threads(), []
    try:
        for threads, seed in (1, 0), (3, 0), (1, 1):
            torch.set_num_threads(threads)
            found.append(regions.plane_sketch(*KNOWN["signed"], seed=seed, budget=2000))
    finally:
        torch.set_num_threads(before)
    assert found[0].interval == found[1].interval != found[2].interval
    np.testing.assert_array_equal(found[0].density, found[1].density)


@pytest.mark.parametrize("budget", [None, 10_000])
def test_a_sketch_agrees_with_the_plane(budget, tmp_path):
    network, frame = spiking([20, 20, 5], signed=True), square(2).with_box([[-2, 1], [0.5, 2.5]])
    sketch, plane = regions.plane_sketch(network, frame, budget=budget), regions.plane(network, frame)
    assert (
        sketch.is_estimate == ("about" in repr(sketch)) == ("about" in sketch._repr_html_()) == bool(budget)
    )
    assert sketch.interval[0] <= plane.count <= sketch.interval[1]
    assert budget or sketch.interval == (plane.count, plane.count)
    np.testing.assert_allclose(sketch.class_areas, plane.class_areas, atol=0.01)
    assert sketch.passes < sketch.classes.size / 4
    gaps = np.linalg.norm(sketch.decision_boundary[::50, 0, None] - plane.decision_boundary[:, 0], axis=2)
    assert np.median(gaps.min(1)) < 0.02

    left = np.ptp(sketch.strata.clip(max=[[-0.5], [9]]), axis=2).prod(1) @ sketch.density
    assert left == pytest.approx(
        regions.plane_count(network, frame.with_box([[-2, -0.5], [0.5, 2.5]])).count, rel=0.25
    )
    assert np.count_nonzero(regions.plane(network, frame.with_box(sketch.window())).class_areas) > 1
    sketch.save(tmp_path / "a.npz")
    saved = np.load(tmp_path / "a.npz")
    assert (saved["count"], saved["is_estimate"]) == (sketch.count, sketch.is_estimate)
    figure = partition_figure({"sketch": sketch, "plane": plane}, "layer")
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    titles = [axes.get_title("left") for axes in figure.axes]
    assert ["sampled" in titles[0], "95%" in titles[1], titles[2]] == [
        True,
        bool(budget),
        f"plane: {plane.count:,} regions",
    ]


def test_leaky_networks():
    layer = SpikeLayer.from_values([[2, 1, 1], [1, 2, 0.5]], [1, 1], tau_mem=2).double()
    frame = regions.Frame.of([1, 1, 2], [1, 0, 0], [0, 1, 0], [[0, 2], [0, 3]])
    sketch = regions.plane_sketch(layer, frame)
    assert (sketch.count, sketch.interval, sketch.window(), len(sketch.plot().axes)) == (None, None, None, 1)
    rows, columns = np.random.default_rng(0).integers(len(sketch.classes), size=(2, 500))
    points = np.column_stack([2 * columns, 3 * rows]) / (len(sketch.classes) - 1)
    assert (
        sketch.classes[rows, columns].tolist() == layer(torch.tensor(frame.inputs(points))).argmin(1).tolist()
    )
    options = {"coordinates": "exponential"}
    assert regions.plane_sketch(layer, frame, **options).count == regions.plane(layer, frame, **options).count


def test_a_plane_without_a_boundary():
    sketch = regions.plane_sketch(
        build(Description(2, (Affine(np.zeros((2, 2)), np.arange(2.0)),))), square(1)
    )
    assert (sketch.count, sketch.class_areas.tolist(), sketch.window()) == (1, [0, 4], None)
    assert sketch.window([0, 0]).tolist() == [[-1, 1], [-1, 1]]
    sketch.plot().savefig(io.BytesIO(), format="png", dpi=30)
    with pytest.raises(ValueError, match="in the box"):
        sketch.window([0, 2])


@pytest.mark.parametrize("options", [{"seed": -1}, {"budget": 10}, {"budget": 1e4}])
def test_bad_arguments(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be a whole number"):
        regions.plane_sketch(*KNOWN["relu"], **options)


def test_no_refusal_suggests_a_job_of_days(monkeypatch):
    for job, ceiling in _limits.CEILINGS.items():
        monkeypatch.setitem(_limits.CEILINGS, job, ceiling._replace(cells=20))
    network, frame = KNOWN["relu"]
    for call in lambda: regions.plane(network, frame), lambda: regions.space(network, frame.box):
        with pytest.raises(regions.TooManyRegionsError) as refusal:
            call()
        assert not any(word in str(refusal.value) for word in ("max_regions", "survey", "_count"))
