"""Compiles a ring's functions for the oracle, without any of coopkit's code."""

import inspect
import types
from collections.abc import Callable
from typing import Any

import numba
from numba.extending import intrinsic
from numba.np.arrayobj import load_item, store_item

_LIBRARIES = ("numpy", "numba", "math", "cmath", "operator", "_operator", "builtins")

jit = numba.njit(nogil=True, error_model="numpy")


def compiled(function: Any) -> Callable[..., Any]:
    """`function` for Numba's CPU target, along with the Python helpers that it calls."""
    if inspect.ismethod(function):
        method, owner = compiled(function.__func__), _Attributes(function.__self__)
        return jit(lambda *arguments: method(owner, *arguments))
    function = getattr(function, "py_func", function)
    if not inspect.isfunction(function):
        return jit(lambda a, b: function(a, b))  # a ufunc, a builtin or an operator
    names = function.__code__.co_names
    scope = {name: _portable(value) if name in names else value for name, value in function.__globals__.items()}
    cells = tuple(types.CellType(_portable(cell.cell_contents)) for cell in function.__closure__ or ())
    return jit(types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells))


class _Attributes(types.ModuleType):
    """Numba reads attributes of modules only, so a class or an instance is presented as one."""

    def __init__(self, owner: Any) -> None:
        super().__init__(getattr(owner, "__name__", type(owner).__name__))
        self.__owner = owner

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        setattr(self, name, _portable(getattr(self.__owner, name)))
        return getattr(self, name)


def _portable(value: Any) -> Any:
    home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None) or "numpy"
    if hasattr(value, "py_func"):
        return compiled(value)
    if home.partition(".")[0] in _LIBRARIES or issubclass(value if inspect.isclass(value) else type(value), tuple):
        return value
    return compiled(value) if inspect.isfunction(value) or inspect.ismethod(value) else _Attributes(value)


def _places(context: Any, builder: Any, kind: Any, arrays: Any, at: Any) -> list[tuple[Any, Any]]:
    """The type of each array and the address of its item `at`."""
    if isinstance(kind, numba.types.Array):
        return [(kind, builder.gep(context.make_array(kind)(context, builder, arrays).data, [at]))]
    return [_places(context, builder, part, builder.extract_value(arrays, k), at)[0] for k, part in enumerate(kind)]


@intrinsic
def load(typing: Any, arrays: Any, at: Any) -> Any:
    """`arrays[at]`, or a tuple of that for a tuple of contiguous arrays."""
    single = isinstance(arrays, numba.types.Array)
    result = arrays.dtype if single else numba.types.BaseTuple.from_types([array.dtype for array in arrays])

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [load_item(context, builder, *place) for place in _places(context, builder, arrays, *args)]
        return values[0] if single else context.make_tuple(builder, result, values)

    return result(arrays, numba.intp), emit


@intrinsic
def store(typing: Any, arrays: Any, at: Any, value: Any) -> Any:
    """The inverse of `load`. It casts, which rounds or wraps a ring's result to its dtype."""
    single = isinstance(arrays, numba.types.Array)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for k, (kind, address) in enumerate(_places(context, builder, arrays, *args[:2])):
            part, part_kind = (args[2], value) if single else (builder.extract_value(args[2], k), value[k])
            store_item(context, builder, kind, context.cast(builder, part, part_kind, kind.dtype), address)
        return context.get_dummy_value()

    return numba.void(arrays, numba.intp, value), emit
