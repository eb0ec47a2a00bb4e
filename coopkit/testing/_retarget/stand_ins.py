"""Host functions, written as staged code, that stand in for what only a card has."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from ..._dtypes import UNSIGNED, DType, bool_, float32, float64, int64, uint64
from ..._stage import Value, as_value, bitcast, emitter
from ..._stage.values import llvm_type
from .._machine.routines import WORD, defining

_DTYPES = {"i1": bool_, "float": float32, "double": float64, "ptr": uint64}
_DTYPES |= {f"i{8 * size}": dtype for size, dtype in UNSIGNED.items()}


class Unknown(Exception):
    """The emulator has nothing for this function or instruction."""


class Table:
    """Functions by a pattern for their names. Each takes the pattern's groups, and then its operands."""

    def __init__(self) -> None:
        self._rows: list[tuple[str, Callable[..., Any]]] = []

    def __call__(self, pattern: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        def register(function: Callable[..., Any]) -> Callable[..., Any]:
            self._rows.append((pattern, function))
            return function

        return register

    def run(self, name: str, *operands: Any) -> Any:
        for pattern, function in self._rows:
            if found := re.fullmatch(pattern, name):
                return function(*found.groups(), *operands)
        raise Unknown


def to_bits(value: Any) -> Value:
    value = as_value(value)
    return (bitcast(value, UNSIGNED[value.dtype.size]) if value.dtype.kind == "f" else value).to(uint64)  # type: ignore[no-any-return]


def from_bits(bits: Value, dtype: DType) -> Value:
    return bitcast(bits.to(UNSIGNED[dtype.size]), dtype)


def call_site() -> Value:
    """Where the kernel called this stand-in from."""
    address = emitter().call("llvm.returnaddress", ir.IntType(8).as_pointer(), [as_value(0).llvm])
    return Value(emitter().builder.ptrtoint(address, WORD), int64)


def _dtypes(kinds: Sequence[str]) -> list[DType]:
    if not _DTYPES.keys() >= set(kinds):
        raise Unknown
    return [_DTYPES[kind] for kind in kinds]


def _result(value: Any, dtype: DType) -> ir.Value:
    value = as_value(value)
    return (value.to(dtype) if value.dtype.kind == dtype.kind else from_bits(to_bits(value), dtype)).llvm


def define(name: str, result: str, parameters: Sequence[str], body: Callable[..., Any]) -> dict[str, str]:
    """The IR of a function with these LLVM types, and of the declarations that it needs, by their names.

    `body` takes the result's dtypes and the arguments, whose integers are unsigned. It gives a value or several.
    """
    results = _dtypes([] if result == "void" else result.strip("{ }").split(", "))
    kinds, dtypes = [llvm_type(each) for each in results], _dtypes(parameters)
    returned = ir.LiteralStructType(kinds) if "{" in result else kinds[0] if kinds else ir.VoidType()
    function = ir.Function(ir.Module(), ir.FunctionType(returned, map(llvm_type, dtypes)), name)
    with defining(function) as builder:
        given = body(results, *map(Value, function.args, dtypes))
        values = list(map(_result, given if isinstance(given, tuple | list) else [given], results))
        if "{" in result:
            fields = returned(ir.Undefined)
            for k, value in enumerate(values):
                fields = builder.insert_value(fields, value, k)
            values = [fields]
        builder.ret(values[0]) if values else builder.ret_void()
    return {each.name: str(each) for each in function.module.functions}
