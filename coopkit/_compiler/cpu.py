"""From staged code, and the members that it calls, to machine code for the host."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba._helperlib import c_helpers
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from .._stage.function import Arguments, stage
from . import printing, tables
from .cache import ProcessLocal, cached
from .cpu_code import HostCode, NativeFunction
from .modules import Linked, parsed, renumbered, text_of
from .routines import with_routines

# A card gets this from a CUDA file, and Numba has the same function for the host.
RESHAPE = "numba_attempt_nocopy_reshape"
binding.add_symbol(RESHAPE, c_helpers[RESHAPE.removeprefix("numba_")])

# A child forked in the middle of another thread's compile would inherit a lock that nobody releases.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)


@functools.cache
def cpu_name() -> str:
    return f"{binding.get_host_cpu_name()} {binding.get_host_cpu_features().flatten()} {numba.config.CPU_NAME}"


def _is_in_every_process(symbol: str) -> bool:
    """The C library, Python and Numba's mathematical helpers are. Its allocator is set up only by a compile."""
    if symbol.startswith("numba_"):
        return symbol.removeprefix("numba_") in c_helpers
    if symbol.startswith("Py"):
        return hasattr(ctypes.pythonapi, symbol)
    return symbol.startswith("llvm.") or hasattr(ctypes.CDLL("libm.so.6"), symbol)


def _machine_code(name: str, texts: list[str], allocates: bool) -> tuple[bytes]:
    code = HostCode(name)
    for text in texts:
        tables.share_with_host(text)
    code.add_llvm_module(parsed(texts))
    if allocates:
        rtsys.initialize(cpu_target.target_context)
        code.add_linking_library(rtsys.library)
    code.finalize()
    made = (code.machine_code(),)
    stands_alone = not code.has_dynamic_globals and all(map(_is_in_every_process, code.needed_symbols()))
    return made if stands_alone else ProcessLocal(made)  # type: ignore[return-value]


def compile_for_cpu(name: str, body: Callable[[Arguments], Any]) -> tuple[Any, ...]:
    """The symbol and the machine code of a staged function. Most of the time is LLVM's, so its part is cached too."""
    with global_compiler_lock:
        staged = stage(ir.Module(), symbol := f"coopkit_{name}", 0, body)
        linked = Linked(staged.libraries)
        texts = [printing.on_host(text) for text in with_routines([text_of(staged.function.module), *linked.texts], 0)]
        texts = texts if linked.allocates else renumbered(texts)
        key = f"{cpu_name()} {''.join(texts)}"
        made = cached(key, lambda: _machine_code(name, texts, linked.allocates), ("_compiler",))
        return type(made)((symbol, *made))


def _loaded(key: str, name: str, body: Callable[[Arguments], Any]) -> NativeFunction:
    return NativeFunction(*cached(f"{key} {name} {cpu_name()}", lambda: compile_for_cpu(name, body)))


def native_function(key: str, name: str, body: Callable[[Arguments], Any]) -> NativeFunction:
    """A staged function, by way of the disk cache. With its name, `key` tells it from all others."""
    _ = cpu_target.target_context  # which gives Numba's mathematical helpers their symbols
    return _loaded(key, name, body)


_for_good: list[NativeFunction] = []


def runtime_function(key: str, name: str, body: Callable[[Arguments], Any]) -> int:
    """The address of code that calls only Python and the C library. It stays loaded, and does not start Numba up."""
    _for_good.append(function := _loaded(key, name, body))
    return function.address
