"""The Triton kernels: run on a CUDA device if there is one and in the interpreter if not."""

import functools
import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from neuron import definition, leaky_cases
from neuron.test_convolution import assert_matches_by_hand
from neuron.test_events import LEAKS, assert_equals_the_plain_layer, event_layer, gathered
from neuron.test_spike_times import causal_mask, layers, times_and_gradients
from neuron.test_touching import assert_fires_at_each_leaky_touch, assert_fires_at_each_touch

from firstspike.neuron import _operator as operator
from firstspike.neuron import _reference as reference
from firstspike.neuron import spike_times
from firstspike.neuron._responses import response_of

pytest.importorskip("triton")

from firstspike.neuron import _gpu as gpu
from firstspike.neuron._gpu_shared import TILES
from firstspike.neuron._leaky import gpu as leaky_gpu

each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
each_kernel = pytest.mark.parametrize("delayed", [False, True], ids=["sorted", "delayed"])

# Triton reads this variable when it is imported, so the interpreter needs a process of its own.
START_INTERPRETER = """
import os, numpy
os.environ["TRITON_INTERPRET"] = "1"
numpy.seterr(all="ignore")
from firstspike.neuron import _gpu
from firstspike.neuron._gpu_shared import TILES
from firstspike.neuron._leaky import gpu as leaky
from firstspike.neuron._ramp import gpu
leaky._ARRIVALS_AT_ONCE = 1000
# The interpreter pays for each program, whatever its size.
gpu._MOST_PAIRS, leaky._PAIRS_PER_PROGRAM, leaky._FACTORS_PER_PROGRAM = 32, 128, 1024
TILES.least_programs = 1
_gpu._PROGRAMS_WANTED = 2  # A share of a small batch then has several groups.
gpu._GRID_WIDTH = 2  # Small layers then use the grid's second axis too.
"""


@pytest.fixture(scope="module")
def backend():
    device, start = ("cuda", "") if torch.cuda.is_available() else ("cpu", START_INTERPRETER)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), exec, (start, {})) as worker:

        def call(function, *arguments):
            moved = [x.detach().to(device) if torch.is_tensor(x) else x for x in arguments]
            return tuple(result.cpu() for result in worker.submit(function, *moved).result())

        yield SimpleNamespace(
            fire=functools.partial(call, gpu.fire),
            fire_backward=functools.partial(call, gpu.fire_backward),
            call=call,
        )


@pytest.fixture(scope="class")
def _triton_for_cpu_tensors(backend):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(operator, "backend", lambda device: backend)
        yield


def assert_matches_reference(arguments, dtype=torch.float64):
    found = times_and_gradients(spike_times, arguments, dtype)
    assert {tensor.dtype for tensor in found} == {dtype}
    rtol, atol = (1e-8, 1e-10) if dtype == torch.float64 else (1e-4, 1e-3)
    expected = times_and_gradients(reference.spike_times, arguments)
    torch.testing.assert_close(found, expected, rtol=rtol, atol=atol, check_dtype=False)


def signed_layer(samples, inputs, outputs, delayed):
    """Its tensors are not contiguous."""
    t, delay = torch.rand(inputs, samples).T, torch.rand(inputs, outputs).T
    weight = torch.randn(inputs, outputs).T + 1.5
    return t, weight, torch.rand(2 * outputs)[::2] * inputs + 0.1, delay if delayed else None, None


