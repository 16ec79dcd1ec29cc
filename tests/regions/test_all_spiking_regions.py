"""Spikes that never come, and networks too large for the brute force of test_operations.py."""

import json
import math

import numpy as np
import pytest
import torch
from agreement import assert_same_line, assert_same_plane
from models import Maker, chain
from torch import nn

import firstspike as fs
from firstspike import regions
from firstspike._graph.slices import restrict
from firstspike.network import Network, describe
from firstspike.regions._engines.assembly import assemble
from firstspike.regions._limits import cost_of_a_cell

NEVER, BOX = math.inf, [[-0.5, 0.5], [-0.5, 0.5]]


def classifier(size):
    code = fs.LatencyCode(torch.zeros(size * size), torch.ones(size * size))
    convolved = nn.Unflatten(1, (1, size, size)), fs.SpikeConv2d(1, 2, 3, padding=1, signed=True)
    last = fs.SpikeLayer(size * size // 2, 10, signed=True)
    return Network(code, *convolved, fs.FirstSpikePool2d(2), nn.Flatten(), last).double()


@pytest.mark.parametrize("exact", [False, True])
def test_a_pixel_is_silent_up_to_zero_and_spikes_first_from_one(exact):
    code = fs.LatencyCode([0, 0, 0], [1, 1, 1])
    found = regions.line(code, [-1, 0, 1], [3, 0, 1], exact=exact)
    assert found.breakpoints.tolist() == [0.25, 0.5]
    assert [found.pattern(k)[0].tolist() for k in range(3)] == [[0, 0, 1], [1, 0, 1], [2, 0, 1]]
    assert [found.affine_map(k).bias.tolist() for k in range(3)] == [[t, NEVER, 1] for t in (NEVER, 1, 0)]


def test_the_ends_of_a_code_are_exact():
    found = regions.line(fs.LatencyCode([0.1], [0.7]), [0.1], [0.7], exact=True)
    assert (found.count, found.pattern(0)[0].tolist()) == (1, [1])


@pytest.mark.parametrize("unit", [1e-9, 7e6 / 3])
@pytest.mark.parametrize("seed", range(3))
def test_the_unit_of_the_coded_values_changes_no_region(seed, unit):
    def found(unit, exact):
        m = Maker(seed, coarse=True, unit=unit)
        code, (origin, u, v) = m.latency(4), m.frame((4,))
        m.unit = 1
        network = chain(code, m.spike(4, 2, signed=True))
        line = regions.line(network, origin - u, origin + v, exact=exact)
        return line, regions.plane(network, origin, u, v, BOX, exact=exact)

    (line, plane), (true_line, true_plane) = found(unit, False), found(1, True)
    assert_same_line(line, true_line)
    assert_same_plane(plane, true_plane)


def test_a_line_between_images_has_the_patterns_of_the_forward_pass():
    network, (start, end) = classifier(6), (2 * torch.rand(2, 36, dtype=torch.float64) - 1).clamp(min=0)
    found = regions.line(network, start, end)
    edges = torch.tensor([0, *found.breakpoints, 1])
    x = start + (edges[:-1] + edges[1:])[:, None] / 2 * (end - start)
    sets, outputs = fs.causal_sets(network, x), network(x).detach().numpy()
    assert found.count > 50
    for piece in range(0, len(x), 10):
        _, convolved, _, last = found.pattern(piece)
        assert np.array_equal(convolved, sets[0][piece])
        assert np.array_equal(last, sets[1][piece])
        weight, bias = found.affine_map(piece)
        np.testing.assert_allclose(weight @ x[piece].numpy() + bias, outputs[piece], atol=1e-9)
    hit = found.region_of_piece[np.searchsorted(found.breakpoints, np.linspace(0.01, 0.99, 301))]
    assert regions.sampled(
        network, *start + torch.tensor([[0.01], [0.99]]).double() * (end - start), 300
    ).count == len(set(hit))


def test_the_engines_hold_no_kernel_for_each_position():
    def numbers(size):
        network = describe(fs.SpikeConv2d(2, 3, 3, padding=1, delays=True), (2, size, size))
        origin, *directions = np.random.default_rng(0).random((3, network.inputs))
        return assemble(restrict(network, origin, np.array(directions)))[0].numbers.size

    assert numbers(4) == numbers(12)


def test_a_costly_network_is_refused_with_a_domain_that_works(lower_limit):
    network, (first, second, third) = classifier(8), torch.rand(3, 64, dtype=torch.float64)
    synapses = cost_of_a_cell(describe(network))
    lower_limit("line", work=100 * synapses)
    lower_limit("plane", work=300 * synapses)
    with pytest.raises(ValueError, match=r" 100\b.*; take a segment about") as refusal:
        regions.line(network, first, second)
    share = float(str(refusal.value).partition("segment about ")[2].split()[0])
    assert 10 < regions.line(network, first, first + share * (second - first)).count < 200
    with pytest.raises(ValueError, match=r" 300\b.*; count them without polygons") as refusal:
        regions.plane_through(network, first, second, third)
    window, box = regions.frame_through(first, second, third), str(refusal.value).partition("such as ")[2]
    assert 1 < regions.plane(network, window.origin, window.u, window.v, json.loads(box)).count < 600


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("tau", [math.inf, 4.0])
def test_an_input_that_never_spikes_is_as_good_as_none(tau, signed, exact):
    m, heard = Maker(1), [0, 2, 3]
    first, last = m.spike(5, 3, signed, delays=True), m.spike(3, 2)
    whole, without = (
        chain(
            fs.SpikeLayer.from_values(
                first.weight[:, kept], first.threshold, first.delay[:, kept], tau_mem=tau
            ),
            fs.SpikeLayer.from_values(last.weight, last.threshold, tau_mem=tau),
        )
        for kept in (range(5), heard)
    )
    options = {"coordinates": "time" if tau == math.inf else "exponential"}
    offset = 1e9 * (tau == math.inf)
    samples = 1 + np.random.default_rng(0).random((3, 5)) + 4 * np.eye(5)[heard] + offset
    samples[:, [1, 4]] = NEVER

    def both(function, count, **more):
        return [
            function(network, *points[:count], **options, **more)
            for network, points in ((whole, samples), (without, samples[:, heard]))
        ]

    assert_same_line(*both(regions.line, 2, exact=exact))
    found, expected = both(regions.plane_through, 3, exact=exact)
    assert found.count > 3
    np.testing.assert_allclose(np.sort(found.areas), np.sort(expected.areas), atol=1e-9)
    found, expected = both(regions.sampled, 2, intervals=50)
    assert found.count == expected.count
    found, expected = both(regions.around, 1)
    assert found.distance == pytest.approx(expected.distance)
    np.testing.assert_allclose(found.affine_map.weight, np.insert(expected.affine_map.weight, [1, 3], 0, 1))
    np.testing.assert_allclose(found.inequalities()[1], expected.inequalities()[1], atol=1e-5)


@pytest.mark.parametrize("exact", [False, True])
def test_no_input_at_all_spikes(exact):
    layer, silence = fs.SpikeLayer(2, 2), [NEVER, NEVER]
    found = regions.line(layer, silence, silence, exact=exact)
    assert (found.count, found.affine_map(0).bias.tolist()) == (1, silence)
    assert regions.sampled(layer, silence, silence).count == 1
    assert regions.around(layer, silence).distance == math.inf


def test_a_leaky_convolution_has_the_regions_of_its_rational_twin():
    m = Maker(2)
    values = m.numbers(-0.5, 2, 2, 1, 2, 2), m.numbers(0.5, 1, 2), m.numbers(0, 1, 2, 1, 2, 2)
    network = chain(fs.SpikeConv2d.from_values(*values, padding=1, tau_mem=2.0), fs.FirstSpikePool2d(2))
    ends, options = m.numbers(1, 4, 2, 1, 2, 3), {"coordinates": "exponential"}
    found = regions.line(network, *ends, **options)
    assert_same_line(found, regions.line(network, *ends, exact=True, **options))
    assert found.count >= regions.sampled(network, *ends, 2000, **options).count >= max(found.count - 2, 5)


SPIKING, AFFINE = fs.SpikeLayer(3, 2), nn.Linear(3, 2)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (regions.line, (SPIKING, [0, NEVER, 0], [1, 1, 1]), "input 1 never spikes in start but does in end"),
        (
            regions.sampled,
            (SPIKING, [0, 0, 0], [1, 1, NEVER]),
            "input 2 never spikes in end but does in start",
        ),
        (regions.line, (AFFINE, [0, NEVER, 0], [1, NEVER, 1]), r"\+inf as input 1.*layer 0 \(affine\)"),
        (regions.around, (AFFINE, [NEVER, 0, 0]), r"x has \+inf as input 0.*layer 0 \(affine\)"),
        (regions.around, (SPIKING, [math.nan, 0, 0]), "x holds NaN or -inf"),
        (
            regions.plane,
            (AFFINE, [NEVER, 0, 0], [0, 1, 0], [0, 0, 1], BOX),
            r"the plane has \+inf as input 0",
        ),
        (regions.plane, (SPIKING, [0, 0, 0], [NEVER, 1, 0], [0, 0, 1], BOX), "u holds infinity"),
        (regions.plane, (SPIKING, [NEVER, 0, 0], [1, 0, 0], [0, 0, 1], BOX), "among the inputs that spike"),
        (
            regions.plane_through,
            (SPIKING, *np.where(np.eye(3), NEVER, 0)),
            "never spikes in the first sample",
        ),
    ],
)
def test_silence_in_the_wrong_place_is_refused(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


def test_the_commands_take_data_with_missing_spikes(run, tmp_path):
    network, path, data = Maker(0).spike(4, 3), tmp_path / "a.json", tmp_path / "a.csv"
    fs.save(network, path)
    data.write_text("a,b,c,d\n0,1,,2\n2,0,1,-1\n1,3,0.5,0\n")
    samples = [[0, 1, NEVER, 2], [2, 0, NEVER, -1], [1, 3, NEVER, 0]]

    status, out, err = run("regions", "line", path, "--data", data, "--between", 0, 1, "--json")
    assert (status, json.loads(out)["mean"]) == (0, regions.line(network, *samples[:2]).count)
    assert "left silent in the others" in err
    files = [
        "--figure",
        tmp_path / "a.png",
        "--explorer",
        tmp_path / "a.html",
        "--export",
        tmp_path / "b.json",
    ]
    status, out, err = run("regions", "plane", path, "--data", data, "--through", 0, 1, 2, *files, "--json")
    assert (status, json.loads(out)["networks"][0]["count"]) == (
        0,
        regions.plane_through(network, *samples).count,
    )
    assert json.loads((tmp_path / "b.json").read_text())["origin"] == [0, 1, None, 2]
    _, out, _ = run("regions", "space", path, "--data", data, "--around", 0, "--json")
    assert json.loads(out)["nearest"][2] is None
    _, out, _ = run("regions", "line", path, "--start", "0,1,inf,2", "--end", "2,0,inf,-1", "--json")
    assert json.loads(out)["lines"][0]["start"] == [0, 1, None, 2]


def test_the_commands_take_a_saved_classifier(run, tmp_path):
    fs.save(network := classifier(8), path := tmp_path / "a.json")
    x = fs.lab.load_data("digits").test.x.flatten(1)
    status, out, _ = run("regions", "line", path, "--data", "digits", "--between", 0, 1, "--json")
    assert (status, json.loads(out)["mean"]) == (0, regions.line(network, *x[:2]).count)
    files = ["--figure", tmp_path / "a.png", "--color", "size", "--explorer", tmp_path / "a.html"]
    status, out, _ = run(
        "regions", "plane", path, "--data", "digits", "--box", "-1e-4,1e-4", *files, "--json"
    )
    assert status == 0
    assert json.loads(out)["networks"][0]["count"] > 1
