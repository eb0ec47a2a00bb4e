"""Expressions over named values, some of which stand for further expressions."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from .._compiler.notice import note_compiling
from .._dtypes import DType, DTypes
from .._stage import State, Value
from .symbolic import Expr, emit, number, pull_back, select, substituted, symbol, symbols_in, value_of

Exprs = tuple[Expr, ...]


def named(name: str, fields: Sequence[Any]) -> dict[str, Any]:
    """The fields that are present, by the names that formulas have for them."""
    return {f"{name}{k}": each for k, each in enumerate(fields) if each is not None}


def given(name: str, dtype: DType) -> Expr:
    """A value that whoever evaluates a formula supplies by this name."""
    return symbol(name, dtype.computed)


def given_fields(name: str, dtypes: DTypes) -> Exprs:
    """They are called `name` and their number."""
    return tuple(given(f"{name}{k}", dtype) for k, dtype in enumerate(dtypes))


class Formulas:
    """A derivative is taken with respect to a symbol. So a value within a chain gets one, and a definition.

    `key` tells it from all others, in any process.
    """

    def __init__(self, key: object) -> None:
        note_compiling()
        self.key = f"{type(self).__name__} {key}"
        self.gradients: dict[str, Expr] = {}
        self._definitions: list[dict[Expr, Expr]] = []

    def define(self, name: str, values: Sequence[Expr]) -> Exprs:
        self._definitions.append({symbol(f"{name}{k}", each.dtype): each for k, each in enumerate(values)})
        return tuple(self._definitions[-1])

    def spelled_out(self, exprs: Sequence[Expr], but: Collection[str] = ()) -> Exprs:
        """With each definition in place of its symbol, but for those of some names."""
        for group in reversed(self._definitions):
            exprs = substituted(exprs, {each: value for each, value in group.items() if each.detail not in but})
        return tuple(exprs)

    def _symbols_behind(self, exprs: Sequence[Expr]) -> tuple[set[Expr], set[Expr]]:
        """Those that are given, and those that are defined."""
        found, defined = set(symbols_in(exprs)), set[Expr]()
        for group in reversed(self._definitions):
            defined |= found.intersection(group)
            found |= symbols_in([value for each, value in group.items() if each in found])
        return {each for each in found - defined if each.op == "symbol"}, defined

    def given_symbols(self) -> set[Expr]:
        """Those that the `gradients` depend on."""
        return self._symbols_behind([*self.gradients.values()])[0]

    def needs(self, exprs: Sequence[Expr] | None = None) -> set[str]:
        """The names of the given values that these depend on, or else all the `gradients`."""
        return {each.detail for each in self._symbols_behind([*self.gradients.values()] if exprs is None else exprs)[0]}

    def evaluate(self, exprs: Sequence[Expr], by_name: Mapping[str, Value]) -> State:
        supplied, defined = self._symbols_behind(exprs)
        values = {each: by_name[each.detail] for each in supplied}
        has_item = by_name.get("is_kept", True)
        has_total = has_item | by_name.get("has_before", False)
        for group in self._definitions:
            own = [each for each in group if each in defined]
            values.update(zip(own, emit([group[each] for each in own], values, has_item, has_total)))
        return emit(exprs, values, has_item, has_total)


def is_zero(expr: Expr) -> bool:
    return value_of(expr) == 0


def zeros_like(exprs: Sequence[Expr]) -> Exprs:
    return tuple(number(0, each.dtype) for each in exprs)


def present(symbols: Exprs, are_present: Sequence[bool]) -> Exprs:
    """The cotangents, with 0 for those that are absent."""
    flags = are_present or [False] * len(symbols)
    return tuple(each if flag else zero for each, flag, zero in zip(symbols, flags, zeros_like(symbols), strict=True))


def only_if(condition: Expr, values: Sequence[Expr]) -> Exprs:
    return tuple(select(condition, each, zero) for each, zero in zip(values, zeros_like(values)))


def pulled(outputs: Sequence[Expr], cotangents: Sequence[Expr], inputs: Sequence[Expr]) -> Exprs:
    """`pull_back`, where some outputs and inputs may be integers, whose cotangents are 0."""
    pairs = [pair for pair in zip(outputs, cotangents, strict=True) if not is_zero(pair[1])]
    floats = [each for each in inputs if each.dtype.kind == "f"]
    found = dict(zip(floats, pull_back([each for each, _ in pairs], [each for _, each in pairs], floats)))
    return tuple(found.get(each, zero) for each, zero in zip(inputs, zeros_like(inputs)))
