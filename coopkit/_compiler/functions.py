"""Numba's functions called from staged code, and staged code called from Numba's, on either back end."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core.compiler_lock import global_compiler_lock

from .._dtypes import int32
from .._stage import Value, emitter, emitting, where
from .._stage.function import Arguments, stage
from .cpu_code import collectable
from .kinds import from_numba, to_numba
from .runtime_types import packed
from .targets import OLDEST_ARCH, target


def compiler_for(on_gpu: bool) -> Any:
    """`target`, with an error that says why if it cannot compile."""
    if on_gpu and numba.config.ENABLE_CUDASIM:
        raise RuntimeError(
            "coopkit's GPU code cannot run under Numba's CUDA simulator; unset NUMBA_ENABLE_CUDASIM, or use host arrays"
        )
    return target(on_gpu)


def jit(function: Callable[..., Any], on_gpu: bool) -> Any:
    """A dispatcher that compiles `function` by the rules of `strict`."""
    compiler_for(on_gpu)
    return importlib.import_module(".gpu_jit" if on_gpu else ".cpu_jit", __package__).jit(function)


def declared_signatures(function: Any) -> tuple[Any, ...]:
    """Those given to the decorator of a jitted function, which then takes no others."""
    is_fixed = not getattr(function, "_can_compile", True)
    return tuple(compiled.signature for compiled in function.overloads.values()) if is_fixed else ()


def restrict(jitted: Any, signatures: tuple[Any, ...], on_gpu: bool) -> None:
    """The reverse of `declared_signatures`."""
    for signature in signatures:
        target(on_gpu).compile_signature(jitted, signature.args, signature.return_type)
    if signatures:
        jitted.disable_compile()


def compile_function(jitted: Any, argument_types: tuple[Any, ...], on_gpu: bool) -> Any:
    """Numba's compile result for one set of argument types."""
    if argument_types not in jitted.overloads:
        target(on_gpu).compile_signature(jitted, argument_types)
    return jitted.overloads[argument_types]


def call_compiled(compiled: Any, arguments: Sequence[Any]) -> tuple[Any, Value]:
    """Calls a compile result from staged code. Gives its result, and a status that is positive if it failed."""
    caller, signature = emitter(), compiled.signature
    caller.libraries.append(compiled.library)
    convention, function = target(caller.on_gpu).declare(compiled, caller.builder.module)
    operands = [to_numba(argument) for argument in arguments]
    if len(signature.args) > len(arguments):  # its `self` carries the ring's `runtime` values
        operands.insert(0, packed(caller.runtime, signature.args[0].kinds))
    status, result = convention.call_function(caller.builder, function, signature.return_type, signature.args, operands)
    code = Value(status.code, int32)
    # Only code that Numba compiles in its own way returns a negative status.
    return from_numba(result, signature.return_type), where(code < 0, 1, code)


def intrinsic(definition: Callable[..., Any], on_gpu: bool = True, prefer_literal: bool = False) -> Any:
    """Makes `definition`, which returns a signature and a `staged_codegen`, callable from compiled code."""
    made = compiler_for(on_gpu).Intrinsic(
        definition.__name__, definition, prefer_literal=prefer_literal, target="cuda" if on_gpu else "cpu"
    )
    made._register()
    return made


def staged_codegen(body: Callable[..., Any], on_gpu: bool = True) -> Callable[..., Any]:
    """`body(context, *arguments)` gets LLVM values, and returns one, staged values or None."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Sequence[ir.Value]) -> ir.Value:
        with emitting(builder, target(on_gpu).arch_being_compiled()) as caller:
            result = body(context, *arguments)
            context.add_linking_libs(caller.libraries)
            return context.get_dummy_value() if result is None else to_numba(result)

    return codegen


def optimised_ir(body: Callable[[Arguments], None], on_gpu: bool) -> str:
    """Stages `body` as a function named `probe`, and returns it as the optimiser leaves it."""
    with global_compiler_lock:
        staged = stage(target(on_gpu).new_module(), "probe", OLDEST_ARCH if on_gpu else 0, body)
        modules = target(on_gpu).linked_ir(staged)
        module = binding.parse_assembly(modules[0])
        for text in modules[1:]:
            module.link_in(binding.parse_assembly(text))
        for function in module.functions:
            if not function.is_declaration and not any(b"noinline" in each for each in function.attributes):
                function.add_function_attribute("alwaysinline")  # a proof must not depend on a helper's size
        binding.initialize_native_target()
        machine = binding.Target.from_default_triple().create_target_machine()
        passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=2))
        collectable(passes.getModulePassManager()).run(module, passes)
        return str(module.get_function("probe"))
