"""The windows of wide signed neurons, against rational arithmetic and the engines without them."""

import math
from unittest import mock

import numpy as np
import pytest
import torch
from agreement import assert_same_plane
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from networks import (
    SIGNED_KINDS,
    descriptions,
    quantised_network,
    random_network,
    random_points,
    seeds,
    with_rounding,
)

import firstspike as fs
from firstspike.regions._engines import assembly

SQUARE = [[-1, 1], [-1, 1]]


def windows_from(inputs):
    return mock.patch.object(assembly, "_FEWEST_FOR_WINDOWS", inputs)


def hashes(*arguments, **options):
    return fs.regions.plane_count(*arguments, **options).hashes.tolist()


@settings(max_examples=150)
@given(descriptions(SIGNED_KINDS, inputs=(2, 5)), seeds, st.booleans(), st.sampled_from([1, 0.1]))
def test_small_networks_full_of_ties_agree_with_rational_arithmetic(network, seed, coarse, unit):
    points = random_points(seed, 3, network.inputs, coarse)
    assume(np.linalg.matrix_rank(points[1:]) == 2)
    with windows_from(1):
        found = fs.regions.plane(with_rounding(network, seed, unit), *points * unit, SQUARE)
    assert_same_plane(found, fs.regions.plane(network, *points, SQUARE, exact=True))


@pytest.mark.parametrize("seed", range(6))
def test_wide_layers_agree_with_rational_arithmetic(seed):
    network = quantised_network(seed, (14, 18, 3), deadline=[None, 0.2][seed % 2], delays=seed > 3)
    arguments = network, *random_points(seed, 3, 14) / 4, [[0, 0.1], [0, 0.1]]
    found, expected = (fs.regions.plane(*arguments, exact=exact) for exact in (False, True))
    assert found.count == expected.count > 3
    np.testing.assert_allclose(np.sort(found.areas), np.sort(expected.areas), atol=1e-14)


@pytest.mark.parametrize("kind", SIGNED_KINDS)
@pytest.mark.parametrize("seed", range(4))
def test_windows_change_no_pattern(kind, seed):
    arguments = (
        random_network(kind, seed, 20, (20, 12), coarse=seed == 3),
        *random_points(seed, 3, 20),
        [[0, 0.3]] * 2,
    )
    found = hashes(*arguments)
    with windows_from(math.inf):
        assert found == hashes(*arguments)
    assert len(found) > 20


@pytest.mark.parametrize(
    "options", [{}, {"convolutions": "4,pool,4", "image_shape": (1, 8, 8)}, {"deadline": 1.5}]
)
def test_windows_change_nothing_behind_a_latency_code(options):
    network, images = (
        fs.classifier(64, [20], 3, model="all-spiking", **options).eval(),
        torch.rand(3, 64).sub(0.4).relu(),
    )
    side = 0.03 if "convolutions" in options else 0.25
    arguments = network, images[0], images[1] - images[0], images[2] - images[0], [[-side / 8, side]] * 2
    found = hashes(*arguments)
    with windows_from(math.inf):
        assert found == hashes(*arguments)
    torch.set_num_threads(3)
    assert found == hashes(*arguments)
    assert len(found) > 100


@pytest.mark.parametrize("delays", [False, True])
def test_windows_change_nothing_in_exponential_coordinates(delays):
    rng, layers = np.random.default_rng(0), []
    for sources, units in (12, 16), (16, 4):
        delay = rng.uniform(0, 0.5, (units, sources)) if delays else None
        layers.append(
            fs.SpikeLayer.from_values(
                rng.normal(0.3, 0.6, (units, sources)), np.ones(units), delay, tau_mem=2
            )
        )
    arguments = (
        torch.nn.Sequential(*layers),
        rng.uniform(2, 4, 12),
        *rng.uniform(-1, 1, (2, 12)),
        [[0, 0.5]] * 2,
    )
    found = hashes(*arguments, coordinates="exponential")
    with windows_from(math.inf):
        assert found == hashes(*arguments, coordinates="exponential")
    assert len(found) > 100


def space_patterns(network, origin, directions, side):
    box = [[-side, side]] * len(directions)
    found = fs.regions.space(network, box, origin=origin, directions=directions)
    return set(found.patterns)


@settings(max_examples=60)
@given(descriptions(SIGNED_KINDS, inputs=(3, 3)), seeds, st.booleans())
def test_small_spaces_full_of_ties_agree_with_rational_arithmetic(network, seed, is_bounded):
    box = [[-1, 1]] * 3 if is_bounded else None
    with windows_from(1):
        found = fs.regions.space(with_rounding(network, seed, 1), box)
    assert found.count == fs.regions.space(network, box, exact=True).count


@pytest.mark.parametrize("kind", SIGNED_KINDS)
@pytest.mark.parametrize("seed", range(4))
def test_windows_change_no_pattern_in_space(kind, seed):
    points = random_points(seed, 4, 20)
    arguments = random_network(kind, seed, 20, (20, 12), coarse=seed == 3), points[0], points[1:], 0.04
    found = space_patterns(*arguments)
    with windows_from(math.inf):
        assert found == space_patterns(*arguments)
    assert len(found) > 20
