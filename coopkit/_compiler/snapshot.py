"""A copy of a function and of everything it reads: helpers, globals, closures and attributes.

The copy names the compiled code in caches, and is what gets compiled, for either back end. Numba alone would
refuse plain helpers, and would freeze globals without noticing when they change.
"""

from __future__ import annotations

import enum
import functools
import hashlib
import sys
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numba import types

from . import bytecode
from .bytecode import WHOLE, Attributes
from .cache import PROCESS_LOCAL
from .copies import Function, Namespace, Partial, Refused
from .functions import declared_signatures
from .guards import MISSING, Guards, spelled
from .libraries import ARRAY_LIBRARIES, COMPILED_LIBRARIES, is_dispatcher, library_name, package_of
from .named_tuples import canonical, constructor, is_named, spelling
from .runtime_reads import runtime_names, stored_attribute, value_read_by
from .scalars import STAND_INS
from .small_arrays.calls import FUNCTIONS as ARRAY_FUNCTIONS

_PLAIN = (bool, int, float, complex, str, bytes, type(None), type(...), np.generic, np.dtype, types.Type, enum.Enum)
_HARMLESS_METHODS = {
    "__annotate_func__",
    "__new__",
    "__init__",
    "__repr__",
    "__str__",
    "__format__",
    "__hash__",
    "__getnewargs__",
}


def _has_own_operators(kind: type) -> bool:
    """Numba treats a subclass of a number, a tuple or an array as its base."""
    return any(
        name.startswith("__") and name not in _HARMLESS_METHODS and package_of(method) not in ("collections", "enum")
        for base in kind.__mro__
        for name, method in vars(base).items()
        if isinstance(method, FunctionType) and not library_name(base)
    )


def _is_namespace(value: Any) -> bool:
    """Whether compiled code can do nothing with `value` but read its attributes."""
    if isinstance(value, ModuleType | SimpleNamespace):
        return True
    kind = value if isinstance(value, type) else type(value)
    if package_of(kind) in COMPILED_LIBRARIES or issubclass(kind, tuple | enum.Enum):
        return False
    return not (hasattr(kind, "_numba_type_") or hasattr(kind, "class_type") or (callable(value) and kind is not value))


