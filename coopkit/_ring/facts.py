"""What the optimiser can prove about a ring: what its `add` is, and that its members cannot fail.

Each claim is compiled as a comparison of bits. It holds only if the optimiser folds it to true, so the proof
covers every input, and neither a function's name nor sampled values can mislead it.
"""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from .. import _compiler
from .._compiler.routines import extreme_of
from .._dtypes import UNSIGNED, DType, DTypes, bool_
from .._stage import State, Value, bitcast, emitter, maximum, minimum
from .._stage.function import Arguments
from .._stage.values import from_parts, parts
from .calls import Members
from .runtime import leave_unknown

NATIVE: dict[str, Callable[[Value, Value], Value]] = {
    "or": operator.or_,
    "and": operator.and_,
    "xor": operator.xor,
    "add": operator.add,
    "min": minimum,
    "max": maximum,
}


def has_identity(instruction: str | None, zero: Any, dtype: DType) -> bool:
    """Whether `zero` is the identity of one of the `NATIVE` instructions."""
    if instruction in ("min", "max"):
        limits = np.iinfo(dtype.numpy) if dtype.is_integer else SimpleNamespace(min=-np.inf, max=np.inf)
        return bool(zero == (limits.max if instruction == "min" else limits.min))
    return instruction is not None and not (~zero if instruction == "and" else zero)


def _candidates(dtype: DType) -> list[str]:
    if dtype is bool_:
        return ["or", "and", "xor"]
    return list(NATIVE) if dtype.is_integer else ["add", "min", "max"] if dtype.kind == "f" else ["add"]


def _apply(name: str, a: Value, b: Value) -> Value:
    if a.dtype.kind == "c":
        return from_parts(*(x + y for x, y in zip(parts(a), parts(b))), a.dtype)  # type: ignore[call-arg, arg-type]
    return extreme_of(a, b, name == "max") if name in ("min", "max") else NATIVE[name](a, b)


def _same_bits(a: Value, b: Value) -> Value:
    if a.dtype.kind == "c":
        return functools.reduce(operator.and_, map(_same_bits, parts(a), parts(b)))
    return bitcast(a, UNSIGNED[a.dtype.size]) == bitcast(b, UNSIGNED[a.dtype.size])


def _claim(name: str, truth: Value) -> None:
    emitter().call(f"claim_{name}", truth.llvm.type, [truth.llvm])


def _proven(body: Callable[[Arguments], None]) -> set[str]:
    """The optimiser may copy a claim into several branches, and then it must hold in all of them."""
    claims = re.findall(r"@claim_(\w+)\(i1 (?:noundef )?(\S+)\)", _compiler.optimised_ir(body))
    return {name for name, _ in claims} - {name for name, truth in claims if truth != "true"}


def _unknown(arguments: Arguments, dtypes: DTypes) -> State:
    return tuple(array.load(0) for array in arguments.arrays(dtypes))


def prove_add(members: Members) -> tuple[bool, tuple[str | None, ...], bool]:
    """Whether `add` commutes, the single instruction, if any, that it is on each field, and whether it can fail."""
    dtypes = members.dtypes

    def body(arguments: Arguments) -> None:
        leave_unknown(arguments, members.definition.runtime)
        a, b = _unknown(arguments, dtypes), _unknown(arguments, dtypes)
        (total, code), (swapped, swapped_code) = members.add(a, b), members.add(b, a)
        _claim("succeeds", code == 0)
        _claim("commutes", functools.reduce(operator.and_, map(_same_bits, total, swapped), code == swapped_code))
        for k, dtype in enumerate(dtypes):
            for name in _candidates(dtype):
                _claim(f"{name}_{k}", _same_bits(total[k], _apply(name, a[k], b[k])) & (code == 0))

    proven = _proven(body)
    native = tuple(next((name for name in NATIVE if f"{name}_{k}" in proven), None) for k in range(len(dtypes)))
    return "commutes" in proven or all(native), native, "succeeds" not in proven


def may_fail(call: Callable[..., tuple[Any, Value]], operands: Sequence[DTypes], members: Members) -> bool:
    """Whether any operands of these dtypes might make `call`, a method of `members`, give a failure code."""

    def body(arguments: Arguments) -> None:
        leave_unknown(arguments, members.definition.runtime)
        _claim("succeeds", call(*[_unknown(arguments, dtypes) for dtypes in operands])[1] == 0)

    return "succeeds" not in _proven(body)
