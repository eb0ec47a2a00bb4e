"""Tells a wait that cannot end from a long computation.

A thread is stuck while it goes round a loop whose state repeats. A new epoch begins whenever a thread runs that is not
stuck, or a stuck one leaves memory other than it found it. A thread that has done a whole turn within this epoch is
idle: its next turn will be the same. If only idle threads run for long enough, nothing will ever change.
"""

from __future__ import annotations

from ..._dtypes import int64, uint8
from ..._stage import Memory, Value, Var, loop, when
from .routines import Routine, Variable
from .threads import THREADS, YIELDED, current, pause

TURNS_PER_RUN = 1 << 12  # after which a thread yields, in case it waits in a loop that counts its tries
_PRIME = 0x100000001B3

stuck_in = Variable(THREADS)  # the loop that repeats itself, or 0
idle_rounds, turns_left = Variable(), Variable()
_epoch, _idle_in_epoch = Variable(), Variable(THREADS)
_change = Variable()  # what the running thread's writes added to a checksum of memory
_written, _written_bytes = Variable(), Variable()


@Routine
def turn(now: Value, before: Value, size: Value) -> None:
    """At the head of a loop, whose state follows the first word of the `size` bytes at `now`.

    `before` has the epoch of the turn before, or 0 if there was none, and then the state that it had.
    """
    new, old, differences = Memory.at(now, int64), Memory.at(before, int64), Var(size & 0)
    for k in loop(1, size >> 3):
        differences.value |= new.load(k) ^ old.load(k)
        old.store(k, new.load(k))
    repeats = (differences.value == 0) & (old.load(0) != 0)
    with when(~repeats):
        _come_free(before)
    with when(repeats & (stuck_in[current.value] == 0)):
        stuck_in[current.value] = before
    with when(repeats & (old.load(0) == _epoch.value)):
        stuck_in[current.value], _idle_in_epoch[current.value] = before, _epoch.value
    old.store(0, _epoch.value)
    turns_left.value -= 1
    with when(repeats | (turns_left.value == 0)):
        pause(YIELDED)


@Routine
def leave_loop(before: Value) -> None:
    Memory.at(before, int64).store(0, 0)
    _come_free(before)


def _begin_epoch() -> None:
    _epoch.value += 1
    idle_rounds.value = 0


def _come_free(before: Value) -> None:
    with when(stuck_in[current.value] == before):
        stuck_in[current.value] = 0
        _begin_epoch()


def _checksum() -> Value:
    total, memory = Var(_written.value), Memory.at(_written.value, uint8)
    for k in loop(0, _written_bytes.value):
        total.value = (total.value ^ memory.load(k)) * _PRIME
    return total.value  # type: ignore[no-any-return]


@Routine
def note_write(address: Value, size: Value) -> None:
    """Before a stuck thread writes. To take a lock and give it back, say, is no progress."""
    _change.value += _checksum()
    _written.value, _written_bytes.value = address, size
    _change.value -= _checksum()


def before_running() -> None:
    turns_left.value = TURNS_PER_RUN
    _change.value = _written.value = _written_bytes.value = 0
    with when(stuck_in[current.value] == 0):
        _begin_epoch()
    with when(_idle_in_epoch[current.value] != _epoch.value):
        idle_rounds.value = 0


def after_running() -> None:
    with when(_change.value + _checksum() != 0):
        _begin_epoch()
