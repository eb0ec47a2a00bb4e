"""What a kernel takes from a multiprocessor. Only the assembler knows: PTX has as many registers as it likes."""

import re
from typing import NamedTuple

from coopkit._compiler import gpu as gpu_compiler
from coopkit._compiler.cache import cached
from coopkit._compiler.modules import renumbered
from coopkit._compiler.toolkit import toolkit


class Resources(NamedTuple):
    """All but the registers are in bytes. `stack` is all of a thread's local memory, spilled registers included."""

    registers: int
    spills: int
    stack: int
    shared: int


def ptx_of(entry, arch):
    """`entry` is a kernel, its tuning and its options, as in the catalogue."""
    kernel, *options = entry
    key = f"PTX {kernel.name} {arch} {options} {toolkit()}"

    def build():
        modules = kernel.ir(arch, *options)[0]
        return cached(
            f"PTX {arch} {toolkit()} {renumbered(modules)}",
            lambda: gpu_compiler.ir_to_ptx(modules, arch),
            ("_compiler",),
        )

    return cached(key, build)


def resources_of_ptx(ptx, arch):
    def log():
        cubin, text = gpu_compiler.assemble(ptx, arch, "-Xptxas=-v", "-no-cache")  # its own cache keeps no log
        assert cubin.startswith(b"\x7fELF")
        return text

    text = cached(f"assembler's log {arch} {toolkit()} {ptx}", log, ("_compiler",))

    def largest(pattern, **default):
        return max(map(int, re.findall(pattern, text)), **default)

    return Resources(
        largest(r"Used (\d+) registers"),
        largest(r"(\d+) bytes spill stores"),
        largest(r"(\d+) bytes stack frame"),
        largest(r"(\d+) bytes smem", default=0),
    )


def resources_of(entry, arch):
    return resources_of_ptx(ptx_of(entry, arch), arch)
