"""Expressions as staged code. All of a graph runs, whatever its selects pick, so every step is safe on any operands."""

from __future__ import annotations

import functools
import hashlib
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from llvmlite import ir

from ..._compiler.routines import extreme_of
from ..._dtypes import DType, bool_, float32, int32, uint8, uint64
from ..._stage import Bool, Memory, Value, bitcast, constant, emitter, where
from ..._stage.values import llvm_type
from .constants import RELATIONS
from .expressions import Expr, needed_by, ordered, value_of

_GLOBAL_SPACE = 1
_SMALL_POWERS = range(1, 9)  # are products, as in the ring's own code, since `pow` takes some hundred instructions
# The CPU has these as instructions, or LLVM can move and merge their calls.
_INTRINSICS = {
    *("fabs", "copysign", "sqrt", "fma", "floor", "ceil", "trunc", "rint", "nearbyint", "round"),
    *("exp", "exp2", "log", "log2", "log10", "pow", "sin", "cos"),
}


def emit(
    exprs: Iterable[Expr], values: Mapping[Expr, Value], has_item: Bool = True, has_total: Bool = True
) -> tuple[Value, ...]:
    """`values` binds the symbols, but for those of the ring's `runtime` values, which the emitter has.

    A loop in a compiled member might never end on padding. So `finish` is called only if there is a total, and the
    others only if there is an item. Otherwise they give zeros.
    """
    exprs = list(exprs)
    done: dict[Expr, Any] = {}
    for expr in ordered(exprs, lambda each: () if each in values else needed_by(each)):
        if expr in values:
            done[expr] = values[expr].to(expr.dtype)
        elif expr.op == "opaque":
            *inputs, matters = [done[each] for each in expr.operands]
            is_real = has_total if expr.detail.name.startswith("finish") else has_item
            done[expr] = expr.detail.call(inputs, matters & is_real)
        else:
            done[expr] = _step(expr, *[done[each] for each in needed_by(expr)])
    return tuple(done[each] for each in exprs)


def _step(expr: Expr, *operands: Any) -> Any:
    op, dtype, detail, builder = expr.op, expr.dtype, expr.detail, emitter().builder
    if op == "symbol":
        raise KeyError(f"the symbol {detail} has no value")
    if op == "number":
        return constant(detail, dtype)
    if op == "runtime":
        value = emitter().runtime[detail[0]]
        return (value if detail[1] is None else value[detail[1]]).to(dtype)
    a, b = operands[0], operands[-1]
    if op in ("field", "overridden"):
        return a[detail] if op == "field" else a
    if op == "select":
        return where(*operands)
    if op == "times":
        return where(a == 0, 0, a * b)
    if op in ("max", "min"):
        return extreme_of(a, b, op == "max")
    if op == "fcmp":
        return Value(builder.fcmp_ordered(detail, a.llvm, b.llvm), bool_)
    if op == "icmp":
        icmp = builder.icmp_unsigned if detail[0] == "u" else builder.icmp_signed
        return Value(icmp(RELATIONS[detail[-2:]], a.llvm, b.llvm), bool_)
    if op in ("convert", "bitcast"):
        return _convert(a, dtype) if op == "convert" else bitcast(a, dtype)
    if op == "call" and detail == "pow" and (power := value_of(expr.operands[1])) in _SMALL_POWERS:
        return functools.reduce(operator.mul, [a] * int(power))
    if op == "call":
        return _call(detail, dtype, operands)
    if op == "entry":
        return _entry(detail, a, dtype)
    if op == "load":
        return Memory.at(a, dtype).load(0, when=b)
    return _arithmetic(op, a, b)


def _arithmetic(op: str, a: Value, b: Value) -> Value:
    def instruction(x: Value, y: Value) -> Value:
        return Value(getattr(emitter().builder, op + "_" * (op in ("and", "or")))(x.llvm, y.llvm), a.dtype)

    if op == "fneg":  # NVVM does not know the instruction
        return constant(-0.0, a.dtype) - a
    if op in ("shl", "lshr", "ashr"):
        return instruction(a, b & 8 * a.dtype.size - 1)
    if op in ("udiv", "urem"):
        return instruction(a, where(b == 0, 1, b))
    if op in ("sdiv", "srem"):  # the lowest integer over -1 traps too
        result = instruction(a, where((b == 0) | (b == -1), 1, b))
        return where(b == -1, -a, result) if op == "sdiv" else result  # type: ignore[no-any-return]
    return instruction(a, b)


def _convert(value: Value, dtype: DType) -> Value:
    """LLVM may assume anything of an integer from a float that does not fit, even that it is inside a table."""
    if value.dtype.kind == "f" and dtype.is_integer:
        value, limit = value.to(value.dtype.computed), 2.0 ** (8 * dtype.size - (dtype.kind == "i"))
        value = where((value >= (-limit if dtype.kind == "i" else 0)) & (value < limit), value, 0)
    return value.to(dtype)


def _call(name: str, dtype: DType, operands: tuple[Value, ...]) -> Value:
    target, real = emitter(), operands[0].dtype
    suffix, arguments = "f" * (real is float32), [each.llvm for each in operands]
    if name in ("mantissa", "exponent"):
        exponent = Memory.local(int32, 1)
        mantissa = target.call(f"frexp{suffix}", llvm_type(real), [*arguments, exponent.pointer])
        return Value(mantissa, real) if name == "mantissa" else exponent.load(0)
    callee = f"llvm.{name}.f{8 * real.size}" if name in _INTRINSICS else f"{name}{suffix}"
    return Value(target.call(callee, llvm_type(dtype), arguments), dtype)


def _entry(table: bytes, offset: Value, dtype: DType) -> Value:
    builder, name = emitter().builder, f"table_{hashlib.sha256(table).hexdigest()[:32]}"
    variable = builder.module.globals.get(name)
    if variable is None:
        contents = ir.Constant(ir.ArrayType(ir.IntType(8), len(table)), bytearray(table))
        variable = ir.GlobalVariable(builder.module, contents.type, name, _GLOBAL_SPACE)
        variable.initializer, variable.linkage, variable.align = contents, "internal", 16
        variable.global_constant = variable.unnamed_addr = True
    start = builder.addrspacecast(variable, ir.IntType(8).as_pointer())
    inside = where(offset.to(uint64) <= len(table) - dtype.size, offset, 0)
    return Memory(start, uint8).offset(inside).view(dtype).load(0)
