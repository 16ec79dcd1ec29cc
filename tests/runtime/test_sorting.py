import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from firstspike._runtime.sorting import sort
from firstspike._runtime.sorting_network import sort_rows


def assert_sorts(t):
    ordered, order = sort(t)
    np.testing.assert_array_equal(ordered, np.sort(t))
    for row, times, indices in zip(t, ordered, order, strict=True):
        spikes = times < np.inf
        np.testing.assert_array_equal(np.sort(indices[spikes]), np.flatnonzero(row < np.inf))
        np.testing.assert_array_equal(row[indices[spikes]], times[spikes])
        assert not indices[~spikes].any()


@pytest.mark.parametrize("width", [32, 64])
@given(data=st.data())
def test_any_times_are_sorted(width, data):
    times = st.floats(allow_nan=False, width=width).filter(lambda time: time > -np.inf)
    assert_sorts(data.draw(arrays(f"float{width}", (2, data.draw(st.integers(1, 80))), elements=times)))


@pytest.mark.parametrize("outlier", [0.5, 1e30, -1e30, np.inf])
def test_long_rows_with_an_outlier(outlier):
    t = np.random.default_rng(0).random((2, 100_000))
    t[:, 7] = outlier
    assert_sorts(t)


@pytest.mark.parametrize("columns", [0, 1, 7, 8, 9, 27, 64, 145, 577, 1000, 1001])
@pytest.mark.parametrize("rows", [3, 16, 37])
def test_rows_sorted_side_by_side_equal_numpys(rows, columns):
    random = np.random.default_rng(columns)
    keys = random.choice(random.integers(2**32, size=columns + 1, dtype=np.uint32), (rows, columns + 3))
    expected = keys.copy()
    expected[:, :columns].sort()
    sort_rows(keys, columns)
    np.testing.assert_array_equal(keys, expected)
