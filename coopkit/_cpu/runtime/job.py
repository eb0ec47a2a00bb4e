"""A call's loops on the host: lined up once, and then run on any arrays like the first."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arrays.host import NUMPY
from ..._operands.program import SCRATCH_BYTES, Program, Words
from ..._ring import BoundRing
from ..._stage.records import Word, flatten
from .helpers import leader
from .launch import Faults, Loop, frame, invite

# From the code that a loop reported, the run's words, and the addresses of the buffers.
Explain = Callable[[int, Words, list[int]], Exception]


class Job(Program):
    def __init__(self, runtime: tuple[Any, ...] = ()) -> None:
        super().__init__(runtime)
        # Helpers soon leave, so they are invited anew for each loop that wants them. That starts a phase.
        self._phases: list[tuple[int, int]] = []  # its start and its threads
        self._threads = 1  # of the open phase
        self._explain: Explain | None = None
        self._explanations: dict[int, Any] = {}  # by step

    def add(self, loop: Loop, tasks: int, threads: int, arguments: tuple[Any, ...]) -> None:
        words: list[Word] = []
        form, words = self.with_runtime(flatten(arguments, words), words)
        address, shares = loop(form), int(threads if threads <= tasks else tasks or 1)
        if shares > 1:
            self.finish()
            self._threads = shares
        step = self._add_step(leader() if shares > 1 else address, frame(address, words, tasks, shares))
        self._explanations[step] = self._explain

    def faults(self, explain: Explain) -> Faults:
        """For the loops that are added from now on."""
        self._explain = explain
        return Faults()

    def failures(self, ring: BoundRing) -> Faults:
        return self.faults(lambda code, *_: ring.error(code))

    def states(self, ring: BoundRing, count: int) -> tuple[Any, ...]:
        """An array of scratch memory for each field."""
        return tuple([self.scratch(dtype, (count,)).data if count else self.nothing(dtype) for dtype in ring.dtypes])

    def finish(self) -> Job:
        if (start := self._end_steps()) is not None:
            self._phases.append((start, self._threads))
        return self

    def run(self, words: Words, addresses: list[int], stream: int = 0) -> None:
        scratch = 0
        if words[SCRATCH_BYTES]:
            scratch = NUMPY.address(memory := np.empty(words[SCRATCH_BYTES], np.uint8))  # noqa: F841
        for start, threads in self._phases:
            if threads == 1:
                failure = self._execute(words, start, addresses, scratch)
            else:
                failure = self._execute(words, start, addresses, scratch, (helpers := invite(threads)).board)  # noqa: F841
            if failure:
                raise self._explanations[failure[0]](failure[1], words, addresses)
