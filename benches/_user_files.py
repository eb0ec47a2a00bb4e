"""Loads the benchmarks and the ring that a command line points to."""

import importlib
import importlib.util
import pickle
import runpy
import sys
import traceback
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from benches._benchmark import Benchmark
from benches._rings import Subject, user_subject
from benches._selection import UsageError

# The ending of the files in which `benches.run` hands over what a notebook defined.
PICKLE = ".pickle"


def load_benchmarks(paths: Sequence[str]) -> list[Benchmark]:
    benchmarks = list(dict.fromkeys(found for path in dict.fromkeys(paths) for found in _benchmarks_in(path)))
    for name, count in Counter(found.name for found in benchmarks).items():
        if count > 1:
            raise UsageError(f"{count} benchmarks are called {name}")
    return benchmarks


def _benchmarks_in(name: str) -> list[Benchmark]:
    path = Path(name).resolve()
    if not path.is_file():
        raise UsageError(f"there is no file {name}")
    try:
        values = [pickle.loads(path.read_bytes())] if path.suffix == PICKLE else _globals_of(path)
    except (Exception, SystemExit) as error:  # the user's file may raise anything
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{name}, line {lines[-1]}" if lines else name
        raise UsageError(f"{place}: {type(error).__name__}: {error}") from None
    if found := [value for value in values if isinstance(value, Benchmark)]:
        return found
    raise UsageError(f"{name} has no benchmark; mark a function at its top level with @benches.benchmark")


def _globals_of(path: Path) -> list[Any]:
    """The file becomes a real module, since Numba looks a kernel's module up by its name."""
    spec = importlib.util.spec_from_file_location(f"benchmark_file_{len(sys.modules)}", path)
    if not spec or not spec.loader:
        raise ValueError("it is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    cloudpickle.register_pickle_by_value(module)  # no other process could import it
    sys.path.append(str(path.parent))  # for the modules beside it
    spec.loader.exec_module(module)
    return list(vars(module).values())


def load_ring(spec: str) -> Subject:
    try:
        return user_subject(_find_ring(spec))
    except Exception as error:  # the user's file may raise anything
        raise UsageError(f"--ring {spec}: {type(error).__name__}: {error}") from None


def _find_ring(spec: str) -> Any:
    if spec.endswith(PICKLE):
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
