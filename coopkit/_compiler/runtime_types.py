"""Numba's types for a `self` that carries `runtime` values, and for its methods. Both are a structure of the values.

A number is one field. A table has its address, and for each axis its length and the step between its items.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import ir as nodes
from numba.core.datamodel import models, register_default

from .._dtypes import DTypes, int64
from .._stage import emitter
from . import tables
from .copies import Kind, OnSelf
from .kinds import type_of


def fields_of(kind: Kind) -> DTypes:
    return (int64,) * (1 + 2 * kind.rank) if kind.is_table else (kind.dtype,)


def packed(values: Sequence[Any], kinds: tuple[Kind, ...]) -> ir.Value:
    """A `self`, from a staged value for each number and a tuple of them for each table.

    A Python float is read for the ring that the call names. The `raw` form that `scale` applies may have a narrower dt.
    """
    parts = [each if kind.is_table else [each.to(kind.dtype)] for each, kind in zip(values, kinds, strict=True)]
    fields = [field.llvm for each in parts for field in each]
    whole = ir.Constant(ir.LiteralStructType([field.type for field in fields]), ir.Undefined)
    for k, field in enumerate(fields):
        whole = emitter().builder.insert_value(whole, field, k)
    return whole


class Self(types.Module):  # type: ignore[misc]
    """The module has its attributes: constants, and a `Carried` for each that needs the values."""

    def __init__(self, module: ModuleType, kinds: tuple[Kind, ...]) -> None:
        super().__init__(module)
        self.name, self.kinds = module.__name__, kinds


class Carried:
    """Numba types an attribute by its `_numba_type_`, and `StrictContext` reads it with `load`."""

    _numba_type_: Any

    def load(self, context: Any, builder: ir.IRBuilder, owner: Self, value: ir.Value, name: str) -> ir.Value:
        raise NotImplementedError


class Field(Carried):
    def __init__(self, kinds: tuple[Kind, ...], index: int) -> None:
        self._kind, self._first = kinds[index], sum(len(fields_of(each)) for each in kinds[:index])
        self._numba_type_ = tables.type_for(*self._kind[1:]) if self._kind.is_table else type_of(self._kind.dtype)

    def load(self, context: Any, builder: ir.IRBuilder, owner: Self, value: ir.Value, name: str) -> ir.Value:
        fields = [builder.extract_value(value, self._first + k) for k in range(len(fields_of(self._kind)))]
        return tables.at(context, builder, self._numba_type_, *fields) if self._kind.is_table else fields[0]


class Method(types.Callable):  # type: ignore[misc]
    """`jitted` takes a `this` first."""

    this: Self

    def __init__(self, jitted: Any, kinds: tuple[Kind, ...]) -> None:
        super().__init__("method")
        self.jitted, self.kinds = jitted, kinds

    @property
    def key(self) -> Any:
        return self.jitted

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        signature = self.jitted._numba_type_.get_call_type(context, (self.this, *args), kws)
        return signature and signature.as_method()

    def get_call_signatures(self) -> Any:
        return [], True

    def get_impl_key(self, signature: Any) -> Any:
        return self.jitted._numba_type_.get_impl_key(signature)


class BoundMethod(Carried):
    def __init__(self, method: Method) -> None:
        self._numba_type_ = method

    def load(self, context: Any, builder: ir.IRBuilder, owner: Self, value: ir.Value, name: str) -> ir.Value:
        return value


class Getter(Carried):
    def __init__(self, method: Method) -> None:
        self._method = method

    @functools.cached_property
    def _signature(self) -> Any:
        return self._method.get_call_type(self._method.jitted.typingctx, (), {})

    @property
    def _numba_type_(self) -> Any:
        return self._signature.return_type

    def load(self, context: Any, builder: ir.IRBuilder, owner: Self, value: ir.Value, name: str) -> ir.Value:
        return context.get_function(self._method, self._signature)(builder, [value])


@register_default(Self)
@register_default(Method)
class _Values(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Self | Method) -> None:
        fields = [type_of(dtype) for each in kind.kinds for dtype in fields_of(each)]
        super().__init__(manager, kind, [(f"field{k}", field) for k, field in enumerate(fields)])


def loader(owner: Any, name: str) -> Callable[..., ir.Value] | None:
    """None for an attribute that Numba reads in its own way."""
    found = vars(owner.pymod).get(name) if isinstance(owner, Self) else None
    return found.load if isinstance(found, Carried) else None


def read_from_self(function_ir: Any) -> None:
    """Makes each global that stands for an attribute of `super()` an attribute of the first argument."""
    statements = [each for block in function_ir.blocks.values() for each in block.body]
    for statement in statements:
        old: Any = getattr(statement, "value", None)
        if isinstance(old, nodes.Global) and isinstance(old.value, OnSelf):
            first = next(each for each in statements if isinstance(getattr(each, "value", None), nodes.Arg))
            statement.value = nodes.Expr.getattr(first.target, old.value.name, old.loc)
            known = function_ir._definitions[statement.target.name]
            known[:] = [statement.value if each is old else each for each in known]
