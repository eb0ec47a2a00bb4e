"""Staged code as a built-in function of Python, which takes a tenth of the time of a call through ctypes.

In such code an object is its address, as an int64. Nothing checks a built-in function's arguments.
"""

from __future__ import annotations

import ctypes
import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from .._dtypes import DType, int64
from .._stage import Int, Memory, Value, as_value, choose, emitter, emitting, loop
from .._stage.function import Arguments
from .._stage.values import llvm_type
from .cpu import runtime_function

_METH_FASTCALL = 0x80
_WORD = ir.IntType(64)
# Where an object's own fields begin, and a tuple's items, in words.
_FIELDS, _ITEMS = object.__basicsize__ // 8, tuple.__basicsize__ // 8
_BUFFER_WORDS = 10  # of a Py_buffer, which starts with its address, its owner and its length


def _words(operands: tuple[Int, ...]) -> list[ir.Value]:
    return [as_value(operand, int64).llvm for operand in operands]


def api(name: str, *operands: Int, result: DType = int64) -> Value:
    """Calls a function of Python's C API."""
    return Value(emitter().call(name, llvm_type(result), _words(operands)), result)


def call_address(function: Value, *operands: Int, result: DType = int64) -> Value:
    builder, kind = emitter().builder, ir.FunctionType(llvm_type(result), [_WORD] * len(operands))
    return Value(builder.call(builder.inttoptr(function.llvm, ir.PointerType(kind)), _words(operands)), result)


def subroutine(name: str, count: int, body: Callable[..., Int]) -> Value:
    """The address of a function of `count` words. `body` is given that address too, and so may call itself."""
    outer = emitter().builder
    function = ir.Function(outer.module, ir.FunctionType(_WORD, [_WORD] * count), name)
    function.linkage = "internal"
    function.attributes.add("noinline")
    function.attributes.add("optsize")  # such code spends its time in calls, and unrolling it delays a first call
    address = Value(function.ptrtoint(_WORD), int64)
    builder = ir.IRBuilder(function.append_basic_block("entry"))
    builder.branch(start := function.append_basic_block("start"))
    builder.position_at_end(start)
    with emitting(builder, 0):
        builder.ret(as_value(body(address, *[Value(each, int64) for each in function.args]), int64).llvm)
    return address


def stack_words(count: Value) -> Memory:
    """As `Memory.local`, for a count that is known only at run time. They last until the function returns."""
    return Memory(emitter().builder.alloca(_WORD, count.llvm), int64)


def fields(value: Value) -> Memory:
    """What follows an object's header. For a tuple or a list, the first is its length."""
    return Memory.at(value, int64).offset(_FIELDS)


def type_of(value: Value) -> Value:
    return fields(value).load(-1)


def tuple_items(value: Value) -> Memory:
    return Memory.at(value, int64).offset(_ITEMS)


def bits_of(integer: Value) -> Value:
    return api("PyLong_AsUnsignedLongLongMask", integer)


def new_reference(value: Value) -> Value:
    api("Py_IncRef", value)
    return value


def new_tuple(*items: Value) -> Value:
    """Takes over new references, of which any may be the null pointer that stands for an exception."""
    made = api("PyTuple_New", len(items))

    def fill() -> Value:
        for k, item in enumerate(items):
            tuple_items(made).store(k, item)
        return made

    def release() -> int:
        for each in (made, *items):
            api("Py_DecRef", each)
        return 0

    return choose(functools.reduce(operator.and_, [each != 0 for each in (made, *items)]), fill, release)


def buffer_of(value: Value) -> tuple[Value, Value]:
    """The address and the length of the bytes of an object that lives on, and that nobody resizes."""
    view = Memory.local(int64, _BUFFER_WORDS)
    for k in loop(0, _BUFFER_WORDS):
        view.store(k, 0)
    api("PyObject_GetBuffer", value, view.address, 0)
    address, length = view.load(0), view.load(2)
    api("PyBuffer_Release", view.address)
    return address, length


class _Method(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("entry", ctypes.c_int64), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def builtin(body: Callable[[Memory, Memory, Value], Int], *constants: Any) -> Callable[..., Any]:
    """`body(constants, arguments, count)` gives a new reference, or 0 once an exception is set."""

    def enter(_: Value, own: Value, arguments: Value, count: Value) -> Int:
        return body(tuple_items(own), Memory.at(arguments, int64), count)

    def export(arguments: Arguments) -> None:
        arguments.words.store(0, subroutine("entry", 3, enter))

    entry, name = ctypes.c_int64(), body.__name__.lstrip("_")
    ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(runtime_function(body.__module__, name, export))(ctypes.byref(entry))
    method = _Method(name.encode(), entry.value, _METH_FASTCALL, None)
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    function: Callable[..., Any] = new(("PyCFunction_NewEx", ctypes.pythonapi))(
        ctypes.byref(method), (*constants, method), None
    )
    return function
