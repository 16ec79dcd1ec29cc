"""The regions on small squares about samples."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from networks import random_network, random_points, seeded_relu_network
from torch import nn

import firstspike as fs
from firstspike.regions import local_counts


@pytest.mark.parametrize("dimensions", [1, 2])
def test_local_counts_are_those_of_rational_slices(dimensions):
    network, samples = random_network("signed", 2, 4, (4, 3)), random_points(2, 3, 4)
    samples[1, 2] = math.inf
    found = local_counts(network, samples, 0.5, dimensions=dimensions, seed=3)
    for x, (u, *v), count in zip(samples, found.directions, found.counts, strict=True):
        np.testing.assert_allclose(np.inner([u, *v], [u, *v]), np.eye(dimensions), atol=1e-14)
        if v:
            assert count == fs.regions.plane(network, x, u, *v, [[-0.5, 0.5]] * 2, exact=True).count
        else:
            assert count == fs.regions.line(network, x - u / 2, x + u / 2, exact=True).count
    assert found.mean > 2
    fewer = local_counts(network, samples[:2], 1e-9, dimensions=dimensions, seed=3)
    np.testing.assert_array_equal(fewer.directions, found.directions[:2])
    assert fewer.counts.tolist() == [1, 1]


def test_local_counts_of_images():
    network = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 2), torch.nn.ReLU(), torch.nn.Flatten()).eval()
    assert local_counts(network, torch.randn(2, 1, 3, 3), 1e6).counts.min() > 8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"samples": [0, 0]}, "a batch"),
        ({"samples": [[0, 0], [0, math.nan]]}, "sample 1 holds NaN"),
        ({"samples": [[0, math.inf]]}, "too few"),
        ({"radius": 0}, "radius must be"),
        ({"dimensions": 3}, "1 or 2"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_input_to_local_counts(change, message):
    with pytest.raises(ValueError, match=message):
        local_counts(**{"network": fs.SpikeLayer(2, 2), "samples": [[0, 0]], "radius": 1} | change)


class Negative(nn.Module):
    """Takes pixels to the range from 2 down to -2."""

    def forward(self, x):
        return 2 - 4 * x.flip(1)


def coded_network(kind):
    code = {
        "plain": [fs.LatencyCode([0] * 36, [1] * 36)],
        "zeros spike": [fs.LatencyCode([0] * 36, [1] * 36, zero_spikes=True)],
        "rescaled": [Negative(), fs.LatencyCode([-2] * 36, [2] * 36)],
    }[kind]
    return nn.Sequential(*code, fs.SpikeLayer(36, 8), fs.SpikeLayer(8, 3)).eval()


def corners(found):
    signs = np.array(list(product([-1, 1], repeat=found.directions.shape[1])))
    return found.centres[:, None] + found.radius * signs @ found.directions


@pytest.mark.parametrize("dimensions", [1, 2])
@pytest.mark.parametrize("kind", ["plain", "zeros spike", "rescaled"])
def test_black_and_white_pixels_make_no_regions(kind, dimensions):
    network, images = coded_network(kind), (3 * torch.rand(4, 36) - 1).clamp(0, 1).double().numpy()
    assert local_counts(network, images, 1e-7, dimensions=dimensions).counts.tolist() == [1] * 4

    found = local_counts(network, images, 0.15, dimensions=dimensions)
    assert found.mean > 1
    np.testing.assert_array_equal(found.centres, images)
    assert 0 <= corners(found).min() < corners(found).max() <= 1
    assert not (found.directions.any(1) & np.isin(images, [0, 1])).any()
    np.testing.assert_allclose(np.linalg.norm(found.directions, axis=2), 1)


@pytest.mark.parametrize(("kind", "silent"), [("plain", 0), ("zeros spike", None), ("rescaled", 1)])
def test_the_square_slides_into_an_image_without_grey(kind, silent):
    network, images = coded_network(kind), torch.randint(2, (3, 36)).double().numpy()
    assert local_counts(network, images, 1e-7).counts.tolist() == [1] * 3

    found = local_counts(network, images, 0.3)
    assert found.mean > 1
    assert 0 <= corners(found).min() < corners(found).max() <= 1
    np.testing.assert_array_equal(found.directions.any(1), images != silent)
    with pytest.raises(ValueError, match="does not fit in the range"):
        local_counts(network, images, 5)


def test_a_code_after_a_mixing_layer_limits_no_input():
    network = nn.Sequential(nn.Linear(3, 36), coded_network("zeros spike")).eval()
    assert local_counts(network, [[0, 1, 0.5]], 0.1).directions.all()


def test_the_square_stays_in_the_box_of_a_converted_network():
    source = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 2)).eval()
    network = fs.from_relu(source, [[0, 1]] * 4)
    assert local_counts(network, [[0, 1, 0.5, 0.4]], 0.1).directions.any(1).tolist() == [
        [False, False, True, True]
    ]
    with pytest.raises(ValueError, match="sample 0"):
        local_counts(network, [[0, 1, 2, 0]], 0.1)


def test_threads_share_the_samples_and_change_no_count():
    network, x = seeded_relu_network(4, 2, 16), np.random.default_rng(0).normal(size=(12, 4))
    before = torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        found = local_counts(network, x, 0.5)
    finally:
        torch.set_num_threads(before)
    squares = zip(x, found.directions, strict=True)
    assert found.counts.tolist() == [
        fs.regions.plane(network, one, *axes, [[-0.5, 0.5]] * 2).count for one, axes in squares
    ]
