"""Small pieces of the Triton kernels."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import triton
import triton.language as tl

OPTIONS = {"enable_fp_fusion": True} | ({} if torch.version.hip else {"maxnreg": 255})
"""Unless it is told that a thread may have all registers, NVIDIA's assembler spills to run more threads."""
INFINITY = tl.constexpr(float("inf"))
_WARP = 32


@dataclass
class TileSizes:
    """What one program takes on, all in powers of two. `benchmarks.gpu` searches for the best."""

    walk_rows: int = 16
    """Samples or patches of a forward walk."""
    walk_bytes: int = 128
    """The bytes of one input's weights, which set how many neurons a walk takes."""
    walk_warps: int = 4
    ramp_steps: int = 8
    """Arrivals between two looks at whether all have fired."""
    leaky_steps: int = 4
    backward_rows: int = 32
    backward_columns: int = 64
    backward_warps: int = 4
    least_programs: int = 256
    """A small layer's tiles lose rows until there are this many, so that every multiprocessor has work."""


TILES = TileSizes()


class TileCover(NamedTuple):
    """The size of a tile, the warps that share it, and the number of tiles."""

    rows: int
    columns: int
    warps: int
    number: int

    @classmethod
    def of(cls, rows: int, columns: int, largest: tuple[int, int, int], copies: int = 1) -> "TileCover":
        """Cover `copies` of a matrix. `largest` bounds the rows, the columns and the warps of a tile."""
        height = min(largest[0], triton.next_power_of_2(rows))
        width = min(largest[1], triton.next_power_of_2(columns))
        across = triton.cdiv(columns, width)
        while height > 1 and triton.cdiv(rows, height) * across * copies < TILES.least_programs:
            height //= 2
        warps = min(largest[2], triton.cdiv(height * width, _WARP))
        return cls(height, width, warps, triton.cdiv(rows, height) * across)


@triton.jit
def block(index: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    """The indices in one block. They have 64 bits, and so has every offset made from them."""
    return index.to(tl.int64) * SIZE + tl.arange(0, SIZE)


@triton.jit
def any_of(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32)) > 0


@triton.jit
def divide(numerator: tl.tensor, denominator: tl.tensor) -> tl.tensor:
    """The nearest float to the quotient. In float32 `/` is approximate, which would break ties."""
    return tl.div_rn(numerator, denominator) if numerator.dtype == tl.float32 else numerator / denominator
