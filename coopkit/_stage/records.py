"""The arguments of a kernel or a loop: one named record, which the host fills in and the staged code reads.

A record is a `NamedTuple` of further records, tuples, and leaves. The type of a leaf says how it travels:

| On the host | In staged code |
|---|---|
| `int`, `Size` | An int64, or an int32 if the field is annotated `Int32` |
| `Narrow` | A uint32 |
| A NumPy scalar, `SuppliedScalar` | A value of its dtype |
| `Pointer` | An array |
| `Supplied` | An integer that is only known at the launch |
| Anything else: `Fixed`, a bool, None, a ring | Itself. It is compiled in. |

`flatten` splits a record into its *words*, which a launch passes, and its *form*, which names the compiled code.
A record with a method `staged(arguments)` reaches staged code as whatever that returns.
"""

from __future__ import annotations

import functools
from typing import Annotated, Any, NamedTuple, TypeAlias, get_type_hints

import numpy as np

from .._dtypes import DType, as_dtype, int32, int64, uint32
from .function import Arguments, scalar_words
from .sizes import Size

Int32: TypeAlias = Annotated[Any, int32]
Int64: TypeAlias = Any
Form: TypeAlias = Any


class Fixed(int):
    """An integer that is compiled in."""


class Narrow(int):
    """An integer from 0 to 2^31 - 1, whose product with another such takes one instruction."""

    @staticmethod
    def of(number: Any) -> Any:
        """Unlike `Narrow(number)`, this does not pin a `Size`."""
        return _NarrowSize(number) if type(number) is Size else Narrow(number)


class _NarrowSize(NamedTuple):
    size: Size


class Pointer(NamedTuple):
    """`offset` bytes into one of a call's buffers. It has no address, so a replay can give the buffer another."""

    buffer: int
    offset: int
    dtype: DType


class Supplied(NamedTuple):
    """A word that each launch fills in, as it does a buffer's address."""

    buffer: int
    dtype: DType


class SuppliedScalar(NamedTuple):
    """A real number whose bits each launch fills in. It has the form of a NumPy scalar, and so shares its code."""

    buffer: int
    dtype: DType


Word: TypeAlias = int | Size | Pointer | Supplied


def flatten(value: Any, words: list[Word]) -> Form:
    """The form of a record or a leaf. Its words are appended to `words`."""
    return _flatten_items((value,), words)[1]


def _flatten_items(record: tuple[Any, ...], words: list[Word]) -> Form:
    """Leaves are many, so they are dealt with here, without a call for each."""
    form: list[Any] = [type(record)]
    for value in record:
        kind = type(value)
        if value is None:
            form.append(None)
        elif kind is int or kind is Narrow:
            words.append(value)
            form.append(kind)
        elif kind is Pointer or kind is Supplied:
            words.append(value)
            form.append((kind, value.dtype))
        elif kind is Size or kind is _NarrowSize:
            words.append(value if kind is Size else value.size)
            form.append(int if kind is Size else Narrow)
        elif kind is SuppliedScalar:
            words.append(Supplied(value.buffer, int64))
            words += [0] * (value.dtype.size > 8)  # the imaginary part of a complex128
            form.append(value.dtype.numpy.type)
        elif isinstance(value, tuple):
            form.append(_flatten_items(value, words))
        elif isinstance(value, np.generic):
            words += scalar_words(value)
            form.append(kind)
        else:
            form.append(value)
    return tuple(form)


def unflatten(form: Form, arguments: Arguments, integer: DType = int64) -> Any:
    """The record as staged code sees it."""
    if form is int or form is Narrow:
        return arguments.integer(uint32 if form is Narrow else integer)
    if isinstance(form, type) and issubclass(form, np.generic):
        return arguments.scalar(as_dtype(form))
    if type(form) is not tuple:
        return int(form) if type(form) is Fixed else form
    kind, *parts = form
    if kind is Pointer or kind is Supplied:
        return (arguments.array if kind is Pointer else arguments.integer)(*parts)
    if kind is tuple:
        return tuple(unflatten(part, arguments, integer) for part in parts)
    record = kind(*(unflatten(part, arguments, each) for part, each in zip(parts, _integer_types(kind))))
    return record.staged(arguments) if hasattr(record, "staged") else record


def compiled_in(form: Form) -> list[Any]:
    """The leaves of a form."""
    return [leaf for part in form for leaf in compiled_in(part)] if type(form) is tuple else [form]


@functools.cache
def _integer_types(kind: type) -> list[DType]:
    hints = get_type_hints(kind, include_extras=True).values()
    return [int32 if hint == Int32 else int64 for hint in hints]
