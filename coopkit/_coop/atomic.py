"""The card's reduction instructions, which combine a value into memory and give nothing back."""

from __future__ import annotations

from .._dtypes import UNSIGNED, int32, int64
from .._stage import State, Value, bitcast, choose, where
from . import ptx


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
