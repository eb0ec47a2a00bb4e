"""Numba's functions called from staged code, on either back end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding, ir
from numba.core.compiler_lock import global_compiler_lock

from .._dtypes import int32
from .._stage import Value, emitter, where
from .._stage.emitter import NO_BACK_END
from .._stage.function import Arguments, stage
from .cpu_code import collectable
from .kinds import from_numba, to_numba, to_numba_as
from .modules import Linked, parsed, text_of
from .primitive import ArrayValue
from .runtime_types import packed
from .small_arrays.kinds import holds_small


def declared_signatures(function: Any) -> tuple[Any, ...]:
    """Those given to the decorator of a jitted function, which then takes no others."""
    is_fixed = not getattr(function, "_can_compile", True)
    return tuple(compiled.signature for compiled in function.overloads.values()) if is_fixed else ()


def restrict(jitted: Any, signatures: tuple[Any, ...]) -> None:
    """The reverse of `declared_signatures`."""
    for signature in signatures:
        jitted.compile(signature)
    if signatures:
        jitted.disable_compile()


def compile_function(jitted: Any, argument_types: tuple[Any, ...]) -> Any:
    """Numba's compile result for one set of argument types."""
    if argument_types not in jitted.overloads:
        jitted.compile(argument_types)
    return jitted.overloads[argument_types]


def _operand(context: Any, argument: Any, kind: Any) -> ir.Value:
    if isinstance(argument, ArrayValue):
        return emitter().builder.bitcast(argument.data, context.get_value_type(kind))
    if holds_small(kind):
        return to_numba_as(iter(argument if isinstance(argument, tuple) else (argument,)), kind)
    return to_numba(argument)


def call_compiled(compiled: Any, arguments: Sequence[Any]) -> tuple[Any, Value]:
    """Calls a compile result from staged code. Gives its result, and a status that is positive if it failed.

    An array is passed as a pointer to its first item.
    """
    caller, signature = emitter(), compiled.signature
    caller.libraries.append(compiled.library)
    context = compiled.target_context
    convention, function = context.call_conv, context.declare_function(caller.builder.module, compiled.fndesc)
    kinds = signature.args[len(signature.args) - len(arguments) :]
    operands = [_operand(context, *each) for each in zip(arguments, kinds)]
    if len(signature.args) > len(arguments):  # its `self` carries the ring's `runtime` values
        operands.insert(0, packed(caller.runtime, signature.args[0].kinds))
    status, result = convention.call_function(caller.builder, function, signature.return_type, signature.args, operands)
    code = Value(status.code, int32)
    # Only code that Numba compiles in its own way returns a negative status.
    return from_numba(result, signature.return_type), where(code < 0, 1, code)


def optimised_ir(body: Callable[[Arguments], None]) -> str:
    """Stages `body` as a function named `probe`, and returns it as the optimiser leaves it."""
    with global_compiler_lock:
        staged = stage(ir.Module(), "probe", NO_BACK_END, body)
        module = parsed([text_of(staged.function.module), *Linked(staged.libraries).texts])
        binding.initialize_native_target()
        machine = binding.Target.from_default_triple().create_target_machine()
        passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=2))
        collectable(passes.getModulePassManager()).run(module, passes)
        return str(module.get_function("probe"))
