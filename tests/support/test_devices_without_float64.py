"""Apple's MPS has no float64, so a tensor must leave it before it is cast."""

import pytest
import torch
from torch.utils._pytree import tree_map_only

from firstspike import SpikeGraph, SpikeLayer, classifier
from firstspike._support.coercion import as_floats
from firstspike.neuron._precision import as_times


class OnMps(torch.Tensor):
    is_mps = True

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            args, kwargs = tree_map_only(cls, lambda x: x.as_subclass(torch.Tensor), (args, kwargs or {}))
            result = func(*args, **kwargs)
        if func is torch.Tensor.cpu or not isinstance(result, torch.Tensor):
            return result
        if result.dtype == torch.float64:
            raise TypeError("MPS has no float64")
        return result.as_subclass(cls)


def on_mps(values):
    return torch.tensor(values).as_subclass(OnMps)


def test_values_are_moved_before_they_are_cast():
    assert as_floats("x", on_mps([0.5, 2]), torch.float64).tolist() == [0.5, 2]
    layer = SpikeLayer(2, 1).double()
    layer.assign(weight=on_mps([[1, 2]]))
    assert layer.weight.tolist() == [[1, 2]]
    assert SpikeLayer.from_values(on_mps([[1, 2]]), [1]).weight.dtype == torch.float32
    assert SpikeGraph(1, on_mps([[0, 1]])).edges.tolist() == [[0, 1]]
    assert classifier(1, 2, 2, calibration=on_mps([[0.0], [1.0]])).inputs == 1


def test_integer_times_stay_there_or_are_refused():
    assert as_times("t", on_mps([1, 50]), torch.float32).is_mps
    with pytest.raises(ValueError, match="needs float64"):
        as_times("t", on_mps([3_000_000_001, 3_000_000_050]), torch.float32)
