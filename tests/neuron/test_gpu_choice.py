"""Which code a GPU gets, with mocks for the card and for Triton."""

import sys
from types import SimpleNamespace

import pytest
import torch
from neuron.test_spike_times import times_and_gradients

from firstspike.neuron import _chunked as chunked
from firstspike.neuron import _gpu_choice as gpu_choice
from firstspike.neuron import _operator as operator
from firstspike.neuron import _reference as reference
from firstspike.neuron import spike_times
from firstspike.neuron._responses import response_of

LAYER = torch.tensor([[0.0, 1, 2]]), torch.tensor([[1.0, -0.5, 2]]), torch.tensor([2.0]), None, None


@pytest.fixture
def choose(monkeypatch):
    """Gives CPU tensors the backend of a mock card."""

    def choose(kernels=chunked, capability=(8, 0), hip=None, index=0):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
        monkeypatch.setattr(torch.version, "hip", hip)
        monkeypatch.setitem(sys.modules, "firstspike.neuron._gpu", kernels)
        chosen = for_device(torch.device("cuda", index))
        monkeypatch.setattr(operator, "backend", lambda device: chosen)
        return chosen

    for_device = operator.backend.__wrapped__
    gpu_choice._reference_because.cache_clear()
    return choose


def failing(error, *names):
    def fail(*_):
        kernels.failures += 1
        raise error

    kernels = SimpleNamespace(fire=chunked.fire, fire_backward=chunked.fire_backward, failures=0)
    vars(kernels).update(dict.fromkeys(names, fail))
    return kernels


@pytest.mark.parametrize("card", [{}, {"capability": (12, 0)}, {"capability": (1, 0), "hip": "6.10.4-a1"}])
def test_a_supported_card_gets_triton(choose, caplog, card):
    assert choose(SimpleNamespace(fire=lambda: "from Triton"), **card).fire() == "from Triton"
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("card", "reason"),
    [
        ({"capability": (7, 5)}, "needs compute capability 8.0, and this is 7.5"),
        ({"capability": (9, 4), "hip": "6.1.40091"}, "needs ROCm 6.2, and this is 6.1"),
        ({"kernels": None}, "ModuleNotFoundError"),
    ],
)
def test_two_cards_without_triton_get_the_reference_and_one_message(choose, caplog, card, reason):
    assert [choose(**card, index=index) for index in (0, 1)] == [chunked] * 2
    (message,) = caplog.messages
    assert reason in message


@pytest.mark.parametrize("names", [("fire", "fire_backward"), ("fire_backward",)])
def test_the_reference_takes_over_after_a_failed_launch(choose, caplog, names):
    choose(kernels := failing(RuntimeError("Failed to find C compiler"), *names))
    for _ in range(2):
        found, expected = (times_and_gradients(one, LAYER) for one in (spike_times, reference.spike_times))
        torch.testing.assert_close(found, expected)
    (message,) = caplog.messages
    assert "C compiler" in message
    assert kernels.failures == 1


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), MemoryError(), RuntimeError("Triton Error [CUDA]: out of memory")]
)
def test_a_lack_of_memory_is_raised_and_triton_stays(choose, caplog, error):
    choose(failing(error, "fire"))
    for _ in range(2):
        with pytest.raises(type(error)):
            spike_times(*LAYER)
    assert caplog.messages == []


def test_an_error_that_the_reference_meets_too_is_raised_and_triton_stays(choose, caplog):
    backend = choose(kernels := failing(RuntimeError("a wrong argument"), "fire"))
    for _ in range(2):
        with pytest.raises(RuntimeError, match="size"):
            backend.fire(torch.ones(1, 2), *LAYER[1:3], torch.ones(1, 3), 1.0, response_of())
    assert (kernels.failures, caplog.messages) == (2, [])
