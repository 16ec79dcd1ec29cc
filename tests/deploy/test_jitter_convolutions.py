"""Certificates hold whichever algorithm computes a convolution."""

import itertools

import pytest
import torch
from torch import nn

import firstspike as fs
from firstspike._graph.evaluation import bounds, evaluate
from firstspike._graph.intervals import Arithmetic
from firstspike._graph.reading import read

FLOAT32, CPU = frozenset([torch.float32]), torch.device("cpu")


@pytest.fixture
def without_onednn(monkeypatch):
    """Torch then hands batches of 16 or more to NNPACK, which uses Winograd's method and FFTs."""
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)


def by_fft(layer, x):
    size = x.shape[2:]
    spectra = torch.fft.rfft2(x)[:, None] * torch.fft.rfft2(layer.weight, size).conj()
    height, width = (whole - taps + 1 for whole, taps in zip(size, layer.kernel_size, strict=True))
    return torch.fft.irfft2(spectra.sum(2), size)[..., :height, :width] + layer.bias[:, None, None]


def by_winograd(layer, x):
    """F(6 × 6, 3 × 3) on one tile, with the usual points and a last one at infinity."""
    points = torch.tensor([0, 1, -1, 2, -2, 0.5, -0.5], dtype=torch.float64)

    def powers(count):
        return torch.cat([points[:, None] ** torch.arange(count), torch.eye(count)[-1:]])

    out, kernel, image = (one.float() for one in (powers(6).T, powers(3), powers(8).inverse().T))
    products = (kernel @ layer.weight @ kernel.T) * (image @ x @ image.T)[:, None]
    return out @ products.sum(2) @ out.T + layer.bias[:, None, None]


def images_with_a_large_pixel(channels):
    x = torch.rand(64, channels, 8, 8)
    x.view(64, -1)[torch.arange(64), torch.randint(64 * channels, (64,))] = 1e5
    return x


@pytest.mark.parametrize("algorithm", [nn.Conv2d.forward, by_fft, by_winograd])
@pytest.mark.parametrize("channels", [1, 5])
@pytest.mark.usefixtures("without_onednn")
@torch.no_grad()
def test_the_intervals_hold_each_algorithm(algorithm, channels):
    torch.manual_seed(0)
    layer, x = nn.Conv2d(channels, 4, 3), images_with_a_large_pixel(channels)
    reading = read(layer, x.shape[1:])
    ends = x.flatten(1).double().expand(2, -1, -1)
    low, high = evaluate(reading, ends, lambda stage, x: bounds(stage, x, reading.arithmetic()))
    found = algorithm(layer, x).flatten(1)
    assert ((low <= found) & (found <= high)).all()
    assert low.isfinite().all()


@pytest.mark.parametrize("onednn_at_the_call", [False, True])
@torch.no_grad()
def test_a_far_pixel_that_can_flip_a_race_leaves_no_certificate(onednn_at_the_call, monkeypatch):
    torch.manual_seed(0)
    listens = torch.eye(36)[-2:]
    network = nn.Sequential(nn.Conv2d(1, 1, 3), nn.Flatten(), fs.SpikeLayer.from_values(listens, [1, 1]))
    x = torch.rand(200, 1, 8, 8)
    x[:100, 0, 1, 1] = 1e7
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", onednn_at_the_call)
    held = fs.jitter_radius(network.eval(), x) > 0
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    direct = network[1:](torch.conv2d(x.double(), network[0].weight.double())).argmin(1)
    flipped = torch.zeros_like(held)
    for algorithm in (nn.Conv2d.forward, by_fft, by_winograd):
        flipped |= network[1:](algorithm(network[0], x)).argmin(1) != direct
    assert flipped.any()
    assert not (held & flipped).any()
    assert held[100:].sum() > 90


def test_torch_sums_directly_where_the_bound_says_so():
    if Arithmetic.now(FLOAT32, CPU, convolves=True).winograd_taps:
        pytest.skip("this machine may use Winograd's method")
    torch.manual_seed(0)
    for batch, groups, taps, stride in itertools.product((1, 2, 16, 64), (1, 4), (1, 3, 5), (1, 2)):
        x, weight = torch.zeros(batch, 4, 12, 12), torch.rand(4, 4 // groups, taps, taps)
        x[..., 0, 0] = 1e7
        assert not torch.conv2d(x, weight, stride=stride, groups=groups)[..., 1:, 1:].any()


def test_an_ordinary_convolutional_network_keeps_its_radius():
    torch.manual_seed(0)
    features = nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3, groups=2), nn.ReLU(), nn.Flatten()
    network = nn.Sequential(*features, nn.Linear(256, 8), fs.SpikeLayer(8, 8), nn.Linear(8, 3)).eval()
    x = torch.rand(8, 1, 12, 12)
    least = 0.1 if Arithmetic.now(FLOAT32, CPU, convolves=True).winograd_taps else 0.98
    assert least < (fs.jitter_radius(network, x) / fs.jitter_radius(network.double(), x)).median() < 1


def test_each_setting_that_lowers_a_convolution_counts(monkeypatch):
    def factors(device):
        return Arithmetic.now(FLOAT32, torch.device(device), convolves=True).factors

    assert (factors("cpu"), factors("cuda")) == (None, torch.float16)
    monkeypatch.setenv("ONEDNN_DEFAULT_FPMATH_MODE", "TF32")
    assert factors("cpu") == torch.float16
    torch.backends.mkldnn.conv.fp32_precision = "bf16"
    try:
        assert factors("cpu") == torch.bfloat16
        assert Arithmetic.now(FLOAT32, CPU, convolves=False).factors is None
    finally:
        torch.backends.mkldnn.conv.fp32_precision = "none"