@pytest.mark.usefixtures("_triton_for_cpu_tensors")
class TestResults:
    @each_dtype
    @settings(max_examples=8)
    @given(layers(coarse=True, most_inputs=14))
    def test_layers_full_of_ties(self, dtype, arguments):
        assert_matches_reference(arguments, dtype)

    @settings(max_examples=5)
    @given(layers(coarse=False, most_inputs=20))
    def test_layers_without_ties(self, arguments):
        assert_matches_reference(arguments)

    @each_dtype
    @each_kernel
    @pytest.mark.parametrize("deadline", [None, 2.0])
    def test_every_small_neuron_follows_the_definition(self, dtype, delayed, deadline):
        """Among these are touches at an arrival and at the deadline, plateaus and second crossings."""
        t = torch.tensor([[0, 1, 2], [2, 2, 0], [1, math.inf, 0]], dtype=dtype)
        weight = torch.cartesian_prod(*[torch.tensor([-1, 0, 1], dtype=dtype)] * 3)
        arguments = t, weight, torch.ones(27, dtype=dtype), 0 * weight.abs() if delayed else None, deadline
        expected = [definition.fire(x, w, 1, None, deadline) for x in t.tolist() for w in weight.tolist()]
        assert spike_times(*arguments).flatten().tolist() == [time for time, _ in expected]
        sets = causal_mask(*arguments).flatten(0, 1)
        assert [row.nonzero().flatten().tolist() for row in sets] == [causal for _, causal in expected]

    @each_kernel
    @pytest.mark.parametrize("sizes", [(131, 2, 1), (2, 80, 3), (2, 130, 3), (2, 2, 35), (1, 1, 1)], ids=str)
    def test_each_axis_spans_several_tiles_or_has_one_element(self, delayed, sizes):
        assert_matches_reference(signed_layer(*sizes, delayed))

    @each_dtype
    @each_kernel
    def test_a_touch_is_a_spike_and_a_near_miss_is_none(self, dtype, delayed):
        assert_fires_at_each_touch(dtype, delayed, others=1, points=16)
        assert_fires_at_each_leaky_touch(dtype, delayed, others=1, points=16)

    @each_kernel
    @pytest.mark.parametrize("leak", LEAKS[:2], ids=["ramp", "leaky"])
    def test_events(self, delayed, leak):
        """In the ramp's float64 case, an input has more events than a tile has columns."""
        plain = functools.partial(gathered, function=reference.spike_times)
        larger = (3, 5, 2, 2) if leak else (12, 18, 2, 2)
        for dtype, sizes in (torch.float32, (3, 7, 9, 3)), (torch.float64, larger):
            assert_equals_the_plain_layer(*event_layer(sizes, delayed), leak, dtype, plain)

    def test_more_delayed_inputs_than_the_registers_hold(self):
        assert_matches_reference(signed_layer(1, 600, 2, delayed=True))

    @each_kernel
    def test_an_empty_batch(self, delayed):
        assert_matches_reference(signed_layer(0, 3, 2, delayed))

    @each_kernel
    def test_a_deadline_keeps_all_its_digits(self, delayed):
        t, weight, delay = torch.zeros(1).double(), torch.ones(1, 1), torch.zeros(1, 1) if delayed else None
        assert spike_times(t, weight, [1], delay, 0.1).tolist() == [0.1]
        assert spike_times(t.float(), weight, [1], delay, 1e300).tolist() == [1]

    @each_kernel
    def test_float32_keeps_the_gaps_between_late_times(self, delayed):
        t, weight = torch.tensor([0.0, 0.25, 0.5]), torch.tensor([[1.0, 3, 1], [1, -0.5, 2]])
        layer = weight, torch.tensor([0.2501, 0.3]), torch.zeros(2, 3) if delayed else None, None
        early, late = (times_and_gradients(spike_times, (x, *layer), torch.float32) for x in (t, t + 2**20))
        torch.testing.assert_close(late[1:], early[1:])

    @each_kernel
    def test_an_outlier_disturbs_no_other_arrival(self, delayed):
        t, weight, threshold, delay, _ = signed_layer(2, 12, 3, delayed)
        t[:, 0] = 1e30
        assert_matches_reference((t, weight, threshold, delay, None), torch.float32)


