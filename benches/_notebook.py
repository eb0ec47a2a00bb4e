"""Runs benchmarks from a cell. NVBench runs only once in a process, so each call starts a new one."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from benches._results import Results
from benches._rings import user_subject
from benches._selection import select


def run(benchmark: str, ring: Any = None, *, flags: Sequence[str] = (), progress: bool = True, **axes: Any) -> Results:
    """Run one benchmark, on `ring` if given, and return its results.

    Each other keyword sets an axis to a value or a list of values: `Elements=[2**20, 2**24]`. `flags` are
    passed on to `python -m benches`. Bad arguments raise ValueError; a wrong result raises RuntimeError.
    """
    arguments = ["--benchmark", benchmark]
    for name, given in axes.items():
        values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        arguments += ["--axis", f"{name}=[{','.join(map(str, values))}]"]
    user = None if ring is None else user_subject(ring)
    # Impl is the one axis whose values depend on the machine, so only the new process can judge it.
    if "Impl" not in axes:
        select(arguments, on_gpu=False, user=user)

    with tempfile.TemporaryDirectory(prefix="coopkit-benches-") as folder:
        result_file, ring_file = Path(folder, "results.json"), Path(folder, "ring.pickle")
        if ring is not None:
            ring_file.write_bytes(cloudpickle.dumps(ring))
            arguments += ["--ring", str(ring_file)]
        status, output = _call([*flags, "--quiet", "--progress", "--json", str(result_file), *arguments], progress)
        if status:
            raise (ValueError if status == 2 else RuntimeError)(f"the benchmark ended with status {status}:\n{output}")
        return Results.load(result_file)


def _call(arguments: list[str], progress: bool) -> tuple[int, str]:
    """The exit status and the end of the output."""
    command = [sys.executable, "-m", "benches", *arguments]
    # The ring may refer to modules that only this process's path leads to.
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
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
