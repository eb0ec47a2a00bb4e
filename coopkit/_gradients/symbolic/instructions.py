"""What each LLVM instruction is as an expression.

LLVM's integers have no sign, so all are signed here, and so are addresses. An aggregate is a tuple, and an undefined
value is None. A value that cannot be an expression is an "unknown" node, whose operands are what it may depend on.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

from ..._compiler.labels import label_of
from ..._dtypes import UNSIGNED, DType, bool_, float16, float32, float64, int8, int16, int32, int64
from .assembly import CASTS, Instruction, Operand, UntraceableError
from .constants import ARITHMETIC
from .expressions import Expr, is_inexact, node, number, ordered
from .folding import FALSE, TRUE, arithmetic, call, compare, convert, select
from .library import known_call
from .memory import Tables

DTYPES = {
    **{"i1": bool_, "i8": int8, "i16": int16, "i32": int32, "i64": int64, "ptr": int64},
    **{"half": float16, "float": float32, "double": float64},
}


def _dtype(kind: Any) -> DType:
    if kind not in DTYPES:
        raise UntraceableError(f"works on values of LLVM's type {kind}")
    return DTYPES[kind]


def scalars_in(value: Any) -> list[Expr]:
    if isinstance(value, tuple):
        return list(dict.fromkeys(scalar for each in value for scalar in scalars_in(each)))
    return [] if value is None else [value]


def bits_behind(integers: Sequence[Expr]) -> list[Expr]:
    """All that they are computed from, short of conditions, which are steps, and of what picks a table's entry."""

    def parts(expr: Expr) -> Sequence[Expr]:
        return expr.operands if expr.dtype.is_integer and expr.op not in ("load", "entry") else ()

    return ordered(integers, parts)


def _floats_behind(integers: Sequence[Expr]) -> list[Expr]:
    """Those whose bits they may hold."""
    made = [each for each in bits_behind(integers) if each.op in ("bitcast", "unknown") and each.dtype.is_integer]
    return [operand for each in made for operand in each.operands if is_inexact(operand)]


def unknown_like(kind: Any, cause: str, sources: Sequence[Expr]) -> Any:
    if isinstance(kind, tuple):
        return tuple(unknown_like(each, cause, sources) for each in kind)
    return node("unknown", _dtype(kind), [*sources, *_floats_behind(sources)], (cause, object()))  # equal to no other


def chosen(condition: Expr, a: Any, b: Any) -> Any:
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, tuple):
        return tuple(chosen(condition, x, y) for x, y in zip(a, b))
    return select(condition, a, b)


def _size(kind: Any) -> int:
    if not isinstance(kind, tuple):
        return _dtype(kind).size
    if len(set(kind)) > 1:
        raise UntraceableError("reads a table of records")
    return len(kind) * _size(kind[0]) if kind else 0


def _inserted(whole: Any, indices: Sequence[int], part: Any) -> Any:
    if not indices:
        return part
    return tuple(_inserted(each, indices[1:], part) if k == indices[0] else each for k, each in enumerate(whole))


def _literal(word: str, dtype: DType) -> Expr:
    if word in ("zeroinitializer", "null", "false", "true"):
        return number(word == "true", dtype)
    if dtype.kind != "f":
        return number(int(word), dtype)
    if "0x" not in word:
        return number(float(word), dtype)
    digits = word.partition("0x")[2].lstrip("H")
    layout = ">e" if "H" in word else ">f" if word[0] == "f" and dtype is float32 else ">d"
    return number(struct.unpack(layout, int(digits, 16).to_bytes(struct.calcsize(layout), "big"))[0], dtype)


