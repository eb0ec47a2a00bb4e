"""Checks each access against the regions that a kernel may touch, and gives each block its own shared memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from llvmlite import ir

from ..._dtypes import int32, int64, uint64
from ..._stage import Int, Memory, Value, Var, as_value, emitter, is_within, loop, repeat, when, where
from .routines import Routine, Variable
from .stacks import STACK_BYTES
from .threads import POISON, RESIDENT_BLOCKS, Event, current, stack_bottom, tell_python
from .waits import note_write, stuck_in

SHARED_BYTES = 48 << 10
ANY_SPACE, GLOBAL_SPACE, SHARED_SPACE, LOCAL_SPACE = 0, 1, 3, 5  # as NVVM numbers them


class Region(NamedTuple):
    start: int
    size: int
    is_writable: bool = True


regions, region_count = Variable(), Variable()  # a table of them, shared ones first, and a spare one at its end
shared_count, dynamic_bytes = Variable(), Variable()
_saved_shared = Variable(RESIDENT_BLOCKS * SHARED_BYTES // 8)


def _region(number: Value) -> list[Value]:
    return [Memory.at(regions.value, int64).load(len(Region._fields) * number + k) for k in range(len(Region._fields))]


def _is_in_regions(first: Int, stop: Value, address: Value, size: Int, is_write: Int) -> Value:
    def misses() -> Value:
        start, extent, is_writable = _region(number.value)
        offset = address - start
        fits = (offset.to(uint64) <= extent.to(uint64)) & (extent - offset >= size) & (is_writable >= is_write)
        return (number.value < stop) & ~fits  # type: ignore[no-any-return]

    number = Var(as_value(first, int64))
    for _ in repeat(misses):
        number.value += 1
    return number.value < stop  # type: ignore[no-any-return]


def _is_on_own_stack(address: Value) -> Value:
    return is_within(address - stack_bottom(current.value), as_value(STACK_BYTES))


@Routine
def check_access(address: Value, size: Value, alignment: Value, space: Value, is_write: Value) -> None:
    with when(address & alignment - 1 != 0, likely=False):
        tell_python(Event.MISALIGNED, address, size)
    with when((space != ANY_SPACE) | ~_is_on_own_stack(address)):
        first = where(space == GLOBAL_SPACE, shared_count.value, 0)
        stop = where(space == SHARED_SPACE, shared_count.value, region_count.value)
        with when(~_is_in_regions(first, stop, address, size, is_write), likely=False):
            tell_python(Event.OUT_OF_BOUNDS, address, size, space)
    with when((is_write != 0) & (stuck_in[current.value] != 0), likely=False):
        note_write(address, size)


@Routine
def check_index(index: Value, size: Value, site: Value) -> None:
    with when(~is_within(index, size), likely=False):
        tell_python(Event.BAD_INDEX, index, size, site)


@Routine
def space_of(address: Value) -> Value:
    is_shared = _is_in_regions(0, shared_count.value, address, 1, 0)
    return where(is_shared, SHARED_SPACE, where(_is_on_own_stack(address), LOCAL_SPACE, GLOBAL_SPACE))  # type: ignore[no-any-return]


@Routine
def dynamic_shared_bytes() -> Value:
    return dynamic_bytes[0]


def _call_libc(name: str, address: Value, source: Value, size: Value) -> None:
    emitter().call(name, ir.IntType(64), [address.llvm, source.llvm, size.llvm])


def _shared_arrays(block: Value) -> Iterator[tuple[Value, Value, Value]]:
    """Where each is for the running block, where `block` keeps its own meanwhile, and its size."""
    saved = Var(_saved_shared.address(block * (SHARED_BYTES // 8)))
    for number in loop(0, shared_count.value):
        start, size, _ = _region(number)
        yield start, saved.value, size
        saved.value += size


def poison_shared(block: Value) -> None:
    for _, saved, size in _shared_arrays(block):
        _call_libc("memset", saved, as_value(POISON, int32), size)


def restore_shared(block: Value) -> None:
    for start, saved, size in _shared_arrays(block):
        _call_libc("memcpy", start, saved, size)


def save_shared(block: Value) -> None:
    for start, saved, size in _shared_arrays(block):
        _call_libc("memcpy", saved, start, size)
