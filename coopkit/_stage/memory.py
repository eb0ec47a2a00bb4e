"""Arrays behind an LLVM pointer: host memory, shared memory and the arrays of a user's kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from .._dtypes import DType, bool_, int64, uint8, uint32
from .emitter import emitter
from .flow import Var
from .flow import when as only_if
from .values import Bool, Int, State, Value, as_value, constant, llvm_type, pack_run, unpack_run

_SHARED_SPACE = 3


def _stored(dtype: DType) -> DType:
    return uint8 if dtype is bool_ else dtype


def shared_variable(name: str, kind: ir.Type) -> ir.GlobalVariable:
    array = ir.GlobalVariable(emitter().builder.module, kind, name, _SHARED_SPACE)
    array.initializer = ir.Constant(kind, ir.Undefined)
    array.linkage = "internal"
    array.align = 16
    return array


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
        array = shared_variable(builder.module.get_unique_name("coopkit_shared"), kind)
        first = as_value(0).llvm
        return cls(builder.gep(array, [first, first], inbounds=True), dtype)

    @classmethod
    def local(cls, dtype: DType, count: int) -> Memory:
        """A new array on the stack."""
        builder = emitter().builder
        with builder.goto_entry_block():
            return cls(builder.alloca(llvm_type(_stored(dtype)), count), dtype)

    def offset(self, index: Int) -> Memory:
        steps = as_value(index)
        steps = steps.to(int64) if steps.dtype.kind == "u" else steps  # LLVM takes every index for signed
        return Memory(emitter().builder.gep(self.pointer, [steps.llvm], inbounds=True), self.dtype)

    from_item = offset

    def view(self, dtype: DType) -> Memory:
        kind = llvm_type(_stored(dtype)).as_pointer(self.pointer.type.addrspace)
        return Memory(emitter().builder.bitcast(self.pointer, kind), dtype)

    @property
    def address(self) -> Value:
        return Value(emitter().builder.ptrtoint(self.pointer, ir.IntType(64)), int64)

    def load(self, index: Int, when: Bool = True) -> Value:
        if when is not True:
            return self.load_run(index, 1, when)[0]
        return Value(emitter().builder.load(self.offset(index).pointer), _stored(self.dtype)).to(self.dtype)

    def store(self, index: Int, value: Int, when: Bool = True) -> None:
        with only_if(when):
            stored = as_value(value, self.dtype).to(_stored(self.dtype))
            emitter().builder.store(stored.llvm, self.offset(index).pointer)

    def peek(self, index: Int) -> Value:
        """An integer that other threads may be changing."""
        return Value(
            emitter().builder.load_atomic(self.offset(index).pointer, "monotonic", self.dtype.size), self.dtype
        )

    def swap(self, index: Int, expected: Int, new: Int) -> Value:
        """Compare-and-swap. Gives what it found."""
        builder, operands = emitter().builder, [as_value(each, self.dtype).llvm for each in (expected, new)]
        outcome = builder.cmpxchg(self.offset(index).pointer, *operands, "monotonic")
        return Value(builder.extract_value(outcome, 0), self.dtype)

    def update(self, operator: str, index: Int, value: Int) -> Value:
        """Applies one of LLVM's `atomicrmw` operators, and gives the old value."""
        operand = as_value(value, self.dtype).llvm
        return Value(
            emitter().builder.atomic_rmw(operator, self.offset(index).pointer, operand, "monotonic"), self.dtype
        )

    def _vector_at(self, index: Int, words: int) -> ir.Value:
        kind = ir.VectorType(ir.IntType(32), words).as_pointer(self.pointer.type.addrspace)
        return emitter().builder.bitcast(self.offset(index).pointer, kind)

    def load_run(
        self, index: Int, run: int, when: Bool = True, padding: Any = None, skip: int = 0, streams: bool = False
    ) -> State:
        """One item, or several that take 4, 8 or 16 bytes together and are aligned to that, in one access."""
        if when is not True:
            values = Var((constant(0 if padding is None else padding, self.dtype),) * run)
            with only_if(when):
                values.value = self.load_run(index, run, skip=skip)
            return values.value
        index = index + skip if skip else index
        if run == 1:
            return (self.load(index),)
        builder, size = emitter().builder, run * self.dtype.size
        vector = builder.load(self._vector_at(index, size // 4), align=size)
        words = [Value(builder.extract_element(vector, as_value(k).llvm), uint32) for k in range(size // 4)]
        return unpack_run(words, self.dtype, run)

    def store_run(self, index: Int, values: Sequence[Value], when: Bool = True, skip: int = 0) -> None:
        with only_if(when):
            index = index + skip if skip else index
            if len(values) == 1:
                self.store(index, values[0])
            else:
                builder, words = emitter().builder, pack_run([value.to(self.dtype) for value in values])
                vector = ir.Constant(ir.VectorType(ir.IntType(32), len(words)), ir.Undefined)
                for k, word in enumerate(words):
                    vector = builder.insert_element(vector, word.llvm, as_value(k).llvm)
                builder.store(vector, self._vector_at(index, len(words)), align=4 * len(words))

    def prefetch(self, index: Int) -> None:
        read, keep_close, data = (as_value(flag).llvm for flag in (0, 3, 1))
        pointer = self.offset(index).view(uint8).pointer
        emitter().call("llvm.prefetch.p0", ir.VoidType(), [pointer, read, keep_close, data])


@dataclass(frozen=True)
class Counting:
    """Reads like an array of the integers from `first` up."""

    first: Int
    dtype = int64

    def offset(self, index: Int) -> Counting:
        return Counting(as_value(index, int64) + self.first)

    from_item = offset

    def load_run(
        self, index: Int, run: int, when: Bool = True, padding: Any = None, skip: int = 0, streams: bool = False
    ) -> State:
        return tuple(self.offset(index).first + (skip + k) for k in range(run))
