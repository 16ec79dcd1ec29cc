import math

import numpy as np
import pytest
import torch
from torch import nn

from firstspike import SpikeLayer
from firstspike.network import latency_code


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (torch.tensor([0.2, 0.8], dtype=torch.float64), torch.float64),
        (np.array([0.2, 0.8]), torch.float64),
        ([0.2, 0.8], torch.float64),
        (torch.tensor([0.2, 0.8]), torch.float32),
    ],
)
def test_times_keep_the_precision_of_the_values(values, dtype):
    expected = torch.tensor([4.0, 1.0], dtype=dtype)
    torch.testing.assert_close(latency_code(values, 5), expected, rtol=4 * torch.finfo(dtype).eps, atol=0)


def test_a_zero_never_spikes_unless_asked():
    assert latency_code([0, 1], 2).tolist() == [math.inf, 0]
    assert latency_code([0, 1], 2, zero_spikes=True).tolist() == [2, 0]


def test_gradients_pass_the_code_and_reach_a_convolution():
    convolution = nn.Conv2d(1, 2, 3)
    values = convolution(torch.randn(4, 1, 6, 6)).clamp(0, 1).flatten(1)
    assert (values == 0).any()
    SpikeLayer(32, 3)(latency_code(values)).sum().backward()
    assert convolution.weight.grad.isfinite().all()
    assert convolution.weight.grad.abs().min() > 0


@pytest.mark.parametrize(
    ("values", "duration", "message"),
    [([0, 255], 1, "255"), ([-0.1], 1, "from 0 to 1"), (math.nan, 1, "nan"), ([1], 0, "duration")],
)
def test_bad_arguments_are_named(values, duration, message):
    with pytest.raises(ValueError, match=message):
        latency_code(values, duration)
