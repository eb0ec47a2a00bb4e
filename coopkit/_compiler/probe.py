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
from .._stage.emitter import NO_BACK_END
from .._stage.values import llvm_type
from .labels import with_labels_kept
from .modules import Linked, parsed, text_of

# This replaces the function of its name, which returns a second result through memory.
_PARTS = """
define {real} @numba_frexp{f}({real} %x, ptr %out) {{
  %exponent = call i32 @numba_exponent{f}({real} %x)
  store i32 %exponent, ptr %out
  %mantissa = call {real} @numba_mantissa{f}({real} %x)
  ret {real} %mantissa
}}
declare i32 @numba_exponent{f}({real})
declare {real} @numba_mantissa{f}({real})"""
_STAND_INS = _PARTS.format(real="float", f="f") + _PARTS.format(real="double", f="")
_COUNTS_REFERENCES = re.compile(r'(?m)^.*call void @"?NRT_(in|de)cref.*$')
_ENTERS_TRY = re.compile(r'store i64 %\S+, (?:i64\*|ptr) %"?try_state')
_RETURNS_FAILURE = re.compile(r"(?m)^  ret i32 (?:[1-9]\d*|-1)$")


def _ending_at_failures(text: str) -> str:
    """A failure returns through every caller, each of which would then choose between a result and a dummy."""

    def changed(function: re.Match[str]) -> str:
        return _RETURNS_FAILURE.sub("  call void @failure()\n  unreachable", function[0])

    return re.sub(r'(?ms)^define [^\n@]*@"?_ZN.*?^}', changed, text) + "\ndeclare void @failure()"


def probe(dtypes: Sequence[DType], body: Callable[..., tuple[State, Value]]) -> tuple[Any, State]:
    """A module with the function `probe`, and the staged results.

    `body` takes values of `dtypes`, which are named %in0 and so on, and gives results and a failure code. The function
    passes the results to `result`, and ends in `unreachable` wherever it fails.
    """
    with global_compiler_lock:
        signature = ir.FunctionType(ir.VoidType(), [llvm_type(each) for each in dtypes])
        function = ir.Function(ir.Module(), signature, "probe")
        for k, argument in enumerate(function.args):
            argument.name = f"in{k}"
        builder = ir.IRBuilder(function.append_basic_block("entry"))
        with emitting(builder, NO_BACK_END) as staging:
            results, code = body(*map(Value, function.args, dtypes))
            with builder.if_then((code != 0).llvm):
                emitter().call("failure", ir.VoidType(), [])
                builder.unreachable()
            emitter().call("result", ir.VoidType(), [each.llvm for each in results])
            builder.ret_void()
        called = [with_labels_kept(_COUNTS_REFERENCES.sub("", text)) for text in Linked(staging.libraries).texts]
        if not any(map(_ENTERS_TRY.search, called)):
            called = [_ending_at_failures(text) for text in called]
        module = parsed([text_of(function.module), _STAND_INS, *called])
        _flatten(module)
        return module, results


def _flatten(module: Any) -> None:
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
