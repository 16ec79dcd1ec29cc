"""Small pieces of the Triton kernels."""

from dataclasses import dataclass

import triton
import triton.language as tl

OPTIONS = {"enable_fp_fusion": True}
INFINITY = tl.constexpr(float("inf"))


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


TILES = TileSizes()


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
