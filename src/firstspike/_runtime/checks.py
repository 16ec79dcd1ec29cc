"""These checks of a tensor's values also run under `torch.compile` and `torch.func`.

Python cannot branch on values there. Only an operator gets to see them, so the check is an operator.
"""

import torch
from torch import Tensor

from firstspike._runtime.transforms import assert_when_run, unwrapped


def require(condition: Tensor, message: str) -> None:
    """Raise a `ValueError` with this message unless every value of `condition` is true."""
    if torch.compiler.is_compiling():
        # Without the assertion, the compiler would drop an operator whose result is unused.
        assert_when_run(_operator(condition.all(), message), message)
    elif not condition.is_meta:
        condition = unwrapped(condition)
        if not (condition.all() if condition.ndim else condition):
            raise ValueError(message)


def _check(condition: Tensor, message: str) -> Tensor:
    if not condition.all():
        raise ValueError(message)
    return torch.ones((), dtype=torch.bool, device="cpu")


_library = torch.library.Library("firstspike", "FRAGMENT")
_library.define("require(Tensor condition, str message) -> Tensor", tags=[torch.Tag.pt2_compliant_tag])
_library.impl("require", _check, "CompositeExplicitAutograd")
_operator = torch.ops.firstspike.require.default
torch.library.register_fake(
    _operator, lambda *_: torch.empty((), dtype=torch.bool, device="cpu"), lib=_library
)
torch.library.register_vmap(
    _operator, lambda _, axes, condition, message: (_operator(condition, message), None), lib=_library
)
