from fractions import Fraction

import numpy as np
import pytest
import torch

from firstspike._support.coercion import as_array, as_floats, as_reals, as_tensor


@pytest.mark.parametrize("coerce", [as_array, as_floats, as_reals, as_tensor])
def test_every_form_takes_and_refuses_the_same(coerce):
    for given in (
        [1, 0.5],
        (Fraction(1), Fraction(1, 2)),
        np.float32([1, 0.5]),
        torch.tensor([1, 0.5]).half(),
    ):
        assert coerce("x", given).tolist() == [1, 0.5]
    for given in ([[1], [1, 2]], ["1"], [1j], {1: 2}, [10**400]):
        with pytest.raises(ValueError, match="x must be an array of numbers"):
            coerce("x", given)


def test_an_imaginary_part_is_never_dropped():
    for given in (np.array([1j]), torch.tensor([1j])):
        with pytest.raises(ValueError, match="real"):
            as_floats("x", given)


def test_dtypes_and_memory():
    assert as_reals("x", [2**53 + 1]).tolist() == [2**53 + 1]
    with pytest.raises(ValueError, match="origin"):
        as_floats("x", [2**53 + 1])
    for given in (np.ones(2), torch.ones(2, dtype=torch.float64)):
        as_array("x", given)[:] = 0
        assert given.tolist() == [1, 1]
