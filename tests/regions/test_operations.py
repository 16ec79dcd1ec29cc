"""Every operation, and random graphs of them, against a brute force that works on the module itself."""

import json
import operator
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import torch
from agreement import assert_same_line, assert_same_plane
from brute_force import BruteForce, contest, fire, value_at
from models import MODELS, Maker, Net, chain, fan, random_model, random_spiking_model
from referee import tile_plane
from torch import nn

import firstspike as fs
from firstspike import regions
from firstspike._graph.evaluation import evaluate

BOX = [[-1, 1], [-0.5, 1]]
STYLES = {"generic": (False, False), "blank": (False, True), "coarse": (True, False), "both": (True, True)}
"""Whether all numbers are halves, and whether most inputs are one constant."""


class Case:
    """A model with a plane and a line through its inputs, of which `silent` never spike."""

    def __init__(self, make, style, seed=0, unit=1.0, silent=0):
        self.coarse, blank = STYLES[style]
        maker = Maker(seed, self.coarse, unit)
        self.shape, self.module = make(maker)
        self.origin, self.u, self.v = maker.frame(self.shape, blank)
        self.start, self.end = self.origin - self.u, self.origin + self.u + self.v
        self.network = fs.network.describe(self.module.eval(), self.shape)
        moving = np.flatnonzero(self.u * np.roll(self.v, 1) != self.v * np.roll(self.u, 1))[:1]
        spare = np.setdiff1d(range(len(self.u)), [moving, (moving - 1) % len(self.u)])
        self.silent = maker.rng.permutation(spare)[: silent * len(moving)]
        self.brute = BruteForce(self.module, self.shape, self.silent.tolist())

    def given(self, x):
        """A point as the library takes it."""
        return np.where(np.isin(range(len(self.u)), self.silent), np.inf, x)

    def line(self, **options):
        return regions.line(self.network, self.given(self.start), self.given(self.end), **options)

    def plane(self, function=regions.plane, **options):
        return function(self.network, self.given(self.origin), self.u, self.v, BOX, **options)

    def on_line(self, s):
        return [
            Fraction(a) + s * (Fraction(b) - Fraction(a)) for a, b in zip(self.start, self.end, strict=True)
        ]

    def on_plane(self, point):
        forms = zip(self.origin, self.u, self.v, strict=True)
        return [value_at(list(map(Fraction, form)), list(map(Fraction, point))) for form in forms]

    def assert_pattern(self, found, expected):
        """The library numbers a maximum's inputs through whole layers, so its winners show only in maps."""
        for kind, ours, theirs in zip(self.brute.kinds, found, expected, strict=True):
            assert np.size(ours) == np.size(theirs), "units"
            assert kind is contest or np.array_equal(np.ravel(ours), np.ravel(theirs)), "pattern"

    def assert_region(self, pattern, affine_map, x):
        truth = self.brute.at(x)
        self.assert_pattern(pattern, truth.pattern)
        assert_map(*affine_map, truth.outputs)


def assert_map(weight, bias, forms):
    expected = np.array([form or [np.inf] + [0] * weight.shape[1] for form in forms], float)
    np.testing.assert_allclose(np.column_stack([bias, weight]), expected, 1e-7, 1e-9, err_msg="map")


