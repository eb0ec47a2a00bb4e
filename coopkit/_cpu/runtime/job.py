"""A call's loops on the host: lined up once, and then run on any arrays like the first."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arrays.host import NUMPY
from ..._operands.program import FIRST_STEP, SCRATCH_BYTES, Program, Words
from ..._ring import StagedRing
from ..._stage.records import Word, flatten
from .helpers import leader
from .launch import Faults, Loop, frame, helpers_for

# From the code that a loop reported, the run's words, and the addresses of the buffers.
Explain = Callable[[int, Words, list[int]], Exception]


class Job(Program):
    def __init__(self, runtime: tuple[Any, ...] = ()) -> None:
        super().__init__(runtime)
        self._threads = 1  # the most that any loop takes
        self._explain: Explain | None = None
        self._explanations: dict[int, Any] = {}  # by step

    def add(self, loop: Loop, tasks: int, threads: int, arguments: tuple[Any, ...]) -> None:
        words: list[Word] = []
        form, words = self.with_runtime(flatten(arguments, words), words)
        self.needs.append(function := loop.load(form))
        address, shares = function.address, int(threads if threads <= tasks else tasks or 1)
        self._threads = max(self._threads, shares)
        step = self._add_step(leader() if shares > 1 else address, frame(address, words, tasks, shares))
        self._explanations[step] = self._explain

    def faults(self, explain: Explain) -> Faults:
        """For the loops that are added from now on."""
        self._explain = explain
        return Faults()

    def failures(self, ring: StagedRing) -> Faults:
        return self.faults(lambda code, *_: ring.error(code))

    def states(self, ring: StagedRing, count: int) -> tuple[Any, ...]:
        """An array of scratch memory for each field."""
        return tuple([self.scratch(dtype, (count,)).data if count else self.nothing(dtype) for dtype in ring.dtypes])

    def finish(self) -> Job:
        return self

    def run(self, words: Words, addresses: list[int], stream: int = 0) -> None:
        # Both names keep their memory alive until the end.
        scratch = np.empty(words[SCRATCH_BYTES], np.uint8) if words[SCRATCH_BYTES] else None
        helpers = helpers_for(self._threads) if self._threads > 1 else None
        address, board = 0 if scratch is None else NUMPY.address(scratch), helpers.board if helpers else 0
        if failure := self._execute(words, FIRST_STEP, addresses, address, board):
            raise self._explanations[failure[0]](failure[1], words, addresses)
