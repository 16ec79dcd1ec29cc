"""Compiled functions can pass a named tuple to each other by its address.

Numba copies every array descriptor of a tuple at each call. For the geometry's state that took half of the
running time, and much of the compile time.
"""

import hashlib
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, models, register_model

from firstspike._runtime.simd import intrinsic


class Reference(types.Type):
    """The Numba type of a pointer to a named tuple."""

    def __init__(self, target: Any) -> None:
        self.target = target
        # The full name has thousands of characters, which every call would repeat in its symbol.
        digest = hashlib.sha256(str(target).encode()).hexdigest()[:20]
        super().__init__(f"Reference({target.instance_class.__name__}, {digest})")


@register_model(Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: Reference) -> None:
        super().__init__(manager, reference, manager.lookup(reference.target).get_value_type().as_pointer())


@intrinsic
def by_reference(_: Any, value: Any) -> Any:
    """Make a stand-in with the fields of `value`.

    It is valid until the kernel that received `value` returns.
    """
    return Reference(value)(value), lambda context, builder, _, values: cgutils.alloca_once_value(
        builder, *values
    )


@infer_getattr
class _Fields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:  # type: ignore[override]
        field = reference.target[reference.target.fields.index(name)]
        return Reference(field) if isinstance(field, types.BaseNamedTuple) else field


@lower_getattr_generic(Reference)
def _read_field(context: Any, builder: Any, reference: Reference, address: Any, name: str) -> Any:
    index = reference.target.fields.index(name)
    field, place = reference.target[index], cgutils.gep_inbounds(builder, address, 0, index)
    if isinstance(field, types.BaseNamedTuple):
        return place
    return impl_ret_borrowed(context, builder, field, builder.load(place))
