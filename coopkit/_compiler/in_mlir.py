"""A primitive in a numba-cuda-mlir kernel. Each call becomes a function in LTO-IR, which the linker inlines.

Every argument and result passes through a slot on the stack, so the two compilers need agree on nothing but the
layout of a number in memory. The slots are gone once the call is inlined.
"""

from __future__ import annotations

import functools
import io
import itertools
import math
import weakref
from typing import Any

import numba
from llvmlite import ir
from numba_cuda_mlir import lowering_utilities as utilities
from numba_cuda_mlir._mlir import ir as mlir
from numba_cuda_mlir._mlir.dialects import func, llvm, memref
from numba_cuda_mlir.array_storage import ArrayStorageLayout
from numba_cuda_mlir.numba_cuda import types
from numba_cuda_mlir.numba_cuda.core.errors import TypingError
from numba_cuda_mlir.numba_cuda.cudadrv.linkable_code import LTOIR, PTXSource
from numba_cuda_mlir.numba_cuda.typing.templates import AbstractTemplate

from .._dtypes import as_dtype, int64, uint8
from .._stage import Memory, Value, emitter, emitting
from .gpu_code import for_gpu
from .kinds import is_tuple
from .modules import Linked, text_of
from .primitive import ArrayValue, Dialect, Primitive
from .targets import gpu_compiler

_DIALECT = Dialect(types)
_ADDRESS = ir.IntType(8).as_pointer()
_numbers = itertools.count()


class _Calls(io.BytesIO):
    """Those of one kernel or device function. In one module, they can take turns at one array in shared memory."""

    def __init__(self, arch: int, is_inlined: bool) -> None:
        self.arch, self.module, self.libraries = arch, ir.Module(), list[Any]()
        self._flags = ["-gen-lto"] * is_inlined

    @property
    def modules(self) -> list[str]:
        return for_gpu([text_of(self.module), *Linked(self.libraries).texts], self.arch)

    @functools.cached_property
    def _code(self) -> bytes:
        return bytes(gpu_compiler().compile_ir(self.modules, self.arch, *self._flags))

    def getvalue(self) -> bytes:
        """The linker asks for this once the whole function has been lowered."""
        return self._code


_calls: weakref.WeakKeyDictionary[Any, _Calls] = weakref.WeakKeyDictionary()


def _calls_in(lower: Any) -> _Calls:
    if lower not in _calls:
        options = lower.targetoptions
        is_inlined = bool(options.get("lto") or not (options.get("_lto_explicit") or options.get("debug")))
        _calls[lower] = _Calls(int("".join(filter(str.isdigit, options["chip"]))), is_inlined)
        # It must be of one of these very classes: the linker goes by their names.
        lower.link_external_item((LTOIR if is_inlined else PTXSource)(_calls[lower], "coopkit"))
    return _calls[lower]


