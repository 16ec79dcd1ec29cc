"""These decorators turn Python functions into compiled kernels and their subroutines."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numba

from firstspike._runtime.kernel_cache import cached
from firstspike._runtime.whole_kernels import KernelCompiler, SubroutineCompiler, subroutines

IS_COMPILED = not numba.config.DISABLE_JIT  # type: ignore[attr-defined]
"""Kernels are compiled unless `NUMBA_DISABLE_JIT=1` is set. Layers then use plain torch."""


def _refusing(function: Callable[..., Any]) -> Callable[..., NoReturn]:
    @functools.wraps(function)
    def refuse(*_: Any) -> NoReturn:
        raise ValueError(
            "this computation runs only as compiled code, and NUMBA_DISABLE_JIT switches Numba's compiler "
            "off; unset that variable"
        )

    return refuse


_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_CALLED_BY_PYTHON: dict[str, Any] = {"nogil": True, "pipeline_class": KernelCompiler}

kernel: Any = cached(numba.njit(**_CALLED_BY_PYTHON, **_OPTIONS)) if IS_COMPILED else _refusing
"""A kernel is a compiled function that Python calls."""

portable_kernel: Any = kernel if IS_COMPILED else lambda function: function
"""A portable kernel gives the same results as plain Python, and so also runs without the compiler."""

LEAN: dict[str, Any] = {"_nrt": False, **_OPTIONS}
lean_kernel: Any = cached(numba.njit(**_CALLED_BY_PYTHON, **LEAN)) if IS_COMPILED else _refusing
"""A lean kernel cannot allocate, which spares it the atomic counting of references to each slice."""

subroutine: Any = subroutines(SubroutineCompiler, **LEAN)
"""A subroutine is a compiled function that only kernels call. It cannot allocate."""
