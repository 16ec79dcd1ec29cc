"""This module gives Numba explicit SIMD: a `Lanes` value is 128 or 256 bytes of floats held in registers.

LLVM splits it into the processor's own vectors (four under AVX2), so one value is a register tile and the
same source runs everywhere. Nothing here relaxes IEEE arithmetic beyond fusing a multiply with an add.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

_HAS_AVX512 = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
LANES = {4: 64 if _HAS_AVX512 else 32, 8: 16}
"""The number of lanes, by the bytes of one element. Four vectors side by side hide the wait for each sum."""
SHORT_LANES = 8
"""Short lanes suit rows that seldom hold more elements than this, such as the vertices of a polygon."""

# Callers leave out the first parameter of an intrinsic, which its declared type does not say.
intrinsic: Any = extending.intrinsic


class Lanes(types.Type):
    """The Numba type of a fixed number of floats on which arithmetic acts all at once."""

    def __init__(self, dtype: Any, count: int | None = None) -> None:
        self.dtype = dtype
        self.count = count or LANES[dtype.bitwidth // 8]
        super().__init__(f"Lanes({dtype}, {self.count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def address(
    context: Any, builder: Any, kind: Any, array: Any, offset: Any, count: int, used: Any = None
) -> Any:
    """Emit a pointer to `count` lanes at a flat offset into a contiguous array.

    Only the first `used` lanes will be touched. Their bounds are checked if Numba checks its own, and
    otherwise the check makes no code.
    """
    view = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        touched = offset.type(count)
        if used is not None:
            touched = builder.select(builder.icmp_signed("<", used, touched), used, touched)
        # Unsigned, so that negative numbers are large.
        is_outside = builder.or_(
            builder.icmp_unsigned(">", offset, view.nitems),
            builder.icmp_unsigned(">", touched, builder.sub(view.nitems, offset)),
        )
        with cgutils.if_unlikely(builder, builder.and_(is_outside, cgutils.is_not_null(builder, touched))):
            context.call_conv.return_user_exc(builder, IndexError, ("lanes are out of bounds",))
    vector = context.get_value_type(Lanes(kind.dtype, count))
    return builder.bitcast(builder.gep(view.data, [offset]), vector.as_pointer())


def _call(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    vector = arguments[-1].type
    suffix = f"v{vector.count}{vector.element.intrinsic_name}"
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"{name}.{suffix}"), arguments
    )


def _broadcast(context: Any, builder: Any, value: Any, source: Any, lanes: Lanes) -> Any:
    if isinstance(source, Lanes):
        return value
    vector = context.get_value_type(lanes)
    scalar = context.cast(builder, value, source, lanes.dtype)
    first = builder.insert_element(vector(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes.count)(None))


def _lanewise(operands: tuple[Any, ...], emit: Any, result: Any = None) -> Any:
    """Return the signature and the code of an operation on lanes. Scalar operands are broadcast."""
    lanes = next(operand for operand in operands if isinstance(operand, Lanes))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, value, kind, lanes) for value, kind in pairs))

    return (result or lanes)(*operands), generate


def _loading(count: int | None) -> Any:
    @intrinsic
    def read(_: Any, array: Any, offset: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            place = address(context, builder, array, values[0], values[1], signature.return_type.count)
            return builder.load(place, align=array.dtype.bitwidth // 8)

        return Lanes(array.dtype, count)(array, types.intp), generate

    return read


load = _loading(None)
"""`load(array, offset)` reads the lanes at a flat offset into a contiguous array."""
load_short = _loading(SHORT_LANES)


@intrinsic
def load_widened(_: Any, array: Any, offset: Any) -> Any:
    """Read float64 lanes from an array of either precision."""
    lanes = Lanes(types.float64)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = address(context, builder, array, values[0], values[1], lanes.count)
        given, wide = builder.load(place, align=4), context.get_value_type(lanes)
        return given if array.dtype == types.float64 else builder.fpext(given, wide)

    return lanes(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        place = address(context, builder, array, values[0], values[1], lanes.count)
        builder.store(values[2], place, align=array.dtype.bitwidth // 8)

    return types.void(array, types.intp, Lanes(array.dtype, lanes.count)), generate


def _filling(count: int | None) -> Any:
    @intrinsic
    def fill(_: Any, array: Any, value: Any) -> Any:
        lanes = Lanes(array.dtype, count)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _broadcast(context, builder, values[1], value, lanes)

        return lanes(array, value), generate

    return fill


full = _filling(None)
"""`full(array, value)` puts a value in every lane, with the dtype of the array."""
full_short = _filling(SHORT_LANES)


@intrinsic
def lane_count(_: Any, array: Any) -> Any:
    """Give, as a constant, the number of the array's elements that make one `Lanes` value."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, Lanes(array.dtype).count)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    return _lanewise(
        (a, b, c), lambda builder, *values: _call(builder, "llvm.fmuladd", values[0].type, [*values])
    )


def _function(name: str) -> Any:
    @intrinsic
    def apply(_: Any, lanes: Any) -> Any:
        return _lanewise((lanes,), lambda builder, value: _call(builder, name, value.type, [value]))

    return apply


absolute = _function("llvm.fabs")
square_root = _function("llvm.sqrt")


def _selection(comparison: str) -> Any:
    @intrinsic
    def where(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, a, b), then, otherwise)

        return _lanewise((a, b, then, otherwise), emit)

    return where


where_less = _selection("<")
where_at_most = _selection("<=")
where_equal = _selection("==")


