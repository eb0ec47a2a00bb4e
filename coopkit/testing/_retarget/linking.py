"""Finds a stand-in for each piece of assembly and each function that a kernel has no body for."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Callable
from typing import Any

from ..._compiler.cpu import RESHAPE
from ..._dtypes import DType
from ..._stage import Value
from .._machine import memory, threads
from .._machine.routines import PREFIX
from . import halves, libdevice, nvvm, ptx
from .listing import NAME, split_operands, type_of
from .stand_ins import Unknown, define

_ASSEMBLY = re.compile(r'call (?:fast )?(\{[^}]*\}|\w+) asm (?:sideeffect )?"([^"]*)", "[^"]*"\((.*)\)')
_DECLARATION = re.compile(rf"^declare (.*?) @({NAME})\((.*)\)", re.MULTILINE)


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


def with_stand_ins(text: str) -> tuple[str, str]:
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
