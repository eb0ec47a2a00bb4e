"""Reads one call's operands by their kinds. Nothing is written before all of them have been checked."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays import HOST, Array, view
from .._dtypes import DType, DTypes, as_dtype, bool_, casts_safely, fit, promote, uint64
from .._operands.views import Shape, View
from .._ring import BoundRing, describe
from .._ring.layouts import Layout, for_each_field, trailing_of, with_axes
from .._ring.runtime import NUMBERS, Cell, Number, Table
from .._stage.function import scalar_words
from .._stage.records import Supplied, SuppliedScalar
from .operation import Description, OperandKind, ResultTypes
from .overlap import is_same, overlap, overlaps_itself
from .runtime_values import number_words
from .supplied_numbers import Fittings, fittings, is_supplied

_INDICES = (OperandKind.INDEX, OperandKind.OPTIONAL_INDEX)
_OF_ITEMS = (OperandKind.ITEMS, OperandKind.FIELDS)
_KINDS = "buifc"  # each can stand in for those before it


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | complex | np.generic) or (type(value) is np.ndarray and value.ndim == 0)


def _unwrapped(number: Any) -> Any:
    """The number itself, if this is another library's array that holds one."""
    return number if _is_number(number) or not hasattr(number, "__array__") else np.asarray(number)[()]


def _dtype_beside(number: Any, others: DType) -> DType:
    """As in NumPy, a Python number takes the arrays' dtype, unless it is of a wider kind."""
    own = as_dtype(np.asarray(number).dtype if isinstance(number, np.generic | np.ndarray) else type(number))
    if isinstance(number, np.generic | np.ndarray):
        return own
    if _KINDS.index(own.kind) <= _KINDS.index(others.kind) or (own.is_integer and others.is_integer):
        return others
    return promote(others, as_dtype(np.complex64)) if own.kind == "c" and others.kind == "f" else own


