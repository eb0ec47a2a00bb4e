"""Everything that leans on the internals of Numba and numba-cuda."""

from __future__ import annotations

import functools
import os
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import cuda, types
from numba.core.compiler_lock import global_compiler_lock as cpu_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.cuda import dispatcher as cuda_dispatcher
from numba.cuda import extending as cuda_extending
from numba.cuda.core.compiler_lock import global_compiler_lock as cuda_compiler_lock
from numba.cuda.core.targetconfig import ConfigStack
from numba.cuda.cudadrv import nvvm

from ._dtypes import DType, as_dtype, bool_
from ._stage import Value, emitter, emitting
from ._stage.function import Arguments, Staged, stage

# numba-cuda 0.30 refers to this alias, which NumPy 2.5 removed, on its first compile.
if "row_stack" not in vars(np):
    vars(np)["row_stack"] = np.vstack

OLDEST_ARCH = 75

# A child forked in the middle of another thread's compile would inherit a lock that nobody releases.
os.register_at_fork(
    before=cpu_compiler_lock.acquire,
    after_in_parent=cpu_compiler_lock.release,
    after_in_child=cpu_compiler_lock.release,
)


def numba_type(dtype: DType) -> Any:
    return types.boolean if dtype is bool_ else getattr(cuda.types if dtype.is_half else types, dtype.name)


def is_tuple(kind: Any) -> bool:
    return isinstance(kind, types.BaseTuple)


def type_of(value: Any) -> Any:
    """Numba's type for a DType, a staged value, or a tuple of either."""
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([type_of(each) for each in value])
    return numba_type(value.dtype if isinstance(value, Value) else value)


def from_numba(llvm: ir.Value, kind: Any) -> Any:
    """A staged value, or a tuple of them."""
    if is_tuple(kind):
        return tuple(from_numba(emitter().builder.extract_value(llvm, k), each) for k, each in enumerate(kind))
    return Value(llvm, as_dtype(types.unliteral(kind)))


def to_numba(value: Any) -> ir.Value:
    if not isinstance(value, tuple):
        return value.llvm if isinstance(value, Value) else value
    fields = [to_numba(each) for each in value]
    uniform = isinstance(type_of(value), types.UniTuple)
    kinds = [each.type for each in fields]
    packed = ir.Constant(ir.ArrayType(kinds[0], len(kinds)) if uniform else ir.LiteralStructType(kinds), ir.Undefined)
    for k, each in enumerate(fields):
        packed = emitter().builder.insert_value(packed, each, k)
    return packed


@contextmanager
def _without_asking_the_device() -> Iterator[None]:
    """numba-cuda opens a context on device 0 just to compile a device function, whose IR suits any card."""
    with cuda_compiler_lock:
        original, owner = cuda_dispatcher.get_current_device, threading.get_ident()
        any_card = SimpleNamespace(compute_capability=divmod(OLDEST_ARCH, 10))
        cuda_dispatcher.get_current_device = lambda: any_card if threading.get_ident() == owner else original()
        try:
            yield
        finally:
            cuda_dispatcher.get_current_device = original


def jit(function: Callable[..., Any], on_gpu: bool) -> Any:
    if on_gpu:
        return cuda.jit(device=True, debug=False, opt=True)(function)
    # Not `njit`, which does nothing under NUMBA_DISABLE_JIT.
    options = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True, "forceinline": True}
    return CPUDispatcher(function, locals={}, targetoptions=options)


def declared_signatures(function: Any) -> tuple[Any, ...]:
    """Those given to the decorator of a jitted function, which then takes no others."""
    is_fixed = hasattr(function, "py_func") and not getattr(function, "_can_compile", True)
    return tuple(compiled.signature for compiled in function.overloads.values()) if is_fixed else ()


def restrict(jitted: Any, signatures: tuple[Any, ...], on_gpu: bool) -> None:
    """The reverse of `declared_signatures`."""
    for signature in signatures:
        if on_gpu:
            with _without_asking_the_device():
                jitted.compile_device(signature.args, signature.return_type)
        else:
            jitted.compile(signature)
    if signatures:
        jitted.disable_compile()


def compile_function(jitted: Any, argument_types: tuple[Any, ...], on_gpu: bool) -> Any:
    """Numba's compile result for one set of argument types."""
    if argument_types not in jitted.overloads:
        if on_gpu:
            with _without_asking_the_device():
                jitted.compile_device(argument_types)
        else:
            jitted.compile(argument_types)
    return jitted.overloads[argument_types]


def call_compiled(compiled: Any, arguments: Sequence[Any]) -> Any:
    """Calls a compile result from staged code."""
    target, signature = emitter(), compiled.signature
    target.libraries.append(compiled.library)
    if target.on_gpu:
        convention = compiled.fndesc.call_conv
        function = compiled.fndesc.declare_function(target.builder.module)
    else:
        convention = compiled.target_context.call_conv
        function = compiled.target_context.declare_function(target.builder.module, compiled.fndesc)
    operands = [to_numba(argument) for argument in arguments]
    _, result = convention.call_function(target.builder, function, signature.return_type, signature.args, operands)
    return from_numba(result, signature.return_type)


def intrinsic(definition: Callable[..., Any], on_gpu: bool = True, prefer_literal: bool = False) -> Any:
    """Makes `definition`, which returns a signature and a `staged_codegen`, callable from compiled code."""
    extending = cuda_extending if on_gpu else numba.extending
    made = extending._Intrinsic(
        definition.__name__, definition, prefer_literal=prefer_literal, target="cuda" if on_gpu else "cpu"
    )
    made._register()
    return made


