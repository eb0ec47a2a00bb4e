"""What is changed in Numba's pipeline for a ring's code, on both back ends, so that it means what its Python means.

Users' other functions are compiled as ever: only copies of Numba's objects are altered.
"""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from llvmlite import ir

from . import half_tables, tables
from .failures import ReturnsStatus, simplify_raises
from .instructions import DefinedBuilder, check_power, check_rounding, replacement
from .labels import label_for, labelled
from .runtime_types import loader, read_from_self
from .unassigned import check_reads

# What must hold of a function's arguments, where Numba takes it on trust.
_CHECKS: dict[Any, Callable[..., None]] = {
    **dict.fromkeys((operator.getitem, operator.setitem), tables.check_index),
    **dict.fromkeys((int, round, math.floor, math.ceil, math.trunc), check_rounding),
    **dict.fromkeys((pow, operator.pow, operator.ipow), check_power),
}


class StrictConvention(ReturnsStatus):
    """Mixed into either of Numba's calling conventions."""

    context: Any

    def init_call_helper(self, builder: ir.IRBuilder) -> Any:
        """This is where Numba first shows the builder of a function."""
        DefinedBuilder.adopt(builder, self.context)
        return super().init_call_helper(builder)  # type: ignore[misc]


class StrictContext:
    """Mixed into either of Numba's target contexts."""

    enable_boundscheck = False  # Numba's own check misses large unsigned indices, and only serves arrays of indices
    table_space: int  # the address space of constant arrays
    cached_internal_func: dict[Any, Any]  # compiled library routines, which others must not get from us

    def __init_subclass__(cls) -> None:
        cls.cached_internal_func = {}

    @classmethod
    def copy_of(cls, context: Any) -> Any:
        strict = copy.copy(context)
        strict.__class__ = cls
        del strict.cached_internal_func
        return strict

    def subtarget(self, **options: Any) -> Any:
        """Library routines must not raise on a division by zero either."""
        options.pop("error_model", None)
        return super().subtarget(**options)  # type: ignore[misc]

    def make_constant_array(self, builder: ir.IRBuilder, kind: Any, array: np.ndarray) -> ir.Value:
        return tables.embed(self, builder, kind, array, self.table_space)

    def call_unresolved(self, *arguments: Any) -> NoReturn:
        """Numba makes a recursive call through a pointer that is set only in its own copy of the code."""
        raise TypeError("a function may not call itself; write a loop")

    def get_getattr(self, owner: Any, name: str) -> Any:
        return loader(owner, name) or super().get_getattr(owner, name)  # type: ignore[misc]

    def get_function(self, function: Any, signature: Any, _firstcall: bool = True) -> Any:
        key = getattr(function, "typing_key", function)
        if own := replacement(self, key, signature):
            return lambda builder, values, loc=None: own(builder, *values)
        check = _CHECKS.get(key)
        if check is tables.check_index and tables.picks_many(signature.args[1]) and not self.enable_boundscheck:
            return self.subtarget(enable_boundscheck=True).get_function(function, signature)
        lower = half_tables.operation(self, key, signature)
        lower = lower or super().get_function(function, signature, _firstcall)  # type: ignore[misc]
        label = label_for(key, signature)
        if not ((check or label) and _firstcall):
            return lower

        def checked(builder: ir.IRBuilder, values: Any, loc: Any = None) -> Any:
            if check:
                check(self, builder, signature, values)
            result = lower(builder, values, loc)
            if not label:
                return result
            real = signature.return_type
            operands = [self.cast(builder, *each, real) for each in zip(values, signature.args)]  # type: ignore[attr-defined]
            return labelled(builder, label, result, operands)

        return checked


def strict_pipeline(base: Any, machinery: Any, nodes: Any, jit: Callable[[Any], Any], prepare: Any) -> Any:
    """A subclass of the compiler `base`. `machinery` and `nodes` are its modules of passes and of IR nodes."""

    @machinery.register_pass(mutates_CFG=False, analysis_only=False)
    class Tighten(machinery.FunctionPass):  # type: ignore[misc]
        _name = f"coopkit_{base.__name__}"

        def __init__(self) -> None:
            super().__init__()

        def run_pass(self, state: Any) -> bool:
            simplify_raises(state.func_ir, nodes)
            read_from_self(state.func_ir, nodes)
            check_reads(state.func_ir, nodes, jit)
            # Numba has just made dispatchers of its own for the nested functions that it could not inline.
            for block in state.func_ir.blocks.values():
                for statement in block.body:
                    value: Any = getattr(statement, "value", None)
                    nested: Any = value.value if type(value).__name__ == "Global" else None
                    if hasattr(nested, "py_func") and not hasattr(nested, "is_strict"):
                        value.value = jit(nested.py_func)
            return True

    class Strict(base):  # type: ignore[misc]
        def define_pipelines(self) -> Any:
            prepare(self.state)
            (passes,) = super().define_pipelines()
            after = next(each for each, _ in passes.passes if each.__name__ == "MakeFunctionToJitFunction")
            passes.add_pass_after(Tighten, after)
            passes.finalize()
            return [passes]

    return Strict
