"""Certificates for any module, held against jitter that is added in the module itself."""

import math

import pytest
import torch
from models import Net, chain
from torch import nn
from torch.nn import functional

import firstspike as fs
from firstspike.deploy import certify, count_spikes, find_counterexamples, jitter_radius
from firstspike.network import Legend, set_legend

RACE = fs.SpikeLayer.from_values(torch.eye(3).double(), [1, 1, 1])


class Spikes(nn.Identity):
    """Marks where a test's module makes input spikes."""


def graph():
    return fs.SpikeGraph(3, [(0, 4), (1, 4), (4, 3), (2, 3), (2, 5), (0, 5)], [3, 5])


def skips(x, mark, first, second, head):
    t = mark(x)
    return head(second(torch.cat([first(t), t], 1)) + t)


def branches(x, encode, left, right, one, other):
    own = left(x)
    return torch.minimum(one(own), other(right(encode(own).abs())) + 0.25)


def modules():
    spike, linear, conv = fs.SpikeLayer, nn.Linear, nn.Conv2d
    image = [conv(1, 2, 3), nn.BatchNorm2d(2), nn.LeakyReLU(0.2), nn.MaxPool2d(2), nn.Flatten()]
    maps = [lambda t: t.view(-1, 1, 3, 3), conv(1, 2, 2, padding=1)]
    return {
        "convolution before": (
            (1, 6, 6),
            chain(*image, Spikes(), spike(8, 5), linear(5, 3), nn.LogSoftmax(1)),
        ),
        "convolution between": (
            (4,),
            chain(Spikes(), spike(4, 9), *maps, nn.PReLU(2, -2), nn.MaxPool2d(2), nn.Flatten(), spike(8, 3)),
        ),
        "convolution after": (
            (4,),
            chain(Spikes(), spike(4, 9, delays=True), *maps, nn.AvgPool2d(2), nn.Flatten(), linear(8, 3)),
        ),
        "kinks after": (
            (3,),
            chain(Spikes(), spike(3, 4), linear(4, 3), torch.abs, nn.LeakyReLU(3), lambda t: t.clamp(0.1, 3)),
        ),
        "skips": ((3,), Net(skips, Spikes(), spike(3, 2), spike(5, 3), linear(3, 3))),
        "shared": (
            (3,),
            chain(Spikes(), Net(lambda t, f, g: torch.cat([f(t), g(t)], 1), spike(3, 2), spike(3, 2))),
        ),
        "branches": ((3,), Net(branches, linear(3, 4), Spikes(), Spikes(), spike(3, 3), spike(4, 3))),
        "rows": ((2, 3), chain(Spikes(), spike(3, 3), lambda t: t.amin(1))),
        "graph on rows": ((2, 3), chain(Spikes(), graph(), nn.Flatten())),
        "one layer twice": ((3,), chain(Spikes(), Net(lambda t, f: f(f(t) * 2 - t), spike(3, 3)))),
        "times beside scores": (
            (3,),
            chain(Spikes(), spike(3, 2), Net(lambda t, f: torch.cat([t, f(t) + 1], 1), linear(2, 2))),
        ),
    }


def run(network, x, shifts=None, neuron_shifts=()):
    """The outputs, where each function gives the shift of the next marked spikes or spiking layer."""
    hooks = [
        module.register_forward_hook(lambda _, __, t, move=move: t + move(t).reshape(t.shape).to(t.dtype))
        for module in network.modules()
        for kind, move in ((Spikes, shifts), (fs.SpikeLayer, neuron_shifts))
        if move and isinstance(module, kind)
    ]
    try:
        return network(x).flatten(1)
    finally:
        for hook in hooks:
            hook.remove()


def in_turn(shifts):
    left = [torch.cat(shifts, 1)]

    def take(t):
        own, left[0] = left[0][:, : t[0].numel()], left[0][:, t[0].numel() :]
        return own

    return take


