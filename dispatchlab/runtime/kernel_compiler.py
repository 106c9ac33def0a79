"""A Numba pipeline that optimises a kernel once, together with everything that it calls.

Numba's own pipeline optimises each function twice and generates its machine code, and then repeats all of
that in each caller, at each depth of the call graph.
"""

from typing import Any

from llvmlite import binding
from numba.core import codegen, compiler

_MAX_INLINED_SIZE = 8000  # LLVM instructions before optimisation. At 3,000, insertion is 4% slower.


class _EntryLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """The machine code of a function that Python calls."""

    def _optimize_functions(self, module: Any) -> None:
        """Simplify each function in `module` once, before it is copied into its callers."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager(opt=1)
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == binding.Linkage.linkonce_odr:  # A callee, which nothing else links to.
                function.linkage = binding.Linkage.internal
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)

    def _get_module_for_linking(self) -> Any:
        """Return a module with only the exported names. Numba stores it, and full bitcode is slow to load."""
        names = (
            each.name for each in self.get_defined_functions() if each.linkage == binding.Linkage.external
        )
        return binding.parse_assembly("\n".join(f'@"{name}" = global i8 0' for name in names))


class _CalleeLibrary(_EntryLibrary):
    """The LLVM IR of a function and its callees, with no machine code."""

    inlined_size = 0  # The instructions that each call adds to the caller.

    def add_ir_module(self, module: Any) -> None:
        """Add `module`. A large function is not inlined, since each caller would optimise it again."""
        size = sum(len(block.instructions) for function in module.functions for block in function.blocks)
        size += sum(getattr(library, "inlined_size", 0) for library in self._linking_libraries)
        if size <= _MAX_INLINED_SIZE:
            self.inlined_size = size
        else:
            function = next(each for each in module.functions if each.blocks)
            function.attributes.discard("alwaysinline")
            function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        pass

    def _get_module_for_linking(self) -> Any:
        return codegen.JITCodeLibrary._get_module_for_linking(self)

    def _finalize_final_module(self) -> None:
        self._finalized = True


class KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    """Compiles a function that has no Python wrapper to LLVM IR only."""

    def compile_extra(self, function: Any) -> Any:
        state = self.state
        state.flags.no_compile = state.flags.no_cpython_wrapper
        library_class = _CalleeLibrary if state.flags.no_compile else _EntryLibrary
        state.library = library_class(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        return super().compile_extra(function)
