"""A short run of the compiled kernels, each against a slow answer.

CI runs this file twice more: on the newest Python with bounds checking, and on the oldest Numba allowed.
"""

from functools import partial

import numba
import numpy as np
import pytest
import torch
from models import Net
from neuron.test_events import LEAKS, assert_equals_the_plain_layer, event_layer, gathered
from neuron.test_second_order import assert_same, signed_layer
from neuron.test_spike_times import times_and_gradients
from torch import nn

import firstspike as fs
from firstspike import order, regions
from firstspike._runtime import simd, simd_layout
from firstspike._runtime.compiled import subroutine
from firstspike.neuron import _reference as reference

INPUTS = 3


# Each takes `INPUTS` inputs. Some widths lie just past a multiple of the lanes.
NETWORKS = {
    "positive": lambda: [fs.SpikeLayer(INPUTS, 4), fs.SpikeLayer(4, 2)],
    "wide": lambda: [fs.SpikeLayer(INPUTS, 17)],
    "many-inputs": lambda: [nn.Linear(INPUTS, 17), fs.SpikeLayer(17, 2), nn.Linear(2, 2)],
    "delays": lambda: [fs.SpikeLayer(INPUTS, 3, delays=True), fs.SpikeLayer(3, 2, delays=True)],
    "signed": lambda: [fs.SpikeLayer(INPUTS, 4, signed=True, deadline=2), fs.SpikeLayer(4, 2, signed=True)],
    "graph": lambda: [fs.SpikeGraph(INPUTS, [(0, 3), (1, 3), (2, 4), (3, 4), (0, 4)])],
    "relu": lambda: [nn.Linear(INPUTS, 17), nn.ReLU(), nn.Linear(17, 3), nn.ReLU(), nn.Linear(3, 2)],
    "convolutions": lambda: [
        *(nn.Unflatten(1, (1, 1, INPUTS)), nn.Conv2d(1, 5, (1, 2)), nn.LeakyReLU(0.1)),
        *(nn.Conv2d(5, 17, 3, padding=1), nn.Conv2d(17, 3, 1), nn.ReLU(), nn.Conv2d(3, 7, (1, 2))),
    ],
    "groups": lambda: [
        *(nn.Unflatten(1, (INPUTS, 1)), nn.Conv1d(INPUTS, 15, 1, padding=1, groups=3)),
        *(nn.Conv1d(15, 5, 2, groups=5), nn.Hardtanh(-0.25, 0.25), nn.AvgPool1d(2)),
    ],
    "pools": lambda: [
        *(nn.Linear(INPUTS, 33), nn.Unflatten(1, (1, 33)), nn.MaxPool1d(17, 8, 3, ceil_mode=True)),
        *(nn.ReLU(), nn.AdaptiveMaxPool1d(2)),
    ],
    "repeats": lambda: [Net(lambda x: x.repeat(1, 6)), fs.SpikeLayer(6 * INPUTS, 2, delays=True)],
    "skips": lambda: [
        Net(
            lambda x, first, second: second(torch.cat([first(x).clamp(max=2) - x.abs(), x], 1)),
            fs.SpikeLayer(INPUTS, INPUTS, signed=True),
            fs.SpikeLayer(2 * INPUTS, 2),
        )
    ],
}


@pytest.fixture(params=NETWORKS)
def network(request):
    return nn.Sequential(*NETWORKS[request.param]()).eval()


def test_a_line_equals_the_rational_one_and_sampling_sees_it(network):
    ends = 2 * torch.randn(2, INPUTS)
    found, exact = regions.line(network, *ends), regions.line(network, *ends, exact=True)
    assert found.count == exact.count > 1
    np.testing.assert_allclose(found.breakpoints, exact.breakpoints, atol=1e-9)
    assert 1 < regions.sampled(network, *ends, intervals=200).count <= exact.count


@pytest.mark.parametrize("leak", LEAKS[:2], ids=["ramp", "leaky"])
@pytest.mark.parametrize(("events", "delayed"), [(45, False), (5, False), (45, True)])
def test_events_equal_the_reference_on_gathered_weights(leak, events, delayed):
    plain = partial(gathered, function=reference.spike_times)
    assert_equals_the_plain_layer(*event_layer((3, events, 17, 17), delayed), leak, plain=plain)


def test_a_line_through_wide_stages_equals_the_rational_one():
    """Only these have whole tiles of sums and hinges, and a signed stage that is tracked."""
    layers = (
        nn.Linear(2, 16),
        nn.ReLU(),
        nn.Linear(16, 64),
        fs.SpikeLayer(64, 3, signed=True),
    )
    network, ends = nn.Sequential(*layers), torch.tensor([[-9.0, 4], [8, -5]])
    found, exact = regions.line(network, *ends), regions.line(network, *ends, exact=True)
    assert found.count == exact.count > 20
    np.testing.assert_allclose(found.breakpoints, exact.breakpoints, atol=1e-9)


