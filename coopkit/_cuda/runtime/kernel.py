"""From a staged function to a kernel loaded on a device, by way of the disk cache."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING

from llvmlite import ir

from ..._compiler import gpu_compiler, toolkit
from ..._compiler.cache import cached, remembered, stored
from ..._compiler.collector import collector_paused
from ..._compiler.gpu_code import approximate, kernel_ir
from ..._coop.ptx import instruction
from ..._ring import StagedRing
from ..._stage import emitter
from ..._stage.function import Arguments, stage
from ..._stage.records import Form, compiled_in, unflatten
from ..grid.memory import Global
from ..tuning import Tuning
from .launcher import Function

if TYPE_CHECKING:
    from .driver import Device

_ROOMY_STATE_WORDS = 2


def wait_for_earlier_kernels() -> None:
    """From sm_90 on, a kernel may be launched while the one before it still runs, and so may the next."""
    if emitter().arch >= 90:
        instruction("griddepcontrol.wait;", ())
        instruction("griddepcontrol.launch_dependents;", ())


class Kernel:
    """`define(tune, arguments)` is the kernel's body. It is compiled for each tuning and form of its record."""

    def __init__(self, define: Callable[..., None], waits_itself: bool = False) -> None:
        self.name = define.__name__
        self._define = define
        self._waits_itself = waits_itself

    def ir(self, arch: int, tune: Tuning, form: Form) -> tuple[list[str], int]:
        """The kernel's LLVM modules, and how many arguments it takes."""

        def body(arguments: Arguments) -> None:
            if not self._waits_itself:
                wait_for_earlier_kernels()
            self._define(tune, unflatten(form, arguments))

        staged = stage(ir.Module(), f"{self.name}_body", arch, body, Global)
        # A cap that suits small states would push large ones out to local memory.
        rings = [each for each in compiled_in(form) if isinstance(each, StagedRing)]
        is_capped = tune.is_capped or all(each.words <= _ROOMY_STATE_WORDS for each in rings)
        modules = kernel_ir(staged, self.name, arch, tune.threads, tune.resident if is_capped else 1)
        is_approximate = bool(rings) and all(each.fastmath for each in rings)
        return list(map(approximate, modules)) if is_approximate else modules, staged.argument_count

    @remembered
    def start_compiling(self, arch: int, tune: Tuning, form: Form) -> Future[tuple[bytes, int]]:
        """The cubin and its number of arguments. NVIDIA's compilers release the GIL, so each kernel gets a thread."""
        key, job = f"{self.name} {arch} {tune} {form} {toolkit()}", Future[tuple[bytes, int]]()
        if found := stored(key):
            job.set_result(found[0])
            return job
        with collector_paused():
            compiler, (modules, count) = gpu_compiler(), self.ir(arch, tune, form)

        def finish() -> None:
            try:
                job.set_result(
                    cached(key, lambda: (compiler.ptx_to_cubin(compiler.ir_to_ptx(modules, arch), arch), count))
                )
            except BaseException as error:
                job.set_exception(error)

        # Not an executor, which takes no work once the main thread has ended.
        threading.Thread(target=finish, name=f"coopkit compiles {self.name}", daemon=False).start()
        return job

    def compile(self, arch: int, tune: Tuning, form: Form) -> tuple[bytes, int]:
        return self.start_compiling(arch, tune, form).result()

    @remembered
    def load(self, device: Device, tune: Tuning, form: Form) -> Function:
        return device.load(self, tune, form)


def kernel_that_waits_itself(define: Callable[..., None]) -> Kernel:
    """For a kernel with work to do before it calls `wait_for_earlier_kernels`."""
    return Kernel(define, waits_itself=True)
