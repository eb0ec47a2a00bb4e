"""Reads from a call's arguments all that its plan can depend on, in native code, since every call pays for this.

`reader()(operands, options, rest)` gives three things, or three times None if it meets an object that it does not know:

- The *signature*, as bytes: types, dtypes, strides, alignments, and other numbers by their bits, since 0.0 == -0.0.
- The *sizes*, as the bytes of int64s: the arrays' shapes, and then the integers among the options.
- A list of the arrays' addresses and, in their places among them, the bits of the operands that are *supplied* numbers.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._arrays.libraries import by_type
from .._compiler.cpython import (
    api,
    bits_of,
    buffer_of,
    builtin,
    call_address,
    fields,
    new_reference,
    new_tuple,
    subroutine,
    tuple_items,
    type_of,
)
from .._coop.load_store import VECTOR_BYTES
from .._dtypes import int32, int64, uint8
from .._stage import Int, Memory, Value, Var, as_value, choose, loop, minimum, when
from .supplied_numbers import SUPPLIED_SCALARS

_MOST_WORDS = 1024  # of a signature, and of sizes. This bounds the depth of the walk too.
_NUMPY_SCALARS = frozenset(np.dtype(code).type for code in "?FD") | SUPPLIED_SCALARS
_MARSHAL_VERSION = 2  # the last whose bytes do not depend on reference counts
# The fields of a NumPy array, and its flags, which NumPy 1 and 2 share.
_DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(7)
_C_CONTIGUOUS, _ALIGNED, _WRITABLE = 0x1, 0x100, 0x400
_DTYPE_CODES = 1  # the word of a dtype with its kind, its byte order and its number
# The words of a DLTensor. One of them holds the rank, and then the dtype with its number of bits.
_DL_DATA, _DL_DEVICE, _DL_KIND, _DL_SHAPE, _DL_STRIDES, _DL_OFFSET = range(6)
_DL_BITS_BYTE = 5
# The words of a walk's state. The signature and the sizes follow, each behind its length.
_HAS_FAILED, _ADDRESSES, _CONSTANTS, _SIGNATURE = range(4)
_SIZES = _SIGNATURE + _MOST_WORDS + 2


class _Constants(NamedTuple):
    none: Any = None
    true: Any = True
    false: Any = False
    tuple_type: Any = tuple
    int_type: Any = int
    float_type: Any = float
    array_type: Any = np.ndarray
    numpy_scalars: Any = _NUMPY_SCALARS
    supplied_scalars: Any = SUPPLIED_SCALARS
    marshalled: Any = frozenset({int, complex, str})
    libraries: Any = by_type
    facts: Any = "facts"
    exchange: Any = "exchange"
    plain_dtype: Any = "plain_dtype"
    errors: Any = Exception
    unknown: Any = None, None, None


def _append(_: Value, address: Value, word: Value, part: Value) -> int:
    state = Memory.at(address, int64)
    count = state.load(part)
    state.store(part + 1 + count, word)
    state.store(part, minimum(count + 1, _MOST_WORDS))
    with when(count == _MOST_WORDS, likely=False):
        state.store(_HAS_FAILED, 1)
    return 0


def _word_at(address: Value, count: Value) -> Value:
    """`count` bytes, filled up with zeros."""
    word = Memory.local(int64, 1)
    word.store(0, 0)
    for k in loop(0, count):
        word.view(uint8).store(k, Memory.at(address, uint8).load(k))
    return word.load(0)


class _Walk:
    def __init__(self, state: Memory, visit: Value, append: Value) -> None:
        self._state, self._visit, self._append = state, visit, append
        constants = Memory.at(state.load(_CONSTANTS), int64)
        self.known = _Constants(*map(constants.load, range(len(_Constants._fields))))

    def fail(self) -> None:
        self._state.store(_HAS_FAILED, 1)

    def note(self, word: Int, part: Int = _SIGNATURE) -> None:
        call_address(self._append, self._state.address, word, part)

    def note_bytes(self, value: Value) -> None:
        address, length = buffer_of(value)
        self.note(length)
        for start in loop(0, length, 8):
            self.note(_word_at(address + start, minimum(length - start, 8)))

    def note_address(self, address: Value) -> None:
        self.note(address % VECTOR_BYTES)
        self.supply(address)

    def supply(self, word: Value) -> None:
        def append(number: Value) -> None:
            with when(api("PyList_Append", self._state.load(_ADDRESSES), number, result=int32) != 0):
                self.fail()

        self.using(api("PyLong_FromLongLong", word), append)

    def using(self, new: Value, use: Callable[[Value], None]) -> None:
        """Takes over a new reference, or the null pointer that stands for an exception."""
        choose(new != 0, lambda: use(new), self.fail)
        api("Py_DecRef", new)

    def visit(self, value: Value, part: Int) -> None:
        """Its integers go to `part`. If that is `_ADDRESSES`, so do its other real numbers."""
        with when(self._state.load(_HAS_FAILED) == 0):
            call_address(self._visit, self._state.address, value, part)

    def visit_items(self, value: Value, part: Int) -> None:
        self.note(fields(value).load(0))
        for k in loop(0, fields(value).load(0)):
            self.visit(tuple_items(value).load(k), part)

    def _note_layout(self, address: Value, rank: Value, shape: Memory, strides: Memory, is_dense: Value) -> None:
        self.note_address(address)
        self.note(2 * rank + is_dense)
        for axis in loop(0, rank):
            self.note(shape.load(axis), _SIZES)
            with when(~is_dense):
                self.note(strides.load(axis))

    def _numpy_array(self, array: Memory) -> None:
        flags, shape, strides = array.load(_FLAGS), *(Memory.at(array.load(k), int64) for k in (_SHAPE, _STRIDES))
        self.note(fields(array.load(_DTYPE)).load(_DTYPE_CODES))
        self.note(flags & (_ALIGNED | _WRITABLE))
        self._note_layout(array.load(_DATA), array.load(_RANK).to(int32), shape, strides, flags & _C_CONTIGUOUS != 0)

    def _ask(self, method: Value, *operands: Value, use: Callable[[Value], None]) -> None:
        """Calls a method of the first operand. The walk fails if that gives None."""
        stack = Memory.local(int64, len(operands))
        for k, operand in enumerate(operands):
            stack.store(k, operand)
        answer = api("PyObject_VectorcallMethod", method, stack.address, len(operands), 0)
        self.using(answer, lambda answer: choose(answer == self.known.none, self.fail, lambda: use(answer)))

    def _exchanged_array(self, library: Value, value: Value, entry: Value) -> None:
        tensor = Memory.local(int64, _DL_OFFSET + 1)

        def note_tensor() -> None:
            address, rank = tensor.load(_DL_DATA) + tensor.load(_DL_OFFSET), tensor.load(_DL_KIND).to(int32)
            shape, strides = (Memory.at(tensor.load(k), int64) for k in (_DL_SHAPE, _DL_STRIDES))
            items, last, is_dense = Var(as_value(1, int64)), Var(as_value(0, int64)), Var(True)
            for turn in loop(0, rank):
                length, stride = shape.load(rank - 1 - turn), strides.load(rank - 1 - turn)
                is_dense.value &= (length == 1) | (stride == items.value)
                items.value, last.value = items.value * length, last.value + (length - 1) * stride
            self.note(tensor.load(_DL_DEVICE))
            self._note_layout(address, rank, shape, strides, is_dense.value)
            item_bytes = tensor.offset(_DL_KIND).view(uint8).load(_DL_BITS_BYTE).to(int64) // 8
            end = api("PyLong_FromLongLong", address + (last.value + 1) * item_bytes)
            self.using(end, lambda end: self._ask(self.known.plain_dtype, library, value, end, use=self.note))

        def leave_to_view() -> None:
            self.fail()
            with when(api("PyErr_ExceptionMatches", self.known.errors, result=int32) != 0):
                api("PyErr_Clear")

        choose(call_address(entry, value, tensor.address, result=int32) == 0, note_tensor, leave_to_view)

    def _other_array(self, value: Value) -> None:
        def note_facts(facts: Value) -> None:
            address, shape, traits = map(tuple_items(facts).load, range(3))
            self.note_address(bits_of(address))
            self.visit_items(shape, _SIZES)
            self.visit_items(traits, _SIGNATURE)

        def read(exchange: Value) -> None:
            entry, by_facts = bits_of(exchange), lambda: self._ask(self.known.facts, library, value, use=note_facts)
            choose(entry != 0, lambda: self._exchanged_array(library, value, entry), by_facts)

        library = api("PyDict_GetItem", self.known.libraries, type_of(value))
        choose(library != 0, lambda: self.using(api("PyObject_GetAttr", library, self.known.exchange), read), self.fail)

    def take(self, value: Value, part: Value) -> None:
        known, kind, overflows = self.known, type_of(value), Memory.local(int32, 1)
        number, is_operand = Memory.local(int64, 1), part == _ADDRESSES

        def is_small_integer() -> Value:
            overflows.store(0, 1)
            with when(kind == known.int_type):
                number.store(0, api("PyLong_AsLongLongAndOverflow", value, overflows.address))
            return overflows.load(0) == 0

        def is_in(types: Value) -> Callable[[], Value]:
            return lambda: api("PySet_Contains", types, kind, result=int32) == 1

        def marshal() -> None:
            self.using(api("PyMarshal_WriteObjectToString", value, _MARSHAL_VERSION), self.note_bytes)

        def note_integer() -> None:
            self.note(0)  # which tells it from a larger one
            choose(is_operand, lambda: self.supply(number.load(0)), lambda: self.note(number.load(0), part))

        def note_float() -> None:
            bits = fields(value).load(0)
            choose(is_operand, lambda: self.supply(bits), lambda: self.note(bits))

        def note_scalar() -> None:
            is_supplied = is_operand & is_in(known.supplied_scalars)()
            choose(is_supplied, lambda: self.supply(_word_at(*buffer_of(value))), lambda: self.note_bytes(value))

        self.note(kind)
        _first_of(
            (lambda: (value == known.none) | (value == known.true) | (value == known.false), lambda: self.note(value)),
            (lambda: kind == known.tuple_type, lambda: self.visit_items(value, part)),
            (lambda: kind == known.array_type, lambda: self._numpy_array(fields(value))),
            (is_small_integer, note_integer),
            (lambda: kind == known.float_type, note_float),
            (is_in(known.numpy_scalars), note_scalar),
            (is_in(known.marshalled), marshal),
            (
                lambda: api("PyType_IsSubtype", kind, known.tuple_type, result=int32) != 0,
                lambda: self.visit_items(value, part),
            ),
            (lambda: True, lambda: self._other_array(value)),
        )


def _first_of(*cases: tuple[Callable[[], Any], Callable[[], None]]) -> None:
    (applies, act), *others = cases
    choose(applies(), act, lambda: _first_of(*others))


def _read(constants: Memory, arguments: Memory, count: Value) -> Value:
    append = subroutine("append", 3, _append)

    def take(visit: Value, state: Value, value: Value, part: Value) -> int:
        _Walk(Memory.at(state, int64), visit, append).take(value, part)
        return 0

    state, addresses = Memory.local(int64, _SIZES + _MOST_WORDS + 2), api("PyList_New", 0)
    for word, value in enumerate((addresses == 0, addresses, constants.address, 0)):
        state.store(word, value)
    state.store(_SIZES, 0)
    walk = _Walk(state, subroutine("visit", 3, take), append)
    walk.visit(arguments.load(0), _ADDRESSES)
    walk.visit(arguments.load(2), _SIGNATURE)
    walk.visit(arguments.load(1), _SIZES)

    def succeed() -> Value:
        signature, sizes = (
            api("PyBytes_FromStringAndSize", state.offset(part + 1).address, 8 * state.load(part))
            for part in (_SIGNATURE, _SIZES)
        )
        return new_tuple(signature, sizes, new_reference(addresses))

    def give_up() -> Value:
        return choose(api("PyErr_Occurred") == 0, lambda: new_reference(walk.known.unknown), lambda: 0)

    result = choose(state.load(_HAS_FAILED) == 0, succeed, give_up)
    api("Py_DecRef", addresses)
    return result


@functools.cache
def reader() -> Callable[[Any, Any, Any], tuple[Any, Any, Any]]:
    return builtin(_read, *_Constants())
