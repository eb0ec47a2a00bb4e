"""Numba's compiler for the host."""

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

from .._stage.function import Arguments, Staged, stage
from .cache import ProcessLocal, cached
from .cpu_code import Library, NativeFunction

Intrinsic = numba.extending._Intrinsic

# A child forked in the middle of another thread's compile would inherit a lock that nobody releases.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)


def compile_signature(jitted: Any, arguments: tuple[Any, ...], result: Any = None) -> None:
    jitted.compile(arguments if result is None else result(*arguments))


def declare(compiled: Any, module: ir.Module) -> tuple[Any, ir.Function]:
    """The calling convention of a compile result, and its declaration in `module`."""
    return compiled.target_context.call_conv, compiled.target_context.declare_function(module, compiled.fndesc)


def arch_being_compiled() -> int:
    return 0


def new_module() -> ir.Module:
    return cpu_target.target_context.create_module("coopkit")


def linked_ir(staged: Staged) -> list[str]:
    """The IR of a staged function, then that of everything it calls."""
    return [str(staged.function.module), *(library.get_llvm_str() for library in dict.fromkeys(staged.libraries))]


def unoptimised_ir(staged: Staged) -> list[str]:
    """As `linked_ir`, but with a ring's code as Numba first wrote it. Numba's own routines are already optimised."""
    texts, libraries = [str(staged.function.module)], list(dict.fromkeys(staged.libraries))
    for library in libraries:  # it grows
        if hasattr(library, "sources"):
            texts += library.sources
            libraries += [each for each in dict.fromkeys(library._linking_libraries) if each not in libraries]
        else:
            texts.append(str(library._get_module_for_linking()))
    return texts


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


def compile_for_cpu(name: str, body: Callable[[Arguments], Any]) -> tuple[str, bytes]:
    """The symbol and the machine code of a staged function."""
    with global_compiler_lock:
        staged, library = stage(new_module(), symbol := f"coopkit_{name}", 0, body), Library(name)
        library.add_ir_module(staged.function.module)
        for linked in dict.fromkeys(staged.libraries):
            library.add_linking_library(linked)
        library.finalize()
        code = symbol, library.machine_code()
        has_addresses = any(each.has_dynamic_globals for each in staged.libraries)
        stands_alone = not has_addresses and all(map(_is_in_every_process, library.needed_symbols()))
        return code if stands_alone else ProcessLocal(code)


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