def some(count, most=4):
    return range(0, count, 1 + count // most)


def check_outputs(case):
    points = np.array([case.start, case.end, case.origin])
    truths = [case.brute.at(x) for x in points]
    expected = [
        [float(value_at(form, x)) if form else np.inf for form in truth.outputs]
        for x, truth in zip(points, truths, strict=True)
    ]
    batch = torch.tensor(case.given(points)).reshape(-1, *case.shape)
    np.testing.assert_allclose(case.module(batch).detach().flatten(1), expected, atol=1e-9)
    np.testing.assert_allclose(evaluate(case.network, batch.flatten(1)), expected, atol=1e-9)
    spiking = [k for k, kind in enumerate(case.brute.kinds) if kind is fire]
    for k, causal in zip(spiking, fs.causal_sets(case.module, batch), strict=True):
        assert causal.flatten(1).tolist() == [np.ravel(truth.pattern[k]).tolist() for truth in truths]


def check_line(case):
    breakpoints, patterns = case.brute.line(case.start, case.end)
    edges = [Fraction(0), *breakpoints, Fraction(1)]
    found, exact = case.line(), case.line(exact=True)
    assert exact.count == len(set(patterns)), "exact count"
    np.testing.assert_allclose(exact.breakpoints, np.array(breakpoints, float), atol=1e-10)
    assert not case.coarse or exact.rational_breakpoints == tuple(breakpoints), "rational breakpoints"
    assert_same_line(found, exact)
    for piece in some(len(patterns)):
        for result in (found, exact):
            middle = case.on_line((edges[piece] + edges[piece + 1]) / 2)
            case.assert_region(result.pattern(piece), result.affine_map(piece), middle)
    seen = {case.brute.at(case.on_line(Fraction(k, 8))).pattern for k in range(9)}
    assert regions.sampled(case.network, *case.given([case.start, case.end]), 8).count == len(seen), "sampled"
    return found


def check_plane(case):
    truth = case.brute.regions(case.origin, [case.u, case.v], BOX).values()
    areas = sorted(sum(part.cell.area() for part in parts) for parts in truth)
    found, exact = case.plane(), case.plane(exact=True)
    assert exact.count == len(areas), "exact count"
    np.testing.assert_allclose(np.sort(exact.areas), np.array(areas, float), atol=1e-10)
    assert not case.coarse or sorted(exact.rational.areas) == areas, "rational areas"
    assert exact.distinct_maps == len({tuple(parts[0].outputs) for parts in truth}), "exact maps"
    assert_same_plane(found, exact)
    for result in (found, exact):
        for polygon in some(len(result.polygons)):
            region, x = result.region_of_polygon[polygon], case.on_plane(inside(result.polygons[polygon]))
            case.assert_region(result.pattern(region), result.affine_map(region), x)
    other = "largest" if case.network.smallest_wins else "smallest"
    assert_same_plane(opposite := case.plane(decision=other), case.plane(decision=other, exact=True))
    for result in (found, opposite):
        for polygon in some(len(result.decisions.classes)):
            x = case.on_plane(inside(result.decisions.polygons[polygon]))
            assert result.decisions.classes[polygon] == winner(case, result.description, x), "class"
    shares = [case.plane(regions.plane_count, part=(k, 3)) for k in range(3)]
    assert regions.PlaneCount.combine(shares).count == len(areas), "count in parts"
    torch.set_num_threads(2)
    assert case.plane(regions.plane_count).count == len(areas), "count on two threads"
    torch.set_num_threads(1)
    return found


def winner(case, description, x):
    scores = [value_at(form, x) if form else np.inf for form in case.brute.at(x).outputs]
    scores = [0, *scores] if len(scores) == 1 and not description.gives_times else scores
    best = (min if description.smallest_wins else max)(scores)
    return -1 if min(scores) == np.inf else scores.index(best)


def inside(polygon):
    weights = np.sqrt(np.arange(2, 2 + len(polygon)))
    return weights @ polygon / weights.sum()


def check_around(case, x):
    local, rng = regions.around(case.network, case.given(x)), np.random.default_rng(0)
    case.assert_region(local.pattern, local.affine_map, x)
    pattern, (normals, offsets) = case.brute.at(x).pattern, local.inequalities()
    assert (normals @ x <= offsets + 1e-9).all()
    if local.distance < 1e-9:
        return
    steps = rng.normal(size=(4, len(x)))
    for step in steps / np.linalg.norm(steps, axis=1, keepdims=True):
        assert case.brute.at(x + 0.999 * min(local.distance, 9) * step).pattern == pattern, "within"
        rates = normals @ step
        reach = ((offsets - normals @ x)[rates > 0] / rates[rates > 0]).min(initial=9)
        assert case.brute.at(x + 0.999 * reach * step).pattern == pattern, "inside the walls"
        if local.complete and reach < 9:
            assert case.brute.at(x + 1.001 * reach * step).pattern != pattern, "beyond a wall"
    if local.nearest is not None:
        assert np.array_equal(case.given(local.nearest), local.nearest)
        step = np.where(local.nearest < np.inf, local.nearest - x, 0)
        assert np.linalg.norm(step) == pytest.approx(local.distance)
        assert case.brute.at(x + 1.001 * step).pattern != pattern, "beyond the nearest"


def check_space(case, folder):
    inputs = len(case.origin)
    box = case.origin[:, None] + [-0.5, 0.5]
    found, whole = regions.space(case.network, box), regions.space(case.network)
    assert found.patterns == regions.space(case.network, box, exact=True).patterns, "patterns"
    assert set(found.patterns) <= set(whole.patterns), "patterns without a box"
    met = [case.brute.at(region.parts[0].exact_point) for region in found.regions]
    assert sorted(part.pattern for part in met) == sorted(
        case.brute.regions([0] * inputs, np.eye(inputs), box)
    )

    found.save(folder / "space.json")
    listed = json.loads((folder / "space.json").read_text())["regions"]
    assert [tuple(map(tuple, region["pattern"])) for region in listed] == found.patterns
    found.save(folder / "space.npz")
    saved = dict(np.load(folder / "space.npz"))
    entries = sorted((name for name in saved if "pattern" in name), key=lambda name: int(name[8:]))
    for k, part in enumerate(met):
        assert_map(saved["weight"][k], saved["bias"][k], part.outputs)
        states = np.concatenate([[], *(saved[name][k].ravel() for name in entries)])
        *layers, rest = np.split(states, np.cumsum([np.size(one) for one in part.pattern], dtype=int))
        assert not len(rest)
        case.assert_pattern(layers, part.pattern)

    for k in some(whole.count):
        region = whole.regions[k]
        x = region.parts[0].exact_point
        here, shifted = case.brute.at(x), case.brute.at([value + 100 for value in x])
        assert_map(region.weight, region.bias, here.outputs)
        assert not whole.shift_invariant or here.pattern == shifted.pattern, "shift"


def check_all(case, folder):
    check_outputs(case)
    check_line(case)
    check_plane(case)
    check_around(case, case.origin)
    if len(case.origin) <= 3 and case.coarse and not len(case.silent):
        check_space(case, folder)


@pytest.mark.parametrize("style", ["generic", "both"])
@pytest.mark.parametrize("name", MODELS)
def test_each_operation_equals_the_brute_force(name, style, tmp_path):
    check_all(Case(MODELS[name], style), tmp_path)


@pytest.mark.parametrize("style", ["blank", "coarse"])
@pytest.mark.parametrize("name", ["residual", "convolutional", "pool-of-zeros", "average"])
def test_blank_pixels_and_coinciding_boundaries_in_images(name, style):
    case = Case(MODELS[name], style)
    assert check_line(case).count <= check_plane(case).count > 1


@pytest.mark.parametrize("seed", range(16))
def test_a_random_graph_equals_the_brute_force(seed, tmp_path):
    check_all(Case(lambda m: random_model(m, 4, units=3), list(STYLES)[seed % 4], seed), tmp_path)


def all_spiking_case(seed, unit=1.0):
    coded = seed % 3 > 0
    make = partial(random_spiking_model, coded=coded)
    return Case(make, list(STYLES)[seed % 4], seed, unit, silent=0 if coded else 1 + seed % 2)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_all_spiking_network_equals_the_brute_force(seed, tmp_path):
    check_all(all_spiking_case(seed), tmp_path)


@pytest.mark.parametrize(
    "name", ["only-selects", "pooled-spikes", "clamped-silence", "last-of-silence", "skip-between-spikes"]
)
def test_an_input_that_never_spikes(name, tmp_path):
    check_all(Case(MODELS[name], "generic", silent=1), tmp_path)


def test_the_brute_force_counts_what_is_known():
    three_lines = chain(lambda x: torch.cat([x, x[:, :1] + x[:, 1:] - 1], 1), nn.ReLU())
    found = BruteForce(three_lines, (2,)).regions([0, 0], np.eye(2), [[-2, 2], [-2, 2]])
    assert sorted(parts[0].cell.area() for parts in found.values()) == [0.5, 0.5, 0.5, 3.5, 3.5, 3.5, 4]
    neuron = BruteForce(chain(fs.SpikeLayer.from_values([[1.0] * 3], [1.0])), (3,))
    assert len(neuron.regions([0] * 3, np.eye(3), [[-2, 2]] * 3)) == 2**3 - 1
    with pytest.raises(AssertionError, match="tanh is not affine"):
        BruteForce(chain(nn.Tanh()), (2,))


@pytest.mark.parametrize("exact", [False, True])
def test_the_first_of_equal_inputs_wins_a_pool_as_in_torch(exact):
    pool, m = nn.MaxPool2d(3, 2, 1, return_indices=True), Maker(0, coarse=True)
    network, (start, end) = (
        chain(nn.ReLU(), Net(lambda x, f: f(x)[0], pool)).eval(),
        m.values(-2, 1, 2, 2, 4, 5),
    )
    found = regions.line(network, start, end, exact=exact)
    edges = [0, *found.breakpoints, 1]
    for piece in range(found.count):
        _, places = pool((start + (edges[piece] + edges[piece + 1]) / 2 * (end - start)).relu())
        np.testing.assert_array_equal(found.pattern(piece)[1], places + torch.tensor([[[0]], [[20]]]))


def test_the_mean_of_equal_values_is_exactly_that_value():
    network = chain(lambda x: torch.minimum(x[:, :1], x[:, [0, 0, 0]].mean(1, keepdim=True))).eval()
    assert regions.line(network, [-1.0], [1.0], exact=True).count == 1
    whole = regions.space(fs.network.describe(network, (2,)), exact=True)
    assert (whole.count, whole.shift_invariant) == (1, True)


@pytest.mark.parametrize("exact", [False, True])
def test_a_silent_output_is_the_largest(exact):
    # The second neuron fires where its inhibition comes at least 1 after its excitation.
    layer = fs.SpikeLayer.from_values([[1.0, 1.0], [1.0, -2.0]], [0.25, 1.0])
    frame = [0, 0], [1, 0], [0, 1], [[0, 2], [0, 2]]
    for order, areas in ([0, 1], [0, 4]), ([1, 0], [4, 0]), ([1, 1], [0.5, 0]):
        network = chain(layer, operator.itemgetter((slice(None), order))).eval()
        found = regions.plane(network, *frame, exact=exact, decision="largest")
        assert found.decisions.class_areas == pytest.approx(areas)


def assert_same_but_for_rounding(make, style, seed, unit):
    rounded, plain = Case(make, style, seed, unit), Case(make, style, seed)
    assert_same_line(rounded.line(), plain.line(exact=True))
    assert_same_plane(rounded.plane(), plain.plane(exact=True))
    np.testing.assert_equal(*(regions.around(one.network, one.origin).pattern for one in (rounded, plain)))
    if len(plain.origin) == 2:
        found, exact = regions.space(rounded.network), regions.space(plain.network, exact=True)
        assert found.patterns == exact.patterns
        np.testing.assert_array_equal(found.adjacency, exact.adjacency)


@pytest.mark.parametrize("unit", [0.1, 1e-9, 7e6 / 3])
@pytest.mark.parametrize("seed", range(8))
def test_ties_in_a_random_graph_survive_another_unit(seed, unit):
    assert_same_but_for_rounding(lambda m: random_model(m, 6), ["coarse", "both"][seed % 2], seed, unit)


@pytest.mark.parametrize("unit", [0.1, 1e-9, 7e6 / 3])
@pytest.mark.parametrize("seed", range(68, 72))
def test_many_inputs_of_two_maxima_meet_along_lines_and_in_a_point(seed, unit):
    assert_same_but_for_rounding(fan, "coarse", seed, unit)


def test_a_tie_up_to_rounding_on_all_inputs():
    network = chain(lambda x: torch.maximum(x + 0.3, x + 0.1 + 0.2)).eval()
    assert regions.space(fs.network.describe(network, (2,))).patterns == [((), (), (0, 1))]


def test_regions_that_meet_in_a_corner_of_the_box_are_no_neighbours():
    # The first boundary misses the corner by rounding, and the second boundary and the box have none.
    network = chain(
        lambda x: torch.cat([((x + 0.3).sum(1, keepdim=True) - 6 * 0.1).relu(), x[:, 1:].relu()], 1)
    )
    found = regions.space(network.eval(), [[0, 1], [-1, 1]])
    assert (found.count, len(found.adjacency)) == (3, 2)


def test_a_maximum_gives_no_sliver_to_an_input_that_won_only_a_speck():
    layer, above = nn.Linear(2, 6, dtype=torch.float64), np.nextafter(1.5, 2)
    weight = [[1.5, -2], [2, -0.5], [-1.5, -2], [1.5, 0], [1, -above], [above, 0]]
    layer.weight.data = torch.tensor(weight, dtype=torch.float64)
    layer.bias.data = torch.tensor([-1, -0.25, -1, 0, -0.75, 0], dtype=torch.float64) * 1e-9
    network = chain(layer, lambda x: torch.stack([x[:, :2].amin(1), x[:, 2:].amin(1)], 1)).eval()
    frame = [0, 0], np.multiply([0, -0.5], 1e-9), np.multiply([-1, -1.5], 1e-9), BOX
    tiles = tile_plane(fs.network.describe(network), *frame, exact=False)
    assert len(tiles) == regions.plane(network, *frame).count
