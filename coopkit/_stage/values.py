"""Run-time scalars with Python's operators. Plain numbers mix in freely, and fold where every operand is one."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

from .._dtypes import UNSIGNED, DType, DTypes, bfloat16, bool_, float16, float32, int32, int64, uint16, uint32, uint64
from .emitter import emitter


def llvm_type(dtype: DType) -> ir.Type:
    """Matches Numba's, so that values pass to ring functions as they are. Half floats are their bits."""
    if dtype.kind == "c":
        return ir.LiteralStructType([llvm_type(dtype.part)] * 2)
    if dtype.kind == "f" and not dtype.is_half:
        return ir.FloatType() if dtype is float32 else ir.DoubleType()
    return ir.IntType(1 if dtype is bool_ else 8 * dtype.size)


def _arithmetic(signed: str, unsigned: str = "", floating: str = "", swap: bool = False) -> Callable[..., Value]:
    def method(self: Value, other: Any) -> Value:
        a, b = _unify(other, self) if swap else _unify(self, other)
        name = floating if a.dtype.kind == "f" else signed if a.dtype.kind == "i" else unsigned or signed
        # An index plus a constant never wraps, and saying so lets the constant move into the address.
        flags = ("nsw",) if name == "add" and a.dtype.kind == "i" and type(other) is int else ()
        return Value(getattr(emitter().builder, name)(a.llvm, b.llvm, flags=flags), a.dtype)

    return method


def _comparison(symbol: str) -> Callable[..., Value]:
    def method(self: Value, other: Any) -> Value:
        a, b = _unify(self, other)
        builder = emitter().builder
        if a.dtype.kind == "f":
            compare = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if a.dtype.kind == "i" else builder.icmp_unsigned
        return Value(compare(symbol, a.llvm, b.llvm), bool_)

    return method


class Value:
    """`//` and `%` are for operands that are not negative, as sizes and positions never are."""

    __slots__ = ("dtype", "llvm")

    def __init__(self, llvm: ir.Value, dtype: DType) -> None:
        self.llvm = llvm
        self.dtype = dtype

    __add__ = _arithmetic("add", floating="fadd")
    __radd__ = _arithmetic("add", floating="fadd", swap=True)
    __sub__ = _arithmetic("sub", floating="fsub")
    __rsub__ = _arithmetic("sub", floating="fsub", swap=True)
    __mul__ = _arithmetic("mul", floating="fmul")
    __rmul__ = _arithmetic("mul", floating="fmul", swap=True)
    __rtruediv__ = _arithmetic("fdiv", floating="fdiv", swap=True)  # of floats
    __floordiv__, __rfloordiv__ = _arithmetic("udiv"), _arithmetic("udiv", swap=True)
    __mod__, __rmod__ = _arithmetic("urem"), _arithmetic("urem", swap=True)
    __lshift__, __rlshift__ = _arithmetic("shl"), _arithmetic("shl", swap=True)
    __rshift__ = _arithmetic("ashr", "lshr")
    __rrshift__ = _arithmetic("ashr", "lshr", swap=True)
    __and__ = __rand__ = _arithmetic("and_")
    __or__ = __ror__ = _arithmetic("or_")
    __xor__ = __rxor__ = _arithmetic("xor")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    __eq__: Any = _comparison("==")
    __ne__: Any = _comparison("!=")

    def __invert__(self) -> Value:
        return Value(emitter().builder.not_(self.llvm), self.dtype)

    def __neg__(self) -> Value:
        return 0 - self

    def __bool__(self) -> bool:
        raise TypeError("this value is known only at run time: use when() or where()")

    def to(self, dtype: DType) -> Value:
        """Converts as C does."""
        source, builder, target = self.dtype, emitter().builder, llvm_type(dtype)
        if source is dtype:
            return self
        if source.is_half:
            return _widen_half(self).to(dtype)
        if dtype.is_half:
            return _narrow_half(self.to(float32), dtype)
        if dtype.kind == "c":
            real, imaginary = parts(self) if source.kind == "c" else (self, constant(0, dtype.part))
            return from_parts(real.to(dtype.part), imaginary.to(dtype.part), dtype)
        if dtype is bool_:
            return self != 0
        if source.kind == "f" and dtype.kind == "f":
            convert = builder.fpext if dtype.size > source.size else builder.fptrunc
        elif source.kind == "f":
            convert = builder.fptosi if dtype.kind == "i" else builder.fptoui
        elif dtype.kind == "f":
            convert = builder.sitofp if source.kind == "i" else builder.uitofp
        elif target.width < self.llvm.type.width:
            convert = builder.trunc
        else:
            convert = builder.sext if source.kind == "i" else builder.zext
        return Value(convert(self.llvm, target), dtype)


State: TypeAlias = tuple[Value, ...]  # an element of a ring: one value for each field
Int: TypeAlias = Any  # a Value, or an int known at compile time
Bool: TypeAlias = Any  # a Value, or a bool known at compile time


def constant(number: Any, dtype: DType) -> Value:
    if dtype.kind == "c":
        halves = [constant(half, dtype.part).llvm for half in (number.real, number.imag)]
        return Value(ir.Constant(llvm_type(dtype), halves), dtype)
    if dtype.is_half:
        bits = np.float16(number).view(np.uint16) if dtype is float16 else np.float32(number).view(np.uint32) >> 16
        return Value(ir.Constant(llvm_type(dtype), int(bits)), dtype)
    return Value(ir.Constant(llvm_type(dtype), float(number) if dtype.kind == "f" else int(number)), dtype)


