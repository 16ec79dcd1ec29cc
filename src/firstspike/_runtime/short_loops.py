"""These decorators compile functions whose loops run only a few times, such as over a polygon's vertices.

LLVM unrolls and vectorises each loop as if it were long. The branches that then choose between the copies are
mispredicted, and the copies take time to compile.
"""

from typing import Any

from llvmlite import ir
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering

from firstspike._runtime.compiled import LEAN
from firstspike._runtime.whole_kernels import SubroutineCompiler, subroutines


class _HintingLower(Lower):
    def lower_function_body(self) -> Any:
        entry, module = super().lower_function_body(), self.module
        rolled = module.add_metadata(["llvm.loop.unroll.runtime.disable"])
        scalar = module.add_metadata(["llvm.loop.isvectorized", ir.IntType(32)(1)])
        hints = module.add_metadata([rolled, scalar])
        # A loop's hints must begin with a reference to themselves. LLVM ignores them on other branches.
        if len(hints.operands) == 2:
            hints.operands = (hints, rolled, scalar)
        for block in self.function.blocks:
            if block.terminator is not None and block.terminator.opname == "br":
                block.terminator.set_metadata("llvm.loop", hints)
        return entry


@register_pass(mutates_CFG=True, analysis_only=False)
class _HintingLowering(NativeLowering):
    _name = "firstspike_short_loops"
    lowering_class: Any = _HintingLower


class _ShortLoops(SubroutineCompiler):
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (_HintingLowering if step is NativeLowering else step, name) for step, name in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]


short_subroutine: Any = subroutines(_ShortLoops, **LEAN)
"""A short subroutine is compiled without unrolling or vectorising its loops."""
inlined_subroutine: Any = subroutines(_ShortLoops, forceinline=True, **LEAN)
"""An inlined subroutine is a short one for which a call would cost as much as its work."""
