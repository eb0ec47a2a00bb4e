"""Puts a check before every plain read and write of memory, and before the stack grows."""

from __future__ import annotations

import re

from .._machine import memory, threads
from .listing import NAME, Function, call, size_of, split_operands, type_of

_SHARED_POINTER = "ptr addrspace(3)"
_INSTRUCTION = re.compile(
    rf"  (?:(%{NAME}) = )?(?:(load|store|cmpxchg|atomicrmw|alloca) (?:atomic |weak |volatile )*(.*)"
    r"|(?:tail )?call void @llvm\.(memcpy|memmove|memset)[\w.]*\((.*)\))"
)
_FIELD = re.compile(rf"  (%{NAME}) = getelementptr .*, (ptr %{NAME})(?:, i\d+ \d+)+$")
_ORDERING = re.compile(r'( syncscope\("\w*"\))? (unordered|monotonic|acquire|release|seq_cst)$')
_ZERO = re.compile(r" (0|null|false|zeroinitializer|0\.0+e\+00)$")
_RETURN_SLOT = "ptr %.ret"  # where a function of Numba's leaves its result


def _check(pointer: str, size: str, alignment: str, is_write: bool) -> str:
    space = memory.SHARED_SPACE if pointer.startswith(_SHARED_POINTER) else memory.ANY_SPACE
    return call(memory.check_access, pointer, size, f"i64 {alignment}", f"i64 {space}", f"i64 {int(is_write)}")


def _checks(opcode: str, operands: list[str], slots: set[str], results: set[str]) -> list[str]:
    if opcode.startswith("mem"):
        pointers = operands[: 1 if opcode == "memset" else 2]
        return [_check(pointer, operands[2], "1", k == 0) for k, pointer in enumerate(pointers)]
    if opcode in ("load", "store"):
        value, pointer = operands[0], _ORDERING.sub("", operands[1])
    else:
        pointer, value = operands[0][operands[0].index("ptr") :], operands[1]
    # Numba clears a slot before each call, and the callee fills it. In a wait, that must not pass for progress.
    if pointer in results or (pointer in slots and (opcode == "load" or _ZERO.search(value))):
        return []
    return [_check(pointer, f"i64 {size_of(type_of(value))}", operands[-1].removeprefix("align "), opcode != "load")]


def check_accesses(function: Function) -> None:
    slots, results = set[str](), {_RETURN_SLOT}  # pointers to the function's own variables, and to its result
    function.prologue += ["  %stack.depth = alloca i8", call(threads.check_depth, "ptr %stack.depth")]
    for label, lines in function.blocks.items():
        checked = function.blocks[label] = []
        for line in lines:
            found = _INSTRUCTION.match(line)
            if found and found[2] == "alloca":
                slots.add(f"ptr {found[1]}")
                function.prologue.append(line)  # in a loop it would take more of the stack at each turn
                continue
            if found:
                checked += _checks(found[2] or found[4], split_operands(found[3] or found[5]), slots, results)
            elif field := _FIELD.match(line):
                for pointers in (slots, results):
                    pointers.update([f"ptr {field[1]}"] * (field[2] in pointers))
            checked.append(line)
