"""The decorators that build compiled code, and what they do where Numba's compiler is switched off."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numba

from firstspike._runtime.kernel_cache import cached
from firstspike._runtime.whole_kernels import SubroutineCompiler, subroutines

IS_COMPILED = not numba.config.DISABLE_JIT  # type: ignore[attr-defined]
"""False under `NUMBA_DISABLE_JIT=1`. Layers then use plain torch."""


def _refusing(function: Callable[..., Any]) -> Callable[..., NoReturn]:
    @functools.wraps(function)
    def refuse(*_: Any) -> NoReturn:
        raise ValueError(
            "this computation runs only as compiled code, and NUMBA_DISABLE_JIT switches Numba's compiler "
            "off; unset that variable"
        )

    return refuse


_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}

kernel: Any = cached(numba.njit(nogil=True, **_OPTIONS)) if IS_COMPILED else _refusing
"""A function that Python calls. It may rely on vector lanes and on integers that wrap around."""

portable_kernel: Any = kernel if IS_COMPILED else lambda function: function
"""A kernel that gives the same results as plain Python, and so also runs without the compiler."""

LEAN: dict[str, Any] = {"_nrt": False, **_OPTIONS}
lean_kernel: Any = cached(numba.njit(nogil=True, **LEAN)) if IS_COMPILED else _refusing
"""A kernel that cannot allocate. It is spared the atomic counting of references to each slice."""

subroutine: Any = subroutines(SubroutineCompiler, **LEAN)
"""A function that only kernels call. It cannot allocate either."""