def _cast(opcode: str, value: Expr, kind: str) -> Expr:
    dtype = _dtype(kind)
    if dtype.kind == "f" and value.dtype.is_integer and (floats := _floats_behind([value])):
        return unknown_like(kind, "computes with the bits of a float", [value, *floats])  # type: ignore[no-any-return]
    if opcode == "bitcast" and dtype is not value.dtype:
        return node("bitcast", dtype, [value])
    if value.dtype is bool_ and opcode in ("sext", "sitofp"):
        return select(value, number(-1, dtype), number(0, dtype))
    if dtype is bool_:
        return compare("ne", arithmetic("and", convert(value, int8), number(1, int8)), 0)
    if opcode in ("zext", "uitofp") and value.dtype is not bool_:
        value = convert(value, UNSIGNED[value.dtype.size])
    return convert(convert(value, UNSIGNED[dtype.size]) if opcode == "fptoui" else value, dtype)


class Evaluator:
    """`values` holds the latest value of each name. `results` are the arguments of the call of `result`."""

    def __init__(self, values: dict[Any, Any], tables: Tables) -> None:
        self.values, self._tables = values, tables
        self.results: list[Expr] | None = None
        self.settled = 0  # how many comparisons have had a constant outcome

    def value(self, operand: Operand) -> Any:
        kind, value = operand
        if isinstance(value, Instruction):
            return self.result_of(value)
        if isinstance(value, tuple):
            return tuple(map(self.value, value))
        if value[0] == "%":
            return self.values[value]
        if value[0] == "@":
            return self._tables.address_of(value.strip('@"'))
        if isinstance(kind, tuple):
            return tuple(self.value(Operand(each, value)) for each in kind)
        return None if value in ("undef", "poison") else _literal(value, _dtype(kind))

    def scalar(self, operand: Operand) -> Expr:
        return self.value(operand) or number(0, _dtype(operand.type))

    def result_of(self, instruction: Instruction) -> Any:
        opcode, kind, operands, detail, _ = instruction
        if opcode == "extractvalue":
            part = self.value(operands[0])
            for index in detail:
                part = part[index]
            return part
        if opcode == "insertvalue":
            return _inserted(self.value(operands[0]), detail, self.value(operands[1]))
        if opcode == "select":
            return chosen(self.scalar(operands[0]), self.value(operands[1]), self.value(operands[2]))
        if opcode == "freeze":
            return self.value(operands[0])
        if opcode == "call":
            return self._call(detail, kind, operands)
        if opcode in ("alloca", "store"):
            raise UntraceableError("prints, or keeps values in an array or a list of its own")
        values = [self.scalar(each) for each in operands]
        if opcode in ARITHMETIC:
            return arithmetic(opcode, *values)
        if opcode in ("icmp", "fcmp"):
            outcome = {"true": TRUE, "false": FALSE}.get(detail) or compare(detail, *values)
            self.settled += outcome.op == "number"
            return outcome
        if opcode in CASTS:
            return _cast(opcode, values[0], kind)
        if opcode == "frem":
            return call("fmod", *values)
        if opcode == "getelementptr":
            return self._element(kind, values[0], values[1:])
        if opcode == "load":
            return self._load(kind, values[0])
        raise UntraceableError(f"compiles to the instruction {opcode}")

    def _element(self, kind: Any, address: Expr, indices: list[Expr]) -> Expr:
        for index in indices:
            address = arithmetic("add", address, arithmetic("mul", convert(index, int64), number(_size(kind), int64)))
            kind = kind[0] if isinstance(kind, tuple) else kind
        return address

    def _load(self, kind: Any, address: Expr) -> Any:
        if isinstance(kind, tuple):
            places = [self._element(kind, address, [number(0, int64), number(k, int64)]) for k in range(len(kind))]
            return tuple(map(self._load, kind, places))
        return self._tables.read(address, _dtype(kind))

    def _call(self, callee: str, kind: Any, operands: Sequence[Operand]) -> Any:
        if callee == "result":
            self.results = [self.scalar(each) for each in operands]
            return None
        if label := label_of(callee):
            callee, operands = label, operands[1:]
        if kind == "void" or any(each.type == "ptr" or isinstance(each.type, tuple) for each in operands):
            raise UntraceableError(f"calls {callee}")
        values = [self.scalar(each) for each in operands]
        known: Callable[..., Expr] | None = known_call(callee)
        return convert(known(*values), _dtype(kind)) if known else unknown_like(kind, f"calls {callee}", values)