class OperandReader:
    """Each array becomes a numbered buffer, in the order of the operands. The first one decides the device."""

    def __init__(self, kinds: dict[str, OperandKind], operands: Sequence[Any], stream: int | None) -> None:
        self._kinds, self._stream = kinds, stream
        self._operands = operands = (*operands, *[None] * (len(kinds) - len(operands)))
        self._read = [self._arrays_of(value, *each) for value, each in zip(operands, kinds.items())]
        self.first: Array = next(each for each in self._read[0] if type(each) is Array)
        self.arrays: list[Array] = []
        self._names: list[str] = []
        self.numbers: dict[int, Fittings] = {}  # by the buffers that are the operands' supplied numbers
        self.runtime: tuple[Any, ...] = ()
        if stream is not None and self.first.device == HOST:
            raise ValueError(f"stream is for device arrays, but {next(iter(kinds))} is on the host")

    def _arrays_of(self, value: Any, name: str, kind: OperandKind) -> Any:
        """A list of arrays and numbers. A state is left as it is, since only the ring can tell its fields."""
        if kind is OperandKind.STATE:
            return value
        if value is None and kind not in (*_OF_ITEMS, OperandKind.INDEX):
            return None
        if kind in _INDICES:
            return [self._index(value, name)]
        if kind is OperandKind.INDICES:
            return [None if each is None else self._index(each, name) for each in value]
        if kind is OperandKind.ARRAYS:
            return [None if each is None else view(each, name, self._stream) for each in value]
        if kind is OperandKind.MASK:
            return [self._mask(value, name)]
        # A tuple is one array for each field of a ring, except that a tuple of numbers is just an array.
        if not isinstance(value, tuple) or all(map(_is_number, value)):
            return [view(value, name, self._stream)]
        return [
            each if kind in _OF_ITEMS and _is_number(each) else view(each, f"{name}[{k}]", self._stream)
            for k, each in enumerate(value)
        ]

    def _index(self, value: Any, name: str) -> Array:
        array = view(
            np.empty(0, np.int64) if isinstance(value, list | tuple) and not value else value, name, self._stream
        )
        if not array.dtype.is_integer:
            raise TypeError(f"{name} must hold integers, not {array.dtype}")
        if len(array.shape) != 1:
            raise ValueError(f"{name} must have one dimension, not shape {array.shape}")
        return array

    def _mask(self, value: Any, name: str) -> Any:
        if isinstance(value, bool | np.bool_):
            return value
        array = view(value, name, self._stream)
        if array.dtype is not bool_:
            raise TypeError(f"{name} must hold bools, not {array.dtype}")
        return array

    def _of_kind(self, *kinds: OperandKind) -> list[Any]:
        return [each for own, read in zip(self._kinds.values(), self._read) if own in kinds for each in read or ()]

    def weights(self) -> dict[str, DTypes]:
        """The dtypes of each operand of that kind that is given."""
        pairs = [pair for pair in zip(self._kinds, self._read) if self._kinds[pair[0]] is OperandKind.WEIGHTS]
        return {name: tuple([each.dtype for each in read]) for name, read in pairs if read}

    def weight_dtypes(self) -> DTypes:
        return tuple([array.dtype for array in self._of_kind(OperandKind.WEIGHTS)])

    def _stack_for_one_field(self, ring: Any) -> None:
        """To a ring that takes one array, a named tuple or a tuple that starts with a number is one, as to NumPy."""
        for k, (value, (name, kind)) in enumerate(zip(self._operands, self._kinds.items())):
            if (
                kind not in (*_OF_ITEMS, OperandKind.WEIGHTS)
                or not isinstance(value, tuple)
                or all(map(_is_number, value))
            ):
                continue
            if (type(value) is not tuple or _is_number(value[0])) and self.first.device == HOST:
                definition = describe(ring, tuple([each.dtype for each in self._read[k] if type(each) is Array]))
                if not definition.is_tuple and "lift" not in definition.functions:
                    self._read[k] = [view(list(value), name, self._stream)]
                    self.first = self.first if k else self._read[k][0]

    def item_dtypes(self, ring: Any) -> DTypes:
        self._stack_for_one_field(ring)
        fields = self._of_kind(*_OF_ITEMS)
        dtypes = tuple([each.dtype for each in fields if type(each) is Array])
        if len(dtypes) < len(fields):
            others = functools.reduce(promote, dtypes)
            dtypes = tuple([each.dtype if type(each) is Array else _dtype_beside(each, others) for each in fields])
            definition = describe(ring, dtypes + self.weight_dtypes())
            state = for_each_field(definition.dtypes, trailing_of(definition.layout))
            if "lift" not in definition.functions and len(state) == len(dtypes):  # it goes to its own field
                triples = zip(fields, dtypes, state)
                return tuple(
                    [got if type(each) is Array or casts_safely(got, own) else own for each, got, own in triples]
                )
        return dtypes

    def admit_runtime(self, ring: BoundRing, values: list[Any]) -> None:
        """Makes a record of each value."""
        records: list[Any] = []
        for kind, value in zip(ring.runtime, values):
            name = f"runtime value {kind.name} of ring {ring.name}"
            if isinstance(value, NUMBERS):
                try:
                    words = number_words(value, kind.dtype)
                except ValueError as error:
                    raise ValueError(f"{name} = {error}") from None
                supplied = [Supplied(self._admit_word(word, name), uint64) for word in words]
                records.append(Number(tuple(supplied), kind.dtype))
                continue
            array = view(value, name, self._stream)
            if (array.dtype if kind.is_table else array.dtype.computed, len(array.shape)) != kind[1:]:
                raise ValueError(f"{name} changed its dtype or its rank during the call")
            data = self._admit(array, name).data
            axes = tuple([int(each) for pair in zip(array.shape, array.steps()) for each in pair])
            records.append(Table(data, axes) if axes else Cell(data))
        self.runtime = tuple(records)

    def views(self, ring: BoundRing | None) -> list[Any]:
        """Each operand as the operation takes it: one view or None for a mask or an index, and otherwise a list."""
        operands: list[Any] = []
        for (name, kind), read in zip(self._kinds.items(), self._read):
            if read is None:
                operands.append(None if kind is OperandKind.MASK or kind in _INDICES else ())
            elif kind is OperandKind.MASK or kind in _INDICES:
                is_array = type(read[0]) is Array
                operands.append(self._admit(read[0], name) if is_array else View.of_number(np.bool_(read[0]), bool_))
            elif kind in (OperandKind.ARRAYS, OperandKind.INDICES):
                operands.append([each and self._admit(each, name) for each in read])
            else:
                assert ring is not None
                operands.append((self._state if kind is OperandKind.STATE else self._fields)(read, name, ring))
        return operands

    def _admit(self, array: Array, name: str) -> View:
        first = self.first
        if array.device != first.device and (array.size or HOST in (array.device, first.device)):
            first_name = next(iter(self._kinds))
            raise TypeError(f"{first_name} is on {first.place} but {name} is on {array.place}; move one of them")
        self.arrays.append(array)
        self._names.append(name)
        return View.of_array(len(self.arrays) - 1, array)

    def _admit_word(self, word: int, name: str) -> int:
        """The buffer that supplies it. A word travels as the address of an empty array."""
        first = self.first
        self._admit(Array(first.owner, first.library, first.device, word, (0,), uint64), name)
        return len(self.arrays) - 1

    def _admit_number(self, number: Any, dtype: DType, name: str, ring: BoundRing | None) -> Any:
        """The data of its view."""
        fitted = _fitted(number, dtype, name, ring)
        if not is_supplied(number):
            return fitted
        buffer = self._admit_word(scalar_words(fitted)[0], name)
        self.numbers[buffer] = fittings(type(number), dtype)
        return SuppliedScalar(buffer, dtype.computed)

    def has_buffers(self, addresses: list[int]) -> bool:
        """Whether these are its buffers. The bits of a number are not compared, since they are yet to be fitted."""
        return len(addresses) == len(self.arrays) and all(
            k in self.numbers or address == array.address
            for k, (address, array) in enumerate(zip(addresses, self.arrays))
        )

    def _fields(self, read: list[Any], name: str, ring: BoundRing) -> list[View]:
        views: list[View] = []
        for k, (each, shape) in enumerate(with_axes(read, ring.item_axes)):
            if type(each) is Array:
                whole = self._admit(each, name)
            else:
                at = len(views)
                dtype, owner = (ring.inputs[at], None) if ring.has_lift else (ring.definition.dtypes[at], ring)
                whole = View.of_number(self._admit_number(each, dtype, f"{name}[{k}]", owner), ring.inputs[at])
            views += _numbers(whole, shape, ring.definition.input_layout, k, name)
        return views

    def _state(self, value: Any, name: str, ring: BoundRing) -> list[View]:
        # A state that is finished is never stored as it is, so it need only fit the registers.
        dtypes = for_each_field(ring.field_dtypes if ring.has_finish else ring.definition.dtypes, ring.state_axes)
        layout = ring.definition.stored_layout
        is_tuple = layout.is_tuple if layout else ring.definition.is_tuple
        if is_tuple and not (isinstance(value, tuple) and len(value) == len(dtypes)):
            raise TypeError(f"{name} must be a tuple of {len(dtypes)}, like the dt of ring {ring.name}")
        fields = with_axes(self._state_fields(value if is_tuple else [value], dtypes, name, ring), ring.state_axes)
        return [own for k, (each, shape) in enumerate(fields) for own in _numbers(each, shape, layout, k, name)]

    def _state_fields(self, fields: Sequence[Any], dtypes: Sequence[DType], name: str, ring: BoundRing) -> list[View]:
        views = []
        for field, dtype in zip(fields, dtypes):
            if _is_number(field):
                views.append(View.of_number(self._admit_number(field, dtype, name, ring), dtype.computed))
                continue
            if isinstance(field, list):  # plain numbers have no dtype to keep, and must not pass through one
                numbers = np.array(field, object)
                fitted = [_fitted(_unwrapped(each), dtype, name, ring) for each in numbers.flat]
                field = np.array(fitted, dtype.computed.numpy).reshape(numbers.shape)
            array = view(field, name, self._stream)
            ring.require_field_castable(array.dtype, dtype.computed, name)
            views.append(self._admit(array, name))
        return views

    def _arrays_of_out(self, out: Any) -> list[Array]:
        return [view(each, "out", self._stream) for each in (out if isinstance(out, tuple) else (out,))]

    def out_dtypes(self, out: Any) -> DTypes:
        return tuple([array.dtype for array in self._arrays_of_out(out)])

    def admit_out(self, out: Any, description: Description, types: ResultTypes) -> list[View]:
        given = self._arrays_of_out(out)
        if len(given) != (count := len(types)):
            raise TypeError(f"the result has {count} field(s), so out must have as many arrays, not {len(given)}")
        x = self._of_kind(OperandKind.ITEMS) if description.may_overwrite_x else []
        views = []
        for array, (shape, dtype) in zip(given, types):
            others = list(zip(self._names, self.arrays))
            admitted = self._admit(array, "out")
            _require_fit(array, shape, dtype)
            for name, other in others:
                if not (is_same(array, other) and any(other is each for each in x)) and overlap(array, other):
                    raise ValueError(f"out overlaps {'another array of out' if name == 'out' else name}")
            views.append(admitted if shape else admitted._replace(shape=(), strides=()))
        return views


def _numbers(field: View, shape: Shape, layout: Layout | None, k: int, name: str) -> list[View]:
    if layout and shape and not field.is_number:
        layout.require_trailing_axes(k, field.shape, name)
    return field.numbers(shape)


def _fitted(number: Any, dtype: DType, name: str, ring: BoundRing | None) -> np.generic:
    """`dtype` is that of `ring`, or else of the arrays beside the number."""
    try:
        return fit(number, dtype)
    except ValueError as error:
        origin = f"the dt of ring {ring.name}" if ring else "the dtype of the arrays beside it"
        raise ValueError(f"{name} = {error}, {origin}") from None
    except TypeError as error:
        raise TypeError(f"{name} = {error}") from None


def _require_fit(out: Array, shape: Shape, dtype: DType) -> None:
    if out.dtype is not dtype:
        raise TypeError(f"out has dtype {out.dtype}, but the result has {dtype}")
    if out.shape != shape and (shape or out.shape != (1,)):
        raise ValueError(f"out has shape {out.shape}, but the result has {shape}")
    if not out.writable:
        raise ValueError("out must be a writable array, aligned and in native byte order")
    if overlaps_itself(out):
        raise ValueError(f"out overlaps itself: it has shape {out.shape} and strides of {out.strides} bytes")
