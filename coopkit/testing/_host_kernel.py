"""A kernel that is loaded on the emulated machine, and the course of one launch."""

from __future__ import annotations

import ctypes
import itertools
import math
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from .._compiler.printing import printed
from . import _reports
from ._machine import memory, routines, scheduler, stacks, threads
from ._machine.memory import Region
from ._machine.threads import Event
from ._retarget.module import ENTRY, Compiled
from ._retarget.variables import DYNAMIC_SHARED, VARIABLES

# There is one machine, and LLVM's context is not for two threads at once.
machine_lock = threading.RLock()
os.register_at_fork(
    before=machine_lock.acquire, after_in_parent=machine_lock.release, after_in_child=machine_lock.release
)


def _table(numbers: Sequence[int]) -> Any:
    return (ctypes.c_int64 * len(numbers))(*numbers)


class HostKernel:
    def __init__(self, *fields: Any) -> None:
        """Takes what `compile_for_host` gave."""
        code, self.argument_count, variables, self._index_sites = Compiled(*fields)
        with machine_lock:
            routines.load_routines(stacks.assembly())
            threads.stacks.host[0] = ctypes.addressof(ctypes.c_char.from_buffer(stacks.reserve(threads.THREADS + 2)))
            self._engine = routines.load_object(code)
        self._entry = self._engine.get_function_address(ENTRY)
        self._dynamic_shared = self._engine.get_global_value_address(DYNAMIC_SHARED)
        starts = (ctypes.c_int64 * len(variables)).from_address(self._engine.get_global_value_address(VARIABLES))
        self._shared: list[Region] = []
        self._global: list[Region] = []
        for start, (size, is_shared, is_writable) in zip(starts, variables):
            (self._shared if is_shared else self._global).append(Region(start, size, is_writable))
        self._initial = {start: ctypes.string_at(start, size) for start, size, writable in self._global if writable}

    def run(
        self,
        grid: Sequence[int],
        block: Sequence[int],
        words: Sequence[int],
        regions: Sequence[Region],
        seed: int,
        dynamic_bytes: int = 0,
        exception_for: Callable[[int, str], BaseException | None] = lambda status, thread: None,
    ) -> None:
        """`grid` and `block` have three sides. A thread that raises just ends, unless `exception_for` gives one."""
        assert len(words) == self.argument_count, f"{len(words)} arguments for {self.argument_count} parameters"
        assert all(grid) and 0 < math.prod(block) <= threads.MOST_THREADS, f"a launch of {grid} and {block}"
        shared = [*self._shared, Region(self._dynamic_shared, dynamic_bytes)]
        if (size := sum(each.size for each in shared)) > memory.SHARED_BYTES:
            raise RuntimeError(f"the launch needs {size} bytes of shared memory, but a block has {memory.SHARED_BYTES}")
        live = [*shared, *regions, *self._global]
        table, arguments = _table([*itertools.chain(*live, Region(0, 0))]), _table(words)
        with machine_lock:
            threads.grid_sides.host[:], threads.block_sides.host[:] = grid, block
            threads.thread_count.host[0] = math.prod(block)
            memory.regions.host[0], memory.region_count.host[0] = ctypes.addressof(table), len(live)
            memory.shared_count.host[0], memory.dynamic_bytes.host[0] = len(shared), dynamic_bytes
            for start, contents in self._initial.items():  # such as the flag that a trap has been claimed
                ctypes.memmove(start, contents, len(contents))
            scheduler.begin.host(self._entry, ctypes.addressof(arguments), seed)
            self._follow(shared, live, exception_for)

    def _follow(self, shared: list[Region], live: list[Region], exception_for: Any) -> None:
        last_printed = {}
        while (event := threads.advance.host()) != Event.FINISHED:
            thread, details = threads.current.host[0], threads.details.host
            if event == Event.PRINT:
                last_printed = {_reports.name_of(thread): (text := printed(*details[:2]))}
                sys.stdout.write(text)
            elif event == Event.RAISED:
                if (error := exception_for(details[0], _reports.name_of(thread))) is not None:
                    raise error
            elif event != Event.STILL_RUNNING:
                raise RuntimeError(_reports.fault(Event(event), shared, live, self._index_sites, last_printed))
