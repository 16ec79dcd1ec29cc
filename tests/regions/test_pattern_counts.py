import json

import numpy as np
import pytest
import torch
from hypothesis import given
from networks import descriptions, random_points, seeds

from firstspike import causal_sets, classifier, regions
from firstspike._graph.description import Description
from firstspike._graph.ops import Affine
from firstspike._graph.patterns import by_layer, states_at
from firstspike._graph.slices import restrict


def distinct(patterns):
    return len({b"".join(np.asarray(layer).tobytes() for layer in one) for one in patterns})


@given(descriptions(), seeds)
def test_the_counts_are_those_of_the_patterns_one_by_one(network, seed):
    x = random_points(seed, 30, network.inputs, coarse=True)
    patterns = [list(by_layer(network, states_at(restrict(network, one))).values()) for one in x]
    found, layers = regions.pattern_counts(network, x), range(len(patterns[0]))
    assert found.by_layer.tolist() == [distinct(one[k : k + 1] for one in patterns) for k in layers]
    assert found.up_to_layer.tolist() == [distinct(one[: k + 1] for one in patterns) for k in layers]
    assert found.count == distinct(patterns)


def test_a_leaky_convolution_with_silent_pixels():
    torch.manual_seed(0)
    x = (torch.rand(200, 1, 4, 4) < 0.1).float()
    options = {"convolutions": "2,pool", "image_shape": (1, 4, 4), "tau_mem": 4, "tau_syn": 2}
    network = classifier(16, [3], 2, model="all-spiking", **options).eval()
    found, sets = regions.pattern_counts(network, x), causal_sets(network, x)
    spiking = [
        count
        for name, count in zip(found.layers, found.by_layer, strict=True)
        if "spike" in name and "pool" not in name
    ]
    assert spiking == [len(layer.unique(dim=0)) for layer in sets]
    assert found.count == found.by_layer[0] == len(x.unique(dim=0)) < found.samples


def test_no_states_no_samples_and_the_file(tmp_path):
    affine = Description(2, (Affine(np.eye(2), np.zeros(2)),))
    found = regions.pattern_counts(affine, [[0, 1], [2, 3]])
    found.save(tmp_path / "a.json")
    assert json.loads((tmp_path / "a.json").read_text())["by_layer"] == []
    assert "1 pattern among 2 samples" in found._repr_html_()
    with pytest.raises(ValueError, match="one or more"):
        regions.pattern_counts(affine, np.zeros((0, 2)))
