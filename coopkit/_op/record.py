"""The record of a call. Its arrays travel beside it in a flat list, which is what a framework can follow."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._arrays import view
from .._dtypes import as_dtype, complex128, float64
from .._ring.captured import CapturedRing, Setting, blank_of, capture
from .._ring.layouts import Shape, Trailing, with_axes, with_finals
from .._run.operation import Mode, OperandKind, Operation
from .._run.perform import Arguments

ARRAY = ...  # where the next array of the list goes
T = TypeVar("T")
Convert = Callable[[Any, str, OperandKind], Any]

_as_dtype = functools.cache(as_dtype)


class Op(NamedTuple):
    operation: Operation
    layout: Arguments  # the operands and then the tuple of `runtime` values, with `ARRAY` for each array
    options: Arguments
    check: bool
    ring: CapturedRing | None
    results: str | tuple[str, ...] | None = None  # for a graph, the name of the result's dtype, or a tuple of them
    by_line: tuple[str, ...] = ()  # those of any further results, which have an entry for each line
    parts: tuple[str, ...] = ()  # the parts of the totals that those are, if they are only for the backward pass
    trailing: Trailing = ()  # for each array, the axes of the small array that it ends in
    result_axes: Trailing = ()  # likewise for each result
    written: tuple[Any, ...] = ()  # the `Layout` of the results and that of any last states, which the text leaves out

    def shown(self, results: Sequence[T]) -> Any:
        """What the caller gets of them."""
        own = tuple(results[: len(results) - len(self.parts)])
        return own if len(own) > 1 or isinstance(self.results, tuple) else own[0]

    def with_names(self, shown: Any) -> Any:
        if len(self.written) > 1:
            return with_finals(self.written[0], self.written[1], shown)
        return self.written[0].packed(shown) if self.written and self.written[0].names else shown

    def names(self) -> list[str]:
        """For each array, the operand that it is part of."""
        pairs = zip((*self.operation.operands, "runtime"), self.layout)
        return [name for name, operand in pairs for each in fields_of(operand) if each is ARRAY]

    def leading(self, shapes: Sequence[Shape]) -> list[Shape]:
        """The shapes of its arrays, without the axes of small arrays."""
        return [tuple(shape[: len(shape) - len(own)]) for shape, own in with_axes(shapes, self.trailing)]

    def named(self, arrays: Sequence[object]) -> dict[str, Any]:
        return dict(zip((*self.operation.operands, "runtime"), filled(self.layout, iter(arrays))))

    def option(self, name: str) -> Any:
        return self.operation.option(name, self.options)

    def with_option(self, name: str, value: object) -> Op:
        options = dict(zip(self.operation.options, self.options)) | {name: value}
        return self._replace(options=tuple(options.values()))

    def with_length(self, length: int) -> Op:
        """The reverse of `split_length`."""
        is_open = self.operation.is_sized and self.options[0] is not None
        return self._replace(options=(length, *self.options[1:])) if is_open else self


def split_length(operation: Operation, options: Arguments) -> tuple[Any, Arguments]:
    """The length among the options, which a graph takes as an argument, and the options without it."""
    if not operation.is_sized or options[0] is None:
        return 0, options
    return options[0], (0, *options[1:])


def fields_of(operand: Any) -> Arguments:
    return operand if isinstance(operand, tuple) else () if operand is None else (operand,)


def filled(layout: Arguments, arrays: Iterator[object]) -> Arguments:
    operands = []
    for each in layout:
        operands.append(next(arrays) if each is ARRAY else filled(each, arrays) if type(each) is tuple else each)
    return tuple(operands)


def flattened(
    operation: Operation,
    operands: Arguments,
    values: Arguments,
    array_type: type[T],
    convert: Convert,
) -> tuple[Arguments, list[T]]:
    """The layout and the arrays. `convert` turns any other object into an array or a constant."""
    arrays: list[T] = []
    layout = [
        value if value is None else _placed(value, *about, arrays, array_type, convert)
        for value, about in zip(operands, operation.kinds.items())
    ]
    layout.append(_placed(values, "runtime", OperandKind.ARRAYS, arrays, array_type, convert) if values else ())
    return tuple(layout), arrays


def _placed(value: Any, name: str, kind: OperandKind, arrays: list[T], array_type: type[T], convert: Convert) -> Any:
    """The operand's part of a layout. Its arrays are added to `arrays`."""
    if not isinstance(value, (array_type, int, float, complex)):  # Dynamo cannot read a union here
        if isinstance(value, tuple) and _has_fields(value, kind, array_type):
            return tuple(
                [each if each is None else _placed(each, name, kind, arrays, array_type, convert) for each in value]
            )
        value = convert(value, name, kind)
    if isinstance(value, array_type):
        arrays.append(value)
        return ARRAY
    return value


def _has_fields(value: Arguments, kind: OperandKind, array_type: type) -> bool:
    """A tuple of numbers is otherwise one array."""
    if kind is OperandKind.WEIGHTS:
        return any(isinstance(each, array_type) or np.ndim(each) for each in value)
    return kind not in (OperandKind.MASK, OperandKind.INDEX, OperandKind.OPTIONAL_INDEX)


def as_constant_or_array(value: Any, name: str, kind: OperandKind) -> Any:
    """For an operand that is not a framework's own: what goes in the record, or else an `Array` to copy."""
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        return np.asarray(value)[()]
    if kind is OperandKind.STATE and isinstance(value, list):  # its numbers have no dtype until they meet the ring's
        return [as_constant_or_array(x, name, kind) if isinstance(x, list) else np.asarray(x).tolist() for x in value]
    is_data = kind in (OperandKind.ITEMS, OperandKind.FIELDS, OperandKind.WEIGHTS)
    return view(np.empty(0, np.int64) if isinstance(value, list | tuple) and not (value or is_data) else value, name)


def recorded(
    operation: Operation,
    ring: Any,
    operands: Arguments,
    values: Arguments,
    options: Arguments,
    check: bool,
    array_type: type[T],
    convert: Convert,
) -> tuple[Op, list[T]]:
    captured = None if ring is None else capture(ring, setting_of(operation, operands, values))
    layout, arrays = flattened(operation, operands, values, array_type, convert)
    return Op(operation, layout, options, check, captured), arrays


def setting_of(operation: Operation, operands: Arguments, values: Arguments) -> Setting:
    """All of a call that has a say in what its ring means."""
    fields: Arguments = ()
    for name in ("x", "weights", "emissions"):
        if name in operation.operands and (operand := operands[operation.operands.index(name)]) is not None:
            fields += operand if isinstance(operand, tuple) else (operand,)
    dtypes = [_as_dtype(each.dtype) for each in fields if hasattr(each, "dtype")]
    if len(dtypes) < len(fields):  # a Python number counts only if it is of a wider kind
        kinds = {dtype.kind for dtype in dtypes}
        dtypes += [float64] * (float in map(type, fields) and kinds.isdisjoint("fc"))
        dtypes += [complex128] * (complex in map(type, fields) and "c" not in kinds)
    return Setting(tuple(dtypes), operation.mode is Mode.MAP, tuple(map(blank_of, values)) if values else ())
