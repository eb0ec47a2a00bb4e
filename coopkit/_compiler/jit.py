"""Numba as the compiler of rings. It is a target of its own, so that Numba's library follows `strict` too."""

from __future__ import annotations

import copy
import functools
import importlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from numba import types
from numba.core import target_extension, typing
from numba.core.compiler_lock import global_compiler_lock
from numba.core.cpu import CPUTargetOptions
from numba.core.descriptors import TargetDescriptor
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.core.typeconv import Conversion

from . import named_tuples
from .libraries import TARGET
from .small_arrays import calls as small_arrays
from .small_arrays.kinds import Routine, Small, Table, TableValue
from .strict import HAS_ARRAYS, StrictContext, strict_pipeline

_OPTIONS = dict.fromkeys(("nopython", "no_cpython_wrapper", "no_cfunc_wrapper"), True)
# All that arithmetic on numbers and tuples needs. The rest of Numba's library takes longer to load than most rings do
# to compile.
_BASICS = "cpython.builtins cpython.enumimpl cpython.iterators cpython.numbers cpython.rangeobj cpython.slicing "
_BASICS += "cpython.tupleobj core.optional misc.literal np.arrayobj"
_BASIC_REGISTRIES = "cpython.mathimpl cpython.cmathimpl np.npyimpl"


class _Target(target_extension.CPU):  # type: ignore[misc]
    pass


class _Context(StrictContext):
    def load_additional_registries(self) -> None:
        for name in _BASICS.split():
            importlib.import_module(f"numba.{name}")
        for name in _BASIC_REGISTRIES.split():
            self.install_registry(importlib.import_module(f"numba.{name}").registry)


def _as_small(kind: Any) -> Any:
    return Small(kind.dtype, kind.array.shape) if isinstance(kind, Table) else kind


class _Typing(typing.Context):  # type: ignore[misc]
    """It knows small arrays, and lets a plain tuple stand for a named one."""

    def resolve_value_type(self, value: Any) -> Any:
        if isinstance(value, Routine | TableValue):
            return value if isinstance(value, Routine) else Table(value)
        return super().resolve_value_type(value)

    def resolve_function_type(self, function: Any, kinds: Any, keywords: Any) -> Any:
        own = small_arrays.signature_of(self, function, tuple(kinds), dict(keywords))
        return own or super().resolve_function_type(function, kinds, keywords)

    def resolve_getattr(self, owner: Any, name: str) -> Any:
        own = small_arrays.attribute_type(self, owner, name)
        return super().resolve_getattr(owner, name) if own is None else own

    def resolve_module_constants(self, owner: Any, name: str) -> Any:
        """An attribute of a ring may be a shape, so its integers stay constants."""
        value = getattr(owner.pymod, name, None) if HAS_ARRAYS in vars(owner.pymod) else None
        if type(value) is tuple and value and all(type(each) is int for each in value):
            return types.BaseTuple.from_types([types.maybe_literal(each) for each in value])
        return types.literal(value) if type(value) in (int, bool) else super().resolve_module_constants(owner, name)

    def unify_pairs(self, first: Any, second: Any) -> Any:
        if isinstance(first, Small) != isinstance(second, Small):
            first, second = _as_small(first), _as_small(second)
        own = named_tuples.unified(self, first, second)
        return super().unify_pairs(first, second) if own is None else own

    def can_convert(self, fromty: Any, toty: Any) -> Any:
        if isinstance(toty, Small) and fromty != toty and toty.unify(self, _as_small(fromty)) == toty:
            return Conversion.safe
        return named_tuples.conversion(self, fromty, toty) or super().can_convert(fromty, toty)


class _Descriptor(TargetDescriptor):  # type: ignore[misc]
    options = CPUTargetOptions
    has_whole_library = False

    @functools.cached_property
    def typing_context(self) -> Any:
        return _Typing()

    @functools.cached_property
    def target_context(self) -> Any:
        """It shares the host's tables of implementations, and so knows all that users have added to those."""
        context = copy.copy(cpu_target.target_context)
        context.__class__, context.target, context.target_name = _Context, _Target, TARGET
        context.typing_context, context.cached_internal_func = self.typing_context, {}
        vars(context).pop("nrt", None)
        return context


class _Dispatcher(Dispatcher):  # type: ignore[misc]
    """Only compiled code calls it, so it has no machine code of its own, nor a wrapper for Python."""

    targetdescr = _Descriptor(TARGET)
    is_strict = True

    def add_overload(self, compiled: Any) -> None:
        self.overloads[tuple(compiled.signature.args)] = compiled

    @global_compiler_lock  # type: ignore[untyped-decorator]
    def compile(self, signature: Any) -> Any:
        calls, is_last_try = self.typingctx.callstack, self.targetdescr.has_whole_library
        # Numba takes the target from the call that it is typing, and outside of any call assumes the host.
        with calls.register(_Target, None, SimpleNamespace(func=object()), ()):
            try:
                return super().compile(signature)
            except Exception:
                if is_last_try:
                    raise
            cpu_target.target_context.refresh()
            self.targetdescr.has_whole_library = True
            calls._fail_cache.clear()
            self._compiler._failed_cache.clear()
            return super().compile(signature)


def jit(function: Callable[..., Any]) -> Any:
    """A dispatcher that compiles `function` by the rules of `strict`."""
    return _Dispatcher(function, {}, {**_OPTIONS, "error_model": "numpy", "fastmath": False}, _PIPELINE)


_PIPELINE = strict_pipeline(jit)
target_extension.target_registry[TARGET] = _Target
target_extension.dispatcher_registry[_Target] = _Dispatcher
target_extension.jit_registry[_Target] = lambda **options: jit
