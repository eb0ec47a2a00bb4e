"""Coroutines. To switch, the registers that a call must keep go on one stack, and come off another."""

from __future__ import annotations

import contextlib
import functools
import mmap
import platform
import sys
from typing import NamedTuple

from llvmlite import ir

from ..._dtypes import int64
from ..._stage import Memory, Value, emitter
from .routines import PREFIX

STACK_BYTES = 1 << 20
_SWITCH = PREFIX + "switch"
_NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE, which Python names only from 3.13 on


class Processor(NamedTuple):
    switch: list[str]  # saves the stack pointer at its first argument, and takes the second for the new one
    frame_bytes: int  # of a coroutine that has not started, such that its stack is aligned once it has
    return_offset: int  # where the frame holds the address to go on from


_KEPT_X86 = ["rbp", "rbx", "r12", "r13", "r14", "r15"]
_KEPT_ARM = [f"x{k}, x{k + 1}" for k in range(19, 31, 2)] + [f"d{k}, d{k + 1}" for k in range(8, 16, 2)]
PROCESSORS = {
    "x86_64": Processor(
        [
            *(f"pushq %{name}" for name in _KEPT_X86),
            "movq %rsp, (%rdi)",
            "movq %rsi, %rsp",
            *(f"popq %{name}" for name in reversed(_KEPT_X86)),
            "retq",
        ],
        frame_bytes=64,
        return_offset=48,
    ),
    "aarch64": Processor(
        [
            "sub sp, sp, #160",
            *(f"stp {pair}, [sp, #{16 * k}]" for k, pair in enumerate(_KEPT_ARM)),
            "mov x2, sp",
            "str x2, [x0]",
            "mov sp, x1",
            *(f"ldp {pair}, [sp, #{16 * k}]" for k, pair in enumerate(_KEPT_ARM)),
            "add sp, sp, #160",
            "ret",
        ],
        frame_bytes=160,
        return_offset=88,  # that of x30
    ),
}


def _processor() -> Processor:
    if sys.platform != "linux" or platform.machine() not in PROCESSORS:
        raise NotImplementedError(f"the emulator needs Linux on {' or '.join(PROCESSORS)}, not {platform.platform()}")
    return PROCESSORS[platform.machine()]


def assembly() -> str:
    return "\n".join([".text", ".p2align 4", f".globl {_SWITCH}", f"{_SWITCH}:", *_processor().switch])


def switch(save_at: Value, stack_pointer: Value) -> None:
    emitter().call(_SWITCH, ir.VoidType(), [save_at.llvm, stack_pointer.llvm])


def new_coroutine(stack_top: Value, function: Value) -> Value:
    """The stack pointer to switch to in order to start `function`, which must never return."""
    frame = stack_top - _processor().frame_bytes
    Memory.at(frame + _processor().return_offset, int64).store(0, function)
    return frame


@functools.cache
def reserve(count: int) -> mmap.mmap:
    """Room for `count` stacks. Only the pages that get touched take memory, so long as they are small ones."""
    stacks = mmap.mmap(-1, count * STACK_BYTES, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    with contextlib.suppress(OSError):  # a system without huge pages
        stacks.madvise(mmap.MADV_NOHUGEPAGE)
    return stacks
