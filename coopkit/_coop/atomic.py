"""Combining a value into memory: by the card's reduction instructions, or by compare-and-swap."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from operator import ne, or_

from .._dtypes import UNSIGNED, DType, DTypes, float32, int32, int64, uint32, uint64
from .._stage import State, Value, Var, as_value, bitcast, ceil_div, choose, repeat, when, where
from .._stage.values import from_parts, parts
from . import ptx

Layout = Sequence[tuple[int, DType]]  # of each field, its offset in bytes and its dtype


def has_instruction(dtype: DType) -> bool:
    return dtype.size >= 4


def has_vectors(dtypes: DTypes, operators: Sequence[str | None], arch: int) -> bool:
    """Whether one instruction adds four items into global memory."""
    return arch >= 90 and dtypes == (float32,) and operators[0] == "add"


def reduce_at(space: str, address: Value, operator: str, values: State) -> None:
    """Combines one value, or four float32 sums, into `space`, which is "global" or "shared"."""
    dtype = values[0].dtype
    if dtype.kind == "f" and operator != "add":
        return _extreme_at(space, address, operator, *values)
    letter = "b" if operator in ("and", "or", "xor") else "u" if operator == "add" and dtype.is_integer else dtype.kind
    suffix = f"{letter.replace('i', 's')}{8 * dtype.size}"
    operands = f"v4.{suffix} [$0], {{$1, $2, $3, $4}}" if len(values) == 4 else f"{suffix} [$0], $1"
    ptx.instruction(f"red.{space}.{operator}.{operands};", (), address, *values)


def _extreme_at(space: str, address: Value, operator: str, value: Value) -> None:
    """Floats have no such instruction, but positive ones order as their bits do, and negative ones in reverse."""
    size = value.dtype.size
    opposite, winning_nan = ("min", 2 ** (8 * size - 1) - 1) if operator == "max" else ("max", -1)
    bits = where(value != value, winning_nan, bitcast(value, int32 if size == 4 else int64))
    choose(
        bits >= 0,
        lambda: reduce_at(space, address, operator, (bits,)),
        lambda: reduce_at(space, address, opposite, (bits.to(UNSIGNED[size]),)),
    )


def peek(space: str, address: Value, dtype: DType, count: int) -> State:
    """One or two words that other threads may be changing. Each is read whole, but not the two together."""
    scope, bits = "gpu" if space == "global" else "cta", 8 * dtype.size
    operands = f"b{bits} $0, [$1]" if count == 1 else f"v2.b{bits} {{$0, $1}}, [$2]"
    return ptx.instruction(f"ld.relaxed.{scope}.{space}.{operands};", (dtype,) * count, address)


def swap(space: str, address: Value, expected: State, new: State) -> State:
    """Compare-and-swap of one unsigned word or, from sm_90 on, of two uint64. Gives what it found."""
    text = f"atom.{space}.cas.b{8 * new[0].dtype.size} $0, [$1], $2, $3;"
    if len(new) == 2:
        text = (
            "{ .reg .b128 found, old, new; mov.b128 old, {$3, $4}; mov.b128 new, {$5, $6}; "
            f"atom.{space}.cas.b128 found, [$2], old, new; mov.b128 {{$0, $1}}, found; }}"
        )
    return ptx.instruction(text, tuple(word.dtype for word in new), address, *expected, *new)


def _differ(a: State, b: State) -> Value:
    return functools.reduce(or_, map(ne, a, b))


def update_at(space: str, address: Value, size: int, layout: Layout, change: Callable[[State], State]) -> None:
    """Replaces the fields in these `size` bytes by `change` of them, and tries again if another thread came first.

    Bits are compared, so a NaN equals itself. Fewer than 4 bytes are swapped with the rest of their word.
    """
    word = uint32 if size <= 4 else uint64
    start, shift = (address, 0) if size >= 4 else (address & -4, 8 * (address & 3).to(uint32))

    def field_of(words: State, offset: int, dtype: DType) -> Value:
        if dtype.kind == "c":
            real, imaginary = (field_of(words, offset + k * dtype.part.size, dtype.part) for k in range(2))
            return from_parts(real, imaginary, dtype)
        return bitcast((words[offset // 8] >> shift + offset % 8 * 8).to(UNSIGNED[dtype.size]), dtype)

    def with_field(words: State, offset: int, value: Value) -> State:
        if value.dtype.kind == "c":
            real, imaginary = parts(value)
            return with_field(with_field(words, offset, real), offset + real.dtype.size, imaginary)
        place, unsigned = shift + offset % 8 * 8, UNSIGNED[value.dtype.size]
        mask, bits = as_value(2 ** (8 * unsigned.size) - 1, word) << place, bitcast(value, unsigned).to(word) << place
        return tuple(each & ~mask | bits if k == offset // 8 else each for k, each in enumerate(words))

    seen, is_pending = Var(peek(space, start, word, ceil_div(size, 8))), Var(True)
    for _ in repeat(lambda: is_pending.value):
        old = new = seen.value
        for (offset, dtype), value in zip(layout, change(tuple(field_of(old, *field) for field in layout))):
            new = with_field(new, offset, value.to(dtype))
        is_pending.value = False
        # Two words may have been read at different times, so only a swap can confirm that nothing changes.
        with when(len(old) == 2 or _differ(old, new)):
            seen.value = swap(space, start, old, new)
            is_pending.value = _differ(old, seen.value)
