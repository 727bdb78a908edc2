"""Compile a helper only as a part of the kernels that call it.

Numba optimises every function together with all that it calls, and makes machine code of that. So
a helper five calls deep goes through LLVM six times, though only the last copy ever runs.
"""

from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class HelperCompiler(Compiler):  # type: ignore[misc]
    """A `pipeline_class` for functions that only compiled code calls."""

    def define_pipelines(self) -> Any:
        name = self.state.func_id.func_qualname
        self.state.library = _LinkedOnly(self.state.targetctx.codegen(), name)
        return super().define_pipelines()


class _LinkedOnly(JITCodeLibrary):  # type: ignore[misc]
    """Should Numba cease to call this one method, compiling is slower and no less right."""

    _final_module: Any

    def _optimize_final_module(self) -> None:
        module = self._shared_module = self._final_module
        for function in module.functions:
            if not function.is_declaration and function.linkage == binding.Linkage.external:
                function.linkage = "linkonce_odr"
        # All that is loaded of it is the variable in which Numba keeps a function's Python objects.
        kept = (each for each in module.global_variables if each.linkage == binding.Linkage.common)
        self._final_module = binding.parse_assembly("\n".join(map(str, kept)))
