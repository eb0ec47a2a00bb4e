"""A `runtime` table of 16-bit floats. Numba has no such arrays on the host, so it is a sequence of float32."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from llvmlite import ir
from numba import types
from numba.core.datamodel import models, register_default

from .._dtypes import DType, int64
from .._stage import Memory, Value, emitting, where
from .._stage.emitter import NO_BACK_END
from .routines import widened


class HalfTable(types.Sequence):  # type: ignore[misc]
    dtype = types.float32

    def __init__(self, stored: DType) -> None:
        super().__init__(f"table of {stored}")
        self.stored = stored

    @property
    def iterator_type(self) -> NoReturn:
        raise TypeError(f"a {self} has only len and an integer index")


@register_default(HalfTable)
class _Parts(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: HalfTable) -> None:
        super().__init__(manager, kind, [(name, types.int64) for name in ("address", "length", "step")])


def length(builder: ir.IRBuilder, table: ir.Value) -> ir.Value:
    return builder.extract_value(table, 1)


def operation(context: Any, function: Any, signature: Any) -> Callable[..., ir.Value] | None:
    """The code of `len` or of a read from such a table, whose index has been checked. None for anything else."""
    kinds = signature.args
    if not (kinds and isinstance(kinds[0], HalfTable)):
        return None
    if function is len:
        return lambda builder, values, loc=None: length(builder, *values)
    if function is not operator.getitem or not isinstance(kinds[1], types.Integer):
        return None

    def read(builder: ir.IRBuilder, values: Any, loc: Any = None) -> ir.Value:
        with emitting(builder, NO_BACK_END):
            address, count, step = (Value(builder.extract_value(values[0], k), int64) for k in range(3))
            index = Value(context.cast(builder, values[1], kinds[1], types.int64), int64)
            place = where(index < 0, index + count, index) * step
            return widened(Memory.at(address, kinds[0].stored).load(place)).llvm

    return read
