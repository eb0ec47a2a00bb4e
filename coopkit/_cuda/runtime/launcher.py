"""Native code for the calls to the driver that every operation makes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..._compiler.cpu import runtime_function
from ..._compiler.cpython import api, bits_of, builtin, call_address
from ..._dtypes import int32, int64, uint32
from ..._operands.program import REPORT_WORD, STREAM
from ..._stage import Memory, Value, loop, where
from ..._stage.function import Arguments
from ..._stage.records import Supplied, Word

MOST_ARGUMENTS = 480  # a kernel's parameters may take 4 KB
_CONFIG_WORDS, _ATTRIBUTE_WORDS = 7, 9  # of a CUlaunchConfig and a CUlaunchAttribute
_PROGRAMMATIC_STREAM_SERIALIZATION = 6
_STREAM = Supplied(STREAM, int64)


@dataclass(eq=False)
class Function:
    """A kernel, which stays loaded for as long as this lives."""

    handle: int
    threads: int
    resident_blocks: int  # how many the whole card runs at once


def frame(entry: int, function: Function, blocks: int, overlaps: bool, words: Sequence[Word]) -> list[Word]:
    """With `overlaps`, the kernel may start before the one ahead of it ends, and waits for that itself."""
    return [entry, function.handle, blocks, function.threads, _STREAM, int(overlaps), len(words), *words]


def _launch(arguments: Arguments) -> None:
    _, entry, handle, blocks, threads, stream, overlaps, count = arguments.integers(8)
    attribute, config = Memory.local(int64, _ATTRIBUTE_WORDS), Memory.local(int64, _CONFIG_WORDS)
    for k in range(_ATTRIBUTE_WORDS):
        attribute.store(k, (_PROGRAMMATIC_STREAM_SERIALIZATION, 1)[k] if k < 2 else 0)
    # The grid, the block, the dynamic shared memory and padding. Then the stream, the attributes and their number.
    for k, number in enumerate((blocks, 1, 1, threads, 1, 1, 0, 0)):
        config.view(uint32).store(k, number)
    for k, word in enumerate((stream, attribute.address, overlaps), 4):
        config.store(k, word)
    parameters = Memory.local(int64, MOST_ARGUMENTS)
    for place in loop(0, count):
        parameters.store(place, arguments.words.offset(arguments.count + place).address)
    status = call_address(entry, config.address, handle, parameters.address, 0, result=int32)
    arguments.words.store(REPORT_WORD, status)


@functools.cache
def launcher() -> int:
    """A step that passes a `frame` to cuLaunchKernelEx, and reports its status."""
    return runtime_function(__name__, "launch", _launch)


def _ask(constants: Memory, arguments: Memory, count: Value) -> Value:
    answer = Memory.local(int64, 1)
    answer.store(0, 0)
    status = call_address(bits_of(arguments.load(0)), bits_of(arguments.load(1)), answer.address, result=int32)
    return api("PyLong_FromLongLong", where(status == 0, answer.load(0) & (2**63 - 1), -status.to(int64)))


@functools.cache
def asker() -> Callable[[int, int], int]:
    """`ask(entry, handle)` is what `entry(handle, &answer)` answers, or else the negative of its status."""
    return builtin(_ask)