def staged_codegen(body: Callable[..., Any], on_gpu: bool = True) -> Callable[..., Any]:
    """`body(context, *arguments)` gets LLVM values, and returns one, staged values or None."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Sequence[ir.Value]) -> ir.Value:
        major, minor = ConfigStack().top().compute_capability[:2] if on_gpu else (0, 0)
        with emitting(builder, 10 * major + minor) as target:
            result = body(context, *arguments)
            context.add_linking_libs(target.libraries)
            return context.get_dummy_value() if result is None else to_numba(result)

    return codegen


def new_module(on_gpu: bool) -> ir.Module:
    if not on_gpu:
        return cpu_target.target_context.create_module("coopkit")
    module = ir.Module("coopkit")
    module.triple, module.data_layout = "nvptx64-nvidia-cuda", nvvm.NVVM().data_layout
    nvvm.add_ir_version(module)
    return module


def linked_ir(staged: Staged, on_gpu: bool) -> list[str]:
    """The IR of a staged function, then that of everything it calls."""
    libraries = dict.fromkeys(staged.libraries)
    if not on_gpu:
        return [str(staged.function.module), *(library.get_llvm_str() for library in libraries)]
    modules = dict.fromkeys(module for library in libraries for module in library.modules)
    for module in modules:
        for function in module.functions:
            if not function.is_declaration and not function.linkage:
                function.linkage = "linkonce_odr"  # inlined and dropped, not exported
    return [str(module) for module in (staged.function.module, *modules)]


def kernel_ir(staged: Staged, name: str, threads: int, resident_blocks: int) -> list[str]:
    """Wraps a staged function in a CUDA entry point."""
    word, module = ir.IntType(64), staged.function.module
    staged.function.linkage = "internal"
    staged.function.attributes.add("alwaysinline")
    kernel = ir.Function(module, ir.FunctionType(ir.VoidType(), [word] * staged.argument_count), name)
    builder = ir.IRBuilder(kernel.append_basic_block())
    words = builder.alloca(ir.ArrayType(word, staged.argument_count))
    for k, argument in enumerate(kernel.args):
        builder.store(argument, builder.gep(words, [word(0), word(k)]))
    builder.call(staged.function, [builder.gep(words, [word(0), word(0)])])
    builder.ret_void()
    nvvm.set_cuda_kernel(kernel)
    nvvm.set_launch_bounds(kernel, (threads, resident_blocks))
    return linked_ir(staged, on_gpu=True)


def ir_to_ptx(modules: list[str], arch: int) -> str:
    ptx: bytes = nvvm.compile_ir(modules, arch=f"compute_{arch}", opt=3)
    return ptx.decode().rstrip("\0")


def ptx_to_cubin(ptx: str, arch: int) -> bytes:
    """Done here and not by the driver, which refuses PTX from a newer toolkit than its own."""
    from cuda.bindings import nvjitlink

    source, linker = ptx.encode(), nvjitlink.create(1, [f"-arch=sm_{arch}"])
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), "coopkit")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        return bytes(cubin)
    except nvjitlink.nvJitLinkError as error:
        log = bytearray(nvjitlink.get_error_log_size(linker))
        nvjitlink.get_error_log(linker, log)
        raise RuntimeError(f"a kernel could not be assembled for sm_{arch}: {log.decode().rstrip(chr(0))}") from error
    finally:
        nvjitlink.destroy(linker)


def optimised_ir(body: Callable[[Arguments], None], on_gpu: bool) -> str:
    """Stages `body` as a function named `probe`, and returns it as the optimiser leaves it."""
    with cpu_compiler_lock:
        modules = linked_ir(stage(new_module(on_gpu), "probe", OLDEST_ARCH if on_gpu else 0, body), on_gpu)
        module = binding.parse_assembly(modules[0])
        for text in modules[1:]:
            module.link_in(binding.parse_assembly(text))
        binding.initialize_native_target()
        machine = binding.Target.from_default_triple().create_target_machine()
        passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=2))
        passes.getModulePassManager().run(module, passes)
        return str(module.get_function("probe"))


@functools.cache
def cpu_name() -> str:
    return f"{binding.get_host_cpu_name()} {binding.get_host_cpu_features().flatten()} {numba.config.CPU_NAME}"


def compile_for_cpu(name: str, body: Callable[[Arguments], Any]) -> tuple[str, Any]:
    """A symbol and the machine code of a staged function, as plain data."""
    name = f"{name}_{uuid.uuid4().hex}"  # all loaded code shares one table of symbols
    with cpu_compiler_lock:
        staged = stage(new_module(on_gpu=False), name, 0, body)
        library = cpu_target.target_context.codegen().create_library(name)
        library.enable_object_caching()
        library.add_ir_module(staged.function.module)
        for linked in dict.fromkeys(staged.libraries):
            library.add_linking_library(linked)
        library.finalize()
        return name, library.serialize_using_object_code()


def load_for_cpu(name: str, code: Any) -> int:
    """The address of the function that `compile_for_cpu` made. It stays loaded for the life of the process."""
    with cpu_compiler_lock:
        return cpu_target.target_context.codegen().unserialize_library(code).get_pointer_to_function(name)
