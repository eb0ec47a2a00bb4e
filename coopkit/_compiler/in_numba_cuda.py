"""A primitive in a `numba.cuda` kernel. Its code goes straight into the kernel's."""

from __future__ import annotations

import inspect
from typing import Any

from llvmlite import ir
from numba import cuda, types
from numba.cuda import cgutils
from numba.cuda.codegen import CUDACodeLibrary
from numba.cuda.core.targetconfig import ConfigStack
from numba.cuda.typing.templates import make_intrinsic_template

from .._dtypes import int64
from .._stage import Value, emitter, emitting
from .cache import remembered
from .gpu_code import for_gpu
from .kinds import from_numba, is_tuple
from .modules import Linked
from .primitive import ArrayValue, Dialect, Primitive

_DIALECT = Dialect(cuda.types)


class _Module:
    """It stands for all its functions too, whose linkage numba-cuda sets to suit the kernel's build."""

    is_declaration, linkage = False, "linkonce_odr"

    def __init__(self, text: str) -> None:
        self._text, self.functions = text, [self]

    def __str__(self) -> str:
        return self._text.replace("linkonce_odr", self.linkage)


class _Members(CUDACodeLibrary):  # type: ignore[misc]
    """A ring's code, as numba-cuda links that of a device function."""

    modules: Any = ()

    def __init__(self, library: Any, arch: int) -> None:
        super().__init__(None, library.name)
        self.modules = list(map(_Module, for_gpu(Linked([library]).texts, arch)))


_members = remembered(_Members)


def _staged(context: Any, llvm: ir.Value, own: Any, kind: Any) -> Any:
    builder = emitter().builder
    if is_tuple(kind):
        return tuple(_staged(context, *each) for each in zip(cgutils.unpack_tuple(builder, llvm), own, kind))
    if not isinstance(kind, types.Array):
        return None if kind is None else from_numba(llvm, kind)
    array, sizes = context.make_array(own)(context, builder, llvm), types.UniTuple(types.int64, kind.ndim)
    shape, strides = from_numba(array.shape, sizes), from_numba(array.strides, sizes)
    return ArrayValue(kind, array.data, Value(array.nitems, int64), shape, strides, llvm)


def _lowered(context: Any, value: Any, own: Any) -> ir.Value:
    if isinstance(value, tuple):
        return context.make_tuple(emitter().builder, own, [_lowered(context, *each) for each in zip(value, own)])
    return context.get_dummy_value() if value is None else value.llvm if isinstance(value, Value) else value.original


def function_type(primitive: Primitive) -> Any:
    parameters = list(primitive.__signature__.parameters.values())
    is_variadic = any(each.kind is each.VAR_POSITIONAL for each in parameters)

    def typed(typing: Any, *arguments: Any, **keywords: Any) -> Any:
        given = [types.none if each is None else each for each in primitive.in_order(arguments, keywords)]
        kinds, result, body = _DIALECT.typed(primitive, given)

        def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            major, minor = ConfigStack().top().compute_capability[:2]
            with emitting(builder, arch := int(10 * major + minor)) as caller:
                values = cgutils.unpack_tuple(builder, values[0]) if is_variadic else values
                returned = body(*[_staged(context, *each) for each in zip(values, given, kinds)])
                context.add_linking_libs([_members(each, arch) for each in caller.libraries])
                return _lowered(context, returned, result)

        return result(*[types.StarArgTuple.from_types(given)] if is_variadic else given), codegen

    first = inspect.Parameter("typing", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    vars(typed)["__signature__"] = inspect.Signature([first, *parameters])
    return cuda.types.Function(make_intrinsic_template(primitive, typed, primitive.__name__, kwargs={"target": "cuda"}))
