"""Finds where Numba would get a uint64 wrong because it meets a signed integer, such as a plain constant.

Numba unifies the two as float64, which drops the low bits, and does arithmetic on them in int64. Such an int64
has the right bits, so it may be added to and stored, but from 2^63 up whatever reads its sign goes wrong.
"""

from __future__ import annotations

import inspect
from collections import Counter
from typing import Any

import numpy as np
from numba import types

from . import ranges
from .kinds import is_tuple
from .ranges import Range, Ranges
from .runtime_types import Method

_COPIES = frozenset({"copy", "phi", "cast", "exhaust_iter"})
_ITERATION = frozenset({"getiter", "iternext", "pair_first", "pair_second", "getitem", "static_getitem"})
_BLIND_TO_SIGN = frozenset({"bool", "truth", "not_", "convert", "popc", "clz", "ffs", "brev"})
_DIVISIONS = frozenset({"floordiv", "mod", "divmod"})
_CHANGES_BEFORE_WIDENING = 8


class MixedSignsError(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


def check(compiled: Any, keeps_bits: tuple[bool, ...]) -> None:
    """`keeps_bits` tells for each field of the result whether it is stored as an integer without being read."""
    function = _Function(compiled, {}, ())
    returned, kind = function.follow(), compiled.signature.return_type
    fields = zip(returned, kind) if is_tuple(kind) and returned else [(returned, kind)]
    for number, (field, field_kind) in enumerate(fields):
        if _is_disguised(field, field_kind) and not any(keeps_bits[number : number + 1]):
            raise MixedSignsError(function.line)


def _is_disguised(value: Ranges, kind: Any) -> bool:
    """Whether a signed integer may hold the bits of a uint64 that is too large for it."""
    if is_tuple(kind) and type(value) is tuple:
        return any(map(_is_disguised, value, kind))
    return _is_signed(kind) and isinstance(value, Range) and value.is_past_int64


def _is_signed(kind: Any) -> bool:
    return isinstance(kind, types.Integer) and kind.signed


def _turns_float(value: Ranges, source: Any, target: Any) -> bool:
    if is_tuple(source) and is_tuple(target):
        return any(map(_turns_float, value or ranges.of_type(source), source, target))
    return target == types.float64 and (types.unliteral(source) == types.uint64 or _is_disguised(value, source))


def _is_wrong(operation: str, values: list[Ranges], kinds: list[Any], signature: Any) -> bool:
    """Judges one operator, or one call of a library function."""
    returned, plain = signature.return_type, [types.unliteral(kind) for kind in kinds]
    are_integers = all(isinstance(value, Range) for value in values)
    is_mixed = types.uint64 in plain and any(map(_is_signed, plain))
    if operation == "mod" and are_integers and values[1].low == values[1].high > 0 and values[1].low.bit_count() == 1:
        return not isinstance(returned, types.Integer)  # a power of two only keeps low bits
    if any(map(_is_disguised, values, kinds)):
        if operation in ("eq", "ne"):
            return not are_integers or any(v.is_past_int64 and not _is_signed(k) for v, k in zip(values, kinds))
        is_blind = operation in ranges.WRAPPING or operation in _BLIND_TO_SIGN
        return not (is_blind and isinstance(returned, types.Integer | types.Boolean))
    if not is_mixed:
        return False
    if operation in _DIVISIONS and are_integers and any(value.is_past_int64 for value in values):
        return True
    if returned == types.boolean and types.float64 in signature.args and are_integers:
        return all(value.high >= 2**53 for value in values)  # if either is smaller, rounding keeps their order
    return bool(returned == types.float64 and operation != "truediv")


class _Function:
    """Follows the ranges of the integers through Numba's typed form of one function, and into its helpers."""

    def __init__(self, compiled: Any, arguments: dict[str, Ranges], callers: tuple[Any, ...]) -> None:
        self._annotation = compiled.type_annotation
        self._returns = compiled.signature.return_type
        self._arguments, self._callers = arguments, (*callers, compiled)
        self._kinds = self._annotation.typemap
        self._values: dict[str, Ranges] = {}
        self.line = 0

    def follow(self) -> Ranges:
        """The range of the result."""
        statements = [each for block in self._annotation.blocks.values() for each in block.body]
        changes: Counter[str] = Counter()
        before = None
        while before != self._values:
            before = dict(self._values)
            for statement in (each for each in statements if type(each).__name__ == "Assign"):
                name, self.line = statement.target.name, statement.loc.line
                value = ranges.join(self._values.get(name), self._evaluate(statement.value, self._kinds[name]))
                changes[name] += value != self._values.get(name)
                self._values[name] = ranges.widened(value) if changes[name] > _CHANGES_BEFORE_WIDENING else value
        returned = None
        for statement in (each for each in statements if type(each).__name__ == "Return"):
            returned = ranges.join(returned, self._values.get(statement.value.name))
        return returned

    def _require_exact(self, is_wrong: bool) -> None:
        if is_wrong:
            raise MixedSignsError(self.line)

    def _read(self, variables: Any) -> tuple[list[Ranges], list[Any]]:
        return [self._values.get(each.name) for each in variables], [self._kinds[each.name] for each in variables]

    def _evaluate(self, node: Any, kind: Any) -> Ranges:
        form = type(node).__name__
        if form == "Arg":
            return self._arguments.get(node.name) or ranges.of_type(kind)
        if form not in ("Var", "Expr"):
            is_integer = isinstance(node.value, int | np.integer)
            return ranges.converted(Range(int(node.value), int(node.value)) if is_integer else None, kind)
        form = "copy" if form == "Var" else node.op
        values, kinds = self._read([node] if form == "copy" else node.list_vars())
        if form in _COPIES:
            value = None
            for each, source in zip(values, kinds):
                self._require_exact(_turns_float(each, source, self._returns if form == "cast" else kind))
                value = ranges.join(value, each)
            return value
        if form == "build_tuple":
            return tuple(self._read(node.items)[0])
        if form in _ITERATION or form == "getattr":
            return self._part(node, kind)
        if (signature := self._annotation.calltypes.get(node)) is None:
            return ranges.of_type(kind)
        value = self._call(node, signature) if form == "call" else self._operator(node, signature)
        self._require_exact(_turns_float(value, signature.return_type, kind))
        return value

    def _part(self, node: Any, kind: Any) -> Ranges:
        """An item of a tuple, an array or an iterator, or an attribute."""
        whole = self._values.get(node.value.name)
        fields = getattr(self._kinds[node.value.name], "fields", ())
        if node.op == "getattr":
            return whole[fields.index(node.attr)] if whole and node.attr in fields else ranges.of_type(kind)
        if node.op == "static_getitem" and type(whole) is tuple:
            return whole[node.index]
        is_nested = is_tuple(kind) or node.op == "pair_second"
        return ranges.of_type(kind) if is_nested else ranges.hull([whole]) or ranges.of_type(kind)

    def _operator(self, node: Any, signature: Any) -> Ranges:
        function = node.immutable_fn if node.op == "inplace_binop" else node._kws.get("fn")
        operands = [node.lhs, node.rhs] if node.op.endswith("binop") else node.list_vars()
        return self._apply(getattr(function, "__name__", ""), *self._read(operands), signature)

    def _call(self, node: Any, signature: Any) -> Ranges:
        callee, (values, kinds) = self._kinds[node.func.name], self._read(node.args)
        if node.vararg:
            kinds += self._kinds[node.vararg.name]
            values += self._values.get(node.vararg.name) or ranges.of_type(self._kinds[node.vararg.name])
        if isinstance(callee, Method):
            callee, values, signature = callee.jitted._numba_type_, [None, *values], signature.as_function()
        if hasattr(callee, "dispatcher"):
            keywords = {name: self._values.get(each.name) for name, each in node.kws}
            arguments = inspect.signature(callee.dispatcher.py_func).bind(*values, **keywords).arguments
            for compiled in callee.dispatcher.overloads.values():
                if compiled.signature.args == signature.args and all(compiled is not each for each in self._callers):
                    return _Function(compiled, arguments, self._callers).follow()
        function = getattr(callee, "typing_key", None)
        name = "convert" if isinstance(callee, types.NumberClass) else getattr(function, "__name__", "")
        return self._apply(name or getattr(function, "_name", ""), values, kinds, signature)

    def _apply(self, operation: str, values: list[Ranges], kinds: list[Any], signature: Any) -> Ranges:
        returned = signature.return_type
        self._require_exact(_is_wrong(operation, values, kinds, signature))
        if operation == "range":
            return ranges.hull([Range(0, 0), *values])
        if not (values and isinstance(returned, types.Integer) and all(isinstance(each, Range) for each in values)):
            return ranges.of_type(returned)
        if operation == "convert":
            return ranges.converted(values[0], returned)
        return ranges.result(operation, values, kinds, returned)
