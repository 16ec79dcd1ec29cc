"""This compiler optimises a kernel once, together with all its subroutines.

Numba optimises each function with everything that it calls and makes machine code of it, so the innermost
are compiled again at every level above them. Nothing runs a subroutine but through a kernel.
"""

from collections.abc import Callable
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typed_passes import NopythonRewrites
from numba.core.types import unliteral
from numba.core.untyped_passes import InlineClosureLikes


class _WithoutMachineCode:
    """A code generator that leaves out the one step which needs an address in machine code."""

    def __init__(self, codegen: Any) -> None:
        self._codegen = codegen

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codegen, name)

    def set_env(self, *_: Any) -> None:
        pass


class _OnlyLinked(JITCodeLibrary):
    """This library holds one subroutine. Its callees join it only where a kernel calls it."""

    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self.callees: dict[Any, None] = {}

    def add_linking_library(self, library: Any) -> None:
        library._ensure_finalized()
        # LLVM links a function only if something calls it already, so each must come after all its callers.
        for callee in (library, *getattr(library, "callees", ())):
            self.callees.pop(callee, None)
            self.callees[callee] = None

    def _get_module_for_linking(self) -> Any:
        whole = super()._get_module_for_linking().clone()
        for callee in self.callees:
            whole.link_in(JITCodeLibrary._get_module_for_linking(callee), preserve=True)
        return whole

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _RememberingTypes:
    """This typing context types a call once. Numba's does so in every round of inference."""

    def __init__(self, context: Any) -> None:
        self._context, self._signatures = context, {}  # type: ignore[var-annotated]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, given: Any, named: Any) -> Any:
        call = function, tuple(given), tuple(dict(named).items())
        if call not in self._signatures:
            self._signatures[call] = self._context.resolve_function_type(function, given, named)
        return self._signatures[call]


class KernelCompiler(Compiler):
    """Passed to Numba as `pipeline_class`, this compiler gives the usual code in less time."""

    def define_pipelines(self) -> Any:
        self.state.typingctx = _RememberingTypes(self.state.typingctx)
        return super().define_pipelines()


class SubroutineCompiler(KernelCompiler):
    """This compiler makes no machine code for the function itself."""

    def define_pipelines(self) -> Any:
        codegen = _WithoutMachineCode(self.state.targetctx.codegen())
        self.state.library = _OnlyLinked(codegen, self.state.func_id.func_qualname)
        (pipeline,) = super().define_pipelines()
        # A subroutine has neither closures nor arithmetic on whole arrays.
        pipeline.passes = [
            one for one in pipeline.passes if one[0] not in (InlineClosureLikes, NopythonRewrites)
        ]
        pipeline.finalize()
        return [pipeline]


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
