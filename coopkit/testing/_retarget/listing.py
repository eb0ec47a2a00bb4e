"""A function as LLVM prints it, for passes that add lines to it. llvmlite cannot edit a module that it has parsed."""

from __future__ import annotations

import re

from .._machine.routines import Routine

NAME = r'(?:[-\w.$]+|"[^"]*")'
LOCAL = re.compile(f"%{NAME}")
_LABEL = re.compile(f"^({NAME}):.*\n", re.MULTILINE)
_PUNCTUATION = re.compile(r'"[^"]*"|[][(){}<>,]')
_BRACKET = re.compile(r'[\[({<"]')
_SIZES = {"i1": 1, "i8": 1, "i16": 2, "i32": 4, "i64": 8, "float": 4, "double": 8, "ptr": 8}


def split_operands(text: str) -> list[str]:
    """At the commas outside brackets and quotes."""
    if not _BRACKET.search(text):
        return text.split(", ") if text else []
    parts, start, depth = [], 0, 0
    for mark in _PUNCTUATION.finditer(text):
        depth += (mark[0] in "[({<") - (mark[0] in "])}>")
        if mark[0] == "," and not depth:
            parts.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*parts, text[start:].strip()]


def type_of(operand: str) -> str:
    if operand[0] not in "[{<":
        return operand.partition(" ")[0]
    depth = 0
    for mark in _PUNCTUATION.finditer(operand):
        depth += (mark[0] in "[({<") - (mark[0] in "])}>")
        if not depth:
            break
    return operand[: mark.end()]


def size_of(kind: str) -> str:
    """In bytes, as a constant of type i64."""
    return str(_SIZES.get(kind) or f"ptrtoint (ptr getelementptr ({kind}, ptr null, i32 1) to i64)")


def call(routine: Routine, *operands: str) -> str:
    """A line that calls the machine. A pointer travels as an i64 does."""
    return f"  call void @{routine.name}({', '.join(operands)})"


class Function:
    """Its blocks all have names, and the first is the entry."""

    def __init__(self, body: str) -> None:
        _, *parts = _LABEL.split(body)
        self.blocks = {f"%{label}": text.rstrip().split("\n") for label, text in zip(parts[::2], parts[1::2])}
        self.prologue: list[str] = []

    def insert_after_phis(self, label: str, lines: list[str]) -> None:
        block = self.blocks[label]
        start = next(k for k, line in enumerate(block) if " = phi " not in line)
        block[start:start] = lines

    def __str__(self) -> str:
        self.insert_after_phis(next(iter(self.blocks)), self.prologue)
        self.prologue = []
        return "".join(f"{label[1:]}:\n" + "\n".join(lines) + "\n" for label, lines in self.blocks.items())
