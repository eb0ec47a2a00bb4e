"""Compiled code on disk. Every fault of the cache costs a recompile and nothing else."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import marshal
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

from .collector import collector_paused

# A key that holds this describes an object by its address, which means nothing to another process.
PROCESS_LOCAL = "<process-local>"
_CHECKSUM_BYTES = 32


class ProcessLocal(tuple[Any, ...]):
    """A result that is right for this process alone, and so is not stored."""


def folder() -> Path | None:
    """`COOPKIT_CACHE_DIR` moves the cache; an empty value turns it off."""
    chosen = os.environ.get("COOPKIT_CACHE_DIR")
    if chosen is not None:
        return Path(os.path.expanduser(chosen)) if chosen else None
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache")) / "coopkit"


@functools.cache
def _toolchain() -> str:
    """Our own source stands in for a version, so that an edited checkout never loads old kernels."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    versions = [module.__version__ for module in (numba, llvmlite, np)]
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_") and "THREAD" not in item[0])
    return f"{digest.hexdigest()} {sys.version} {versions} {settings}"


def cached(key: str, compute: Callable[[], Any]) -> Any:
    """The stored result for `key`, or else `compute()`, which must return plain data."""
    root, compute = folder(), collector_paused()(compute)
    if root is None or PROCESS_LOCAL in key:
        return compute()
    path = root / hashlib.sha256(f"{_toolchain()} {key}".encode()).hexdigest()
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:_CHECKSUM_BYTES] == hashlib.sha256(stored[_CHECKSUM_BYTES:]).digest():
            return marshal.loads(stored[_CHECKSUM_BYTES:])
    result = compute()
    if not isinstance(result, ProcessLocal):
        with contextlib.suppress(OSError):
            _write(path, marshal.dumps(result))
    return result


def _write(path: Path, payload: bytes) -> None:
    """Readers see the whole file or none, however many processes write it at once."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    handle, temporary = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(hashlib.sha256(payload).digest() + payload)
        os.replace(temporary, path)
    except OSError:
        os.unlink(temporary)
        raise