@pytest.mark.usefixtures("_triton_for_cpu_tensors")
class TestLeakyResults:
    @pytest.mark.parametrize(
        "case", leaky_cases.CASES[::5] + leaky_cases.CASES[-8:], ids=lambda case: case["name"]
    )
    def test_vectors(self, case):
        leaky_cases.assert_matches_vector(spike_times, case)

    @each_dtype
    @settings(max_examples=5)
    @given(leaky_cases.leaky_layers(most_inputs=12))
    def test_random_layers(self, dtype, layer):
        leaky_cases.assert_matches_reference(*layer, dtype)

    @each_kernel
    @pytest.mark.parametrize("sizes", [(35, 2, 1), (2, 30, 35), (0, 3, 2)], ids=str)
    def test_several_tiles_and_chunks_or_none(self, delayed, sizes):
        t, weight, threshold, delay, _ = signed_layer(*sizes, delayed)
        leaky_cases.assert_matches_reference(
            (t, weight, threshold / 2, delay, None), {"tau_mem": 2, "tau_syn": 1}
        )

    @pytest.mark.parametrize("taus", leaky_cases.TAUS, ids=str)
    def test_spikes_of_one_sample_that_lie_far_apart_keep_their_digits(self, taus):
        """Each neuron hears one burst of inputs. The first two are near enough to share factors."""
        unit, bursts = 2.0 ** round(math.log2(min(1, *taus))), torch.tensor([0.0, 3, 40, 4096])
        t = (bursts[:, None] + torch.tensor([0, 1 / 64, 1 / 16])).flatten()[None] * unit
        weight = torch.block_diag(*[torch.tensor([1.0, -0.5, 2])] * 4)
        arguments, leak = (t, weight, torch.full((4,), unit / 4), None, None), leaky_cases.named(taus)
        found = times_and_gradients(functools.partial(spike_times, **leak), arguments, torch.float32)
        expected = times_and_gradients(functools.partial(reference.spike_times, **leak), arguments)
        assert expected[0].isfinite().all()
        torch.testing.assert_close(found, expected, rtol=2e-5, atol=0, check_dtype=False)

    @each_dtype
    def test_a_potential_that_only_tends_to_the_threshold_is_silent(self, dtype):
        t, weight = torch.tensor([0.0, 1, 900], dtype=dtype), torch.tensor([[0.25, 0.5, 0]], dtype=dtype)
        assert spike_times(t, weight, [3], tau_mem=4).tolist() == [math.inf]


def both_passes(least_programs, grad, t, *layer):
    """The results, and how often a tile's terms took exponentials. Only the interpreter can count that."""
    kernel, calls = leaky_gpu.KERNEL, []
    counted = kernel if t.is_cuda else lambda *given: calls.append(1) or kernel(*given)
    with patch.object(leaky_gpu, "KERNEL", counted), patch.object(TILES, "least_programs", least_programs):
        time, *saved = gpu.fire(t, *layer[:3], math.inf, *layer[3:])
        grads = gpu.fire_backward(grad, t, *layer[:3], *saved, True, True, *layer[3:])
    return time, *grads, torch.tensor(len(calls))


@each_kernel
@pytest.mark.parametrize("response", [response_of(), response_of(2.0, 1.0)], ids=["ramp", "leaky"])
def test_the_small_tiles_of_a_small_layer_change_no_result(backend, delayed, response):
    t, weight, threshold, delay, _ = signed_layer(2, 5, 3, delayed)
    arguments = torch.randn(2, 3), t, weight, threshold / 4, delay, response
    torch.testing.assert_close(*(backend.call(both_passes, least, *arguments)[:-1] for least in (256, 1)))


@pytest.mark.skipif(torch.cuda.is_available(), reason="it counts the interpreter's calls")
def test_the_backward_pass_skips_silent_inputs_and_zero_gradients(backend):
    def steps(grad, t, delay):
        layer = torch.ones(2, t.shape[1]), torch.full((2,), 0.1), delay, response_of(2.0, 1.0)
        return int(backend.call(both_passes, 1, grad, t, *layer)[-1])

    grad, t, delay = torch.ones(3, 2), torch.full((3, 80), math.inf), torch.zeros(2, 80)
    t[:, [0, 64]] = 0
    # Each of two tiles of inputs takes a step for each neuron, and one for each sample.
    assert steps(grad, t, delay) == 10
    assert steps(0 * grad, t, delay) == steps(grad, t, None) == 0
    t[:, 0] = math.inf
    assert steps(grad, t, delay) == 5


