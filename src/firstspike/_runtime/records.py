"""Kernels copy records with `copy_record`, and not by assignment.

LLVM turns Numba's assignment into a load and a store for each byte, and optimising those takes longer than
all the rest of a search's kernel.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from firstspike._runtime.simd import intrinsic


@intrinsic
def copy_record(_: Any, source: Any, target: Any) -> Any:
    """Overwrite the record `target`, such as `cells[k]`, with a record of its dtype."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        cgutils.raw_memcpy(builder, values[1], values[0], context.get_constant(types.intp, source.size), 1)

    return (types.void(source, target), generate) if source == target else None
