"""NVVM and nvJitLink. Reach this through `gpu_compiler`, which explains a failed import."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from cuda.bindings import nvjitlink, nvvm
from cuda.pathfinder import find_bitcode_lib, load_nvidia_dynamic_lib

from .gpu_code import OLDEST_ARCH, for_gpu


def parts() -> list[str]:
    """The files of NVVM, of its mathematical library and of nvJitLink."""
    nvvm_path, linker_path = (load_nvidia_dynamic_lib(name).abs_path for name in ("nvvm", "nvJitLink"))
    return [str(nvvm_path), find_bitcode_lib("device"), str(linker_path)]


@functools.cache
def _libdevice() -> bytes:
    return Path(find_bitcode_lib("device")).read_bytes()


def _fetch(handle: int, size: Callable[[int], int], get: Callable[[int, bytearray], None]) -> bytes:
    contents = bytearray(size(handle))
    if contents:
        get(handle, contents)
    return bytes(contents)


def compile_ir(modules: Sequence[str], arch: int, *flags: str) -> bytes:
    program, options = nvvm.create_program(), [f"-arch=compute_{arch}", "-opt=3", *flags]
    try:
        for module in map(str.encode, modules):
            nvvm.add_module_to_program(program, module, len(module), "coopkit")
        if any('@"__nv_' in module for module in modules):
            nvvm.lazy_add_module_to_program(program, _libdevice(), len(_libdevice()), "libdevice")
        nvvm.compile_program(program, len(options), options)
        return _fetch(program, nvvm.get_compiled_result_size, nvvm.get_compiled_result)
    except nvvm.nvvmError as error:
        log = _fetch(program, nvvm.get_program_log_size, nvvm.get_program_log).decode().strip("\0\n ")
        raise RuntimeError(f"NVVM could not compile a kernel for sm_{arch}: {log or error}") from None
    finally:
        nvvm.destroy_program(program)


def ir_to_ptx(modules: Sequence[str], arch: int) -> str:
    return compile_ir(modules, arch).decode().rstrip("\0")


def nvvm_release() -> tuple[int, int]:
    """The toolkit that NVVM came from. Only the header of its output tells."""
    major, minor = re.findall(r"release (\d+)\.(\d+)", ir_to_ptx(for_gpu([""], OLDEST_ARCH), OLDEST_ARCH))[0]
    return int(major), int(minor)


def _link(ptx: str, arch: int, flags: tuple[str, ...]) -> tuple[bytes | None, str]:
    """Not `cuda.core.Linker`, which in cuda-core 0.5 needs a driver."""
    source = ptx.encode()
    try:
        linker = nvjitlink.create(1 + len(flags), [f"-arch=sm_{arch}", *flags])
    except nvjitlink.nvJitLinkError as error:
        return None, str(error)
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), "coopkit")
        nvjitlink.complete(linker)
        cubin = _fetch(linker, nvjitlink.get_linked_cubin_size, nvjitlink.get_linked_cubin)
        log = _fetch(linker, nvjitlink.get_info_log_size, nvjitlink.get_info_log)
    except nvjitlink.nvJitLinkError:
        cubin, log = None, _fetch(linker, nvjitlink.get_error_log_size, nvjitlink.get_error_log)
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
