"""The state of the resident threads, and how the running one hands over to the scheduler or to Python."""

from __future__ import annotations

import enum

from ..._stage import Int, Value, when, where
from .routines import Routine, Variable
from .stacks import STACK_BYTES, switch

RESIDENT_BLOCKS = 4
MOST_THREADS = 1024  # in a block
THREADS = RESIDENT_BLOCKS * MOST_THREADS  # a thread's place in the arrays below is its block's, and then its own
POISON = 0xCD  # every byte of what holds no defined value
READY, YIELDED, IN_EXCHANGE, CONVERGING, AT_BARRIER, DONE = range(6)
_DEEPEST_CALL = STACK_BYTES * 3 // 4

Event = enum.IntEnum(
    "Event",
    "FINISHED STILL_RUNNING PRINT RAISED TRAP BAD_INDEX OUT_OF_BOUNDS MISALIGNED BAD_PREFETCH STACK_OVERFLOW "
    "BAD_MASK MISSED_BARRIER SPLIT_BARRIER DEADLOCK",
)

block_sides, grid_sides, thread_count = Variable(3), Variable(3), Variable()
block_numbers = Variable(RESIDENT_BLOCKS)
current = Variable()  # the place of the running thread
states, stack_pointers = Variable(THREADS), Variable(THREADS)
stacks = Variable()  # a spare one for an overflow to land in, then the threads', and then the scheduler's
scheduler_stack_pointer, python_stack_pointer, stopped_stack_pointer = Variable(), Variable(), Variable()
event, details = Variable(), Variable(3)


def stack_bottom(place: Int) -> Value:
    return stacks.value + (place + 1) * STACK_BYTES  # type: ignore[no-any-return]


@Routine
def pause(state: Value) -> None:
    states[current.value] = state
    switch(stack_pointers.address(current.value), scheduler_stack_pointer.value)


def tell_python(what: Event, *numbers: Int) -> None:
    """After a fault Python never comes back."""
    _tell_python(what, *(*numbers, 0, 0, 0)[:3])


@Routine
def _tell_python(what: Value, first: Value, second: Value, third: Value) -> None:
    event.value, details[0], details[1], details[2] = what, first, second, third
    switch(stopped_stack_pointer.address(), python_stack_pointer.value)


@Routine
def advance() -> Value:
    """Runs the launch up to its next event."""
    switch(python_stack_pointer.address(), stopped_stack_pointer.value)
    return event[0]


@Routine
def check_depth(frame: Value) -> None:
    with when(stack_bottom(current.value + 1) - frame > _DEEPEST_CALL, likely=False):
        tell_python(Event.STACK_OVERFLOW)


@Routine
def lane() -> Value:
    return current[0] & 31


def _coordinate(number: Value, sides: Variable, axis: Value) -> Value:
    step = where(axis > 0, sides[0], 1) * where(axis > 1, sides[1], 1)
    return number // step % sides[axis]


@Routine
def thread_index(axis: Value) -> Value:
    return _coordinate(current.value % MOST_THREADS, block_sides, axis)


@Routine
def block_index(axis: Value) -> Value:
    return _coordinate(block_numbers[current.value // MOST_THREADS], grid_sides, axis)


@Routine
def block_side(axis: Value) -> Value:
    return block_sides[axis]


@Routine
def grid_side(axis: Value) -> Value:
    return grid_sides[axis]
