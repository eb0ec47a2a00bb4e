"""Numba's dispatcher for a ring's code on the host, by the rules of `strict`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import compiler, compiler_machinery
from numba.core import ir as nodes
from numba.core.callconv import CPUCallConv
from numba.core.codegen import JITCodeLibrary
from numba.core.cpu import CPUContext
from numba.core.registry import CPUDispatcher

from .labels import labelled
from .strict import StrictContext, StrictConvention, strict_pipeline

_LARGEST_EMBEDDED_TABLE = 10**6  # bytes


class _Convention(StrictConvention, CPUCallConv):  # type: ignore[misc]
    def mark_raised(self, builder: ir.IRBuilder) -> None:
        self.set_static_user_exc(builder, Exception)


class _Context(StrictContext, CPUContext):  # type: ignore[misc]
    table_space = 0

    def convention(self) -> _Convention:
        return _Convention(self)

    call_conv = property(convention)

    def make_constant_array(self, builder: ir.IRBuilder, kind: Any, array: Any) -> ir.Value:
        """A huge table would slow the compiler down, so Numba compiles in its address, and the code is not cached."""
        if array.nbytes <= _LARGEST_EMBEDDED_TABLE:
            return super().make_constant_array(builder, kind, array)
        table = self.make_array(kind)(self, builder, CPUContext.make_constant_array(self, builder, kind, array))
        extent = [ir.IntType(64)(each) for each in (array.ctypes.data, array.nbytes)]
        table.data = labelled(builder, "table", table.data, extent)
        return table._getvalue()


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """Keeps its code as it was before the optimiser, which is what derivatives are taken from."""

    sources: tuple[str, ...] = ()

    def add_ir_module(self, module: ir.Module) -> None:
        self.sources += (str(module),)
        super().add_ir_module(module)


def jit(function: Callable[..., Any]) -> Any:
    # Not `njit`, which does nothing under NUMBA_DISABLE_JIT.
    options = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True, "forceinline": True}
    jitted = CPUDispatcher(function, {}, options, _PIPELINE)
    jitted.is_strict = True
    return jitted


def _prepare(state: Any) -> None:
    state.targetctx = _Context.copy_of(state.targetctx)
    state.library = _Library(state.targetctx.codegen(), state.func_id.func_qualname)
    state.library.enable_object_caching()


_PIPELINE = strict_pipeline(compiler.Compiler, compiler_machinery, nodes, jit, _prepare)