class _Call:
    """One call, on both its sides. The function's only argument is a table of the slots' addresses."""

    def __init__(self, lower: Any, table: ir.Value) -> None:
        self._lower, self._table = lower, Memory(table, uint8).view(uint8)
        self.slots: list[Any] = []

    def _shared(self, pointer: Any) -> Memory:
        self.slots.append(pointer)
        table = emitter().builder.bitcast(self._table.offset(8 * (len(self.slots) - 1)).pointer, _ADDRESS.as_pointer())
        return Memory(emitter().builder.load(table), uint8)

    def argument(self, value: Any, own: Any, kind: Any) -> Any:
        lower = self._lower
        if is_tuple(kind):
            return tuple(map(self.argument, value, own, kind))
        if isinstance(kind, numba.types.Array):
            return self._array(value, own, kind)
        if kind is None:
            return None
        own = types.unliteral(own)
        slot = lower.alloca(self._stored(own))
        utilities.llvm_ptr_store(lower.as_storage(own, lower.mlir_convert(value, lower.get_mlir_type(own))), slot)
        return self._shared(slot).view(as_dtype(kind)).load(0)

    def _stored(self, own: Any) -> Any:
        stored = self._lower.get_storage_type(own)
        return utilities.get_llvm_struct_for_complex(stored) if utilities.is_complex_type(stored) else stored

    def _array(self, value: Any, own: Any, kind: Any) -> ArrayValue:
        unit, parts = ArrayStorageLayout(own).unit_bytes, memref.extract_strided_metadata(value)
        sizes = [self.argument(each, types.int64, numba.int64) for each in parts[2:]]
        shape, strides = tuple(sizes[: kind.ndim]), tuple(each * unit for each in sizes[kind.ndim :])
        data = self._shared(utilities.memref_data_pointer(value, unit_bytes=unit)).pointer
        return ArrayValue(kind, data, math.prod(shape, start=Value(ir.IntType(64)(1), int64)), shape, strides, value)

    def result(self, value: Any, own: Any) -> Any:
        """A function that reads it, once the call has been made."""
        lower = self._lower
        if isinstance(value, tuple):
            readers = list(map(self.result, value, own))
            return lambda: tuple(read() for read in readers)
        if not isinstance(value, Value):
            return lambda: lower.get_mlir_type(own) if value is None else value.original
        slot = lower.alloca(self._stored(own))
        self._shared(slot).view(value.dtype).store(0, value)
        return lambda: lower.from_storage(own, utilities.llvm_ptr_load(lower.get_storage_type(own), slot))

    def make(self, name: str) -> None:
        lower, pointer = self._lower, llvm.PointerType.get()
        table = lower.alloca(pointer, len(self.slots) or 1)
        for k, slot in enumerate(self.slots):
            llvm.store(slot, utilities.llvm_ptr_add_bytes(table, utilities.i64_of(8 * k)))
        callee = utilities.get_or_insert_function(name, mlir.FunctionType.get([pointer], []), lower.mlir_gpu_module)
        # Without this the optimiser may copy a call that has a barrier into both arms of a branch.
        callee.attributes["llvm.convergent"] = mlir.UnitAttr.get()
        func.call([], name, [table])


class _Lowering(utilities.DeferredLowering):  # type: ignore[misc]
    def __init__(self, primitive: Primitive) -> None:
        self._primitive = primitive

    def __repr__(self) -> str:
        return repr(self._primitive)

    def __call__(self, lower: Any, target: Any, arguments: Any, keywords: Any) -> None:
        calls, variables = _calls_in(lower), self._primitive.in_order(arguments, dict(keywords))
        given = [each and lower.get_numba_type(each) for each in variables]
        kinds, result, body = _DIALECT.typed(self._primitive, given)
        name = f"coopkit_{self._primitive.__name__}_{next(_numbers)}"
        function = ir.Function(calls.module, ir.FunctionType(ir.VoidType(), [_ADDRESS]), name)
        function.attributes |= {"alwaysinline", "convergent"}
        builder = ir.IRBuilder(function.append_basic_block("entry"))
        builder.branch(start := function.append_basic_block("start"))
        builder.position_at_end(start)
        with emitting(builder, calls.arch) as caller:
            call = _Call(lower, function.args[0])
            values = [each and lower.load_var(each) for each in variables]
            read = call.result(body(*map(call.argument, values, given, kinds)), result)
            builder.ret_void()
        calls.libraries += caller.libraries
        call.make(name)
        lower.store_var(target, read())


def function_type(primitive: Primitive) -> Any:
    class Template(AbstractTemplate):  # type: ignore[misc]
        key = _Lowering(primitive)

        def generic(self, arguments: Any, keywords: Any) -> Any:
            try:
                return _DIALECT.typed(primitive, primitive.in_order(arguments, keywords))[1](
                    *arguments, *keywords.values()
                )
            except numba.TypingError as error:
                raise TypingError(str(error)) from None

    return types.Function(Template)
