"""A function for users' kernels, written once for both compilers of those.

Its *definition* takes the plain Numba type of each argument, or None for one that is absent. It returns the type of the
result and a *body*, which is staged code. That takes and gives values, arrays, tuples of those, and None.
"""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from llvmlite import ir
from numba import TypingError, types
from numba.np.numpy_support import from_dtype

from .._dtypes import as_dtype
from .._stage import Value
from .kinds import type_of
from .named_tuples import names_of
from .targets import load_kernel_compiler

Typed = tuple[Any, Callable[..., Any]]

_SPELLINGS = {"bf16": "bfloat16", "__nv_bfloat16": "bfloat16"}
_ADAPTERS = {"numba_cuda_mlir.": ("numba-cuda-mlir", ".in_mlir"), "numba.cuda.": ("numba-cuda", ".in_numba_cuda")}


@dataclass(frozen=True, eq=False)
class ArrayValue:
    """An array of the calling kernel, in any memory space."""

    kind: Any
    data: ir.Value
    size: Value
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]  # in bytes
    original: Any  # as the kernel's compiler has it


class Primitive:
    def __init__(self, definition: Callable[..., Typed]) -> None:
        self.definition, self.__name__ = definition, definition.__name__
        self.__signature__ = inspect.signature(definition)
        self._types: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"<coopkit's {self.__name__}>"

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError(
            f"{self.__name__} runs only in a compiled kernel: not in Python, and not under Numba's CUDA simulator "
            "(NUMBA_ENABLE_CUDASIM). `coopkit.testing.emulate` runs a kernel without a GPU."
        )

    @property
    def _numba_type_(self) -> Any:
        """Both compilers ask for this name, and each needs a type of its own. Neither is imported until it asks."""
        frame: Any = sys._getframe()
        while frame := frame.f_back:
            for package, (compiler, adapter) in _ADAPTERS.items():
                if str(frame.f_globals.get("__name__")).startswith(package):
                    if adapter not in self._types:
                        load_kernel_compiler(compiler, "a primitive in this kernel")
                        self._types[adapter] = importlib.import_module(adapter, __package__).function_type(self)
                    return self._types[adapter]
        raise AttributeError("only a kernel's compiler has a type for a primitive")

    def in_order(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, ...]:
        """With None for each that is left out."""
        try:
            bound = self.__signature__.bind(*arguments, **keywords)
        except TypeError as error:
            raise TypingError(f"{self.__name__}: {error}") from None
        bound.apply_defaults()
        return bound.args


class Dialect:
    """Between the types of a kernel's compiler, which `module` holds, and plain Numba's.

    A result has the compiler's type that an argument had, where several of its types mean the same.
    """

    def __init__(self, module: Any) -> None:
        self._own = module

    def typed(self, primitive: Primitive, kinds: Sequence[Any]) -> tuple[list[Any], Any, Callable[..., Any]]:
        """The plain types of the arguments, the compiler's own for the result, and the body."""
        seen: dict[Any, Any] = {}
        absent = (type(None), self._own.NoneType, self._own.Omitted)
        plain = [None if isinstance(each, absent) else self._plain(each, seen) for each in kinds]
        result, body = primitive.definition(*plain)
        return plain, self._back(result, seen), body

    def _plain(self, kind: Any, seen: dict[Any, Any]) -> Any:
        own, kind = self._own, self._own.unliteral(kind)
        if isinstance(kind, own.BaseTuple):
            return types.BaseTuple.from_types([self._plain(each, seen) for each in kind])
        if isinstance(kind, own.Array):
            item = kind.dtype if isinstance(kind.dtype, types.BaseTuple) else self._plain(kind.dtype, seen)
            plain = types.Array(item, kind.ndim, kind.layout, readonly=not kind.mutable)
        elif isinstance(kind, own.Record):
            plain = from_dtype(kind.dtype)
        else:
            try:
                plain = type_of(as_dtype(_SPELLINGS.get(kind.name, kind)))
            except TypeError:
                return kind if isinstance(kind, types.Type) else types.Opaque(str(kind))
        seen[plain] = kind
        return plain

    def _back(self, kind: Any, seen: Mapping[Any, Any]) -> Any:
        if isinstance(kind, types.BaseTuple):
            return self._own.BaseTuple.from_types([self._back(each, seen) for each in kind], names_of(kind))
        return seen[kind] if kind in seen else getattr(self._own, kind.name.replace("bool", "boolean"))
