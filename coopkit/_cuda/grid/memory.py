"""Global memory: single items, and runs of consecutive items in accesses of up to 16 bytes."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..._coop import atomic
from ..._coop.load_store import VECTOR_BYTES
from ..._coop.ptx import computed_here, instruction
from ..._dtypes import DType, int64, uint32
from ..._stage import Bool, Int, State, Value, as_value, emitter, when
from ..._stage.values import pack_run, unpack_run


def _suffix(size: int) -> str:
    return {1: "u8", 2: "u16", 4: "b32", 8: "v2.b32", 16: "v4.b32"}[size]


def _registers(first: int, count: int) -> str:
    names = ", ".join(f"${first + k}" for k in range(count))
    return names if count == 1 else f"{{{names}}}"


@dataclass(frozen=True)
class Global:
    address: Value
    dtype: DType
    streams: bool = False  # whether what is stored should be the first to leave the cache

    def at(self, index: Int) -> Value:
        return self.address + as_value(index, int64) * self.dtype.size

    def offset(self, index: Int) -> Global:
        return Global(self.at(index), self.dtype, self.streams)

    def from_item(self, index: Int) -> Global:
        """The rest of the array. Its address is worked out once, and not again at each access."""
        return Global(computed_here(self.at(index)), self.dtype, self.streams)

    def _access_bytes(self, run: int) -> int:
        """A lone complex number is only as aligned as its parts."""
        size = self.dtype.size
        return size // 2 if run == 1 and self.dtype.kind == "c" else min(VECTOR_BYTES, run * size)

    def load_run(
        self, index: Int, run: int, when: Bool = True, padding: Any = None, skip: int = 0, streams: bool = False
    ) -> State:
        """`run` items from an address aligned to them, `skip` items past `index`.

        Where `when` is false they are `padding`, a NumPy scalar, or else 0.
        """
        size, step, start = self.dtype.size, self._access_bytes(run), self.at(index)
        count, hint = -(-step // 4), ".cs" if streams else ""
        words: list[Value] = []
        padded = struct.unpack(
            f"{-(-run * size // 4)}I",
            (b"" if padding is None else padding.tobytes() * run).ljust(max(4, run * size), b"\0"),
        )
        for offset in range(0, run * size, step):
            text = f"ld.global{hint}.{_suffix(step)} {_registers(0, count)}, [${count}+{skip * size + offset}];"
            words += instruction(text, (uint32,) * count, start, when=when, otherwise=padded[offset // 4 :][:count])
        return unpack_run(words, self.dtype, run)

    def store_run(self, index: Int, values: Sequence[Value], when: Bool = True, skip: int = 0) -> None:
        step, start = self._access_bytes(len(values)), self.at(index)
        count, hint = -(-step // 4), ".cs" if self.streams else ""
        words = pack_run([as_value(value, self.dtype) for value in values])
        for k in range(0, len(words), count):
            text = f"st.global{hint}.{_suffix(step)} [$0+{skip * self.dtype.size + 4 * k}], {_registers(1, count)};"
            instruction(text, (), start, *words[k : k + count], when=when)

    def load(self, index: Int, when: Bool = True) -> Value:
        return self.load_run(index, 1, when)[0]

    def store(self, index: Int, value: Int, when: Bool = True) -> None:
        self.store_run(index, [value], when)

    def peek(self, index: Int) -> Value:
        """An integer that other threads may be changing. It may come from the L1 cache, and so be out of date."""
        return instruction(f"ld.relaxed.cta.global.b{8 * self.dtype.size} $0, [$1];", (self.dtype,), self.at(index))[0]

    def swap(self, index: Int, expected: Int, new: Int) -> Value:
        """Compare-and-swap. Gives what it found."""
        return atomic.swap("global", self.at(index), (as_value(expected, self.dtype),), (as_value(new, self.dtype),))[0]

    def touch(self, index: Int) -> None:
        instruction("prefetch.global.L2 [$0];", (), self.at(index))

    def prefetch(self, first: Value, stop: Value) -> None:
        """Asks for these items to be brought to the L2 cache, where the card can do so in one instruction."""
        if emitter().arch >= 90:
            start = (self.at(first) + (VECTOR_BYTES - 1)) & -VECTOR_BYTES
            size = (self.at(stop) & -VECTOR_BYTES) - start
            with when(size > 0):
                instruction("cp.async.bulk.prefetch.L2.global [$0], $1;", (), start, size.to(uint32))
