"""Runs each state once, untimed, in other processes.

They compile side by side into the disk caches that the measuring process will read. They also find the states that
hang or spoil a CUDA context, which in the measuring process would cost every later state.
"""

import contextlib
import multiprocessing
import os
import queue
import threading
from multiprocessing.connection import Connection
from typing import Any

from benches._benchmark import Point
from benches._machine import Gpu, Host, Machine
from benches._rings import SUBJECTS
from benches._threads import CORES
from benches._workload import Workload

# What went wrong, by the items of the state's point.
Casualties = dict[frozenset[tuple[str, Any]], str]

# The seconds that a process has to start, or to compile and run one state unless the benchmark gives it longer.
PATIENCE = 90.0
# A process that is killed leaves its libraries' semaphores behind, so it first gets this long to exit.
_SECONDS_TO_EXIT = 5.0
# The GPU memory that a process needs for its context and a typical case.
_BYTES_PER_PROCESS = 4 << 30
_MOST_PROCESSES = 16


class Rehearsal:
    """The processes work during the `with` block, and are gone after it."""

    def __init__(self, workload: type[Workload], machine: Machine, points: list[Point], patience: float = 0) -> None:
        self.casualties: Casualties = {}
        self._patience = patience
        self._arguments = workload, machine.device if isinstance(machine, Gpu) else None
        cases: dict[Any, list[Point]] = {}
        for point in points:
            cases.setdefault(frozenset({**point, "Impl": None}.items()), []).append(point)
        self._waiting: queue.SimpleQueue[list[Point]] = queue.SimpleQueue()
        for states in cases.values():
            self._waiting.put(states)
        room = machine.free_bytes() // _BYTES_PER_PROCESS if isinstance(machine, Gpu) else CORES
        count = max(1, min(CORES, _MOST_PROCESSES, room, len(cases)))
        self._threads = [threading.Thread(target=self._supervise, daemon=True) for _ in range(count)]

    def __enter__(self) -> "Rehearsal":
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        for thread in self._threads:
            thread.join()

    def _supervise(self) -> None:
        """Keeps one process busy, and replaces it if a state ends it. One that cannot even start is not replaced."""
        context, has_started = multiprocessing.get_context("spawn"), True
        while has_started and not self._waiting.empty():
            ours, theirs = context.Pipe()
            process = context.Process(target=_work, args=(theirs, *self._arguments), daemon=True)
            process.start()
            theirs.close()
            try:
                if has_started := _trouble(ours, PATIENCE) is None:
                    self._feed(ours)
            finally:
                ours.close()  # which ends an idle process
                process.join(_SECONDS_TO_EXIT)
                process.kill()
                process.join()

    def _feed(self, connection: Connection) -> None:
        with contextlib.suppress(queue.Empty, OSError):
            while True:
                states = self._waiting.get_nowait()
                while states:
                    point, *states = states
                    connection.send(point)
                    if trouble := _trouble(connection, self._patience or PATIENCE):
                        self.casualties[frozenset(point.items())] = trouble
                        if states:
                            self._waiting.put(states)
                        return


def _trouble(connection: Connection, patience: float) -> str | None:
    try:
        return connection.recv() if connection.poll(patience) else f"it did not end within {patience:.0f} s"
    except (EOFError, OSError):
        return "it crashed"


def _work(connection: Connection, workload: type[Workload], device: int | None) -> None:
    os.dup2(2, 1)  # stdout may be a result file
    machine = Host() if device is None else Gpu(device)
    connection.send(None)
    case, key = None, None
    while True:
        try:
            point = connection.recv()
        except EOFError:
            return
        # The measuring process will meet an ordinary error itself, and report it.
        with contextlib.suppress(Exception):
            if key != {**point, "Impl": None}:
                case, key = None, {**point, "Impl": None}
                case = workload(machine, point, SUBJECTS[workload.default_ring])
            getattr(case, workload.impls(machine.on_gpu)[point["Impl"]].method)().launch()
        try:
            machine.synchronize()
        except RuntimeError as error:
            return connection.send(f"it spoiled the CUDA context: {error}")
        connection.send(None)
