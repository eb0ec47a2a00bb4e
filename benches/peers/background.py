"""Compiles peers on other threads while earlier benchmarks run.

Jobs must compile without loading: loading a module can wait for the GPU, which NVBench holds during a sample.
"""

import functools
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from benches._threads import CORES

_pool = ThreadPoolExecutor(max(1, CORES * 3 // 4), thread_name_prefix="peers")


@functools.cache
def job(build: Callable[..., Any], *arguments: Hashable) -> Future[Any]:
    """Start `build(*arguments)`, unless that has been done already."""
    return _pool.submit(build, *arguments)
