"""Runs the benchmarks on the CPU back end, where NVBench cannot load."""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from benches import _document, _formats
from benches._benchmark import Trial, traffic
from benches._command_line import MEASURING_FLAGS, NVBENCH_FLAGS, Parser
from benches._execution import Execution
from benches._machine import Host
from benches._measurement import WALL_TIME
from benches._selection import Selection, UsageError, axis_inputs, describe

SAMPLES = 7
_USAGE = "%(prog)s [run | list] [FILE.py]... [flags] [NAME [-a AXIS]...]..."


def _parse(flags: list[str]) -> argparse.Namespace:
    parser = Parser(prog="python -m benches", allow_abbrev=False, usage=_USAGE)
    parser.add_argument("-b", "--benchmark", metavar="NAME", help="run this benchmark; may be repeated")
    parser.add_argument("-a", "--axis", help="set an axis: Name=value, Name=[a,b] or Name[pow2]=[first:last:step]")
    parser.add_argument("-l", "--list", action="store_true", help="list the benchmarks and their axes")
    parser.add_argument("-q", "--quiet", action="store_true", help="print only the closing table")
    parser.add_argument("--version", action="store_true", help="print coopkit's version")
    to_file: dict[str, Any] = {"action": "append", "default": [], "metavar": "FILE"}
    parser.add_argument("--json", **to_file, help="write NVBench's JSON there; FILE may be stdout or stderr")
    parser.add_argument("--csv", **to_file, help="write a line for each state there")
    parser.add_argument("--md", "--markdown", **to_file, help="write a Markdown table of each benchmark there")
    parser.add_argument("--min-samples", type=int, default=SAMPLES, metavar="N", help="timed calls for each state")
    parser.add_argument(*MEASURING_FLAGS, dest="ignored", help=argparse.SUPPRESS)
    parser.add_argument("--no-batch", action="store_true", help=argparse.SUPPRESS)
    options, others = parser.parse_known_args(flags)
    if others and others[0] in NVBENCH_FLAGS:
        raise UsageError(f"{others[0]} is one of NVBench's flags that need a GPU; see --help")
    if others:
        raise UsageError(f"there is no flag {others[0]}; see --help")
    if options.min_samples < 1:
        raise UsageError("--min-samples must be at least 1")
    if ignored := [flag for flag in dict.fromkeys(flags) if flag in MEASURING_FLAGS or flag == "--no-batch"]:
        print(f"{', '.join(ignored)}: ignored, since NVBench measures only on a GPU.", file=sys.stderr)
    return options


class _WallTimer:
    def __init__(self, count: int) -> None:
        self._count = count
        self.seconds = 0.0
        self.summaries: list[dict[str, Any]] = []

    def note(self, name: str, value: int | float | str) -> None:
        self.summaries.append(_document.summary(f"nv/python/{name}", value))
        if name == WALL_TIME:
            self.seconds = float(value)

    def time(self, trial: Trial) -> None:
        launch, samples = trial.launch, []
        for _ in range(self._count):
            start = time.perf_counter()
            launch()
            samples.append(time.perf_counter() - start)
        self.seconds = statistics.median(samples)
        self.summaries += _document.time_summaries(samples)

    def describe(self, trial: Trial) -> None:
        if trial.items:
            self.summaries.append(_document.summary("nv/element_count/Items", int(trial.items)))
        self.summaries += [_document.summary(f"nv/gmem/{way}/{column}", size) for way, column, size in traffic(trial)]


def run(execution: Execution, available: list[Selection], shared_flags: list[str]) -> dict[str, Any]:
    """Returns a document in the layout of NVBench's JSON. `--list` and `--help` exit instead."""
    options = _parse([*shared_flags, *(flag for selection in execution.selections for flag in selection.flags)])
    if options.list:
        _print_list(available)
        raise SystemExit(0)
    outputs = [(name, write) for flag, write in _formats.WRITERS.items() for name in getattr(options, flag)]
    for name, _ in outputs:
        _write(name, None)  # a bad path should fail now, not after the run
    quiet = options.quiet or any(name == "stdout" for name, _ in outputs)
    machine, benchmarks = Host(), []
    for number, selection in enumerate(execution.selections):
        states = []
        for point in selection.points():
            timer, name = _WallTimer(options.min_samples), describe(selection, point)
            reason = execution.run(machine, selection.benchmark, point, timer)
            states.append(_document.state(name, point, timer.summaries, reason))
            if not quiet:
                outcome = reason or f"{timer.seconds * 1e6:.1f} us on the CPU"
                print(f"{selection.benchmark.name} [{name}]: {outcome}", flush=True)
        benchmarks.append(_document.benchmark(number, selection, states))
    document = _document.document(benchmarks)
    for name, write in outputs:
        _write(name, write(document))
    return document


def _write(name: str, text: str | None) -> None:
    """With no text, only finds out whether it can: an interrupted run must not cost an earlier run's file."""
    if name in ("stdout", "stderr"):
        getattr(sys, name).write(text or "")
        return
    path = Path(name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        is_new = not os.path.lexists(path)
        with path.open("a" if text is None else "w", encoding="utf-8") as file:
            file.write(text or "")
        if text is None and is_new:
            path.unlink()
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _print_list(available: list[Selection]) -> None:
    for number, selection in enumerate(available):
        print(f"\n[{number}] {selection.benchmark.name} ({sum(1 for _ in selection.points())} states)")
        for axis in selection.axes.values():
            inputs = axis_inputs(axis)
            is_count = len(inputs) > 9 and inputs == list(range(1, len(inputs) + 1))
            values = f"1 to {len(inputs)}" if is_count else ", ".join(map(str, inputs))
            others = ", ".join(choice for choice in axis.choices if choice not in axis.values)
            print(f"    {axis.name}{'[pow2]' if axis.powers_of_two else ''}: {values}{others and f' (also {others})'}")
