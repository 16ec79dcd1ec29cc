import numpy as np
import pytest
import torch

from firstspike import theory
from firstspike.theory._expected import _fit


def test_two_inputs_always_give_the_maximum():
    growth = theory.expected_counts([1, 3, 6], inputs=2, domain="space", samples=3)
    np.testing.assert_array_equal(growth.intervals, [[3, 3], [7, 7], [13, 13]])
    np.testing.assert_allclose(growth.laws[0].parameters, [2, 1])


def test_three_inputs_lie_between_the_shared_count_and_the_maximum():
    growth = theory.expected_counts([2, 3, 4], inputs=3, domain="space", samples=5)
    for m, counts in zip(growth.widths, growth.counts, strict=True):
        assert theory.shared_count(3, m) <= counts.min() <= counts.max() <= theory.exact_maximum(3, m)


def test_fixed_inputs_give_linear_growth_along_a_line():
    low, high = theory.expected_counts([8, 32, 128], inputs=6, samples=60).laws[0].intervals[1]
    assert 0.85 < low < 1 < high < 1.15


@pytest.mark.parametrize(
    ("index", "law"),
    [(0, lambda m: 3 * m**1.5), (1, lambda m: m * (3 + 1.5 * np.log(m))), (2, lambda m: m * (3 + 1.5 * m))],
)
def test_a_planted_law_is_recovered(index, law):
    rng, widths = np.random.default_rng(0), np.array([4, 16, 64, 256])
    growth = _fit(tuple(widths), 1 + rng.poisson(law(widths)[:, None], (4, 200)), rng)
    assert growth.best is growth.laws[index]
    np.testing.assert_allclose(growth.best.parameters, [3, 1.5], rtol=0.1)
    assert (np.diff(np.insert(growth.best.intervals, 1, growth.best.parameters, axis=1)) > 0).all()


def test_the_seed_decides_and_the_callers_generator_is_untouched():
    state = torch.get_rng_state()
    first, again, other = (
        theory.expected_counts([8, 9, 10], init="calibrated", seed=s).counts for s in (1, 1, 2)
    )
    assert (first == again).all()
    assert (first != other).any()
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"widths": [4, 4, 8]}, "three different"),
        ({"domain": "space"}, "limit"),
        ({"domain": "plane"}, "domain"),
        ({"init": "gaussian"}, "init"),
        ({"samples": 1}, "samples"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        theory.expected_counts(**{"widths": [4, 8, 16]} | options)
