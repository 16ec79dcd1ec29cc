"""An interval here holds a stage's exact values, and also those that a module computes in its own dtype.

The bounds hold for any order of summation. A row about which nothing is known, as after an overflow, runs
from `-inf` to `+inf`.
"""

import math
import os
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from firstspike._runtime.compiled import portable_kernel
from firstspike._support.arrays import Floats

EPS = torch.finfo(torch.float64).eps
_FULL = "highest", "ieee", "none", "strict"
# TensorFloat32 is as fine as float16. Any other lowered precision counts as bfloat16.
_PRODUCT_DTYPES = {"high": torch.float16, "tf32": torch.float16}


@dataclass(frozen=True)
class Arithmetic:
    """The way in which a module rounds. Half precisions add up in float32, and round each step's result."""

    dtypes: frozenset[torch.dtype] = frozenset([torch.float64])
    """The dtypes in which the module holds values."""
    factors: torch.dtype | None = None
    """The dtype to which a matrix product may round its factors or its partial sums."""
    winograd_taps: float = 0
    """The longest side of a kernel for which the backend may choose Winograd's method."""

    @classmethod
    def now(cls, dtypes: frozenset[torch.dtype], device: torch.device, convolves: bool) -> "Arithmetic":
        """Describe a module with tensors of these dtypes, under torch's present settings."""
        if dtypes == {torch.float64}:
            return cls()
        taps = _winograd_taps(device) if convolves else 0
        if torch.is_autocast_enabled(device.type):
            cast = torch.get_autocast_dtype(device.type)
            return cls(dtypes | {cast}, cast, taps)
        coarsest = max(dtypes, key=_eps)
        if coarsest != torch.float32:
            return cls(dtypes, None if device.type == "cpu" else coarsest, taps)
        try:
            precisions = [torch.get_float32_matmul_precision()]
            precisions += _precisions_of_convolutions(device) if convolves else []
        except RuntimeError:  # Torch has no one answer once its backends have been set apart.
            return cls(dtypes, torch.bfloat16, taps)
        lowered = [_PRODUCT_DTYPES.get(name, torch.bfloat16) for name in precisions if name not in _FULL]
        return cls(dtypes, max(lowered, key=_eps, default=None), taps)

    @property
    def unit(self) -> float:
        """The largest relative error of one rounding."""
        return max(map(_eps, self.dtypes)) / 2

    @property
    def unit_of_transforms(self) -> float:
        """The largest relative error of one rounding within the transforms of a fast convolution.

        Only oneDNN's direct sums have no transforms.
        """
        if not self.winograd_taps:
            return self.accumulator.eps / 2
        return max(self.unit, _eps(self.factors or torch.float64) / 2)

    @property
    def accumulator(self) -> torch.finfo:
        """The limits of the float in which sums are accumulated."""
        return torch.finfo(torch.float64 if self.dtypes == {torch.float64} else torch.float32)

    def of_storing(self, magnitude: Tensor) -> Tensor:
        """Bound the error of rounding values of this magnitude once, in the module and in float64."""
        spacing = max(torch.finfo(dtype).tiny * _eps(dtype) for dtype in self.dtypes)
        return (self.unit + EPS) * magnitude + spacing

    def of_sum(self, terms: int) -> float:
        """Bound the relative error of a sum of products, in the module and in the float64 used here."""
        return math.expm1((terms + 8) * (self.accumulator.eps + 3 * EPS) / 2)


