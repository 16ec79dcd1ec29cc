"""Small float64 torch modules: some for each operation, and random acyclic graphs of them all."""

import math
import operator
from contextlib import suppress
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import firstspike as fs


class Net(nn.Module):
    """`function(x, *parts)`"""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


class Maker:
    """Seeded layers and points. If `coarse`, all numbers are halves, so that boundaries often coincide.

    Values are multiplied by `unit`, which changes no region but by rounding.
    """

    def __init__(self, seed, coarse=False, unit=1.0):
        self.rng, self.coarse, self.unit = np.random.default_rng(seed), coarse, unit

    def numbers(self, low, high, *shape):
        values = self.rng.uniform(low, high, shape)
        return torch.tensor(np.round(2 * values) / 2 + 0.0 if self.coarse else values)

    def values(self, low, high, *shape):
        return self.numbers(low, high, *shape) * self.unit

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def weighted(self, layer):
        layer.weight.data = self.numbers(-1.5, 1.5, *layer.weight.shape)
        if getattr(layer, "bias", None) is not None:
            layer.bias.data = self.values(-1, 1, *layer.bias.shape)
        return layer

    def linear(self, *sizes, **options):
        return self.weighted(nn.Linear(*sizes, **options))

    def conv1d(self, *sizes, **options):
        return self.weighted(nn.Conv1d(*sizes, **options))

    def conv2d(self, *sizes, **options):
        return self.weighted(nn.Conv2d(*sizes, **options))

    def norm(self, channels, kind=nn.BatchNorm2d):
        layer = self.weighted(kind(channels, eps=0.125).double())
        layer.running_mean = self.values(-1, 1, channels)
        layer.running_var = 16 ** self.numbers(-0.5, 0.5, channels) - layer.eps
        return layer

    def spike(self, inputs, units, signed=False, deadline=None, delays=False, sparse=False):
        weight = self.numbers(-1.25 if signed else 0.5, 2, units, inputs)
        weight *= torch.tensor(self.rng.random(weight.shape) > 0.4 * sparse)
        delay = self.values(0, 1, units, inputs) if delays else None
        deadline = None if deadline is None else deadline * self.unit
        return fs.SpikeLayer.from_values(weight, self.values(0.5, 2, units), delay, deadline)

    def spike_conv(self, inputs, units, kernel, signed=False, deadline=None, delays=False, **layout):
        dense = self.spike(inputs * math.prod(kernel), units, signed, deadline, delays)
        weight, delay = (
            None if one is None else one.detach().reshape(units, inputs, *kernel)
            for one in (dense.weight, dense.delay)
        )
        kind = fs.SpikeConv1d if len(kernel) == 1 else fs.SpikeConv2d
        return kind.from_values(weight, dense.threshold.detach(), delay, dense.deadline, **layout)

    def latency(self, inputs, pixels=False, **options):
        low = self.values(-1, 0.5, inputs) * (not pixels)
        spans = torch.full_like(low, self.unit) if pixels else self.values(0.5, 2, inputs)
        return fs.LatencyCode(low, low + spans, **options)

    def frame(self, shape, blank=False):
        """An origin and two directions, flat. If `blank`, most inputs have one value all over the plane."""
        size = math.prod(shape)
        while True:
            frame = self.values(-1.5, 1.5, 3, size).numpy()
            if blank:
                background = self.rng.permutation(size)[max(2, size // 3) :]
                frame[:, background] = [[self.pick(0, 0, 0.5, -1) * self.unit], [0], [0]]
            if np.linalg.matrix_rank(frame[1:]) == 2:
                return frame


def chain(*layers):
    return nn.Sequential(*(one if isinstance(one, nn.Module) else Net(one) for one in layers))


def between(m, kink):
    return (3,), chain(m.linear(3, 4), kink, m.linear(4, 2), kink, m.linear(2, 3))


def after_image(m, shape, *layers):
    """These layers on an image, and then one that depends on all of their outputs."""
    body = chain(*layers, nn.Flatten()).eval()
    outputs = body(torch.zeros(1, *shape, dtype=torch.float64)).numel()
    return shape, chain(*body, m.linear(outputs, 2), nn.ReLU(), m.linear(2, 3))


def often_silent(m):
    """Each neuron fires only where its excitation comes well before its inhibition."""
    weight = m.numbers(1, 2, 3, 1) * torch.tensor([[1, -2, 0], [0, 1, -1], [-2, 0.5, 1]])
    return fs.SpikeLayer.from_values(weight, m.values(0.5, 1, 3))


def fan(m, inputs=20):
    """Two maxima of planes through one point. In another unit they are also rounded one by one."""
    layer = m.linear(2, inputs)
    layer.bias.data = -layer.weight.data @ m.values(-0.5, 0.5, 2)
    factors = torch.tensor(m.rng.choice([1, 3, 0.1, 0.7], (inputs, 1))) ** (m.unit != 1)
    layer.weight.data = layer.weight.data * factors * (1 / factors)
    return (2,), chain(layer, lambda x: torch.stack([x.amax(1), x.flip(1).amax(1)], 1))


class Block(nn.Module):
    def __init__(self, m, inputs, channels, stride):
        super().__init__()
        self.first, self.first_norm = m.conv2d(inputs, channels, 3, stride, 1, bias=False), m.norm(channels)
        self.second, self.second_norm = m.conv2d(channels, channels, 3, 1, 1, bias=False), m.norm(channels)
        self.shortcut = nn.Identity() if stride == 1 else m.conv2d(inputs, channels, 1, stride)

    def forward(self, x):
        inner = functional.relu(self.first_norm(self.first(x)))
        return functional.relu(self.second_norm(self.second(inner)) + self.shortcut(x))


MODELS = {
    "linear-on-rows": lambda m: after_image(m, (2, 2), m.linear(2, 3), nn.ReLU()),
    "conv1d": lambda m: after_image(m, (2, 5), m.conv1d(2, 2, 3, stride=2, padding=1), nn.ReLU()),
    "conv1d-dilated": lambda m: after_image(m, (2, 4), m.conv1d(2, 4, 2, dilation=2, groups=2), nn.ReLU()),
    "conv2d": lambda m: after_image(m, (1, 3, 4), m.conv2d(1, 2, (2, 3), (1, 2), (0, 1)), nn.ReLU()),
    "conv2d-groups": lambda m: after_image(m, (2, 3, 2), m.conv2d(2, 2, 2, 2, 1, (1, 2), 2), nn.ReLU()),
    "conv2d-wide": lambda m: after_image(m, (1, 2, 3), nn.ReLU(), m.conv2d(1, 5, 2), m.conv2d(5, 1, 1)),
    "batch-norm": lambda m: after_image(
        m, (2, 1, 2), m.norm(2), nn.ReLU(), m.norm(2), m.conv2d(2, 2, 1), m.norm(2), nn.ReLU()
    ),
    "average": lambda m: after_image(m, (1, 3, 3), nn.AvgPool2d(3, 2, 1), nn.Hardtanh(0, 0.5)),
    "average-of-the-image": lambda m: after_image(
        m, (1, 4, 3), nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False), nn.ReLU()
    ),
    "adaptive-average": lambda m: after_image(m, (1, 2, 5), nn.AdaptiveAvgPool2d((1, 3)), nn.Hardtanh(0, 1)),
    "sums": lambda m: between(m, Net(lambda x: 2 * x.relu() - x.flip(1).abs() + x.mean(1, keepdim=True) / 4)),
    "concatenation": lambda m: after_image(
        m, (3,), Net(lambda x, f: torch.cat([f(x).relu(), x, x[:, :1]], 1), m.linear(3, 2)), nn.ReLU()
    ),
    "indexing": lambda m: after_image(m, (2, 3), lambda x: x.transpose(1, 2)[:, [2, 0, 0], 1:], nn.ReLU()),
    "constant-padding": lambda m: after_image(
        m, (1, 4), lambda x: functional.pad(x, (1, 2), value=0.5), nn.MaxPool1d(2), nn.Hardtanh(-0.5, 0.5)
    ),
    "only-selects": lambda m: ((2, 2), chain(lambda x: x.flatten(1)[:, [3, 0, 0]])),
    "leaky": lambda m: between(m, nn.LeakyReLU(0.25)),
    "leaky-negative": lambda m: between(m, nn.LeakyReLU(-0.5)),
    "leaky-zero": lambda m: between(m, nn.LeakyReLU(0.0)),
    "leaky-one": lambda m: between(m, nn.LeakyReLU(1.0)),
    "prelu": lambda m: after_image(m, (1, 3), m.conv1d(1, 3, 2), m.weighted(nn.PReLU(3))),
    "abs": lambda m: between(m, torch.abs),
    "hardtanh": lambda m: between(m, nn.Hardtanh()),
    "relu6": lambda m: between(m, chain(lambda x: 4 * x, nn.ReLU6(), lambda x: x / 4)),
    "hardsigmoid": lambda m: between(m, chain(lambda x: 4 * x, nn.Hardsigmoid())),
    "clamp-below": lambda m: between(m, lambda x: x.clamp(min=-0.5)),
    "clamp-above": lambda m: between(m, lambda x: x.clamp(max=0.5)),
    "clamp-to-a-point": lambda m: between(m, lambda x: x + x.clamp(0.5, 0.5)),
    "clamp-crossed": lambda m: between(m, lambda x: x + x.clamp(1, 0.5)),
    "max-pool": lambda m: after_image(m, (1, 2, 4), nn.MaxPool2d(2)),
    "max-pool-overlapping": lambda m: after_image(m, (1, 2, 3), nn.MaxPool2d(3, (2, 1), 1)),
    "max-pool-ceil": lambda m: after_image(m, (1, 3, 3), nn.MaxPool2d(2, ceil_mode=True)),
    "max-pool-dilated": lambda m: after_image(m, (1, 6), nn.MaxPool1d(2, 2, 1, dilation=2)),
    "adaptive-max-pool": lambda m: after_image(m, (1, 5), nn.AdaptiveMaxPool1d(2)),
    "pool-of-zeros": lambda m: after_image(m, (1, 2, 4), lambda x: x - 0.5, nn.ReLU(), nn.MaxPool2d(2)),
    "maximum": lambda m: between(m, lambda x: torch.maximum(x, -x.flip(1))),
    "minimum": lambda m: between(m, lambda x: torch.minimum(x, torch.tensor(0.5, dtype=torch.float64))),
    "least-of-twins": lambda m: after_image(m, (3,), lambda x: x[:, [2, 0, 1, 0, 2]].amin(1, keepdim=True)),
    "spikes-on-rows": lambda m: after_image(m, (1, 3), m.conv1d(1, 2, 2), nn.LeakyReLU(0.5), m.spike(2, 2)),
    "repeats-to-spikes": lambda m: ((2,), chain(lambda x: x[:, [0, 1] * 5], m.spike(10, 1, delays=True))),
    "pooled-spikes": lambda m: (
        (3,),
        chain(m.spike(3, 4, delays=True), lambda x: x.reshape(-1, 2, 2).amin(2), m.spike(2, 2)),
    ),
    "signed-among-kinks": lambda m: after_image(
        m, (3,), torch.abs, m.spike(3, 2, True, 3), nn.Hardtanh(1, 2)
    ),
    "clamped-silence": lambda m: after_image(m, (3,), often_silent(m), lambda x: x.clamp(0, 2)),
    "first-of-silence": lambda m: ((3,), chain(often_silent(m), lambda x: torch.minimum(x, x.flip(1)))),
    "last-of-silence": lambda m: (
        (3,),
        chain(often_silent(m), nn.ReLU(), lambda x: torch.maximum(x[:, :2], x[:, 1:]), m.spike(2, 2)),
    ),
    "skip-around-spikes": lambda m: after_image(m, (3,), Net(lambda x, f: f(x) - x, m.spike(3, 3))),
    "skip-between-spikes": lambda m: (
        (3,),
        Net(lambda x, f, g: g(torch.cat([f(x), x[:, 1:]], 1)), often_silent(m), m.spike(5, 2)),
    ),
    "latency": lambda m: ((3,), chain(m.latency(3), m.spike(3, 2), m.spike(2, 2))),
    "latency-of-a-table": lambda m: after_image(
        m, (2,), m.latency(2, zero_spikes=True, reference=True), m.spike(3, 2, delays=True)
    ),
    "latency-of-rows": lambda m: (
        (2, 2),
        chain(
            m.linear(2, 2), m.latency(2, reference=True), fs.SpikeDropout(), m.spike(3, 2, True), nn.Flatten()
        ),
    ),
    "spike-conv1d": lambda m: (
        (1, 3),
        chain(
            m.spike_conv(1, 2, (2,), delays=True, stride=2, padding=2), m.spike_conv(2, 1, (2,), dilation=2)
        ),
    ),
    "all-spiking": lambda m: (
        (4,),
        chain(
            *(
                m.latency(4, pixels=True),
                nn.Unflatten(1, (1, 2, 2)),
                m.spike_conv(1, 2, (2, 2), True, padding=(1, 0)),
            ),
            *(fs.FirstSpikePool2d((2, 1), 1), nn.Flatten(), m.spike(4, 2, True)),
        ),
    ),
    "residual": lambda m: (
        (1, 2, 2),
        chain(Block(m, 1, 1, 1), Block(m, 1, 2, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), m.linear(2, 3)),
    ),
    "convolutional": lambda m: after_image(
        m, (1, 3, 4), m.conv2d(1, 2, 2), nn.ReLU(), nn.MaxPool2d(2, 1), m.conv2d(2, 2, (1, 2)), nn.ReLU()
    ),
}
"""From a `Maker` to the shape of an input and a module."""


def random_model(m, steps, units=4):
    """As in `MODELS`. Each step reads earlier values, flat; what no step reads is an output."""
    sizes, silent, wiring, parts = [int(m.rng.integers(2, units + 2))], [False], [], []
    while len(parts) < steps:
        reads = [len(sizes) - 1 if m.rng.random() < 0.7 else int(m.rng.integers(len(sizes)))]
        join = m.pick(None, None, None, None, None, *JOINS)
        reads += [int(m.rng.integers(len(sizes)))] * (join is not None)
        size = sizes[reads[0]] + (sizes[reads[1]] if join is concatenated else 0)
        part, arithmetic, may_be_silent = random_step(m, size, units)
        hears_silence = any(silent[source] for source in reads)
        if hears_silence and (arithmetic or join in (operator.add, operator.sub)):
            continue
        if join is not None:
            # The second is repeated or cut to fit the first.
            places = (np.arange(sizes[reads[join is concatenated]]) % sizes[reads[1]]).tolist()
            join = partial(lambda join, places, x, y: join(x, y[:, places]), join, places)
        sizes.append(part.eval()(torch.zeros(1, size, dtype=torch.float64)).numel())
        silent.append(hears_silence if may_be_silent is None else may_be_silent)
        wiring.append((join, reads))
        parts.append(part)

    def forward(x, *parts):
        values = [x]
        for part, (join, reads) in zip(parts, wiring, strict=True):
            values.append(part(join(*(values[k] for k in reads)) if join else values[reads[0]]))
        read = {k for _, reads in wiring for k in reads}
        return torch.cat([value for k, value in enumerate(values) if k not in read], 1)

    return (sizes[0],), Net(forward, *parts)


def random_spiking_model(m, coded):
    """As in `MODELS`: convolutions, poolings and dense layers on spike times, or on a latency code."""
    shape = m.pick((1, 1, 2), (1, 1, 3), (1, 2, 2), (2, 1, 2), (1, 2, 3), (1, 3, 3))
    signed, size = m.pick(False, True, True), math.prod(shape)
    layers = [m.latency(size, m.pick(False, True), zero_spikes=m.pick(False, False, True))] * coded
    layers.append(nn.Unflatten(1, shape))

    def options():
        return {
            "signed": signed,
            "deadline": m.pick(None, None, None, 3),
            "delays": m.pick(False, False, True),
        }

    for _ in range(m.pick(1, 2, 2, 3)):
        kernel, stride, dilation = (
            (m.pick(1, 2, *more), m.pick(1, 2, *more)) for more in ([2, 3], [1], [1, 1])
        )
        layout = {"stride": stride, "padding": (m.pick(0, 1), m.pick(0, 1, 2)), "dilation": dilation}
        layer = m.spike_conv(shape[0], m.pick(1, 2), kernel, **options(), **layout)
        layer = m.pick(layer, layer, fs.FirstSpikePool2d(kernel, stride))
        with suppress(ValueError):
            if (result := layer(torch.zeros(1, *shape, dtype=torch.float64))).numel() <= 10:
                layers, shape = [*layers, layer], result.shape[1:]
    return (size,), chain(*layers, nn.Flatten(), m.spike(math.prod(shape), 2, **options()))


def concatenated(x, y):
    return torch.cat([x, y], 1)


JOINS = concatenated, operator.add, operator.sub, torch.maximum, torch.minimum


def random_step(m, size, units):
    """A module on `size` values, whether it refuses silence, and whether it gives any (None: as it gets)."""
    width, (low, high) = int(m.rng.integers(1, units + 1)), sorted(m.values(-1.5, 2, 2).tolist())
    channels = 2 if size % 2 == 0 and m.pick(False, True) else 1
    taps = min(m.pick(2, 3, 4), size // channels)
    window = taps, m.pick(1, 2), m.pick(0, taps // 2)

    def by_channel(layer):
        return chain(lambda x: x.reshape(-1, channels, size // channels), layer, nn.Flatten())

    match m.pick("linear", "linear", "affine", "kink", "kink", "clamp", "pool", "moved", "spike", "spike"):
        case "linear":
            return m.linear(size, max(width, 2), bias=m.pick(True, True, False)), True, False
        case "affine":
            layer = m.pick(
                m.conv1d(channels, channels * m.pick(1, 2), *window, groups=m.pick(1, channels)),
                m.linear(size // channels, 2),
                m.norm(channels, nn.BatchNorm1d),
                nn.AvgPool1d(*window, m.pick(False, True), m.pick(False, True)),
                nn.AdaptiveAvgPool1d(width),
                Net(lambda x: low - 2 * x),
            )
            return by_channel(layer), True, False
        case "kink":
            leaky = nn.LeakyReLU(m.numbers(-1, 1.5).item())
            kink = m.pick(nn.ReLU(), nn.ReLU(), leaky, Net(torch.abs), m.weighted(nn.PReLU(channels)))
            return by_channel(kink), False, None
        case "clamp":
            ends = m.pick((low, high), (low, high), (low, None), (None, high))
            return Net(lambda x: x.clamp(*ends)), False, None if ends[1] is None else False
        case "pool":
            pool = nn.MaxPool1d(*window, ceil_mode=m.pick(False, True))
            return by_channel(m.pick(pool, pool, Net(lambda x: x.amin(2)))), False, None
        case "moved":
            places = [*m.rng.permutation(size).tolist(), int(m.rng.integers(size))]
            moves = lambda x: x[:, places], lambda x: functional.pad(x, (1, 0), value=low)
            return Net(m.pick(*moves)), False, None
    signed, sparse, deadline = m.pick(False, True), m.pick(False, False, True), m.pick(None, None, 1.5, 3)
    layer = m.spike(
        size // channels, max(width // channels, 1), signed, deadline, m.pick(False, True), sparse
    )
    return by_channel(layer), False, False if deadline else True if signed or sparse else None
