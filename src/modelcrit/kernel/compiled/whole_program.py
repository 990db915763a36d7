"""A Numba pipeline that runs LLVM once for each entry point, on all that it calls.

By default each inner function is optimised and made into machine code for itself, and again within
each of its callers. That is half the time that a first result takes.
"""

from typing import Any

import numba
from llvmlite import binding, ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

# The loops have no closures or array expressions, and each variable keeps one type.
NEEDLESS_PASSES = {"inline_closure_likes", "nopython_rewrites", "reconstruct_ssa", "strip_phis"}


class WholeProgramCompiler(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        state = self.state
        kind = _InnerLibrary if state.flags.no_cpython_wrapper else _EntryLibrary
        state.library = kind(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [p for p in pipeline.passes if p[0].name() not in NEEDLESS_PASSES]
        pipeline.finalize()
        return [pipeline]


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """Gathers a function's code, and that of all that it calls, with no work on either."""

    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self.modules: list[ir.Module] = []
        self.assembly: dict[str, None] = {}  # a set that keeps its order

    def add_ir_module(self, module: ir.Module) -> None:
        self.modules.append(module)
        self.assembly[str(module)] = None

    def add_linking_library(self, library: Any) -> None:
        ours = isinstance(library, _Library)
        self.assembly |= library.assembly if ours else {library.get_llvm_str(): None}

    def emit(self, module: binding.ModuleRef) -> None:
        """Makes machine code of the module as it stands."""
        # Numba holds its global lock meanwhile, so no other compilation sees this setting.
        usual, numba.config.OPT = numba.config.OPT, type(numba.config.OPT)(0)
        try:
            self.add_llvm_module(module)
            super().finalize()
        finally:
            numba.config.OPT = usual


class _InnerLibrary(_Library):
    def add_ir_module(self, module: ir.Module) -> None:
        for function in module.functions:
            if not function.is_declaration and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")  # or it would be optimised once more
        super().add_ir_module(module)

    def finalize(self) -> None:
        """Emits only the variable in which Numba stores the function's environment."""
        variables = [v for m in self.modules for v in m.global_values if v.linkage == "common"]
        self.emit(binding.parse_assembly("\n".join(map(str, variables))))


class _EntryLibrary(_Library):
    def finalize(self) -> None:
        whole, *parts = map(binding.parse_assembly, self.assembly)
        for part in parts:
            whole.link_in(part)
        wrapper = self.modules[-1]  # what Python calls
        public = {function.name for function in wrapper.functions if not function.is_declaration}
        for function in whole.functions:
            if not function.is_declaration and function.name not in public:
                function.linkage = "internal"
        _optimise(whole, *self.codegen.magic_tuple())
        self.emit(whole)


def _optimise(module: binding.ModuleRef, triple: str, cpu: str, features: str) -> None:
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = False  # the lanes are written out
    tuning.loop_unrolling = tuning.loop_interleaving = False
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, features)
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
