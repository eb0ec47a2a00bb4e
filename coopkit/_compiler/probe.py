"""A member's code as one LLVM function, with its helpers inlined and its variables in registers.

Nothing else is optimised. An optimiser keeps values, but not slopes: after `if a == 1` it may write 1 for `a`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding, ir
from numba.core.compiler_lock import global_compiler_lock

from .._dtypes import DType
from .._stage import State, Value, emitter, emitting
from .._stage.function import Staged
from .._stage.values import llvm_type
from .labels import with_labels_kept
from .targets import OLDEST_ARCH, target

# These replace the functions of their names, which return a second result through memory.
_PARTS = """
define {real} @{prefix}frexp{f}({real} %x, ptr %out) {{
  %exponent = call i32 @{prefix}exponent{f}({real} %x)
  store i32 %exponent, ptr %out
  %mantissa = call {real} @{prefix}mantissa{f}({real} %x)
  ret {real} %mantissa
}}
define {real} @{prefix}modf{f}({real} %x, ptr %out) {{
  %whole = call {real} @llvm.trunc.f{bits}({real} %x)
  store {real} %whole, ptr %out
  %fraction = call {real} @{prefix}fraction{f}({real} %x)
  ret {real} %fraction
}}
declare i32 @{prefix}exponent{f}({real})
declare {real} @{prefix}mantissa{f}({real})
declare {real} @{prefix}fraction{f}({real})"""
_STAND_INS = "".join(
    _PARTS.format(real=real, bits=bits, f=f, prefix=prefix)
    for real, bits, f in (("float", 32, "f"), ("double", 64, ""))
    for prefix in ("numba_", "__nv_")
)
_COUNTS_REFERENCES = re.compile(r'(?m)^.*call void @"?NRT_(in|de)cref.*$')
_ENTERS_TRY = re.compile(r'store i64 %\S+, (?:i64\*|ptr) %"?try_state')
_RETURNS_FAILURE = re.compile(r"(?m)^  ret i32 (?:[1-9]\d*|-1)$")


def _ending_at_failures(text: str) -> str:
    """A failure returns through every caller, each of which would then choose between a result and a dummy."""

    def changed(function: re.Match[str]) -> str:
        return _RETURNS_FAILURE.sub("  call void @failure()\n  unreachable", function[0])

    return re.sub(r'(?ms)^define [^\n@]*@"?_ZN.*?^}', changed, text) + "\ndeclare void @failure()"


def probe(dtypes: Sequence[DType], body: Callable[..., tuple[State, Value]], on_gpu: bool) -> tuple[Any, State]:
    """A module with the function `probe`, and the staged results.

    `body` takes values of `dtypes`, which are named %in0 and so on, and gives results and a failure code. The function
    passes the results to `result`, and ends in `unreachable` wherever it fails.
    """
    with global_compiler_lock:
        signature = ir.FunctionType(ir.VoidType(), [llvm_type(each) for each in dtypes])
        function = ir.Function(target(on_gpu).new_module(), signature, "probe")
        for k, argument in enumerate(function.args):
            argument.name = f"in{k}"
        builder = ir.IRBuilder(function.append_basic_block("entry"))
        with emitting(builder, OLDEST_ARCH if on_gpu else 0) as staging:
            results, code = body(*map(Value, function.args, dtypes))
            with builder.if_then((code != 0).llvm):
                emitter().call("failure", ir.VoidType(), [])
                builder.unreachable()
            emitter().call("result", ir.VoidType(), [each.llvm for each in results])
            builder.ret_void()
        own, *called = target(on_gpu).unoptimised_ir(Staged(function, 0, staging.libraries, None))
        called = [with_labels_kept(_COUNTS_REFERENCES.sub("", text)) for text in called]
        if not any(map(_ENTERS_TRY.search, called)):
            called = [_ending_at_failures(text) for text in called]
        module = binding.parse_assembly(own)
        stand_ins = binding.parse_assembly(_STAND_INS)
        stand_ins.triple, stand_ins.data_layout = module.triple, module.data_layout
        for each in (stand_ins, *map(binding.parse_assembly, called)):
            module.link_in(each)
        _flatten(module)
        return module, results


def _flatten(module: Any) -> None:
    for function in module.functions:
        if not function.is_declaration and not any(b"noinline" in each for each in function.attributes):
            function.add_function_attribute("alwaysinline")
    binding.initialize_native_target()
    machine = binding.Target.from_default_triple().create_target_machine()
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=0))
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_always_inliner_pass()
    passes.run(module, builder)
    passes = binding.create_new_function_pass_manager()
    for _ in range(3):  # an iterator is a variable that points to another, which the next round frees
        passes.add_sroa_pass()
        passes.add_sccp_pass()
        passes.add_simplify_cfg_pass()
        passes.add_aggressive_dce_pass()
    passes.add_lcssa_pass()
    passes.run(module.get_function("probe"), builder)
