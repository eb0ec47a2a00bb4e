"""A whole staged function. Every argument is a 64-bit word, so one launcher serves all of them."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from .._dtypes import DType, DTypes, int64, uint32, uint64
from .emitter import emitting
from .memory import Memory
from .values import State, Value, from_words


class Arguments:
    """Hands out a function's words, in the order in which the caller passes them. `records` gives them names."""

    def __init__(self, words: Memory, make_array: Callable[[Value, DType], Any]) -> None:
        self.words = words
        self._make_array = make_array
        self.count = 0

    def integer(self, dtype: DType = int64) -> Value:
        self.count += 1
        return self.words.load(self.count - 1).to(dtype)

    def integers(self, count: int, dtype: DType = int64) -> State:
        return tuple(self.integer(dtype) for _ in range(count))

    def array(self, dtype: DType) -> Any:
        return self._make_array(self.integer(), dtype)

    def arrays(self, dtypes: DTypes) -> tuple[Any, ...]:
        return tuple(self.array(dtype) for dtype in dtypes)

    def scalar(self, dtype: DType) -> Value:
        """A number that the caller passed as `scalar_words`."""
        return from_scalar_words(self.integers(-(-dtype.size // 8), uint64), dtype)


def scalar_words(number: np.generic) -> Sequence[int]:
    raw = number.tobytes().ljust(8, b"\0")
    return struct.unpack(f"{len(raw) // 8}q", raw)


def from_scalar_words(words: Sequence[Value], dtype: DType) -> Value:
    return from_words([(word >> shift).to(uint32) for word in words for shift in (0, 32)], (dtype,))[0]


@dataclass
class Staged:
    function: ir.Function  # void (i64* arguments)
    argument_count: int
    libraries: list[Any]
    result: Any  # what the body returned


def stage(
    module: ir.Module,
    name: str,
    arch: int,
    body: Callable[[Arguments], Any],
    make_array: Callable[..., Any] = Memory.at,
) -> Staged:
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [ir.IntType(64).as_pointer()]), name)
    builder = ir.IRBuilder(function.append_basic_block("entry"))
    start = function.append_basic_block("start")
    builder.branch(start)
    builder.position_at_end(start)
    with emitting(builder, arch) as target:
        arguments = Arguments(Memory(function.args[0], int64), make_array)
        result = body(arguments)
        for step in target.epilogue:
            step()
        builder.ret_void()
    return Staged(function, arguments.count, target.libraries, result)
