"""The ramp `K(s) = s`: an arrival switches on a constant current, and nothing leaks."""

import math
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from firstspike.neuron._ramp import cpu, reference
from firstspike.neuron._response import FirstCrossing, Response, SortedArrivals


class Ramp(Response):
    title = "no leak"
    is_linear = True
    peak = math.inf
    rise_time = math.inf
    as_lif = math.inf, math.inf

    @classmethod
    def takes(cls, tau_mem: float, tau_syn: float) -> bool:
        return tau_mem == math.inf and tau_syn == math.inf

    def kernel(self, s: Tensor) -> tuple[Tensor, Tensor]:
        return s, torch.ones_like(s)

    def crossing(self, arrivals: SortedArrivals, threshold: Tensor) -> FirstCrossing:
        return reference.crossing(arrivals, threshold)

    def potentials(self, time: Tensor, weight: Tensor) -> Tensor:
        return torch.cat([time.new_zeros(1), (weight.cumsum(0)[:-1] * time.diff()).cumsum(0)])

    def cpu_kernels(self) -> ModuleType:
        return cpu

    def gpu_kernels(self) -> ModuleType:
        return import_module("firstspike.neuron._ramp.gpu")

    def lines(self, shortest: Tensor, longest: Tensor) -> tuple[Tensor, None, Tensor]:
        lead = longest.clamp(min=0)
        slope = (lead / (lead - shortest.clamp(max=0))).nan_to_num_(0)
        return slope, None, lead.addcmul_(lead, slope, value=-1)

    def roundings(self, inputs: int) -> int:
        return 2 * inputs
