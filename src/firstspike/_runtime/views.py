"""A kernel can view part of a flat array as a matrix at no cost, whereas Numba's `reshape` calls into C."""

from typing import Any

from numba import types
from numba.np.arrayobj import populate_array

from firstspike._runtime.compiled import LEAN
from firstspike._runtime.simd import address, intrinsic
from firstspike._runtime.whole_kernels import SubroutineCompiler, subroutines

view_subroutine: Any = subroutines(SubroutineCompiler, inline="always", **LEAN)
"""A subroutine that returns a view is copied into its callers, since a lean function cannot return one."""


@intrinsic
def matrix_at(_: Any, array: Any, offset: Any, height: Any, width: Any) -> Any:
    """View `height · width` elements of a contiguous array as a matrix, which keeps no reference to it."""
    matrix = types.Array(array.dtype, 2, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flat, view = context.make_array(array)(context, builder, values[0]), context.make_array(matrix)
        result, size = view(context, builder), context.get_constant(types.intp, array.dtype.bitwidth // 8)
        # This checks the bounds of the last element, if Numba checks its own.
        last = builder.sub(builder.add(values[1], builder.mul(values[2], values[3])), size.type(1))
        address(context, builder, array, flat._getvalue(), last, 1)
        strides = [builder.mul(values[3], size), size]
        populate_array(result, builder.gep(flat.data, [values[1]]), values[2:], strides, size, meminfo=None)
        return result._getvalue()

    return matrix(array, types.intp, types.intp, types.intp), generate
