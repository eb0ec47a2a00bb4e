"""Reads from tables. A graph has lost the branches that guarded them, so each read gets its table's bounds."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..._compiler.copies import Kind
from ..._dtypes import DType, int64
from .expressions import Expr, node, number, ordered, runtime_part, value_of
from .folding import TRUE, arithmetic, both, compare, entry, select


def _terms(address: Expr) -> Sequence[Expr]:
    return address.operands[-2:] if address.op in ("add", "select") else ()


def _is_start(expr: Expr) -> bool:
    return expr.op == "table" or (expr.op == "runtime" and expr.detail[1] == 0)


class Tables:
    def __init__(self, kinds: Sequence[Kind], contents_of: Callable[[str], bytes | None]) -> None:
        self._kinds, self._contents_of = kinds, contents_of

    def address_of(self, name: str) -> Expr:
        """Of any other variable, such as an exception, code that can be traced asks only whether it is null."""
        contents = self._contents_of(name)
        return node("table", int64, (), contents) if contents else number(1, int64)

    def read(self, address: Expr, dtype: DType, offset: Expr | None = None) -> Expr:
        """An address is the start of a table plus offsets, or a choice between two such."""
        offset = offset or number(0, int64)
        while address.op == "add":
            first, second = address.operands
            if not any(map(_is_start, ordered([first], _terms))):
                first, second = second, first
            address, offset = first, arithmetic("add", offset, second)
        if address.op == "select":
            return select(address.operands[0], *[self.read(each, dtype, offset) for each in address.operands[1:]])
        if value_of(address) == 0:  # a variable that has no table yet, on a path that does not read it
            return number(0, dtype)
        if address.op == "table":
            return entry(address.detail.ljust(dtype.size, b"\0"), offset, dtype)
        if address.op == "runtime" and _is_start(address):
            return self._read_at_run_time(address, offset, dtype)
        return node("unknown", dtype, (), ("reads memory that is not a table", object()))

    def _read_at_run_time(self, start: Expr, offset: Expr, dtype: DType) -> Expr:
        kind, zero = self._kinds[index := start.detail[0]], number(0, int64)
        low, high, is_inside = zero, number(kind.dtype.size - dtype.size, int64), TRUE
        for axis in range(kind.rank):
            length, step = (runtime_part(index, int64, 2 * axis + k) for k in (1, 2))
            stride = arithmetic("mul", step, number(kind.dtype.size, int64))
            last, descends = (
                arithmetic("mul", arithmetic("sub", length, number(1, int64)), stride),
                compare("slt", step, 0),
            )
            low = arithmetic("add", low, select(descends, last, zero))
            high = arithmetic("add", high, select(descends, zero, last))
            is_inside = both(is_inside, compare("sgt", length, 0))
        is_inside = both(is_inside, both(compare("sge", offset, low), compare("sle", offset, high)))
        return node("load", dtype, (arithmetic("add", start, offset), is_inside))
