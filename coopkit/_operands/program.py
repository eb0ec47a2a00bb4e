"""A call's steps, planned once for all the calls like it, and the native code that runs them.

Small calls spend longer in Python than in compiled code. Planning sees no addresses, only `Pointer`s into numbered
buffers. All else that differs between calls which take the same steps is in the program's *words*.

A *step* is a native function of a *frame* of int64s: a loop on the host, or a kernel's launch. The words are the length
of the longest frame, then the steps, and last the *notes* that Python reads. A step is its function's address, a count,
and that many pairs of a buffer and an offset, whose sums fill the frame. A run of steps ends at a 0.
"""

from __future__ import annotations

import functools
from array import array
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .._compiler.cpython import (
    api,
    bits_of,
    buffer_of,
    builtin,
    call_address,
    fields,
    new_reference,
    new_tuple,
    stack_words,
)
from .._dtypes import DType, int64
from .._ring import StagedRing
from .._ring.runtime import WithValues
from .._stage import Memory, Value, Var, as_value, choose, loop, repeat
from .._stage.records import Form, Pointer, Supplied, Word, compiled_in, flatten
from .views import Shape, View

# A call's operands and results are the buffers from 0 up. These are the ones that each run supplies itself.
SCRATCH, MAILBOX, TAG, FAULTS, STREAM, _ZERO = range(-1, -7, -1)
FIRST_STEP, SCRATCH_BYTES = 1, -1  # places in the words. The second is the first note.
REPORT_WORD = 0  # of a frame, ahead of those that are planned. It starts as 0, and anything else ends the run.
_SCRATCH_ALIGNMENT = 256

Words: TypeAlias = "array[int]"


def _execute(constants: Memory, arguments: Memory, count: Value) -> Value:
    """`(words, start, addresses, scratch, mailbox, ...)` gives None, or the step that reported and its report."""
    words, addresses = Memory.at(buffer_of(arguments.load(0))[0], int64), arguments.load(2)
    given = fields(addresses).load(0)
    buffers, frame = stack_words(given - _ZERO).offset(-_ZERO), stack_words(words.load(0))
    for k in loop(0, given):
        buffers.store(k, bits_of(api("PyList_GetItem", addresses, k)))
    for k in loop(0, -_ZERO):
        buffers.store(-1 - k, 0)
    for k in loop(3, count):
        buffers.store(2 - k, bits_of(arguments.load(k)))
    following, step = Var(bits_of(arguments.load(1))), Var(as_value(0, int64))
    frame.store(REPORT_WORD, 0)
    thread = api("PyEval_SaveThread")
    for _ in repeat(lambda: (words.load(following.value) != 0) & (frame.load(REPORT_WORD) == 0)):
        step.value = following.value
        pairs, length = words.offset(step.value + 2), words.load(step.value + 1)
        for k in loop(0, length):
            frame.store(1 + k, buffers.load(pairs.load(2 * k)) + pairs.load(2 * k + 1))
        call_address(words.load(step.value), frame.address)
        following.value += 2 + 2 * length
    api("PyEval_RestoreThread", thread)
    report = frame.load(REPORT_WORD)

    def reported() -> Value:
        return new_tuple(api("PyLong_FromLongLong", step.value), api("PyLong_FromLongLong", report))

    # A signal's handler may have raised.
    return choose(
        report == 0,
        lambda: new_reference(constants.load(0)),
        lambda: choose(api("PyErr_Occurred") == 0, reported, lambda: 0),
    )


@functools.cache
def _executor() -> Callable[..., tuple[int, int] | None]:
    return builtin(_execute, None)


class Program:
    def __init__(self, runtime: tuple[Any, ...] = ()) -> None:
        self._execute = _executor()
        self._steps: list[Any] = [1]
        self._notes: list[Any] = [0]
        self._start = FIRST_STEP  # of the open run of steps
        self.runtime = runtime  # a record for each of the ring's `runtime` values
        self.needs: list[Any] = []  # what its words refer to, and must outlive the caches
        self.awaited: list[Any] = []  # jobs that still compile its kernels, which make it a draft that must not run

    def with_runtime(self, form: Form, words: list[Word]) -> tuple[Form, list[Word]]:
        """A step's flattened record, behind the `runtime` values if it has a ring that reads them."""
        if not (self.runtime and any(isinstance(leaf, StagedRing) and leaf.runtime for leaf in compiled_in(form))):
            return form, words
        own: list[Word] = []
        return (WithValues, flatten(self.runtime, own), form), own + words

    def scratch(self, dtype: DType, shape: Shape) -> View:
        """An array that lasts as long as one run."""
        view = View.dense(SCRATCH, dtype, shape, self._notes[0])
        self._notes[0] += (view.size * dtype.size // _SCRATCH_ALIGNMENT + 1) * _SCRATCH_ALIGNMENT
        return view

    def nothing(self, dtype: DType) -> Pointer:
        """An array that is never touched."""
        return Pointer(SCRATCH, 0, dtype)

    def note(self, number: int) -> int:
        """Its place in the words. A run must read sizes from there, since it may have others than the plan had."""
        self._notes.append(number)
        return -len(self._notes)

    def _add_step(self, function: int, frame: Sequence[Word]) -> int:
        steps, place = self._steps, len(self._steps)
        steps[0] = max(steps[0], 1 + len(frame))
        steps += function, len(frame)
        for word in frame:
            kind = type(word)
            steps += word[:2] if kind is Pointer else (word[0], 0) if kind is Supplied else (_ZERO, word)  # type: ignore[index]
        return place

    def _end_steps(self) -> int | None:
        """Where the run of steps that this ends starts, unless it has none."""
        start = self._start
        if start == len(self._steps):
            return None
        self._steps.append(0)
        self._start = len(self._steps)
        return start

    def planned_words(self) -> list[Any]:
        """With `Size`s among them, if the plan was traced."""
        return [*self._steps, 0, *self._notes[::-1]]

    def words(self) -> Words:
        return array("q", self.planned_words())

    def usual_stream(self) -> int | None:
        """The stream for a call that chose none, or None if such a call cannot be replayed just now."""
        return 0

    def run(self, words: Words, addresses: list[int], stream: int = 0) -> None:
        raise NotImplementedError

    def run_on_chosen(self, words: Words, addresses: list[int], chosen: int, usual: int, arrays: Any) -> bool:
        """Runs on a stream that the caller chose, and keeps `arrays` alive meanwhile. False if it declined."""
        return False
