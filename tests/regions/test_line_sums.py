"""The running sums of linear stages on a line, against rational arithmetic."""

import numpy as np
import pytest
import torch
from agreement import assert_same_line
from torch import nn
from torch.nn import functional

import firstspike as fs
from firstspike._graph.description import Description
from firstspike._graph.ops import Affine, Relu


class Residual(nn.Module):
    """The second block halves the image, and pads the channels of its shortcut with zeros."""

    def __init__(self, channels, groups):
        super().__init__()
        self.first = nn.Conv2d(1, channels, 3, padding=1)
        self.same = nn.Conv2d(channels, channels, 3, padding=1, groups=groups)
        self.halving = nn.Conv2d(channels, channels + 16, 3, stride=2, padding=1)
        self.last = nn.Linear(4 * (channels + 16), 5)

    def forward(self, x):
        x = self.first(x).relu()
        x = functional.leaky_relu(self.same(x) + 0.5 * x)
        x = (self.halving(x) + functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 8, 8))).relu()
        return self.last(x.flatten(1)).relu()


@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (6, 2), (16, 1), (16, 16), (20, 1)])
def test_residual_convolutions_of_any_width(float64_alone, channels, groups):
    """A tile holds part of a block, one block or several, and is updated often enough to be summed anew."""
    network, ends = Residual(channels, groups).eval(), 3 * torch.randn(2, 1, 3, 3)
    found, expected = fs.regions.line(network, *ends), fs.regions.line(network, *ends, exact=True)
    assert found.count > 50
    assert_same_line(found, expected)
    np.testing.assert_allclose(found.output_ranges.high, expected.output_ranges.high, rtol=0, atol=1e-12)


def test_a_huge_term_leaves_no_rounding_behind(float64_alone):
    """The first unit is 10⁹ times the others until it turns off, and two boundaries then lie 10⁻⁹ apart."""
    first = Affine(np.array([[-1e9], [1.0]]), np.array([1e9 / 3, 0.1]))
    second = Affine(np.array([[-0.7, 1], [-0.3, 1]]), np.array([-0.8, -0.8 - 1e-9]))
    network = Description(1, (first, Relu(), second, Relu()))
    found = fs.regions.line(network, [0], [1])
    assert found.count == 4
    assert_same_line(found, fs.regions.line(network, [0], [1], exact=True))