@pytest.mark.parametrize(
    ("dtype", "every_neuron"), [(torch.float64, False), (torch.float32, True), (torch.float16, False)]
)
@pytest.mark.parametrize("name", modules())
@torch.no_grad()
def test_the_bracket_holds_in_the_module(name, dtype, every_neuron):
    shape, network = modules()[name]
    network, x = network.eval().to(dtype), torch.randn(24, *shape).to(dtype)
    # A hook cannot reach the neurons inside a graph.
    options = {"decision": "smallest", "every_neuron": every_neuron and name != "graph on rows"}
    radius, found = jitter_radius(network, x, **options), find_counterexamples(network, x, steps=6, **options)
    clean, held, broken = run(network, x).argmin(1), radius > 0, found.radius.isfinite()
    assert (held & broken).sum() >= 6
    assert (found.radius > radius)[broken].all()
    own = in_turn(found.neuron_shifts) if options["every_neuron"] else None
    assert torch.equal(run(network, x, in_turn([found.shifts]), own).argmin(1) != clean, broken)

    # Many corners at once, of which the first lies towards the counter-example.
    tries = 64

    def corners(shifts):
        signs = torch.randn(tries, *shifts.shape).sign()
        signs[0] = shifts.sign()
        return (signs * radius.nan_to_num(posinf=9)[:, None]).flatten(0, 1)

    own = in_turn([*map(corners, found.neuron_shifts)]) if options["every_neuron"] else None
    moved = run(network, torch.cat([x] * tries), in_turn([corners(found.shifts)]), own)
    assert (moved.argmin(1).view(tries, -1) == clean)[:, held].all()


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda t, f: f(t) + t, 0.5),
        (lambda t, f: f(t) + 2 * t.flip(1).flip(1), 0.5),
        (lambda t, f: f(2 * t) + t, 1.5),  # Only the doubled values are spikes.
        (lambda t, f: f(t) + f(2 * t), 0.375),  # Those move with `t`, and by themselves.
        (lambda t, f: f(t[:, [0, 1, 1]]), 0.5),
        (lambda t, f: f(t).softmax(1), 0.5),
    ],
)
def test_a_spike_moves_for_all_that_read_it(function, expected):
    arguments = Net(function, RACE), [0.0, 1.0, 5.0], "smallest"
    assert float(jitter_radius(*arguments)) == pytest.approx(expected, rel=1e-5)
    assert expected <= find_counterexamples(*arguments).radius < 1.01 * expected


def test_a_spike_that_comes_twice_has_its_shift_twice():
    found = find_counterexamples(chain(lambda t: t[:, [1, 1, 0]], RACE), [0.0, 1.0])
    assert found.shifts.tolist() == pytest.approx([-0.5, -0.5, 0.5], rel=0.01)


def test_each_row_has_its_own_neurons():
    skipping = fs.SpikeGraph(2, [(0, 3), (3, 2), (1, 4)], [2, 4], weight=[1] * 3, threshold=[1] * 3)
    network, x = chain(skipping.double(), lambda t: t[:, 1]), [[[9.0, 9.0], [0.0, 2.0]]]
    (shifts,) = find_counterexamples(network, x, every_neuron=True).neuron_shifts
    assert shifts[0].tolist() == pytest.approx([0, 0, 0, 0.2, 0.2, -0.2], rel=0.01)
    count = count_spikes(network, [[[0, math.inf], [0, 0]]])
    assert (count.neurons, count.early) == ((4, 2), (3, 2))


def test_silence_passes_pooling_and_clamps():
    network = chain(RACE, lambda t: torch.minimum(t[:, :2], t[:, 1:]).clamp(max=4))
    x = [[0, math.inf, math.inf], [0, math.inf, 1], [math.inf] * 3]
    assert jitter_radius(network, x).tolist() == pytest.approx([3, 0.5, 0], rel=1e-5)


def test_the_default_decision_is_the_networks_own():
    x, network = (
        [[0.0, 1.0, 1.2]],
        nn.Sequential(RACE, fs.network.Rescale(torch.ones(3), torch.ones(3)).double()),
    )
    assert certify(network, x, [2]).decision == "largest"
    assert certify(chain(RACE, lambda t: t[:, :2]), x, [0]).decision == "first"
    set_legend(network, Legend(decision="smallest"))
    for decision, expected in ((None, 0.5), ("order", 0.1)):
        result = certify(network, x, [0], decision)
        assert (result.decision, *result.certified) == (decision or "smallest", pytest.approx(expected))


def test_a_large_last_convolution_stays_a_convolution():
    spread = lambda t: functional.conv1d(t.repeat(1, 20_000)[:, None], torch.ones(1, 1, 1).double())  # noqa: E731
    network = chain(RACE, spread, lambda t: t.flatten(1) + 9 * (torch.arange(60_000) > 2))
    assert float(jitter_radius(network, [0.0, 1.0, 5.0], "smallest")) == pytest.approx(0.5, rel=1e-5)


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (
            chain(RACE, lambda t: t.repeat(1, 2).view(-1, 3, 2).softmax(1)),
            r"\(softmax\) takes .* groups of 3",
        ),
        (chain(RACE, nn.GELU()), "(?i)gelu"),
    ],
)
def test_what_cannot_be_proved_is_refused_by_name(network, cause):
    with pytest.raises(ValueError, match=cause):
        jitter_radius(network, [0.0, 1.0, 2.0])
