"""The steps from a kernel's LLVM modules to an object file for the host."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import binding

from .._machine import memory
from .._machine.routines import target_machine
from .accesses import check_accesses
from .linking import with_stand_ins
from .listing import Function, size_of
from .loops import watch_loops
from .variables import place_variables, refuse_huge_local_arrays

ENTRY = "emulated.entry"
_MEMSET = "llvm.memset.p0.i64"  # LLVM declares it by itself

# Each pattern starts with plain text, which `re` finds many times as fast as it does the start of a line.
_FOR_NVVM_ALONE = re.compile(
    r'\n(?:target triple|!|@"llvm\.used|@"_ZN08NumbaEnv|(?:  call|declare) void @"llvm\.dbg).*'
)
_METADATA = re.compile(r", ![a-z.]+ !\d+"), re.compile(r" !dbg !\d+")  # of an instruction, and of a function
_INDEX_MARK = re.compile(r"\n  ; index (\S+) of (\S+) at (.*)")
_CLEARED_ARRAY = re.compile(r'store (\[.*\]) zeroinitializer, \1\* (%"_cudapy_lmem[^"]*")')
_FUNCTION = re.compile(r"(\ndefine .*\n)((?:[^}\n].*\n|\n)*)}")
_SPACE = re.compile(r" addrspace\(\d\)")


class Compiled(NamedTuple):
    code: bytes
    argument_count: int
    variables: list[tuple[int, bool, bool]]  # the size of each, and whether it is shared and whether writable
    index_sites: list[str]


def _parse(text: str, sites: list[str]) -> Any:
    def check_index(mark: re.Match[str]) -> str:
        sites.append(mark[3])
        return f"\ncall void @{memory.check_index.name}(i64 {mark[1]}, i64 {mark[2]}, i64 {len(sites) - 1})"

    for pattern in (_FOR_NVVM_ALONE, *_METADATA):
        text = pattern.sub("", text)
    text = _INDEX_MARK.sub(check_index, text)
    # Numba clears a local array with one store, which LLVM would take apart into one for each item.
    text = _CLEARED_ARRAY.sub(lambda m: f"call void @{_MEMSET}(ptr {m[2]}, i8 0, i64 {size_of(m[1])}, i1 false)", text)
    text = text.replace("llvm.minnum", "llvm.minimum").replace("llvm.maxnum", "llvm.maximum")  # PTX orders the zeros
    text = text.replace('@"llvm.nvvm.', '@"nvvm.')  # or LLVM would bring them up to date
    text = text.replace("define linkonce_odr", "define weak_odr")  # or it would be dropped before its caller came
    return binding.parse_assembly(f"{text}\ndeclare void @{memory.check_index.name}(i64, i64, i64)")


def _free_from_memory(module: Any, machine: Any) -> None:
    """What is left in memory after this is a real array or close to one, and a loop carries the rest in values."""
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=0))
    inliner = binding.create_new_module_pass_manager()
    inliner.add_always_inliner_pass()  # our own kernels hand their arguments to their bodies in an array
    inliner.run(module, builder)
    for function in module.functions:
        if not function.is_declaration:
            passes = binding.create_new_function_pass_manager()
            passes.add_sroa_pass()
            for _ in range(2 if function.name.startswith("_Z") else 0):  # Numba keeps pointers to counters in structs
                passes.add_instruction_combine_pass()
                passes.add_sroa_pass()
            passes.add_instruction_namer_pass()
            passes.run(function, builder)


def _instrument(found: re.Match[str]) -> str:
    function = Function(found[2])
    check_accesses(function)
    watch_loops(function)
    return f"{found[1]}{function}}}"


def _entry(name: str, kinds: list[str], has_status: bool) -> str:
    """Calls the kernel with arguments that are a word each. One with a status first takes a slot for its result."""
    lines, operands = [f"define i64 @{ENTRY}(ptr %words) {{", "%result = alloca i64"], ["ptr %result"] * has_status
    for k, kind in enumerate(kinds):
        lines += [f"%word.{k} = getelementptr i64, ptr %words, i32 {k}", f"%argument.{k} = load {kind}, ptr %word.{k}"]
        operands.append(f"{kind} %argument.{k}")
    call = f'@"{name}"({", ".join(operands)})'
    if has_status:
        return "\n".join([*lines, f"%status = call i32 {call}", "%wide = sext i32 %status to i64", "ret i64 %wide }"])
    return "\n".join([*lines, f"call void {call}", "ret i64 0 }"])


def compile_for_host(modules: Sequence[str], name: str, has_status: bool = False) -> tuple[Any, ...]:
    """The fields of a `Compiled`, as plain data. `has_status` is for a function in Numba's calling convention."""
    machine, sites = target_machine(), list[str]()
    module, *others = [_parse(text, sites) for text in modules]
    for other in others:
        module.link_in(other)
    module.data_layout = str(machine.target_data)
    kinds = [str(argument.type) for argument in module.get_function(name).arguments][has_status:]
    _free_from_memory(module, machine)
    text = str(module)
    refuse_huge_local_arrays(text, machine)
    text, variables = place_variables(module, _FUNCTION.sub(_instrument, text), machine)
    text, definitions = with_stand_ins(_SPACE.sub("", text).replace("addrspacecast", "bitcast"))
    module = binding.parse_assembly(f"{text}\n{_entry(name, kinds, has_status)}")
    module.link_in(binding.parse_assembly(definitions))
    module.verify()
    return machine.emit_object(module), len(kinds), variables, sites
