"""From a snapshot to something that Numba can compile."""

from __future__ import annotations

import builtins
import inspect
import weakref
from types import CellType, FunctionType, ModuleType
from typing import Any

from .copies import Function, Kind, Namespace, Partial, Property, Slot
from .functions import restrict
from .guards import MISSING
from .jit import jit
from .libraries import library_name
from .runtime_types import BoundMethod, Field, Getter, Method, Self
from .scalars import for_numba
from .strict import HAS_ARRAYS

_REQUIRED = object()  # as a default, it has no type, so a call that leaves the argument out does not compile


class Built(dict[Any, Any]):
    """What each part of a snapshot has become. Code that `has_arrays` keeps those of a constant shape in registers."""

    def __init__(self, has_arrays: bool) -> None:
        self.has_arrays = has_arrays


def rebuild(copy: Any, built: Built) -> Any:
    """Each part is noted in `built` before its own parts are rebuilt, because they may lead back to it."""
    if isinstance(copy, tuple):
        return tuple.__new__(type(copy), [rebuild(each, built) for each in copy])
    if isinstance(copy, Property):
        return Getter(rebuild(copy.getter, built)._numba_type_)
    if not isinstance(copy, Function | Partial | Namespace):
        return for_numba(copy, built.has_arrays)
    if copy not in built:
        {Function: _function, Partial: _partial, Namespace: _namespace}[type(copy)](copy, built)  # type: ignore[operator]
    return built[copy]


def _namespace(copy: Namespace, built: Built) -> None:
    """Numba reads a module's attributes as constants."""
    module = built[copy] = ModuleType(type(copy.original).__name__)
    attributes = {
        name: Field(copy.kinds, each.index) if isinstance(each, Slot) else rebuild(each, built)
        for name, each in copy.attributes.items()
        if each is not MISSING
    }
    vars(module).update(attributes, **{HAS_ARRAYS: True} if built.has_arrays else {})
    weakref.finalize(built, vars(module).clear).atexit = False  # Numba keeps the module itself for good
    # Numba types some attributes, such as `np.random.random`, only on the real module.
    if library_name(copy.original) and all(getattr(copy.original, k) is v for k, v in attributes.items()):
        built[copy] = copy.original


def _parameters(copy: Any) -> dict[str, Any] | None:
    """Each one's default, or None if they are unknown or unlimited. Keyword-only ones count as positional."""
    if isinstance(copy, Partial):
        inner = _parameters(copy.function)
        return inner and dict(list((inner | copy.keywords).items())[len(copy.arguments) :])
    if not isinstance(copy, Function) or copy.code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        return None
    code = copy.code
    defaults = (
        dict(zip(reversed(code.co_varnames[: code.co_argcount]), reversed(copy.defaults))) | copy.keyword_defaults
    )
    return {
        name: defaults.get(name, _REQUIRED) for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    }


def _defaults(parameters: dict[str, Any], built: Built) -> tuple[Any, ...] | None:
    values = list(parameters.values())
    first = next((k for k, each in enumerate(values) if each is not _REQUIRED), len(values))
    return rebuild(tuple(values[first:]), built) or None


def _function(copy: Function, built: Built) -> None:
    namespace: dict[str, Any] = {"__name__": "ring", "__builtins__": builtins, HAS_ARRAYS: built.has_arrays}
    cells, code, parameters = tuple(CellType() for _ in copy.closure), copy.code, _parameters(copy)
    if parameters is None:
        if code.co_kwonlyargcount:
            raise TypeError(f"{code.co_name} has both *arguments and keyword-only ones")
        defaults = rebuild(copy.defaults, built) or None
    else:  # Numba mixes up the defaults of keyword-only parameters
        code, defaults = code.replace(co_argcount=len(parameters), co_kwonlyargcount=0), _defaults(parameters, built)
    built[copy] = jitted = jit(FunctionType(code, namespace, None, defaults, cells))
    namespace.update({name: rebuild(each, built) for name, each in copy.globals.items() if each is not MISSING})
    for cell, each in zip(cells, copy.closure):
        cell.cell_contents = rebuild(each, built)
    restrict(jitted, copy.signatures)


def _carried_by(copy: Any) -> tuple[Kind, ...]:
    first = copy.arguments[0] if isinstance(copy, Partial) and copy.arguments else None
    return first.kinds if isinstance(first, Namespace) else ()


def _partial(copy: Partial, built: Built) -> None:
    """Spells out a function that passes the filled arguments on, and then its own."""
    parameters, filled = _parameters(copy), [f"filled_{k}_" for k in range(len(copy.arguments))]
    if copy.keywords and (parameters is None or len(parameters) + len(filled) != len(_parameters(copy.function) or ())):
        raise TypeError(f"a partial's keywords {list(copy.keywords)} must name parameters of a Python function")
    own, namespace = ["*rest"] if parameters is None else list(parameters), {"__name__": "ring"}
    kinds = _carried_by(copy)  # a `self` that carries values stays an argument
    exec(
        f"def bound({', '.join(filled + own if kinds else own)}): return function_({', '.join(filled + own)})",
        namespace,
    )
    bound: Any = namespace["bound"]
    bound.__defaults__ = _defaults(parameters or {}, built)
    built[copy] = jitted = jit(bound)
    if kinds:
        built[copy] = BoundMethod(method := Method(jitted, kinds))
        method.this = Self(rebuild(copy.arguments[0], built), kinds)
    namespace.update(zip(["function_", *filled], rebuild((copy.function, *copy.arguments), built)))


def entry(copy: Any, count: int, built: Built) -> tuple[Any, tuple[Any, ...]]:
    """A dispatcher of exactly `count` arguments, from one to three, and the type of a `self` to go before them."""
    try:
        function, parameters = rebuild(copy, built), _parameters(copy)
    except BaseException:
        built.clear()  # or the next try would find parts that are half built
        raise
    if _carried_by(copy):
        method = function._numba_type_
        if parameters and len(parameters) == count:
            return method.jitted, (method.this,)
        on_own = lambda own, a: own(a), lambda own, a, b: own(a, b), lambda own, a, b, c: own(a, b, c)
        return jit(on_own[count - 1]), (method,)
    if parameters and len(parameters) == count and not getattr(copy, "signatures", ()):
        return function, ()
    passing_on = lambda a: function(a), lambda a, b: function(a, b), lambda a, b, c: function(a, b, c)
    return jit(passing_on[count - 1]), ()
