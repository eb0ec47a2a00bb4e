"""XLA's foreign function interface, as `xla/ffi/api/c_api.h` lays it out. Its structures are read as 64-bit words.

Each starts with its size and its extensions, which the numbers here count too.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import jax

from .._compiler.cpython import call_address
from .._dtypes import int64, uint8
from .._stage import Memory, Value
from .gate import gated

_VERSION: list[Any] = [0, 1]  # XLA refuses a handler that is newer than itself
_EXTENSION, _API, _CONTEXT = 1, 2, 3  # of a call frame
_OPERANDS, _RESULTS, _ATTRIBUTES = 7, 12, 17  # the counts of these in a call frame
_ENTRIES, _ATTRIBUTE_ENTRIES = 2, 3  # how far behind a count its array is
_DATA = 3  # of a buffer
_METADATA_KIND, _METADATA, _METADATA_VERSION = 1, 3, 3
_CREATE_ERROR, _READ_ERROR, _DESTROY_ERROR = 6, 7, 8  # of the table of functions
_GET_STREAM, _ALLOCATE, _FREE, _GET_DEVICE = 10, 15, 16, 23
_MOST_ALIGNMENT = 16  # that XLA promises
_UNKNOWN_ERROR = 2

_Function = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
_words = (ctypes.c_int64 * (1 << 20)).from_address


class Frame:
    """One run of a custom call, which has one attribute, a string."""

    def __init__(self, address: int) -> None:
        self._words = _words(address)
        self._allocated: list[tuple[int, int]] = []

    def _entries(self, count: int, distance: int) -> list[int]:
        length = self._words[count]
        return _words(self._words[count + distance])[:length] if length else []

    def text(self) -> bytes:
        (span,) = self._entries(_ATTRIBUTES, _ATTRIBUTE_ENTRIES)
        return ctypes.string_at(*_words(span)[:2])

    def addresses(self) -> list[int]:
        """Those of the operands, and then of the results."""
        return [_words(each)[_DATA] for count in (_OPERANDS, _RESULTS) for each in self._entries(count, _ENTRIES)]

    def _call(self, function: int, *fields: int) -> tuple[int | None, list[int]]:
        """Any error, and the fields, in the last of which most functions answer."""
        record = (ctypes.c_int64 * (2 + len(fields)))(8 * (2 + len(fields)), 0, *fields)
        return _Function(_words(self._words[_API])[function])(record), record[2:]

    def _ask(self, function: int, *fields: int) -> int:
        error, answers = self._call(function, self._words[_CONTEXT], *fields)
        if error:
            message = ctypes.string_at(self._call(_READ_ERROR, error, 0, 0)[1][1]).decode()
            self._call(_DESTROY_ERROR, error)
            raise RuntimeError(f"XLA reports: {message}")
        return answers[-1]

    def device(self) -> int:
        return self._ask(_GET_DEVICE, 0)

    def stream(self) -> int:
        return self._ask(_GET_STREAM, 0)

    def allocate(self, size: int) -> int:
        """Memory of the GPU for the work that this run queues. XLA reuses it in the order of the stream."""
        address = self._ask(_ALLOCATE, size, _MOST_ALIGNMENT, 0)
        self._allocated.append((size, address))
        return address

    def answer(self, work: Callable[[Frame], None]) -> int | None:
        """Gives XLA an error, or None."""
        if (extension := self._words[_EXTENSION]) and ctypes.c_int32.from_address(
            extension + 8
        ).value == _METADATA_KIND:
            # It declares no traits, so XLA puts it in no CUDA graph, which would replay the tags of a mailbox.
            (ctypes.c_int32 * 2).from_address(_words(extension)[_METADATA] + 8 * _METADATA_VERSION)[:] = _VERSION
            return None
        try:
            try:
                work(self)
            finally:
                for block in self._allocated:
                    self._ask(_FREE, *block)
        except BaseException as error:
            message = ctypes.create_string_buffer(f"coopkit: {type(error).__name__}: {error}".encode())
            return self._call(_CREATE_ERROR, ctypes.addressof(message), _UNKNOWN_ERROR)[0]
        return None


def _refuse(frame: Value) -> Value:
    """Staged code that gives the error for a run during the exit."""
    text = b"coopkit: Python is exiting\0"
    message, record = Memory.local(uint8, len(text)), Memory.local(int64, 4)
    for k, letter in enumerate(text):
        message.store(k, letter)
    for k, word in enumerate((8 * 4, 0, message.address, _UNKNOWN_ERROR)):
        record.store(k, word)
    return call_address(Memory.at(Memory.at(frame, int64).load(_API), int64).load(_CREATE_ERROR), record.address)


def register(name: str, platform: str, work: Callable[[Frame], None]) -> None:
    entry = gated(f"{name}_{platform}", _Function(lambda address: Frame(address).answer(work)), _refuse)
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(entry), platform)
