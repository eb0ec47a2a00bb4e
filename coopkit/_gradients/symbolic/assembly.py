"""Reads the text of an LLVM function. llvmlite's bindings do not show predicates, indices or constant expressions.

A type is its name, or a tuple with the type of each element. A value is a word, a tuple of `Operand` for an
aggregate, or an `Instruction` for a constant expression.
"""

from __future__ import annotations

import functools
import re
from typing import Any, NamedTuple

CASTS = {
    *("trunc", "zext", "sext", "fptrunc", "fpext", "fptoui", "fptosi", "uitofp", "sitofp"),
    *("bitcast", "ptrtoint", "inttoptr", "addrspacecast"),
}
_NAME = r'(?:"[^"]*"|[-\w.$]+)'
_TOKEN = re.compile(rf'[%@]{_NAME}|"[^"]*"|[-+\w.]+|\S')
_HINTS = re.compile(
    r" (?:range|nofpclass|addrspace|captures|dereferenceable\w*|initializes)\([^()]*\)"
    r"|,? align \d+|, ![\w.]+ !\d+| #\d+"
    r"|(?<= )(?:nsw|nuw|nusw|exact|nneg|disjoint|samesign|inbounds|fast|nnan|ninf|nsz|arcp|contract|afn|reassoc"
    r"|tail|notail|fastcc|noundef|nonnull|noalias|signext|zeroext|sideeffect|readonly|writeonly|immarg) "
)
_IGNORED = re.compile(r"call void @llvm\.(assume|lifetime|experimental\.noalias)")


class UntraceableError(Exception):
    """Its argument says what the member does, as the rest of a sentence."""


class Operand(NamedTuple):
    type: Any
    value: Any


class Instruction(NamedTuple):
    opcode: str
    type: Any = None  # of the result of a cast, a load or a call, or of what `getelementptr` steps over
    operands: tuple[Operand, ...] = ()
    detail: Any = None  # a predicate, a callee, indices, or the names of blocks
    name: str | None = None


class _Reader:
    def __init__(self, line: str) -> None:
        self._tokens = ["", *reversed(_TOKEN.findall(_HINTS.sub("", line)))]

    def take(self) -> str:
        return self._tokens.pop()

    def skips(self, token: str) -> bool:
        is_next = self._tokens[-1] == token
        if is_next:
            self.take()
        return is_next

    def listed(self, read: Any, end: str) -> tuple[Any, ...]:
        items = []
        while not self.skips(end):
            items.append(read())
            self.skips(",")
        return tuple(items)

    def type(self) -> Any:
        token = self.take()
        if token == "{":
            return self.listed(self.type, "}")
        if token == "[":
            count, _, element, _ = self.take(), self.take(), self.type(), self.take()
            return (element,) * int(count)
        if not token.isalnum():
            raise UntraceableError("works on vectors or records")
        return token

    def value(self) -> Any:
        token = self.take()
        if token in "{[":
            return self.listed(self.operand, "}" if token == "{" else "]")
        if token.isalpha() and self.skips("("):
            return self.instruction(token, ")")
        return token

    def operand(self) -> Operand:
        return Operand(self.type(), self.value())

    def instruction(self, opcode: str, end: str = "") -> Instruction:
        if opcode in CASTS:
            operand, _, target, _ = self.operand(), self.take(), self.type(), self.take()
            return Instruction(opcode, target, (operand,))
        if opcode in ("load", "getelementptr"):
            kind, _ = self.type(), self.take()
            return Instruction(opcode, kind, self.listed(self.operand, end))
        if opcode == "call":
            kind, callee = self.type(), self.take()
            callee = self.take() if callee == "asm" else callee
            while self.take() != "(":
                pass
            return Instruction(opcode, kind, self.listed(self.operand, ")"), callee.strip('@"'))
        if opcode == "phi":
            kind = self.type()
            pairs = self.listed(lambda: self.skips("[") and self.listed(self.value, "]"), end)
            return Instruction(opcode, kind, tuple(Operand(kind, x) for x, _ in pairs), [block for _, block in pairs])
        if opcode in ("br", "switch"):
            operands = self.listed(lambda: (self.skips("["), self.skips("]") or self.operand())[1], end)
            values = tuple(each for each in operands if each is not True and each.type != "label")
            labels = [each.value for each in operands if each is not True and each.type == "label"]
            return Instruction(opcode, None, values, labels)
        if opcode in ("extractvalue", "insertvalue"):
            operands = tuple((self.operand(), self.take())[0] for _ in range(1 + (opcode == "insertvalue")))
            return Instruction(opcode, None, operands, self.listed(lambda: int(self.take()), end))
        if opcode in ("ret", "unreachable", "alloca", "store"):
            return Instruction(opcode)
        if opcode == "select" or end:
            return Instruction(opcode, None, self.listed(self.operand, end))
        predicate = self.take() if opcode in ("icmp", "fcmp") else None
        kind = self.type()
        return Instruction(opcode, kind, self.listed(lambda: Operand(kind, self.value()), end), predicate)


def _parse(line: str) -> Instruction:
    reader = _Reader(line)
    name, opcode = None, reader.take()
    if reader.skips("="):
        name, opcode = opcode, reader.take()
    try:
        return reader.instruction(opcode)._replace(name=name)
    except (IndexError, ValueError):
        raise UntraceableError(f"compiles to the instruction {opcode}") from None


class Block:
    """It is read when it is first needed. Code that builds an exception never is."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = [line for line in lines if not _IGNORED.search(line)]
        self.fails = lines[-1].split()[0] == "unreachable"
        self.successors: list[str] = re.findall(rf"label (%{_NAME})", lines[-1])

    @functools.cached_property
    def instructions(self) -> list[Instruction]:
        return [_parse(line) for line in self.lines]

    @property
    def names(self) -> list[str]:
        """Those of the values and blocks that it mentions."""
        return re.findall(f"%{_NAME}", "".join(self.lines))


def blocks_of(function: str) -> dict[str, Block]:
    """By name, the entry first. Every block must have a label."""
    body = re.sub(r"\n {4}|\n  (?=\])", " ", function[function.index("{\n") + 1 : function.rindex("}")])
    pieces = re.split(rf"\n({_NAME}):.*\n", body)[1:]
    return {f"%{name}": Block(text.strip("\n").split("\n")) for name, text in zip(pieces[::2], pieces[1::2])}


def bytes_of(variable: str) -> bytes | None:
    """The contents of a constant array of bytes, from the text of its definition."""
    found = re.search(r' constant \[(\d+) x i8\] (?:c"([^"]*)"|zeroinitializer)', variable)
    if found is None or found[2] is None:
        return found and bytes(int(found[1]))
    return re.sub(rb"\\(\\|..)", lambda m: m[1] if m[1] == b"\\" else bytes([int(m[1], 16)]), found[2].encode())