def _eps(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps


def _winograd_taps(device: torch.device) -> float:
    """Give the longest side of a kernel for which this backend may use Winograd's method.

    On x86 torch leaves convolutions to oneDNN's direct sums. Its other CPU backends transform 3 taps.
    """
    if device.type != "cpu":
        return math.inf
    has_onednn = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    return 0 if has_onednn and torch.backends.cpu.get_cpu_capability().startswith("AVX") else 3


def _precisions_of_convolutions(device: torch.device) -> list[str]:
    """List the settings that can lower a float32 convolution, beyond that of matrix products."""
    if device.type == "cuda":
        return ["tf32"] if torch.backends.cudnn.allow_tf32 else []
    # Older versions of torch have no such setting.
    own = getattr(getattr(torch.backends.mkldnn, "conv", None), "fp32_precision", "none")
    modes = (os.environ.get(f"{prefix}_DEFAULT_FPMATH_MODE") or "strict" for prefix in ("ONEDNN", "DNNL"))
    return [own, *map(str.lower, modes), "tf32" if device.type == "xpu" else "none"]


class Interval(NamedTuple):
    """A lower and an upper bound for each value of a batch, both `[rows, units]`."""

    low: Tensor
    high: Tensor

    def stacked(self) -> Tensor:
        """Give both ends as `[2, rows, units]`, without a copy if they already lie so."""
        low, high = self
        shares_memory = low.untyped_storage().data_ptr() == high.untyped_storage().data_ptr()
        is_next = high.storage_offset() == low.storage_offset() + low.numel() and low.shape == high.shape
        if shares_memory and is_next and low.numel() and low.is_contiguous() and high.is_contiguous():
            return low.as_strided((2, *low.shape), (low.numel(), *low.stride()))
        return torch.stack(self)

    def at(self, rows: Tensor) -> "Interval":
        return Interval(self.low[rows], self.high[rows])

    def widened(self, amount: Tensor | float) -> "Interval":
        return Interval(self.low - amount, self.high + amount)

    def magnitude(self) -> Tensor:
        """Give the larger absolute value of each interval's two ends. An infinite end counts as zero."""
        return torch.maximum(*(end.abs().nan_to_num(posinf=0) for end in self))

    def unknown(self) -> Tensor:
        """Mark the rows about which nothing is known, as a mask `[rows, 1]`."""
        if not self.low.shape[1]:
            return self.low.new_zeros(len(self.low), 1, dtype=torch.bool)
        return self.low.amin(1, keepdim=True).isneginf()

    def masked(self, rows: Tensor, low: float = -math.inf, high: float = math.inf) -> "Interval":
        return (
            Interval(self.low.masked_fill(rows, low), self.high.masked_fill(rows, high))
            if rows.any()
            else self
        )

    def rounded(
        self,
        arithmetic: Arithmetic,
        share: float = 0.0,
        by_row: Tensor | None = None,
        by_unit: Tensor | None = None,
    ) -> "Interval":
        """Widen the interval to hold what its values become when the module stores them.

        Rounding keeps values in order, so it is enough to round the two ends. Before that, each end moves
        outwards by the `share` of its magnitude, and by `by_row [rows]` times `by_unit [units]`.
        """
        (rows, units), wide = self.low.shape, Interval(*torch.empty(2, *self.low.shape, dtype=torch.float64))
        factors = (
            torch.zeros(rows) if by_row is None else by_row,
            torch.ones(units) if by_unit is None else by_unit,
        )
        arrays = (one.double().contiguous().numpy(force=True) for one in (*self, *factors, *wide))
        _move_outwards(share, torch.float32 in arithmetic.dtypes, *arrays)
        for dtype in arithmetic.dtypes - {torch.float64, torch.float32}:
            low, high = wide.low.minimum(wide.low.to(dtype)), wide.high.maximum(wide.high.to(dtype))
            overflow = (high.isinf() & wide.high.isfinite()) | low.isneginf()
            wide = Interval(low, high).masked(overflow.any(1, keepdim=True))
        return wide


@portable_kernel
def _move_outwards(
    share: float,
    is_single: bool,
    lows: Floats,
    highs: Floats,
    by_row: Floats,
    by_unit: Floats,
    new_lows: Floats,
    new_highs: Floats,
) -> None:
    """Do in one pass what would take torch longer than the neurons take."""
    for row in range(len(lows)):
        overflows = 0
        for unit in range(len(by_unit)):
            low, high, amount = lows[row, unit], highs[row, unit], by_row[row] * by_unit[unit]
            low -= amount + share * (abs(low) if abs(low) < math.inf else 0.0)
            high += amount + share * (abs(high) if abs(high) < math.inf else 0.0)
            if is_single:
                overflows += (high < math.inf) & (np.float32(high) == math.inf)
                low, high = min(low, np.float64(np.float32(low))), max(high, np.float64(np.float32(high)))
            overflows += low == -math.inf
            new_lows[row, unit], new_highs[row, unit] = low, high
        if overflows:
            new_lows[row], new_highs[row] = -math.inf, math.inf
