"""NVIDIA's mathematical functions, by their names after `__nv_`. Most are the host's own, which may round otherwise."""

from __future__ import annotations

import ctypes
import math
import operator
from typing import Any

from llvmlite import ir

from ..._dtypes import DType, float16, float32, float64, int32, int64, uint32, uint64
from ..._stage import Value, as_value, clamp, emitter, minimum, where
from ..._stage.values import llvm_type
from .._machine import arithmetic
from .stand_ins import Table, Unknown, to_bits

_function = Table()
_ROUNDINGS = {"n": "rint", "z": "trunc", "u": "ceil", "d": "floor"}
_DTYPES = {"float": float32, "double": float64, "int": int32, "uint": uint32, "ll": int64, "ull": uint64}
_INTEGERS = "(int|uint|ll|ull)"
OPERATORS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": lambda a, b: divide(a, b)}


def call_libm(name: str, result: DType | None, *operands: Value) -> Any:
    if not hasattr(ctypes.CDLL("libm.so.6"), name):
        raise Unknown
    returned = emitter().call(name, llvm_type(result) if result else ir.VoidType(), [each.llvm for each in operands])
    return Value(returned, result) if result else None


def in_double(name: str, *operands: Any) -> Value:
    return call_libm(name, float64, *(as_value(each, float64) for each in operands))  # type: ignore[no-any-return]


def divide(a: Any, b: Value) -> Value:
    return Value(emitter().builder.fdiv(as_value(a, b.dtype).llvm, b.llvm), b.dtype)


def to_integer(value: Value, rounding: str, dtype: DType) -> Value:
    """Saturates, and makes 0 of NaN."""
    name = f"llvm.fpto{'s' if dtype.kind == 'i' else 'u'}i.sat.i{8 * dtype.size}.f64"
    return Value(emitter().call(name, llvm_type(dtype), [in_double(_ROUNDINGS[rounding], value).llvm]), dtype)


def permute_bytes(low: Value, high: Value, selector: Value) -> Value:
    """PTX's `prmt`: each nibble picks a byte or, with its top bit, the byte's sign."""
    source, result = high.to(uint64) << 32 | low.to(uint32), to_bits(0)
    for k in range(4):
        byte = source >> 8 * (selector >> 4 * k & 7) & 255
        result |= where(selector >> 4 * k & 8 != 0, (byte >> 7) * 255, byte) << 8 * k
    return result


def _on_bits(name: str, word: Value, *flags: bool) -> Value:
    operands = [word.llvm, *(as_value(flag).llvm for flag in flags)]
    return Value(emitter().call(f"llvm.{name}.i{8 * word.dtype.size}", word.llvm.type, operands), word.dtype)


def _signed(word: Value) -> Value:
    return word.to(int32 if word.dtype.size == 4 else int64)


def _half_turns(name: str, x: Value) -> Value:
    """The sine or cosine of `x` times pi, which is exactly 0 where it should be."""
    turns = in_double("remainder", x, 2)
    distance = in_double("fabs", turns)
    if name == "cos":
        return in_double("sin", (0.5 - distance) * math.pi)
    return in_double("copysign", in_double("sin", minimum(distance, 1 - distance) * math.pi), turns)


_function("isnan[fd]")(lambda x: x != x)
_function("isinf[fd]")(lambda x: (x == math.inf) | (x == -math.inf))
_function("finitef|isfinited")(lambda x: x - x == 0)
_function("signbit[fd]")(lambda x: to_bits(x) >> 8 * x.dtype.size - 1)
_function("powif?")(lambda x, n: in_double("pow", x, _signed(n)))
_function("f?r(sqrt|cbrt)(?:f|_rn)?")(lambda name, x: divide(1, in_double(name, x)))
_function("normcdff?")(lambda x: 0.5 * in_double("erfc", x.to(float64) * -math.sqrt(0.5)))
_function("(sin|cos)pif?")(_half_turns)
_function("saturatef")(lambda x: clamp(x, 0.0, 1.0))
_function("[fd](add|sub|mul|div)_rn")(lambda name, a, b: OPERATORS[name](a, b))
_function("fast_fdividef")(divide)
_function("[fd]rcp_rn")(lambda x: divide(1, x))
_function("[fd]sqrt_rn")(lambda x: in_double("sqrt", x))
_function("(fmaf?)_rn")(lambda name, *operands: call_libm(name, operands[0].dtype, *operands))
_function("brev(?:ll)?")(lambda word: _on_bits("bitreverse", word))
_function("popc(?:ll)?")(lambda word: _on_bits("ctpop", word))
_function("clz(?:ll)?")(lambda word: _on_bits("ctlz", word, False))
_function("byte_perm")(lambda low, high, selector: permute_bytes(low, high, selector & 0x7777))
_function("(?:ll)?(min|max)")(lambda name, a, b: arithmetic.combine(name, _signed(a), _signed(b)))
_function("u(?:ll)?(min|max)")(arithmetic.combine)
_function("mulhi")(lambda a, b: _signed(a).to(int64) * _signed(b) >> 32)
_function("umulhi")(lambda a, b: a.to(uint64) * b >> 32)
_function(r"\w+_as_\w+|double2loint")(to_bits)
_function("double2hiint")(lambda x: to_bits(x) >> 32)
_function("hiloint2double")(lambda high, low: high.to(uint64) << 32 | low)
_function("double2float_rn")(lambda x: x)
_function("float2half_rn")(lambda x: arithmetic.narrow(x, float16))
_function("half2float")(lambda bits: arithmetic.widen(bits, float16))
_function(f"(?:float|double)2{_INTEGERS}_r([nzud])")(lambda name, rounding, x: to_integer(x, rounding, _DTYPES[name]))
_function(f"{_INTEGERS}2(float|double)_rn")(lambda source, name, x: x.to(_DTYPES[source]).to(_DTYPES[name]))


@_function("(u?)mul64hi")
def _high_product(unsigned: str, a: Value, b: Value) -> Value:
    builder, wide = emitter().builder, ir.IntType(128)
    extend = builder.zext if unsigned else builder.sext
    product = builder.mul(extend(a.llvm, wide), extend(b.llvm, wide))
    return Value(builder.trunc(builder.lshr(product, wide(64)), a.llvm.type), uint64)


def run(name: str, results: list[DType], *operands: Value) -> Any:
    try:
        return _function.run(name, *operands)
    except Unknown:
        return call_libm(name.removeprefix("fast_"), results[0] if results else None, *operands)
