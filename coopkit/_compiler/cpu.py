"""Numba's compiler for the host."""

from __future__ import annotations

import ctypes
import functools
import os
import uuid
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba._helperlib import c_helpers
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from .._stage.function import Arguments, Staged, stage
from .cache import ProcessLocal, cached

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


def _stands_alone(library: Any, linked: list[Any]) -> bool:
    """Whether the code needs nothing that is only in this process, by address or by name."""
    module = binding.parse_assembly(library.get_llvm_str())
    needed = [each.name for each in (*module.functions, *module.global_variables) if each.is_declaration]
    return not any(each.has_dynamic_globals for each in linked) and all(map(_is_in_every_process, needed))


def compile_for_cpu(name: str, body: Callable[[Arguments], Any]) -> tuple[str, Any]:
    """A symbol and the machine code of a staged function, as plain data."""
    name = f"{name}_{uuid.uuid4().hex}"  # all loaded code shares one table of symbols
    with global_compiler_lock:
        staged = stage(new_module(), name, 0, body)
        library = cpu_target.target_context.codegen().create_library(name)
        library.enable_object_caching()
        library.add_ir_module(staged.function.module)
        for linked in dict.fromkeys(staged.libraries):
            library.add_linking_library(linked)
        library.finalize()
        code = name, library.serialize_using_object_code()
        return code if _stands_alone(library, staged.libraries) else ProcessLocal(code)


def load_for_cpu(name: str, code: Any) -> int:
    """The address of the function that `compile_for_cpu` made. It stays loaded for the life of the process."""
    with global_compiler_lock:
        return cpu_target.target_context.codegen().unserialize_library(code).get_pointer_to_function(name)


def _cached_code(key: str, name: str, body: Callable[[Arguments], Any]) -> Any:
    return cached(f"{key} {name} {cpu_name()}", lambda: compile_for_cpu(name, body))


def native_function(key: str, name: str, body: Callable[[Arguments], Any]) -> int:
    """The address of a staged function, by way of the disk cache. With its name, `key` tells it from all others."""
    return load_for_cpu(*_cached_code(key, name, body))


_engines: list[Any] = []  # they own the code


def runtime_function(key: str, name: str, body: Callable[[Arguments], Any]) -> int:
    """As `native_function`, for code that calls only Python and the C library. Loading it does not start Numba up."""
    symbol, (_, _, (machine_code, _)) = _cached_code(key, name, body)
    with global_compiler_lock:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(jit=True)
        _engines.append(engine := binding.create_mcjit_compiler(binding.parse_assembly(""), machine))
        engine.add_object_file(binding.ObjectFileRef.from_data(machine_code))
        engine.finalize_object()
        return int(engine.get_function_address(symbol))
