"""Where staged code goes: the function being built, and the machine it is for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from llvmlite import ir

NO_BACK_END = -1  # the `arch` of code that suits both, or that is only analysed


@dataclass
class Emitter:
    builder: ir.IRBuilder
    arch: int  # 90 for sm_90; 0 for the CPU
    libraries: list[Any] = field(default_factory=list)  # Numba's code for the ring functions called so far
    runtime: tuple[Any, ...] = ()  # the values of the ring's `runtime` attributes
    epilogue: list[Callable[[], None]] = field(default_factory=list)  # emitted after the function's body

    @property
    def on_gpu(self) -> bool:
        return self.arch > 0

    def call(self, name: str, result: ir.Type, operands: Sequence[ir.Value]) -> ir.Value:
        """Calls an LLVM intrinsic or an external function."""
        module = self.builder.module
        function = module.globals.get(name)
        if function is None:
            function = ir.Function(module, ir.FunctionType(result, [operand.type for operand in operands]), name)
        return self.builder.call(function, operands)

    def assembly(self, text: str, result: ir.Type, constraints: str, operands: Sequence[ir.Value]) -> ir.Value:
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        # Without `convergent` the optimiser may copy a shuffle or a barrier into both arms of a branch.
        code = ir.InlineAsm(signature, text, constraints, side_effect=True)
        return self.builder.call(code, operands, attrs=("convergent",))


_current: ContextVar[Emitter] = ContextVar("emitter")


def emitter() -> Emitter:
    return _current.get()


@contextmanager
def emitting(builder: ir.IRBuilder, arch: int) -> Iterator[Emitter]:
    token = _current.set(Emitter(builder, arch))
    try:
        yield _current.get()
    finally:
        _current.reset(token)
