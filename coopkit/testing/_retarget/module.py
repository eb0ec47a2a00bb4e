"""The steps from a kernel's LLVM modules to an object file for the host."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import binding

from ..._compiler.user_kernels import RESHAPE
from ..._dtypes import DType
from ..._stage import Value
from .._machine import memory, threads
from .._machine.routines import PREFIX, target_machine
from . import halves, libdevice, nvvm, ptx
from .accesses import check_accesses
from .listing import NAME, Function, size_of, split_operands, type_of
from .loops import watch_loops
from .stand_ins import Unknown, define

ENTRY, VARIABLES, DYNAMIC_SHARED = "emulated.entry", "emulated.variables", "emulated.dynamic"
PADDING = 256  # after each shared array, so that an overrun does not land in the next
_MEMSET = "llvm.memset.p0.i64"  # LLVM declares it by itself
_MOST_LOCAL_BYTES = 512 << 10  # for each thread of a card

_FOR_NVVM_ALONE = re.compile(r'^(?:target |!|@"llvm\.used|@"_ZN08NumbaEnv|[^@\n]*@"llvm\.dbg).*', re.MULTILINE)
_METADATA = re.compile(r",? ![a-z]+ !\d+")
_INDEX_MARK = re.compile(r"^  ; index (\S+) of (\S+) at (.*)", re.MULTILINE)
_CLEARED_ARRAY = re.compile(r'store (\[.*\]) zeroinitializer, \1\* (%"_cudapy_lmem[^"]*")')
_FUNCTION = re.compile(r"^(define [^\n]*\n)(.*?)^}", re.MULTILINE | re.DOTALL)
_ASSEMBLY = re.compile(r'call (?:fast )?(\{[^}]*\}|\w+) asm (?:sideeffect )?"([^"]*)", "[^"]*"\((.*)\)')
_DECLARATION = re.compile(rf"^declare (.*?) @({NAME})\((.*)\)", re.MULTILINE)
_SHARED_ARRAY = re.compile(rf"^@({NAME}) = (\w+ )*addrspace\(3\) global .*?(?:, align (\d+))?$", re.MULTILINE)
_SPACE = re.compile(r" addrspace\(\d\)")


class Compiled(NamedTuple):
    code: bytes
    argument_count: int
    variables: list[tuple[int, bool, bool]]  # the size of each, and whether it is shared and whether writable
    index_sites: list[str]


def _parse(text: str, sites: list[str]) -> Any:
    def check_index(mark: re.Match[str]) -> str:
        sites.append(mark[3])
        return f"call void @{memory.check_index.name}(i64 {mark[1]}, i64 {mark[2]}, i64 {len(sites) - 1})"

    text = _INDEX_MARK.sub(check_index, _METADATA.sub("", _FOR_NVVM_ALONE.sub("", text)))
    # Numba clears a local array with one store, which LLVM would take apart into one for each item.
    text = _CLEARED_ARRAY.sub(lambda m: f"call void @{_MEMSET}(ptr {m[2]}, i8 0, i64 {size_of(m[1])}, i1 false)", text)
    text = text.replace("llvm.minnum", "llvm.minimum").replace("llvm.maxnum", "llvm.maximum")  # PTX orders the zeros
    text = text.replace('@"llvm.nvvm.', '@"nvvm.')  # or LLVM would bring them up to date
    text = text.replace("define linkonce_odr", "define weak_odr")  # or it would be dropped before its caller came
    return binding.parse_assembly(f"{text}\ndeclare void @{memory.check_index.name}(i64, i64, i64)")


def _free_from_memory(module: Any, machine: Any) -> None:
    """What is left in memory after this is a real array or close to one, and a loop carries the rest in values."""
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=0))
    for function in module.functions:
        if not function.is_declaration:
            passes = binding.create_new_function_pass_manager()
            passes.add_sroa_pass()
            for _ in range(2 if function.name.startswith("_Z") else 0):  # Numba keeps pointers to counters in structs
                passes.add_instruction_combine_pass()
                passes.add_sroa_pass()
            passes.add_instruction_namer_pass()
            passes.run(function, builder)


def _refuse_huge_local_arrays(text: str, machine: Any) -> None:
    kinds = re.findall(r" = alloca (\[.*\])", text)
    probe = binding.parse_assembly(f"@all = external global {{{', '.join(kinds)}}}")
    size = machine.target_data.get_abi_size(probe.get_global_variable("all").global_value_type)
    if size > _MOST_LOCAL_BYTES:
        raise ValueError(f"the kernel's local arrays take {size} bytes, but a thread has {_MOST_LOCAL_BYTES}")


def _instrument(found: re.Match[str]) -> str:
    function = Function(found[2])
    check_accesses(function)
    watch_loops(function)
    return f"{found[1]}{function}}}"


def _stand_in_for(name: str, results: list[DType], *operands: Value) -> Any:
    if name.startswith("nvvm."):
        return nvvm.intrinsic.run(name.removeprefix("nvvm."), *operands)
    if name.startswith("__nv_"):
        return libdevice.run(name.removeprefix("__nv_"), results, *operands)
    if name.endswith(("_nbst", "Ev_1")):
        return halves.run(name, *operands)
    if name == "vprintf":
        threads.tell_python(threads.Event.PRINT, *operands)
        return 0
    raise Unknown


@functools.cache
def _definition(run: Callable[..., Any], what: str, name: str, result: str, *parameters: str) -> dict[str, str]:
    try:
        return define(name, result, parameters, functools.partial(run, what))
    except Unknown:
        kind = "PTX" if run is ptx.run else "function"
        raise NotImplementedError(f"the emulator does not know the {kind} `{what}`, which the kernel uses") from None


def _with_stand_ins(text: str) -> tuple[str, str]:
    """The module without its assembly, and another that defines all that it calls."""
    definitions: dict[str, str] = {}
    declared = set(re.findall(f"@({PREFIX}\\w+)", text)) - {memory.check_index.name}

    def replace_assembly(found: re.Match[str]) -> str:
        result, source, operands = found.groups()
        signature = result, *map(type_of, split_operands(operands))
        name = f"ptx.{hashlib.sha256(f'{source} {signature}'.encode()).hexdigest()[:16]}"
        definitions.update(_definition(ptx.run, re.sub(r"\\0[9A]", " ", source), name, *signature))
        declared.add(name)
        return f"call {result} @{name}({operands})"

    for result, name, parameters in _DECLARATION.findall(text):
        if not name.startswith(("llvm.", PREFIX, RESHAPE)) and f"@{name}(" in text.replace(
            f"declare {result} @{name}(", ""
        ):
            name = name.strip('"')
            definitions |= _definition(_stand_in_for, name, name, result, *map(type_of, split_operands(parameters)))
    text = _ASSEMBLY.sub(replace_assembly, text)
    return "\n".join([text, *(f"declare void @{name}()" for name in sorted(declared))]), "\n".join(definitions.values())


def _place_variables(module: Any, text: str, machine: Any) -> tuple[str, list[tuple[int, bool, bool]]]:
    """Adds a table of the addresses of the module's variables. Arrays of dynamic shared memory all become one."""
    sizes, variables = {}, []
    for each in module.global_variables:
        if not each.is_declaration:
            sizes[each.name] = machine.target_data.get_abi_size(each.global_value_type)
            is_constant = re.match(rf"@{NAME} = ([\w()]+ )*?constant ", str(each))
            variables.append((sizes[each.name], "addrspace(3)" in str(each.type), not is_constant))
        elif "addrspace(3)" not in str(each.type):
            raise NotImplementedError(f"the emulator does not know the variable `{each.name}`, which the kernel uses")

    def replace_shared_array(found: re.Match[str]) -> str:
        size = sizes.get(found[1].strip('"'))
        if size is None:
            return f"@{found[1]} = internal alias i8, ptr @{DYNAMIC_SHARED}"
        alignment = max(16, int(found[3] or 0))
        return f"@{found[1]} = internal global [{size + PADDING} x i8] zeroinitializer, align {alignment}"

    addresses = ", ".join([*(f'ptr @"{name}"' for name in sizes), "ptr null"])
    lines = [
        _SHARED_ARRAY.sub(replace_shared_array, text),
        f"@{DYNAMIC_SHARED} = global [{memory.SHARED_BYTES + PADDING} x i8] zeroinitializer, align 1024",
        f"@{VARIABLES} = global [{len(sizes) + 1} x ptr] [{addresses}]",
    ]
    return "\n".join(lines), variables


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
    _refuse_huge_local_arrays(text, machine)
    text, variables = _place_variables(module, _FUNCTION.sub(_instrument, text), machine)
    text, definitions = _with_stand_ins(_SPACE.sub("", text).replace("addrspacecast", "bitcast"))
    module = binding.parse_assembly(f"{text}\n{_entry(name, kinds, has_status)}")
    module.link_in(binding.parse_assembly(definitions))
    module.verify()
    return machine.emit_object(module), len(kinds), variables, sites