@intrinsic
def multiply_add_where_at_most(_: Any, a: Any, b: Any, factor: Any, finite: Any, total: Any) -> Any:
    """Compute `total + factor · finite` in the lanes where `a <= b`, and keep `total` in the others."""

    def emit(builder: Any, a: Any, b: Any, factor: Any, finite: Any, total: Any) -> Any:
        holds = builder.fcmp_ordered("<=", a, b)
        # AVX-512 masks a result for free. Other processors mask a factor more cheaply.
        factor = factor if _HAS_AVX512 else builder.select(holds, factor, factor.type(None))
        result = _call(builder, "llvm.fmuladd", total.type, [factor, finite, total])
        return builder.select(holds, result, total) if _HAS_AVX512 else result

    return _lanewise((a, b, factor, finite, total), emit)


def _across_lanes(relation: str, mask: int) -> Any:
    @intrinsic
    def holds(_: Any, a: Any, b: Any) -> Any:
        def emit(builder: Any, a: Any, b: Any) -> Any:
            bits = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(a.type.count))
            return builder.icmp_unsigned(relation, bits, bits.type(mask))

        return _lanewise((a, b), emit, types.boolean)

    return holds


any_less = _across_lanes("!=", 0)
all_less = _across_lanes("==", -1)


@intrinsic
def bits_where_less(_: Any, a: Any, b: Any) -> Any:
    """Return a uint64 in which bit `k` is set if `a < b` in lane `k`."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(a.type.count))
        return builder.zext(bits, ir.IntType(64))

    return _lanewise((a, b), emit, types.uint64)


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """Return the position of the lowest bit that is set."""
    return types.intp(types.uint64), lambda _, builder, __, values: builder.cttz(values[0], ir.IntType(1)(0))


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    return _lanewise((a, b), lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    return _lanewise((a, b), lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@intrinsic
def negative_part(_: Any, lanes: Any) -> Any:
    """Compute `minimum(lanes, 0)`, except for NaN.

    The comparison is made on the bits, since more of the processor's units take integers.
    """

    def emit(builder: Any, value: Any) -> Any:
        bits = _as_integers(builder, value, lanes)
        zero = bits.type(None)
        return builder.bitcast(builder.select(builder.icmp_signed("<", bits, zero), bits, zero), value.type)

    return _lanewise((lanes,), emit)


@intrinsic
def lesser_or_negative(_: Any, a: Any, b: Any) -> Any:
    """Compute `minimum(a, b)` on the bits, which may give either value where both are negative."""

    def emit(builder: Any, first: Any, second: Any) -> Any:
        bits = _as_integers(builder, first, a), _as_integers(builder, second, a)
        return builder.bitcast(builder.select(builder.icmp_signed("<", *bits), *bits), first.type)

    return _lanewise((a, b), emit)


@intrinsic
def low_bits_as_exponent(_: Any, lanes: Any) -> Any:
    """Make the powers of two whose biased exponents are the lowest bits of `lanes`."""

    def emit(builder: Any, value: Any) -> Any:
        bits = _as_integers(builder, value, lanes)
        fraction = bits.type([23 if lanes.dtype.bitwidth == 32 else 52] * lanes.count)
        return builder.bitcast(builder.shl(bits, fraction), value.type)

    return _lanewise((lanes,), emit)


def _as_integers(builder: Any, value: Any, lanes: Lanes) -> Any:
    return builder.bitcast(value, ir.VectorType(ir.IntType(lanes.dtype.bitwidth), lanes.count))


def _reduction(combine: Any) -> Any:
    @intrinsic
    def reduce(_: Any, lanes: Any) -> Any:
        def emit(builder: Any, vector: Any) -> Any:
            while (half := vector.type.count // 2) > 0:
                picks = ir.VectorType(ir.IntType(32), half)
                low = builder.shuffle_vector(vector, vector, picks(list(range(half))))
                high = builder.shuffle_vector(vector, vector, picks(list(range(half, 2 * half))))
                vector = combine(builder, low, high)
            return builder.extract_element(vector, ir.IntType(32)(0))

        return _lanewise((lanes,), emit, lanes.dtype)

    return reduce


total = _reduction(lambda builder, a, b: builder.fadd(a, b))
smallest = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
largest = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _register(operation: Any, instruction: str) -> None:
    # An overload would be compiled as a function of its own for each pair of types.
    @infer_global(operation)
    class OnLanes(AbstractTemplate):
        def generic(self, operands: Any, _: Any) -> Any:
            return _lanewise(operands, None)[0] if any(isinstance(one, Lanes) for one in operands) else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _, emit = _lanewise(signature.args, lambda builder, a, b: getattr(builder, instruction)(a, b))
        return emit(context, builder, signature, values)

    for operands in (Lanes, Lanes), (Lanes, types.Any), (types.Any, Lanes):
        lower_builtin(operation, *operands)(generate)


_register(operator.add, "fadd")
_register(operator.sub, "fsub")
_register(operator.mul, "fmul")
_register(operator.truediv, "fdiv")


@intrinsic
def take_number(_: Any, counter: Any) -> Any:
    """Add one to `counter[0]` atomically, and return what it held before."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(counter)(context, builder, values[0]).data
        return builder.atomic_rmw("add", data, context.get_constant(counter.dtype, 1), "monotonic")

    return counter.dtype(counter), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Ask for the lanes at a flat offset to be brought into the second cache. Any offset is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        byte, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        request = ir.FunctionType(ir.VoidType(), [byte, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, request, "llvm.prefetch.p0")
        data = context.make_array(array)(context, builder, values[0]).data
        start = builder.bitcast(builder.gep(data, [values[1]]), byte)
        for line in range(0, Lanes(array.dtype).count * array.dtype.bitwidth // 8, 64):
            builder.call(function, [builder.gep(start, [flag(line)]), flag(0), flag(2), flag(1)])

    return types.void(array, types.intp), generate
