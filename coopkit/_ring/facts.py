"""What the optimiser can prove about a ring's `add`.

Each claim is compiled as a comparison of bits. It holds only if the optimiser folds it to true, so the proof
covers every input, and neither a function's name nor sampled values can mislead it.
"""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable

from .. import _compiler
from .._compiler.scalars import extreme_of
from .._dtypes import UNSIGNED, DType, DTypes, bool_
from .._stage import State, Value, bitcast, emitter, maximum, minimum
from .._stage.function import Arguments
from .._stage.values import from_parts, parts

NATIVE: dict[str, Callable[[Value, Value], Value]] = {
    "or": operator.or_,
    "and": operator.and_,
    "xor": operator.xor,
    "add": operator.add,
    "min": minimum,
    "max": maximum,
}


def _candidates(dtype: DType, on_gpu: bool) -> list[str]:
    if dtype is bool_:
        return ["or", "and", "xor"]
    return list(NATIVE) if dtype.is_integer else ["add", "min", "max"] if on_gpu and dtype.kind == "f" else ["add"]


def _apply(name: str, a: Value, b: Value) -> Value:
    if a.dtype.kind == "c":
        return from_parts(*(x + y for x, y in zip(parts(a), parts(b))), a.dtype)  # type: ignore[call-arg, arg-type]
    return extreme_of(a, b, name == "max") if name in ("min", "max") else NATIVE[name](a, b)


def _same_bits(a: Value, b: Value) -> Value:
    if a.dtype.kind == "c":
        return functools.reduce(operator.and_, map(_same_bits, parts(a), parts(b)))
    return bitcast(a, UNSIGNED[a.dtype.size]) == bitcast(b, UNSIGNED[a.dtype.size])


def prove(add: Callable[[State, State], State], dtypes: DTypes, on_gpu: bool) -> tuple[bool, tuple[str | None, ...]]:
    """Whether `add` commutes, and the single instruction, if any, that it is on each field."""

    def claim(name: str, truth: Value) -> None:
        emitter().call(f"claim_{name}", truth.llvm.type, [truth.llvm])

    def body(arguments: Arguments) -> None:
        a, b = (tuple(array.load(0) for array in arguments.arrays(dtypes)) for _ in range(2))
        total = add(a, b)
        claim("commutes", functools.reduce(operator.and_, map(_same_bits, total, add(b, a))))
        for k, dtype in enumerate(dtypes):
            for name in _candidates(dtype, on_gpu):
                claim(f"{name}_{k}", _same_bits(total[k], _apply(name, a[k], b[k])))

    proven = set(re.findall(r"@claim_(\w+)\(i1 (?:noundef )?true\)", _compiler.optimised_ir(body, on_gpu)))
    native = tuple(next((name for name in NATIVE if f"{name}_{k}" in proven), None) for k in range(len(dtypes)))
    return "commutes" in proven or all(native), native
