import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from networks import descriptions, random_points, rational_forward, seeds
from referee import tile_plane

from firstspike import causal_sets
from firstspike._graph.description import Description
from firstspike._graph.ops import Affine, Relu, Spike
from firstspike.regions._engines.rational.rectangles import BOX_EDGE, INNER_EDGE
from firstspike.regions._local.region import around


def neuron(weight, deadline=None):
    return Description(len(weight), (Spike(np.array([weight], float), np.ones(1), None, deadline),))


def distance_in_the_plane(network, x, radius):
    """To the nearest edge of the region, from the exact tiles of a square around `x`."""
    pattern = rational_forward(network, x)[0]
    distances = [np.inf]
    for tile in tile_plane(network, x, [1, 0], [0, 1], [[-radius, radius]] * 2):
        corners = np.array(tile.vertices, float)
        for start, end, layer in zip(corners, np.roll(corners, -1, 0), tile.edge_layers, strict=True):
            if tile.pattern == pattern and layer not in (BOX_EDGE, INNER_EDGE):
                share = np.clip(-start @ (end - start) / max((end - start) @ (end - start), 1e-300), 0, 1)
                distances.append(np.linalg.norm(start + share * (end - start)))
    return min(distances)


@given(descriptions(inputs=(2, 2), width=(1, 3)), seeds)
def test_the_distance_is_that_of_the_exact_plane_or_a_labelled_lower_bound(network, seed):
    for x in random_points(seed, 3, 2):
        region = around(network, x)
        true = min(distance_in_the_plane(network, x, 20), 20)
        assert region.distance_is_exact or not region.complete
        if region.distance_is_exact:
            assert min(region.distance, 20) == pytest.approx(true)
        else:
            assert 0 < min(region.distance, 20) <= true * (1 + 1e-9)
        if region.nearest is not None:
            assert np.linalg.norm(region.nearest - x) == pytest.approx(region.distance)
            assert (
                rational_forward(network, x + 1.0001 * (region.nearest - x))[0]
                != rational_forward(network, x)[0]
            )


@given(descriptions(inputs=(1, 6), width=(1, 4), depth=(1, 3)), seeds)
def test_the_pattern_and_the_map_hold_within_the_inequalities(network, seed):
    x, *steps = random_points(seed, 9, network.inputs)
    region = around(network, x)
    normals, offsets = region.inequalities()
    gaps = offsets - normals @ x
    assert len(gaps) == region.inequality_count
    assert (np.diff(gaps) >= -1e-9).all()
    spiking = [mask.tolist() for mask in region.pattern if mask.ndim == 2]
    assert spiking == [mask.tolist() for mask in causal_sets(network, x)]
    pattern = rational_forward(network, x)[0]
    for step in steps:
        rates = normals @ step
        exit_at = np.min(gaps[rates > 0] / rates[rates > 0], initial=100)
        for y in (
            x + 0.999 * exit_at * step,
            x + 0.999 * min(region.distance, 100) * step / np.linalg.norm(step),
        ):
            found, outputs = rational_forward(network, y)
            assert found == pattern
            expected = [np.inf if value is None else float(value) for value in outputs]
            assert region.affine_map.weight @ y + region.affine_map.bias == pytest.approx(expected)
        if region.complete and exit_at < 100:
            assert rational_forward(network, x + 1.001 * exit_at * step)[0] != pattern


def test_an_earlier_peak_can_be_the_nearest_boundary():
    region = around(neuron([1, -4, 8]), [0, 0.9, 2])
    assert region.pattern[0].all()
    assert (region.complete, region.distance_is_exact, region.layer) == (False, True, 0)
    assert region.nearest == pytest.approx([-0.05, 0.95, 2])


def test_inputs_that_are_still_late_can_beat_the_deadline_together():
    region = around(neuron([1, 1, 1], deadline=0), [0.1, 0.1, 0.1])
    assert region.distance_is_exact
    assert region.distance == pytest.approx(1.3 / np.sqrt(3))


def test_too_many_kinks_give_a_labelled_bound():
    region = around(neuron([1] * 16, deadline=0), [0.01] * 16)
    assert not region.distance_is_exact
    assert 0 < region.distance <= 1.16 / 4
    assert "distance>=" in repr(region)


def test_a_boundary_point_and_a_network_without_boundaries():
    tie = around(neuron([1, 1]), [0, 1])
    assert (tie.distance, tie.pattern[0].tolist()) == (0, [[True, False]])
    whole = around(neuron([2]), [5])
    assert (whole.distance, whole.distance_is_exact, whole.nearest) == (np.inf, True, None)
    assert whole.inequalities()[0].shape == (0, 1)


def test_a_unit_that_is_zero_up_to_rounding_makes_no_boundary():
    copies = Affine(np.array([[0.1, 0.7], [0.3, 2.1]]), np.zeros(2))
    network = Description(2, (copies, Affine(np.array([[3.0, -1]]), np.zeros(1)), Relu()))
    assert around(network, [1, 2]).distance == np.inf


def test_a_shift_of_all_times_changes_nothing():
    network, x = neuron([1, 2, 3]), np.array([0, 0.25, 0.5 + 2**-30])
    assert around(network, x + 2**20).distance == pytest.approx(around(network, x).distance, rel=1e-12)


def test_a_wide_layer_needs_little_memory_and_hands_out_its_inequalities_in_blocks():
    rng = np.random.default_rng(0)
    network = Description(784, (Spike(rng.uniform(0.5, 2, (256, 784)), rng.uniform(100, 200, 256)),))
    tracemalloc.start()
    region = around(network, torch.rand(28, 28))
    normals, offsets = region.inequalities(stop=100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert region.inequality_count == 784 * 256
    assert offsets[0] - normals[0] @ region.x == pytest.approx(region.distance, abs=1e-14)
    assert np.array_equal(region.inequalities(50, 100)[0], normals[50:])
    with pytest.raises(ValueError, match="at a time with start and stop"):
        region.inequalities()


@pytest.mark.parametrize(("x", "message"), [([0, np.nan], "NaN"), ([0, -np.inf], "-inf"), ([0], "takes 2")])
def test_bad_points(x, message):
    with pytest.raises(ValueError, match=message):
        around(neuron([1, 1]), x)
