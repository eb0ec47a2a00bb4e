"""`python -m benches`: picks a runner, prints the closing table and sets the exit status."""

import functools
import importlib
import pickle
import runpy
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import coopkit
from benches import _command_line, _cpu_runner, _gpu_runner
from benches._execution import Execution
from benches._machine import why_no_gpu
from benches._results import Results
from benches._rings import Subject, user_subject
from benches._selection import UsageError, everything, select, value_of


def main(arguments: Sequence[str]) -> int:
    """Returns 0 if every result was right, 1 if any state failed and 2 for a bad command line."""
    try:
        return _run(_command_line.in_flags(arguments))
    except UsageError as error:
        print(f"python -m benches: {error}", file=sys.stderr)
        return 2


def _run(arguments: Sequence[str]) -> int:
    start = time.perf_counter()
    user, rest, tokens = None, [], iter(arguments)
    for token in tokens:
        if token == "--ring":
            user = _load_ring(value_of(token, tokens))
        elif token not in ("--cpu", "--progress"):
            rest.append(token)
    # A result file on stdout must stay parseable.
    report = functools.partial(print, file=sys.stderr if "stdout" in rest else sys.stdout, flush=True)
    cause = "--cpu given" if "--cpu" in arguments else why_no_gpu()
    on_gpu = cause is None
    if "--version" in rest:
        report(f"coopkit {coopkit.__version__}")
        if not on_gpu:  # otherwise NVBench adds its own
            return 0
    shared_flags, selections = select(rest, on_gpu, user)
    if not on_gpu:
        report(f"{cause}: running on the CPU back end at smaller sizes. These are not GPU timings.")
    if "-h" in rest or "--help" in rest:
        report(_command_line.HELP)
    execution = Execution(selections, user, progress="--progress" in arguments)
    run = _gpu_runner.run if on_gpu else _cpu_runner.run
    results = Results(run(execution, everything(on_gpu, user), shared_flags))
    spent = ", ".join(f"{name} {seconds:.1f}" for name, seconds in execution.seconds.items())
    report(f"\n{results}\nWall time: {time.perf_counter() - start:.1f} s ({spent})")
    return 1 if results.failures else 0


def _load_ring(spec: str) -> Subject:
    try:
        return user_subject(_find_ring(spec))
    except Exception as error:  # the user's file may raise anything
        raise UsageError(f"--ring {spec}: {type(error).__name__}: {error}") from None


def _find_ring(spec: str) -> Any:
    if spec.endswith(".pickle"):  # how `benches.run` hands over a ring from a notebook
        return pickle.loads(Path(spec).read_bytes())
    source, _, name = spec.rpartition(":")
    if not source or not name:
        raise ValueError("expected FILE.py:NAME or MODULE:NAME")
    if source.endswith(".py"):
        sys.path.append(str(Path(source).resolve().parent))  # for the modules beside it
        members = runpy.run_path(source)
    else:
        members = vars(importlib.import_module(source))
    if name not in members:
        raise ValueError(f"{source} does not define {name}")
    return members[name]
