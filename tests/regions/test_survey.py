"""A plane that is summed up while the search runs, against the same plane with its polygons."""

import json
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, strategies
from networks import descriptions, random_network, random_points, seeded_relu_network, seeds
from scipy.spatial import ConvexHull

import firstspike as fs
from firstspike._graph.description import Description
from firstspike._graph.ops import Affine, Spike
from firstspike.regions import _limits, _search, plane_survey
from firstspike.regions._engines.driver import Room
from firstspike.regions._engines.tiling import tiles as tiling
from firstspike.regions._plane import seams
from firstspike.regions._plane.set_sizes import set_sizes, set_sizes_of_pixels
from firstspike.regions._plane.streamed import StreamedPlane
from firstspike.regions._questions.class_shares import ShareReducer

BOX = [[-1, 0.5], [0.25, 3]]
IDENTITY = [0, 0], [1, 0], [0, 1]


def length(segments):
    return np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1).sum()


def streamed(kept, pixels=16, tiles=5):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiling, "_TILES_AT_ONCE", tiles)
        patch.setattr(seams, "_EDGES_AT_ONCE", 2 * tiles)
        return StreamedPlane(kept._search, pixels)


def check_same(found, kept):
    assert (found.count, found.distinct_maps) == (kept.count, kept.distinct_maps)
    np.testing.assert_allclose(found.class_areas, kept.decisions.class_areas, atol=1e-12)
    assert length(found.decision_boundary) == pytest.approx(length(kept.decisions.boundary), abs=1e-9)
    assert set(found.class_shares.witnesses) == set(kept.class_shares.witnesses)
    for name in ("low", "high"):
        np.testing.assert_allclose(getattr(found.output_ranges, name), getattr(kept.output_ranges, name))
    assert found.lipschitz.constant == pytest.approx(kept.lipschitz.constant)
    for point in ([0.1, 1.3], [-1, 3]):
        distances = (one.nearest_other_decision(point).distance for one in (found, kept))
        assert next(distances) == pytest.approx(next(distances), abs=1e-9)


@given(descriptions(inputs=(3, 4), width=(2, 5)), seeds, strategies.booleans())
def test_a_survey_finds_what_the_polygons_give(description, seed, coarse):
    origin, u, v = random_points(seed, 3, description.inputs, coarse)
    u[:2], v[:2] = (1, 0), (0, 1)
    kept = fs.regions.plane(description, origin, u, v, BOX)
    check_same(streamed(kept), kept)


@pytest.mark.parametrize("kind", ["rescaled", "relu", "signed-deadline"])
def test_on_three_threads_with_its_picture(kind):
    network = random_network(kind, 5, 9, (30, 20) if kind == "relu" else (8, 6))
    kept = fs.regions.plane(network, *random_points(5, 3, 9), BOX)
    torch.set_num_threads(3)
    found = streamed(kept, 40, 100)
    check_same(found, kept)

    (a, b), sides = np.transpose(BOX)[0], np.ptp(BOX, axis=1)
    centres = np.stack(np.meshgrid(*[(np.arange(40) + 0.5) / 40] * 2), -1) * sides + [a, b]
    outputs = fs.network.build(network)(torch.tensor(kept.frame.inputs(centres.reshape(-1, 2))))
    np.testing.assert_array_equal(found.picture.classes.ravel(), outputs.argmax(1))
    _, segments, layers = kept.boundaries
    drawn = [length(segments[layers == layer] / sides) for layer in found.picture.layers]
    np.testing.assert_allclose(found.picture.edges.sum((1, 2)) / 40, drawn, rtol=1e-2)
    assert set(set_sizes_of_pixels(found).values.ravel()) <= set(set_sizes(kept).values)


