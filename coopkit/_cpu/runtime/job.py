"""A call's loops on the host: lined up once, and then run on any arrays like the first."""

from __future__ import annotations

from array import array
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._arrays.host import NUMPY
from ..._operands.program import SCRATCH, Picker, Program
from ..._ring import BoundRing
from ..._stage.records import Word, flatten
from .helpers import Native
from .launch import FAULT_WORD, Faults, Loop, frame, run_on_threads

# From the code that a loop reported, and the addresses of the buffers.
Explain = Callable[[int, list[int]], Exception]


class _Step(NamedTuple):
    address: int
    function: Native
    threads: int
    pick: Picker
    explain: Explain | None


class Job(Program):
    def __init__(self, buffers: int) -> None:
        super().__init__(buffers)
        self._steps: list[_Step] = []
        self._explain: Explain | None = None

    def add(self, loop: Loop, tasks: int, threads: int, arguments: tuple[Any, ...]) -> None:
        words: list[Word] = []
        form, words = self.with_runtime(flatten(arguments, words), words)
        address, function = loop(form)
        shares = threads if threads <= tasks else tasks or 1
        self._steps.append(_Step(address, function, shares, self._picker(frame(words, tasks, shares)), self._explain))

    def faults(self, explain: Explain) -> Faults:
        """For the loops that are added from now on."""
        self._explain = explain
        return Faults()

    def failures(self, ring: BoundRing) -> Faults:
        return self.faults(lambda code, _: ring.error(code))

    def states(self, ring: BoundRing, count: int) -> tuple[Any, ...]:
        """An array of scratch memory for each field."""
        return tuple([self.scratch(dtype, (count,)).data if count else self.nothing(dtype) for dtype in ring.dtypes])

    def finish(self) -> Job:
        return self

    def replay(self, addresses: list[int], stream: int | None, arrays: Any) -> bool:
        if stream is not None:
            return False
        addresses += self._words
        if self.scratch_bytes:
            scratch = np.empty(self.scratch_bytes, np.uint8)
            addresses[SCRATCH] = NUMPY.address(scratch)
        if self._offset_pointers:
            self._fill_in_offsets(addresses)
        for address, function, threads, pick, explain in self._steps:
            words = array("q", pick(addresses))
            if threads == 1:
                function(words.buffer_info()[0])
            else:
                run_on_threads(address, words.buffer_info()[0], threads)
            if words[FAULT_WORD] and explain:
                raise explain(words[FAULT_WORD], addresses)
        return True
