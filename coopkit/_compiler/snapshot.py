"""A copy of a function and of everything it reads: helpers, globals, closures and attributes.

The copy names the compiled code in caches, and is what gets compiled, for either back end. Numba alone would
refuse plain helpers, and would freeze globals without noticing when they change.
"""

from __future__ import annotations

import builtins
import dis
import enum
import functools
import hashlib
from dataclasses import dataclass, field
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from numba import types

from .cache import PROCESS_LOCAL
from .functions import declared_signatures, jit, restrict
from .guards import MISSING, Guards
from .scalars import STAND_INS, extreme_function

_LIBRARIES = {"builtins", "copy", "math", "cmath", "operator", "_operator", "numpy", "numba", "numba_cuda"}
_PLAIN = (bool, int, float, complex, str, bytes, type(None), type(...), np.generic, np.dtype, types.Type)

Attributes = dict[str, "Attributes"]  # the attributes read from an object, and those read from each in turn


@dataclass(eq=False)
class Function:
    code: CodeType
    signatures: tuple[Any, ...]  # if declared, they convert the arguments and the result
    globals: dict[str, Any] = field(default_factory=dict)
    closure: list[Any] = field(default_factory=list)
    defaults: tuple[Any, ...] = ()
    owner: Any = MISSING  # a bound method's `self`
    jitted: dict[bool, Any] = field(default_factory=dict)  # for each back end, the code with `self` filled in


@dataclass(eq=False)
class Namespace:
    """A module, class or instance, reduced to the attributes that are read from it."""

    original: Any
    attributes: dict[str, Any]


@functools.lru_cache(maxsize=1024)
def _reads(code: CodeType) -> tuple[dict[str, Attributes], dict[str, Attributes]]:
    """The globals and the variables that `code` loads, nested functions included."""
    global_reads: dict[str, Attributes] = {}
    variable_reads: dict[str, Attributes] = {}

    def visit(code: CodeType) -> None:
        chain: Attributes = {}
        for instruction in dis.get_instructions(code):
            kind, name = instruction.opname, instruction.argval
            if kind == "LOAD_GLOBAL":
                chain = global_reads.setdefault(name, {})
            elif kind == "LOAD_DEREF" or "LOAD_FAST" in kind:
                chain = variable_reads.setdefault(name[-1] if isinstance(name, tuple) else name, {})
            elif kind in ("LOAD_ATTR", "LOAD_METHOD"):
                chain = chain.setdefault(name, {})
            elif kind != "EXTENDED_ARG":
                chain = {}
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                visit(constant)

    visit(code)
    return global_reads, variable_reads


def _code_text(code: CodeType) -> str:
    """Leaves out names and line numbers, so that a ring redefined unchanged reads the same."""
    constants = [_code_text(each) if isinstance(each, CodeType) else repr(each) for each in code.co_consts]
    return f"{code.co_code.hex()} {constants} {code.co_names} {code.co_freevars} {code.co_varnames} {code.co_argcount}"


def _library_name(value: Any) -> str | None:
    if isinstance(value, np.ufunc):
        ufunc = value.__name__
        return f"ufunc {ufunc}" if getattr(np, ufunc, None) is value else None
    module = getattr(value, "__name__" if isinstance(value, ModuleType) else "__module__", None)
    name = getattr(value, "__qualname__", getattr(value, "__name__", None))
    if module == "builtins" and isinstance(value, type) and getattr(builtins, value.__name__, None) is not value:
        return None  # a class that `exec` made in a namespace without a name
    return f"{module} {name}" if name and str(module).partition(".")[0] in _LIBRARIES else None


