"""A residual connection between spiking layers."""

import math

import torch
from torch import Tensor, nn

from firstspike._modules.steady import SteadyConv2d, SteadyLayer, SteadyNeurons
from firstspike._modules.time_norm import SumTiming

_MOMENTUM = 0.1


class SpikeResidual(nn.Module):
    """A residual connection around some layers: it fires at `t + gain · branch(t) + c`.

    The sum is made by spiking neurons, `.join`, with one for each value. Each hears one spike from before the
    branch and one from its end, and fires after both. Their weights are fixed, and training chooses the
    constant `c` that gives both spikes time to arrive.

    The spikes of a `SteadyLayer` lie closer together than its inputs. Residual connections keep them apart,
    however deep the network is.

    Args:
        branch: Layers that keep the shape of their input. The last spiking one must be a `SteadyLayer` or a
            `SteadyConv2d`.
        gain: The weight of the branch, which makes up for its spikes lying closer together.

    >>> block = SpikeResidual(SteadyConv2d(8, 8, 3, padding=1), SteadyConv2d(8, 8, 3, padding=1))
    >>> block(torch.rand(5, 8, 16, 16)).shape
    torch.Size([5, 8, 16, 16])
    """

    def __init__(self, *branch: nn.Module, gain: float = 2.0) -> None:
        super().__init__()
        self.branch = nn.Sequential(*branch)
        steady = [one for one in self.branch.modules() if isinstance(one, SteadyNeurons)]
        if not steady:
            raise ValueError("the branch of a residual connection needs a SteadyLayer or a SteadyConv2d")
        if not 0 < gain < math.inf:
            raise ValueError(f"gain must be finite and above zero, not {gain}")
        ones = torch.ones_like(steady[-1].threshold_base)
        weight = torch.cat([ones.diag(), (gain * ones).diag()], 1)
        timing = ones, 1 - weight.sum(1), 0.0
        self.join: SteadyNeurons = (
            SteadyConv2d.from_values(weight[..., None, None], *timing, dtype=ones.dtype)
            if isinstance(steady[-1], SteadyConv2d)
            else SteadyLayer.from_values(weight, *timing, dtype=ones.dtype)
        )
        self.join.requires_grad_(False).follow(SumTiming(_MOMENTUM))

    def forward(self, t: Tensor) -> Tensor:
        if (branched := self.branch(t)).shape != t.shape:
            raise ValueError(
                f"the branch of a residual connection must keep its input's shape, {list(t.shape)}, "
                f"but gives {list(branched.shape)}"
            )
        return self.join(t, branched)
