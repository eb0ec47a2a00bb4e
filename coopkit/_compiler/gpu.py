"""numba-cuda's compiler, NVVM and nvJitLink. Reach this through `target`, which explains a failed import."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from llvmlite import ir
from numba import cuda
from numba.cuda import cgutils, extending
from numba.cuda import dispatcher as cuda_dispatcher
from numba.cuda.core.compiler_lock import global_compiler_lock as cuda_compiler_lock
from numba.cuda.core.targetconfig import ConfigStack
from numba.cuda.cudadrv import nvvm

from .._dtypes import DType
from .._stage.function import Staged
from .gpu_extremes import with_short_extremes
from .targets import OLDEST_ARCH

Intrinsic = extending._Intrinsic
_GLOBAL_SPACE = 1


def half_type(dtype: DType) -> Any:
    return getattr(cuda.types, dtype.name)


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


def compile_signature(jitted: Any, arguments: tuple[Any, ...], result: Any = None) -> None:
    with _without_asking_the_device():
        jitted.compile_device(arguments, result)


def declare(compiled: Any, module: ir.Module) -> tuple[Any, ir.Function]:
    """The calling convention of a compile result, and its declaration in `module`."""
    return compiled.fndesc.call_conv, compiled.fndesc.declare_function(module)


def arch_being_compiled() -> int:
    major, minor = ConfigStack().top().compute_capability[:2]
    return int(10 * major + minor)


def global_variable(module: ir.Module, name: str, initial: ir.Constant | bytes) -> ir.GlobalVariable:
    """A new variable in the device's global memory."""
    value = cgutils.make_bytearray(initial) if isinstance(initial, bytes) else initial
    variable = cgutils.add_global_variable(module, value.type, name, _GLOBAL_SPACE)
    variable.initializer, variable.linkage = value, "internal"
    return variable


def new_module() -> ir.Module:
    module = ir.Module("coopkit")
    module.triple, module.data_layout = "nvptx64-nvidia-cuda", nvvm.NVVM().data_layout
    nvvm.add_ir_version(module)
    return module


def linked_ir(staged: Staged) -> list[str]:
    """The IR of a staged function, then that of everything it calls."""
    modules = dict.fromkeys(module for library in staged.libraries for module in library.modules)
    for module in modules:
        for function in module.functions:
            if not function.is_declaration and not function.linkage:
                function.linkage = "linkonce_odr"  # inlined and dropped, not exported
    return [str(module) for module in (staged.function.module, *modules)]


unoptimised_ir = linked_ir  # nothing is optimised before NVVM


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
    return linked_ir(staged)


def ir_to_ptx(modules: list[str], arch: int) -> str:
    ptx: bytes = nvvm.compile_ir([with_short_extremes(each, arch) for each in modules], arch=f"compute_{arch}", opt=3)
    return ptx.decode().rstrip("\0")


def nvvm_release() -> tuple[int, int]:
    """The toolkit that NVVM came from. Only the header of its output tells."""
    major, minor = re.findall(r"release (\d+)\.(\d+)", ir_to_ptx([str(new_module())], OLDEST_ARCH))[0]
    return int(major), int(minor)


def _link(ptx: str, arch: int, flags: tuple[str, ...]) -> tuple[bytes | None, str]:
    """Not `cuda.core.Linker`, which in cuda-core 0.5 needs a driver."""
    from cuda.bindings import nvjitlink

    def fetch(size: Callable[[int], int], get: Callable[[int, bytearray], None]) -> bytes:
        contents = bytearray(size(linker))
        if contents:
            get(linker, contents)
        return bytes(contents)

    source = ptx.encode()
    try:
        linker = nvjitlink.create(1 + len(flags), [f"-arch=sm_{arch}", *flags])
    except nvjitlink.nvJitLinkError as error:
        return None, str(error)
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), "coopkit")
        nvjitlink.complete(linker)
        cubin = fetch(nvjitlink.get_linked_cubin_size, nvjitlink.get_linked_cubin)
        log = fetch(nvjitlink.get_info_log_size, nvjitlink.get_info_log)
    except nvjitlink.nvJitLinkError:
        cubin, log = None, fetch(nvjitlink.get_error_log_size, nvjitlink.get_error_log)
    finally:
        nvjitlink.destroy(linker)
    return cubin, log.decode().strip("\0\n ")


def assemble(ptx: str, arch: int, *flags: str) -> tuple[bytes, str]:
    """The cubin, and nvJitLink's log."""
    cubin, log = _link(ptx, arch, flags)
    # torch pins nvJitLink but not NVVM, which marks its output with its own version whatever the code uses. A lower
    # mark changes no instruction's meaning, and the assembler still refuses any instruction that is newer than it.
    if cubin is None and (newest := re.search(r"Unsupported \.version .*current version is '([\d.]+)'", log)):
        cubin, log = _link(re.sub(r"(?m)^\.version .*", f".version {newest[1]}", ptx, count=1), arch, flags)
    if cubin is None:
        advice = "If the CUDA toolkit's parts are too old or do not match, `python -m coopkit` says what to install."
        raise RuntimeError(f"a kernel could not be assembled for sm_{arch}: {log}\n{advice}")
    return cubin, log


def ptx_to_cubin(ptx: str, arch: int) -> bytes:
    """Done here and not by the driver, which refuses PTX from a newer toolkit than its own."""
    return assemble(ptx, arch)[0]
