"""Numba's float16 and bfloat16, whose operations are C++ functions that take pointers to a result and operands."""

from __future__ import annotations

import operator
import re
from typing import Any

from ..._dtypes import (
    DType,
    bfloat16,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from ..._stage import Memory, Value, clamp
from .._machine import arithmetic
from .libdevice import OPERATORS, divide, in_double, to_integer
from .stand_ins import Table, Unknown

# Each takes its operands as float64s, and gives a float64 that is then rounded, or a number that is stored as it is.
_operation = Table()
_HALVES = {"6__half": float16, "13__nv_bfloat16": bfloat16}
_MANGLED_TYPES = dict(zip("fdstijlmxy", [float32, float64, int16, uint16, int32, uint32, *[int64, uint64] * 2]))
_MANGLED_OPERATORS = {"pl": "add", "mi": "sub", "ml": "mul", "dv": "div", "ng": "neg", "ps": "pos"}
_INTEGERS = {"char": int8, "uchar": uint8, "short": int16, "ushort": uint16, "int": int32, "uint": uint32}
_INTEGERS |= {"ll": int64, "ull": uint64}
_HALF = "|".join(_HALVES)

_operation("(add|sub|mul|div)(?:_rn)?")(lambda name, a, b: OPERATORS[name](a, b))
_operation("fma")(lambda a, b, c: a * b + c)
_operation("(add|sub|mul|fma)_sat")(lambda name, *operands: clamp(_operation.run(name, *operands), 0.0, 1.0))
_operation("neg")(lambda x: x * -1)
_operation("pos")(lambda x: x)
_operation("(abs|min|max)")(lambda name, *operands: in_double(f"f{name}", *operands))
_operation("(eq|lt|le|gt|ge)")(lambda name, a, b: getattr(operator, name)(a, b))
_operation("ne")(lambda a, b: (a < b) | (a > b))
_operation("(eq|ne|lt|le|gt|ge)u")(lambda name, a, b: _operation.run(name, a, b) | (a != a) | (b != b))
_operation("isnan")(lambda x: x != x)
_operation("isinf")(lambda x: (x == float("inf")).to(int32) - (x == -float("inf")).to(int32))
_operation("rcp")(lambda x: divide(1, x))
_operation("rsqrt")(lambda x: divide(1, in_double("sqrt", x)))
_operation(r"(sqrt|sin|cos|tanh|(?:exp|log)\d*|ceil|floor|rint|trunc)(?:_approx)?")(in_double)


def _read(address: Value, dtype: DType) -> Value:
    if dtype.is_half:
        return arithmetic.widen(Memory.at(address, uint16).load(0), dtype)
    return Memory.at(address, dtype).load(0)


def _write(address: Value, value: Value) -> None:
    Memory.at(address, value.dtype).store(0, value)


def _compute(name: str, half: DType, result: Value, *operands: Value) -> None:
    value = _operation.run(name, *(_read(each, half) for each in operands))
    _write(result, arithmetic.narrow(value, half) if value.dtype is float64 else value)


def _call_named(name: str, parameters: str, result: Value, *operands: Value) -> None:
    source = next((dtype for code, dtype in (_HALVES | _MANGLED_TYPES).items() if parameters.startswith(code)), None)
    if source is None:
        raise Unknown
    if "_as_" in name:
        _write(result, _read(operands[0], uint16))
    elif found := re.fullmatch(r"__\w+2(half|bfloat16)(_rn)?", name):
        _write(result, arithmetic.narrow(_read(operands[0], source), float16 if found[1] == "half" else bfloat16))
    elif name.endswith("2float"):
        _write(result, _read(operands[0], source).to(float32))
    elif found := re.fullmatch(rf"__\w+2({'|'.join(_INTEGERS)})_r([nzud])", name):
        _write(result, to_integer(_read(operands[0], source), found[2], _INTEGERS[found[1]]))
    else:
        _compute(name.lstrip("_").removeprefix("h"), source, result, *operands)


def run(name: str, result: Value, *operands: Value) -> Any:
    """`name` is mangled. The status that comes back says that nothing was raised."""
    if found := re.fullmatch(r"_ZL(\d+)(\w+)_nbst", name):
        length = int(found[1])
        _call_named(found[2][:length], found[2][length:], result, *operands)
    elif found := re.fullmatch(rf"_Z(\w\w)RK?({_HALF})\w*_nbst", name):
        code = found[1].lower()  # a capital marks the form that assigns, whose result Numba uses
        _compute(_MANGLED_OPERATORS.get(code, "neu" if code == "ne" else code), _HALVES[found[2]], result, *operands)
    elif found := re.fullmatch(rf"_ZN({_HALF})C1E({_HALF}|[{''.join(_MANGLED_TYPES)}])_nbst", name):
        constructed, source = operands
        value = _read(source, (_HALVES | _MANGLED_TYPES)[found[2]])
        _write(constructed, arithmetic.narrow(value, _HALVES[found[1]]))
    elif found := re.fullmatch(rf"\w+_ZNK({_HALF})cv([{''.join(_MANGLED_TYPES)}])Ev_1", name):
        value, dtype = _read(operands[0], _HALVES[found[1]]), _MANGLED_TYPES[found[2]]
        _write(result, value.to(dtype) if dtype.kind == "f" else to_integer(value, "z", dtype))
    else:
        raise Unknown
    return 0
