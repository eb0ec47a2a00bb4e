"""The machine's functions and variables. All that they take, give and hold is 64-bit integers."""

from __future__ import annotations

import ctypes
import functools
import inspect
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir

from ..._compiler.cache import cached
from ..._dtypes import int64
from ..._stage import Int, Memory, Value, as_value, emitter, emitting

WORD = ir.IntType(64)
PREFIX = "coopkit_emulator_"
_routines: list[Routine] = []
_variables: list[Variable] = []


@contextmanager
def defining(function: ir.Function) -> Iterator[ir.IRBuilder]:
    builder = ir.IRBuilder(function.append_basic_block("entry"))
    start = function.append_basic_block("start")
    builder.branch(start)
    builder.position_at_end(start)
    with emitting(builder, 0):
        yield builder


class Routine:
    """A decorator. Staged code, the machine's or a kernel's, calls the function, and Python calls its `host`."""

    host: Callable[..., int]

    def __init__(self, body: Callable[..., Int]) -> None:
        self.name, self._body = PREFIX + body.__name__, body
        self.arity = len(inspect.signature(body).parameters)
        _routines.append(self)

    def __call__(self, *arguments: Int) -> Value:
        return Value(emitter().call(self.name, WORD, [as_value(each, int64).llvm for each in arguments]), int64)

    @property
    def address(self) -> Value:
        builder = emitter().builder
        return Value(builder.ptrtoint(builder.module.globals[self.name], WORD), int64)

    def define(self, function: ir.Function) -> None:
        with defining(function) as builder:
            result = self._body(*(Value(each, int64) for each in function.args))
            builder.ret(as_value(0 if result is None else result, int64).llvm)


class Variable:
    """A number, or an array of them. Python reads and writes it as `host`."""

    host: Any

    def __init__(self, count: int = 1) -> None:
        self.name, self.count = f"{PREFIX}variable_{len(_variables)}", count
        _variables.append(self)

    @property
    def _memory(self) -> Memory:
        builder = emitter().builder
        return Memory(builder.bitcast(builder.module.globals[self.name], WORD.as_pointer()), int64)

    def __getitem__(self, index: Int) -> Value:
        return self._memory.load(index)

    def __setitem__(self, index: Int, value: Int) -> None:
        self._memory.store(index, value)

    def address(self, index: Int = 0) -> Value:
        return self._memory.offset(index).address

    @property
    def value(self) -> Any:
        return self[0]

    @value.setter
    def value(self, new: Int) -> None:
        self[0] = new


def target_machine(optimisation: int = 0) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    return binding.Target.from_default_triple().create_target_machine(opt=optimisation, jit=True)


def load_object(code: bytes) -> Any:
    """An engine, which owns the loaded code."""
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), target_machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def compile_routines(assembly: str, machine: Any) -> bytes:
    module = ir.Module()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for variable in _variables:
        kind = ir.ArrayType(WORD, variable.count)
        ir.GlobalVariable(module, kind, variable.name).initializer = kind(None)
    functions = [ir.Function(module, ir.FunctionType(WORD, [WORD] * each.arity), each.name) for each in _routines]
    for routine, function in zip(_routines, functions):
        routine.define(function)
    parsed = binding.parse_assembly(
        "\n".join([str(module), *(f'module asm "{line}"' for line in assembly.splitlines())])
    )
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = tuning.loop_vectorization = False  # they would double the time that this takes
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(parsed, passes)
    return bytes(machine.emit_object(parsed))


@functools.cache
def load_routines(assembly: str) -> Any:
    """Makes every routine and variable known to Python, and the routines to the kernels that are loaded later."""
    binding.load_library_permanently("libm.so.6")
    key = f"emulator {platform.machine()}"
    engine = load_object(cached(key, lambda: compile_routines(assembly, target_machine(2))))
    for routine in _routines:
        address = engine.get_function_address(routine.name)
        binding.add_symbol(routine.name, address)
        routine.host = ctypes.PYFUNCTYPE(*[ctypes.c_int64] * (1 + routine.arity))(address)
    for variable in _variables:
        variable.host = (ctypes.c_int64 * variable.count).from_address(engine.get_global_value_address(variable.name))
    return engine
