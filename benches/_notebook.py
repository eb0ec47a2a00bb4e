"""Runs benchmarks from a cell. NVBench runs only once in a process, so each call starts a new one."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from benches._benchmark import Benchmark
from benches._decorator import listed, word_for
from benches._results import Results
from benches._rings import user_subject
from benches._selection import select
from benches._user_files import PICKLE
from benches.workloads import BUILT_IN

# Is set in the process that measures.
_IS_CHILD = "COOPKIT_BENCHES_CHILD"


class Failure(RuntimeError):
    """A state failed. `results` has all the states, unless the process that measured them crashed."""

    def __init__(self, message: str, results: Results | None = None) -> None:
        super().__init__(message)
        self.results = results


def run(
    benchmark: str | Benchmark, ring: Any = None, *, flags: Sequence[str] = (), progress: bool = True, **axes: Any
) -> Results:
    """Run one benchmark, a built-in one by its name or your own function, and return its results.

    A built-in one measures `ring`, if that is given. Each other keyword sets an axis to a value or a list of values:
    `Elements=[2**20, 2**24]`. `flags` are passed on to `python -m benches`. Bad arguments raise ValueError; a state
    that fails raises a RuntimeError, whose `results` has all the states.
    """
    if _IS_CHILD in os.environ:  # each new process would start another
        raise RuntimeError('a module that a benchmark imports may call benches.run only if __name__ == "__main__"')
    if not isinstance(benchmark, str | Benchmark):
        raise ValueError(f"{word_for(benchmark)} is not a benchmark's name, nor marked with @benches.benchmark")
    own = benchmark if isinstance(benchmark, Benchmark) else None
    arguments = ["--benchmark", own.name if own else str(benchmark)]
    for name, given in axes.items():
        values = [given] if own and _is_one_tuple(own, name, given) else listed(given)
        arguments += ["--axis", f"{name}=[{','.join(map(word_for, values))}]"]
    user = None if ring is None else user_subject(ring)
    # A built-in Impl is the one axis whose values depend on the machine, so only the new process can judge it.
    if own or "Impl" not in axes:
        select(arguments, on_gpu=False, user=user, benchmarks=[own] if own else BUILT_IN)

    with tempfile.TemporaryDirectory(prefix="coopkit-benches-") as folder:
        result_file = Path(folder, "results.json")
        for flag, value in (("--ring", ring), ("--file", own)):
            if value is not None:
                path = Path(folder, flag.lstrip("-") + PICKLE)
                path.write_bytes(_pickled(value))
                arguments += [flag, str(path)]
        status, output = _call([*flags, "--quiet", "--progress", "--json", str(result_file), *arguments], progress)
        message = f"the benchmark ended with status {status}:\n{output}"
        if status == 2:
            raise ValueError(message)
        if status:
            raise Failure(message, Results.load(result_file) if status == 1 and result_file.exists() else None)
        return Results.load(result_file)


def _is_one_tuple(own: Benchmark, name: str, given: Any) -> bool:
    """As `best` gives it. On any other axis a tuple is several values."""
    axis = next((each for each in own.axes(False) if each.name == name), None)
    return bool(axis and axis.has_tuples and type(given) is tuple and not any(type(each) is tuple for each in given))


def _pickled(value: Any) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:  # each object refuses in its own way
        raise ValueError(
            f"{word_for(value)} runs in a new process, and something that it refers to cannot be sent there "
            f"({type(error).__name__}: {error}). Make device arrays and streams inside the function."
        ) from error


def _call(arguments: list[str], progress: bool) -> tuple[int, str]:
    """The exit status and the end of the output."""
    command = [sys.executable, "-m", "benches", *arguments]
    # The ring or the benchmark may refer to modules that only this process's path leads to.
    environment = {**os.environ, _IS_CHILD: "1", "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    lines, width = [], 0
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
    ) as child:
        try:
            for line in child.stdout or ():
                if not re.match(r"\[\d+/\d+\] ", line):
                    lines.append(line)
                elif progress:
                    width = max(width, len(line))
                    print(line.rstrip().ljust(width), end="\r", flush=True)
        except BaseException:
            child.kill()  # an interrupted cell must not leave the GPU busy
            raise
    if width:
        print(" " * width, end="\r", flush=True)
    return child.returncode, "".join(lines[-30:])
