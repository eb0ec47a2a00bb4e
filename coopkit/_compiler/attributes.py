"""`getattr` and `hasattr` for a ring's code. Numba's take whatever they cannot compile for an absent attribute."""

from __future__ import annotations

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.errors import TypingError
from numba.extending import intrinsic


def _attribute_type(typing: Any, owner: Any, name: Any) -> Any:
    """None only if Python would not find the attribute either."""
    if not isinstance(name, types.StringLiteral):
        raise TypingError("the name of an attribute must be a constant")
    text, is_module = name.literal_value, isinstance(owner, types.Module)
    if is_module and not hasattr(owner.pymod, text):
        return None
    # A module that stands in for an object has special attributes of its own.
    found = None if is_module and text.startswith("__") else typing.resolve_getattr(owner, text)
    if found is None and not isinstance(owner, types.Number | types.Boolean):
        raise TypingError(f"compiled code cannot read the attribute {text} of {owner}")
    return found


@functools.cache
def attribute_function(gives_value: bool) -> Any:
    """`getattr`, or else `hasattr`."""

    def has(typing: Any, owner: Any, name: Any) -> Any:
        is_there = _attribute_type(typing, owner, name) is not None
        return types.boolean(owner, name), lambda *_: ir.IntType(1)(is_there)

    def get(typing: Any, owner: Any, name: Any, *default: Any) -> Any:
        found, arguments = _attribute_type(typing, owner, name), (owner, name, types.StarArgTuple.from_types(default))
        if found is None and not default:
            raise TypingError(f"{owner} has no attribute {name.literal_value}")

        def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            if found is None:
                return builder.extract_value(values[2], 0)
            read = context.get_getattr(owner, name.literal_value)
            return read(context, builder, owner, values[0], name.literal_value) if read else context.get_dummy_value()

        return (default[0] if found is None else found)(*arguments), codegen

    get.__name__, has.__name__ = "getattr", "hasattr"
    return intrinsic(prefer_literal=True)(get if gives_value else has)
