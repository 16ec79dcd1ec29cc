"""Batch normalisation is affine in eval mode, and is read as `Normalization`."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from firstspike._graph.operation import Shape, check_array, check_counts, check_size, parameter, reads
from firstspike._graph.ops.scaling import Diagonal
from firstspike._graph.primitives import Linear
from firstspike._graph.primitives.base import like
from firstspike._graph.stages import Lowering
from firstspike._graph.tape import Tape, Traced, constant
from firstspike._support.arrays import Floats, Indices
from firstspike._support.coercion import as_floats


@dataclass(frozen=True, eq=False)
class Normalization(Diagonal):
    """The layer takes its source as `[rows, channels, positions]`. Arrays have a number per channel."""

    mean: Floats
    variance: Floats
    weight: Floats
    bias: Floats
    eps: float
    positions: int = 1
    rows: int = 1

    kind = "normalization"

    def output_shape(self, *shapes: Shape) -> Shape:
        check_counts(positions=self.positions, rows=self.rows)
        for name in ("mean", "variance", "weight", "bias"):
            check_array(name, getattr(self, name), (self.mean.size,))
        check_size(shapes[0], (self.rows, self.mean.size, self.positions))
        if not (0 <= self.eps < math.inf and (self.variance + self.eps > 0).all()):
            raise ValueError("eps must be finite and not negative, and variance plus eps above zero")
        return shapes[0]

    def factors(self) -> tuple[Floats, Floats]:
        scale = self.weight / np.sqrt(self.variance + self.eps)
        return self.by_value(scale), self.by_value(self.bias - scale * self.mean)

    def by_value(self, by_channel: Floats) -> Floats:
        return np.tile(by_channel.repeat(self.positions), self.rows)

    def lower(self, lowering: Lowering, *sources: Indices) -> Indices:
        scale, shift = self.factors()
        sizes = abs(self.by_value(self.bias)) + abs(scale * self.by_value(self.mean))
        patches = np.arange(len(scale))[:, None]
        return lowering.add(_AsTorchDoes(scale[:, None, None], shift, patches, sizes, of=self), sources[0])

    @property
    def view(self) -> Shape | None:
        if self.positions == 1:
            return None if self.rows == 1 else self.mean.shape
        return len(self.mean), self.positions

    def module(self, dtype: torch.dtype) -> nn.Module:
        module = nn.BatchNorm1d(len(self.mean), self.eps, dtype=dtype)
        module.running_mean = as_floats("mean", self.mean, dtype)
        module.running_var = as_floats("variance", self.variance, dtype)
        module.weight, module.bias = (
            parameter("weight", self.weight, dtype),
            parameter("bias", self.bias, dtype),
        )
        return module


@dataclass(frozen=True, eq=False)
class _AsTorchDoes(Linear):
    """This stage rounds as torch's module does, which matters to certificates in half precision."""

    of: Normalization = field(kw_only=True)

    roundings = 4

    @property
    def last_added(self) -> Floats:
        return self.of.by_value(self.of.bias)

    def forward(self, x: Tensor) -> Tensor:
        of = self.of
        mean, variance, weight, bias = (like(x, one) for one in (of.mean, of.variance, of.weight, of.bias))
        channels = x.reshape(-1, *(of.view or of.mean.shape))
        return functional.batch_norm(channels, mean, variance, weight, bias, eps=of.eps).reshape(x.shape)


@reads("batch_norm")
def _normalize(tape: Tape, input: Traced, *args: Any, **kwargs: Any) -> Traced:
    # torch.batch_norm has one more argument than the function of that name in nn.functional, and another
    # order.
    is_functional = len(args) + len(kwargs) < 8
    first = (
        ("running_mean", "running_var", "weight", "bias")
        if is_functional
        else ("weight", "bias", "running_mean", "running_var")
    )
    given = dict(zip((*first, "training", "momentum", "eps"), args, strict=False)) | kwargs
    if given.get("training") or given["running_mean"] is None:
        raise NotImplementedError("takes its statistics from the batch; call .eval() on the network first")
    defaults = {"running_mean": 0.0, "running_var": 1.0, "weight": 1.0, "bias": 0.0}
    mean, variance, weight, bias = (
        np.full(input.shape[1], default if given.get(name) is None else constant(name, given[name]))
        for name, default in defaults.items()
    )
    sizes = math.prod(input.shape[2:]), len(input)
    return tape.add(Normalization(mean, variance, weight, bias, float(given.get("eps", 1e-5)), *sizes), input)
