"""Runs one state at a time for either runner: shares each case's data, and contains failures."""

import re
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from benches._check import WrongResult
from benches._machine import Machine
from benches._measurement import FAILED
from benches._rings import SUBJECTS, Subject
from benches._selection import Selection
from benches._workload import Point, Skip, Timer, Workload


class Execution:
    def __init__(self, selections: list[Selection], user: Subject | None, progress: bool) -> None:
        self.selections = selections
        self.seconds: dict[str, float] = defaultdict(float)
        self._subjects = {**SUBJECTS, user.name: user} if user else SUBJECTS
        self._progress = progress
        self._started, self._total = 0, sum(1 for selection in selections for _ in selection.points())
        self._key: Any = None
        self._case: Workload | Exception | None = None

    def start_compiling(self, machine: Machine) -> None:
        start = time.perf_counter()
        for selection in self.selections:
            selection.workload.prepare(machine, list(selection.points()))
        self.seconds["preparing"] += time.perf_counter() - start
        for selection in self.selections:
            for point in selection.points():
                selection.workload.start_compiling(machine, point, self._subject(selection.workload, point))

    def run(
        self, machine: Machine, workload: type[Workload], point: Point, timer: Callable[[Workload, str], Timer]
    ) -> str | None:
        """Measure and check one state with `timer(case, form)`. Returns why it has no result, if it has none."""
        self._started += 1
        label = workload.label(point, machine.on_gpu)
        about = label and f" ({label})"
        if self._progress:
            axes = " ".join(f"{name}={value}" for name, value in point.items())
            print(f"[{self._started}/{self._total}] {workload.name} {axes}{about}", file=sys.stderr, flush=True)
        start = time.perf_counter()
        try:
            case = self._case_for(machine, workload, point)
            chosen = workload.impls(machine.on_gpu)[point["Impl"]]
            case.measure(getattr(case, chosen.method)(), timer(case, chosen.form))
        except Skip as reason:
            return str(reason)
        except WrongResult as error:
            return f"{FAILED}wrong result: {error}{about}"
        except Exception as error:
            traceback.print_exc()
            return f"{FAILED}{type(error).__name__}: {_cause(error)}{about}"
        finally:
            self.seconds[workload.name] += time.perf_counter() - start
        return None

    def _subject(self, workload: type[Workload], point: Point) -> Subject:
        return self._subjects[point.get("Ring", workload.default_ring)]

    def _case_for(self, machine: Machine, workload: type[Workload], point: Point) -> Workload:
        key = machine, workload, {**point, "Impl": None}
        if key != self._key:
            self._key, self._case = key, None  # frees the last case's gigabytes first
            try:
                self._case = workload(machine, point, self._subject(workload, point))
            except Exception as error:
                self._case = error
        if isinstance(self._case, Exception):
            raise self._case
        assert self._case is not None
        return self._case


def _cause(error: Exception) -> str:
    """The first line that says something: Numba starts with the name of its pass, and may use colours."""
    text = re.sub(r"\x1b\[[0-9;]*m|Failed in \w+ mode pipeline \(step: [^)]*\)", "", str(error))
    return text.strip().partition("\n")[0]
