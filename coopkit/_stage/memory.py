"""Arrays behind an LLVM pointer: host memory, shared memory and the arrays of a user's kernel."""

from __future__ import annotations

from dataclasses import dataclass

from llvmlite import ir

from .._dtypes import DType, bool_, uint8
from .emitter import emitter
from .values import Int, Value, as_value, llvm_type

_SHARED_SPACE = 3


def _stored(dtype: DType) -> DType:
    return uint8 if dtype is bool_ else dtype


@dataclass(frozen=True)
class Memory:
    pointer: ir.Value
    dtype: DType

    @classmethod
    def at(cls, address: Value, dtype: DType) -> Memory:
        return cls(emitter().builder.inttoptr(address.llvm, llvm_type(_stored(dtype)).as_pointer()), dtype)

    @classmethod
    def shared(cls, dtype: DType, count: int) -> Memory:
        """A new array in the block's shared memory."""
        builder = emitter().builder
        kind = ir.ArrayType(llvm_type(_stored(dtype)), count)
        array = ir.GlobalVariable(builder.module, kind, builder.module.get_unique_name("coopkit_shared"), _SHARED_SPACE)
        array.initializer, array.linkage, array.align = ir.Constant(kind, ir.Undefined), "internal", 16
        first = as_value(0).llvm
        return cls(builder.gep(array, [first, first], inbounds=True), dtype)

    @classmethod
    def local(cls, dtype: DType, count: int) -> Memory:
        """A new array on the stack."""
        builder = emitter().builder
        with builder.goto_entry_block():
            return cls(builder.alloca(llvm_type(_stored(dtype)), count), dtype)

    def offset(self, index: Int) -> Memory:
        return Memory(emitter().builder.gep(self.pointer, [as_value(index).llvm], inbounds=True), self.dtype)

    def view(self, dtype: DType) -> Memory:
        kind = llvm_type(_stored(dtype)).as_pointer(self.pointer.type.addrspace)
        return Memory(emitter().builder.bitcast(self.pointer, kind), dtype)

    def load(self, index: Int, align: int | None = None) -> Value:
        """`align` promises more than the type's own alignment, so that neighbouring accesses merge."""
        loaded = emitter().builder.load(self.offset(index).pointer, align=align)
        return Value(loaded, _stored(self.dtype)).to(self.dtype)

    def store(self, index: Int, value: Int, align: int | None = None) -> None:
        stored = as_value(value, self.dtype).to(_stored(self.dtype))
        emitter().builder.store(stored.llvm, self.offset(index).pointer, align=align)

    def prefetch(self, index: Int) -> None:
        read, keep_close, data = (as_value(flag).llvm for flag in (0, 3, 1))
        pointer = self.offset(index).view(uint8).pointer
        emitter().call("llvm.prefetch.p0", ir.VoidType(), [pointer, read, keep_close, data])
