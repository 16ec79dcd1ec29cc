import math

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

from firstspike import SpikeLayer
from firstspike._modules.gain import amplified


def values_and_derivatives(base, log_gain):
    values = amplified(base, log_gain)
    (first,) = torch.autograd.grad(values.square().sum(), log_gain, create_graph=True)
    return values, first, torch.autograd.grad(first.sum(), log_gain)[0]


@pytest.mark.parametrize("reach", [1, 19.9, 25])
@pytest.mark.parametrize("shape", [(1,), (31, 33), (64, 64)])
def test_the_kernel_matches_torch_in_float64(shape, reach):
    torch.manual_seed(0)
    base, log_gain = torch.rand(shape).round(decimals=1), reach * (2 * torch.rand(shape) - 1)
    found = values_and_derivatives(base, nn.Parameter(log_gain))
    expected = values_and_derivatives(base.double(), nn.Parameter(log_gain.double()))
    assert type(found[0].grad_fn) is not type(expected[0].grad_fn)
    for ours, theirs, roundings in zip(found, expected, (2, 5, 6), strict=True):
        torch.testing.assert_close(ours.double(), theirs, rtol=roundings * 2.0**-23, atol=0)


def test_a_gain_of_one_changes_no_bit_and_nan_is_not_hidden():
    base, log_gain = torch.rand(100), nn.Parameter(torch.zeros(100))
    assert torch.equal(amplified(base, log_gain), base)
    log_gain.data[70] = math.nan
    assert amplified(base, log_gain).isnan().nonzero().tolist() == [[70]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("trace", [torch.jit.trace, lambda layer, t: make_fx(layer)(t)])
def test_a_trace_follows_later_changes_of_the_gain(trace):
    layer, t = SpikeLayer(6, 3, deadline=9.0), torch.rand(2, 6)
    traced = trace(layer, t)
    layer.weight_exponent.data.normal_()
    torch.testing.assert_close(traced(t), layer(t))