def convolution(shape, outputs, kernel, delayed=False, deadline=None):
    """Times lie on a grid, so arrivals tie within a pixel and between pixels. Some never spike."""
    t = (torch.randint(8, shape) / 4).masked_fill(torch.rand(shape) < 0.25, math.inf)
    weight = torch.randn(outputs, shape[1], *kernel) + 0.7
    delay = torch.randint(16, weight.shape) / 16 if delayed else None
    return t, weight, 0.1 + torch.rand(outputs) * weight[0].numel() / 6, delay, deadline


LEAKY = {"tau_mem": 2.0, "tau_syn": 1.0}


@pytest.mark.usefixtures("_triton_for_cpu_tensors")
class TestConvolutions:
    @pytest.mark.parametrize(
        ("taus", "delayed", "deadline", "dtype"),
        [
            ({}, False, None, torch.float32),
            ({}, False, 1.5, torch.float64),
            ({}, True, 1.5, torch.float32),
            ({}, True, None, torch.float64),
            (LEAKY, False, 1.5, torch.float32),
            (LEAKY, False, None, torch.float64),
            (LEAKY, True, 2.0, torch.float64),
        ],
        ids=str,
    )
    def test_padding_stride_and_dilation(self, taus, delayed, deadline, dtype):
        """Some pixels are in several patches and some in none."""
        layout = {"stride": (1, 2), "padding": (1, 2), "dilation": (1, 2)}
        assert_matches_by_hand(convolution((2, 2, 2, 3), 3, (3, 2), delayed, deadline), layout | taus, dtype)

    @pytest.mark.parametrize(
        ("shape", "outputs", "taps", "keywords"),
        [
            pytest.param((3, 1, 46), 1, 2, {}, id="shares that start within a sample"),
            pytest.param((2, 130, 2), 1, 2, {}, id="two tiles of channels"),
            pytest.param((1, 1, 2), 33, 2, {}, id="two tiles of neurons"),
            pytest.param((2, 3, 2), 2, 1, {"padding": 1}, id="one tap, and patches of padding alone"),
            pytest.param((1, 1, 66), 1, 65, {}, id="too many taps to merge"),
            pytest.param((0, 2, 3), 2, 2, {}, id="an empty batch"),
        ],
    )
    def test_sizes(self, shape, outputs, taps, keywords):
        assert_matches_by_hand(convolution(shape, outputs, [taps], deadline=3.0), keywords)

    def test_more_delayed_inputs_than_the_registers_hold(self):
        assert_matches_by_hand(convolution((1, 260, 2), 1, [2], delayed=True), {"padding": 1, "stride": 2})

    def test_a_leaky_walk_goes_on_after_gaps_in_which_the_neuron_nearly_fires(self):
        t = torch.tensor([[[0.0, 6, 12], [3, 9, 15]]])
        weight = torch.tensor([[[0.3, 1.5, 3], [0.3, 1.2, 1]]])
        assert_matches_by_hand((t, weight, torch.ones(1), None, None), LEAKY)


def test_the_reference_takes_over_when_the_real_triton_cannot_launch(monkeypatch, caplog):
    """It finds no driver here, or else refuses tensors that are on the CPU."""
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 0))
    chosen = operator.backend.__wrapped__(torch.device("cuda"))
    monkeypatch.setattr(operator, "backend", lambda device: chosen)
    for _ in range(2):
        assert_matches_reference(signed_layer(2, 5, 3, delayed=False))
    assert caplog.text.count("Triton cannot run here") == 1
