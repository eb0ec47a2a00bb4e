"""What a function's code reads. This is the only module that knows CPython's opcodes, of versions 3.10 to 3.14."""

from __future__ import annotations

import dis
import functools
import inspect
import sys
from types import CodeType
from typing import NamedTuple

Attributes = dict[str, "Attributes"]  # the attributes read from an object, and those read from each in turn
WHOLE = ""  # among the attributes of an object that is also used in some other way, such as being passed on

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_NAMED_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_BORROW")
_FILLERS = ("EXTENDED_ARG", "NOP", "NOT_TAKEN", "PRECALL")
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)


class Reads(NamedTuple):
    globals: dict[str, Attributes]
    variables: dict[str, Attributes]
    attributes: dict[str, None]  # every name after a dot
    words: dict[str, None]  # every constant text that `getattr` could be given


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname not in _FILLERS]


@functools.lru_cache(maxsize=1024)
def reads(code: CodeType) -> Reads:
    """Those of nested functions are included."""
    found = Reads({}, {}, {}, {})

    def visit(code: CodeType) -> None:
        chain: Attributes = {}
        for instruction in _instructions(code):
            kind, name = instruction.opname, instruction.argval
            if kind in _ATTRIBUTE_LOADS:
                found.attributes[name] = None
                chain = chain.setdefault(name, {})
                continue
            chain[WHOLE], chain = {}, {}
            # From 3.13 on, one instruction may name two variables, and LOAD_FAST also hands a cell to a closure.
            names = name if isinstance(name, tuple) else (name,)
            if kind == "LOAD_GLOBAL":
                chain = found.globals.setdefault(name, {})
            elif kind == "LOAD_DEREF" or ("LOAD_FAST" in kind and name not in code.co_cellvars + code.co_freevars):
                if kind.count("LOAD_FAST") == 2:
                    found.variables.setdefault(names[0], {})[WHOLE] = {}
                chain = found.variables.setdefault(names[-1], {})
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                visit(constant)
            for each in constant if isinstance(constant, tuple) else (constant,):
                if isinstance(each, str) and each.isidentifier():
                    found.words[each] = None

    visit(code)
    return found


@functools.lru_cache(maxsize=1024)
def has_loop(code: CodeType) -> bool:
    """Whether it, or a function nested in it, jumps backwards."""
    return any(each.opcode in _JUMPS and each.argval <= each.offset for each in _instructions(code)) or any(
        isinstance(each, CodeType) and has_loop(each) for each in code.co_consts
    )


def code_text(code: CodeType) -> str:
    """Leaves out names and line numbers, so that a ring redefined unchanged reads the same."""
    constants = [code_text(each) if isinstance(each, CodeType) else repr(each) for each in code.co_consts]
    names = code.co_names, code.co_freevars, code.co_cellvars, code.co_varnames
    arguments = code.co_argcount, code.co_kwonlyargcount, code.co_flags & ~inspect.CO_NESTED
    return f"{code.co_code.hex()} {getattr(code, 'co_exceptiontable', b'').hex()} {constants} {names} {arguments}"


class SuperRead(NamedTuple):
    """`super(*arguments).attribute`."""

    arguments: tuple[str, ...]  # the names of none or two
    attribute: str


def _end_of(instruction: dis.Instruction, code: CodeType) -> int:
    return next(each.offset for each in dis.get_instructions(code) if each.offset > instruction.offset)


@functools.lru_cache(maxsize=1024)
def without_super(code: CodeType) -> tuple[CodeType, dict[str, SuperRead]]:
    """Code for Numba, which has no `super`. It loads each attribute of one as a global, of the name given here."""
    raw, names, found = bytearray(code.co_code), list(code.co_names), {}
    instructions = _instructions(code) if "super" in code.co_names else []
    for number, first in enumerate(instructions):
        if (first.opname, first.argval) != ("LOAD_GLOBAL", "super") or len(names) > 127:
            continue
        following = instructions[number + 1 :]
        count = 2 if all(each.opname in _NAMED_LOADS for each in following[:2]) else 0
        is_called = following[count].opname in ("CALL", "CALL_FUNCTION")  # up to 3.11
        last = following[count + is_called]
        if last.opname not in _ATTRIBUTE_LOADS or not (is_called or last.opname == "LOAD_SUPER_ATTR"):
            continue
        read = SuperRead(tuple(each.argval for each in following[:count]), last.argval)
        # From 3.11 on, the low bit asks for the NULL that goes with a function about to be called.
        is_method = last.opname == "LOAD_METHOD" if is_called else ((first.arg or 0) | (last.arg or 0)) & 1
        raw[first.offset + 1] = len(names) << 1 | is_method if sys.version_info >= (3, 11) else len(names)
        start, stop = _end_of(first, code), _end_of(last, code)
        raw[start:stop] = bytes([dis.opmap["NOP"], 0]) * ((stop - start) // 2)
        names.append(f"super{len(names)}.{read.attribute}")
        found[names[-1]] = read
    return (code.replace(co_code=bytes(raw), co_names=tuple(names)) if found else code), found