def as_value(number: Any, dtype: DType | None = None) -> Value:
    """Without a dtype, a plain number becomes a bool or the narrower of int32 and int64 that holds it."""
    if isinstance(number, Value):
        return number if dtype is None else number.to(dtype)
    return constant(number, dtype or (bool_ if isinstance(number, bool) else int32 if abs(number) < 2**31 else int64))


def _unify(a: Any, b: Any) -> tuple[Value, Value]:
    typed = [operand.dtype for operand in (a, b) if isinstance(operand, Value)] or [as_value(a).dtype]
    dtype = max(typed, key=lambda each: (each.size, each is not bool_))
    return as_value(a, dtype), as_value(b, dtype)


def where(condition: Bool, a: Any, b: Any) -> Any:
    """Selects between two values, or two tuples of them."""
    if not isinstance(condition, Value):
        return a if condition else b
    if isinstance(a, tuple):
        return tuple(where(condition, x, y) for x, y in zip(a, b, strict=True))
    a, b = _unify(a, b)
    return Value(emitter().builder.select(condition.llvm, a.llvm, b.llvm), a.dtype)


def invert(condition: Bool) -> Bool:
    return ~condition if isinstance(condition, Value) else not condition


def minimum(a: Int, b: Int) -> Int:
    return where(a < b, a, b)


def maximum(a: Int, b: Int) -> Int:
    return where(a > b, a, b)


def clamp(value: Int, low: Int, high: Int) -> Int:
    return minimum(maximum(value, low), high)


def is_within(value: Value, limit: Value) -> Value:
    """Whether `0 <= value < limit`, in one comparison."""
    return value.to(int64).to(uint64) < limit.to(uint64)


def ceil_div(a: Int, b: Int) -> Int:
    return (a + (b - 1)) // b


def parts(number: Value) -> State:
    return tuple(Value(emitter().builder.extract_value(number.llvm, k), number.dtype.part) for k in range(2))


def from_parts(real: Value, imaginary: Value, dtype: DType) -> Value:
    builder = emitter().builder
    pair = builder.insert_value(ir.Constant(llvm_type(dtype), ir.Undefined), real.llvm, 0)
    return Value(builder.insert_value(pair, imaginary.llvm, 1), dtype)


def bitcast(value: Value, dtype: DType) -> Value:
    """The same bits as another type of the same size. A bool is a byte."""
    if bool_ in (value.dtype, dtype):
        return value.to(dtype)
    return Value(emitter().builder.bitcast(value.llvm, llvm_type(dtype)), dtype)


def to_words(values: Sequence[Value]) -> list[Value]:
    """Splits values into the uint32 words that shuffles move. A narrow value takes a whole word."""
    words = []
    for value in values:
        if value.dtype.kind == "c":
            words += to_words(parts(value))
        else:
            bits = bitcast(value, UNSIGNED[value.dtype.size])
            words += [bits.to(uint32), (bits >> 32).to(uint32)] if value.dtype.size == 8 else [bits.to(uint32)]
    return words


def from_words(words: Sequence[Value], dtypes: DTypes) -> State:
    remaining = iter(words)

    def take(dtype: DType) -> Value:
        if dtype.kind == "c":
            return from_parts(take(dtype.part), take(dtype.part), dtype)
        bits = next(remaining).to(UNSIGNED[dtype.size])
        return bitcast(bits | next(remaining).to(uint64) << 32 if dtype.size == 8 else bits, dtype)

    return tuple(take(dtype) for dtype in dtypes)


def pack_run(values: Sequence[Value]) -> list[Value]:
    """Values of one dtype as the uint32 words that they fill in memory."""
    words, size = to_words(values), values[0].dtype.size
    if size >= 4:
        return words
    shifted = [word << 8 * (k * size % 4) for k, word in enumerate(words)]
    return [functools.reduce(operator.or_, shifted[k : k + 4 // size]) for k in range(0, len(words), 4 // size)]


def unpack_run(words: Sequence[Value], dtype: DType, count: int) -> State:
    if dtype.size < 4:
        words = [words[k * dtype.size // 4] >> 8 * (k * dtype.size % 4) for k in range(count)]
    return from_words(words, (dtype,) * count)


def _widen_half(value: Value) -> Value:
    target = emitter()
    if value.dtype is bfloat16:
        return bitcast(bitcast(value, uint16).to(uint32) << 16, float32)
    if target.on_gpu:
        return Value(target.assembly("cvt.f32.f16 $0, $1;", ir.FloatType(), "=f,h", [value.llvm]), float32)
    return Value(target.builder.fpext(target.builder.bitcast(value.llvm, ir.HalfType()), ir.FloatType()), float32)


def _narrow_half(value: Value, dtype: DType) -> Value:
    target = emitter()
    if dtype is bfloat16 and target.arch >= 80:
        return Value(target.assembly("cvt.rn.bf16.f32 $0, $1;", ir.IntType(16), "=h,f", [value.llvm]), dtype)
    if dtype is bfloat16:
        bits = bitcast(value, uint32)
        nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return bitcast(where(value != value, 0x7FC0, nearest_even).to(uint16), dtype)
    if target.on_gpu:
        return Value(target.assembly("cvt.rn.f16.f32 $0, $1;", ir.IntType(16), "=h,f", [value.llvm]), dtype)
    return Value(target.builder.bitcast(target.builder.fptrunc(value.llvm, ir.HalfType()), ir.IntType(16)), dtype)
