"""This compiler optimises a kernel once, together with all its subroutines.

Numba optimises each function with everything that it calls and makes machine code of it, so the innermost
are compiled again at every level above them. Nothing runs a subroutine but through a kernel.
"""

from collections.abc import Callable
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.types import unliteral


class _WithoutMachineCode:
    """A code generator that leaves out the one step which needs an address in machine code."""

    def __init__(self, codegen: Any) -> None:
        self._codegen = codegen

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codegen, name)

    def set_env(self, *_: Any) -> None:
        pass


class _OnlyLinked(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class SubroutineCompiler(Compiler):
    """Passed to Numba as `pipeline_class`, this compiler makes no machine code for the function itself."""

    def define_pipelines(self) -> Any:
        codegen = _WithoutMachineCode(self.state.targetctx.codegen())
        self.state.library = _OnlyLinked(codegen, self.state.func_id.func_qualname)
        return super().define_pipelines()


def subroutines(compiler: type[SubroutineCompiler], **options: Any) -> Callable[[Any], Any]:
    """Make a decorator for subroutines, which are compiled once for each type of argument.

    Numba would otherwise compile a function again for each constant that it is called with.
    """
    options["no_cpython_wrapper"] = True

    def decorate(function: Any) -> Any:
        if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
            function.py_func = function  # As a dispatcher has it.
            return function
        dispatcher = numba.njit(pipeline_class=compiler, **options)(function)
        template_for = dispatcher.get_call_template
        dispatcher.get_call_template = lambda given, named: template_for(tuple(map(unliteral, given)), named)
        return dispatcher

    return decorate
