"""Compiled code on disk and in memory. Both caches are bounded, and drop what was used longest ago.

Every fault of the disk cache costs a recompile and nothing else.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import marshal
import mmap
import os
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

from .collector import collector_paused
from .notice import note_compiling

# A key that holds this describes an object by its address, which means nothing to another process.
PROCESS_LOCAL = "<process-local>"
MOST_DISK_BYTES = 512 << 20
_CHECKSUM_BYTES = 32
_OWN_FILE = re.compile(r"[0-9a-f]{64}(\..*\.partial)?")
_TRIMS_PER_FILL = 32

# For whatever is made anew for each ring. A sweep over a ring's attribute makes rings without end.
remembered = functools.lru_cache(maxsize=512)


class ProcessLocal(tuple[Any, ...]):
    """A result that is right for this process alone, and so is not stored."""


def folder() -> Path | None:
    """`COOPKIT_CACHE_DIR` moves the cache; an empty value turns it off."""
    chosen = os.environ.get("COOPKIT_CACHE_DIR")
    if chosen is not None:
        return Path(os.path.expanduser(chosen)) if chosen else None
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache")) / "coopkit"


@functools.cache
def _toolchain(packages: tuple[str, ...]) -> str:
    """Our own source stands in for a version, so that an edited checkout never loads old kernels."""
    digest, root = hashlib.sha256(), Path(__file__).parents[1]
    for path in sorted(root.rglob("*.py")):
        if not packages or path.parts[len(root.parts)].removesuffix(".py") in packages:
            digest.update(path.read_bytes())
    versions = [numba.__version__, llvmlite.__version__, *(() if packages else (np.__version__, sys.version))]
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_") and "THREAD" not in item[0])
    return f"{digest.hexdigest()} {versions} {settings}"


def _path_of(key: str, packages: tuple[str, ...]) -> Path | None:
    root = None if PROCESS_LOCAL in key else folder()
    return root and root / hashlib.sha256(f"{_toolchain(packages)} {key}".encode()).hexdigest()


def stored(key: str, packages: tuple[str, ...] = ()) -> list[Any]:
    """The result for `key` in a list, which is empty if there is none."""
    if path := _path_of(key, packages):
        with contextlib.suppress(OSError):
            contents = path.read_bytes()
            if contents[:_CHECKSUM_BYTES] == hashlib.sha256(contents[_CHECKSUM_BYTES:]).digest():
                with contextlib.suppress(OSError):  # the folder may be read-only
                    os.utime(path)
                return [marshal.loads(contents[_CHECKSUM_BYTES:])]
    note_compiling()
    return []


def cached(key: str, compute: Callable[[], Any], packages: tuple[str, ...] = ()) -> Any:
    """The stored result for `key`, or else `compute()`, which must return plain data.

    A result that only some `packages` of coopkit have a hand in, given its key, outlives edits to the others.
    """
    if found := stored(key, packages):
        return found[0]
    with collector_paused():
        result = compute()
    if (path := _path_of(key, packages)) and not isinstance(result, ProcessLocal):
        with contextlib.suppress(OSError):
            _write(path, payload := marshal.dumps(result))
            # A trim lists the folder, and no process knows what the others wrote. So each byte has a chance of one.
            if int(path.name, 16) % (MOST_DISK_BYTES // _TRIMS_PER_FILL) < max(len(payload), mmap.PAGESIZE):
                _trim(path.parent)
    return result


def _write(path: Path, payload: bytes) -> None:
    """Readers see the whole file or none, however many processes write it at once."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name}.", suffix=".partial")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(hashlib.sha256(payload).digest() + payload)
        os.replace(temporary, path)
    except OSError:
        os.unlink(temporary)
        raise


def _trim(root: Path) -> None:
    """The folder may be one that holds the user's files too."""
    files = []
    for path in root.iterdir():
        if _OWN_FILE.fullmatch(path.name):
            with contextlib.suppress(FileNotFoundError):  # another process is trimming
                status = path.stat()
                files.append((status.st_mtime_ns, max(status.st_size, mmap.PAGESIZE), path))
    room = MOST_DISK_BYTES * 3 // 4  # the rest is for what comes before the next trim
    for _, size, path in sorted(files, reverse=True):
        if (room := room - size) < 0:
            path.unlink(missing_ok=True)