class Snapshot:
    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._seen: dict[Any, tuple[int, Function]] = {}
        self._text: list[str] = []
        self._kept: list[Any] = []  # objects named by address, which must not be reused

    @property
    def fingerprint(self) -> str:
        text = "\n".join(self._text)
        return hashlib.sha256(text.encode()).hexdigest() + (PROCESS_LOCAL if self._kept else "")

    def take(self, value: Any, attributes: Attributes | None = None) -> Any:
        if callable(value) and not isinstance(value, type):
            if signatures := declared_signatures(value):
                return self._function(value.py_func, signatures)
            value = getattr(value, "py_func", value)  # from either of Numba's dispatchers
            value = next((new for old, new in STAND_INS.items() if old is value), value)
        library_name = _library_name(value)
        if isinstance(value, FunctionType | MethodType) and not library_name:
            return self._function(value)
        if isinstance(value, np.ndarray):
            self._guards.contents(value)
            self._text.append(f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}")
            return value.copy()
        if isinstance(value, tuple):
            self._text.append(f"tuple {len(value)} {getattr(value, '_fields', '')}")
            return tuple.__new__(type(value), [self.take(each) for each in value])
        if isinstance(value, (*_PLAIN, enum.Enum)):
            self._text.append(f"{type(value).__name__} {value!r} {getattr(value, 'value', '')}")
        elif attributes:
            self._text.append(f"{library_name} {list(attributes)}")
            found = {name: self._guards.attribute(value, name) for name in attributes}
            return Namespace(value, {name: self.take(each, attributes[name]) for name, each in found.items()})
        elif library_name and not isinstance(value, ModuleType):
            self._text.append(library_name)
        elif value is MISSING:
            self._text.append("missing")
        elif isinstance(type(value).__call__, FunctionType) and not _library_name(type(value)):
            return self._function(self._guards.attribute(value, "__call__"))
        else:
            self._opaque(value)
        return value

    def _opaque(self, value: Any) -> None:
        if isinstance(value, list | dict):
            self._guards.contents(value)
        self._kept.append(value)
        self._text.append(f"{id(value)}")
        # A module or class that is passed around whole may have any of its attributes read.
        if isinstance(value, ModuleType) and not _library_name(value):
            for name in [name for name, each in vars(value).items() if isinstance(each, _PLAIN)]:
                self.take(self._guards.attribute(value, name))

    def _function(self, function: Any, signatures: tuple[Any, ...] = ()) -> Function:
        owner = function.__self__ if isinstance(function, MethodType) else MISSING
        plain = getattr(function, "__func__", function)
        identity = (id(plain), id(owner), signatures)
        if identity in self._seen:
            self._text.append(f"function {self._seen[identity][0]}")
            return self._seen[identity][1]
        code = self._guards.attribute(plain, "__code__")
        copy = Function(code, signatures)
        self._seen[identity] = len(self._seen), copy
        self._text.append(f"{_code_text(code)} {signatures}")
        global_reads, variable_reads = _reads(code)
        for name, attributes in global_reads.items():
            copy.globals[name] = self.take(self._guards.global_(plain.__globals__, name), attributes)
        for name, cell in zip(code.co_freevars, plain.__closure__ or ()):
            copy.closure.append(self.take(self._guards.attribute(cell, "cell_contents"), variable_reads.get(name)))
        if plain.__defaults__:
            copy.defaults = self.take(self._guards.attribute(plain, "__defaults__"))
        if owner is not MISSING:
            members = variable_reads.get(code.co_varnames[0])
            copy.owner = self.take(owner, members) if members else None
        return copy


def rebuild(copy: Any, on_gpu: bool) -> Any:
    """A part of a snapshot, as something that Numba can compile for one back end."""
    if isinstance(copy, Function):
        return copy.jitted.get(on_gpu) or _rebuild_function(copy, on_gpu)
    if isinstance(copy, Namespace):
        attributes = {name: rebuild(each, on_gpu) for name, each in copy.attributes.items()}
        # Numba types some attributes, such as `cuda.threadIdx`, only on the real module.
        if _library_name(copy.original) and all(getattr(copy.original, k, MISSING) is v for k, v in attributes.items()):
            return copy.original
        module = ModuleType(getattr(copy.original, "__name__", type(copy.original).__name__))
        vars(module).update({name: each for name, each in attributes.items() if each is not MISSING})
        return module
    if copy is min or copy is max:
        return extreme_function(copy is max, on_gpu)
    return copy


def _rebuild_function(copy: Function, on_gpu: bool) -> Any:
    namespace: dict[str, Any] = {"__name__": "ring", "__builtins__": builtins}
    cells = tuple(CellType() for _ in copy.closure)
    defaults = tuple(rebuild(each, on_gpu) for each in copy.defaults)
    function = jit(FunctionType(copy.code, namespace, None, defaults or None, cells), on_gpu)
    owner: Any = None
    # Recorded before its parts are rebuilt, because they may call it.
    is_method = copy.owner is not MISSING
    copy.jitted[on_gpu] = jit(lambda *rest: function(owner, *rest), on_gpu) if is_method else function
    owner = rebuild(copy.owner, on_gpu)
    namespace.update({name: rebuild(each, on_gpu) for name, each in copy.globals.items() if each is not MISSING})
    for cell, each in zip(cells, copy.closure):
        cell.cell_contents = rebuild(each, on_gpu)
    restrict(function, copy.signatures, on_gpu)
    return copy.jitted[on_gpu]
