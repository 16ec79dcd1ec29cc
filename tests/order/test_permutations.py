import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstspike.order import all_orders, is_order, kendall_distance, rank, read_order, unrank

pairs = st.integers(1, 40).flatmap(lambda size: st.tuples(*[st.permutations(range(size))] * 2))


@given(pairs)
def test_kendall_distance_counts_reversed_pairs(pair):
    first, second = pair
    expected = sum(second.index(a) > second.index(b) for a, b in itertools.combinations(first, 2))
    assert kendall_distance(first, second) == expected


@given(pairs)
def test_rank_is_lexicographic_and_unrank_undoes_it(pair):
    first, second = pair
    assert (rank(first) < rank(second)) == (first < second)
    assert unrank(rank(first), len(first)).tolist() == first


def test_batches_and_the_ends_of_the_range():
    assert rank(all_orders(6)).tolist() == list(range(720))
    assert np.array_equal(unrank(np.arange(720).reshape(8, 90), 6), all_orders(6).reshape(8, 90, 6))
    for size in (20, 21):
        assert rank(np.arange(size)[::-1]) == math.factorial(size) - 1
    for index in (-1, 720, 1.5):
        with pytest.raises(ValueError, match="index"):
            unrank(index, 6)


def test_a_tie_or_a_silent_neuron_is_no_order():
    times = [[0.3, 0.1, 0.2], [0.1, 0.2, 0.1], [0.1, math.inf, 0.2]]
    assert is_order(times).tolist() == [True, False, False]
    assert read_order(times[0]).tolist() == [1, 2, 0]
    for bad, message in ((times, "row 1 .* 0 and 2 tie"), (times[2], "1 is silent"), ([0, math.nan], "NaN")):
        with pytest.raises(ValueError, match=message):
            read_order(bad)
