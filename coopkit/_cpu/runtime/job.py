"""One call's loops and temporary arrays, and a way to run them again."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._arrays.array import HOST, Array, Arrays
from ..._arrays.host import NUMPY
from ..._operands import addresses
from ..._replay import Recording
from ..._ring import BoundRing
from .launch import Loop


class _Run(NamedTuple):
    loop: Loop
    tasks: int
    threads: int
    words: Sequence[int]


class Job:
    def __init__(self) -> None:
        self.is_repeatable = True  # for as long as all the work is done by `run`
        self._runs: list[_Run] = []
        self._temporaries: list[Array] = []

    def run(self, loop: Loop, tasks: int, threads: int, words: Sequence[int]) -> bool:
        """Whether a task found a fault."""
        self._runs.append(_Run(loop, tasks, threads, words))
        return loop.run(tasks, threads, words)

    def states(self, ring: BoundRing, count: int) -> list[int]:
        """The addresses of an array for each field, which last as long as the call."""
        if not count:
            return [0] * len(ring.dtypes)
        self._temporaries += (arrays := [NUMPY.empty((count,), dtype) for dtype in ring.dtypes])
        return addresses(arrays)

    def close(self, succeeded: bool) -> None:
        self._temporaries.clear()

    def recording(self, inputs: Arrays, outputs: Arrays) -> Recording | None:
        return _HostRecording(self._runs, inputs, outputs, self._temporaries) if self.is_repeatable else None


class _HostRecording(Recording):
    def __init__(self, runs: Sequence[_Run], inputs: Arrays, outputs: Arrays, temporaries: Arrays) -> None:
        super().__init__(inputs, outputs, addresses(temporaries))
        self._temporaries = [NUMPY.maker(array.shape, array.dtype, HOST) for array in temporaries]
        self._steps = [(*run[:3], operator.itemgetter(*self._keep(run.words))) for run in runs]

    def replay(self, words: list[int], stream: int | None) -> list[Any] | None:
        if stream is not None or (results := self._outputs(words)) is None:
            return None
        temporaries = [make() for make in self._temporaries]
        words += map(NUMPY.address, temporaries)
        words += self._words
        for loop, tasks, threads, pick in self._steps:
            if loop.run(tasks, threads, pick(words)):  # checks come before any writing, and the full call says why
                return None
        return [*map(self._library.result, results)]
