import math

import numpy as np
import pytest
import torch
from torch import nn

import firstspike as fs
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


class Coded(nn.Module):
    def __init__(self, **options):
        super().__init__()
        weight, threshold = (
            torch.rand(6, 4).double(),
            torch.linspace(0.05, 0.6, 6) * options.get("duration", 1),
        )
        self.options, self.layer = options, SpikeLayer.from_values(weight, threshold, deadline=9.0)

    def forward(self, x):
        return self.layer(latency_code(x, **self.options).flatten(1))


@pytest.mark.parametrize(
    "options", [{}, {"zero_spikes": True}, {"duration": 0.3}, {"duration": 5, "zero_spikes": True}]
)
def test_a_module_that_calls_the_code_is_saved_and_mapped(options, tmp_path):
    network, x = Coded(**options).eval(), torch.rand(9, 2, 2, dtype=torch.float64)
    x[0, 0] = 0
    fs.save(network, tmp_path / "a.json")
    assert ("duration" in (tmp_path / "a.json").read_text()) == ("duration" in options)
    torch.testing.assert_close(fs.load(tmp_path / "a.json")(x.flatten(1)), network(x), rtol=1e-12, atol=0)
    times = latency_code(x[1:3].flatten(1), **options)
    expected = fs.regions.line(network.layer, *times).breakpoints
    assert len(expected)
    for exact in (False, True):
        np.testing.assert_allclose(fs.regions.line(network, x[1], x[2], exact=exact).breakpoints, expected)
    found = fs.regions.line(network, x[0], x[1])
    for k, share in enumerate((np.r_[0, found.breakpoints] + np.r_[found.breakpoints, 1]) / 2):
        point, (weight, bias) = x[0].lerp(x[1], share), found.affine_map(k)
        np.testing.assert_allclose(weight @ point.numpy().ravel() + bias, network(point[None])[0].detach())
    frame, box = (x[1].flatten() / 2 + 0.1, *torch.eye(4, dtype=torch.float64)[:2]), [[0, 0.4]] * 2
    start, *ends = (latency_code(frame[0] + 0.25 * one, **options) for one in (0, *frame[1:]))
    plain = fs.regions.plane(network.layer, start, *((end - start) * 4 for end in ends), box)
    np.testing.assert_allclose(sorted(fs.regions.plane(network, *frame, box).areas), sorted(plain.areas))


def test_the_code_compiles_whole_and_maps():
    network, x = Coded(duration=2.0), torch.rand(5, 4, dtype=torch.float64)
    torch.compiler.reset()
    for run in (
        torch.compile(network, fullgraph=True, backend="aot_eager"),
        lambda x: torch.vmap(network)(x[:, None])[:, 0],
    ):
        torch.testing.assert_close(run(x), network(x))
        with pytest.raises(ValueError, match="from 0 to 1"):
            run(x + 1)
