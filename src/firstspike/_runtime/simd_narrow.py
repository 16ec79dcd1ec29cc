"""Narrow lanes are so few that a loop can keep six sums in registers."""

from typing import Any

from numba import types

from firstspike._runtime.simd import LANES, Lanes, address, intrinsic

_NARROW_BYTES = 128 if LANES[4] == 64 else 32
"""AVX-512 has the registers for two vectors of each sum, and other processors for one."""


def _narrow(array: Any) -> Lanes:
    return Lanes(array.dtype, 8 * _NARROW_BYTES // array.dtype.bitwidth)


@intrinsic
def narrow_count(_: Any, array: Any) -> Any:
    """Give, as a constant, the number of the array's elements that make narrow lanes."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, _narrow(array).count)


@intrinsic
def narrow_zeros(_: Any, array: Any) -> Any:
    lanes = _narrow(array)
    return lanes(array), lambda context, *_: context.get_value_type(lanes)(None)


@intrinsic
def load_narrow(_: Any, array: Any, offset: Any) -> Any:
    """Read narrow lanes at a flat offset into a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = address(context, builder, array, values[0], values[1], signature.return_type.count)
        return builder.load(place, align=array.dtype.bitwidth // 8)

    return _narrow(array)(array, types.intp), generate


@intrinsic
def widened(_: Any, lanes: Any) -> Any:
    """Convert lanes of either precision to as many of float64."""
    wide = Lanes(types.float64, lanes.count)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return values[0] if lanes == wide else builder.fpext(values[0], context.get_value_type(wide))

    return wide(lanes), generate
