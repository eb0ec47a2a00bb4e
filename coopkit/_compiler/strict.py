"""What is changed in Numba's pipeline for a ring's code, so that it means what its Python means on both back ends.

Users' other functions are compiled as ever: only copies of Numba's objects are altered.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import compiler, compiler_machinery, typed_passes, untyped_passes
from numba.core import ir as nodes
from numba.core.cpu import CPUContext

from . import half_tables, named_tuples, printing, tables
from .failures import ReturnsStatus, simplify_raises
from .instructions import DefinedBuilder, check_power, check_rounding, replacement
from .labels import label_for, labelled
from .modules import HOST_OBJECT, Library
from .runtime_types import loader, read_from_self
from .small_arrays import calls as small_arrays
from .small_arrays import rewrites
from .small_arrays.kinds import Routine
from .unassigned import check_reads

# What must hold of a function's arguments, where Numba takes it on trust.
_CHECKS: dict[Any, Callable[..., None]] = {
    **dict.fromkeys((operator.getitem, operator.setitem), tables.check_index),
    **dict.fromkeys((int, round, math.floor, math.ceil, math.trunc), check_rounding),
    **dict.fromkeys((pow, operator.pow, operator.ipow), check_power),
}
HAS_ARRAYS = "__has_small_arrays__"  # marks the functions and the objects of a ring
_CODEGEN = SimpleNamespace(create_library=Library)


class _Convention(ReturnsStatus):
    def init_call_helper(self, builder: ir.IRBuilder) -> Any:
        """This is where Numba first shows the builder of a function."""
        DefinedBuilder.adopt(builder, self.context)
        return super().init_call_helper(builder)

    def decorate_function(self, function: ir.Function, *arguments: Any, **options: Any) -> None:
        """NVVM cannot read Numba's attributes, and nothing needs them once the function is inlined."""


class StrictContext(CPUContext):  # type: ignore[misc]
    enable_boundscheck = False  # Numba's own check misses large unsigned indices, and only serves arrays of indices
    call_conv = property(_Convention)

    def codegen(self) -> Any:
        return _CODEGEN

    def post_lowering(self, module: ir.Module, library: Library) -> None:
        """Numba would link its allocator to every function."""

    def get_executable(self, library: Library, description: Any, environment: Any) -> object:
        """Numba needs something to know the function by."""
        return object()

    def declare_env_global(self, module: ir.Module, name: str) -> None:
        """Only code that makes Python objects has a use for one."""

    def get_env_manager(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("a member cannot make Python objects")

    def add_dynamic_addr(self, builder: ir.IRBuilder, address: int, info: str) -> ir.Value:
        self.active_code_library.imports.add(HOST_OBJECT)
        return super().add_dynamic_addr(builder, address, info)

    def get_constant_generic(self, builder: ir.IRBuilder, kind: Any, value: Any) -> ir.Value:
        """The type of a jitted function says all, but Numba would compile in its address too."""
        is_function = isinstance(kind, types.Dispatcher | Routine)
        return self.get_dummy_value() if is_function else super().get_constant_generic(builder, kind, value)

    def subtarget(self, **options: Any) -> Any:
        """Library routines must not raise on a division by zero either."""
        if getattr(self, "error_model", None) and not self.error_model.raise_on_fp_zero_division:
            options.pop("error_model", None)
        return super().subtarget(**options)

    def make_constant_array(self, builder: ir.IRBuilder, kind: Any, array: np.ndarray) -> ir.Value:
        return tables.constant(self, builder, kind, array)

    def call_unresolved(self, *arguments: Any) -> NoReturn:
        """Numba makes a recursive call through a pointer that is set only in its own copy of the code."""
        raise TypeError("a function may not call itself; write a loop")

    def cast(self, builder: ir.IRBuilder, value: ir.Value, given: Any, wanted: Any) -> ir.Value:
        for module in (named_tuples, small_arrays):
            if (own := module.cast(self, builder, value, given, wanted)) is not None:
                return own
        return super().cast(builder, value, given, wanted)

    def get_getattr(self, owner: Any, name: str) -> Any:
        return loader(owner, name) or small_arrays.attribute_loader(owner, name) or super().get_getattr(owner, name)

    def get_function(self, function: Any, signature: Any, _firstcall: bool = True) -> Any:
        if of_arrays := small_arrays.lowering(self, function, signature):
            return of_arrays
        key = getattr(function, "typing_key", function)
        if key is print:
            return lambda builder, values, loc=None: printing.emit(self, builder, signature.args, values)
        if own := replacement(self, key, signature):
            return lambda builder, values, loc=None: own(builder, *values)
        check = _CHECKS.get(key)
        if check is tables.check_index and tables.picks_many(signature.args[1]) and not self.enable_boundscheck:
            return self.subtarget(enable_boundscheck=True).get_function(function, signature)
        lower = half_tables.operation(self, key, signature) or super().get_function(function, signature, _firstcall)
        label = label_for(key, signature)
        if not ((check or label) and _firstcall):
            return lower

        def checked(builder: ir.IRBuilder, values: Any, loc: Any = None) -> Any:
            if check:
                check(self, builder, signature, values)
            result = lower(builder, values, loc)
            if not label:
                return result
            operands = [self.cast(builder, *each, signature.return_type) for each in zip(values, signature.args)]
            return labelled(builder, label, result, operands)

        return checked


def _as_pass(run: Callable[[Any], None], analysis_only: bool) -> Any:
    class Pass(compiler_machinery.FunctionPass):  # type: ignore[misc]
        _name = f"coopkit_{run.__name__}"

        def __init__(self) -> None:
            super().__init__()

        def run_pass(self, state: Any) -> bool:
            run(state)
            return not analysis_only

    return compiler_machinery.register_pass(mutates_CFG=False, analysis_only=analysis_only)(Pass)


def strict_pipeline(jit: Callable[[Any], Any]) -> Any:
    """A compiler, which gives any function that it finds or adds to `jit`."""

    def tighten(state: Any) -> None:
        simplify_raises(state.func_ir)
        read_from_self(state.func_ir)
        check_reads(state.func_ir, jit)
        if state.func_id.func.__globals__.get(HAS_ARRAYS):
            rewrites.rewrite(state.func_ir)
        # Numba has just made dispatchers of its own for the nested functions that it could not inline.
        for block in state.func_ir.blocks.values():
            for statement in block.find_insts(nodes.Assign):
                nested = statement.value.value if isinstance(statement.value, nodes.Global) else None
                if hasattr(nested, "py_func") and not hasattr(nested, "is_strict"):
                    statement.value.value = jit(nested.py_func)  # type: ignore[union-attr]

    def check_changes(state: Any) -> None:
        rewrites.check_changes(state.func_ir, state.typemap)

    tightening, checking = _as_pass(tighten, analysis_only=False), _as_pass(check_changes, analysis_only=True)

    class Strict(compiler.Compiler):  # type: ignore[misc]
        def define_pipelines(self) -> Any:
            (passes,) = super().define_pipelines()
            passes.add_pass_after(tightening, untyped_passes.MakeFunctionToJitFunction)
            passes.add_pass_after(checking, typed_passes.PreLowerStripPhis)
            passes.finalize()
            return [passes]

    return Strict