def test_a_plane_equals_the_rational_one(network):
    frame = *torch.randn(3, INPUTS), [[-1, 1], [-1, 1]]
    found, exact = regions.plane(network, *frame), regions.plane(network, *frame, exact=True)
    assert found.count == exact.count == regions.plane_count(network, *frame).count > 1
    np.testing.assert_allclose(np.sort(found.areas), np.sort(exact.areas), atol=1e-9)
    np.testing.assert_allclose(found.class_areas, exact.class_areas, atol=1e-9)


@pytest.mark.parametrize("box", [[[-0.3, 0.2]] * INPUTS, None], ids=["box", "all"])
def test_the_space_has_the_outputs_of_its_points_and_fills_its_box(network, box):
    # Without a box, a plane keeps the count small.
    where = {} if box else {"origin": torch.randn(INPUTS), "directions": torch.randn(2, INPUTS)}
    found = regions.space(network, box, **where)
    assert found.count == len(found.patterns) == len(set(found.adjacency.flat) | {0})
    x = torch.from_numpy(found.cells.points).float()
    x = x if box else where["origin"] + x @ where["directions"]
    outputs = np.einsum("coi,ci->co", found.cells.weight, found.cells.points) + found.cells.bias
    assert np.isclose(outputs, network(x).detach().flatten(1), rtol=1e-2, atol=1e-3).mean() > 0.98
    if box:
        assert found.volumes.sum() == pytest.approx(0.5**INPUTS)
        assert (found.output_ranges.low <= outputs.min(0) + 1e-9).all()
        assert found.lipschitz.measured == pytest.approx(found.lipschitz.steepest, rel=1e-4, abs=1e-7)
        other = found.nearest_other_decision([0] * INPUTS)
        assert (other.distance < np.inf) == (len(found.class_shares.witnesses) > 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("delays", [False, True])
@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(("samples", "inputs", "outputs"), [(1, 1, 1), (3, 32, 32), (9, 67, 33), (131, 9, 5)])
@pytest.mark.parametrize("taus", [{}, {"tau_mem": 2.0, "tau_syn": 1.0}], ids=["ramp", "leaky"])
def test_the_layer_equals_the_reference(samples, inputs, outputs, signed, delays, dtype, taus):
    layer, t = (
        fs.SpikeLayer(inputs, outputs, signed=signed, delays=delays, deadline=4, **taus),
        torch.randn(samples, inputs),
    )
    delay = layer.delay.detach().double() if delays else None
    given = t.double(), layer.weight.detach().double(), layer.threshold.detach().double(), delay, 4.0
    expected = times_and_gradients(partial(reference.spike_times, **taus), given)
    found = times_and_gradients(partial(fs.spike_times, **taus), given, dtype)
    tolerance = 1e-3 if dtype == torch.float32 else 1e-9
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, check_dtype=False)


@pytest.mark.parametrize("actuator", ["current", "coupling"])
def test_navigation_reaches_its_orders(actuator):
    targets = order.all_orders(3)
    assert order.read_order(order.navigate(targets, actuator).times).tolist() == targets.tolist()


def test_ranks_and_codes():
    assert order.rank(order.all_orders(4)).tolist() == list(range(24))
    code = order.find_code(4, distance=3)
    assert len(code) == 5


@pytest.mark.parametrize(
    ("access", "last_offset"),
    [
        (lambda row, at: simd.total(simd.load(row, at)), 4),
        (lambda row, at: simd.total(simd.load_short(row, at)), 12),
        (lambda row, at: simd.store(row, at, simd.full(row, 0.0)), 4),
        (lambda row, at: simd.total(simd_layout.load_first(row, at, 3)), 17),
        (lambda row, at: simd_layout.store_first(row, at, 99, simd.full(row, 0.0)), 4),
    ],
    ids=["load", "load_short", "store", "load_first", "store_first"],
)
def test_vectors_honour_bounds_checking(access, last_offset):
    # A vector holds 16 float64, or 8. The row lies within a larger array, so a missing check does no harm.
    checked, row = numba.njit(access, boundscheck=True), np.zeros(60)[20:40]
    checked(row, 0), checked(row, last_offset)
    for outside in (-1, last_offset + 1, 21):
        with pytest.raises(IndexError):
            checked(row, outside)


def test_our_subroutines_are_checked_exactly_when_numba_is_told_to():
    inner = subroutine(lambda row: simd.total(simd.load(row, 1)))
    outer, row = numba.njit(lambda row: inner(row)), np.ones(17)[:16]
    if numba.config.BOUNDSCHECK:
        with pytest.raises(IndexError):
            outer(row)
    else:
        assert outer(row) == 16


@pytest.mark.parametrize("delayed", [False, True])
def test_second_derivatives_equal_the_reference(delayed):
    assert_same(fs.spike_times, reference.spike_times, signed_layer(delayed), torch.float32)