class Snapshot:
    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._seen: dict[Any, tuple[int, Any, Any]] = {}  # a number, the copy, and the original, to keep its id taken
        self._whole: list[Namespace] = []  # objects that are passed around, so that any code may read from them
        self._names: dict[str, None] = {}  # whatever any code could name as an attribute
        self._read_as: dict[int, str] = {}  # by id, the attribute that a value was found in, for messages
        self._text: list[str] = []
        self._kept: list[Any] = []  # objects named by address, which must not be reused
        self.has_arrays = False  # whether its code calls a function of NumPy that makes or takes one
        self.named_tuples: dict[str, type] = {}  # the user's own classes, by their spellings

    @property
    def fingerprint(self) -> str:
        text = "\n".join(self._text)
        return hashlib.sha256(text.encode(errors="replace")).hexdigest() + (PROCESS_LOCAL if self._kept else "")

    @property
    def has_loop(self) -> bool:
        return any(isinstance(copy, Function) and bytecode.has_loop(copy.code) for _, copy, _ in self._seen.values())

    def take(self, value: Any) -> Any:
        copy = self._member(value)
        while unread := [(each, name) for each in self._whole for name in self._names if name not in each.attributes]:
            for namespace, name in unread:
                self._text.append(f"{self._whole.index(namespace)}.{name}")
                namespace.attributes[name] = self._guessed(namespace, name)
        return copy

    def _member(self, value: Any) -> Any:
        return self._take(value)

    def _guessed(self, namespace: Namespace, name: str) -> Any:
        return self._take(self._guess(namespace.original, name))

    def _read(self, owner: Any, name: str) -> Any:
        if not isinstance(owner, ModuleType):
            value = name if name in runtime_names(owner) else value_read_by(stored_attribute(owner, name), owner)
            if value:
                return Refused(f"{value} is a runtime value, which only the methods of the call's own ring can read")
        self._read_as[id(found := self._guards.attribute(owner, name))] = name
        return found

    def _guess(self, owner: Any, name: str) -> Any:
        """An attribute that the code may well not read."""
        if library_name(owner) and isinstance(owner, ModuleType) and name not in vars(owner):
            return MISSING  # asking would import submodules, and warn of old names
        try:
            value = self._read(owner, name)
        except Exception as error:  # a property may raise anything
            return Refused(f"reading {name} raises {type(error).__name__}: {error}")
        # A logger's methods, say, lead on to most of the interpreter's state.
        if isinstance(value, MethodType) and package_of(value.__func__) in sys.stdlib_module_names:
            return Refused(f"{name} is a method of the standard library")
        return value

    def _take(self, value: Any, attributes: Attributes | None = None) -> Any:
        """Without `attributes`, the value may be used in any way."""
        named = attributes if attributes and WHOLE not in attributes else None
        if is_dispatcher(value):
            return self._function(value.py_func, declared_signatures(value))
        value = next((new for old, new in STAND_INS.items() if old is value), value)
        if value is MISSING or isinstance(value, Refused):
            self._text.append("missing" if value is MISSING else "refused")
            return value
        is_data = isinstance(value, (*_PLAIN, tuple, np.ndarray))
        is_record = isinstance(value, tuple) and not all(hasattr(tuple, each) for each in named or ())
        if is_data and not is_record:
            return self._data(value)
        if named:
            self._text.append(f"{library_name(value)} {list(named)}")
            found = {name: self._read(value, name) for name in named}
            return Namespace(value, {name: self._take(each, named[name]) for name, each in found.items()})
        if callable(value) and (function := self._callable(value)) is not None:
            return function
        if package_of(value) in ARRAY_LIBRARIES and hasattr(value, "shape"):
            what = f"{self._read_as.get(id(value), 'a value that it reads')} is a {type(value).__name__}"
            return self._take(Refused(f"{what}, which cannot be compiled in; name it in the ring's runtime"))
        if _is_namespace(value):
            return self._namespace(value)
        self._guards.contents(value)
        self._kept.append(value)
        self._text.append(f"{id(value)} {spelled(value)}")
        return value

    def _data(self, value: Any) -> Any:
        if not isinstance(value, types.Type) and _has_own_operators(type(value)):
            return self._take(Refused(f"the operators of {type(value).__name__} cannot be compiled"))
        if isinstance(value, np.ndarray):
            self._guards.contents(value)
            self._text.append(
                f"{type(value)} {value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
            )
            return value.copy()
        if isinstance(value, tuple):
            self._text.append(f"tuple {len(value)} {getattr(value, '_fields', '')}")
            kind = self._named(type(value)) if is_named(type(value)) else type(value)
            return tuple.__new__(kind, [self._take(each) for each in value])
        if isinstance(value, str) and value.isidentifier():
            self._names[value] = None
        self._text.append(f"{type(value).__name__} {value!r} {getattr(value, 'value', '')}")
        if isinstance(value, np.generic):
            self._text.append(value.tobytes().hex())  # its repr follows NumPy's print options
        return value

    def _callable(self, value: Any) -> Any:
        """None for a class that only holds attributes, and for what only Numba may know how to call."""
        if (
            package_of(value) in ARRAY_LIBRARIES
            or str(getattr(value, "__module__", "")).split(".")[0] in ARRAY_LIBRARIES
        ):
            name = f"{value.__module__}.{getattr(value, '__name__', type(value).__name__)}"
            return self._take(Refused(f"{name} works on whole arrays; use math, operator or a NumPy ufunc"))
        if known := library_name(value):
            self._text.append(known)
            self.has_arrays |= any(value is each for each in ARRAY_FUNCTIONS)
            return value
        if isinstance(value, FunctionType):
            return None if package_of(value) in COMPILED_LIBRARIES else self._function(value)
        if isinstance(value, MethodType):
            return self._method(value)
        if type(value) is functools.partial:
            self._guards.contents(value.keywords)
            self._text.append(f"partial {list(value.keywords)}")
            keywords = {name: self._take(each) for name, each in value.keywords.items()}
            return Partial(self._take(value.func), self._take(value.args), keywords)
        if isinstance(value, type):
            if issubclass(value, BaseException):
                self._text.append(f"exception {value.__name__}")
                return value
            if issubclass(value, tuple) and (_has_own_operators(value) or "_fields" not in _maker_of(value)):
                return self._take(Refused(f"the methods of {value.__name__} cannot be compiled"))
            if is_named(value):
                own, make = self._named(value), constructor(value)
                return own if make is own else self._take(make)
        elif isinstance(type(value).__call__, FunctionType) and not library_name(type(value)):
            return self._take(self._guards.attribute(value, "__call__"))
        return None

    def _named(self, kind: type) -> type:
        self._text.append(spelling(kind))
        self.named_tuples.setdefault(spelling(kind), kind)
        return canonical(kind)

    def _earlier(self, identity: Any) -> Any:
        number, copy, _ = self._seen.get(identity, (None, None, None))
        self._text.append(f"as {number}")
        return copy

    def _namespace(self, value: Any) -> Any:
        if (copy := self._earlier(id(value))) is None:
            self._text.append(f"whole {library_name(value)}")
            self._whole.append(copy := Namespace(value))
            self._seen[id(value)] = len(self._seen), copy, value
        return copy

    def _method(self, method: MethodType) -> Any:
        function, owner = method.__func__, method.__self__
        if (copy := self._earlier(identity := (id(function), id(owner)))) is None:
            self._seen[identity] = len(self._seen), (copy := Partial()), method
            uses: Attributes | None = {WHOLE: {}}
            if isinstance(function, FunctionType):
                copy.function = self._function(function, owner=owner)
                code = copy.function.code
                uses = bytecode.reads(code).variables.get(code.co_varnames[0]) if code.co_argcount else uses
            else:
                copy.function = self._take(function)
            copy.arguments = (self._take(owner, uses) if uses else None,)
        return copy

    def _function(
        self, function: Any, signatures: tuple[Any, ...] = (), owner: Any = MISSING, inherited: Any = None
    ) -> Any:
        """`owner` is what `super()` stands for a part of. `inherited(parent, name, uses)` may copy its attributes."""
        if (copy := self._earlier(identity := (id(function), id(owner), signatures, inherited))) is not None:
            return copy
        guards = self._guards
        code, supers = bytecode.without_super(guards.attribute(function, "__code__"))
        self._seen[identity] = len(self._seen), (copy := Function(code, signatures)), (function, owner)
        self._text.append(f"{bytecode.code_text(code)} {signatures}")
        reads, cells = bytecode.reads(code), dict(zip(code.co_freevars, function.__closure__ or ()))
        self._names |= reads.attributes | reads.words

        def value_of(name: str) -> Any:
            if name in cells:
                return guards.attribute(cells[name], "cell_contents")
            if name in code.co_varnames:
                return owner if name == code.co_varnames[0] else MISSING
            return guards.global_(function.__globals__, name)

        def of_super(read: bytecode.SuperRead, uses: Attributes) -> Any:
            arguments = [value_of(each) for each in read.arguments or ("__class__", code.co_varnames[0])]
            if any(each is MISSING for each in arguments):
                return self._take(Refused("super() needs a method that is called on its object"))
            if inherited:
                return inherited(super(*arguments), read.attribute, uses)
            return self._take(guards.attribute(super(*arguments), read.attribute), uses)

        for name, uses in reads.globals.items():
            if name in supers:
                copy.globals[name] = of_super(supers[name], uses)
            else:
                copy.globals[name] = self._take(guards.global_(function.__globals__, name), uses)
        for name in cells:
            copy.closure.append(self._take(value_of(name), reads.variables[name]) if name in reads.variables else None)
        if function.__defaults__:
            copy.defaults = self._take(guards.attribute(function, "__defaults__"))
        if function.__kwdefaults__:
            guards.contents(keywords := guards.attribute(function, "__kwdefaults__"))
            self._text.append(f"{list(keywords)}")
            copy.keyword_defaults = {name: self._take(each) for name, each in keywords.items()}
        return copy


def _maker_of(kind: type) -> Any:
    """The attributes of the class whose `__new__` makes a `kind`."""
    return next(vars(base) for base in kind.__mro__ if "__new__" in vars(base))