@pytest.mark.parametrize("kind", ["tied", "signed-deadline"])
def test_edges_are_let_go_once_they_have_met(kind, monkeypatch):
    """Where all classes tie, or outputs may jump, any edge could be on the decision boundary."""
    tied = Description(9, (*seeded_relu_network(9, 2, 40).layers, Affine(np.zeros((2, 40)), np.ones(2))))
    kept = fs.regions.plane(
        tied if kind == "tied" else random_network(kind, 5, 9, (10, 6)), *random_points(5, 3, 9), BOX
    )
    waiting, match = [], seams.Seams.match
    monkeypatch.setattr(
        seams.Seams, "match", lambda self: (match(self), waiting.append(len(self._waiting)))[0]
    )
    streamed(kept, tiles=50)
    assert max(waiting) < len(kept.polygons.flat) / 5
    assert waiting[-1] == 0


def test_a_search_that_outgrows_its_pools_counts_nothing_twice():
    network = Description(
        60, (Spike(random_network("positive", 0, 60, (1,)).layers[0].weight, np.array([40.0])),)
    )
    kept = fs.regions.plane(network, *random_points(0, 3, 60), [[-9, 9]] * 2)
    found = streamed(kept, tiles=200)
    assert (found.count, found.class_areas.sum()) == (kept.count, pytest.approx(324))


class VolumeReducer:
    """A question that the package does not know: the volume, and how many cells there are."""

    def __init__(self):
        self.volumes = []

    def add(self, cells):
        self.volumes += [
            ConvexHull(cells.corners_of(k), qhull_options="QJ").volume for k in range(len(cells.forms))
        ]

    def result(self):
        return len(self.volumes), sum(self.volumes)


def test_a_new_question_works_on_a_streamed_plane():
    kept = fs.regions.plane(random_network("signed-deadline", 5, 4, (4, 3)), *random_points(5, 3, 4), BOX)
    found, area = streamed(kept), np.prod(np.ptp(kept.frame.local_box, axis=1))
    for plane in kept, found:
        assert plane._scan(VolumeReducer).result() == (kept.polygon_count, pytest.approx(area))
    again = found._scan_by_class(partial(ShareReducer, found._domain)).result()
    np.testing.assert_allclose(again.shares, kept.class_shares.shares, atol=1e-12)


def test_a_space_that_searches_again_counts_no_cell_twice(monkeypatch):
    found = fs.regions.space_count(seeded_relu_network(3, 1, 6), [[-1, 1]] * 3)
    expected = found._scan(VolumeReducer).result(), found._scan_by_class(partial(ShareReducer, found._domain))
    search = _search._Run.finish

    def run_out_of_room(self, *arguments):
        done = search(self, *arguments)
        if self.team.room == Room():
            raise OverflowError
        return done

    monkeypatch.setattr(_search._Run, "finish", run_out_of_room)
    assert found._scan(VolumeReducer).result() == pytest.approx(expected[0])
    np.testing.assert_allclose(found._shares.volumes, expected[1].volumes)


def test_only_a_small_plane_keeps_its_polygons(monkeypatch, lower_limit):
    arguments = seeded_relu_network(2, 2, 16), *IDENTITY, BOX
    kept = plane_survey(*arguments, decision="smallest")
    monkeypatch.setattr(_limits, "KEPT_POLYGONS", 10)
    lower_limit("plane", 20)
    found = plane_survey(*arguments, decision="smallest", pixels=8)
    assert (type(kept), type(found)) == (fs.regions.PlaneRegions, StreamedPlane)
    assert (found.count, found.distinct_maps, found.picture.classes.shape) == (kept.count, None, (8, 8))
    np.testing.assert_allclose(found.class_areas, kept.class_areas)
    with pytest.raises(ValueError, match="pixels must be"):
        plane_survey(*arguments, pixels=10**6)


def test_the_box_that_a_refusal_names_holds_a_sample(lower_limit):
    lower_limit("plane", 10_000)
    with pytest.raises(ValueError, match="plane_survey") as refusal:
        fs.regions.plane_through(fs.classifier(50, 128, 3, init="lognormal").eval(), *torch.randn(3, 50))
    assert all(low < 0 < high for low, high in json.loads(str(refusal.value).split("such as ")[1]))
