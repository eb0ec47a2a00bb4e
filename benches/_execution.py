"""Runs one state at a time for either runner: shares each case's data, and contains failures."""

import re
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from benches._benchmark import Benchmark, Launch, Point, Skip, State, Trial, carry_out
from benches._check import WrongResult
from benches._machine import Machine
from benches._measurement import CHECKED, FAILED, WALL_SPREAD, WALL_TIME
from benches._rings import Subject
from benches._selection import Selection


class Timer(Protocol):
    """A runner's part in one state."""

    def time(self, trial: Trial) -> None:
        """Measure the trial's `launch`, which has been warmed up."""

    def describe(self, trial: Trial) -> None:
        """Keep its items and its bytes in the result file."""

    def note(self, name: str, value: int | float | str) -> None:
        """Keep a fact about the state in the result file."""


class Execution:
    def __init__(self, selections: list[Selection], user: Subject | None, progress: bool) -> None:
        self.selections = selections
        self.seconds: dict[str, float] = defaultdict(float)
        self._user, self._progress = user, progress
        self._started, self._total = 0, sum(1 for selection in selections for _ in selection.points())
        self._key: Any = None
        self._shared: dict[str, Any] = {}

    def start_compiling(self, machine: Machine) -> None:
        start = time.perf_counter()
        for selection in self.selections:
            selection.benchmark.prepare(machine, list(selection.points()))
        self.seconds["preparing"] += time.perf_counter() - start
        for selection in self.selections:
            for point in selection.points():
                selection.benchmark.start_compiling(State(machine, self._user), point)

    def run(self, machine: Machine, benchmark: Benchmark, point: Point, timer: Timer) -> str | None:
        """Set up, measure and check one state. Returns why it has no result, if it has none."""
        self._started += 1
        label = benchmark.label(point, machine.on_gpu)
        about = label and f" ({label})"
        if self._progress:
            axes = " ".join(f"{name}={value}" for name, value in point.items())
            print(f"[{self._started}/{self._total}] {benchmark.name} {axes}{about}", file=sys.stderr, flush=True)
        start = time.perf_counter()
        try:
            if (key := (machine, benchmark, {**point, "Impl": None})) != self._key:
                self._key, self._shared = key, {}  # frees the last case's gigabytes first
            _measure(benchmark.function(State(machine, self._user, self._shared), point), machine, timer)
        except Skip as reason:
            return str(reason) or "no reason given"
        except WrongResult as error:
            return f"{FAILED}wrong result: {error}{about}"
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            return f"{FAILED}{type(error).__name__}: {_cause(error)}{about}"
        finally:
            self.seconds[benchmark.name] += time.perf_counter() - start
        return None


def _measure(trial: Trial, machine: Machine, timer: Timer) -> None:
    def run(launch: Launch) -> None:
        if trial.clock:
            _record(trial.clock(launch), timer)
        else:
            timer.time(trial)

    timer.describe(trial)
    for name, value in trial.notes.items():
        timer.note(name, value)
    if not trial.check:
        timer.note(CHECKED, "no")
    carry_out(trial, machine, run)


def _record(seconds: Sequence[float], timer: Timer) -> None:
    lower, median, upper = map(float, np.quantile(seconds, [0.25, 0.5, 0.75]))
    timer.note(WALL_TIME, median)
    timer.note(WALL_SPREAD, upper - lower)


def _cause(error: BaseException) -> str:
    """The first line that says something: Numba starts with the name of its pass, and may use colours."""
    text = re.sub(r"\x1b\[[0-9;]*m|Failed in \w+ mode pipeline \(step: [^)]*\)", "", str(error))
    return text.strip().partition("\n")[0]
