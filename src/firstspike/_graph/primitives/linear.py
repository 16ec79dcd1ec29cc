"""These units are weighted sums, which serve for anything from a dense layer to a convolution."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from firstspike._graph.intervals import Arithmetic, Interval
from firstspike._graph.primitives.base import Measured, Observed, Primitive, like
from firstspike._graph.primitives.fast_convolution import ConvolvedImages
from firstspike._graph.relaxations import Relaxation
from firstspike._support.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Linear(Primitive):
    """The units come in blocks of one width.

    Block `b` is `kernels[b % groups] @ x[patches[b]]` plus its biases.
    """

    kernels: Floats
    """The weights have the shape `[groups, width, taps]`."""
    bias: Floats
    patches: Indices | None = None
    """Each row of `[blocks, taps]` lists a block's inputs, with −1 for none. By default one block reads all.
    """
    bias_sizes: Floats | None = None
    """The magnitude of the rounded terms behind each bias, if that is more than its own."""
    divisors: Floats | None = None
    """If given, each weight that is not zero stands for exactly one over its group's divisor.

    The divisors are floats or fractions.
    """
    images: ConvolvedImages | None = None
    """A convolution describes its images here, since a backend need not compute it as these sums."""

    is_affine = True
    roundings: ClassVar[int] = 2
    """A module in half precision rounds this many times on the way to a unit's value."""

    @classmethod
    def dense(cls, weight: Floats, bias: Floats) -> "Linear":
        return cls(weight[None], bias)

    @classmethod
    def picking(cls, inputs: Indices, factors: Floats, bias: Floats) -> "Linear":
        """Make units that are each a multiple of one input, plus a bias."""
        return cls(factors[:, None, None], bias, inputs[:, None])

    @property
    def units(self) -> int:
        return len(self.bias)

    @property
    def room(self) -> int:
        return max(self.units, 0 if self.patches is None else self.patches.size)

    @property
    def is_unitwise(self) -> bool:
        """Whether each unit has its own few weights, so that no module takes a matrix product for it."""
        return self.patches is not None and self.kernels.shape[:2] == (self.units, 1)

    @property
    def synapses(self) -> int:
        return self.units * self.kernels.shape[2]

    @property
    def constant_sizes(self) -> Floats:
        return abs(self.bias) if self.bias_sizes is None else self.bias_sizes

    @cached_property
    def squared(self) -> "Linear":
        return Linear(np.square(self.kernels), self.bias, self.patches)

    @cached_property
    def absolute(self) -> "Linear":
        return Linear(abs(self.kernels), abs(self.bias), self.patches)

    def forward(self, x: Tensor) -> Tensor:
        kernels, bias = like(x, self.kernels), like(x, self.bias)
        if self.patches is None:
            return functional.linear(x, kernels[0], bias)
        if self.is_unitwise and kernels.shape[2] == 1:
            return torch.addcmul(bias, self._gathered(x)[..., 0], kernels.flatten())
        return self._patchwise(x, kernels) + bias

    def product(self, x: Floats) -> Floats:
        """Apply the weights, without the biases, to columns `[inputs, ...]`."""
        if self.patches is None:
            return np.tensordot(self.kernels[0], x, 1) if x.ndim > 2 else self.kernels[0] @ x
        rows = torch.from_numpy(np.moveaxis(x, 0, -1).copy())
        return np.moveaxis(self._patchwise(rows, torch.from_numpy(self.kernels)).numpy(), -1, 0)

    def transposed(self, rows: Floats, inputs: int) -> Floats:
        """Multiply `rows [count, units]` by the matrix of weights."""
        if self.patches is None:
            return rows @ self.kernels[0]
        groups, width, _ = self.kernels.shape
        by_block = torch.from_numpy(np.ascontiguousarray(rows)).reshape(len(rows), -1, groups, width)
        by_tap = torch.einsum("rpgw,gwt->rpgt", by_block, torch.from_numpy(self.kernels)).flatten(1)
        places = torch.from_numpy(self.patches.ravel() % (inputs + 1))
        return by_tap.new_zeros(len(rows), inputs + 1).index_add_(1, places, by_tap)[:, :-1].numpy()

    def errors(self, sizes: Floats, errors: Floats, own: Floats, drawn: Floats) -> Floats:
        """Pass on the inputs' `errors`, and add each unit's own rounding.

        The rounded terms are the weighted inputs, which have these `sizes`, and one more that is as large as
        `own`.
        """
        return self.product(errors) + drawn * (np.sqrt(self.squared.product(np.square(sizes))) + own)[:, None]

    def observe(self, x: Tensor) -> Observed:
        return Observed(self.forward(x))

    def measure(self, x: Floats, errors: Floats, drawn: Floats) -> Measured:
        values = self.product(x) + self.bias
        return Measured(values, self.errors(x, errors, abs(values) + self.constant_sizes, drawn))

    def piece(self, states: Any) -> "Linear":
        return self

    def amplify(self, change: Tensor) -> Tensor:
        """Bound how far the units move if the inputs move by `change [rows, in]`."""
        kernels = torch.from_numpy(self.absolute.kernels)
        return change @ kernels[0].T if self.patches is None else self._patchwise(change, kernels)

    def bounds(self, x: Interval, arithmetic: Arithmetic) -> Interval:
        return self.bounds_and_rounding(x, arithmetic)[0]

    def relax(self, x: Interval, y: Interval, arithmetic: Arithmetic) -> Relaxation:
        def pull(factors: Tensor) -> Tensor:
            pulled = self.transposed(factors.flatten(0, 1).numpy(), x.low.shape[1])
            return torch.from_numpy(pulled).unflatten(0, factors.shape[:2])

        bias, ones = torch.from_numpy(self.bias), torch.ones_like(y.low)
        offsets = Interval(bias, bias).widened(self.bounds_and_rounding(x, arithmetic)[1])
        return Relaxation(pull, self.amplify(x.magnitude()), Interval(ones, ones), offsets)

    def bounds_and_rounding(self, x: Interval, arithmetic: Arithmetic) -> tuple[Interval, Tensor]:
        """Return the units' interval, and how much of its width on each side is this stage's own rounding."""
        unknown = (x.low.isinf() != x.high.isinf()).any(1, keepdim=True) | x.unknown()
        x, taps = x.masked(unknown, 0, 0), self.kernels.shape[2]
        middle = self.forward((x.low + x.high) / 2)
        exact = Interval(middle, middle).widened(self.amplify((x.high - x.low) / 2))
        terms = self.amplify(x.magnitude()) + torch.from_numpy(self.constant_sizes)
        results = exact.magnitude() + torch.from_numpy(abs(self.last_added))
        error = arithmetic.of_sum(taps + 1) * terms + (taps + 1) * arithmetic.accumulator.tiny
        if self.is_unitwise and taps > 1:
            # A sum such as `torch.add(a, b, alpha=...)` may round its factors, and then cancel.
            results = terms
        if arithmetic.factors is not None and (taps > 1 or not self.is_unitwise):
            floats = torch.finfo(arithmetic.factors)
            sizes = replace(self.absolute, kernels=self.absolute.kernels + floats.tiny)
            error = error + floats.eps * (1 + floats.eps) * sizes.forward(x.magnitude() + floats.tiny)
            unknown = unknown | (x.magnitude() > floats.max).any(1, keepdim=True)
        if self.images is not None:
            by_channel = self.images.rounding(x.magnitude(), self.kernels, arithmetic).flatten(2)
            by_position = error.unflatten(1, (by_channel.shape[1], -1, by_channel.shape[2]))
            error = (by_position + by_channel[:, :, None]).flatten(1)
        overflow = (terms > arithmetic.accumulator.max) | error.isinf()
        for floats in map(torch.finfo, arithmetic.dtypes & {torch.float16, torch.bfloat16}):
            share = self.roundings * floats.eps / 2 * (1 + 2 * floats.eps)
            error = error + share * (results + error + floats.tiny)
            overflow = overflow | (results + error > floats.max)
        if self.is_unitwise and taps == 1:
            error = error.masked_fill(self._gives_zero(x, middle), 0)
        return exact.widened(error).masked(unknown | overflow.any(1, keepdim=True)), error

    def _gives_zero(self, x: Interval, values: Tensor) -> Tensor:
        """Mark the units that scale a zero or take a value from itself, after which a code stays silent."""
        low, high = (self._gathered(end)[..., 0] for end in x)
        only_adds = torch.from_numpy(self.kernels[:, 0, 0] == 1) & (self.bias_sizes is None)
        only_scales = (low == 0) & torch.from_numpy(self.constant_sizes == 0)
        return (values == 0) & (low == high) & (only_adds | only_scales)

    @property
    def last_added(self) -> Floats:
        """The term that a module may add to a sum which it has rounded already."""
        return self.bias

    def _gathered(self, x: Tensor) -> Tensor:
        assert self.patches is not None
        return functional.pad(x, (0, 1))[..., torch.from_numpy(self.patches).to(x.device)]

    def _patchwise(self, x: Tensor, kernels: Tensor) -> Tensor:
        patches, groups = self._gathered(x), len(kernels)
        if groups == 1:
            return (patches @ kernels[0].T).flatten(-2)
        patches = patches.unflatten(-2, (-1, groups))
        if kernels.shape[1] == 1:
            return (patches * kernels[:, 0]).sum(-1).flatten(-2)
        return torch.einsum("...pgt,gwt->...pgw", patches, kernels).flatten(-3)
