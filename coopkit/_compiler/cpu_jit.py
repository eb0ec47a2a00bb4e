"""Numba's dispatcher for a ring's code on the host, by the rules of `strict`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import compiler, compiler_machinery
from numba.core import ir as nodes
from numba.core.callconv import CPUCallConv
from numba.core.cpu import CPUContext
from numba.core.registry import CPUDispatcher

from .cpu_code import Library
from .labels import labelled
from .strict import StrictContext, StrictConvention, strict_pipeline

_LARGEST_EMBEDDED_TABLE = 10**6  # bytes
_environments: list[Any] = []  # whose addresses are compiled in


class _Convention(StrictConvention, CPUCallConv):  # type: ignore[misc]
    def mark_raised(self, builder: ir.IRBuilder) -> None:
        self.set_static_user_exc(builder, Exception)


class _Context(StrictContext, CPUContext):  # type: ignore[misc]
    table_space = 0

    def convention(self) -> _Convention:
        return _Convention(self)

    call_conv = property(convention)

    def get_executable(self, library: Library, description: Any, environment: Any) -> object:
        """Numba needs something to know the function by."""
        library.finalize()
        return object()

    def get_env_manager(self, builder: ir.IRBuilder, return_pyobject: bool = False) -> Any:
        """For `print`. Numba would set the pointer as it loads the function."""
        _environments.append(self.environment)
        pointer = self.declare_env_global(builder.module, self.get_env_name(self.fndesc))
        builder.store(self.add_dynamic_addr(builder, id(self.environment), "environment"), pointer)
        return super().get_env_manager(builder, return_pyobject)

    def make_constant_array(self, builder: ir.IRBuilder, kind: Any, array: Any) -> ir.Value:
        """A huge table would slow the compiler down, so Numba compiles in its address, and the code is not cached."""
        if array.nbytes <= _LARGEST_EMBEDDED_TABLE:
            return super().make_constant_array(builder, kind, array)
        table = self.make_array(kind)(self, builder, CPUContext.make_constant_array(self, builder, kind, array))
        extent = [ir.IntType(64)(each) for each in (array.ctypes.data, array.nbytes)]
        table.data = labelled(builder, "table", table.data, extent)
        return table._getvalue()


class _Dispatcher(CPUDispatcher):  # type: ignore[misc]
    """Only compiled code calls it, so it has no machine code of its own, nor a wrapper for Python."""

    is_strict = True

    def add_overload(self, compiled: Any) -> None:
        self.overloads[tuple(compiled.signature.args)] = compiled


def jit(function: Callable[..., Any]) -> Any:
    # Not `njit`, which does nothing under NUMBA_DISABLE_JIT.
    options = dict.fromkeys(("nopython", "no_cpython_wrapper", "no_cfunc_wrapper", "forceinline"), True)
    return _Dispatcher(function, {}, {**options, "error_model": "numpy"}, _PIPELINE)


def _prepare(state: Any) -> None:
    state.targetctx = _Context.copy_of(state.targetctx)
    state.library = Library(state.func_id.func_qualname)


_PIPELINE = strict_pipeline(compiler.Compiler, compiler_machinery, nodes, jit, _prepare)
